"""The settings that all runs of a comparison share, and each run's seed."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real

from tunefork.comparison.methodology import START, Methodology
from tunefork.tuner.errors import InputError, require_count
from tunefork.tuner.results.recording import Recording
from tunefork.tuner.search.budget import DEFAULT_COUNT, Budget, default_batch

DEFAULT_BUDGET = Budget(100)
DEFAULT_REPEATS = 20
_ROUND_COUNTS = (1, 2, 5, 10, 25, 50, 100, 200, 500, 1000, 2000, 5000, 10_000)


class _Default(int):
    """A default value that can be told from the same number when a caller gives it."""


DEFAULT_BATCH: int = _Default(1)


@dataclass(frozen=True)
class Settings:
    """The conditions of every run. Saved under the key `plan`."""

    budget: Budget
    repeats: int = DEFAULT_REPEATS
    seed: int = 0
    batch: int = 1
    noise: float = 0.0
    """The sigma of the log-normal factor on each cost that searchers receive."""
    compilers: int | None = None
    """How many builds are simulated in parallel; None for no overlap at all."""
    overhead: bool = True
    """Whether the searcher's own time counts as simulated time."""
    cutoff: float | None = None
    """The methodology's cut-off, which then sets each target's budget in place of `budget`."""
    any_order_batch: int | None = None
    """With `compilers` and the default batch, that of searchers that take results in any order."""

    def __post_init__(self) -> None:
        require_count("compilers", self.compilers)
        require_count("any_order_batch", self.any_order_batch)
        cutoff: object = self.cutoff
        if cutoff is None:
            if self.budget.unset:
                raise InputError("a comparison needs a budget")
        elif not (isinstance(cutoff, Real) and START < float(cutoff) <= 1):
            raise InputError(f"the methodology's cut-off is a share such as 0.95, not {cutoff!r}")
        elif not self.budget.unset:
            raise InputError(
                "the methodology sets each target's budget: give no budget, fraction or seconds"
            )
        elif self.compilers:
            raise InputError("the methodology's baseline builds serially: give no compilers")
        require_count("budget", self.budget.count)
        for name, minimum in ("repeats", 1), ("seed", 0), ("batch", 1):
            require_count(name, getattr(self, name), minimum, optional=False)
        if self.budget.seconds == math.inf:
            raise InputError("seconds must be finite")
        noise: object = self.noise
        if not (isinstance(noise, Real) and 0 <= float(noise) <= 1):
            raise InputError(f"noise is a share of the cost, such as 0.02, not {noise!r}")

    def budget_for(self, target: Recording) -> Budget:
        if self.cutoff is None:
            return self.budget
        return Budget(seconds=Methodology(target, self.cutoff).budget)

    @property
    def unit(self) -> str:
        """The field of the budget that checkpoints are given in."""
        return "count" if self.budget.count else "fraction" if self.budget.fraction else "seconds"

    @property
    def limit(self) -> float:
        """The budget, in its `unit`. The methodology's is 1: all of each target's time."""
        limit: float = 1.0 if self.cutoff else getattr(self.budget, self.unit)
        return limit

    def checkpoints(self, at: Sequence[float] | None = None) -> list[float]:
        """Where to report, in the budget's `unit` and ending at `limit`; four by default."""
        if at is not None:
            listed: object = at
            if isinstance(listed, str) or not isinstance(listed, Iterable):
                raise InputError(f"at is a list of checkpoints, such as [10, 50]; not {at!r}")
            kind = "share" if self.cutoff else self.unit.replace("seconds", "time")
            for point in at:
                if not 0 < point <= self.limit or (self.unit == "count" and point % 1):
                    raise InputError(
                        f"a checkpoint is a {kind} above 0 and "
                        f"within the budget of {self.limit:g}, not {point:g}"
                    )
            return sorted({*(map(int, at) if self.unit == "count" else at), self.limit})
        if self.unit == "count":
            return [*[count for count in _ROUND_COUNTS if count < self.limit][-3:], self.limit]
        return [self.limit / parts for parts in (8, 4, 2, 1)]

    def describe(self, checkpoint: float) -> str:
        """`checkpoint` as the heading of a column."""
        if self.unit == "fraction" or self.cutoff:
            return f"{100 * checkpoint:.3g}%"
        return f"{checkpoint:g} s" if self.unit == "seconds" else f"{checkpoint:.0f}"

    def __str__(self) -> str:
        budget = self.budget
        limits = [
            f"{budget.count:,} evaluations" if budget.count else "",
            f"{100 * budget.fraction:g}% of the space" if budget.fraction else "",
            f"{budget.seconds:g} simulated seconds" if budget.seconds else "",
            f"in time, by the methodology's {100 * self.cutoff:g}% cut-off" if self.cutoff else "",
        ]
        parts = [
            f"budget {' or '.join(filter(None, limits))}",
            f"{self.repeats} repeat{'s' * (self.repeats > 1)}",
            f"seed {self.seed}",
            f"batch {self.batch}" if self.batch > 1 else "",
            f"noise {100 * self.noise:g}%" if self.noise else "",
            f"{self.compilers} compiler{'s' * (self.compilers > 1)}" if self.compilers else "",
            f"batch {self.any_order_batch} for results in any order"
            if self.any_order_batch
            else "",
            "" if self.overhead else "without overhead",
        ]
        return ", ".join(filter(None, parts))


def with_default_batch(settings: Settings) -> Settings:
    """`settings` with the batch sizes that `tune` would use with so many compilers."""
    compilers, planned = settings.compilers or 1, settings.budget.count or DEFAULT_COUNT
    batch, any_order = (default_batch(compilers, planned, each) for each in (False, True))
    return replace(settings, batch=batch, any_order_batch=any_order if any_order < batch else None)


def run_seed(seed: int, target: Recording, repeat: int) -> int:
    """A run's seed, which is independent of the searcher, the other targets and the worker."""
    digest = hashlib.sha256(f"{seed} {target.digest} {repeat}".encode()).digest()
    return int.from_bytes(digest[:4], "big")
