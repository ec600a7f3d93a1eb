"""The cells of one column as text, whatever their dtype."""

import contextlib
import copy
import json
import math
import re
from collections.abc import ItemsView, Iterator, Mapping, Sequence
from functools import cached_property
from types import NoneType
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from askew._core.arrays import BoolArray, DataLike, FloatArray, IndexArray, IntArray
from askew._numeric.kernels.cells import copy_transposed

DEFAULT_MISSING_MARKERS = [
    "",
    "?",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
    "nil",
    "-",
    "--",
    "–",
    "—",
    ".",
    "\\n",
]


_MISSING = pa.array(DEFAULT_MISSING_MARKERS, pa.large_string())
_DIGIT = re.compile(rb"\d")
EMPTY = pa.scalar("", pa.large_string())
TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}  # by Arrow time unit
MAX_COPIED_CELLS = 20_000_000  # Bounds the cells that are copied into one array.
MIN_SORTED_ROWS = 5_000  # With fewer, testing the order of a column saves nothing.


def format_cell_text(cell: DataLike) -> str:
    """Return `cell` as a CSV file would hold it. A missing value is ""."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, (float, np.floating)):
        is_integer = float(cell).is_integer() and abs(float(cell)) < 2**53
        return str(int(cell)) if is_integer else "" if math.isnan(cell) else str(cell)
    if isinstance(cell, list | dict | tuple | np.ndarray):
        return json.dumps(
            cell.tolist() if isinstance(cell, np.ndarray) else cell, ensure_ascii=False, default=str
        )
    return "" if cell is None or pd.isna(cell) else str(cell)


def get_array(series: pd.Series) -> pa.Array:
    """Return a column whose dtype is not object as one contiguous Arrow array."""
    array = pa.array(series, from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def format_column_text(series: pd.Series) -> pa.Array:
    """Apply `format_cell_text` to every cell."""
    dtype = series.dtype
    if dtype != np.dtype(object) and (dtype.kind in "iu" or pd.api.types.is_string_dtype(dtype)):
        return get_array(series).cast(pa.large_string()).fill_null("")
    if isinstance(dtype, pd.ArrowDtype) and dtype.kind in "mM":  # Python's types lack the extreme values.
        from askew.io.writers.values import format_column  # It imports this module.

        return format_column(series).cast(pa.large_string()).fill_null("")
    if isinstance(dtype, np.dtype) and dtype.kind in "bf":
        return _format_numbers(series.to_numpy())
    return _build_text_array(cells := series.tolist(), set(map(type, cells)))


def _format_numbers(values: np.ndarray) -> pa.Array:
    """Apply `format_cell_text` to each distinct one of the floats or booleans `values`."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return pa.array([*map(format_cell_text, distinct.tolist())], pa.large_string()).take(codes)


def _build_text_array(cells: list[DataLike], types: set[type]) -> pa.Array:
    texts = cells
    if types - {str, NoneType}:
        texts = [cell if type(cell) is str else format_cell_text(cell) for cell in cells]
    elif NoneType in types:
        texts = [cell or "" for cell in cells]
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeError:  # half a surrogate pair, which JSON can encode
        return pa.array([text.encode(errors="replace").decode() for text in texts], pa.large_string())


def get_text_buffers(text: pa.Array) -> tuple[bytes, IntArray]:
    """Return the bytes of a large_string array, and the offsets of its cells, followed by their end."""
    _, offsets, data = text.buffers()
    cell_offsets = (
        np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset) if len(text) else np.zeros(1, int)
    )
    return (
        data[cell_offsets[0] : cell_offsets[-1]].to_pybytes() if data else b""
    ), cell_offsets - cell_offsets[0]


def match_regex(text: pa.Array, pattern: str) -> BoolArray:
    return np.asarray(pc.match_substring_regex(text, pattern))


def _is_ascending(text: pa.Array) -> bool:
    """Return whether each value is greater than the previous one, so that all are distinct."""
    return bool(pc.less(text[:-1], text[1:]).true_count == len(text) - 1)


