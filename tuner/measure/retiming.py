"""Re-timing the best configurations after the search, interleaved so that drift cancels out."""

import logging
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tunefork.tuner.errors import InputError, require_count, require_positive
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.measure import timing
from tunefork.tuner.measure.pipeline import Candidate, MeasurementPipeline
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.results import pareto
from tunefork.tuner.results.measurement import TIME, Measurement, Status
from tunefork.tuner.results.result import TIE_MARGIN, Result, config_key, front_of
from tunefork.tuner.workers.process import Failure

logger = logging.getLogger(__name__)

MIN_ROUNDS = 17
"""With fewer, a single outlier could make two finalists tie."""
_MAX_ROUNDS = 101
_SECONDS = 1.0
_LAUNCHES_PER_SAMPLE = 5
_AFFORDABLE_MS = 10_000
_MIN_FINALISTS = 3


@dataclass(frozen=True)
class Final:
    """Settings for re-timing and validating the best configurations after the search.

    Pass it as `tune(final=...)`. The best configurations, called the finalists, are timed again in
    interleaved rounds, so that one lucky timing cannot decide the winner.

    Args:
        baseline: A configuration to compare with. It is always measured, and `Result.speedup` is
            relative to it.
        validate_on: Further problems with the same parameters, such as other sizes. The winner must
            give correct outputs on all of them.
        finalists: The most configurations to re-time for each objective. With 0, the timings from
            the search decide the winner.
        margin: The relative difference that counts as a tie. A finalist ties with the winner unless
            it is shown to be slower by more than this fraction.
    """

    baseline: Mapping[str, Any] | None = None
    validate_on: Sequence[Problem] | Problem = ()
    finalists: int = 12
    margin: float = TIE_MARGIN

    def __post_init__(self) -> None:
        require_count("finalists", self.finalists, minimum=0)
        require_positive("margin", self.margin)
        if not all(isinstance(problem, Problem) for problem in self.further_problems):
            raise InputError("validate_on takes a Problem or a list of them")

    @property
    def further_problems(self) -> list[Problem]:
        given = self.validate_on
        return list(given) if isinstance(given, Sequence) else [given]


def choose_finalists(result: Result, final: Final) -> list[Config]:
    """The best configurations, whose order may be due to noise, and the baseline.

    If some have been re-timed and none of the others seems to beat them, there are none.
    """
    if not result.ranking or not final.finalists:
        return []
    if result.finalists and not unconfirmed_front(result):
        return []
    retimed = {config_key(m.config) for m in result.finalists}
    candidates = result.ranking
    if retimed:
        candidates = [m for m in candidates if config_key(m.config) not in retimed]
    if not result.objectives:
        leaders = _best(candidates, final.finalists, result.objective)
    elif retimed:
        leaders = _near_front(unconfirmed_front(result), final.finalists)
    else:
        leaders = _near_front(candidates, final.finalists)
    ok = () if retimed or final.baseline is None else (*candidates, *result.out_of_bounds)
    baseline = [m for m in ok if m.config == final.baseline and m not in leaders]
    chosen = [m.config for m in leaders + baseline]
    # A lone finalist has no rival, but its metrics still need confirming.
    return chosen if len(chosen) > 1 or result.accumulates_finalists else []


def unconfirmed_front(result: Result) -> list[Measurement]:
    """The configurations that seem to belong in `pareto`, but have not been re-timed."""
    retimed = {config_key(m.config) for m in result.finalists}
    seeming = front_of(result.ranking) if result.objectives else result.ranking[:1]
    return [m for m in seeming if config_key(m.config) not in retimed]


def _best(ranking: Sequence[Measurement], count: int, objective: str) -> list[Measurement]:
    best_ms = ranking[0].time_ms or 0
    return [
        m
        for m in ranking[: min(count, _affordable(best_ms))]
        if objective != TIME or not timing.too_slow_to_win(m.cost, best_ms)
    ]


