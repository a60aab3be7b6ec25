"""The search over a workload's sizes: sweeps back and forth, with a few measurements at each."""

import math
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from tunefork.session import Request
from tunefork.strategy import Outcome, Strategy
from tunefork.tuner.results.measurement import TIME
from tunefork.tuner.results.result import Result
from tunefork.tuner.search.budget import Budget
from tunefork.tuner.search.loop import StopReason
from tunefork.workload.geometry import doublings, visiting_order
from tunefork.workload.proposer import Proposer
from tunefork.workload.shares import divide, parts_of_rest
from tunefork.workload.size_run import MAX_OPEN, SizeRun

_MAX_SWEEPS = 6
_FEWEST_PER_VISIT = 3
_SWITCHING_SHARE = 0.25
"""The most of `seconds` that may go on making the sizes again."""
_SEARCHER_SHARE = 0.7
"""Of the budget, for a searcher that takes one size at a time. The rest is for the exchange."""
_EXCHANGE_SWEEPS = 2
_PRIORS = 2
_FAILURES_TO_DEMOTE, _DEMOTED_WEIGHT = 8, 0.25


class WorkloadSearch:
    """Spends one budget on the sizes' loops.

    The default searcher is replaced by a `Proposer`, which has one model of all sizes. Any other
    strategy searches each size in turn, after which the sizes exchange their best configurations.
    Costs are told in proposal order, so a seed and a batch fix the search, as for one size.
    """

    def __init__(self, sizes: Sequence[SizeRun], request: Request, count: int) -> None:
        """`count` is the budget, which `previous` measurements are no part of."""
        self._sizes, self._strategy = sizes, request.strategy
        results = [size.session.result for size in sizes]
        self._batch, self._seconds = results[0].batch, request.budget.seconds
        self._together = request.strategy.is_default and not results[0].accumulates_finalists
        self._order = [sizes[at] for at in visiting_order([result.size for result in results])]
        self._doublings = doublings([result.size for result in results])
        self._proposer = Proposer(
            [size.backend.space for size in sizes],
            self._doublings,
            np.random.default_rng(results[0].seed),
            timed=results[0].objective == TIME and not results[0].objectives,
        )
        self._switching_seconds = sum(size.seconds for size in sizes)
        self._window = [size for size in self._order[:MAX_OPEN][::-1] if not size.stays_open]
        self._in_flight: deque[tuple[SizeRun, int]] = deque()
        self._outcomes: dict[SizeRun, Outcome] = {}
        self.limit = self._take_over_earlier_runs(count)
        """How many measurements the sizes may have in all."""
        self._started = time.perf_counter()

    def clock(self) -> float:
        """Seconds since the start, counting those that recordings represent."""
        simulated = sum(size.backend.simulated_seconds for size in self._sizes)
        return time.perf_counter() - self._started + simulated

    def run(self) -> None:
        """Search, and record in each size's session why that ended."""
        everything = self._left >= sum(size.room for size in self._sizes) and not self._seconds
        if self._together and not everything:
            self._sweep_until_done(self._sweep_count(), transfer_only=False)
        else:
            alone = everything or len(self._sizes) == 1
            self._search_each(self._strategy, 1 if alone else _SEARCHER_SHARE)
            self._sweep_until_done(_EXCHANGE_SWEEPS, transfer_only=True)
            if not alone:
                self._search_each(self._strategy.within_budget(), 1)
        for size in self._sizes:
            outcome = self._outcomes.get(size, Outcome(StopReason.BUDGET))
            size.session.record_outcome(replace(outcome, stop_reason=self._reason(size, outcome)))

    @property
    def _left(self) -> int:
        return self.limit - sum(len(size.loop.proposed) for size in self._sizes)

    @property
    def _halted(self) -> bool:
        return any(size.loop.halted for size in self._sizes)

    @property
    def _out_of_time(self) -> bool:
        return bool(self._seconds and self.clock() >= self._seconds)

    def _reason(self, size: SizeRun, own: Outcome) -> StopReason:
        if self._halted:
            return StopReason.CALLBACK
        if not size.room:
            return StopReason.EXHAUSTED
        if self._out_of_time:
            return StopReason.SECONDS
        return own.stop_reason if self._left > 0 else StopReason.BUDGET

    def _take_over_earlier_runs(self, count: int) -> int:
        """Start from `previous`, and from the journal's searches that this one cannot repeat.

        Those count towards the budget, but a size that they lack still gets its share of it.
        """
        given, spent, owed = 0, 0, 0.0
        for size, share in zip(self._sizes, self._shares(count), strict=True):
            journal = size.session.journal
            size.loop.measure(size.session.previous)
            given += (own := len(size.loop.proposed))
            size.loop.measure(journal.continued(size.session.result) if journal else ())
            spent += len(size.loop.proposed) - own
            owed += 0 if size.loop.proposed else max(1, share)
        resumed = spent + math.floor(owed) if given or spent else 0
        return given + max(count, resumed)

    def _weight(self, size: SizeRun) -> float:
        """If the loss at a size falls as 1/n, the best n follows the square root of its weight."""
        # Without those in flight, which may or may not have finished: a seed fixes the search.
        untold = {index for other, index in self._in_flight if other is size}
        measured = [m for index, m in size.loop.measured().items() if index not in untold]
        failing = len(measured) >= _FAILURES_TO_DEMOTE and not any(m.ok for m in measured)
        return math.sqrt(size.session.result.weight) * (_DEMOTED_WEIGHT if failing else 1)

    def _shares(self, count: int) -> list[float]:
        limits = [min(size.backend.space.size, sys.maxsize) for size in self._sizes]
        return divide(count, list(map(self._weight, self._sizes)), limits)

    def _sweep_count(self) -> int:
        sweeps = min(_MAX_SWEEPS, max(2, self._left // (_FEWEST_PER_VISIT * len(self._sizes))))
        if self._seconds and not all(size.backend.is_open for size in self._sizes):
            affordable = _SWITCHING_SHARE * self._seconds / max(self._switching_seconds, 1e-9)
            return max(1, int(min(sweeps, affordable)))
        return sweeps

    def _visits(
        self, sweeps: int, share: float = 1, predicts: bool = False
    ) -> Iterator[tuple[SizeRun, int, float | None]]:
        """The first of `sweeps`, which together use a `share` of what is left.

        For each visit: the size, how many to measure there, and the `clock` at which to leave.
        With `predicts`, a size that gets none of the budget is still visited, for a model's `top`.
        """
        targets, order = self._shares(self.limit), self._order
        needs = [min(s.room, max(1e-3, targets[s.position] - len(s.loop.proposed))) for s in order]
        weights = [self._weight(size) * bool(size.room) for size in order]
        kept_back = int(self._left * (1 - share))
        end = self._seconds and self._seconds - (self._seconds - self.clock()) * (1 - share)
        parts = zip(
            order, parts_of_rest(needs, sweeps), parts_of_rest(weights, sweeps), strict=True
        )
        self._order = order[::-1]
        for size, part, time_part in parts:
            # However small the budget or short the time, every size gets a measurement.
            waiting = sum(
                not other.loop.proposed for other in order if other.room and other is not size
            )
            count = min(round(part * (self._left - kept_back)), self._left - waiting, size.room)
            count = 0 if self._out_of_time else max(0, count)
            if not size.loop.proposed:
                count = max(count, 1, min(len(size.session.initial), int(targets[size.position])))
                count = max(1, min(count, self._left - waiting))
            if (count or (predicts and not self._out_of_time)) and not self._halted:
                with size.timed():
                    self._enter(size)
                    yield size, count, end and self.clock() + time_part * (end - self.clock())

    def _enter(self, size: SizeRun) -> None:
        """Make room for a size's arrays, by finishing and releasing the one used longest ago."""
        if size.stays_open:
            return
        self._window = [other for other in self._window if other is not size] + [size]
        if len(self._window) > MAX_OPEN:
            oldest = self._window.pop(0)
            while any(other is oldest for other, _ in self._in_flight):
                self._finish_oldest()
            if oldest.loop.has_running:  # time is up, and releasing it cancels all sizes' work
                self._finish_all()
            oldest.release()

    def _search_each(self, strategy: Strategy, share: float) -> None:
        for size, count, until in self._visits(1, share, strategy.adds_predictions):
            loop, before = size.loop, len(size.loop.proposed)
            started, waited = time.perf_counter(), loop.waited
            seconds = until and max(until - self.clock(), 1e-6)
            loop.restart_clock()
            loop.measure(size.session.initial[:count])
            outcome = strategy.with_priors(self._nearest_results(size)).run(
                loop, Budget(count, None, seconds), len(loop.proposed) - before
            )
            self._outcomes.setdefault(size, outcome)
            self.limit += max(0, len(loop.proposed) - before - count)  # a model's `top`
            size.searching_seconds += time.perf_counter() - started - (loop.waited - waited)
            if loop.has_running:  # which would hold up the next size
                size.release()

    def _nearest_results(self, size: SizeRun) -> list[Result]:
        distances = self._doublings[:, size.position].sum(axis=0)
        names = size.backend.space.parameters.keys()
        usable = (
            replace(other.session.result, measurements=list(other.loop.measured().values()))
            for other in (self._sizes[at] for at in np.argsort(distances, kind="stable"))
            if other is not size
            and not names.isdisjoint(other.backend.space.parameters)
            and any(m.ok for m in (other.loop.measured().values()))
        )
        return list(islice(usable, _PRIORS))

    def _sweep_until_done(self, sweeps: int, transfer_only: bool) -> None:
        for size in self._sizes:
            for index in size.loop.measured():
                self._proposer.add(size.position, index)
                self._proposer.tell(size.position, index, size.loop.cost(index))
        while True:
            before = self._left
            for size, count, until in self._visits(max(1, sweeps)):
                self._propose(size, count, until, transfer_only, last=sweeps <= 1)
            sweeps -= 1
            if sweeps <= 0 and self._left == before:
                break
        if self._in_flight:
            with self._in_flight[-1][0].timed():
                self._finish_all()

    def _propose(
        self, size: SizeRun, count: int, until: float | None, transfer_only: bool, last: bool
    ) -> None:
        loop = size.loop
        for _ in range(count):
            while len(self._in_flight) >= self._batch:
                self._finish_oldest()
            if self._halted or (until and loop.proposed and self.clock() >= until):
                return
            started = time.perf_counter()
            index = next((i for i in size.session.initial if i not in loop.proposed), None)
            if index is None and last:
                index = self._proposer.neighbours_winner(size.position)
            if index is None:
                index = self._proposer.ask(size.position, transfer_only)
            size.searching_seconds += time.perf_counter() - started
            if index is None:
                return
            self._proposer.add(size.position, index)
            self._in_flight.append((size, index))
            loop.propose([index])

    def _finish_all(self) -> None:
        while self._in_flight:
            self._finish_oldest()

    def _finish_oldest(self) -> None:
        size, index = self._in_flight.popleft()
        loop = size.loop
        if self._halted:
            return
        until = self._seconds and loop.clock() + self._seconds - self.clock()
        if loop.wait_for([index], until):
            self._proposer.tell(size.position, index, loop.cost(index))
