"""Random products for `Launcher("matmul")`, in either language."""

import numpy as np

from tunefork import kernels

PRECISIONS = ["float32", "float16", "float64", "complex64", "complex128"]


def small_integers(rng, shape, precision):
    """Their products are exact in every precision, in any order."""
    real, imaginary = rng.integers(-2, 3, (2, *shape))
    return (real + 1j * imaginary if "complex" in precision else real).astype(precision)


def random_config(rng, precision, most_sums):
    space = kernels.matmul(1, 1, 1, precision).space
    while True:
        config = space[int(rng.integers(len(space)))]
        if config["MWG"] * config["NWG"] <= most_sums * config["MDIMC"] * config["NDIMC"]:
            return config


def random_size(rng):
    """Under a tile or over several, aligned or not, and sometimes long enough for a copy."""
    sides = rng.integers(1, rng.choice([20, 150, 300], 3))
    if rng.random() < 0.5:
        sides[rng.integers(2)] += 512
    return [int(side + -side % rng.choice([1, 4])) for side in sides]


def assert_product(launcher, upload, download, rng, precision, size, flags, beta):
    (m, n, k), alpha = size, 2 - 1j if "complex" in precision else -2
    a, b, c = (small_integers(rng, shape, precision) for shape in [(m, k), (k, n), (m, n)])
    expected = alpha * (a.astype(complex) @ b) + beta * c
    stored = [np.ascontiguousarray(x.T if t else x) for x, t in zip((a, b), flags, strict=True)]
    arrays = [*map(upload, stored), upload(c if beta else np.full_like(c, np.nan))]
    launcher(*arrays, transpose_a=flags[0], transpose_b=flags[1], alpha=alpha, beta=beta)
    assert np.array_equal(download(arrays[2]), expected), (size, flags, launcher.parameters)
