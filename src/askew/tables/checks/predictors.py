"""The inputs of a rank regression: a column's normal scores, and their median in each group of a key."""

import numpy as np
from numpy.typing import NDArray

from askew._numeric.kernels.curves import interpolate_values
from askew._numeric.kernels.jit import as_float64_rows
from askew._numeric.normal import compute_normal_quantiles
from askew.tables.checks.groups import GroupIndex, compute_group_quantiles, list_group_keys
from askew.tables.checks.key_gains import compute_key_gains
from askew.tables.checks.table import CheckTable

KNOT_FRACTIONS = np.linspace(0.01, 0.99, 50)  # The quantiles between which ranks are interpolated.
RANGE_MARGIN = 0.1  # How far past those quantiles a predictor is still ordinary, relative to their distance.
MIN_GROUP_SIZE = 6  # The fewest rows of a group whose median is a predictor.
MIN_COVERAGE = 0.8  # The least fraction of rows in such groups.
MIN_EXPLAINED_VARIANCE = 0.05  # The least fraction of a column's variance that the groups must explain.
MAX_KEYS_PER_COLUMN = 3  # The most keys by which one column is encoded.
MAX_ENCODINGS = 100  # The most encodings that are tried as predictors.

type Predictor = RankScale | GroupEncoding


class RankScale:
    """Maps a column's values to normal scores, which are constant beyond its 1% and 99% quantiles."""

    def __init__(self, column: str, values: NDArray[np.float64]) -> None:
        self.column, ordered = column, np.sort(values)
        self.knots = np.unique(ordered[(KNOT_FRACTIONS * len(ordered)).astype(np.intp)])
        ranks = (ordered.searchsorted(self.knots) + ordered.searchsorted(self.knots, "right")) / 2
        self.scores = compute_normal_quantiles(0.05 + 0.9 * ranks / len(ordered))

    def compute_scores(self, table: CheckTable) -> NDArray[np.float64]:
        """Return each row's normal score, or NaN if it has no value."""
        return interpolate_values(as_float64_rows(table[self.column].numbers), self.knots, self.scores)

    def is_within_range(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return whether `values` lie between the outer knots, give or take a fraction of their distance."""
        margin = RANGE_MARGIN * (self.knots[-1] - self.knots[0])
        return np.asarray((values >= self.knots[0] - margin) & (values <= self.knots[-1] + margin))

    def invert_scores(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the values whose normal scores are `scores`."""
        return np.interp(scores, self.scores, self.knots)


class GroupEncoding:
    """Maps each group of a key to the median of one column's normal scores in it."""

    def __init__(self, index: GroupIndex, groups: NDArray[np.intp], scores: NDArray[np.float64]) -> None:
        self.column, self.index = index.key.column, index
        is_usable = (groups >= 0) & ~np.isnan(scores)
        quantiles = compute_group_quantiles(groups[is_usable], scores[is_usable], len(index), [0.5])
        self.medians = np.append(quantiles[0], np.nan)  # The last entry serves rows without a group, at -1.

    def compute_scores(self, table: CheckTable) -> NDArray[np.float64]:
        """Return the median of each row's group, or NaN if the group is unknown."""
        return self.medians[self.index.find_groups(table)]


def list_group_encodings(table: CheckTable, scores: dict[str, NDArray[np.float64]]) -> list[GroupEncoding]:
    """Encode each column of normal `scores` by the keys that explain it best.

    Beside the other columns, these give a regression an intercept for each group, for several keys at once.
    """
    indices = [GroupIndex(key, table, MIN_GROUP_SIZE) for key in list_group_keys(table)]
    covering = [
        (index, groups)
        for index in indices
        if ((groups := index.find_groups(table)) >= 0).mean() >= MIN_COVERAGE
    ]
    if not covering:
        return []
    gains = compute_key_gains(table, [index.key for index, _ in covering], scores, MIN_EXPLAINED_VARIANCE)
    candidates = [
        (covering[key_index][0], covering[key_index][1], values)
        for ranked in np.argsort(-gains, axis=0, kind="stable")[:MAX_KEYS_PER_COLUMN].tolist()
        for column_index, (key_index, values) in enumerate(zip(ranked, scores.values(), strict=True))
        if gains[key_index, column_index] > 0
    ]
    return [GroupEncoding(index, groups, values) for index, groups, values in candidates[:MAX_ENCODINGS]]
