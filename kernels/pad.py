"""pad and padtranspose: a scaled matrix or its transpose, in a larger one of zeros."""

from functools import partial
from typing import Any

import numpy as np

from tunefork.kernels.built_in_problem import BuiltInProblem
from tunefork.kernels.family import Family, sources
from tunefork.kernels.operands import OperandGenerator
from tunefork.kernels.rules import Rules
from tunefork.kernels.sizes import powers_of_two, round_up
from tunefork.tuner.problem.arguments import Array
from tunefork.tuner.problem.problem import Problem

PAD_RULES = Rules(
    {
        **{"PAD_DIMX": powers_of_two(8, 32), "PAD_DIMY": powers_of_two(8, 32)},
        **{"PAD_WPTX": powers_of_two(1, 4), "PAD_WPTY": powers_of_two(1, 4)},
    },
    default={"PAD_DIMX": 8, "PAD_DIMY": 8, "PAD_WPTX": 2, "PAD_WPTY": 2},
)
PADTRANSPOSE_RULES = Rules(
    {"PADTRA_TILE": powers_of_two(8, 64), "PADTRA_WPT": powers_of_two(1, 16), "PADTRA_PAD": [0, 1]},
    default={"PADTRA_TILE": 8, "PADTRA_WPT": 2, "PADTRA_PAD": 1},
)

_SIDE = "PADTRA_TILE * PADTRA_WPT"


def pad(
    m: int = 1024,
    n: int = 1024,
    precision: Any = "float32",
    *,
    multiple: int = 64,
    alpha: complex = 2.0,
) -> Problem:
    """Matrix copy with padding: B ← αA, padded with zeros.

    Args:
        m: The number of rows of A.
        n: The number of columns of A.
        precision: The type of the elements, as a name such as `"float16"` or a NumPy dtype.
        multiple: The sides of B are m and n, each rounded up to a multiple of this.
        alpha: The factor α.
    """
    return _define(OperandGenerator(precision), m, n, multiple, alpha, transposed=False)


def padtranspose(
    m: int = 1024,
    n: int = 1024,
    precision: Any = "float32",
    *,
    multiple: int = 64,
    alpha: complex = 2.0,
) -> Problem:
    """Matrix transpose with padding: B ← αAᵀ, padded with zeros.

    Args:
        m: The number of rows of A.
        n: The number of columns of A.
        precision: The type of the elements, as a name such as `"float16"` or a NumPy dtype.
        multiple: The sides of B are n and m, each rounded up to a multiple of this.
        alpha: The factor α.
    """
    return _define(OperandGenerator(precision), m, n, multiple, alpha, transposed=True)


def _define(
    make: OperandGenerator, m: int, n: int, multiple: int, alpha: complex, *, transposed: bool
) -> Problem:
    name, rules = ("padtranspose", PADTRANSPOSE_RULES) if transposed else ("pad", PAD_RULES)
    precision, factor = make.precision, make.scalar("alpha", alpha)
    m, n, multiple = make.check_sizes(name, _elements, m=m, n=n, multiple=multiple)
    rows, columns = round_up(m, multiple), round_up(n, multiple)
    b = make.output(*((columns, rows) if transposed else (rows, columns)), scale=abs(alpha))
    if transposed:
        shape, tile = ["PADTRA_TILE", "PADTRA_TILE"], [_SIDE, _SIDE]
        local_memory = f"{precision.computed.itemsize} * {_SIDE} * ({_SIDE} + PADTRA_PAD)"
    else:
        shape, tile = ["PAD_DIMX", "PAD_DIMY"], ["PAD_DIMX * PAD_WPTX", "PAD_DIMY * PAD_WPTY"]
        local_memory = "0"

    def reference(*arguments: Array) -> None:
        *_, alpha, a, b = arguments
        (b.T if transposed else b)[:m, :n] = alpha * make.widen(a)

    return BuiltInProblem.of(
        sources(name),
        name,
        rules.space(),
        [*map(np.int32, (m, n, rows, columns)), factor, make.values(m, n), b],
        groups=[f"ceil_div({columns}, {tile[0]})", f"ceil_div({rows}, {tile[1]})"],
        local_size=shape,
        reference=reference,
        defines=precision.defines,
        local_memory=local_memory,
        bytes=2 * m * n * precision.stored.itemsize,
        details={"m": m, "n": n, "multiple": multiple, **precision.details},
        size={"m": m, "n": n, "multiple": multiple},
    )


def _elements(m: int, n: int, multiple: int) -> tuple[list[int], list[int]]:
    return [m * n], [round_up(m, multiple) * round_up(n, multiple)]


_ARRAYS = [("m", "n"), ()]
PAD = Family(pad, partial(_define, transposed=False), PAD_RULES, _ARRAYS)
PADTRANSPOSE = Family(padtranspose, partial(_define, transposed=True), PADTRANSPOSE_RULES, _ARRAYS)
