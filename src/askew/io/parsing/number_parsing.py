"""Parsing of numbers in common formats: 1.234,50 or $1,234.50 or (12) or 7%."""

import decimal
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from askew._core.arrays import BoolArray, FloatArray
from askew.io.parsing.cells import EMPTY, Cells, get_text_buffers, match_regex
from askew.io.parsing.file_evidence import NUMBER_PATTERNS, DecimalMark, MarkCounts, find_table_mark

_CODES = (
    r"usd|eur|gbp|chf|jpy|cny|inr|cad|aud|brl|sek|nok|dkk|pln|czk|mxn|krw|nzd|hkd|sgd|zar|huf|thb|aed"
    r"|kr\.?|zł|kč|円|元|(?:r|us|a|au|c|ca|nz|hk|s|mx)\$"
)
UNIT_PATTERN = rf"^(?:{_CODES})|(?:{_CODES})$|[\p{{Sc}}%]"
_REPLACEMENTS = [
    (rf"^(?:{_CODES}) ?| ?(?:{_CODES})$| ?[\p{{Sc}}%] ?|^'", ""),
    ("[−–]", "-"),
    ("’", "'"),
    ("∞", "inf"),
    (r"(\d)[.,]--?$", r"\1"),  # "5,-" is a price without cents
    (r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2"),
    ("^- ", "-"),
]
_INFINITY = r"^[+-]?inf(?:inity)?$"


def _strip_units(text: pa.Array) -> pa.Array:
    """Return `text` without currency and percent signs, and with an ASCII minus in front."""
    if match_regex(text, r"[^\d.,+e-]|-$").any():
        for pattern, replacement in _REPLACEMENTS:
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _cast_to_floats(cells: Cells) -> FloatArray | None:
    """Return the cells as floats, if all of them are numbers or float literals."""
    if cells.native_numbers is not None:
        return cells.native_numbers
    try:
        is_empty = pc.equal(cells.text, EMPTY)
        text = pc.if_else(is_empty, None, cells.text) if is_empty.true_count else cells.text
        text[:100].cast(pa.float64())  # A failing cast is slow, so try a prefix first.
        return np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


class NumberParser:
    """A column parsed as numbers. A cell's value depends only on its own text and the decimal mark."""

    def __init__(self, cells: Cells) -> None:
        if "floats" not in cells.cache:
            cells.cache["floats"] = _cast_to_floats(cells)
        self.cells = cells
        self.literal_values = cast("FloatArray | None", cells.cache["floats"])

    @cached_property
    def _stripped(self) -> pa.Array:
        return _strip_units(self.cells.folded) if self._may_hold_numbers else self.cells.folded

    @cached_property
    def _may_hold_numbers(self) -> bool:
        content = get_text_buffers(self.cells.folded)[0]
        return self.cells.has_digits or b"inf" in content or "∞".encode() in content

    @cached_property
    def _is_valid(self) -> dict[DecimalMark, BoolArray]:
        """For each decimal mark, which distinct values it parses."""
        if not self._may_hold_numbers:
            return {mark: np.zeros(len(self._stripped), bool) for mark in NUMBER_PATTERNS}
        return {
            mark: match_regex(self._stripped, f"^{pattern}$|{_INFINITY}")
            for mark, pattern in NUMBER_PATTERNS.items()
        }

    @cached_property
    def _is_typed(self) -> BoolArray:
        """Which rows hold a number object, whose text has a decimal point whatever the column's mark."""
        series = self.cells.series
        if series.dtype == object:
            number_types = float, np.floating, decimal.Decimal
            return np.array([isinstance(cell, number_types) for cell in series.tolist()], bool)
        dtype = (
            series.dtype.categories.dtype if isinstance(series.dtype, pd.CategoricalDtype) else series.dtype
        )
        return np.full(len(series), not pd.api.types.is_string_dtype(dtype))

    @cached_property
    def mark_counts(self) -> MarkCounts:
        """How many cells require each decimal mark."""
        cells = self.cells
        if cells.native_numbers is not None:
            return MarkCounts()
        if self.literal_values is not None and len(cells) > 1_000:  # Sampling bounds the cost of the regexes.
            return NumberParser(cells.take(slice(None, None, len(cells) // 1_000 + 1))).mark_counts
        point, comma = self._is_valid.values()
        masks = (
            point & ~comma,
            comma & ~point,
            point & comma & match_regex(self._stripped, "[.,]"),
            point | comma,
        )
        return MarkCounts(*(int(cells.counts[mask].sum()) for mask in masks))

    @cached_property
    def units(self) -> pa.Array:
        """The currency or percent sign of each distinct value, or "" for none."""
        found = pc.extract_regex(self.cells.folded, f"(?P<unit>{UNIT_PATTERN})")
        return pc.if_else(self.is_number, pc.struct_field(found, "unit"), EMPTY).fill_null("")

    @property
    def is_number(self) -> BoolArray:
        """Which distinct values are numbers, with either decimal mark."""
        return self._is_valid["."] | self._is_valid[","]

    @property
    def parsed_fraction(self) -> float:
        """The fraction of the non-missing cells that are numbers."""
        return 1.0 if self.literal_values is not None else self.cells.compute_fraction(self.is_number)

    def infer_decimal_mark(self, table_mark: DecimalMark | None) -> DecimalMark:
        """Return the decimal mark: by this column's cells, else by the other columns, else by convention.

        Without evidence, 1,234 has a thousands separator. 1.234 has one only among integers under
        1,000 and at least 30 such values, since one in ten true decimals would be shorter.
        """
        counts = self.mark_counts
        if mark := counts.find_proven_mark() or table_mark or counts.find_likely_mark():
            return mark
        if not counts.ambiguous or counts.point:
            return "."
        text = self.cells.text
        has_point, is_integer = match_regex(text, r"\.\d\d\d"), match_regex(text, r"^-?\d{2,3}$")
        return "," if len(pc.unique(text.filter(has_point))) >= 30 and is_integer.any() else "."

    def parse_strict(self, mark: DecimalMark) -> FloatArray:
        """Return floats, with NaN for each cell that is not a number with the decimal mark `mark`."""
        if self.literal_values is not None and (mark == "." or self.cells.native_numbers is not None):
            return self.literal_values
        is_valid, distinct_values = self._is_valid[mark], np.full(len(self._stripped), np.nan)
        separators = "[,' ]" if mark == "." else "[.' ]"
        text = pc.replace_substring_regex(self._stripped.filter(is_valid), separators, "")
        distinct_values[is_valid] = pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()
        values = distinct_values[self.cells.codes]
        if mark == "," and self._is_typed.any():
            return np.where(self._is_typed, self.parse_strict("."), values)
        return values

    def parse_values(self, mark: DecimalMark) -> FloatArray:
        """Call `parse_strict`, but parse a cell that requires the other decimal mark with that mark."""
        values = self.parse_strict(mark)
        if values is self.literal_values or not np.isnan(values).any():
            return values
        return np.where(np.isnan(values), self.parse_strict("," if mark == "." else "."), values)


def infer_table_decimal(columns: list[NumberParser]) -> DecimalMark | None:
    """Return the decimal mark that most of a table's numeric columns prove."""
    return find_table_mark(column.mark_counts for column in columns if column.parsed_fraction > 0.5)
