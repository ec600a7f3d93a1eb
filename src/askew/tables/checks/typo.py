"""Misspellings of a frequent value.

A rare value near a frequent one is either a misspelling or a real value that is similar by chance. The
odds are the expected number of misspellings of the frequent value, which grows with its count, over the
expected number of such coincidences, which grows with the column's number of rare values.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from askew._core.formatting import quote_text
from askew.tables.checks.base import Cause, CellCheck, Violations
from askew.tables.checks.edits import (
    CODE_LENGTH,
    Match,
    estimate_collision,
    find_matches,
    generate_deletions,
    measure_deleted_word,
)
from askew.tables.checks.evidence import compute_evidence, is_accidental
from askew.tables.checks.hashing import MISSING_KEY, find_keys
from askew.tables.checks.names import ValueNames
from askew.tables.checks.table import CheckColumn, CheckTable
from askew.tables.checks.wording import format_row_count

MIN_TARGET_COUNT = 4  # Rows that must hold a value before it can be the correct spelling of another.
MIN_COUNT_RATIO = 2  # The correct spelling is more than this many times as frequent as a misspelling.
MAX_TARGETS = 1_000  # The most frequent values of a column, with which the others are compared.
MAX_VALUES = 20_000  # A column with more distinct values in the training sample is not checked.
MAX_LENGTH = 256  # Characters; longer text is not compared.
MAX_HASHED_LENGTH = 40  # Characters; bounds the hashes stored for a value that a model may not hold as text.
PRIOR_TYPO_RATE = 0.002  # Misspelled cells per row, before the column is seen ...
PRIOR_ROW_COUNT = 1_000  # ... which weighs as much as this many rows.
SYSTEMATIC_FRACTION = (
    5e-4  # Of misspellings, those that recur at any count; others recur with odds 1 / count².
)
EM_ITERATIONS = 5


class Vocabulary(NamedTuple):
    """A column's distinct normalized values, most frequent first."""

    text: list[str]
    keys: NDArray[np.int64]
    counts: NDArray[np.int64]


class Corrections(NamedTuple):
    """For each of some values, the index of its correct spelling, and the odds that it is misspelled."""

    target_indices: NDArray[np.intp]
    odds: NDArray[np.float64]


def learn_typo_checks(table: CheckTable, *, is_clean: bool, rng: np.random.Generator) -> list[CellCheck]:
    """Return a check for each text column that has frequent values."""
    checks: list[CellCheck] = []
    for column in table.values():
        if column.holds_words and column.is_text_typed and len(column.distinct_text) <= MAX_VALUES:
            vocabulary = _build_vocabulary(column)
            if len(vocabulary.counts) and vocabulary.counts[0] >= MIN_TARGET_COUNT:
                checks.append(_fit_check(column, vocabulary, is_clean))
    return checks


def _build_vocabulary(column: CheckColumn) -> Vocabulary:
    codes = column.codes[column.keys != MISSING_KEY]
    counts = Counter[str]()
    for text, count in zip(column.distinct_normalized.to_pylist(), np.bincount(codes).tolist(), strict=False):
        if count and len(text) <= MAX_LENGTH:
            counts[text] += count
    ranked = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    return Vocabulary(ranked, column.hash_text(ranked), np.array([counts[text] for text in ranked], np.int64))


