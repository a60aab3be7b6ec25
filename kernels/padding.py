"""pad: a scaled copy of a matrix, into a larger one that is otherwise zero."""

from typing import Any

import numpy as np

from tunefork.kernels.operands import Operands
from tunefork.kernels.precision import Precision, sources
from tunefork.kernels.sizes import doubling, require_room, round_up
from tunefork.tuner.arguments import Array
from tunefork.tuner.problem import Problem
from tunefork.tuner.space import Space


def space() -> Space:
    shape = {"PAD_DIMX": doubling(8, 32), "PAD_DIMY": doubling(8, 32)}
    return Space({**shape, "PAD_WPTX": doubling(1, 4), "PAD_WPTY": doubling(1, 4)})


def pad(
    m: int = 1024,
    n: int = 1024,
    precision: Any = "float32",
    *,
    multiple: int = 64,
    alpha: complex = 2.0,
) -> Problem:
    """B ← αA, padded with zeros

    The sides of B are m and n, each rounded up to a `multiple`.
    """
    make = Operands(precision)
    kind, factor = make.kind, make.scalar("alpha", alpha)
    m, n, rows, columns = sides = padded_sides("pad", kind, m, n, multiple)
    b = make.output(rows, columns, scale=abs(alpha))

    def reference(*arguments: Array) -> None:
        *_, alpha, a, b = arguments
        b[:m, :n] = alpha * make.widen(a)

    return Problem(
        sources("pad"),
        "pad",
        space(),
        [*map(np.int32, sides), factor, make.values(m, n), b],
        global_size=[f"ceil_div({columns}, PAD_WPTX)", f"ceil_div({rows}, PAD_WPTY)"],
        local_size=["PAD_DIMX", "PAD_DIMY"],
        reference=reference,
        defines=kind.defines,
        bytes=2 * m * n * kind.stored.itemsize,
        details={"m": m, "n": n, "multiple": int(multiple), **kind.details},
    )


def padded_sides(family: str, kind: Precision, m: int, n: int, multiple: int) -> list[int]:
    """The sides before padding and after, if there is room for both matrices."""

    def elements(m: int, n: int, multiple: int) -> tuple[list[int], list[int]]:
        return [m * n], [round_up(m, multiple) * round_up(n, multiple)]

    m, n, multiple = require_room(family, kind, elements, m=m, n=n, multiple=multiple)
    return [m, n, round_up(m, multiple), round_up(n, multiple)]
