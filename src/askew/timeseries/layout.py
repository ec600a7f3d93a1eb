"""Which columns of a table hold the time, the entity and the channels, and whether the table is a series."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from askew._core.arguments import format_argument
from askew._core.arrays import FloatArray, IndexArray
from askew._core.errors import AskewError
from askew.io.parsing.cells import Cells, format_cell_text
from askew.io.parsing.number_parsing import NumberParser
from askew.io.parsing.zones import DAY_SECONDS
from askew.io.readers.header import require_column
from askew.tables.checks.hashing import encode_keys
from askew.tables.checks.suite import CheckSuite
from askew.tables.columns import Encoder
from askew.tables.columns.column import Column, Table
from askew.tables.columns.date import DateColumn
from askew.tables.columns.detect import MIN_PARSED_FRACTION
from askew.tables.columns.number import NumberColumn
from askew.tables.columns.time_of_day import TimeOfDayColumn

TIME_DECIMALS = 5  # Of a second. Parsed dates are exact to that many.
_PART_PATTERNS = {
    "month": r"month|mon|mo|mnth",
    "day": r"day|dom|(day|date).?of.?month",
    "hour": r"hour|hr|hour.?of.?day",
    "minute": r"minute",
}
_CALENDAR_PATTERN = r"year|yr|quarter|week|week.?day|dow|(day|week).?of.?(week|year)"
_CLOCK_PATTERN = r"^(\d\d?)[.:](\d\d)(?:[.:](\d\d))?$"


class Observations(NamedTuple):
    """A table's rows as a series reads them. Times are in seconds since 1970, and NaN if unreadable."""

    wall_times: FloatArray
    instants: FloatArray  # In UTC where the cells have an offset, and otherwise `wall_times`.
    entity_codes: IndexArray
    entity_names: list[tuple[str, ...]]  # For each code, the text of each entity column.
    values: FloatArray  # Of shape (n_channels, n_rows).


@dataclass
class Layout:
    """The roles of a table's columns, and how their rows are spaced."""

    time_name: str
    part_names: dict[
        str, str
    ]  # The columns that refine `time_name`, by part: month, day, hour, minute, clock.
    entity_names: list[str]
    channel_names: list[str]
    is_calendar: bool  # False if the time is a plain number.
    step: float = 1.0  # The usual interval between an entity's rows.
    counter_names: Sequence[str] = ()  # The channels that are cumulative totals.
    zero_filled_names: Sequence[str] = ()  # The counts for which an absent row means zero.

    @property
    def time_names(self) -> list[str]:
        return [self.time_name, *self.part_names.values()]

    def is_key(self, name: str) -> bool:
        """Return whether column `name` says when or whose a row is."""
        return name in self.time_names or name in self.entity_names or is_calendar_field(name)

    def read_observations(self, encoder: Encoder, sentinels: CheckSuite, frame: pd.DataFrame) -> Observations:
        """Parse `frame`, which has rows. What `sentinels` mask is no value."""
        table, numbers = encoder.select_cells(frame), np.empty((2 + len(self.channel_names), len(frame)))
        numbers[:2] = self.read_times({column.name: column for column in encoder.columns}, table)
        checked = sentinels.check_table(
            sentinels.build_table(encoder, table, is_training=False), is_reporting=False
        )
        numbers[2:] = [checked.table[name].numbers for name in self.channel_names]
        numbers[np.isinf(numbers)] = np.nan
        codes, names = read_entities([table[name] for name in self.entity_names])
        return Observations(numbers[0], numbers[1], np.broadcast_to(codes, len(frame)), names, numbers[2:])

    def read_times(self, readers: dict[str, Column], table: Table) -> tuple[FloatArray, FloatArray]:
        """Return each row's wall time and instant."""
        if not isinstance(reader := readers[self.time_name], DateColumn):
            is_number = isinstance(reader, NumberColumn)  # An ascending number is read as an ID.
            numbers = (
                _parse_numbers(reader, table)
                if is_number
                else NumberParser(table[reader.name]).parse_values(".")
            )
            return numbers, numbers
        days, offsets, _ = reader.get_timestamps(table)
        days = np.where((days >= reader.bounds[0]) & (days <= reader.bounds[1]), days, np.nan)  # A typo.
        parts = {part: _parse_numbers(readers[name], table) for part, name in self.part_names.items()}
        if "month" in parts:
            is_valid = (parts["month"] >= 1) & (parts["month"] <= 12) & np.isfinite(days)
            years = np.where(is_valid, days, 0).astype("M8[D]").astype("M8[Y]")
            months = years + np.where(is_valid, parts["month"] - 1, 0).astype("m8[M]")
            days = np.where(is_valid, months.astype("M8[D]").astype(float), np.nan) + parts.get("day", 1) - 1
        seconds = days * DAY_SECONDS + 3600 * parts.get("hour", 0) + 60 * parts.get("minute", 0)
        seconds = (seconds + parts.get("clock", 0)).round(TIME_DECIMALS)
        return seconds, seconds - (np.nan_to_num(offsets) * DAY_SECONDS).round()


