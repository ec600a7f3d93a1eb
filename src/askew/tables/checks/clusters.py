"""Many values of one column that lie far from the rest, as when some rows use another unit."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from askew._core.threads import map_columns
from askew.tables.checks.base import Cause, CellCheck, Violations
from askew.tables.checks.groups import is_explained_by_group
from askew.tables.checks.rules import (
    IMPOSSIBLE_WEIGHT,
    MAX_MAGNITUDE,
    RuleSupport,
    format_number,
    get_finite_numbers,
    list_number_columns,
)
from askew.tables.checks.table import CheckTable
from askew.tables.checks.tail import find_cluster_bound
from askew.tables.checks.wording import format_row_count

SEARCH_ROWS = 5_000  # The most order statistics of a column in which a gap is sought.
MAX_MEDIAN_FRACTION = 0.3  # A column whose median fills more rows has no spread to measure a gap by.
MIN_DISTINCT_VALUES = 10  # The fewest distinct other values that show the column's spread.
MIN_FLAGGED_DISTANCE = 100.0  # A cluster this many times the others' range away is no subpopulation.
NEAR_CLUSTER_WEIGHT = 1.5  # The `RuleSupport` weight of any nearer cluster, which may be one.
MAX_OTHER_SHIFT = 1.0  # The most interquartile ranges by which a cell fault shifts any other column's median.
SUBPOPULATION_LOG_ODDS = -3.0  # The log odds that a cluster in several columns is a fault, for its rank.
MAX_CHECKS = 32  # The most clusters that are stored.
MAX_WILD_FRACTION, MAX_WILD_COUNT = 0.015, 4  # The guard reports a smaller cluster, as wild values.


class ClusterCheck:
    """The range of one cluster, beyond a wide gap from the column's other values."""

    def __init__(
        self, column: str, cluster: NDArray[np.float64], others: NDArray[np.float64], is_cell_fault: bool
    ) -> None:
        """If `is_cell_fault` is False, the rows differ in other columns too, and are not masked."""
        self.column, self.is_cell_fault = column, is_cell_fault
        self.low, self.high = float(cluster.min()), float(cluster.max())
        self.other_range = tuple(np.quantile(others, [0.025, 0.975], method="nearest").tolist())
        distance = abs(np.median(cluster) - np.median(others))
        is_remote = distance / MIN_FLAGGED_DISTANCE > self.other_range[1] - self.other_range[0]
        self.support = RuleSupport(
            len(cluster),
            len(cluster) + len(others),
            IMPOSSIBLE_WEIGHT if is_remote else NEAR_CLUSTER_WEIGHT,
        )

    def find_violations(self, table: CheckTable) -> list[Violations]:
        values = table[self.column].numbers
        return self.support.build_violations(
            Cause("outlier", (self.column,), "high" if self.low > self.other_range[1] else "low"),
            np.flatnonzero((values >= self.low) & (values <= self.high)),
            log_odds=None if self.is_cell_fault or self.support.flags_rows else SUBPOPULATION_LOG_ODDS,
            masks_cells=self.is_cell_fault,
            lists_cells=self.is_cell_fault,
        )

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        low, high = (format_number(end) for end in self.other_range)
        return [
            f"{self.column} is {text}; most other values are {low} to {high}"
            for text in table[self.column].get_text(violations.rows)
        ]

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        side = "above" if cause.detail == "high" else "below"
        return f"{self.column} is far {side} its other values in {format_row_count(row_count)}"


def learn_cluster_checks(table: CheckTable, *, is_clean: bool, rng: np.random.Generator) -> list[CellCheck]:
    """Find the clusters that are too large for the guard, and that no label explains."""
    checks: list[CellCheck] = []
    columns = [] if is_clean else list_number_columns(table)
    found = map_columns(
        lambda column: [*_list_clusters(get_finite_numbers(column))], columns, table.row_count
    )
    for column, clusters in zip(columns, found, strict=True):
        for in_cluster in clusters if len(checks) < MAX_CHECKS else ():
            values, rows = get_finite_numbers(column), np.zeros(table.row_count, bool)
            rows[np.abs(column.numbers) < MAX_MAGNITUDE] = in_cluster
            if not is_explained_by_group(table, rows):
                is_cell_fault = not _shifts_other_columns(table, column.name, rows)
                checks.append(
                    ClusterCheck(column.name, values[in_cluster], values[~in_cluster], is_cell_fault)
                )
    return checks


def _list_clusters(values: NDArray[np.float64]) -> Iterator[NDArray[np.bool_]]:
    """Yield a mask of the cluster above the other values, and of that below them, where there is one."""
    ordered = np.sort(values)
    thinned = ordered[:: len(ordered) // SEARCH_ROWS + 1]
    if np.count_nonzero(np.diff(thinned)) < MIN_DISTINCT_VALUES:
        return
    middle = [(len(thinned) - 1) // 2, len(thinned) // 2]
    # A value that is 1,000 times too small is far from positive values only on a log scale.
    for sign, is_logged in (1, False), (-1, bool(ordered[0] > 0)):
        transformed = sign * (np.log(thinned) if is_logged else thinned)
        deviations = transformed - (median := transformed[middle].sum() / 2)
        if (deviations == 0).mean() > MAX_MEDIAN_FRACTION:
            return
        bound = median + find_cluster_bound(deviations, float(np.sort(np.abs(deviations))[middle].sum()))
        if bound == np.inf:
            continue
        in_cluster = sign * values > (-np.exp(-bound) if is_logged else bound)
        is_large = in_cluster.sum() > max(MAX_WILD_FRACTION * len(values), MAX_WILD_COUNT)
        if is_large and len(np.unique(values[~in_cluster])) >= MIN_DISTINCT_VALUES:
            yield in_cluster


def _shifts_other_columns(table: CheckTable, name: str, in_cluster: NDArray[np.bool_]) -> bool:
    for column in list_number_columns(table):
        is_present = np.abs(column.numbers) < MAX_MAGNITUDE
        inside, outside = column.numbers[is_present & in_cluster], column.numbers[is_present & ~in_cluster]
        if column.name != name and len(inside) and len(outside):
            low, median, high = np.quantile(outside, [0.25, 0.5, 0.75])
            if abs(np.median(inside) - median) > MAX_OTHER_SHIFT * (high - low):
                return True
    return False
