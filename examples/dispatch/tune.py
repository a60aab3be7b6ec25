"""Tune a kernel at two sizes, and write the header that main.cpp includes.

python examples/dispatch/tune.py row_sums.h
c++ -I. examples/dispatch/main.cpp -lOpenCL -o row_sums
./row_sums 256 64
./row_sums 1001 30
"""

import sys

import numpy as np

import tunefork
from tunefork import Lazy, Output, Problem, Space, Workload

SOURCE = """
kernel void row_sums(const int m, global const float* matrix, global float* sums) {
    for (int step = 0; step < ROWS; step++) {
        const int row = get_global_id(0) * ROWS + step;
        if (row >= m) return;
        float sum = 0;
        for (int column = 0; column < N; column += UNROLL)
            for (int at = 0; at < UNROLL; at++) sum += matrix[row * N + column + at];
        sums[row] = sum;
    }
}"""


def row_sums(m, n):
    def values():
        return np.random.default_rng(0).integers(1, 9, (m, n)).astype(np.float32)

    # Lazy arrays are made only at the tuned sizes, so the table can cover far larger ones.
    matrix = Lazy((m, n), np.float32, values)
    sums = Lazy(m, np.float32, lambda: np.zeros(m, np.float32))
    constraints = [f"{n} % UNROLL == 0", f"{m * n} < 2**31"]  # the kernel's indices are ints
    return Problem(
        SOURCE,
        "row_sums",
        Space({"WGS": [32], "ROWS": [1, 4], "UNROLL": [1, 4]}, constraints),
        [np.int32(m), matrix, Output(sums)],
        global_size=f"ceil_div({m}, ROWS)",
        local_size="WGS",
        defines={"N": n},
        reference=lambda m, matrix, sums: matrix.sum(axis=1),
    )


sizes = [{"m": 256, "n": 64}, {"m": 4096, "n": 128}]
dispatch = tunefork.tune(Workload(row_sums, sizes), searcher="full").dispatch()
print(dispatch)
dispatch.save(sys.argv[1] if len(sys.argv) > 1 else "row_sums.h")
