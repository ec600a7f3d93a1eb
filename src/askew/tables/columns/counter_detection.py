"""Detection of cumulative totals: numbers that are monotonic in some order of the rows.

The order is the file's, its reverse, a date's or a sequence number's, over the whole table or within
each entity. A table sorted by a measurement is monotonic too, so without a date the steps must also be
unlike those of a sorted sample.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from askew._core.arrays import BoolArray, FloatArray, IndexArray, IntArray
from askew.tables.columns import names

MIN_STEPS = 15  # nonzero steps needed as evidence
MAX_REVERSALS = 0.06  # fraction of the nonzero steps: resets and corrections
MAX_SPIKE_STEPS = 0.12  # fraction of the steps that may lead to or from a faulty value
SCREEN_ROWS, SCREEN_STEPS = 4_000, 200  # size of the sample that rules out most columns
MAX_KEYS = 4  # dates, and sequence numbers, that are tried
MAX_ENTITY_COLUMNS = 8


class Ordering(NamedTuple):
    """Rows sorted by `keys` within each value of `entities`."""

    keys: FloatArray | IndexArray
    entities: IntArray | None
    date_name: str | None

    def pair_rows(self, rows: IndexArray) -> tuple[IndexArray, IndexArray]:
        """Return the earlier and the later row of each adjacent pair among `rows`. Ties make no pair."""
        rows = rows[np.isfinite(self.keys[rows])]
        entities = np.zeros(len(rows)) if self.entities is None else self.entities[rows]
        order = np.lexsort((self.keys[rows], entities))
        rows = rows[order]
        is_pair = (np.diff(entities[order]) == 0) & (np.diff(self.keys[rows]) > 0)
        return rows[:-1][is_pair], rows[1:][is_pair]


class CounterEvidence(NamedTuple):
    date_name: str | None  # the date column that orders the total
    growth: float  # the increase of a fast entity's total; infinite if there are no entities


def find_counters(
    candidates: dict[str, FloatArray],
    dates: dict[str, FloatArray],
    sequences: list[FloatArray],
    entities: list[IntArray],
) -> dict[str, CounterEvidence]:
    """Return the names of the cumulative totals among `candidates`, each with its evidence.

    Every array has one entry per row: the values of `candidates`, days for `dates`, sequence numbers for
    `sequences` and integer codes for `entities`.
    """
    if not candidates:
        return {}
    column_names, all_rows = list(candidates), np.arange(len(next(iter(candidates.values()))))
    sample = all_rows
    if len(all_rows) > SCREEN_ROWS:
        sample = np.sort(np.random.default_rng(0).choice(len(all_rows), SCREEN_ROWS, replace=False))
    counters: dict[str, CounterEvidence] = {}
    for ordering in _list_orderings(all_rows, dates, sequences, entities):
        earlier, later = (rows[:: len(rows) // SCREEN_STEPS + 1] for rows in ordering.pair_rows(sample))
        step_rows = np.stack([earlier, later])
        ends = np.array([values[step_rows] for values in candidates.values()])
        rises, falls = (ends[:, 1] > ends[:, 0]).sum(axis=1), (ends[:, 1] < ends[:, 0]).sum(axis=1)
        is_monotonic = (np.minimum(rises, falls) <= 0.3 * (rises + falls)) & (rises + falls >= 5)
        pending = [column_names[i] for i in np.flatnonzero(is_monotonic) if column_names[i] not in counters]
        pairs = ordering.pair_rows(all_rows) if pending else (all_rows, all_rows)
        for name in pending:
            if candidates[name] is not ordering.keys and _is_counter(name, candidates, ordering, *pairs):
                growth = _measure_growth(candidates[name], ordering.entities)
                counters[name] = CounterEvidence(ordering.date_name, growth)
    return counters


def _measure_growth(values: FloatArray, entities: IntArray | None) -> float:
    if entities is None:
        return np.inf
    groups = pd.Series(values).groupby(entities)
    return float((groups.max() - groups.min()).quantile(0.9, interpolation="higher"))


def _list_orderings(
    all_rows: IndexArray,
    dates: dict[str, FloatArray],
    sequences: list[FloatArray],
    entities: list[IntArray],
) -> Iterator[Ordering]:
    keys: list[tuple[str | None, FloatArray | IndexArray]] = [
        *list(dates.items())[:MAX_KEYS],
        (None, all_rows),
    ]
    keys += [(None, values) for values in sequences[:MAX_KEYS]]
    groupings: list[IntArray | None] = [None, *entities[:MAX_ENTITY_COLUMNS]]
    if len(entities) > 1:  # an entity can be a combination, such as host and interface
        groupings.append(entities[0].astype(np.int64) * (entities[1].max() + 1) + entities[1])
    for (date_name, values), grouping in product(keys, groupings):
        yield Ordering(values, grouping, date_name)


def _is_counter(
    name: str, candidates: dict[str, FloatArray], ordering: Ordering, earlier: IndexArray, later: IndexArray
) -> bool:
    values, normalized_name = candidates[name], names.normalize_name(name)
    is_present = np.isfinite(values[earlier]) & np.isfinite(values[later])
    earlier, later = earlier[is_present], later[is_present]
    steps = values[later] / 4 - values[earlier] / 4  # scaled against overflow
    if len(steps) < 2:
        return False
    if (steps < 0).sum() > (steps > 0).sum():
        if ordering.date_name:  # a function of the date, such as an age
            return False
        steps, earlier, later = -steps[::-1], later[::-1], earlier[::-1]
    if (is_spike := _find_spike_steps(steps)).mean() <= MAX_SPIKE_STEPS:
        steps, earlier, later = steps[~is_spike], earlier[~is_spike], later[~is_spike]
    step_count, is_reversal = int(np.count_nonzero(steps)), steps < 0
    has_cumulative_name = bool(names.CUMULATIVE_NAME.search(normalized_name))
    if min(step_count, len(np.unique(values[later]))) < (5 if has_cumulative_name else MIN_STEPS):
        return False
    if is_reversal.sum() > max(MAX_REVERSALS * step_count, 1) or _is_periodic(values[earlier], is_reversal):
        return False
    # A total's steps add up to its growth. Steps from one tied key to the next can all rise without growth.
    run_count = is_reversal.sum() + (1 if ordering.entities is None else len(np.unique(ordering.entities)))
    if steps.clip(0).sum() / run_count > 2 * np.ptp(values[np.r_[earlier, later]] / 4):
        return False
    if (
        ordering.entities is not None and normalized_name == "age"
    ):  # it grows for each person, not in the population
        return False
    if ordering.date_name or has_cumulative_name:
        return True
    if np.sign(np.quantile(values[later], [0.05, 0.95], method="nearest")).prod() < 0:
        return False
    # A reset starts a new group, as does each group of a table that is sorted by several columns.
    is_start = np.r_[False, is_reversal[:-1]]
    if ordering.entities is not None:
        is_start[1:] |= np.diff(ordering.entities[earlier]) != 0
    groups = np.unique(is_start.cumsum()[~is_reversal], return_inverse=True)[1]
    if not (steps := steps[~is_reversal]).any():
        return False
    steps = steps.clip(0, np.quantile(steps[steps > 0], 0.99))
    steps /= steps.max()
    steps /= (np.bincount(groups, steps) / np.bincount(groups)).clip(1e-300)[groups]
    if _has_sparse_tails(steps, groups) or (
        _has_even_runs(steps) and not names.TIME_STEP_NAME.search(normalized_name)
    ):
        return False
    # The steps of a sorted uniform sample are exponential, and so can a total's be: a tie.
    is_tie = abs(steps.std() - 1) < 0.08 + 3 / np.sqrt(len(steps)) or (steps == 0).mean() > 0.5
    if (
        is_tie
        and names.MEASUREMENT_NAME.search(normalized_name)
        and not names.TOTAL_NAME.search(normalized_name)
    ):
        return False
    return not _predicts_another_column(name, candidates, earlier, later)


def _find_spike_steps(steps: FloatArray) -> BoolArray:
    """Return a mask of the steps to and from a single faulty value, which cancel each other."""
    is_spike = np.abs(steps[:-1] + steps[1:]) < 0.5 * np.minimum(np.abs(steps[:-1]), np.abs(steps[1:]))
    return cast(BoolArray, np.r_[is_spike, False] | np.r_[False, is_spike])


def _is_periodic(values: FloatArray, is_reversal: BoolArray) -> bool:
    """Return whether `values` repeatedly wrap around at one maximum, as an hour or a weekday does."""
    if is_reversal.sum() < 2:
        return False
    low, high = np.quantile(values / 4, [0.01, 0.99])
    peaks = values[is_reversal] / 4
    is_at_top = np.abs(peaks - high) <= 0.1 * (high - low)
    return bool(is_at_top.mean() > 0.7 and len(np.unique(values)) < 0.6 * len(values))


def _has_sparse_tails(steps: FloatArray, groups: IntArray) -> bool:
    """Return whether the steps grow towards an end of their group, as in a sorted sample with a tail."""
    sizes = np.bincount(groups)
    size, rank = sizes[groups], np.arange(len(steps)) - (sizes.cumsum() - sizes)[groups]
    from_start, from_end = rank / size, (size - 1 - rank) / size
    from_either = np.minimum(from_start, from_end)
    noise = 1 / np.sqrt(len(steps) / np.average(sizes, weights=sizes))  # 1 for a single group
    for is_tail, is_inner, max_ratio in [
        (from_start < 0.05, (from_start >= 0.15) & (from_start < 0.5), 1.4 + 1.6 * noise),
        (from_end < 0.05, (from_end >= 0.15) & (from_end < 0.5), 1.4 + 1.6 * noise),
        (from_either < 0.1, from_either >= 0.25, 1.3 + noise),
    ]:
        tail, inner = steps[is_tail], steps[is_inner]
        if not len(inner) or tail.mean() <= max_ratio * inner.mean():
            continue
        if (tail > inner.mean()).mean() >= 0.5 or (tail > 0).mean() < 0.5:  # not just a few large steps
            return True
    return False


def _has_even_runs(steps: FloatArray) -> bool:
    """Return whether runs of one value have similar lengths. Between random events they vary widely."""
    run_lengths = np.diff(np.flatnonzero(steps))
    return bool((steps == 0).mean() > 0.75 and np.abs(np.diff(np.log(run_lengths))).mean() < 0.6)


def _predicts_another_column(
    name: str, candidates: dict[str, FloatArray], earlier: IndexArray, later: IndexArray
) -> bool:
    """Return whether a non-monotonic column correlates with `name`, which then stays a feature."""
    stride = len(earlier) // SCREEN_STEPS + 1
    earlier, later = earlier[::stride], later[::stride]
    order = earlier[np.argsort(candidates[name][earlier], kind="stable")]
    lower, upper = order[: len(order) // 2], order[-(len(order) // 2) :]
    for values in candidates.values():
        rises, falls = (values[later] > values[earlier]).sum(), (values[later] < values[earlier]).sum()
        if min(rises, falls) > 0.25 * (rises + falls):
            higher, below = (values[upper] > values[lower]).sum(), (values[upper] < values[lower]).sum()
            if abs(higher - below) > max(0.6 * len(lower), 4 * np.sqrt(len(lower))):
                return True
    return False
