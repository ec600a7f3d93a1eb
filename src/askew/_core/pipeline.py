"""The interface between the engine and a data type, and the calibration that all data types share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from askew._core.arrays import BoolArray, DataLike, FloatArray, IndexArray
from askew._core.calibration import Calibration
from askew._core.decisions import DecisionRule
from askew._core.errors import AskewError
from askew._core.findings import Decisions, Findings
from askew._core.formatting import format_count
from askew._core.issues import Issue
from askew._core.registry import Task
from askew._core.row_sample import RowSample
from askew._core.sampling import sample_rows
from askew._core.sources import Batch, DataSource, InMemorySource, TaskMapper

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from askew._core.files import Permissions
    from askew._core.review import ReviewView
    from askew._core.service import RequestScorer, ScoringContext
    from askew.io.labels.source import Labels
    from askew.open_world.class_training import ClassTrainingData

MIN_ROWS = 5  # Bounds the training set from below.
MIN_CALIBRATION_ROWS, MAX_CALIBRATION_ROWS = 30, 20_000  # Bound the quarter of clean rows that is held out.


@dataclass(frozen=True)
class ScoredBatch[B: Batch, D]:
    """A batch with its scores. `detail` is what its pipeline needs to explain them."""

    batch: B
    scores: FloatArray
    detail: D
    survey: object = None  # What `survey_batch` adds for an `IssueCollector`.
    indices: IndexArray | None = None  # Of the items in their source, for a sequential pipeline.

    def __len__(self) -> int:
        return len(self.scores)


class TrainingScores[B: Batch, D](NamedTuple):
    """The scored training sample, and its rows' ascending indices in the source."""

    indices: IndexArray
    scored: ScoredBatch[B, D]


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The arguments of a fit besides its rows and labels. A pipeline refuses those that it cannot use."""

    types: Mapping[str, str] = field(default_factory=dict)
    ignore: Sequence[str] = ()
    masks: DataLike = None
    label_column: str | None = None  # It holds labels or classes, and is no feature.
    class_data: ClassTrainingData | None = None
    is_sample: bool = False  # Whether the source has other rows too.


class ColumnChange(NamedTuple):
    """One comparison of a column with its training distribution."""

    column: str
    distance: float  # The Kolmogorov-Smirnov statistic.
    sample_sizes: tuple[int, int]  # In training, and now.
    description: str
    is_secondary: bool = False  # Whether another change, such as a new unit, would also cause this one.
    fraction: float | None = None  # Of the new rows, if the change compares fractions of rows.


class DetectorTraits(Protocol):
    """What calibration needs to know of any detector."""

    uses_labels: ClassVar[bool]
    scores_out_of_sample: ClassVar[bool]
    scores_are_neg_log_p: ClassVar[bool]


class IssueCollector[T, S](ABC):
    """Gathers the issues of one source. `T` is a scored batch, and `S` its survey.

    Every survey is added before `finish_surveys`, and every flagged row once before `build_issues`.
    """

    conclusive_p_value: float  # A flagged row with a larger p-value lists no cell, and need not be explained.

    @abstractmethod
    def add_survey(self, start: int, survey: S) -> None:
        """Add what does not depend on the threshold, for the batch whose first item has index `start`."""

    @abstractmethod
    def finish_surveys(self) -> tuple[IndexArray, FloatArray]:
        """Return the items whose score the source as a whole raises, such as copies, and their scores."""

    @abstractmethod
    def apply_overrides(self, indices: IndexArray, scored: T) -> T:
        """Return `scored`, whose items have `indices` in the source, with those raised scores."""

    @abstractmethod
    def add_flagged_rows(self, indices: IndexArray, issue_parts: Sequence[object]) -> None:
        """Add the `issue_parts` of findings whose items have `indices` in the source."""

    @abstractmethod
    def build_issues(self) -> list[Issue]:
        """Return the issues, the gravest first."""


class Pipeline[B: Batch, D](ABC):
    """Reads, fits, scores and explains one data type. `B` is its batch, and `D` the detail of its scores."""

    item_name: ClassVar[str]  # What one item is called in messages.
    task: ClassVar[Task]  # The detectors that it takes.
    max_listed_count: ClassVar[int]  # Bounds the flagged items that get a reason in a stream's findings.
    has_columns: ClassVar[bool] = True  # Whether items have named columns, such as a label column.
    optional_arguments: ClassVar[tuple[str, ...]] = ()  # The optional inputs and outputs that it accepts.
    is_sequential: ClassVar[bool] = False  # Whether an item's result depends on the items before it.
    calibration: Calibration

    @abstractmethod
    def __init__(self, detector: DetectorTraits) -> None: ...

    @property
    @abstractmethod
    def detector_traits(self) -> DetectorTraits:
        """The detector."""

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """The number of items that one Ray task scores."""

    @property
    def detector_name(self) -> str:
        return type(getattr(self.detector_traits, "estimator", self.detector_traits)).__name__

    # Reading

    @classmethod
    @abstractmethod
    def read_batch(cls, data: DataLike, masks: DataLike = None) -> B:
        """Return all items of `data`, without any files under `masks`. Another data type is refused."""

    @classmethod
    def open_source(
        cls,
        path: str,
        sheet: str | None = None,
        encoding: str | None = None,
        masks: str | None = None,
        query: str | None = None,
    ) -> DataSource[B]:
        """Return the items at `path`, in as many batches as bound the memory."""
        return InMemorySource(cls.read_batch(path, masks), [path])

    @classmethod
    @abstractmethod
    def read_arrow_table(cls, table: pa.Table, convert_column: Callable[[str], DataLike]) -> B:
        """Return the items of a Ray batch. `convert_column` gives a column's cells as Python objects."""

    @classmethod
    @abstractmethod
    def concatenate_batches(cls, batches: list[B]) -> B:
        """Return the items of `batches` as one batch."""

    @classmethod
    @abstractmethod
    def convert_to_frame(cls, batch: B) -> pd.DataFrame:
        """Return a row for each item, as it is written to an output."""

    @classmethod
    def select_readable(cls, batch: B) -> tuple[B, IndexArray]:
        """Return the items that can be decoded, and their indices."""
        return batch, np.arange(len(batch))

    @classmethod
    @abstractmethod
    def read_labels(cls, batch: B, labels: Labels) -> FloatArray:
        """Return 1, 0 or NaN for each item, from a label column and a label file."""

    @classmethod
    def validate_labels(cls, sample: B, labels: Labels) -> None:
        """Run the checks that need every batch to have been read."""
        labels.validate_coverage()

    # Fitting

    @classmethod
    def sample_training_data(
        cls, source: DataSource[B], read_labels: Callable[[B], FloatArray], seed: int | None
    ) -> RowSample[B]:
        """Return the training items, with their labels as `values`. The default is every item."""
        batch = cls.concatenate_batches(list(source.iter_batches()))
        return RowSample(batch, np.arange(len(batch)), np.zeros(len(batch)), read_labels(batch))

    @abstractmethod
    def fit(
        self, batch: B, labels: FloatArray, options: FitOptions, rng: np.random.Generator
    ) -> ScoredBatch[B, D]:
        """Fit and calibrate the detector, and return the training scores."""

    # Scoring

    def prepare_source(
        self,
        source: DataSource[B],
        rule: DecisionRule,
        top_count: int,
        is_training: bool,
        map_tasks: TaskMapper = map,
    ) -> Pipeline[B, D]:
        """Return the pipeline for `source`. A sequential one reads all of it first, with `map_tasks`."""
        return self

    @abstractmethod
    def score_batch(self, batch: B) -> ScoredBatch[B, D]:
        """Score new items. No score depends on another item of the batch."""

    def score_training_batch(
        self, training: TrainingScores[B, D], batch: B, indices: IndexArray
    ) -> ScoredBatch[B, D]:
        """Score the items at `indices` of the training source. Sampled items keep their training scores."""
        return training.scored

    def survey_batch(
        self, batch: B, indices: IndexArray, training: TrainingScores[B, D] | None
    ) -> ScoredBatch[B, D]:
        """Score the items at `indices` of a source, with the survey that an issue collector needs."""
        if training is None:
            return self.score_batch(batch)
        return self.score_training_batch(training, batch, indices)

    def create_issue_collector(
        self, is_training_source: bool
    ) -> IssueCollector[ScoredBatch[B, D], Any] | None:
        """Return a collector for one source, or None if `build_findings` gives all issues."""
        return None

    # Explaining

    @abstractmethod
    def build_findings(self, scored: ScoredBatch[B, D], decisions: Decisions) -> Findings:
        """Return `decisions` with the items, and with a reason for each ranked one."""

    @abstractmethod
    def describe_items(self, batch: B) -> list[str]:
        """Return a reason for each item."""

    def attribute_columns(self, batch: B) -> pd.DataFrame:
        """Return each column's share of each score."""
        raise AskewError(f"A model of {self.item_name}s has no columns to explain a score by; call heatmap.")

    def compute_heatmaps(self, batch: B) -> list[FloatArray]:
        """Return an anomaly map for each item."""
        raise AskewError(f"A model of {self.item_name}s has no heat map; call explain.")

    def compare_columns(self, batch: B) -> list[ColumnChange]:
        """Compare each column of `batch` with its training distribution."""
        return []

    def get_selection_biases(self) -> dict[str, float]:
        """Return, by column, the distance that healthy new data has from the training data."""
        return {}

    def summarize_columns(self) -> pd.DataFrame | None:
        """Return how each column is read, or None if the data type has no columns."""
        return None

    def describe_layout(self) -> str:
        """Return how the items are related to each other, or "" if they are independent."""
        return ""

    def get_item_ids(self, findings: Findings, top_count: int) -> pd.Series[str] | None:
        """Return the IDs of the `top_count` highest-ranked items, if the data has an ID column."""
        return None

    @abstractmethod
    def describe_retained_data(self) -> str:
        """Return what a model file keeps of the training data, or "" for nothing."""

    # Interfaces. Each implementation imports its module only when it is called.

    @abstractmethod
    def render_report(self, findings: Findings, title: str, notes: Sequence[str]) -> str:
        """Return a self-contained HTML page on `findings`."""

    @classmethod
    @abstractmethod
    def render_preview(cls, batch: B, indices: IndexArray) -> str:
        """Return an HTML fragment, as `Markup`, that shows the items at `indices`."""

    def write_heatmaps(self, findings: Findings, output_directory: Path, permissions: Permissions) -> int:
        """Write a PNG file for each item that has a heat map, and return the number of files."""
        raise NotImplementedError

    def write_defect_masks(self, findings: Findings, output_directory: Path, permissions: Permissions) -> int:
        """Write a PNG file for each item that has a heat map, white in its regions. Return their number."""
        raise NotImplementedError

    def export_onnx(self, false_alarm_rate: float) -> bytes:
        """Return an ONNX graph that scores and flags one item."""
        raise AskewError(f"A model of {self.item_name}s has no ONNX graph; only one of images does.")

    @abstractmethod
    def create_request_scorer(self, context: ScoringContext) -> RequestScorer[Any]:
        """Return the object that decodes and scores HTTP requests."""

    @abstractmethod
    def create_review_view(self, scored: ScoredBatch[B, D], decisions: Decisions) -> ReviewView:
        """Return the review page's view of the scored training items."""

    def _split_calibration_set(
        self, labels: FloatArray, rng: np.random.Generator, class_data: ClassTrainingData | None
    ) -> tuple[BoolArray, IndexArray]:
        """Return a mask of the items that train the detector, and the indices of those that calibrate it.

        Valid p-values need normal items whose scores are distributed like those of new items.
        """
        calibration_indices = np.flatnonzero(labels != 1)
        is_training = np.ones(len(labels), bool) if self.detector_traits.uses_labels else labels != 1
        if is_clean(labels) and not self.detector_traits.scores_out_of_sample:
            normal_count = len(calibration_indices)
            minimum = min(normal_count // 2, MIN_CALIBRATION_ROWS)
            size = np.clip(normal_count // 4, minimum, MAX_CALIBRATION_ROWS)
            calibration_indices = calibration_indices[sample_rows(normal_count, size, rng)]
            is_training[calibration_indices] = False
        if class_data is not None:
            is_training = class_data.include_all_classes(is_training)
            calibration_indices = np.flatnonzero(~is_training)
        return is_training, calibration_indices

    def _fit_calibration(self, null_scores: FloatArray, labels: FloatArray) -> None:
        self.calibration = self._build_calibration(null_scores, labels)

    def _build_calibration(self, null_scores: FloatArray, labels: FloatArray) -> Calibration:
        if is_clean(labels):
            return Calibration.from_normal(null_scores)
        if self.detector_traits.scores_are_neg_log_p:
            return Calibration.from_neg_log_p(null_scores, bool((labels == 1).any()))
        return Calibration.from_bulk(null_scores)


def is_clean(labels: FloatArray) -> bool:
    """Return whether every label is known, so that the normal items can calibrate exactly."""
    return not np.isnan(labels).any()


def require_rows(row_count: int, subject: str = "The table", item_name: str = "row") -> None:
    if row_count < MIN_ROWS:
        raise AskewError(
            f"{subject} has {format_count(row_count, item_name)}, too few to learn what is usual; "
            f"give at least {MIN_ROWS}."
        )


def require_inliers(labels: FloatArray, item_name: str) -> None:
    if (inlier_count := int((labels != 1).sum())) < MIN_ROWS:
        raise AskewError(
            f"Only {inlier_count} {item_name}s are not labelled anomalous; give at least {MIN_ROWS}."
        )
