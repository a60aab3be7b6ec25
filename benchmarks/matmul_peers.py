"""Row-major float32 A·B through `Launcher`, beside cuBLAS (PyTorch, TF32 off) and CLBlast.

python -m benchmarks.matmul_peers

Nothing is tuned: the launchers use what is stored or shipped. Every result is checked against a
product in double precision. All are timed alike, by the host's clock over a queue of calls from
Python, so every launch counts, and so does the time that a call takes.
"""

import math
import statistics
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
import pyopencl as cl
import torch
import typer
from pyopencl.array import to_device

import tunefork
from benchmarks.gemm_peers import Contender, clblast_gemm
from tunefork.clblast import library
from tunefork.tuner.runtimes.discovery import select
from tunefork.tuner.runtimes.opencl import opencl_devices

# As m, n, k: four squares, four odd shapes, and four that are skinny in m, n, k, and m and n.
SHAPES = [
    *[(512, 512, 512), (1024, 1024, 1024), (2048, 2048, 2048), (4096, 4096, 4096)],
    *[(1000, 1000, 1000), (767, 1153, 515), (4097, 1023, 2049), (3001, 2999, 1501)],
    *[(32, 4096, 4096), (8192, 48, 2048), (4096, 4096, 64), (256, 256, 16384)],
]
ROUNDS = 5
SECONDS_A_ROUND = 0.02


def on_tensors(multiply: Callable[..., object], a: Any, b: Any) -> Contender:
    c = torch.full((len(a), b.shape[1]), math.nan, device="cuda")
    return Contender(lambda: multiply(a, b, c), torch.cuda.synchronize, lambda: c.cpu().numpy())


def on_queue(multiply: Callable[..., Any], queue: cl.CommandQueue, a: Any, b: Any) -> Contender:
    """`multiply` returns a function that enqueues the product, which may not keep the arrays."""
    on_host = a.cpu().numpy(), b.cpu().numpy(), np.zeros((len(a), b.shape[1]), np.float32)
    arrays = [to_device(queue, array) for array in on_host]
    return Contender(multiply(*arrays), queue.finish, lambda: arrays[2].get())


def clblast(queue: cl.CommandQueue, a: Any, b: Any, c: Any) -> Callable[[], object]:
    (m, k), n = a.shape, c.shape[1]
    given = {"m": m, "n": n, "k": k, "a_transpose": library.PLAIN, "a_ld": k, "alpha": 1, "beta": 0}
    return clblast_gemm(queue, c.dtype, given, [a.data, b.data, c.data])


def microseconds(contenders: dict[str, Contender], expected: Any) -> dict[str, float]:
    for name, contender in contenders.items():
        contender.seconds_a_call(1)
        error = (torch.from_numpy(contender.read_c()).cuda() - expected).abs().max()
        # TF32 would be off by ten times this.
        if not error < 1e-4 * expected.std():
            raise RuntimeError(f"{name} is off by {error:.2g}")
    calls = {n: math.ceil(SECONDS_A_ROUND / c.seconds_a_call(3)) for n, c in contenders.items()}
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, contender in contenders.items():
            contender.seconds_a_call(1)  # the device changes context outside the timing
            samples[name].append(1e6 * contender.seconds_a_call(calls[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


def main(peer: Annotated[list[str], typer.Option()] = ["CUDA", "OpenCL", "CLBlast"]) -> None:  # noqa: B006
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.manual_seed(0)
    queue = cl.CommandQueue(cl.Context([opencl_devices()[select().index]]))
    in_cuda, in_opencl = tunefork.Launcher("matmul"), tunefork.Launcher("matmul", queue)
    makers: dict[str, Callable[..., Contender]] = {
        "cuBLAS": partial(on_tensors, lambda a, b, c: torch.mm(a, b, out=c)),
        "CUDA": partial(on_tensors, in_cuda),
        "OpenCL": partial(on_queue, lambda *arrays: partial(in_opencl, *arrays), queue),
        "CLBlast": partial(on_queue, partial(clblast, queue), queue),
    }
    print(f"{queue.device.name}, driver {queue.device.driver_version}; µs a call (cuBLAS ÷ it)")
    shares: dict[str, list[float]] = {name: [] for name in peer}
    for m, n, k in [*SHAPES, (16, 16, 16)]:
        a, b = torch.randn(m, k, device="cuda"), torch.randn(k, n, device="cuda")
        contenders = {name: makers[name](a, b) for name in ["cuBLAS", *peer]}
        times = microseconds(contenders, a.double() @ b.double())
        row = [f"{name} {time:.1f} ({times['cuBLAS'] / time:.2f})" for name, time in times.items()]
        used = [launcher.parameters for launcher in (in_cuda, in_opencl)]
        origins = [f"{p.origin} {','.join(map(str, p.values()))}" for p in used if p]
        print(f"{m}×{n}×{k}: {', '.join(row)}; {'; '.join(origins)}", flush=True)
        # The last shape is not one of the twelve: it shows the time of a call itself.
        for name in peer if (m, n, k) in SHAPES else ():
            shares[name].append(times["cuBLAS"] / times[name])
    for name, values in shares.items():
        print(f"{name}: a geometric mean of {statistics.geometric_mean(values):.3f} of cuBLAS")


if __name__ == "__main__":
    typer.run(main)
