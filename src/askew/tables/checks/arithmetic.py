"""Rows that break an exact equality, sum or product of columns."""

import numpy as np
from numpy.typing import NDArray

from askew.tables.checks.base import Cause, CellCheck, Violations
from askew.tables.checks.formula import Formula, find_rounding_unit, list_candidate_formulas
from askew.tables.checks.groups import find_exempt_groups
from askew.tables.checks.hashing import convert_to_keys, encode_keys
from askew.tables.checks.rules import (
    MAX_MAGNITUDE,
    RuleSupport,
    format_number,
    get_finite_numbers,
    get_rule_weight,
    limit_flagging_rules,
    list_column_windows,
    list_number_columns,
)
from askew.tables.checks.table import CheckTable
from askew.tables.checks.wording import format_row_count

SEARCH_ROWS = 2_000  # The most rows on which a candidate formula is verified.
MAX_FORMULAS = 32  # The most formulas that are stored.
MIN_INFORMATIVE_ROWS = 15  # The fewest rows that satisfy a formula which shuffled rows would not.
MIN_SATISFIED_FRACTION = 0.62  # The least fraction of informative rows that satisfy a sum or a product.
EDGE_FRACTION = 0.005  # The fraction of values on each side of a column that are extreme.
MIN_EQUAL_FRACTION = 0.9  # The same for two equal columns, which often differ by design.
MAX_CHANCE_FRACTION = (
    0.3  # The largest fraction of those rows that may satisfy it once one column is shuffled.
)


