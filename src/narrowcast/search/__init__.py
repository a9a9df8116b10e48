"""Exact nearest neighbours, and the recall of another search's.

A distance is computed in float64, in one fixed order (`metrics`), and each query keeps its nearest
in a heap (`heaps`). `direct` does that for every pair. With many queries it is faster to code both
sides in 8 bits (`coding`, `screens`), and to let their product rule out nearly every pair first
(`screening`). `searcher.Search` chooses between them as the base goes by.
"""
