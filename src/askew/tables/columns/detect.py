"""Detection of each column's kind from its values. Its name breaks ties, and a declared type overrides."""

import re

import numpy as np
import pyarrow.compute as pc

from askew._core.arguments import format_argument
from askew._core.arrays import FloatArray
from askew._core.errors import AskewError, emit_warning
from askew._core.threads import map_columns
from askew.io.parsing.booleans import parse_booleans
from askew.io.parsing.cells import Cells, match_regex
from askew.io.parsing.clock import detect_clock_kind
from askew.io.parsing.date_parsing import DateParser, compute_date_fraction, detect_time_encoding
from askew.io.parsing.file_evidence import DateOrder, DecimalMark
from askew.io.parsing.number_format import NumberFormat, learn_number_format
from askew.io.parsing.number_parsing import NumberParser, infer_table_decimal
from askew.io.parsing.unit_suffix import find_unit_suffix, strip_unit_suffix
from askew.tables.columns import names
from askew.tables.columns.category import CategoryColumn
from askew.tables.columns.column import Column, Table
from askew.tables.columns.counter_conversion import convert_counters
from askew.tables.columns.date import DateColumn
from askew.tables.columns.duration import DurationColumn
from askew.tables.columns.identifiers import (
    MAX_CATEGORY_CODES,
    classify_integers,
    has_identifier_name,
    is_sequence,
    is_text_identifier,
)
from askew.tables.columns.number import NumberColumn, select_finite
from askew.tables.columns.shape import ShapeColumn
from askew.tables.columns.time_of_day import TimeOfDayColumn

TYPES = [
    *("number", "number-comma", "counter", "category", "boolean"),
    *("date", "date-dmy", "date-mdy", "time", "duration", "id", "text"),
]
MIN_PARSED_FRACTION = 0.7  # a column holds numbers, or dates, if this fraction of its cells parse
MAX_CATEGORIES = 200

_CODE_PATTERN = r"^0\d+$|^\d{17,}$"  # leading zeros, or more digits than a float holds
# A number, perhaps with a bound or a unit. Arrow takes milliseconds to compile its class of letters.
_QUANTITY = re.compile(r"[<>~≤≥]?=? ?[+-]?[0-9][0-9.,]*( ?([^\W\d_]|[°/]){1,8})?")


def _detect_text_kind(cells: Cells, normalized_name: str) -> str:
    present = cells.folded.filter(~cells.blank)
    distinct_count, row_count = len(pc.unique(present)), int(cells.counts[~cells.blank].sum())
    space_count = pc.count_substring(present, " ").to_numpy().mean()
    is_coded = match_regex(present, r"^\S*[\d@]\S*$|^[\d\s()+./-]+$").mean() > 0.7
    has_many_values = distinct_count > MAX_CATEGORY_CODES
    is_unique = distinct_count > 0.5 * row_count and (has_many_values or distinct_count == row_count)
    if space_count >= 3 and not is_coded and (has_many_values or is_unique or space_count >= 5):
        return "text"
    is_named_id = names.IDENTIFIER_NAME.search(normalized_name)
    if (
        is_unique
        or distinct_count > MAX_CATEGORIES
        or (has_many_values and is_named_id)
        or (is_coded and distinct_count > 50)
    ):
        return "id" if is_coded or (is_named_id and space_count < 1) else "text"
    return "id" if is_text_identifier(cells, normalized_name) else "category"


def _detect_number_kind(cells: Cells, values: FloatArray, normalized_name: str) -> str:
    if (
        cells.native_numbers is None
        and cells.compute_fraction(match_regex(cells.folded, _CODE_PATTERN)) > 0.05
    ):
        return _detect_text_kind(cells, normalized_name)
    if not len(values := select_finite(values)):
        return "number"
    if not names.PERSONAL_IDENTIFIER_NAME.search(normalized_name) and detect_time_encoding(
        values, normalized_name
    ):
        return "date"
    return classify_integers(values, normalized_name) or (
        "sequence" if is_sequence(values, normalized_name) else "number"
    )


