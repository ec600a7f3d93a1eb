"""Calibration of scores as p-values, and the Benjamini-Hochberg threshold."""

import numpy as np

from askew._core.arrays import FloatArray

MAX_EXACT_KNOTS = 2_000  # Bounds the highest scores that are all kept; the rest are subsampled to as many.
TAIL_SCALE_FACTOR = 2.0  # Widens the extrapolated tail, since real tails are heavier than exponential.
TAIL_STRETCH = 1.5  # Divides the excess of an unlabelled -ln(p) over ln(10).
SMALL_SAMPLE_ROWS = 60  # The number of rows at which that divisor doubles.


class Calibration:
    """The distribution of normal rows' scores. A p-value is the smaller of two estimates.

    One is the score's rank among the reference scores. The other is a Pareto tail that starts at the
    reference score `anchor`: p(anchor) * (1 + shape * excess / scale) ** (-1 / shape).
    """

    def __init__(
        self, sorted_scores: FloatArray, anchor: float, scale: float, shape: float, conformal: bool
    ) -> None:
        self.n_rows, knot_indices = len(sorted_scores), np.arange(len(sorted_scores))
        if self.n_rows > 2 * MAX_EXACT_KNOTS:
            subsampled = np.linspace(0, self.n_rows - MAX_EXACT_KNOTS - 1, MAX_EXACT_KNOTS).astype(int)
            knot_indices = np.r_[subsampled, knot_indices[-MAX_EXACT_KNOTS:]]
        self.knots = sorted_scores[knot_indices]
        # Entry i is for a score above exactly i knots. Between subsampled knots it is an upper bound.
        self.rank_p_values = (self.n_rows + 1 - np.r_[0, knot_indices + 1]) / (self.n_rows + 1)
        # Scores this close are ties: a repeated row may differ by as much from one batch to another.
        self.tie_tolerance = 2e-6 * float(np.median(np.abs(sorted_scores)))
        self.anchor, self.anchor_p = float(anchor), ((sorted_scores > anchor).sum() + 1) / (self.n_rows + 1)
        self.scale = max(scale, 1e-3 * (anchor - sorted_scores[self.n_rows // 2]))
        if self.scale <= self.tie_tolerance:  # The scores are constant, so any difference is significant.
            self.scale = max(100 * self.tie_tolerance, 1e-6)
        self.shape, self.is_conformal = max(shape, 1e-9), conformal

    @classmethod
    def from_normal(cls, scores: FloatArray) -> Calibration:
        """Calibrate conformal p-values on the `scores` of normal rows that the detector was not fitted on.

        Past the highest of them, the top scores' excesses are taken as exponential. The shape allows for
        the error in their mean, and `TAIL_SCALE_FACTOR` for heavier tails.
        """
        sorted_scores = np.sort(scores)
        tail_count = min(max(len(sorted_scores) // 4, 3), 30, len(sorted_scores) - 1)
        excess = (
            float(np.mean(sorted_scores[-tail_count:] - sorted_scores[-tail_count - 1]))
            if tail_count
            else 0.0
        )
        return cls(
            sorted_scores,
            sorted_scores[-1],
            TAIL_SCALE_FACTOR * excess,
            1 / max(tail_count, 3),
            conformal=True,
        )

    @classmethod
    def from_bulk(cls, scores: FloatArray) -> Calibration:
        """Estimate the null distribution from unlabelled `scores`, between their median and 0.9 quantile.

        Anomalies in the top tenth therefore have no effect. The tail's shape comes from the spacing
        of the quantiles (Pickands, 1975), and is never lighter than an exponential.
        """
        sorted_scores = np.sort(scores)
        median, q60, q80, q90 = np.quantile(sorted_scores, [0.5, 0.6, 0.8, 0.9])
        shape = float(np.clip(np.log2((q90 - q80) / (q80 - q60)), 1e-9, 0.5)) if q90 > q80 > q60 else 1e-9
        scale = (q90 - median) * shape / -np.expm1(-shape * np.log(5))
        if scale == 0 and sorted_scores[-1] > q90:  # Most scores tie, so only the rest give a scale.
            scale = float(np.mean(sorted_scores[sorted_scores > q90] - q90))
        return cls(sorted_scores, float(q90), scale, shape, conformal=False)

    @classmethod
    def from_neg_log_p(cls, scores: FloatArray, has_known_anomalies: bool) -> Calibration:
        """Calibrate on unlabelled `scores` that are approximately -ln(p).

        Real tails are heavier than the detector's model of them, and a small sample estimates them badly.
        So the tail is stretched, unless labelled anomalies have shown what a high score means.
        """
        scale = 1.0 if has_known_anomalies else TAIL_STRETCH * (1 + SMALL_SAMPLE_ROWS / len(scores))
        anchor = float(min(np.quantile(scores, 0.9), np.log(10)))
        return cls(np.sort(scores), anchor, scale, 0.0, conformal=False)

    @property
    def median(self) -> float:
        return self.compute_score_threshold(0.5)

    @property
    def min_rank_p_value(self) -> float:
        """The smallest p-value that ranks alone can give."""
        return float(self.rank_p_values[-1])

    def compute_p_values(self, scores: FloatArray) -> FloatArray:
        adjusted = scores - self.tie_tolerance
        with np.errstate(over="ignore"):
            excess = np.maximum(adjusted - self.anchor, 0) / self.scale
        tail = np.where(excess > 0, self.anchor_p * np.exp(-np.log1p(self.shape * excess) / self.shape), 1)
        return np.asarray(
            np.minimum(self.rank_p_values[np.searchsorted(self.knots, adjusted)], tail).clip(1e-300)
        )

    def select_p_values(self, scores: FloatArray, max_p_value: float) -> FloatArray:
        """Return the p-values that are at most `max_p_value`, without computing those of low scores."""
        if 2 * max_p_value < self.anchor_p:
            scores = scores[scores >= self.compute_score_threshold(2 * max_p_value) - self.tie_tolerance]
        p_values = self.compute_p_values(scores)
        return p_values[p_values <= max_p_value]

    def compute_score_threshold(self, p: float) -> float:
        """Return the score above which p-values are at most `p`."""
        by_rank = (
            self.knots[np.argmax(self.rank_p_values[1:] <= p)] if p >= self.rank_p_values[-1] else np.inf
        )
        excess = np.expm1(self.shape * np.log(max(self.anchor_p / p, 1))) / self.shape
        return float(min(by_rank, self.anchor + self.scale * excess)) + self.tie_tolerance


def compute_bh_threshold(p_values: FloatArray, fdr: float, n_rows: int | None = None) -> float:
    """Return the Benjamini-Hochberg threshold: the largest p-value to flag at a false discovery rate.

    Given `n_rows`, the p-values above `fdr` may be left out.
    """
    candidates, n_rows = np.sort(p_values[p_values <= fdr]), n_rows or len(p_values)
    accepted = np.flatnonzero(candidates <= fdr * np.arange(1, len(candidates) + 1) / n_rows)
    return fdr * (accepted[-1] + 1 if len(accepted) else 1) / n_rows
