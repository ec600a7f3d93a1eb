"""Scoring the JSON records or CSV in an HTTP request."""

import asyncio
import io
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Annotated

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from msgspec import UNSET, Meta, UnsetType

from askew._core.arrays import DataLike, IntArray
from askew._core.errors import AskewError
from askew._core.formatting import escape_control_characters
from askew._core.pipeline import ColumnChange
from askew._core.schemas import JsonObject, ScoreResult
from askew._core.service import DRIFT_WINDOW_SIZE, HTTPError, RequestScorer, ScoringContext
from askew.io.chunking import concat_frames, iter_chunks
from askew.io.limits import MAX_CELL_LENGTH, check_column_count, create_long_cell_error
from askew.io.nested import NESTED_TYPES, flatten_record
from askew.io.parsing.cells import ListCells
from askew.io.parsing.number_parsing import NumberParser
from askew.io.readers.delimited import read_delimited
from askew.io.readers.header import find_column
from askew.io.readers.text import iter_utf8_blocks
from askew.io.request_body import (
    FlatRecordDecoder,
    describe_json_type,
    is_json_body,
    parse_records,
    parse_uploads,
)
from askew.tables.columns.column import Column, ViolationCode
from askew.tables.columns.number import NumberColumn
from askew.tables.pipeline import TablePipeline

MAX_ROWS = 100_000  # Bounds one request.
MAX_INLINE_BYTES = 1 << 14  # Bounds the JSON that is scored in the event loop, where a thread costs more.
MAX_RETAINED_CHARACTERS = 1_000  # Bounds a cell in the drift window.

type Row = Sequence[DataLike]  # JSON values, in the order of the model's columns.
type ListTable = dict[str, ListCells]


class RowResult(ScoreResult):
    line: Annotated[int, Meta(description="For CSV: the row's number in a spreadsheet")] | UnsetType = UNSET


