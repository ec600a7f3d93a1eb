"""P-values for large deviations, from the tail that the training deviations themselves show."""

import math

import numpy as np
from numpy.typing import NDArray

TAIL_FRACTION, MIN_TAIL_COUNT = 0.06, 60  # The largest deviations, to which the tail is fitted.
# How many deviations of an unlabeled tail may be faults, and so count only as "at least this large".
CENSORED_FRACTION, MIN_CENSORED_COUNT = 0.1, 10
LINEAR_RANGE = 8.0  # The tail is exponential up to this multiple of its threshold, and Pareto beyond it.
PRIOR_EXCESS, PRIOR_COUNT = 0.28, 20  # The prior mean excess, as a fraction of the threshold, and its weight.
MIN_EXCESS = 0.21  # The least mean excess, in the same unit; it is about that of a Gaussian tail.
MIN_THRESHOLD = 1.5  # The lowest start of the tail, in standard deviations.
MAX_CLEAN_P_VALUE = 5e-4  # The largest p-value that is returned by a tail of clean rows.
# The same for unlabeled rows, and the most rows of the table that may be expected to reach it by chance.
MAX_P_VALUE, MAX_EXPECTED_COUNT = 2e-4, 0.2

MAX_CLUSTER_FRACTION = 0.4  # The largest fraction of deviations that can be a cluster of faults.
MIN_GAP_RATIO = 3.0  # The least ratio of a cluster's deviations to the largest of the others.
GAP_TOLERANCE = 0.05  # The fraction of a cluster's size that may lie within the gap, on each side of it.


class DeviationTail:
    """The upper tail of absolute standardized deviations.

    Excesses over a high threshold are exponential after an asinh transform. P-values come from the
    posterior predictive distribution, so they allow for the estimation error of a small sample.
    """

    def __init__(self, deviations: NDArray[np.float64], test_count: int, *, is_clean: bool) -> None:
        """Fit to at least three finite `deviations`. P-values are multiplied by `test_count`."""
        descending, row_count = np.sort(deviations)[::-1], len(deviations)
        tail_count = min(max(int(TAIL_FRACTION * row_count), MIN_TAIL_COUNT), row_count // 3)
        self.threshold = max(float(descending[tail_count]), MIN_THRESHOLD)
        self.base_evidence = -math.log(test_count * (tail_count + 1) / (row_count + 1))
        censored_count = min(max(int(CENSORED_FRACTION * tail_count), MIN_CENSORED_COUNT), tail_count // 3)
        censored_count *= not is_clean
        excesses = self._compute_excesses(np.minimum(descending[:tail_count], descending[censored_count]))
        self.event_count = tail_count - censored_count + PRIOR_COUNT
        self.total_excess = max(
            float(excesses.sum()) + PRIOR_COUNT * PRIOR_EXCESS, MIN_EXCESS * self.event_count
        )
        max_p_value = MAX_CLEAN_P_VALUE if is_clean else min(MAX_EXPECTED_COUNT / row_count, MAX_P_VALUE)
        min_excess = self.total_excess * math.expm1(
            -(math.log(max_p_value) + self.base_evidence) / self.event_count
        )
        compressed = min(max(min_excess, 0) / LINEAR_RANGE + math.asinh(1 / LINEAR_RANGE), 100)
        self.bound = (
            LINEAR_RANGE * self.threshold * math.sinh(compressed)
        )  # Larger deviations are significant.

    def _compute_excesses(self, deviations: NDArray[np.float64]) -> NDArray[np.float64]:
        compressed = np.arcsinh(deviations / (LINEAR_RANGE * self.threshold))
        return np.asarray(LINEAR_RANGE * np.maximum(compressed - math.asinh(1 / LINEAR_RANGE), 0))

    def compute_evidence(self, deviations: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return -ln p for `deviations` above `bound`."""
        excesses = self._compute_excesses(np.minimum(deviations, 1e100))
        return np.asarray(self.base_evidence + self.event_count * np.log1p(excesses / self.total_excess))


def find_cluster_bound(deviations: NDArray[np.float64], min_inlier_range: float) -> float:
    """Return the bound above which `deviations` form a cluster beyond a wide gap, or infinity.

    The other deviations count as reaching at least `min_inlier_range`, which must be positive.
    """
    if deviations.max(initial=0) / MIN_GAP_RATIO < min_inlier_range:
        return math.inf
    descending = np.maximum(np.sort(deviations)[::-1], min_inlier_range)
    sizes = np.arange(1, int(MAX_CLUSTER_FRACTION * len(descending)) + 1)
    margins = (GAP_TOLERANCE * sizes).astype(np.intp)
    is_separated = descending[sizes - 1 - margins] / MIN_GAP_RATIO >= descending[sizes + margins]
    if not is_separated.any():
        return math.inf
    size, margin = sizes[is_separated][-1], margins[is_separated][-1]
    window = np.log(descending[size - 1 - margin : size + margin + 1])
    widest = int(np.argmin(np.diff(window)))
    return float(np.exp(window[widest : widest + 2].mean()))
