"""Parsing of dates in common formats to wall times and UTC offsets, both in days since 1970."""

import re
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from askew._core.arguments import format_argument
from askew._core.arrays import BoolArray, FloatArray
from askew._core.errors import AskewError
from askew.io.parsing.cells import TICKS_PER_SECOND, Cells, match_regex
from askew.io.parsing.clock import (
    CLOCK_PATTERN,
    ZONE_PATTERN,
    compute_clock_seconds,
    compute_utc_offsets,
    extract_fields,
    parse_field,
)
from askew.io.parsing.file_evidence import DateOrder, FileEvidence, select_rows_by_file
from askew.io.parsing.zones import DAY_SECONDS, compute_offsets

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<year>\d{4}|\d\d)"
_DATES = [
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    rf"(?P<first>\d\d?)[-/](?P<other>\d\d?)[-/]{_YEAR}",
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    rf"{_DAY}[-/ ]?{_NAME}[-/, ]*{_YEAR}",
    rf"{_NAME}[-/ ]{_DAY}[-/, ]+{_YEAR}",
    r"(?P<year>\d{4})[-/](?P<month>\d\d)",
    r"(?P<month>\d\d?)[-/](?P<year>\d{4})",
    rf"{_NAME}[-/, ]+{_YEAR}",
    r"(?P<year>(?:1[89]|2[01])\d\d)(?P<month>\d\d)(?P<day>\d\d)",
]
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_PATTERNS = [
    *(rf"^{_WEEKDAY}{date}(?:(?:t|,? | at |:){CLOCK_PATTERN})?$" for date in _DATES),
    rf"^{CLOCK_PATTERN}$",
    # ISO 8601 with the hour alone, or without colons
    r"^(?P<year>\d{4})-?(?P<month>\d\d)-?(?P<day>\d\d)t"
    rf"(?P<hour>\d\d)(?:(?P<minute>\d\d)(?P<second>\d\d(?:\.\d+)?)?)?{ZONE_PATTERN}$",
    r"^(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d) (?P<hour>\d\d)$",
]
_DATE_START = rf"^{_WEEKDAY}(?:\d|{'|'.join(_MONTHS)})"
_PARTS = ["year", "month", "day", "first", "other"]
_DATE_WORDS = re.compile(r"\b(date|datum|fecha|timestamp|datetime|ts|dt|epoch|created|updated)\b")
_WEAK_DATE_WORDS = re.compile(r"\b(time|day|at|on)\b")
_EVENT_WORDS = re.compile(r"\bdue\b|^\w{3,}[^e]ed$")  # such as "shipped"
_QUANTITY_WORDS = re.compile(
    r"\b(amount|amt|total|sum|balance|price|cost|fee|tax|value|count|qty|quantity|bytes|per|to date)\b"
)
FIRST_DAY = -719_162  # 0001-01-01
MAX_YEAR = 1_000_000
MAX_EVENT_SPAN_DAYS = 6 * 365  # of serial numbers that only an event's name suggests are dates


def _compute_days(year: FloatArray, month: FloatArray, day: FloatArray) -> FloatArray:
    """Return days since 1970, or NaN where there is no such date."""
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64)
    start, end = (edge.astype("M8[M]").astype("M8[D]").astype(np.int64) for edge in (months, months + 1))
    return np.where(
        (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start) & (year > 0) & (year < MAX_YEAR),
        start + day - 1,
        np.nan,
    )


def _cast_to_days(cells: Cells) -> tuple[FloatArray | None, str | None]:
    """Return days and the dtype's time zone for typed cells or ISO text without offsets; else None."""
    if cells.kind == "M":
        timestamps = pa.array(cells.series)
    else:
        try:
            cells.text[:100].cast(pa.timestamp("us"))  # A failing cast is slow, so try a prefix first.
            timestamps = cells.text.cast(pa.timestamp("us"))
        except pa.ArrowInvalid:
            return None, None
    if pa.types.is_date32(timestamps.type):
        return timestamps.cast(pa.int32()).to_numpy(zero_copy_only=False).astype(np.float64), None
    ticks_per_day = DAY_SECONDS * TICKS_PER_SECOND[getattr(timestamps.type, "unit", "ms")]
    days = timestamps.cast(pa.int64()).to_numpy(zero_copy_only=False) / ticks_per_day
    if cells.kind != "M":  # year 0 is a placeholder, which only Arrow's parser accepts
        days[days < FIRST_DAY] = np.nan
    return days, getattr(timestamps.type, "tz", None)


