"""Record every configuration of three Triton kernels at several sizes. It needs a GPU.

export TRITON_CACHE_DIR=$(mktemp -d)    # empty, so that the build times are real
python -m benchmarks.record_triton build FOLDER & python -m benchmarks.record_triton measure FOLDER
python -m benchmarks.record_triton summary FOLDER

`build` compiles each kernel's space once, and `measure` times one kernel while the next is built.
"""

import inspect
import os
import statistics
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import triton
import typer

import tunefork
import tunefork.triton
from benchmarks.record_space import compact
from benchmarks.record_triton_cases import CASES, Case
from tunefork.triton.building import Builder
from tunefork.triton.call import LaunchPlanner
from tunefork.triton.configs import triton_config
from tunefork.triton.timers import timer_for
from tunefork.triton.workers import WORKER_CACHE, compiler_count
from tunefork.tuner.measure.timing import sample_in_rounds
from tunefork.tuner.results.measurement import Measurement, Status
from tunefork.tuner.results.result import Result, config_key
from tunefork.tuner.workers.process import Failure, TimeLimit

app = typer.Typer()
COMPILE_SECONDS = 15
NEAR_BEST, MOST_RETIMED = 1.15, 250
ROUNDS, RETIMING_SECONDS = (15, 61), 1.0


def planner_for(case: Case, arguments: Mapping[str, Any], grid: Any) -> LaunchPlanner:
    tuner = triton.autotune([triton_config(case.space[0])], [])(case.kernel)
    return LaunchPlanner(tuner, (), {**arguments, "grid": grid})


def build_all(name: str, case: Case) -> Result:
    """Each configuration's build: its time, and how it failed."""
    planner, lock = planner_for(case, *case.launch(**case.sizes[0])), threading.Lock()
    fixed = {each: case.space.parameters[each][0] for each in case.run_time}
    distinct = [config for config in case.space if fixed.items() <= config.items()]

    def build_one(config: Any) -> Measurement:
        with lock:
            build = builder.submit(planner.call, planner.plan(triton_config(config), isolated=True))
        started = time.perf_counter()
        try:
            build.result()
            outcome = Measurement(config, Status.OK, cost=0)
        except Failure as failure:
            # The command that ptxas ran names temporary files.
            message = " ".join(failure.message.partition("Repro command")[0].split())
            outcome = Measurement(config, failure.status, message=message)
        return replace(outcome, compile_ms=round((time.perf_counter() - started) * 1000))

    with WORKER_CACHE.acquire(planner.call.device) as workers:
        builder = Builder(workers, TimeLimit("compiling", COMPILE_SECONDS), True)
        # One thread for each compiler, so that no build's time includes waiting for its turn.
        # The largest tiles come first, so that no slow build is left to run alone.
        with closing(builder), ThreadPoolExecutor(compiler_count()) as threads:
            built = {config_key(m.config): m for m in threads.map(build_one, distinct[::-1])}
    shared = [replace(built[config_key({**c, **fixed})], config=c) for c in case.space]
    return Result(name, case.space, shared)


def retime(
    case: Case, arguments: Mapping[str, Any], grid: Any, configs: Sequence[Any]
) -> list[list[float]]:
    """The samples of each configuration and then of the reference, taken in turns."""
    inputs = [arguments[name] for name in inspect.signature(case.reference).parameters]
    launches = [partial(case.kernel[grid], **arguments, **config) for config in configs]
    launches.append(partial(case.reference, *inputs))
    timer = timer_for(planner_for(case, arguments, grid).call.device)

    def sample(launch: Any) -> float:
        return timer.time(launch, 1, lambda: None, lambda: None)[0]

    return list(sample_in_rounds(sample, launches, ROUNDS, RETIMING_SECONDS).values())


