"""Time `matmul` at many sizes on a GPU, and write the winners that ship with the package.

python -m benchmarks.matmul_winners --language cuda --language opencl

The sizes are arguments of the kernel, so each build serves them all. It takes three stages: every
tiling at a few sizes; every order of the inner loop for the best tilings; and the best kernels at
all sizes. Other precisions than float32 take only the last, at the few sizes. Each result is
compared with NumPy's.
"""

import itertools
import math
import multiprocessing
import pkgutil
import statistics
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from tunefork.database import json_file
from tunefork.database.entry import Entry, RunnerUp
from tunefork.database.keys import BuiltInKernel
from tunefork.dispatch.rule import UNMEASURED, WHOLE
from tunefork.kernels.catalogue import VARIANTS, in_language
from tunefork.kernels.operands import OperandGenerator
from tunefork.kernels.precision import Precision
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.problem.planner import Planner
from tunefork.tuner.problem.problem import Problem, planner_for
from tunefork.tuner.results.formats.result_file import write_atomically
from tunefork.tuner.runtimes.discovery import select
from tunefork.tuner.runtimes.plan import BufferSlot, Plan, Program, ScratchSlot
from tunefork.tuner.runtimes.registry import language_named
from tunefork.tuner.runtimes.runtime import Binary, Runtime

Size = tuple[int, ...]
Values = tuple[int, ...]
"""A configuration in the order of `NAMES`: the tiling, the inner loop's order, WAVE and COPY."""
Times = dict[Size, dict[Values, float]]

MATMUL = VARIANTS["matmul"]
NAMES, RANGES = list(MATMUL.rules.values), list(MATMUL.rules.values.values())
TILING, KERNEL = 6, 10
WAVES = 0, 128, 256, 512, 1024, 2048

FEW_SIZES: list[Size] = [
    *[(128, 128, 512), (512, 512, 512), (1024, 1024, 1024), (3072, 3072, 1536)],
    *[(16, 4096, 4096), (64, 4096, 4096), (4096, 16, 4096), (4096, 64, 4096)],
    *[(4096, 4096, 64), (256, 256, 4096)],
]
SIDES = 16, 64, 256, 1024, 4096
ALL_SIZES: list[Size] = [
    *itertools.product(SIDES, SIDES, (64, 512, 4096)),
    *((side,) * 3 for side in (384, 512, 640, 896, 1024, 1280, 1536, 2048)),
    *[(701, 699, 703), (1409, 1411, 1407), (2561, 2559, 2563)],
]
ELEMENTS = 4096 * 4096
SCRATCH_BYTES = 2 << 30
PORTFOLIO = 32
"""Configurations that ship. Few suffice, and an application then compiles few."""


def config_of(values: Values) -> Config:
    return dict(zip(NAMES, values, strict=True))


def problem_at(precision: str, size: Size) -> Problem:
    settings = dict(zip("mnk", size, strict=True), alpha=1, beta=0)
    return MATMUL.family.build(OperandGenerator(precision, shapes_only=True), settings)[0]


@cache
def runtime_of(language: str) -> Runtime:
    runtime: Runtime = pkgutil.resolve_name(language_named(language).runtime)(
        select(None, language)
    )
    return runtime


@cache
def planner_at(language: str, precision: str, size: Size) -> Planner:
    return planner_for(in_language(problem_at(precision, size), language))


def plans_at(language: str, precision: str, size: Size, configs: list[Values]) -> list[Plan]:
    """Equal programs are one object, so that each is sent to the caller once."""
    plans = [planner_at(language, precision, size).plan(config_of(values)) for values in configs]
    shared = {step.program: step.program for plan in plans for step in plan}
    return [tuple(replace(s, program=shared[s.program]) for s in plan) for plan in plans]


def build(language: str, program: Program) -> Binary:
    return runtime_of(language).compile(program)


