"""Values that are unusual for their group, such as a price for its item."""

import numpy as np
from numpy.typing import NDArray

from askew._core.threads import map_columns
from askew._numeric.tails import interpolate_quantiles
from askew.tables.checks.base import Cause, CellCheck, Violations
from askew.tables.checks.group_profile import MIN_COMPARED_ROWS, MIN_PEER_COUNT, GroupProfile
from askew.tables.checks.groups import GroupIndex, GroupKey, list_group_keys
from askew.tables.checks.hashing import convert_to_keys, encode_keys
from askew.tables.checks.key_gains import compute_key_gains
from askew.tables.checks.rules import (
    MAX_MAGNITUDE,
    format_number,
    get_finite_numbers,
    list_number_columns,
    sample_table,
)
from askew.tables.checks.table import CheckColumn, CheckTable
from askew.tables.checks.wording import format_row_count

SEARCH_ROWS = 10_000  # The most rows on which pairs of a key and a column are compared.
MIN_DISTINCT_VALUES = 5  # A column with fewer values is left to the dependency check.
MIN_EXPLAINED_VARIANCE = 0.3  # The least fraction of a column's variance that its key must explain.
MAX_MODE_FRACTION = 0.8  # A column in which one value fills more rows has no spread to compare with.
MIN_CODE_GAIN = 1.2  # The least gain of a column of integers as a key over the same as a linear predictor.
MIN_COVERAGE = 0.3  # The least fraction of values with enough peers; fewer repeats are coincidences.
MAX_PROFILES = 48  # The most pairs of a key and a column that are stored.


class ContextCheck:
    """Compares numeric columns with the other rows in the same group of one key."""

    def __init__(self, index: GroupIndex, profiles: dict[str, GroupProfile]) -> None:
        self.index, self.profiles = index, profiles

    def find_violations(self, table: CheckTable) -> list[Violations]:
        groups, found = self.index.find_groups(table), list[Violations]()
        for name, profile in self.profiles.items():
            values = table[name].numbers
            if (outliers := profile.find_outliers(groups, values, is_training=table.is_training)) is None:
                continue
            rows, in_frequent_cluster = outliers.rows, outliers.in_cluster & profile.is_cluster_frequent
            medians = profile.compute_peer_medians(groups[rows], values[rows], is_training=table.is_training)
            distinct_medians, inverse = np.unique(medians, return_inverse=True)
            suggestions = np.array([*map(format_number, distinct_medians.tolist())], object)[inverse]
            for is_frequent in np.unique(in_frequent_cluster).tolist():
                detail = f"{self.index.key.part}, {'frequent' if is_frequent else 'rare'}"
                cause = Cause("context", (name, self.index.key.column), detail)
                violations = Violations(
                    cause,
                    name,
                    rows,
                    outliers.evidence,
                    suggestions,
                    affects_score=not is_frequent,
                    masks_cells=is_frequent,
                )
                found.append(violations.take(in_frequent_cluster == is_frequent))
        return found

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        name, rows, profile = violations.column, violations.rows, self.profiles[violations.column]
        groups = self.index.find_groups(table)[rows]
        medians = profile.compute_peer_medians(
            groups, table[name].numbers[rows], is_training=table.is_training
        )
        peers = "other rows" if table.is_training else "training rows"
        return [
            f"{name} is {text}; the {peer_count:,} {peers} {group} have a median of {median}"
            for text, peer_count, group, median in zip(
                table[name].get_text(rows),
                (profile.counts[groups] - table.is_training).tolist(),
                self.index.key.describe_groups(table, rows),
                map(format_number, medians.tolist()),
                strict=True,
            )
        ]

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        return (
            f"{cause.columns[0]} is far from the usual value for its {self.index.key.format_name()} "
            f"in {format_row_count(row_count)}"
        )


