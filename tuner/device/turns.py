"""Timing finalists in turns, so that whatever the device does to one it does to all."""

import logging
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from tunefork.tuner.device import timing
from tunefork.tuner.device.examiner import Candidate
from tunefork.tuner.device.rig import Rig, failed
from tunefork.tuner.device.worker import Failure
from tunefork.tuner.measurement import Measurement, Status

logger = logging.getLogger(__name__)

LEAST_ROUNDS = 17
"""The fewest in which one freak round cannot make a tie."""
_MOST_ROUNDS = 101
_SECONDS = 1.0
_LAUNCHES_A_TURN = 5


class _Dropout(Exception):
    def __init__(self, candidate: Candidate, failure: Failure) -> None:
        self.candidate, self.failure = candidate, failure


def time_in_turns(rig: Rig, candidates: Sequence[Candidate]) -> list[Measurement]:
    """Each finalist, checked again, with one sample a round. A failure restarts the rest."""
    remaining, dropped = list(candidates), []
    while remaining:
        rig.crew.runner.begin_job()
        try:
            rounds = _play(rig, remaining)
        except _Dropout as dropout:
            if dropout.failure.status == Status.CRASH and _survives_alone(rig, dropout.candidate):
                logger.warning("the final crashed with nobody to blame; the search's times decide")
                break
            remaining.remove(dropout.candidate)
            dropped.append(failed(dropout.candidate, dropout.failure))
        else:
            return [rig.measured(c, rounds[c.index]) for c in remaining] + dropped
    return dropped


def _survives_alone(rig: Rig, candidate: Candidate) -> bool:
    """Finalists share a process, so one may have damaged it for another."""
    try:
        return rig.check_and_time(candidate).ok
    except Failure:
        return False


def _play(rig: Rig, candidates: list[Candidate]) -> dict[int, list[float]]:
    examiner, runner = rig.examiner, rig.crew.runner
    for candidate in candidates:
        with _answering_for(candidate):
            examiner.load(runner, candidate, alone=candidate is candidates[0])
            examiner.verify(runner, candidate)
    with _answering_for(first := candidates[0]):
        timing.warm_up(partial(examiner.sample, runner, first), first.launch_ms)
        examiner.inspect(runner, first)

    rounds: dict[int, list[float]] = {candidate.index: [] for candidate in candidates}
    launches = min(_LAUNCHES_A_TURN, timing.burst_size(4 * first.launch_ms))
    deadline, order = time.monotonic() + _SECONDS, random.Random(0)
    for played in range(_MOST_ROUNDS):
        if played >= LEAST_ROUNDS and time.monotonic() > deadline:
            break
        for candidate in order.sample(candidates, len(candidates)):
            with _answering_for(candidate):
                turn = examiner.sample(runner, candidate, launches)
                # The buffers are shared, so a fault must be found before another's turn.
                examiner.inspect(runner, candidate)
            rounds[candidate.index].append(statistics.median(turn))
    return rounds


@contextmanager
def _answering_for(candidate: Candidate) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise _Dropout(candidate, failure) from None
