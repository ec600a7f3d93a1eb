"""Robust statistics of columns with NaN, and tail models that map values to z-scores."""

import math

import numpy as np

from askew._core.arrays import FloatArray, IndexArray, IntArray
from askew._numeric.kernels.cells import compute_two_sided_asinh, gather_columns
from askew._numeric.kernels.jit import as_float64_rows
from askew._numeric.normal import compute_normal_probabilities

INNER_Z_SCORE = 0.85  # a tail is fitted at this z-score and at twice it, well below any anomalies
MAX_SORTED_COUNT = 500  # up to this many values, sorting is as fast as selecting one


def count_present(X: FloatArray) -> IntArray:
    """Count each column's non-NaN cells. The minimum is 1, so that the count can be a divisor."""
    missing_mask = np.isnan(X)
    return (
        np.maximum(len(X) - missing_mask.sum(axis=0), 1)
        if missing_mask.any()
        else np.full(X.shape[1], max(len(X), 1))
    )


def compute_quantiles(
    X: FloatArray, probabilities: FloatArray | list[float], minimum: float = -np.inf
) -> FloatArray:
    """Return quantiles of shape (probabilities, columns), ignoring NaN and values below `minimum`.

    A column without other values gives 0.
    """
    columns, counts = gather_columns(as_float64_rows(X), minimum)
    indices = np.rint(np.outer(probabilities, counts.clip(1) - 1)).astype(np.intp)
    for column, count, index in zip(columns, counts.tolist(), indices[0].tolist(), strict=True):
        if count > MAX_SORTED_COUNT and len(indices) == 1:
            column[:count].partition(index)
        else:
            column[:count].sort()
    return np.where(counts > 0, columns[np.arange(len(columns)), indices], 0)


def interpolate_quantiles(sorted_values: FloatArray, *probabilities: float) -> list[float]:
    """Return `np.quantile(sorted_values, probabilities)`, in a hundredth of its time."""
    quantiles, last = [], len(sorted_values) - 1
    for probability in probabilities:
        index, weight = divmod(probability * last, 1)
        low, high = sorted_values.item(int(index)), sorted_values.item(min(int(index) + 1, last))
        quantiles.append(low + (high - low) * weight if weight else low)
    return quantiles


def compute_positive_quantile(X: FloatArray, probability: float, default: float) -> FloatArray:
    """Return a quantile of each column's positive values: a scale that is nonzero despite many ties."""
    values = compute_quantiles(X, [probability], math.ulp(0.0))[0]
    return np.where(values > 0, values, default)


class JohnsonTails:
    """Each side of each column as a Johnson SU curve, z = asinh(x / scale) / weight.

    A weight near 0 is a Gaussian tail, and a larger one a log-normal tail. So a column that is
    heavy-tailed by nature needs a far larger value to reach the same z.
    """

    def __init__(self, X: FloatArray, min_spread: FloatArray) -> None:
        anchors = compute_quantiles(X, compute_normal_probabilities(INNER_Z_SCORE * np.arange(-2.0, 3)))
        self.center = anchors[2]
        inner, outer = np.abs(anchors[[1, 3]] - self.center), np.abs(anchors[[0, 4]] - self.center)
        outer = np.maximum(outer, 2 * INNER_Z_SCORE * min_spread)
        inner = np.maximum(inner, np.maximum(outer / 20, INNER_Z_SCORE * min_spread))
        self.weight = np.arccosh(np.maximum(outer / inner / 2, 1.0001)) / INNER_Z_SCORE
        inflation = 1 + 2 / np.sqrt(count_present(X))  # about one standard error of `outer`
        self.scale = inflation * outer / np.sinh(2 * INNER_Z_SCORE * self.weight)

    def compute_z_scores(self, X: FloatArray, columns: IndexArray | None = None) -> FloatArray:
        """Return the absolute z-score of each cell, or 0 for NaN. `X` may hold only some `columns`."""
        parameters = [self.center, self.scale, self.weight]
        if columns is not None:
            parameters = [values.take(columns, axis=-1) for values in parameters]
        return compute_two_sided_asinh(as_float64_rows(X), *parameters)

    def compute_range(self, z: float) -> FloatArray:
        """Return the values at -z, 0 and z, with shape (3, columns)."""
        low, high = self.scale * np.sinh(z * self.weight)
        return np.stack([self.center - low, self.center, self.center + high])
