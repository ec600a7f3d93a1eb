"""The unsupervised score of a row: approximately minus the log of its tail probability."""

from typing import NamedTuple, cast

import numpy as np

from askew._core.arrays import FloatArray, IntArray
from askew._numeric.conditional import ConditionalModel
from askew._numeric.kernels.normal import compute_neg_log_tails
from askew._numeric.kernels.row_reductions import compute_row_maxima
from askew._numeric.normal import compute_upper_z_score
from askew._numeric.tails import compute_quantiles
from askew.scaling import Scaler
from askew.tables.auto.ensembles import NoveltyEnsemble, OutlierEnsemble
from askew.tables.auto.segments import SegmentAdjuster

SHOULDER_Z_RANGE = (3.2, 5.0)  # z-scores that are rare in a column whose tail is modeled well
# z-score assigned to the most extreme clean rows, so that a cell counts from twice as far.
MAX_CLEAN_Z_SCORE = 2.0
# The most unlabeled values of one column, as a fraction or else a count, that do not lower its weight.
MAX_FAULT_FRACTION, MAX_FAULT_COUNT = 0.004, 3
LOG_GROWTH_THRESHOLD = 30.0  # scores grow logarithmically above this


class ScoredRows(NamedTuple):
    """The scores of some rows, and the rows as the scorer prepared them."""

    neg_log_p: FloatArray
    imputed: FloatArray
    scaled: FloatArray  # `imputed` on an asinh scale


class UnsupervisedScorer:
    """The smooth maximum of two scores: that of the entire row, and that of its most extreme cell.

    The second detects one extreme value or one violated relation, which many normal columns would dilute.
    """

    def fit(self, X: FloatArray, groups: IntArray, is_clean: bool, rng: np.random.Generator) -> ScoredRows:
        """Fit on a sample of rows, and return their leave-one-out scores."""
        self.conditional_model = ConditionalModel()
        z_scores = self.conditional_model.fit(X, groups)
        self.z_score_weights = _compute_z_score_weights(z_scores, is_clean)
        imputed = self.conditional_model.impute_missing(X)
        scaled = (scaler := Scaler(imputed, "asinh")).transform(imputed)
        self.ensemble = (NoveltyEnsemble if is_clean else OutlierEnsemble)(scaled, scaler, groups, rng)
        member_scores = self.ensemble.compute_member_scores(scaled, np.arange(len(X)))
        spread = np.maximum(member_scores.std(axis=0), 0.05 * member_scores.mean(axis=0))
        self.weights = self.ensemble.weights / np.where(spread > 1e-6, spread, 1.0)
        raw_scores = member_scores @ self.weights
        self.segments = None if is_clean else SegmentAdjuster(imputed, groups, raw_scores)
        self.tail = WeibullTail(
            self.segments.adjust_scores(imputed, raw_scores) if self.segments else raw_scores,
            self.conditional_model,
            is_clean,
        )
        return ScoredRows(self._combine_scores(imputed, raw_scores, z_scores), imputed, scaled)

    def score(self, X: FloatArray) -> ScoredRows:
        """Score new rows."""
        imputed = self.conditional_model.impute_missing(X)
        scaled = self.ensemble.scaler.transform(imputed)
        raw_scores = self.ensemble.compute_member_scores(scaled, None) @ self.weights
        neg_log_p = self._combine_scores(imputed, raw_scores, self.conditional_model.compute_z_scores(X))
        return ScoredRows(neg_log_p, imputed, scaled)

    def _combine_scores(
        self, imputed: FloatArray, raw_scores: FloatArray, z_scores: FloatArray
    ) -> FloatArray:
        row_neg_log_p = self.tail.compute_neg_log_p(
            self.segments.adjust_scores(imputed, raw_scores) if self.segments else raw_scores
        )
        if self.segments:
            row_neg_log_p = np.maximum(row_neg_log_p, self.segments.compute_rank_neg_log_p(raw_scores))
        max_z_scores = compute_row_maxima(z_scores * self.z_score_weights)
        cell_neg_log_p = compute_neg_log_tails(max_z_scores) - np.log(2 * len(self.z_score_weights))
        cell_neg_log_p -= 3 * np.maximum(7 - cell_neg_log_p, 0)  # discount cells with p above about 0.001
        neg_log_p = np.logaddexp(row_neg_log_p, cell_neg_log_p)
        return cast(
            FloatArray,
            np.minimum(neg_log_p, LOG_GROWTH_THRESHOLD)
            + np.log1p(np.maximum(neg_log_p - LOG_GROWTH_THRESHOLD, 0)),
        )