def _sample_cells(cells: Cells) -> Cells:
    """Return a few hundred evenly spaced non-missing cells, which suffice to exclude a kind."""
    if cells.native_numbers is not None or len(cells) < 2_000:
        return cells
    present = np.flatnonzero(~cells.missing)
    return cells.take(present[:: len(present) // 300 + 1])


def _warn_of_unexamined_numbers(columns: list[Column], samples: Table) -> None:
    """Warn of `columns` that hold numbers, have no identifier's name, and are checked by shape alone."""
    unexamined = []
    for column in columns:
        normalized_name, sample = names.normalize_name(column.name), samples[column.name]
        if not has_identifier_name(normalized_name):
            sample = sample.take(slice(300))
            is_quantity = np.fromiter(map(_QUANTITY.fullmatch, sample.folded.to_pylist()), bool)
            if sample.compute_fraction(is_quantity & ~match_regex(sample.folded, _CODE_PATTERN)) > 0.25:
                unexamined.append(column.name)
    if unexamined:
        emit_warning(
            f"The numbers in {', '.join(map(repr, unexamined[:8]))}{', ...' * (len(unexamined) > 8)} "
            "are read as identifiers or text, so only their shape is checked; "
            f"to examine their values, pass {format_argument('types', {unexamined[0]: 'number'})}."
        )


def _fit_reference_columns[C: (DateColumn, TimeOfDayColumn)](
    columns: list[C], table: Table, is_clean: bool
) -> None:
    """Relate each of `columns` to an earlier one that it follows closely, if there is one."""
    for index, column in enumerate(columns):
        column.fit_reference_column(columns[:index], table, is_clean)


def learn_columns(table: Table, types: dict[str, str], is_clean: bool) -> list[Column]:
    """Decide how each column of `table` is read. `types` maps column names to declared kinds."""
    samples = {name: _sample_cells(cells) for name, cells in table.items()}
    suffixes = {name: find_unit_suffix(cells) for name, cells in samples.items()}
    numbers = {
        name: NumberParser(strip_unit_suffix(cells, suffixes[name]))
        for name, cells in table.items()
        if cells.kind != "M"
        and (
            name in types
            or suffixes[name]
            or NumberParser(samples[name]).parsed_fraction > MIN_PARSED_FRACTION / 2
        )
    }
    numeric = {name for name, parser in numbers.items() if parser.parsed_fraction >= MIN_PARSED_FRACTION}
    decimal = infer_table_decimal(list(numbers.values()))
    dates = {
        name: DateParser(cells)
        for name, cells in table.items()
        if name not in numeric
        and (name in types or compute_date_fraction(samples[name]) > MIN_PARSED_FRACTION / 2)
    }
    orders = {
        parser.proven_order
        for parser in dates.values()
        if parser.proven_order and parser.parsed_fraction >= MIN_PARSED_FRACTION
    }
    exempt, parsed = set(types), dict[str, FloatArray]()
    alternatives = dict[str, NumberColumn]()  # for identifiers that may turn out to be cumulative totals

    def detect_kind(name: str, values: FloatArray, normalized_name: str) -> str:
        cells = table[name]
        if cells.missing.all():
            return "category"
        if clock_kind := detect_clock_kind(samples[name], normalized_name):
            return clock_kind
        if name in numeric:
            return "boolean" if cells.kind == "b" else _detect_number_kind(cells, values, normalized_name)
        if name in dates and dates[name].parsed_fraction >= MIN_PARSED_FRACTION:
            return "date"
        return (
            "boolean"
            if cells.compute_fraction(~np.isnan(parse_booleans(cells))) >= 0.95
            else _detect_text_kind(cells, normalized_name)
        )

    def learn_column(name: str) -> Column:
        cells, normalized_name, declared = table[name], names.normalize_name(name), types.get(name)
        values: FloatArray = np.zeros(0)
        number_format = NumberFormat()
        if name in numbers:
            forced_decimal: DecimalMark | None = "," if declared == "number-comma" else None
            number_format = learn_number_format(numbers[name], decimal, is_clean, forced_decimal)
            number_format.suffix = suffixes[name]
        if name in numeric:
            values = parsed[name] = number_format.parse_cells(cells)
        kind = declared or detect_kind(name, values, normalized_name)
        column: Column
        if kind.startswith("date"):
            values = select_finite(values)
            clock = (
                detect_time_encoding(values, f"date {normalized_name}" if declared else normalized_name)
                if len(values)
                else None
            )
            order: DateOrder | None = "dmy" if kind == "date-dmy" else "mdy" if kind == "date-mdy" else None
            if name in dates and not order:
                order = dates[name].resolve_order(next(iter(orders)) if len(orders) == 1 else None)
            column = DateColumn(cells, is_clean, order, clock)
        elif kind == "time":
            column = TimeOfDayColumn(cells, is_clean)
        elif kind == "duration":
            column = DurationColumn(cells, is_clean)
        elif kind in ("sequence", "id", "text"):
            column = ShapeColumn(cells, is_clean, "text" if kind == "text" else "id")
            if kind == "sequence":
                exempt.add(name)
            if (
                name in numeric
                and not declared
                and (kind == "sequence" or not has_identifier_name(normalized_name))
            ):
                alternatives[name] = NumberColumn(cells, is_clean, number_format)
        elif kind == "category":
            column = CategoryColumn(cells, is_clean, len(table))
        else:
            column = NumberColumn(cells, is_clean, number_format, is_boolean=kind == "boolean")
            if declared and kind != "boolean":
                column.declare_number()
        if declared in ("category", "boolean"):  # not "constant"
            column.kind = declared
        if (
            declared
            and isinstance(column, NumberColumn | DateColumn | TimeOfDayColumn | DurationColumn)
            and np.isnan(column.parse_values(table)).all()
        ):
            raise AskewError(
                f"No cell of column {name!r} can be read as a {kind}; "
                f"change {format_argument('types', {name: kind})}."
            )
        return column

    columns = map_columns(learn_column, table, len(next(iter(table.values()))))
    _fit_reference_columns([c for c in columns if isinstance(c, DateColumn)], table, is_clean)
    _fit_reference_columns([c for c in columns if isinstance(c, TimeOfDayColumn)], table, is_clean)
    columns = convert_counters(columns, alternatives, table, parsed, types, is_clean)
    _warn_of_unexamined_numbers(
        [c for c in columns if c.kind in ("id", "text") and c.name not in exempt], samples
    )
    return columns
