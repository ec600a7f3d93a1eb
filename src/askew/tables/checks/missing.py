"""Blank cells: those that a row's group does not explain, and those that are frequent."""

import numpy as np
from numpy.typing import NDArray

from askew._core.formatting import quote_text
from askew.tables.checks.base import Cause, CellCheck, Violations
from askew.tables.checks.groups import MAX_KEYS, GroupIndex, GroupKey, list_group_keys
from askew.tables.checks.invalid_text import find_placeholder_rows
from askew.tables.checks.rules import CLEAN_WEIGHT, RuleSupport, limit_flagging_rules, sample_table
from askew.tables.checks.table import CheckColumn, CheckTable
from askew.tables.checks.wording import format_row_count, join_names
from askew.tables.columns.column import ViolationCode

SEARCH_ROWS = 20_000  # The most rows on which frequent blanks are tested for an explanation.
MAX_COLUMNS = 64  # The most columns with blanks for which a key is sought.
MIN_GROUP_SIZE = 20  # The fewest rows that show a group to be always blank, or always filled.
MIN_PURITY = 0.98  # The least fraction of such a group that agrees.
MIN_EXPLAINED_FRACTION = 0.85  # The least fraction of blank cells, and of filled ones, in such groups.
BLANK_LOG_ODDS = -3.0  # The log odds that frequent blanks are faults, which rank their issue.
MAX_REPORTED_FRACTION = 0.4  # A column that is blank in more rows is optional, and no issue.


class ConditionalBlankCheck:
    """A column that is blank in some groups and filled in the others."""

    def __init__(self, column: str, index: GroupIndex, table: CheckTable) -> None:
        self.column, self.index = column, index
        sizes, blank_counts = _count_blanks(index.find_groups(table), table[column], len(index))
        index.select_groups(is_pure := _find_pure_groups(sizes, blank_counts))
        self.sizes, self.blank_counts = sizes[is_pure], blank_counts[is_pure]
        exception_count = int(np.minimum(self.blank_counts, self.sizes - self.blank_counts).sum())
        # Blanks often follow a key only loosely, so exceptions weigh as they do in clean data.
        self.support = RuleSupport(exception_count, int(self.sizes.sum()), CLEAN_WEIGHT)

    def find_violations(self, table: CheckTable) -> list[Violations]:
        groups, is_blank = self.index.find_groups(table), table[self.column].missing
        is_exception = (groups >= 0) & (is_blank != (2 * self.blank_counts > self.sizes)[groups])
        columns = (self.column, self.index.key.column)
        return [
            violations
            for state, has_state in (("empty", is_blank), ("filled", ~is_blank))
            for violations in self.support.build_violations(
                Cause("missing", columns, state), np.flatnonzero(is_exception & has_state)
            )
        ]

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        rows, is_blank = violations.rows, violations.cause.detail == "empty"
        groups = self.index.find_groups(table)[rows]
        sizes, blank_counts = self.sizes[groups], self.blank_counts[groups]
        expected_state = "filled" if is_blank else "empty"
        return [
            f"{self.column} is {'empty' if is_blank else quote_text(text)}; it is {expected_state} "
            f"in {agreeing_count:,} of the {size:,} {table.training_rows_name} {group}"
            for text, agreeing_count, size, group in zip(
                table[self.column].get_text(rows),
                (sizes - blank_counts if is_blank else blank_counts).tolist(),
                sizes.tolist(),
                self.index.key.describe_groups(table, rows),
                strict=True,
            )
        ]

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        expected_state = "filled" if cause.detail == "empty" else "empty"
        return (
            f"{self.column} is {cause.detail} in {format_row_count(row_count)} "
            f"where {self.index.key.format_name()} implies that it is {expected_state}"
        )


class FrequentBlankCheck:
    """Columns that are blank in the same minority of rows, for no reason that the table shows."""

    def __init__(self, columns: tuple[str, ...], support: RuleSupport) -> None:
        self.columns, self.support = columns, support

    def find_violations(self, table: CheckTable) -> list[Violations]:
        is_blank = np.logical_and.reduce([table[name].missing for name in self.columns])
        # For one column this is also the cause of the guard's violations, so both form one issue.
        cause = Cause("missing", self.columns, ViolationCode.MISSING.name)
        return self.support.build_violations(
            cause, np.flatnonzero(is_blank), log_odds=BLANK_LOG_ODDS, lists_cells=False
        )

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        return [f"{self.columns[0]} is empty"] * len(violations.rows)

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        verb = "is" if len(self.columns) == 1 else "are"
        return f"{join_names(self.columns)} {verb} empty in {format_row_count(row_count)}"