class Sweep:
    """Plans and builds in a pool of processes, and times in this one."""

    def __init__(self, language: str, precision: str, pool: Executor) -> None:
        self.language, self.precision, self._pool = language, precision, pool
        self.space = problem_at(precision, (1, 1, 1)).space
        self._runtime, self._numbers = runtime_of(language), Precision.of(precision)
        dtype = self._numbers.stored
        normal = np.random.default_rng(0).standard_normal((2, 2, ELEMENTS), np.float32)
        self._data = (normal[0] + 1j * normal[1] if dtype.kind == "c" else normal[0]).astype(dtype)
        nbytes = self._data[0].nbytes
        *self._arrays, self._expected = (self._runtime.allocate(nbytes) for _ in range(4))
        self._scratch = [self._runtime.allocate(SCRATCH_BYTES) for _ in range(3)]
        for memory, data in zip(self._arrays, self._data, strict=False):
            self._runtime.write(memory, data.view(np.uint8))
        self._modules: dict[Program, Any] = {}

    def times(self, wanted: Mapping[Size, Iterable[Values]]) -> Times:
        """In milliseconds, for those that are in the space."""
        started, repeat = time.perf_counter(), itertools.repeat
        is_valid = cache(lambda values: config_of(values) in self.space)
        configs = {size: list(filter(is_valid, given)) for size, given in wanted.items()}
        arguments = repeat(self.language), repeat(self.precision), configs, configs.values()
        plans = list(self._pool.map(plans_at, *arguments))
        programs = {step.program for listed in plans for plan in listed for step in plan}
        new = list(programs - self._modules.keys())
        binaries = self._pool.map(build, repeat(self.language), new)
        self._modules |= {p: self._runtime.load(p, b) for p, b in zip(new, binaries, strict=True)}
        built, times = time.perf_counter(), {}
        for size, listed in zip(configs, plans, strict=True):
            self._expect(*size)
            by_plan: dict[Plan, float] = {}
            best = math.inf
            for plan in dict.fromkeys(listed):
                by_plan[plan] = self._time(size, plan, give_up_at=1.3 * best)
                best = min(best, by_plan[plan])
            times[size] = dict(zip(configs[size], map(by_plan.__getitem__, listed), strict=True))
        print(
            f"{self.language} {self.precision}: {len(new)} builds in {built - started:.0f} s, "
            f"{len(times)} sizes in {time.perf_counter() - built:.0f} s"
        )
        return times

    def _expect(self, m: int, n: int, k: int) -> None:
        a, b = self._data[0, : m * k].reshape(m, k), self._data[1, : k * n].reshape(k, n)
        product = np.matmul(a, b, dtype=self._numbers.computed).astype(a.dtype)
        self._runtime.write(self._expected, product.reshape(-1).view(np.uint8))

    def _time(self, size: Size, plan: Plan, give_up_at: float) -> float:
        runtime, (m, n, k), dtype = self._runtime, size, self._numbers.stored
        kernels = [
            runtime.bind(self._modules[step.program], step, list(map(self._passed, step.operands)))
            for step in plan
        ]

        def run() -> float:
            return sum(map(runtime.elapsed_ms, [runtime.launch(kernel) for kernel in kernels]))

        output, nbytes = self._arrays[2], m * n * dtype.itemsize
        runtime.fill(output, 0xFF, nbytes)
        first = run()
        rtol, atol = 2 * np.finfo(dtype).eps, 8 * k * np.finfo(self._numbers.computed).eps
        assert runtime.checker
        if not runtime.checker.all_close(output, self._expected, dtype, nbytes, rtol, atol):
            raise RuntimeError(f"a wrong result at {size} from {plan[-1].program.source[:600]}")
        # The first run may also load the kernel, which matters only to a short one.
        second = first if first > max(give_up_at, 0.3) else run()
        return second if second > give_up_at else statistics.median([second, run(), run()])

    def _passed(self, operand: object) -> object:
        if isinstance(operand, ScratchSlot):
            assert operand.nbytes <= SCRATCH_BYTES
            return self._scratch[operand.number]
        return self._arrays[operand.number] if isinstance(operand, BufferSlot) else operand


def suits(values: Values, size: Size, overhang: int) -> bool:
    return values[0] <= overhang * size[0] and values[1] <= overhang * size[1]


def leaders(times: Mapping[Values, float], count: int) -> list[Values]:
    """The fastest configuration of each of the fastest tilings."""
    first: dict[Values, Values] = {}
    for values in sorted(times, key=times.__getitem__):
        first.setdefault(values[:TILING], values)
    return [*first.values()][:count]