def learn_context_checks(table: CheckTable, *, is_clean: bool, rng: np.random.Generator) -> list[CellCheck]:
    """Find the key that explains each numeric column best, and learn the column's profile by group."""
    pairs = _select_pairs(sample_table(table, SEARCH_ROWS, rng))
    indices = {key: GroupIndex(key, table, MIN_PEER_COUNT) for key in dict(pairs)}

    def fit_profile(pair: tuple[GroupKey, str]) -> GroupProfile | None:
        index, column = indices[pair[0]], table[pair[1]]
        rows = _find_usable_rows(groups := index.find_groups(table), column)
        counts = np.bincount(groups[rows])
        min_count = max(MIN_COMPARED_ROWS, MIN_COVERAGE * len(get_finite_numbers(column)))
        if counts[counts > MIN_PEER_COUNT].sum() < min_count:
            return None
        return GroupProfile(groups[rows], column.numbers[rows], len(index), len(pairs), is_clean=is_clean)

    profiles = {key: dict[str, GroupProfile]() for key in indices}
    for (key, name), profile in zip(pairs, map_columns(fit_profile, pairs, table.row_count), strict=True):
        if profile:
            profiles[key][name] = profile
    return [ContextCheck(indices[key], by_name) for key, by_name in profiles.items() if by_name]


def _find_usable_rows(groups: NDArray[np.intp], column: CheckColumn) -> NDArray[np.intp]:
    return np.flatnonzero((groups >= 0) & (np.abs(column.numbers) < MAX_MAGNITUDE))


def _select_pairs(table: CheckTable) -> list[tuple[GroupKey, str]]:
    """Return each column's name with the key that explains it best, if there is one."""
    keys = list_group_keys(table)
    if not keys or not (columns := [*filter(_is_measurement, list_number_columns(table))]):
        return []
    compressed = {column.name: _compress_column(column) for column in columns}
    gains = compute_key_gains(table, keys, compressed, MIN_EXPLAINED_VARIANCE)
    values = list(compressed.values())
    for key_index, key in enumerate(keys):
        if table[key.column].kind == "number" and len(indices := np.flatnonzero(gains[key_index])):
            explained = np.column_stack([values[index] for index in indices])
            gains[key_index, indices] *= _is_nonlinear(
                table[key.column], explained, gains[key_index, indices]
            )
    best_keys, best_gains = gains.argmax(axis=0), gains.max(axis=0)
    ranked = np.argsort(-best_gains, kind="stable")[:MAX_PROFILES].tolist()
    return [(keys[best_keys[index]], columns[index].name) for index in ranked if best_gains[index] > 0]


def _is_measurement(column: CheckColumn) -> bool:
    counts = encode_keys(convert_to_keys(get_finite_numbers(column))).counts
    return len(counts) >= MIN_DISTINCT_VALUES and bool(counts.max() <= MAX_MODE_FRACTION * counts.sum())


def _compress_column(column: CheckColumn) -> NDArray[np.float64]:
    """Return the column centered and compressed by asinh, so that a few faults explain little variance."""
    values = np.where(np.abs(column.numbers) < MAX_MAGNITUDE, column.numbers, np.nan)
    offsets = values - interpolate_quantiles(np.sort(get_finite_numbers(column)), 0.5)[0]
    spread = interpolate_quantiles(np.sort(np.abs(offsets[np.abs(offsets) > 0])), 0.5)[0]
    return np.asarray(np.arcsinh(offsets / (2 * spread)))


def _is_nonlinear(
    key_column: CheckColumn, values: NDArray[np.float64], gains: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Return for which columns of `values` an integer key is a code: a straight line explains far less."""
    keys = np.nan_to_num(_compress_column(key_column))
    keys, filled = keys - keys.mean(), np.nan_to_num(values - np.nanmean(values, axis=0))
    explained = (keys @ filled) ** 2 / np.maximum((keys @ keys) * (filled**2).sum(axis=0), 1e-300)
    return np.asarray(gains > MIN_CODE_GAIN - np.log(np.maximum(1 - explained, 1e-3)))
