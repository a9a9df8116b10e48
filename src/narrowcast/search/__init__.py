"""Exact nearest neighbours, and the recall of another search's.

A distance is computed in float64, in one fixed order (`metrics`), and each query keeps its nearest
in a heap (`heaps`). `direct` does that for every pair. With many queries it is faster to rule out
nearly every pair first, by a product of narrow codes:

- `frames` centres the vectors, and `coding` codes them and proves the bound on their distances.
- `screens` lists the kinds of codes, and `slabs` codes the base a cacheful at a time.
- `screening` has the kernels that test the bound, and `screener` prepares and runs them.
- `ledger` drops a screen that rules out too little.

`searcher.Search` puts these together.
"""
