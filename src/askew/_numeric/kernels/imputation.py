"""Conditional means and leave-one-out residuals of a zero-mean Gaussian."""

import numpy as np

from askew._numeric.kernels.jit import summing_kernel

MIN_LEVERAGE_COMPLEMENT = 0.02  # Bounds the factor by which leaving a row out enlarges its residuals.


@summing_kernel
def impute_missing(Z: np.ndarray, precision: np.ndarray) -> None:
    """Replace each row's NaNs, in place, by their conditional mean."""
    n_features, u = Z.shape[1], np.uint64
    missing, solution = np.empty(n_features, np.int64), np.empty(n_features)
    cholesky, factored_count = np.empty((n_features, n_features)), 0
    for row in Z:
        missing_count = 0
        for j in range(n_features):
            if np.isnan(row[j]):
                if missing_count < factored_count and missing[missing_count] != j:
                    factored_count = missing_count
                missing[missing_count], row[j] = j, 0.0
                missing_count += 1
        # Solve P[missing, missing] x = -P[missing, observed] z by Cholesky decomposition. Its leading
        # `factored_count` rows are those of an earlier row that began with the same missing features.
        for a in range(factored_count, missing_count):
            for b in range(a + 1):
                remainder = precision[missing[a], missing[b]]
                for c in range(u(b)):
                    remainder -= cholesky[a, c] * cholesky[b, c]
                cholesky[a, b] = np.sqrt(max(remainder, 1e-12)) if a == b else remainder / cholesky[b, b]
        factored_count = max(factored_count, missing_count)
        for a in range(missing_count):
            precision_row, right_side = precision[missing[a]], 0.0
            for j in range(n_features):
                right_side -= precision_row[j] * row[j]
            for b in range(u(a)):
                right_side -= cholesky[a, b] * solution[b]
            solution[a] = right_side / cholesky[a, a]
        for a in range(missing_count - 1, -1, -1):
            row[missing[a]] = value = solution[a] / cholesky[a, a]
            for b in range(u(a)):
                solution[b] -= cholesky[a, b] * value


@summing_kernel
def divide_by_leverage(
    residuals: np.ndarray, Z: np.ndarray, gradient: np.ndarray, variances: np.ndarray, weights: np.ndarray
) -> None:
    """Turn the `residuals` of `Z` into leave-one-out residuals, in place.

    `gradient` is `Z` times the precision matrix, and `variances` the reciprocal of that matrix's diagonal.
    `weights` has each row's weight in the fit, which is 0 for a new row.
    """
    for i in range(len(Z)):
        squared_distance = 0.0
        for j in range(Z.shape[1]):
            squared_distance += gradient[i, j] * Z[i, j]
        for j in range(Z.shape[1]):
            leverage = weights[i] * (1 + squared_distance - gradient[i, j] ** 2 * variances[j])
            residuals[i, j] /= max(1 - leverage, MIN_LEVERAGE_COMPLEMENT)
