"""Numeric, boolean and constant columns."""

import math
from typing import cast

import numpy as np

from askew._core.arrays import BoolArray, FloatArray, IntArray
from askew._core.formatting import format_interval, format_number
from askew._numeric.kernels.decimals import count_decimals
from askew._numeric.tails import interpolate_quantiles
from askew.io.parsing.booleans import parse_booleans
from askew.io.parsing.cells import Cells
from askew.io.parsing.number_format import NumberFormat
from askew.tables.columns.column import (
    Column,
    EncodedColumn,
    Table,
    Violation,
    ViolationCode,
    generate_salt,
    hash_strings,
)
from askew.tables.columns.rarity import MAX_VIOLATION_FRACTION, ValueCounts, compute_bounds, is_rare

MAX_OTHER_VALUES = 12  # distinct values besides the dominant ones, in a constant or a flag
MIN_ZERO_CONSTANT_ROWS = 100  # unlabeled rows needed to tell a constant 0 from a sparse amount
MAX_COUNT_DROP = 20  # maximum factor by which the twos of a count fall short of a geometric decline
MIN_REMAINING_FRACTION = 0.55  # of the values, so that the middle 95% of the remaining ones is still "most"
MAX_DECIMALS = 6  # a column with more is treated as not rounded


def select_finite(values: FloatArray) -> FloatArray:
    """Return `values` without NaN and infinities. It is a copy only if there are some."""
    return values if (is_finite := np.isfinite(values)).all() else values[is_finite]


def compute_interdecile_range(values: FloatArray) -> float:
    """Return the distance between the 10th and 90th percentiles, or infinity for under 20 finite values."""
    values = select_finite(values)
    return float(np.ptp(interpolate_quantiles(np.sort(values), 0.1, 0.9))) if len(values) >= 20 else np.inf


def _find_dominant_values(
    sorted_values: FloatArray, is_clean: bool
) -> tuple[ValueCounts | None, list[float]]:
    """Return the value counts and the dominant values, if one or two values fill the column."""
    max_other_count = max(0.015 * len(sorted_values), 3)
    if np.count_nonzero(sorted_values[1:] != sorted_values[:-1]) > max_other_count + 1:
        return None, []
    levels = ValueCounts(sorted_values, is_clean)
    is_common = levels.counts > max(levels.max_rare_count, 1)
    other_counts = levels.counts[~is_common]
    # Many different values beside zero, or many that repeat, are the tail of a sparse quantity.
    if len(other_counts) > MAX_OTHER_VALUES and (0 in levels.keys[is_common] or other_counts.mean() >= 2):
        return None, []
    if len(other_counts) and 0 in levels.keys[is_common] and _is_sparse_quantity(levels, is_common, is_clean):
        return None, []
    has_dominant_values = 0 < is_common.sum() <= 2 and other_counts.sum() <= max_other_count
    return (
        (levels, levels.keys[is_common].tolist()) if levels.is_closed and has_dominant_values else (None, [])
    )


def _is_sparse_quantity(levels: ValueCounts, is_common: BoolArray, is_clean: bool) -> bool:
    """Return whether the uncommon values beside zero are expected of an amount or a count."""
    if is_common.sum() == 1:
        return not is_clean and bool(levels.counts.sum() < MIN_ZERO_CONSTANT_ROWS)
    # Counts of 0, 1 and 2 decline about geometrically; in a flag with a stray 2 they drop off.
    return levels.keys[:3].tolist() == [0, 1, 2] and bool(
        MAX_COUNT_DROP * levels.counts[2] >= levels.counts[1] ** 2 / levels.counts[0]
    )


def _is_bounded_by_zero(sorted_values: FloatArray, median: float, is_clean: bool) -> bool:
    """Return whether values concentrate just above zero. Otherwise a negative is an outlier anyway."""
    negatives, others = sorted_values[: (count := int(sorted_values.searchsorted(0)))], sorted_values[count:]
    return bool(
        is_rare(count, len(sorted_values), is_clean)
        and others.searchsorted(median / 4, "right") >= max(0.05 * len(sorted_values), 20)
        and (not count or others.searchsorted(-np.median(negatives), "right") >= 10 * count)
    )


