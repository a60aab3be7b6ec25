"""Where a run's time went."""

from collections.abc import Collection
from dataclasses import astuple, dataclass
from typing import Self

from tunefork.tuner.measurement import Measurement


@dataclass(frozen=True)
class TimeSpent:
    """Seconds by activity. What was recalled from a journal or an earlier result took none.

    A device is always verifying, timing or waiting, so those three add up to the run's seconds,
    for each device. Compiling and searching go on beside them.
    """

    compiling: float = 0.0
    """Summed over the compilers."""
    verifying: float = 0.0
    """Loading each binary, launching it once, and checking the buffers."""
    timing: float = 0.0
    """Warming up, the timed launches, and the final."""
    searching: float = 0.0
    """In the searcher and the model."""
    waiting: float = 0.0
    """The device had nothing to do, as while the workers start."""

    @classmethod
    def on_devices(
        cls, new: Collection[Measurement], searching: float, final: float, device_seconds: float
    ) -> Self:
        """`device_seconds` is the run's length times the number of devices."""
        compiling = sum(m.compile_ms for m in new) / 1000
        verifying = sum(m.verify_ms for m in new) / 1000
        timing = sum(m.run_ms - m.verify_ms for m in new) / 1000 + final
        waiting = max(0.0, device_seconds - verifying - timing)
        exact = cls(compiling, verifying, timing, searching, waiting)
        return cls(*(round(seconds, 3) for seconds in astuple(exact)))

    def __str__(self) -> str:
        noticeable = {name: seconds for name, seconds in vars(self).items() if seconds >= 0.05}
        return ", ".join(f"{name} {seconds:,.1f} s" for name, seconds in noticeable.items())
