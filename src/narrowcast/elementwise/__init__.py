"""Work on every element: one decoder, one encoder, Philox, and the walk over operands."""
