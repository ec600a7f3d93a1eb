"""Detection of a series: a time and an entity that identify each row, at regular intervals."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from askew._core.arguments import format_argument
from askew._core.arrays import FloatArray, IndexArray
from askew._core.errors import AskewError
from askew.io.readers.header import require_column
from askew.tables.columns import Encoder
from askew.tables.columns.column import Column, Table
from askew.tables.columns.number import NumberColumn
from askew.timeseries.layout import (
    Layout,
    Observations,
    combine_codes,
    list_channel_names,
    list_time_layouts,
    read_entities,
)

MAX_ENTITY_COLUMNS = 3
MIN_UNIQUE_FRACTION = 0.95  # Of the rows, that entity and time must identify.
MIN_REGULAR_FRACTION = 0.6  # Of the intervals, that must be within STEP_TOLERANCE of their median.
STEP_TOLERANCE = 0.25
MIN_ROWS_PER_ENTITY = 20  # With fewer on average, a table is not taken for a series unasked.
MIN_SERIAL_Z = 5.0  # Bounds from below the significance of the autocorrelation that marks a series.
MIN_RISING_FRACTION = 0.97  # Of the changes of a cumulative total.
MIN_ONES_FRACTION = 0.02  # Of a count without zeros, if its absent rows are to mean zero.


def propose_layout(
    encoder: Encoder, sample: pd.DataFrame | Table, sampled_fraction: float, time: str, entity: Sequence[str]
) -> Layout | None:
    """Return the roles of the columns, from a uniform `sample`. With time="auto", None is no series."""
    table, readers = encoder.select_cells(sample), {column.name: column for column in encoder.columns}
    entity_names = [require_column(name, encoder.names) for name in entity]
    for name in set(entity_names) - set(readers):
        raise AskewError(f"{name!r} is an entity column, so {format_argument('ignore')} cannot include it.")
    is_required = time != "auto" or bool(entity)
    layouts = list_time_layouts(encoder, table, time)
    if is_required and not layouts:
        raise AskewError(f"No column holds dates; name the time column with {format_argument('time')}.")
    proposals = []
    for layout in layouts:
        times = layout.read_times(readers, table)[1]
        max_entity_count = len(times) / sampled_fraction / (2 if is_required else MIN_ROWS_PER_ENTITY)
        candidates = [column for name, column in readers.items() if name not in layout.time_names]
        layout.entity_names = entity_names or _find_entity_names(candidates, table, times, max_entity_count)
        layout.channel_names = list_channel_names(encoder, layout)
        codes = np.broadcast_to(read_entities([table[name] for name in layout.entity_names])[0], len(times))
        intervals = _sort_rows(codes, times)[1]
        is_series = bool(layout.channel_names) and _is_regular(intervals, len(times), sampled_fraction)
        if is_series or is_required:
            proposals.append((not is_series, layout))
    if not proposals:
        return None
    if not (layout := min(proposals, key=lambda proposal: proposal[0])[1]).channel_names:
        raise AskewError(
            f"The table has no column of numbers to follow over {layout.time_name!r}; add one, "
            f"or leave out {format_argument('time')}."
        )
    return layout


def _find_entity_names(
    columns: list[Column], table: Table, times: FloatArray, max_entity_count: float
) -> list[str]:
    """Return the fewest columns that identify a row together with its time, or none if no columns do."""
    is_timed = np.isfinite(times)
    keys, entities = pd.factorize(times[is_timed])[0], np.zeros(is_timed.sum(), np.intp)
    if len(keys) == 0 or keys.max() + 1 >= MIN_UNIQUE_FRACTION * len(keys):
        return []
    # Of equally good columns, a name reads better than a code, and a number is more likely a channel.
    ranks = {"category": 0, "text": 1, "id": 2, "boolean": 3, "number": 4}
    candidates = {
        column.name: codes
        for column in sorted((c for c in columns if c.kind in ranks), key=lambda c: ranks[c.kind])
        if not (isinstance(column, NumberColumn) and (column.parse_values(table) % 1 > 0).any())
        and (codes := table[column.name].codes[is_timed].astype(np.intp)).max() < max_entity_count
        and (not isinstance(column, NumberColumn) or _is_balanced(codes))
    }
    names: list[str] = []
    while candidates and len(names) < MAX_ENTITY_COLUMNS:
        counts = {name: combine_codes(keys, codes).max() + 1 for name, codes in candidates.items()}
        names.append(max(counts, key=counts.__getitem__))
        codes = candidates.pop(names[-1])
        keys, entities = combine_codes(keys, codes), combine_codes(entities, codes)
        if entities.max() >= max_entity_count:
            break
        # A second column may still split a few entities, so one must leave almost no repeats.
        if keys.max() + 1 >= MIN_UNIQUE_FRACTION * len(keys) and not any(
            len(keys) - combine_codes(keys, other).max() - 1 < (len(keys) - keys.max() - 1 - 10) / 10
            and combine_codes(entities, other).max() < min(max_entity_count, 1.5 * entities.max())
            for other in candidates.values()
        ):
            return names
    return (
        names
        if keys.max() + 1 >= MIN_UNIQUE_FRACTION * len(keys) and entities.max() < max_entity_count
        else []
    )


def _is_balanced(codes: IndexArray) -> bool:
    """Return whether the values are about equally frequent, as store numbers are and measurements are not."""
    counts = np.bincount(codes)
    return bool(np.quantile(counts, 0.25) >= 0.5 * np.quantile(counts, 0.9))


def _sort_rows(codes: IndexArray, times: FloatArray) -> tuple[IndexArray, FloatArray]:
    """Return the order by entity and time, and the intervals in that order: NaN between entities."""
    order = np.lexsort((times, codes))
    intervals = np.diff(times[order])
    intervals[np.diff(codes[order]) != 0] = np.nan
    return order, intervals


def _estimate_step(intervals: FloatArray) -> float:
    """Return the interval of which most others are multiples, or else the median one."""
    if not len(positive := intervals[intervals > 0]):
        return 1.0
    positive = positive[:: len(positive) // 100_000 + 1]
    short, median = np.quantile(positive, [0.1, 0.5], method="lower")
    is_multiple = np.abs(positive / short - np.rint(positive / short)) < 0.01
    return float(short if is_multiple.mean() > 0.9 else median)


def _is_regular(intervals: FloatArray, row_count: int, sampled_fraction: float = 1.0) -> bool:
    """Return whether rows rarely share a time, and are mostly one step apart."""
    positive = intervals[intervals > 0]
    if len(positive) < 0.9 * row_count * min(1, 2 * sampled_fraction) * (1 - 1 / MIN_ROWS_PER_ENTITY):
        return False
    # In a sample, the next row of the table is present only with the probability `sampled_fraction`.
    step = np.quantile(positive, MIN_REGULAR_FRACTION * sampled_fraction / 2, method="lower")
    is_single_step = np.abs(positive / step - 1) <= STEP_TOLERANCE
    return bool(
        len(positive) >= MIN_ROWS_PER_ENTITY - 1
        and (intervals == 0).mean() <= 1 - MIN_UNIQUE_FRACTION
        and is_single_step.mean() >= MIN_REGULAR_FRACTION * sampled_fraction
    )


def complete_layout(
    layout: Layout, encoder: Encoder, observations: Observations, is_required: bool
) -> Layout | None:
    """Add the step and the kinds of channels, from every row. Unless `is_required`, None is no series."""
    order, intervals = _sort_rows(observations.entity_codes, observations.instants)
    if not is_required and not _is_regular(intervals, len(order)):
        return None
    step, kinds = _estimate_step(intervals), {column.name: column.kind for column in encoder.columns}
    has_absent_rows = (intervals > 1.5 * step).mean() > MIN_ONES_FRACTION
    counter_names, zero_filled_names, has_memory = [], [], False
    for name, column in zip(layout.channel_names, observations.values, strict=True):
        values = column[order]
        changes = np.diff(values)[intervals > 0]
        rise_count, fall_count = (changes > 0).sum(), (changes < 0).sum()
        is_rising = rise_count >= MIN_RISING_FRACTION * (rise_count + fall_count)
        if (is_rising and rise_count > max(MIN_ROWS_PER_ENTITY, len(changes) / 4)) or (
            kinds[name] == "counter" and rise_count > 5 * fall_count
        ):
            counter_names.append(name)
        elif has_absent_rows and _is_positive_count(values):
            zero_filled_names.append(name)
        has_memory = has_memory or is_required or _is_autocorrelated(values)
    if not has_memory and _has_row_attributes(layout, encoder):
        return None
    return replace(layout, step=step, counter_names=counter_names, zero_filled_names=zero_filled_names)


def _is_positive_count(values: FloatArray) -> bool:
    values = values[~np.isnan(values)]
    return (
        bool(len(values) and values.min() == 1 and (values == 1).mean() > MIN_ONES_FRACTION)
        and not (values % 1).any()
    )


def _is_autocorrelated(values: FloatArray) -> bool:
    """Return whether successive values are on the same side of the median more often than by chance."""
    if len(values := values[~np.isnan(values)]) < 2:
        return False
    signs = np.sign(values - np.median(values))
    signs -= signs.mean()
    return bool(signs[1:] @ signs[:-1] > max(MIN_SERIAL_Z / np.sqrt(len(signs)), 0.1) * (signs @ signs))


def _has_row_attributes(layout: Layout, encoder: Encoder) -> bool:
    """Return whether a column names or classifies single rows, as in transactions at regular times."""
    return any(
        column.kind in ("id", "text", "category") and not layout.is_key(column.name)
        for column in encoder.columns
    )
