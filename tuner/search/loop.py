"""The ask/tell loop between a searcher and a backend."""

import math
import operator
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import cast

import numpy as np

from tunefork.tuner.backends.backend import Backend
from tunefork.tuner.errors import SearcherError, TuningError, describe_exception
from tunefork.tuner.results.measurement import Measurement
from tunefork.tuner.search.protocols import MultiObjectiveSearcher, Searcher, TimeAwareSearcher
from tunefork.tuner.search.scalarisation import Scalariser

Listener = Callable[[int, Measurement], object]
"""Sees each new measurement with its index, and stops the run by returning a true value."""


class StopReason(StrEnum):
    BUDGET = "budget"
    EXHAUSTED = "exhausted"
    SECONDS = "seconds"
    SEARCHER = "searcher"
    STALLED = "stalled"
    CALLBACK = "callback"
    INTERRUPTED = "interrupted"
    ERROR = "error"


class Loop:
    """Counts the budget, caches measurements, and keeps the backend supplied with work.

    The calls to a searcher depend on the seed, the batch and the costs, and never on which
    measurement finished first. `recalled` measurements therefore replay an earlier run exactly:
    they count like new ones, but take no time.
    """

    def __init__(
        self,
        backend: Backend,
        seed: int,
        batch: int,
        *,
        recalled: Mapping[int, Measurement] | None = None,
        score: Callable[[Measurement], Measurement] | None = None,
        listener: Listener | None = None,
        objectives: int = 0,
        timed: bool = False,
    ) -> None:
        """`objectives` is their number if there are several, or bounds; and otherwise 0.

        `timed` makes time the budget even for a search that has no time limit.
        """
        self.space = backend.space
        self.rng = np.random.default_rng(seed)
        self.batch = batch
        self.proposed: dict[int, int] = {}
        """The distinct indices so far, each with its position in the order proposed."""
        self.finished_at: dict[int, float] = {}
        """The `clock` at each new measurement."""
        self.waited = 0.0
        """Seconds spent submitting to the backend and waiting for it, rather than searching."""
        self.halted: StopReason | None = None
        """Set once the listener has stopped the run; later passes then do nothing."""
        self._backend = backend
        self._measurements = dict(recalled or {})
        self._score = score
        self._scalarise = Scalariser()
        self._objectives = objectives
        self._timed = timed
        self._listener = listener
        self._backlog: deque[int] = deque()
        self._running: set[int] = set()
        self._started = time.perf_counter()

    def clock(self) -> float:
        """Seconds since the start, counting those that a recording represents."""
        return time.perf_counter() - self._started + self._backend.simulated_seconds

    def measured(self) -> dict[int, Measurement]:
        """The measurements of what was proposed, in that order."""
        return {
            index: self._measurements[index]
            for index in self.proposed
            if index in self._measurements
        }

    def known(self) -> dict[int, Measurement]:
        """`measured`, then the recalled measurements that were not proposed."""
        return self.measured() | self._measurements

    def cost(self, index: int) -> float:
        """A measured configuration's cost as searchers and models get it."""
        return self._scalarise(index, self._measurements[index])

    def measure(self, indices: Iterable[int], until: float | None = None) -> None:
        """Measure these configurations, with no searcher."""
        indices = list(indices)
        self._accept(indices, len(self.space))
        if not self._wait_for(indices, until):
            self._drop_unmeasured()

    def search(self, searcher: Searcher, budget: int, until: float | None = None) -> StopReason:
        """Let `searcher` add up to `budget` configurations, or run `until` that `clock` time."""
        limit = min(len(self.space), len(self.proposed) + budget)
        if not self.halted and len(self.proposed) < limit:
            with errors_of(searcher):
                searcher.start(self.space, self.rng, limit)
            if stop_reason := self._ask_and_tell(searcher, limit, until):
                self._drop_unmeasured()
                return stop_reason
        if len(self.proposed) == len(self.space):
            return StopReason.EXHAUSTED
        return self.halted or StopReason.BUDGET

    def collect_finished(self) -> None:
        """Record the measurements that finished in the background after the search ended."""
        while self._running and not self.halted and (finished := self._backend.collect(0)):
            self._record(*finished)

    def _ask_and_tell(
        self, searcher: Searcher, limit: int, until: float | None
    ) -> StopReason | None:
        awaiting_tell: deque[list[int]] = deque()
        in_flight = repeats = 0
        timed = (self._timed or until is not None) and isinstance(searcher, TimeAwareSearcher)
        while True:
            while (
                in_flight < self.batch
                and len(self.proposed) < limit
                and self._below_repeat_limit(repeats)
            ):
                if not (proposals := self._ask(searcher, self.batch - in_flight)):
                    break
                before = len(self.proposed)
                if self._accept(proposals, limit):
                    awaiting_tell.append(proposals)
                    in_flight += len(proposals)
                    self._wait_for((), until)  # submits them before the next ask
                repeats = 0 if len(self.proposed) > before else repeats + len(proposals)
            if not awaiting_tell:
                break
            proposals = awaiting_tell.popleft()
            if not self._wait_for(proposals, until):
                return self.halted or StopReason.SECONDS
            in_flight -= len(proposals)
            with errors_of(searcher):
                if self._objectives and isinstance(searcher, MultiObjectiveSearcher):
                    self._tell_objectives(searcher, proposals)
                if timed:
                    self._tell_seconds(cast(TimeAwareSearcher, searcher), proposals)
                searcher.tell(proposals, list(map(self.cost, proposals)))
        # What is left belongs to an `ask` that the budget cut short.
        if not self._wait_for([*self._running, *self._backlog], until):
            return self.halted or StopReason.SECONDS
        if len(self.proposed) == limit:
            return None
        return StopReason.SEARCHER if self._below_repeat_limit(repeats) else StopReason.STALLED

    def _tell_objectives(self, searcher: MultiObjectiveSearcher, proposals: list[int]) -> None:
        measured = [self._measurements[index] for index in proposals]
        costs = [m.costs if m.ok else (math.inf,) * self._objectives for m in measured]
        violations = [m.violation if m.ok else math.inf for m in measured]
        searcher.tell_objectives(proposals, costs, violations)

    def _tell_seconds(self, searcher: TimeAwareSearcher, proposals: list[int]) -> None:
        measured = [self._measurements[index] for index in proposals]
        # Rounded, so that a recording gives the same values whether or not it is compact.
        building = [round(m.compile_ms / 1000, 9) or math.nan for m in measured]
        running = [round(m.run_ms / 1000, 9) for m in measured]
        searcher.tell_seconds(proposals, building, running)

    def _below_repeat_limit(self, repeats: int) -> bool:
        return repeats < repeat_limit(len(self.proposed))

    def _ask(self, searcher: Searcher, count: int) -> list[int]:
        with errors_of(searcher):
            asked = list(searcher.ask(count))
        try:
            proposals = list(map(operator.index, asked))
        except TypeError as error:
            raise SearcherError(
                f"{type(searcher).__name__} must propose integer indices into the space "
                f"(space.index gives a configuration's): {error}"
            ) from None
        for index in (min(proposals), max(proposals)) if proposals else ():
            if not 0 <= index < len(self.space):
                raise SearcherError(
                    f"{type(searcher).__name__} proposed index {index}, "
                    f"but the space has {len(self.space)} configurations"
                )
        return proposals

    def _accept(self, proposals: Sequence[int], limit: int) -> bool:
        """Queue the new ones among `proposals`, and return whether all fit the budget."""
        for index in proposals:
            if index not in self.proposed:
                if len(self.proposed) == limit:
                    return False
                self.proposed[index] = len(self.proposed)
                if index not in self._measurements and index not in self._running:
                    self._backlog.append(index)
        return True

    def _wait_for(self, indices: Iterable[int], until: float | None) -> bool:
        """Collect measurements until all of `indices` are known; False if the run ends first."""
        started = time.perf_counter()
        try:
            return self._collect_until_known(indices, until)
        finally:
            self.waited += time.perf_counter() - started

    def _collect_until_known(self, indices: Iterable[int], until: float | None) -> bool:
        self._submit_backlog()
        for index in indices:
            while index not in self._measurements:
                # However short the time, a run gets one measurement.
                left = None if until is None or not self._measurements else until - self.clock()
                if self.halted or (left is not None and left <= 0):
                    return False
                if finished := self._backend.collect(left):
                    self._record(*finished)
                    self._submit_backlog()
        return not self.halted

    def _submit_backlog(self) -> None:
        # Twice the concurrency, so that a free worker never waits for this thread.
        while self._backlog and len(self._running) < 2 * self._backend.concurrency:
            index = self._backlog.popleft()
            self._running.add(index)
            self._backend.submit(index)

    def _record(self, index: int, measurement: Measurement) -> None:
        self._running.discard(index)
        if self._score:
            measurement = self._score(measurement)
        self._measurements[index] = measurement
        self.finished_at[index] = self.clock()
        if self._listener and self._listener(index, measurement):
            self.halted = StopReason.CALLBACK

    def _drop_unmeasured(self) -> None:
        """Withdraw the proposals that were not measured, so that a later pass may make them."""
        self._backlog.clear()
        self.proposed = {index: position for position, index in enumerate(self.measured())}


def repeat_limit(proposed: int) -> int:
    """How many repeats in a row count as a stall. A longer search is allowed more."""
    return 1000 + 20 * proposed


@contextmanager
def errors_of(plugin: object) -> Iterator[None]:
    """Turn whatever a user's searcher or model raises into an error that names it."""
    try:
        yield
    except TuningError:
        raise
    except (Exception, SystemExit) as error:
        raise SearcherError(
            f"{type(plugin).__name__} raised {describe_exception(error)}"
        ) from error
