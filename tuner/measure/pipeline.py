"""The steps that measure one configuration: plan, build, verify and time."""

import math
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Literal, TypeVar

from tunefork.tuner.errors import DeviceError, InputError, TuningError
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.measure import timing
from tunefork.tuner.measure.job import Job
from tunefork.tuner.measure.kernel_data import KernelData, ReferenceLaunch, Verification
from tunefork.tuner.measure.shared_workers import SharedWorkers
from tunefork.tuner.measure.timing import MeasureSettings
from tunefork.tuner.problem.arguments import Array
from tunefork.tuner.problem.bounded_cache import BoundedCache
from tunefork.tuner.problem.headers import require_unedited
from tunefork.tuner.problem.metrics import require_metric_name
from tunefork.tuner.problem.signature import mismatches, passed_operands
from tunefork.tuner.resource_errors import shortage, system_errors
from tunefork.tuner.results.measurement import COST, TIME, Measurement, Status
from tunefork.tuner.runtimes.plan import BufferSlot, Plan, Program, ScratchSlot
from tunefork.tuner.runtimes.registry import LANGUAGES
from tunefork.tuner.runtimes.runtime import Binary
from tunefork.tuner.workers.executor import Binaries, CheckFailure, Executor, Readings
from tunefork.tuner.workers.kernel_executor import KernelExecutor
from tunefork.tuner.workers.observers import check_observers, observe, open_observers
from tunefork.tuner.workers.pool import compilers_launch, compiles_at_launch
from tunefork.tuner.workers.process import Failure, TimeLimit, Worker
from tunefork.tuner.workers.shared_arrays import BufferData, SharedArray, SharedCache
from tunefork.tuner.workers.user_code import UserCode

T = TypeVar("T")
Phase = Literal["compile", "verify", "timing"]

_COOL_AFTER_SECONDS = 2.0
_OBSERVER_OPEN_SECONDS = 120
_UPLOAD_SECONDS = 300
# A burst of short launches may take this much longer than the limit for one.
_BURST_SLACK_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class MeasurementWithOutputs(Measurement):
    """A `Measurement` with the kernel's outputs, as `run` returns it.

    Attributes:
        outputs: The content of each `Output` and `InOut` after one launch, even if it is wrong. It
            is empty if the kernel did not run.
        printed: The text that the kernel printed during that launch.
    """

    outputs: Sequence[Array] = field(default=(), compare=False, repr=False)
    printed: str = ""


@dataclass(eq=False)
class Candidate:
    """A configuration that is being measured. Each step of the pipeline fills in more of it."""

    index: int
    config: Config
    speculative: bool = False
    """Its result may be discarded, so it never counts as the best time so far."""
    plan: Plan = ()
    data: Sequence[BufferData] | None = None
    """Its arrays, if they are not those of every configuration."""
    verification: Verification = field(default_factory=Verification)
    check_metrics: dict[str, float] = field(default_factory=dict)
    """What the user's checks returned after its first launch."""
    binaries: Binaries = field(default_factory=dict)
    type_mismatches: Sequence[str] = ()
    """Arguments that the kernel reads as another type, which is accepted if the result is right."""
    launch_ms: float = 0.0
    """The duration of the launch that verified it."""
    readings: Readings = field(default_factory=lambda: defaultdict(list))
    """The samples of each measured metric other than the time."""
    spent_ms: dict[Phase, float] = field(default_factory=lambda: defaultdict(float))

    @contextmanager
    def phase(self, phase: Phase) -> Iterator[None]:
        """Add the block's wall time to `spent_ms`."""
        started = time.perf_counter()
        try:
            yield
        finally:
            self.spent_ms[phase] += (time.perf_counter() - started) * 1000

    def failed(self, failure: Failure) -> Measurement:
        message = "; ".join([failure.message, *self.type_mismatches])
        return self.to_measurement(failure.status, {}, message=message)

    def to_measurement(self, status: Status, metrics: dict[str, float], **rest: Any) -> Measurement:
        spent = self.spent_ms
        return Measurement(
            self.config,
            status,
            metrics=metrics | self._resources(),
            compile_ms=round(spent["compile"], 1),
            run_ms=round(spent["verify"] + spent["timing"], 1),
            verify_ms=round(spent["verify"], 1),
            **rest,
        )

    def format_failures(
        self, check_failures: Sequence[CheckFailure], passes_local_memory: bool
    ) -> str:
        return "; ".join(
            f"{self._argument_name(f.slot, passes_local_memory)}: {f.text}" for f in check_failures
        )

    def _argument_name(
        self, slot: BufferSlot | ScratchSlot | None, passes_local_memory: bool
    ) -> str:
        if slot is None:
            return "the problem"
        for step in reversed(self.plan):
            if slot in step.operands:
                position = step.operands.index(slot)
                signature = self.binaries[step.program].signatures.get(step.kernel, [])
                passed = passed_operands(step, passes_local_memory)
                declared, _ = dict(zip(passed, signature, strict=False)).get(position, ("", ""))
                name = f" ({declared})" if declared else ""
                owner = f" of {step.kernel}" if len(self.plan) > 1 else ""
                return f"arguments[{position}]{name}{owner}"
        return "an array that no launch names"

    def _resources(self) -> dict[str, float]:
        """The most registers and spills of any launch, if the compiler reports them."""
        built = [step for step in self.plan if step.program in self.binaries]
        each = [self.binaries[step.program].resources.get(step.kernel, {}) for step in built]
        return {name: max(one.get(name, 0) for one in each) for used in each for name in used}


