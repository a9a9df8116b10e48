"""Runs a convolution as boxes of output pixels, one box to a task.

Every algorithm is a `ConvMethod`, and sees the same thing: channels-last pixels of its own working
type, with the padding in place, and room for whole vectors of outputs. Where the caller's arrays
are that already, they are used in place. Otherwise a box's input is staged in a slab of scratch,
and its sums leave through another, converted on the way while they are still in the cache. So
memory orders, narrow floats and requantization are written once, outside the algorithms.
"""
