"""Convolution of floats, within a stated error, and of integers, exactly.

`layer` checks the `options`. `floats` or `integers` then prepares a call: the `planner` picks one
of `direct`, `depthwise`, `rowwise` and `winograd`, and `call` runs it on the `engine`.
"""

from narrowcast.convolution.accuracy import allowed_error
from narrowcast.convolution.layer import Conv, conv

__all__ = ["Conv", "allowed_error", "conv"]
