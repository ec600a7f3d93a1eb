"""Clauses on categories, identifiers and free text."""

from collections.abc import Iterator

import numpy as np

from askew._core.formatting import quote_text
from askew.tables.columns.category import REDACTED, CategoryColumn
from askew.tables.columns.column import ViolationCode, hash_strings
from askew.tables.columns.shape import ShapeColumn
from askew.tables.reasons.clause import (
    EMPTY,
    CellBatch,
    Clause,
    describe_missing_cell,
    find_max_unusual_count,
    format_dominant_values,
    format_frequency,
    format_typical_range,
)

MIN_PREDICTED_PROBABILITY = 0.8  # Bounds from below the prediction of a category that a reason names.


def describe_categories(column: CategoryColumn, batch: CellBatch) -> Iterator[Clause]:
    cells, common_count = batch.table[column.name], len(column.common_keys)
    keys = hash_strings(cells.folded, column.salt)[cells.codes]
    quoted = [*map(quote_text, cells.distinct_values.to_pylist())]
    common_indices = {key: index for index, key in enumerate(column.common_keys.tolist())}
    max_unusual_count = find_max_unusual_count(column.levels.counts, column.n_rows)
    probabilities = batch.expected[1, :, :common_count]
    predicted_indices = probabilities.argmax(axis=1).tolist()
    for row, (key, count) in enumerate(
        zip(keys.tolist(), column.levels.get_counts(keys).tolist(), strict=True)
    ):
        index, predicted_index = common_indices.get(key), predicted_indices[row]
        printed = EMPTY if cells.missing[row] else quoted[cells.codes[row]]
        if column.kind == "constant" and index is None:
            dominant_count = int(column.levels.get_counts(column.common_keys[:1])[0])
            yield Clause(
                printed, f"; {format_dominant_values(column, dominant_count, _format_name(column, 0))}"
            )
        elif (
            index is not None
            and 2 * count <= column.n_rows
            and (batch.is_determined[index] or batch.is_determined[predicted_index])
            and probabilities[row, predicted_index] > MIN_PREDICTED_PROBABILITY
            and probabilities[row, index] < 0.5 * count / column.n_rows
        ):
            yield Clause(printed, f"; rows like this have {_format_name(column, predicted_index)}", True)
        elif count <= max_unusual_count or batch.violation_codes[row]:
            predicates = ("is", "are") if cells.missing[row] else ()
            yield Clause(printed, f"; {format_frequency(column, count, *predicates)}")
        else:
            yield Clause(printed)


def describe_shapes(column: ShapeColumn, batch: CellBatch) -> Iterator[Clause]:
    cells = batch.table[column.name]
    typical_lengths = " to ".join(map(str, np.unique(column.typical_lengths)))
    for row, length in enumerate(column.compute_lengths(cells).tolist()):
        printed, violation_code = quote_text(cells.text[row].as_py()), batch.violation_codes[row]
        if cells.missing[row]:
            yield describe_missing_cell(column)
        elif not violation_code:
            yield Clause(printed)
        elif violation_code == ViolationCode.CHANGED_CONSTANT:
            yield Clause(printed, f"; {format_typical_range(column, 'one other identifier')}")
        elif column.kind == "id":
            yield Clause(printed, f"; a typical one is {column.format_summary()}")
        elif length > column.length_bounds[1]:
            yield Clause(f"{length:,} characters long", f"; {format_typical_range(column, typical_lengths)}")
        else:
            yield Clause(printed, ", unlike the column's other text")


def _format_name(column: CategoryColumn, index: int) -> str:
    name = column.names[index]
    return "one other identifier" if name == REDACTED else quote_text(name) if name else "no value"