def _parse_numbers(reader: Column, table: Table) -> FloatArray:
    """Return a column's numbers. Any other column is read as times of day such as 18.30.00, in seconds."""
    if isinstance(reader, NumberColumn | TimeOfDayColumn):
        return reader.parse_values(table)
    cells = table[reader.name]
    parts = cells.folded.to_pandas().str.extract(_CLOCK_PATTERN).astype(float).fillna({2: 0})
    return np.asarray(parts.to_numpy() @ [3600, 60, 1])[cells.codes]


def read_entities(columns: list[Cells]) -> tuple[IndexArray, list[tuple[str, ...]]]:
    """Return each row's entity code, and each code's name. Without `columns` there is one entity."""
    if not columns:
        return np.zeros(1, np.intp), [()]
    codes = np.zeros(len(columns[0]), np.intp)
    for cells in columns:
        codes = combine_codes(codes, cells.codes.astype(np.intp))
    first_rows = np.empty(codes.max() + 1, np.intp)
    first_rows[codes[::-1]] = np.arange(len(codes))[::-1]
    texts = [[_format_name(cell) for cell in cells.series.iloc[first_rows].tolist()] for cells in columns]
    return codes, list(zip(*texts, strict=True))


def _format_name(cell: object) -> str:
    """Return the same text for 12, 12.0 and " 12", since each batch has its own types."""
    return re.sub(r"^(\d+)\.0$", r"\1", format_cell_text(cell).strip())


def combine_codes(first: IndexArray, second: IndexArray) -> IndexArray:
    """Return consecutive codes for the distinct pairs."""
    return encode_keys(first * (int(second.max()) + 1) + second).values.astype(np.intp)


def list_time_layouts(encoder: Encoder, table: Table, time: str) -> list[Layout]:
    """Return a layout without entities for each column that `time` may stand for."""
    readers = {column.name: column for column in encoder.columns}
    if time == "auto":
        candidates: list[Column] = [column for column in encoder.columns if isinstance(column, DateColumn)]
    elif (name := require_column(time, encoder.names)) not in readers:
        raise AskewError(f"{name!r} is the time column, so {format_argument('ignore')} cannot include it.")
    elif (
        isinstance(readers[name], DateColumn)
        or NumberParser(table[name]).parsed_fraction >= MIN_PARSED_FRACTION
    ):
        candidates = [readers[name]]
    else:
        raise AskewError(
            f"The time column {name!r} is read as {readers[name].kind}, not as dates or numbers; correct its "
            f"cells, or name another with {format_argument('time')}."
        )
    return [
        Layout(reader.name, _find_time_parts(reader, readers, table), [], [], isinstance(reader, DateColumn))
        for reader in candidates
    ]


def _find_time_parts(reader: Column, readers: dict[str, Column], table: Table) -> dict[str, str]:
    """Return the columns that hold the parts of the time which `reader` lacks."""
    if not isinstance(reader, DateColumn):
        return {}
    days = (days := reader.parse_values(table))[np.isfinite(days)]
    if (days % 1).any():
        return {}
    named = {
        part: name
        for part, pattern in _PART_PATTERNS.items()
        for name, column in readers.items()
        if isinstance(column, NumberColumn) and re.fullmatch(pattern, name, re.IGNORECASE)
    }
    dates = days.astype("M8[D]")
    if not (dates.astype("M8[Y]") == dates).all() or "month" not in named:
        named = {part: name for part, name in named.items() if part in ("hour", "minute")}
    for name, column in readers.items() if "hour" not in named else ():
        is_clock = column.kind == "time" or (column.kind == "category" and "time" in name.lower())
        if is_clock and np.isfinite(_parse_numbers(column, table)).mean() > 0.9:
            return named | {"clock": name}
    return named


def is_calendar_field(name: str) -> bool:
    """Return whether `name` is that of a column which repeats a part of the time, such as the weekday."""
    return bool(re.fullmatch("|".join([*_PART_PATTERNS.values(), _CALENDAR_PATTERN]), name, re.IGNORECASE))


def list_channel_names(encoder: Encoder, layout: Layout) -> list[str]:
    """Return the columns of measurements: the numbers that are no time, entity or calendar field."""
    return [
        column.name
        for column in encoder.columns
        if isinstance(column, NumberColumn) and column.kind != "boolean" and not layout.is_key(column.name)
    ]
