"""A summary of each column's training distribution, for drift detection and plots."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from askew._core.arrays import BoolArray, FloatArray, IntArray
from askew._core.formatting import format_interval, format_number, format_percentage, quote_text
from askew._core.pipeline import ColumnChange
from askew.tables.columns.category import CategoryColumn
from askew.tables.columns.column import Column, Table, ViolationCode
from askew.tables.columns.duration import DurationColumn
from askew.tables.columns.encoder import Encoder
from askew.tables.columns.number import NumberColumn

KNOT_COUNT = 33  # quantiles stored for each numeric column
KNOT_FRACTIONS = np.linspace(0, 1, KNOT_COUNT)
CENTRAL_KNOT = 4  # From either end. The range between these knots holds three quarters of the values.
MIN_DENSE_FRACTION = 0.75  # Bounds from below the nonzero cells, for that range to hold most of the rows.
MIN_SCALED_VALUES = 30  # Bounds from below the values from which a change of unit is inferred.
MAX_EXPONENT_ERROR = 0.06  # Bounds the distance of their medians' ratio from a power of ten, in log10.
MAX_SCALED_DISTANCE = 0.15  # Bounds their distance from the training values, once that factor is removed.
INTERPOLATED_COUNT = 40  # The values that stand for those between two knots, in a plot.


class Distribution(NamedTuple):
    """An approximation of a column's training values."""

    values: FloatArray
    counts: FloatArray  # The rows that each value stands for.
    low: float  # With `high`, a range that leaves out only the values that are far from the others.
    high: float


class Profile:
    """Fractions of missing cells, violations, zeros and common categories; quantiles of nonzero numbers.

    Zeros are counted separately since a change of unit does not affect them, and in a sparse column they
    would mask it.
    """

    def __init__(self, encoder: Encoder, table: Table) -> None:
        self.n_rows, quantile_counts = len(next(iter(table.values()))), []
        counts = [np.count_nonzero(mask) for _, _, mask, _ in _iter_indicators(encoder, table, training=True)]
        self.fractions = np.array(counts) / self.n_rows
        for _, values in _iter_nonzero_values(encoder, table):
            knots = _select_knots(values) if len(values) else np.zeros(KNOT_COUNT)
            quantile_counts.append([knots, *_count_up_to_knots(values, knots)])
        self.quantile_counts = np.array(quantile_counts, np.float64).reshape(-1, 3, KNOT_COUNT)

    def iter_changes(
        self, encoder: Encoder, table: Table, is_subgroup: bool = False
    ) -> Iterator[ColumnChange]:
        """Compare `table` with this profile: of the other rows if `is_subgroup`, else of past rows."""
        baseline_label, row_count = "others" if is_subgroup else "was", len(next(iter(table.values())))
        for baseline_fraction, (column, label, mask, is_secondary) in zip(
            self.fractions, _iter_indicators(encoder, table, False), strict=True
        ):
            fraction = float(mask.mean())
            if is_subgroup and fraction < baseline_fraction and label in ("0", "empty"):
                label, fraction, baseline_fraction = f"not {label}", 1 - fraction, 1 - baseline_fraction
            yield ColumnChange(
                column.name,
                abs(fraction - baseline_fraction),
                (self.n_rows, row_count),
                f"{column.name} is {label} in {format_percentage(fraction)} of rows "
                f"({baseline_label} {format_percentage(baseline_fraction)})",
                is_secondary,
                fraction,
            )
        for knot_counts, (column, values) in zip(
            self.quantile_counts, _iter_nonzero_values(encoder, table), strict=True
        ):
            if not (size := int(knot_counts[2, -1])) or not len(values):
                continue
            distance = _compute_distance(knot_counts, values)
            if is_subgroup:  # A trait counts for the rows that have it. A few values describe no group.
                distance *= min(len(values) / row_count, size / self.n_rows)
            is_sparse = min(len(values) / row_count, size / self.n_rows) < MIN_DENSE_FRACTION
            knots = knot_counts[0]
            description = (
                f"{column.name}{', where it is not 0 or empty,' * is_sparse} is mostly "
                f"{_format_central_range(column, _select_knots(values))} "
                f"({baseline_label} {_format_central_range(column, knots)}"
                f"{'' if is_subgroup else _describe_factor(knot_counts, values)})"
            )
            yield ColumnChange(column.name, distance, (size, len(values)), description)

    def estimate_distributions(self, encoder: Encoder, table: Table) -> dict[str, Distribution]:
        """Return the distribution of each profiled numeric column. `table` is any rows that it can read."""
        indicators = zip(self.fractions, _iter_indicators(encoder, table, False), strict=True)
        zero_counts = {
            column.name: fraction * self.n_rows
            for fraction, (column, label, _, _) in indicators
            if label in ("0", "no")
        }
        columns = (column for column, _ in _iter_nonzero_values(encoder, table))
        return {
            column.name: _interpolate_knots(
                knot_counts, zero_counts.get(column.name, 0), column.range.decimals
            )
            for column, knot_counts in zip(columns, self.quantile_counts, strict=True)
        }


