"""copy: a scaled copy of a matrix, on whole tiles."""

from typing import Any

import numpy as np

from tunefork.kernels.built_in_problem import BuiltInProblem
from tunefork.kernels.family import Family, sources
from tunefork.kernels.operands import OperandGenerator
from tunefork.kernels.rules import Rules
from tunefork.kernels.sizes import powers_of_two, whole_tiles
from tunefork.tuner.problem.problem import Problem

_WIDTH, _HEIGHT = "COPY_DIMX * COPY_VW", "COPY_DIMY * COPY_WPT"


RULES = Rules(
    {
        **{"COPY_DIMX": powers_of_two(8, 256), "COPY_DIMY": powers_of_two(1, 32)},
        **{"COPY_WPT": powers_of_two(1, 8), "COPY_VW": powers_of_two(1, 8)},
    },
    default={"COPY_DIMX": 8, "COPY_DIMY": 1, "COPY_WPT": 1, "COPY_VW": 1},
    sized_defaults=[
        {"COPY_DIMX": 32, "COPY_DIMY": 2, "COPY_WPT": 4, "COPY_VW": 1},
        {"COPY_DIMX": 8, "COPY_DIMY": 8, "COPY_WPT": 1, "COPY_VW": 1},
    ],
)


def copy(
    m: int = 1024, n: int = 1024, precision: Any = "float32", *, alpha: complex = 2.0
) -> Problem:
    """Scaled matrix copy: B ← αA.

    Tiles that do not divide the sizes are left out of the space.

    Args:
        m: The number of rows.
        n: The number of columns.
        precision: The type of the elements, as a name such as `"float16"` or a NumPy dtype.
        alpha: The factor α.
    """
    return _define(OperandGenerator(precision), m, n, alpha)


def _define(make: OperandGenerator, m: int, n: int, alpha: complex) -> Problem:
    precision, factor = make.precision, make.scalar("alpha", alpha)
    m, n = make.check_sizes("copy", lambda m, n: ([m * n], [m * n]), m=m, n=n)
    return BuiltInProblem.of(
        sources("copy"),
        "copy",
        whole_tiles("copy", RULES.space(), instead="pad", m=(m, _HEIGHT), n=(n, _WIDTH)),
        [np.int32(n), factor, make.values(m, n), make.output(m, n, scale=abs(alpha))],
        groups=[f"{n} // ({_WIDTH})", f"{m} // ({_HEIGHT})"],
        local_size=["COPY_DIMX", "COPY_DIMY"],
        reference=lambda n, alpha, a, b: alpha * make.widen(a),
        defines=precision.defines,
        bytes=2 * m * n * precision.stored.itemsize,
        details={"m": m, "n": n, **precision.details},
        size={"m": m, "n": n},
    )


COPY = Family(copy, _define, RULES, [("m", "n"), ("m", "n")])
