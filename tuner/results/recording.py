"""A space whose every cost is known: what a replay, a comparison and a prior work from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tunefork.tuner.results.measurement import Measurement, Status
from tunefork.tuner.space.space import Space

STATUSES = tuple(Status)
"""The status for each code in `Recording.status_codes`."""


@dataclass(frozen=True, eq=False)
class Recording:
    """Recorded outcomes, as arrays with an element for each index of `space`."""

    name: str
    kernel: str
    """The name of the problem that was tuned; `name` may be a file's name or a user's label."""
    device: str
    space: Space
    costs: NDArray[np.float64]
    """Infinite for a failure."""
    status_codes: NDArray[np.uint8]
    seconds: NDArray[np.float64]
    """The wall time of each measurement: compiling, then checking and timing."""
    compile_seconds: NDArray[np.float64]
    """The part of `seconds` that was spent compiling."""
    measurements: Sequence[Measurement] = field(default=(), repr=False)
    """The full measurements, with their samples, metrics and messages; empty after `compact`."""

    @classmethod
    def of(cls, name: str, device: str, space: Space, measurements: Sequence[Measurement]) -> Self:
        """Make a recording from one measurement for each configuration, in the space's order."""
        codes = {status: code for code, status in enumerate(STATUSES)}
        compile_ms = np.array([m.compile_ms for m in measurements], np.float64)
        # A file that gives no run time is charged one launch.
        run_ms = np.array([m.run_ms or m.time_ms or 0.0 for m in measurements], np.float64)
        return cls(
            name=name,
            kernel=name,
            device=device,
            space=space,
            costs=np.array([m.cost for m in measurements]),
            status_codes=np.array([codes[m.status] for m in measurements], np.uint8),
            seconds=(compile_ms + run_ms) / 1000,
            compile_seconds=compile_ms / 1000,
            measurements=measurements,
        )

    def compact(self, name: str) -> Self:
        """A copy called `name` that has only the arrays, and so is cheap to send to a worker."""
        return replace(self, name=name, measurements=())

    def measurement(self, index: int) -> Measurement:
        """The full measurement, or after `compact` one with the status, cost and times."""
        if self.measurements:
            return self.measurements[index]
        config, status = self.space[index], STATUSES[self.status_codes.item(index)]
        compile_ms = 1000 * self.compile_seconds.item(index)
        run_ms = 1000 * self.seconds.item(index) - compile_ms
        if status is not Status.OK:
            return Measurement(config, status, compile_ms=compile_ms, run_ms=run_ms)
        cost = self.costs.item(index)
        return Measurement(config, status, cost, cost, compile_ms=compile_ms, run_ms=run_ms)

    @cached_property
    def digest(self) -> str:
        """A hash of the configurations and costs. A comparison derives its seeds from it."""
        # Single precision, so that a function's last bit on another machine changes no seed.
        with np.errstate(over="ignore"):
            content = self.space.codes.astype("<i4").tobytes() + self.costs.astype("<f4").tobytes()
        return hashlib.sha256(content).hexdigest()[:16]
