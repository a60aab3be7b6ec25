"""The backend that measures a Triton kernel on the arguments of one call."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from queue import Empty, SimpleQueue

from tunefork.triton.building import Builder, BuildFailure, BuildTime, builder_for, was_cancelled
from tunefork.triton.call import Launch, LaunchPlanner
from tunefork.triton.configs import Configs
from tunefork.triton.executor import Checks, TritonExecutor
from tunefork.triton.isolation import IsolatedExecutor
from tunefork.triton.options import Options
from tunefork.triton.reference import expected_outputs, positional_binding
from tunefork.triton.tolerance import TensorTolerance
from tunefork.triton.workers import Workers, compiler_count
from tunefork.tuner.backends.backend import Backend, errors_at
from tunefork.tuner.digest import digest
from tunefork.tuner.errors import TuningError
from tunefork.tuner.expressions.formula import describe_config
from tunefork.tuner.measure import timing
from tunefork.tuner.measure.pipeline import Candidate
from tunefork.tuner.problem.verification import MISMATCH
from tunefork.tuner.results.measurement import Measurement, Status
from tunefork.tuner.results.result import Result
from tunefork.tuner.workers.process import Failure

# Triton's autotuner spends 125 ms on each configuration, and no list may take longer here.
SETTINGS = timing.MeasureSettings(
    timing.Timing(True, precision=0.02), seconds_per_configuration=0.01
)
_WARM_SECONDS = 0.025
_ROUNDS = 3, 41

_SEARCH_VOTERS = 16
"""A search votes early: its later proposals favour fast configurations, right or wrong."""
_DISPATCH_VOTERS = 3

_UNCHECKED = "depend on the configuration, so they are not checked; give reference= to check them"
"""Stored results are searched for this text."""


def unchecked_outputs(result: Result) -> str:
    """The run's `disagreement`, if that left outputs of the winner unchecked."""
    note = next((note for note in result.notes if _UNCHECKED in note), "")
    return note[:1].lower() + note[1:].removesuffix(".")


@dataclass(eq=False)
class _Candidate(Candidate):
    metrics: dict[str, float] = field(default_factory=dict)


