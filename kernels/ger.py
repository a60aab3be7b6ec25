"""ger: the outer product of two vectors, added to a matrix."""

from typing import Any

import numpy as np

from tunefork.kernels.built_in_problem import BuiltInProblem
from tunefork.kernels.family import Family, sources
from tunefork.kernels.operands import OperandGenerator
from tunefork.kernels.rules import Rules
from tunefork.kernels.sizes import powers_of_two
from tunefork.tuner.problem.problem import Problem

RULES = Rules(
    {
        "WGS1": powers_of_two(4, 512),
        "WGS2": powers_of_two(1, 256),
        "WPT": powers_of_two(1, 4),
        "VW": powers_of_two(1, 4),
    },
    default={"WGS1": 32, "WGS2": 2, "WPT": 2, "VW": 1},
    baseline={"VW": 1},
)


def ger(
    m: int = 1024, n: int = 1024, precision: Any = "float32", *, alpha: complex = 2.0
) -> Problem:
    """Rank-1 update: A ← αxyᵀ + A.

    Args:
        m: The number of rows of A.
        n: The number of columns of A. Vector widths that do not divide it are left out of the
            space.
        precision: The type of the elements, as a name such as `"float16"` or a NumPy dtype.
        alpha: The factor α.
    """
    return _define(OperandGenerator(precision), m, n, alpha)


def _define(make: OperandGenerator, m: int, n: int, alpha: complex) -> Problem:
    precision, factor = make.precision, make.scalar("alpha", alpha)
    m, n = make.check_sizes("ger", lambda m, n: ([m, n], [m * n]), m=m, n=n)
    a = make.in_out(m, n, scale=2 * abs(alpha) + 1)
    return BuiltInProblem.of(
        sources("ger"),
        "ger",
        RULES.space().where(f"{n} % VW == 0"),
        [np.int32(m), np.int32(n), factor, make.values(m), make.values(n), a],
        groups=[f"ceil_div({n}, WGS1 * WPT * VW)", f"ceil_div({m}, WGS2 * WPT)"],
        local_size=["WGS1", "WGS2"],
        reference=lambda m, n, alpha, x, y, a: np.outer(alpha * make.widen(x), y) + a,
        defines=precision.defines,
        bytes=(2 * m * n + m + n) * precision.stored.itemsize,
        details={"m": m, "n": n, **precision.details},
        size={"m": m, "n": n},
    )


GER = Family(ger, _define, RULES, [("m",), ("n",), ("m", "n")])
