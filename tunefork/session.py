"""One tuning run: search, journal, re-time and validate, on any backend."""

import logging
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tunefork.progress import Progress
from tunefork.searchers.full import require_list
from tunefork.strategy import Outcome, Strategy
from tunefork.tuner.backends.backend import Backend
from tunefork.tuner.callables import identify
from tunefork.tuner.digest import digest
from tunefork.tuner.errors import TuningError, describe_exception
from tunefork.tuner.measure.retiming import Final, choose_finalists, unconfirmed_front
from tunefork.tuner.measure.timing import MeasureSettings
from tunefork.tuner.problem.verification import likely_cause
from tunefork.tuner.results.journal import Journal, JournalWriter
from tunefork.tuner.results.measurement import Measurement
from tunefork.tuner.results.result import ConfigKey, Result, config_key
from tunefork.tuner.results.time_spent import PhaseTimer
from tunefork.tuner.search.budget import Budget, default_batch
from tunefork.tuner.search.loop import Loop, StopReason
from tunefork.tuner.search.objective import Objective, Scorer
from tunefork.tuner.search.previous_result import is_measured_under, reusable_measurements
from tunefork.tuner.space.space import Space, needs_list

logger = logging.getLogger(__name__)

_FRONT_ROUNDS = 3
"""How often the configurations that seem to be on the front are re-timed, at most."""


@dataclass(frozen=True)
class Request:
    """The checked settings of a call to `tune`, which hold for each of its targets."""

    strategy: Strategy
    budget: Budget
    seed: int | None
    batch: int | None
    settings: MeasureSettings
    final: Final
    journal: Journal | None
    initial: Sequence[Mapping[str, Any]]
    callback: Callable[[Measurement], object] | None
    progress: bool
    objectives: Sequence[Objective] = ()

    def check_space(self, space: Space) -> None:
        """Refuse the settings that need a list, if `space` has none."""
        if self.budget.fraction is not None and not space.listed:
            raise needs_list(space, "fraction", "give a budget or seconds")
        if self.strategy.is_exhaustive:
            require_list(space)