def best_kernels(sweep: Sweep) -> set[Values]:
    tilings = []
    for tiling in itertools.product(*RANGES[:TILING]):
        starts = [(*tiling, buffers, 2, 1, 0) for buffers in (2, 1)]
        tilings += [start for start in starts if config_of((*start, 0, 0)) in sweep.space][:1]
    times = sweep.times(
        {
            size: [(*one, wave, 0) for one in tilings if suits(one, size, 1) for wave in WAVES]
            for size in FEW_SIZES
        }
    )
    orders = list(itertools.product(*RANGES[TILING:KERNEL]))
    times = sweep.times(
        {
            size: [(*v[:TILING], *order, *v[KERNEL:]) for v in leaders(at, 2) for order in orders]
            for size, at in times.items()
        }
    )
    return {values[:KERNEL] for at in times.values() for values in leaders(at, 2)}


def portfolio_of(times: Times) -> list[Values]:
    """Greedily, those that raise the mean share of each size's best the most."""
    # Where COPY makes no difference, 1 is preferred: it helps at nearby sizes that are odd.
    configs = sorted({v for at in times.values() for v in at}, key=lambda v: (v[-1] != 1, v))
    shares = np.array([[1 / at.get(v, math.inf) for at in times.values()] for v in configs])
    shares /= shares.max(axis=0)
    chosen: list[int] = []
    reached = np.zeros(len(times))
    while len(chosen) < PORTFOLIO and reached.min() < 1:
        chosen.append(row := int(np.maximum(shares, reached).sum(axis=1).argmax()))
        reached = np.maximum(reached, shares[row])
    print(f"  {len(chosen)} configurations reach {reached.mean():.3f} of the best of each size")
    return [configs[row] for row in chosen]


def entries_of(times: Times, language: str, precision: str) -> list[Entry]:
    device, portfolio, entries = select(None, language), portfolio_of(times), []
    for size, at in times.items():
        best, *others = sorted(filter(at.__contains__, portfolio), key=at.__getitem__)
        losses = {values: round(WHOLE * (1 - at[best] / at[values])) for values in others}
        runners_up = [RunnerUp(config_of(v), n) for v, n in losses.items() if n < UNMEASURED]
        key = BuiltInKernel(MATMUL, precision, dict(zip("mnk", size, strict=True)))
        timed = {"driver": device.driver, "cache": "warm", "time_ms": round(at[best], 6)}
        entries.append(
            key.entry(config_of(best), device, size=key.size, runners_up=(*runners_up,), **timed)
        )
    return entries


def shipped_kernels(entries: Sequence[Entry], sweep: Sweep) -> set[Values]:
    """float32's winners, with less local memory where wider numbers need it, and some small."""
    kernels: set[Values] = {(64, 64, 8, 16, 16, 1, 2, 2, 1, 0), (64, 64, 8, 8, 16, 1, 2, 2, 1, 0)}
    for entry in entries:
        if (entry.kernel, entry.precision) == ("matmul", "float32"):
            v = [int(str(entry.parameters[name])) for name in NAMES[:KERNEL]]
            smaller = [(*v[:2], v[2] // half, *v[3:TILING], 1, *v[7:]) for half in (1, 2)]
            fitting = [one for one in [(*v,), *smaller] if config_of((*one, 0, 0)) in sweep.space]
            kernels.update(fitting[:1])
    return kernels


def main(
    language: Annotated[list[str], typer.Option()] = ["opencl"],  # noqa: B006
    precision: Annotated[list[str], typer.Option()] = ["float32"],  # noqa: B006
    output: Path = json_file.SHIPPED,
) -> None:
    entries = json_file.read(output) if output.exists() else json_file.shipped()
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for each in itertools.product(language, precision):
            sweep, in_full = Sweep(*each, pool), each[1] == "float32"
            kernels = best_kernels(sweep) if in_full else shipped_kernels(entries, sweep)
            configs = [(*k, wave, copy) for k in kernels for wave in WAVES for copy in range(3)]
            sizes = ALL_SIZES if in_full else FEW_SIZES
            times = sweep.times({s: [v for v in configs if suits(v, s, 4)] for s in sizes})
            new = entries_of(times, *each)
            replaced = "matmul", new[0].precision, new[0].platform
            entries = [e for e in entries if (e.kernel, e.precision, e.platform) != replaced] + new
            write_atomically(output, json_file.encode(entries))


if __name__ == "__main__":
    typer.run(main)
