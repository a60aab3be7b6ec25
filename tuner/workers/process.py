"""The parent's handle on a worker process: typed calls, time limits and restarts."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import psutil

from tunefork.tuner.errors import DeviceError
from tunefork.tuner.results.measurement import Status
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.workers.executor import Executor
from tunefork.tuner.workers.machine_faults import Machine
from tunefork.tuner.workers.supervisor import Process, ProcessSupervisor, signal_group

P = ParamSpec("P")
T = TypeVar("T")

_POLL_SECONDS = 0.05
_START_SECONDS = 300
_MAX_MESSAGE = 2000
_MAX_GROWTH_BYTES = 256 << 20
_LOG_NUMBERS = count()
"""The workers of several devices may share a folder."""


class Reply(Enum):
    OK = auto()
    ERROR = auto()
    FATAL = auto()
    """An error after which the process is of no further use."""
    RAISED = auto()
    """A `Failure` or a `TuningError`, for the parent to raise."""
    MACHINE = auto()
    """The operating system refused a request, which no configuration is to blame for."""


class Failure(Exception):
    """The configuration that is being measured has failed."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)  # so that it can be pickled
        self.status = status
        self.message = message if len(message) <= _MAX_MESSAGE else message[:_MAX_MESSAGE] + "..."


class Cancelled(Exception):
    """The run no longer needs the result."""


class TimeLimit:
    """The time allowed for one kind of step: `fixed`, or adapting to the steps seen so far.

    It starts at `INITIAL_SECONDS`. It tightens as steps finish, but never below `floor`
    seconds or ten times the slowest of them.
    """

    INITIAL_SECONDS = 120.0

    def __init__(self, step: str, fixed: float | None = None, floor: float = 0.0) -> None:
        self.step = step
        self._fixed, self._floor = fixed, floor
        self._seen, self._slowest = 0, 0.0

    def seconds(self) -> float:
        adaptive = max(self._floor, 10 * self._slowest, self.INITIAL_SECONDS / (1 + self._seen))
        return self._fixed or adaptive

    def observe(self, seconds: float) -> None:
        self._seen += 1
        self._slowest = max(self._slowest, seconds)

    def snapshot(self, slack: float = 0.0) -> "TimeLimit":
        """The current limit, for steps whose durations should not adapt it."""
        return TimeLimit(self.step, fixed=self.seconds() + slack)


@dataclass
class WorkerSettings:
    """What the workers of one run have in common."""

    supervisor: ProcessSupervisor
    device: Device
    make_executor: Callable[[], Executor]
    """Is pickled, and called in the worker."""
    environment: Mapping[str, str]
    """Defaults for the workers' environment."""
    runtime: str = ""
    """The `module:attribute` of a runtime, which is imported before the executor is made."""
    cancel: threading.Event = field(default_factory=threading.Event)
    """While it is set, busy workers are killed and their calls raise `Cancelled`."""
    machine: Machine = field(init=False)

    def __post_init__(self) -> None:
        pocl_cache = {**self.environment, **os.environ}.get("POCL_CACHE_DIR")
        self.machine = Machine(self.device, self.supervisor.folder, pocl_cache)