class Session:
    """Tunes one target on one backend. Construction checks the settings and starts nothing.

    `run` does everything. A workload, which interleaves its sizes' searches, instead calls `start`,
    drives `loop` itself, and then calls `end_search`, `choose_winner`, `record_time` and `end`.
    """

    def __init__(
        self,
        backend: Backend,
        request: Request,
        previous: Result | None = None,
        warn: Callable[[str], None] = logger.warning,
    ) -> None:
        self._backend, self._request, self._warn = backend, request, warn
        self.progress: Progress | None = None
        space, final = backend.space, request.final
        baseline = [] if final.baseline is None else [final.baseline]
        request.check_space(space)
        self._planned_count = request.strategy.planned(request.budget, space.size)
        initial = list(dict.fromkeys(map(backend.index, [*baseline, *request.initial])))
        self.initial = initial[: max(self._planned_count, len(baseline))]
        """The indices to measure first, starting with the baseline."""
        metrics = backend.metric_names
        names = None if metrics is None else [*space.parameters, *metrics]
        self._scorer = scorer = Scorer(
            request.objectives,
            request.settings.bounds,
            names,
            keep_own_cost=not backend.can_rescore,
        )
        self._conditions = dict(backend.conditions)
        if previous and is_measured_under(
            previous, _digest_of(old := self._version_1_conditions())
        ):
            self._conditions = old
        conditions_digest = _digest_of(self._conditions)
        self.journal: JournalWriter | None = None
        self._timer = PhaseTimer()
        described = backend.describe()
        self.result = replace(
            described,
            searcher=request.strategy.label(request.budget, space.size),
            baseline=space[initial[0]] if baseline else None,
            margin=final.margin,
            details={**described.details, "conditions": conditions_digest},
            objective=scorer.labels[0] if scorer.labels else described.objective,
            objectives=scorer.labels if len(scorer.labels) > 1 else (),
            bounds=scorer.bounds,
        )
        """Updated as the run proceeds."""
        self.previous = (
            reusable_measurements(previous, backend, conditions_digest) if previous else {}
        )

    def run(self) -> None:
        """Search, then choose the winner. Ctrl-C ends it early; an error carries `result`."""
        started = time.perf_counter()
        try:
            try:
                with closing(self._backend):
                    self._search()
                    self.choose_winner()
            except KeyboardInterrupt:
                self.interrupt()
            finally:
                self.record_time(time.perf_counter() - started)
            self.end()
        except TuningError as error:
            error.result = self.result = replace(self.result, stop_reason=StopReason.ERROR)
            raise

    def end_search(self, searching_seconds: float) -> None:
        """Put the loop's measurements into the result, with any that have just finished."""
        self._timer.seconds["searching"] = searching_seconds
        with suppress(TuningError):  # such as a full disk, which is being reported already
            self.loop.collect_finished()
        self._set_measurements(self.loop.known())

    def record_outcome(self, outcome: Outcome) -> None:
        notes = [*self.result.notes, *outcome.notes]
        self._update(stop_reason=outcome.stop_reason, model=outcome.model, notes=notes)

    def interrupt(self) -> None:
        self._update(stop_reason=StopReason.INTERRUPTED)
        self.note("The run was interrupted, so its best is not timed again or validated.")

    def record_time(self, seconds: float) -> None:
        self._update(
            notes=[*self.result.notes, *self._backend.notes],
            seconds=round(seconds, 3),
            time_spent=self._timer.total(seconds * self._backend.device_count),
        )

    def end(self) -> None:
        self._explain_failures()
        if self.journal:
            self.journal.end(self.result)

    def _search(self) -> None:
        request = self._request
        log_start(self._backend.name, self._backend)
        self.start()
        loop = self.loop
        planned = min(loop.space.size, len(self.previous) + self._planned_count)
        self.progress = Progress(planned, request.budget.seconds, loop.clock, request.progress)
        started = time.perf_counter()
        try:
            with self.progress:
                self.progress.add(self.result, loop.known().values())
                loop.measure(self.previous)
                loop.measure(self.initial)
                loop.measure(self._unrepeatable())
                spent = len(loop.proposed) - len(self.previous)
                outcome = request.strategy.run(loop, request.budget, spent)
        finally:
            self.end_search(time.perf_counter() - started - loop.waited)
        self.record_outcome(outcome)

    def _unrepeatable(self) -> list[int]:
        """The journal's part of this search that the searcher would not propose again.

        `bayes` had another algorithm in version 1. Its measurements count like initial ones.
        """
        if not (self.journal and self._request.strategy.is_bayesian):
            return []
        earlier = dict.fromkeys(self.journal.measured_in_version_1(self.result))
        # Not the planned count, which includes a model's `top`: those are predicted again.
        count = self._request.budget.configurations(self.loop.space.size)
        room = len(self.previous) + count - len(self.loop.proposed)
        return [index for index in earlier if index not in self.loop.proposed][: max(0, room)]

    def _version_1_conditions(self) -> dict[str, str]:
        """Version 1 files lack the cost that an objective replaced, so it is a condition there."""
        conditions, request = dict(self._backend.conditions), self._request
        if (
            len(request.objectives) == 1
            and not request.settings.bounds
            and not self._backend.can_rescore
        ):
            (objective,) = request.objectives
            identity = digest if isinstance(objective, str) else identify
            conditions["objective"] = identity(objective)
        return conditions

    def _set_measurements(self, measurements: Mapping[int, Measurement]) -> None:
        details = dict(self.result.details)
        if plans := self._backend.plans_digest(measurements.values()):
            details["plans"] = plans
        # A function may change its own state, as by drawing random numbers. This result can be
        # continued from either state.
        states = self._conditions, {**self._conditions, **self._backend.conditions}
        details["conditions"] = " ".join(dict.fromkeys(map(_digest_of, states)))
        self._update(measurements=list(measurements.values()), details=details)

    def _merge_overlapping_runs(self) -> None:
        """What other runs added to the journal meanwhile competes for the win too."""
        if (journal := self.journal) and journal.recall_overlapping():
            self._set_measurements(self.loop.known() | journal.reuse(self._rescore))
            self._update(rejected=journal.rejected)

    def start(self) -> None:
        """Read the journal, and create `loop`."""
        request, backend = self._request, self._backend
        for note in self.result.notes:
            self._warn(note)
        seed = secrets.randbits(32) if request.seed is None else request.seed
        any_order = request.budget.seconds is not None and request.strategy.is_time_aware
        batch = request.batch or default_batch(backend.concurrency, self._planned_count, any_order)
        self._update(seed=int(seed), batch=int(batch))
        recalled = {index: self._rescore(m) for index, m in self.previous.items()}
        if request.journal:
            recalled = self._open_journal(request.journal, recalled)
        assert self.result.seed is not None
        changes_measurements = request.objectives or request.settings.bounds or backend.device_count
        self.loop = Loop(
            backend,
            self.result.seed,
            self.result.batch,
            recalled=recalled,
            score=self._score if changes_measurements else None,
            listener=self._on_measurement,
            objectives=len(self.result.objectives) or int(bool(request.settings.bounds)),
        )

    def _open_journal(
        self, journal: Journal, previous: Mapping[int, Measurement]
    ) -> dict[int, Measurement]:
        """Returns its measurements, after adding those of `previous` that it lacks."""
        request = self._request
        open_writer = partial(
            JournalWriter, journal, self._backend, timeout=request.settings.timeout
        )
        writer = open_writer(self._conditions)
        keyed = [earlier for earlier in writer.earlier_conditions if "objective" in earlier]
        if keyed and not writer.recalled and (old := self._version_1_conditions()) in keyed:
            self._conditions, writer = old, open_writer(old)
        if earlier := writer.earlier_start(self.result.searcher, request.seed):
            self._update(seed=earlier.seed, batch=int(request.batch or earlier.batch))
        self._update(rejected=writer.rejected)
        for note in writer.notes:
            self.note(note)
        writer.start(self.result)
        self.journal = writer
        known = writer.reuse(self._rescore)
        for position, (index, measurement) in enumerate(previous.items()):
            if index not in known or (known[index].ok and not measurement.ok):
                writer.add(index, position, measurement)
                known[index] = measurement
        return known

    def _score(self, measurement: Measurement) -> Measurement:
        return self._scorer(self._backend.with_derived_metrics(measurement))

    def _rescore(self, measurement: Measurement) -> Measurement:
        """A stored measurement may have the cost of another objective, or other derived metrics."""
        if not measurement.ok or "objective" in self._conditions:
            return measurement
        cost: float | None = measurement.cost
        if measurement.scores:
            cost = measurement.scores.own_cost
        if self._backend.can_rescore or cost is None:
            cost = measurement.time_ms
        if cost is None:
            return measurement
        return self._score(replace(measurement, cost=cost, scores=None))

    def _on_measurement(self, index: int, measurement: Measurement) -> bool:
        """Returns whether to stop the search."""
        if self._backend.device_count:
            self._timer.add(measurement)
        if self.journal:
            position = self.loop.proposed.get(index, len(self.loop.proposed))
            self.journal.add(index, position, measurement)
        if self.progress:
            self.progress.add(self.result, [measurement])
        if not (callback := self._request.callback):
            return False
        try:
            return bool(callback(measurement))
        except (Exception, SystemExit) as error:
            raise TuningError(f"the callback raised {describe_exception(error)}") from error

    def choose_winner(self) -> None:
        """Re-time the best and validate them, until the winner of a re-timing also validates."""
        self._merge_overlapping_runs()
        if self.result.accumulates_finalists:
            self._confirm_front()
            return
        while True:
            rejected_before = len(self.result.rejected)
            self._retime_finalists()
            with self._timer.phase("verifying"):
                for failure in self._backend.validate(self.result.ranking):
                    self._update(rejected=[*self.result.rejected, failure])
            if len(self.result.rejected) == rejected_before or not self.result.ranking:
                return
            if self.result.best in self.result.finalists:
                return
            self._update(finalists=[])

    def _confirm_front(self) -> None:
        """Re-time and validate the front, and then whatever that has brought onto it."""
        validated: set[ConfigKey] = set()
        rounds = 0
        while self.result.ranking:
            may_stop = rounds >= _FRONT_ROUNDS and self.result.best in self.result.finalists
            rounds += (retimed := not may_stop and self._retime_finalists())
            pending = [m for m in self.result.pareto if config_key(m.config) not in validated]
            with self._timer.phase("verifying"):
                failures = [f for m in pending for f in self._backend.validate([m])]
            validated.update(config_key(m.config) for m in pending)
            self._update(rejected=[*self.result.rejected, *failures])
            if not retimed and not failures:
                break
        if self.result.finalists and (left_out := unconfirmed_front(self.result)):
            self.note(
                f"{len(left_out):,} more may be on the front, but were not timed again and are "
                "left out. To include them, raise the number of finalists."
            )

    def _retime_finalists(self) -> bool:
        """Returns whether any were re-timed."""
        if not (configs := choose_finalists(self.result, self._request.final)):
            return False
        indices = list(map(self._backend.space.index, configs))
        if self.journal and (recalled := self.journal.recall_final(indices)) is not None:
            retimed = list(map(self._rescore, recalled))
        else:
            with self._timer.phase("timing"):
                measured = self._backend.retime(indices)
            if measured is None:
                return False
            retimed = list(map(self._score, measured))
        rejected = [*self.result.rejected, *(m for m in retimed if not m.ok)]
        self._update(
            finalists=[*self.result.finalists, *(m for m in retimed if m.ok)], rejected=rejected
        )
        if self.journal:
            self.journal.add_final(indices, retimed)
        return bool(retimed)

    def _explain_failures(self) -> None:
        result = self.result
        if not (result.ranking or result.out_of_bounds) and (
            advice := likely_cause(result.measurements, self._backend.likely_causes)
        ):
            self._update(notes=[*result.notes, advice])
        for measurement in result.outcomes() if result.baseline is not None else ():
            if measurement.config == result.baseline and not measurement.ok:
                self.note(f"The baseline failed ({measurement.status}): {measurement.message}")

    def note(self, note: str) -> None:
        self._warn(note)
        self._update(notes=[*self.result.notes, note])

    def _update(self, **changes: Any) -> None:
        earlier, self.result = self.result, replace(self.result, **changes)
        # These fields do not affect the ranking, and sorting again slows a replay by a tenth.
        if "ranking" in vars(earlier) and changes.keys() <= {"notes", "seconds", "time_spent"}:
            vars(self.result)["ranking"] = earlier.ranking


def log_start(name: str, backend: Backend) -> None:
    several = f"{backend.device_count} × " * (backend.device_count > 1)
    logger.info("%s: tuning on %s%s", name, several, backend.device)


def _digest_of(conditions: Mapping[str, str]) -> str:
    return digest(sorted(conditions.items()))
