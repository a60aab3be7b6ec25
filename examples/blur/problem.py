"""The blur of problem.json, on a random image. Run it with `tunefork tune problem.py`."""

from pathlib import Path

import numpy as np

import tunefork

side = 1024
image = np.random.default_rng(0).random((side, side + 2), dtype=np.float32)
weights = np.float32([0.25, 0.5, 0.25])
expected = 2 * sum(weight * image[:, x : x + side] for x, weight in enumerate(weights))

problem = tunefork.Problem(
    source=Path(__file__).parent / "kernels" / "blur.cl",
    name="blur",
    space=tunefork.Space(
        {"GROUP_X": [16, 32, 64, 128, 256], "GROUP_Y": [1, 2, 4], "ROWS": [1, 2, 4, 8]},
        constraints=["32 <= GROUP_X * GROUP_Y <= 256"],
    ),
    arguments=[
        np.int32(side),
        np.float32(2),
        weights,
        image,
        tunefork.Output(np.empty_like(expected), expected),
    ],
    global_size=[side, f"{side} // ROWS"],
    local_size=["GROUP_X", "GROUP_Y"],
    bytes=image.nbytes + expected.nbytes,
)

if __name__ == "__main__":
    print(tunefork.tune(problem, budget=10).best.config)
