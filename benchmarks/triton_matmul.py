"""The matmul example beside Triton's own autotuner. It needs a GPU.

python -m benchmarks.triton_matmul lists 2 16    # the time to the first result
python -m benchmarks.triton_matmul launch        # a tuned launch, compiled and captured too
"""

import json
import random
import time
from functools import partial
from importlib import import_module
from typing import Any

import torch
import triton
import triton.testing
import typer

import tunefork.triton
from benchmarks.triton_common import in_cold_process, medians_in_turns, summary, wall_seconds
from tunefork.triton.configs import triton_config

app = typer.Typer()
MODULE = "benchmarks.triton_matmul"
EXAMPLE = vars(import_module("examples.triton.matmul"))
KERNEL, matmul = EXAMPLE["matmul_kernel"].fn, EXAMPLE["matmul"]
SPACE = tunefork.Space(
    {**EXAMPLE["SPACE"].parameters, "num_stages": [2, 3, 4, 5]},
    [
        "2 * (BM + BN) * BK * num_stages <= 227 * 1024",
        "BM * BN <= 128 * 32 * num_warps",
        "group == 8",
    ],
)
"""Without the tiles that spill, which a list written by hand would not have."""
KEY = ["M", "N", "K"]


def operands(m: int = 512, n: int = 4096) -> list[Any]:
    torch.manual_seed(0)
    return [torch.randn(rows, n, device="cuda", dtype=torch.bfloat16) for rows in (m, n)]


def random_list(length: int) -> list[Any]:
    return [triton_config(c) for c in random.Random(0).sample(list(SPACE), length)]


def start_triton() -> float:
    """Launch an unrelated kernel, so that Triton's own start-up is not counted as tuning."""
    kernel = import_module("examples.triton.layer_norm").layer_norm_kernel.fn
    x = torch.ones(16, device="cuda")
    return wall_seconds(lambda: kernel[(1,)](x, x, x, 16, 16, 1.0, 16))


def retimed(configs: dict[str, Any], rounds: int = 7) -> dict[str, float]:
    """Milliseconds by Triton's `do_bench`, in turns."""
    a, b = operands()
    launches = {name: partial(matmul, a, b, KERNEL, **c) for name, c in configs.items()}
    bench = partial(triton.testing.do_bench, warmup=5, rep=25, return_mode="median")
    return medians_in_turns({name: partial(bench, f) for name, f in launches.items()}, rounds)


@app.command(hidden=True)
def one_list(tuner: str, length: int) -> None:
    autotune = {"triton": triton.autotune, "tunefork": tunefork.triton.autotune}[tuner]
    kernel, (a, b) = autotune(random_list(length), KEY)(KERNEL), operands()
    start_up = start_triton()
    seconds = wall_seconds(lambda: matmul(a, b, kernel))
    again = wall_seconds(lambda: matmul(a[:256], b, kernel))
    for result in tunefork.triton.results().values():
        print(summary(result))
    winner = next(iter(kernel.cache.values())).all_kwargs()
    print(json.dumps({"start_up": start_up, "first": seconds, "again": again, "winner": winner}))


@app.command()
def lists(lengths: list[int]) -> None:
    for length in lengths:
        runs = {t: in_cold_process(MODULE, "one-list", t, length) for t in ("triton", "tunefork")}
        times = retimed({tuner: run["winner"] for tuner, run in runs.items()})
        for tuner, run in runs.items():
            print(
                f"list of {length}, {tuner}: {run['first']:.2f} s, after {run['start_up']:.2f} s "
                f"to start Triton; a second key {run['again']:.2f} s; winner {times[tuner]:.4f} ms"
            )
        print(f"list of {length}: {runs['triton']['first'] / runs['tunefork']['first']:.1f}×")


@app.command()
def launch() -> None:
    a, b = operands(64, 64)
    # Inductor takes only constexpr values from a configuration, so the call gives `group`.
    space = tunefork.Space({"BM": [32, 64], "BN": [64], "BK": [64]})
    configs = list(map(triton_config, space))
    kernels = {
        "triton": triton.autotune(configs, KEY)(KERNEL),
        "tunefork": tunefork.triton.autotune(configs, KEY)(KERNEL),
        "tunefork, space": tunefork.triton.autotune(space=space, key=KEY)(KERNEL),
    }
    c = torch.empty_like(a)

    def microseconds(kernel: Any, launches: int = 500) -> float:
        started = time.perf_counter()
        for _ in range(launches):
            kernel[(1,)](a, b, c, 64, 64, 64, group=8)
        return (time.perf_counter() - started) / launches * 1e6

    for kernel in kernels.values():
        matmul(a, b, kernel, group=8)
    timers = {name: partial(microseconds, kernel) for name, kernel in kernels.items()}

    def installed() -> float:
        with tunefork.triton.install():
            return microseconds(kernels["triton"])

    for name, each in medians_in_turns({**timers, "installed": installed}, 21).items():
        print(f"{name}: {each:.1f} µs a launch")

    for name, kernel in list(kernels.items())[1:]:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            captured = matmul(a, b, kernel, group=8)
        a.normal_()
        graph.replay()
        compiled = torch.compile(partial(matmul, kernel=kernel, group=8), fullgraph=True)(a, b)
        for output in captured, compiled:
            torch.testing.assert_close(output, a @ b, rtol=0.02, atol=0.1)
        print(f"{name}: right in a CUDA graph, and under torch.compile")


if __name__ == "__main__":
    app()
