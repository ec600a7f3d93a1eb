"""Parsing of words such as "yes" and "off" as booleans."""

from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from askew._core.arrays import FloatArray
from askew.io.parsing.cells import Cells

TRUE_WORDS = ["true", "yes", "y", "t", "1", "on", "ja", "wahr"]
FALSE_WORDS = ["false", "no", "n", "f", "0", "off", "nein", "falsch"]
_WORDS = pa.array(TRUE_WORDS + FALSE_WORDS, pa.large_string())


def parse_booleans(cells: Cells) -> FloatArray:
    """Return 1 for true, 0 for false and NaN for any other text, for each distinct value of `cells`."""
    if "booleans" not in cells.cache:
        indices = np.asarray(pc.index_in(cells.folded, _WORDS), np.float64)  # NaN for any other text
        cells.cache["booleans"] = np.where(np.isnan(indices), np.nan, indices < len(TRUE_WORDS))
    return cast(FloatArray, cells.cache["booleans"])
