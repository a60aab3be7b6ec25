"""Launch tuned kernels on a queue and arrays of your own: a built-in one, and your own."""

import numpy as np
import pyopencl as cl
import pyopencl.array

import tunefork

SOURCE = """
__kernel void scale(const int n, const float factor, __global float* x) {
    for (int step = 0; step < WPT; step++) {
        const int i = get_global_id(0) + step * get_global_size(0);
        if (i < n) x[i] *= factor;
    }
}
"""


def scaling(n):
    """The problem at one size. Tuning uses this data, and never the application's."""
    x = np.random.default_rng(0).random(n, dtype=np.float32)
    return tunefork.Problem(
        SOURCE,
        "scale",
        tunefork.Space({"WGS": [64, 256], "WPT": [1, 4]}),
        [np.int32(n), np.float32(2), tunefork.InOut(x, expected=2 * x)],
        global_size=[f"ceil_div({n}, WPT)"],
        local_size=["WGS"],
        details={"n": n},
    )


queue = cl.CommandQueue(cl.create_some_context(interactive=False))
a, b = np.random.default_rng(1).random((2, 256, 256), dtype=np.float32)
a_device, b_device = cl.array.to_device(queue, a), cl.array.to_device(queue, b)
c_device = cl.array.empty_like(a_device)

matmul = tunefork.Launcher("matmul", queue)
matmul(a_device, b_device, c_device)
print("matmul:", matmul.parameters.origin)

# The first run of this script tunes, and later ones find the winner in the database.
scale = tunefork.Launcher(scaling, queue, tune={"budget": 4})
scale(c_device.size, 0.5, c_device, n=c_device.size)
print("scale:", scale.parameters, scale.parameters.origin)

np.testing.assert_allclose(c_device.get(), 0.5 * a @ b, rtol=1e-5)
