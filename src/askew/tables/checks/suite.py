"""Learns all checks of a table, and applies them in order."""

import math
import secrets
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from askew._core.arrays import BoolArray, FloatArray
from askew.tables.checks.arithmetic import ArithmeticCheck, learn_arithmetic_checks
from askew.tables.checks.base import Cause, CellCheck, CheckLearner, Violations
from askew.tables.checks.clusters import learn_cluster_checks
from askew.tables.checks.context import ContextCheck, learn_context_checks
from askew.tables.checks.dependency import learn_dependency_checks
from askew.tables.checks.duplicates import DuplicateCheck, learn_duplicate_check
from askew.tables.checks.extremes import learn_extreme_checks
from askew.tables.checks.formats import learn_format_checks
from askew.tables.checks.invalid_text import learn_text_checks
from askew.tables.checks.letter_case import learn_letter_case_checks
from askew.tables.checks.missing import learn_conditional_blank_checks, learn_frequent_blank_checks
from askew.tables.checks.order import learn_order_checks, learn_sign_checks
from askew.tables.checks.regression import RegressionCheck, learn_regression_checks
from askew.tables.checks.sentinel import learn_sentinel_checks
from askew.tables.checks.subgroups import Subgroups
from askew.tables.checks.table import CheckTable, build_check_table
from askew.tables.checks.typo import learn_typo_checks
from askew.tables.checks.units import learn_unit_checks
from askew.tables.columns import Encoder
from askew.tables.columns.column import Table

# Each learner sees the table without the cells that earlier ones mask, and the earliest check names a cell.
LEARNERS: list[CheckLearner] = [
    learn_sentinel_checks,
    learn_unit_checks,
    learn_typo_checks,
    learn_format_checks,
    learn_letter_case_checks,
    learn_text_checks,
    learn_cluster_checks,
    learn_conditional_blank_checks,
    learn_arithmetic_checks,
    learn_order_checks,
    learn_extreme_checks,
    learn_context_checks,
    learn_dependency_checks,
    learn_regression_checks,
    learn_sign_checks,
    learn_frequent_blank_checks,
]
# Their checks neither change a score nor mask a cell, so they run only where issues are reported.
REPORTING_LEARNERS: list[CheckLearner] = [
    learn_format_checks,
    learn_letter_case_checks,
    learn_sign_checks,
    learn_frequent_blank_checks,
]
MAX_CLEAN_VIOLATION_FRACTION = 0.002  # Bounds the clean training rows that the checks flag at any rate.


class CheckResult(NamedTuple):
    """One set of violations, with the check that found it and the table as that check saw it."""

    check_index: int
    check: CellCheck
    table: CheckTable
    violations: Violations

    def select_rows(self, is_selected: BoolArray) -> CheckResult:
        """Return the violations in the rows that the mask `is_selected` marks in the table."""
        return self._replace(violations=self.violations.take(is_selected[self.violations.rows]))

    def describe_cells(self) -> list[str]:
        return self.check.describe_cells(self.table, self.violations)


class CheckedTable(NamedTuple):
    table: CheckTable  # Without the cells that the checks mask.
    results: list[CheckResult]

    def list_masks(self) -> dict[str, BoolArray]:
        """Return, by column, the cells that the checks mask."""
        masks = defaultdict[str, BoolArray](lambda: np.zeros(self.table.row_count, bool))
        for *_, violations in self.results:
            if violations.masks_cells:
                masks[violations.column][violations.rows] = True
        return dict(masks)

    def compute_row_evidence(self) -> FloatArray:
        """Return each row's strongest evidence among the violations that affect its score, or 0."""
        evidence = np.zeros(self.table.row_count)
        for *_, violations in self.results:
            if violations.affects_score:
                evidence[violations.rows] = np.maximum(evidence[violations.rows], violations.evidence)
        return evidence


