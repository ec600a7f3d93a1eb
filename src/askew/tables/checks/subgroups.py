"""What a group explains is no anomaly: rows of a group that is unusual as a whole are compared with it."""

import numpy as np
from numpy.typing import NDArray

from askew._core.arrays import FloatArray, IntArray
from askew._core.calibration import TAIL_STRETCH
from askew.tables.checks.groups import (
    MAX_KEYS,
    GroupIndex,
    GroupKey,
    compute_group_quantiles,
    list_label_keys,
)
from askew.tables.checks.table import CheckTable
from askew.tables.columns.column import ViolationCode

MIN_GROUP_SIZE = 5  # The fewest training rows that form a subgroup, rather than a few anomalies.
MIN_FLAG_GROUP_SIZE = 20  # The same for a column of 0 and 1, which may be a symptom rather than a label.
HIGH_SCORE = -np.log(0.1)  # A group is unusual as a whole if its median -ln p exceeds this.
MIN_SHARED_FRACTION = 0.8  # The least fraction of a group that has a violation which the group explains.
RANK_FRACTIONS = np.geomspace(1, 1e-4, 25)  # The tail fractions at which the training scores are stored.
# The -ln p that the calibration, which stretches the tail, converts to each of those fractions.
RANK_SCORES = -np.log(RANK_FRACTIONS) + (TAIL_STRETCH - 1) * (-np.log(RANK_FRACTIONS) - HIGH_SCORE).clip(0)


class UnusualGroups:
    """The groups of one key that have high scores, or a violation in common."""

    def __init__(
        self,
        index: GroupIndex,
        table: CheckTable,
        scores: FloatArray,
        violations: tuple[NDArray[np.intp], ...],
    ) -> None:
        """`violations` holds the rows and the column indices of the violating cells."""
        self.index, groups = index, index.find_groups(table)
        has_group = groups >= 0
        sizes = np.bincount(groups[has_group], minlength=len(index))
        violation_counts = np.zeros((len(index) + 1, len(table)), np.int32)  # The last row is group -1.
        np.add.at(violation_counts, (groups[violations[0]], violations[1]), 1)
        is_shared = violation_counts[:-1] >= MIN_SHARED_FRACTION * sizes[:, None]
        is_shared[:, list(table).index(index.key.column)] = False
        high_counts = np.bincount(groups[has_group & (scores > HIGH_SCORE)], minlength=len(index))
        is_unusual = (2 * high_counts > sizes) | is_shared.any(axis=1)
        index.select_groups(is_unusual)
        self.is_shared = is_shared[is_unusual]
        rows = np.flatnonzero(np.append(is_unusual, False)[groups])
        self.medians, upper = compute_group_quantiles(
            groups[rows], scores[rows].astype(np.float64), len(sizes), [0.5, 0.8]
        )[:, is_unusual]
        # Under the null, -ln p is exponential, and its 80% quantile lies ln 2.5 above its median.
        self.scales = np.maximum((upper - self.medians) / np.log(2.5), 1)


class Subgroups:
    """Clears the violations that a row shares with its group, and lowers a score that is typical of it."""

    def __init__(self, table: CheckTable, violation_codes: IntArray, neg_log_p: FloatArray | None) -> None:
        """Fit to unlabeled rows. Without the detector's scores as `neg_log_p`, scores stay as they are."""
        scores = np.zeros(table.row_count) if neg_log_p is None else neg_log_p
        violations = np.divmod(np.flatnonzero(_is_explainable(violation_codes)), len(table))
        candidates = (
            UnusualGroups(GroupIndex(key, table, min_size), table, scores, violations)
            for key, min_size in _list_keys(table)
        )
        self.unusual_groups = [groups for groups in candidates if len(groups.index)]
        self.rank_scores = None if neg_log_p is None else np.quantile(scores, 1 - RANK_FRACTIONS)

    def clear_violations(self, table: CheckTable, violation_codes: IntArray) -> None:
        """Set to 0, in place, each of `violation_codes` that the row's group explains."""
        for unusual in self.unusual_groups:
            if unusual.is_shared.any():
                rows = np.flatnonzero((groups := unusual.index.find_groups(table)) >= 0)
                is_explained = unusual.is_shared[groups[rows]] & _is_explainable(violation_codes[rows])
                violation_codes[rows] *= ~is_explained

    def adjust_scores(self, table: CheckTable, scores: FloatArray) -> FloatArray:
        """Return `scores`, measured within the row's group where that is lower.

        A row keeps at least the score of its rank among all rows, which alone is never a discovery.
        """
        if self.rank_scores is None or not self.unusual_groups:
            return scores
        by_rank = np.interp(scores, self.rank_scores, RANK_SCORES)
        if (scores <= by_rank).all():
            return scores
        within_group = scores.copy()
        for unusual in self.unusual_groups:
            rows = np.flatnonzero((groups := unusual.index.find_groups(table)) >= 0)
            excesses = (scores[rows] - unusual.medians[groups[rows]]) / unusual.scales[groups[rows]]
            within_group[rows] = np.minimum(within_group[rows], np.log(2) + excesses)
        return np.asarray(np.minimum(scores, np.maximum(within_group, by_rank)))


def _is_explainable(codes: IntArray) -> NDArray[np.bool_]:
    return np.asarray(
        (codes == ViolationCode.OUT_OF_BOUNDS.value) | (codes == ViolationCode.CHANGED_CONSTANT.value)
    )


def _list_keys(table: CheckTable) -> list[tuple[GroupKey, int]]:
    """Return the labels, the flags and the columns with blanks as keys, each with its least group size."""
    flags = [name for name, column in table.items() if column.kind == "boolean" and not column.holds_words]
    incomplete = [
        name for name, column in table.items() if np.count_nonzero(column.missing) >= MIN_GROUP_SIZE
    ]
    return [
        *((key, MIN_GROUP_SIZE) for key in list_label_keys(table)),
        *((GroupKey(name), MIN_FLAG_GROUP_SIZE) for name in flags[:MAX_KEYS]),
        *((GroupKey(name, "missing"), MIN_GROUP_SIZE) for name in incomplete[:MAX_KEYS]),
    ]
