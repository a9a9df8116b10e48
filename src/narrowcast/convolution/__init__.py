"""Convolution of floats, within a stated error, and of 8-bit integers, exactly.

`layer` checks a call, `floats` and `integers` say what it computes, and `planner` picks one of
`direct`, `depthwise` and `winograd`, which all run on the `engine`.
"""

from narrowcast.convolution.accuracy import allowed_error
from narrowcast.convolution.layer import Conv, Plan
from narrowcast.convolution.once import conv

__all__ = ["Conv", "Plan", "allowed_error", "conv"]
