"""Launching, checking and timing candidates, in the caller's process or in the runner."""

import statistics
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from tunefork.triton import timers
from tunefork.triton.call import Call, Launch
from tunefork.triton.compiler import error_text
from tunefork.triton.majority_check import Consensus, Verdict
from tunefork.triton.reference import ReferenceCheck
from tunefork.triton.snapshot import Snapshot
from tunefork.triton.tolerance import TF32_RTOL, TensorTolerance, least_rtol
from tunefork.tuner.errors import InputError
from tunefork.tuner.results.measurement import Status
from tunefork.tuner.workers.process import Failure


@dataclass(frozen=True)
class Checks:
    """What outputs are held to."""

    tolerance: TensorTolerance
    expected: Mapping[str, Any] | None
    """The reference's values. Without them, candidates are compared with each other."""


class TritonExecutor:
    """Runs candidates on the tensors of one call. A candidate that fails raises a `Failure`.

    Every launch starts from the tensors as the snapshot has them.
    """

    def __init__(
        self,
        call: Call,
        snapshot: Snapshot,
        checks: Checks,
        overrun: Callable[[], str | None] = lambda: None,
    ) -> None:
        """`overrun` describes any write outside the tensors."""
        self._call, self._snapshot, self._overrun = call, snapshot, overrun
        self._timer = timers.timer_for(call.device)
        tensors = call.tensors()
        precision = least_rtol(tensor.dtype for tensor in tensors.values())
        self._tolerance = replace(checks.tolerance, least_rtol=precision)
        self._reference = checks.expected and ReferenceCheck(checks.expected, call, snapshot)
        self._consensus = Consensus(tensors, snapshot)
        self._outputs_are_write_only = False
        self._launches: dict[int, Launch] = {}
        self._users_times: dict[int, float] = {}
        snapshot.scan()  # loads PyTorch's kernels while the first builds are running

    def prepare(self, key: int, launch: Launch) -> dict[str, float]:
        """Load a configuration under `key`, and return what the compiler reports about it."""
        self._launches[key] = launch
        if self._call.device.kind != "gpu":
            return {}
        with self._failures():
            if launch.pre_hook:  # which may set a descriptor's block shape, a part of the type
                launch.pre_hook(self._call.hook_arguments(launch.meta, launch.grid))
            if (built := self._call.run(launch, warmup=True)) is None:
                return {}
            built._init_handles()  # raises if it does not fit the device
        if "tf32" in built.asm.get("ttir", "") and self._tolerance.least_rtol < TF32_RTOL:
            self._tolerance = replace(self._tolerance, least_rtol=TF32_RTOL)
        return {"registers": built.n_regs, "shared_bytes": built.metadata.shared}

    def verify(self, key: int) -> float:
        """Launch once and check the outputs. Returns the milliseconds taken, roughly."""
        milliseconds, problem = self._launch_once(key, self._problem, self._outputs_are_write_only)
        if problem:
            raise Failure(Status.WRONG_RESULT, problem)
        return milliseconds

    def try_poisoned(self, key: int) -> None:
        """Once a verified candidate is right on outputs that hold NaN, all others must be too."""
        if not self._outputs_are_write_only:
            self._outputs_are_write_only = not self._launch_once(key, self._problem, True)[1]

    def vote(self, key: int, first: bool) -> None:
        """Launch once, and count the outputs towards the consensus. `first` starts a new vote."""
        if first:
            self._consensus = Consensus(self._call.tensors(), self._snapshot)
        self._launch_once(key, lambda: self._consensus.add(key, self._tolerance))

    def decide(self) -> Verdict:
        """End the vote. From now on, `verify` holds outputs to the majority's."""
        return self._consensus.decide()

    def sample(self, key: int, count: int) -> list[float]:
        """The times of `count` launches. The user's own benchmark is run only once."""
        launch = self._launches[key]
        if key in self._users_times:
            return [self._users_times[key]] * count
        with self._failures():
            steps = _Steps(self._call, launch, self._snapshot.restore)
            sample = partial(self._timer.time, steps.launch, count, steps.before, steps.after)
            restore = self._snapshot.restore if self._call.always_restore else lambda: None
            whole, do_bench = _Steps(self._call, launch, restore).whole, self._call.do_bench
            bound = do_bench and partial(do_bench, whole, quantiles=timers.QUANTILES)
            if not (bench := launch.bench or bound):
                return sample()
            self._snapshot.restore()
            with timers.as_default_benchmarker(self._call.device, whole, sample) as samples:
                milliseconds = timers.first_quantile(bench())
        if samples and milliseconds == statistics.median(samples):
            return samples
        self._users_times[key] = milliseconds
        return [milliseconds] * count

    def restore(self) -> None:
        """Leave the tensors as they were at first."""
        self._snapshot.reset()

    def healthy(self) -> bool:
        """Whether the device's context still works after an error."""
        try:
            self._timer.synchronize()
        except RuntimeError:
            return False
        return True

    def _launch_once(
        self, key: int, inspect: Callable[[], str | None], poisoned: bool = False
    ) -> tuple[float, str | None]:
        with self._failures():
            self._snapshot.reset()
            if poisoned and self._reference:
                self._reference.poison()
            steps = _Steps(self._call, self._launches[key], lambda: None)
            steps.before()
            self._timer.synchronize()
            started = time.perf_counter()
            steps.launch()
            self._timer.synchronize()
            milliseconds = (time.perf_counter() - started) * 1000
            try:  # before the user's post_hook, which may put the outputs back
                self._snapshot.scan()
                return milliseconds, self._overrun() or inspect()
            finally:
                steps.after()

    def _problem(self) -> str | None:
        return (self._reference or self._consensus).problem(self._tolerance)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            with torch.no_grad():
                yield
        except InputError:
            raise
        except Exception as error:
            raise Failure(self._status_of(error), error_text(error)) from error

    def _status_of(self, error: BaseException) -> Status:
        if not self.healthy():
            return Status.CRASH
        while error.__cause__:
            error = error.__cause__
        # The interpreter meets a static assertion only when it runs the kernel.
        frames = traceback.walk_tb(error.__traceback__)
        static = any(frame.f_code.co_name.endswith("static_assert") for frame, _ in frames)
        return Status.COMPILE_ERROR if static else Status.LAUNCH_ERROR


class _Steps:
    """One launch with its hooks. A configuration's own hook is a part of its cost."""

    def __init__(self, call: Call, launch: Launch, restore: Callable[[], None]) -> None:
        self._call, self._launch, self._restore = call, launch, restore
        self._arguments = call.hook_arguments(launch.meta, launch.grid)

    def before(self) -> None:
        self._restore()
        if self._call.pre_hook:
            self._call.pre_hook(self._arguments)

    def launch(self) -> None:
        try:
            if self._launch.pre_hook:
                self._launch.pre_hook(self._arguments)
            self._call.run(self._launch)
        except Exception as error:
            self.after(error)
            raise

    def after(self, error: Exception | None = None) -> None:
        if self._call.post_hook:
            self._call.post_hook(self._arguments, exception=error)

    def whole(self) -> None:
        self.before()
        self.launch()
        self.after()
