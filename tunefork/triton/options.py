"""The arguments that tunefork's `autotune` adds to Triton's."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from tunefork.strategy import Strategy
from tunefork.tuner.errors import InputError, require_count, require_positive
from tunefork.tuner.search.budget import Budget
from tunefork.tuner.space.space import Space


@dataclass(frozen=True)
class Options:
    """See `autotune`. The defaults are those of a kernel that is tuned through `install`."""

    space: Space | None = None
    searcher: Any = None
    budget: int | None = None
    seconds: float | None = None
    seed: int = 0
    reference: Callable[..., Any] | None = None
    rtol: float | None = None
    atol: float | None = None
    isolate: bool = False
    timeout: float | None = None
    persist: bool = True
    dispatch: bool | None = None
    isolate_dispatch: bool = False
    """Whether the check of a dispatched key is isolated too."""

    def __post_init__(self) -> None:
        if not isinstance(self.space, Space | None):
            raise InputError(f"space must be a tunefork.Space, not {self.space!r:.60}")
        if self.reference is not None and not callable(self.reference):
            raise InputError("reference must be a function that returns the expected outputs")
        for name, value in ("rtol", self.rtol), ("atol", self.atol):
            if value is not None and not (isinstance(value, Real) and float(value) >= 0):
                raise InputError(f"{name} must be a number of at least 0, not {value!r}")
        require_dispatch_setting(self.dispatch)
        require_count("budget", self.budget)
        require_count("seed", self.seed, minimum=0, optional=False)
        require_positive("timeout", self.timeout)
        if self.timeout is not None and not self.isolate:
            raise InputError("timeout needs isolate=True: only a worker can end a kernel")
        Budget(self.budget, None, self.seconds)
        Strategy(self.searcher)

    @property
    def exhaustive(self) -> bool:
        """Whether this is a list, of which every configuration is measured."""
        return all(x is None for x in (self.space, self.searcher, self.budget, self.seconds))


def options_of(tuner: Any) -> Options:
    return getattr(tuner, "_tunefork_options", None) or Options()


def require_dispatch_setting(dispatch: object) -> None:
    if not isinstance(dispatch, bool | None):
        raise InputError(f"dispatch must be True, False or None, not {dispatch!r:.60}")
