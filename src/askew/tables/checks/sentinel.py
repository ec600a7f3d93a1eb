"""Numbers that stand for a missing value, such as -999."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from askew._core.threads import map_columns
from askew._numeric.tails import interpolate_quantiles
from askew.tables.checks.base import Cause, CellCheck, Violations
from askew.tables.checks.groups import is_explained_by_group
from askew.tables.checks.rules import (
    CLEAN_WEIGHT,
    IMPOSSIBLE_WEIGHT,
    RuleSupport,
    format_number,
    get_finite_numbers,
    list_number_columns,
)
from askew.tables.checks.table import CheckColumn, CheckTable
from askew.tables.checks.wording import format_row_count, join_names

# Runs of nines or of another digit, their neighbors in survey codebooks, and the limits of integer types.
CODE_PATTERN = re.compile(
    r"-?(9+[789]|9{2,}\.9+|([178])\2{3,}|3276[78]|65535|214748364[78]|4294967295)|-[19]"
)
MIN_REPEATS = 3  # The fewest cells that make a value a code rather than an outlier.
MAX_CANDIDATES = 4  # The most frequent values that are examined in each tail of a column.
MIN_DISTINCT_VALUES = 5  # The fewest distinct other values that show the column's range.
EDGE_FRACTION = 0.005  # The fraction of the other values that may lie beyond each end of their range.
# The least gap between a code and the other values, as a multiple of the distance from their median to the
# near end of their range. A conventional code, or one that several columns share, needs the smaller.
MIN_CODE_GAP, MIN_OTHER_GAP = 1.0, 3.0
MAX_OTHER_FRACTION = 0.4  # The largest fraction of a column that any other code may fill.
MAX_ZERO_RATIO = 0.05  # In counts that start at 1, the largest ratio of zeros to ones.
MIN_ONE_COUNT = 200  # The fewest ones that show that counts start at 1.


class SentinelCheck:
    """One code in one column."""

    def __init__(self, candidate: _Candidate, columns: tuple[str, ...], support: RuleSupport) -> None:
        """`columns` are all that hold the code, which is one issue."""
        self.column, self.value, self.others = candidate.column, candidate.value, candidate.others
        self.columns, self.support = columns, support

    def find_violations(self, table: CheckTable) -> list[Violations]:
        return self.support.build_violations(
            Cause("sentinel", self.columns, format_number(self.value)),
            np.flatnonzero(table[self.column].numbers == self.value),
            column=self.column,
            masks_cells=True,
        )

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        low, high = (format_number(end) for end in self.others)
        return [
            f"{self.column} is {text}; most other values are {low} to {high}"
            for text in table[self.column].get_text(violations.rows)
        ]

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        rows = format_row_count(row_count)
        subject = f"{self.column} is {cause.detail} in {rows}"
        if len(self.columns) > 1:
            subject = (
                f"{len(self.columns)} columns ({join_names(self.columns)}) hold {cause.detail} in {rows}"
            )
        return f"{subject}, which looks like a code for a missing value"


class ZeroCountCheck:
    """Zeros in a count that otherwise starts at 1, such as a number of passengers."""

    def __init__(self, column: str, support: RuleSupport) -> None:
        self.column, self.support = column, support

    def find_violations(self, table: CheckTable) -> list[Violations]:
        rows = np.flatnonzero(table[self.column].numbers == 0)
        return self.support.build_violations(
            Cause("sentinel", (self.column,), "zero count"), rows, lists_cells=False
        )

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        reason = f"{self.column} is 0; it is 1 or more in {self.support.format_satisfied(table)}"
        return [reason] * len(violations.rows)

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        return f"{self.column} is 0 in {format_row_count(row_count)}, which may mean that it is unknown"


class _Candidate(NamedTuple):
    column: str
    value: float
    cell_count: int
    row_count: int  # Rows with any number in the column.
    others: tuple[float, float]
    gap: float  # In multiples of the distance from the others' median to the near end of their range.

    @property
    def is_only_negative(self) -> bool:
        return self.value < 0 <= self.others[0]


def learn_sentinel_checks(table: CheckTable, *, is_clean: bool, rng: np.random.Generator) -> list[CellCheck]:
    """Find repeated values that lie apart from the rest of their column."""
    candidates, checks = list[_Candidate](), list[CellCheck]()
    for found, zero_checks in map_columns(_search_column, list_number_columns(table), table.row_count):
        candidates += found
        checks += [] if is_clean else zero_checks
    column_counts = Counter(candidate.value for candidate in candidates if candidate.value < 0)
    accepted = list[tuple[_Candidate, float]]()
    for candidate in candidates:
        if column_counts[candidate.value] > 1 or CODE_PATTERN.fullmatch(format_number(candidate.value)):
            accepted.append((candidate, IMPOSSIBLE_WEIGHT))
        elif _is_unconventional_code(table, candidate):
            accepted.append((candidate, 1.0))
    for candidate, weight in accepted:
        columns = tuple(other.column for other, _ in accepted if other.value == candidate.value)
        support = RuleSupport(candidate.cell_count, candidate.row_count, CLEAN_WEIGHT if is_clean else weight)
        checks.append(SentinelCheck(candidate, columns, support))
    return checks


def _search_column(column: CheckColumn) -> tuple[list[_Candidate], list[CellCheck]]:
    """Return the column's candidate codes, and a check of its zeros if they are suspect."""
    ordered = np.sort(get_finite_numbers(column))
    if not (ordered[MIN_REPEATS - 1 :] == ordered[: 1 - MIN_REPEATS]).any():
        return [], []
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    values, counts = ordered[starts], np.append(starts[1:], len(ordered)) - starts
    checks = list[CellCheck]()
    if _has_zeros_below_one(values, counts):
        checks.append(ZeroCountCheck(column.name, RuleSupport(int(counts[0]), len(ordered), None)))
    return _list_candidates(column.name, values, counts), checks