class MeasurementPipeline:
    """Runs each step of measuring a job's configurations in a worker, under a time limit.

    A step raises a `Failure` if the configuration fails. Any number of threads may `build` at
    once; the steps after that use the runner, and must come from one thread.
    """

    @system_errors()
    def __init__(
        self,
        job: Job,
        settings: MeasureSettings,
        compilers: int,
        shared: SharedWorkers | None = None,
    ) -> None:
        """Without `shared`, it has workers of its own, which `close` stops."""
        self._job, self._settings = job, settings
        check_observers(settings.observers, job.device)
        self._observers = (
            UserCode.of(settings.observers, "an observer") if settings.observers else None
        )
        outputs = (
            _run_reference(job.reference, settings, compilers, shared) if job.reference else ()
        )
        with ExitStack() as resources:
            shared = shared or resources.enter_context(closing(SharedWorkers()))
            folder = shared.new_folder()
            resources.callback(shutil.rmtree, folder, ignore_errors=True)
            self._setup = job.set_up(folder, outputs)
            self._device = shared.workers_for(job, self._setup, compilers, settings.timeout)
            self._resources = resources.pop_all()
        self.workers = self._device.pool
        self._runner = self.workers.runner
        self._failures, self._builds = self._device.machine_check, self._device.builds
        self._compilers_launch = compilers_launch(job.device, job.data_bytes)
        self._history = history = shared.history_of(job, settings.timeout)
        self._compile_limit = history.compile_limit
        self._first_launch_limit = history.first_launch_limit
        runner_compiles = compiles_at_launch(job.device) and not self._compilers_launch
        self._launch_limit = history.first_launch_limit if runner_compiles else history.launch_limit
        self._files = SharedCache(folder)
        self._reference_outputs = BoundedCache[list[Array]](
            lambda all_: sum(a.nbytes for a in all_)
        )

    @property
    def has_observers(self) -> bool:
        return self._observers is not None

    def plan(self, candidate: Candidate) -> None:
        try:
            candidate.plan = self._job.plan(candidate.config)
            data = self._job.own_data(candidate.config)
        except InputError as error:
            if cause := shortage(str(error)):
                raise DeviceError(f"{cause} ({error})") from None
            raise Failure(Status.LAUNCH_ERROR, str(error)) from None
        candidate.verification = self._setup.verification
        if data:
            with system_errors():
                self._attach(candidate, data)

    def build(self, candidate: Candidate, first_launch: bool = True) -> None:
        """Get each program's binary from the cache or from a compiler."""

        def compile_(program: Program) -> Binary:
            return self._in_compiler(
                candidate,
                lambda worker: worker.call(self._compile_limit, Executor.compile, program),
            )

        def launch(worker: Worker) -> None:
            self._prepare(worker, candidate)
            _, check_failures = worker.call(
                self._first_launch_limit, Executor.verify, candidate.index
            )
            self._raise_check_failures(worker, candidate, check_failures)

        programs = dict.fromkeys(step.program for step in candidate.plan)
        candidate.binaries = {each: self._builds.get_or_build(each, compile_) for each in programs}
        self._check_arguments(candidate)
        if first_launch and self._compilers_launch:
            self._in_compiler(candidate, launch)

    def verify_and_time(self, candidate: Candidate) -> Measurement:
        def task() -> list[float]:
            with candidate.phase("verify"):
                self.verify(candidate)
            return self._take_samples(candidate)

        with self.using_runner():
            return self.summarise(candidate, self._runner.retry_in_fresh_worker(task))

    @contextmanager
    def using_runner(self) -> Iterator[None]:
        """Reserve the runner. A `Failure` gets out only if it is the configuration's own."""
        runner, data = self._runner, self._setup.data
        with self.workers.runner_lock, runner.using(data), self._failures.watching(runner):
            yield

    def start_runner(self) -> None:
        """Start it, upload the arrays and warm a GPU up, all during the first build."""
        with self.using_runner():
            if self._runner.started:
                return
            self._runner.start()
            if self._setup.spin and not self.workers.on_cpu:
                limit = TimeLimit("warming up", TimeLimit.INITIAL_SECONDS)
                spin = partial(self._runner.call, limit, self._setup.spin)
                with suppress(Failure):  # the first configuration then warms it up
                    timing.warm_up(spin, min(spin(1)))
                    self._device.last_launch = time.monotonic()

    def verify(self, candidate: Candidate, unload_others: bool = True) -> None:
        """Load it into the runner, launch it once, and check the result."""
        self._prepare(self._runner, candidate, unload_others)
        self.recheck(candidate)

    def recheck(self, candidate: Candidate) -> None:
        """Launch it on refilled outputs, where an occasionally missing write cannot hide."""
        self._raise_check_failures(self._runner, candidate, self._launch_and_check(candidate))

    def sample(self, candidate: Candidate, count: int) -> list[float]:
        """The times of `count` launches of a verified candidate, in milliseconds."""
        limit = self._launch_limit.snapshot(_BURST_SLACK_SECONDS)
        cold_cache = self._settings.timing.cold_cache
        readings = self._runner.call(limit, Executor.sample, candidate.index, count, cold_cache)
        for name in readings.keys() - {TIME}:
            candidate.readings[name] += readings[name]
        return readings[TIME]

    def observe(self, candidate: Candidate, final: bool = False) -> None:
        """Launch a verified candidate again, for the observers to take their readings."""
        if not (code := self._observers):
            return
        device, opening = self._job.device, TimeLimit("an observer", _OBSERVER_OPEN_SECONDS)
        try:
            seconds = self._runner.apply(opening, open_observers, code, device)
        except Failure as failure:
            raise TuningError(f"cannot open the observers: {failure.message}") from None
        readings = self._runner.apply(
            self._launch_limit.snapshot(seconds + _BURST_SLACK_SECONDS),
            observe,
            candidate.index,
            code,
            device,
            burst=timing.burst_size(candidate.launch_ms),
            cold_cache=self._settings.timing.cold_cache,
            final=final,
        )
        for name, value in readings.items():
            require_metric_name(name, taken=candidate.config)
            candidate.readings[name].append(value)

    def check_buffers(self, candidate: Candidate) -> None:
        """Check again after the timed launches: a race may show in only one of many."""
        check_failures = self._runner.call(
            self._compile_limit.snapshot(), Executor.check_buffers, candidate.index
        )
        self._raise_check_failures(self._runner, candidate, check_failures)

    def summarise(self, candidate: Candidate, samples: Sequence[float]) -> Measurement:
        times = [sample for sample in samples if sample > 0]
        if 2 * len(times) <= len(samples):
            message = "the device's timer read zero; give the kernel more work"
            return candidate.failed(Failure(Status.LAUNCH_ERROR, message))
        time_ms = statistics.median(times)
        if not candidate.speculative:
            self._history.best_ms = min(self._history.best_ms, time_ms)
        metrics = {name: statistics.median(values) for name, values in candidate.readings.items()}
        metrics |= candidate.check_metrics
        cost = metrics.pop(COST, time_ms)
        return candidate.to_measurement(
            Status.OK, metrics, time_ms=time_ms, cost=cost, samples=tuple(times)
        )

    def trial(self, index: int, timed: bool) -> MeasurementWithOutputs:
        """Take one configuration through every step, and keep its outputs."""
        candidate = Candidate(index, self._job.space[index])
        outputs: list[Array] = []
        printed = ""
        try:
            self.plan(candidate)
            self.build(candidate, first_launch=False)
            with self.using_runner():
                self._runner.begin_task()
                self._prepare(self._runner, candidate)
                check_failures = self._launch_and_check(candidate)
                outputs = self._download(candidate.verification.output_slots)
                printed = self._runner.printed()
                self._raise_check_failures(self._runner, candidate, check_failures)
                if timed:
                    outcome = self.summarise(candidate, self._take_samples(candidate))
                else:
                    outcome = Measurement(
                        candidate.config, Status.OK, metrics=candidate.check_metrics
                    )
        except Failure as failure:
            outcome = candidate.failed(failure)
        values = {f.name: getattr(outcome, f.name) for f in fields(outcome)}
        return MeasurementWithOutputs(**values, outputs=outputs, printed=printed)

    def close(self) -> None:
        self._resources.close()

    @property
    def _passes_local_memory(self) -> bool:
        language = LANGUAGES.get(self._job.device.language)
        return language is not None and language.passes_local_memory

    def _in_compiler(self, candidate: Candidate, task: Callable[[Worker], T]) -> T:
        def timed_task() -> T:
            # Without the worker's start, which says nothing about the configuration.
            with candidate.phase("compile"):
                return task(worker)

        with (
            self.workers.compiler() as worker,
            worker.using(self._setup.data if self._compilers_launch else None),
            self._failures.watching(worker, launch=self._compilers_launch),
        ):
            return worker.retry_in_fresh_worker(timed_task)

    def _check_arguments(self, candidate: Candidate) -> None:
        found = [
            mismatch
            for step in candidate.plan
            if (signature := candidate.binaries[step.program].signatures.get(step.kernel))
            is not None
            for mismatch in mismatches(step, signature, self._passes_local_memory)
        ]
        messages = list(dict.fromkeys(mismatch.message for mismatch in found))
        if not all(m.may_be_deliberate and candidate.verification.against_host for m in found):
            raise Failure(Status.LAUNCH_ERROR, "; ".join(messages))
        candidate.type_mismatches = messages

    def _raise_check_failures(
        self, worker: Worker, candidate: Candidate, check_failures: list[CheckFailure]
    ) -> None:
        if any(check_failure.overrun for check_failure in check_failures):
            worker.stop()  # anything else in its memory may have been overwritten too
        if check_failures:
            raise Failure(
                Status.WRONG_RESULT,
                "; ".join(
                    [
                        candidate.format_failures(check_failures, self._passes_local_memory),
                        *candidate.verification.hints,
                    ]
                ),
            )

    def _prepare(self, worker: Worker, candidate: Candidate, unload_others: bool = True) -> None:
        key, plan, binaries = candidate.index, candidate.plan, candidate.binaries
        if candidate.data is not None:
            limit, is_runner = TimeLimit("uploading", _UPLOAD_SECONDS), worker is self._runner
            with worker.growing():
                worker.call(
                    limit, KernelExecutor.select_data, candidate.data, keep_others=is_runner
                )
        try:
            worker.call(
                self._compile_limit.snapshot(), Executor.prepare, key, plan, binaries, unload_others
            )
        finally:
            for program, binary in binaries.items():
                if not binary.code:  # so it was loaded from its source
                    require_unedited(program)

    def _launch_and_check(self, candidate: Candidate) -> list[CheckFailure]:
        candidate.launch_ms, check_failures = self._runner.call(
            self._launch_limit, Executor.verify, candidate.index
        )
        self._failures.device_has_worked = True
        return check_failures or self._run_checks(candidate)

    def _run_checks(self, candidate: Candidate) -> list[CheckFailure]:
        """The user's checks, on the outputs as the last launch left them."""
        checks = candidate.verification.checks
        slots = candidate.verification.output_slots if checks.overall else list(checks.by_slot)
        if not slots:
            return []
        outputs = dict(zip(slots, self._download(slots), strict=True))
        check_failures, metrics = checks.run(outputs, candidate.config)
        candidate.check_metrics = metrics | candidate.check_metrics
        return check_failures

    def _attach(self, candidate: Candidate, data: KernelData) -> None:
        """Give a candidate arrays of its own."""
        outputs = self._outputs_of(data.reference) if data.reference else ()
        data, candidate.verification = data.with_reference(outputs)
        has_check = data.check is not None
        candidate.data = self._files.share(data.buffers, data.keys, data.expected, has_check)

    def _outputs_of(self, reference: ReferenceLaunch) -> list[Array]:
        """Run a reference kernel between two candidates, unless its outputs are in the cache."""

        def run() -> list[Array]:
            candidate = Candidate(-1, {}, plan=reference.plan)
            self._attach(candidate, reference.data)
            limit = TimeLimit("a launch", _reference_seconds(self._settings))
            try:
                self.build(candidate, first_launch=False)
                with self.using_runner():
                    self._runner.begin_task()
                    self._prepare(self._runner, candidate)
                    _, check_failures = self._runner.call(limit, Executor.verify, candidate.index)
                    self._raise_check_failures(self._runner, candidate, check_failures)
                    return self._download(candidate.verification.output_slots)
            except Failure as failure:
                raise _reference_error(candidate.failed(failure)) from None

        outputs = self._reference_outputs.get(reference.key, run)
        self._reference_outputs.trim(keep=[reference.key])
        return [outputs[position] for position in reference.order]

    def _download(self, slots: Sequence[int]) -> list[Array]:
        arrays = self._runner.call(self._compile_limit.snapshot(), Executor.download, slots)
        return [array.take() if isinstance(array, SharedArray) else array for array in arrays]

    def _take_samples(self, candidate: Candidate) -> list[float]:
        sample = partial(self.sample, candidate)
        with candidate.phase("timing"), self.workers.compilers_paused():
            # On a CPU, compiling has kept the clock frequency up.
            cool_after = math.inf if self.workers.on_cpu else _COOL_AFTER_SECONDS
            if time.monotonic() - self._device.last_launch >= cool_after:
                timing.warm_up(sample, candidate.launch_ms)
            candidate.readings.clear()
            samples = timing.take_samples(
                sample, candidate.launch_ms, self._history.best_ms, self._settings
            )
            self.observe(candidate)
        self._device.last_launch = time.monotonic()
        with candidate.phase("verify"):
            self.check_buffers(candidate)
            self._raise_check_failures(self._runner, candidate, self._run_checks(candidate))
            if (
                candidate.verification.output_slots
                and statistics.median(samples) < self._history.best_ms
            ):
                self.recheck(candidate)  # it may win without a final
        return samples


def _run_reference(
    reference: Job, settings: MeasureSettings, compilers: int, shared: SharedWorkers | None
) -> Sequence[Array]:
    generous = MeasureSettings(timeout=_reference_seconds(settings))
    with closing(MeasurementPipeline(reference, generous, compilers, shared)) as pipeline:
        trial = pipeline.trial(0, timed=False)
    if not trial.ok:
        raise _reference_error(trial)
    return trial.outputs


def _reference_seconds(settings: MeasureSettings) -> float:
    """A reference kernel is often slow, so the candidates' time limit does not apply to it."""
    return max(settings.timeout or 0, TimeLimit.INITIAL_SECONDS)


def _reference_error(failed: Measurement) -> InputError:
    return InputError(f"the reference kernel failed ({failed.status}): {failed.message}")
