"""The number of decimals to which a column is rounded."""

import numpy as np

from askew._core.arrays import FloatArray
from askew._numeric.kernels.jit import kernel

MAX_INEXACT_FRACTION = 0.02  # Fewer of a column's values have more decimals than the column.


@kernel
def count_decimals(values: FloatArray, max_decimals: int, tolerance: float) -> int:
    """Return the fewest decimals that hold nearly all `values` within a relative `tolerance`.

    The result is `max_decimals + 1` if that many are too few.
    """
    max_inexact_count, power = MAX_INEXACT_FRACTION * len(values), 1.0
    for decimals in range(max_decimals + 1):
        inexact_count = 0
        for value in values:
            inexact_count += not abs(np.rint(value * power) / power - value) <= tolerance * abs(value)
            if inexact_count >= max_inexact_count:
                break
        if inexact_count < max_inexact_count:
            return decimals
        power *= 10
    return max_decimals + 1
