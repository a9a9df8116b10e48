"""Convolution of floats, within a stated error, and of integers, exactly.

`layer` checks the `options`. `floats` or `integers` then prepares a call: the `planner` picks one
of `direct`, `depthwise`, `rowwise` and `winograd`, and `call` runs it on the `engine`.
`transposed` makes such a call for each of its `phases`.
"""

from narrowcast.convolution.accuracy import allowed_error
from narrowcast.convolution.layer import Conv, conv
from narrowcast.convolution.transposed import ConvTranspose, conv_transpose

__all__ = ["Conv", "ConvTranspose", "allowed_error", "conv", "conv_transpose"]
