"""The limits of a search, and its default batch size."""

import math
from dataclasses import dataclass
from numbers import Real

from tunefork.tuner.errors import InputError, require_count, require_positive

DEFAULT_COUNT = 200
_MAX_COUNT = 20_000_000
"""Stands for "no limit" in a space that is too large to list."""


@dataclass(frozen=True)
class Budget:
    """A count of configurations, a fraction of the space, or seconds: whichever ends first."""

    count: int | None = None
    fraction: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        require_count("budget", self.count, minimum=0)
        require_positive("seconds", self.seconds)
        fraction: object = self.fraction
        if fraction is not None and not (isinstance(fraction, Real) and 0 < float(fraction) <= 1):
            raise InputError(
                f"fraction is a share of the space and must be in (0, 1], not {fraction!r}"
            )

    @property
    def unset(self) -> bool:
        return self.count is None and self.fraction is None and self.seconds is None

    def configurations(self, space_size: int, default: int = DEFAULT_COUNT) -> int:
        """How many distinct configurations this allows; `default` if nothing was set."""
        limits = [min(space_size, _MAX_COUNT)]
        if self.unset:
            limits.append(default)
        if self.count is not None:
            limits.append(int(self.count))
        if self.fraction is not None:
            limits.append(max(1, math.floor(self.fraction * space_size + 0.5)))
        return min(limits)


def default_batch(concurrency: int, planned: int, any_order: bool = False) -> int:
    """How many proposals to keep in flight for a backend that works on `concurrency` at once.

    If results reach the searcher in proposal order, one slow build delays the later ones, and a
    large batch keeps the other compilers busy meanwhile. But the searcher then proposes without
    the latest results, which hurts a short search most. In `any_order`, a few more than the
    compilers are enough: those that are on the device, or wait for the searcher.
    """
    if concurrency == 1:
        return 1
    short, long = min(planned // 4, 2 * concurrency), min(planned // 10, 4 * concurrency)
    batch = max(1, short, long)
    return min(batch, math.ceil(1.2 * concurrency)) if any_order else batch
