"""`check_searcher`: tests that a searcher follows the ask/tell protocol."""

import math
import operator
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tunefork.searchers.registry import as_searcher
from tunefork.tuner.errors import ConformanceError
from tunefork.tuner.search.ask_tell import repeat_limit
from tunefork.tuner.search.budget import DEFAULT_COUNT
from tunefork.tuner.search.protocols import Searcher, TimeAwareSearcher
from tunefork.tuner.space.conditions import Conditional
from tunefork.tuner.space.permutation import Permutation
from tunefork.tuner.space.space import Space, canonical_indices, describe_size

_BATCH_SIZES = (1, 4, 16)


@dataclass(frozen=True)
class _Case:
    name: str
    space: Space
    budget: int
    cost: Callable[[int], float]


def check_searcher(searcher: str | Searcher | type[Searcher], unlisted: bool = False) -> None:
    """Check that a searcher follows the `Searcher` protocol, on edge-case spaces and costs.

    Each case is run at several batch sizes, so that costs arrive both immediately and delayed. In a
    long search, stalling is an error, but stopping deliberately is only a warning.

    Args:
        searcher: A searcher's name, class or instance.
        unlisted: Whether to include spaces that are too large to list.

    Raises:
        TuningError: If the searcher breaks a rule of the protocol. The message says which.

    Examples:
        >>> from tunefork import check_searcher
        >>> check_searcher("random")
    """
    instance = as_searcher(searcher)
    for case in *_cases(), *(_unlisted_cases() if unlisted else ()):
        for batch in _BATCH_SIZES:
            _Run(instance, case, batch).execute()
    # After all the other runs, so that any state that `start` fails to reset has accumulated.
    for batch in _BATCH_SIZES:
        run = _Run(instance, next(_cases()), batch)
        if run.execute() != run.execute():
            raise run.violation(
                "repeatable",
                "the same seed and costs gave other proposals the second time; `start` must reset "
                "all state, and all randomness must come from `rng`",
            )
    try:
        for batch in (1, 16):
            _Run(instance, _long_case(), batch).execute()
    except ConformanceError as error:
        if error.rule != "whole budget":
            raise
        warnings.warn(f"{error}. That is fine only if it stops on purpose.", stacklevel=2)


def _long_case() -> _Case:
    """Smooth costs and `tune`'s default budget, so that a searcher converges with budget left."""
    space = Space({name: range(7) for name in "abcd"})
    costs = 1.0 + ((space.codes - np.array([4, 1, 5, 2])) ** 2).sum(axis=1)
    return _Case("a long search", space, DEFAULT_COUNT, costs.item)


def _rugged(index: int) -> float:
    return 1 + (index * 37 % 101) / 10


def _unlisted_cases() -> Iterator[_Case]:
    for count in 15, 30:
        digits = {f"x{n}": range(10) for n in range(count)}
        yield _Case(f"10^{count} combinations", Space(digits, ["x0 + x1 <= x2"]), 25, _rugged)
    orders = {"order": Permutation(range(12)), "x": Conditional([1, 2, 4], when="order[0] < 6")}
    yield _Case("a long permutation", Space(orders), 25, _rugged)


def _cases() -> Iterator[_Case]:
    mixed = Space(
        {"x": range(8), "y": [1, 2, 4, 8], "kind": ["a", "b", "c"], "on": [False, True], "k": [1]},
        ["x * y <= 24"],
    )
    disconnected = Space(
        {name: range(6) for name in "abcd"}, ["a == b == c == d or a + d == b + c + 9"]
    )
    yield _Case("a constrained space", mixed, 50, _rugged)
    yield _Case("a space with no parameters", Space({}), 1, _rugged)
    for size in (1, 2, 3):
        yield _Case(f"a space of {size}", Space({"x": range(size)}), size, _rugged)
    for budget in (1, 2):
        yield _Case("a tiny budget", mixed, budget, _rugged)
    yield _Case("a disconnected space", disconnected, len(disconnected), _rugged)
    yield _Case("some failures", mixed, 40, lambda i: math.inf if i % 3 else _rugged(i))
    yield _Case("only failures", mixed, 30, lambda i: math.inf)
    yield _Case("costs that are all zero", mixed, 30, lambda i: 0.0)
    yield _Case("costs around zero", mixed, 40, lambda i: float(i * 37 % 11 - 5))


@dataclass(frozen=True)
class _Run:
    """Calls the searcher as the loop does, but raises on faults that the loop tolerates."""

    searcher: Searcher
    case: _Case
    batch: int

    def execute(self) -> list[list[int]]:
        try:
            return list(self._proposals())
        except ConformanceError:
            raise
        except Exception as error:
            raise self.violation(
                "no errors", f"it raised {type(error).__name__}: {error}"
            ) from error

    def violation(self, rule: str, how: str) -> ConformanceError:
        case = f"{self.case.name} (budget {self.case.budget}, batch {self.batch})"
        return ConformanceError.of(self.searcher, rule, case, how)

    def _proposals(self) -> Iterator[list[int]]:
        budget = self.case.budget
        self.searcher.start(self.case.space, np.random.default_rng(self.batch), budget)
        pending: deque[list[int]] = deque()
        seen: set[int] = set()
        repeats = 0
        while len(seen) < budget or pending:
            room = self.batch - sum(map(len, pending))
            if len(seen) < budget and room > 0 and (proposed := self._ask(room)):
                yield list(proposed)
                repeats = repeats + len(proposed) if seen.issuperset(proposed) else 0
                seen.update(proposed)
                if repeats >= repeat_limit(len(seen)):
                    how = f"it repeated itself {repeats} times in a row"
                    raise self.violation("progress", f"{how}, after {len(seen)} configurations")
                if len(seen) <= budget:
                    pending.append(proposed)
            elif pending:
                self._tell(pending)
            else:
                raise self.violation(
                    "whole budget",
                    f"it proposed nothing after {len(seen)} configurations, with no cost pending",
                )

    def _tell(self, pending: deque[list[int]]) -> None:
        """In the largest batch, time is the budget for a searcher that supports that."""
        searcher = self.searcher
        if self.batch == _BATCH_SIZES[-1] and isinstance(searcher, TimeAwareSearcher):
            pending.rotate(-(pending[0][0] % len(pending)))
            building = [_rugged(index) if index % 4 else math.nan for index in pending[0]]
            searcher.tell_seconds(pending[0], building, [0.01] * len(building))
        proposed = pending.popleft()
        searcher.tell(proposed, [self.case.cost(index) for index in proposed])

    def _ask(self, room: int) -> list[int]:
        given = self.searcher.ask(room)
        try:
            proposed = list(map(operator.index, given))
        except TypeError:
            raise self.violation(
                "valid indices", f"`ask` must return a sequence of integers, not {given!r:.60}"
            ) from None
        if -1 in (found := canonical_indices(space := self.case.space, proposed)):
            how = f"it proposed {proposed[found.index(-1)]} in a space of {describe_size(space)}"
            raise self.violation("valid indices", how)
        return proposed
