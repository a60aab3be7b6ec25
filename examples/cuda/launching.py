"""Launch the built-in matrix product and a kernel of your own on PyTorch's tensors.

python examples/cuda/launching.py
"""

import numpy as np
import torch

from tunefork import InOut, Launcher, Lazy, Problem, Space

SOURCE = """
template <int BLOCK> __global__ void leaky_relu(int n, float slope, float* x) {
    const int i = blockIdx.x * BLOCK + threadIdx.x;
    if (i < n && x[i] < 0) x[i] *= slope;
}
"""


def leaky_relu(n: int) -> Problem:
    """Its array is made only for a size that is tuned."""
    x = Lazy(n, np.float32, lambda: np.random.default_rng(0).standard_normal(n, np.float32))
    return Problem(
        SOURCE,
        "leaky_relu<BLOCK>",
        Space({"BLOCK": [64, 128, 256, 512]}),
        [np.int32(n), np.float32(0.1), InOut(x)],
        global_size=n,
        local_size="BLOCK",
        reference=lambda n, slope, x: np.where(x < 0, slope * x, x),
        size={"n": n},
        language="cuda",
    )


def main() -> None:
    matmul, activate = Launcher("matmul"), Launcher(leaky_relu, tune={"budget": 4})
    x, weights = torch.randn(1000, 300, device="cuda"), torch.randn(777, 300, device="cuda")
    y = torch.empty(1000, 777, device="cuda")

    def layer() -> None:
        matmul(x, weights.T, y)
        activate(y.numel(), 0.01, y, n=y.numel())

    layer()  # the first call compiles and tunes; later ones can be captured
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        layer()
    x.normal_()
    graph.replay()
    expected = torch.nn.functional.leaky_relu(x @ weights.T)
    print(f"largest difference from PyTorch: {(y - expected).abs().max():.1e}")


if __name__ == "__main__":
    main()
