"""Observers: readings other than time, taken in the worker while a configuration runs."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache

from tunefork.tuner.errors import TuningError, describe_exception
from tunefork.tuner.problem.metrics import as_metrics
from tunefork.tuner.results.measurement import TIME, Status
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.runtime import DriverError
from tunefork.tuner.workers.executor import Executor
from tunefork.tuner.workers.process import Failure
from tunefork.tuner.workers.user_code import UserCode


class Observer:
    """The base class for taking readings, such as energy, while a configuration runs.

    Subclass it, override `stop`, and pass an instance in `tune(observers=[...])`. A copy is sent to
    the worker process, where `open`, `start` and `stop` are called. Once a configuration has been
    verified and timed, it is launched repeatedly between `start` and `stop`. An exception in any
    method ends the run.

    Attributes:
        seconds: The minimum duration of a reading during the search.
        final_seconds: The minimum duration of a reading when the finalists are re-timed. Raise it
            if longer readings are more precise.

    Examples:
        >>> from tunefork import Observer
        >>> class Jitter(Observer):
        ...     seconds = 0.05
        ...
        ...     def stop(self, times_ms):
        ...         return {"jitter_ms": max(times_ms) - min(times_ms)}
        >>> Jitter().stop([1.0, 1.5])
        {'jitter_ms': 0.5}
    """

    seconds: float = 0.0
    final_seconds: float = 0.0

    def check(self, device: Device) -> None:
        """Raise if this device cannot be observed. It is called before anything is compiled."""

    def open(self, device: Device) -> None:
        """Acquire what cannot be pickled. It is called once in each new worker."""

    def start(self) -> None:
        """Begin a reading. The device is idle."""

    def stop(self, times_ms: Sequence[float]) -> Mapping[str, float]:
        """End the reading, and return its metrics by name.

        Args:
            times_ms: The time of each launch since `start`, in milliseconds.
        """
        raise NotImplementedError("an Observer must override stop")


def observe(
    executor: Executor,
    key: int,
    code: UserCode[Sequence[Observer]],
    device: Device,
    *,
    burst: int,
    cold_cache: bool,
    final: bool,
) -> dict[str, float]:
    """In the worker: launch a prepared configuration in bursts, and return the readings."""
    observers = _opened(code, device)
    seconds = max(max(o.seconds, o.final_seconds * final) for o in observers)
    for observer in observers:
        with _errors_of(observer):
            observer.start()
    times_ms: list[float] = []
    deadline = time.monotonic() + seconds
    try:
        while not times_ms or time.monotonic() < deadline:
            times_ms += executor.sample(key, burst, cold_cache)[TIME]
    except DriverError as error:  # the observers are left running, so the process must go
        raise Failure(Status.CRASH, str(error)) from None
    readings: dict[str, float] = {}
    for observer in reversed(observers):
        with _errors_of(observer):
            readings |= as_metrics(observer.stop(times_ms), taken=readings)
    return readings


def check_observers(observers: Sequence[Observer], device: Device) -> None:
    for observer in observers:
        with _errors_of(observer):
            observer.check(device)


def open_observers(_: Executor, code: UserCode[Sequence[Observer]], device: Device) -> float:
    """In the worker: open them, unless that is done. Returns the seconds of the longest reading."""
    return max(max(o.seconds, o.final_seconds) for o in _opened(code, device))


@cache
def _opened(code: UserCode[Sequence[Observer]], device: Device) -> Sequence[Observer]:
    observers = code.load()
    for observer in observers:
        with _errors_of(observer):
            observer.open(device)
    return observers


@contextmanager
def _errors_of(observer: Observer) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, TuningError) else describe_exception(error)
        kind = type(error) if isinstance(error, TuningError) else TuningError
        raise kind(f"the observer {type(observer).__name__} failed: {cause}") from error
