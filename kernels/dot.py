"""dot: the inner product of two vectors."""

from typing import Any

import numpy as np

from tunefork.kernels.built_in_problem import BuiltInProblem
from tunefork.kernels.family import Family, sources
from tunefork.kernels.operands import OperandGenerator
from tunefork.kernels.rules import Rules
from tunefork.kernels.sizes import powers_of_two
from tunefork.tuner.problem.arguments import Scratch
from tunefork.tuner.problem.launch import Launch
from tunefork.tuner.problem.problem import Problem

RULES = Rules(
    {
        "WGS1": powers_of_two(32, 1024),
        "WGS2": powers_of_two(32, 1024),
        "GROUPS": [128, 512, 2048, 8192],
        "WPT": powers_of_two(1, 4),
        "VW": powers_of_two(1, 8),
    },
    default={"WGS1": 64, "WGS2": 64, "GROUPS": 2048, "WPT": 4, "VW": 1},
    baseline={"GROUPS": 128, "WPT": 1, "VW": 1},
)


def dot(n: int = 2 * 1024**2, precision: Any = "float32") -> Problem:
    """Dot product: x·y, in two launches.

    Complex vectors are not conjugated.

    Args:
        n: The length of the vectors.
        precision: The type of the elements, as a name such as `"float16"` or a NumPy dtype.
    """
    return _define(OperandGenerator(precision), n)


def _define(make: OperandGenerator, n: int) -> Problem:
    precision = make.precision
    (n,) = make.check_sizes("dot", lambda n: ([n, n], [1]), n=n)
    x, y = make.rows_and_vector(n)
    parts, total = Scratch("PARTS", precision.computed), make.output(1, scale=1)
    return BuiltInProblem.of(
        sources("dot"),
        "dot",
        RULES.space(),
        [x, y, total],
        launches=[
            Launch("dot_parts", [np.int32(n), x, y, parts], groups="PARTS", local_size="WGS1"),
            Launch("dot_total", [parts, total], groups=1, local_size="WGS2"),
        ],
        reference=lambda x, y, total: make.widen(x) @ make.widen(y),
        defines={**precision.defines, "PARTS": f"min(GROUPS, ceil_div({n}, WGS1 * WPT * VW))"},
        local_memory=f"{precision.computed.itemsize} * max(WGS1, WGS2)",
        bytes=(2 * n + 1) * precision.stored.itemsize,
        details={"n": n, **precision.details},
        size={"n": n},
    )


DOT = Family(dot, _define, RULES, [("n",), ("n",), ()])