def _near_front(candidates: Sequence[Measurement], count: int) -> list[Measurement]:
    """The front and as many again from behind it, or an even selection if that is too many."""
    points = np.array([m.costs for m in candidates])
    front = front_of(candidates)
    count = min(count, _affordable(statistics.fmean(m.time_ms or 0 for m in front)))
    count = min(count * points.shape[1], max(count, 2 * len(front)))
    chosen: list[int] = []
    for layer in pareto.layers(points):
        chosen += layer[pareto.spread_out(points[layer], count - len(chosen))].tolist()
        if len(chosen) == count:
            break
    return [candidates[row] for row in chosen]


def _affordable(time_ms: float) -> int:
    return max(_MIN_FINALISTS, int(_AFFORDABLE_MS / MIN_ROUNDS / max(time_ms, 1e-6)))


class _FinalistFailed(Exception):
    def __init__(self, candidate: Candidate, failure: Failure) -> None:
        self.candidate, self.failure = candidate, failure


def time_interleaved(
    pipeline: MeasurementPipeline, candidates: Sequence[Candidate]
) -> list[Measurement]:
    """Verify each finalist again, and take one sample a round. A failure restarts the rest."""
    remaining, failed = list(candidates), []
    while remaining:
        with pipeline.using_runner():
            pipeline.workers.runner.begin_task()
        try:
            samples = _sample_in_rounds(pipeline, remaining)
        except _FinalistFailed as error:
            shared = error.failure.status in (Status.CRASH, Status.LAUNCH_ERROR)
            if shared and _passes_alone(pipeline, error.candidate):
                logger.warning(
                    "the finalists fail together but not alone (%s); the search's times decide",
                    error.failure.message,
                )
                break
            remaining.remove(error.candidate)
            failed.append(error.candidate.failed(error.failure))
        else:
            return [pipeline.summarise(c, samples[c]) for c in remaining] + failed
    return failed


def _passes_alone(pipeline: MeasurementPipeline, candidate: Candidate) -> bool:
    """Finalists share a process, so one may have corrupted it, or used up its memory."""
    try:
        return pipeline.verify_and_time(candidate).ok
    except Failure:
        return False


def _sample_in_rounds(
    pipeline: MeasurementPipeline, candidates: list[Candidate]
) -> dict[Candidate, list[float]]:
    for candidate in candidates:
        with _failures_of(pipeline, candidate):
            pipeline.verify(candidate, unload_others=candidate is candidates[0])
    with _failures_of(pipeline, first := candidates[0]):
        timing.warm_up(partial(pipeline.sample, first), first.launch_ms)
        pipeline.check_buffers(first)
    for candidate in candidates:
        candidate.readings.clear()

    launches = min(_LAUNCHES_PER_SAMPLE, timing.burst_size(4 * first.launch_ms))

    def sample(candidate: Candidate) -> float:
        with _failures_of(pipeline, candidate):
            times = pipeline.sample(candidate, launches)
            # The buffers are shared, so an error must be found before the next finalist runs.
            pipeline.check_buffers(candidate)
        return statistics.median(times)

    samples = timing.sample_in_rounds(sample, candidates, (MIN_ROUNDS, _MAX_ROUNDS), _SECONDS)
    # Once in each direction, so that a drift such as the device heating up cancels out.
    for candidate in [*candidates, *reversed(candidates)] if pipeline.has_observers else ():
        with _failures_of(pipeline, candidate):
            pipeline.observe(candidate, final=True)
            pipeline.check_buffers(candidate)
    for candidate in candidates:
        with _failures_of(pipeline, candidate):
            pipeline.recheck(candidate)
    return samples


@contextmanager
def _failures_of(pipeline: MeasurementPipeline, candidate: Candidate) -> Iterator[None]:
    try:
        with pipeline.using_runner():
            yield
    except Failure as failure:
        raise _FinalistFailed(candidate, failure) from None
