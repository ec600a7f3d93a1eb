"""The row measures that the combiner turns into a ranking. Each is higher for a more unusual row."""

from typing import NamedTuple

import numpy as np

from askew._core.arrays import FloatArray, IntArray
from askew._numeric.block_gaussian import fit_gaussian, split_features
from askew._numeric.kernels.cells import asinh_in_place
from askew._numeric.kernels.row_reductions import compute_row_maxima, sum_log1p_squares, sum_root_excesses
from askew._numeric.tails import compute_quantiles
from askew.tables.auto.contrast import SuspectContrast
from askew.tables.auto.ensembles import RankGaussianizer
from askew.tables.auto.histograms import CellSurprisals, MarginalHistograms
from askew.tables.auto.references import ReferenceRows

CONSTANT_STD = 0.05  # stands in for the standard deviation of a constant feature
RESIDUAL_RIDGE = 1e-3  # of the mean variance; bounds the weight of an exact linear relation
RESIDUAL_QUANTILE = 0.8  # sets a residual's scale, below any anomalies
MIN_RESIDUAL_SCALE = 0.1  # in conditional standard deviations
SUSPECT_QUANTILE = 0.9  # unlabeled rows above it stand in for the anomalies
REFERENCE_QUANTILE = 0.95  # unlabeled rows above it are nobody's neighbors
MIN_MEASURE_SCALE = 1e-3  # bounds the amplification of rounding errors in a nearly constant measure
MAX_STANDARDIZED = 6.0  # bounds the combiner's inputs to the range that it was trained on

MEASURE_NAMES = (
    "neg_log_p",
    "residual",
    "decorrelated tail",
    "largest residual",
    "numeric density",
    "binary density",
    "value frequency",
    "unseen values",
    "range excess",
    "neighbor distance",
)
GENERAL_MEASURE_COUNT = 3  # the first measures, whose sum selects the suspects
# These count only above their median. A training row that is scored again matches its own values, so it
# falls far below, where the combiner would take it for one of a group of anomalies.
ONE_SIDED_INDICES = [MEASURE_NAMES.index(name) for name in ("value frequency", "unseen values")]


class Measurement(NamedTuple):
    measures: FloatArray  # (n_rows, n_measures), standardized
    residuals: FloatArray  # (n_rows, n_features): each cell less its linear prediction, scaled


