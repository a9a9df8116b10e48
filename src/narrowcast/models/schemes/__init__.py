"""How other programs store quantized weights: one module for each scheme, and a row in `table`."""
