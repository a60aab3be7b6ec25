"""One target's run, from the first proposal to the winner."""

import logging
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from tunefork import targets
from tunefork.progress import Progress
from tunefork.strategy import Strategy
from tunefork.tuner.budget import Budget
from tunefork.tuner.device.backend import DeviceBackend
from tunefork.tuner.device.job import Job
from tunefork.tuner.device.timing import Settings
from tunefork.tuner.errors import InputError, TuningError
from tunefork.tuner.final import Final, choose_finalists, rejections
from tunefork.tuner.journal import Journal, Keeper
from tunefork.tuner.loop import Loop, StopReason
from tunefork.tuner.measurement import Measurement
from tunefork.tuner.objective import Objective, Scorer
from tunefork.tuner.result import Result
from tunefork.tuner.verification import likely_cause

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """The checked settings of a call to `tune`, which hold for each of its targets."""

    strategy: Strategy
    budget: Budget
    seed: int | None
    batch: int | None
    device: object
    settings: Settings
    final: Final
    journal: Journal | None
    objective: Objective | None
    initial: Sequence[Mapping[str, Any]]
    callback: Callable[[Measurement], object] | None
    progress: bool


class Tuning:
    """Construction checks everything and starts nothing."""

    def __init__(
        self, name: str, target: targets.Target, request: Request, previous: Result | None
    ) -> None:
        self._request = request
        self._backend, outline = targets.open_target(name, target, request.device, request.settings)
        space, final = outline.space, request.final
        baseline = [] if final.baseline is None else [final.baseline]
        self._first = list(dict.fromkeys(map(space.index, [*baseline, *request.initial])))
        self._further = self._further_jobs()
        self._score: Callable[[Measurement], Measurement] = lambda measurement: measurement
        if request.objective is not None:
            self._score = Scorer(
                request.objective, [*space.parameters, *targets.metric_names(target)]
            )
        self._previous = _carried_over(previous, outline) if previous else {}
        self._keeper: Keeper | None = None
        self.result = replace(
            outline,
            searcher=request.strategy.label(request.budget, len(space)),
            baseline=space[self._first[0]] if baseline else None,
            margin=final.margin,
        )
        """As far as the run has come."""

    def run(self) -> None:
        """Search and decide. Ctrl-C ends it early; an error carries `result` with it."""
        started = time.perf_counter()
        try:
            with closing(self._backend):
                self._search()
                self._decide()
        except KeyboardInterrupt:
            self._update(stop_reason=StopReason.INTERRUPTED)
        except TuningError as error:
            self._update(stop_reason=StopReason.ERROR)
            error.result = self.result
            raise
        self._update(seconds=round(time.perf_counter() - started, 3))
        if not self.result.ranking and (advice := likely_cause(self.result.measurements)):
            self._update(notes=[*self.result.notes, advice])
        if self._keeper:
            try:
                self._keeper.end(self.result)
            except TuningError as error:
                error.result = self.result
                raise

    def _search(self) -> None:
        request = self._request
        loop = self._open_loop()
        planned = request.strategy.planned(request.budget, len(loop.space))
        planned = min(len(loop.space), len(self._previous) + max(planned, len(self._first)))
        self._progress = Progress(self.result, planned, request.budget.seconds, request.progress)
        self._loop = loop
        try:
            with self._progress:
                self._progress.show(loop)
                loop.measure(self._previous)
                loop.measure(self._first)
                spent = len(loop.proposed) - len(self._previous)
                outcome = request.strategy.run(loop, request.budget, spent)
        finally:
            self._update(measurements=list(loop.known().values()))
        notes = [*self.result.notes, *outcome.notes]
        self._update(stop_reason=outcome.stop_reason, model=outcome.model, notes=notes)

    def _open_loop(self) -> Loop:
        request, backend = self._request, self._backend
        seed, batch, known = request.seed, request.batch, self._previous
        if request.journal:
            keeper = Keeper(request.journal, backend, request.settings.timeout)
            if earlier := keeper.earlier_start(self.result.searcher, seed):
                seed, batch = earlier.seed, batch or earlier.batch
            known = keeper.recalled | known
            self._update(notes=[*self.result.notes, *keeper.notes])
        seed = secrets.randbits(32) if seed is None else int(seed)
        self._update(seed=seed, batch=int(batch or backend.width))
        if request.journal:
            keeper.start(self.result)
            self._keeper = keeper
        logger.info("%s: tuning on %s", backend.name, backend.device)
        for note in self.result.notes:
            logger.warning("%s", note)
        recalled = {index: self._score(measurement) for index, measurement in known.items()}
        return Loop(
            backend,
            seed,
            self.result.batch,
            recalled=recalled,
            score=self._score,
            listener=self._hear,
        )

    def _hear(self, index: int, measurement: Measurement) -> bool:
        if self._keeper:
            position = self._loop.proposed.get(index, len(self._loop.proposed))
            self._keeper.add(index, position, measurement)
        self._progress.add(self._loop, measurement)
        callback = self._request.callback
        return bool(callback and callback(measurement))

    def _decide(self) -> None:
        backend, keeper = self._backend, self._keeper
        if not isinstance(backend, DeviceBackend):
            return
        if configs := choose_finalists(self.result.ranking, self._request.final):
            indices = list(map(backend.space.index, configs))
            retimed = keeper.recall_final(indices) if keeper else None
            if retimed is None:
                logger.info("%s: timing %d finalists again", backend.name, len(indices))
                retimed = backend.time_finalists(indices)
            retimed = list(map(self._score, retimed))
            self._update(
                finalists=[m for m in retimed if m.ok], rejected=[m for m in retimed if not m.ok]
            )
            if keeper:
                keeper.add_final(indices, retimed)
        backend.close()
        for rejected in rejections(self.result.ranking, self._further, self._request.settings):
            self._update(rejected=[*self.result.rejected, rejected])

    def _further_jobs(self) -> list[Job]:
        problems = self._request.final.further_problems
        if not isinstance(self._backend, DeviceBackend):
            if problems:
                raise InputError("validate_on needs a Problem to tune, on a device")
            return []
        for problem in problems:
            if problem.space.parameters.keys() != self._backend.space.parameters.keys():
                raise InputError(f"{problem.name} in validate_on has other parameters")
        return [Job(problem, self._backend.job.device) for problem in problems]

    def _update(self, **changes: Any) -> None:
        self.result = replace(self.result, **changes)


def _carried_over(previous: Result, outline: Result) -> dict[int, Measurement]:
    """The measurements of `previous`, by index, if they can be compared with new ones."""
    if previous.device != outline.device:
        raise InputError(f"previous was measured on {previous.device}, not on {outline.device}")
    if previous.details.get("conditions") != outline.details.get("conditions"):
        raise InputError(
            "previous was measured with another source, input, option, driver or timing"
        )
    indices = outline.space.indices([m.config for m in previous.measurements]).tolist()
    carried = {i: m for i, m in zip(indices, previous.measurements, strict=True) if i >= 0}
    if not carried:
        raise InputError(
            f"none of the configurations of previous is in the space of {outline.name}"
        )
    return carried
