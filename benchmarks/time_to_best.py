"""The wall time until a search has measured a gemm within 5% of the best, beside Kernel Tuner.

python -m benchmarks.time_to_best

A sweep of the whole space first finds those configurations, so that both tuners are scored on
the same timings. Each search then starts in a new process, with cold build caches, and is timed
from just before that start. A start that is not timed comes first, to write Python's bytecode.
"""

import argparse
import math
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import msgspec
from msgspec.structs import replace

from benchmarks.tuner_process import Task, TimedMeasurement, gemm, runnable, stream_measurements
from tunefork.tuner.runtimes.discovery import select

_CLOSE = 1.05
_SWEEP_SEED = 1 << 20


class Sweep(msgspec.Struct):
    device: str
    size: int
    space: str
    times_ms: dict[int, float]
    """Of each configuration that was ok, by its index."""

    @property
    def best_ms(self) -> float:
        return min(self.times_ms.values())

    def is_close(self, index: int, time_ms: float | None = None) -> bool:
        """`time_ms` counts only for a configuration that the sweep did not time."""
        return self.times_ms.get(index, time_ms or math.inf) <= _CLOSE * self.best_ms


@contextmanager
def cold_start(task: Task) -> Iterator[Iterator[TimedMeasurement]]:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache,
        closing(stream_measurements(task, Path(cache))) as measurements,
    ):
        yield measurements


def start_once(task: Task) -> None:
    with cold_start(task) as measurements:
        next(measurements)


def load_or_sweep(task: Task, path: Path | None, budget: int | None) -> Sweep:
    """With a `budget`, a search of that length stands in for the sweep."""
    subject = select().name, task.size, task.space
    if path and path.exists():
        sweep = msgspec.json.decode(path.read_bytes(), type=Sweep)
        if (found := (sweep.device, sweep.size, sweep.space)) != subject:
            raise SystemExit(f"{path} is a sweep of {found}, not of {subject}")
        start_once(task)
        return sweep
    sweeping = replace(task, searcher=None if budget else "full", seed=_SWEEP_SEED)
    with cold_start(sweeping) as measurements:
        measured = islice(measurements, budget or len(task.indices))
        sweep = Sweep(*subject, {m.index: m.time_ms for m in measured if m.time_ms})
    if path:
        path.write_bytes(msgspec.json.encode(sweep))
    return sweep


def seconds_to_reach(sweep: Sweep, task: Task, patience: float) -> tuple[float, float]:
    """The seconds until any measurement, and until a close one; infinite after `patience`."""
    elapsed, reached = [], math.inf
    with cold_start(task) as measurements:
        for measured in measurements:
            elapsed.append(measured.elapsed)
            if close := sweep.is_close(measured.index, measured.time_ms):
                reached = measured.elapsed
            if close or measured.elapsed > patience:
                break
    print(
        f"{task.tuner}, seed {task.seed}: {reached:.2f} s, {len(elapsed)} measured, "
        f"the first after {elapsed[0]:.2f} s",
        flush=True,
    )
    return elapsed[0], reached


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--space", default="fast")
    parser.add_argument("--strategy", default="adaptive_tabu_greywolf", help="Kernel Tuner's")
    parser.add_argument("--no-peer", action="store_true", help="leave Kernel Tuner out")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--patience", type=float, default=60, help="seconds for one search")
    parser.add_argument("--sweep", type=Path, help="a file that keeps the sweep for the next run")
    parser.add_argument("--sweep-budget", type=int, help="find the best by a search, not a sweep")
    options = parser.parse_args()

    ours = Task(options.size, options.space, runnable(gemm(options.size, options.space)))
    sweep = load_or_sweep(ours, options.sweep, options.sweep_budget)
    close = sum(map(sweep.is_close, sweep.times_ms))
    print(
        f"{sweep.device}: {close} of {len(sweep.times_ms)} are within 5% of the best, "
        f"{2 * options.size**3 / sweep.best_ms / 1e9:.1f} TFLOP/s",
        flush=True,
    )
    peer = replace(ours, tuner="Kernel Tuner", searcher=options.strategy)
    for task in [ours] if options.no_peer else [ours, peer]:
        if task is peer:
            start_once(task)
        seeds = [replace(task, seed=seed) for seed in range(options.seeds)]
        runs = [seconds_to_reach(sweep, each, options.patience) for each in seeds]
        first, reached = map(statistics.median, zip(*runs, strict=True))
        print(
            f"{task.tuner} ({task.searcher or 'default'}): median {reached:.2f} s, "
            f"the first measurement after {first:.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
