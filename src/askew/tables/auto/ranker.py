"""Reorders rows by the learned combiner, and keeps the distribution of their -ln(p) scores."""

from typing import NamedTuple

import numpy as np

from askew._core.arrays import FloatArray, IntArray
from askew.tables.auto.combiner import load_combiner
from askew.tables.auto.measures import RowMeasures

SIGNIFICANT_NEG_LOG_P = 10.0  # a row with at least this score keeps it, whatever the combiner says
FLOOR_SLOPE = 4.0  # how fast that guarantee falls below SIGNIFICANT_NEG_LOG_P
KNOT_TAIL_FRACTIONS = np.r_[1, 0.9, 0.75, 0.5 ** np.arange(1, 13), 0]  # where the quantiles are matched
MATCHING_ROUNDS = 4  # each excludes the rows that the previous map left at their floor
MIN_KNOT_SPACING = 0.05  # in log odds; bounds the slope of the quantile map
MIN_SLOPE = 0.01  # keeps the map strictly increasing where scores tie
EXTRAPOLATION_RANGE = 100.0  # in log odds; the map continues with slope 1 this far past its end knots


class Ranking(NamedTuple):
    """The unsupervised scores of some rows, and the evidence behind them, for the supervised models."""

    scores: FloatArray
    neg_log_p: FloatArray  # the scores before they were reordered
    measures: FloatArray  # as in Measurement
    residuals: FloatArray


class Ranker:
    """The combiner ranks better than `neg_log_p`, but only `neg_log_p` has a calibrated tail.

    A row therefore gets the training `neg_log_p` at the quantile of its log odds. The number of rows above
    any threshold stays about the same, so data without anomalies gets no more flags.
    """

    def fit(
        self, Z: FloatArray, neg_log_p: FloatArray, groups: IntArray, is_clean: bool, rng: np.random.Generator
    ) -> Ranking:
        """Learn from scaled rows without missing values, and return their leave-one-out scores."""
        self.measures, self.combiner = RowMeasures(), load_combiner(is_clean)
        measurement = self.measures.fit(Z, neg_log_p, groups, is_clean, rng)
        log_odds = self.combiner.compute_log_odds(measurement.measures)
        # A score above those of all clean rows is significant too.
        self.threshold = min(SIGNIFICANT_NEG_LOG_P, neg_log_p.max() if is_clean else np.inf)
        floor = self._compute_floor(neg_log_p)
        is_reordered = neg_log_p <= max(self.threshold, neg_log_p.min())
        for _ in range(MATCHING_ROUNDS):
            self.knots = match_quantiles(log_odds[is_reordered], neg_log_p[is_reordered])
            # A row that its floor holds up must not also pass its score on to another row.
            is_remaining = is_reordered & (np.interp(log_odds, *self.knots) >= floor)
            is_reordered = is_remaining if is_remaining.any() else is_reordered
        return Ranking(self._convert_log_odds(log_odds, neg_log_p), neg_log_p, *measurement)

    def score(self, Z: FloatArray, neg_log_p: FloatArray) -> Ranking:
        """Return the scores of new scaled rows without missing values."""
        measurement = self.measures.transform(Z, neg_log_p)
        log_odds = self.combiner.compute_log_odds(measurement.measures)
        return Ranking(self._convert_log_odds(log_odds, neg_log_p), neg_log_p, *measurement)

    def _convert_log_odds(self, log_odds: FloatArray, neg_log_p: FloatArray) -> FloatArray:
        scores: FloatArray = np.maximum(np.interp(log_odds, *self.knots), self._compute_floor(neg_log_p))
        return scores

    def _compute_floor(self, neg_log_p: FloatArray) -> FloatArray:
        floor: FloatArray = neg_log_p - (FLOOR_SLOPE - 1) * np.maximum(self.threshold - neg_log_p, 0)
        return floor


def match_quantiles(source: FloatArray, target: FloatArray) -> FloatArray:
    """Return the knots, (2, n_knots), of an increasing map from `source` quantiles to `target` quantiles."""
    quantiles = np.quantile([source, target], 1 - KNOT_TAIL_FRACTIONS, axis=1)
    knots = [quantiles[0]]
    for knot in quantiles[1:]:
        if (spacing := knot[0] - knots[-1][0]) >= MIN_KNOT_SPACING:
            knots.append(np.array([knot[0], max(knot[1], knots[-1][1] + MIN_SLOPE * spacing)]))
    return np.column_stack([knots[0] - EXTRAPOLATION_RANGE, *knots, knots[-1] + EXTRAPOLATION_RANGE])
