"""The ways in which the rows of a table can be grouped: by a column's value, a weekday or an hour."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from askew._core.formatting import quote_text
from askew.tables.checks.hashing import MISSING_KEY, Codes, encode_keys, find_keys
from askew.tables.checks.table import CheckColumn, CheckTable

type KeyPart = Literal["value", "weekday", "hour", "missing"]

MAX_KEYS = 32  # The most keys that are tried, which keeps the search linear in the column count.
MAX_GROUPS = 20_000  # The most groups that are stored for one key; the largest are kept.
MIN_NUMBER_REPEATS = 5  # The least mean group size for which a column of integers is tried as a key.
MAX_SKEWED_CODES = 12  # The most distinct codes of such a column if one of them fills half of it.
MIN_CYCLE_DAYS = 14  # The least time span, in days, in which weekdays repeat.
MIN_LABEL_ROWS = 3  # The fewest rows of a group that can explain their common trait.
MIN_EXEMPT_ROWS = 5  # The fewest violations of a rule for which exempt groups are sought.
MIN_PURITY = 0.9  # The least fraction of such a group that has the trait, and of the trait in such groups.
MIN_SORTED_GROUP_SIZE = 30  # From this mean size, sorting each group is faster than ranking all values.
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class GroupKey:
    """A function of one column that assigns each row to a group."""

    def __init__(self, column: str, part: KeyPart = "value") -> None:
        self.column, self.part = column, part

    def compute_keys(self, table: CheckTable) -> NDArray[np.int64]:
        """Return each row's key, which is `MISSING_KEY` for a row without a group."""
        column = table[self.column]
        if self.part == "value":
            return column.keys
        if self.part == "missing":
            return column.missing.astype(np.int64) + 1
        is_present = np.abs(column.numbers) < 1e9
        days = np.where(is_present, column.numbers, 0) + 1e-7
        # Day 0, 1970-01-01, was a Thursday.
        steps, period = (days + 3, 7) if self.part == "weekday" else (days * 24, 24)
        return np.where(is_present, np.floor(steps).astype(np.int64) % period + 1, MISSING_KEY)

    def compute_codes(self, table: CheckTable) -> Codes:
        """Return each row's group number, which is -1 for a row without a group."""
        if self.part == "value":
            return table[self.column].key_codes
        return encode_keys(self.compute_keys(table), skips_missing=True)

    def format_name(self) -> str:
        """Return the key's name, as in "for its sku"."""
        return self.column if self.part in ("value", "missing") else f"{self.part} in {self.column}"

    def describe_groups(self, table: CheckTable, rows: NDArray[np.intp]) -> list[str]:
        """Return the group of each of `rows`, as in `rows with sku "A-17"`."""
        if self.part == "value":
            column = table[self.column]
            texts = column.get_text(rows)
            return [
                f"with {self.column} {text if column.has_numbers else quote_text(text)}" for text in texts
            ]
        keys = self.compute_keys(table)[rows].tolist()
        if self.part == "missing":
            return [f"in which {self.column} is {'filled' if key == 1 else 'empty'}" for key in keys]
        if self.part == "weekday":
            return [f"whose {self.column} is a {WEEKDAYS[key - 1]}" for key in keys]
        return [f"whose {self.column} is in the hour from {key - 1:02}:00" for key in keys]


class GroupIndex:
    """Numbers the training groups of one key that have at least `min_size` rows."""

    def __init__(self, key: GroupKey, table: CheckTable, min_size: int) -> None:
        _, distinct_keys, counts, _ = key.compute_codes(table)
        largest = np.argsort(-counts, kind="stable")[:MAX_GROUPS]
        self.key, self.keys = key, np.sort(distinct_keys[largest[counts[largest] >= min_size]])

    def __len__(self) -> int:
        return len(self.keys)

    def select_groups(self, is_selected: NDArray[np.bool_]) -> None:
        """Keep only the groups for which `is_selected` is True, and renumber them."""
        self.keys = self.keys[is_selected]

    def find_groups(self, table: CheckTable) -> NDArray[np.intp]:
        """Return each row's group number, or -1 if its group is not stored."""
        if self.key.part == "value":
            return table[self.key.column].find_indices(self.keys)
        return find_keys(self.keys, self.key.compute_keys(table))


def list_label_keys(table: CheckTable) -> list[GroupKey]:
    """Return at most `MAX_KEYS` keys of columns that name a group: categories first, then IDs and text."""
    columns = [
        column
        for kinds in (("category",), ("id", "text"), ("boolean",))
        for column in table.values()
        if column.kind in kinds and column.holds_words and not column.is_nearly_unique
    ]
    return [GroupKey(column.name) for column in columns[:MAX_KEYS]]


