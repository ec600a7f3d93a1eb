"""Cells written in another format than the rest of their column: dates, signs on numbers, and codes.

The values are read correctly in any format, so these are issues that flag no row.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from askew._core.formatting import quote_text
from askew.tables.checks.base import Cause, CellCheck, Violations
from askew.tables.checks.evidence import compute_evidence, is_accidental
from askew.tables.checks.table import CheckColumn, CheckTable
from askew.tables.checks.wording import format_row_count

MAX_OUTLINES = 2_000  # A column with more distinct outlines in the training sample is free text.
MAX_ACCEPTED_FORMATS = 100  # Formats of clean training rows that are stored for one column.
MIN_PATTERN_VALUES = 30  # Distinct values that must share a pattern; fewer are labels, such as age bands.
MIN_PUNCTUATED_LENGTH = 7  # Letters and digits from which codes that differ only in punctuation are alike.

type Notation = Literal["number", "date", "pattern"]


def _get_number_format(outline: str) -> str:
    """Return the currency or percent sign of a number, around one 9."""
    outline = re.sub(r"[-+−–()\s]|(?<=9)[.,]-+$", "", outline)
    return re.sub(r"(?i)[.,]?9[9.,'’]*(e9+)?|inf(inity)?", "9", outline)


def _get_date_format(outline: str) -> str:
    """Return the order of a date's fields, without what varies within one format."""
    outline = re.sub(r"(?<=:99)[.,]9+", "", " ".join(outline.split()))
    outline = re.sub(r"(?<=9)(st|nd|rd|th)\b", "", re.sub(r"-(?=99:?99$)", "+", outline))
    outline = re.sub(r"[^\W\d]+\.?", "A", outline)
    return re.sub(r"\b9{1,2}(?=\D|$)", "9", outline)


def _get_pattern_format(outline: str) -> str:
    """Return the text with each number as one 9, or "" if it has no number."""
    outline = re.sub(r"(?<!\w)-(?=9)", "", " ".join(outline.lower().split()))
    return re.sub(r"9+([.,]9+)*", "9", outline).removesuffix("s") if "9" in outline else ""


_FORMAT_FUNCTIONS: dict[Notation, Callable[[str], str]] = {
    "number": _get_number_format,
    "date": _get_date_format,
    "pattern": _get_pattern_format,
}


def _strip_punctuation(outline: str) -> str:
    return re.sub(r"\W", "", outline.lower())


def _get_outline_codes(column: CheckColumn) -> NDArray[np.int32]:
    """Return the index of each row's outline, or -1 if the cell has no value."""
    is_absent = np.isnan(column.numbers) if column.has_numbers else column.missing
    return np.where(is_absent, -1, column.outlines[1])


def learn_format_checks(table: CheckTable, *, is_clean: bool, rng: np.random.Generator) -> list[CellCheck]:
    """Return a check for each column of numbers, dates or patterned codes that is written as text."""
    checks = (_fit_check(column, is_clean) for column in table.values() if column.is_text_typed)
    return [check for check in checks if check]


def _fit_check(column: CheckColumn, is_clean: bool) -> FormatCheck | None:
    outlines = column.outlines[0]
    if column.kind in ("boolean", "constant", "duration") or len(outlines) > MAX_OUTLINES:
        return None
    notation: Notation = (
        "date" if column.kind in ("date", "time") else "number" if column.has_numbers else "pattern"
    )
    codes, formats = _get_outline_codes(column), [_FORMAT_FUNCTIONS[notation](text) for text in outlines]
    outline_counts, counts = np.bincount(codes[codes >= 0], minlength=len(outlines)), Counter[str]()
    for name, count in zip(formats, outline_counts.tolist(), strict=True):
        counts[name] += count
    wordy_count = counts.pop("", 0)
    if not counts.total() or wordy_count > counts.total():
        return None
    dominant_format, dominant_count = counts.most_common(1)[0]
    is_dominant = np.array([name == dominant_format for name in formats])
    dominant_outline, skeleton = outlines[int(np.argmax(outline_counts * is_dominant))], None
    if notation == "pattern":
        if np.count_nonzero(np.bincount(column.codes[is_dominant[column.outlines[1]]])) < MIN_PATTERN_VALUES:
            return None
        # Frequent other patterns are other kinds of code, unless only their punctuation differs.
        if not is_accidental(counts.total() - dominant_count, counts.total()):
            skeleton = _strip_punctuation(dominant_outline)
            if len(skeleton) < MIN_PUNCTUATED_LENGTH:
                return None
    accepted = [name for name, _ in counts.most_common(MAX_ACCEPTED_FORMATS if is_clean else 1)]
    return FormatCheck(
        column.name,
        notation,
        column.hash_text([*accepted, ""]),
        None if skeleton is None else int(column.hash_text([skeleton])[0]),
        re.sub(r"[^\W\d]", "A", dominant_outline) if notation == "pattern" else dominant_outline,
        dominant_count,
        len(codes),
    )


@dataclass(eq=False)
class FormatCheck:
    """The usual format of one column."""

    column: str
    notation: Notation
    accepted_keys: NDArray[np.int64]  # Hashes of formats.
    skeleton_key: int | None  # If set, only codes with this outline, punctuation aside, are checked.
    dominant_outline: str
    dominant_count: int
    row_count: int

    def find_violations(self, table: CheckTable) -> list[Violations]:
        column = table[self.column]
        if not column.is_text_typed:
            return []
        outlines = column.outlines[0]
        keys = column.hash_text([_FORMAT_FUNCTIONS[self.notation](outline) for outline in outlines])
        is_other = ~np.isin(keys, self.accepted_keys)
        if self.skeleton_key is not None:
            is_other &= column.hash_text(list(map(_strip_punctuation, outlines))) == self.skeleton_key
        if not is_other.any():
            return []
        rows = np.flatnonzero(np.append(is_other, False)[_get_outline_codes(column)])
        evidence = compute_evidence(np.ones(len(rows)), self.row_count)
        cause = Cause("format", (self.column,))
        return [Violations(cause, self.column, rows, evidence, affects_score=False)] if len(rows) else []

    def _describe_dominant_format(self) -> str:
        if self.notation == "number" and _get_number_format(self.dominant_outline) == "9":
            return "as a plain number"
        return f"like {quote_text(self.dominant_outline)}"

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        dominant = (
            f"{self.dominant_count:,} {table.training_rows_name} write it {self._describe_dominant_format()}"
        )
        values = table[self.column].get_text(violations.rows)
        return [f"{self.column} is {quote_text(value)}; {dominant}" for value in values]

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        return (
            f"{self.column} mixes formats: it is usually written {self._describe_dominant_format()}, "
            f"but not in {format_row_count(row_count)}"
        )