class TableScorer(RequestScorer[Row]):
    result_type = RowResult

    def __init__(self, pipeline: TablePipeline, context: ScoringContext) -> None:
        self.pipeline, self.context, self.columns = pipeline, context, pipeline.encoder.columns
        self.has_fast_path = type(pipeline) is TablePipeline  # A subclass adds result columns.
        self.names = [column.name for column in self.columns]
        self.field_names = [name for name in self.names if "." in name]  # These may be nested fields.
        self.is_numeric = [
            isinstance(column, NumberColumn) and not column.is_boolean for column in self.columns
        ]
        self.decoder = FlatRecordDecoder(self.names)
        self.pending: list[tuple[Row, asyncio.Future[JsonObject]]] = []
        for row_count in 1, 16:  # Load the kernels for few rows and for many, before the first request.
            self._score_table(self._build_table([[None] * len(self.names)] * row_count))

    async def score_request(self, body: bytes, content_type: str) -> tuple[list[JsonObject], list[Row]]:
        if not is_json_body(body, content_type):
            results, rows = await self.context.run_in_worker(
                len(body), lambda: self._score_files(body, content_type)
            )
        elif len(body) > MAX_INLINE_BYTES or not self.has_fast_path:
            results, rows = await self.context.run_in_worker(len(body), lambda: self._score_json(body))
        elif len(rows := _list_rows(table := self._parse_table(body))) == 1:
            results = [await self._enqueue_row([cells.values[0] for cells in table.values()])]
        else:
            results = self._score_table(table)
        return results, rows[-DRIFT_WINDOW_SIZE:]

    def compare_columns(self, items: Sequence[Row]) -> list[ColumnChange]:
        try:
            return list(self.pipeline.profile.iter_changes(self.pipeline.encoder, self._build_table(items)))
        except AskewError:  # Different clients may use contradictory date formats.
            return []

    def build_body_schema(self) -> JsonObject:
        properties = {
            column.name: {
                "type": _list_json_types(column),
                "description": f"{column.kind}: {column.format_summary()}",
            }
            for column in self.columns
        }
        record = {"type": "object", "properties": properties, "required": self.names}
        return {
            "application/json": {"schema": {"type": "array", "items": record, "maxItems": MAX_ROWS}},
            "text/csv": {"schema": {"type": "string"}},
        }

    def _enqueue_row(self, row: Row) -> asyncio.Future[JsonObject]:
        """Batch the single rows that arrive in one iteration of the event loop. No row waits for others."""
        loop = asyncio.get_running_loop()
        if not self.pending:
            loop.call_soon(self._flush_pending)
        self.pending.append((row, loop.create_future()))
        return self.pending[-1][1]

    def _flush_pending(self) -> None:
        groups, self.pending = [self.pending], []
        for group in groups:
            try:
                results = self._score_table(self._build_table([row for row, _ in group]))
            except Exception as error:  # Bisect, so that only the request that caused the error fails.
                if len(group) > 1:
                    groups += [group[: len(group) // 2], group[len(group) // 2 :]]
                elif not group[0][1].done():
                    group[0][1].set_exception(error)
                continue
            for (_, future), result in zip(group, results, strict=True):
                if not future.done():
                    future.set_result(result)

    def _parse_columns(self, body: bytes) -> list[list[DataLike]]:
        if not self.field_names and (columns := self.decoder.decode_columns(body)):
            _check_row_count(len(columns[0]))
            return columns
        _check_row_count(len(records := parse_records(body)))
        records = [*map(self._expand_fields, records)] if self.field_names else records
        try:
            return [[*map(itemgetter(key), records)] for key in self.names]
        except KeyError:
            return [*map(list, zip(*self._iter_matched_rows(records), strict=True))]

    def _parse_table(self, body: bytes) -> ListTable:
        columns = self._parse_columns(body)
        table = {
            name: ListCells(name, values, is_numeric)
            for name, values, is_numeric in zip(self.names, columns, self.is_numeric, strict=True)
        }
        for index, cells in enumerate(table.values()):
            if not cells.value_types.isdisjoint((list, dict)) or _may_exceed_length(cells, MAX_CELL_LENGTH):
                self._validate_cells(cells, index)
            if bool in cells.value_types and self.is_numeric[index] and self.columns[index].kind != "number":
                values = [int(cell) if type(cell) is bool else cell for cell in cells.values]
                table[cells.name] = ListCells(cells.name, values, True)
        return table

    def _iter_matched_rows(self, records: list[JsonObject]) -> Iterator[Row]:
        keys = self.names
        for number, record in enumerate(records, 1):
            if not all(key in record for key in keys):
                keys = self._match_keys(record, number)
            yield [record[key] for key in keys]

    def _validate_cells(self, cells: ListCells, index: int) -> None:
        for number, cell in enumerate(cells.values, 1):
            if type(cell) in (list, dict):
                raise self._build_type_error(cell, index, number)
            if type(cell) is str and len(cell) > MAX_CELL_LENGTH:
                raise create_long_cell_error(f"Record {number:,}")

    def _expand_fields(self, record: JsonObject) -> JsonObject:
        """Add a key for each nested field. A field that its nested or null parent lacks is null."""
        parents = tuple(
            f"{key}." for key, value in record.items() if value is None or type(value) in NESTED_TYPES
        )
        if not parents:
            return record
        return {name: None for name in self.field_names if name.startswith(parents)} | flatten_record(record)

    def _match_keys(self, record: JsonObject, number: int) -> list[str]:
        """Return the key of `record` for each of the model's columns."""
        check_column_count(len(record), f"Record {number:,}")
        keys = {name: name if name in record else find_column(name, record) for name in self.names}
        if missing := [repr(name) for name, key in keys.items() if key is None]:
            listed = ", ".join(missing[:5]) + (f" and {len(missing) - 5} more" if len(missing) > 5 else "")
            raise AskewError(
                f"Record {number:,} lacks {listed}, which the model needs; send null for a missing value."
            )
        return [key or "" for key in keys.values()]

    def _build_type_error(self, cell: object, index: int, number: int) -> AskewError:
        actual = (
            repr(escape_control_characters(cell, 40)) if isinstance(cell, str) else describe_json_type(cell)
        )
        expected = "a number" if self.is_numeric[index] else "text, a number"
        return AskewError(
            f"In record {number:,}, {self.names[index]!r} is {actual}; send {expected} or null."
        )

    def _build_table(self, rows: Sequence[Row]) -> ListTable:
        columns = zip(self.names, zip(*rows, strict=True), self.is_numeric, strict=True)
        return {name: ListCells(name, list(cells), is_numeric) for name, cells, is_numeric in columns}

    def _score_json(self, body: bytes) -> tuple[list[JsonObject], list[Row]]:
        table = self._parse_table(body)
        return self._score_table(table), _list_rows(table)

    def _score_table(self, table: ListTable) -> list[JsonObject]:
        """Score without a DataFrame if possible, since building one takes longer than scoring a row."""
        if not len(table[self.names[0]]):
            return []
        prepared = self.pipeline.prepare_cells(self.pipeline.encoder.select_cells(table))
        self._require_numbers(table, prepared.encoded.violation_codes)
        if not self.has_fast_path:
            frame = pd.DataFrame({name: cells.values for name, cells in table.items()}, dtype=object)
            return self.context.score_items(frame)[0]
        scores, detector_scores = self.pipeline.score_prepared(prepared)
        decisions = self.context.build_decisions(scores)
        results: list[JsonObject] = [
            {"score": score, "p_value": p_value, "flag": flag, "reason": ""}
            for score, p_value, flag in zip(
                scores.tolist(), decisions.p_values.tolist(), (decisions.flags == 1).tolist(), strict=True
            )
        ]
        if len(flagged := decisions.flags.nonzero()[0]):
            prepared = prepared.take(flagged) if len(flagged) < len(scores) else prepared
            reasons = self.pipeline.explain_prepared(prepared, detector_scores[flagged]).reasons
            for index, reason in zip(flagged.tolist(), reasons, strict=True):
                results[index]["reason"] = reason.encode(errors="replace").decode()
        return results

    def _require_numbers(self, table: ListTable, violation_codes: IntArray) -> None:
        """Refuse text in a numeric column. JSON has types, so that is a client error; in CSV it is a finding.

        A number with another decimal mark or unit than the model's is a finding in JSON too.
        """
        if not violation_codes.any():
            return
        is_text = (violation_codes == ViolationCode.UNPARSABLE) & self.is_numeric
        for index in np.flatnonzero(is_text.any(axis=0)).tolist():
            indices, values = np.flatnonzero(is_text[:, index]), table[self.names[index]].values
            cells = ListCells(self.names[index], [values[row] for row in indices], False)
            for row in indices[~NumberParser(cells).is_number[cells.codes]]:
                raise self._build_type_error(values[row], index, row + 1)

    def _score_files(self, body: bytes, content_type: str) -> tuple[list[JsonObject], list[Row]]:
        if content_type.lower().startswith("image/"):
            raise HTTPError(415, "This model scores tables; send JSON records or CSV.")
        results, rows = list[JsonObject](), list[Row]()
        for name, content in parse_uploads(body, content_type):
            # An estimate from the line count refuses a very long file before it is parsed.
            _check_row_count(len(results) + max(content.count(b"\n"), content.count(b"\r")) // 2)
            frames = read_delimited(iter_utf8_blocks(io.BytesIO(content), name), name)
            frame = concat_frames(list(iter_chunks(frames, name, True)))
            _check_row_count(len(results) + len(frame))
            numbered = zip(self.context.score_items(frame)[0], frame.index.tolist(), strict=True)
            results += [result | {"line": line} for result, line in numbered]
            latest = self.pipeline.encoder.select_cells(frame.iloc[-DRIFT_WINDOW_SIZE:])
            rows += zip(*(_truncate_cells(cells.series.tolist()) for cells in latest.values()), strict=True)
        return results, rows


def _list_rows(table: ListTable) -> list[Row]:
    """Return the last rows of `table`, as many as the drift window holds."""
    columns = (
        _truncate_cells(values) if _may_exceed_length(cells, MAX_RETAINED_CHARACTERS) else values
        for cells in table.values()
        for values in [cells.values[-DRIFT_WINDOW_SIZE:]]
    )
    return [*zip(*columns, strict=True)]


def _truncate_cells(values: list[DataLike]) -> list[DataLike]:
    return [cell[:MAX_RETAINED_CHARACTERS] if type(cell) is str else cell for cell in values]


def _may_exceed_length(cells: ListCells, max_length: int) -> bool:
    """Return whether a cell has text of over `max_length` bytes."""
    if str not in cells.value_types or cells.text.nbytes <= max_length:
        return False
    return bool(pc.max(pc.binary_length(cells.text)).as_py() > max_length)


def _list_json_types(column: Column) -> list[str]:
    if not isinstance(column, NumberColumn):
        return ["string", "number", "null"]
    boolean_types = (
        ["boolean", "string"] if column.is_boolean else ["boolean"] if column.kind == "boolean" else []
    )
    return [*boolean_types, "number", "null"]


def _check_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise HTTPError(413, f"The body has more than the limit of {MAX_ROWS:,} rows; send it in parts.")
