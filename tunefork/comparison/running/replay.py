"""One run: a searcher on a replayed target, with a simulated clock."""

import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np

from tunefork.comparison.data import Run
from tunefork.comparison.running.watchdog import TimedOut, Watchdog
from tunefork.comparison.settings import Settings, run_seed
from tunefork.strategy import Outcome, Strategy
from tunefork.strategy import logger as strategy_logger
from tunefork.tuner.backends.replay import ReplayBackend
from tunefork.tuner.errors import SearcherError
from tunefork.tuner.results.recording import Recording
from tunefork.tuner.search.loop import Listener, Loop, StopReason


class ReplayLoop(Loop):
    """The loop on the replay's clock, which may leave the searcher's real time out."""

    def __init__(
        self, target: Recording, settings: Settings, seed: int, listener: Listener, any_order: bool
    ) -> None:
        self._replay = ReplayBackend(
            target, compilers=settings.compilers, real_time=settings.overhead
        )
        timed = settings.compilers is not None
        batch = (any_order and settings.any_order_batch) or settings.batch
        super().__init__(self._replay, seed, batch, listener=listener, timed=timed)

    def clock(self) -> float:
        return self._replay.clock()


def run_once(
    strategy: Strategy, target: Recording, settings: Settings, timeout: float, repeat: int
) -> Run:
    """Search once. If the searcher fails, the run has its error and what it had measured."""
    seed, budget = run_seed(settings.seed, target, repeat), settings.budget_for(target)
    replayed = target
    if settings.noise:
        # A separate random stream, so that noise does not change the searcher's draws.
        factors = np.random.default_rng([seed, 1]).lognormal(0, settings.noise, len(target.costs))
        replayed = replace(target, costs=target.costs * factors)
    watchdog = Watchdog(timeout)
    any_order = bool(settings.any_order_batch) and strategy.is_time_aware
    loop = ReplayLoop(replayed, settings, seed, watchdog.reset, any_order)
    outcome, failure, timed_out = Outcome(StopReason.ERROR), "", False
    started = time.perf_counter()
    try:
        # What a searcher prints must not end up in the tables or the JSON.
        with _silence_warnings(), redirect_stdout(sys.stderr), watchdog:
            outcome = strategy.run(loop, budget)
    except (Exception, SystemExit, TimedOut) as error:
        cause = str(error) if isinstance(error, SearcherError) else repr(error)
        if timed_out := isinstance(error, TimedOut):
            cause = describe_timeout(timeout)
        line = _failing_line(error.__cause__ or error)
        failure = f"{cause} ({describe_run(target, settings, repeat)}{line})"
    overhead = round(time.perf_counter() - started - loop.waited, 6)
    indices = np.array([index for index in loop.proposed if index in loop.finished_at], np.intp)
    seconds = np.array([loop.finished_at[index] for index in indices.tolist()], np.float64)
    if budget.seconds is not None and len(seconds):
        # The loop lets the last measurement finish late; only the first may here.
        in_time = seconds <= max(budget.seconds, seconds.min())
        indices, seconds = indices[in_time], seconds[in_time]
    reason, notes = outcome.stop_reason, outcome.notes
    return Run(indices, seconds.round(6), reason, notes, overhead, failure, timed_out)


def describe_run(target: Recording, settings: Settings, repeat: int) -> str:
    return f"on {target.name}, with seed {run_seed(settings.seed, target, repeat)}"


def describe_timeout(timeout: float) -> str:
    return f"it proposed nothing new within the timeout of {timeout:g} s"


def _failing_line(error: BaseException) -> str:
    """The last line that ran in the searcher's own file, since no traceback is shown."""
    outside = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith(("tunefork.", "contextlib"))
    ]
    own = [f", at line {line} of {Path(f).name}" for f, line in outside if f == outside[0][0]]
    return own[-1] if own else ""


@contextmanager
def _silence_warnings() -> Iterator[None]:
    """Silence the strategy's warnings. They are also its notes, which are reported only once."""
    was_disabled, strategy_logger.disabled = strategy_logger.disabled, True
    try:
        yield
    finally:
        strategy_logger.disabled = was_disabled
