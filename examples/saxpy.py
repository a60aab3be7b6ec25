"""Tune y = a * x + y over the work-group size and the work of one work-item."""

import numpy as np

import tunefork

SOURCE = """
__kernel void saxpy(const int n, const float a, const __global float* x, __global float* y) {
    for (int step = 0; step < WPT; step++) {
        const int i = get_global_id(0) + step * get_global_size(0);
        if (i < n) y[i] += a * x[i];
    }
}
"""

n = 1 << 22
x, y = np.random.default_rng(0).random((2, n), dtype=np.float32)

problem = tunefork.Problem(
    source=SOURCE,
    name="saxpy",
    space=tunefork.Space(
        {"WGS": [64, 128, 256], "WPT": [1, 2, 4]},
        constraints=["WGS * WPT <= 512"],
    ),
    arguments=[np.int32(n), np.float32(2), x, tunefork.InOut(y, expected=2 * x + y)],
    global_size=[f"ceil_div({n}, WPT)"],
    local_size=["WGS"],
)
result = tunefork.tune(problem, searcher="pso", budget=6, seed=0)
print(result.best.config, result.best.time_ms)
