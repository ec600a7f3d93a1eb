"""Attribution of a score to columns, for any detector.

A column's attribution is the reduction in score from repairing it: replacing it by its expected value given
the rest of the row. The best repair is kept and the search repeats. The unexplained remainder goes to the
columns that raise the score when they alone are substituted into the median row.
"""

import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from askew._core.arrays import FloatArray, IndexArray, IntArray
from askew._core.threads import get_thread_count, map_parallel, split_range
from askew._numeric.conditional import ConditionalModel

ROUND_COUNT = 3
MAX_CANDIDATES = 12  # columns tested for each row of a wide table
MAX_DISCRETE_VALUES = 40  # a column with at most this many values is repaired to one of them
MIN_REMAINDER = 1e-3  # a smaller remainder, relative to the explained score, is not attributed
MIN_ROWS_PER_THREAD, MAX_CHUNK_ROWS = 400, 2048

type Scorer = Callable[[FloatArray], FloatArray]


class Explainer:
    """Attributes scores to columns. `groups` has each feature's column index, in ascending order."""

    def __init__(self, X: FloatArray, groups: IntArray, n_columns: int) -> None:
        self.groups, self.n_columns = groups, n_columns
        self.discrete_values: dict[int, FloatArray] = {}
        for column in np.unique(groups):
            if len(np.unique(X[:200, groups.searchsorted(column)])) > MAX_DISCRETE_VALUES:
                continue
            block = np.ascontiguousarray(X[:2000, groups == column])
            row_bytes = block.view(f"V{block.strides[0]}").ravel()
            first, inverse = _find_distinct_rows(block)
            order = np.argsort(row_bytes[first])
            first, counts = first[order], np.bincount(inverse)[order]
            common = block[first[counts >= 0.01 * len(block)]]
            if len(first) <= MAX_DISCRETE_VALUES and len(common) and not np.isnan(common).any():
                self.discrete_values[int(column)] = common

    def sum_by_column(self, by_feature: FloatArray) -> FloatArray:
        """Sum the features of each column."""
        totals = np.zeros((len(by_feature), self.n_columns))
        starts = np.flatnonzero(np.append(True, self.groups[1:] != self.groups[:-1]))
        totals[:, self.groups[starts]] = np.add.reduceat(by_feature, starts, axis=1)
        return totals

    def compute_attributions(
        self,
        X: FloatArray,
        scores: FloatArray,
        baseline_score: float,
        score: Scorer,
        conditional_model: ConditionalModel,
    ) -> FloatArray:
        """Return non-negative weights of shape (rows, columns). `baseline_score` is that of an inlier."""
        max_size = min(max((1 << 21) // (MAX_CANDIDATES * X.shape[1]), 1), MAX_CHUNK_ROWS)
        thread_count = min(max(len(X) // MIN_ROWS_PER_THREAD, 1), get_thread_count())
        chunk_attributions = map_parallel(
            lambda rows: self._attribute_chunk(
                X[rows], scores[rows], baseline_score, score, conditional_model
            ),
            split_range(len(X), min(max_size, math.ceil(len(X) / thread_count))),
            "Explaining",
        )
        return np.concatenate([np.zeros((0, self.n_columns)), *chunk_attributions])

    def _attribute_chunk(
        self,
        X: FloatArray,
        scores: FloatArray,
        baseline_score: float,
        score: Scorer,
        conditional_model: ConditionalModel,
    ) -> FloatArray:
        attributions, current_scores = np.zeros((len(X), self.n_columns)), scores.copy()
        X, median_rows = X.copy(), self._snap_to_discrete_values(conditional_model.median[None].copy())
        marginal_deviations = self.sum_by_column(conditional_model.compute_z_scores(X)[:, : X.shape[1]] ** 2)
        residual_ratios = self.sum_by_column(conditional_model.residual_ratio[None])[0] / np.bincount(
            self.groups, minlength=self.n_columns
        ).clip(1)
        is_empty = self.sum_by_column(np.isnan(X).astype(float)) > 0
        if len(sparse_rows := np.flatnonzero(is_empty.sum(axis=1) > 1)):
            # Filling one empty cell of several changes little, so they are filled together.
            filled = np.where(is_empty[sparse_rows][:, self.groups], median_rows, X[sparse_rows])
            filled = conditional_model.impute_missing(np.where(np.isnan(X[sparse_rows]), np.nan, filled))
            reduction = (scores[sparse_rows] - np.maximum(score(filled), baseline_score)).clip(0)
            attributions[sparse_rows] = reduction[:, None] * _normalize_rows(is_empty[sparse_rows] * 1.0)
            X[sparse_rows[reduction > 0]] = filled[reduction > 0]
            current_scores[sparse_rows] -= reduction
        active = np.flatnonzero(current_scores != baseline_score)
        for _ in range(ROUND_COUNT):
            if not len(active):
                break
            repaired = self._snap_to_discrete_values(
                conditional_model.predict_ranges(X[active], is_center_only=True)[0].clip(
                    conditional_model.minimum, conditional_model.maximum
                )
            )
            candidates = self._select_candidates(X[active], repaired, conditional_model)
            reductions = (
                current_scores[active, None]
                - self._score_substitutions(X[active], repaired, candidates, score)
            ).clip(0)
            best_reduction = np.minimum(
                reductions.max(axis=1), np.abs(current_scores[active] - baseline_score)
            )
            weights = _weigh_repairs(
                reductions, residual_ratios[candidates], marginal_deviations[active[:, None], candidates]
            )
            attributions[active[:, None], candidates] += best_reduction[:, None] * _normalize_rows(weights)
            best, is_repaired = (np.arange(len(active)), weights.argmax(axis=1)), best_reduction > 0
            is_replaced = self.groups == np.where(is_repaired, candidates[best], -1)[:, None]
            X[active] = np.where(is_replaced & ~np.isnan(X[active]), repaired, X[active])
            current_scores[active] = np.maximum(
                current_scores[active] - np.where(is_repaired, reductions[best], 0), baseline_score
            )
            # Another round would change nothing in the other rows.
            active = active[is_repaired & (current_scores[active] > baseline_score)]
        remainders = np.maximum(
            current_scores - baseline_score, 1e-6 * np.abs(scores - baseline_score) + 1e-300
        )
        if len(rows := np.flatnonzero(remainders > MIN_REMAINDER * attributions.sum(axis=1))):
            candidates, weights = self._weigh_in_median_row(X[rows], median_rows, score, conditional_model)
            attributions[rows[:, None], candidates] += remainders[rows, None] * weights
        return attributions

    def _weigh_in_median_row(
        self, X: FloatArray, median_row: FloatArray, score: Scorer, conditional_model: ConditionalModel
    ) -> tuple[IntArray, FloatArray]:
        """Return each row's candidate columns, weighted by the score that each adds to the median row."""
        median_rows = np.broadcast_to(median_row, X.shape)
        candidates = self._select_candidates(X, median_rows, conditional_model)
        # The first row substitutes nothing, and so gives the score of the median row.
        trial_scores = self._score_substitutions(
            np.concatenate([median_row, median_rows]),
            np.concatenate([median_row, X]),
            np.concatenate([candidates[:1], candidates]),
            score,
        )
        gains = (trial_scores[1:] - trial_scores[0, 0]).clip(0)
        return candidates, _normalize_rows((gains / gains.max(axis=1, keepdims=True).clip(1e-300)) ** 2)

    def _snap_to_discrete_values(self, X: FloatArray) -> FloatArray:
        """Round each discrete column, in place, to its nearest training value."""
        edges = self.groups.searchsorted(np.arange(self.n_columns + 1)).tolist()
        for column, values in self.discrete_values.items():
            features = slice(edges[column], edges[column + 1])
            X[:, features] = values[np.abs(X[:, None, features] - values).sum(axis=2).argmin(axis=1)]
        return X

    def _select_candidates(
        self, X: FloatArray, other: FloatArray, conditional_model: ConditionalModel
    ) -> IntArray:
        """Return each row's columns that differ most from `other`, with shape (rows, candidates)."""
        columns = np.unique(self.groups)
        if len(columns) <= MAX_CANDIDATES:
            return np.broadcast_to(columns, (len(X), len(columns)))
        linear_model = conditional_model.components[0]
        differences = np.nan_to_num(
            np.abs(linear_model.transform(X) - linear_model.transform(other))
        ) / conditional_model.residual_ratio.clip(0.01, 1)
        return columns[
            np.argsort(-self.sum_by_column(differences)[:, columns], axis=1, kind="stable")[
                :, :MAX_CANDIDATES
            ]
        ]

    def _score_substitutions(
        self, X: FloatArray, source: FloatArray, candidates: IntArray, score: Scorer
    ) -> FloatArray:
        """Score `X` with one candidate column at a time taken from `source`; shape (rows, candidates)."""
        swapped = (self.groups == candidates[:, :, None]) & ~np.isnan(X)[:, None]
        trials = np.where(swapped, source[:, None], X[:, None])
        trials = np.ascontiguousarray(trials.reshape(-1, X.shape[1]))
        # Many trials are equal: most discrete cells need no repair, and rows share their discrete values.
        first_indices, inverse = _find_distinct_rows(trials)
        return score(trials[first_indices])[inverse].reshape(candidates.shape)


def _find_distinct_rows(X: FloatArray) -> tuple[IndexArray, IndexArray]:
    """Return the first index of each distinct row, and each row's index among those."""
    row_bytes = pa.FixedSizeBinaryArray.from_buffers(pa.binary(X[0].nbytes), len(X), [None, pa.py_buffer(X)])
    codes = row_bytes.dictionary_encode().indices.to_numpy()  # They are numbered by first occurrence.
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1)), codes


def _weigh_repairs(reductions: FloatArray, residual_ratios: FloatArray, deviations: FloatArray) -> FloatArray:
    """Return a weight for each candidate repair. All arrays have shape (rows, candidates).

    Every column of a violated relation repairs it. One that is extreme by itself is preferred, then the one
    that the others determine best, such as a total.
    """
    weights = (reductions / reductions.max(axis=1, keepdims=True).clip(1e-300)) ** 4
    tied_ratios = np.where((weights > 0.5) & (residual_ratios < 0.3), residual_ratios, np.inf)
    is_derived = np.isfinite(tied_ratios) & (tied_ratios == tied_ratios.min(axis=1, keepdims=True))
    return np.asarray(weights * ((1 + (deviations - 4).clip(0, 40) / 4) * (1 + 2 * is_derived)))


def _normalize_rows(weights: FloatArray) -> FloatArray:
    """Scale each row to sum to 1. A row of zeros becomes uniform."""
    weights = weights + 1e-12
    return weights / weights.sum(axis=1, keepdims=True)
