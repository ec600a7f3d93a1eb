"""The one path from a source to findings: fit, score, p-values, threshold, reasons, sink."""

import functools
import itertools
import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np

from askew._core.arrays import DataLike, FloatArray, IndexArray
from askew._core.decisions import NO_P_VALUES, DecisionRule, Threshold
from askew._core.drift import MAX_COMPARED_ROWS, Drift, detect_drift
from askew._core.errors import emit_warning
from askew._core.files import build_write_error
from askew._core.findings import Decisions, Findings, StreamSummary
from askew._core.issues import NO_ROWS, Issue
from askew._core.labels import validate_label_array
from askew._core.pipeline import FitOptions, IssueCollector, Pipeline, ScoredBatch, TrainingScores
from askew._core.row_sample import RowSample, find_smallest_indices
from askew._core.sampling import sample_rows
from askew._core.sources import Batch, DataSource, Executor, ResultSink, TaskMapper, ThreadExecutor
from askew.io.labels.source import Labels
from askew.model.summary import BatchSummary, SummaryAccumulator, summarize_batch

MAX_KEPT_BATCH_FRACTION = (
    0.25  # Bounds the flagged rows that spare a stream a second pass, as a fraction of a batch.
)
MAX_WEAK_FLAG_COUNT = 1_000  # Bounds the inconclusive flags that a stream without a sink explains.
SAMPLE_SIZE = 10_000  # Bounds the uniform sample that a stream keeps for plots and drift tests.

type Collector[B: Batch, D] = IssueCollector[ScoredBatch[B, D], Any]


def fit_pipeline[B: Batch, D](
    pipeline: Pipeline[B, D], source: DataSource[B], y: DataLike, options: FitOptions, seed: int | None
) -> TrainingScores[B, D]:
    """Fit `pipeline` to a sample of `source`. `y` is `Labels`, or an array for a source with one batch."""
    if isinstance(y, Labels):
        sample = pipeline.sample_training_data(source, lambda batch: pipeline.read_labels(batch, y), seed)
        pipeline.validate_labels(sample.batch, y)
        options = replace(options, label_column=y.column)
    else:
        sample = pipeline.sample_training_data(
            source, lambda batch: validate_label_array(y, len(batch)), seed
        )
    options = replace(options, is_sample=len(sample) <= int(sample.indices.max(initial=-1)))
    scored = pipeline.fit(
        sample.batch, validate_label_array(sample.values, len(sample)), options, np.random.default_rng(seed)
    )
    return TrainingScores(sample.indices, scored)


def compute_threshold[B: Batch, D](
    pipeline: Pipeline[B, D], rule: DecisionRule, p_values: FloatArray = NO_P_VALUES, row_count: int = 0
) -> Threshold:
    """Apply `rule` to the `p_values` of `row_count` rows. Warn if the calibration set is too small for it."""
    p_value, calibration = (
        rule.compute_p_threshold(p_values, row_count or len(p_values)),
        pipeline.calibration,
    )
    if calibration.is_conformal and p_value < calibration.min_rank_p_value:
        emit_warning(
            f"{calibration.n_rows:,} calibration {pipeline.item_name}s are too few to measure a "
            f"false-alarm rate of {100 * p_value:.2g}%, which takes {np.ceil(1 / p_value) - 1:,.0f}. "
            "The tail of their scores was extended, so the rate is an estimate."
        )
    return Threshold(rule, p_value)


def build_decisions[B: Batch, D](
    pipeline: Pipeline[B, D],
    scores: FloatArray,
    threshold: Threshold | DecisionRule,
    top_count: int = 0,
    stream_summary: StreamSummary | None = None,
) -> Decisions:
    """Flag and rank `scores`. A rule in place of a threshold is applied to these scores alone."""
    p_values = pipeline.calibration.compute_p_values(scores)
    if not isinstance(threshold, Threshold):
        threshold = compute_threshold(pipeline, threshold, p_values)
    flags = (p_values <= threshold.p_value).astype(int)
    return Decisions(
        scores=scores,
        p_values=p_values,
        flags=flags,
        score_threshold=pipeline.calibration.compute_score_threshold(threshold.p_value),
        rule=threshold.rule,
        ranked=find_smallest_indices(-scores, max(flags.sum(), top_count)),
        stream_summary=stream_summary,
        top_count=top_count,
    )


