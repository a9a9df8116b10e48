"""Values to codes and back: one decoder, one encoder, the rounding modes and Philox."""
