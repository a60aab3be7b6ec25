"""Tuned gemm beside cuBLAS (through PyTorch, TF32 off) and CLBlast as shipped.

python -m benchmarks.gemm_peers

All three compute C ← αAᵀB + βC on the same row-major arrays, are checked against NumPy, and are
timed alike: by the host's clock, over a queue of calls, so that every launch counts.
"""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyopencl as cl
import typer

import tunefork
from tunefork.clblast import library
from tunefork.tuner.expressions.formula import Config, describe_config
from tunefork.tuner.problem.arguments import Array, array_of
from tunefork.tuner.problem.problem import planner_for
from tunefork.tuner.runtimes.discovery import select
from tunefork.tuner.runtimes.opencl import opencl_devices

ROUNDS = 9
SECONDS_A_ROUND = 0.05


@dataclass(frozen=True)
class Contender:
    enqueue: Callable[[], object]
    finish: Callable[[], object]
    read_c: Callable[[], Array]

    def seconds_a_call(self, calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            self.enqueue()
        self.finish()
        return (time.perf_counter() - started) / calls


def operands(problem: tunefork.Problem) -> list[Any]:
    """m, n, k, alpha, beta, A, B and C."""
    *inputs, c = problem.arguments
    return [*inputs, array_of(c)]  # type: ignore[arg-type]


def with_normal_values(problem: tunefork.Problem) -> tunefork.Problem:
    """The problem's own values have few bits, which would hide TF32 and spare the device power."""
    rng = np.random.default_rng(0)
    *scalars, a, b, c = operands(problem)
    a, b, c = (
        rng.standard_normal(matrix.view(matrix.real.dtype).shape, matrix.real.dtype).view(c.dtype)
        for matrix in (a, b, c)
    )
    return replace(problem, arguments=[*scalars, a, b, tunefork.InOut(c)])


def through_opencl(
    problem: tunefork.Problem,
    queue: cl.CommandQueue,
    bind: Callable[[list[cl.Buffer]], Callable[[], object]],
) -> Contender:
    *_, a, b, c = operands(problem)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    matrices = [cl.Buffer(queue.context, flags, hostbuf=matrix) for matrix in (a, b, c)]

    def read_c() -> Array:
        result: Array = np.empty_like(c)
        cl.enqueue_copy(queue, result, matrices[-1])
        return result

    return Contender(bind(matrices), queue.finish, read_c)


def tuned(problem: tunefork.Problem, config: Config, queue: cl.CommandQueue) -> Contender:
    (step,) = planner_for(problem).plan(config)
    kernel = cl.Kernel(cl.Program(queue.context, step.program.source).build(), step.kernel)

    def bind(matrices: list[cl.Buffer]) -> Callable[[], object]:
        kernel.set_args(*operands(problem)[:5], *matrices)
        return lambda: cl.enqueue_nd_range_kernel(queue, kernel, step.global_size, step.local_size)

    return through_opencl(problem, queue, bind)


def clblast_gemm(
    queue: cl.CommandQueue, dtype: np.dtype[Any], given: dict[str, Any], matrices: list[cl.Buffer]
) -> Callable[[], object]:
    """A row-major product with B as it is. `given` has the sizes, the factors and A's layout."""
    plain = {"layout": library.ROW_MAJOR, "b_transpose": library.PLAIN}
    given = given | plain | {"b_ld": given["n"], "c_ld": given["n"]}
    addresses = {name: matrix.int_ptr for name, matrix in zip("abc", matrices, strict=True)}
    arguments = [
        addresses.get(name) or library.argument_type(name, dtype).type(given.get(name, 0)).tobytes()
        for name in library.SIGNATURES["gemm"]
    ]
    call = library.load_library().bind("gemm", dtype, queue.int_ptr, arguments)
    return lambda: cl.Event.from_int_ptr(call(), retain=False)


def clblast(problem: tunefork.Problem, queue: cl.CommandQueue) -> Contender:
    m, n, k, alpha, beta, *_ = operands(problem)
    given = {"m": m, "n": n, "k": k, "alpha": alpha, "beta": beta}
    given |= {"a_transpose": library.TRANSPOSED, "a_ld": m}
    return through_opencl(problem, queue, partial(clblast_gemm, queue, alpha.dtype, given))


def cublas(problem: tunefork.Problem) -> Contender:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    alpha, beta = (scalar.item() for scalar in operands(problem)[3:5])
    a, b, c = (torch.from_numpy(matrix).cuda() for matrix in operands(problem)[5:])
    transposed = a.T  # a view, which cuBLAS reads in place
    return Contender(
        lambda: c.addmm_(transposed, b, alpha=alpha, beta=beta),
        torch.cuda.synchronize,
        lambda: c.cpu().numpy(),
    )


def check(problem: tunefork.Problem, contenders: dict[str, Contender]) -> None:
    """The bound is far below TF32's error, so a peer that used it would fail."""
    *_, alpha, beta, a, b, c = operands(problem)
    expected = alpha * (a.T @ b) + beta * c
    for name, contender in contenders.items():
        contender.seconds_a_call(1)
        error = np.linalg.norm(contender.read_c() - expected) / np.linalg.norm(expected)
        if not error < 100 * np.finfo(c.dtype).eps:
            raise RuntimeError(f"{name} is off by {error:.2g}")


def race(problem: tunefork.Problem, contenders: dict[str, Contender]) -> None:
    """Interleave the timings, so that clock drift affects all equally."""
    check(problem, contenders)
    flops = planner_for(problem).rates(problem.space[0], time_ms=1000)["gflops"] * 1e9
    calls = {
        name: math.ceil(SECONDS_A_ROUND / contender.seconds_a_call(5))
        for name, contender in contenders.items()
    }
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, contender in contenders.items():
            contender.seconds_a_call(1)  # the device changes context outside the timing
            rates[name].append(flops / contender.seconds_a_call(calls[name]) / 1e12)
    ours = statistics.median(rates["tunefork"])
    for name, samples in rates.items():
        rate = statistics.median(samples)
        share = "" if name == "tunefork" else f"; tunefork reaches {ours / rate:.1%} of it"
        print(f"  {name:8} {rate:#.4g} TFLOP/s ({min(samples):#.4g} to {max(samples):#.4g}){share}")


def main(
    size: Annotated[list[int], typer.Option()] = [4096, 1024],  # noqa: B006
    precision: Annotated[list[str], typer.Option()] = ["float32", "float64", "complex64"],  # noqa: B006
    searcher: str = "bayes",
    budget: int = 300,
    seed: int = 0,
    journals: Annotated[Path | None, typer.Option(help="A folder for each search.")] = None,
) -> None:
    device = select()
    queue = cl.CommandQueue(cl.Context([opencl_devices()[device.index]]))
    print(f"{device.name}, driver {device.driver}; {searcher}, budget {budget}, seed {seed}")
    for name in precision:
        for side in size:
            problem = tunefork.kernels.gemm(side, side, side, name, space="fast")
            journal = journals and journals / f"gemm_{name}_{side}.jsonl"
            started = time.perf_counter()
            result = tunefork.tune(
                problem,
                searcher=searcher,
                budget=budget,
                seed=seed,
                runs=5 if side < 2048 else 3,
                final=tunefork.Final(finalists=5),
                journal=journal,
            )
            failed = sum(not measurement.ok for measurement in result.measurements)
            print(
                f"{name}, {side}³: {len(result.measurements)} of {len(result.space):,} "
                f"configurations in {time.perf_counter() - started:.0f} s, {failed} failed\n"
                f"  {describe_config(result.best.config)}"
            )
            problem = with_normal_values(problem)
            contenders = {
                "tunefork": tuned(problem, result.best.config, queue),
                "CLBlast": clblast(problem, queue),
            }
            if "NVIDIA" in device.platform:
                contenders["cuBLAS"] = cublas(problem)
            race(problem, contenders)


if __name__ == "__main__":
    typer.run(main)