def build_findings[B: Batch, D](
    pipeline: Pipeline[B, D],
    scored: ScoredBatch[B, D],
    threshold: Threshold | DecisionRule,
    top_count: int = 0,
    stream_summary: StreamSummary | None = None,
) -> Findings:
    """Flag a scored batch, and explain its flagged rows and its `top_count` highest-scoring ones."""
    decisions = build_decisions(pipeline, scored.scores, threshold, top_count, stream_summary)
    return pipeline.build_findings(scored, decisions)


@dataclass
class BatchProcessor[B: Batch, D]:
    """The work on one batch. An executor runs its methods, on threads or in other processes."""

    pipeline: Pipeline[B, D]
    threshold: Threshold
    training: TrainingScores[B, D] | None = None
    sink: ResultSink[Any] | None = None
    # Unflagged rows that get a reason in the output, by their index in the source.
    top_indices: IndexArray = field(default_factory=NO_ROWS.copy)
    # Raises the scores of the rows at the given indices that the source as a whole shows to be anomalous.
    apply_overrides: Callable[[IndexArray, ScoredBatch[B, D]], ScoredBatch[B, D]] | None = None
    conclusive_p_value: float = 0.0  # That of the issue collector.
    explains_all_flags: bool = True  # If False, only the flagged rows up to `conclusive_p_value`.

    def score_rows(self, batch: B, indices: IndexArray) -> ScoredBatch[B, D]:
        if self.training is None:
            return self.pipeline.score_batch(batch)
        scored = self.pipeline.score_training_batch(self.training, batch, indices)
        return self.apply_overrides(indices, scored) if self.apply_overrides else scored

    def score_batch(self, start: int, batch: B | ScoredBatch[B, D]) -> ScoredBatch[B, D]:
        indices = start + np.arange(len(batch))
        if not isinstance(batch, ScoredBatch):
            return self.pipeline.survey_batch(batch, indices, self.training)
        return self.apply_overrides(indices, batch) if self.apply_overrides else batch

    def select_candidates(self, scores: FloatArray) -> FloatArray:
        """Return the p-values that are at most the threshold."""
        return self.pipeline.calibration.select_p_values(scores, self.threshold.p_value)

    def summarize_batch(
        self, start: int, batch: B | ScoredBatch[B, D]
    ) -> tuple[BatchSummary[B], ScoredBatch[B, D]]:
        scored = self.score_batch(start, batch)
        candidates = self.select_candidates(scored.scores)
        summary = summarize_batch(start, scored.batch, scored.scores, candidates)
        summary.survey, summary.conclusive_count = (
            scored.survey,
            int((candidates <= self.conclusive_p_value).sum()),
        )
        return summary, scored

    def render_batch(self, start: int, batch: B | ScoredBatch[B, D]) -> tuple[BatchSummary[B], object]:
        summary, scored = self.summarize_batch(start, batch)
        top_count = int(((self.top_indices >= start) & (self.top_indices < start + len(scored))).sum())
        threshold = (
            self.threshold
            if self.explains_all_flags
            else self.threshold._replace(p_value=self.conclusive_p_value)
        )
        scored = replace(scored, indices=start + np.arange(len(scored)))
        findings = build_findings(self.pipeline, scored, threshold, top_count)
        if self.pipeline.is_sequential:  # Its findings have scores and flags of their own.
            summary = summarize_batch(
                start, scored.batch, findings.scores, findings.p_values[findings.flags == 1]
            )
            summary.survey = scored.survey
        if self.explains_all_flags:
            summary.attribution_counts = findings.count_attributions()
        summary.issue_parts = findings.issue_parts
        return summary, self.sink and self.sink.render_batch(start, findings)


class _PrefetchedSource[B: Sized](DataSource[B]):
    """Reads the first two batches into `head`, which the first iteration yields without reading again."""

    def __init__(self, source: DataSource[B]) -> None:
        self.source, self.remainder = source, source.iter_batches()
        self.head = deque(itertools.islice(self.remainder, 2))

    def iter_batches(self) -> Iterator[B]:
        if not self.head:
            return self.source.iter_batches()
        return itertools.chain((self.head.popleft() for _ in range(len(self.head))), self.remainder)