def _fit_check(column: CheckColumn, vocabulary: Vocabulary, is_clean: bool) -> TypoCheck:
    counts, row_count = vocabulary.counts, int(vocabulary.counts.sum())
    targets = vocabulary.text[: min(int((counts >= MIN_TARGET_COUNT).sum()), MAX_TARGETS)]
    matches = list(find_matches(vocabulary.text, targets))
    density = _estimate_density(targets, matches, counts)
    # In clean rows, a repeated value is real. A single one is judged like a new row's, for calibration.
    matches = [
        match
        for match in matches
        if counts[match.target_index] > MIN_COUNT_RATIO * counts[match.candidate_index]
        and not (is_clean and counts[match.candidate_index] > 1)
    ]
    probabilities, typo_rate = np.zeros(len(counts)), PRIOR_TYPO_RATE
    probabilities[[match.candidate_index for match in matches]] = 0.5
    repetition = counts**-2.0 + SYSTEMATIC_FRACTION
    for _ in range(EM_ITERATIONS if matches else 1):
        weights = typo_rate / density / _count_real_values(counts, probabilities) * repetition
        corrections = _select_corrections(matches, counts, weights)
        probabilities = corrections.odds / (1 + corrections.odds)
        typo_rate = (probabilities.sum() + PRIOR_TYPO_RATE * PRIOR_ROW_COUNT) / (
            counts[: len(targets)].sum() + PRIOR_ROW_COUNT
        )
    is_typo = corrections.odds > 1
    is_typo[is_typo] = ~is_typo[corrections.target_indices[is_typo]]
    # A frequent misspelling is reported, but flags no row.
    is_rare = [
        is_accidental(count, row_count) if typo else False
        for count, typo in zip(counts.tolist(), is_typo.tolist(), strict=True)
    ]
    order, target_keys = np.argsort(vocabulary.keys), vocabulary.keys[: len(targets)]
    is_public = column.is_public(targets, counts[: len(targets)])
    is_usable = ~is_typo[: len(targets)]
    new_value_count = ((1 - probabilities)[counts <= 2]).sum() + 0.5
    return TypoCheck(
        column.name,
        row_count,
        is_clean,
        vocabulary.keys[order],
        np.where(is_typo, corrections.target_indices, -1)[order].astype(np.int32),
        corrections.odds[order].astype(np.float32),
        np.array(is_rare)[order],
        target_keys,
        counts[: len(targets)],
        ValueNames(column, target_keys),
        float(typo_rate / density / new_value_count),
        {int(index): targets[index] for index in np.flatnonzero(is_public & is_usable)},
        *_hash_deletions(column, {int(i): targets[i] for i in np.flatnonzero(~is_public & is_usable)}),
    )


def _estimate_density(targets: list[str], matches: list[Match], counts: NDArray[np.int64]) -> float:
    """Return how many times more often than the prior expects the column's frequent values are similar."""
    observed = sum(
        match.candidate_index < len(targets)
        and match.edit_count == 1
        and counts[match.target_index] <= 10 * counts[match.candidate_index]
        and match.target_index < match.candidate_index
        for match in matches
    )
    expected = (len(targets) - 1) / 2 * sum(estimate_collision(len(target)) for target in targets)
    return float((observed + 1) / (expected + 1))


