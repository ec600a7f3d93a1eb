"""The default detector for tables."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from askew._core.arrays import BoolArray, FloatArray, IndexArray
from askew._core.errors import AskewError
from askew._core.sampling import sample_rows
from askew._core.threads import get_thread_count, map_parallel, split_range
from askew._numeric.conditional import ConditionalModel
from askew.base import Detector
from askew.settings import Seed
from askew.tables.auto.ensembles import NoveltyEnsemble
from askew.tables.auto.ranker import Ranker, Ranking
from askew.tables.auto.semi_supervised import SemiSupervisedScorer
from askew.tables.auto.unsupervised import UnsupervisedScorer

# Maximum training sample sizes.
MAX_CLEAN_ROWS, MAX_UNLABELED_ROWS, MAX_ANOMALY_ROWS = 5_000, 10_000, 20_000
MIN_CHUNK_ROWS = 4_000  # with fewer, threads would mostly wait for the GIL
MIN_NORMAL_ROWS = 60  # labeled normal rows needed to fit as on a clean table


@dataclass(kw_only=True, eq=False, repr=False)
class Auto(Detector):
    """An ensemble whose members depend on the labels: clean rows, unlabeled rows, or some anomalies.

    The score approximates minus the log of a tail probability: 2.3 at the 90th percentile of normal rows.
    It is fitted on a bounded sample, so its cost is linear in the rows. `X` has shape
    (n_samples, n_features) and may contain NaN; scores have shape (n_samples,).

    Parameters
    ----------
    groups
        An integer for each feature, equal for features that come from one column. `Model` sets it.
    random_state
        The seed for sampling rows and growing trees.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> inlier, outlier = Auto().fit(X).decision_function([[0, 0, 0], [9, 0, 0]])
    >>> bool(outlier > inlier)
    True
    """

    groups: tuple[int, ...] | None = None
    random_state: Seed = 0

    uses_labels = True
    allows_missing = True
    scores_out_of_sample = True
    scores_are_neg_log_p = True

    @property
    def stored_row_count(self) -> int:
        ensemble = self.unsupervised_.ensemble
        # A `NoveltyEnsemble` holds every sampled row, and so the ranker's rows too.
        ranker = None if isinstance(ensemble, NoveltyEnsemble) else self.ranker_
        return (
            len(ensemble)
            + (len(ranker.measures.references.rows) if ranker else 0)
            + (len(self.semi_supervised_.supervised) if self.semi_supervised_ else 0)
        )

    @property
    def conditional_model_(self) -> ConditionalModel:
        return self.unsupervised_.conditional_model

    def _fit(self, X: FloatArray, labels: FloatArray) -> FloatArray:
        rng = np.random.default_rng(self.random_state)
        groups = np.arange(X.shape[1]) if self.groups is None else np.array(self.groups)
        if len(groups) != X.shape[1]:
            raise AskewError(f"groups has {len(groups)} entries for {X.shape[1]} features; give one each.")
        if (labels != 1).sum() < 2:
            raise AskewError(
                f"Auto needs at least 2 rows that are not labelled anomalous, "
                f"but y has {(labels != 1).sum()}."
            )

        def sample_indices(mask: BoolArray, max_count: int) -> IndexArray:
            return np.flatnonzero(mask)[sample_rows(int(mask.sum()), max_count, rng)]

        self.unsupervised_, self.semi_supervised_ = UnsupervisedScorer(), None
        is_unlabeled, scores = np.isnan(labels), np.full(len(X), np.nan)
        is_clean = not is_unlabeled.any() or (labels == 0).sum() >= MIN_NORMAL_ROWS
        if is_unlabeled.any():
            rows = sample_indices(labels != 1, MAX_UNLABELED_ROWS)
            sample = self.unsupervised_.fit(X[rows], groups, False, rng)
            # Dismissed findings are labeled normal too, but they score highest and are a biased sample.
            if is_clean:
                labeled_scores = self.unsupervised_.score(X[sample_indices(labels == 0, 2_000)]).neg_log_p
                is_clean = np.median(labeled_scores) < np.quantile(sample.neg_log_p, 0.75)
        if is_clean:
            normal_indices, novelty_scorer = sample_indices(labels == 0, MAX_CLEAN_ROWS), UnsupervisedScorer()
            normal_sample = novelty_scorer.fit(X[normal_indices], groups, True, rng)
            # Reject a biased normal sample, against which most unlabeled rows would score high.
            if is_unlabeled.any():
                unlabeled_scores = novelty_scorer.score(X[sample_indices(is_unlabeled, 2_000)]).neg_log_p
                is_clean = np.median(unlabeled_scores) < np.quantile(normal_sample.neg_log_p, 0.85)
            if is_clean:
                rows, sample, self.unsupervised_ = normal_indices, normal_sample, novelty_scorer
        ranker = Ranker()
        ranking = ranker.fit(sample.scaled, sample.neg_log_p, groups, bool(is_clean), rng)
        self.ranker_: Ranker | None = ranker  # None in models of formats 1 and 2
        scores[rows] = ranking.scores

        if (labels == 1).any():
            other_indices = np.setdiff1d(
                np.r_[
                    sample_indices(labels == 1, MAX_ANOMALY_ROWS), sample_indices(labels == 0, MAX_CLEAN_ROWS)
                ],
                rows,
            )
            rows, self.semi_supervised_ = np.r_[rows, other_indices], SemiSupervisedScorer()
            ranking = Ranking(
                *map(np.concatenate, zip(ranking, self._rank_rows(X[other_indices])[1], strict=True))
            )
            scores[rows] = self.semi_supervised_.fit(
                self.conditional_model_.impute_missing(X[rows]), ranking, labels[rows], rng
            )
        remaining_indices = np.flatnonzero(np.isnan(scores))
        scores[remaining_indices] = _score_in_chunks(self._score_chunk, X, remaining_indices)
        return scores

    def _score(self, X: FloatArray) -> FloatArray:
        return _score_in_chunks(self._score_chunk, X)

    def _score_chunk(self, X: FloatArray) -> FloatArray:
        imputed, ranking = self._rank_rows(X)
        return self.semi_supervised_.score(imputed, ranking) if self.semi_supervised_ else ranking.scores

    def _rank_rows(self, X: FloatArray) -> tuple[FloatArray, Ranking]:
        """Return new rows with their missing values imputed, and their unsupervised ranking."""
        neg_log_p, imputed, scaled = self.unsupervised_.score(X)
        if self.ranker_ is None:
            return imputed, Ranking(neg_log_p, neg_log_p, X[:, :0], X[:, :0])
        return imputed, self.ranker_.score(scaled, neg_log_p)


def _score_in_chunks(
    score: Callable[[FloatArray], FloatArray], X: FloatArray, rows: IndexArray | None = None
) -> FloatArray:
    """Score `rows`, or all of `X`, in parallel chunks that fit in the CPU cache."""
    row_count, max_size = len(X if rows is None else rows), min(max((1 << 17) // X.shape[1], 512), 8192)
    # Each thread gets the same number of equal chunks.
    thread_count = min(max(row_count // MIN_CHUNK_ROWS, 1), get_thread_count())
    chunk_count = thread_count * max(math.ceil(row_count / max_size / thread_count), 1)
    parts = split_range(row_count, math.ceil(row_count / chunk_count))
    scores = map_parallel(lambda part: score(X[part if rows is None else rows[part]]), parts)
    return np.concatenate([[], *scores])
