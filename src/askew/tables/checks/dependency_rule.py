"""One approximate functional dependency: the value of a dependent column for each value of a determinant."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from askew.tables.checks.dependency_search import (
    Groups,
    count_groups,
    find_exemption,
    fit_noise_mixture,
)
from askew.tables.checks.evidence import is_accidental
from askew.tables.checks.hashing import MISSING_KEY, Codes
from askew.tables.checks.names import ValueNames
from askew.tables.checks.table import CheckColumn, CheckTable

# The odds ratio of agreement within groups over agreement with the column's mode, at which a mere
# association between two columns is as likely as a dependency with errors.
NEUTRAL_ODDS_RATIO = 50.0
# Bounds the credit for a dependent's many values if a column is numeric: unrelated numbers collide.
MAX_MEASUREMENT_BASE_ODDS = 0.8
MAX_GROUP_CREDIT = 5.0  # The factor for the odds that many nearly pure groups earn; two groups earn 1.
UNIFORM_NOISE_FRACTION = 0.9  # Frequent exceptions earn that credit only if so many share one noise rate.
MAX_RUNNER_UP_FRACTION = 0.25  # Bounds the exceptions that repeat a group's second value, if they are noise.
MAX_GROUPS = 20_000  # Determinant values stored for one dependency.
MIN_MODE_COUNT = 2  # Rows that must agree before another row can contradict them; twice for a measurement.


class Votes(NamedTuple):
    """What one dependency says of each row of a batch."""

    group_indices: NDArray[np.intp]  # -1 where the determinant value is unknown.
    is_confirmed: NDArray[np.bool_]
    is_contradicted: NDArray[np.bool_]


@dataclass(eq=False)
class DependencyRule:
    """The arrays have one entry for each stored determinant value."""

    determinant: str
    dependent: str
    row_count: int  # Of the training sample.
    fills_blanks: bool  # False if the dependent is mostly empty, or the determinant names no entity.
    odds: float  # That a typical exception is an error.
    is_strict: bool  # Whether exceptions are rare enough to flag their rows.
    group_keys: NDArray[np.int64]  # Ascending.
    group_sizes: NDArray[np.int32]
    group_odds: NDArray[np.float32]  # That a cell which differs from the mode is an error.
    mode_keys: NDArray[np.int64]
    mode_counts: NDArray[np.int32]
    has_majority: NDArray[np.bool_]  # Whether the mode fills more than half of the rows that have a value.
    mode_names: ValueNames
    exemption: (
        tuple[str, NDArray[np.int64]] | None
    )  # A column, and its keys for which the rule does not hold.

    def collect_votes(self, table: CheckTable) -> Votes:
        """Compare each dependent cell with the mode of its group."""
        indices, keys = table[self.determinant].find_indices(self.group_keys), table[self.dependent].keys
        if self.exemption:
            name, exempt_keys = self.exemption
            indices = np.where(table[name].find_indices(exempt_keys) >= 0, -1, indices)
        is_comparable = (indices >= 0) & (keys != MISSING_KEY)
        # Without a majority, even the mode is more likely wrong than right.
        is_equal = (keys == self.mode_keys[indices]) & self.has_majority[indices]
        is_confirmed = is_comparable & is_equal
        if table.is_training:
            is_confirmed &= self.mode_counts[indices] > MIN_MODE_COUNT
        return Votes(indices, is_confirmed, is_comparable & ~is_equal)


def fit_dependency(
    determinant: CheckColumn, dependent: CheckColumn, encoded: dict[str, Codes]
) -> DependencyRule | None:
    """Return the dependency, or None if its exceptions are more likely legitimate than errors."""
    determinant_codes, dependent_codes = encoded[determinant.name], encoded[dependent.name]
    groups = count_groups(determinant_codes, dependent_codes)
    exception_counts = groups.sizes - groups.mode_counts
    exception_count, trial_count = int(exception_counts.sum()), int((groups.sizes - 1).sum())
    if trial_count <= 2 * exception_count:
        return None
    is_strict = is_accidental(exception_count, trial_count)
    base_odds = _compute_base_odds(groups, determinant_codes, dependent_codes)
    if involves_measurement := determinant.has_numbers or dependent.is_measurement:
        base_odds = min(base_odds, MAX_MEASUREMENT_BASE_ODDS / (1 + dependent.is_measurement))
    odds = (trial_count - exception_count) / (exception_count + 0.5) * base_odds / NEUTRAL_ODDS_RATIO
    group_count = int((groups.sizes > 1).sum())
    credit = MAX_GROUP_CREDIT * group_count / (group_count + 2 * (MAX_GROUP_CREDIT - 1))
    if odds * max(credit, 1) <= 1:
        return None
    posteriors = fit_noise_mixture(groups)
    # If most exceptions lie in groups with several true values, the scattered ones are legitimate too.
    noise_fraction = (posteriors @ exception_counts + 1) / (exception_count + 1)
    has_second_values = (groups.runner_up_counts - 1).clip(0).sum() > MAX_RUNNER_UP_FRACTION * exception_count
    # A label can be a subdivision of the determinant, as a city has several postal codes.
    can_subdivide = has_second_values and not is_strict and dependent.kind not in ("date", "time")
    if (
        can_subdivide
        and 2 * count_groups(dependent_codes, determinant_codes).exception_rate < groups.exception_rate
    ):
        return None
    if is_strict or (
        noise_fraction >= UNIFORM_NOISE_FRACTION and not (involves_measurement or has_second_values)
    ):
        odds *= credit
    if odds <= 1 or noise_fraction <= 0.5:
        return None
    has_majority = 2 * groups.mode_counts > groups.sizes
    group_odds = np.full(len(posteriors), odds)
    is_kept = groups.mode_counts >= MIN_MODE_COUNT * (1 + determinant.is_measurement)
    if is_strict:
        probabilities = posteriors * odds / (1 + odds)
        group_odds = probabilities / (1 - probabilities)
        is_kept &= (group_odds > 1) & has_majority
    kept = np.flatnonzero(is_kept)
    kept = kept[np.argsort(-groups.sizes[kept], kind="stable")[:MAX_GROUPS]]
    if not len(kept):
        return None
    kept = kept[np.argsort(determinant_codes.keys[groups.codes[kept]])]
    mode_keys = dependent_codes.keys[groups.mode_codes[kept]]
    # A measurement that mostly equals another is an arithmetic relation, which has its own check.
    if dependent.is_measurement and (mode_keys == determinant_codes.keys[groups.codes[kept]]).mean() > 0.5:
        return None
    exemption = find_exemption(groups, determinant.name, dependent.name, encoded) if is_strict else None
    return DependencyRule(
        determinant.name,
        dependent.name,
        len(dependent_codes.values),
        bool(dependent.missing.mean() < 0.5) and not determinant.has_numbers,
        odds,
        is_strict,
        determinant_codes.keys[groups.codes[kept]],
        determinant_codes.counts[groups.codes[kept]].astype(np.int32),
        group_odds[kept].astype(np.float32),
        mode_keys,
        groups.mode_counts[kept].astype(np.int32),
        has_majority[kept],
        ValueNames(dependent, mode_keys),
        exemption,
    )


def _compute_base_odds(groups: Groups, determinant: Codes, dependent: Codes) -> float:
    """Return the odds that the dependent's overall mode is wrong for a row of a group with several rows."""
    is_repeated = np.zeros(len(determinant.keys) + 1, bool)
    is_repeated[groups.codes[groups.sizes > 1]] = True
    counts = np.bincount(dependent.values[is_repeated[determinant.values] & (dependent.values >= 0)])
    return float((counts.sum() - counts.max()) / counts.max())