def _extract_parts(text: pa.Array) -> dict[str, FloatArray]:
    """Return each value's year, month and so on, by the first pattern that it matches."""
    parts = {name: np.full(len(text), np.nan) for name in (*_PARTS, "seconds", "offset")}
    lengths = np.asarray(pc.binary_length(text))
    is_candidate = match_regex(text, r"^[\w ,.:/+()\[\]-]*\d\d[\w ,.:/+()\[\]-]*$")
    pending = np.flatnonzero(is_candidate & (lengths >= 4) & (lengths <= 90))
    if len(pending):  # Each pattern takes long to compile, and most text matches none.
        pending = pending[match_regex(text.take(pending), _DATE_START)]
    for pattern in _PATTERNS:
        if not len(pending) or not (is_match := match_regex(text.take(pending), pattern)).any():
            continue
        rows, pending = pending[is_match], pending[~is_match]
        fields = extract_fields(text.take(rows), pattern)
        for name in _PARTS:
            parts[name][rows] = parse_field(fields, name)
        parts["seconds"][rows] = compute_clock_seconds(fields)
        parts["offset"][rows] = compute_utc_offsets(fields)
        if "name" in fields:
            parts["month"][rows] = pc.index_in(fields["name"], pa.array(_MONTHS, text.type)).to_numpy() + 1
        if "year" in fields:
            two_digit_rows = rows[pc.binary_length(fields["year"]).to_numpy() == 2]
            parts["year"][two_digit_rows] += np.where(parts["year"][two_digit_rows] < 69, 2000, 1900)
        else:
            parts["year"][rows], parts["month"][rows] = 1970, 1
        if not fields.keys() & {"day", "first"}:
            parts["day"][rows] = 1
    return parts


def compute_date_fraction(cells: Cells) -> float:
    """Return the fraction of the non-missing cells that are dates."""
    return DateParser(cells).parsed_fraction if cells.kind == "M" or cells.has_digits else 0.0


class DateParser:
    """A column parsed as dates.

    `evidence` is the order of day and month that its own cells prove, if any; `zone` is its type's zone.
    """

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.native_days, self.zone = _cast_to_days(cells)
        self.proven_order: DateOrder | None = None
        if self.native_days is not None:
            return
        parts = _extract_parts(cells.folded)
        self._distinct_offsets = parts["offset"]
        self.days = {
            order: _compute_days(parts["year"], np.fmax(parts["month"], month), np.fmax(parts["day"], day))
            + parts["seconds"] / DAY_SECONDS
            for order, day, month in [
                ("dmy", parts["first"], parts["other"]),
                ("mdy", parts["other"], parts["first"]),
            ]
        }
        dmy, mdy = (~np.isnan(days) for days in self.days.values())
        self.is_date, self.is_ambiguous = dmy | mdy, dmy & mdy & (self.days["dmy"] != self.days["mdy"])
        day_first, month_first = cells.counts[dmy & ~mdy].sum(), cells.counts[mdy & ~dmy].sum()
        # One or two mistyped cells do not decide how many ambiguous ones are parsed.
        if abs(day_first - month_first) > min(0.05 * cells.counts[self.is_ambiguous].sum(), 2):
            self.proven_order = "dmy" if day_first > month_first else "mdy"
        self.has_conflicting_orders = min(day_first, month_first) > max(0.1 * max(day_first, month_first), 2)

    @cached_property
    def offsets(self) -> FloatArray:
        """Each row's UTC offset in days, or NaN if it has none."""
        if self.native_days is None:
            return self._distinct_offsets[self.cells.codes]
        return compute_offsets(self.native_days, self.zone) if self.zone else np.full(len(self.cells), np.nan)

    @property
    def parsed_fraction(self) -> float:
        """The fraction of the non-missing cells that are dates."""
        if self.native_days is None:
            return self.cells.compute_fraction(self.is_date)
        return (
            1.0
            if self.cells.kind == "M" or not len(self.native_days)
            else float(np.mean(~np.isnan(self.native_days)))
        )

    @property
    def is_order_resolved(self) -> bool:
        """Whether the column's own cells, or their files, leave only one way to parse it."""
        return (
            self.native_days is not None
            or bool(self.proven_order and not self.has_conflicting_orders)
            or not self._select_undecided_rows().any()
        )

    def _select_undecided_rows(self) -> BoolArray:
        has_order = self._select_file_rows("dmy", True) | self._select_file_rows("mdy", True)
        return np.asarray(self.is_ambiguous[self.cells.codes] & ~has_order)

    def _select_file_rows(self, order: DateOrder, use_other_columns: bool) -> BoolArray:
        """Return the rows whose file proves `order`."""
        if (series := self.cells.source_series) is None:
            return np.zeros(len(self.cells), bool)

        def has_order(file: FileEvidence) -> bool:
            fallback = file.order if use_other_columns else None
            return (file.get_column(self.cells.name).order or fallback) == order

        return select_rows_by_file(series, has_order)

    def resolve_order(self, table_order: DateOrder | None) -> DateOrder | None:
        """Return the order that this column proves, or else `table_order`. None if it is irrelevant."""
        if self.is_order_resolved or (table_order and not self.has_conflicting_orders):
            return self.proven_order or (table_order if self.native_days is None else None)
        raise self._build_ambiguity_error(self._select_undecided_rows())

    def _build_ambiguity_error(self, rows: BoolArray) -> AskewError:
        row, name = int(rows.argmax()), self.cells.name
        return AskewError(
            f"In column {name!r}, {self.cells.text[row].as_py()!r} on {self.cells.format_location(row)} "
            "could be "
            "day first or month first; "
            f"say which with {format_argument('types', {name: 'date-dmy'})} "
            f"or {format_argument('types', {name: 'date-mdy'})}."
        )

    def parse_strict(
        self, order: DateOrder | None, accept_both_orders: bool = True, use_other_columns: bool = True
    ) -> FloatArray:
        """Return wall times, with NaN for each cell that is not a date. No row affects another.

        A row's order is the one that its file proves, in this column or, with `use_other_columns`, in
        the others; or else `order`. Without any, an ambiguous cell is NaN. A cell that requires the
        opposite order is NaN unless `accept_both_orders` is set.
        """
        if self.native_days is not None:
            return self.native_days + self.offsets if self.zone else self.native_days
        codes = self.cells.codes
        unambiguous = np.where(self.is_ambiguous, np.nan, np.fmax(*self.days.values()))[codes]
        days = self.days[order][codes] if order else unambiguous
        if np.array_equal(self.days["dmy"], self.days["mdy"], equal_nan=True):
            return days
        for file_order in "dmy", "mdy":
            rows = self._select_file_rows(file_order, use_other_columns)
            days = np.where(rows, self.days[file_order][codes], days)
        if not order and (series := self.cells.source_series) is not None:
            name = self.cells.name
            is_ambiguous_file = select_rows_by_file(
                series, lambda f: f.get_column(name).has_only_ambiguous_dates
            )
            if (rows := is_ambiguous_file & self._select_undecided_rows()).any():
                raise self._build_ambiguity_error(rows)
        return np.where(np.isnan(days), unambiguous, days) if accept_both_orders else days

    def parse_values(self, order: DateOrder | None) -> FloatArray:
        """Call `parse_strict` with `order`, or else with the order that the column's cells prove."""
        return self.parse_strict(order or self.resolve_order(None))


