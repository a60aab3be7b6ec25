"""Measure every configuration of a space, to ship as a recording.

python -m benchmarks.record_space gemm tunefork/recordings/gemm_H200.json.gz
"""

from dataclasses import replace
from pathlib import Path

import typer

import tunefork

RUNS = 20


def gemm() -> tunefork.Problem:
    """The part of `large` that treats A and B alike, and stages in the work-group's shape."""
    problem = tunefork.kernels.gemm()
    part = "MDIMA == MDIMC and NDIMB == NDIMC and STRM == STRN and SA == SB and KWG == 16"
    return replace(problem, space=problem.space.where(part))


def conv2d() -> tunefork.Problem:
    """A stencil, between the limits of memory and of arithmetic; without the extreme shapes."""
    problem = tunefork.kernels.conv2d()
    return replace(problem, space=problem.space.where("WGSX >= 16 and WGSY >= 4"))


def gemv() -> tunefork.Problem:
    """Bound by memory, with too few rows to fill a GPU unless work-items share them."""
    return tunefork.kernels.gemv(2048, 16384, variant="fast")


SPACES = {"gemm": gemm, "conv2d": conv2d, "gemv": gemv}


def compact(measurement: tunefork.Measurement) -> tunefork.Measurement:
    """Without the samples and the digits that no timer has."""
    if measurement.time_ms is None:
        return measurement
    time_ms = float(f"{measurement.time_ms:.5g}")
    metrics = {name: round(value, 1) for name, value in measurement.metrics.items()}
    return replace(measurement, time_ms=time_ms, cost=time_ms, samples=(), metrics=metrics)


def main(space: str, output: Path, journal: Path | None = None) -> None:
    final = tunefork.Final(finalists=0)
    result = tunefork.tune(
        SPACES[space](), searcher="full", runs=RUNS, final=final, journal=journal, progress=True
    )
    replace(result, measurements=list(map(compact, result.measurements))).save(output)
    print(result, f"in {result.seconds:.0f} s on {result.device}")


if __name__ == "__main__":
    typer.run(main)