class Cells:
    """One column. Text operations run once per distinct value, and are expanded to rows with `[codes]`."""

    missing_markers: pa.Array = _MISSING  # normalized values that stand for a missing value
    # Results of parsing that `take` passes on. The last axis is the rows. It is replaced, never modified.
    row_cache: Mapping[str, np.ndarray] = {}

    def __init__(self, series: pd.Series) -> None:
        self.series, self.name, self.kind = series, str(series.name), series.dtype.kind
        self.cache: dict[str, object] = {}

    def __len__(self) -> int:
        return len(self.series)

    def take(self, rows: IndexArray | slice) -> Cells:
        part = self._select_rows(rows)
        part.missing_markers = self.missing_markers
        part.row_cache = {key: array[..., rows] for key, array in self.row_cache.items()}
        if "missing" in vars(self):
            part.missing = self.missing[rows]
        return part

    def _select_rows(self, rows: IndexArray | slice) -> Cells:
        return SelectedCells(self, rows)

    def with_missing_markers(self, markers: Sequence[str]) -> Cells:
        """Return the same cells, with exactly those whose normalized text is in `markers` missing."""
        marker_array = pa.array(markers, pa.large_string())
        if marker_array.equals(self.missing_markers):
            return self
        cells = copy.copy(self)
        cells.missing_markers, cells.cache, cells.row_cache = marker_array, {}, {}
        for cached_name in "folded", "blank", "missing":
            vars(cells).pop(cached_name, None)
        return cells

    @property
    def source_series(self) -> pd.Series | None:
        """The series, if it carries the format evidence of the files that it was read from."""
        series = vars(self).get("series")  # subclasses build theirs on demand, without attrs
        return series if series is not None and series.attrs else None

    @cached_property
    def native_numbers(self) -> FloatArray | None:
        """The cells as floats, if they are numbers already."""
        if self.kind in "biuf":
            if isinstance(self.series.dtype, np.dtype):  # It has no NA, for which the search is slow.
                return self.series.to_numpy().astype(np.float64, copy=False)
            return self.series.to_numpy(np.float64, na_value=np.nan)
        if self.kind == "m":
            durations = pa.array(self.series)
            return np.asarray(durations.cast(pa.int64())) / TICKS_PER_SECOND[durations.type.unit]
        return None

    @cached_property
    def text(self) -> pa.Array:
        return format_column_text(self.series)

    @cached_property
    def _dictionary_array(self) -> pa.DictionaryArray:
        text = self.text
        # Hashing distinct values is slow, and a table is often sorted by its IDs.
        if len(text) >= MIN_SORTED_ROWS and _is_ascending(text[:100]) and _is_ascending(text):
            return pa.DictionaryArray.from_arrays(np.arange(len(text), dtype=np.int32), text, safe=False)
        return text.dictionary_encode()

    @cached_property
    def codes(self) -> IntArray:
        return np.asarray(self._dictionary_array.indices)

    @cached_property
    def counts(self) -> IntArray:
        """How many rows hold each distinct value."""
        return np.bincount(self.codes, minlength=len(self.distinct_values))

    @property
    def distinct_values(self) -> pa.Array:
        """The distinct values as they were written."""
        return self._dictionary_array.dictionary

    @cached_property
    def normalized(self) -> pa.Array:
        """The distinct values in lower case and NFKC, with whitespace trimmed and collapsed."""
        text = self.distinct_values
        content = get_text_buffers(text)[0]
        if content.isascii():
            text = pc.ascii_lower(text)
        else:
            text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), r"[\x{200b}\x{feff}]", "")
            text = pc.utf8_lower(text)
            content = get_text_buffers(text)[0]
        if not content.isascii() or np.frombuffer(content, np.uint8).min(initial=127) <= ord(" "):
            text = pc.utf8_trim_whitespace(pc.utf8_rtrim(text, "\0"))
            if any(mark in content for mark in (b"\t", b"\r", b"\n", b"\f", b"  ")):
                text = pc.replace_substring_regex(text, r"\s{2,}|[\t\r\n]", " ")
        return text

    @cached_property
    def folded(self) -> pa.Array:
        """`normalized`, with "" for each missing marker."""
        is_marker = pc.is_in(self.normalized, self.missing_markers)
        return pc.if_else(is_marker, EMPTY, self.normalized) if is_marker.true_count else self.normalized

    @cached_property
    def has_digits(self) -> bool:
        """Whether any value has a digit. If none has, the slow patterns of numbers and dates are skipped."""
        return _DIGIT.search(get_text_buffers(self.normalized)[0]) is not None

    @cached_property
    def blank(self) -> BoolArray:
        """A mask of the distinct values that are missing."""
        return np.asarray(pc.binary_length(self.folded)) < 1

    @cached_property
    def missing(self) -> BoolArray:
        """A mask of the rows that are missing."""
        if self.native_numbers is not None:
            return np.isnan(self.native_numbers)
        return self.series.isna().to_numpy() if self.kind == "M" else self.blank[self.codes]

    def compute_fraction(self, mask: BoolArray) -> float:
        """Return the fraction of the non-missing cells whose distinct value is selected by `mask`."""
        return int(self.counts[mask & ~self.blank].sum()) / max(int(self.counts[~self.blank].sum()), 1)

    def format_location(self, row: int) -> str:
        """Return the location of the row at index `row`, as in "line 12"."""
        return f"{self.series.index.name or 'row'} {self.series.index[row]}"


