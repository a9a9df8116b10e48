"""Winograd's convolution: a tile of outputs from far fewer multiplications, under a guard."""
