"""How one column's numbers are written: decided at fit, stored, and applied to each cell independently."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from askew._core.arrays import BoolArray, FloatArray
from askew.io.parsing.cells import Cells, ListCells
from askew.io.parsing.file_evidence import DecimalMark, FileEvidence, get_file_evidence, select_rows_by_file
from askew.io.parsing.number_parsing import NumberParser
from askew.io.parsing.unit_suffix import strip_unit_suffix

MIN_MIXED_FRACTION = 0.2  # of unlabeled rows; a second decimal mark or currency below it is an error
MAX_FRACTION_MAGNITUDE = 1.0  # a column with a larger median holds percentage points
PERCENT_DECIMALS = 12  # rounding to these makes 0.07 * 100 equal 7
_SYMBOLS = {
    "us$": "usd",
    "a$": "aud",
    "au$": "aud",
    "c$": "cad",
    "ca$": "cad",
    "krw": "₩",
    "円": "jpy",
    "元": "cny",
    "eur": "€",
    "gbp": "£",
    "inr": "₹",
    "brl": "r$",
    "pln": "zł",
    "czk": "kč",
    "kr.": "kr",
}
_SHARED_SYMBOLS = {"usd": "$", "cad": "$", "aud": "$", "jpy": "¥", "cny": "¥"} | dict.fromkeys(
    ["sek", "nok", "dkk"], "kr"
)


def _is_same_unit(first: str, second: str) -> bool:
    """Return whether two units can denote one currency: "$" matches "usd" and "cad", which differ."""
    first, second = _SYMBOLS.get(first, first), _SYMBOLS.get(second, second)
    return second in (first, _SHARED_SYMBOLS.get(first)) or first == _SHARED_SYMBOLS.get(second)


@dataclass
class NumberFormat:
    """A column's decimal mark and unit. With the defaults, every number is accepted as it is written."""

    decimal: DecimalMark = "."
    accepts_both_marks: bool = True  # if False, a cell that requires the other mark is rejected
    is_forced: bool = False  # by a type override, which only the column's own cells in a file overrule
    table_decimal: DecimalMark | None = None  # the mark that the training table's columns proved
    magnitude: float = math.nan  # the median absolute training value
    is_grouped: bool = False  # whether most training values had one thousands separator
    units: tuple[str, ...] = ()  # if any, a cell with another currency or percent sign is rejected
    is_percent: bool = False  # if True, values are percentage points, and a bare number is a fraction
    percent_divisor: float = 1.0  # 100 if values are fractions, so that "12%" is 0.12
    suffix: str = ""  # a unit of measurement that may follow each number

    def parse_cells(self, cells: Cells) -> FloatArray:
        """Return the cells' values, with NaN for each missing, non-numeric or rejected cell."""
        if cells.native_numbers is not None:
            return self._parse_values(cells) if self.is_percent else cells.native_numbers
        if (key := repr(self)) not in cells.row_cache:
            cells.row_cache = {**cells.row_cache, key: self._parse_values(cells)}
        return cells.row_cache[key]

    def _parse_values(self, cells: Cells) -> FloatArray:
        numbers = NumberParser(cells := strip_unit_suffix(cells, self.suffix))
        values = self._parse_digits(numbers)
        has_percent_sign: BoolArray | bool = False
        if numbers.literal_values is None and (self.units or self.percent_divisor != 1):
            foreign_units = [unit for unit in pc.unique(numbers.units).to_pylist() if self._is_foreign(unit)]
            values = np.where(_select_units(numbers, foreign_units), np.nan, values)
            has_percent_sign = _select_units(numbers, ["%"])
            values = _scale_rows(
                values, has_percent_sign & (self.percent_divisor != 1), 1 / self.percent_divisor
            )
        if not self.is_percent:
            return values
        is_fraction = ~np.broadcast_to(has_percent_sign, len(cells))
        if (series := cells.source_series) is not None:  # a file may have dropped the sign from "12%"
            is_fraction &= ~select_rows_by_file(series, lambda file: self._has_points(file, cells.name))
        return _scale_rows(values, is_fraction, 100)

    def describe_rejection(self, text: str) -> str:
        """Explain why the non-missing cell `text` parses to NaN. The result follows 'amount is "...", '."""
        numbers = NumberParser(ListCells("", [text], numeric=False))
        if not numbers.is_number[0]:
            return f"not a number of {self.suffix}" if self.suffix else "not a number"
        if self._is_foreign(unit := numbers.units[0].as_py()):
            return f"in {unit.upper()}; the column is in {' or '.join(self.units).upper()}"
        return f"not a number with a decimal {'point' if np.isnan(numbers.parse_strict('.')[0]) else 'comma'}"

    @staticmethod
    def has_mixed_units(numbers: NumberParser) -> bool:
        """Return whether `numbers` has two currencies, or a currency and a percent sign."""
        units = list(_count_units(numbers))
        return any(not _is_same_unit(first, second) for first in units for second in units)

    def _is_foreign(self, unit: str) -> bool:
        return bool(unit and self.units) and not any(
            _is_same_unit(unit, known_unit) for known_unit in self.units
        )

    def _parse_digits(self, numbers: NumberParser) -> FloatArray:
        """Return the values without regard to units, each by the decimal mark of its file."""
        cells, parse = (
            numbers.cells,
            numbers.parse_values if self.accepts_both_marks else numbers.parse_strict,
        )
        if cells.native_numbers is not None or (series := cells.source_series) is None:
            return parse(self.decimal)
        differs = select_rows_by_file(
            series, lambda file: self._choose_mark(file, cells.name) != self.decimal
        )
        if not differs.any():
            return parse(self.decimal)
        return np.where(differs, parse("," if self.decimal == "." else "."), parse(self.decimal))

    def _choose_mark(self, file: FileEvidence, name: str) -> DecimalMark:
        """Return the decimal mark of column `name` in `file`."""
        column = file.get_column(name)
        if (mark := column.marks.find_proven_mark()) or self.is_forced:
            return mark or self.decimal
        if file.decimal:
            return self.decimal if file.decimal == self.table_decimal else file.decimal
        if (mark := column.ambiguous_mark) and column.marks.ambiguous >= column.marks.total / 2:
            if self._is_closer(column.magnitude, 1000 * column.magnitude):
                return mark
            if self.is_grouped and self._is_closer(1000 * column.magnitude, column.magnitude):
                return "," if mark == "." else "."
        return column.marks.find_likely_mark() or self.decimal

    def _has_points(self, file: FileEvidence, name: str) -> bool:
        """Return whether unitless numbers of column `name` in `file` are percentage points, not fractions."""
        column = file.get_column(name)
        return not column.has_percent_signs and self._is_closer(column.magnitude, 100 * column.magnitude)

    def _is_closer(self, first: float, second: float) -> bool:
        """Return whether `first` is closer than `second` to `magnitude`, by ratio. False for NaN."""
        return abs(math.log(first / self.magnitude)) < abs(math.log(second / self.magnitude))


