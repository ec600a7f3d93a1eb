"""The two ensembles of `Auto`: one for clean training rows, one for unlabeled rows.

Each takes rows `Z` without NaN that its `scaler` has transformed, and returns member scores of shape
(rows, members). `self_indices` has each row's index among the training rows, or -1.
"""

import numpy as np

from askew._core.arrays import FloatArray, IndexArray, IntArray
from askew._core.sampling import find_self_indices, sample_rows
from askew._numeric.block_gaussian import fit_gaussian
from askew._numeric.kernels.curves import KNOT_COUNT, apply_curves
from askew._numeric.kernels.neighbors import NeighborIndex, compute_distances
from askew._numeric.kernels.subsamples import compute_mean_nearest_distance, draw_subsamples
from askew._numeric.normal import (
    compute_normal_probabilities,
    compute_normal_quantiles,
    compute_upper_z_score,
)
from askew.scaling import Scaler
from askew.tables.graph import NEAREST_COUNT, Edges, compute_local_radii, compute_relative_knn_distance


class RankGaussianizer:
    """Maps each value's rank to a Gaussian quantile, which expands the dense side of a skewed column.

    A column that is mostly one value has few ranks, and keeps its asinh-scaled value.
    """

    OUTPUT_SCALE = 0.6  # approximate spread of an asinh-scaled column

    def __init__(self, Z: FloatArray) -> None:
        self.ranked_features = np.flatnonzero((Z == 0).mean(axis=0) <= 0.45)
        max_z_score = compute_upper_z_score(1 / (len(Z) + 1))
        fractions = compute_normal_probabilities(np.linspace(-max_z_score, max_z_score, KNOT_COUNT - 1))
        knot_indices = np.rint(fractions * (len(Z) + 1)).astype(int) - 1
        self.curves = np.full((len(self.ranked_features), 3, KNOT_COUNT), np.inf)
        for curve, sorted_values in zip(self.curves, np.sort(Z[:, self.ranked_features].T), strict=True):
            knots = np.unique(sorted_values[knot_indices])
            ranks = (sorted_values.searchsorted(knots) + sorted_values.searchsorted(knots, "right") + 1) / 2
            z_scores = self.OUTPUT_SCALE * compute_normal_quantiles(ranks / (len(Z) + 1))
            curve[:, 1 : len(knots) + 1] = knots, z_scores, np.append(np.diff(z_scores) / np.diff(knots), 1)
            curve[:, 0] = knots[0], z_scores[0], 1  # slope 1 beyond either end

    def transform(self, Z: FloatArray) -> FloatArray:
        return apply_curves(Z, self.ranked_features, self.curves)


class NoveltyEnsemble:
    """Neighbor distance, relative neighbor distance and largest z-score, for normal training rows."""

    NEIGHBOR_COUNT = 8

    weights = np.array([1.0, 1.0, 0.6])

    def __init__(self, Z: FloatArray, scaler: Scaler, groups: IntArray, rng: np.random.Generator) -> None:
        self.scaler, self.gaussianizer = scaler, RankGaussianizer(Z)
        ranked = self.gaussianizer.transform(Z)
        self.minkowski_p = 1  # Manhattan distance, since the largest z-score is a separate member
        self.rows, self.ranked_index = Z, NeighborIndex(ranked)
        self.radius = compute_local_radii(
            Edges.from_index(ranked, self.ranked_index, 5, np.arange(len(Z))).distances
        )
        self.gaussian = fit_gaussian(Z, groups, ridge=float(1e-3 * Z.var(axis=0).mean() + 1e-9))

    def __len__(self) -> int:
        return len(self.ranked_index)

    def compute_member_scores(self, Z: FloatArray, self_indices: IndexArray | None) -> FloatArray:
        edges = Edges.from_index(
            self.gaussianizer.transform(Z), self.ranked_index, self.NEIGHBOR_COUNT, self_indices
        )
        distance = compute_distances(Z, self.rows, edges.indices, self.minkowski_p)[:, :NEAREST_COUNT].mean(
            axis=1
        )
        max_z_score = self.gaussian.compute_z_scores(
            Z, None if self_indices is None else self_indices >= 0
        ).max(axis=1)
        return np.column_stack([distance, compute_relative_knn_distance(edges, self.radius), max_z_score])


class OutlierEnsemble:
    """Subsample distance and Mahalanobis distance, for training rows that include anomalies.

    Nearby anomalies would mask each other as neighbors. So distances are measured to small random subsamples,
    from which high-scoring rows are trimmed in rounds.
    """

    SUBSAMPLE_COUNT, POOL_SIZE = 48, 384  # subsamples per round, and the rows that they are drawn from
    # Subsample size, and the lowest-scoring fraction of rows that is sampled.
    ROUNDS = ((8, 1.0), (16, 0.8), (24, 0.8))
    INLIER_FRACTION = 0.7  # lowest-scoring fraction of rows, to which the Gaussian is fitted

    weights = np.array([1.0, 1.0])

    def __init__(self, Z: FloatArray, scaler: Scaler, groups: IntArray, rng: np.random.Generator) -> None:
        self.scaler, distance = scaler, np.zeros(len(Z))
        for size, fraction in self.ROUNDS:
            inlier_indices = np.flatnonzero(distance <= np.quantile(distance, fraction, method="higher"))
            self.pool_indices = inlier_indices[sample_rows(len(inlier_indices), self.POOL_SIZE, rng)]
            self.rows = Z[self.pool_indices].astype(np.float32)
            self.subsamples = draw_subsamples(len(self), size, self.SUBSAMPLE_COUNT, rng)
            distance = compute_mean_nearest_distance(
                Z, self.rows, self.subsamples, find_self_indices(len(Z), self.pool_indices)
            )
        self.is_inlier = distance <= np.quantile(distance, self.INLIER_FRACTION, method="higher")
        self.gaussian = fit_gaussian(
            Z[self.is_inlier], groups, ridge=float(0.03 * Z.var(axis=0).mean() + 1e-9)
        )

    def __len__(self) -> int:
        return len(self.rows)

    def compute_member_scores(self, Z: FloatArray, self_indices: IndexArray | None) -> FloatArray:
        pool_self_indices, is_fitted = np.full(len(Z), -1), None
        if self_indices is not None:
            indices = np.searchsorted(self.pool_indices, self_indices).clip(max=len(self.pool_indices) - 1)
            pool_self_indices, is_fitted = (
                np.where(self.pool_indices[indices] == self_indices, indices, -1),
                (self_indices >= 0) & self.is_inlier[self_indices],
            )
        distance = compute_mean_nearest_distance(Z, self.rows, self.subsamples, pool_self_indices)
        return np.column_stack([distance, self.gaussian.compute_distances(Z, is_fitted)])
