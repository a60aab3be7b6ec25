"""One record of the database."""

import math
from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec

from tunefork.database.conditions import Conditions
from tunefork.dispatch.rule import WHOLE, WRONG
from tunefork.tuner.expressions.formula import Config, Value
from tunefork.tuner.problem.source import define_line
from tunefork.tuner.runtimes.registry import language_of_platform

TRITON = "Triton"
"""The platform of the winners that `tunefork.triton` stores, and looks up by itself."""

_AwareDatetime = Annotated[datetime, msgspec.Meta(tz=True)]


class Build(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How one launch of a configuration is compiled and launched."""

    kernel: str
    defines: Config
    """The parameters and the problem's defines, evaluated."""
    options: tuple[str, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None


class RunnerUp(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Another configuration of a winner's run. At an untuned size it may be the better choice."""

    parameters: Config
    loss: Annotated[int, msgspec.Meta(ge=WRONG, le=WHOLE)]
    """As in `dispatch.rule`: below zero if it failed."""
    source: str = ""
    """Empty if it is the winner's."""
    builds: tuple[Build, ...] = ()


class Entry(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A winner or an override. An override has no time, and applies to every driver and size."""

    kernel: str
    source: str
    """A hash of the text that was compiled, and of the compiler's options."""
    precision: str
    device: str
    kind: str
    platform: str
    driver: str = ""
    size: dict[str, Value] = {}
    workload: str = ""
    """A hash of the other inputs that affect the time, such as shapes; empty if built in."""
    space: str = ""
    """For a user's problem, a hash of its space. Each space keeps its own winner."""
    cache: Literal["warm", "cold", ""] = ""
    conditions: Conditions = Conditions()
    """New in version 2, like `builds` and `runners_up`."""
    parameters: Config
    builds: tuple[Build, ...] = ()
    """For a user's problem, one for each launch; empty if they are not known."""
    runners_up: tuple[RunnerUp, ...] = ()
    time_ms: float | None = None
    stored_at: _AwareDatetime = msgspec.field(default_factory=lambda: datetime.now(UTC))

    def __post_init__(self) -> None:
        configs = self.parameters, *(other.parameters for other in self.runners_up)
        for name, value in dict.fromkeys(item for config in configs for item in config.items()):
            define_line(name, value)
        if self.time_ms is None:
            if self.driver or self.size or self.workload or self.space or self.cache:
                raise ValueError(
                    "a winner needs its time_ms, and an override has no size or driver"
                )
        elif not (0 < self.time_ms < math.inf and self.cache):
            raise ValueError("a winner needs a time above zero, and a cache that is warm or cold")

    @property
    def is_override(self) -> bool:
        return self.time_ms is None

    @property
    def place(self) -> tuple[object, ...]:
        """The precision, device, driver and size."""
        size = frozenset(self.size.items())
        return self.precision, self.device, self.platform, self.driver, size

    @property
    def timed_as(self) -> tuple[object, ...]:
        """Two winners' times can be compared only if this is equal."""
        return self.place, self.workload, self.cache, self.conditions

    @property
    def slot(self) -> tuple[object, ...]:
        """The key within one kernel, without the conditions."""
        return self.place, self.source, self.workload, self.space, self.cache

    @property
    def language(self) -> str:
        return "triton" if self.platform == TRITON else language_of_platform(self.platform)
