"""Scoring the requests for a model of any data type, and testing the latest items for drift."""

import asyncio
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import cast

import numpy as np

from askew._core.arrays import FloatArray, PathLike
from askew._core.decisions import select_rule
from askew._core.drift import Drift, detect_drift
from askew._core.findings import Decisions, Findings
from askew._core.schemas import JsonObject
from askew._core.service import DRIFT_WINDOW_SIZE
from askew._core.sources import Batch
from askew.model import Model, engine, get_pipeline
from askew.serve.admission import get_size_class


class ScoringService:
    """Flags each item independently, at the model's false-alarm rate. It is the scorer's `ScoringContext`."""

    def __init__(self, model: Model, state: PathLike | None = None) -> None:
        self.pipeline, self._state_path, self._state_lock = get_pipeline(model), state, threading.Lock()
        self._monitor = None
        if state is not None or self.pipeline.is_sequential:
            from askew.model.monitor import open_monitor

            self._monitor = open_monitor(model, state)
        self.threshold = engine.compute_threshold(self.pipeline, select_rule(model.false_alarm_rate))
        self.drift_window = deque[tuple[float, object]](maxlen=DRIFT_WINDOW_SIZE)  # Scores and items.
        self._scored_count = self._tested_count = 0
        self._drift = detect_drift(self.pipeline, np.zeros(0))
        self._workers = defaultdict[int, ThreadPoolExecutor](lambda: ThreadPoolExecutor(1))  # By size class.
        self.scorer = self.pipeline.create_request_scorer(self)

    async def score_request(self, body: bytes, content_type: str) -> list[JsonObject]:
        results, items = await self.scorer.score_request(body, content_type)
        self._scored_count += len(results)
        scores = [result["score"] for result in results[-DRIFT_WINDOW_SIZE:]]
        self.drift_window.extend(zip(scores, items, strict=True))
        return results

    async def get_drift(self) -> Drift:
        """Return the drift test of the latest items. It is rerun only after new items."""
        if self._tested_count != (scored_count := self._scored_count):
            self._drift = await asyncio.to_thread(self._test_drift, *zip(*self.drift_window, strict=True))
            self._tested_count = scored_count
        return self._drift

    def build_decisions(self, scores: FloatArray) -> Decisions:
        return engine.build_decisions(self.pipeline, scores, self.threshold)

    def score_items(self, batch: Batch) -> tuple[list[JsonObject], Findings]:
        if self._monitor:
            with self._state_lock:
                findings = self._monitor.update(batch, state=self._state_path)
        else:
            findings = engine.build_findings(self.pipeline, self.pipeline.score_batch(batch), self.threshold)
        frame = findings.get_result_columns().rename(columns=lambda name: name.removeprefix("askew_"))
        cells = frame.astype({"flag": bool}).astype(object).where(frame.notna(), None)
        return cast(list[JsonObject], cells.to_dict("records")), findings

    async def run_in_worker[T](self, body_size: int, function: Callable[[], T]) -> T:
        worker = self._workers[get_size_class(body_size)]
        return await asyncio.get_running_loop().run_in_executor(worker, function)

    def _test_drift(self, scores: Sequence[float], items: Sequence[object]) -> Drift:
        return detect_drift(self.pipeline, np.array(scores), self.scorer.compare_columns(items))
