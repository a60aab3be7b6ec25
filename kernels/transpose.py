"""transpose: a scaled transpose of a matrix, on whole tiles."""

from typing import Any

import numpy as np

from tunefork.kernels.built_in_problem import BuiltInProblem
from tunefork.kernels.family import Family, sources
from tunefork.kernels.operands import OperandGenerator
from tunefork.kernels.rules import Rules
from tunefork.kernels.sizes import powers_of_two, whole_tiles
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.problem.problem import Problem

_SIDE = "TRA_DIM * TRA_WPT"
_BASELINE: Config = {"TRA_VW": 1, "TRA_BAND": 1}

RULES = Rules(
    {
        "TRA_DIM": powers_of_two(4, 64),
        "TRA_WPT": powers_of_two(1, 16),
        "TRA_PAD": [0, 1],
        "TRA_SHUFFLE": [0, 1],
        "TRA_VW": powers_of_two(1, 8),
        "TRA_BAND": [1, 4, 16, 64, 256],
    },
    ["TRA_VW <= TRA_WPT"],
    default={"TRA_DIM": 4, "TRA_WPT": 1, "TRA_PAD": 1, "TRA_SHUFFLE": 0, **_BASELINE},
    sized_defaults=[{"TRA_DIM": 8, "TRA_WPT": 2, "TRA_PAD": 1, "TRA_SHUFFLE": 0, **_BASELINE}],
    baseline=_BASELINE,
)


def transpose(
    m: int = 1024, n: int = 1024, precision: Any = "float32", *, alpha: complex = 2.0
) -> Problem:
    """Scaled matrix transpose: B ← αAᵀ.

    Tiles that do not divide the sizes are left out of the space.

    Args:
        m: The number of rows of A.
        n: The number of columns of A.
        precision: The type of the elements, as a name such as `"float16"` or a NumPy dtype.
        alpha: The factor α.
    """
    return _define(OperandGenerator(precision), m, n, alpha)


def _define(make: OperandGenerator, m: int, n: int, alpha: complex) -> Problem:
    precision, factor = make.precision, make.scalar("alpha", alpha)
    m, n = make.check_sizes("transpose", lambda m, n: ([m * n], [m * n]), m=m, n=n)
    return BuiltInProblem.of(
        sources("transpose"),
        "transpose",
        whole_tiles("transpose", RULES.space(), instead="padtranspose", m=(m, _SIDE), n=(n, _SIDE)),
        [np.int32(m), np.int32(n), factor, make.values(m, n), make.output(n, m, scale=abs(alpha))],
        groups=[f"{m * n} // ({_SIDE} * {_SIDE})", 1],
        local_size=["TRA_DIM", "TRA_DIM"],
        reference=lambda m, n, alpha, a, b: np.ascontiguousarray((alpha * make.widen(a)).T),
        defines=precision.defines,
        local_memory=f"{precision.computed.itemsize} * {_SIDE} * ({_SIDE} + TRA_PAD)",
        bytes=2 * m * n * precision.stored.itemsize,
        details={"m": m, "n": n, **precision.details},
        size={"m": m, "n": n},
    )


TRANSPOSE = Family(transpose, _define, RULES, [("m", "n"), ("n", "m")])
