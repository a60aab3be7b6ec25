"""Building large spaces, beside Kernel Tuner's Searchspace: time and peak memory.

python -m benchmarks.spaces

Each build has a fresh process, whose imports count towards its memory but not its time.
"""

import itertools
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunefork import Space, TuningError
from tunefork.tuner.expressions.formula import Dependent

RUNS = 5
GEMM_RULES = [
    "KWG % KWI == 0",
    "MWG % (MDIMC * VWM) == 0",
    "NWG % (NDIMC * VWN) == 0",
    "MWG % (MDIMA * VWM) == 0",
    "NWG % (NDIMB * VWN) == 0",
    "KWG % (MDIMC * NDIMC // MDIMA) == 0",
    "KWG % (MDIMC * NDIMC // NDIMB) == 0",
]
Description = tuple[dict[str, list[int]], Sequence[Dependent]]


def gemm(copies: int) -> Description:
    """The 241,600 configurations of the CLTune paper, times the values of one more parameter."""
    parameters = {
        **{name: [16, 32, 64, 128] for name in ("MWG", "NWG")},
        **{name: [8, 16, 32] for name in ("MDIMC", "NDIMC", "MDIMA", "NDIMB")},
        **{name: [1, 2, 4, 8] for name in ("VWM", "VWN")},
        **{name: [0, 1] for name in ("STRM", "STRN", "SA", "SB")},
        **{"KWG": [16, 32], "KWI": [2, 8], "EXTRA": list(range(copies))},
    }
    return parameters, GEMM_RULES


TWELVE = {name: list(range(1, 11)) for name in "abcdefghijkl"}
FOUR = {name: list(range(1, 1001)) for name in "abcd"}
CASES: dict[str, Description] = {
    "gemm": gemm(1),
    "gemm x 10": gemm(10),
    "four lambdas, interleaved": (
        TWELVE,
        [
            lambda a, e, i: a * e == i,
            lambda b, f, j: b + f == j,
            lambda c, g, k: c * g == k,
            lambda d, h, l: d + h == l,  # noqa: E741
        ],
    ),
    "a * b * c <= 1000, of 1,000 values": (FOUR, ["a * b * c <= 1000 and d <= 100"]),
    "one sum of all twelve": (TWELVE, [" + ".join(TWELVE) + " <= 24"]),
    "the same, as a lambda": (TWELVE, [lambda config: sum(config.values()) <= 24]),
    "neighbours differ": (TWELVE, [f"{a} != {b}" for a, b in itertools.pairwise(TWELVE)]),
    "a lambda that hides its logic": (TWELVE, [lambda config: len(set(config.values())) == 2]),
}


@dataclass(frozen=True)
class Build:
    size: int | None
    """None for a refusal."""
    seconds: float
    cpu_seconds: float
    peak_mb: float


def timed(build: Callable[[], int | None]) -> Build:
    started, cpu_started = time.perf_counter(), time.process_time()
    size = build()
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return Build(size, seconds, cpu_seconds, peak)


def ours(case: str) -> Build:
    def build() -> int | None:
        try:
            return Space(*CASES[case]).size
        except TuningError:
            return None

    return timed(build)


def theirs(case: str) -> Build:
    """With its default solver, the quickest that it installs, and strings, which it optimises."""
    from kernel_tuner.searchspace import Searchspace

    parameters, rules = CASES[case]
    return timed(lambda: int(Searchspace(parameters, list(rules), max_threads=1024).size))


def afresh(builder: Callable[[str], Build], case: str, runs: int = 1) -> Build:
    """The run of median CPU time."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        builds = sorted(pool.map(builder, [case] * runs), key=lambda build: build.cpu_seconds)
    return builds[runs // 2]


def show(name: str, build: Build) -> Build:
    size = "refused" if build.size is None else f"{build.size:,}"
    print(f"{name:38}{size:>16}{build.seconds:9.3f}{build.cpu_seconds:9.3f}{build.peak_mb:9.0f}")
    return build


def show_lookups(space: Space) -> None:
    rng = np.random.default_rng(0)
    radices = [len(values) for values in space.parameters.values()]
    lookups: dict[str, Callable[[], Any]] = {
        "index": lambda: space.index(space[rng.integers(len(space))]),
        "neighbours": lambda: space.neighbours(int(rng.integers(len(space)))),
        "distance 2": lambda: space.neighbours(int(rng.integers(len(space))), 2),
        "nearest": lambda: space.nearest(rng.integers(radices), rng),
    }
    medians = {
        name: statistics.median(timed(lookup).cpu_seconds for _ in range(51))
        for name, lookup in lookups.items()
    }
    print(f"{len(space):12,}:", ", ".join(f"{n} {1e6 * s:,.0f}" for n, s in medians.items()))


def main() -> None:
    print(f"{'':38}{'valid':>16}{'wall s':>9}{'CPU s':>9}{'peak MB':>9}")
    seconds = []
    names = list(CASES)
    for case in names[:2]:
        own = show(f"{case}, tunefork", afresh(ours, case, RUNS))
        peer = show(f"{case}, Kernel Tuner", afresh(theirs, case, RUNS if case == "gemm" else 1))
        if own.size != peer.size:
            raise SystemExit("the two spaces differ")
        print(f"  {peer.cpu_seconds / own.cpu_seconds:.1f} times faster, in CPU time")
        seconds.append(own.cpu_seconds)
    print(f"Ten times the size takes {seconds[1] / seconds[0]:.1f} times as long.")
    print("\nFrom a product of 10^12")
    for case in names[2:]:
        show(case, afresh(ours, case))
    print("\nMedian microseconds for a look-up in gemm")
    for case in names[:2]:
        show_lookups(Space(*CASES[case]))


if __name__ == "__main__":
    main()
