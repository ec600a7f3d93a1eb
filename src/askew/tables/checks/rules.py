"""What the checks that test a fixed rule share: when violations flag rows, and with what evidence."""

import itertools
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from askew.tables.checks.base import Cause, Violations
from askew.tables.checks.evidence import compute_evidence, is_accidental
from askew.tables.checks.table import CheckColumn, CheckTable

MIN_RULE_ODDS = 20.0  # The least odds that a cell which breaks a rule is wrong.
# How much a violation counts toward a second convention, by the kind of rule. With weight 1, violations in
# more than about 4.6% of the rows are a convention; with weight w, in more than 4.6% / w.
IMPOSSIBLE_WEIGHT, LEARNED_RULE_WEIGHT, CLEAN_WEIGHT = 0.4, 8.0, 25.0
MAX_MAGNITUDE = 1e100  # Larger values are left to the guard, so that products of two values stay finite.
MIN_EVIDENCE_GAIN = 1.0  # The least lead in -ln p with which a later column takes over the blame for a row.
WINDOW_COLUMNS = 32  # The most neighboring numeric columns among which a rule is sought.


class RuleSupport:
    """How many training rows a rule applied to, and how many of them broke it."""

    def __init__(self, violation_count: int, row_count: int, weight: float | None) -> None:
        """Violations flag their rows if `weight` times their count is accidental, and never for None."""
        self.violation_count, self.row_count = violation_count, row_count
        self.flags_rows = weight is not None and (
            violation_count <= 1 or is_accidental(1 + weight * (violation_count - 1), row_count)
        )

    def discount_violations(self, exempt_count: int, weight: float) -> None:
        """Decide again whether violations flag their rows, without `exempt_count` that are legitimate."""
        self.flags_rows = RuleSupport(self.violation_count - exempt_count, self.row_count, weight).flags_rows

    @property
    def satisfied_count(self) -> int:
        return self.row_count - self.violation_count

    def format_satisfied(self, table: CheckTable) -> str:
        """Return "999 of 1,000 rows"."""
        return f"{self.satisfied_count:,} of {self.row_count:,} {table.training_rows_name}"

    def build_violations(
        self,
        cause: Cause,
        rows: NDArray[np.intp],
        suggestions: NDArray[np.object_] | None = None,
        *,
        column: str | None = None,
        log_odds: float | None = None,
        masks_cells: bool = False,
        lists_cells: bool = True,
    ) -> list[Violations]:
        """Return the violations at `rows`, or an empty list for no rows.

        By default, `column` is the first of `cause`, and the `log_odds` of a fault follow from the counts.
        """
        if not len(rows):
            return []
        if log_odds is None:
            odds = max(self.satisfied_count / (self.violation_count + 1), MIN_RULE_ODDS)
            evidence = compute_evidence(np.full(len(rows), odds), self.row_count)
        else:
            evidence = np.full(len(rows), math.log(self.row_count) + log_odds)
        return [
            Violations(
                cause,
                column or cause.columns[0],
                rows,
                evidence,
                suggestions,
                affects_score=self.flags_rows,
                masks_cells=masks_cells,
                lists_cells=lists_cells or self.flags_rows,
            )
        ]


class StrongestViolations:
    """Keeps one violation for each row, for checks in which one wrong cell shows in several columns."""

    def __init__(self, row_count: int) -> None:
        self._evidence, self._cause_indices = np.zeros(row_count), np.full(row_count, -1)
        self._causes: list[Cause] = []

    def add_cause(self, cause: Cause, rows: NDArray[np.intp], evidence: NDArray[np.float64]) -> None:
        """Blame the first column of `cause` at `rows`, unless an earlier cause has about as much evidence."""
        is_stronger = evidence > self._evidence[rows] + MIN_EVIDENCE_GAIN
        self._evidence[rows[is_stronger]] = evidence[is_stronger]
        self._cause_indices[rows[is_stronger]] = len(self._causes)
        self._causes.append(cause)

    def build_violations(self) -> list[Violations]:
        return [
            Violations(cause, cause.columns[0], rows, self._evidence[rows])
            for index, cause in enumerate(self._causes)
            if len(rows := np.flatnonzero(self._cause_indices == index))
        ]


def get_rule_weight(is_clean: bool) -> float:
    """Return the weight of a violation of a learned rule. In clean data, each one is a false alarm."""
    return CLEAN_WEIGHT if is_clean else LEARNED_RULE_WEIGHT


def limit_flagging_rules(supports: Iterable[RuleSupport], row_count: int, *, is_clean: bool) -> None:
    """Stop the most often broken rules from flagging rows, until the others' violations are accidental.

    Among many rules, some hold approximately by chance, and together they would flag many rows.
    """
    flagging = sorted((s for s in supports if s.flags_rows), key=lambda support: support.violation_count)
    totals = itertools.accumulate(support.violation_count for support in flagging)
    for support, total in zip(flagging, totals, strict=True):
        support.flags_rows = (
            not support.violation_count or RuleSupport(total, row_count, get_rule_weight(is_clean)).flags_rows
        )


def list_number_columns(table: CheckTable) -> list[CheckColumn]:
    """Return the columns that hold measurements, rather than dates, codes or flags."""
    return [column for column in table.values() if column.kind == "number"]


def get_finite_numbers(column: CheckColumn) -> NDArray[np.float64]:
    """Return the column's numbers, without missing values and those beyond `MAX_MAGNITUDE`."""
    is_finite = np.abs(column.numbers) < MAX_MAGNITUDE
    return column.numbers if is_finite.all() else column.numbers[is_finite]


def sample_table(table: CheckTable, max_row_count: int, rng: np.random.Generator) -> CheckTable:
    """Return at most `max_row_count` random rows of `table`."""
    if table.row_count <= max_row_count:
        return table
    return table.take(np.sort(rng.choice(table.row_count, max_row_count, replace=False)))


def format_number(value: float, significant_digits: int = 10) -> str:
    """Return `value` without trailing zeros, and without an exponent unless it is very large or small."""
    text = f"{value + 0.0:.{significant_digits}g}"
    return f"{float(text):.15g}" if "e" in text else text


def list_column_windows(names: list[str]) -> list[list[str]]:
    """Return overlapping runs of at least two `names`, within which a quadratic search stays cheap."""
    starts = range(0, max(len(names) - WINDOW_COLUMNS // 2, len(names) > 1), WINDOW_COLUMNS // 2)
    return [names[start : start + WINDOW_COLUMNS] for start in starts]
