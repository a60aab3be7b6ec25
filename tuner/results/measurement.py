"""The outcome of measuring one configuration."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from numbers import Real

from tunefork.tuner.digest import Digestible
from tunefork.tuner.expressions.formula import Config

TIME = "time_ms"
"""The objective of a result whose costs are the kernel's times."""
COST = "cost"
"""The objective of a result whose costs came from a function or from another tuner's file."""


def describe_unusable_cost(cost: object) -> str | None:
    """The value as a message shows it, or None if it is a finite number."""
    try:
        return None if isinstance(cost, Real) and math.isfinite(cost) else f"{cost!r:.200}"
    except OverflowError:
        return "a value too large for a float"


class Status(StrEnum):
    """Whether a configuration is ok, or how it failed. A member equals its lower-case name."""

    OK = "ok"
    COMPILE_ERROR = "compile_error"
    LAUNCH_ERROR = "launch_error"
    WRONG_RESULT = "wrong_result"
    TIMEOUT = "timeout"
    CRASH = "crash"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, slots=True)
class Scores:
    """What objectives and bounds add to an ok measurement, beyond its cost."""

    costs: tuple[float, ...] = ()
    """The value of each objective, if there are several."""
    violation: float = 0.0
    own_cost: float | None = None
    """The cost that a function returned or a recording held, if it is not the time."""


@dataclass(frozen=True, slots=True)
class Measurement(Digestible):
    """The outcome of compiling, checking and timing one configuration.

    Attributes:
        config: The value of each parameter, by name.
        status: One of `"ok"`, `"compile_error"`, `"launch_error"`, `"wrong_result"`, `"timeout"`
            and `"crash"`.
        time_ms: The median of `samples`. It is None unless the status is ok.
        cost: The number that the search minimises. It is `time_ms` unless another objective was
            given, and infinite for a failure.
        samples: The time of each timed launch, in milliseconds.
        metrics: Other measured or derived numbers by name, such as `gflops` and `gbps`.
        message: The reason for a failure, such as the compiler's log.
        compile_ms: The wall time spent compiling, in milliseconds.
        run_ms: The wall time spent checking and timing, in milliseconds.
        verify_ms: The part of `run_ms` spent loading the binary and checking its outputs.
    """

    config: Config
    status: Status
    time_ms: float | None = None
    cost: float = math.inf
    samples: tuple[float, ...] = field(default=(), repr=False)
    metrics: dict[str, float] = field(default_factory=dict)
    message: str = ""
    compile_ms: float = field(default=0.0, repr=False)
    run_ms: float = field(default=0.0, repr=False)
    verify_ms: float = field(default=0.0, repr=False)
    scores: Scores | None = field(default=None, repr=False, kw_only=True)

    @property
    def ok(self) -> bool:
        """Whether the configuration compiled, ran and passed its checks."""
        return self.status == Status.OK

    @property
    def costs(self) -> tuple[float, ...]:
        """The value of each objective, in order. The first is `cost`."""
        return (self.scores and self.scores.costs) or (self.cost,)

    @property
    def violation(self) -> float:
        """The distance outside the run's `bounds`, relative to their limits; 0 if it meets them."""
        return self.scores.violation if self.scores else 0.0

    def digest_text(self) -> str:
        return (
            f"Measurement(config={self.config!r}, status={str(self.status)!r}, "
            f"time_ms={self.time_ms!r}, cost={self.cost!r}, metrics={self.metrics!r}, "
            f"message={self.message!r})"
        )
