"""The text of training values, for reasons and suggestions, kept out of model files where it is private."""

import numpy as np
from numpy.typing import NDArray

from askew.tables.checks.hashing import encode_keys, find_keys
from askew.tables.checks.table import CheckColumn


class ValueNames:
    """Maps a column's keys to the most frequent spelling of each. Only public values are saved."""

    def __init__(self, column: CheckColumn, keys: NDArray[np.int64]) -> None:
        """Record the spelling of each of `keys` that occurs in the training column `column`."""
        self.public: dict[int, str] = {}
        self.unsaved: dict[int, str] = {}
        codes = column.key_codes
        if not len(selected := np.flatnonzero(find_keys(np.unique(keys), codes.keys) >= 0)):
            return
        distinct_keys, key_counts, example_rows = (
            codes.keys[selected],
            codes.counts[selected],
            codes.first_rows,
        )
        if column.is_text_typed:
            rows = encode_keys((column.codes + 1) * (codes.values >= 0), skips_missing=True).first_rows
            rows = rows[np.argsort(-np.bincount(column.codes)[column.codes[rows]], kind="stable")]
            example_rows = rows[np.unique(codes.values[rows], return_index=True)[1]]
        names = column.get_text(example_rows[selected])
        for key, text, is_public in zip(
            distinct_keys.tolist(), names, column.is_public(names, key_counts), strict=True
        ):
            (self.public if is_public else self.unsaved)[key] = text

    def __getstate__(self) -> dict[str, dict[int, str]]:
        return {"public": self.public, "unsaved": {}}

    def get_names(self, keys: NDArray[np.int64]) -> NDArray[np.object_]:
        """Return the text of each key, or None where it is unknown or was not saved."""
        return np.array([self.public.get(key, self.unsaved.get(key)) for key in keys.tolist()], object)
