"""Apply tuned parameters to CLBlast, check its SGEMM and time it. This does not use tunefork.

    python time_sgemm.py shipped clblast_xgemm_32.json --switch-at 0 --size 1024 4096

Each contender is `shipped`, or files in the format of CLBlast's tuners joined by commas. An
override cannot be undone, so each has a process of its own. They take turns.
"""

import argparse
import ctypes
import json
import math
import os
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from ctypes import byref, c_char_p, c_float, c_size_t, c_void_p
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyopencl as cl

ROW_MAJOR, COLUMN_MAJOR, PLAIN, TRANSPOSED, SINGLE = 101, 102, 111, 112, 32
LAYOUTS = {
    "column-major A·Bᵀ": (COLUMN_MAJOR, PLAIN, TRANSPOSED),  # one launch if GEMMK is 0
    "row-major A·B": (ROW_MAJOR, PLAIN, PLAIN),  # one launch if GEMMK is 1
}
ALPHA, BETA = 2.0, 0.5
ROUNDS, SECONDS_A_TURN = 9, 0.05


class Sgemm:
    def __init__(self, contender, switch_at, device_name):
        self.clblast = ctypes.CDLL(os.environ.get("TUNEFORK_CLBLAST") or "libclblast.so.1")
        devices = [d for p in cl.get_platforms() for d in p.get_devices() if device_name in d.name]
        self.device = max(devices, key=lambda device: bool(device.type & cl.device_type.GPU))
        self.queue = cl.CommandQueue(cl.Context([self.device]))
        if contender != "shipped":
            for path in contender.split(","):
                self.apply(json.loads(Path(path).read_text("utf-8-sig")))
            if switch_at is not None:
                self.override("GemmRoutine", {"XGEMM_MIN_INDIRECT_SIZE": switch_at})

    def apply(self, tuned):
        if tuned["precision"] != str(SINGLE):
            raise ValueError(f"these parameters are for precision {tuned['precision']}")
        kernel = re.sub(r"_\d+", "", tuned["kernel_family"]).title().replace("_", "")
        pairs = (pair.split("=") for pair in tuned["best_parameters"].split())
        self.override(kernel, {name: int(value) for name, value in pairs})

    def override(self, kernel, parameters):
        count = len(parameters)
        names = (c_char_p * count)(*(name.encode() for name in parameters))
        values = (c_size_t * count)(*parameters.values())
        device = c_void_p(self.device.int_ptr)
        require_success(
            self.clblast.CLBlastOverrideParameters(
                device, kernel.encode(), SINGLE, c_size_t(count), names, values
            )
        )

    def prepare(self, size, layout):
        """Make the matrices, and check one product."""
        a, b, c = np.random.default_rng(0).standard_normal((3, size, size), np.float32)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self.buffers = [cl.Buffer(self.queue.context, flags, hostbuf=m) for m in (a, b, c)]
        side = c_size_t(size)
        on_a, on_b, on_c = ((c_void_p(m.int_ptr), c_size_t(0), side) for m in self.buffers)
        self.arguments = [*layout, side, side, side, c_float(ALPHA), *on_a, *on_b, c_float(BETA)]
        self.arguments += [*on_c, byref(c_void_p(self.queue.int_ptr)), None]

        self.seconds_a_call(1, warm=False)
        cl.enqueue_copy(self.queue, result := np.empty_like(c), self.buffers[2])
        if layout[0] == COLUMN_MAJOR:
            a, c, result = a.T, c.T, result.T
        # Both sides times a random vector, which is far quicker than the product itself.
        probe = np.random.default_rng(1).standard_normal(size)
        expected = ALPHA * (a @ (b @ probe)) + BETA * (c @ probe)
        if not np.linalg.norm(result @ probe - expected) < 1e-5 * np.linalg.norm(expected):
            raise RuntimeError("SGEMM's result is wrong")

    def seconds_a_call(self, calls, warm=True):
        """By the host's clock, so that every launch of the routine counts."""
        if warm:
            self.seconds_a_call(1, warm=False)
        started = time.perf_counter()
        for _ in range(calls):
            require_success(self.clblast.CLBlastSgemm(*self.arguments))
        self.queue.finish()
        return (time.perf_counter() - started) / calls


def require_success(status):
    if status:
        raise RuntimeError(f"CLBlast returned {status}")


def start(*settings):
    global sgemm
    sgemm = Sgemm(*settings)
    return sgemm.device.name


def ask(method, *arguments):
    return getattr(sgemm, method)(*arguments)


def race(processes, size, layout):
    """Each contender's GFLOP/s, a figure a round."""
    for prepared in [process.submit(ask, "prepare", size, layout) for process in processes]:
        prepared.result()

    def seconds(process, calls):
        return process.submit(ask, "seconds_a_call", calls).result()

    counts = [math.ceil(SECONDS_A_TURN / seconds(process, 2)) for process in processes]
    rounds = [list(map(seconds, processes, counts)) for _ in range(ROUNDS)]
    return 2 * size**3 / np.transpose(rounds) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("contenders", nargs="+", help="shipped, or FILE[,FILE...]")
    parser.add_argument("--size", type=int, nargs="+", default=[1024])
    parser.add_argument("--switch-at", type=int, help="with files, use Xgemm from this size on")
    parser.add_argument("--device", default="", help="part of its name; by default, a GPU")
    options = parser.parse_args()

    processes = [ProcessPoolExecutor(1, get_context("spawn")) for _ in options.contenders]
    started = [
        process.submit(start, contender, options.switch_at, options.device)
        for process, contender in zip(processes, options.contenders, strict=True)
    ]
    print("SGEMM on", *{device.result() for device in started})
    for size in options.size:
        for title, layout in LAYOUTS.items():
            print(f"{size}³, {title}", flush=True)
            for contender, rates in zip(
                options.contenders, race(processes, size, layout), strict=True
            ):
                spread = f"({min(rates):,.1f} to {max(rates):,.1f})"
                print(
                    f"  {statistics.median(rates):9,.1f} GFLOP/s {spread}  {contender}", flush=True
                )


if __name__ == "__main__":
    main()
