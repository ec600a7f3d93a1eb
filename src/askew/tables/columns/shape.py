"""Identifiers and free text. They are checked by their shape, and none of their values is stored."""

import string
from collections import Counter
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from askew._core.arrays import IntArray
from askew._core.formatting import quote_text
from askew.io.parsing.cells import Cells, get_text_buffers, match_regex
from askew.tables.columns.column import (
    Column,
    EncodedColumn,
    Table,
    ViolationCode,
    generate_salt,
    hash_strings,
)
from askew.tables.columns.rarity import ValueCounts, compute_bounds, is_rare

# Fraction of identifiers that must agree for a length or a shape to be fixed.
MIN_AGREEMENT = 0.97
# A hash this short detects a change, and matches too many values to be inverted by enumeration.
CONSTANT_HASH_MASK = (1 << 20) - 1

_LETTERS, _DIGITS = string.ascii_lowercase.encode(), string.digits.encode()
_OUTLINES = {
    "runs": bytes.maketrans(_LETTERS + _DIGITS, b"a" * 26 + b"0" * 10),
    "words": bytes.maketrans(_LETTERS + _DIGITS, b"a" * 36),
    "classes": bytes.maketrans(_DIGITS, b"0" * 10),
}


def _replace_patterns(text: pa.Array, *rules: tuple[str, str]) -> pa.Array:
    for pattern, replacement in rules:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _get_character_classes(content: bytes) -> tuple[str, str]:
    """Return the classes of letters and digits for lower-case `content`. ASCII classes compile faster."""
    return ("a-z", "0-9") if content.isascii() else (r"\pL", r"\pN")


class ShapeColumn(Column):
    """Has no features. A rare shape or an extreme length is a violation."""

    n_features = 0

    def __init__(self, cells: Cells, is_clean: bool, kind: str) -> None:
        super().__init__(cells, cells.missing, is_clean)
        self.kind, present = kind, ~cells.missing if not cells.missing.all() else cells.missing
        # Letters and digits are distinguished only if their offsets are stable, unlike in a hash.
        for self.granularity in ["runs", "words"] if kind == "id" else ["classes"]:
            self.levels = ValueCounts(self._compute_shape_keys(cells)[cells.codes][present], is_clean)
            if np.sort(self.levels.counts)[-3:].sum() > MIN_AGREEMENT * present.sum():
                break
        lengths = self.compute_lengths(cells)[present]
        self.typical_lengths = np.quantile(lengths, [0.025, 0.975], method="nearest").astype(int).tolist()
        modal_length = np.bincount(lengths).argmax()
        if kind == "id" and (lengths == modal_length).mean() >= MIN_AGREEMENT:
            self.length_bounds = (
                int(lengths.min() if is_clean else modal_length),
                int(modal_length) + 1,
            )  # a counter gains a digit
        else:
            upper_bound = compute_bounds(np.sort(lengths.astype(float)), is_clean)[1]
            self.length_bounds = (0, int(min(max(upper_bound, 2 * self.typical_lengths[1] + 4), 1e9)))
        example = cells.folded.take(cells.codes[present][lengths == modal_length][:200])
        self.pattern = self._find_common_pattern(example) if kind == "id" else ""
        self.salt = generate_salt()
        self.constant_hash: int | None = None
        if kind == "id" and not cells.missing.all():
            counts = np.where(cells.blank, 0, cells.counts)
            if counts.max() >= 5 and is_rare(int(counts.sum() - counts.max()), len(cells), is_clean):
                self.constant_hash = int(self._hash_values(cells.folded.take([counts.argmax()]))[0])

    def _find_common_pattern(self, text: pa.Array) -> str:
        """Return the most frequent of `text`, once letters and digits are replaced by placeholders."""
        letter, digit = _get_character_classes(get_text_buffers(text)[0])
        rules = [(f"[{letter}]", "A"), (f"[{digit}]", "9")]
        rules = rules if self.granularity == "runs" else [(f"[{letter}{digit}]", "X")]
        return str(Counter(_replace_patterns(text, *rules).to_pylist()).most_common(1)[0][0])

    def _hash_values(self, text: pa.Array) -> IntArray:
        return hash_strings(text, self.salt) & CONSTANT_HASH_MASK

    def _compute_shape_keys(self, cells: Cells) -> IntArray:
        """Return a key for the shape of each distinct value."""
        # Regular expressions are slow, so they run on the few distinct outlines: "ord-123" is "aaa-000".
        content, starts = get_text_buffers(cells.folded)
        buffers = [None, pa.py_buffer(starts), pa.py_buffer(content.translate(_OUTLINES[self.granularity]))]
        outlines = pa.Array.from_buffers(pa.large_string(), len(starts) - 1, buffers).dictionary_encode()
        text = outlines.dictionary
        letter, digit = _get_character_classes(content)
        # One bit for letters, and one for markup or control characters.
        if self.granularity == "classes":
            has_markup = match_regex(text, r"<[a-z/!][^>]*>|[\x00-\x1f\x7f-\x9f\x{fffd}]")
            keys = match_regex(text, f"[{letter}]") + 2 * has_markup.astype(np.int64)
        else:
            runs = [(f"[{letter}]+", "A"), (f"[{digit}]+", "9")]
            shapes = _replace_patterns(
                text, *(runs if self.granularity == "runs" else [(f"[{letter}{digit}]+", "X")])
            )
            shapes = shapes.dictionary_encode()
            keys = hash_strings(shapes.dictionary)[shapes.indices.to_numpy()]
        return cast(IntArray, keys[outlines.indices.to_numpy()])

    @staticmethod
    def compute_lengths(cells: Cells) -> IntArray:
        return cast(IntArray, pc.utf8_length(cells.folded).to_numpy()[cells.codes])

    def encode_cells(self, table: Table, training: bool) -> EncodedColumn:
        cells = table[self.name]
        lengths, (shortest, longest) = self.compute_lengths(cells), self.length_bounds
        is_rare_shape = self.levels.find_rare_keys(self._compute_shape_keys(cells), training)[cells.codes]
        violations = [(ViolationCode.RARE, is_rare_shape | (lengths < shortest) | (lengths > longest))]
        if self.constant_hash is not None:
            violations.append(
                (
                    ViolationCode.CHANGED_CONSTANT,
                    (self._hash_values(cells.folded) != self.constant_hash)[cells.codes],
                )
            )
        return EncodedColumn([], self._combine_violations(cells.missing, *violations))

    def format_summary(self) -> str:
        shortest, longest = self.typical_lengths
        if self.kind == "id":
            return f"shaped like {quote_text(self.pattern)}"
        return f"mostly {shortest} to {longest} characters" if shortest < longest else f"{longest} characters"
