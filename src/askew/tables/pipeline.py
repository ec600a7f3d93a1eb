"""The pipeline for tables: cells to features, features to scores, and scores to reasons."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from askew._core.arrays import BoolArray, DataLike, FloatArray, IndexArray
from askew._core.calibration import Calibration
from askew._core.errors import AskewError
from askew._core.findings import Decisions, Findings
from askew._core.formatting import format_count
from askew._core.pipeline import (
    ColumnChange,
    FitOptions,
    Pipeline,
    ScoredBatch,
    TrainingScores,
    is_clean,
    require_inliers,
    require_rows,
)
from askew._core.registry import Task
from askew._core.row_sample import RowSample
from askew._core.sampling import sample_rows
from askew._core.sources import DataSource
from askew._core.threads import map_parallel, split_range
from askew._numeric import score_override
from askew._numeric.conditional import ConditionalModel
from askew.base import Detector
from askew.io import FileSource, convert_to_frame, is_images
from askew.io.chunking import concat_frames
from askew.io.labels.source import Labels
from askew.io.limits import compute_chunk_size
from askew.tables.attribution import Explainer
from askew.tables.checks.subgroups import Subgroups
from askew.tables.checks.suite import CheckedTable, CheckResult, learn_suite
from askew.tables.checks.table import CheckTable
from askew.tables.columns import EncodedTable, Encoder
from askew.tables.columns.category import CategoryColumn
from askew.tables.columns.column import Table, ViolationCode, select_rows
from askew.tables.columns.encoder import extract_training_cells
from askew.tables.columns.leaks import warn_of_leaking_columns
from askew.tables.columns.profile import Profile
from askew.tables.explanation import Explanation, explain_rows
from askew.tables.findings import TableFindings
from askew.tables.foreign import EstimatorAdapter
from askew.tables.issue_collector import Copy, TableIssueCollector, TableSurvey, survey_table
from askew.tables.issue_parts import IssuePart
from askew.tables.reasons.rows import Reasons, format_reasons
from askew.tables.training_sample import TrainingSampler

if TYPE_CHECKING:
    from askew._core.review import ReviewView
    from askew._core.service import ScoringContext
    from askew.open_world.class_training import ClassTrainingData
    from askew.tables.service import TableScorer

MAX_REFERENCE_ROWS = 10_000  # Bounds the rows behind the conditional model, the profile and attributions.
MAX_ENCODED_ROWS = 1 << 18  # Bounds the rows that are encoded at a time.


class TableDetail(NamedTuple):
    # The detector's scores of training rows: NaN for a new row, or None if all are new.
    training_scores: FloatArray | None = None
    copies: Mapping[int, Copy] = {}  # By row, those that are flagged for repeating an earlier one.
    # The rows of a source that was fitted whole, as the checks read them. They are then not parsed again.
    table: CheckTable | None = None


class PreparedTable(NamedTuple):
    """Rows that are encoded and checked, and ready for the detector."""

    cells: Table
    encoded: EncodedTable
    checked: CheckedTable

    def take(self, rows: IndexArray) -> PreparedTable:
        """Return the rows at the ascending indices `rows`."""
        table, results = self.checked.table.take(rows), list[CheckResult]()
        is_taken = np.zeros(self.checked.table.row_count, bool)
        is_taken[rows] = True
        for result in (result.select_rows(is_taken) for result in self.checked.results):
            if len(result.violations.rows):
                violations = replace(result.violations, rows=rows.searchsorted(result.violations.rows))
                results.append(result._replace(table=result.table.take(rows), violations=violations))
        return PreparedTable(
            select_rows(self.cells, rows), self.encoded.take(rows), CheckedTable(table, results)
        )


type ScoredTable = ScoredBatch[pd.DataFrame, TableDetail]


class TablePipeline(Pipeline[pd.DataFrame, TableDetail]):
    item_name = "row"
    task = Task.TABLES
    max_listed_count = 500

    def __init__(self, detector: Detector) -> None:
        self.detector = detector if hasattr(detector, "uses_labels") else EstimatorAdapter(estimator=detector)

    @property
    def detector_traits(self) -> Detector:
        return self.detector

    @property
    def batch_size(self) -> int:
        return compute_chunk_size(len(self.encoder.names))

    @property
    def conditional_model(self) -> ConditionalModel:
        return self.separate_conditional_model or self.detector.conditional_model_  # type: ignore[attr-defined]

    @classmethod
    def read_batch(cls, data: DataLike, masks: DataLike = None) -> pd.DataFrame:
        _refuse_images(data)
        return convert_to_frame(data)

    @classmethod
    def open_source(
        cls,
        path: str,
        sheet: str | None = None,
        encoding: str | None = None,
        masks: str | None = None,
        query: str | None = None,
    ) -> DataSource[pd.DataFrame]:
        _refuse_images(path)
        return FileSource(path, sheet, encoding, query)

    @classmethod
    def read_arrow_table(cls, table: pa.Table, convert_column: Callable[[str], DataLike]) -> pd.DataFrame:
        return convert_to_frame(table)

    @classmethod
    def concatenate_batches(cls, batches: list[pd.DataFrame]) -> pd.DataFrame:
        return concat_frames(batches)

    @classmethod
    def convert_to_frame(cls, batch: pd.DataFrame) -> pd.DataFrame:
        return batch

    @classmethod
    def read_labels(cls, batch: pd.DataFrame, labels: Labels) -> FloatArray:
        return labels.extract_labels(batch)

    @classmethod
    def validate_labels(cls, sample: pd.DataFrame, labels: Labels) -> None:
        labels.validate_coverage(sample)

    @classmethod
    def sample_training_data(
        cls,
        source: DataSource[pd.DataFrame],
        read_labels: Callable[[pd.DataFrame], FloatArray],
        seed: int | None,
    ) -> RowSample[pd.DataFrame]:
        sampler = TrainingSampler(seed)
        for frame in source.iter_batches():
            sampler.add_batch(frame, read_labels(frame))
        require_rows(sampler.row_count)
        return sampler.get_sample()

    def fit(
        self, batch: pd.DataFrame, labels: FloatArray, options: FitOptions, rng: np.random.Generator
    ) -> ScoredTable:
        if options.masks is not None:
            raise AskewError("masks outline defects in images, and the data is a table; leave them out.")
        require_inliers(labels, self.item_name)
        inlier_indices = np.flatnonzero(labels != 1)
        ignore = [*options.ignore, *([] if options.label_column is None else [options.label_column])]
        # With labelled anomalies, a value that the other rows share is not treated as a violation.
        has_anomalies = len(inlier_indices) < len(batch)
        trusts_inliers = is_clean(labels) or has_anomalies
        frame = batch.iloc[inlier_indices] if has_anomalies else batch
        inliers = extract_training_cells(frame, options.types, ignore)
        self.encoder = Encoder(frame, options.types, ignore, trusts_inliers, inliers)
        inliers = self.encoder.select_cells(inliers)
        # A generator of its own keeps the detector's samples independent of what the checks draw.
        self.checks, table = learn_suite(self.encoder, inliers, is_clean=trusts_inliers, rng=rng.spawn(1)[0])
        cells = inliers
        if has_anomalies:
            warn_of_leaking_columns(batch[list(inliers)], labels)
            cells = self.encoder.select_cells(batch)
            table = self.checks.build_table(self.encoder, cells, is_training=True)
            # Chance deviations would outrank the labelled kind of anomaly.
            self.checks.min_deviation_evidence = -float(np.log(score_override.VIOLATION_P_VALUE))
        prepared = self._prepare_table(cells, table, is_reporting=False)
        encoded = prepared.encoded
        X, groups = encoded.features, self.encoder.groups
        sampled = rng.permutation(sample_rows(len(inlier_indices), MAX_REFERENCE_ROWS, rng))
        reference_indices = inlier_indices[sampled]
        reference_rows = X[reference_indices]
        profiled = cells if len(reference_indices) == len(batch) else select_rows(cells, reference_indices)
        self.profile = Profile(self.encoder, profiled)
        self.separate_conditional_model = None
        if self.detector.allows_missing:  # Such a detector fits its own conditional model.
            self.detector.set_params(groups=tuple(groups.tolist()))
        else:
            self.separate_conditional_model = ConditionalModel()
            self.separate_conditional_model.fit(reference_rows, groups)
            X = self.separate_conditional_model.impute_missing(X)

        is_training, calibration_indices = self._split_calibration_set(labels, rng, options.class_data)
        detector_scores = np.empty(len(X))
        self._fit_detector(X, labels, is_training, options.class_data)
        detector_scores[is_training] = self.detector.train_scores_
        if not is_training.all():
            detector_scores[~is_training] = self.detector.decision_function(X[~is_training])

        if not trusts_inliers:
            neg_log_p = detector_scores if self.detector.scores_are_neg_log_p else None
            self.checks.subgroups = Subgroups(prepared.checked.table, encoded.violation_codes, neg_log_p)
            self.checks.subgroups.clear_violations(prepared.checked.table, encoded.violation_codes)
        self._calibrate_scores(
            self._adjust_scores(detector_scores, prepared), prepared, calibration_indices, labels
        )
        self.explainer = Explainer(reference_rows, groups, len(self.encoder.columns))
        scores = self._apply_violations(detector_scores.copy(), prepared)
        return ScoredBatch(
            batch, scores, TableDetail(detector_scores, table=None if options.is_sample else table)
        )

    def _calibrate_scores(
        self, detector_scores: FloatArray, prepared: PreparedTable, indices: IndexArray, labels: FloatArray
    ) -> None:
        """Calibrate on the rows at `indices`. Violations in clean rows count towards the false-alarm rate."""
        null_scores, self.evidence_calibration = detector_scores[indices], None
        if is_clean(labels):
            null_scores[prepared.encoded.violation_codes[indices].any(axis=1)] = null_scores.max()
            if (evidence := prepared.checked.compute_row_evidence()[indices]).any():
                self.evidence_calibration = Calibration.from_normal(null_scores)
                null_scores = null_scores.clip(self.convert_evidence(evidence), null_scores.max())
        self._fit_calibration(null_scores, labels)

    def prepare_cells(
        self, cells: Table, *, is_training: bool = False, is_reporting: bool = False
    ) -> PreparedTable:
        """Encode and check `cells`. The detector gets no value for a cell that a check masks."""
        table = self.checks.build_table(self.encoder, cells, is_training=is_training)
        return self._prepare_table(cells, table, is_reporting=is_reporting)

    def _prepare_table(self, cells: Table, table: CheckTable, *, is_reporting: bool) -> PreparedTable:
        encoded = self.encoder.encode_table(cells, training=table.is_training)
        checked = self.checks.check_table(table, is_reporting=is_reporting)
        for *_, violations in checked.results:
            if violations.masks_cells:
                index = list(checked.table).index(violations.column)
                if self.encoder.columns[index].n_features:
                    encoded.features[np.ix_(violations.rows, self.encoder.groups == index)] = np.nan
                if not violations.affects_score:
                    encoded.violation_codes[violations.rows, index] = 0
        if self.checks.subgroups:
            self.checks.subgroups.clear_violations(checked.table, encoded.violation_codes)
        return PreparedTable(cells, encoded, checked)

    def convert_evidence(self, evidence: FloatArray) -> FloatArray:
        """Return the scores whose p-values are exp(-evidence), and -inf where `evidence` is 0."""
        calibration, scores = self.evidence_calibration or self.calibration, np.full(len(evidence), -np.inf)
        rows, limit = np.flatnonzero(evidence), -np.log(score_override.VIOLATION_P_VALUE)
        # Past the limit, scores grow linearly: a heavy calibration tail would make them enormous.
        levels, inverse = np.unique(evidence[rows].clip(max=limit), return_inverse=True)
        thresholds = np.array([calibration.compute_score_threshold(p_value) for p_value in np.exp(-levels)])
        excess = (evidence[rows] - limit).clip(0, limit) * calibration.scale
        scores[rows] = np.nextafter(thresholds[inverse] + calibration.tie_tolerance + excess, np.inf)
        return scores

    def score_batch(self, batch: pd.DataFrame) -> ScoredTable:
        scores = [scores for _, scores in self._iter_scored_chunks(batch, is_reporting=False)]
        return ScoredBatch(batch, np.concatenate([[], *scores]), TableDetail())

    def _iter_scored_chunks(
        self, batch: pd.DataFrame, is_reporting: bool, is_new: BoolArray | None = None
    ) -> Iterator[tuple[CheckedTable, FloatArray]]:
        """Prepare chunks in parallel, and pass several at once to the detector, which has its own threads.

        If the mask `is_new` is given, only its rows get a meaningful score.
        """

        def prepare_chunk(rows: slice) -> PreparedTable:
            chunk = batch if len(chunks) == 1 else batch.iloc[rows]
            return self.prepare_cells(self.encoder.select_cells(chunk), is_reporting=is_reporting)

        chunks = split_range(len(batch), self.batch_size)
        for block in split_range(len(chunks), MAX_ENCODED_ROWS // self.batch_size + 1):
            parts = map_parallel(prepare_chunk, chunks[block])
            features = [part.encoded.features for part in parts]
            X = features[0] if len(parts) == 1 else np.concatenate(features)
            if is_new is None:
                scores = self._run_detector(X)
            else:
                scores, rows = np.zeros(len(X)), np.flatnonzero(is_new[chunks[block][0].start :][: len(X)])
                scores[rows] = self._run_detector(X[rows]) if len(rows) else 0
            for part, part_scores in zip(
                parts, np.split(scores, np.cumsum([*map(len, features)])), strict=False
            ):
                yield part.checked, self._apply_violations(part_scores, part)

    def score_training_batch(
        self, training: TrainingScores[pd.DataFrame, TableDetail], batch: pd.DataFrame, indices: IndexArray
    ) -> ScoredTable:
        if not np.isnan((scored := _look_up_training_scores(training, batch, indices)).scores).any():
            return scored
        return _fill_new_scores(scored, self.score_batch(batch).scores)

    def survey_batch(
        self,
        batch: pd.DataFrame,
        indices: IndexArray,
        training: TrainingScores[pd.DataFrame, TableDetail] | None,
    ) -> ScoredTable:
        scored = None if training is None else _look_up_training_scores(training, batch, indices)
        if training and scored and not np.isnan(scored.scores).any():
            if (table := training.scored.detail.table) is None:
                table = self.checks.build_table(self.encoder, batch, is_training=True)
            else:
                table = table.take(training.indices.searchsorted(indices))
            checked = self.checks.check_table(table, is_reporting=True)
            return replace(scored, survey=[survey_table(self.checks, checked, batch.index)])
        surveys, chunk_scores, start = list[TableSurvey](), list[FloatArray](), 0
        is_new = np.isnan(scored.scores) if scored else None
        for checked, scores in self._iter_scored_chunks(batch, is_reporting=True, is_new=is_new):
            surveys.append(survey_table(self.checks, checked, batch.index[start : start + len(scores)]))
            chunk_scores.append(scores)
            start += len(scores)
        scores = np.concatenate([[], *chunk_scores])
        scored = _fill_new_scores(scored, scores) if scored else ScoredBatch(batch, scores, TableDetail())
        return replace(scored, survey=surveys)

    def create_issue_collector(self, is_training_source: bool) -> TableIssueCollector:
        return TableIssueCollector(self, flags_copies=is_training_source)

    def score_prepared(self, prepared: PreparedTable) -> tuple[FloatArray, FloatArray]:
        """Return the final scores, and the detector's scores before violations override them."""
        detector_scores = self._run_detector(prepared.encoded.features)
        return self._apply_violations(detector_scores, prepared), detector_scores

    def build_findings(self, scored: ScoredTable, decisions: Decisions) -> TableFindings:
        table, ranked = self.encoder.select_cells(scored.batch), decisions.ranked
        known_scores, copies, _ = scored.detail
        training_scores = np.full(len(ranked), np.nan) if known_scores is None else known_scores[ranked]
        shares, reasons = np.zeros((len(ranked), len(table))), np.full(len(ranked), "", object)
        lead_columns = np.zeros(len(ranked), np.intp)
        # A copy that would not be flagged otherwise needs no other reason.
        own_scores = np.array([copies[row].own_score if row in copies else np.inf for row in ranked.tolist()])
        is_explained, is_new, parts = (
            own_scores > decisions.score_threshold,
            np.isnan(training_scores),
            list[IssuePart](),
        )
        for is_training, mask in (True, is_explained & ~is_new), (False, is_explained & is_new):
            if len(entries := np.flatnonzero(mask)):
                rows = ranked[entries := entries[np.argsort(ranked[entries])]]
                explanation = self.explain_cells(
                    select_rows(table, rows), training_scores[entries] if is_training else None
                )
                shares[entries], reasons[entries] = explanation.shares, explanation.reasons
                lead_columns[entries] = explanation.lead_columns
                index, is_flagged = scored.batch.index[rows], decisions.flags[rows] == 1
                found = explanation.list_issue_parts(self.checks, index, is_flagged, decisions.p_values[rows])
                parts += [part.renumber_rows(rows) for part in found]
        for entry in np.flatnonzero(np.isfinite(own_scores)):
            column, reason, _ = copies[int(ranked[entry])]
            reasons[entry] = ". ".join(filter(None, [reason, reasons[entry]]))
            lead_columns[entry] = list(table).index(column)
            shares[entry, lead_columns[entry]] += 1
            shares[entry] /= shares[entry].sum()
        return TableFindings(
            **vars(decisions),
            data=scored.batch,
            reasons=reasons.tolist(),
            shares=pd.DataFrame(shares, scored.batch.index[ranked], list(table)),
            lead_columns=lead_columns,
            issue_parts=parts,
        )

    def describe_items(self, batch: pd.DataFrame) -> list[str]:
        table = self.encoder.select_cells(batch)
        return self.explain_cells(table).reasons if len(batch) else []

    def attribute_columns(self, batch: pd.DataFrame) -> pd.DataFrame:
        table = self.encoder.select_cells(batch)
        shares = self.explain_cells(table).shares if len(batch) else None
        return pd.DataFrame(shares, batch.index, list(table), dtype=float)

    def explain_cells(self, cells: Table, training_scores: FloatArray | None = None) -> Explanation:
        """Explain `cells`. `training_scores` are the detector's, for rows that it was fitted on."""
        prepared = self.prepare_cells(cells, is_training=training_scores is not None, is_reporting=True)
        if training_scores is None:
            return self.explain_prepared(prepared, self._run_detector(prepared.encoded.features))
        return self.explain_prepared(prepared, training_scores)

    def explain_prepared(self, prepared: PreparedTable, detector_scores: FloatArray) -> Explanation:
        cells, encoded, checked = prepared

        def explain_detector(rows: IndexArray, is_described: BoolArray) -> tuple[FloatArray, Reasons]:
            selected = encoded.take(rows)
            selected.violation_codes[is_described] = ViolationCode.NONE
            shares = self._compute_shares(selected, detector_scores[rows])
            # A cell that a check describes is named again only as the sole cause, which is then dropped.
            is_cause = (shares == shares.max(axis=1, keepdims=True)) & ~selected.violation_codes.any(
                axis=1, keepdims=True
            )
            weights = np.where(is_described, is_cause, shares)
            return shares, format_reasons(
                self.encoder, self.conditional_model, select_rows(cells, rows), selected, weights
            )

        def is_ordinary_without(rows: IndexArray, is_described: BoolArray) -> BoolArray:
            X = np.where(is_described[:, self.encoder.groups], np.nan, encoded.features[rows])
            conclusive_score = self.convert_evidence(np.array([self.checks.conclusive_evidence]))
            return self._run_detector(X) <= np.minimum(check_scores[rows], conclusive_score)

        check_scores = self.convert_evidence(checked.compute_row_evidence())
        is_led_by_check = check_scores >= self._adjust_scores(detector_scores, prepared)
        return explain_rows(
            self.checks,
            checked,
            encoded.violation_codes,
            is_led_by_check,
            explain_detector,
            is_ordinary_without,
        )

    def _compute_shares(self, encoded: EncodedTable, detector_scores: FloatArray) -> FloatArray:
        """Return each cell's share of its row's score, of shape (n_rows, n_columns)."""
        X = encoded.features
        if hasattr(self.detector, "contributions"):
            attribution = self.explainer.sum_by_column(self.detector.contributions(self._impute_missing(X)))
            attribution = attribution + 1e-300
        else:
            attribution = self.explainer.compute_attributions(
                X, detector_scores, self.calibration.median, self._run_detector, self.conditional_model
            )
        return score_override.compute_column_shares(
            attribution, detector_scores, encoded.compute_severity(), self.calibration
        )

    def compare_columns(self, batch: pd.DataFrame) -> list[ColumnChange]:
        return list(self.profile.iter_changes(self.encoder, self.encoder.select_cells(batch)))

    def get_selection_biases(self) -> dict[str, float]:
        # The common categories were chosen on the training rows, so healthy new rows have fewer of them.
        return {
            column.name: column.selection_bias
            for column in self.encoder.columns
            if isinstance(column, CategoryColumn)
        }

    def summarize_columns(self) -> pd.DataFrame:
        return self.encoder.summarize_columns()

    def get_item_ids(self, findings: Findings, top_count: int) -> pd.Series[str] | None:
        if not (id_names := [column.name for column in self.encoder.columns if column.kind == "id"]):
            return None
        return self.encoder.select_cells(findings.data.iloc[findings.ranked[:top_count]])[id_names[0]].series

    def describe_retained_data(self) -> str:
        # The parts of a detector sample rows independently, so one row may be counted twice.
        row_count = min(self.detector.stored_row_count, self.encoder.columns[0].n_rows)
        return (
            f"up to {format_count(row_count, 'encoded training row')}, without IDs or free text"
            if row_count
            else ""
        )

    def render_report(self, findings: Findings, title: str, notes: Sequence[str]) -> str:
        from askew.tables.report import render_table_report

        assert isinstance(findings, TableFindings)
        return render_table_report(self, findings, title, notes)

    @classmethod
    def render_preview(cls, batch: pd.DataFrame, indices: IndexArray) -> str:
        from askew.tables.report import render_table_preview

        return render_table_preview(batch, indices)

    def create_request_scorer(self, context: ScoringContext) -> TableScorer:
        from askew.tables.service import TableScorer

        return TableScorer(self, context)

    def create_review_view(self, scored: ScoredTable, decisions: Decisions) -> ReviewView:
        from askew.tables.review import TableView

        return TableView(self, scored.batch)

    def _fit_detector(
        self, X: FloatArray, labels: FloatArray, is_training: BoolArray, class_data: ClassTrainingData | None
    ) -> None:
        self.detector.fit(X if is_training.all() else X[is_training], labels[is_training])

    def _impute_missing(self, X: FloatArray) -> FloatArray:
        return X if self.detector.allows_missing else self.conditional_model.impute_missing(X)

    def _run_detector(self, X: FloatArray) -> FloatArray:
        return self.detector.decision_function(self._impute_missing(X))

    def _adjust_scores(self, detector_scores: FloatArray, prepared: PreparedTable) -> FloatArray:
        subgroups = self.checks.subgroups
        return (
            subgroups.adjust_scores(prepared.checked.table, detector_scores) if subgroups else detector_scores
        )

    def _apply_violations(self, detector_scores: FloatArray, prepared: PreparedTable) -> FloatArray:
        scores, (_, encoded, checked) = self._adjust_scores(detector_scores, prepared), prepared
        if checked.results:
            scores = np.maximum(scores, self.convert_evidence(checked.compute_row_evidence()))
        if not len(violation_indices := np.flatnonzero(encoded.violation_codes.any(axis=1))):
            return scores
        severity = np.zeros(len(scores))
        severity[violation_indices] = encoded.take(violation_indices).compute_severity().sum(axis=1)
        return score_override.apply_violation_floor(scores, severity, self.calibration)


def _look_up_training_scores(
    training: TrainingScores[pd.DataFrame, TableDetail], batch: pd.DataFrame, indices: IndexArray
) -> ScoredTable:
    """Return the scores that the rows at `indices` got in training, and NaN for the others."""
    assert training.scored.detail.training_scores is not None
    sample_indices = np.searchsorted(training.indices, indices).clip(max=len(training.indices) - 1)
    scores, detector_scores = (
        np.where(training.indices[sample_indices] == indices, values[sample_indices], np.nan)
        for values in (training.scored.scores, training.scored.detail.training_scores)
    )
    return ScoredBatch(batch, scores, TableDetail(detector_scores))


def _fill_new_scores(scored: ScoredTable, new_scores: FloatArray) -> ScoredTable:
    return replace(scored, scores=np.where(np.isnan(scored.scores), new_scores, scored.scores))


def _refuse_images(data: DataLike) -> None:
    if is_images(data):
        raise AskewError("This model scores tables, and the data is images; fit a model on images.")
