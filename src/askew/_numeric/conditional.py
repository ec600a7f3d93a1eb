"""The conditional distribution of each column, given the others.

Two Gaussians are fitted: one to the values, in which sums are exact, and one to their logarithms, in which
products are. Each column is predicted by the one with the higher likelihood. The same model imputes missing
values, detects violated relations, and gives the expected range in a reason.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from askew._core.arrays import BoolArray, FloatArray, IntArray
from askew._core.threads import map_parallel
from askew._numeric.block_gaussian import fit_gaussian
from askew._numeric.kernels.cells import MAX_SCALED_VALUE, copy_transposed, scale_columns
from askew._numeric.kernels.jit import as_float64_rows
from askew._numeric.tails import JohnsonTails, compute_positive_quantile, compute_quantiles, count_present

# Minimum residual, as a fraction of a column's spread; rounding errors are smaller.
RESOLUTION = 0.005
MAX_DETERMINED_RATIO = 0.3  # a column is determined by the others if its residual ratio is below this
# A row with a residual of this many standard deviations is trimmed from the fit.
TRIM_Z_SCORE = 4.0
MAX_TRIMMED_FRACTION = 0.15  # at most this fraction of the rows is trimmed
# Fitting stops once a smaller fraction of rows changes status and no kept row is extreme.
CONVERGENCE_TOLERANCE = 0.01


def _compute_robust_std(X: FloatArray) -> FloatArray:
    """Return an outlier-resistant standard deviation about zero for each column."""
    return cast(FloatArray, compute_quantiles(np.abs(X), [0.85])[0] / 1.44)


def _is_discrete(Z: FloatArray) -> BoolArray:
    """Return a mask of the centered columns in which about half of the values, or more, are the median."""
    return cast(BoolArray, (Z == 0).sum(axis=0) >= 0.45 * (~np.isnan(Z)).sum(axis=0))


def _compute_min_spread(Z: FloatArray) -> FloatArray:
    """Return half the step between each column's values, so that rounding is never anomalous."""
    (columns := copy_transposed(Z)).sort()
    step = compute_positive_quantile(np.diff(columns).T, 0.5, default=1.0)
    return np.where(_is_discrete(Z), MAX_SCALED_VALUE, np.maximum(step / 2, RESOLUTION))


