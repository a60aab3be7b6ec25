"""A matrix product in CUDA: tunefork tune examples/cuda/gemm.py"""

from pathlib import Path

import numpy as np

import tunefork

m = n = k = 1024
rng = np.random.default_rng(0)
a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
c = tunefork.Output(np.empty((m, n), np.float32), expected=a @ b)

problem = tunefork.Problem(
    Path(__file__).with_suffix(".cu"),
    "gemm",
    tunefork.Space(
        {
            "ROWS": [8, 16, 32],
            "COLUMNS": [8, 16, 32],
            "BK": [8, 16, 32],
            "TM": [4, 8],
            "TN": [4, 8],
            "PAD": [0, 4],
            "PREFETCH": [0, 1],
            "UNROLL": [2, 4, 8],
        },
        constraints=["ROWS * COLUMNS <= 512", "4 * BK * (ROWS * TM + PAD + COLUMNS * TN) <= 49152"],
    ),
    arguments=[np.int32(n), np.int32(k), a, b, c],
    global_size=[f"{n} // TN", f"{m} // TM"],
    local_size=["COLUMNS", "ROWS"],
    flops=2 * m * n * k,
)