@dataclass
class _SpooledSource[B: Batch, D](DataSource[ScoredBatch[B, D]]):
    """The batches of `source`, with the scores that an earlier pass appended to `spool`."""

    source: DataSource[B]
    spool: IO[bytes]

    def append_scores(self, scored: ScoredBatch[B, D]) -> None:
        try:
            pickle.dump((scored.scores, scored.detail), self.spool)
            self.spool.flush()
        except OSError as error:
            raise build_write_error(f"scores in {tempfile.gettempdir()} (TMPDIR)", error) from None

    def iter_batches(self) -> Iterator[ScoredBatch[B, D]]:
        self.spool.seek(0)
        return (ScoredBatch(batch, *pickle.load(self.spool)) for batch in self.source.iter_batches())


def score_source[B: Batch, D](
    pipeline: Pipeline[B, D],
    source: DataSource[B],
    rule: DecisionRule,
    top_count: int,
    *,
    training: TrainingScores[B, D] | None = None,
    sink: ResultSink[Any] | None = None,
    map_tasks: TaskMapper = map,
) -> Findings:
    """Score every row of `source`, and write it with its results to `sink`.

    `training` is given if `pipeline` was fitted on this source. With more than one batch, the findings hold
    only the highest-scoring rows.
    """
    pipeline = pipeline.prepare_source(source, rule, top_count, training is not None, map_tasks)
    # With a false discovery rate, this threshold is an upper bound until every row has been scored.
    processor = BatchProcessor(pipeline, Threshold(rule, rule.rate), training, sink)
    prefetched: _PrefetchedSource[Any] = _PrefetchedSource(source)
    prefetched.head[0] = first_batch = processor.score_batch(0, prefetched.head[0])
    if len(prefetched.head) == 1:
        findings = _build_batch_findings(processor, first_batch, top_count)
        if sink:
            sink.write_findings(findings)
        return findings
    # If the first batch has `top_count` flags, every top row is flagged, and so gets its reason in one pass.
    has_enough_flags = len(processor.select_candidates(first_batch.scores)) >= top_count
    needs_schema_pass = sink and sink.requires_schema and not source.has_fixed_schema
    if sink and has_enough_flags and not (rule.depends_on_batch or needs_schema_pass or training):
        sink.update_schema(first_batch.batch)
        del first_batch
        return score_in_one_pass(processor, prefetched, top_count, ThreadExecutor())
    del first_batch
    return _score_in_two_passes(processor, prefetched, top_count)


def _build_batch_findings[B: Batch, D](
    processor: BatchProcessor[B, D], scored: ScoredBatch[B, D], top_count: int
) -> Findings:
    """Return the findings of a source that has one batch."""
    pipeline, rule, indices = processor.pipeline, processor.threshold.rule, np.arange(len(scored))
    if (collector := pipeline.create_issue_collector(processor.training is not None)) is None:
        return build_findings(pipeline, scored, rule, top_count)
    threshold = compute_threshold(pipeline, rule, pipeline.calibration.compute_p_values(scored.scores))
    collector.add_survey(0, scored.survey)
    collector.finish_surveys()
    scored = replace(scored, indices=indices)
    findings = build_findings(pipeline, collector.apply_overrides(indices, scored), threshold, top_count)
    collector.add_flagged_rows(indices, findings.issue_parts)
    return _attach_issues(processor, findings, collector.build_issues(), scored.batch, scored.scores)


def _attach_issues[B: Batch, D](
    processor: BatchProcessor[B, D],
    findings: Findings,
    issues: list[Issue],
    sample: B,
    scores: FloatArray,
) -> Findings:
    """Return `findings` with `issues`, after any drift of a uniform `sample` of new rows."""
    if processor.training is not None:
        return replace(findings, list_issues=issues.copy)
    return replace(
        findings,
        list_issues=functools.partial(
            _prepend_drift, issues, processor.pipeline, sample, scores, findings.n_rows
        ),
    )


def _prepend_drift[B: Batch, D](
    issues: list[Issue], pipeline: Pipeline[B, D], sample: B, scores: FloatArray, row_count: int
) -> list[Issue]:
    if not (drift := detect_sample_drift(pipeline, sample, scores)):
        return issues
    summary = drift.summary.removesuffix(".")
    return [Issue(kind="drift", columns=tuple(drift.columns), row_count=row_count, summary=summary), *issues]


