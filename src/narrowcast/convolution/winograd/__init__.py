"""Winograd's convolution: a tile of outputs from far fewer multiplications.

Floats run under a guard against rounding errors. The modules named `integer_` are exact.
"""