def _select_percentiles(sorted_values: FloatArray) -> list[float]:
    """Return the 2.5th, 50th and 97.5th percentiles."""
    return [
        sorted_values.item(round(fraction * (len(sorted_values) - 1))) for fraction in (0.025, 0.5, 0.975)
    ]


class ValueRange:
    """The bounds, sign and dominant values of a sample of numbers."""

    def __init__(self, values: FloatArray, is_clean: bool) -> None:
        values = present if len(present := select_finite(values)) else np.zeros(1)
        sorted_values, decimals = np.sort(values), count_decimals(values[:2000].copy(), MAX_DECIMALS, 1e-9)
        self.decimals = decimals if decimals <= MAX_DECIMALS else None
        self.low, self.median, self.high = _select_percentiles(sorted_values)
        self.negative_count: int | None = int(sorted_values.searchsorted(0))  # None in models of format 2
        self.bounds = compute_bounds(sorted_values, is_clean)
        self.levels, self.dominant_values = _find_dominant_values(sorted_values, is_clean)
        self.is_nonnegative = self.high > 0 and _is_bounded_by_zero(sorted_values, self.median, is_clean)

    def exclude_values(self, values: FloatArray, is_excluded: BoolArray, is_clean: bool) -> None:
        """Learn the bounds again, without those of the training `values` that are no measurements."""
        sorted_values = np.sort(select_finite(values[~is_excluded]))
        if self.levels or not len(sorted_values):
            return
        self.bounds = compute_bounds(sorted_values, is_clean)
        if len(sorted_values) >= MIN_REMAINING_FRACTION * len(select_finite(values)):
            self.low, self.median, self.high = _select_percentiles(sorted_values)

    @property
    def passthrough_bounds(self) -> tuple[float, float]:
        """The interval in which `check_values` reports no violation and clips nothing."""
        low, high = (np.inf, -np.inf) if self.levels else self.bounds
        return max(low, 0) if self.is_nonnegative else low, high

    def check_values(
        self, values: FloatArray, training: bool
    ) -> tuple[FloatArray, list[Violation], FloatArray]:
        """Return the values clipped to `bounds`, the violations, and each value's log-scale excess."""
        (low, high), is_constant = self.bounds, len(self.dominant_values) == 1
        clipped_values, excess = values, np.zeros(len(values), np.float32)
        if (is_out_of_bounds := (values < low) | (values > high)).any():
            clipped_values = values.clip(low, high)
            is_out_of_bounds = np.abs(values - clipped_values) > 1e-9 * np.abs(clipped_values)
        violations = [(ViolationCode.NEGATIVE, values < 0)] if self.is_nonnegative else []
        if self.levels:
            is_changed = np.abs(values / 2 - self.median / 2) > 1e-9 * abs(self.median / 2)
            is_changed[is_changed] = self.levels.find_rare_keys(values[is_changed], training)
            violations.append((ViolationCode.CHANGED_CONSTANT, is_changed))
        # A constant has no spread, so only a very large change is out of bounds.
        if is_constant:
            unit = max(abs(self.median), 1) if low == high else high / 2 - low / 2
            clipped_values = values.clip(min(low, self.median - unit), max(high, self.median + unit))
            return (
                clipped_values,
                [
                    *violations,
                    (ViolationCode.OUT_OF_BOUNDS, np.abs(values / 1000 - self.median / 1000) > unit),
                ],
                excess,
            )
        if is_out_of_bounds.any():
            overshoot = np.abs(values[is_out_of_bounds] / 4 - clipped_values[is_out_of_bounds] / 4).clip(
                max=1e307
            )
            log_ratio = np.log(overshoot) - np.log(max(high / 4 - low / 4, 1e-300))
            excess[is_out_of_bounds] = np.logaddexp(0, log_ratio).clip(max=20)
        return clipped_values, [*violations, (ViolationCode.OUT_OF_BOUNDS, is_out_of_bounds)], excess

    def format_value(self, value: float) -> str:
        """Format `value` with the column's number of decimals."""
        if math.isinf(value):
            return "infinite"
        if (
            self.decimals is None
            or abs(value) >= 1e15
            or abs(round(value, self.decimals) - value) > 1e-9 * abs(value)
        ):
            return format_number(value, 6)
        text = f"{value + 0.0:.{self.decimals}f}"
        return text if self.decimals <= 2 else text.rstrip("0").rstrip(".")

    def format_interval(self, low: float, high: float) -> str:
        return format_interval(low, high, self.decimals)


