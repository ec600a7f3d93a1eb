"""One multivariate Gaussian, used to predict each cell from the rest of its row."""

from functools import cached_property
from typing import cast

import numpy as np

from askew._core.arrays import BoolArray, FloatArray, IntArray
from askew._numeric.kernels.imputation import MIN_LEVERAGE_COMPLEMENT, divide_by_leverage, impute_missing
from askew._numeric.kernels.jit import as_float64_rows

MAX_DIRECT_SIZE = 48  # Bounds a triangular matrix that is inverted as a general one.


def _invert_lower_triangle(matrix: FloatArray) -> FloatArray:
    """Invert by blocks. NumPy has no triangular inverse, and SciPy takes long to import."""
    if len(matrix) <= MAX_DIRECT_SIZE:
        return np.linalg.inv(matrix)
    inverse, half = np.zeros(matrix.shape), len(matrix) // 2
    inverse[:half, :half] = first = _invert_lower_triangle(matrix[:half, :half])
    inverse[half:, half:] = second = _invert_lower_triangle(matrix[half:, half:])
    inverse[half:, :half] = -second @ matrix[half:, :half] @ first
    return inverse


class Gaussian:
    """A Gaussian fitted to rows without NaN.

    `groups` has an integer for each feature, equal for features that come from one column. The covariance is
    regularized by `ridge`, and by more as the number of features approaches the number of rows.
    """

    def __init__(self, Z: FloatArray, groups: IntArray, ridge: float) -> None:
        self.n_samples, n_features = Z.shape
        self.mean = Z.mean(axis=0)
        centered = Z - self.mean
        covariance = centered.T @ centered / self.n_samples
        shrinkage = covariance.trace() / n_features * min(n_features / self.n_samples, 2) ** 3
        covariance[np.diag_indices(n_features)] += max(ridge + shrinkage, 1e-11 * covariance.trace())
        inverse_factor = _invert_lower_triangle(np.linalg.cholesky(covariance))
        self.precision = inverse_factor.T @ inverse_factor
        # A feature is not predicted from its own group, since a category's indicators are collinear.
        self.blocks = [np.flatnonzero(groups == group) for group in np.flatnonzero(np.bincount(groups) > 1)]
        self.inverses = [np.linalg.inv(self.precision[block[:, None], block]) for block in self.blocks]

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_residual_weights"}

    @cached_property
    def _residual_weights(self) -> FloatArray:
        """The matrix that maps a centered row to its residuals."""
        weights = self.precision * self.conditional_variances
        for block, inverse in zip(self.blocks, self.inverses, strict=True):
            weights[:, block] = self.precision[:, block] @ inverse
        return weights

    @property
    def conditional_variances(self) -> FloatArray:
        """The variance of each feature, given all others."""
        return 1 / self.precision.diagonal()

    def impute_missing(self, Z: FloatArray) -> FloatArray:
        """Return `Z` with each NaN replaced by its conditional mean."""
        if not np.isnan(Z).any():
            return Z
        if self.precision.shape != (Z.shape[1],) * 2:
            raise ValueError(f"Z must match precision.shape={self.precision.shape}, got shape {Z.shape}.")
        centered = np.ascontiguousarray(Z - self.mean)
        impute_missing(centered, self.precision)
        return centered + self.mean

    def compute_residuals(self, Z: FloatArray, is_fitted: BoolArray | None = None) -> FloatArray:
        """Return each cell minus its prediction; leave-one-out for the rows in `is_fitted`."""
        centered = Z - self.mean
        residuals = centered @ self._residual_weights
        if is_fitted is not None:
            variances = self.conditional_variances
            gradient = centered @ self.precision if self.blocks else residuals / variances
            weights = is_fitted / self.n_samples
            divide_by_leverage(residuals, as_float64_rows(centered), gradient, variances, weights)
        return cast(FloatArray, residuals)

    def compute_z_scores(self, Z: FloatArray, is_fitted: BoolArray | None = None) -> FloatArray:
        """Return absolute residuals in standard deviations; leave-one-out for the rows in `is_fitted`."""
        variances = self.conditional_variances
        for block, inverse in zip(self.blocks, self.inverses, strict=True):
            variances[block] = inverse.diagonal()
        z_scores = np.abs(residuals := self.compute_residuals(Z), out=residuals)
        z_scores /= np.sqrt(variances)
        if is_fitted is not None:
            leverage_complement = np.maximum(
                1 - is_fitted * self.compute_distances(Z) ** 2 / self.n_samples, 1e-4
            )[:, None]
            z_scores /= np.sqrt(
                leverage_complement
                * (leverage_complement + is_fitted[:, None] * z_scores**2 / self.n_samples)
            )
        return z_scores

    def compute_distances(self, Z: FloatArray, is_fitted: BoolArray | None = None) -> FloatArray:
        """Return Mahalanobis distances; leave-one-out for the rows in `is_fitted`."""
        centered = Z - self.mean
        squared_distances = np.einsum("ij,ij->i", centered @ self.precision, centered).clip(0)
        if is_fitted is not None:
            squared_distances /= np.maximum(
                1 - is_fitted * squared_distances / self.n_samples, MIN_LEVERAGE_COMPLEMENT
            )
        return cast(FloatArray, np.sqrt(squared_distances))
