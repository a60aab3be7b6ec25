"""The progress bar of a run, on standard error."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import rich.progress
    from rich.console import Console

    from tunefork.tuner.results.measurement import Measurement
    from tunefork.tuner.results.result import Result

RATE_UNITS = {"gflops": "GFLOP/s", "gbps": "GB/s"}


@cache
def standard_error() -> Console:
    """One console for bars and messages, so that they do not overwrite each other."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, stderr=True)


def describe_cost(measurement: Measurement, objective: str) -> str:
    """Such as `1.25 ms, 860 GFLOP/s`."""
    from tunefork.tuner.results.measurement import TIME  # loads NumPy, which --help must not

    if objective != TIME:
        return f"cost {measurement.cost:.5g}"
    rates = [
        f"{measurement.metrics[r]:,.1f} {u}"
        for r, u in RATE_UNITS.items()
        if r in measurement.metrics
    ]
    return ", ".join([f"{measurement.cost:.4g} ms", *rates])


class Progress:
    """Shows the best so far and the time left; nothing at all unless `visible`."""

    def __init__(
        self, planned: int, seconds: float | None, clock: Callable[[], float], visible: bool
    ) -> None:
        self._planned_count, self._seconds, self._clock = planned, seconds, clock
        self._done = 0
        self._best: dict[str, Measurement] = {}
        self._bar = _new_bar() if visible else None
        if self._bar:
            self._task = self._bar.add_task("", total=1, count="", best="")

    def __enter__(self) -> None:
        if self._bar:
            self._bar.start()

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def add(self, result: Result, measurements: Iterable[Measurement]) -> None:
        """Count these measurements, and show the name and the best of the run that they are of."""
        if not self._bar:
            return
        best = self._best.get(result.name)
        for measurement in measurements:
            self._done += 1
            eligible = measurement.ok and not measurement.violation
            if eligible and (not best or measurement.cost < best.cost):
                best = self._best[result.name] = measurement
        by_time = self._clock() / self._seconds if self._seconds else 0
        self._bar.update(
            self._task,
            description=result.name,
            completed=max(self._done / max(self._planned_count, 1), by_time),
            count=f"{self._done}" if self._seconds else f"{self._done}/{self._planned_count}",
            best=f"best {describe_cost(best, result.objective)}" if best else "none ok yet",
        )


def _new_bar() -> rich.progress.Progress:
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[count]}  {task.fields[best]}", markup=False),
        TimeRemainingColumn(),
        console=standard_error(),
        transient=True,
        redirect_stdout=False,
        disable=not (standard_error().is_terminal or standard_error().is_jupyter),
    )
