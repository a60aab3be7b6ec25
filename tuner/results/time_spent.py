"""A breakdown of a run's wall time by phase."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from tunefork.tuner.results.measurement import Measurement

Activity = Literal["compiling", "verifying", "timing", "searching", "waiting"]


@dataclass(frozen=True)
class TimeSpent:
    """The seconds that a run spent on each activity, as `Result.time_spent` holds them.

    A device is always verifying, timing or waiting, so those three add up to the run's duration
    times the number of devices. Compiling and searching run concurrently with them. Measurements
    that are reused from a journal or an earlier result count as 0.

    Attributes:
        compiling: The time spent compiling, summed over the compiler processes.
        verifying: The time spent loading each binary, launching it once and checking the buffers,
            including on the `validate_on` problems.
        timing: The time spent warming up, timing and re-timing, or calling a `Function`.
        searching: The time spent in the searcher and the model.
        waiting: The time for which the device was idle, for example while the workers start.
    """

    compiling: float = 0.0
    verifying: float = 0.0
    timing: float = 0.0
    searching: float = 0.0
    waiting: float = 0.0

    def __str__(self) -> str:
        noticeable = {name: seconds for name, seconds in vars(self).items() if seconds >= 0.05}
        return ", ".join(f"{name} {seconds:,.1f} s" for name, seconds in noticeable.items())


class PhaseTimer:
    """Accumulates the seconds that a run spends in each phase."""

    def __init__(self) -> None:
        self.seconds: dict[Activity, float] = defaultdict(float)

    def add(self, measurement: Measurement) -> None:
        self.seconds["compiling"] += measurement.compile_ms / 1000
        self.seconds["verifying"] += measurement.verify_ms / 1000
        self.seconds["timing"] += (measurement.run_ms - measurement.verify_ms) / 1000

    @contextmanager
    def phase(self, activity: Activity) -> Iterator[None]:
        """Add the wall time of the block to `activity`."""
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[activity] += time.perf_counter() - started

    def total(self, device_seconds: float) -> TimeSpent:
        """`device_seconds` is the run's length times the number of devices."""
        busy = self.seconds["verifying"] + self.seconds["timing"]
        self.seconds["waiting"] = max(0.0, device_seconds - busy)
        return TimeSpent(**{name: round(seconds, 3) for name, seconds in self.seconds.items()})