def _list_candidates(name: str, values: NDArray[np.float64], counts: NDArray[np.intp]) -> list[_Candidate]:
    """Return the repeated values that lie outside the range of the column's other values."""
    if len(values) <= MIN_DISTINCT_VALUES:
        return []
    # Quantiles of the distinct values locate the column's range however often a code is repeated.
    low, middle, high = interpolate_quantiles(values, 0.2, 0.5, 0.8)
    is_outer = (values > high + 1.5 * (high - middle)) | (values < low - 1.5 * (middle - low))
    is_outer[0] |= values[0] < 0 <= values[1]
    min_count = max(MIN_REPEATS, 0.1 * counts[is_outer].sum())
    is_suspect = is_outer & (counts >= min_count)
    if not 0 < is_suspect.sum() <= MAX_CANDIDATES:
        return []
    others = np.repeat(values[~is_suspect], counts[~is_suspect])
    low, median, high = np.quantile(
        others, [EDGE_FRACTION, 0.5, 1 - EDGE_FRACTION], method="nearest"
    ).tolist()
    min_reach, candidates = max((high - low) / 4, float(np.diff(values).min())), []
    for value, cell_count in zip(values[is_suspect].tolist(), counts[is_suspect].tolist(), strict=True):
        edge = high if value > high else low
        gap = abs(value - edge) / max(abs(edge - median), min_reach)
        candidate = _Candidate(name, value, cell_count, int(counts.sum()), (low, high), gap)
        neighbor_count = int((np.abs(others - value) < abs(value - edge) / 2).sum())
        is_apart = gap >= MIN_CODE_GAP or (candidate.is_only_negative and others[0] >= 0)
        if is_apart and not low <= value <= high and neighbor_count <= cell_count / 10:
            candidates.append(candidate)
    return candidates


def _is_unconventional_code(table: CheckTable, candidate: _Candidate) -> bool:
    """Return whether a value that is no conventional code is far enough out, and no group's constant."""
    is_apart = candidate.gap >= MIN_OTHER_GAP or (candidate.is_only_negative and candidate.cell_count >= 20)
    is_round = float(f"{candidate.value:.3g}") == candidate.value
    if not (is_apart and is_round) or candidate.cell_count > MAX_OTHER_FRACTION * candidate.row_count:
        return False
    return not is_explained_by_group(table, table[candidate.column].numbers == candidate.value)


def _has_zeros_below_one(values: NDArray[np.float64], counts: NDArray[np.intp]) -> bool:
    """Return whether counts peak at 1 with far fewer zeros than a distribution that includes 0 would give."""
    return bool(
        len(values) >= MIN_DISTINCT_VALUES
        and values[:3].tolist() == [0, 1, 2]
        and counts[1] == counts.max()
        and counts[1] >= MIN_ONE_COUNT
        and counts[0] <= MAX_ZERO_RATIO * counts[1]
    )
