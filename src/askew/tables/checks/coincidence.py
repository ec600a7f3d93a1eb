"""The probability that two rows, or two identifiers, are equal by chance."""

import math
from collections import deque
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from askew.tables.checks.evidence import is_accidental
from askew.tables.checks.hashing import convert_to_keys, count_pairs, encode_keys, find_keys
from askew.tables.checks.table import CheckColumn, CheckTable

MAX_FREQUENT_VALUES = 32  # Values of a column that get their own probability; the others share one.
MAX_SAMPLE_ROWS = 10_000  # Distinct rows on which the dependence between columns is measured.
MIN_PAIR_COUNT = 20  # Pairs of similar rows from which a conditional probability is estimated.
MAX_PARTITIONS = 6  # Sets of earlier columns on which each column is conditioned.
UNSEEN_PAIR_COUNT = 0.1  # Equal pairs assumed in a column that has none.
MAX_INFORMATION = 60.0  # Nats; from here on, no table is long enough for a coincidence.
MIN_FREQUENT_COUNT = 4  # Rows from which a value is frequent, rather than copied.
MIN_DISTINCT_FRACTION = (
    0.4  # With fewer distinct rows, repeats are the table's nature, and show each value's chance.
)
MIN_BINNED_VALUES = 20  # A column with fewer values is not binned.
BIN_WIDTHS = [4**power for power in range(1, 9)]  # In grid steps; the first with enough pairs is used.
MIN_BINNED_PAIR_COUNT = 50
MAX_CROWDING = 1.3  # Equal pairs over those that bins predict, above which values crowd, as list prices do.
MAX_DECIMALS, MAX_GRID_VALUE = 4, 1e9  # Bound the numbers that are exact multiples of a grid step.
MIN_DEFICIT_RATIO = 8  # Repeats expected by chance over those found, from which rows are unique by design.
MAX_CODE_LENGTH = 64  # Characters of an identifier that are used to measure its entropy.


@dataclass(eq=False)
class ColumnInformation:
    """What each value of a column adds to -ln P(two rows are equal), given the earlier columns."""

    column: str
    frequent_keys: NDArray[np.int64]  # Ascending.
    information: NDArray[np.float64]  # For each of `frequent_keys`, and last for any other value.


class Bins(NamedTuple):
    """A column of distinct rows as codes. For a number, a code can cover several adjacent values."""

    codes: NDArray[np.int32]
    width: int  # The possible values in each bin.
    pair_count: float  # Pairs of rows with equal codes.


class Partition(NamedTuple):
    """The rows, grouped by their values in some columns."""

    groups: NDArray[np.int32]
    pair_count: float  # Pairs of rows in one group.


