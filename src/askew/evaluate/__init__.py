"""Measuring detectors, on labelled rows or on anomalies planted in unlabelled ones."""

from askew.evaluate.comparison import Comparison, compare
from askew.evaluate.metrics import metrics
from askew.evaluate.open_world import discovery_accuracy, fpr95, leave_one_domain_out
from askew.evaluate.splits import Split, split

__all__ = [
    "Comparison",
    "Split",
    "compare",
    "discovery_accuracy",
    "fpr95",
    "leave_one_domain_out",
    "metrics",
    "split",
]