def _select_units(numbers: NumberParser, units: list[str]) -> BoolArray:
    is_selected = pc.is_in(numbers.units, pa.array(units, pa.large_string()))
    return np.asarray(is_selected)[numbers.cells.codes]


def _scale_rows(values: FloatArray, rows: BoolArray, factor: float) -> FloatArray:
    """Return `values`, with those in the mask `rows` multiplied by `factor`."""
    with np.errstate(over="ignore"):
        scaled = values * factor
        return np.where(rows, np.where(np.abs(scaled) < 1e3, scaled.round(PERCENT_DECIMALS), scaled), values)


def _compute_magnitude(values: FloatArray) -> float:
    sample = np.abs(values[:: len(values) // 1_000 + 1])
    sample = np.sort(sample[(sample > 1e-100) & (sample < 1e100)])
    return float(sample[len(sample) // 2]) if len(sample) else math.nan


def _infer_decimal_magnitude(cells: Cells) -> float:
    """Return the column's magnitude if its files show that numbers such as 5,496 are decimals, or else NaN.

    They are if another file has 5.095, or if the delimiter is a semicolon, which decimal commas require.
    """
    files = [] if cells.source_series is None else get_file_evidence(cells.source_series).values()
    columns = [(file.get_column(cells.name), file.delimiter) for file in files]
    ambiguous = [pair for pair in columns if pair[0].ambiguous_mark and pair[0].marks.ambiguous]
    marks = {column.ambiguous_mark for column, _ in ambiguous}
    if any(column.marks.ambiguous < 0.8 * column.marks.total for column, _ in ambiguous) or not (
        len(marks) == 2 or any(pair[0].ambiguous_mark == "," and pair[1] == ";" for pair in ambiguous)
    ):
        return math.nan
    return _compute_magnitude(np.array([column.magnitude for column, _ in ambiguous]))


def _count_units(numbers: NumberParser) -> Counter[str]:
    units = pc.unique(numbers.units).to_pylist() if numbers.literal_values is None else []
    return +Counter({unit: int(_select_units(numbers, [unit]).sum()) for unit in units if unit})


def learn_number_format(
    numbers: NumberParser,
    table_decimal: DecimalMark | None,
    is_clean: bool,
    forced_decimal: DecimalMark | None = None,
) -> NumberFormat:
    """Decide how a training column is parsed. `table_decimal` is the mark that its table's columns prove."""
    cells, counts = numbers.cells, numbers.mark_counts
    number_format = NumberFormat(
        forced_decimal or numbers.infer_decimal_mark(table_decimal),
        accepts_both_marks=False,
        is_forced=forced_decimal is not None,
        table_decimal=table_decimal,
        magnitude=_infer_decimal_magnitude(cells),
    )
    values = number_format._parse_digits(numbers)
    if counts.total and cells.source_series is not None and not number_format.is_forced:
        # Store the mark that most rows were parsed with, for later rows that come without a file.
        is_comma = select_rows_by_file(
            cells.source_series, lambda file: number_format._choose_mark(file, cells.name) == ","
        )
        number_format.decimal = "," if is_comma.mean() > 0.5 else "."
    row_count = len(cells)
    if numbers.literal_values is None:
        row_count = int(cells.counts[numbers.is_number].sum())
        rejected_count = row_count - np.count_nonzero(~np.isnan(values))
        number_format.accepts_both_marks = bool(rejected_count >= max(MIN_MIXED_FRACTION * row_count, 3))
    magnitude = _compute_magnitude(values)
    unit_counts = _count_units(numbers)
    min_count = 2 if is_clean else MIN_MIXED_FRACTION * row_count
    has_units = unit_counts.total() > row_count / 2
    is_percent = unit_counts["%"] > row_count / 2
    accepted_units = [
        unit
        for index, (unit, count) in enumerate(unit_counts.most_common())
        if has_units and (index == 0 or count >= min_count)
    ]
    return replace(
        number_format,
        magnitude=magnitude,
        is_grouped=magnitude >= 1000 and counts.ambiguous > counts.total / 2,
        units=tuple(accepted_units),
        is_percent=is_percent,
        percent_divisor=1.0 if is_percent or magnitude > MAX_FRACTION_MAGNITUDE else 100.0,
    )
