"""Builds a kernel for an H100 with the real compiler, and prints what happened as JSON.

Only the driver is a stand-in, so nothing is launched. It runs as `__main__`, outside the
interpreter. The argument is "workers" or "threads".
"""

import json
import sys
import time
from types import ModuleType, SimpleNamespace

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.driver import driver

from tunefork.triton.backend import TritonBackend
from tunefork.triton.building import Builder
from tunefork.triton.call import LaunchPlanner
from tunefork.triton.configs import Configs
from tunefork.triton.options import Options
from tunefork.triton.workers import WORKER_CACHE
from tunefork.tuner.results.result import Result
from tunefork.tuner.workers.process import Failure, TimeLimit

driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_device_interface=lambda: SimpleNamespace(get_device_name=lambda index: "H100"),
        utils=SimpleNamespace(get_device_properties=lambda device: {"max_shared_mem": 2048}),
    )
)
SCALE = tl.constexpr(3)
library = ModuleType("a_library_that_cannot_be_imported")
library.torch = torch


@triton.jit
def scaled(values):
    tl.static_assert(values.dtype is tl.float32)
    return values * SCALE


library.scaled = scaled


def make_kernel(limit):
    @triton.heuristics({"EVEN": lambda args: args["n"] % args["SIDE"] == 0})
    @triton.jit
    def transpose(x, y, n, shift, SIDE: tl.constexpr, EVEN: tl.constexpr):
        tl.static_assert(limit != SIDE, "not this side")
        side: tl.constexpr = SIDE
        places = tl.arange(0, side)[:, None] * n + tl.arange(0, side)[None, :]
        values = tl.load(x + places)
        tl.store(y + places, library.scaled(tl.dot(values, values)) + tl.cdiv(shift, 2))

    return transpose


configs = [triton.Config({"SIDE": side, "shift": s}) for side in (16, 32, 64) for s in (3, 5)]
tuner = triton.autotune(configs, key=[])(make_kernel(tl.constexpr(32)))
planner = LaunchPlanner(tuner, (torch.ones(64, 64), torch.ones(64, 64), 64), {"grid": (1,)})
compiled_here = []
triton.knobs.compilation.listener = lambda cache_hit, **_: compiled_here.append(not cache_hit)

with WORKER_CACHE.acquire(planner.call.device) as workers:
    builder = Builder(workers if sys.argv[1] == "workers" else None, TimeLimit("", 300), False)
    started = time.perf_counter()
    builds = [builder.submit(planner.call, planner.plan(config, False)) for config in configs]
    errors = [build.exception() for build in builds]
    elapsed_ms = (time.perf_counter() - started) * 1000
    builder.close()
assert all(isinstance(error, Failure | None) for error in errors), errors
spent = [
    error.spent if error else build.result() for build, error in zip(builds, errors, strict=True)
]

# Nothing can be launched, so the backend is asked only for the failures.
described = Result("transpose", (listed := Configs.of_list(configs)).space, [])
with WORKER_CACHE.acquire(planner.call.device) as workers:
    backend = TritonBackend(described, {}, lambda: planner, listed, Options(), workers)
    failed_compile_ms = [m.compile_ms for m in backend.retime([2, 3])]
    backend.close()
report = {
    "statuses": [error.status if error else "ok" for error in errors],
    "messages": [error.message for error in errors if error],
    "failed_compile_ms": failed_compile_ms,
    "compile_ms": [each.claim_ms() for each in spent],
    "elapsed_ms": elapsed_ms,
    "distinct": len(set(builds)),
    "compiled_here": sum(compiled_here),
}
print(json.dumps(report))
