"""The view of a table that checks use. No check imports the column encoders."""

from collections.abc import Callable, Iterator, Mapping, ValuesView
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from askew.io.parsing.cells import Cells, get_text_buffers
from askew.io.parsing.identifiers import match_identifiers
from askew.tables.checks.hashing import (
    MISSING_KEY,
    Codes,
    convert_to_keys,
    encode_keys,
    find_keys,
    hash_strings,
    mix_bits,
)
from askew.tables.columns.column import Column, Table, select_rows
from askew.tables.columns.date import DateColumn
from askew.tables.columns.duration import DurationColumn
from askew.tables.columns.encoder import Encoder
from askew.tables.columns.number import NumberColumn
from askew.tables.columns.time_of_day import TimeOfDayColumn
from askew.tables.training_sample import compute_sample_size

MIN_PUBLIC_FRACTION = 0.01  # The smallest fraction of rows whose shared value a model file may hold as text.
MIN_REPEAT_COUNT = 8  # The fewest rows that repeat an identifier, for identifiers to form groups.
MIN_WIDENED_LENGTH = 15  # A shorter number may be exact.

NUMERIC_READERS = NumberColumn, DateColumn, TimeOfDayColumn, DurationColumn
_DIGITS_TO_NINES = bytes.maketrans(b"012345678", b"9" * 9)


def _shorten_float32(text: str) -> str:
    """Return the number `text` without the digits that widening a 32-bit float has added."""
    if len(text) < MIN_WIDENED_LENGTH or "." not in text or abs(value := float(text)) > 1e38:
        return text
    return str(np.float32(value)) if float(np.float32(value)) == value else text


