"""Rows and keys that repeat more often than chance explains.

Unlike a cell check, this needs the whole table: each batch yields fingerprints, to compare at the end.
"""

from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from askew.tables.checks.base import Cause
from askew.tables.checks.coincidence import (
    MIN_DEFICIT_RATIO,
    ColumnInformation,
    compute_row_information,
    estimate_code_collision,
    fit_composite_key,
    fit_row_information,
)
from askew.tables.checks.evidence import MAX_ODDS, compute_evidence, is_accidental
from askew.tables.checks.hashing import MISSING_KEY, encode_keys, find_keys, mix_bits
from askew.tables.checks.repeats import RepeatFinder
from askew.tables.checks.table import CheckTable

MIN_ODDS = 20.0  # That a repeat is a copy rather than a coincidence; it allows for unmodeled dependence.
MIN_MEDIAN_ODDS = 1.0  # From here most repeats are copies, so that all are reported ...
MIN_LOG_LIKELIHOOD_RATIO = 5.0  # ... if together they have this much evidence against chance.
MIN_WIDE_COLUMNS = 5  # From here, a row with one value counts as empty, and is no copy.
MAX_KEY_COLUMNS = 3
MIN_KEY_COUNT = 20  # Distinct values that a column needs in training to count as a key.
CODE_SAMPLE_SIZE = 2_000  # Identifiers from which the chance of a collision is estimated.
EM_ITERATIONS = 20


class Fingerprints(NamedTuple):
    """What is kept of each row of a batch. A hash is MISSING_KEY for an empty row or key."""

    row_hashes: NDArray[np.int64]
    information: NDArray[np.float16]  # -ln P(another row equals this one).
    key_hashes: list[NDArray[np.int64]]  # For each key column.


class Duplicates(NamedTuple):
    """The later copies that share one cause. `cause.columns` is empty for whole rows."""

    cause: Cause
    rows: NDArray[np.int64]  # Ascending.
    first_rows: NDArray[np.int64]  # The first row that each one repeats.
    evidence: NDArray[np.float64]
    is_accidental: bool  # False if repeats are so frequent that they may be the table's nature.


@dataclass(eq=False)
class KeyColumn:
    """An identifier that was unique in training, or nearly so."""

    name: str
    code_collision: float  # The probability that two random codes of its format are equal.
    training_collision: float  # An estimate from above of the probability that two training rows share it.


@dataclass(eq=False)
class DuplicateCheck:
    """How likely rows are to be equal by chance, and which columns are keys."""

    terms: list[ColumnInformation]
    key_columns: list[KeyColumn]
    clean_repeat_fraction: float  # Of the training rows, if they were clean; such repeats are legitimate.

    def compute_fingerprints(self, table: CheckTable) -> Fingerprints:
        information = compute_row_information(self.terms, table).astype(np.float16)
        key_hashes = [table[key.name].compute_fingerprints() for key in self.key_columns]
        return Fingerprints(_hash_rows(table), information, key_hashes)


def _hash_rows(table: CheckTable) -> NDArray[np.int64]:
    hashes, value_counts = np.zeros(table.row_count, np.int64), np.zeros(table.row_count, np.int32)
    for index, column in enumerate(table.values()):
        fingerprints = column.compute_fingerprints()
        hashes += mix_bits(fingerprints * (2 * index + 1))
        value_counts += fingerprints != MISSING_KEY
    return np.where(value_counts > (len(table) >= MIN_WIDE_COLUMNS), hashes, MISSING_KEY)