class Worker:
    """A process that is started when needed, and replaced after a crash or a timeout.

    One thread at a time may use it; `pause` and `kill` may come from another.
    """

    def __init__(
        self,
        name: str,
        settings: WorkerSettings,
        warm_up_compiler: bool = False,
        opening: threading.Semaphore | None = None,
    ) -> None:
        """`opening` is held while the process opens the device, but not while it imports."""
        self._settings, self._warm_up_compiler = settings, warm_up_compiler
        self._opening = opening or nullcontext()
        self._data: object = None
        self._loaded: object = None
        self._log = settings.supervisor.folder / f"{name}-{next(_LOG_NUMBERS)}.log"
        self._process: Process | None = None
        self._connection: Connection[Any, Any]
        self._signal_lock = threading.Lock()
        self._paused = False
        self._baseline_bytes = 0
        self._tasks = 0
        self.free_device: Callable[[], bool] = lambda: False
        """Called if it cannot start. Returns whether another attempt is worthwhile."""

    @property
    def started(self) -> bool:
        return self._process is not None

    @contextmanager
    def using(self, data: object) -> Iterator[None]:
        """In this block, `start` also gives `data` to `Executor.load_data`, unless it has it."""
        earlier, self._data = self._data, data
        try:
            yield
        finally:
            self._data = earlier

    def start(self) -> None:
        limit = TimeLimit("starting", fixed=_START_SECONDS)
        if self._process:
            # If this fails, an earlier kernel may be to blame, so a new process tries too.
            with suppress(Failure):
                return self._load_data(limit)
            self.stop()
        if self._settings.cancel.is_set():
            raise Cancelled
        try:
            self._spawn()
            self._request(self._settings.runtime, limit)
            with self._opening:
                self._request(self._settings.make_executor, limit)
            self._load_data(limit)
            if self._warm_up_compiler:
                self.call(limit, Executor.warm_up_compiler)
        except Failure as failure:
            self.stop()
            if self.free_device():
                return self.start()
            raise self._machine_error("start a worker", failure.message) from None

    def begin_task(self) -> None:
        """Get ready for another configuration. Drivers leak, so a process that grew is replaced."""
        if self._tasks == 1:
            self._baseline_bytes = self._resident_bytes()
        grown = (
            self._tasks > 1 and self._resident_bytes() > self._baseline_bytes + _MAX_GROWTH_BYTES
        )
        if grown or (self._process and self._process.poll() is not None):
            self.stop()
        self.start()
        os.truncate(self._log, 0)
        self._tasks += 1

    @contextmanager
    def growing(self) -> Iterator[None]:
        """The memory that the process takes during this block is not counted as a leak."""
        before = self._resident_bytes()
        yield
        self._baseline_bytes += self._resident_bytes() - before

    def retry_in_fresh_worker(self, task: Callable[[], T]) -> T:
        """Run a task, and again in a new process if it crashes one that ran earlier kernels."""
        self.begin_task()
        fresh = self._tasks == 1
        try:
            return task()
        except Failure as failure:
            # SIGKILL comes from outside, so it says nothing about even a fresh worker's task.
            if failure.status != Status.CRASH or (fresh and "SIGKILL" not in failure.message):
                raise
        self.begin_task()
        return task()

    def call(
        self,
        limit: TimeLimit,
        method: Callable[Concatenate[Any, P], T],
        *arguments: P.args,
        **keywords: P.kwargs,
    ) -> T:
        """Call a method of the worker's executor. An error, crash or timeout is a `Failure`."""
        status = Status.COMPILE_ERROR if method.__name__ == "compile" else Status.LAUNCH_ERROR
        return cast(T, self._request((method.__name__, arguments, keywords), limit, status))

    def apply(
        self,
        limit: TimeLimit,
        function: Callable[Concatenate[Executor, P], T],
        *arguments: P.args,
        **keywords: P.kwargs,
    ) -> T:
        """Like `call`, for a module-level function whose first argument is the executor."""
        return cast(T, self._request((function, arguments, keywords), limit))

    def pause(self) -> None:
        """Suspend the process. Its time limit does not run meanwhile."""
        self._set_paused(True)

    def resume(self) -> None:
        self._set_paused(False)

    def _set_paused(self, paused: bool) -> None:
        with self._signal_lock:
            self._paused = paused
            if self._process:
                signal_group(self._process, signal.SIGSTOP if paused else signal.SIGCONT)

    def printed(self) -> str:
        """The end of what the process has printed during this task."""
        with self._log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - (1 << 16)))
            return log.read().decode(errors="replace")

    def kill(self) -> None:
        """Send SIGKILL without waiting, so that several workers can exit at once."""
        with self._signal_lock:
            if self._process:
                signal_group(self._process, signal.SIGKILL)

    def stop(self) -> None:
        """Kill the process, and wait until it has exited."""
        with self._signal_lock:
            process, self._process = self._process, None
        if process:
            self._settings.supervisor.stop(process)
            self._connection.close()

    def _spawn(self) -> None:
        supervisor, environment = self._settings.supervisor, self._settings.environment
        try:
            self._connection, child_end = Pipe()
            with child_end, self._signal_lock:
                self._process = supervisor.start(child_end.fileno(), self._log, environment)
                if self._paused:
                    signal_group(self._process, signal.SIGSTOP)
        except OSError as error:  # such as a limit on processes or on open files
            raise Failure(Status.CRASH, str(error)) from None
        self._tasks, self._loaded = 0, None

    def _load_data(self, limit: TimeLimit) -> None:
        if self._data is not None and self._data is not self._loaded:
            with self.growing():
                self.call(limit, Executor.load_data, self._data)
            self._loaded = self._data

    def _request(
        self, message: object, limit: TimeLimit, error_status: Status = Status.LAUNCH_ERROR
    ) -> Any:
        try:
            self._connection.send(message)
            self._await_reply(limit)
            reply, value = self._connection.recv()
        except (EOFError, OSError):
            raise Failure(Status.CRASH, self._describe_exit()) from None
        if reply is Reply.RAISED:
            if not isinstance(value, Failure) or value.status == Status.CRASH:
                self.stop()
            raise value
        if reply is Reply.MACHINE:
            self.stop()
            raise self._machine_error("measure", value)
        if reply is Reply.FATAL:
            self.stop()
            raise Failure(Status.CRASH, f"the device's context was lost: {value}")
        if reply is Reply.ERROR:
            raise Failure(error_status, value)
        return value

    def _machine_error(self, action: str, message: str) -> DeviceError:
        name, cause = self._settings.device.name, self._settings.machine.diagnose(message)
        return DeviceError(f"cannot {action} on {name}: {message}; {cause}")

    def _await_reply(self, limit: TimeLimit) -> None:
        allowed, waited, answered = limit.seconds(), 0.0, False
        while not answered:
            before = time.monotonic()
            answered = self._connection.poll(_POLL_SECONDS)
            if not self._paused:
                # Capped, so that a suspended laptop or Ctrl-Z does not cause a timeout.
                waited += min(time.monotonic() - before, 4 * _POLL_SECONDS)
            if self._settings.cancel.is_set() and not answered:
                self.stop()
                raise Cancelled
            if waited > allowed and not answered:
                self.stop()
                raise Failure(Status.TIMEOUT, f"{limit.step} took over {allowed:.3g} s")
        limit.observe(waited)

    def _describe_exit(self) -> str:
        process = self._process
        self.stop()
        if self._settings.cancel.is_set():
            raise Cancelled
        code = process.returncode if process else 0
        ending = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        last_lines = " ".join(self.printed().strip().splitlines()[-3:])[-500:]
        return f"the worker {ending}: {last_lines}".removesuffix(": ")

    def _resident_bytes(self) -> int:
        try:
            return psutil.Process(self._process.pid).memory_info().rss if self._process else 0
        except psutil.Error:
            return 0
