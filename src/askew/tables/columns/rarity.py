"""Thresholds beyond which a value is so rare, or so extreme, that it is a violation."""

import numpy as np

from askew._core.arrays import BoolArray, FloatArray, IndexArray, IntArray

MAX_RARE_FRACTION = 0.004  # maximum fraction of unlabeled rows with any one rare value
MAX_VIOLATION_FRACTION = 0.03  # maximum fraction of unlabeled rows with any rare value
MAX_SINGLETON_FRACTION = 0.005  # if more rows than this have a unique value, an unseen value is no violation
MIN_COUNT_RATIO = 10  # minimum count of the rarest common value, beside a value that occurs once
MAX_EXTREME_FRACTION = 0.015  # maximum fraction of unlabeled values beyond one bound
MAX_LIGHT_TAIL_RATIO = 1.5  # maximum ratio of the 80% to the 50% quantile of distances that is not skewed


class ValueCounts:
    """How often each of a column's values occurs. Keys are numbers, or hashes of text."""

    def __init__(self, keys: FloatArray | IntArray, is_clean: bool) -> None:
        self.keys, self.counts = np.unique(keys, return_counts=True)
        # Values seen at most this often are violations.
        self.max_rare_count = 0 if is_clean else _find_max_rare_count(self.counts)
        self.is_closed = bool(
            self.max_rare_count or (self.counts == 1).sum() <= max(MAX_SINGLETON_FRACTION * len(keys), 1)
        )
        self.is_clean = is_clean

    def find_indices(self, keys: FloatArray | IntArray) -> IndexArray:
        """Return the index of each key in `self.keys`, or -1 for an unseen key."""
        indices = self.keys[:-1].searchsorted(keys)
        return np.where(self.keys[indices] == keys, indices, -1)

    def get_counts(self, keys: FloatArray | IntArray) -> IntArray:
        """Return the training count of each key."""
        indices = self.find_indices(keys)
        return np.where(indices >= 0, self.counts[indices], 0)

    def find_rare_keys(self, keys: FloatArray | IntArray, training: bool) -> BoolArray:
        """Return a mask of the rare keys. A clean training row does not count for its own value."""
        return self.is_closed & (
            self.get_counts(keys) <= max(self.max_rare_count, training and self.is_clean)
        )


def _find_max_rare_count(counts: IntArray) -> int:
    """Return the largest count that is well separated from those of the common values, or 0."""
    sorted_counts, total = np.sort(counts), counts.sum()
    is_small = (sorted_counts[:-1] <= max(MAX_RARE_FRACTION * total, min(total / 100, 3), 1)) & (
        sorted_counts.cumsum()[:-1] <= max(MAX_VIOLATION_FRACTION * total, 1)
    )
    # The more often a value recurs, the more likely it is a small group, and the wider the gap that it needs.
    is_separated = is_small & (sorted_counts[1:] >= MIN_COUNT_RATIO * sorted_counts[:-1] ** 1.5)
    return int(sorted_counts[:-1][is_separated].max(initial=0))


def is_rare(count: int, n_rows: int, is_clean: bool) -> bool:
    """Return whether a property of `count` of the `n_rows` training rows is rare enough to be a violation."""
    return count <= (n_rows >= 200 if is_clean else max(2.5 * MAX_RARE_FRACTION * n_rows, n_rows >= 20))


def compute_max_extreme_count(row_count: int) -> int:
    """Return how many unlabeled values on one side may be out of bounds. More are a cluster, not outliers."""
    return max(int(MAX_EXTREME_FRACTION * row_count), min(row_count // 20, 4), 1)


def compute_bounds(sorted_values: FloatArray, is_clean: bool) -> tuple[float, float]:
    """Return the bounds beyond which a value is several times farther from the median than any before it."""
    median = float(sorted_values[(len(sorted_values) - 1) // 2])
    offsets = sorted_values / 4 - median / 4
    sides = -offsets[: offsets.searchsorted(0)][::-1], offsets[offsets.searchsorted(0, "right") :]
    max_extreme_count = (
        int(0.002 * len(sorted_values)) if is_clean else compute_max_extreme_count(len(sorted_values))
    )
    max_distances = [_compute_max_distance(distances, max_extreme_count) for distances in sides]
    typical_distance = [
        3 * distances.item(int(0.9 * (len(distances) - 1))) if len(distances) else 0 for distances in sides
    ]
    # A side with few values, or none, gets the typical distance of the other side.
    below, above = (
        max(max_distance, typical_distance[1 - index] * (len(sides[index]) < 10))
        for index, max_distance in enumerate(max_distances)
    )
    return max(median - 4 * below, -1.7e308), min(median + 4 * above, 1.7e308)


def _compute_max_distance(distances: FloatArray, max_extreme_count: int) -> float:
    """Scan one side's ascending `distances` until the next exceeds the running bound; return that bound."""
    if not len(distances):
        return 0.0
    start = max(
        len(distances) - 1 - max_extreme_count,
        min(int(0.8 * len(distances)), len(distances) - 1),
        min(4, len(distances) - 1),
    )
    tail, typical_distance = distances[start:], distances[min(int(0.8 * len(distances)), start)]
    with np.errstate(over="ignore"):
        # A small sample of a skewed column has wide gaps between its largest values by chance.
        skewness = min(max(typical_distance / distances[len(distances) // 2] / MAX_LIGHT_TAIL_RATIO, 1), 10)
        allowance = (1 + 10 / len(distances)) * skewness ** min(60 / len(distances), 2)
        max_distance = tail * np.maximum(3, 2 * np.sqrt(tail / typical_distance)) * allowance
    gap_indices = np.flatnonzero(tail[1:] > max_distance[:-1])
    return float(max_distance[gap_indices[0] if len(gap_indices) else -1])