class TransformedGaussian:
    """A Gaussian over standardized columns. Those with a positive `floor` are log-transformed first."""

    def __init__(self, X: FloatArray, floor: FloatArray, zero_is_missing: BoolArray) -> None:
        self.floor, self.zero_is_missing = floor, zero_is_missing
        log_values = self._apply_log(X)
        self.center = compute_quantiles(log_values, [0.5])[0]
        self.scale = compute_positive_quantile(np.abs(log_values / 2 - self.center / 2), 0.9, default=1.0)

    def _apply_log(self, X: FloatArray) -> FloatArray:
        if not len(logged := np.flatnonzero(self.floor)):
            return X
        magnitudes = np.abs(X.T[logged])
        if self.zero_is_missing.any():
            magnitudes[self.zero_is_missing[logged, None] & (magnitudes == 0)] = np.nan
        log_values = X.copy()
        log_values.T[logged] = np.log(np.maximum(magnitudes, self.floor[logged, None], out=magnitudes))
        return log_values

    def transform(self, X: FloatArray) -> FloatArray:
        return scale_columns(as_float64_rows(self._apply_log(X)), self.center, self.scale)

    def inverse_transform(self, Z: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            values, logged = Z * self.scale + self.center, np.flatnonzero(self.floor)
            values.T[logged] = np.exp(values.T[logged])
        return cast(FloatArray, values.clip(-1e308, 1e308, out=values))

    def fit(self, Z: FloatArray, groups: IntArray) -> FloatArray:
        """Fit in rounds of imputation and trimming, and return the leave-one-out residuals."""
        missing_mask, n_features = np.isnan(Z), Z.shape[1]
        min_spread = np.where(_is_discrete(Z), 0.6, RESOLUTION)
        imputed = np.where(missing_mask, 0, Z)
        magnitude = np.abs(imputed).max(axis=1) / 2
        is_kept = magnitude <= max(TRIM_Z_SCORE, np.quantile(magnitude, 1 - MAX_TRIMMED_FRACTION))
        if (is_complete := is_kept & ~missing_mask.any(axis=1)).sum() > max(5 * n_features, 30):
            is_kept = is_complete
        for _ in range(4 if n_features <= 300 else 2):
            self.gaussian = fit_gaussian(imputed[is_kept], groups, RESOLUTION**2)
            imputed = self.gaussian.impute_missing(Z)
            residuals = self.gaussian.compute_residuals(imputed, is_kept)
            np.putmask(residuals, missing_mask, np.nan)
            z_scores = np.abs(residuals)
            z_scores /= np.maximum(_compute_robust_std(z_scores), min_spread)
            max_z_scores = np.fmax(np.fmax.reduce(z_scores, axis=1), magnitude)
            was_kept, is_kept = (
                is_kept,
                max_z_scores <= max(TRIM_Z_SCORE, np.quantile(max_z_scores, 1 - MAX_TRIMMED_FRACTION)),
            )
            if (
                (was_kept != is_kept).mean() < CONVERGENCE_TOLERANCE
                and max_z_scores[was_kept].max() < 2 * TRIM_Z_SCORE
                and not missing_mask.any()
            ):
                break
        return residuals

    def compute_neg_log_likelihood(self, Z: FloatArray, residuals: FloatArray) -> FloatArray:
        """Return minus each column's mean log-likelihood in the original units, up to a constant."""
        present_counts, cap = (
            count_present(Z),
            TRIM_Z_SCORE * np.maximum(_compute_robust_std(residuals), RESOLUTION),
        )
        magnitude = np.sqrt(np.nansum(np.minimum(np.abs(residuals), cap) ** 2, axis=0) / present_counts)
        log_jacobian = np.where(
            self.floor > 0, self.center + self.scale * (np.nansum(Z, axis=0) / present_counts), 0
        )
        return cast(FloatArray, np.log(np.maximum(magnitude, RESOLUTION)) + np.log(self.scale) + log_jacobian)


class ConditionalModel:
    """Predicts each feature from the others. Rows may contain NaN."""

    def fit(self, X: FloatArray, groups: IntArray) -> FloatArray:
        """Fit on a sample of rows, and return their leave-one-out z-scores.

        `groups` has an integer for each feature, equal for features that come from one column.
        """
        n_features, present_counts = X.shape[1], count_present(X)
        self.minimum, self.low, self.median, self.high, self.maximum = compute_quantiles(
            X, [0, 0.025, 0.5, 0.975, 1]
        )
        zeros, negatives = (X == 0).sum(axis=0) / present_counts, (X < 0).sum(axis=0) / present_counts
        smallest = compute_positive_quantile(X, 0, default=np.inf)
        is_loggable = (zeros < 0.25) & (negatives < 0.1) & (self.maximum > smallest)
        # A factor of zero makes the product zero too. Any other zero, such as no discount, is a plain value.
        zero_inflated = np.flatnonzero(is_loggable & (zeros > 0.01))
        is_zero = (X[:, zero_inflated] == 0).astype(np.float32)
        joint_zero_counts = is_zero.T @ is_zero
        is_loggable[zero_inflated] = (
            joint_zero_counts >= 0.9 * np.minimum.outer(*[joint_zero_counts.diagonal()] * 2)
        ).sum(axis=1) > 1
        self.components = [TransformedGaussian(X, np.zeros(n_features), np.zeros(n_features, bool))]
        if is_loggable.any():
            self.components.append(
                TransformedGaussian(X, np.where(is_loggable, smallest / 4, 0), is_loggable & (zeros > 0.01))
            )
        transformed = [component.transform(X) for component in self.components]
        residuals = map_parallel(
            lambda i: self.components[i].fit(transformed[i], groups), range(len(transformed)), "Relating"
        )
        self.is_logged = is_loggable
        if is_loggable.any():
            linear_loss, log_loss = map(
                TransformedGaussian.compute_neg_log_likelihood,
                self.components,
                transformed,
                residuals,
                strict=True,
            )
            self.is_logged = is_loggable & (log_loss < linear_loss - 0.03)
        Z, residual = self._select_components(transformed), self._select_components(residuals)
        if not self.is_logged.any():
            del self.components[1:]
        spread = _compute_robust_std(Z)
        self.residual_ratio = np.divide(
            _compute_robust_std(residual), spread, out=np.ones(n_features), where=spread > 0
        ).clip(max=1)
        # A column that is mostly one value has no tail to fit. It is scored only if it is determined.
        self.is_discrete = _is_discrete(Z)
        min_spread = _compute_min_spread(Z)
        self.residual_tails = JohnsonTails(
            residual, np.where(self.is_determined, np.where(self.is_discrete, 0.3, RESOLUTION), min_spread)
        )
        self.marginal_tails = JohnsonTails(
            transformed[0], _compute_min_spread(transformed[0]) if self.is_logged.any() else min_spread
        )
        return self._stack_z_scores(transformed[0], residual[:, self.is_determined])

    @property
    def is_determined(self) -> BoolArray:
        """A mask of the features that the others determine."""
        return self.residual_ratio < MAX_DETERMINED_RATIO

    def _select_components(self, by_component: Sequence[FloatArray]) -> FloatArray:
        return (
            np.where(self.is_logged, by_component[-1], by_component[0])
            if len(by_component) > 1
            else by_component[0]
        )

    def _stack_z_scores(self, Z: FloatArray, determined_residuals: FloatArray) -> FloatArray:
        z_scores = self.marginal_tails.compute_z_scores(Z)
        if not len(determined := np.flatnonzero(self.is_determined)):
            return z_scores
        return np.hstack([z_scores, self.residual_tails.compute_z_scores(determined_residuals, determined)])

    def compute_z_scores(self, X: FloatArray) -> FloatArray:
        """Return each cell's marginal z-score, followed by the conditional ones of determined features."""
        linear_values, determined = self.components[0].transform(X), np.flatnonzero(self.is_determined)
        residuals = np.empty((len(X), len(determined)))
        for index, component in enumerate(self.components):
            if (is_predicted := self.is_logged[determined] == index).any():
                Z, features = component.transform(X) if index else linear_values, determined[is_predicted]
                complete = component.gaussian.compute_residuals(component.gaussian.impute_missing(Z))
                residuals[:, is_predicted] = complete[:, features] + 0 * Z[:, features]  # propagates NaN
        return self._stack_z_scores(linear_values, residuals)

    def impute_missing(self, X: FloatArray) -> FloatArray:
        """Return `X` with each NaN replaced by its prediction from the rest of its row."""
        if not (missing_mask := np.isnan(X)).any():
            return X
        is_incomplete = missing_mask.any(axis=1)
        estimates = [
            component.inverse_transform(
                component.gaussian.impute_missing(component.transform(X[is_incomplete]))
            )
            for component in self.components
        ]
        imputed = X.copy()
        imputed[is_incomplete] = np.where(
            missing_mask[is_incomplete],
            self._select_components(estimates).clip(self.minimum, self.maximum),
            X[is_incomplete],
        )
        return imputed

    def predict_ranges(self, X: FloatArray, *, is_center_only: bool = False) -> FloatArray:
        """Return the low end, center and high end of each cell's range, with shape (3, rows, features).

        With `is_center_only`, the first axis has only the center.
        """
        offsets, by_component = self.residual_tails.compute_range(2.0)[:, None], []
        offsets = offsets[1:2] if is_center_only else offsets
        for component in self.components:
            Z = component.gaussian.impute_missing(component.transform(X))
            ranges = component.inverse_transform(Z - component.gaussian.compute_residuals(Z) + offsets)
            # A logged column predicts only a magnitude, so the range takes the sign of the cell.
            by_component.append(np.where(self.is_logged & (X < 0), -ranges[::-1], ranges))
        return self._select_components(by_component)
