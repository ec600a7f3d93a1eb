"""Parquet output."""

import datetime
import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from typing import IO

import pandas as pd
import pyarrow as pa

from askew._core.errors import AskewError
from askew.io.metadata import get_index_columns, is_unnamed_index
from askew.io.parsing.cells import get_array
from askew.io.writers.base import Writer
from askew.io.writers.number_patterns import get_filled_text
from askew.io.writers.schema import ColumnTypeAccumulator
from askew.io.writers.values import TEXT, format_column, get_values, is_file_text

MAX_DICTIONARY_BYTES = 1 << 16  # Bounds the work spent on a dictionary of IDs or scores, which seldom repeat.


class ParquetWriter(Writer[pa.Table]):
    def __init__(self) -> None:
        super().__init__()
        self.types = defaultdict[str, ColumnTypeAccumulator](ColumnTypeAccumulator)

    def render_chunk(self, frame: pd.DataFrame) -> pa.Table:
        table = pa.table({name: self._convert_column(name, frame[name]) for name in frame.columns})
        return table.replace_schema_metadata(self._create_metadata(table.schema, get_index_columns(frame)))

    def _update_column_schema(self, name: str, series: pd.Series) -> None:
        super()._update_column_schema(name, series)
        accumulator = self.types[name]  # Also registers a text column.
        if not is_file_text(series):
            accumulator.add_cells(series)

    def _get_type(self, name: str) -> pa.DataType:
        text_type = pa.null()
        if name in self.number_patterns and not (patterns := self.number_patterns[name]).is_empty:
            text_type = patterns.best_pattern.arrow_type if patterns.best_pattern else TEXT
        arrow_type = self.types[name].get_type(text_type)
        return TEXT if arrow_type == pa.null() and name in self.number_patterns else arrow_type

    def _convert_column(self, name: str, series: pd.Series) -> pa.Array:
        if name not in self.types:  # Without a schema, Python types can differ between chunks.
            return format_column(series) if series.dtype == object else get_array(series)
        if (arrow_type := self._get_type(name)) == TEXT:
            return format_column(series)
        try:
            if is_file_text(series):
                text = get_filled_text(series)
                return (
                    pa.nulls(len(text), arrow_type) if text.null_count == len(text) else text.cast(arrow_type)
                )
            if series.dtype != object:
                return get_array(series).cast(arrow_type)
            values = get_values(series)
            if pa.types.is_timestamp(arrow_type):
                values = [_convert_to_datetime(value) for value in values]
            return pa.array(values, arrow_type)
        except pa.ArrowException, OverflowError:
            raise AskewError(
                f"Column {name!r} has values that Parquet's {arrow_type} cannot hold; write JSON Lines."
            ) from None

    def _create_metadata(self, schema: pa.Schema, index_columns: list[str]) -> dict[str, str] | None:
        """Return the metadata with which pandas restores the index and large nullable integers."""
        dtypes = dict.fromkeys(index_columns, "object")
        for name, arrow_type in zip(schema.names, schema.types, strict=True):
            is_integer = pa.types.is_integer(arrow_type) and name not in dtypes
            if is_integer and name in self.types and self.types[name].has_large_integers:
                dtypes[name] = "UInt64" if arrow_type == pa.uint64() else "Int64"
        columns = [
            {
                "name": None if is_unnamed_index(name) else name,
                "field_name": name,
                "pandas_type": dtype.lower(),
                "numpy_type": dtype,
                "metadata": None,
            }
            for name, dtype in dtypes.items()
        ]
        metadata = {"index_columns": index_columns, "column_indexes": [], "columns": columns}
        return {"pandas": json.dumps(metadata)} if columns else None

    def _write_rendered(self, rendered: Iterable[pa.Table], stream: IO[bytes]) -> None:
        import pyarrow.parquet as pq

        with ExitStack() as stack:
            for index, table in enumerate(rendered):
                try:
                    if not index:
                        file = pq.ParquetWriter(
                            stream, table.schema, dictionary_pagesize_limit=MAX_DICTIONARY_BYTES
                        )
                        stack.enter_context(file)
                    file.write_table(table.cast(file.schema))
                except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                    cause = str(error).splitlines()[0].rstrip(".")
                    raise AskewError(f"Parquet cannot hold this table ({cause}); write JSON Lines.") from None


def _convert_to_datetime(value: object) -> object:
    return datetime.datetime.combine(value, datetime.time()) if type(value) is datetime.date else value