def learn_conditional_blank_checks(
    table: CheckTable, *, is_clean: bool, rng: np.random.Generator
) -> list[CellCheck]:
    """Find the columns whose blanks follow a key, or another column's blanks."""
    columns = _list_searched_columns(table)
    value_keys = _find_explaining_keys(table, columns, list_group_keys(table) if columns else [])
    unexplained = [column for column in columns if column.name not in value_keys]
    # Each pair of columns that are blank together is one rule, so a column is only keyed by an earlier one.
    blank_keys = _find_explaining_keys(
        table, unexplained, [GroupKey(column.name, "missing") for column in unexplained[:MAX_KEYS]]
    )
    checks = [
        ConditionalBlankCheck(name, GroupIndex(key, table, MIN_GROUP_SIZE), table)
        for name, key in (value_keys | blank_keys).items()
    ]
    limit_flagging_rules((check.support for check in checks), table.row_count, is_clean=True)
    return [*checks]


def learn_frequent_blank_checks(
    table: CheckTable, *, is_clean: bool, rng: np.random.Generator
) -> list[CellCheck]:
    """Find the unlabeled columns that are blank in a minority of rows, which no key explains."""
    if is_clean:
        return []
    sample = sample_table(table, SEARCH_ROWS, rng)
    searched = _list_searched_columns(sample)
    explained = _find_explaining_keys(sample, searched, list_group_keys(sample) if searched else [])
    names_by_pattern: dict[bytes, list[str]] = {}
    for name, column in table.items():
        is_minority = 0 < np.count_nonzero(column.missing) / table.row_count <= MAX_REPORTED_FRACTION
        if is_minority and name not in explained and not len(find_placeholder_rows(column)):
            names_by_pattern.setdefault(np.packbits(column.missing).tobytes(), []).append(name)
    return [
        FrequentBlankCheck(
            tuple(names), RuleSupport(int(table[names[0]].missing.sum()), table.row_count, None)
        )
        for names in list(names_by_pattern.values())[:MAX_COLUMNS]
    ]


def _list_searched_columns(table: CheckTable) -> list[CheckColumn]:
    columns = [
        column
        for column in table.values()
        if MIN_GROUP_SIZE <= np.count_nonzero(column.missing) < table.row_count
    ]
    return columns[:MAX_COLUMNS]


def _find_explaining_keys(
    table: CheckTable, columns: list[CheckColumn], keys: list[GroupKey]
) -> dict[str, GroupKey]:
    """Return, by column name, the key whose pure groups hold the most of the blank and the filled cells."""
    if not columns or not keys:
        return {}
    names, blank_rows = [column.name for column in columns], [np.flatnonzero(c.missing) for c in columns]
    blank_totals, fractions = np.array([*map(len, blank_rows)]), np.zeros((len(keys), len(columns)))
    for key, key_fractions in zip(keys, fractions, strict=True):
        codes = key.compute_codes(table)
        sizes = codes.counts[is_large := codes.counts >= MIN_GROUP_SIZE]
        blank_counts = np.array(
            [
                np.bincount(codes.values[rows] + 1, minlength=len(is_large) + 1)[1:][is_large]
                for rows in blank_rows
            ]
        )
        is_pure, is_blank = _find_pure_groups(sizes, blank_counts), 2 * blank_counts > sizes
        start = names.index(key.column) + 1 if key.part == "missing" else 0
        key_fractions[start:] = np.minimum(
            (blank_counts * (is_pure & is_blank)).sum(axis=1) / blank_totals,
            ((sizes - blank_counts) * (is_pure & ~is_blank)).sum(axis=1) / (table.row_count - blank_totals),
        )[start:]
    explained_indices = dict.fromkeys(np.nonzero(fractions > MIN_EXPLAINED_FRACTION)[1].tolist())
    return {names[index]: keys[fractions[:, index].argmax()] for index in explained_indices}


def _count_blanks(
    groups: NDArray[np.intp], column: CheckColumn, group_count: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return each group's number of rows, and of blank cells."""
    counts = np.bincount(2 * (groups + 1) + column.missing, minlength=2 * group_count + 2).reshape(-1, 2)[1:]
    return counts.sum(axis=1), counts[:, 1]


def _find_pure_groups(sizes: NDArray[np.intp], blank_counts: NDArray[np.intp]) -> NDArray[np.bool_]:
    exception_counts = np.minimum(blank_counts, sizes - blank_counts)
    return np.asarray(exception_counts <= np.maximum((1 - MIN_PURITY) * sizes, 1))
