"""Rows that break the order of two columns, or whose signs disagree."""

import itertools
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from askew._numeric.kernels.jit import kernel
from askew.tables.checks.base import Cause, CellCheck, Violations
from askew.tables.checks.rules import (
    RuleSupport,
    get_finite_numbers,
    get_rule_weight,
    limit_flagging_rules,
    list_column_windows,
    list_number_columns,
    sample_table,
)
from askew.tables.checks.table import CheckTable
from askew.tables.checks.wording import format_row_count
from askew.tables.columns.column import ViolationCode

type Comparison = Literal["less", "earlier", "sign"]

SEARCH_ROWS = 1_000  # The most rows on which pairs of columns are compared.
MAX_RULES = 24  # The most rules that are stored.
MIN_ROWS = 50  # The fewest rows that show a rule.
MIN_CHANCE_FRACTION = (
    0.15  # The least fraction of rows that would break a rule if the columns were unrelated.
)
MAX_VIOLATION_FRACTIONS = {"less": 0.02, "earlier": 0.35}  # Numbers often overlap by design.
MIN_BOUNDARY_COUNT = 10  # The fewest rows just inside a bound, beyond twice the violations as far outside it.
MIN_NUMERIC_RATIO = 20  # The least ratio of those two counts for a pair of numbers.
MIN_AGREEMENT_RATIO = 10  # The least ratio of rows that are negative together to rows with opposite signs.
MIN_NEGATIVE_COUNT = 10  # The fewest rows in which two columns are negative together.
NEGATIVE_LOG_ODDS = 1.0  # The log odds that frequent negatives are faults, which rank their issue.
MIN_NEW_FRACTION = 0.1  # The least fraction of a column's negative rows that no earlier column has reported.
PHRASES = {"less": "less than", "earlier": "before", "sign": "of the opposite sign to"}
AGREEMENTS = {"less": "it is at least as large", "earlier": "it is no earlier", "sign": "their signs agree"}


class OrderCheck:
    """`column` is never less than `reference`, or never has the opposite sign."""

    def __init__(
        self, column: str, reference: str, comparison: Comparison, table: CheckTable, *, is_clean: bool
    ) -> None:
        self.column, self.reference, self.comparison = column, reference, comparison
        complete_count = int((~np.isnan(table[column].numbers) & ~np.isnan(table[reference].numbers)).sum())
        self.support = RuleSupport(len(self._find_rows(table)), complete_count, get_rule_weight(is_clean))

    def _find_rows(self, table: CheckTable) -> NDArray[np.intp]:
        values, references = table[self.column].numbers, table[self.reference].numbers
        if self.comparison == "sign":
            return np.flatnonzero(np.sign(values) * np.sign(references) < 0)
        return np.flatnonzero(values < references)

    def find_violations(self, table: CheckTable) -> list[Violations]:
        cause = Cause("relation", (self.column, self.reference), self.comparison)
        return self.support.build_violations(cause, self._find_rows(table))

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        rows, support = violations.rows, self.support
        return [
            f"{self.column} is {text}, {PHRASES[self.comparison]} {self.reference} ({reference}); "
            f"{AGREEMENTS[self.comparison]} in {support.format_satisfied(table)}"
            for text, reference in zip(
                table[self.column].get_text(rows), table[self.reference].get_text(rows), strict=True
            )
        ]

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        return (
            f"{self.column} is {PHRASES[self.comparison]} {self.reference} in {format_row_count(row_count)}"
        )


class NegativeValueCheck:
    """A minority of negative values, such as refunds, in a column whose other values stop at zero."""

    def __init__(self, column: str, support: RuleSupport) -> None:
        self.column, self.support = column, support

    def find_violations(self, table: CheckTable) -> list[Violations]:
        rows = np.flatnonzero(table[self.column].numbers < 0)
        # This is also the cause of the guard's violations, so both form one issue.
        return self.support.build_violations(
            Cause("outlier", (self.column,), ViolationCode.NEGATIVE.name),
            rows,
            log_odds=NEGATIVE_LOG_ODDS,
            lists_cells=False,
        )

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        return [
            f"{self.column} is {text}; it is negative in {self.support.violation_count:,} of "
            f"{self.support.row_count:,} {table.training_rows_name}"
            for text in table[self.column].get_text(violations.rows)
        ]

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        return f"{self.column} is negative in {format_row_count(row_count)}"


def learn_sign_checks(table: CheckTable, *, is_clean: bool, rng: np.random.Generator) -> list[CellCheck]:
    """Find the unlabeled columns in which zero is a bound that a minority of the values break."""
    checks, is_reported = list[CellCheck](), np.zeros(table.row_count, bool)
    for column in () if is_clean else list_number_columns(table):
        if not (negative_count := int(np.count_nonzero(is_negative := column.numbers < 0))):
            continue
        values = get_finite_numbers(column)
        # A refund is negative in its quantity and in its total, and is one matter.
        if (is_negative & ~is_reported).sum() <= MIN_NEW_FRACTION * negative_count:
            continue
        if negative_count < (values > 0).sum() / 2 and is_hard_bound(values[values != 0]):
            checks.append(NegativeValueCheck(column.name, RuleSupport(negative_count, len(values), None)))
            is_reported |= is_negative
    return checks


