"""A backend that replays a recording, with no device."""

import heapq
import time
from collections.abc import Mapping
from dataclasses import replace

from tunefork.tuner.backends.backend import InProcessBackend
from tunefork.tuner.digest import digest
from tunefork.tuner.results.measurement import Measurement
from tunefork.tuner.results.recording import Recording
from tunefork.tuner.results.result import Result


class ReplayBackend(InProcessBackend):
    """Returns recorded measurements, and adds their recorded time to `simulated_seconds`."""

    device_count = 0

    def __init__(
        self,
        recording: Recording,
        source: Result | None = None,
        *,
        compilers: int | None = None,
        real_time: bool = True,
    ) -> None:
        """`source` is the result that was recorded, whose description the replay takes over.

        With `compilers`, so many builds overlap each other and the device, which runs one
        configuration at a time. With `real_time`, builds also advance while the caller computes.
        """
        super().__init__(recording.name, recording.device, recording.space)
        self._recording, self._source = recording, source
        self.concurrency = compilers or 1
        self._started = time.perf_counter() if real_time else None
        self._compilers_free_at = [0.0] * min(compilers or 0, len(recording.space))
        self._device_free_at = 0.0
        self._built_at: list[tuple[float, int]] = []
        """A heap of the submitted configurations, by the time at which their builds end."""
        self.metric_names = next((list(m.metrics) for m in recording.measurements if m.ok), [])

    def describe(self) -> Result:
        result = Result(self.name, self.space, [], self.device)
        if (source := self._source) is None:
            return result
        inherited = "verified", "details", "objective", "size"
        return replace(result, **{name: getattr(source, name) for name in inherited})

    @property
    def conditions(self) -> Mapping[str, str]:
        return {"device": f"a recording of {self.device}"}

    def fingerprint(self, index: int) -> str:
        return digest(self._recording.measurement(index))

    def clock(self) -> float:
        """Seconds since the start: the simulated ones and, with `real_time`, the real ones."""
        real = 0.0 if self._started is None else time.perf_counter() - self._started
        return real + self.simulated_seconds

    def submit(self, index: int, speculative: bool = False) -> None:
        if not self._compilers_free_at:
            self._submitted.append(index)
            return
        start = max(self.clock(), self._compilers_free_at[0])
        built = start + self._recording.compile_seconds.item(index)
        heapq.heapreplace(self._compilers_free_at, built)
        heapq.heappush(self._built_at, (built, index))

    def collect(self, timeout: float | None) -> tuple[int, Measurement] | None:
        if not self._compilers_free_at:
            return super().collect(timeout)
        built, index = self._built_at[0]
        running = self._recording.seconds.item(index) - self._recording.compile_seconds.item(index)
        finished = max(built, self._device_free_at) + running
        wait = max(0.0, finished - self.clock())
        if timeout is not None and wait > timeout:
            self.simulated_seconds += timeout
            return None
        heapq.heappop(self._built_at)
        self._device_free_at = finished
        self.simulated_seconds += wait
        return index, self._recording.measurement(index)

    def measure(self, index: int) -> Measurement:
        self.simulated_seconds += self._recording.seconds.item(index)
        return self._recording.measurement(index)
