"""The standard normal distribution, for short arrays. SciPy takes as long to import as a small fit."""

from statistics import NormalDist

import numpy as np

from askew._core.arrays import FloatArray

_STANDARD_NORMAL = NormalDist()


def compute_normal_quantiles(probabilities: FloatArray) -> FloatArray:
    """Return the z-score of each of `probabilities`, a flat array within (0, 1)."""
    return np.array([*map(_STANDARD_NORMAL.inv_cdf, probabilities.tolist())])


def compute_normal_probabilities(z_scores: FloatArray) -> FloatArray:
    """Return P(Z <= z) for each of `z_scores`, a flat array."""
    return np.array([*map(_STANDARD_NORMAL.cdf, z_scores.tolist())])


def compute_upper_z_score(probability: float) -> float:
    """Return the z-score that is exceeded with `probability`."""
    return -_STANDARD_NORMAL.inv_cdf(probability)
