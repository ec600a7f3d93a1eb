"""The search for approximate functional dependencies, and the statistics of one."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from askew._numeric.kernels.jit import kernel
from askew.tables.checks.hashing import Codes, encode_keys
from askew.tables.checks.table import CheckColumn, CheckTable

PROBE_ROWS = 4096  # Rows in which a numeric column must repeat a value to be searched at all.
PAIR_COUNT = 400  # Pairs of rows with an equal determinant on which all other columns are compared.
MIN_PAIR_COUNT = 8  # Fewer comparable pairs cannot show a dependency.
MAX_DETERMINANTS = 128  # Bounds the search in a wide table, which keeps it linear in the column count.
MIN_ODDS_RATIO = 5.0  # The odds that a pair agrees, over those by chance, from which a candidate is fitted.
CANDIDATES_PER_COLUMN = 5  # Determinants fitted for one dependent column.
MIN_SUBGROUP_SIZE = 5  # Exceptions that must share a third column's value to be a subgroup ...
MIN_SUBGROUP_PURITY = 0.8  # ... and the fraction of that value's rows that they must fill.
MAX_EXEMPT_VALUES = 100
EM_ITERATIONS = 12


class Groups(NamedTuple):
    """For each determinant value that occurs with a dependent value, the most frequent of those."""

    codes: NDArray[np.int64]
    sizes: NDArray[np.int64]  # Rows with a dependent value.
    mode_codes: NDArray[np.int64]
    mode_counts: NDArray[np.int64]
    runner_up_counts: NDArray[np.int64]  # Of the second most frequent value, or 0.

    @property
    def exception_rate(self) -> float:
        """The fraction of rows that differ from their group's mode, among those after its first."""
        return float((self.sizes - self.mode_counts).sum() / max(int((self.sizes - 1).sum()), 1))


def encode_repeating_columns(table: CheckTable) -> dict[str, Codes]:
    """Return the codes of each column that has at least two values, and repeats one."""
    return {
        name: codes
        for name, column in table.items()
        if column.kind != "constant"
        and _has_repeats(column)
        and 1 < len((codes := column.key_codes).keys) <= codes.counts.sum() - MIN_PAIR_COUNT
    }


def _has_repeats(column: CheckColumn) -> bool:
    if not column.has_numbers:
        return not column.is_nearly_unique
    probe = np.sort(column.numbers[:PROBE_ROWS])
    return bool((probe[1:] == probe[:-1]).any() or np.isnan(probe[-1]))


def find_candidates(encoded: dict[str, Codes], rng: np.random.Generator) -> dict[str, list[str]]:
    """Return, for each dependent column, the columns most likely to determine it."""
    names = list(encoded)
    if len(names) < 2:
        return {}
    columns = list(encoded.values())
    row_count = len(columns[0].values)
    # A determinant has many values and repeats them often, so the product of the two ranks the columns.
    merit = [len(codes.keys) * (1 - len(codes.keys) / row_count) ** 4 for codes in encoded.values()]
    determinants = np.sort(np.argsort(np.negative(merit), kind="stable")[:MAX_DETERMINANTS])
    # Enough rows to hold PAIR_COUNT pairs, if each value occurs equally often.
    sizes = [int(4 * math.sqrt(PAIR_COUNT * len(columns[i].keys))) + 2 * PAIR_COUNT for i in determinants]
    shuffled = rng.permutation(row_count)[: max(sizes)]
    matrix = np.column_stack([codes.values[shuffled] for codes in columns])
    scores = np.zeros((len(determinants), len(names)))
    for index, (determinant, size) in enumerate(zip(determinants, sizes, strict=True)):
        coverage = 1 - len(columns[determinant].keys) / columns[determinant].counts.sum()
        scores[index] = coverage * _score_dependents(matrix[:size], determinant, rng)
    ranked = np.argsort(-scores.T, kind="stable")[:, :CANDIDATES_PER_COLUMN].tolist()
    return {
        name: [names[determinants[index]] for index in ranked[dependent] if scores[index, dependent] > 0]
        for dependent, name in enumerate(names)
    }


