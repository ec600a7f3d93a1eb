"""Encoding of a table as a feature matrix and a matrix of violation codes."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from askew._core.arguments import format_argument
from askew._core.arrays import BoolArray, FloatArray, IndexArray, IntArray
from askew._core.errors import AskewError, format_suggestion
from askew._core.findings import RESULT_COLUMNS
from askew._core.threads import map_columns, map_parallel, split_range
from askew._numeric.kernels.cells import compute_column_bounds
from askew.io.limits import compute_chunk_size
from askew.io.nested import add_absent_fields, get_nested_columns, get_passthrough_columns
from askew.io.parsing.cells import CellMatrix, extract_cells
from askew.io.parsing.missing import apply_missing_markers, learn_missing_markers
from askew.io.readers.header import build_default_names, find_column, require_column
from askew.tables.columns.column import Table, ViolationCode
from askew.tables.columns.detect import TYPES, learn_columns
from askew.tables.columns.number import NumberColumn
from askew.tables.columns.suppression import find_suppressed_codes

MAX_FEATURES = 6_000


class EncodedTable(NamedTuple):
    features: FloatArray  # (rows, features); NaN where a cell has no value
    violation_codes: IntArray  # (rows, columns) of ViolationCode
    excess: FloatArray  # (rows, columns); log-scale distance beyond the bound

    def take(self, rows: IndexArray) -> EncodedTable:
        return EncodedTable(self.features[rows], self.violation_codes[rows], self.excess[rows])

    def compute_severity(self) -> FloatArray:
        """Return the severity of each cell's violation, or 0 where it has none."""
        return np.where(self.violation_codes > 0, self.violation_codes + self.excess.astype(float), 0.0)


def extract_training_cells(frame: pd.DataFrame, types: Mapping[str, str], ignore: Iterable[str]) -> Table:
    """Return the columns of `frame` that are examined."""
    passthrough, nested, names = get_passthrough_columns(frame), get_nested_columns(frame), [*frame.columns]
    skipped = {require_column(name, names) for name in ignore}
    skipped |= {field for name in skipped for field in nested.get(name, ())}
    declared = {require_column(name, names) for name in types}
    skipped |= {*RESULT_COLUMNS, *(name for name in passthrough if name not in declared)}
    if not (table := extract_cells(frame, {name: name for name in names if name not in skipped})):
        raise AskewError(
            f"No column is left to judge; {format_argument('ignore')} must leave "
            f"at least 1 of the {len(names)} columns."
        )
    return table