class TritonBackend(Backend):
    """Builds in the background, and checks and times in the caller's thread as builds finish.

    That thread has the caller's device, stream and modes. If isolated, it waits for the runner.
    """

    device_count = 1
    can_rescore = True
    _seconds_per_finalist = 0.012

    def __init__(
        self,
        described: Result,
        conditions: Mapping[str, str],
        planner: Callable[[], LaunchPlanner],
        configs: Configs,
        options: Options,
        workers: Callable[[], Workers],
        journaled: Sequence[int] = (),
        builder: Builder | None = None,
    ) -> None:
        """`journaled` are the configurations that were ok in earlier runs, the oldest first.

        `planner` gives the call's arguments, which may be new ones after `release`.
        """
        self.name, self.device, self.space = described.name, described.device, described.space
        self.concurrency = compiler_count()
        self.notes: list[str] = []
        cause = "the reference may be at fault, or the tolerance (rtol, atol) too tight"
        self.likely_causes = {MISMATCH: cause}
        self.disagreement = ""
        """For a warning, if the candidates' outputs differ."""
        self._described, self._conditions, self._planner = described, conditions, planner
        self._configs, self._options, self._workers = configs, options, workers
        self._journaled = journaled
        self._builder = builder or builder_for(self.space.size, workers, options.isolate)
        self._launches: dict[int, Launch] = {}
        self._was_released = False
        self._built: SimpleQueue[tuple[_Candidate, Future[BuildTime]]] = SimpleQueue()
        self._passed: dict[int, _Candidate] = {}
        self._prepared: set[int] = set()
        self._voters: list[_Candidate] | None = None
        self._outliers: dict[int, Measurement] = {}
        self._best_ms = math.inf

    def describe(self) -> Result:
        return replace(self._described, name=self.name)

    @property
    def conditions(self) -> Mapping[str, str]:
        return self._conditions

    def fingerprint(self, index: int) -> str:
        return digest(sorted(self.space[index].items()))

    def plans_digest(self, measurements: Iterable[Measurement]) -> None:
        return None

    def submit(self, index: int, speculative: bool = False) -> None:
        if self._options.isolate or self._options.reference:
            _ = self._executor  # the runner is slow to start, and a reference may be unusable
        candidate, build = self._start_build(index)
        candidate.speculative = speculative
        build.add_done_callback(lambda done: self._built.put((candidate, done)))

    def collect(self, timeout: float | None) -> tuple[int, Measurement] | None:
        if timeout == 0:  # nothing is measured in the background
            return None
        _ = self._executor  # which starts while the first builds run
        try:
            candidate, build = self._built.get(timeout=timeout and min(timeout, 3600))
        except Empty:
            return None
        if was_cancelled(build):  # by another size, which shares the builder
            self.submit(candidate.index, candidate.speculative)
            return self.collect(timeout)
        try:
            candidate.spent_ms["compile"] = build.result().claim_ms()
            with errors_at(candidate.index):
                measurement = self._measure(candidate)
        except Failure as failure:
            return candidate.index, self._failed(candidate, failure)
        self._passed[candidate.index] = candidate
        if not self._options.exhaustive and len(self._passed) == _SEARCH_VOTERS:
            self._first_vote([])
        return candidate.index, self._outliers.get(candidate.index, measurement)

    def retime(self, indices: Sequence[int]) -> list[Measurement]:
        self._builder.close()
        self._built = SimpleQueue()
        remaining, failed = self._load_all(indices)
        current = None

        def sample(candidate: _Candidate) -> float:
            nonlocal current
            current = candidate
            return self._sample(candidate, 1)[0]

        while remaining:
            try:
                self._warm_up(current := remaining[0])
                seconds = self._seconds_per_finalist * len(remaining)
                samples = timing.sample_in_rounds(sample, remaining, _ROUNDS, seconds)
                return [_summarise(each, times) for each, times in samples.items()] + failed
            except Failure as failure:
                assert current
                remaining.remove(current)
                failed.append(self._failed(current, failure))
        return failed

    def validate(self, ranking: Sequence[Measurement]) -> Iterator[Measurement]:
        """Reject the outliers, and check the winner once more, since a race may pass once."""
        indices = self.space.indices([measurement.config for measurement in ranking]).tolist()
        if self._voters is None and indices:
            self._first_vote(indices)
        yield from (self._outliers[index] for index in indices if index in self._outliers)
        for index in indices:
            if index not in self._outliers:
                if not (failure := self._check_again(index)):
                    return
                yield failure

    def first_correct(self, indices: Sequence[int]) -> tuple[int | None, list[Measurement]]:
        """Check these in order, and time none. Returns the first that passes, and the failures.

        Without a reference, the first few are compared, and none passes unless they all agree.
        """
        failures: list[Measurement] = []
        wanted, waiting = 1 if self._options.reference else _DISPATCH_VOTERS, list(indices)
        ready: list[_Candidate] = []
        while waiting and (count := wanted - len(ready)):
            loaded, failed = self._load_all(waiting[:count])
            ready, failures, waiting = ready + loaded, failures + failed, waiting[count:]
        if not self._options.reference:
            self._hold_vote(ready)
        agreed = ready and not (self.disagreement or self._outliers)
        return ready[0].index if agreed else None, failures

    def restore(self) -> None:
        """Undo what trials have written to the caller's tensors."""
        executor = vars(self).get("_executor")
        if isinstance(executor, TritonExecutor) and executor.healthy():
            executor.restore()

    def release(self) -> None:
        """Restore the call's tensors, and let go of them and of every copy."""
        self.restore()
        self._launches.clear()
        self._was_released = True
        if isinstance(executor := vars(self).pop("_executor", None), IsolatedExecutor):
            executor.close()

    def close(self) -> None:
        self._builder.close()
        self.release()

    @cached_property
    def _executor(self) -> TritonExecutor | IsolatedExecutor:
        planner, options = self._planner(), self._options
        if options.isolate:
            return IsolatedExecutor(planner.call, self._checks, self._workers(), options.timeout)
        return TritonExecutor(planner.call, planner.snapshot, self._checks())

    def _checks(self) -> Checks:
        planner, options, expected = self._planner(), self._options, None
        if options.reference:
            expected = expected_outputs(options.reference, planner.call, planner.snapshot)
            binding = positional_binding(options.reference, planner.call)
            if binding and binding not in self.notes:
                self.notes.append(binding)
        return Checks(TensorTolerance(options.rtol, options.atol), expected)

    def _launch(self, index: int) -> Launch:
        planner = self._planner()
        if index not in self._launches:
            self._launches[index] = planner.plan(self._configs[index], self._options.isolate)
        return self._launches[index]

    def _start_build(self, index: int) -> tuple[_Candidate, Future[BuildTime]]:
        candidate = _Candidate(index, self.space[index])
        try:
            return candidate, self._builder.submit(self._planner().call, self._launch(index))
        except Failure as failure:
            failed: Future[BuildTime] = Future()
            failed.set_exception(failure)
            return candidate, failed

    def _load_all(self, indices: Sequence[int]) -> tuple[list[_Candidate], list[Measurement]]:
        """The candidates that are ready to launch, and the failures. Some are from the journal."""
        ready = [self._passed[index] for index in indices if index in self._passed]
        failed = []
        for candidate, build in [self._start_build(i) for i in indices if i not in self._passed]:
            try:
                build.result()
                self._verify(candidate)
                ready.append(candidate)
            except Failure as failure:
                failed.append(self._failed(candidate, failure))
        return ready, failed

    def _check_again(self, index: int) -> Measurement | None:
        if not (candidate := self._passed.get(index)):
            return next(iter(self._load_all([index])[1]), None)
        try:
            self._verify(candidate)
        except Failure as failure:
            return self._failed(candidate, failure)
        return None

    def _measure(self, candidate: _Candidate) -> Measurement:
        self._ready(candidate)
        with candidate.phase("verify"):
            self._verify(candidate)
        with candidate.phase("timing"):
            if self._best_ms == math.inf:
                self._warm_up(candidate)
            sample = partial(self._sample, candidate)
            samples = timing.take_samples(sample, candidate.launch_ms, self._best_ms, SETTINGS)
        measurement = _summarise(candidate, samples)
        if not candidate.speculative:
            self._best_ms = min(self._best_ms, measurement.cost)
        return measurement

    def _verify(self, candidate: _Candidate) -> None:
        executor = self._ready(candidate)
        candidate.launch_ms = executor.verify(candidate.index)
        if self._options.reference:
            executor.try_poisoned(candidate.index)

    def _sample(self, candidate: _Candidate, count: int) -> list[float]:
        return self._ready(candidate).sample(candidate.index, count)

    def _warm_up(self, candidate: _Candidate) -> None:
        if self._planner().call.device.kind == "gpu":
            deadline = time.monotonic() + _WARM_SECONDS - candidate.launch_ms / 1000
            while time.monotonic() < deadline:
                self._sample(candidate, min(8, timing.burst_size(candidate.launch_ms)))

    def _ready(self, candidate: _Candidate) -> TritonExecutor | IsolatedExecutor:
        """The executor, with this candidate loaded. A new one first repeats the vote."""
        self._planner()  # which tells a workload whose tensors are in use
        executor = self._executor
        while (isinstance(executor, IsolatedExecutor) and executor.start()) or self._was_released:
            self._was_released = False
            self._prepared.clear()
            if self._voters is not None:
                self._hold_vote(self._voters)
        if candidate.index not in self._prepared:
            candidate.metrics = executor.prepare(candidate.index, self._launch(candidate.index))
            self._prepared.add(candidate.index)
        return executor

    def _first_vote(self, ranked: Sequence[int]) -> None:
        """Without a reference, compare all of a list, or the start of a search.

        Those from the journal take part whatever their speed, since wrong ones are often fastest.
        """
        if not self._options.reference:
            indices = list(dict.fromkeys([*self._journaled, *self._passed, *ranked]))
            count = None if self._options.exhaustive else _SEARCH_VOTERS
            self._hold_vote(self._load_all(indices[:count])[0])

    def _hold_vote(self, voters: list[_Candidate]) -> None:
        """Compare these candidates' outputs. Later ones must match the majority's."""
        self._voters = None
        for voter in voters:
            try:
                self._ready(voter).vote(voter.index, first=voter is voters[0])
            except Failure as failure:
                self._outliers[voter.index] = self._failed(voter, failure)
                self._hold_vote([each for each in voters if each is not voter])
                return
        if not voters:
            return
        self._voters, verdict = voters, self._executor.decide()
        for voter in voters:
            if message := verdict.outliers.get(voter.index):
                self._outliers[voter.index] = voter.failed(Failure(Status.WRONG_RESULT, message))
                self._best_ms = math.inf  # which may have been this outlier's
        if self.disagreement or not (verdict.varying or verdict.outliers):
            return
        if verdict.varying:
            self.disagreement = f"the values of {', '.join(verdict.varying)} {_UNCHECKED}"
        else:
            first = next(self._outliers[index] for index in verdict.outliers)
            self.disagreement = (
                f"{len(verdict.outliers)} of {len(voters)} configurations cannot win, since their "
                f"outputs differ from the others', such as {describe_config(first.config)}: "
                f"{first.message}"
            )
        self.notes.append(self.disagreement[0].upper() + self.disagreement[1:] + ".")

    def _failed(self, candidate: _Candidate, failure: Failure) -> Measurement:
        if isinstance(failure, BuildFailure):
            candidate.spent_ms["compile"] = failure.spent.claim_ms()
        executor = vars(self).get("_executor")
        if isinstance(executor, TritonExecutor) and not executor.healthy():
            raise TuningError(
                f"{self.name}: {describe_config(candidate.config)} left the GPU's context "
                f"unusable; with isolate=True it would cost only itself. {failure.message}"
            )
        return candidate.failed(failure)


def _summarise(candidate: _Candidate, samples: Sequence[float]) -> Measurement:
    # An empty grid takes no time, and a cost must be above zero.
    times = tuple(max(sample, 1e-6) for sample in samples)
    time_ms = statistics.median(times)
    return candidate.to_measurement(
        Status.OK, candidate.metrics, time_ms=time_ms, cost=time_ms, samples=times
    )
