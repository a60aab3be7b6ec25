"""The runs that release 0.1.0 stored. Any edit to a case makes its fixtures stale."""

import ctypes
import hashlib
import logging
import runpy
import sys
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import pyopencl as cl
import pytest

import tunefork
from tunefork import InOut, Launch, Local, Output, Problem, Scalar, Scratch, Space, Timing

HERE = Path(__file__).resolve().parent
FIXTURES = HERE.parent / "fixtures" / "release_0.1.0"

N = 256
X = np.arange(N, dtype=np.float32)

SCALE = """
__kernel void scale(const int n, const float factor, __global const float* x, __global float* y) {
    for (int i = get_global_id(0) * WPT, end = min(i + WPT, n); i < end; i++) y[i] = factor * x[i];
}
__kernel void simple(const float factor, __global const float* x, __global float* y) {
    y[get_global_id(0)] = factor * x[get_global_id(0)];
}
"""
SUM = """
__kernel void partial(__global const REAL* x, __global REAL* sums, __local REAL* tile) {
    tile[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        REAL sum = 0;
        for (int i = 0; i < TILE; i++) sum += tile[i];
        sums[get_group_id(0)] = sum;
    }
}
"""
FINISH = """
__kernel void finish(const int count, __global const REAL* sums, __global REAL* total) {
    for (int i = 0; i < count; i++) total[0] += SIGN * WEIGHT * sums[i];
}
"""
SHIFT = """
#include "release_header.h"
__kernel void shift(__global float* y) { y[get_global_id(0)] += OFFSET + UNROLL * 0; }
"""


def plain():
    return Problem(
        SCALE,
        "scale",
        Space({"WGS": [8, 16, 32], "WPT": [1, 2]}),
        [np.int32(N), np.float32(2), X, Output(np.zeros_like(X), expected=2 * X)],
        global_size=[f"{N} // WPT"],
        local_size=["WGS"],
        flops=N,
        details={"n": N},
    )


def launches():
    sums = Scratch(f"{N} // WGS", np.float32)
    total = InOut(np.ones(1, np.float32), expected=1 - 2 * X.sum(), rtol=1e-5, atol=0.5)
    return Problem(
        SUM,
        "weighted_sum",
        Space({"WGS": [8, 16, 32], "LABEL": ["a"], "FLAG": [True], "RATIO": [0.5]}),
        launches=[
            Launch("partial", [X, sums, Local("4 * WGS")], groups=f"{N} // WGS", local_size="WGS"),
            Launch(
                "finish",
                [Scalar(f"{N} // WGS", np.int32), sums, total],
                global_size=[1, 1],
                source=FINISH,
                defines={"WEIGHT": 2},
            ),
        ],
        defines={"REAL": "float", "TILE": "WGS * 1"},
        options=["-cl-mad-enable", "-DSIGN=-1"],
    )


def reference_kernel():
    y = Output(np.zeros_like(X))
    return Problem(
        SCALE,
        "scale",
        Space({"WGS": [8, 16], "WPT": [2, 4]}),
        [np.int32(N), np.float32(3), X, y],
        global_size=[f"{N} // WPT"],
        local_size=["WGS"],
        reference=Launch("simple", [np.float32(3), X, y], global_size=[N]),
    )


def generated_source():
    def source(STEP):
        body = f"y[get_global_id(0)] = x[get_global_id(0)] + {STEP} - {STEP - 1};"
        return f"__kernel void increment(__global const int* x, __global int* y) {{ {body} }}"

    x = np.arange(N, dtype=np.int32).reshape(16, 16)
    arguments = [x, Output(np.zeros_like(x))]
    space = Space({"STEP": [1, 2, 3]})
    return Problem(source, "increment", space, arguments, [N], reference=lambda x, y: x + 1)


def header():
    arguments = [InOut(X, expected=X + 3)]
    # Options enter the digests, so the folder is given relative to the working directory.
    return Problem(SHIFT, "shift", Space({"UNROLL": [1, 2, 3]}), arguments, [N], options="-I.")


def recording():
    return tunefork.load(FIXTURES / "recording.json")