class Encoder:
    """The encoders of a table's columns, fitted once on a sample of the training rows."""

    def __init__(
        self,
        frame: pd.DataFrame,
        types: Mapping[str, str],
        ignore: Iterable[str],
        is_clean: bool,
        table: Table | None = None,
    ) -> None:
        """`table` is the result of `extract_training_cells`, for a caller that reuses its parsed cells."""
        self.names, table = list(frame.columns), table or extract_training_cells(frame, types, ignore)
        types = {require_column(name, self.names): kind for name, kind in types.items()}
        for kind in set(types.values()) - set(TYPES):
            raise AskewError(f"There is no column type named {kind!r}; {format_suggestion(kind, TYPES)}")
        self.missing_markers = learn_missing_markers(table)
        table = apply_missing_markers(table, self.missing_markers)
        self.columns = learn_columns(table, types, is_clean)
        if (
            all(column.kind == "constant" or column.name in types for column in self.columns)
            and not frame[list(table)].astype(str).nunique().gt(1).any()
        ):
            raise AskewError(
                "Every column is constant, so no row can stand out; give a table whose rows differ."
            )
        # A detector needs one feature even if every column is checked by shape alone. It is all zeros.
        self.groups = np.repeat(np.arange(len(self.columns)), [column.n_features for column in self.columns])
        self.groups = self.groups if len(self.groups) else np.zeros(1, int)
        if len(self.groups) > MAX_FEATURES:
            raise AskewError(
                f"These columns make {len(self.groups):,} features, and the limit is {MAX_FEATURES:,}; "
                f"pass some of the category columns to {format_argument('ignore')}."
            )
        self._collect_passthrough_bounds()
        self.is_suppressed = np.zeros((len(self.columns), len(ViolationCode)), bool)
        violation_codes = self._encode_chunk(table, training=True).violation_codes
        self.is_suppressed = find_suppressed_codes(violation_codes, is_clean)
        if not types:
            self._require_examined_column(violation_codes)

    def _collect_passthrough_bounds(self) -> None:
        self.passthrough_bounds = np.array([column.passthrough_bounds for column in self.columns]).T.copy()

    def exclude_cells(self, table: Table, masks: Mapping[str, BoolArray], is_clean: bool) -> None:
        """Learn the numeric bounds again, without the cells of the training `table` that `masks` marks."""
        for column in self.columns:
            if column.name in masks and isinstance(column, NumberColumn) and column.kind == "number":
                column.range.exclude_values(column.parse_values(table), masks[column.name], is_clean)
        self._collect_passthrough_bounds()

    def _require_examined_column(self, violation_codes: IntArray) -> None:
        """Raise AskewError if every row would get the same score for lack of anything to examine."""
        if any(column.kind not in ("id", "text", "constant") for column in self.columns):
            return
        if ((violation_codes > 0) & ~self.is_suppressed[np.arange(len(self.columns)), violation_codes]).any():
            return
        if unexamined := [column for column in self.columns if column.kind != "constant"]:
            listed = ", ".join(f"{column.name!r} is {column.kind}" for column in unexamined[:5])
            raise AskewError(
                f"The table has no numbers, dates or categories to examine ({listed}); check the delimiter, "
                f"or declare a column's kind, "
                f"as in {format_argument('types', {unexamined[0].name: 'category'})}."
            )

    def select_cells(self, frame: pd.DataFrame | Table) -> Table:
        """Return the cells of `frame` under the training names. Unnamed columns are matched by index."""
        if isinstance(frame, Mapping):
            return apply_missing_markers(frame, self.missing_markers)
        names = frame.columns.tolist()
        is_unnamed = (
            build_default_names(len(names)) == names or build_default_names(len(self.names)) == self.names
        )
        if is_unnamed and len(names) == len(self.names):
            frame = frame if names == self.names else frame.set_axis(names := self.names, axis=1)
        elif is_unnamed:
            raise AskewError(
                f"The model learned from {len(self.names)} columns and this table has {len(names)}; "
                "without a header, the columns must be the same and in the same order."
            )
        frame = add_absent_fields(frame, [column.name for column in self.columns])
        present = set(frame.columns.tolist())
        matched_names = {
            c.name: c.name if c.name in present else find_column(c.name, frame.columns) for c in self.columns
        }
        if missing_names := [name for name, match in matched_names.items() if match is None]:
            listed = ", ".join(map(repr, missing_names[:5])) + (
                f" and {len(missing_names) - 5} more" if len(missing_names) > 5 else ""
            )
            raise AskewError(
                f"The table lacks {listed}, which the model learned from; "
                "add or rename the column, or refit without it."
            )
        table = extract_cells(frame, {name: str(match) for name, match in matched_names.items()})
        return apply_missing_markers(table, self.missing_markers)

    def encode_table(self, frame: pd.DataFrame | Table, training: bool = False) -> EncodedTable:
        if isinstance(frame, Mapping) or len(frame) <= compute_chunk_size(frame.shape[1]):
            return EncodedTable._make(
                map(np.ascontiguousarray, self._encode_chunk(self.select_cells(frame), training))
            )
        shape = len(frame), len(self.columns)
        encoded = EncodedTable(
            np.empty((len(frame), len(self.groups))), np.empty(shape, np.int8), np.empty(shape, np.float16)
        )

        def encode_slice(rows: slice) -> None:
            for array, part in zip(
                encoded, self._encode_chunk(self.select_cells(frame.iloc[rows]), training), strict=True
            ):
                array[rows] = part

        map_parallel(
            encode_slice, split_range(len(frame), compute_chunk_size(frame.shape[1])), "Reading columns"
        )
        return encoded

    def _encode_chunk(self, table: Table, training: bool) -> EncodedTable:
        if isinstance(table, CellMatrix):
            return self._encode_floats(table, training)
        n_rows, n_columns = len(next(iter(table.values()))), len(self.columns)
        shapes = (len(self.groups), np.float64), (n_columns, np.int8), (n_columns, np.float16)
        encoded = EncodedTable(
            *(np.zeros((n_rows, n_features), dtype, order="F") for n_features, dtype in shapes)
        )
        return self._encode_columns(range(n_columns), table, training, encoded)

    def _encode_floats(self, table: CellMatrix, training: bool) -> EncodedTable:
        """Encode a float matrix. Columns within `passthrough_bounds` are copied in one operation."""
        X, (low, high) = np.array(table.array, order="C"), self.passthrough_bounds
        minima, maxima = compute_column_bounds(X)
        is_passthrough, features = (low <= minima) & (high >= maxima) & (low <= high), X
        if not (is_passthrough.any() and np.array_equal(self.groups, np.arange(len(is_passthrough)))):
            features = np.zeros((len(X), len(self.groups)))
            features[:, self.groups.searchsorted(np.flatnonzero(is_passthrough))] = X[:, is_passthrough]
        encoded = EncodedTable(features, np.zeros(X.shape, np.int8), np.zeros(X.shape, np.float16))
        return self._encode_columns(np.flatnonzero(~is_passthrough), table, training, encoded)

    def _encode_columns(
        self, indices: Iterable[int], table: Table, training: bool, output: EncodedTable
    ) -> EncodedTable:
        def encode_column(index: int) -> None:
            encoded_column = self.columns[index].encode_cells(table, training)
            for feature_index, feature in enumerate(
                encoded_column.features, int(self.groups.searchsorted(index))
            ):
                output.features[:, feature_index] = feature
            if encoded_column.violation_codes.any():
                output.violation_codes[:, index] = np.where(
                    self.is_suppressed[index, encoded_column.violation_codes],
                    ViolationCode.NONE,
                    encoded_column.violation_codes,
                )
                output.excess[:, index] = encoded_column.excess

        map_columns(encode_column, indices, len(output.features))
        return output

    def summarize_columns(self) -> pd.DataFrame:
        """Return each column's kind, a summary of its values, and its fraction of missing cells."""
        learned = {column.name: column for column in self.columns}
        parents = {name[: index + 1] for name in learned for index, char in enumerate(name) if char == "."}
        rows = [
            (column.kind, column.format_summary(), column.missing_count / column.n_rows)
            if (column := learned.get(name))
            else ("nested" if f"{name}." in parents else "ignored", "", 0.0)
            for name in self.names
        ]
        return pd.DataFrame(rows, pd.Index(self.names, name="column"), ["kind", "holds", "gaps"])
