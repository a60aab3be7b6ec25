"""axpy: a scaled vector added to another."""

from typing import Any

import numpy as np

from tunefork.kernels.built_in_problem import BuiltInProblem
from tunefork.kernels.family import Family, sources
from tunefork.kernels.operands import OperandGenerator
from tunefork.kernels.rules import Rules
from tunefork.kernels.sizes import powers_of_two
from tunefork.tuner.problem.problem import Problem

RULES = Rules(
    {"WGS": powers_of_two(64, 2048), "WPT": powers_of_two(1, 8), "VW": powers_of_two(1, 8)},
    default={"WGS": 64, "WPT": 4, "VW": 1},
)


def axpy(n: int = 4096 * 1024, precision: Any = "float32", *, alpha: complex = 2.0) -> Problem:
    """Scaled vector addition: y ← αx + y.

    Args:
        n: The length of the vectors.
        precision: The type of the elements, as a name such as `"float16"` or a NumPy dtype.
        alpha: The factor α.

    Examples:
        >>> from tunefork import kernels
        >>> problem = kernels.axpy(n=1000, precision="float64")
        >>> list(problem.space.parameters)
        ['WGS', 'WPT', 'VW']
    """
    return _define(OperandGenerator(precision), n, alpha)


def _define(make: OperandGenerator, n: int, alpha: complex) -> Problem:
    precision, factor = make.precision, make.scalar("alpha", alpha)
    (n,) = make.check_sizes("axpy", lambda n: ([n], [n]), n=n)
    return BuiltInProblem.of(
        sources("axpy"),
        "axpy",
        RULES.space(),
        [np.int32(n), factor, make.values(n), make.in_out(n, scale=abs(alpha) + 1)],
        groups=[f"ceil_div({n}, WGS * WPT * VW)"],
        local_size=["WGS"],
        reference=lambda n, alpha, x, y: alpha * make.widen(x) + y,
        defines=precision.defines,
        bytes=3 * n * precision.stored.itemsize,
        details={"n": n, **precision.details},
        size={"n": n},
    )


AXPY = Family(axpy, _define, RULES, [("n",), ("n",)])