def _interpolate_knots(knot_counts: FloatArray, zero_count: float, decimals: int | None) -> Distribution:
    (knots, counts_below, counts_up_to), half_length = (
        knot_counts,
        knot_counts[0, -2] / 2 - knot_counts[0, 1] / 2,
    )
    low, high = max(knots[0], knots[1] - half_length), min(knots[-1], knots[-2] + half_length)
    if zero_count > knot_counts[2, -1] / KNOT_COUNT:
        low, high = min(low, 0), max(high, 0)
    is_first = np.r_[True, knots[1:] > knots[:-1]]
    knots, counts_below, counts_up_to = knot_counts[:, is_first]
    with np.errstate(over="ignore", invalid="ignore"):
        between = np.linspace(knots[:-1], knots[1:], INTERPOLATED_COUNT + 2)[1:-1].T.ravel()
        between = between if decimals is None else between.round(decimals)
    between_counts = (counts_below[1:] - counts_up_to[:-1]).clip(0) / INTERPOLATED_COUNT
    counts = np.r_[zero_count, counts_up_to - counts_below, between_counts.repeat(INTERPOLATED_COUNT)]
    return Distribution(np.r_[0, knots, between], counts, float(low), float(high))


def _iter_indicators(
    encoder: Encoder, table: Table, training: bool
) -> Iterator[tuple[Column, str, BoolArray, bool]]:
    """Yield a column, a label, a row mask and `is_secondary` for each monitored fraction, in stored order."""
    features, violation_codes, _ = encoder.encode_table(table, training)
    for index, column in enumerate(encoder.columns):
        yield column, "empty", table[column.name].missing, False
        yield (
            column,
            "obviously odd",
            (violation_codes[:, index] > 0) & (violation_codes[:, index] != ViolationCode.MISSING),
            True,
        )
        if isinstance(column, NumberColumn) and column.kind != "counter":
            yield column, "no" if column.is_boolean else "0", column.parse_values(table) == 0, False
        elif isinstance(column, CategoryColumn):
            common = features[:, encoder.groups == index][:, : len(column.names)] > 0
            for name, mask in zip(column.names, common.T, strict=True):
                yield column, quote_text(name) if name else "empty", mask, False
            yield column, "a rare or new value", common.sum(axis=1) == 0, False


def _iter_nonzero_values(
    encoder: Encoder, table: Table
) -> Iterator[tuple[NumberColumn | DurationColumn, FloatArray]]:
    for column in encoder.columns:
        if isinstance(column, NumberColumn | DurationColumn) and column.kind != "counter":
            values = column.parse_values(table)
            yield column, np.sort(values[np.isfinite(values) & (values != 0)])


def _count_up_to_knots(sorted_values: FloatArray, knots: FloatArray) -> IntArray:
    """Count the values below each knot, and those up to it. Rounding to float32 changes no count."""
    with np.errstate(over="ignore"):
        margin = np.minimum(1e-6 * np.abs(knots), 1e-3 * (knots[-1] / 2 - knots[0] / 2) or np.inf)
        return np.array(
            [sorted_values.searchsorted(knots - margin), sorted_values.searchsorted(knots + margin, "right")]
        )


def _select_knots(sorted_values: FloatArray) -> FloatArray:
    return sorted_values[np.rint(KNOT_FRACTIONS * (len(sorted_values) - 1)).astype(np.intp)]


def _compute_distance(knot_counts: FloatArray, sorted_values: FloatArray) -> float:
    """Return the Kolmogorov-Smirnov statistic at the knots, between a profiled column and `sorted_values`."""
    fractions = _count_up_to_knots(sorted_values, knot_counts[0]) / len(sorted_values)
    return float(np.abs(fractions - knot_counts[1:] / knot_counts[2, -1]).max())


def _format_central_range(column: NumberColumn | DurationColumn, knots: FloatArray) -> str:
    low, high = knots[[CENTRAL_KNOT, -1 - CENTRAL_KNOT]].tolist()
    if isinstance(column, DurationColumn):
        return column.range.format_interval(low, high)
    return format_interval(low, high, 0 if low.is_integer() and high.is_integer() else None)


def _describe_factor(knot_counts: FloatArray, sorted_values: FloatArray) -> str:
    """Name the power of ten by which `sorted_values` differ from a profiled column, if that is all."""
    with np.errstate(all="ignore"):
        exponent = np.log10(sorted_values[len(sorted_values) // 2] / knot_counts[0, KNOT_COUNT // 2])
        factor = 10 ** np.rint(exponent)
        is_scaled = (
            min(len(sorted_values), knot_counts[2, -1]) >= MIN_SCALED_VALUES
            and factor != 1
            and abs(exponent - np.rint(exponent)) < MAX_EXPONENT_ERROR
            and _compute_distance(knot_counts, sorted_values / factor) < MAX_SCALED_DISTANCE
        )
    return f"; about {format_number(factor, 1)} times that, as if in another unit" if is_scaled else ""
