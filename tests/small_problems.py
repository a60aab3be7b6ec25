"""Kernels that compile in a moment, for the tests that need a device."""

import numpy as np

import tunefork
from tunefork import Final, Output, Problem, Space

N = 256
X = np.random.default_rng(0).random(N, dtype=np.float32) + 1


def doubling(body="y[i] = 2 * x[i];", values=(0,), *, x=X, output=None, prelude="", **options):
    """y = 2x, with one parameter P that `body` may depend on."""
    source = f"""{prelude} // P is named, so that it is always defined.
        __kernel void twice(const int n, __global float* x, __global float* y) {{
            const int i = get_global_id(0);
            if (i >= n) return;
            {body}
        }}"""
    output = Output(np.empty_like(x), expected=2 * x) if output is None else output
    sizes = {"global_size": [len(x)], "local_size": [16]}
    arguments = [np.int32(len(x)), x, output]
    return Problem(source, "twice", Space({"P": values}), arguments, **sizes | options)


def quickly(problem, **settings):
    """Tune with one timing each and no final."""
    return tunefork.tune(problem, **{"runs": 1, "final": Final(finalists=0)} | settings)


def statuses(result):
    return [m.status for m in result.measurements]


def configs(result):
    return [m.config for m in result.measurements]


def bowl(size=12, calls=None):
    """A Python function with its minimum of 1 at x=3, y=4."""

    def cost(x, y):
        if calls is not None:
            calls.append((x, y))
        return 1 + (x - 3) ** 2 + (y - 4) ** 2

    return tunefork.Function(cost, Space({"x": range(size), "y": range(size)}), "bowl")
