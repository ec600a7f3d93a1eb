"""An exact sum or product of columns, and the search for those that a table satisfies."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from askew._numeric.kernels.decimals import count_decimals
from askew._numeric.kernels.jit import inline_kernel, kernel

PROBE_ROWS = 40  # The rows on which every pair of operands is tried.
MIN_PROBE_FRACTION = 0.45  # The least fraction of those rows on which a candidate must hold.
MAX_TERMS = 6  # The most terms of a sum.
MAX_DECIMALS = 8  # The most decimals that a column is tested for.
PRODUCT_TOLERANCE = 0.005  # The relative error allowed for a candidate product, whose operands are rounded.
MAX_PRODUCT = 1e100  # Bounds a running product and its reciprocal, so that one more factor stays in range.
MIN_DIVISOR = 1e-100  # A smaller factor counts as zero, so that a quotient stays finite.
FLOAT_TOLERANCE = 1e-6  # The relative error allowed for values that were stored as 32-bit floats.


class Formula:
    """`target` equals the product of two `operands`, or their sum with `signs`."""

    def __init__(
        self, target: str, operands: Sequence[str], signs: Sequence[int] | None, units: dict[str, float]
    ) -> None:
        """`signs` is None for a product. `units` has the step to which each column is rounded."""
        self.target, self.operands = target, tuple(operands)
        self.signs = None if signs is None else tuple(signs)
        self.units = tuple(units[name] for name in self.columns)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.target, *self.operands)

    def compute_results(self, operands: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
        """Return the value that the target should have in each row."""
        if self.signs is None:
            return operands[0] * operands[1]
        return np.asarray(np.dot(self.signs, np.array(operands)))

    def solve_for(self, index: int, columns: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
        """Return the values of `columns[index]` that satisfy the formula, or NaN where none does."""
        target, *operands = columns
        if index == 0:
            solutions = self.compute_results(operands)
        elif self.signs is None:
            factors = operands[2 - index]
            solutions = target / np.where(np.abs(factors) > MIN_DIVISOR, factors, np.nan)
        else:
            solutions = columns[index] + self.signs[index - 1] * (target - self.compute_results(operands))
        return np.asarray(np.rint(solutions / self.units[index]) * self.units[index])

    def find_mismatches(self, columns: Sequence[NDArray[np.float64]]) -> NDArray[np.bool_]:
        """Return which rows differ by more than rounding explains. A row with NaN is no mismatch."""
        target, *operands = columns
        # An operand without decimals is a count, and so exact.
        errors = [unit / 2 if unit < 1 else 0.0 for unit in self.units[1:]]
        tolerance = 0.51 * self.units[0] + FLOAT_TOLERANCE * np.abs(target)
        if self.signs is None:
            tolerance += errors[0] * np.abs(operands[1]) + errors[1] * np.abs(operands[0])
        elif len(operands) > 1:
            tolerance += sum(errors)
        return np.abs(target - self.compute_results(operands)) > tolerance

    def format_operands(self, operands: Sequence[str]) -> str:
        """Return the right-hand side, written with the names or values `operands`."""
        if self.signs is None:
            return " × ".join(operands)
        terms = [
            f"{'+' if sign > 0 else '-'} {text}" for sign, text in zip(self.signs, operands, strict=True)
        ]
        return " ".join(terms).removeprefix("+ ")


def find_rounding_unit(values: NDArray[np.float64]) -> float:
    """Return the largest power of ten, up to 1, of which nearly all `values` are multiples."""
    return 10.0 ** -count_decimals(values, MAX_DECIMALS - 1, 1e-12)


def list_candidate_formulas(
    columns: dict[str, NDArray[np.float64]], units: dict[str, float]
) -> Iterator[Formula]:
    """Yield the formulas that hold on a few rows. `columns` hold shuffled rows, with NaN for no value."""
    names, matrix = list(columns), np.array(list(columns.values()))
    for index, name in enumerate(names):
        # Zeros satisfy nearly any formula, so they are no evidence.
        probes = matrix.take(np.flatnonzero(np.abs(matrix[index]) > 0)[:PROBE_ROWS], axis=1)
        if probes.shape[1] < PROBE_ROWS / 4:
            continue
        target, probes[index] = probes[index].copy(), np.nan
        tolerance = 1.6 * units[name] + FLOAT_TOLERANCE * np.abs(target)
        pair_counts = _count_pair_matches(target, probes, tolerance)
        term_signs = _find_sum_terms(target, probes, tolerance)
        if pair_counts.max() / len(target) >= MIN_PROBE_FRACTION:
            for signs, counts in zip([(1, 1), None], pair_counts, strict=True):
                pairs = np.flatnonzero(counts / len(target) >= MIN_PROBE_FRACTION).tolist()
                for pair in sorted(pairs, key=lambda pair: -counts[pair])[:2]:
                    yield Formula(
                        name, [names[operand] for operand in divmod(pair, len(names))], signs, units
                    )
        if terms := sorted(np.flatnonzero(term_signs).tolist(), key=lambda term: -term_signs[term]):
            yield Formula(name, [names[term] for term in terms], term_signs[terms].tolist(), units)


@kernel
def _count_pair_matches(
    target: NDArray[np.float64], probes: NDArray[np.float64], tolerance: NDArray[np.float64]
) -> NDArray[np.int64]:
    """Count where the sum, and the product, of rows i < j of `probes` equal `target`: (2, n_rows²)."""
    counts = np.empty((2, len(probes) * len(probes)), np.int64)
    for i in range(len(probes)):
        for j in range(len(probes)):
            sum_count = product_count = 0
            for k in range(len(target) if i < j else 0):
                sum_count += abs(probes[i, k] + probes[j, k] - target[k]) <= tolerance[k]
                error = abs(probes[i, k] * probes[j, k] - target[k])
                product_count += error <= tolerance[k] + PRODUCT_TOLERANCE * abs(target[k])
            counts[0, i * len(probes) + j], counts[1, i * len(probes) + j] = sum_count, product_count
    return counts


@inline_kernel
def _compute_log_remainder(
    target: NDArray[np.float64],
    term: NDArray[np.float64],
    sign: int | np.int64,
    tolerance: NDArray[np.float64],
) -> float:
    """Return the mean of ln(|target - sign * term| + tolerance), with few logarithms. NaN counts as 0."""
    total, product = 0.0, 1.0
    for k in range(len(target)):
        product *= abs(target[k] - (0.0 if np.isnan(term[k]) else sign * term[k])) + tolerance[k]
        if not 1 / MAX_PRODUCT < product < MAX_PRODUCT:
            total, product = total + np.log(product), 1.0
    return float((total + np.log(product)) / len(target))


@kernel
def _find_sum_terms(
    target: NDArray[np.float64], probes: NDArray[np.float64], tolerance: NDArray[np.float64]
) -> NDArray[np.int64]:
    """Return the sign of each row of `probes` in a sum that equals `target`; all are 0 if there is none.

    Terms are added greedily, by the mean logarithm of the remainder, which faulty rows barely affect.
    """
    signs, remainder, term_count = np.zeros(len(probes), np.int64), target.copy(), 0
    loss = _compute_log_remainder(remainder, remainder, np.int64(0), tolerance)
    while term_count < MAX_TERMS:
        best_loss, best, best_sign = np.inf, 0, 0
        for sign in range(1, -2, -2):
            for index in range(len(probes)):
                candidate = _compute_log_remainder(remainder, probes[index], sign, tolerance)
                if candidate < best_loss:
                    best_loss, best, best_sign = candidate, index, sign
        if best_loss > loss - 0.01 or signs[best]:
            break
        signs[best], loss, term_count = best_sign, best_loss, term_count + 1
        for k in range(len(remainder)):
            remainder[k] -= 0.0 if np.isnan(probes[best, k]) else best_sign * probes[best, k]
    match_count = 0
    for k in range(len(remainder)):
        match_count += abs(remainder[k]) <= term_count * tolerance[k]
    if match_count / len(remainder) < MIN_PROBE_FRACTION:
        signs[:] = 0
    return signs
