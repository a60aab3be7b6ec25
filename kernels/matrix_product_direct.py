"""gemm_direct: a matrix product of any size."""

from typing import Any

import numpy as np

from tunefork.kernels.operands import Operands
from tunefork.kernels.precision import sources
from tunefork.kernels.sizes import doubling, require_room
from tunefork.tuner.arguments import Array
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.problem import Problem
from tunefork.tuner.space import Space

_DIVIDE_THE_TILE = [
    "KWID",
    *("MDIMCD * VWMD", "NDIMCD * VWND", "MDIMAD * VWMD", "NDIMBD * VWND"),
    *("MDIMCD * NDIMCD // MDIMAD", "MDIMCD * NDIMCD // NDIMBD"),
]


def _space(largest_tile: int, unrollings: list[int], pads: list[int], *more: str) -> Space:
    parameters = {
        "WGD": doubling(8, largest_tile),
        **dict.fromkeys(["MDIMCD", "NDIMCD", "MDIMAD", "NDIMBD"], doubling(8, 32)),
        **{"KWID": unrollings, "VWMD": doubling(1, 8), "VWND": doubling(1, 8)},
        **{"PADA": pads, "PADB": pads},
    }
    return Space(parameters, [*(f"WGD % ({part}) == 0" for part in _DIVIDE_THE_TILE), *more])


SPACES = {
    "small": lambda: _space(32, [2], [1], "MDIMAD == MDIMCD", "NDIMBD == NDIMCD"),
    "large": lambda: _space(128, [2, 8, 16], [0, 1]),
}


def gemm_direct(
    m: int = 256,
    n: int = 256,
    k: int = 256,
    precision: Any = "float32",
    *,
    space: str = "large",
    alpha: complex = 2.0,
    beta: complex = 0.5,
) -> Problem:
    """C ← αAB + βC, with A m×k and B k×n, for any size

    The spaces are "small" and "large".
    """
    make = Operands(precision)
    kind, factors = make.kind, [make.scalar("alpha", alpha), make.scalar("beta", beta)]
    if space not in list(SPACES):
        raise InputError(unknown("space", space, SPACES))
    m, n, k = require_room(
        "gemm_direct", kind, lambda m, n, k: ([m * k, k * n], [m * n]), m=m, n=n, k=k
    )

    def reference(*arguments: Array) -> Array:
        *_, alpha, beta, a, b, c = arguments
        return np.asarray(alpha * (make.widen(a) @ make.widen(b)) + beta * make.widen(c))

    a, b = make.factors(m, k, terms=k), make.factors(k, n, terms=k)
    c = make.in_out(m, n, scale=abs(alpha) + abs(beta))
    return Problem(
        sources("gemm_direct"),
        "gemm_direct",
        SPACES[space](),
        [*map(np.int32, (m, n, k)), *factors, a, b, c],
        groups=[f"ceil_div({m}, WGD) * ceil_div({n}, WGD)", 1],
        local_size=["NDIMCD", "MDIMCD"],
        reference=reference,
        defines=kind.defines,
        local_memory=f"{kind.computed.itemsize} * WGD * (2 * WGD + PADA + PADB)",
        flops=kind.multiply_add_flops * m * n * k,
        details={"m": m, "n": n, "k": k, **kind.details},
    )
