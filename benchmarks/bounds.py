"""Each kernel on one thread, beside the least that its job could cost: a product, a sort or a copy."""

import numpy as np
import pandas as pd
from common import print_table, time_call

import askew
from askew._core.threads import split_range
from askew._numeric.kernels import (
    cells,
    coreset,
    curves,
    forest,
    gaussian,
    imputation,
    neighbors,
    ranks,
    subsamples,
    tanh,
)
from askew.tables.auto.ensembles import RankGaussianizer

rng = np.random.default_rng(0)


def time_matrix_product(X, Y, dtype=np.float32):
    """All of X by all of Y, in blocks that stay in the cache. Nothing is done with the results."""
    X, Y = X.astype(dtype), Y.astype(dtype)
    rows, columns = split_range(len(X), 256), split_range(len(Y), 1024)
    return "matrix product", lambda: [(X[part] @ Y[other].T).size for part in rows for other in columns]


def time_copy(X):
    into = X.copy()
    return "copy of the rows", lambda: np.copyto(into, X)


def iter_jobs():
    X, wide = rng.normal(size=(500_000, 20)), rng.normal(size=(20_000, 32))
    index = neighbors.NeighborIndex(wide)
    yield (
        "5 neighbours, 20,000 x 32",
        lambda: index.find_neighbors(wide + 0.5, 5),
        *time_matrix_product(wide, wide),
    )
    some, samples, nobody = X[:100_000], np.arange(1152).reshape(48, 24) % 384, np.full(100_000, -1)
    yield (
        "Nearest of 48 samples, 100,000 x 20",
        lambda: subsamples.compute_mean_nearest_distance(some, X[:384], samples, nobody),
        *time_matrix_product(some, X[:384]),
    )
    few = X[:10_000]
    yield (
        "Kernel sums, 10,000 x 20",
        lambda: gaussian.compute_log_kernel_sum(few, few, 0.05),
        *time_matrix_product(few, few, float),
    )
    yield (
        "Coreset, 2,000 of 20,000 x 32",
        lambda: coreset.select_coreset(wide, 2_000),
        *time_matrix_product(wide, wide[:2_000]),
    )
    ordered, values = np.sort(X[:, 0]), X[:, 1].copy()
    yield "Ranks, 500,000", lambda: ranks.count_ranks(ordered, values), "argsort", values.argsort
    trees = forest.IsolationTrees(X, 100, 256, rng)
    yield "100 isolation trees, 500,000 x 20", lambda: trees.score_rows(X), *time_copy(X)
    labels = np.where(np.arange(5_000) < 10, 1, np.nan)
    ensemble = askew.Auto().fit(X[:5_000], labels).semi_supervised_.supervised.trees
    features = rng.normal(size=(100_000, ensemble.feature.max() + 1))
    yield (
        f"240 extra trees, 100,000 x {features.shape[1]}",
        lambda: [ensemble.predict_per_tree(part) for part in np.split(features, 20)],
        *time_copy(features),
    )
    scores = RankGaussianizer(X[:5_000])
    yield (
        "Curves, 500,000 x 20",
        lambda: curves.apply_curves(X, scores.ranked_features, scores.curves),
        *time_copy(X),
    )
    holed = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    yield (
        "Gaps, a tenth of 500,000 x 20",
        lambda: imputation.impute_missing(holed.copy(), np.eye(20)),
        *time_copy(X),
    )
    narrow, flat = X.astype(np.float32).ravel(), X.flatten()
    yield "tanh, 500,000 x 20", lambda: tanh.tanh_in_place(narrow), *time_copy(narrow)
    yield "asinh, 500,000 x 20", lambda: cells.asinh_in_place(flat), *time_copy(flat)


def main():
    askew.set_threads(1)
    rows = []
    for name, work, bound_name, bound in iter_jobs():
        kernel_seconds, floor = time_call(work, 3), time_call(bound, 3)
        rows.append(
            {
                "Kernel": name,
                "ms": 1000 * kernel_seconds,
                "Bound": bound_name,
                "Times the bound": kernel_seconds / floor,
            }
        )
    print_table(pd.DataFrame(rows), 1, name="bounds")


if __name__ == "__main__":
    main()