def list_group_keys(table: CheckTable) -> list[GroupKey]:
    """Return at most `MAX_KEYS` keys: labels, then calendar cycles, then integers that may be codes."""
    keys = list_label_keys(table)
    labels = {key.column for key in keys}
    for column in table.values():
        if column.kind == "date":
            keys += [GroupKey(column.name, part) for part in _list_cycles(column)]
    for column in table.values():
        if len(keys) < MAX_KEYS and column.name not in labels and _has_integer_codes(column):
            keys.append(GroupKey(column.name))
    return keys[:MAX_KEYS]


def is_explained_by_group(table: CheckTable, has_trait: NDArray[np.bool_]) -> bool:
    """Return whether the rows that have a trait are, with few exceptions, whole groups of one key."""
    return _find_explaining_groups(table, has_trait, list_group_keys(table)) is not None


def find_exempt_groups(table: CheckTable, is_violation: NDArray[np.bool_]) -> GroupIndex | None:
    """Return the categories, such as foreign currencies, to which a rule does not apply, if there are any.

    IDs are not tried: a fault in every line of one invoice is still a fault.
    """
    if is_violation.sum() < MIN_EXEMPT_ROWS:
        return None
    names = [name for name, column in table.items() if column.kind in ("category", "boolean", "constant")]
    return _find_explaining_groups(table, is_violation, [GroupKey(name) for name in names[:MAX_KEYS]])


def _find_explaining_groups(
    table: CheckTable, has_trait: NDArray[np.bool_], keys: list[GroupKey]
) -> GroupIndex | None:
    trait_rows = np.flatnonzero(has_trait)
    for key in keys:
        codes = key.compute_codes(table)
        # Beside a constant, all other values together are the group.
        min_size = 1 if table[key.column].kind == "constant" else MIN_LABEL_ROWS
        trait_counts = np.bincount(codes.values[trait_rows] + 1, minlength=len(codes.keys) + 1)[1:]
        is_pure = (trait_counts >= MIN_PURITY * codes.counts) & (codes.counts >= min_size)
        if trait_counts[is_pure].sum() >= MIN_PURITY * len(trait_rows):
            index = GroupIndex(key, table, min_size)
            index.select_groups(np.isin(index.keys, codes.keys[is_pure]))
            return index
    return None


def _list_cycles(column: CheckColumn) -> list[KeyPart]:
    days = column.numbers[np.isfinite(column.numbers)]
    cycles: list[KeyPart] = ["weekday"] if len(days) and np.ptp(days) >= MIN_CYCLE_DAYS else []
    return [*cycles, "hour"] if (days != np.floor(days)).any() else cycles


def _has_integer_codes(column: CheckColumn) -> bool:
    if column.kind not in ("number", "boolean") or not column.holds_integers:
        return False
    if not (row_count := int((counts := column.key_codes.counts).sum())):
        return False
    # An amount that is mostly zero has a few large groups too, but is no code.
    is_sparse_amount = counts.max() > row_count / 2 and len(counts) > MAX_SKEWED_CODES
    return len(counts) * MIN_NUMBER_REPEATS <= row_count and not is_sparse_amount


def compute_group_quantiles(
    groups: NDArray[np.intp], values: NDArray[np.float64], group_count: int, fractions: list[float]
) -> NDArray[np.float64]:
    """Return each group's lower quantiles, with shape (len(fractions), group_count); NaN if it is empty."""
    ordered, starts, counts = sort_within_groups(groups, values, group_count)
    offsets = np.outer(fractions, np.maximum(counts - 1, 0)).astype(np.intp)
    return np.where(counts > 0, ordered[starts + offsets], np.nan)


def sort_within_groups(
    groups: NDArray[np.intp], values: NDArray[np.float64], group_count: int
) -> tuple[NDArray[np.float64], NDArray[np.intp], NDArray[np.intp]]:
    """Return `values` sorted by group and value and followed by NaN, and each group's start and size."""
    counts = np.bincount(groups, minlength=group_count)
    starts, has_large_groups = np.cumsum(counts) - counts, len(values) >= MIN_SORTED_GROUP_SIZE * group_count
    if not has_large_groups:
        order = np.argsort(values)
        groups, values = groups[order], values[order]
    # Group numbers fit 16 bits, for which NumPy's stable sort is a radix sort.
    ordered = np.append(values[np.argsort(groups.astype(np.uint16), kind="stable")], np.nan)
    for start, count in zip(starts.tolist(), counts.tolist(), strict=True) if has_large_groups else ():
        ordered[start : start + count].sort()
    return ordered, starts, counts
