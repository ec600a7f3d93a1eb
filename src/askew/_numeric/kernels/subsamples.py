"""Distance to the nearest row of each of many small samples."""

import numpy as np

from askew._core.threads import map_parallel, split_range
from askew._numeric.kernels.jit import as_float64_rows, kernel
from askew._numeric.kernels.tile import LANES, STRIDE, compute_tile_distances, find_lane_minima

MIN_CHUNK_OPERATIONS = 1 << 24  # Enough work to amortize a thread.


def draw_subsamples(row_count: int, size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` samples of `size` indices. They partition shuffles, so rows are used equally often."""
    samples_per_shuffle = max(row_count // size, 1)
    shuffles = [
        np.resize(rng.permutation(row_count), (samples_per_shuffle, size))
        for _ in range(0, count, samples_per_shuffle)
    ]
    return np.concatenate(shuffles)[:count]


def compute_mean_nearest_distance(
    X: np.ndarray, rows: np.ndarray, samples: np.ndarray, self_indices: np.ndarray
) -> np.ndarray:
    """Return each row's distance to the nearest member of a sample, averaged over `samples`.

    `samples` has shape (n_samples, n_members) and indexes `rows`. A row in several samples is measured once.
    `self_indices` gives each row's index in `rows`, or -1; that member is excluded.
    """
    is_in_range = 0 <= samples.min() <= samples.max() < len(rows) and self_indices.max(initial=-1) < len(rows)
    if X.shape[1] != rows.shape[1] or not is_in_range:
        raise ValueError(f"{samples.shape=} and {rows.shape=} do not match each other or {X.shape=}.")
    padded = np.zeros((len(rows) + STRIDE, X.shape[1]), np.float32)
    padded[: len(rows)] = rows
    X, members = as_float64_rows(X), samples.astype(np.intp, order="C")
    totals = map_parallel(
        lambda part: _sum_nearest_distances(X[part], padded, members, self_indices[part]),
        split_range(len(X), LANES * (MIN_CHUNK_OPERATIONS // (LANES * rows.size) + 1)),
        "Measuring distances",
    )
    return np.asarray(np.concatenate([np.zeros(0), *totals]) / len(samples))


@kernel
def _sum_nearest_distances(
    X: np.ndarray, rows: np.ndarray, samples: np.ndarray, self_indices: np.ndarray
) -> np.ndarray:
    tile, tile_distances = np.zeros((X.shape[1], LANES), np.float32), np.empty((len(rows), LANES), np.float32)
    nearest, out = np.empty(LANES, np.float32), np.zeros(len(X))
    for block_start in range(0, len(X), LANES):
        totals = out[block_start : block_start + LANES]
        for lane in range(len(totals)):
            for j in range(X.shape[1]):
                tile[j, lane] = X[block_start + lane, j]
        for start in range(0, len(rows) - STRIDE, STRIDE):
            compute_tile_distances(tile, len(totals), rows, start, nearest, tile_distances[start:])
        for lane in range(len(totals)):
            if self_indices[block_start + lane] >= 0:
                tile_distances[self_indices[block_start + lane], lane] = np.inf
        for sample in range(len(samples)):
            find_lane_minima(tile_distances, samples[sample], nearest)
            for lane in range(len(totals)):
                totals[lane] += np.sqrt(nearest[lane])
    return out