class CheckColumn:
    """One column of a batch. Each array is computed on first use, and must not be modified."""

    def __init__(self, reader: Column, source: Table, salt: str) -> None:
        self.name, self.kind, self._reader, self._source = reader.name, reader.kind, reader, source
        self.has_numbers = isinstance(reader, NUMERIC_READERS)  # Whether `numbers` is defined.
        self._salt = salt
        self._masked: NDArray[np.bool_] | None = None
        # The column that this one is derived from, and its rows that this one holds.
        self._origin: tuple[CheckColumn, NDArray[np.intp] | slice] | None = None

    def _inherit_array(self, name: str) -> NDArray[Any] | None:
        """Return these rows of the cached property `name`, if the column of origin has computed it."""
        if self._origin is None or (array := vars(self._origin[0]).get(name)) is None:
            return None
        return np.asarray(array[self._origin[1]])

    @property
    def _cells(self) -> Cells:
        return self._source[self.name]

    @property
    def holds_words(self) -> bool:
        """Whether the values are labels or text. That includes booleans written as yes and no."""
        return not self.has_numbers or (isinstance(self._reader, NumberColumn) and self._reader.is_boolean)

    @property
    def is_measurement(self) -> bool:
        """Whether the values are quantities, rather than labels or points in time."""
        return self.kind in ("number", "duration")

    @property
    def is_identifier(self) -> bool:
        """Whether a model file may hold the column's values only as `keys`."""
        return self.kind in ("id", "text")

    @property
    def is_text_typed(self) -> bool:
        """Whether the cells were given as text, rather than as typed numbers or timestamps."""
        return self._cells.native_numbers is None and self._cells.kind != "M"

    @cached_property
    def missing(self) -> NDArray[np.bool_]:
        """For each row, whether the cell is blank or a missing-value marker. A masked cell is not missing."""
        return self._cells.missing if (missing := self._inherit_array("missing")) is None else missing

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        """For each row, the value (days since 1970 for a date); NaN if missing, unparsable or masked."""
        if (values := self._inherit_array("numbers")) is None:
            if not isinstance(self._reader, NUMERIC_READERS):
                raise TypeError(f"Column {self.name!r} has kind {self.kind!r}, which has no numbers.")
            values = np.asarray(self._reader.parse_values(self._source), np.float64)
        return values if self._masked is None else np.where(self._masked, np.nan, values)

    @cached_property
    def keys(self) -> NDArray[np.int64]:
        """For each row, a hash that is equal for equal values in any batch; 0 if missing or masked.

        Text is compared without case and spacing, and numbers by value.
        """
        if (keys := self._inherit_array("keys")) is None:
            if self.has_numbers:
                keys = self._hash_numbers(lambda rows: self.distinct_keys[self.codes[rows]])
            else:
                keys = self.distinct_keys[self.codes]
        return keys if self._masked is None else np.where(self._masked, MISSING_KEY, keys)

    @cached_property
    def key_codes(self) -> Codes:
        """`keys`, numbered. A missing or masked cell has the code -1."""
        return encode_keys(self.keys, skips_missing=True)

    @property
    def is_nearly_unique(self) -> bool:
        """Whether the column holds IDs or free text that repeat too seldom to group its rows."""
        if not self.is_identifier:
            return False
        counts = self._cells.counts[~self._cells.blank]
        return bool(counts.sum() - len(counts) < MIN_REPEAT_COUNT)

    @cached_property
    def holds_integers(self) -> bool:
        """Whether every finite value of `numbers` is an integer."""
        return not ((self.numbers != np.rint(self.numbers)) & np.isfinite(self.numbers)).any()

    def _hash_numbers(self, hash_rows: Callable[[NDArray[np.intp]], NDArray[np.int64]]) -> NDArray[np.int64]:
        """Hash `numbers` by value, and the cells that hold text instead with `hash_rows`."""
        keys = mix_bits(convert_to_keys(self.numbers) ^ 1)
        if (is_absent := np.isnan(self.numbers)).any():
            keys[is_absent] = MISSING_KEY
            if len(rows := np.flatnonzero(is_absent & ~self.missing)):
                keys[rows] = hash_rows(rows)
        return keys

    def compute_fingerprints(self) -> NDArray[np.int64]:
        """Like `keys`, but faster, exact in case and spacing, and unsalted: never store an identifier's."""
        if self.has_numbers:
            return self._hash_numbers(lambda rows: hash_strings(*self._get_bytes(self.text.take(rows))))
        return self._text_fingerprints

    @cached_property
    def _text_fingerprints(self) -> NDArray[np.int64]:
        if (fingerprints := self._inherit_array("_text_fingerprints")) is not None:
            return fingerprints
        hashes = hash_strings(*self._get_bytes(self.distinct_text))
        return np.where(self._cells.blank, MISSING_KEY, hashes)[self.codes]

    @staticmethod
    def _get_bytes(text: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        content, offsets = get_text_buffers(text)
        return np.frombuffer(content, np.uint8), np.asarray(offsets, np.int64)

    def find_indices(self, sorted_keys: NDArray[np.int64]) -> NDArray[np.intp]:
        """Return the index of each row's key in `sorted_keys`, or -1."""
        if "key_codes" in vars(self) and 2 * len(self.key_codes.keys) < len(self.keys):
            return find_keys(sorted_keys, np.append(self.key_codes.keys, MISSING_KEY)).take(
                self.key_codes.values
            )
        if self.has_numbers or self._origin is not None:
            return find_keys(sorted_keys, self.keys)
        return find_keys(sorted_keys, self.distinct_keys).take(self.codes)

    @property
    def series(self) -> pd.Series:
        """The cells as they were given."""
        return self._cells.series

    @property
    def text(self) -> pa.Array:
        """For each row, the cell as written."""
        return self._cells.text

    @cached_property
    def outlines(self) -> tuple[list[str], NDArray[np.int32]]:
        """The distinct cells with each digit replaced by 9, and for each row the index of its outline."""
        content, offsets = get_text_buffers(self.text if self.has_numbers else self.distinct_text)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content.translate(_DIGITS_TO_NINES))]
        encoded = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers).dictionary_encode()
        indices = encoded.indices.to_numpy()
        return encoded.dictionary.to_pylist(), indices if self.has_numbers else indices.take(self.codes)

    @property
    def codes(self) -> NDArray[np.int32]:
        """For each row, the index of its text in `distinct_text`. Codes differ between batches."""
        return np.asarray(self._cells.codes, np.int32)

    @property
    def distinct_text(self) -> pa.Array:
        """The distinct cells as written."""
        return self._cells.distinct_values

    @property
    def distinct_normalized(self) -> pa.Array:
        """`distinct_text` in lower case with regular spacing; empty for a missing-value marker."""
        return self._cells.folded

    @cached_property
    def distinct_keys(self) -> NDArray[np.int64]:
        """The salted hash of each of `distinct_normalized`."""
        return np.where(self._cells.blank, MISSING_KEY, self.hash_text(self.distinct_normalized))

    def hash_text(self, text: pa.Array | list[str]) -> NDArray[np.int64]:
        """Return the salted hash (SipHash) of each string."""
        values = np.array(text, object) if isinstance(text, list) else text.to_numpy(zero_copy_only=False)
        return pd.util.hash_array(values, hash_key=self._salt, categorize=False).view(np.int64)

    def get_text(self, rows: NDArray[np.intp]) -> list[str]:
        """Return the cells at `rows` as written."""
        text: list[str] = self._cells.take(rows).text.to_pylist()
        return [*map(_shorten_float32, text)] if self._cells.kind == "f" else text

    def compare_with_usual_range(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return 1 for each of `rows` far above the column's usual range, -1 far below it, and else 0."""
        if isinstance(self._reader, NumberColumn | DurationColumn) and self.kind != "boolean":
            usual = self._reader.range
            low, high = 2 * usual.low - usual.median, 2 * usual.high - usual.median
        elif isinstance(self._reader, DateColumn):
            low, high = self._reader.first, self._reader.last
        else:
            return np.zeros(len(rows), np.intp)
        return (self.numbers[rows] > high).astype(np.intp) - (self.numbers[rows] < low)

    def is_public(self, values: list[str], counts: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return whether a model file may hold, as text, `values` that occur in `counts` training rows."""
        is_public = (counts >= max(MIN_PUBLIC_FRACTION * self._reader.n_rows, 2)) & (not self.is_identifier)
        if is_public.any() and not self.has_numbers:
            is_public &= ~match_identifiers(pa.array(values, pa.large_string()))
        return is_public

    def mask_rows(self, rows: NDArray[np.intp]) -> CheckColumn:
        """Return a copy in which `rows` have no number and no key."""
        column = CheckColumn(self._reader, self._source, self._salt)
        column._masked = np.zeros(len(self._cells), bool) if self._masked is None else self._masked.copy()
        column._masked[rows], column._origin = True, (self.unmasked, slice(None))
        return column

    def take(self, source: Table, rows: NDArray[np.intp]) -> CheckColumn:
        """Return the rows at `rows`, whose cells are in `source`."""
        column = CheckColumn(self._reader, source, self._salt)
        column._origin = self.unmasked, rows
        return column if self._masked is None else column.mask_rows(np.flatnonzero(self._masked[rows]))

    @property
    def unmasked(self) -> CheckColumn:
        return self._origin[0] if self._origin and self._masked is not None else self


class CheckTable(Mapping[str, CheckColumn]):
    """A batch of rows, by column name.

    If `is_training` is True, every row was in the sample that the checks learned from, and a check must
    subtract the row's own contribution from its statistics.
    """

    def __init__(self, columns: dict[str, CheckColumn], row_count: int, is_training: bool) -> None:
        self._columns, self.row_count, self.is_training = columns, row_count, is_training

    def __getitem__(self, name: str) -> CheckColumn:
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def values(self) -> ValuesView[CheckColumn]:
        return self._columns.values()

    @property
    def cells(self) -> Table:
        """The cells that the columns read."""
        return next(iter(self.values()))._source

    @property
    def training_rows_name(self) -> str:
        """What a reason calls the rows that a check has counted."""
        is_sample = next(iter(self.values()))._reader.n_rows >= compute_sample_size(len(self))
        return "rows" if self.is_training and not is_sample else "training rows"

    def mask_cells(self, name: str, rows: NDArray[np.intp]) -> CheckTable:
        """Return a copy in which the cells of column `name` at `rows` are masked."""
        return CheckTable(
            self._columns | {name: self[name].mask_rows(rows)}, self.row_count, self.is_training
        )

    def unmask_cells(self) -> CheckTable:
        """Return the table as it was read."""
        columns = {name: column.unmasked for name, column in self.items()}
        return CheckTable(columns, self.row_count, self.is_training)

    def take(self, rows: NDArray[np.intp]) -> CheckTable:
        """Return the rows at `rows`."""
        if len(rows) == self.row_count and (rows[1:] > rows[:-1]).all():
            return self
        source = select_rows(self.cells, rows)
        columns = {name: column.take(source, rows) for name, column in self.items()}
        return CheckTable(columns, len(rows), self.is_training)


def build_check_table(
    encoder: Encoder, data: pd.DataFrame | Table, *, is_training: bool, salt: str = "0123456789abcdef"
) -> CheckTable:
    """Return `data` as `encoder` reads it. `salt` has 16 ASCII characters."""
    source = encoder.select_cells(data)
    columns = {reader.name: CheckColumn(reader, source, salt) for reader in encoder.columns}
    return CheckTable(columns, len(next(iter(source.values()))), is_training)
