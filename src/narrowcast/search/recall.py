"""Recall at k, counted as big-ann-benchmarks counts it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.search.vectors import as_k

# A true neighbour past the k-th is as good as the k-th if their distances are closer than this.
TIE = 1e-6
# Faiss marks a place that it could not fill with -1, which a file of uint32 keeps as 2^32 - 1.
_NONE = -1


class Answers(NamedTuple):
    """A row of ids for each query, nearest first."""

    name: str
    ids: NDArray[Any]
    distances: NDArray[Any] | None = None
    base_count: int | None = None


@dataclass(frozen=True)
class Recall:
    recall: float
    k: int
    queries: int
    queries_with_ties: int | None
    """None if the truth has no distances, by which to tell ties."""
    unfilled: int
    """Places marked -1, which count as misses."""

    def __str__(self) -> str:
        ties = (
            "the truth has no distances, so ties are not credited"
            if self.queries_with_ties is None
            else f"{self.queries_with_ties:,} with ties"
        )
        unfilled = f"; {self.unfilled:,} unfilled places count as misses" * bool(self.unfilled)
        return f"recall@{self.k} {self.recall:.4f} (queries: {self.queries:,}; {ties}{unfilled})"


def recall_of(found: Answers, truth: Answers, k: object = None) -> Recall:
    """`k` is by default as many as were found for each query."""
    found_ids, true_ids = _as_ids(found), _as_ids(truth)
    if len(found_ids) != len(true_ids):
        raise Error(
            f"{found.name} answers {len(found_ids):,} queries, but {truth.name} {len(true_ids):,}."
        )
    k = found_ids.shape[1] if k is None else as_k(k)
    for name, ids in ((found.name, found_ids), (truth.name, true_ids)):
        if ids.shape[1] < k:
            raise Error(
                f"Recall at {k:,} needs as many ids for each query, but {name} has "
                f"{ids.shape[1]:,}. Give {option('k', ids.shape[1])} or less."
            )
    found_ids = found_ids[:, :k]
    _check_ids(found.name, found_ids, _NONE, truth.base_count)
    _check_ids(truth.name, true_ids[:, :k], 0, truth.base_count)
    credited = _credited(truth, true_ids.shape, k)
    most = credited.max()
    right = np.where(np.arange(most) < credited[:, None], true_ids[:, :most], _NONE)
    _check_ids(truth.name, right, _NONE, truth.base_count)
    is_hit = _is_repeated(np.sort(np.concatenate([found_ids, right], axis=1), axis=1))
    ties = None if truth.distances is None else int((credited > k).sum())
    unfilled = int((found_ids == _NONE).sum())
    return Recall(float(is_hit.sum() / found_ids.size), k, len(found_ids), ties, unfilled)


def _as_ids(answers: Answers) -> NDArray[np.int64]:
    name, ids = answers.name, answers.ids
    if ids.dtype.kind not in "iu":
        raise Error(f"{name} must hold ids, which are integers, but holds {ids.dtype}.")
    if ids.ndim not in (1, 2) or not ids.size:
        raise Error(f"{name} must have a row of ids for each query, but has the shape {ids.shape}.")
    signed = np.atleast_2d(ids).astype(np.int64)
    if ids.dtype == np.uint32:
        signed[signed == _NONE % 2**32] = _NONE
    return signed


def _check_ids(name: str, ids: NDArray[np.int64], least: int, count: int | None) -> None:
    ordered = np.sort(ids, axis=1)
    faults = {
        "which is negative": ordered < least,
        "more than once": _is_repeated(ordered),
    }
    if count is not None:
        faults[f"but the base has {count:,} vectors, counted from 0"] = ordered >= count
    for fault, is_wrong in faults.items():
        if is_wrong.any():
            row, column = np.unravel_index(is_wrong.argmax(), is_wrong.shape)
            raise Error(f"Row {row:,} of {name} has the id {ordered[row, column]}, {fault}.")


def _is_repeated(ordered: NDArray[np.int64]) -> NDArray[np.bool_]:
    is_repeated: NDArray[np.bool_] = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)
    return is_repeated


def _credited(truth: Answers, shape: tuple[int, ...], k: int) -> NDArray[Any]:
    """How many of each query's true ids are right answers: k, and then those that tie."""
    if truth.distances is None:
        return np.full(shape[0], k)
    distances = np.atleast_2d(truth.distances).astype(np.float64)
    if distances.shape != shape:
        raise Error(
            f"{truth.name} has ids of the shape {shape}, but distances of {distances.shape}."
        )
    with np.errstate(invalid="ignore"):
        is_tied = abs(distances[:, k:] - distances[:, k - 1, None]) < TIE
    credited: NDArray[Any] = k + np.logical_and.accumulate(is_tied, axis=1).sum(axis=1)
    return credited
