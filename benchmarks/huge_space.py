"""Tuning in a constrained space of 10^15: start-up, memory, and the searchers' quality.

python -m benchmarks.huge_space [--seeds 30]

The costs are made up, since such a space cannot be recorded: a model of a tiled kernel, with
interactions, a rough surface and failures. No cost is below 1, and the best is close to it.
"""

import argparse
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from typing import Any

import numpy as np

import tunefork
from tunefork import Conditional, Function, Output, Permutation, Problem, Space

BUDGETS = 50, 100, 200
SEARCHERS = "random", "ils", "bayes"
RUNS = 5
SOURCE = "void tile(int *out) { out[0] = TILE_M % GROUP_M; }"

SIDES = [2**n for n in range(9)]
PARAMETERS = {
    **{f"TILE_{axis}": SIDES for axis in "MNK"},
    **{f"GROUP_{axis}": SIDES[:6] for axis in "MN"},
    "STAGES": range(1, 9),
    **{f"UNROLL_{n}": range(1, 9) for n in range(5)},
    **{f"LOAD_{n}": ["plain", "vector", "async"] for n in range(3)},
    "ORDER": Permutation("mnkb"),
    "SWIZZLE": [False, True],
    "SWIZZLE_WIDTH": Conditional(SIDES[1:], when="SWIZZLE"),
    "PREFETCH": range(16),
    "PAD": range(9),
}
CONSTRAINTS = [
    "TILE_M % GROUP_M == 0 and TILE_N % GROUP_N == 0",
    "GROUP_M * GROUP_N <= 512",
    "(TILE_M + TILE_N) * TILE_K * STAGES <= 65536",
    " + ".join(f"UNROLL_{n}" for n in range(5)) + " <= 26",
    "SWIZZLE_WIDTH <= TILE_N or not SWIZZLE",
    "PREFETCH <= 4 * STAGES",
]


def cost(config: dict[str, Any]) -> float:
    per_item = config["TILE_M"] * config["TILE_N"] / (config["GROUP_M"] * config["GROUP_N"])
    if per_item > 1024:
        raise MemoryError("out of registers")
    ratios = [
        per_item / 32,
        config["GROUP_M"] * config["GROUP_N"] / 128,
        config["TILE_M"] / config["TILE_N"],
        config["TILE_K"] * config["STAGES"] / 96,
        (config["PREFETCH"] + 1) / (2 * config["STAGES"]),
    ]
    penalty = sum(0.1 * abs(math.log2(ratio)) for ratio in ratios)
    penalty += sum(0.1 / (n + 1) * abs(math.log2(config[f"UNROLL_{n}"] / 4)) for n in range(5))
    wanted_load = "async" if config["STAGES"] > 1 else "vector"
    penalty += sum(0.06 * (config[f"LOAD_{n}"] != wanted_load) for n in range(3))
    penalty += 0.08 * (3 - config["ORDER"].index("k"))
    penalty += 0.03 * abs(math.log2(config["SWIZZLE_WIDTH"] / 8)) if config["SWIZZLE"] else 0.15
    roughness = 0.03 * zlib.crc32(repr(config).encode()) / 2**32
    return math.exp(penalty + roughness)


def child(task: str) -> None:
    """Prints the time and this process's CPU time at the first measurement, and its peak MB."""
    space = Space(PARAMETERS, CONSTRAINTS)
    target: Function | Problem = Function(cost, space)
    if task == "C kernel":
        output = Output(np.ones(1, np.int32), expected=np.zeros(1, np.int32))
        target = Problem(SOURCE, "tile", space, [output], language="c")
    times: list[tuple[float, float]] = []
    budget = 1000 if task == "memory" else 5
    tunefork.tune(
        target,
        budget=budget,
        seed=0,
        progress=False,
        callback=lambda _: times.append((time.time(), time.process_time())),
    )
    print(*times[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def in_new_process(task: str) -> tuple[float, float, float]:
    """With a cold build cache: the wall and CPU seconds to the first measurement, and the MB."""
    command = [sys.executable, "-m", "benchmarks.huge_space", "--child", task]
    with tempfile.TemporaryDirectory() as cache:
        started = time.time()
        output = subprocess.check_output(command, env=os.environ | {"TUNEFORK_CACHE": cache})
    first, cpu_seconds, peak = map(float, output.split())
    return first - started, cpu_seconds, peak


def scores(space: Space, searcher: str, seed: int) -> list[float]:
    """1 over the best cost, after each of the budgets."""
    result = tunefork.tune(
        Function(cost, space), searcher=searcher, budget=max(BUDGETS), seed=seed, progress=False
    )
    return [1 / min(m.cost for m in result.measurements[:budget]) for budget in BUDGETS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        child(arguments.child)
        return
    space = Space(PARAMETERS, CONSTRAINTS)
    print(f"{space.size:.2e} valid configurations of {len(PARAMETERS)} parameters")
    for task in "function", "C kernel":
        wall, cpu, _ = np.median([in_new_process(task) for _ in range(RUNS)], axis=0)
        print(f"First measurement of a {task}: after {wall:.2f} s, {cpu:.2f} s of the tuner's CPU")
    print(f"Peak memory after 1,000 measurements: {in_new_process('memory')[2]:.0f} MB")
    print(f"Mean score and its standard error after {BUDGETS}, over {arguments.seeds} seeds")
    for searcher in SEARCHERS:
        table = np.array([scores(space, searcher, seed) for seed in range(arguments.seeds)])
        errors = table.std(axis=0) / math.sqrt(max(1, len(table) - 1))
        cells = (
            f"{mean:.3f} ± {error:.3f}" for mean, error in zip(table.mean(0), errors, strict=True)
        )
        print(f"{searcher:8}", "  ".join(cells))


if __name__ == "__main__":
    main()
