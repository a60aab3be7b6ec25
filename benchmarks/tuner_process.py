"""Runs tunefork or Kernel Tuner on the same gemm in a new process, and streams the timings."""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Generator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import psutil

import tunefork
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.problem.arguments import WrittenArray, array_of
from tunefork.tuner.problem.verification import tolerances
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.discovery import select

_EXIT_SECONDS = 5


class Task(msgspec.Struct, frozen=True):
    size: int
    space: str
    """One of the built-in gemm's, or `cuda` for the example in that language."""
    indices: list[int]
    """The part of the space to search."""
    tuner: str = "tunefork"
    searcher: str | None = None
    runs: int | None = None
    seed: int = 0


class TimedMeasurement(msgspec.Struct):
    index: int
    time_ms: float | None
    elapsed: float
    """Seconds since the process was started."""


def gemm(size: int, space: str) -> tunefork.Problem:
    if space != "cuda":
        return tunefork.kernels.gemm(size, size, size, space=space)
    from tunefork.problem_files.python_file import problems_in

    example = problems_in(Path(__file__).parent.parent / "examples/cuda/gemm.py")
    assert isinstance(example, tunefork.Problem)
    if example.flops != 2 * size**3:
        raise SystemExit("the CUDA example has one size")
    return example


def device_for(problem: tunefork.Problem) -> Device:
    return select(language=problem.language)


def runnable(problem: tunefork.Problem) -> list[int]:
    """The indices of the configurations within the device's limits."""
    indices: list[int] = problem.space.find(
        KernelJob(problem, device_for(problem)).space.codes
    ).tolist()
    return indices


def stream_measurements(task: Task, cache: Path) -> Generator[TimedMeasurement, None, None]:
    """Start the tuner, and yield each measurement. Closing the iterator kills the process."""
    caches = {name: str(cache) for name in ("TUNEFORK_CACHE", "CUDA_CACHE_PATH", "POCL_CACHE_DIR")}
    environment = os.environ | caches | {"PYOPENCL_NO_CACHE": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    command = [sys.executable, "-m", "benchmarks.tuner_process"]
    started = time.monotonic()
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as process:
        assert process.stdin
        assert process.stdout
        try:
            with process.stdin:
                process.stdin.write(msgspec.json.encode(task))
            for line in process.stdout:
                index, time_ms = msgspec.json.decode(line)
                yield TimedMeasurement(index, time_ms, time.monotonic() - started)
            if process.wait():
                raise SystemExit(f"{task.tuner} failed")
        finally:
            _kill_and_wait_for_workers(process)


def _kill_and_wait_for_workers(process: subprocess.Popen[bytes]) -> None:
    """While they exit, they hold up the driver for the next tuner's start."""
    if process.poll() is None:
        workers = psutil.Process(process.pid).children()
        process.kill()
        deadline = time.monotonic() + _EXIT_SECONDS
        while any(map(_is_exiting, workers)) and time.monotonic() < deadline:
            time.sleep(0.01)


def _is_exiting(process: psutil.Process) -> bool:
    """An orphan may stay a zombie, which has let go of the device once its threads have ended."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False


Report = Callable[[Config, float | None], None]


def _tunefork(problem: tunefork.Problem, task: Task, report: Report) -> None:
    result = tunefork.tune(
        problem,
        searcher=task.searcher,
        # Under a time limit, the default is a search and not a sweep.
        seconds=3600,
        runs=task.runs,
        seed=task.seed,
        callback=lambda measurement: report(measurement.config, measurement.time_ms),
    )
    print(f"  tunefork spent: {result.time_spent}", file=sys.stderr)


def _launch_options(job: KernelJob) -> dict[str, object]:
    """The device and the launch, in Kernel Tuner's terms."""
    if job.problem.language == "cuda":
        grid = {"grid_div_x": ["COLUMNS", "TN"], "grid_div_y": ["ROWS", "TM"]}
        block = ["COLUMNS", "ROWS"]
        return {"lang": "NVCUDA", "device": job.device.index, "block_size_names": block, **grid}
    from tunefork.tuner.runtimes.opencl import opencl_devices

    device = opencl_devices()[job.device.index]
    platforms = list(dict.fromkeys(known.platform for known in opencl_devices()))
    return {
        "lang": "OpenCL",
        "platform": platforms.index(device.platform),
        "device": device.platform.get_devices().index(device),
        "block_size_names": [n for n in ("NDIMC", "MDIMC", "KDIMC") if n in job.space.parameters],
        "grid_div_x": ["NWG"],
        "grid_div_y": ["MWG"],
    }


def _kernel_tuner(problem: tunefork.Problem, task: Task, report: Report) -> None:
    from constraint import FunctionConstraint
    from kernel_tuner import tune_kernel

    from tunefork.searchers.kernel_tuner_strategy import GlobalRandomState

    job, space = KernelJob(problem, device_for(problem)), problem.space
    (launch,) = job.planner.fixed_launches
    constants = "".join(f"#define {name} {value}\n" for name, value in problem.defines.items())
    (output,) = job.outputs.values()
    valid = {tuple(config.values()) for config in space}

    def report_result(result: dict[str, float]) -> float:
        report({name: result[name] for name in space.parameters}, result["time"])
        return 0

    limits = {"max_fevals": len(space)} if task.searcher else {}
    seeded = GlobalRandomState(np.random.default_rng(task.seed))
    with seeded.active(), warnings.catch_warnings(action="ignore"):
        tune_kernel(
            problem.name,
            constants + launch.bare_program({}).source,
            (task.size, task.size),
            [array_of(a) if isinstance(a, WrittenArray) else a for a in problem.arguments],
            {name: list(values) for name, values in space.parameters.items()},
            restrictions=[FunctionConstraint(lambda *values: values in valid)],
            grid_div_z=[],
            answer=[job.data.expected[output] if a is output else None for a in problem.arguments],
            atol=tolerances(job.data.expected[output], output.rtol, output.atol)[0].atol,
            **_launch_options(job),
            strategy=task.searcher,
            strategy_options=limits,
            metrics={"reported": report_result},
            quiet=True,
            **({"iterations": task.runs} if task.runs else {}),
        )


def main() -> None:
    task = msgspec.json.decode(sys.stdin.read(), type=Task)
    whole = gemm(task.size, task.space)
    problem = replace(whole, space=whole.space.subset(np.array(sorted(task.indices))))
    stream, sys.stdout = sys.stdout, sys.stderr

    def report(config: Config, time_ms: float | None) -> None:
        line = [whole.space.index(config), time_ms and float(time_ms)]
        print(msgspec.json.encode(line).decode(), file=stream, flush=True)

    {"tunefork": _tunefork, "Kernel Tuner": _kernel_tuner}[task.tuner](problem, task, report)


if __name__ == "__main__":
    main()
