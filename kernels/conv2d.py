"""conv2d: the convolution of an image with a small filter."""

import re
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tunefork.kernels.built_in_problem import BuiltInProblem
from tunefork.kernels.family import Family, sources
from tunefork.kernels.operands import OperandGenerator
from tunefork.kernels.rules import Rules
from tunefork.kernels.sizes import powers_of_two
from tunefork.tuner.errors import InputError, require_count
from tunefork.tuner.problem.arguments import Array
from tunefork.tuner.problem.problem import Problem

_MAX_FILTER_SIDE = 33
# Compilers take minutes on many more unrolled multiply-adds than this.
_MAX_UNROLLED = 2048


RULES = Rules(
    {
        **{"WGSX": powers_of_two(8, 64), "WGSY": powers_of_two(2, 16)},
        **{"WPTX": powers_of_two(1, 8), "WPTY": powers_of_two(1, 8), "VW": powers_of_two(1, 4)},
        **{"LOCAL": [0, 1], "PAD": [0, 1], "UNROLL": [0, 1]},
    },
    ["VW <= WPTX", "WPTX * WPTY <= 32", "PAD <= LOCAL"],
    default={
        "WGSX": 32,
        "WGSY": 2,
        "WPTX": 1,
        "WPTY": 4,
        "VW": 1,
        "LOCAL": 0,
        "PAD": 0,
        "UNROLL": 0,
    },
)


def conv2d(
    m: int = 4096,
    n: int = 4096,
    precision: Any = "float32",
    *,
    filter_size: int | tuple[int, int] | str = 7,
) -> Problem:
    """2-D convolution with an m×n output.

    The input image is larger than the output by the filter's size minus one.

    Args:
        m: The number of rows of the output.
        n: The number of columns of the output. Vector widths that do not divide it are left out of
            the space.
        precision: The type of the elements, as a name such as `"float16"` or a NumPy dtype.
        filter_size: The side of a square filter, or its rows and columns as `(3, 5)` or `"3x5"`.
    """
    return _define(OperandGenerator(precision), m, n, filter_size)


def _define(make: OperandGenerator, m: int, n: int, filter_size: Any) -> Problem:
    precision = make.precision
    rows, columns = _filter_shape(filter_size)
    taps = rows * columns

    def elements(m: int, n: int) -> tuple[list[int], list[int]]:
        return [(m + rows - 1) * (n + columns - 1), taps], [m * n]

    def reference(m: int, n: int, image: Array, weights: Array, output: Array) -> Array:
        shifted = sliding_window_view(make.widen(image), output.shape)
        return np.asarray(np.einsum("ij,ijyx->yx", make.widen(weights)[::-1, ::-1], shifted))

    m, n = make.check_sizes("conv2d", elements, m=m, n=n)
    image = make.factors(m + rows - 1, n + columns - 1, terms=taps)
    weights = make.factors(rows, columns, terms=taps)
    staged = (
        f"(WGSY * WPTY + {rows - 1}) * (WGSX * WPTX + (ceil_div({columns - 1}, VW) + PAD) * VW)"
    )
    return BuiltInProblem.of(
        sources("conv2d"),
        "conv2d",
        RULES.space().where(f"{n} % VW == 0 and UNROLL * WPTX * WPTY * {taps} <= {_MAX_UNROLLED}"),
        [np.int32(m), np.int32(n), image, weights, make.output(m, n, scale=1)],
        global_size=[f"ceil_div({n}, WPTX)", f"ceil_div({m}, WPTY)"],
        local_size=["WGSX", "WGSY"],
        reference=reference,
        defines={**precision.defines, "FILTER_M": rows, "FILTER_N": columns},
        local_memory=f"LOCAL * {precision.computed.itemsize} * {staged}",
        flops=precision.multiply_add_flops * m * n * taps,
        details={"m": m, "n": n, "filter_size": f"{rows}x{columns}", **precision.details},
        size={"m": m, "n": n, "filter_size": f"{rows}x{columns}"},
    )


def _filter_shape(size: Any) -> tuple[int, int]:
    if isinstance(size, str) and (match := re.fullmatch(r"([0-9]{1,9})x([0-9]{1,9})", size)):
        size = int(match[1]), int(match[2])
    sides = size if isinstance(size, list | tuple) and len(size) == 2 else (size, size)
    for side in sides:
        require_count("filter_size", side, optional=False)
        if side > _MAX_FILTER_SIDE:
            raise InputError(f"a filter's sides may be up to {_MAX_FILTER_SIDE}, not {side}")
    return int(sides[0]), int(sides[1])


CONV2D = Family(conv2d, _define, RULES, [(), "filter_size", ("m", "n")])
