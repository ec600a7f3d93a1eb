"""Non-cryptographic 64-bit hashes, and the numbering and lookup of keys."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from askew._core.arrays import FloatArray
from askew._numeric.kernels.jit import inline_kernel, kernel

MISSING_KEY = 0  # The key of a missing or masked cell.
SEARCH_BLOCK_SIZE = 64  # Binary searches that run interleaved.


class Codes(NamedTuple):
    """Keys as integers in order of first occurrence, so that nothing depends on a salt."""

    values: NDArray[np.int32]  # For each row; -1 if it is skipped.
    keys: NDArray[np.int64]  # For each code, like the other arrays.
    counts: NDArray[np.int64]
    first_rows: NDArray[np.int64]

    @property
    def pair_count(self) -> float:
        """The pairs of rows that have equal codes."""
        return count_pairs(self.counts)


def count_pairs(counts: NDArray[np.int64]) -> float:
    """Return the number of pairs within groups of the sizes `counts`."""
    return float(counts @ (counts - 1) / 2)


def convert_to_keys(numbers: FloatArray) -> NDArray[np.int64]:
    """Return the bits of each float64 number. Adding 0.0 gives -0.0 the key of 0.0."""
    return (numbers + 0.0).view(np.int64)


@inline_kernel
def _mix_word(value: np.uint64) -> np.uint64:
    """The SplitMix64 finalizer, a bijection."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def mix_bits(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return a hash of each integer. Distinct integers have distinct hashes."""
    hashes = np.empty(len(values), np.int64)
    for index in range(len(values)):
        hashes[index] = _mix_word(np.uint64(values[index]))
    return hashes


@kernel
def hash_strings(content: NDArray[np.uint8], offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return a hash of each string `content[offsets[i]:offsets[i + 1]]`."""
    hashes = np.empty(len(offsets) - 1, np.int64)
    for index in range(len(hashes)):
        start, end = offsets[index], offsets[index + 1]
        state = _mix_word(np.uint64(end - start + 1))
        for word_start in range(start, end, 8):
            word = np.uint64(0)
            for byte_index in range(word_start, min(word_start + 8, end)):
                word = (word << np.uint64(8)) | np.uint64(content[byte_index])
            state = _mix_word(state ^ word)
        hashes[index] = state
    return hashes


def _require_keys(keys: NDArray[np.integer]) -> NDArray[np.int64]:
    """Return `keys` as the one array type that the kernels are compiled for."""
    return keys.astype(np.int64, "C", copy=not keys.flags.carray)


def encode_keys(keys: NDArray[np.integer], *, skips_missing: bool = False) -> Codes:
    """Number the distinct `keys`; with `skips_missing`, all but `MISSING_KEY`."""
    values, counts, first_rows = _number_keys(checked := _require_keys(keys), skips_missing)
    return Codes(values, checked[first_rows], counts, first_rows)


@kernel
def _number_keys(
    keys: NDArray[np.int64], skips_missing: bool
) -> tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.int64]]:
    bit_count = 1
    while 1 << bit_count < 2 * len(keys):
        bit_count += 1
    slots, mask = np.zeros(1 << bit_count, np.uint32), np.uint64((1 << bit_count) - 1)  # Each holds code + 1.
    values, distinct_keys = np.empty(len(keys), np.int32), np.empty(len(keys) + 1, np.int64)
    counts, first_rows = np.empty(len(keys) + 1, np.int64), np.empty(len(keys) + 1, np.int64)
    end = 1
    for row in range(len(keys)):
        if skips_missing and keys[row] == MISSING_KEY:
            values[row] = -1
            continue
        slot = _mix_word(np.uint64(keys[row])) & mask
        while slots[slot] and distinct_keys[slots[slot]] != keys[row]:
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot]:
            slots[slot], distinct_keys[end], counts[end], first_rows[end] = end, keys[row], 0, row
            end += 1
        counts[slots[slot]] += 1
        values[row] = slots[slot] - 1
    return values, counts[1:end].copy(), first_rows[1:end].copy()


def find_keys(sorted_keys: NDArray[np.int64], keys: NDArray[np.int64]) -> NDArray[np.intp]:
    """Return the index of each of `keys` in `sorted_keys`, or -1."""
    if not len(sorted_keys):
        return np.full(len(keys), -1)
    return _search_keys(_require_keys(sorted_keys), _require_keys(keys))


@kernel
def _search_keys(sorted_keys: NDArray[np.int64], keys: NDArray[np.int64]) -> NDArray[np.intp]:
    indices, u = np.zeros(len(keys), np.intp), np.uint64
    for start in range(0, len(keys), SEARCH_BLOCK_SIZE):
        block, bases, size = keys[start : start + SEARCH_BLOCK_SIZE], indices[start:], len(sorted_keys)
        while size > 1:
            half = size // 2
            size -= half
            for i in range(len(block)):
                bases[i] += half * (sorted_keys[u(bases[i] + half - 1)] < block[i])
        for i in range(len(block)):
            bases[i] = bases[i] if sorted_keys[u(bases[i])] == block[i] else -1
    return indices
