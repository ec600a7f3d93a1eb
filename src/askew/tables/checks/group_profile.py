"""The center and spread of one numeric column in each group of one key."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from askew._numeric.tails import interpolate_quantiles
from askew.tables.checks.evidence import is_accidental
from askew.tables.checks.groups import compute_group_quantiles, sort_within_groups
from askew.tables.checks.rules import MAX_MAGNITUDE
from askew.tables.checks.tail import DeviationTail, find_cluster_bound

MIN_PEER_COUNT = 2  # The fewest other rows of its group that a value is compared with.
MIN_COMPARED_ROWS = 20  # The fewest training rows with enough peers from which a profile is learned.
PRIOR_GROUP_SIZE = 8  # The weight, in rows, of the pooled spread in each group's own.
MIN_RELATIVE_SPREAD = 0.1  # The least spread within a group, as a fraction of the column's.
MIN_CLUSTER_RATIO = 1.7  # On a log scale, ratios up to this are no gap before a cluster of faults.
MAX_NEGATIVE_FRACTION = 0.1  # A column with more negative values is never compared on a log scale.
MAX_LINEAR_SKEW = 10.0  # A column whose 95% quantile is more times its median is always compared on one.
UPPER_QUARTILE_Z = 1.15  # The 75% quantile of the absolute value of a standard normal variable.


class Outliers(NamedTuple):
    rows: NDArray[np.intp]
    evidence: NDArray[np.float64]
    in_cluster: NDArray[np.bool_]  # Whether the value lies beyond the gap before a cluster of faults.


class GroupProfile:
    """Measures how far a value lies from the median of the other training rows of its group.

    A group's spread is shrunk toward the pooled spread, and the deviation is discounted by the standard
    error of a small group's median. A training row is left out of its group's median.
    """

    def __init__(
        self,
        groups: NDArray[np.intp],
        values: NDArray[np.float64],
        group_count: int,
        test_count: int,
        *,
        is_clean: bool,
    ) -> None:
        """Fit to finite `values`, at least `MIN_COMPARED_ROWS` of them with `MIN_PEER_COUNT` peers."""
        ordered, starts, self.counts = sort_within_groups(groups, values, group_count)
        sizes = np.maximum(self.counts, 1)
        self.medians = ordered[starts + (sizes - 1) // 2] / 2 + ordered[starts + sizes // 2] / 2
        # The order statistics next to the middle give the median of a group without any one of its rows.
        self.below = ordered[starts + np.maximum(sizes - 2, 0) // 2]
        self.above = ordered[starts + np.minimum((sizes + 1) // 2, sizes - 1)]
        is_compared = self.counts[groups] > MIN_PEER_COUNT
        groups, values = groups[is_compared], values[is_compared]
        steps = np.diff(ascending := np.sort(values))
        self.resolution = float(steps[steps > 0].min(initial=1.0))
        self.log_unit = self._choose_log_unit(groups, values, ascending)

        transformed = self._transform(values)
        low, high = interpolate_quantiles(np.sort(transformed), 0.05, 0.95)
        column_spread = max(float(high - low) / 3.3, float(np.ptp(transformed)) / 1e6, 1e-150)
        residuals = self._compute_residuals(groups, values, is_training=True)
        inlier_range = float(np.log(MIN_CLUSTER_RATIO)) if self.log_unit else column_spread / 2
        self.cluster_bound = np.inf if is_clean else find_cluster_bound(residuals, inlier_range)
        is_inlier = residuals < self.cluster_bound
        self.is_cluster_frequent = not is_accidental(int((~is_inlier).sum()), len(values))

        groups, residuals = groups[is_inlier], residuals[is_inlier]
        offsets = np.abs(transformed[is_inlier] - self._transform(self.medians)[groups])
        pooled = interpolate_quantiles(np.sort(offsets), 0.9)[0] / 1.645
        group_quartiles = np.nan_to_num(compute_group_quantiles(groups, offsets, group_count, [0.75])[0])
        group_weights = (sizes - 1) / (sizes - 1 + PRIOR_GROUP_SIZE)
        spreads = np.hypot(
            np.sqrt(group_weights) * group_quartiles / UPPER_QUARTILE_Z, np.sqrt(1 - group_weights) * pooled
        )
        self.spreads = np.hypot(np.maximum(spreads, pooled / 3), MIN_RELATIVE_SPREAD * column_spread)
        self.tail = DeviationTail(
            self._standardize_residuals(groups, residuals, is_training=True), test_count, is_clean=is_clean
        )
        # Values within these bounds are never significant. The last entry serves rows without a group, at -1.
        reach = self.tail.bound * self.spreads
        self.lows = np.append(self._invert_transform(self._transform(self.above) - reach), -np.inf)
        self.highs = np.append(self._invert_transform(self._transform(self.below) + reach), np.inf)

    def _choose_log_unit(
        self, groups: NDArray[np.intp], values: NDArray[np.float64], ascending: NDArray[np.float64]
    ) -> float:
        """Return the unit of the asinh transform, or 0 if untransformed residuals are more likely."""
        positives = ascending[ascending.searchsorted(0, "right") :]
        if ascending.searchsorted(0) / len(values) > MAX_NEGATIVE_FRACTION or not len(positives):
            return 0.0
        low, median, high = interpolate_quantiles(positives, 0.02, 0.5, 0.95)
        unit = max(low / 2, self.resolution)
        if high > MAX_LINEAR_SKEW * median:
            return unit
        # Both errors are in the column's units: the second is scaled by the mean Jacobian of the transform.
        jacobian = np.exp(np.log(np.hypot(values, unit)).mean())
        log_offsets = jacobian * (np.arcsinh(values / unit) - np.arcsinh(self.medians / unit)[groups])
        linear_error, log_error = (
            math.prod(interpolate_quantiles(np.sort(np.abs(offsets)), 0.6, 0.9))
            for offsets in (values - self.medians[groups], log_offsets)
        )
        return unit if log_error <= 1.2 * linear_error else 0.0

    def _transform(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.arcsinh(values / self.log_unit) if self.log_unit else values

    def _invert_transform(self, transformed: NDArray[np.float64]) -> NDArray[np.float64]:
        return self.log_unit * np.sinh(np.clip(transformed, -300, 300)) if self.log_unit else transformed

    def find_outliers(
        self, groups: NDArray[np.intp], values: NDArray[np.float64], *, is_training: bool
    ) -> Outliers | None:
        """Return the values that are significantly far from their group, or None. A group may be -1."""
        rows = np.flatnonzero((values < self.lows[groups]) | (values > self.highs[groups]))
        if not len(rows):
            return None
        rows = rows[np.abs(values[rows]) < MAX_MAGNITUDE]
        residuals = self._compute_residuals(groups[rows], values[rows], is_training=is_training)
        deviations = self._standardize_residuals(groups[rows], residuals, is_training=is_training)
        is_significant = deviations > self.tail.bound
        evidence = self.tail.compute_evidence(deviations[is_significant])
        return Outliers(rows[is_significant], evidence, residuals[is_significant] > self.cluster_bound)

    def compute_peer_medians(
        self, groups: NDArray[np.intp], values: NDArray[np.float64], *, is_training: bool
    ) -> NDArray[np.float64]:
        """Return the median of each value's group, without the value itself if `is_training` is True."""
        lower, upper = self._compute_median_bounds(groups, values, is_training=is_training)
        return lower / 2 + upper / 2

    def _compute_median_bounds(
        self, groups: NDArray[np.intp], values: NDArray[np.float64], *, is_training: bool
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the lower and the upper median of each value's peers; they are equal for an odd count."""
        below, medians, above = self.below[groups], self.medians[groups], self.above[groups]
        is_even = (self.counts % 2 == 0)[groups]
        if not is_training:
            return np.where(is_even, below, medians), np.where(is_even, above, medians)
        opposite = np.where(values >= above, below, above)
        return (
            np.where(is_even, opposite, np.where(values < medians, medians, below)),
            np.where(is_even, opposite, np.where(values > medians, medians, above)),
        )

    def _compute_residuals(
        self, groups: NDArray[np.intp], values: NDArray[np.float64], *, is_training: bool
    ) -> NDArray[np.float64]:
        """Return each value's transformed distance from its peers' median, less one unit of rounding."""
        lower, upper = self._compute_median_bounds(groups, values, is_training=is_training)
        nearest = np.clip(values, lower, upper)
        rounded = values - np.clip(values - nearest, -self.resolution / 2, self.resolution / 2)
        return np.abs(self._transform(rounded) - self._transform(nearest))

    def _standardize_residuals(
        self, groups: NDArray[np.intp], residuals: NDArray[np.float64], *, is_training: bool
    ) -> NDArray[np.float64]:
        """Return `residuals` in standard deviations, or 0 where the group has too few other rows."""
        peer_counts = self.counts - is_training
        scales = self.spreads * np.sqrt(1 + np.pi / 2 / np.maximum(peer_counts, 1))
        return residuals / np.where(peer_counts >= MIN_PEER_COUNT, scales, np.inf)[groups]
