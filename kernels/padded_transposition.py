"""padtranspose: a scaled transpose of a matrix, into a larger one that is otherwise zero."""

from typing import Any

import numpy as np

from tunefork.kernels.operands import Operands
from tunefork.kernels.padding import padded_sides
from tunefork.kernels.precision import sources
from tunefork.kernels.sizes import doubling
from tunefork.tuner.arguments import Array
from tunefork.tuner.problem import Problem
from tunefork.tuner.space import Space

_SIDE = "PADTRA_TILE * PADTRA_WPT"


def space() -> Space:
    return Space(
        {"PADTRA_TILE": doubling(8, 64), "PADTRA_WPT": doubling(1, 16), "PADTRA_PAD": [0, 1]}
    )


def padtranspose(
    m: int = 1024,
    n: int = 1024,
    precision: Any = "float32",
    *,
    multiple: int = 64,
    alpha: complex = 2.0,
) -> Problem:
    """B ← αAᵀ, padded with zeros

    The sides of B are n and m, each rounded up to a `multiple`.
    """
    make = Operands(precision)
    kind, factor = make.kind, make.scalar("alpha", alpha)
    m, n, rows, columns = sides = padded_sides("padtranspose", kind, m, n, multiple)
    b = make.output(columns, rows, scale=abs(alpha))

    def reference(*arguments: Array) -> None:
        *_, alpha, a, b = arguments
        b[:n, :m] = alpha * make.widen(a).T

    return Problem(
        sources("padtranspose"),
        "padtranspose",
        space(),
        [*map(np.int32, sides), factor, make.values(m, n), b],
        groups=[f"ceil_div({columns}, {_SIDE})", f"ceil_div({rows}, {_SIDE})"],
        local_size=["PADTRA_TILE", "PADTRA_TILE"],
        reference=reference,
        defines=kind.defines,
        local_memory=f"{kind.computed.itemsize} * {_SIDE} * ({_SIDE} + PADTRA_PAD)",
        bytes=2 * m * n * kind.stored.itemsize,
        details={"m": m, "n": n, "multiple": int(multiple), **kind.details},
    )
