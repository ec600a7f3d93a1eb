"""Joins the reasons of the checks, of the detector and of repeated rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from askew._core.arrays import BoolArray, FloatArray, IndexArray, IntArray
from askew.tables.checks.suite import CheckedTable, CheckResult, CheckSuite
from askew.tables.issue_parts import IssuePart, build_check_part, iter_built_in_parts
from askew.tables.reasons.rows import Reasons

MAX_FALSE_CELLS = 0.1  # Bounds the correct cells that the detector is expected to list in a training sample.
MAX_CHECK_CLAUSES = 3  # Bounds the cells that checks name in one reason.


# Explains the given rows, of which checks describe the cells in a mask: each column's share, and the reasons.
type DetectorExplainer = Callable[[IndexArray, BoolArray], tuple[FloatArray, Reasons]]


@dataclass
class Explanation:
    """Why each row of a table has its score."""

    shares: FloatArray  # Of shape (n_rows, n_columns).
    reasons: list[str]
    lead_columns: IndexArray  # The column that each reason names first.
    checked: CheckedTable
    check_floors: FloatArray  # For each row, the evidence from which a violation is part of its reason.
    violation_codes: IntArray
    detector_shares: FloatArray  # 0 in a row that the checks explain alone.
    detector_reasons: Reasons

    def list_issue_parts(
        self, suite: CheckSuite, index: pd.Index, is_flagged: BoolArray, p_values: FloatArray
    ) -> list[IssuePart]:
        """Group the rows in `is_flagged` by cause. `index` labels the rows."""
        results, is_assigned = suite.assign_cells(self.checked)
        shown = _select_results(results, np.where(is_flagged, self.check_floors, np.inf))
        is_attributed = self.violation_codes > 0
        rows = np.flatnonzero(~is_attributed.any(axis=1) & self.detector_shares.any(axis=1))
        is_attributed[rows, self.detector_reasons.lead_columns[rows]] = True
        is_attributed &= is_flagged[:, None]
        for column_index, name in enumerate(self.checked.table):
            if name in is_assigned:
                is_attributed[:, column_index] &= ~is_assigned[name]
        built_in = iter_built_in_parts(
            self.checked.table,
            index,
            is_attributed,
            self.violation_codes,
            self.detector_shares,
            p_values,
            self.detector_reasons,
            MAX_FALSE_CELLS / suite.row_count,
        )
        return [*(build_check_part(result, index) for result in shown), *built_in]


def _select_results(results: list[CheckResult], floors: FloatArray) -> list[CheckResult]:
    """Return the violations that affect a score, with at least their row's evidence in `floors`."""
    selected = (
        result._replace(violations=violations.take(violations.evidence >= floors[violations.rows]))
        for result in results
        if (violations := result.violations).affects_score
    )
    return [result for result in selected if len(result.violations.rows)]


def explain_rows(
    suite: CheckSuite,
    checked: CheckedTable,
    violation_codes: IntArray,
    is_led_by_check: BoolArray,
    explain_detector: DetectorExplainer,
    is_ordinary_without: Callable[[IndexArray, BoolArray], BoolArray],
) -> Explanation:
    """Explain each row by its conclusive violations, and by the detector where that finds something else.

    In the rows of `is_led_by_check`, a check gives a higher score than the detector does.
    `is_ordinary_without` returns whether the detector finds little in rows, once some cells are blank.
    """
    row_count, names = checked.table.row_count, list(checked.table)
    floors = np.full(row_count, suite.conclusive_evidence)
    floors[is_led_by_check] = np.minimum(floors, checked.compute_row_evidence())[is_led_by_check]
    evidence, is_involved = np.zeros(violation_codes.shape), np.zeros(violation_codes.shape, bool)
    clauses: list[list[tuple[float, str]]] = [[] for _ in range(row_count)]
    for result in _select_results(checked.results, floors):
        column_index = names.index(result.violations.column)
        if len((result := result.select_rows(evidence[:, column_index] == 0)).violations.rows):
            violations = result.violations
            evidence[violations.rows, column_index] = violations.evidence
            is_involved[np.ix_(violations.rows, [names.index(name) for name in violations.cause.columns])] = (
                True
            )
            ranked = zip((-violations.evidence).tolist(), result.describe_cells(), strict=True)
            for row, clause in zip(violations.rows.tolist(), ranked, strict=True):
                clauses[row].append(clause)

    violation_codes = np.where(evidence > 0, 0, violation_codes).astype(violation_codes.dtype)
    has_code, has_clause = violation_codes.any(axis=1), evidence.any(axis=1)
    detector_shares, detector_reasons = np.zeros(evidence.shape), np.full(row_count, "", object)
    detector_leads, sentences = np.zeros(row_count, np.intp), np.full(row_count, {}, object)
    is_settled = is_led_by_check & has_clause & ~has_code
    if len(rows := np.flatnonzero(has_clause & ~has_code & ~is_led_by_check)):
        is_settled[rows] = is_ordinary_without(rows, evidence[rows] > 0)
    if len(rows := np.flatnonzero(~is_settled)):
        detector_shares[rows], found = explain_detector(rows, evidence[rows] > 0)
        detector_reasons[rows], detector_leads[rows], sentences[rows] = found
    is_redundant = ~has_code & (is_involved | (evidence > 0))[np.arange(row_count), detector_leads]
    detector_shares[is_redundant], detector_reasons[is_redundant] = 0, ""

    shares = detector_shares.copy()
    combined = evidence[has_clause] / evidence[has_clause].sum(axis=1, keepdims=True) + shares[has_clause]
    shares[has_clause] = combined / combined.sum(axis=1, keepdims=True)
    reasons = detector_reasons.tolist()
    for row in np.flatnonzero(has_clause).tolist():
        texts = [text for _, text in sorted(clauses[row])[:MAX_CHECK_CLAUSES]]
        reasons[row] = ". ".join([*texts, reasons[row]] if reasons[row] else texts)
    lead_columns = np.where(has_clause, evidence.argmax(axis=1), detector_leads)
    found = Reasons(detector_reasons.tolist(), detector_leads, sentences.tolist())
    return Explanation(
        shares, reasons, lead_columns, checked, floors, violation_codes, detector_shares, found
    )