@dataclass(eq=False)
class CheckSuite:
    """The checks learned from one training sample. The default has none."""

    row_count: int = 1
    salt: str = field(default_factory=lambda: secrets.token_urlsafe(12))  # 16 characters, a SipHash key.
    checks: list[CellCheck] = field(default_factory=list)
    is_reporting_only: list[bool] = field(default_factory=list)
    unscored_causes: list[tuple[str, tuple[str, ...], str]] = field(default_factory=list)
    duplicate_check: DuplicateCheck | None = None
    subgroups: Subgroups | None = None  # Learned after the detector, and only from unlabeled rows.
    min_deviation_evidence: float = 0.0  # Bounds from below a violation of a number's predicted value.

    @property
    def conclusive_evidence(self) -> float:
        """The evidence that one correct row in the training sample is expected to reach."""
        return math.log(self.row_count)

    def build_table(self, encoder: Encoder, cells: pd.DataFrame | Table, *, is_training: bool) -> CheckTable:
        return build_check_table(encoder, cells, is_training=is_training, salt=self.salt)

    def check_table(self, table: CheckTable, *, is_reporting: bool) -> CheckedTable:
        """Apply the checks. Unless `is_reporting`, those that cannot change a score are skipped."""
        checked = CheckedTable(table, [])
        for index, is_reporting_only in enumerate(self.is_reporting_only):
            if is_reporting or not is_reporting_only:
                checked = self._apply_check(index, checked)
        return checked

    def _apply_check(self, index: int, checked: CheckedTable) -> CheckedTable:
        table, results = checked
        for violations in self.checks[index].find_violations(checked.table):
            if violations.is_fallback:
                is_open = checked.compute_row_evidence()[violations.rows] < self.conclusive_evidence
                violations = violations.take(is_open)
            if violations.affects_score and isinstance(self.checks[index], ContextCheck | RegressionCheck):
                violations = violations.take(violations.evidence >= self.min_deviation_evidence)
            if len(violations.rows):
                if violations.cause in self.unscored_causes:
                    violations = replace(violations, affects_score=False)
                results = [*results, CheckResult(index, self.checks[index], checked.table, violations)]
                if violations.masks_cells:
                    table = table.mask_cells(violations.column, violations.rows)
        return CheckedTable(table, results)

    def assign_cells(self, checked: CheckedTable) -> tuple[list[CheckResult], dict[str, BoolArray]]:
        """Give each cell to the first check that is sure of it. Also return those cells, by column."""
        results = []
        is_assigned = defaultdict[str, BoolArray](lambda: np.zeros(checked.table.row_count, bool))
        for result in checked.results:
            violations = result.violations
            results.append(result.select_rows(~is_assigned[violations.column]))
            is_sure = (violations.evidence >= self.conclusive_evidence) | (not violations.affects_score)
            is_assigned[violations.column][violations.rows[is_sure & violations.lists_cells]] = True
        return [result for result in results if len(result.violations.rows)], dict(is_assigned)


def learn_suite(
    encoder: Encoder, cells: Table, *, is_clean: bool, rng: np.random.Generator
) -> tuple[CheckSuite, CheckTable]:
    """Run every learner on the training rows `cells`, and exclude masked cells from `encoder`.

    The table that is returned holds `cells`, with the arrays that the learners have computed.
    """
    suite = CheckSuite(len(next(iter(cells.values()))))
    checked = CheckedTable(table := suite.build_table(encoder, cells, is_training=True), [])
    for learner in LEARNERS:
        for check in learner(checked.table, is_clean=is_clean, rng=rng):
            suite.checks.append(check)
            suite.is_reporting_only.append(learner in REPORTING_LEARNERS)
            if learner not in REPORTING_LEARNERS:
                checked = suite._apply_check(len(suite.checks) - 1, checked)
    derived_names = {check.formula.columns[0] for check in suite.checks if isinstance(check, ArithmeticCheck)}
    suite.duplicate_check = learn_duplicate_check(table, derived_names, is_clean=is_clean)
    encoder.exclude_cells(cells, checked.list_masks(), is_clean)
    if is_clean:
        suite.unscored_causes = [(*cause,) for cause in _list_frequent_causes(suite, checked)]
    return suite, table


def _list_frequent_causes(suite: CheckSuite, checked: CheckedTable) -> list[Cause]:
    """Return the causes that would flag more clean rows than a false-alarm rate can spare."""
    counts = Counter[Cause]()
    for *_, violations in checked.results:
        if violations.affects_score:
            counts[violations.cause] += int((violations.evidence >= suite.conclusive_evidence).sum())
    causes = sorted(counts, key=counts.__getitem__)
    is_frequent = (
        np.cumsum([counts[cause] for cause in causes]) > MAX_CLEAN_VIOLATION_FRACTION * suite.row_count + 1
    )
    return [causes[index] for index in np.flatnonzero(is_frequent)]
