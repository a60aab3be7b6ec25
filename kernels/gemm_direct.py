"""gemm_direct: a matrix product of any size."""

from typing import Any

import numpy as np

from tunefork.kernels.built_in_problem import BuiltInProblem
from tunefork.kernels.family import Family, sources
from tunefork.kernels.operands import OperandGenerator
from tunefork.kernels.rules import Rules
from tunefork.kernels.sizes import powers_of_two
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.problem.arguments import Array
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.space.space import Space

_SHAPES = "MDIMCD", "NDIMCD", "MDIMAD", "NDIMBD"
_DIVIDE_THE_TILE = [
    "KWID",
    *("MDIMCD * VWMD", "NDIMCD * VWND", "MDIMAD * VWMD", "NDIMBD * VWND"),
    *("MDIMCD * NDIMCD // MDIMAD", "MDIMCD * NDIMCD // NDIMBD"),
]

RULES = Rules(
    {
        **{"WGD": powers_of_two(8, 128), **dict.fromkeys(_SHAPES, powers_of_two(8, 32))},
        **{"KWID": [2, 8, 16], "VWMD": powers_of_two(1, 8), "VWND": powers_of_two(1, 8)},
        **{"PADA": [0, 1], "PADB": [0, 1]},
    },
    [f"WGD % ({part}) == 0" for part in _DIVIDE_THE_TILE],
    default={
        **{"WGD": 16, **dict.fromkeys(_SHAPES, 8)},
        **{"KWID": 2, "VWMD": 1, "VWND": 1, "PADA": 1, "PADB": 1},
    },
)


def _small() -> Space:
    return Space(
        {**RULES.values, "WGD": powers_of_two(8, 32), "KWID": [2], "PADA": [1], "PADB": [1]},
        [*RULES.constraints, "MDIMAD == MDIMCD", "NDIMBD == NDIMCD"],
    )


SPACES = {"small": _small, "large": RULES.space}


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
    """Matrix product: C ← αAB + βC, with A m×k and B k×n, for any size.

    Args:
        m: The number of rows of C.
        n: The number of columns of C.
        k: The length of the dimension that is summed over.
        precision: The type of the elements, as a name such as `"float16"` or a NumPy dtype.
        space: The space to search: `"small"` or `"large"`.
        alpha: The factor α.
        beta: The factor β.
    """
    return _define(OperandGenerator(precision), m, n, k, space, alpha, beta)


def _define(
    make: OperandGenerator, m: int, n: int, k: int, space: str, alpha: complex, beta: complex
) -> Problem:
    precision, factors = make.precision, [make.scalar("alpha", alpha), make.scalar("beta", beta)]
    if space not in list(SPACES):
        raise InputError(unknown("space", space, SPACES))
    m, n, k = make.check_sizes(
        "gemm_direct", lambda m, n, k: ([m * k, k * n], [m * n]), m=m, n=n, k=k
    )

    def reference(*arguments: Array) -> Array:
        *_, alpha, beta, a, b, c = arguments
        return np.asarray(alpha * (make.widen(a) @ make.widen(b)) + beta * make.widen(c))

    a, b = make.factors(m, k, terms=k), make.factors(k, n, terms=k)
    c = make.in_out(m, n, scale=abs(alpha) + abs(beta))
    return BuiltInProblem.of(
        sources("gemm_direct"),
        "gemm_direct",
        SPACES[space](),
        [*map(np.int32, (m, n, k)), *factors, a, b, c],
        groups=[f"ceil_div({m}, WGD) * ceil_div({n}, WGD)", 1],
        local_size=["NDIMCD", "MDIMCD"],
        reference=reference,
        defines=precision.defines,
        local_memory=f"{precision.computed.itemsize} * WGD * (2 * WGD + PADA + PADB)",
        flops=precision.multiply_add_flops * m * n * k,
        details={"m": m, "n": n, "k": k, **precision.details},
        size={"m": m, "n": n, "k": k},
    )


GEMM_DIRECT = Family(gemm_direct, _define, RULES, [("m", "k"), ("k", "n"), ("m", "n")], SPACES)