def _score_dependents(
    matrix: NDArray[np.int32], determinant: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Rank each column of the shuffled rows `matrix` as a dependent of `determinant`; 0 rules it out."""
    order = np.argsort(values := matrix[:, determinant], kind="stable")
    starts = np.flatnonzero((values[order[1:]] == values[order[:-1]]) & (values[order[1:]] >= 0))
    starts = starts[:: len(starts) // PAIR_COUNT + 1]
    first, second = matrix.take(order[starts], axis=0), matrix.take(order[starts + 1], axis=0)
    agreement, pair_counts = _compare_pairs(first, second)
    chance, _ = _compare_pairs(first, second.take(rng.permutation(len(starts)), axis=0))
    odds_ratio = agreement / (1 - agreement) * (1 - chance) / chance
    scores = np.where((odds_ratio >= MIN_ODDS_RATIO) & (pair_counts >= MIN_PAIR_COUNT), agreement, 0)
    scores[determinant] = 0
    return np.asarray(scores**8, np.float64)


def _compare_pairs(
    first: NDArray[np.int32], second: NDArray[np.int32]
) -> tuple[NDArray[np.float64], NDArray[np.uint16]]:
    """Return each column's smoothed fraction of equal pairs, and its number of pairs with both values."""
    is_comparable = (first | second) >= 0
    pair_counts, equal_counts = (
        mask.view(np.uint8).sum(axis=0, dtype=np.uint16)
        for mask in (is_comparable, (first == second) & is_comparable)
    )
    return (equal_counts + 0.5) / (pair_counts + 1), pair_counts


def count_groups(determinant: Codes, dependent: Codes) -> Groups:
    """Count the dependent values of each determinant value. Ties go to the value that occurs first."""
    pairs = determinant.values.astype(np.int64) * len(dependent.keys) + dependent.values + 1
    pairs *= (determinant.values | dependent.values) >= 0
    _, pairs, counts, _ = encode_keys(pairs, skips_missing=True)
    return Groups(*_find_modes(pairs - 1, counts, len(determinant.keys), len(dependent.keys)))


@kernel
def _find_modes(
    pairs: NDArray[np.int64], counts: NDArray[np.int64], group_count: int, value_count: int
) -> NDArray[np.int64]:
    """Return the fields of `Groups`, given the `counts` of distinct `pairs`: group * value_count + value."""
    fields = np.zeros((5, group_count), np.int64)
    sizes, modes, mode_counts, runner_up_counts = fields[1], fields[2], fields[3], fields[4]
    for index in range(len(pairs)):
        (group, value), count = divmod(pairs[index], value_count), counts[index]
        sizes[group] += count
        runner_up_counts[group] = max(runner_up_counts[group], min(count, mode_counts[group]))
        if count > mode_counts[group] or (count == mode_counts[group] and value < modes[group]):
            modes[group], mode_counts[group] = value, count
    end = 0
    for group in range(group_count):
        if sizes[group]:
            fields[0, end] = group
            for field in range(1, 5):
                fields[field, end] = fields[field, group]
            end += 1
    return fields[:, :end]


def find_exemption(
    groups: Groups, determinant: str, dependent: str, encoded: dict[str, Codes]
) -> tuple[str, NDArray[np.int64]] | None:
    """Return the third column, and its ascending keys, whose rows are exceptions as a rule, if any.

    Those rows are a subgroup with values of its own, such as one state's tax exemption.
    """
    mode_codes = np.full(len(encoded[determinant].keys) + 1, -1)
    mode_codes[groups.codes] = groups.mode_codes
    expected, values = mode_codes[encoded[determinant].values], encoded[dependent].values
    exception_rows = np.flatnonzero((expected >= 0) & (values >= 0) & (values != expected))
    best, best_count = None, 0
    for name, codes in encoded.items() if len(exception_rows) >= MIN_SUBGROUP_SIZE else ():
        subgroups, counts = np.unique(codes.values[exception_rows], return_counts=True)
        is_exempt = (counts >= MIN_SUBGROUP_SIZE) & (counts >= MIN_SUBGROUP_PURITY * codes.counts[subgroups])
        is_exempt &= subgroups >= 0
        if name not in (determinant, dependent) and counts[is_exempt].sum() > best_count:
            best = name, np.sort(codes.keys[subgroups[is_exempt][:MAX_EXEMPT_VALUES]])
            best_count = int(counts[is_exempt].sum())
    return best


def fit_noise_mixture(groups: Groups) -> NDArray[np.float64]:
    """Separate groups that have one true value from groups that have several, by EM.

    In the first kind, rows differ from the mode at one shared noise rate. In the second kind the rate is
    uniform. Returns each group's posterior probability of being of the first kind.
    """
    trial_counts, exception_counts = groups.sizes - 1, groups.sizes - groups.mode_counts
    agreeing_counts = trial_counts - exception_counts
    log_factorials = np.append(0, np.log(np.arange(1, groups.sizes.max() + 1)).cumsum())
    log_mixed = (
        log_factorials[exception_counts] + log_factorials[agreeing_counts] - log_factorials[groups.sizes]
    )
    posteriors = np.ones(len(trial_counts))
    is_informative = trial_counts > 0
    for _ in range(EM_ITERATIONS):
        rate = float((posteriors @ exception_counts + 0.5) / (posteriors @ trial_counts + 1))
        single_count = posteriors[is_informative].sum()
        log_prior_odds = np.log((single_count + 1) / (is_informative.sum() - single_count + 0.5))
        log_single = exception_counts * np.log(rate) + agreeing_counts * np.log1p(-rate)
        posteriors = 1 / (1 + np.exp(np.minimum(log_mixed - log_single - log_prior_odds, 700)))
    return posteriors
