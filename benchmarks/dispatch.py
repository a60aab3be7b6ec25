"""Leave each size of a recorded kernel out, and choose for it from the other sizes.

python -m benchmarks.dispatch FILE... [--size-column size] [--seeds 5]

The dispatch rule runs beside the nearest size's winner: on all measurements, and on those of a
workload's search. It also prints what keeping only a few configurations costs.
"""

from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

import tunefork
from benchmarks.workload import load_workload, share
from tunefork import Results, Workload
from tunefork.dispatch.rule import distance
from tunefork.tuner.expressions.formula import Config, Value


def choices(results: Results, size: dict[str, Value]) -> tuple[Config, Config]:
    nearest = min(results.values(), key=lambda result: distance(size, result.size, size))
    return nearest.best.config, results.dispatch()(**size)


def main(
    paths: list[Path],
    size_column: Annotated[list[str] | None, typer.Option(help="Of a CSV file.")] = None,
    per_size: Annotated[int, typer.Option(help="The search's budget for each size.")] = 27,
    seeds: int = 5,
) -> None:
    workload = load_workload(paths, size_column or ())

    def recorded(some: Workload) -> Results:
        return Results({str(size): some.make(**size) for size in some.sizes}, some)

    full, sparse = [], []
    for size in workload.sizes:
        others = Workload(workload.make, [each for each in workload.sizes if each != size])
        truth, budget = workload.make(**size), per_size * len(others.sizes)
        full.append([share(truth, config) for config in choices(recorded(others), size)])
        for seed in range(seeds):
            searched = tunefork.tune(others, budget=budget, seed=seed)
            sparse.append([share(truth, config) for config in choices(searched, size)])
    for label, rows in ("all measurements", full), (f"{per_size} for each size", sparse):
        for rule, shares in zip(
            ("nearest winner", "dispatch"), zip(*rows, strict=True), strict=False
        ):
            print(f"{label:<18} {rule:<15} mean {fmean(shares):.3f}, worst {min(shares):.3f}")
    for keep in 1, 3, 5:
        print(f"keep={keep}: {recorded(workload).dispatch(keep)}")


if __name__ == "__main__":
    typer.run(main)
