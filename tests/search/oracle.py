"""A brute force in NumPy's float64."""

import numpy as np


def all_distances(base, queries, metric):
    """Lower is nearer, so a product is negated."""
    if metric == "hamming":
        base, queries = (np.unpackbits(each, axis=1) for each in (base, queries))
    base, queries = np.asarray(base, np.float64), np.asarray(queries, np.float64)
    if metric in ("l2", "hamming"):
        return np.array([np.square(base - query).sum(axis=1) for query in queries])
    products = np.array([(base * query).sum(axis=1) for query in queries])
    if metric == "dot":
        return -products
    return 1 - products / np.outer(*(np.linalg.norm(each, axis=1) for each in (queries, base)))


def assert_exact(found, base, queries, k, metric="l2"):
    distances = all_distances(base, queries, metric)
    ids = np.argsort(distances, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(found.ids, ids)
    expected = np.take_along_axis(distances, ids, 1) * (-1 if metric == "dot" else 1)
    np.testing.assert_allclose(found.distances, expected, 1e-11, 1e-14 * (metric == "cosine"))
