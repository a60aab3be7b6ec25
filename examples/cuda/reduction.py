"""A templated reduction in CUDA: tunefork tune examples/cuda/reduction.py"""

from pathlib import Path

import numpy as np

import tunefork
from tunefork import Constant, Launch, Local, Output, Scalar, Scratch

n = 1 << 26
x = np.random.default_rng(0).random(n, np.float32).astype(np.float16)
coefficients = np.float32([1, -2, 3])
totals = Scratch("BLOCKS", np.float32)
result = Output(np.zeros(1, np.float32), rtol=1e-5)


def reference(x, result):
    return np.polyval(coefficients[::-1], x.astype(np.float32)).sum(dtype=np.float64)


problem = tunefork.Problem(
    Path(__file__).with_suffix(".cu"),
    "reduction",
    tunefork.Space(
        {
            "BLOCK": [128, 256, 512, 1024],
            "BLOCKS": [512, 1024, 2048, 4096],
            "VECTOR": [1, 2, 4, 8],
            "UNROLL": [1, 2, 4],
        }
    ),
    arguments=[x, result],
    launches=[
        Launch(
            "sum_blocks<BLOCK, VECTOR, UNROLL>",
            [np.int32(n), x, totals, Local("BLOCK // 8"), Constant("coefficients", coefficients)],
            groups=["BLOCKS"],
            local_size=["BLOCK"],
        ),
        Launch(
            "sum_totals",
            [Scalar("BLOCKS", np.int32), totals, result, Local(128)],
            groups=[1],
            local_size=[1024],
        ),
    ],
    reference=reference,
    bytes=x.nbytes,
)