def bowl():
    """A recording that `bayes` searched."""
    space = Space({name: range(8) for name in "abcd"})
    times = [
        1.0 + sum((x - y) ** 2 for x, y in zip(c.values(), (7, 1, 6, 0), strict=True))
        for c in space
    ]
    rows = [tunefork.Measurement(c, "ok", time, time) for c, time in zip(space, times, strict=True)]
    return tunefork.Result("bowl", space, rows, device="Recorded device")


@dataclass(frozen=True)
class Case:
    target: Callable
    keywords: dict = field(default_factory=dict)
    needs: tuple = ()
    """Keys of `dependencies()` that must be as they were when the fixtures were written."""
    first_of: tuple = ()
    """Constraints, each selecting one configuration to measure; by default, the first three."""


CASES = {
    "plain": Case(plain),
    "launches": Case(launches, {"runs": 3}),
    "reference_kernel": Case(reference_kernel),
    "generated_source": Case(generated_source, {"runs": 1, "timing": Timing(cold_cache=True)}),
    "header": Case(header),
    "axpy": Case(lambda: tunefork.kernels.axpy(n=4096), needs=("random numbers",)),
    "clblast_xaxpy": Case(
        lambda: tunefork.clblast.problem("Xaxpy", n=16384), needs=("random numbers", "CLBlast")
    ),
    "clblast_xgemm": Case(
        lambda: tunefork.clblast.problem("Xgemm", m=64, n=64, k=64),
        {"timeout": 300},
        needs=("random numbers", "CLBlast"),
        first_of=("GEMMK == 0", "GEMMK == 1"),
    ),
    "replay": Case(recording),
    "replay_objective": Case(recording, {"objective": "time_ms * WGS"}),
}


def dependencies():
    """What enters the digests of built-in and CLBlast problems from outside tunefork."""
    generator = np.random.default_rng(0)
    draws = [generator.integers(-64, 64, 4, dtype) for dtype in (np.int8, np.int16, np.int32)]
    return {"random numbers": np.concatenate(draws).tolist(), "CLBlast": _clblast_hash()}


def _clblast_hash():
    try:
        function = ctypes.CDLL("libclblast.so.1").CLBlastClearCache
    except OSError:
        return None
    # Another test may have loaded a second build, so find the file that holds this function.
    address = ctypes.cast(function, ctypes.c_void_p).value
    for region in psutil.Process().memory_maps(grouped=False):
        start, end = (int(bound, 16) for bound in region.addr.split("-"))
        if start <= address < end:
            path = region.path
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@contextmanager
def pinned_environment(database):
    """Give every OpenCL device one identity, since stored timings are keyed by it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cl.Device, "name", "Pinned device")
        patch.setattr(cl.Device, "driver_version", "1.0")
        patch.setattr(cl.Device, "type", cl.device_type.CPU)
        patch.setattr(cl.Platform, "name", "Pinned platform")
        for name in "DEVICE", "BUILD_OPTIONS", "CLBLAST":
            patch.delenv(f"TUNEFORK_{name}", raising=False)
        patch.delenv("CLBLAST_BUILD_OPTIONS", raising=False)
        patch.setenv("TUNEFORK_DATABASE", str(database))
        patch.chdir(HERE)
        yield


def tune(name, configs, **keywords):
    """Tune a case on given configurations, so that the device's limits do not affect the choice."""
    case = CASES[name]
    defaults = {"searcher": "full", "initial": configs, "budget": len(configs), "seed": 1}
    return tunefork.tune(case.target(), batch=1, **(defaults | case.keywords | keywords))


def tune_axpy_by_command(state_folder):
    """Run `tunefork tune` with its default journal, in this process to keep the device pinned."""
    command = "tunefork tune axpy --size n=4096 --searcher full --budget 3 --no-store --json"
    logger = logging.getLogger("tunefork")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(state_folder))
        patch.setattr(sys, "argv", command.split())
        patch.setattr(logger, "handlers", [])
        level = logger.level
        with pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_module("tunefork", run_name="__main__")
        logger.setLevel(level)