def record(case: Case, size: Mapping[str, int], builds: Result, isolate: bool) -> Result:
    """Check and time what was built. Those near the best are timed again, more precisely."""
    torch.manual_seed(0)
    arguments, grid = case.launch(**size)
    tuned = tunefork.triton.autotune(
        space=tunefork.Space.from_configurations(m.config for m in builds.measurements if m.ok),
        key=list(size),
        searcher="full",
        reference=case.reference,
        atol=case.atol,
        isolate=isolate,
        cache_results=False,
    )(case.kernel)
    tuned[grid](**arguments)
    (result,) = tuned.results.values()
    measured = {config_key(m.config): m for m in [*result.measurements, *result.rejected]}

    ranking = sorted((m for m in measured.values() if m.ok), key=lambda m: m.cost)
    near = [m for m in ranking[:MOST_RETIMED] if m.cost <= NEAR_BEST * ranking[0].cost]
    *samples, reference = retime(case, arguments, grid, [m.config for m in near])
    medians = list(map(statistics.median, samples))
    for m, time_ms in zip(near, medians, strict=True):
        measured[config_key(m.config)] = replace(m, time_ms=time_ms, cost=time_ms)
    drift = statistics.median(ms / m.cost for m, ms in zip(near, medians, strict=True))
    halves = (statistics.median(s[::2]) / statistics.median(s[1::2]) for s in samples)
    print(
        f"{builds.name} {size}: {result.seconds:.1f} s; best {min(medians):.4f} ms, PyTorch "
        f"{statistics.median(reference):.4f} ms; {len(near)} re-timed {len(reference)} times at "
        f"{drift:.3f} of their first time; odd and even rounds differ by "
        f"{statistics.median(abs(ratio - 1) for ratio in halves):.2%} at the median"
    )
    return Result(
        builds.name,
        case.space,
        [
            compact(replace(measured.get(config_key(m.config), m), compile_ms=m.compile_ms))
            for m in builds.measurements
        ],
        result.device,
        searcher="full",
        stop_reason=result.stop_reason,
        details={name: result.details[name] for name in ("precision", "driver")}
        | {"pytorch_ms": float(f"{statistics.median(reference):.5g}")},
        size=size,
    )


def recording_path(folder: Path, name: str, size: Mapping[str, int]) -> Path:
    return folder / f"{name}_{'x'.join(f'{value:04}' for value in size.values())}.json.gz"


def chosen_cases(smoke: bool) -> dict[str, Case]:
    if not smoke:
        return CASES
    return {
        name: replace(case, space=case.space.subset(slice(5)), sizes=case.sizes[:1])
        for name, case in CASES.items()
    }


@app.command()
def build(folder: Path, smoke: bool = False) -> None:
    """With --smoke, only a few configurations at one size."""
    os.environ.setdefault("TUNEFORK_COMPILERS", str(max(1, compiler_count() - 1)))
    for name, case in chosen_cases(smoke).items():
        started, builds = time.perf_counter(), build_all(name, case)
        builds.save(folder / "builds" / f"{name}.json")
        statuses = dict(Counter(m.status for m in builds.measurements))
        print(f"{name}: built in {time.perf_counter() - started:.0f} s, {statuses}")


@app.command()
def measure(folder: Path, smoke: bool = False, isolate: bool = False) -> None:
    """Records the sizes that are missing. If a configuration crashes, repeat with --isolate."""
    for name, case in chosen_cases(smoke).items():
        while not (builds := folder / "builds" / f"{name}.json").exists():
            time.sleep(0.1)
        for size in case.sizes:
            if not (path := recording_path(folder, name, size)).exists():
                record(case, size, tunefork.load(builds), isolate).save(path)


@app.command()
def summary(folder: Path) -> None:
    """A line of figures for each recording."""
    for path in sorted(folder.glob("*.json.gz")):
        result = tunefork.load(path)
        costs, builds = result.recording.costs, result.recording.compile_seconds
        failed, best = np.isinf(costs), costs.min()
        print(
            f"{path.name}: {len(costs):,} configurations; {failed.mean():.1%} fail, in "
            f"{builds[failed].sum() / builds.sum():.0%} of the compile time; "
            f"{np.mean(costs <= 1.05 * best):.1%} within 5% of the best, {best:.4f} ms, which has "
            f"{float(result.details['pytorch_ms']) / best:.2f} of PyTorch's speed"
        )


if __name__ == "__main__":
    app()
