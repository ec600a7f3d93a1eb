"""Frequent text in a column of numbers or dates."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from askew._core.formatting import quote_text
from askew.io.parsing.cells import DEFAULT_MISSING_MARKERS
from askew.tables.checks.base import Cause, CellCheck, Violations
from askew.tables.checks.evidence import is_accidental
from askew.tables.checks.hashing import MISSING_KEY
from askew.tables.checks.rules import RuleSupport
from askew.tables.checks.table import CheckColumn, CheckTable
from askew.tables.checks.wording import format_row_count
from askew.tables.columns.rarity import MAX_VIOLATION_FRACTION

THIRD_ANSWER_WEIGHT = 5.0  # The `RuleSupport` weight of a word beside yes and no, such as "unknown".
ERROR_PATTERN = r"err|fail|fault|invalid|overflow|timeout|^#"  # Text that is never a placeholder.
PLACEHOLDER_LOG_ODDS = -1.0  # The log odds that a frequent word is a fault, which rank its issue.
EXPECTED_TYPES = {
    "date": "a date",
    "time": "a time",
    "duration": "a duration",
    "boolean": "yes or no",
}  # By column kind; the default is a number.


class InvalidTextCheck:
    """The cells of one column that are filled, but cannot be parsed."""

    def __init__(self, column: CheckColumn, rows: NDArray[np.intp], row_count: int) -> None:
        """Learn from the training `rows` that hold text."""
        self.column, self.expected_type = column.name, EXPECTED_TYPES.get(column.kind, "a number")
        words = _get_words(column, rows)
        keys = column.hash_text(words)
        is_error = np.asarray(pc.match_substring_regex(words, ERROR_PATTERN), bool)
        distinct_keys, counts = np.unique(keys[~is_error], return_counts=True)
        # A frequent word such as "pending" is a convention: it is reported, but its cells are not wrong.
        self.placeholder_keys = distinct_keys[[not is_accidental(n, row_count) for n in counts.tolist()]]
        placeholder_count = int(np.isin(keys, self.placeholder_keys).sum())
        weight = THIRD_ANSWER_WEIGHT if column.holds_words else 1.0
        self.support = RuleSupport(len(rows) - placeholder_count, row_count, weight)
        self.placeholder_support = RuleSupport(placeholder_count, row_count, None)

    def find_violations(self, table: CheckTable) -> list[Violations]:
        if not len(rows := _find_text_rows(column := table[self.column])):
            return []
        is_placeholder = np.isin(column.hash_text(_get_words(column, rows)), self.placeholder_keys)
        return [
            *self.support.build_violations(Cause("type", (self.column,)), rows[~is_placeholder]),
            *self.placeholder_support.build_violations(
                Cause("type", (self.column,), "placeholder"),
                rows[is_placeholder],
                log_odds=PLACEHOLDER_LOG_ODDS,
                lists_cells=False,
            ),
        ]

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        return [
            f"{self.column} is {quote_text(text)}, not {self.expected_type}"
            for text in table[self.column].get_text(violations.rows)
        ]

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        state = "holds a placeholder word" if cause.detail else f"is not {self.expected_type}"
        return f"{self.column} {state} in {format_row_count(row_count)}"


def learn_text_checks(table: CheckTable, *, is_clean: bool, rng: np.random.Generator) -> list[CellCheck]:
    """Return a check for each unlabeled column with text, if there is more of it than the guard reports."""
    if is_clean:
        return []
    rows_by_column = {name: _find_text_rows(column) for name, column in table.items() if column.has_numbers}
    if sum(map(len, rows_by_column.values())) <= max(MAX_VIOLATION_FRACTION * table.row_count, 2):
        return []
    return [
        InvalidTextCheck(table[name], rows, table.row_count)
        for name, rows in rows_by_column.items()
        if len(rows)
    ]


def _get_words(column: CheckColumn, rows: NDArray[np.intp]) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim_whitespace(column.text.take(rows)))


def find_placeholder_rows(column: CheckColumn) -> NDArray[np.intp]:
    """Return the rows with a word that fills so much of a numeric column that it is read as missing."""
    if not (column.has_numbers and column.is_text_typed and column.missing.any()):
        return np.zeros(0, np.intp)
    rows = np.flatnonzero(column.missing)
    words = _get_words(column, rows)
    is_word = pc.and_not(
        pc.match_substring_regex(words, r"\pL"),
        pc.is_in(words, pa.array(DEFAULT_MISSING_MARKERS, words.type)),
    )
    return rows[np.asarray(is_word, bool)]


def _find_text_rows(column: CheckColumn) -> NDArray[np.intp]:
    rows = np.flatnonzero(np.isnan(column.numbers) & ~column.missing)
    # A cell that an earlier check has masked has no key.
    rows = rows[column.keys[rows] != MISSING_KEY] if len(rows) else rows
    return np.union1d(rows, find_placeholder_rows(column))
