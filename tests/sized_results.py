"""Results at several sizes, made by hand or by tuning."""

import zlib

import numpy as np

from tunefork import Measurement, Output, Problem, Result, Results, Space, Workload, devices
from tunefork.tuner.results.measurement import Status
from tunefork.tuner.workload import stored_size

FILL = (
    "kernel void fill(global int* x, int n) { if (get_global_id(0) < n) x[get_global_id(0)] = 1; }"
)


def result_at(size, costs, device="gpu", space=None, **fields):
    """`costs` maps each value of the parameter `T` to its cost, or to how it failed."""
    measurements = [
        Measurement({"T": value}, Status(cost))
        if isinstance(cost, str)
        else Measurement({"T": value}, Status.OK, cost if cost > 0 else 1.0, cost)
        for value, cost in costs.items()
    ]
    space = space or Space({"T": list("abcdef")})
    return Result(f"k at {size} on {device}", space, measurements, device, size=size, **fields)


def results_of(*results, workload=None):
    return Results({result.name: result for result in results}, workload)


def along_n(costs_by_n, **fields):
    return results_of(*(result_at({"n": n}, costs, **fields) for n, costs in costs_by_n.items()))


def invented(make, sizes, measured=12):
    """As from `tune(Workload(make, sizes))`, with times that are a hash, so nothing compiles."""
    results = []
    for size in sizes:
        space, stored = make(**size).space, stored_size(size)
        rng = np.random.default_rng(zlib.crc32(repr(stored).encode()))
        times = {int(i): 1 + rng.random() for i in rng.permutation(len(space))[:measured]}
        measurements = [Measurement(space[i], Status.OK, ms, ms) for i, ms in times.items()]
        results.append(
            Result(f"k at {stored}", space, measurements, devices()[0].name, size=stored)
        )
    return results_of(*results, workload=Workload(make, sizes))


def fill(n, constraints=(), **settings):
    settings = {"global_size": f"ceil_div({n}, WPT)", "local_size": "WGS"} | settings
    space = Space({"WGS": [4, 32], "WPT": [1, 3, 8]}, constraints)
    arguments = [Output(np.zeros(n, np.int32), expected=1), np.int32(n)]
    return Problem(settings.pop("source", FILL), "fill", space, arguments, **settings)
