"""ECOD: a row is anomalous if its values lie in the tails of their columns."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from askew._core.arrays import DataLike, FloatArray
from askew._core.threads import map_columns, map_parallel, split_range
from askew._numeric.kernels.cells import copy_transposed
from askew._numeric.kernels.ranks import count_ranks
from askew.base import Detector

MAX_CHUNK_ROWS, MAX_CHUNK_CELLS = 1 << 16, 1 << 23  # The second bounds a chunk's transposed copy.
MAX_FACTORS = 24  # Tail probabilities that share one logarithm. Their product cannot underflow.


def _compute_skew_sign(sorted_values: FloatArray) -> float:
    if sorted_values[0] == sorted_values[-1]:
        return 0.0
    normalized = sorted_values / max(-sorted_values[0], sorted_values[-1])
    normalized -= normalized.mean()
    return float(np.sign(np.einsum("i,i,i", normalized, normalized, normalized)))


@dataclass(kw_only=True, eq=False, repr=False)
class ECOD(Detector):
    """Empirical tail probabilities (Li, Zhao, Hu, Botta, Ionescu and Chen, TKDE 2022).

    A new row is ranked as if it alone were added to the training rows. Dependencies between columns
    are ignored, and all values beyond the training range tie.

    Parameters
    ----------
    rule
        "paper" takes the largest of three sums of -ln(tail probability): of left tails, of right
        tails, and of the tail that each column's skew points to. "per_column" sums each column's
        larger term, as PyOD does.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = ECOD().fit(X)
    >>> detector.decision_function([[0, 0, 0], [6, 6, 6]]).argsort().tolist()
    [0, 1]
    """

    rule: Literal["paper", "per_column"] = "paper"

    def contributions(self, X: DataLike) -> FloatArray:
        """Return each feature's term of the largest sum, (n_samples, n_features). Rows sum to the scores."""
        tails = self._iter_tails(self._prepare_rows(X), added_count=1)
        terms = np.log(1 / np.array(list(tails)))  # (features, sums, rows)
        largest_sum = terms.sum(axis=0).argmax(axis=0)
        return np.asarray(terms[:, largest_sum, np.arange(len(largest_sum))].T)

    def _fit(self, X: FloatArray, labels: FloatArray) -> FloatArray:
        self.sorted_ = copy_transposed(X)
        map_parallel(np.ndarray.sort, self.sorted_, "Sorting columns")
        self.skew_ = np.array(map_columns(_compute_skew_sign, self.sorted_, len(X)))
        return self._score(X, added_count=0)

    def _score(self, X: FloatArray, added_count: int = 1) -> FloatArray:
        def score_chunk(rows: slice) -> FloatArray:
            tails, sums = self._iter_tails(X[rows], added_count), np.zeros(1)
            for first in tails:
                products = np.array(first)
                for column in itertools.islice(tails, MAX_FACTORS - 1):
                    for product, tail in zip(products, column, strict=True):
                        product *= tail
                sums = sums - np.log(products)
            return np.asarray(sums.max(axis=0))

        size = min(MAX_CHUNK_ROWS, MAX_CHUNK_CELLS // X.shape[1])
        return np.concatenate(map_parallel(score_chunk, split_range(len(X), size)))

    def _iter_tails(self, X: FloatArray, added_count: int) -> Iterator[tuple[FloatArray, ...]]:
        """Yield, for each feature, its tail probability in each of the candidate sums."""
        for sorted_values, skew, values in zip(self.sorted_, self.skew_, copy_transposed(X), strict=True):
            left, right = count_ranks(sorted_values, values)
            for counts in left, right:
                counts += added_count
                counts /= len(sorted_values) + added_count
            yield (
                (left, right, left if skew < 0 else right)
                if self.rule == "paper"
                else (np.minimum(left, right),)
            )
