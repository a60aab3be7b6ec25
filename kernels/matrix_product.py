"""gemm: a matrix product on whole tiles."""

from typing import Any

import numpy as np

from tunefork.kernels.precision import Precision, sources
from tunefork.tuner.arguments import Array, InOut
from tunefork.tuner.errors import InputError, require_count, unknown
from tunefork.tuner.problem import Problem
from tunefork.tuner.space import Space

_MAX_ELEMENTS = 1 << 30

_SHAPES = dict.fromkeys(["MDIMC", "NDIMC", "MDIMA", "NDIMB"], (8, 16, 32))
_CONSTRAINTS = [
    "KWG % KWI == 0",
    "MWG % (MDIMC * VWM) == 0",
    "NWG % (NDIMC * VWN) == 0",
    "MWG % (MDIMA * VWM) == 0",
    "NWG % (NDIMB * VWN) == 0",
    "KWG % (MDIMC * NDIMC // MDIMA) == 0",
    "KWG % (MDIMC * NDIMC // NDIMB) == 0",
]


def _space(
    tiles: list[int], depths: list[int], widths: list[int], strides: list[int], *more: str
) -> Space:
    parameters = {
        **{"MWG": tiles, "NWG": tiles, "KWG": depths, **_SHAPES, "KWI": [2]},
        **{"VWM": widths, "VWN": widths, "STRM": strides, "STRN": strides},
        **{"SA": [0, 1], "SB": [0, 1]},
    }
    return Space(parameters, [*_CONSTRAINTS, *more])


SPACES = {
    "small": lambda: _space(
        [16, 32, 64], [32], [1, 2, 4], [0], "MDIMA == MDIMC", "NDIMB == NDIMC", "SA == SB"
    ),
    "large": lambda: _space([16, 32, 64, 128], [16, 32], [1, 2, 4, 8], [0, 1]),
}


def gemm(
    m: int = 1024,
    n: int = 1024,
    k: int = 1024,
    precision: Any = "float32",
    *,
    space: str = "large",
    alpha: complex = 2.0,
    beta: complex = 0.5,
) -> Problem:
    """C ← αAᵀB + βC, with A k×m and B k×n

    Tiles that do not divide the sizes are left out of the space.
    """
    kind = Precision.of(precision)
    if space not in SPACES:
        raise InputError(unknown("space", space, SPACES))
    configurations = SPACES[space]()
    for name, size, tile in ("m", m, "MWG"), ("n", n, "NWG"), ("k", k, "KWG"):
        require_count(name, size)
        if size % (least := int(configurations.parameters[tile][0])):
            raise InputError(f"gemm works on whole tiles: {name} must be a multiple of {least}")
        configurations = configurations.where(f"{size} % {tile} == 0")
    if max(m * n, m * k, n * k) > _MAX_ELEMENTS:
        raise InputError(f"gemm takes matrices of up to {_MAX_ELEMENTS:,} elements")

    def reference(*arguments: Array) -> Array:
        *_, alpha, beta, a, b, c = arguments
        return np.asarray(alpha * (a.T.astype(kind.computed) @ b.astype(kind.computed)) + beta * c)

    rng = np.random.default_rng(0)
    a, b, c = kind.random(rng, k, m), kind.random(rng, k, n), kind.random(rng, m, n)
    return Problem(
        sources("gemm"),
        "gemm",
        configurations,
        [*map(np.int32, (m, n, k)), kind.scalar(alpha), kind.scalar(beta), a, b, InOut(c)],
        groups=[f"{n} // NWG", f"{m} // MWG"],
        local_size=["NDIMC", "MDIMC"],
        reference=reference,
        defines=kind.defines,
        local_memory=f"{kind.computed.itemsize} * KWG * (SA * MWG + SB * NWG)",
        flops=kind.multiply_add_flops * m * n * k,
        details={"m": int(m), "n": int(n), "k": int(k), **kind.details},
    )