class RowMeasures:
    """Computes MEASURE_NAMES for asinh-scaled rows without NaN, standardized on the training rows.

    After an unlabeled fit, the measures of `SuspectContrast` follow them.
    """

    def fit(
        self, Z: FloatArray, neg_log_p: FloatArray, groups: IntArray, is_clean: bool, rng: np.random.Generator
    ) -> Measurement:
        """Learn from `Z`, and return its leave-one-out measures.

        `groups` gives each feature's column. `is_clean` says that every row is normal.
        """
        self.std = np.where((std := Z.std(axis=0)) > 1e-9, std, CONSTANT_STD)
        standardized = (Z - Z.mean(axis=0)) / self.std
        blocks = [standardized[:, block] for block in split_features(Z.shape[1])]
        correlations = [block.T @ block / len(Z) for block in blocks]

        self.gaussian = fit_gaussian(Z, groups, RESIDUAL_RIDGE * float(Z.var(axis=0).mean()) + 1e-9)
        residuals = self.gaussian.compute_residuals(Z, np.ones(len(Z), bool))
        min_scale = MIN_RESIDUAL_SCALE * np.sqrt(self.gaussian.conditional_variances)
        self.residual_scale = compute_quantiles(np.abs(residuals), [RESIDUAL_QUANTILE])[0] + min_scale
        residuals /= self.residual_scale

        self.histograms = MarginalHistograms(Z, self.std)
        cells = self.histograms.compute_surprisals(Z, leave_one_out=True)
        self.is_numeric = (self.histograms.count_occupied_bins() > 2).astype(np.float64)
        # Features that are copies of each other share one unit of weight.
        self.tail_weights = 1 / np.concatenate(
            [np.square(matrix).sum(axis=0) for matrix in correlations]
        ).clip(1)
        self.unseen_weights = np.log((len(Z) + 1) / ((cells.frequency > 0).sum(axis=0) + 1))

        extremes = compute_quantiles(Z, np.array([0, len(Z) - 1, 1, len(Z) - 2]) / (len(Z) - 1))
        self.bounds = extremes[:2]
        # Without its own row, a feature's extreme value exceeds the second most extreme one.
        columns = self._compute_cell_measures(Z, neg_log_p, residuals, cells, extremes[2:])

        self.contrast: SuspectContrast | None = None
        inlier_indices = np.arange(len(Z))
        if not is_clean:
            general = np.column_stack(columns[:GENERAL_MEASURE_COUNT])
            total = _standardize_measures(general, *_fit_standardization(general)).sum(axis=1)
            is_suspect = total >= np.quantile(total, SUSPECT_QUANTILE)
            self.contrast = SuspectContrast(Z, self.std, correlations, cells.density, is_suspect)
            inlier_indices = np.flatnonzero(total <= np.quantile(total, REFERENCE_QUANTILE, method="higher"))
        self.gaussianizer, self.references = RankGaussianizer(Z), ReferenceRows()
        normal_scores = self.gaussianizer.transform(Z)
        columns.append(self.references.fit(normal_scores, inlier_indices, rng))
        columns += self.contrast.compute_measures(Z, normal_scores, cells.density) if self.contrast else []
        measures = np.column_stack(columns)
        self.median, self.scale = _fit_standardization(measures)
        return Measurement(self._scale_measures(measures), residuals)

    def transform(self, Z: FloatArray, neg_log_p: FloatArray) -> Measurement:
        """Return the measures of new rows."""
        cells = self.histograms.compute_surprisals(Z, leave_one_out=False)
        residuals = self.gaussian.compute_residuals(Z)
        residuals /= self.residual_scale
        columns = self._compute_cell_measures(Z, neg_log_p, residuals, cells, self.bounds)
        normal_scores = self.gaussianizer.transform(Z)
        columns.append(self.references.compute_distances(normal_scores))
        columns += self.contrast.compute_measures(Z, normal_scores, cells.density) if self.contrast else []
        return Measurement(self._scale_measures(np.column_stack(columns)), residuals)

    def _compute_cell_measures(
        self,
        Z: FloatArray,
        neg_log_p: FloatArray,
        residuals: FloatArray,
        cells: CellSurprisals,
        bounds: FloatArray,
    ) -> list[FloatArray]:
        return [
            neg_log_p,
            sum_log1p_squares(residuals),
            cells.tail @ self.tail_weights,
            compute_row_maxima(np.abs(residuals)),
            cells.density @ self.is_numeric,
            cells.density @ (1 - self.is_numeric),
            cells.frequency @ self.is_numeric,
            np.dot(cells.frequency > 0, self.unseen_weights),  # only a count of 0 has a positive surprisal
            sum_root_excesses(Z, bounds, self.std),
        ]

    def _scale_measures(self, measures: FloatArray) -> FloatArray:
        standardized = _standardize_measures(measures, self.median, self.scale)
        standardized[:, ONE_SIDED_INDICES] = standardized[:, ONE_SIDED_INDICES].clip(0)
        return standardized


def _fit_standardization(measures: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each measure's median, and its distance to the 0.9 quantile as a scale."""
    median, upper = np.quantile(measures, [0.5, 0.9], axis=0)
    return median, np.maximum(upper - median, 0.5 * measures.std(axis=0)).clip(MIN_MEASURE_SCALE)


def _standardize_measures(measures: FloatArray, median: FloatArray, scale: FloatArray) -> FloatArray:
    standardized = np.ascontiguousarray((measures - median) / scale)
    asinh_in_place(standardized.ravel())
    return standardized.clip(-MAX_STANDARDIZED, MAX_STANDARDIZED)
