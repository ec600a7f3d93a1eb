"""Piecewise linear maps of columns. `np.searchsorted` and `np.interp` take several times as long."""

import numpy as np

from askew._numeric.kernels.jit import as_float64_rows, kernel

KNOT_COUNT = 128  # Per curve, so that a search takes three steps of four branches and one of two.
BLOCK_SIZE = 64  # Values that are looked up in one curve while it is in the cache.


def apply_curves(X: np.ndarray, columns: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Return a copy of `X` in which each of `columns` is mapped through its curve.

    `curves` has shape (columns, 3, KNOT_COUNT): each segment's start, its value there, and its slope. The
    first segment also extends to the left. Unused segments start at infinity.
    """
    if curves.shape != (len(columns), 3, KNOT_COUNT) or not ((columns >= 0) & (columns < X.shape[1])).all():
        raise ValueError(f"{columns=} and {curves.shape=} do not match {X.shape=}.")
    return _interpolate(as_float64_rows(X), columns, curves)


@kernel
def _interpolate(X: np.ndarray, columns: np.ndarray, curves: np.ndarray) -> np.ndarray:
    out, u = X.copy(), np.uint64
    for block_start in range(0, len(X), BLOCK_SIZE):
        block = out[block_start : block_start + BLOCK_SIZE]
        for curve in range(len(columns)):
            j, starts = u(columns[curve]), curves[curve, 0]
            for i in range(len(block)):
                value, knot = block[i, j], u(0)
                for step in (KNOT_COUNT // 4, KNOT_COUNT // 16, KNOT_COUNT // 64):
                    first, second = starts[knot + u(step)] <= value, starts[knot + u(2 * step)] <= value
                    knot += u(step) * (u(first) + u(second) + u(starts[knot + u(3 * step)] <= value))
                knot += u(starts[knot + u(1)] <= value)
                block[i, j] = curves[curve, 1, knot] + curves[curve, 2, knot] * (value - starts[knot])
    return out


@kernel
def interpolate_values(values: np.ndarray, knots: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return `np.interp(values, knots, levels)`, for a few dozen `knots`."""
    if not 0 < len(knots) == len(levels):
        raise ValueError("knots and levels must have equal lengths, of at least 1.")
    out, indices = np.empty(len(values)), np.empty(BLOCK_SIZE, np.uint64)
    for block_start in range(0, len(values), BLOCK_SIZE):
        block, results = values[block_start : block_start + BLOCK_SIZE], out[block_start:]
        indices[:] = 0
        for start in knots[1:]:  # Counting vectorizes, unlike a binary search.
            for i in range(len(block)):
                indices[i] += np.uint64(start <= block[i])
        for i in range(len(block)):
            knot = indices[i]
            level, offset = levels[knot], min(block[i], knots[-1]) - knots[knot]
            if offset > 0 and knot < np.uint64(len(knots) - 1):
                following = knot + np.uint64(1)
                level += (levels[following] - level) * (offset / (knots[following] - knots[knot]))
            results[i] = np.nan if np.isnan(block[i]) else level
    return out
