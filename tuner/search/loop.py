"""The ask/tell loop between a searcher and a backend."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum

import numpy as np

from tunefork.tuner.backends.backend import Backend
from tunefork.tuner.errors import TuningError
from tunefork.tuner.results.measurement import Measurement
from tunefork.tuner.search.ask_tell import AskTell, errors_of
from tunefork.tuner.search.protocols import Searcher, TimeAwareSearcher
from tunefork.tuner.search.scalarisation import Scalariser
from tunefork.tuner.search.speculation import Speculation
from tunefork.tuner.space.space import needs_list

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

    The calls to a searcher depend on the seed, the batch and the costs, and not on which
    measurement finished first. The exception is a `TimeAwareSearcher` when time is the budget,
    which is told each result as it finishes. Either way, `recalled` measurements, in the order in
    which they finished, replay an earlier run exactly: they count like new ones, but take no time.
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
        self._finishing_order = {index: n for n, index in enumerate(self._measurements)}
        self._score = score
        self._scalarise = Scalariser()
        self._objectives = objectives
        self._timed = timed
        self._listener = listener
        self._backlog: deque[int] = deque()
        self._running: dict[int, float] = {}
        """The `clock` at which each was submitted, where builds overlap; for speculation."""
        self._speculation: Speculation | None = None
        self._predicted: dict[int, Measurement | None] = {}
        """Submitted on speculation. They are no part of the run until they are proposed."""
        self._started = time.perf_counter()

    def clock(self) -> float:
        """Seconds since the start, counting those that a recording represents."""
        return time.perf_counter() - self._started + self._backend.simulated_seconds

    def restart_clock(self) -> None:
        self._started += self.clock()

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
        self.propose(indices := list(indices))
        self.wait_for(indices, until)

    def propose(self, indices: Sequence[int]) -> None:
        """Start measuring these configurations, without waiting for them."""
        new = [index for index in dict.fromkeys(indices) if index not in self.proposed]
        self.proposed.update((index, n) for n, index in enumerate(new, len(self.proposed)))
        self._queue(new)

    def wait_for(self, indices: list[int], until: float | None = None) -> bool:
        """Returns whether they were all measured. If not, what is unmeasured is withdrawn."""
        if not (measured := self._first_measured([indices], until) is not None):
            self._drop_unmeasured()
        return measured

    def search(self, searcher: Searcher, budget: int, until: float | None = None) -> StopReason:
        """Let `searcher` add up to `budget` configurations, or run `until` that `clock` time."""
        limit = min(self.space.size, len(self.proposed) + budget)
        if not self.halted and len(self.proposed) < limit:
            self._start(searcher, limit)
            timed = self._timed or until is not None
            search = AskTell(
                searcher,
                self.space,
                self.batch,
                self.proposed,
                limit,
                self._scalarise,
                self._objectives,
                tells_seconds=timed and isinstance(searcher, TimeAwareSearcher),
            )
            search.warm_start(self.measured())
            stop_reason = self._ask_and_tell(search, until)
            self._speculation = None
            if stop_reason:
                self._drop_unmeasured()
                return stop_reason
        if len(self.proposed) == self.space.size:
            return StopReason.EXHAUSTED
        return self.halted or StopReason.BUDGET

    def collect_finished(self) -> None:
        """Record the measurements that finished in the background after the search ended."""
        self._backlog.clear()
        while self._running and not self.halted and self._collect(0):
            pass

    @property
    def has_running(self) -> bool:
        return bool(self._running)

    def abandon_running(self) -> None:
        """Forget what was submitted and has not finished, since the backend has dropped it."""
        self._running.clear()
        self._predicted = {index: m for index, m in self._predicted.items() if m}
        self._drop_unmeasured()

    def _start(self, searcher: Searcher, limit: int) -> None:
        with errors_of(searcher):
            try:
                searcher.start(self.space, self.rng, limit)
            except MemoryError as error:
                if self.space.listed:
                    raise
                what = f"{type(searcher).__name__} ran out of memory at its start. It probably"
                raise needs_list(self.space, what, "use space.sample(rng, count)") from error

    def _ask_and_tell(self, search: AskTell, until: float | None) -> StopReason | None:
        in_order = not search.tells_seconds
        if in_order and min(self.batch, self._backend.concurrency) > 1:
            self._speculation = Speculation(search, self._finished, self._running)
        while True:
            while (new := search.ask()) is not None:
                self._queue(new)
            if not search.awaiting:
                break
            asks = [search.awaiting[0]] if in_order else search.awaiting
            if (proposals := self._first_measured(asks, until)) is None:
                return self.halted or StopReason.SECONDS
            search.tell(proposals, [self._measurements[index] for index in proposals])
        # What is left belongs to an `ask` that the budget cut short.
        left = [index for index in self._running if index not in self._predicted]
        if self._first_measured([[*left, *self._backlog]], until) is None:
            return self.halted or StopReason.SECONDS
        if len(self.proposed) == search.limit:
            return None
        return StopReason.STALLED if search.stalled else StopReason.SEARCHER

    def _queue(self, proposals: Sequence[int]) -> None:
        for index in proposals:
            if self.halted:
                return
            if index in self._predicted:
                if measurement := self._predicted.pop(index):
                    self._record(index, measurement)
            elif index not in self._measurements and index not in self._running:
                self._backlog.append(index)
        started = time.perf_counter()
        try:
            self._submit_backlog()
        finally:
            self.waited += time.perf_counter() - started

    def _first_measured(self, asks: Sequence[list[int]], until: float | None) -> list[int] | None:
        """Wait for the first of these lists to be measured whole; None if the run ends first."""
        started, known = time.perf_counter(), self._measurements
        # Reversed, so that a long list is trimmed from its end as its measurements arrive.
        missing = [ask[::-1] for ask in asks]
        try:
            while not self.halted:
                for indices in missing:
                    while indices and indices[-1] in known:
                        indices.pop()
                if [] in missing:
                    whole = [ask for ask, left in zip(asks, missing, strict=True) if not left]
                    return min(whole, key=self._finishing_position) if whole[1:] else whole[0]
                # However short the time, a run gets one measurement.
                deadline = until if known else None
                if deadline is not None and self.clock() >= deadline:
                    break
                if self._speculation and (due := self._speculate(self._speculation)) is not None:
                    deadline = due if deadline is None else min(deadline, due)
                self._collect(None if deadline is None else max(deadline - self.clock(), 1e-6))
            return None
        finally:
            self.waited += time.perf_counter() - started

    def _finishing_position(self, ask: list[int]) -> int:
        return max((self._finishing_order[index] for index in ask), default=0)

    def _speculate(self, speculation: Speculation) -> float | None:
        """Give idle compilers predicted proposals. Returns when there may be more to predict."""
        while len(self._running) < self._backend.concurrency:
            if (due := speculation.due()) is None or due > self.clock():
                return due
            started = time.perf_counter()
            predicted = speculation.predict()
            self.waited -= time.perf_counter() - started  # this part of the wait was searching
            for index in predicted:
                if index not in self._running and not self._finished(index):
                    self._predicted[index] = None
                    self._running[index] = self.clock()
                    try:
                        self._backend.submit(index, speculative=True)
                    except TuningError as error:
                        if not self._discard(error._index):
                            raise
        return None

    def _finished(self, index: int) -> Measurement | None:
        return self._measurements.get(index) or self._predicted.get(index)

    def _submit_backlog(self) -> None:
        if not self._backlog:
            return  # reading the concurrency may open devices
        concurrency = self._backend.concurrency
        # More than the concurrency, so that a free worker never waits for this thread.
        while self._backlog and len(self._running) < 2 * concurrency:
            index = self._backlog.popleft()
            self._running[index] = self.clock() if concurrency > 1 else 0.0
            self._backend.submit(index)

    def _collect(self, timeout: float | None) -> bool:
        """Returns whether a measurement finished in time."""
        finished = None
        try:
            if not (finished := self._backend.collect(timeout)):
                return False
            index, measurement = finished
            submitted = self._running.pop(index)
            if self._score:
                measurement = self._score(measurement)
        except TuningError as error:
            if not self._discard(finished[0] if finished else error._index):
                raise
            self._submit_backlog()
            return True
        if self._speculation:
            self._speculation.observe(index, measurement, self.clock() - submitted)
        if index in self._predicted:
            self._predicted[index] = measurement
        else:
            self._record(index, measurement)
        self._submit_backlog()
        return True

    def _discard(self, index: int | None) -> bool:
        """Forget a configuration that raised an error, if it was only submitted on speculation.

        If it is proposed later, it is measured and raises again.
        """
        if index is None or index not in self._predicted:
            return False
        del self._predicted[index]
        self._running.pop(index, None)
        return True

    def _record(self, index: int, measurement: Measurement) -> None:
        self._measurements[index] = measurement
        self._finishing_order[index] = len(self._finishing_order)
        self.finished_at[index] = self.clock()
        if self._listener and self._listener(index, measurement):
            self.halted = StopReason.CALLBACK

    def _drop_unmeasured(self) -> None:
        """Withdraw the proposals that were not measured, so that a later pass may make them."""
        self._backlog.clear()
        self.proposed = {index: position for position, index in enumerate(self.measured())}