class SelectedCells(Cells):
    """Some rows of a column. Selecting them from its series is slow, so that is done on demand."""

    def __init__(self, parent: Cells, rows: IndexArray | slice) -> None:
        self.parent, self.name, self.kind, self.cache = parent, parent.name, parent.kind, {}
        self.rows = np.arange(len(parent))[rows] if isinstance(rows, slice) else rows

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def series(self) -> pd.Series:  # type: ignore[override]
        return self.parent.series.iloc[self.rows]

    @property
    def source_series(self) -> pd.Series | None:
        return None if self.parent.source_series is None else self.series

    @cached_property
    def native_numbers(self) -> FloatArray | None:
        return None if (numbers := self.parent.native_numbers) is None else numbers[self.rows]

    @cached_property
    def text(self) -> pa.Array:
        if "text" in vars(self.parent):
            return self.parent.text.take(self.rows)
        if self.kind == "f" and self.native_numbers is not None:
            return _format_numbers(self.native_numbers)
        return format_column_text(self.series)


class FloatCells(Cells):
    """A column of an all-float frame. Its pandas series is built on demand."""

    def __init__(self, name: str, values: FloatArray, index: pd.Index) -> None:
        self.name, self.native_numbers, self.index, self.kind, self.cache = name, values, index, "f", {}

    def __len__(self) -> int:
        return len(self.index)

    def _select_rows(self, rows: IndexArray | slice) -> Self:
        return type(self)(self.name, np.asarray(self.native_numbers)[rows], self.index[rows])

    @cached_property
    def series(self) -> pd.Series:  # type: ignore[override]
        return pd.Series(self.native_numbers, self.index, name=self.name)


class CellMatrix(Mapping[str, Cells]):
    """Float columns that are backed by one 2-D array. Each column is extracted on first access."""

    def __init__(self, array: FloatArray, index: pd.Index, names: dict[str, str]) -> None:
        self.array, self.index, self.names, self.extracted = array, index, names, dict[str, Cells]()
        self.transposed = array.T

    @cached_property
    def _column_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def __getitem__(self, name: str) -> Cells:
        if name not in self.extracted:
            values = np.ascontiguousarray(self.transposed[self._column_indices[name]])
            self.extracted[name] = FloatCells(self.names[name], values, self.index)
        return self.extracted[name]

    def items(self) -> ItemsView[str, Cells]:
        """Return all columns. One transpose is faster than extracting each."""
        if self.array.flags.c_contiguous and not self.extracted:
            self.transposed = copy_transposed(self.array)
        return super().items()

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def extract_cells(frame: pd.DataFrame, names: dict[str, str]) -> Mapping[str, Cells]:
    """Return columns of `frame`. `names` maps each key of the result to the frame's column name."""
    if frame.size > MAX_COPIED_CELLS or set(frame.dtypes.to_numpy()) != {np.dtype(np.float64)}:
        return {name: Cells(frame[column_name]) for name, column_name in names.items()}
    column_names = list(names.values())
    selected = frame if column_names == frame.columns.tolist() else frame[column_names]
    return CellMatrix(selected.to_numpy(), frame.index, names)


class ListCells(Cells):
    """Cells from a list of plain values. For a few rows, pandas would take longer than the work itself.

    With `numeric`, a list that holds only numbers and None is not turned into text.
    """

    def __init__(self, name: str, values: list[DataLike], numeric: bool) -> None:
        self.name, self.values, self.numeric = name, values, numeric
        self.kind, self.cache = "O", {}

    def __len__(self) -> int:
        return len(self.values)

    def _select_rows(self, rows: IndexArray | slice) -> Self:
        values = (
            self.values[rows] if isinstance(rows, slice) else [*map(self.values.__getitem__, rows.tolist())]
        )
        return type(self)(self.name, values, self.numeric)

    @cached_property
    def series(self) -> pd.Series:  # type: ignore[override]
        return pd.Series(self.values, pd.RangeIndex(1, len(self) + 1, name="record"), object, self.name)

    @cached_property
    def value_types(self) -> set[type]:
        return set(map(type, self.values))

    @cached_property
    def native_numbers(self) -> FloatArray | None:
        if self.numeric and self.value_types <= {float, int, NoneType}:
            with contextlib.suppress(OverflowError):  # an integer above the largest float is read as text
                return np.array(self.values, np.float64)
        return None

    @cached_property
    def text(self) -> pa.Array:
        return _build_text_array(self.values, self.value_types)