def learn_duplicate_check(
    table: CheckTable, derived_names: Container[str], *, is_clean: bool
) -> DuplicateCheck:
    """Learn from the training sample, whose columns `derived_names` are computed from others."""
    distinct_rows = encode_keys(_hash_rows(table)).first_rows
    key_columns = list[KeyColumn]()
    for column in table.values():
        if column.kind == "id" and len(key_columns) < MAX_KEY_COLUMNS:
            rows = distinct_rows[~column.missing[distinct_rows]]
            repeat_count = len(rows) - len(encode_keys(column.compute_fingerprints()[rows]).keys)
            is_unique = repeat_count == 0 or (not is_clean and is_accidental(repeat_count, len(rows)))
            if is_unique and len(rows) >= MIN_KEY_COUNT:
                codes = column.get_text(rows[:: len(rows) // CODE_SAMPLE_SIZE + 1])
                training_collision = 2 * (repeat_count + 1) / len(rows) ** 2
                key_columns.append(KeyColumn(column.name, estimate_code_collision(codes), training_collision))
    repeat_fraction = 1 - len(distinct_rows) / table.row_count if is_clean else 0.0
    return DuplicateCheck(
        fit_row_information(table, distinct_rows, derived_names) + fit_composite_key(table),
        key_columns,
        repeat_fraction,
    )


class DuplicateFinder:
    """Collects the fingerprints of one table, batch by batch."""

    def __init__(self, check: DuplicateCheck) -> None:
        self._check, self._row_count = check, 0
        self._collision_sum = 0.0  # Over all rows, of the probability that another row is equal.
        self._row_finder, self._key_finders = RepeatFinder(), [RepeatFinder() for _ in check.key_columns]

    def add_fingerprints(self, fingerprints: Fingerprints, start_row: int) -> None:
        """Add a batch whose first row has index `start_row` in the table."""
        self._row_count += len(fingerprints.row_hashes)
        self._collision_sum += float(np.exp(-fingerprints.information.astype(float)).sum())
        for finder, hashes in zip(
            [self._row_finder, *self._key_finders],
            [fingerprints.row_hashes, *fingerprints.key_hashes],
            strict=True,
        ):
            rows = np.flatnonzero(hashes != MISSING_KEY)
            finder.add_hashes(hashes[rows], start_row + rows, fingerprints.information[rows])

    def find_duplicates(self) -> list[Duplicates]:
        """Return the repeated rows, then each key's other repeats. Call it once, after the last batch."""
        found, copied_rows = self._find_repeated_rows()
        for key, finder in zip(self._check.key_columns, self._key_finders, strict=True):
            rows, first_rows, _ = _collect_repeats(finder, copied_rows)
            if len(rows) and (odds := self._compute_key_odds(key, len(rows))) >= MIN_ODDS:
                evidence = compute_evidence(np.full(len(rows), odds), self._row_count)
                is_rare = is_accidental(len(rows), self._row_count)
                found.append(Duplicates(Cause("duplicate", (key.name,)), rows, first_rows, evidence, is_rare))
                copied_rows = np.sort(np.concatenate([copied_rows, rows]))
        return found

    def _find_repeated_rows(self) -> tuple[list[Duplicates], NDArray[np.int64]]:
        """Return the repeats that chance does not explain, and their rows."""
        rows, first_rows, information = _collect_repeats(self._row_finder, np.zeros(0, np.int64))
        if not len(rows):
            return [], first_rows
        # Each row repeats an earlier one by chance, or as a copy at one rate for all rows, fitted by EM.
        chance = self._row_count / 2 * np.exp(-information.astype(float))
        # Far fewer repeats than chance would give show that rows are unique by design, as in a grid.
        expected_count = min(self._row_count / 2 * self._collision_sum, self._row_count)
        if len(rows) * MIN_DEFICIT_RATIO < expected_count:
            chance = np.minimum(chance, (len(rows) / expected_count) ** 2 * len(rows) / self._row_count)
        chance += self._check.clean_repeat_fraction
        copy_rate = len(rows) / self._row_count
        for _ in range(EM_ITERATIONS):
            copy_rate = float((copy_rate / (copy_rate + chance)).sum()) / self._row_count
        odds = copy_rate / chance
        log_likelihood_ratio = np.log1p(odds).sum() - copy_rate * self._row_count
        is_rare = is_accidental(len(rows), self._row_count)
        if np.median(odds) >= MIN_MEDIAN_ODDS and log_likelihood_ratio >= MIN_LOG_LIKELIHOOD_RATIO:
            is_copy = np.ones(len(odds), bool)
        else:
            is_copy = odds >= (MIN_ODDS if is_rare else MIN_ODDS**2)
        rows = rows[is_copy]
        if not len(rows):
            return [], rows
        # A key identifies its record, so that with one, even frequent repeats are copies.
        is_rare |= bool(self._check.key_columns)
        evidence = compute_evidence(odds[is_copy], self._row_count)
        return [Duplicates(Cause("duplicate", ()), rows, first_rows[is_copy], evidence, is_rare)], rows

    def _compute_key_odds(self, key: KeyColumn, repeat_count: int) -> float:
        """Return the odds that the repeats of a key are errors."""
        pair_count = self._row_count**2 / 2
        if not is_accidental(repeat_count, self._row_count):
            # It may name a recurring customer, unless training showed that repeats are much rarer.
            return repeat_count / (key.training_collision * pair_count)
        # Far more repeats than random codes would have are no chance; far fewer show that codes are assigned.
        ratio = repeat_count / max(key.code_collision * pair_count, repeat_count / MAX_ODDS)
        return max(ratio, ratio**-2)


def _collect_repeats(
    finder: RepeatFinder, excluded_rows: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float16]]:
    """Return the repeats outside the ascending `excluded_rows`, with their first rows and information."""
    parts = []
    for records, first_rows in finder.iter_repeats():
        is_new = find_keys(excluded_rows, np.ascontiguousarray(records["row"])) < 0
        parts.append((records["row"][is_new], first_rows[is_new], records["information"][is_new]))
    rows, first_rows, information = map(np.concatenate, zip(*parts, strict=True))
    del parts
    order = np.argsort(rows)
    return rows[order], first_rows[order], information[order]