def learn_order_checks(table: CheckTable, *, is_clean: bool, rng: np.random.Generator) -> list[CellCheck]:
    """Find pairs of numbers or of dates in which one bounds the other, and numbers that share their sign."""
    sample, rules = sample_table(table, SEARCH_ROWS, rng), dict[tuple[str, str, Comparison], None]()
    comparison: Comparison
    for kind, comparison in ("date", "earlier"), ("number", "less"):
        for window in list_column_windows([name for name, column in table.items() if column.kind == kind]):
            matrix = np.array([sample[name].numbers for name in window])
            matrix[np.isinf(matrix)] = np.nan
            for upper, lower in _list_ordered_pairs(matrix, MAX_VIOLATION_FRACTIONS[comparison]):
                rules[window[upper], window[lower], comparison] = None
            for first, second in _list_sign_pairs(matrix) if kind == "number" else ():
                rules[window[second], window[first], "sign"] = None
    checks: list[OrderCheck] = []
    for column, reference, comparison in itertools.islice(rules, 2 * MAX_RULES):
        margins = table[column].numbers / 2 - table[reference].numbers / 2
        margins = margins[np.isfinite(margins)]
        if comparison == "sign" or (
            is_hard_bound(margins, requires_crowding=False)
            if comparison == "earlier"
            else _is_numeric_bound(margins)
        ):
            checks.append(OrderCheck(column, reference, comparison, table, is_clean=is_clean))
    limit_flagging_rules((check.support for check in checks), table.row_count, is_clean=is_clean)
    return [*checks[:MAX_RULES]]


def _list_ordered_pairs(matrix: NDArray[np.float64], max_violation_fraction: float) -> list[list[int]]:
    """Return the pairs of rows of `matrix` in which the first is seldom less, and not by mere location."""
    is_present = (~np.isnan(matrix)).astype(np.float32)
    complete_counts = is_present @ is_present.T
    less_counts = _count_less(matrix, matrix)
    chance_counts = _count_less(matrix, np.roll(matrix, matrix.shape[1] // 2, axis=1))
    is_ordered = (
        (complete_counts >= MIN_ROWS)
        & (less_counts <= max_violation_fraction * complete_counts)
        & (complete_counts / 2 <= less_counts.T)
        & (chance_counts >= MIN_CHANCE_FRACTION * complete_counts)
    )
    return [[int(upper), int(lower)] for upper, lower in np.argwhere(is_ordered)]


@kernel
def _count_less(left: NDArray[np.float64], right: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return, at [i, j], the number of columns in which `left[i]` is less than `right[j]`."""
    counts = np.empty((len(left), len(right)), np.int64)
    for i in range(len(left)):
        for j in range(len(right)):
            count = 0
            for k in range(left.shape[1]):
                count += left[i, k] < right[j, k]
            counts[i, j] = count
    return counts


def _list_sign_pairs(matrix: NDArray[np.float64]) -> list[list[int]]:
    """Return the pairs of rows of `matrix` that are negative together, whatever their magnitudes."""
    is_negative, is_positive = (matrix < 0).astype(np.float32), (matrix > 0).astype(np.float32)
    shared_counts = np.minimum(is_negative @ is_negative.T, is_positive @ is_positive.T)
    opposite_counts = is_negative @ is_positive.T + is_positive @ is_negative.T
    is_linked = (shared_counts >= MIN_NEGATIVE_COUNT) & (
        shared_counts >= MIN_AGREEMENT_RATIO * opposite_counts
    )
    return [
        [int(first), int(second)]
        for first, second in np.argwhere(np.triu(is_linked, 1))
        if _are_signs_independent_of_size(matrix[first], matrix[second])
    ]


def _are_signs_independent_of_size(first: NDArray[np.float64], second: NDArray[np.float64]) -> bool:
    """Return False for two correlated measurements, whose signs differ only where both are near zero."""
    is_usable = np.abs(np.sign(first) * np.sign(second)) > 0
    log_ratios = np.log(np.abs(first[is_usable])) - np.log(np.abs(second[is_usable]))
    return bool(np.ptp(np.quantile(log_ratios, [0.25, 0.75])) > np.log(2))


def _is_numeric_bound(margins: NDArray[np.float64]) -> bool:
    """Return whether one number bounds another. Of many pairs some nearly do, so the test is strict."""
    inside, outside = margins[margins > 0], -margins[margins < 0]
    if not is_hard_bound(margins[margins != 0]):
        return False
    return not len(outside) or bool(
        (inside <= np.median(outside)).sum() >= MIN_NUMERIC_RATIO * (len(outside) + 2)
    )


def is_hard_bound(margins: NDArray[np.float64], requires_crowding: bool = True) -> bool:
    """Return whether `margins` crowd against zero and stop there, rather than thin out across it."""
    inside, outside = margins[margins >= 0], -margins[margins < 0]
    near_count = (inside <= np.median(inside) / 4).sum()
    if requires_crowding and near_count < 0.05 * len(inside):
        return False
    return not len(outside) or bool(
        (inside <= np.median(outside)).sum() >= 2 * len(outside) + MIN_BOUNDARY_COUNT
    )