class WeibullTail:
    """The tail of normal rows' raw scores: a Weibull curve through the median and one higher quantile.

    Distances have a light tail where many dependent columns add up, and a heavy one where one column can
    dominate. So with few or independent columns the curve is conservative, and the cell scores decide.
    """

    POWERS = (0.8, 1.5)  # heavy, then light; 1 is an exponential tail and 2 a Gaussian one
    ANCHOR_QUANTILES = (0.94, 0.8)

    # In unlabeled rows the light tail is anchored lower, below any anomalies.
    UNLABELED_ANCHOR_QUANTILES = (0.94, 0.75)
    DISCRETE_WEIGHTS = (0.5, 0.1)  # dimensions that a discrete column counts for: unlabeled, then clean
    TIE_TOLERANCE = 0.001  # scores tie within this fraction of the anchor's distance from the median
    MIN_TIED_FRACTION = 0.02  # the fraction of rows that share the anchor's score, if scores are discrete
    TIED_TAIL_FRACTIONS = (0.01, 0.4)  # the range of the fraction of rows that reach a discrete anchor

    def __init__(self, raw_scores: FloatArray, conditional_model: ConditionalModel, is_clean: bool) -> None:
        weights = np.where(conditional_model.is_discrete, self.DISCRETE_WEIGHTS[is_clean], 1.0)
        dimensionality = np.clip((weights.sum() - 1.5) / 4, 0, 1)
        dependence = np.clip(
            (0.97 - np.average(conditional_model.residual_ratio, weights=weights)) / 0.1, 0, 1
        )
        self.power, anchor = (
            np.interp(dimensionality * dependence, [0, 1], ends)
            for ends in (self.POWERS, self.ANCHOR_QUANTILES if is_clean else self.UNLABELED_ANCHOR_QUANTILES)
        )
        self.median, upper = np.quantile(raw_scores, [0.5, anchor])
        tail_fraction = 1 - anchor
        if not is_clean:
            upper, tail_fraction = self._resolve_ties(raw_scores, upper, tail_fraction)
        self.intercept, top = (-np.log([0.5, tail_fraction])) ** (1 / self.power)
        self.slope = (top - self.intercept) / max(
            upper - self.median, 0.7 * compute_upper_z_score(1 - anchor)
        )

    def _resolve_ties(self, raw_scores: FloatArray, upper: float, fraction: float) -> tuple[float, float]:
        """Return an anchor score and the fraction of rows that reach it, which ties make larger.

        Discrete scores jump, so the anchor moves to the next score, unless very few rows reach that.
        """
        tolerance = self.TIE_TOLERANCE * (upper - self.median)
        level = float(raw_scores[raw_scores <= upper].max())
        if (np.abs(raw_scores - level) <= tolerance).mean() < self.MIN_TIED_FRACTION:
            return upper, fraction
        higher, (min_fraction, max_fraction) = (
            raw_scores[raw_scores > level + tolerance],
            self.TIED_TAIL_FRACTIONS,
        )
        if len(higher) > max(min_fraction * len(raw_scores), MAX_FAULT_COUNT):
            return float(higher.min()), len(higher) / len(raw_scores)
        return upper, min(float((raw_scores >= level - tolerance).mean()), max_fraction)

    def compute_neg_log_p(self, raw_scores: FloatArray) -> FloatArray:
        standardized = self.intercept + self.slope * (raw_scores - self.median)
        return cast(FloatArray, np.sign(standardized) * np.abs(standardized) ** self.power)


def _compute_z_score_weights(z_scores: FloatArray, is_clean: bool) -> FloatArray:
    """Return a weight for each column of `z_scores`. Faults are isolated; a continuous tail is normal.

    Clean rows have no faults, so every extreme value in them lowers the column's weight.
    """
    tail_counts = ((z_scores > SHOULDER_Z_RANGE[0]) & (is_clean | (z_scores < SHOULDER_Z_RANGE[1]))).sum(
        axis=0
    )
    tail_ratios = tail_counts / (0.002 * len(z_scores) + 2)
    weights = np.where(tail_ratios > 1, 1 / (2 * tail_ratios.clip(1)), 1)
    if is_clean:
        # A small sample understates the extremes.
        max_z_score = MAX_CLEAN_Z_SCORE * len(z_scores) / (len(z_scores) + 60)
        weights = np.minimum(weights, max_z_score / np.quantile(z_scores, 0.999, axis=0).clip(1e-6))
    else:
        # However they are spread, values that are common in a column get no p-value below their frequency.
        count = min(max(int(MAX_FAULT_FRACTION * len(z_scores)), MAX_FAULT_COUNT), len(z_scores) // 4)
        common_z_scores = compute_quantiles(z_scores, [1 - count / max(len(z_scores) - 1, 1)])[0]
        weights = np.minimum(
            weights, compute_upper_z_score((count + 1) / len(z_scores) / 2) / common_z_scores.clip(1e-6)
        )
    return np.asarray(weights, np.float32)
