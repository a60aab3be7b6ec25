"""Workloads for the tests: Python functions, and a C function that compiles in a moment."""

import math

import numpy as np

from tunefork import Function, Output, Problem, Space, Workload

SPACE = Space({"TILE": [2**n for n in range(10)], "UNROLL": range(1, 9), "STAGES": range(1, 7)})


def tile_cost(n, TILE, UNROLL, STAGES):
    """At least 1. The best tile is the square root of the size; the rest is alike at all sizes."""
    tile = (math.log2(TILE) - math.log2(n) / 2) ** 2
    return 1 + 0.1 * tile + 0.05 * (UNROLL - 6) ** 2 + 0.05 * (STAGES - 2) ** 2


def tiles(exponents=(4, 6, 8, 10, 12), calls=None, weights=None):
    def make(n):
        def cost(TILE, UNROLL, STAGES):
            if calls is not None:
                calls.append((n, TILE, UNROLL, STAGES))
            return tile_cost(n, TILE, UNROLL, STAGES)

        return Function(cost, SPACE, "tiles")

    return Workload(make, [{"n": 2**e} for e in exponents], weights)


def pairs(results):
    return [(r.size["n"], *m.config.values()) for r in results.values() for m in r.measurements]


def doubling(n, after="", values=(0, 1, 2), **options):
    """y = 2x in C, where P is a pause. The size is an argument unless it is among the defines."""
    count = "N" if "defines" in options else "n"
    source = f"""void twice(int n, float* x, float* y) {{
        for (int i = 0; i < {count}; i++) y[i] = 2 * x[i];
        for (volatile int i = 0; i < 20000 * P; i++);
        {after}
    }}"""
    x = np.arange(1, n + 1, dtype=np.float32)
    output = Output(np.empty_like(x), expected=None if "reference" in options else 2 * x)
    space = Space({"P": values})
    return Problem(source, "twice", space, [np.int32(n), x, output], language="c", **options)
