"""Values that differ from their usual spelling only in letter case or spacing. These flag no row."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from askew._core.formatting import quote_text
from askew.tables.checks.base import Cause, CellCheck, Violations
from askew.tables.checks.evidence import compute_evidence
from askew.tables.checks.hashing import encode_keys, find_keys
from askew.tables.checks.names import ValueNames
from askew.tables.checks.table import CheckColumn, CheckTable
from askew.tables.checks.wording import format_row_count

MIN_DOMINANT_COUNT = 3  # Rows that must share a spelling before it is the usual one.
MIN_LENGTH = 2  # Characters; "a" and "A" are often two codes.
MAX_VALUES = 2_000  # The most frequent values of a column whose spelling is stored.


def learn_letter_case_checks(
    table: CheckTable, *, is_clean: bool, rng: np.random.Generator
) -> list[CellCheck]:
    """Return a check for each text column that repeats values."""
    columns = [column for column in table.values() if column.holds_words and column.is_text_typed]
    checks = (_fit_check(column, is_clean) for column in columns)
    return [check for check in checks if check]


def _fit_check(column: CheckColumn, is_clean: bool) -> LetterCaseCheck | None:
    counts = np.bincount(column.codes)
    if counts.max() < MIN_DOMINANT_COUNT:
        return None
    order = np.argsort(-counts, kind="stable")
    values = encode_keys(column.distinct_keys[order], skips_missing=True)
    dominant = order[values.first_rows[values.counts == 1] if is_clean else values.first_rows]
    dominant = dominant[counts[dominant] >= MIN_DOMINANT_COUNT][:MAX_VALUES]
    dominant = dominant[
        [len(text) >= MIN_LENGTH for text in column.distinct_normalized.take(dominant).to_pylist()]
    ]
    if not len(dominant):
        return None
    dominant = dominant[np.argsort(column.distinct_keys[dominant])]
    dominant_keys = column.distinct_keys[dominant]
    spelling_keys = column.hash_text(column.distinct_text.take(dominant))
    names = ValueNames(column, column.keys[encode_keys(column.codes).first_rows[dominant]])
    return LetterCaseCheck(
        column.name, len(column.codes), dominant_keys, spelling_keys, counts[dominant], names
    )


@dataclass(eq=False)
class LetterCaseCheck:
    """The usual spelling of each frequent value of one column."""

    column: str
    row_count: int
    value_keys: NDArray[np.int64]  # Ascending; the next two arrays are parallel to it.
    spelling_keys: NDArray[np.int64]
    spelling_counts: NDArray[np.int64]
    names: ValueNames

    def find_violations(self, table: CheckTable) -> list[Violations]:
        column = table[self.column]
        if not column.is_text_typed:
            return []
        indices = find_keys(self.value_keys, column.distinct_keys)
        known = np.flatnonzero(indices >= 0)
        others = known[
            column.hash_text(column.distinct_text.take(known)) != self.spelling_keys[indices[known]]
        ]
        if not len(others):
            return []
        rows = np.flatnonzero(np.isin(column.codes, others))
        cause, evidence = (
            Cause("format", (self.column,), "case"),
            compute_evidence(np.ones(len(rows)), self.row_count),
        )
        suggestions = self.names.get_names(column.keys[rows])
        return [Violations(cause, self.column, rows, evidence, suggestions, affects_score=False)]

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        column, rows = table[self.column], violations.rows
        counts = self.spelling_counts[find_keys(self.value_keys, column.distinct_keys[column.codes[rows]])]
        reasons = []
        for value, name, count in zip(
            column.get_text(rows), self.names.get_names(column.keys[rows]), counts.tolist(), strict=True
        ):
            clause, rows_name = (
                f"{self.column} is {quote_text(value)}",
                f"{count:,} {table.training_rows_name}",
            )
            if name is None:
                reasons.append(f"{clause}; {rows_name} write it with other letter case or spacing")
            elif name.split() != value.split():
                reasons.append(f"{clause}; {rows_name} write it {quote_text(name)}")
            elif len(value) > len(name):
                reasons.append(f"{clause} with extra spaces; {rows_name} write it without them")
            else:
                reasons.append(f"{clause}; {rows_name} write it with extra or other spaces")
        return reasons

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        rows = format_row_count(row_count)
        return f"{self.column} differs from its usual spelling only in letter case or spacing in {rows}"