class ArithmeticCheck:
    """One formula. A violation is blamed on an operand that is extreme in itself, or else on the result."""

    def __init__(self, formula: Formula, table: CheckTable, *, is_clean: bool) -> None:
        self.formula = formula
        columns = _get_columns(table, formula.columns)
        complete_count = int(np.isfinite(np.add.reduce(columns)).sum())
        is_mismatch = formula.find_mismatches(columns)
        self.exempt_groups = find_exempt_groups(table, is_mismatch)
        self.support = RuleSupport(int(is_mismatch.sum()), complete_count, get_rule_weight(is_clean))
        if self.exempt_groups:
            exempt_count = int((is_mismatch & (self.exempt_groups.find_groups(table) >= 0)).sum())
            self.support.discount_violations(exempt_count, get_rule_weight(is_clean))
        self.lows, self.highs = np.nanquantile(columns, [EDGE_FRACTION, 1 - EDGE_FRACTION], axis=1)

    def find_violations(self, table: CheckTable) -> list[Violations]:
        columns = _get_columns(table, self.formula.columns)
        rows = np.flatnonzero(self.formula.find_mismatches(columns))
        if len(rows) and self.exempt_groups:
            rows = rows[self.exempt_groups.find_groups(table)[rows] < 0]
        if not len(rows):
            return []
        values = [column[rows] for column in columns]
        solutions = np.array([self.formula.solve_for(index, values) for index in range(len(values))])
        is_repair = ~self._are_ordinary(np.array(values)) & self._are_ordinary(solutions)
        blamed, found = is_repair.argmax(axis=0), list[Violations]()
        for index in np.unique(blamed).tolist():
            found += self.support.build_violations(
                Cause("relation", self.formula.columns, "arithmetic"),
                rows[blamed == index],
                np.array(
                    [format_number(value, 12) for value in solutions[index, blamed == index].tolist()], object
                ),
                column=self.formula.columns[index],
            )
        return found

    def _are_ordinary(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        return np.asarray((values >= self.lows[:, None]) & (values <= self.highs[:, None]))

    def describe_cells(self, table: CheckTable, violations: Violations) -> list[str]:
        formula, name = self.formula, violations.column
        claim, verdict = f"{formula.format_operands(formula.operands)} is", "they are equal"
        if name != formula.target:
            claim, verdict = (
                f"{formula.target} = {formula.format_operands(formula.operands)} needs",
                "that holds",
            )
        assert violations.suggestions is not None
        satisfied = self.support.format_satisfied(table)
        return [
            f"{name} is {text}, but {claim} {solution}; {verdict} in {satisfied}"
            for text, solution in zip(
                table[name].get_text(violations.rows), violations.suggestions, strict=True
            )
        ]

    def describe_issue(self, cause: Cause, row_count: int) -> str:
        right_side = self.formula.format_operands(self.formula.operands)
        return f"{self.formula.target} differs from {right_side} in {format_row_count(row_count)}"


def learn_arithmetic_checks(
    table: CheckTable, *, is_clean: bool, rng: np.random.Generator
) -> list[CellCheck]:
    """Find the equalities, sums and products that hold in most rows, and that chance does not explain."""
    names = [column.name for column in list_number_columns(table)]
    if len(names) < 2:
        return []
    sample = table.take(rng.choice(table.row_count, min(table.row_count, SEARCH_ROWS), replace=False))
    names = [name for name in names if len(get_finite_numbers(sample[name])) >= MIN_INFORMATIVE_ROWS]
    columns = dict(zip(names, _get_columns(sample, tuple(names)), strict=True))
    units = {name: find_rounding_unit(values[~np.isnan(values)]) for name, values in columns.items()}
    scored = [
        (fraction, formula)
        for window in list_column_windows(names)
        for formula in list_candidate_formulas({name: columns[name] for name in window}, units)
        if (fraction := _measure_support(formula, [columns[name] for name in formula.columns]))
    ]
    # Among rearrangements of one identity, prefer that without subtraction whose result comes last.
    scored.sort(
        key=lambda item: (-round(item[0], 2), -min(item[1].signs or [1]), -names.index(item[1].target))
    )
    formulas: list[Formula] = []
    for _, formula in scored:
        if not any(_is_redundant(formula, accepted) for accepted in formulas):
            formulas.append(formula)
    checks = [ArithmeticCheck(formula, table, is_clean=is_clean) for formula in formulas[:MAX_FORMULAS]]
    limit_flagging_rules(
        (check.support for check in checks if not check.exempt_groups), table.row_count, is_clean=is_clean
    )
    return [*checks]


def _get_columns(table: CheckTable, names: tuple[str, ...]) -> list[NDArray[np.float64]]:
    return [
        np.where(np.abs(table[name].numbers) < MAX_MAGNITUDE, table[name].numbers, np.nan) for name in names
    ]


def _is_redundant(formula: Formula, accepted: Formula) -> bool:
    """Return whether `accepted` gives the same column, or relates nearly the same set of columns."""
    shared_count = len(set(formula.columns) & set(accepted.columns))
    return formula.target == accepted.target or shared_count >= max(len(formula.columns) - 1, 2)


def _measure_support(formula: Formula, columns: list[NDArray[np.float64]]) -> float:
    """Return the fraction of informative rows that satisfy `formula`, or 0 if it is no rule of the table.

    Every column must matter: in the rows where it differs from its most frequent value, the formula must
    hold, and must fail once that column's values are moved to other rows.
    """
    matrix = np.array(columns)
    matrix = matrix.compress(~np.isnan(matrix).any(axis=0), axis=1)
    if matrix.shape[1] < MIN_INFORMATIVE_ROWS:
        return 0.0
    is_satisfied, fractions = ~formula.find_mismatches(list(matrix)), []
    min_fraction = MIN_EQUAL_FRACTION if len(formula.operands) == 1 else MIN_SATISFIED_FRACTION
    for index, values in enumerate(matrix):
        _, _, counts, first_rows = encode_keys(convert_to_keys(values))
        is_informative = values != values[first_rows[counts == counts.max()]].min()
        satisfied_count = int(np.count_nonzero(is_satisfied & is_informative))
        fractions.append(satisfied_count / max(int(np.count_nonzero(is_informative)), 1))
        if satisfied_count < MIN_INFORMATIVE_ROWS or fractions[-1] < min_fraction:
            return 0.0
        shifted = list(matrix)
        shifted[index] = np.append(values[-1], values[:-1])
        chance_count = np.count_nonzero(~formula.find_mismatches(shifted) & is_informative)
        if chance_count > MAX_CHANCE_FRACTION * satisfied_count:
            return 0.0
    return min(fractions)
