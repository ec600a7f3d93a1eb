"""Elementwise kernels that take one pass over a table where NumPy would take several. NaN propagates."""

import numpy as np

from askew._core.threads import map_parallel, split_range
from askew._numeric.kernels.jit import fusing_kernel, inline_kernel, kernel

MAX_SCALED_VALUE = 1e12  # Bounds scaled values, so that their sum of squares fits in float32.
GATHER_BLOCK_ROWS = 64  # Rows whose cache lines serve several columns.

_SQRT_HALF_BITS = np.sqrt(0.5).view(np.int64)
_INTEGER_BIAS = np.float64(1.5 * 2**52)  # Its low mantissa bits hold an integer.
_INTEGER_BIAS_BITS = _INTEGER_BIAS.view(np.int64)
_ATANH_COEFFICIENTS = tuple(2 / np.arange(19.0, 0, -2))


@inline_kernel
def _compute_log(x: float) -> float:
    """Return ln x for finite x >= 1, in operations that vectorize: x = m 2^e, and ln m is a series."""
    bits = np.float64(x).view(np.int64)
    exponent = np.int64(np.uint64(bits - _SQRT_HALF_BITS) >> np.uint64(52))
    m = np.int64(bits - (exponent << 52)).view(np.float64)
    s, series = (m - 1) / (m + 1), 0.0
    for term in range(len(_ATANH_COEFFICIENTS)):
        series = series * (s * s) + _ATANH_COEFFICIENTS[term]
    return float(
        s * series + (np.int64(_INTEGER_BIAS_BITS + exponent).view(np.float64) - _INTEGER_BIAS) * np.log(2)
    )


@fusing_kernel
def asinh_in_place(values: np.ndarray) -> None:
    """Apply asinh to a flat array within [-1e150, 1e150]. `np.arcsinh` slows scoring by over 10%."""
    for i in range(len(values)):
        x = values[i]
        values[i] = np.copysign(_compute_log(abs(x) + np.sqrt(x * x + 1)), x) + 0 * x


@kernel
def scale_columns(X: np.ndarray, center: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return `(X - center) / scale`, clipped to +-MAX_SCALED_VALUE."""
    if not X.shape[1] == len(center) == len(scale):
        raise ValueError("center and scale must have one entry for each column of X.")
    out = np.empty(X.shape)
    for i in range(len(X)):
        for j in range(X.shape[1]):
            value = (X[i, j] - center[j]) / scale[j]
            out[i, j] = (
                MAX_SCALED_VALUE
                if value > MAX_SCALED_VALUE
                else -MAX_SCALED_VALUE
                if value < -MAX_SCALED_VALUE
                else value
            )
    return out


@kernel
def compute_two_sided_asinh(
    X: np.ndarray, center: np.ndarray, scale: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return `asinh(|X - center| / scale) / weight` in float32, and 0 for NaN.

    Row 0 of `scale` and `weight` applies below the center, and row 1 above it.
    """
    if not scale.shape == weight.shape == (2, X.shape[1]) == (2, len(center)):
        raise ValueError("center, scale and weight must have one column for each column of X.")
    magnitudes, out = np.empty(X.size), np.empty(X.shape, np.float32)
    inverse_scale, inverse_weight = 1 / scale, 1 / weight
    for i in range(len(X)):
        for j in range(X.shape[1]):
            offset = X[i, j] - center[j]
            magnitude = max(offset * inverse_scale[1, j], -offset * inverse_scale[0, j])
            magnitudes[i * X.shape[1] + j] = min(magnitude, 1e18) if magnitude > 0 else 0.0
    asinh_in_place(magnitudes)
    for i in range(len(X)):
        for j in range(X.shape[1]):
            below, above = inverse_weight[0, j], inverse_weight[1, j]
            out[i, j] = magnitudes[i * X.shape[1] + j] * (above if X[i, j] > center[j] else below)
    return out


@kernel
def is_bounded(values: np.ndarray, bound: float) -> bool:
    """Return whether every value of a flat array is in [-bound, bound], which NaN is not."""
    outside_count = 0
    for i in range(len(values)):
        outside_count += not abs(values[i]) <= bound
    return outside_count == 0


@kernel
def compute_column_bounds(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's minimum and maximum; both are NaN unless the column is finite."""
    low, high = np.full(X.shape[1], np.inf), np.full(X.shape[1], -np.inf)
    nan_flags = np.zeros(X.shape[1])
    for i in range(len(X)):
        for j in range(X.shape[1]):
            value, minimum, maximum = X[i, j], low[j], high[j]
            low[j], high[j] = value if value < minimum else minimum, value if value > maximum else maximum
            nan_flags[j] += value * 0
    return low + nan_flags, high + nan_flags


@kernel
def gather_columns(X: np.ndarray, minimum: float) -> tuple[np.ndarray, np.ndarray]:
    """Return an array whose row j starts with the values >= `minimum` of column j, and their counts."""
    out, counts = np.empty((X.shape[1], len(X))), np.zeros(X.shape[1], np.uint64)
    for start in range(0, len(X), GATHER_BLOCK_ROWS):
        block = X[start : start + GATHER_BLOCK_ROWS]
        for j in range(X.shape[1]):
            count = counts[j]
            for i in range(len(block)):
                out[j, count] = value = block[i, j]
                count += np.uint64(value >= minimum)
            counts[j] = count
    return out, counts


def copy_transposed(X: np.ndarray) -> np.ndarray:
    """Return the transpose as a new float64 array, copied in cache-sized blocks."""
    out = np.empty(X.shape[::-1])

    def copy_rows(rows: slice) -> None:
        for block in split_range(rows.stop - rows.start, max((1 << 15) // X.shape[1], 64)):
            out[:, rows][:, block] = X[rows][block].T

    map_parallel(copy_rows, split_range(len(X), (1 << 20) // X.shape[1]), "Reading columns")
    return out
