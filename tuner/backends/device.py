"""Measuring on one device. The user's process never runs a candidate.

Each worker process is driven by a thread that does little but wait for it, so compiling goes on
while the searcher computes.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any

from tunefork.tuner.backends.backend import Backend, errors_at
from tunefork.tuner.callables import identify
from tunefork.tuner.digest import digest
from tunefork.tuner.measure.job import Job
from tunefork.tuner.measure.pipeline import Candidate, MeasurementPipeline
from tunefork.tuner.measure.retiming import time_interleaved
from tunefork.tuner.measure.shared_workers import SharedWorkers
from tunefork.tuner.measure.timing import MeasureSettings, Timing
from tunefork.tuner.measure.validation import validate
from tunefork.tuner.resource_errors import system_errors
from tunefork.tuner.results.measurement import TIME, Measurement
from tunefork.tuner.results.result import Result
from tunefork.tuner.workers.pool import compiler_count
from tunefork.tuner.workers.process import Cancelled, Failure

logger = logging.getLogger(__name__)

_MAX_WAIT_SECONDS = 3600

_Stage = Callable[[MeasurementPipeline, Candidate], None]


class JobBackend(Backend):
    """What is the same on one device, several or a remote one, so that they share journals."""

    device_count = 1
    can_rescore = True

    def __init__(self, job: Job, settings: MeasureSettings) -> None:
        self.job, self.settings = job, settings
        self.name, self.device, self.space = job.name, job.device.name, job.space
        self.metric_names = job.metric_names

    def describe(self) -> Result:
        result = self.job.describe()
        details = {**result.details, **{key: self.conditions[key] for key in ("driver", "timing")}}
        if further := self.job.validation_jobs:
            details["validated_on"] = digest([sorted(job.conditions.items()) for job in further])
        objective = result.objective or TIME
        return replace(
            result, name=self.name, device=self.device, details=details, objective=objective
        )

    @property
    def conditions(self) -> Mapping[str, str]:
        cache = "cold" if self.settings.timing.cold_cache else "warm"
        runs = self.settings.runs or "adaptive"
        timing, precision = f"{cache} cache, {runs} runs", self.settings.timing.precision
        if not self.settings.runs and precision != Timing().precision:
            timing += f" to within {precision:g}"
        observers = (
            {"observers": identify(self.settings.observers)} if self.settings.observers else {}
        )
        return {**self.job.conditions, "timing": timing, **observers}

    def fingerprint(self, index: int) -> str:
        return self.job.fingerprint(self.space[index])

    def plans_digest(self, measurements: Iterable[Measurement]) -> str:
        return self.job.plans_digest(measurements)

    def with_derived_metrics(self, measurement: Measurement) -> Measurement:
        return self.job.with_derived_metrics(measurement)

    def index(self, config: Mapping[str, Any]) -> int:
        if isinstance(config, Mapping):
            config = dict(i for i in config.items() if i not in self.job.fixed_values.items())
        return super().index(config)


class DeviceBackend(JobBackend):
    """Plans in the caller's thread, builds in several threads, and verifies and times in one.

    No process starts until something is submitted, so resuming a finished run starts none.
    """

    def __init__(
        self,
        job: Job,
        settings: MeasureSettings,
        backends_on_host: int = 1,
        shared: SharedWorkers | None = None,
    ) -> None:
        """`backends_on_host` is the number of backends that split this machine's cores.

        Backends may use `shared` workers at the same time. But re-timing, or closing one with
        work in progress, cancels the work of all.
        """
        super().__init__(job, settings)
        self.concurrency = max(1, compiler_count(job.device, job.data_bytes) // backends_on_host)
        self._finished: SimpleQueue[tuple[int, Measurement] | Exception] = SimpleQueue()
        self._pipeline: MeasurementPipeline | None = None
        self._shared = shared
        self._uncollected = 0
        self._start_threads()

    @system_errors()
    def submit(self, index: int, speculative: bool = False) -> None:
        self._uncollected += 1
        candidate = Candidate(index, self.space[index], speculative)
        # Planning calls the user's functions, so it stays on the user's thread.
        self._run_stage(self._plan, self._open_pipeline(), candidate)

    def collect(self, timeout: float | None) -> tuple[int, Measurement] | None:
        try:
            outcome = self._finished.get(timeout=timeout and min(timeout, _MAX_WAIT_SECONDS))
        except Empty:
            return None
        self._uncollected -= 1
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    @system_errors()
    def retime(self, indices: Sequence[int]) -> list[Measurement]:
        logger.info("%s: timing %d finalists again", self.name, len(indices))
        pipeline = self._open_pipeline()
        self._cancel_work(pipeline)
        candidates = [Candidate(index, self.space[index]) for index in indices]
        for candidate in candidates:
            pipeline.plan(candidate)
        builds = [self._compiling.submit(pipeline.build, candidate) for candidate in candidates]
        built, failed = [], []
        for candidate, build in zip(candidates, builds, strict=True):
            try:
                build.result()
                built.append(candidate)
            except Failure as failure:
                failed.append(candidate.failed(failure))
        with pipeline.workers.compilers_paused():  # a spare compiler may still be starting
            return time_interleaved(pipeline, built) + failed

    def validate(self, ranking: Sequence[Measurement]) -> Iterable[Measurement]:
        if self.job.validation_jobs and (pipeline := self._pipeline):
            self._cancel_work(pipeline)
            pipeline.workers.runner.stop()  # the device may admit only one process
        return validate(ranking, self.job.validation_jobs, self.settings)

    def close(self) -> None:
        if pipeline := self._pipeline:
            self._pipeline = None
            try:
                if not self._shared:
                    pipeline.workers.kill()
                    self._stop_threads(pipeline)
                elif self._uncollected:
                    self._cancel_work(pipeline)
                else:
                    self._compiling.shutdown()
                    self._running.shutdown()
            finally:
                pipeline.close()

    def _open_pipeline(self) -> MeasurementPipeline:
        if self._pipeline is None:
            self._pipeline = MeasurementPipeline(
                self.job, self.settings, self.concurrency, self._shared
            )
            # If the runner cannot start, its first task reports that.
            self._running.submit(self._pipeline.start_runner)
        return self._pipeline

    def _plan(self, pipeline: MeasurementPipeline, candidate: Candidate) -> None:
        pipeline.plan(candidate)
        self._compiling.submit(self._run_stage, self._build, pipeline, candidate)

    def _build(self, pipeline: MeasurementPipeline, candidate: Candidate) -> None:
        pipeline.build(candidate)
        self._running.submit(self._run_stage, self._time, pipeline, candidate)

    def _time(self, pipeline: MeasurementPipeline, candidate: Candidate) -> None:
        self._finished.put((candidate.index, pipeline.verify_and_time(candidate)))

    def _run_stage(
        self, stage: _Stage, pipeline: MeasurementPipeline, candidate: Candidate
    ) -> None:
        try:
            with errors_at(candidate.index), system_errors(), suppress(Cancelled):
                stage(pipeline, candidate)
        except Failure as failure:
            self._finished.put((candidate.index, candidate.failed(failure)))
        except Exception as error:
            self._finished.put(error)

    def _cancel_work(self, pipeline: MeasurementPipeline) -> None:
        self._stop_threads(pipeline)
        pipeline.workers.cancel.clear()
        self._uncollected = 0
        self._start_threads()

    def _start_threads(self) -> None:
        self._compiling = ThreadPoolExecutor(self.concurrency, "tunefork-compiler")
        self._running = ThreadPoolExecutor(1, "tunefork-runner")

    def _stop_threads(self, pipeline: MeasurementPipeline) -> None:
        pipeline.workers.cancel.set()
        self._compiling.shutdown(cancel_futures=True)
        self._running.shutdown(cancel_futures=True)
