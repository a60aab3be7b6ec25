"""A matrix product, tuned at several sizes by one search of over a thousand configurations.

python examples/triton/matmul.py
TRITON_INTERPRET=1 python examples/triton/matmul.py    # without a GPU
"""

import torch
import triton
import triton.language as tl

from tunefork import Space, tune
from tunefork.triton import autotune, workload

ON_GPU = not triton.knobs.runtime.interpret

SPACE = Space(
    {
        "BM": [16, 32, 64, 128, 256],
        "BN": [16, 32, 64, 128, 256],
        "BK": [32, 64, 128, 256],
        "group": [1, 8],
        "num_warps": [2, 4, 8],
        "num_stages": [2, 3, 4, 5, 6, 7],
    },
    [
        "2 * (BM + BN) * BK * num_stages <= 227 * 1024",  # an H100's shared memory
        "BM * BN <= 128 * 32 * num_warps",  # more accumulators for each thread would spill
    ],
)


@autotune(
    space=SPACE, key=["M", "N", "K"], budget=100 if ON_GPU else 4, reference=lambda a, b: a @ b
)
@triton.jit(do_not_specialize=["M", "group"])  # so that one build serves all their values
def matmul_kernel(
    a, b, c, M, N: tl.constexpr, K: tl.constexpr, group,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    # Programs go down `group` rows of tiles before moving right, so they share more of `b` in L2.
    per_band = group * tl.cdiv(N, BN)
    band, place = tl.program_id(0) // per_band, tl.program_id(0) % per_band
    height = tl.minimum(group, tl.cdiv(M, BM) - band * group)
    rows = (band * group + place % height) * BM + tl.arange(0, BM)
    columns = (place // height) * BN + tl.arange(0, BN)

    inner = tl.arange(0, BK)
    # Rows past the end wrap around, which costs less than a mask. Their results are not stored.
    a += (rows % M)[:, None] * K + inner[None, :]
    b += inner[:, None] * N + columns[None, :]
    whole_tiles: tl.constexpr = N % BN == 0 and K % BK == 0  # then the masks compile to nothing
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        in_a = (inner[None, :] < K - start) | whole_tiles
        in_b = ((inner[:, None] < K - start) & (columns[None, :] < N)) | whole_tiles
        total = tl.dot(tl.load(a, in_a, 0.0), tl.load(b, in_b, 0.0), total)
        a += BK
        b += BK * N
    in_c = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(c + rows[:, None] * N + columns[None, :], total.to(c.dtype.element_ty), in_c)


def matmul(a, b, kernel=matmul_kernel, **config):
    """`a @ b`, for contiguous matrices."""
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)

    def grid(meta):
        return (triton.cdiv(M, meta["BM"]) * triton.cdiv(N, meta["BN"]),)

    kernel[grid](a, b, c, M, N, K, **config)
    return c


if __name__ == "__main__":
    device, dtype, n = ("cuda", torch.bfloat16, 4096) if ON_GPU else ("cpu", torch.float32, 64)
    b = torch.randn(n, n, device=device, dtype=dtype)

    def multiply(M):
        return matmul(torch.randn(M, n, device=device, dtype=dtype), b)

    sizes = [{"M": n // 8}, {"M": n // 4}, {"M": n}]
    print(tune(workload(matmul_kernel, multiply, sizes), budget=300 if ON_GPU else 6).dispatch())
    for result in matmul_kernel.results.values():
        print(result)
    multiply(n // 3)  # a new size is served from the tuned ones, after a check
    print(matmul_kernel.best_config)
