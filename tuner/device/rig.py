"""A job set up on its device: the workers, the shared arrays, and the two stages of measuring."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, TypeVar

from tunefork.tuner.arguments import Array, Written, shaped_like
from tunefork.tuner.device import data, timing
from tunefork.tuner.device.builds import Builds
from tunefork.tuner.device.cache import BinaryCache
from tunefork.tuner.device.crew import Crew
from tunefork.tuner.device.examiner import Candidate, Examiner, fairly, judge
from tunefork.tuner.device.job import Job
from tunefork.tuner.device.runtime import Binary
from tunefork.tuner.device.timing import Settings
from tunefork.tuner.device.worker import Assignment, Failure, Worker
from tunefork.tuner.device.workshop import Workshop
from tunefork.tuner.errors import InputError
from tunefork.tuner.measurement import Measurement, Status
from tunefork.tuner.plan import Program

T = TypeVar("T")

_COOL_AFTER_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class Trial(Measurement):
    """A measurement, with what the kernel made."""

    outputs: Sequence[Array] = field(default=(), compare=False, repr=False)
    """Each `Output` and `InOut` after one launch, even if wrong; none if it did not run."""
    printed: str = ""
    """What the kernel printed during that launch."""


class Rig:
    """Any number of threads may `build` at once; only one may use the runner."""

    def __init__(self, job: Job, settings: Settings, compilers: int) -> None:
        self._job, self._settings = job, settings
        expected = _run_reference(job, settings) | job.expected
        checked = {slot: (o, expected.get(o)) for slot, o in job.outputs.items() if o.check}
        self.examiner = Examiner(checked, settings.timeout, settings.timing.cold_cache)
        with ExitStack() as unless_it_fails:
            self._workshop = unless_it_fails.enter_context(closing(Workshop()))
            arrays = data.share(job.buffers, expected, self._workshop.folder)
            cache = BinaryCache(job.device, job.runtime, self._workshop.folder)
            assignment = Assignment(self._workshop, job.device, job.runtime, cache.environment)
            self.crew = Crew(assignment, arrays, compilers, settings.timeout)
            unless_it_fails.pop_all()
        self._builds = Builds(cache)
        self._best_ms = math.inf
        self._last_launch = -math.inf

    def plan(self, candidate: Candidate) -> None:
        try:
            candidate.plan = self._job.plan(candidate.config)
        except InputError as error:
            raise Failure(Status.LAUNCH_ERROR, str(error)) from None

    def build(self, candidate: Candidate, rehearse: bool = True) -> None:
        def compiled(program: Program) -> Binary:
            return self._in_a_compiler(candidate, lambda w: self.examiner.compile(w, program))

        programs = dict.fromkeys(step.program for step in candidate.plan)
        candidate.binaries = {each: self._builds.binary(each, compiled) for each in programs}
        if rehearse and self.crew.on_host:
            self._in_a_compiler(candidate, lambda worker: self.examiner.rehearse(worker, candidate))

    def check_and_time(self, candidate: Candidate) -> Measurement:
        runner = self.crew.runner

        def run_it() -> list[float]:
            with _stopwatch(candidate, "verify_ms"):
                self.examiner.load(runner, candidate)
                self.examiner.verify(runner, candidate)
            return self._take_samples(candidate)

        return self.measured(candidate, fairly(runner, run_it))

    def trial(self, index: int, timed: bool) -> Trial:
        """Take one configuration through both stages, and keep its outputs."""
        candidate, runner = Candidate(index, self._job.space[index]), self.crew.runner
        outputs: list[Array] = []
        printed = ""
        try:
            self.plan(candidate)
            self.build(candidate, rehearse=False)
            runner.begin_job()
            self.examiner.load(runner, candidate)
            findings = self.examiner.launch(runner, candidate)
            outputs = self.examiner.download(runner, list(self._job.outputs))
            printed = runner.printed()
            judge(runner, candidate, findings)
            if timed:
                outcome = self.measured(candidate, self._take_samples(candidate))
            else:
                outcome = Measurement(candidate.config, Status.OK)
        except Failure as failure:
            outcome = failed(candidate, failure)
        values = {f.name: getattr(outcome, f.name) for f in fields(outcome)}
        return Trial(**values, outputs=outputs, printed=printed)

    def measured(self, candidate: Candidate, samples: Sequence[float]) -> Measurement:
        """The measurement that these timings make."""
        readings = [sample for sample in samples if sample > 0]
        if 2 * len(readings) <= len(samples):
            message = "the device's timer read zero; give the kernel more work"
            return failed(candidate, Failure(Status.LAUNCH_ERROR, message))
        time_ms = statistics.median(readings)
        self._best_ms = min(self._best_ms, time_ms)
        return Measurement(
            candidate.config,
            Status.OK,
            time_ms,
            cost=time_ms,
            samples=tuple(readings),
            metrics=self._job.rates(candidate.config, time_ms) | _resources(candidate),
            **_spent_on(candidate),
        )

    def close(self) -> None:
        self.crew.kill()
        self.crew.stop()
        self._workshop.close()

    def _in_a_compiler(self, candidate: Candidate, job: Callable[[Worker], T]) -> T:
        with self.crew.compilers.borrow() as worker, _stopwatch(candidate, "compile_ms"):
            return fairly(worker, partial(job, worker))

    def _take_samples(self, candidate: Candidate) -> list[float]:
        sample = partial(self.examiner.sample, self.crew.runner, candidate)
        with _stopwatch(candidate, "timing_ms"), self.crew.quiet():
            # A CPU is kept warm by the compilers.
            patience = math.inf if self.crew.on_host else _COOL_AFTER_SECONDS
            if time.monotonic() - self._last_launch >= patience:
                timing.warm_up(sample, candidate.launch_ms)
            samples = timing.take_samples(
                sample, candidate.launch_ms, self._best_ms, self._settings
            )
        self._last_launch = time.monotonic()
        with _stopwatch(candidate, "verify_ms"):
            self.examiner.inspect(self.crew.runner, candidate)
        return samples


def failed(candidate: Candidate, failure: Failure) -> Measurement:
    return Measurement(
        candidate.config,
        failure.status,
        message=failure.message,
        metrics=_resources(candidate),
        **_spent_on(candidate),
    )


def _resources(candidate: Candidate) -> dict[str, float]:
    """The registers and spills of the hungriest launch, where the compiler tells."""
    built = [step for step in candidate.plan if step.program in candidate.binaries]
    told = [candidate.binaries[step.program].resources.get(step.kernel, {}) for step in built]
    return {name: max(one.get(name, 0) for one in told) for used in told for name in used}


def _spent_on(candidate: Candidate) -> dict[str, Any]:
    return {
        "compile_ms": round(candidate.compile_ms, 1),
        "run_ms": round(candidate.verify_ms + candidate.timing_ms, 1),
        "verify_ms": round(candidate.verify_ms, 1),
    }


@contextmanager
def _stopwatch(candidate: Candidate, total: str) -> Iterator[None]:
    started = time.perf_counter()
    try:
        yield
    finally:
        spent_ms = (time.perf_counter() - started) * 1000
        setattr(candidate, total, getattr(candidate, total) + spent_ms)


def _run_reference(job: Job, settings: Settings) -> dict[Written, Array]:
    """What the reference kernel, if there is one, makes of each output."""
    if job.reference is None:
        return {}
    # A reference is plain and slow, so the limit meant for candidates is not applied to it.
    generous = Settings(timeout=max(settings.timeout or 0, timing.TimeLimit.OPENING_SECONDS))
    with closing(Rig(job.reference, generous, compilers=1)) as rig:
        trial = rig.trial(0, timed=False)
    if not trial.ok:
        raise InputError(f"the reference kernel failed ({trial.status}): {trial.message}")
    return {
        output: shaped_like(output.array, answer, "the reference kernel's output")
        for output, answer in zip(job.outputs.values(), trial.outputs, strict=True)
    }
