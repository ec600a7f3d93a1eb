"""Amounts that dominate the total of their column."""

import math

import numpy as np

from askew._numeric.tails import interpolate_quantiles
from askew.tables.checks.base import Cause, CellCheck, Violations
from askew.tables.checks.groups import is_explained_by_group
from askew.tables.checks.rules import (
    MAX_MAGNITUDE,
    StrongestViolations,
    format_number,
    get_finite_numbers,
    list_number_columns,
)
from askew.tables.checks.table import CheckTable
from askew.tables.checks.wording import format_row_count

MIN_AMOUNT_RATIO = 50.0  # The least ratio of a dominant amount to the column's typical magnitude.
TAIL_SCALE, TAIL_INDEX = 6.0, 4.0  # A ratio r has the p-value (r / TAIL_SCALE) ** -TAIL_INDEX.
MIN_GROUP_SIZE = 10  # The fewest large amounts that a group can explain.
MIN_ROWS = 200  # The fewest values whose mean magnitude is stable enough for that.


class DominantAmountCheck:
    """Positive amounts that are many times both their column's mean and its median positive value.

    In a heavy-tailed or mostly zero column such a value is not separated from the rest by a gap, but it
    decides the column's total. A large amount recurs in sums, so a row gets only its strongest violation.
    """

    def __init__(
        self, typical_amounts: dict[str, float], positive_medians: dict[str, float], row_count: int
    ) -> None:
        self.min_evidence = math.log(row_count)
        self.typical_amounts, self.positive_medians = typical_amounts, positive_medians

    def find_violations(self, table: CheckTable) -> list[Violations]:
        strongest = StrongestViolations(table.row_count)
        for name, typical in self.typical_amounts.items():
            values = table[name].numbers
            if len(rows := np.flatnonzero(values > MIN_AMOUNT_RATIO * typical)):
                log_ratios = np.log(np.minimum(values[rows], MAX_MAGNITUDE)) - math.log(TAIL_SCALE * typical)
                evidence = TAIL_INDEX * log_ratios - math.log(len(self.typical_amounts))
                is_significant = evidence >= self.min_evidence
                strongest.add_cause(
                    Cause("outlier", (name,), "high"), rows[is_significant], evidence[is_significant]
                )
        return strongest.build_violations()

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        name = violations.column
        median = format_number(self.positive_medians[name])
        return [
            f"{name} is {text}; the median of its positive values is {median}"
            for text in table[name].get_text(violations.rows)
        ]

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        return f"{cause.columns[0]} is unusually high in {format_row_count(row_count)}"


def learn_extreme_checks(table: CheckTable, *, is_clean: bool, rng: np.random.Generator) -> list[CellCheck]:
    """Find the unlabeled numeric columns that hold dominant amounts, which no group explains."""
    typical_amounts, positive_medians = dict[str, float](), dict[str, float]()
    for column in () if is_clean else list_number_columns(table):
        values = get_finite_numbers(column)
        if len(values) < MIN_ROWS or values.max() <= MIN_AMOUNT_RATIO * (mean := values.clip(0).mean()) / 4:
            continue
        median = interpolate_quantiles(np.sort(values[values > 0]), 0.5)[0]
        typical = max(float(mean), median)
        # The sample of a long table may lack its largest values, so a near miss keeps the column too.
        is_large = column.numbers > MIN_AMOUNT_RATIO * typical / 4
        if is_large.any() and (is_large.sum() < MIN_GROUP_SIZE or not is_explained_by_group(table, is_large)):
            typical_amounts[column.name], positive_medians[column.name] = typical, median
    return (
        [DominantAmountCheck(typical_amounts, positive_medians, table.row_count)] if typical_amounts else []
    )
