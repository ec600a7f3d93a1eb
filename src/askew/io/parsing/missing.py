"""Detection of each column's missing-value markers at fit."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from askew._core.arrays import BoolArray
from askew._core.threads import map_columns
from askew.io.parsing.cells import DEFAULT_MISSING_MARKERS, CellMatrix, Cells, ListCells, match_regex
from askew.io.parsing.date_parsing import compute_date_fraction
from askew.io.parsing.identifiers import match_identifiers
from askew.io.parsing.number_parsing import NumberParser

SAMPLE_SIZE = 200  # distinct values that are parsed to rule out a column of numbers or dates
MAX_PLACEHOLDER_COUNT = 3  # distinct non-numeric values that can be missing markers among numbers
MIN_PLACEHOLDER_FRACTION = 0.25  # of rows; below it, words among numbers are left to the number column
MIN_DISTINCT_NUMBERS = 13  # with fewer, numbers beside a frequent word are categories
MAX_CATEGORY_COUNT = 300  # distinct values, above which the default markers always apply

_EXPLICIT_MARKERS = {"n/a", "n.a.", "#n/a", "<na>", "null", "\\n"}
_BOOLEAN = r"^(?:true|false|yes|no|y|n|t|f|on|off|ja|nein)$"
_PUNCTUATION = r"^(?:[:*/_…]|\.\.|\*\*|---|\.\.\.|\*\*\*)$"
# A default marker is a value if its original text and most other values match these patterns.
_VALUE_PATTERNS = [
    (r"^\s*NA\s*$", r"^\s*[A-Z]{2,5}\s*$"),  # a region or country code
    (r"^\s*(?:Na|Nan|Nat)\s*$", r"^\s*\p{Lu}\p{Ll}*\s*$"),  # a chemical symbol or a name
    (r"^\s*na\s*$", r"^\s*[a-z]{2}\s*$"),
    (r"(?i)^\s*(?:none|nil)\s*$", r"\pL"),  # a level, as in none, mild, severe
    (r"^\s*(?:--?|[–—?.])\s*$", r"^\s*(?:[^\pL\pN]{1,3}|0|\pL|\pL{1,3}[+-])\s*$"),  # a sign or a grade
]


def learn_missing_markers(table: Mapping[str, Cells]) -> dict[str, list[str]]:
    """Return the missing markers of each column of `table` for which they differ from the default."""
    if isinstance(table, CellMatrix):
        return {}
    markers = map_columns(find_missing_markers, table.values(), len(next(iter(table.values()))))
    return {
        name: values for name, values in zip(table, markers, strict=True) if values != DEFAULT_MISSING_MARKERS
    }


def apply_missing_markers(
    table: Mapping[str, Cells], markers: Mapping[str, Sequence[str]]
) -> Mapping[str, Cells]:
    """Return `table`, with each column in `markers` using its own missing markers."""
    if not markers or isinstance(table, CellMatrix):
        return table
    changed = {name: table[name].with_missing_markers(markers[name]) for name in markers if name in table}
    return ChainMap(changed, cast(dict[str, Cells], table))


def find_missing_markers(cells: Cells, use_words: bool = True) -> list[str]:
    """Return the normalized values that stand for a missing value in a training column.

    With `use_words`, they include frequent words among numbers, such as "suppressed".
    """
    if cells.kind == "M" or NumberParser(cells).literal_values is not None:
        return DEFAULT_MISSING_MARKERS
    if not len(present_indices := np.flatnonzero(~cells.blank)):
        return DEFAULT_MISSING_MARKERS
    sampled = cells.distinct_values.take(present_indices[:: len(present_indices) // SAMPLE_SIZE + 1])
    sample = ListCells(cells.name, sampled.to_pylist(), numeric=False)
    if NumberParser(sample).parsed_fraction > 0.5:
        return DEFAULT_MISSING_MARKERS + _find_placeholders(cells, NumberParser(cells).is_number, use_words)
    if compute_date_fraction(sample) >= 0.5:
        return [
            *DEFAULT_MISSING_MARKERS,
            *cells.folded.filter(match_regex(cells.folded, _PUNCTUATION)).unique().to_pylist(),
        ]
    if (
        len(present_indices) > MAX_CATEGORY_COUNT
        or cells.compute_fraction(match_regex(cells.folded, _BOOLEAN)) >= 0.95
    ):
        return DEFAULT_MISSING_MARKERS
    values = _find_marker_values(cells)
    return [marker for marker in DEFAULT_MISSING_MARKERS if marker not in values]


def _find_placeholders(cells: Cells, is_number: BoolArray, use_words: bool) -> list[str]:
    """Return punctuation among numbers, and the few words that fill much of a column of numbers."""
    is_text = ~is_number & ~cells.blank
    if not is_text.any():
        return []
    is_placeholder = match_regex(cells.folded, _PUNCTUATION)
    if use_words and is_number.sum() >= MIN_DISTINCT_NUMBERS:
        is_frequent = is_text & (cells.counts >= max(0.05 * len(cells), 3))
        is_frequent[is_frequent] = ~match_identifiers(cells.folded.filter(is_frequent))  # markers are stored
        fraction = cells.compute_fraction(is_frequent)
        if is_frequent.sum() <= MAX_PLACEHOLDER_COUNT and fraction >= MIN_PLACEHOLDER_FRACTION:
            is_placeholder = is_placeholder | is_frequent
    return list(cells.folded.filter(is_placeholder).unique().to_pylist())


def _find_marker_values(cells: Cells) -> set[str]:
    """Return the default markers that are values of a column of categories."""
    markers = set(cells.normalized.filter(cells.blank).to_pylist()) - {""}
    # Beside "null" or "n/a", several markers show an inconsistent export rather than categories.
    if not markers or (len(markers) > 2 and markers & _EXPLICIT_MARKERS):
        return set()
    is_value = np.zeros(len(cells.distinct_values), bool)
    for marker_pattern, peer_pattern in _VALUE_PATTERNS:
        is_candidate = cells.blank & match_regex(cells.distinct_values, marker_pattern)
        if (
            is_candidate.any()
            and cells.compute_fraction(match_regex(cells.distinct_values, peer_pattern)) >= 0.9
        ):
            is_value |= is_candidate
    return set(cells.normalized.filter(is_value).to_pylist())