class NumberColumn(Column):
    """Features: the value, or NaN; and a missing indicator, if missing cells are common."""

    def __init__(
        self, cells: Cells, is_clean: bool, number_format: NumberFormat, is_boolean: bool = False
    ) -> None:
        # `is_boolean`: yes and no are parsed as 1 and 0.
        self.number_format, self.is_boolean = number_format, is_boolean
        self.placeholder_hashes, self.salt = cast(IntArray, np.zeros(0, np.int64)), generate_salt()
        values, missing, is_unparsable = self.parse_cells(cells)
        if is_unparsable.any():  # a frequent placeholder, such as "pending", counts as missing
            tokens, counts = np.unique(self._hash_rows(cells, is_unparsable), return_counts=True)
            self.placeholder_hashes = tokens[
                counts > (1 if is_clean else max(MAX_VIOLATION_FRACTION * len(cells), 2))
            ]
            missing = self.parse_cells(cells)[1]
        super().__init__(cells, missing, is_clean)
        self.range = ValueRange(values, is_clean)
        dominant_values = self.range.dominant_values
        self.kind = (
            "constant"
            if len(dominant_values) == 1
            else "boolean"
            if is_boolean or dominant_values == [0, 1]
            else "number"
        )
        self.n_features = 1 + (not self.missing_is_violation)

    @property
    def passthrough_bounds(self) -> tuple[float, float]:  # type: ignore[override]
        return (np.inf, -np.inf) if self.number_format.is_percent else self.range.passthrough_bounds

    def _hash_rows(self, cells: Cells, mask: BoolArray) -> IntArray:
        codes, inverse = np.unique(cells.codes[mask], return_inverse=True)
        return hash_strings(cells.folded.take(codes), self.salt)[inverse]

    def declare_number(self) -> None:
        """Treat the column as a quantity, even if one or two values fill it."""
        self.kind, self.range.levels, self.range.dominant_values = "number", None, []

    def parse_cells(self, cells: Cells) -> tuple[FloatArray, BoolArray, BoolArray]:
        """Return the numbers, a mask of the missing cells, and a mask of the unparsable cells."""
        if self.is_boolean and cells.native_numbers is None:
            values = parse_booleans(cells)[cells.codes]
        else:
            values = self.number_format.parse_cells(cells)
        is_nan = np.isnan(values)
        if not is_nan.any():
            return values, is_nan, is_nan
        is_unparsable = is_nan & ~cells.missing
        if len(self.placeholder_hashes) and is_unparsable.any():
            is_unparsable[is_unparsable] = ~np.isin(
                self._hash_rows(cells, is_unparsable), self.placeholder_hashes
            )
        return values, is_nan & ~is_unparsable, is_unparsable

    def encode_cells(self, table: Table, training: bool) -> EncodedColumn:
        values, missing, is_unparsable = self.parse_cells(table[self.name])
        clipped_values, violations, excess = self.range.check_values(values, training)
        return EncodedColumn(
            [clipped_values] if self.missing_is_violation else [clipped_values, missing],
            self._combine_violations(missing, *violations, (ViolationCode.UNPARSABLE, is_unparsable)),
            excess,
        )

    def parse_values(self, table: Table) -> FloatArray:
        return self.parse_cells(table[self.name])[0]

    def format_value(self, value: float) -> str:
        if self.is_boolean and value in (0, 1):
            return ("no", "yes")[int(value)]
        return self.range.format_value(value) + "%" * (self.number_format.is_percent and math.isfinite(value))

    def format_summary(self) -> str:
        if self.range.dominant_values:
            return " or ".join(map(self.format_value, self.range.dominant_values))
        decimal_suffix = ", with decimal commas" if self.number_format.decimal == "," else ""
        unit = "%" * self.number_format.is_percent
        return f"mostly {self.range.format_interval(self.range.low, self.range.high)}{unit}{decimal_suffix}"
