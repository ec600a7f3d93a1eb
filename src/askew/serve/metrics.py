"""The service's Prometheus metrics."""

from functools import partial
from operator import itemgetter

import prometheus_client as prometheus

from askew._core.drift import Drift
from askew._core.schemas import JsonObject

LATENCY_BUCKETS_SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10]


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        create_counter = partial(prometheus.Counter, namespace="askew", registry=registry)
        create_gauge = partial(prometheus.Gauge, namespace="askew", registry=registry)
        self.requests = create_counter("requests", "Requests to score", ["status"])
        self.latency = prometheus.Histogram(
            "askew_request_seconds",
            "Time to score a request",
            registry=registry,
            buckets=LATENCY_BUCKETS_SECONDS,
        )
        self.rows = create_counter("rows", "Rows or images scored")
        self.flagged = create_counter("flagged", "Rows or images flagged")
        self.drift = create_gauge("drift", "1 if recent traffic has shifted")
        self.distance = create_gauge(
            "drift_distance", "Distance of recent scores from the calibration scores"
        )
        self.columns = create_gauge("drift_column", "1 for a column that has shifted", ["column"])

    def count_results(self, results: list[JsonObject]) -> None:
        self.rows.inc(len(results))
        self.flagged.inc(sum(map(itemgetter("flag"), results)))

    def render_text(self, drift: Drift) -> bytes:
        """Return all metrics in Prometheus's text format."""
        self.drift.set(drift.shifted)
        self.distance.set(drift.distance)
        self.columns.clear()
        for name in drift.columns:
            self.columns.labels(name).set(1)
        return prometheus.generate_latest(self.registry)
