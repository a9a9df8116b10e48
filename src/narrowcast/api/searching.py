"""`neighbors` and `recall`. What reads files or Dask arrays is imported only when one is given."""

import os
from typing import Any

from numpy import ndarray

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.operand.operand import Operand
from narrowcast.search.metrics import HAMMING, Metric, metric_named
from narrowcast.search.recall import Answers, recall_of
from narrowcast.search.searcher import Neighbors, search_part
from narrowcast.search.small import prepare_small_search
from narrowcast.search.vectors import Question, SearchSide
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.calls import admit
from narrowcast.tensor.centered_tensor import CenteredTensor
from narrowcast.tensor.inputs import is_dask
from narrowcast.walk.transfer import real_values


def neighbors(base: Any, queries: Any, k: int, *, metric: str = "l2") -> Neighbors:
    """The `k` rows of `base` that are nearest to each query: their `ids` and `distances`.

    The order is that of float64 distances, with ties to the lower id. `metric` is l2 (squared),
    dot (the largest product first), cosine (1 less the cosine) or hamming. Either side may be an
    array, a `Tensor`, a Dask array or a path. One vector gets one row, of rank 1.

    >>> neighbors([[0, 0], [3, 4], [1, 1]], [[3, 3]], 2)
    Neighbors(ids=array([[1, 2]]), distances=array([[1., 8.]]))
    """
    if type(base) is type(queries) is ndarray:
        search = prepare_small_search(admit(base)[0], admit(queries)[0], k, metric)
        if found := search(base, queries):
            return found
    measure = metric_named(metric)
    name, asked = _queries(queries, measure)
    if len(asked.shape) == 1:
        ids, distances = neighbors(base, _as_one_row(asked), k, metric=metric)
        return Neighbors(ids[0], distances[0])
    if _is_path(base):
        from narrowcast.commands.neighbors import sides, streaming

        stored = sides.open_base(base).under(measure)
        return streaming.search_stored(stored, Question.of(stored.side, name, asked, k, measure))
    if is_dask(base):
        from narrowcast.drivers import dask_arrays, dask_search

        dask_arrays.check_known_sizes("base", base)
        side = SearchSide("base", base.shape, as_operand(base._meta, "base").dtype)
        return dask_search.neighbors(base, Question.of(side, name, asked, k, measure))
    vectors = _vectors(base, "base", measure)
    side = SearchSide("base", vectors.shape, vectors.dtype, bool(vectors.scaling))
    return search_part(Question.of(side, name, asked, k, measure), vectors)


def _vectors(given: Any, name: str, metric: Metric) -> Operand:
    """Hamming distance is between the bits, to which no mean is added."""
    is_bits = metric is HAMMING and isinstance(given, CenteredTensor)
    return as_operand(given.residual if is_bits else given, name, allows_grad=True)


def _queries(queries: Any, metric: Metric) -> tuple[str, Operand]:
    if _is_path(queries):
        from narrowcast.commands.neighbors import sides

        stored = sides.open_queries(queries).under(metric)
        return stored.side.name, stored.tensor.load()
    computed = queries.compute() if is_dask(queries) else queries
    return "queries", _vectors(computed, "queries", metric)


def _as_one_row(vector: Operand) -> Tensor:
    if vector.scaling or vector.dtype.is_block:
        vector = Operand.of(real_values(vector))
    return Tensor(vector.restrided((1, *vector.shape), (0, *vector.form.strides)))


def recall(found: Any, truth: Any, k: int | None = None, *, distances: Any = None) -> float:
    """The share of each query's `k` true neighbours that are among the first `k` of `found`.

    Each side is what `neighbors` returns, an array of ids or a path. `k` is by default as many as
    were found. If the truth has distances, or they are given, a later neighbour that ties with the
    k-th is right too. An id of -1 in `found` is a miss.

    >>> recall([[7, 2]], [[7, 5, 2]]), recall([[7, 2]], [[7, 5, 2]], distances=[[0, 4, 4]])
    (0.5, 1.0)
    """
    true = _answers("truth", truth)
    if distances is not None:
        if true.distances is not None:
            raise Error(f"{true.name} has distances of its own. Leave {option('distances')} out.")
        true = true._replace(distances=real_values(as_operand(distances, "distances")))
    return recall_of(_answers("found", found), true, k).recall


def _answers(name: str, given: Any) -> Answers:
    if isinstance(given, Neighbors):
        return Answers(name, *given)
    if _is_path(given):
        from narrowcast.commands.recall import read_answers

        return read_answers(given)
    return Answers(name, real_values(as_operand(given, name)))


def _is_path(given: object) -> bool:
    return isinstance(given, str | os.PathLike)
