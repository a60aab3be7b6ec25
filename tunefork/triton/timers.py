"""Timing launches: with events on a GPU, by the clock in the interpreter, or by the user's code."""

import ctypes
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np
from triton.runtime.driver import driver

from tunefork.tuner.runtimes.device import Device

Action = Callable[[], object]
QUANTILES = 0.5, 0.2, 0.8
"""What Triton's autotuner asks of `do_bench`."""

_MAX_FLUSHES = 16
_CU_LIMIT_STACK_SIZE = 0
_FLUSH_BUFFERS: WeakValueDictionary[int, Any] = WeakValueDictionary()
"""By device. The timers of a workload's sizes share one, since it takes 256 MB."""


class Timer(Protocol):
    def time(self, launch: Action, count: int, before: Action, after: Action) -> list[float]:
        """The milliseconds of `count` launches. `before` and `after` surround each, untimed."""

    def synchronize(self) -> None: ...


def timer_for(device: Device) -> Timer:
    return _EventTimer() if device.kind == "gpu" else _ClockTimer()


class _ClockTimer:
    def time(self, launch: Action, count: int, before: Action, after: Action) -> list[float]:
        times = []
        for _ in range(count):
            before()
            started = time.perf_counter()
            launch()
            times.append((time.perf_counter() - started) * 1000)
            after()
        return times

    def synchronize(self) -> None: ...


class _EventTimer:
    """Flushes the L2 cache before each launch, as Triton's `do_bench` does.

    The flush also keeps the device busy while Python queues the launch. If Python was too slow, as
    when a compiling thread held the GIL, the time would include the wait. That launch is repeated
    behind more flushes.
    """

    def __init__(self) -> None:
        self._device = driver.active.get_device_interface()
        index = driver.active.get_current_device()
        if (buffer := _FLUSH_BUFFERS.get(index)) is None:
            buffer = _FLUSH_BUFFERS[index] = driver.active.get_empty_cache_for_benchmark()
        self._buffer = buffer
        driver.active.clear_cache(self._buffer)

    def time(self, launch: Action, count: int, before: Action, after: Action) -> list[float]:
        on_time: list[Any] = []
        late: list[Any] = []
        flushes = 2
        # A hook that waits for the device makes every launch late.
        while len(on_time) < count and len(late) < count + 4:
            start, end = (self._device.Event(enable_timing=True) for _ in range(2))
            before()
            for _ in range(flushes):
                driver.active.clear_cache(self._buffer)
            start.record()
            launch()
            end.record()
            if start.query():
                late.append((start, end))
                flushes = min(2 * flushes, _MAX_FLUSHES)
            else:
                on_time.append((start, end))
                flushes = max(1, flushes - 1)
            after()
        self.synchronize()
        times = [start.elapsed_time(end) for start, end in on_time]
        return (times + sorted(start.elapsed_time(end) for start, end in late))[:count]

    def synchronize(self) -> None:
        self._device.synchronize()


def quantiles_of(samples: Sequence[float]) -> list[float]:
    return [statistics.median(samples), *np.quantile(samples, QUANTILES[1:]).tolist()]


def first_quantile(returned: Any) -> float:
    """The median, from what a `do_bench` returned."""
    milliseconds = float(returned[0] if isinstance(returned, Sequence) else returned)
    if not 0 <= milliseconds < math.inf:
        raise ValueError(f"do_bench returned {milliseconds}")
    return milliseconds


@contextmanager
def as_default_benchmarker(
    device: Device, launch: Action, sample: Callable[[], list[float]]
) -> Iterator[list[float]]:
    """Let `sample` time `launch` for a `do_bench` that only wraps Triton's default benchmarker.

    That one takes 125 ms for each configuration. Gives the list that receives the samples.
    """
    samples: list[float] = []
    if device.kind != "gpu":
        yield samples
        return
    default = driver.active.get_benchmarker()

    def benchmarker(function: Action, *args: Any, quantiles: Any = None, **kwargs: Any) -> Any:
        if function is not launch or args or kwargs or tuple(quantiles or ()) != QUANTILES:
            return default(function, *args, quantiles=quantiles, **kwargs)
        samples[:] = sample()
        return quantiles_of(samples)

    driver.active.get_benchmarker = lambda: benchmarker
    try:
        yield samples
    finally:
        del driver.active.get_benchmarker


@contextmanager
def stack_limit_kept(device: Device) -> Iterator[None]:
    """Give back the stack that CUDA grows for a candidate that spills, which can be gigabytes."""
    before, after, cuda = ctypes.c_size_t(), ctypes.c_size_t(), None
    with suppress(OSError):
        cuda = ctypes.CDLL("libcuda.so.1") if device.kind == "gpu" else None
    known = cuda and not cuda.cuCtxGetLimit(ctypes.byref(before), _CU_LIMIT_STACK_SIZE)
    try:
        yield
    finally:
        if cuda and known:
            cuda.cuCtxGetLimit(ctypes.byref(after), _CU_LIMIT_STACK_SIZE)
            if after.value > before.value:
                cuda.cuCtxSetLimit(_CU_LIMIT_STACK_SIZE, before)
