"""gemv: a matrix times a vector, in three variants."""

from typing import Any, overload

import numpy as np

from tunefork.kernels.built_in_problem import BuiltInProblem
from tunefork.kernels.family import Family, sources
from tunefork.kernels.operands import OperandGenerator
from tunefork.kernels.rules import Rules
from tunefork.kernels.sizes import powers_of_two
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.expressions.formula import Value
from tunefork.tuner.problem.arguments import Argument, Array
from tunefork.tuner.problem.launch import Launch
from tunefork.tuner.problem.problem import Problem

RULES = {
    "general": Rules(
        {
            "WGS1": powers_of_two(32, 256),
            "WPT1": powers_of_two(1, 4),
            "SPLIT1": powers_of_two(1, 256),
        },
        ["SPLIT1 <= WGS1"],
        default={"WGS1": 64, "WPT1": 1, "SPLIT1": 32},
        baseline={"SPLIT1": 1},
    ),
    "fast": Rules(
        {
            **{
                "WGS2": powers_of_two(16, 256),
                "WPT2": powers_of_two(1, 4),
                "VW2": powers_of_two(1, 8),
            },
            **{"SPLIT2": powers_of_two(1, 256), "UNROLL2": powers_of_two(1, 4)},
        },
        ["SPLIT2 <= WGS2"],
        default={"WGS2": 64, "WPT2": 1, "VW2": 1, "SPLIT2": 32, "UNROLL2": 4},
        baseline={"SPLIT2": 1, "UNROLL2": 1},
    ),
    "fast_rot": Rules(
        {"WGS3": powers_of_two(16, 128), "WPT3": powers_of_two(1, 32), "VW3": powers_of_two(1, 8)},
        ["VW3 <= WPT3"],
        default={"WGS3": 32, "WPT3": 16, "VW3": 1},
    ),
}
SPACES = {variant: rules.space for variant, rules in RULES.items()}

# Maps each variant's parameters to the macros in the source.
_DEFINES: dict[str, dict[str, Value]] = {
    "general": {"WGS": "WGS1", "WPT": "WPT1", "VW": 1, "SPLIT": "SPLIT1", "UNROLL": 4},
    "fast": {"WGS": "WGS2", "WPT": "WPT2", "VW": "VW2", "SPLIT": "SPLIT2", "UNROLL": "UNROLL2"},
    "fast_rot": {"WGS": "WGS3", "WPT": "WPT3", "VW": "VW3"},
}


@overload
def gemv(
    m: int = ...,
    n: int = ...,
    precision: Any = ...,
    *,
    variant: None = ...,
    alpha: complex = ...,
    beta: complex = ...,
) -> list[Problem]: ...
@overload
def gemv(
    m: int = ...,
    n: int = ...,
    precision: Any = ...,
    *,
    variant: str,
    alpha: complex = ...,
    beta: complex = ...,
) -> Problem: ...
def gemv(
    m: int = 2048,
    n: int = 2048,
    precision: Any = "float32",
    *,
    variant: str | None = None,
    alpha: complex = 2.0,
    beta: complex = 0.5,
) -> Problem | list[Problem]:
    """Matrix-vector product: y ← αAx + βy.

    Args:
        m: The number of rows of A.
        n: The number of columns of A. Vector widths that do not divide it are left out of the
            space.
        precision: The type of the elements, as a name such as `"float16"` or a NumPy dtype.
        variant: The kernel to tune: `"general"`, `"fast"` or `"fast_rot"`.
        alpha: The factor α.
        beta: The factor β.

    Returns:
        The problem of the named variant, or a list of all three if none is named.
    """
    return _define(OperandGenerator(precision), m, n, variant, alpha, beta)


def _define(
    make: OperandGenerator, m: int, n: int, variant: str | None, alpha: complex, beta: complex
) -> Problem | list[Problem]:
    precision, factors = make.precision, [make.scalar("alpha", alpha), make.scalar("beta", beta)]
    if variant is not None and variant not in list(SPACES):
        raise InputError(unknown("variant", variant, SPACES))
    m, n = make.check_sizes("gemv", lambda m, n: ([m * n, n], [m]), m=m, n=n)
    y = make.in_out(m, scale=abs(alpha) + abs(beta))
    a, x = make.rows_and_vector(m, n)
    arguments: list[Argument] = [np.int32(m), np.int32(n), *factors, a, x, y]

    def reference(*arguments: Array) -> Array:
        *_, alpha, beta, a, x, y = arguments
        return np.asarray(alpha * (make.widen(a) @ make.widen(x)) + beta * make.widen(y))

    def problem(variant: str) -> Problem:
        rotated, defines = variant == "fast_rot", _DEFINES[variant]
        rows = "WGS" if rotated else "WGS // SPLIT * WPT"
        local_elements = "WPT * (WGS + 2)" if rotated else "WPT * WGS * (SPLIT > 1)"
        return BuiltInProblem.of(
            sources("gemv"),
            f"gemv_{variant}",
            SPACES[variant]().where(f"{n} % {defines['VW']} == 0"),
            launches=[Launch("gemv", arguments, groups=f"ceil_div({m}, {rows})", local_size="WGS")],
            arguments=arguments,
            reference=reference,
            defines={**precision.defines, **defines, "ROTATED": rotated},
            local_memory=f"{precision.computed.itemsize} * {local_elements}",
            bytes=(m * n + 2 * m + n) * precision.stored.itemsize,
            details={"m": m, "n": n, "variant": variant, **precision.details},
            size={"m": m, "n": n},
        )

    return list(map(problem, SPACES)) if variant is None else problem(variant)


GEMV = Family(gemv, _define, RULES, [("m", "n"), ("n",), ("m",)], SPACES)
