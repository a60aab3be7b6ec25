"""Replay one search over all the sizes of a recorded kernel, beside a search for each size.

python -m benchmarks.workload FILE... [--size-column size] [--compilers 15] [--leave-out 20]

Give a result for each size, or one CSV file with a column for the size. A share is a size's
optimum over the time of the configuration that was chosen for it, and is 0 if that one fails.
"""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Annotated, Any

import typer

import tunefork
from tunefork import Result, Results, TuningError, Workload
from tunefork.tuner.results.result import config_key
from tunefork.tuner.search.budget import default_batch


def load_workload(paths: Sequence[Path], size_columns: Sequence[str]) -> Workload:
    if size_columns:
        (path,) = paths
        return tunefork.load(path).by_size(*size_columns)
    loaded = (result for path in paths for result in Results.load(path).values())
    return Results({str(result.size): result for result in loaded}).by_size()


def share(recording: Result, config: Any) -> float:
    (index,) = recording.recording.space.indices([config])
    return 0.0 if index < 0 else recording.best.cost / float(recording.recording.costs[index])


def tuned_shares(workload: Workload, results: Sequence[Result]) -> list[float]:
    pairs = zip(workload.sizes, results, strict=True)
    return [share(workload.make(**size), r.best.config) if r.ranking else 0 for size, r in pairs]


def left_out_share(workload: Workload, size: dict[str, Any], **settings: Any) -> float:
    """The size takes no part in the search, which has the whole budget for the others."""
    others = Workload(workload.make, [each for each in workload.sizes if each != size])
    try:
        config = tunefork.tune(others, **settings).dispatch()(**size)
    except TuningError:
        return 0.0
    return share(workload.make(**size), config)


def report(label: str, shares: Sequence[Sequence[float]], rest: str = "") -> None:
    """`shares` has a list for each seed."""
    means = list(map(fmean, shares))
    error = stdev(means) / len(means) ** 0.5 if len(means) > 1 else float("nan")
    worst = fmean(map(min, shares))
    print(
        f"{label:<20} mean {fmean(means):.3f} ± {error:.3f}, worst size {worst:.3f}{rest}",
        flush=True,
    )


def main(
    paths: list[Path],
    size_column: Annotated[list[str] | None, typer.Option(help="Of a CSV file.")] = None,
    budget: int = 300,
    seeds: int = 20,
    compilers: Annotated[int, typer.Option(help="Sets the batch, as on a device.")] = 1,
    searcher: str | None = None,
    separately: Annotated[bool, typer.Option(help="Also search each size alone.")] = True,
    leave_out: Annotated[int, typer.Option(help="Seeds for leaving each size out in turn.")] = 0,
) -> None:
    workload = load_workload(paths, size_column or ())
    sizes, batch = workload.sizes, default_batch(compilers, budget)
    settings: dict[str, Any] = {"budget": budget, "batch": batch, "searcher": searcher}
    print(f"{len(sizes)} sizes, {budget} measurements, batch {batch}, {seeds} seeds")
    runs = {
        "together": [
            list(tunefork.tune(workload, seed=s, **settings).values()) for s in range(seeds)
        ]
    }
    if separately:
        each = round(budget / len(sizes))
        own: dict[str, Any] = settings | {"budget": each, "batch": default_batch(compilers, each)}
        runs["each size alone"] = [
            [tunefork.tune(workload.make(**size), seed=s, **own) for size in sizes]
            for s in range(seeds)
        ]
    for label, by_seed in runs.items():
        builds = fmean(
            len({config_key(m.config) for r in results for m in r.measurements})
            for results in by_seed
        )
        shares = [tuned_shares(workload, results) for results in by_seed]
        report(label, shares, f", {builds:.0f} distinct configurations")
    if leave_out:
        shares = [
            [left_out_share(workload, size, seed=s, **settings) for size in sizes]
            for s in range(leave_out)
        ]
        report("sizes left out", shares)


if __name__ == "__main__":
    typer.run(main)