def _count_real_values(counts: NDArray[np.int64], probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, for each value, the expected number of other real values within a factor 2 of its count."""
    totals = np.concatenate([[0], np.cumsum(1 - probabilities)])
    starts, ends = np.searchsorted(-counts, -2 * counts), np.searchsorted(-counts, -counts / 2, "right")
    return np.asarray(totals[ends] - totals[starts] - (1 - probabilities) + 0.5, np.float64)


def _select_corrections(
    matches: list[Match], target_counts: NDArray[np.int64], weights: NDArray[np.float64]
) -> Corrections:
    """Return the best match of each candidate. `weights` holds each candidate's factor of the odds."""
    corrections = Corrections(np.full(len(weights), -1), np.zeros(len(weights)))
    for match in matches:
        index = match.candidate_index
        odds = weights[index] * target_counts[match.target_index] * match.frequency / match.collision
        if odds > corrections.odds[index]:
            corrections.target_indices[index], corrections.odds[index] = match.target_index, odds
    return corrections


def _hash_deletions(
    column: CheckColumn, targets: dict[int, str]
) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Return the ascending keys of `targets` and of their deletions, and the index of each one's target."""
    variants = [
        (variant, index)
        for index, text in targets.items()
        if len(text) <= MAX_HASHED_LENGTH
        for variant in generate_deletions(text)
    ]
    keys, first_indices = np.unique(column.hash_text([text for text, _ in variants]), return_index=True)
    return keys, np.array([index for _, index in variants], np.int32)[first_indices]


@dataclass(eq=False)
class TypoCheck:
    """Training values keep the verdict reached at fit. A new value is compared with the frequent ones."""

    column: str
    row_count: int
    is_clean: bool
    known_keys: NDArray[np.int64]  # Ascending; the next three arrays are parallel to it.
    known_target_indices: NDArray[np.int32]  # -1 for a real value.
    known_odds: NDArray[np.float32]
    known_is_rare: NDArray[np.bool_]
    target_keys: NDArray[np.int64]
    target_counts: NDArray[np.int64]
    target_names: ValueNames
    new_value_weight: float  # The column's factor of the odds for a value that training did not have.
    public_targets: dict[int, str]  # The normalized text of the targets that a model may hold.
    deletion_keys: NDArray[np.int64]  # Of the other targets, which new values match only within one edit.
    deletion_target_indices: NDArray[np.int32]

    def _correct_values(self, table: CheckTable) -> tuple[Corrections, NDArray[np.bool_]]:
        """Return the correction of each distinct text of the column, and whether its rows are flagged."""
        column = table[self.column]
        indices = find_keys(self.known_keys, column.distinct_keys)
        target_indices = self.known_target_indices[indices].astype(np.intp)
        is_known_typo = (indices >= 0) & (target_indices >= 0) & (table.is_training or not self.is_clean)
        odds = np.where(is_known_typo, self.known_odds[indices].astype(float), 0)
        if len(new := np.flatnonzero((indices < 0) & (column.distinct_keys != MISSING_KEY))):
            values = column.distinct_normalized.take(new).to_pylist()
            weights = np.full(len(new), self.new_value_weight)
            target_indices[new], odds[new] = _select_corrections(
                self._match_new_values(column, values), self.target_counts, weights
            )
        return Corrections(target_indices, odds), self.known_is_rare[indices] | (indices < 0)

    def _match_new_values(self, column: CheckColumn, values: list[str]) -> list[Match]:
        public_indices = list(self.public_targets)
        matches = [
            match._replace(target_index=public_indices[match.target_index])
            for match in find_matches(values, list(self.public_targets.values()))
        ]
        if not len(self.deletion_keys):
            return matches
        variants = [
            (variant, index)
            for index, text in enumerate(values)
            if len(text) <= MAX_HASHED_LENGTH + 1
            for variant in generate_deletions(text)
        ]
        found = find_keys(self.deletion_keys, column.hash_text([variant for variant, _ in variants]))
        for variant_index in np.flatnonzero(found >= 0):
            variant, index = variants[variant_index]
            if (word_length := measure_deleted_word(values[index], variant)) > CODE_LENGTH:
                target_index = int(self.deletion_target_indices[found[variant_index]])
                matches.append(Match(index, target_index, 1, estimate_collision(word_length)))
        return matches

    def find_violations(self, table: CheckTable) -> list[Violations]:
        values = table[self.column].distinct_normalized
        # This spares a single row the hashing.
        if len(values) <= len(self.public_targets) and set(values.to_pylist()) <= {
            *self.public_targets.values()
        }:
            return []
        (target_indices, odds), is_rare = self._correct_values(table)
        if not (odds > 1).any():
            return []
        found, codes = [], table[self.column].codes
        for affects_score in True, False:
            if len(rows := np.flatnonzero(((odds > 1) & (is_rare == affects_score))[codes])):
                found.append(
                    Violations(
                        Cause("typo", (self.column,)),
                        self.column,
                        rows,
                        compute_evidence(odds[codes[rows]], self.row_count),
                        self.target_names.get_names(self.target_keys[target_indices[codes[rows]]]),
                        affects_score=affects_score,
                        masks_cells=True,
                    )
                )
        return found

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        column = table[self.column]
        indices = self._correct_values(table)[0].target_indices[column.codes[violations.rows]]
        return [
            f"{self.column} is {quote_text(value)}, probably a misspelling of "
            f"{'a value that' if name is None else f'{quote_text(name)}, which'} "
            f"{count:,} {table.training_rows_name} have"
            for value, name, count in zip(
                column.get_text(violations.rows),
                self.target_names.get_names(self.target_keys[indices]),
                self.target_counts[indices].tolist(),
                strict=True,
            )
        ]

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        return f"{self.column} looks misspelled in {format_row_count(row_count)}"
