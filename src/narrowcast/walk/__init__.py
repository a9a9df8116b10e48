"""The walk over operands, and the transfer that every cast is."""
