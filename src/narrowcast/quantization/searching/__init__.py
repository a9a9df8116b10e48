"""`search=True` for recipes with plain scales: starting from the method's, find better ones.

`small_blocks` fits blocks that a cache can hold, each in a vector lane. `large_blocks` serves one
that spans many chunks, as a whole tensor does, by passes whose results add up. Both keep the
method's scale unless another, as it would be stored, has less error.
"""