def detect_sample_drift[B: Batch, D](pipeline: Pipeline[B, D], batch: B, scores: FloatArray | None) -> Drift:
    """Test at most `MAX_COMPARED_ROWS` rows of `batch` for drift. They are scored if `scores` is None."""
    indices = sample_rows(len(batch), MAX_COMPARED_ROWS, np.random.default_rng(0))
    batch = batch.take(indices)
    scores = pipeline.score_batch(batch).scores if scores is None else scores[indices]
    return detect_drift(pipeline, scores, pipeline.compare_columns(batch) if len(scores) else [])


def score_in_one_pass[B: Batch, D](
    processor: BatchProcessor[B, D],
    source: DataSource[B],
    top_count: int,
    executor: Executor,
    max_sample_size: int | None = None,
) -> Findings:
    """Write each batch as soon as it is scored. `max_sample_size` bounds the rows that a worker returns."""
    assert processor.sink is not None
    processor.threshold = compute_threshold(processor.pipeline, processor.threshold.rule)
    accumulator = _create_accumulator(processor, top_count, max_sample_size or SAMPLE_SIZE)
    render, collector = processor.render_batch, processor.pipeline.create_issue_collector(False)
    if max_sample_size:
        render = functools.partial(_render_truncated, render, accumulator.top_rows.max_count, max_sample_size)

    def collect_summaries() -> Iterator[object]:
        for summary, rendered in executor.map_batches(render, source):
            accumulator.add_batch(summary)
            if collector:
                collector.add_survey(summary.start, summary.survey)
                collector.add_flagged_rows(summary.start + np.arange(summary.row_count), summary.issue_parts)
            yield rendered

    processor.sink.write_batches(collect_summaries())
    if collector:
        collector.finish_surveys()
    return _build_stream_findings(processor, accumulator, collector)


def _render_truncated[B: Batch](
    render: Callable[[int, B], tuple[BatchSummary[B], object]],
    top_count: int,
    sample_size: int,
    start: int,
    batch: B,
) -> tuple[BatchSummary[B], object]:
    summary, rendered = render(start, batch)
    summary.top_rows = summary.top_rows.take_smallest(top_count)
    summary.sample = summary.sample.take_smallest(sample_size)
    return summary, rendered


def _score_in_two_passes[B: Batch, D](
    processor: BatchProcessor[B, D], source: DataSource[B], top_count: int
) -> Findings:
    """Find the threshold, the top rows and the output's schema first.

    The second pass is skipped if there is no sink, no score is overridden, and all flagged rows were kept.
    """
    pipeline, sink = processor.pipeline, processor.sink
    collector = pipeline.create_issue_collector(processor.training is not None)
    kept_count = int(MAX_KEPT_BATCH_FRACTION * pipeline.batch_size) if collector and not sink else 0
    accumulator = _create_accumulator(processor, top_count, SAMPLE_SIZE, kept_count)
    processor.conclusive_p_value = collector.conclusive_p_value if collector else 0.0
    with tempfile.TemporaryFile() as spool:  # It has no name, so no other process can write to it.
        spooled = _SpooledSource[B, D](source, spool)
        _run_first_pass(processor, spooled, accumulator, collector)
        overrides = collector.finish_surveys() if collector else (NO_ROWS, NO_P_VALUES)
        top_rows = accumulator.top_rows.get_sample()
        explained_count = accumulator.flagged_count
        renders_all = bool(sink) or pipeline.is_sequential
        if not renders_all and explained_count - accumulator.conclusive_count > MAX_WEAK_FLAG_COUNT:
            processor.explains_all_flags, explained_count = False, accumulator.conclusive_count
        if renders_all or len(overrides[0]) or (collector and explained_count > len(top_rows)):
            processor.apply_overrides = collector.apply_overrides if collector else None
            processor.top_indices = (
                NO_ROWS if pipeline.is_sequential else _select_top_indices(top_rows, *overrides, top_count)
            )
            del overrides  # They can be millions.
            accumulator = _create_accumulator(processor, top_count, SAMPLE_SIZE)
            rendered = _iter_rendered_batches(processor, spooled, accumulator, collector)
            sink.write_batches(rendered) if sink else deque(rendered, maxlen=0)
        elif processor.explains_all_flags and explained_count <= pipeline.max_listed_count:
            return _build_stream_findings(processor, accumulator, collector, adds_listed_rows=True)
        elif collector and explained_count:
            flagged = top_rows.take_smallest(explained_count)
            collector.add_flagged_rows(flagged.indices, _explain_sample(processor, flagged).issue_parts)
    return _build_stream_findings(processor, accumulator, collector)


