"""What a format does to an exact nearest-neighbour search."""

import random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.commands.survey.excerpt import spread

METRICS = ("l2", "cosine", "dot", "ip", "none")
NEIGHBOURS = 10
# With 2,000 neighbours to find, a recall of 0.9 is good to about 0.01.
QUERIES = 200


class RecallProbe:
    """Some of the vectors are the queries, and each looks for its neighbours among the others."""

    def __init__(self, vectors: NDArray[Any], metric: str, seed: int) -> None:
        self._metric = metric
        self.queries = np.array(spread(len(vectors), QUERIES, random.Random(seed)))
        scores = self._scores(vectors)
        tenth = np.partition(scores, -NEIGHBOURS)[:, -NEIGHBOURS, None]
        # Data has duplicates and ties. Whatever is as near as the tenth is a right answer.
        self._is_neighbour = scores >= tenth

    def recall(self, decoded: NDArray[Any]) -> float:
        """The share of right answers, if both the queries and the rest are as `decoded`."""
        scores = self._scores(decoded)
        tenth = np.partition(scores, -NEIGHBOURS)[:, -NEIGHBOURS, None]
        queries, found = np.divmod(np.flatnonzero(scores >= tenth), scores.shape[1])
        is_right, is_tied = (
            self._is_neighbour[queries, found],
            scores[queries, found] == tenth[queries, 0],
        )
        # Narrow codes tie often, and an index breaks ties by chance.
        ties = np.bincount(queries, is_tied)
        chances = (NEIGHBOURS - np.bincount(queries, ~is_tied)) / ties
        right = np.bincount(queries, is_right & ~is_tied) + chances * np.bincount(
            queries, is_right & is_tied
        )
        return float(right.mean() / NEIGHBOURS)

    def _scores(self, vectors: NDArray[Any]) -> NDArray[np.float32]:
        """For each query and each vector, a number that is greater the nearer they are."""
        vectors = self._conditioned(vectors)
        scores: NDArray[np.float32] = vectors[self.queries] @ vectors.T
        if self._metric == "l2":
            scores -= np.einsum("ij,ij->i", vectors, vectors) / 2
        scores[range(len(self.queries)), self.queries] = -np.inf
        return scores

    def _conditioned(self, vectors: NDArray[Any]) -> NDArray[np.float32]:
        """Moved and scaled in ways that keep the order, so that float32 is enough."""
        largest = max(vectors.max(), -vectors.min())
        vectors = np.ldexp(vectors, -int(np.frexp(largest)[1]))
        if self._metric == "l2":
            # Unlike the mean, a median is one of the values, so equal distances stay equal.
            vectors -= np.sort(vectors[self.queries], axis=0)[len(self.queries) // 2]
        elif self._metric == "cosine":
            lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
            vectors /= np.where(lengths, lengths, 1)
        return np.asarray(vectors, np.float32)
