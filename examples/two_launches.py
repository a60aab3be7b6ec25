"""A sum in two launches that share scratch memory, checked against a NumPy function.

The winner must also be right at a prime size, and is compared with a baseline.
"""

import numpy as np

import tunefork
from tunefork import Final, Launch, Local, Output, Problem, Scalar, Scratch, Space

SOURCE = """
__kernel void add_up(const int n, const __global float* x, __global float* sums,
                     __local float* shared) {
    const int item = get_local_id(0);
    shared[item] = 0;
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) shared[item] += x[i];
    for (int half_way = WGS / 2; half_way > 0; half_way /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < half_way) shared[item] += shared[item + half_way];
    }
    if (item == 0) sums[get_group_id(0)] = shared[0];
}
"""


def total(n):
    x = np.random.default_rng(0).random(n, dtype=np.float32)
    answer = Output(np.zeros(1, np.float32))
    partial, shared = Scratch("GROUPS", np.float32), Local("4 * WGS")
    return Problem(
        SOURCE,
        "total",
        Space({"WGS": [32, 128], "GROUPS": [8, 64]}),
        arguments=[x, answer],
        launches=[
            Launch("add_up", [np.int32(n), x, partial, shared], groups="GROUPS", local_size="WGS"),
            Launch("add_up", [Scalar("GROUPS", np.int32), partial, answer, shared], "WGS", "WGS"),
        ],
        reference=lambda x, answer: x.sum(dtype=np.float64),
        bytes=x.nbytes,
    )


final = Final(baseline={"WGS": 32, "GROUPS": 8}, validate_on=[total(1009)])
result = tunefork.tune(total(1 << 18), final=final)
print(result.best.config, f"{result.best.metrics['gbps']:.1f} GB/s, {result.speedup:.2f}x")
