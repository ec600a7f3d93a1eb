"""Choosing between the table pipeline and the series pipeline."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from askew._core.errors import AskewError
from askew._core.pipeline import Pipeline, TrainingScores
from askew._core.sources import DataSource
from askew.tables.checks.suite import CheckSuite
from askew.tables.checks.table import CheckTable
from askew.tables.pipeline import TablePipeline
from askew.timeseries.detection import complete_layout, propose_layout
from askew.timeseries.partitions import PartitionedSeries


def fit_series(
    table: TablePipeline,
    source: DataSource[pd.DataFrame],
    training: TrainingScores[pd.DataFrame, Any],
    time: str,
    entity: Sequence[str],
) -> TablePipeline:
    """Return the series pipeline, or `table` if time="auto" finds no series.

    `table` has been fitted on `training`, which is a sample of `source`.
    """
    sample, is_required = training.scored.batch, time != "auto" or bool(entity)
    row_count = int(training.indices[-1]) + 1  # Nearly exact, since the sample is uniform.
    rows = training.scored.detail.table or table.checks.build_table(table.encoder, sample, is_training=True)
    if (proposed := propose_layout(table.encoder, rows.cells, len(sample) / row_count, time, entity)) is None:
        return table
    sentinels = _select_sentinel_checks(table, rows)
    series = PartitionedSeries(proposed, table.encoder, sentinels, source)
    observations = next(iter(series)).observations  # Whole entities, and so a fair sample of them.
    if np.isnan(observations.instants).all() and is_required:
        raise AskewError(f"No row has a valid time in {', '.join(proposed.time_names)}; correct the cells.")
    if (layout := complete_layout(proposed, table.encoder, observations, is_required)) is None:
        return table
    from askew.timeseries.pipeline import SeriesPipeline  # A scan of any other table saves this import.

    return SeriesPipeline(table, layout, sentinels, series)


def find_time_name(table: Pipeline[Any, Any], frame: pd.DataFrame) -> str | None:
    """Return the time column, if `frame` looks like a series."""
    assert isinstance(table, TablePipeline)
    if (layout := propose_layout(table.encoder, frame, 1.0, "auto", [])) is None:
        return None
    observations = layout.read_observations(table.encoder, CheckSuite(), frame)
    return layout.time_name if complete_layout(layout, table.encoder, observations, False) else None


def _select_sentinel_checks(table: TablePipeline, sample: CheckTable) -> CheckSuite:
    """Return the checks that find codes for missing values, such as -999, in `sample`."""
    results = table.checks.check_table(sample, is_reporting=False).results
    checks = list({r.check_index: r.check for r in results if r.violations.cause.kind == "sentinel"}.values())
    return CheckSuite(table.checks.row_count, table.checks.salt, checks, [False] * len(checks))