def detect_time_encoding(numbers: FloatArray, words: str) -> str | None:
    """Return the time encoding of a numeric column, if its name and values indicate one."""
    if numbers.max() < 1900:  # below the range of every encoding
        return None
    low, high = np.quantile(numbers, [0.02, 0.98], method="nearest")
    if re.fullmatch(r"(fiscal |calendar )?(year|yr)", words) and 1900 <= low <= high <= 2100:
        return "years"
    is_quantity = bool(_QUANTITY_WORDS.search(words))
    is_date_name = words.startswith("date ") or bool(_DATE_WORDS.search(words.removesuffix(" to date")))
    has_date_name = is_date_name or (not is_quantity and bool(_WEAK_DATE_WORDS.search(words)))
    if 19000101 <= low <= high <= 21001231 and np.isfinite(convert_to_days(numbers, "digits")).mean() > 0.97:
        return "digits" if has_date_name or len(np.unique(numbers)) > 20 else None
    has_event_name = not is_quantity and bool(_EVENT_WORDS.search(words))
    is_serial = (is_date_name and bool(re.search(r"\b(date|datum|fecha)\b", words))) or (
        has_event_name and high - low <= MAX_EVENT_SPAN_DAYS
    )
    # Measurements are rarely large, sorted integers in a narrow range.
    resembles_unix_time = (
        1e9 < low < high < 1.2 * low and (numbers % 1 == 0).all() and (np.diff(numbers) >= 0).mean() > 0.9
    )
    is_unix_time = bool(has_date_name or has_event_name or resembles_unix_time)
    for clock in ["seconds", "milliseconds"] * is_unix_time + ["spreadsheet"] * bool(is_serial):
        days = convert_to_days(np.array([low, high]), clock)
        if days[0] > 7_300 and days[1] < 25_000:  # 1990 to 2038
            return clock
    return None


def convert_to_days(numbers: FloatArray, clock: str) -> FloatArray:
    """Convert `numbers` in the time encoding `clock` to days since 1970."""
    numbers = np.where(np.isfinite(numbers), numbers, np.nan).clip(-1e15, 1e15)
    if clock == "digits":
        return _compute_days(numbers // 10_000, numbers // 100 % 100, numbers % 100)
    if clock == "years":
        return _compute_days(numbers, np.ones(len(numbers)), np.ones(len(numbers)))
    return (
        numbers - 25_569 if clock == "spreadsheet" else numbers / (86_400 if clock == "seconds" else 86_400e3)
    )


def format_date(days: float) -> str:
    """Format `days` since 1970 as in ISO 8601, without a time of midnight."""
    minutes = np.datetime64(round(days * 1440), "m")
    return str(minutes).replace("T", " ").removesuffix(" 00:00")


def convert_to_timestamps(days: FloatArray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.round(days * 86_400e3).astype("M8[ms]"))
