"""Tune the built-in kernels on a GPU, and write the winners that ship with the package.

python -m benchmarks.shipped_winners --seconds 200

The file is written after each kernel. What it already has for this device and today's sources is
kept and skipped, so a second run goes on where the first stopped.
"""

import logging
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import typer

import tunefork
from tunefork.database import json_file, storage, store_winner
from tunefork.database.keys import BuiltInKernel
from tunefork.database.lookup import find
from tunefork.database.maintenance import filter_entries, is_outdated
from tunefork.database.resolve import resolve_keys
from tunefork.kernels.catalogue import VARIANTS
from tunefork.tuner.expressions.formula import Config, describe_config
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.results.formats.result_file import write_atomically
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.discovery import select

Size = int | tuple[int, int] | dict[str, int]

# Arrays of 128 MiB or more in float32, which no cache holds.
LARGE: dict[str, Size] = {
    "gemm": 4096,
    **dict.fromkeys(["axpy", "dot"], 1 << 25),
    **dict.fromkeys(["gemv_fast", "ger", "copy", "transpose", "pad", "padtranspose"], (4096, 8192)),
    **{"conv2d": 4096, "gemm_direct": 1024, "invert": 4096},
    **dict.fromkeys(["gemv_general", "gemv_fast_rot"], (4096, 8192)),
}
BUDGETS = {"gemm": 250, "conv2d": 200, "gemm_direct": 200}

_GEMM = "MWG NWG KWG MDIMC NDIMC KDIMC MDIMA NDIMB KWI VWM VWN BUFFERS PREFETCH SNAKE BYCOLUMN"
_ALWAYS: Config = dict.fromkeys(["STRM", "STRN", "SA", "SB", "READAHEAD"], 1)
# Configurations that are fast on an H200. Each problem starts from those that are in its space.
KNOWN: list[Config] = [
    {"WGS": 256, "WPT": 4, "VW": 1},
    {"WGS1": 512, "WGS2": 1024, "GROUPS": 8192, "WPT": 4, "VW": 8},
    {"WGS2": 256, "WPT2": 1, "VW2": 8, "SPLIT2": 128, "UNROLL2": 2},
    {"WGS1": 256, "WGS2": 4, "WPT": 2, "VW": 2},
    {"COPY_DIMX": 128, "COPY_DIMY": 2, "COPY_WPT": 1, "COPY_VW": 4},
    {"TRA_DIM": 16, "TRA_WPT": 4, "TRA_PAD": 1, "TRA_SHUFFLE": 0, "TRA_VW": 4, "TRA_BAND": 256},
    *(
        _ALWAYS | dict(zip(_GEMM.split(), values, strict=True))
        for values in [
            (128, 64, 8, 8, 8, 1, 8, 8, 8, 4, 4, 1, 2, 1, 0),
            (64, 128, 16, 8, 8, 4, 16, 16, 4, 4, 4, 2, 1, 1, 1),
            (64, 64, 8, 8, 8, 1, 8, 8, 8, 2, 2, 1, 2, 1, 1),
            (128, 64, 16, 16, 8, 2, 16, 16, 8, 2, 2, 1, 1, 0, 1),
            (64, 128, 8, 8, 16, 1, 16, 16, 8, 2, 2, 1, 1, 0, 0),
            (64, 64, 16, 8, 16, 1, 8, 8, 16, 2, 2, 2, 1, 0, 0),
        ]
    ),
]


def problems_by_priority() -> Iterator[tuple[str, str, Size]]:
    """The most useful first. An empty size is the family's default."""
    yield "gemm", "float32", 1024
    yield from ((name, "float32", size) for name, size in LARGE.items())
    yield from (("gemm", p, 1024) for p in ("float64", "complex64", "float16", "complex128"))
    yield from ((name, "float32", {}) for name in VARIANTS)
    for precision in "float64", "complex64", "float16", "complex128":
        yield from ((name, precision, size) for name, size in LARGE.items())


def tune(key: BuiltInKernel, device: Device, seconds: float) -> tunefork.Result:
    assert key.size
    problem = key.variant.problem_to_tune(key.precision, key.size, device)
    recorded = Path(tunefork.__file__).with_name("recordings") / "conv2d_H200.json.gz"
    starts = [*KNOWN, tunefork.load(recorded).best.config, find([key], device)[0].config]
    space = KernelJob(problem, device).space
    result = tunefork.tune(
        problem,
        budget=BUDGETS.get(key.name, 100),
        seconds=seconds,
        seed=0,
        initial=[config for config in starts if config in space],
        device=device,
    )
    store_winner(problem, result, device)
    return result


def main(
    seconds: float = 200, output: Path = json_file.SHIPPED, kernel: list[str] | None = None
) -> None:
    """No search takes over a twelfth of the time, and none begins too late to end within it."""
    deadline, device = time.monotonic() + seconds, select()
    if device.kind != "gpu" and output == json_file.SHIPPED:
        raise typer.BadParameter(f"{device.name} is no GPU; give another --output")
    logging.basicConfig(format="%(message)s")
    earlier = json_file.read(output) if output.exists() else json_file.shipped()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNEFORK_DATABASE"] = f"{folder}/shipped.sqlite"
        storage.add(entry for entry in earlier if not is_outdated(entry))
        overhead = 5.0
        for name, precision, size in problems_by_priority():
            (key,) = resolve_keys(name, precision, size)
            assert isinstance(key, BuiltInKernel)
            if (kernel and name not in kernel) or find([key], device)[0].origin == "this size":
                continue
            started = time.monotonic()
            if (left := deadline - started - overhead) < 2:
                break
            label = f"{name} in {precision} at {describe_config(key.size or {})}"
            try:
                result = tune(key, device, min(left, seconds / 12))
            except tunefork.TuningError as error:
                print(f"{label}: failed: {error}", flush=True)
                continue
            if result.stop_reason == "interrupted":
                break
            write_atomically(
                output, json_file.encode(filter_entries(storage.entries(), None, None, None))
            )
            took = time.monotonic() - started
            overhead = max(overhead, took - min(left, seconds / 12))
            rates = "".join(f", {rate:,.0f} {unit}" for unit, rate in result.best.metrics.items())
            print(
                f"{label}: {result.best.cost:.4g} ms{rates}; {len(result.ranking)} of "
                f"{len(result.measurements)} ok in {took:.0f} s",
                flush=True,
            )
        print(f"{len(storage.entries())} entries in {output}")


if __name__ == "__main__":
    typer.run(main)
