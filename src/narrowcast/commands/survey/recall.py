"""What a format does to an exact nearest-neighbour search."""

import random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.commands.survey.excerpt import spread
from narrowcast.operand.operand import Operand
from narrowcast.search.metrics import metric_named
from narrowcast.search.searcher import search_part
from narrowcast.search.vectors import Question

METRICS = ("l2", "cosine", "dot", "ip", "none")
NEIGHBOURS = 10
# With 2,000 neighbours to find, a recall of 0.9 is good to about 0.01.
QUERIES = 200


class _Nearest(NamedTuple):
    """One query's neighbours: those that are nearer than its tenth, and those that are as near."""

    nearer: NDArray[np.int64]
    tied: NDArray[np.int64]


class RecallProbe:
    """Some of the vectors are the queries, and each looks for its neighbours among the others."""

    def __init__(self, vectors: NDArray[Any], metric: str, seed: int) -> None:
        self._metric = metric
        self.queries = np.array(spread(len(vectors), QUERIES, random.Random(seed)))
        # Data has duplicates and ties. Whatever is as near as the tenth is a right answer.
        self._is_right = np.zeros((len(self.queries), len(vectors)), bool)
        for number, nearest in self._search(vectors).items():
            self._is_right[number, np.concatenate(nearest)] = True

    def recall(self, decoded: NDArray[Any]) -> float:
        """The share of right answers, if both the queries and the rest are as `decoded`."""
        right = 0.0
        for number, (nearer, tied) in self._search(decoded).items():
            is_right = self._is_right[number]
            # Narrow codes tie often, and an index breaks ties by chance.
            right += is_right[nearer].sum() + (NEIGHBOURS - len(nearer)) * is_right[tied].mean()
        return float(right / (NEIGHBOURS * len(self.queries)))

    def _search(self, vectors: NDArray[Any]) -> dict[int, _Nearest]:
        """By each query's number. It asks again for more, until it has seen every tie."""
        vectors, metric = self._conditioned(vectors), "l2" if self._metric == "l2" else "dot"
        found, left, k = dict[int, _Nearest](), np.arange(len(self.queries)), NEIGHBOURS + 2
        while len(left):
            question = Question(vectors[self.queries[left]], k, metric_named(metric), "", "")
            answers = search_part(question, Operand.of(vectors))
            for number, ids, distances in zip(left.tolist(), *answers, strict=True):
                is_other = ids != self.queries[number]
                ids, distances = ids[is_other], distances[is_other]
                is_tied = distances == distances[NEIGHBOURS - 1]
                if k >= len(vectors) or not is_tied[-1]:
                    found[number] = _Nearest(ids[: is_tied.argmax()], ids[is_tied])
            left, k = np.setdiff1d(left, list(found)), 12 * k
        return found

    def _conditioned(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """In range for the search. Under cosine of length 1, where a zero vector stays zero."""
        if vectors.dtype == np.float64:
            vectors = np.ldexp(vectors, -int(np.frexp(max(vectors.max(), -vectors.min()))[1]))
        if self._metric == "cosine":
            lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))[:, None]
            return np.asarray(vectors / np.where(lengths, lengths, 1), vectors.dtype)
        return np.ascontiguousarray(vectors)
