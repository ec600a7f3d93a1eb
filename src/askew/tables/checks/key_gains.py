"""How much each way of grouping the rows tells about each numeric column."""

import numpy as np
from numpy.typing import NDArray

from askew._numeric.kernels.jit import kernel
from askew.tables.checks.groups import GroupKey
from askew.tables.checks.table import CheckTable

MIN_KEY_Z_SCORE = 4.265  # A key is accepted from this z-score of the F-test, whose p-value is 1e-5.
MIN_WITHIN_DEGREES = 10  # The fewest rows, beyond the first of each group, that measure the spread in groups.


def compute_key_gains(
    table: CheckTable, keys: list[GroupKey], columns: dict[str, NDArray[np.float64]], min_explained: float
) -> NDArray[np.float64]:
    """Return the gain of each key for each of `columns`, with shape (n_keys, n_columns).

    It is 0 for a key of the column itself, and for one that explains under `min_explained` of the variance.
    """
    values = np.column_stack(list(columns.values()))
    all_codes = (key.compute_codes(table) for key in keys)
    moments = (_sum_moments(codes.values, len(codes.keys), values) for codes in all_codes)
    gains = np.array([_compute_gains(*sums, table.row_count, min_explained) for sums in moments])
    gains[[[key.column == name for name in columns] for key in keys]] = 0
    return gains


@kernel
def _sum_moments(
    groups: NDArray[np.int32], group_count: int, values: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Return the count and the sum of each column's finite values by group, and their sum of squares."""
    shape = group_count, values.shape[1]
    counts, sums, squares = np.zeros(shape), np.zeros(shape), np.zeros(values.shape[1])
    for row in range(len(groups)):
        group = np.uint64(groups[row])
        for j in range(values.shape[1] if groups[row] >= 0 else 0):
            is_present = abs(values[row, j]) < np.inf
            value = values[row, j] if is_present else 0.0
            counts[group, j] += is_present
            sums[group, j] += value
            squares[j] += value * value
    return counts, sums, squares


def _convert_to_z_scores(
    f_statistics: NDArray[np.float64], between_degrees: NDArray[np.int64], within_degrees: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return normal scores with about the tail probabilities of `f_statistics` (Paulson, 1942)."""
    between, within, root = 2 / (9 * between_degrees), 2 / (9 * within_degrees), np.cbrt(f_statistics)
    return np.asarray(((1 - within) * root - (1 - between)) / np.sqrt(between + within * root**2))


def _compute_gains(
    counts: NDArray[np.float64],
    sums: NDArray[np.float64],
    squares: NDArray[np.float64],
    row_count: int,
    min_explained: float,
) -> NDArray[np.float64]:
    """Return the information per row that the groups give about each column, or 0 if it is insignificant."""
    row_counts, group_counts = np.maximum(counts.sum(axis=0), 2), (counts > 0).sum(axis=0)
    within_degrees, between_degrees = (
        np.maximum(row_counts - group_counts, 1),
        np.maximum(group_counts - 1, 1),
    )
    total = np.maximum(squares - sums.sum(axis=0) ** 2 / row_counts, 1e-9)
    within = np.clip(squares - (sums**2 / np.maximum(counts, 1)).sum(axis=0), 1e-9 * total, total)
    unexplained = (within / within_degrees) / (total / (row_counts - 1))
    f_statistics = ((total - within) / between_degrees) / (within / within_degrees)
    is_accepted = (
        (_convert_to_z_scores(f_statistics, between_degrees, within_degrees) > MIN_KEY_Z_SCORE)
        & (unexplained < 1 - min_explained)
        & (within_degrees >= MIN_WITHIN_DEGREES)
    )
    coverage = np.sqrt(within_degrees / row_count)
    # Rounding makes equivalent keys tie, whatever the order in which their groups were summed.
    return np.where(is_accepted, -np.log(np.maximum(unexplained, 1e-3)) * coverage, 0).round(6)