def _run_first_pass[B: Batch, D](
    processor: BatchProcessor[B, D],
    spooled: _SpooledSource[B, D],
    accumulator: SummaryAccumulator[B],
    collector: Collector[B, D] | None,
) -> None:
    """Score and spool every batch, and set the threshold of `processor`."""
    rule, candidates = processor.threshold.rule, [NO_P_VALUES]
    for summary, scored in ThreadExecutor().map_batches(processor.summarize_batch, spooled.source):
        accumulator.add_batch(summary)
        spooled.append_scores(scored)
        if collector:
            collector.add_survey(summary.start, summary.survey)
        if rule.depends_on_batch:
            candidates.append(summary.candidate_p_values)
        if processor.sink:
            processor.sink.update_schema(scored.batch)
    p_values = np.concatenate(candidates)
    processor.threshold = compute_threshold(processor.pipeline, rule, p_values, accumulator.row_count)
    if rule.depends_on_batch:
        accumulator.flagged_count = int((p_values <= processor.threshold.p_value).sum())


def _select_top_indices[B: Batch](
    top_rows: RowSample[B], raised_indices: IndexArray, raised_scores: FloatArray, top_count: int
) -> IndexArray:
    highest = find_smallest_indices(-raised_scores, top_count)
    indices = np.concatenate([top_rows.indices, raised_indices[highest]])
    ranked = indices[np.argsort(-np.concatenate([top_rows.values, raised_scores[highest]]), kind="stable")]
    return np.asarray(ranked[np.sort(np.unique(ranked, return_index=True)[1])[:top_count]], np.intp)


def _iter_rendered_batches[B: Batch, D](
    processor: BatchProcessor[B, D],
    source: DataSource[Any],
    accumulator: SummaryAccumulator[B],
    collector: Collector[B, D] | None,
) -> Iterator[object]:
    for summary, rendered in ThreadExecutor().map_batches(processor.render_batch, source):
        accumulator.add_batch(summary)
        if collector:
            collector.add_flagged_rows(summary.start + np.arange(summary.row_count), summary.issue_parts)
        yield rendered


def _create_accumulator[B: Batch, D](
    processor: BatchProcessor[B, D], top_count: int, sample_size: int, kept_count: int = 0
) -> SummaryAccumulator[B]:
    pipeline, sink = processor.pipeline, processor.sink
    is_listed = not sink or sink.lists_flagged_rows or pipeline.is_sequential or not pipeline.has_columns
    listed_count = pipeline.max_listed_count if is_listed else 1
    return SummaryAccumulator(top_count, listed_count, sample_size, pipeline.concatenate_batches, kept_count)


def _explain_sample[B: Batch, D](
    processor: BatchProcessor[B, D], rows: RowSample[B], summary: StreamSummary | None = None
) -> Findings:
    scored = replace(processor.score_rows(rows.batch, rows.indices), indices=rows.indices)
    if not processor.pipeline.is_sequential:
        scored = replace(scored, scores=rows.values)
    return build_findings(processor.pipeline, scored, processor.threshold, len(rows), summary)


def _build_stream_findings[B: Batch, D](
    processor: BatchProcessor[B, D],
    accumulator: SummaryAccumulator[B],
    collector: Collector[B, D] | None,
    *,
    adds_listed_rows: bool = False,
) -> Findings:
    """`adds_listed_rows` means that they include all flagged rows, and that `collector` lacks those."""
    listed, sample = accumulator.get_listed_rows(), accumulator.sample.get_sample()
    findings = _explain_sample(processor, listed, accumulator.build_summary(listed))
    if collector is None:
        return findings
    if adds_listed_rows:
        collector.add_flagged_rows(listed.indices, findings.issue_parts)
    issues = collector.build_issues()
    if not processor.explains_all_flags:
        weak_count = accumulator.flagged_count - accumulator.conclusive_count
        summary = (
            f"{weak_count:,} more rows are flagged on weaker evidence; write an output for their reasons"
        )
        issues.append(Issue(kind="outlier", columns=(), row_count=weak_count, summary=summary))
    return _attach_issues(processor, findings, issues, sample.batch, sample.values)
