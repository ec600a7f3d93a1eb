"""Train the default detector's combiners on the development tables, and write `combiners.json`.

The held-out tables are never read. The printed figures are cross-validated over table families.
"""

import json
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from combiner_tasks import Task, derive_tasks
from common import create_parser, print_table
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import GroupKFold
from table_suites import get_family, load_tables

from askew._core.arrays import FloatArray, IntArray
from askew.evaluate.splits import split
from askew.tables.auto.combiner import Combiner
from askew.tables.auto.detector import MAX_CLEAN_ROWS
from askew.tables.auto.measures import RowMeasures
from askew.tables.auto.unsupervised import UnsupervisedScorer
from askew.tables.columns import Encoder

# A task's weight is the product of these. ADBench has a fifth as many tables, so each counts for more.
KIND_WEIGHTS = {"table": 1.0, "class": 0.3, "subset": 0.3, "cluster": 0.2, "fault": 0.1}
SUITE_WEIGHTS = {"tables": 1.0, "adbench": 2.0}
SUBSET_COUNTS = {"tables": 0, "adbench": 3}
HIDDEN_SIZE, STEP_COUNT, LEARNING_RATE, WEIGHT_DECAY = 48, 600, 0.01, 5e-4
TASKS_PER_STEP, ANOMALIES_PER_TASK, INLIERS_PER_TASK = 64, 8, 56
# Of the noise added to the measures, which keeps the network from memorizing the few tables.
NOISE_STDS = {"clean": 0.1, "unlabelled": 0.2}
LOSS_WEIGHT = 0.3  # relative to the weight decay
FOLD_COUNT = 4


class MeasuredTask(NamedTuple):
    suite: str
    family: str
    kind: str
    measures: FloatArray  # of the scored rows; the first is neg_log_p
    y: IntArray


def generate_tasks(data_directory: Path) -> Iterator[tuple[str, str, Task]]:
    """Yield each task with its suite and its table family."""
    rng = np.random.default_rng(0)
    for table in load_tables(data_directory, ["development"]):
        encoder = Encoder(table.frame, {}, [], False)
        original = Task(
            "table", encoder.encode_table(table.frame, training=True).features, encoder.groups, table.y
        )
        for task in original, *derive_tasks(original, SUBSET_COUNTS[table.suite], rng):
            yield table.suite, get_family(table.name), task


def measure_task(task: Task, is_clean: bool) -> tuple[FloatArray, IntArray]:
    """Return the measures and the labels of the rows that the clean or the unlabelled split scores."""
    train, _, test = split(task.y, "clean" if is_clean else "unlabelled")
    rng, scorer, row_measures = np.random.default_rng(0), UnsupervisedScorer(), RowMeasures()
    X = task.X[train[:MAX_CLEAN_ROWS] if is_clean else train]
    neg_log_p, _, Z = scorer.fit(X, task.groups, is_clean, rng)
    measurement = row_measures.fit(Z, neg_log_p, task.groups, is_clean, rng)
    if is_clean:
        neg_log_p, _, Z = scorer.score(task.X[test])
        measurement = row_measures.transform(Z, neg_log_p)
    return measurement.measures, task.y[test]


def sample_batches(tasks: list[MeasuredTask], rng: np.random.Generator) -> torch.Tensor:
    """Return (steps, tasks, rows, measures). Tasks are drawn by their weights, with their anomalies first."""
    weights = np.array([KIND_WEIGHTS[task.kind] * SUITE_WEIGHTS[task.suite] for task in tasks])
    task_indices = rng.choice(len(tasks), (STEP_COUNT, TASKS_PER_STEP), p=weights / weights.sum())
    shape = (*task_indices.shape, ANOMALIES_PER_TASK + INLIERS_PER_TASK, tasks[0].measures.shape[1])
    batches = np.empty(shape, np.float32)
    for index, task in enumerate(tasks):
        is_drawn = task_indices == index
        rows = [
            rng.choice(np.flatnonzero(task.y == label), (is_drawn.sum(), count))
            for label, count in [(1, ANOMALIES_PER_TASK), (0, INLIERS_PER_TASK)]
        ]
        batches[is_drawn] = task.measures[np.hstack(rows)]
    return torch.from_numpy(batches)


def train_combiner(tasks: list[MeasuredTask], noise_std: float) -> Combiner:
    """Fit the network with a softmax loss: each anomaly is to outrank the inliers of its own task."""
    torch.manual_seed(0)
    hidden, output = torch.nn.Linear(tasks[0].measures.shape[1], HIDDEN_SIZE), torch.nn.Linear(HIDDEN_SIZE, 1)
    network = torch.nn.Sequential(hidden, torch.nn.ReLU(), output)
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEP_COUNT)
    for batch in sample_batches(tasks, np.random.default_rng(0)):
        log_odds = network(batch + noise_std * torch.randn_like(batch))[..., 0]
        anomalies, inliers = log_odds.split([ANOMALIES_PER_TASK, INLIERS_PER_TASK], dim=1)
        loss = torch.nn.functional.softplus(inliers.logsumexp(1, keepdim=True) - anomalies).mean()
        optimizer.zero_grad()
        (LOSS_WEIGHT * loss).backward()
        optimizer.step()
        schedule.step()
    return Combiner(
        *(weights.detach().numpy() for weights in (hidden.weight.T, hidden.bias, output.weight[0]))
    )


def cross_validate(tasks: list[MeasuredTask], noise_std: float) -> pd.DataFrame:
    """Return each suite's mean figures on its original tables, with and without the combiner."""
    records = []
    for train, test in GroupKFold(FOLD_COUNT).split(tasks, groups=[task.family for task in tasks]):
        combiner = train_combiner([tasks[index] for index in train], noise_std)
        for task in (tasks[index] for index in test if tasks[index].kind == "table"):
            scores = {
                "without combiner": task.measures[:, 0],
                "combiner": combiner.compute_log_odds(task.measures),
            }
            records += [
                (task.suite, name, roc_auc_score(task.y, values), average_precision_score(task.y, values))
                for name, values in scores.items()
            ]
    return pd.DataFrame(records, columns=["Suite", "Score", "AUROC", "AP"]).groupby(["Suite", "Score"]).mean()


def write_combiners(combiners: dict[str, Combiner]) -> None:
    content = {
        split_name: {name: array.astype(float).round(4).tolist() for name, array in asdict(combiner).items()}
        for split_name, combiner in combiners.items()
    }
    Path(str(files("askew.tables.auto") / "combiners.json")).write_text(json.dumps(content) + "\n")


def main() -> None:
    data_directory = create_parser(__doc__).parse_args().data
    warnings.simplefilter("ignore")  # derived tasks are small
    tasks, combiners = list(generate_tasks(data_directory)), {}
    for split_name, noise_std in NOISE_STDS.items():
        measured = [
            MeasuredTask(suite, family, task.kind, *measure_task(task, split_name == "clean"))
            for suite, family, task in tasks
        ]
        print_table(cross_validate(measured, noise_std).rename_axis(columns=split_name))
        combiners[split_name] = train_combiner(measured, noise_std)
    write_combiners(combiners)


if __name__ == "__main__":
    main()
