"""Values that are ordinary in their column, but not beside the row's other numbers and groups."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from askew._numeric.kernels.curves import interpolate_values
from askew._numeric.tails import interpolate_quantiles
from askew.tables.checks.arithmetic import MIN_EQUAL_FRACTION
from askew.tables.checks.base import Cause, CellCheck, Violations
from askew.tables.checks.groups import GroupIndex, compute_group_quantiles, find_exempt_groups
from askew.tables.checks.predictors import Predictor, RankScale, list_group_encodings
from askew.tables.checks.rules import (
    StrongestViolations,
    format_number,
    get_finite_numbers,
    list_number_columns,
    sample_table,
)
from askew.tables.checks.table import CheckTable
from askew.tables.checks.tail import DeviationTail
from askew.tables.checks.wording import format_row_count, join_names

SAMPLE_ROWS, MIN_ROWS = 10_000, 60  # The most and the fewest complete rows that a regression is fitted to.
MAX_CANDIDATES = 400  # The most columns that are correlated with each other.
MAX_REGRESSIONS = 100  # The most regressions that are stored; those that explain the most are kept.
MAX_PREDICTORS = 10  # The most columns that predict one other.
MAX_NAMED_PREDICTORS = 2  # The most of them that a reason names, best first.
MIN_DISTINCT_VALUES = 10  # The fewest values of a predicted column.
MAX_UNEXPLAINED_VARIANCE = 0.45  # The largest residual variance of a regression that is kept.
MIN_PREDICTOR_GAIN = 0.04  # The least fraction of the residual variance that a further predictor must remove.
MIN_SPREAD = 0.16  # The least residual spread, in standard deviations of the column.
ROWS_PER_BIN, MAX_BINS = 30, 25  # The bins of the prediction in which bias and spread are measured.


class RankRegression:
    """Predicts one column's normal scores from a few others', with a local bias and spread."""

    def __init__(
        self,
        target: int,
        predictors: list[int],
        scores: NDArray[np.float64],
        test_count: int,
        *,
        is_clean: bool,
    ) -> None:
        """Fit to `scores`, of shape (n_columns, n_rows), in which at least `MIN_ROWS` rows are complete."""
        self.target, self.predictors = target, predictors
        design, observed = scores[predictors], scores[target]
        if not (is_complete := np.isfinite(design.sum(axis=0) + observed)).all():
            design, observed = design.compress(is_complete, axis=1), observed[is_complete]
        centered = design - design.mean(axis=1, keepdims=True)
        self.weights = np.linalg.lstsq(centered @ centered.T, centered @ observed)[0]
        linear = self.weights @ design
        bin_count, ordered = min(max(len(linear) // ROWS_PER_BIN, 1), MAX_BINS), np.sort(linear)
        edges = np.array(interpolate_quantiles(ordered, *(i / bin_count for i in range(1, bin_count))))
        # Bin i ends at the order statistic ends[i]. No bin is empty.
        ends = np.unique(np.append(ordered.searchsorted(edges, "right"), len(ordered))) - 1
        bins, bin_count = ordered[ends].searchsorted(linear), len(ends)
        self.centers = ordered[(np.append(0, ends[:-1] + 1) + ends) // 2]
        self.biases = compute_group_quantiles(bins, observed - linear, bin_count, [0.5])[0]
        errors = np.abs(observed - linear - interpolate_values(linear, self.centers, self.biases))
        local = compute_group_quantiles(bins, errors, bin_count, [0.85])[0]
        # Local and pooled spread count equally, so that a quiet bin does not magnify its rare errors.
        self.spreads = np.hypot(np.hypot(local, interpolate_quantiles(np.sort(errors), 0.85)) / 2, MIN_SPREAD)
        deviations = errors / interpolate_values(linear, self.centers, self.spreads)
        self.tail = DeviationTail(deviations, test_count, is_clean=is_clean)

    def _combine_predictors(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(self.weights @ scores[self.predictors])

    def predict_scores(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the expected normal score of the target in each row."""
        linear = self._combine_predictors(scores)
        return np.asarray(linear + interpolate_values(linear, self.centers, self.biases))

    def compute_deviations(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return each row's absolute residual in standard deviations, or NaN if a value is missing."""
        linear = self._combine_predictors(scores)
        errors = np.abs(scores[self.target] - linear - interpolate_values(linear, self.centers, self.biases))
        return np.asarray(errors / interpolate_values(linear, self.centers, self.spreads))


class RegressionCheck:
    """One wrong cell breaks every regression that uses it, so a row gets only its strongest violation."""

    def __init__(self, inputs: list[Predictor], regressions: dict[str, RankRegression]) -> None:
        """The targets and predictors of `regressions` are indices into `inputs`."""
        self.inputs, self.regressions = inputs, regressions
        self.exempt_groups: GroupIndex | None = None
        self.residual_weights = np.zeros((len(regressions), len(inputs)))
        self.offsets, self.safe_errors = np.zeros((len(regressions), 1)), np.zeros((len(regressions), 1))
        for index, regression in enumerate(regressions.values()):
            self.residual_weights[index, [regression.target, *regression.predictors]] = (
                1,
                *-regression.weights,
            )
            reaches = regression.tail.bound * regression.spreads
            low, high = (regression.biases - reaches).max(), (regression.biases + reaches).min()
            self.offsets[index], self.safe_errors[index] = (low + high) / 2, (high - low) / 2

    def _compute_scores(self, table: CheckTable) -> NDArray[np.float64]:
        return np.array([item.compute_scores(table) for item in self.inputs])

    def find_violations(self, table: CheckTable) -> list[Violations]:
        scores, regressions = self._compute_scores(table), list(self.regressions.values())
        strongest = StrongestViolations(table.row_count)
        # One product rules out nearly all rows of all regressions.
        errors = self.residual_weights @ np.where(np.isnan(scores), 0, scores) - self.offsets
        is_suspect = np.abs(errors, out=errors) > self.safe_errors
        for index in np.flatnonzero(is_suspect.any(axis=1)).tolist():
            rows, regression = np.flatnonzero(is_suspect[index]), regressions[index]
            deviations = regression.compute_deviations(scores.take(rows, axis=1))
            if not (is_significant := deviations > regression.tail.bound).any():
                continue
            target, *_ = columns = self._get_columns(regression)
            is_significant &= np.isfinite(table[target].numbers[rows])
            # An extreme predictor is a likelier fault than the ordinary value that disagrees with it.
            for predictor in regression.predictors[:MAX_NAMED_PREDICTORS] if is_significant.any() else ():
                if isinstance(scale := self.inputs[predictor], RankScale):
                    is_significant &= scale.is_within_range(table[scale.column].numbers[rows])
            if is_significant.any():
                cause = Cause("relation", columns, "regression")
                strongest.add_cause(
                    cause, rows[is_significant], regression.tail.compute_evidence(deviations[is_significant])
                )
        found = [replace(violations, is_fallback=True) for violations in strongest.build_violations()]
        if found and self.exempt_groups:
            is_checked = self.exempt_groups.find_groups(table) < 0
            return [violations.take(is_checked[violations.rows]) for violations in found]
        return found

    def _get_columns(self, regression: RankRegression) -> tuple[str, ...]:
        names = dict.fromkeys(
            self.inputs[index].column for index in (regression.target, *regression.predictors)
        )
        return tuple(names)[: 1 + MAX_NAMED_PREDICTORS]

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        (target, *predictors), rows = violations.cause.columns, violations.rows
        regression, scores = self.regressions[target], np.zeros((len(self.inputs), len(rows)))
        for index in regression.predictors:
            scores[index] = self.inputs[index].compute_scores(table)[rows]
        scores, scale = regression.predict_scores(scores), self.inputs[regression.target]
        assert isinstance(scale, RankScale)
        given = [[f"{name} is {text}" for text in table[name].get_text(rows)] for name in predictors]
        return [
            f"{target} is {text}; about {format_number(expected, 4)} is expected where {join_names(clauses)}"
            for text, expected, *clauses in zip(
                table[target].get_text(rows),
                scale.invert_scores(scores).tolist(),
                *given,
                strict=True,
            )
        ]

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        target, *predictors = cause.columns
        return f"{target} disagrees with {join_names(predictors)} in {format_row_count(row_count)}"


def learn_regression_checks(
    table: CheckTable, *, is_clean: bool, rng: np.random.Generator
) -> list[CellCheck]:
    """Find the numeric columns that a few others predict well."""
    sample = sample_table(table, SAMPLE_ROWS, rng)
    scales = [
        scale
        for column in list_number_columns(sample)[:MAX_CANDIDATES]
        if len(values := get_finite_numbers(column)) >= MIN_ROWS
        and len((scale := RankScale(column.name, values)).knots) > 1
    ]
    if not scales:
        return []
    column_scores = {scale.column: scale.compute_scores(sample) for scale in scales}
    encodings = list_group_encodings(sample, column_scores)
    inputs: list[Predictor] = [*scales, *encodings]
    scores = np.array([*column_scores.values(), *(encoding.compute_scores(sample) for encoding in encodings)])
    correlations, names = _compute_correlations(scores), [item.column for item in inputs]
    name_array = np.array(names)
    candidates = sorted(
        (*_select_predictors(correlations, index, name_array == scale.column), index)
        for index, scale in enumerate(scales)
        if len(scale.knots) >= MIN_DISTINCT_VALUES
    )
    selected = [
        (target, predictors)
        for unexplained, predictors, target in candidates
        if unexplained <= MAX_UNEXPLAINED_VARIANCE
        and not _is_covered(sample, names[target], [inputs[index] for index in predictors])
        and np.isfinite(scores[[target, *predictors]]).all(axis=0).sum() >= MIN_ROWS
    ][:MAX_REGRESSIONS]
    if not selected:
        return []
    used = sorted({index for target, predictors in selected for index in (target, *predictors)})
    used_scores = scores[used]
    regressions = {
        names[target]: RankRegression(
            used.index(target),
            list(map(used.index, predictors)),
            used_scores,
            len(selected),
            is_clean=is_clean,
        )
        for target, predictors in selected
    }
    check = RegressionCheck([inputs[index] for index in used], regressions)
    is_violation = np.zeros(sample.row_count, bool)
    for violations in check.find_violations(sample):
        is_violation[violations.rows] = True
    check.exempt_groups = find_exempt_groups(sample, is_violation)
    return [check]


def _is_covered(table: CheckTable, target: str, predictors: list[Predictor]) -> bool:
    """Return whether the context check or the arithmetic check already relates `target` to `predictors`."""
    if not isinstance(predictors[0], RankScale):
        return len(predictors) == 1 and table[predictors[0].column].kind != "number"
    return bool((table[target].numbers == table[predictors[0].column].numbers).mean() >= MIN_EQUAL_FRACTION)


def _compute_correlations(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the correlations of the rows. A missing value counts as the mean, which weakens them."""
    centered = np.where(is_missing := np.isnan(matrix), 0, matrix)
    centered -= (centered.sum(axis=1) / (~is_missing).sum(axis=1).clip(1))[:, None]
    centered[is_missing] = 0
    products = centered @ centered.T
    norms = np.sqrt(products.diagonal()).clip(1e-9)
    return np.asarray(products / np.outer(norms, norms))


def _select_predictors(
    correlations: NDArray[np.float64], target: int, is_excluded: NDArray[np.bool_]
) -> tuple[float, list[int]]:
    """Return the unexplained variance of column `target` and its predictors, by forward selection."""
    covariances, variances = correlations[target].copy(), np.ones(len(correlations))
    factors, predictors, unexplained = np.zeros((MAX_PREDICTORS, len(correlations))), list[int](), 1.0
    while len(predictors) < MAX_PREDICTORS and unexplained > MIN_SPREAD**2 / 4:
        gains = covariances**2 / np.maximum(variances, 0.01)
        gains[is_excluded] = gains[predictors] = 0
        best = int(gains.argmax())
        if gains[best] < MIN_PREDICTOR_GAIN * unexplained:
            break
        # One step of a Cholesky factorization partials the new predictor out of every column.
        factor = (correlations[best] - factors[:, best] @ factors) / np.sqrt(max(variances[best], 0.01))
        covariances -= factor[target] * factor
        variances -= factor**2
        factors[len(predictors)], unexplained = factor, unexplained - float(gains[best])
        predictors.append(best)
    return unexplained, predictors