def fit_row_information(
    table: CheckTable, distinct_rows: NDArray[np.intp], derived_names: Container[str]
) -> list[ColumnInformation]:
    """Return the terms of the chain rule for the probability that another row equals a given one.

    A column counts in full if it is independent of the earlier ones, and not at all if they determine it.
    That is measured on `distinct_rows`, so that copies do not pass for dependence. The columns
    `derived_names` are computed from others, and are left out.
    """
    rows = distinct_rows[:: len(distinct_rows) // MAX_SAMPLE_ROWS + 1]
    bins = {
        name: _bin_values(column) for name, column in table.take(rows).items() if name not in derived_names
    }
    pair_count = len(rows) * (len(rows) - 1) / 2
    partitions = deque[Partition](maxlen=MAX_PARTITIONS)
    terms, min_information = list[ColumnInformation](), 0.0
    counted_rows = rows if len(distinct_rows) >= MIN_DISTINCT_FRACTION * table.row_count else None
    for name in sorted(bins, key=lambda name: bins[name][0].pair_count / bins[name][0].width):
        codes, width, marginal_count = bins[name][0]
        if marginal_count == pair_count or min_information >= MAX_INFORMATION:
            break
        refined = [[_refine_groups(groups, other.codes) for groups, _ in partitions] for other in bins[name]]
        weight = min(
            _compute_weight(candidate, parts, partitions, pair_count)
            for candidate, parts in zip(bins[name], refined, strict=True)
        )
        is_refined = False
        for index, partition in enumerate(refined[0]):
            if partition.pair_count >= MIN_PAIR_COUNT:
                partitions[index], is_refined = partition, True
        if not is_refined and marginal_count >= MIN_PAIR_COUNT:
            partitions.append(Partition(codes, marginal_count))
        min_probability = marginal_count / pair_count / width if width > 1 else 0.0
        terms.append(_fit_column_information(table[name], counted_rows, min_probability, weight))
        min_information += terms[-1].information.min()
    return terms


def fit_composite_key(table: CheckTable) -> list[ColumnInformation]:
    """Return a term for columns that are unique together by design, as the row and column of a grid are.

    Such columns have far fewer equal pairs than chance gives. The list is empty if there are none.
    """
    sample = table.take(np.arange(0, table.row_count, table.row_count // MAX_SAMPLE_ROWS + 1))
    groups, pair_count = np.zeros(sample.row_count, np.int32), sample.row_count * (sample.row_count - 1) / 2
    columns = {name: _bin_keys(column.compute_fingerprints()) for name, column in sample.items()}
    chances = {name: bins.pair_count / pair_count for name, bins in columns.items()}
    for name in sorted(columns, key=lambda name: -chances[name]):
        expected_count = pair_count * chances[name]
        groups, pair_count = _refine_groups(groups, columns[name].codes)
        ratio = expected_count / max(pair_count, 1)
        is_deficit = expected_count >= MIN_PAIR_COUNT and ratio >= MIN_DEFICIT_RATIO
        if is_deficit and is_accidental(pair_count, sample.row_count):
            return [ColumnInformation(name, np.zeros(0, np.int64), np.array([2 * math.log(ratio)]))]
        if pair_count < MIN_PAIR_COUNT:
            break
    return []


def _compute_weight(
    bins: Bins, refined: Iterable[Partition], partitions: Iterable[Partition], pair_count: float
) -> float:
    """Return the fraction of a column's information that the most telling of `partitions` leaves.

    `refined` holds each of them, split by `bins`.
    """
    if (chance := max(bins.pair_count, UNSEEN_PAIR_COUNT) / pair_count) == 1:
        return 1.0
    agreements = [part.pair_count / whole.pair_count for part, whole in zip(refined, partitions, strict=True)]
    agreement = max([chance, *agreements])
    # The value within its bin is as well determined as the bin is.
    within_bin = (1 - agreement) / (1 - chance) * math.log(bins.width)
    return (math.log(agreement) - within_bin) / math.log(chance / bins.width)


def _refine_groups(groups: NDArray[np.int32], codes: NDArray[np.int32]) -> Partition:
    refined = encode_keys(groups * np.int64(len(codes)) + codes)
    return Partition(refined.values, refined.pair_count)


def _bin_keys(keys: NDArray[np.int64], width: int = 1) -> Bins:
    codes = encode_keys(keys)
    return Bins(codes.values, width, codes.pair_count)


def _bin_values(column: CheckColumn) -> list[Bins]:
    """Return the column's exact values and, for numbers on a grid, its bins; the better estimate first.

    Distinct rows lack the very coincidences that are to be estimated, but adjacent values show their rate.
    """
    exact = _bin_keys(column.compute_fingerprints())
    if not column.is_measurement or exact.codes.max() < MIN_BINNED_VALUES:
        return [exact]
    if (steps := _convert_to_grid_steps(column.numbers)) is None:
        return [exact]
    for width in BIN_WIDTHS:
        binned = _bin_keys(convert_to_keys(np.floor(steps / width)), width)
        if (pair_count := binned.pair_count) >= MIN_BINNED_PAIR_COUNT:
            break
    if exact.pair_count > MAX_CROWDING * pair_count / width + MIN_PAIR_COUNT:
        return [exact]
    is_well_estimated = exact.pair_count >= max(pair_count / width / 2, MIN_BINNED_PAIR_COUNT)
    return [exact, binned] if is_well_estimated else [binned, exact]


def _convert_to_grid_steps(values: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """Return `values` as multiples of their resolution, or None if they have over MAX_DECIMALS decimals."""
    is_usable = np.abs(values) < MAX_GRID_VALUE
    scaled = np.rint(exact := values[is_usable] * 10**MAX_DECIMALS)
    if not len(scaled) or np.abs(exact - scaled).max() > 0.01:
        return None
    steps = np.full(len(values), np.nan)
    steps[is_usable] = scaled / max(int(np.gcd.reduce(scaled.astype(np.int64))), 1)
    return steps


def _fit_column_information(
    column: CheckColumn, counted_rows: NDArray[np.intp] | None, min_probability: float, weight: float
) -> ColumnInformation:
    """The values that are not frequent share one probability, from `counted_rows` or else from all rows."""
    codes, _, counts, first_rows = encode_keys(column.compute_fingerprints())
    frequent = np.flatnonzero(counts >= MIN_FREQUENT_COUNT)
    frequent = frequent[np.argsort(-counts[frequent], kind="stable")[:MAX_FREQUENT_VALUES]]
    other_counts = np.bincount(codes if counted_rows is None else codes[counted_rows], minlength=len(counts))
    sample_size, other_counts[frequent] = other_counts.sum(), 0
    other_pair_count = max(count_pairs(other_counts), UNSEEN_PAIR_COUNT)
    other_probability = 2 * other_pair_count / (max(int(other_counts.sum()), 1) * sample_size)
    keys, probabilities = np.zeros(0, np.int64), np.zeros(0)
    if len(frequent):
        keys = np.unique(column.keys[first_rows[frequent]])
        key_counts = np.bincount(find_keys(keys, column.keys) + 1, minlength=len(keys) + 1)[1:]
        probabilities = (key_counts - 1) / len(codes)
    probabilities = np.append(probabilities, 0).clip(max(other_probability, min_probability))
    return ColumnInformation(column.name, keys, -weight * np.log(probabilities))


def compute_row_information(terms: list[ColumnInformation], table: CheckTable) -> NDArray[np.float64]:
    """Return -ln P(another row equals this one) for each row, up to MAX_INFORMATION."""
    min_information = sum(float(term.information.min()) for term in terms)
    total = np.full(table.row_count, min_information)
    if min_information < MAX_INFORMATION:
        for term in terms:
            if len(term.frequent_keys):
                indices = table[term.column].find_indices(term.frequent_keys)
                total += (term.information - term.information.min())[indices]
    return total.clip(max=MAX_INFORMATION)


def estimate_code_collision(codes: list[str]) -> float:
    """Return the probability that two codes are equal, if each character were drawn independently."""
    padded = np.array([code[-MAX_CODE_LENGTH:][::-1] for code in codes], str)
    characters = padded.view(np.uint32).reshape(len(codes), -1)
    return math.prod(
        float(((np.unique(index, return_counts=True)[1] / len(codes)) ** 2).sum()) for index in characters.T
    )
