"""gemm: a matrix product on whole tiles, with its four spaces."""

from typing import Any

import numpy as np

from tunefork.kernels.built_in_problem import BuiltInProblem
from tunefork.kernels.family import Family, sources
from tunefork.kernels.operands import OperandGenerator
from tunefork.kernels.precision import Precision
from tunefork.kernels.rules import Rules
from tunefork.kernels.sizes import powers_of_two, whole_tiles
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.expressions.formula import Config, Formula
from tunefork.tuner.problem.arguments import Array
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.space.space import Space

# The value of each parameter that a space lacks.
_BASELINE: Config = {
    **{"GEMMK": 0, "KREG": 1, "KDIMC": 1, "BUFFERS": 1},
    **{"PREFETCH": 0, "READAHEAD": 0, "SNAKE": 0, "BYCOLUMN": 0},
}
_LOCAL_ELEMENTS = "BUFFERS * KWG * (SA * MWG + SB * NWG) + (KDIMC - 1) * NWG * MDIMC"

# Enough work-items to occupy a large GPU.
_MIN_WORK_ITEMS = 1 << 15

_SHAPES = "MDIMC", "NDIMC", "MDIMA", "NDIMB"
_SAME_SHAPES = ["MDIMA == MDIMC", "NDIMB == NDIMC"]
_VECTORS_DIVIDE_TILE = [
    "MWG % (MDIMC * VWM) == 0",
    "NWG % (NDIMC * VWN) == 0",
    "MWG % (MDIMA * VWM) == 0",
    "NWG % (NDIMB * VWN) == 0",
]
_LOADS_DIVIDE_SLICE = [
    "KWG % KWI == 0",
    "KWG % (MDIMC * NDIMC // MDIMA) == 0",
    "KWG % (MDIMC * NDIMC // NDIMB) == 0",
]

_DEFAULT: Config = {
    **{"MWG": 16, "NWG": 16, "KWG": 16, **dict.fromkeys(_SHAPES, 8), "KWI": 2},
    **{"VWM": 1, "VWN": 1, "STRM": 0, "STRN": 1, "SA": 1, "SB": 1, **_BASELINE},
}
RULES = Rules(
    {
        **{"MWG": powers_of_two(8, 128), "NWG": powers_of_two(8, 128), "KWG": powers_of_two(1, 64)},
        **dict.fromkeys(_SHAPES, powers_of_two(2, 32)),
        **{"KWI": powers_of_two(1, 16), "VWM": powers_of_two(1, 8), "VWN": powers_of_two(1, 8)},
        **{name: [0, 1] for name in ("STRM", "STRN", "SA", "SB", "GEMMK")},
        **{"KREG": powers_of_two(1, 16), "KDIMC": powers_of_two(1, 4), "BUFFERS": [1, 2]},
        **{"PREFETCH": [0, 1, 2], "READAHEAD": [0, 1], "SNAKE": [0, 1], "BYCOLUMN": [0, 1]},
    },
    [
        *_VECTORS_DIVIDE_TILE,
        "KWG % (KDIMC * KWI) == 0",
        "GEMMK == 1 or KREG == 1",
        "GEMMK == 0 or SA + SB == 0",
        "PREFETCH == 0 or SA + SB == 2",
        "MDIMC * NDIMC * KDIMC >= max(MDIMA, NDIMB)",
        "GEMMK == 1 or KWG % (MDIMC * NDIMC * KDIMC // MDIMA) == 0",
        "GEMMK == 1 or KWG % (MDIMC * NDIMC * KDIMC // NDIMB) == 0",
    ],
    default=_DEFAULT,
    sized_defaults=[
        _DEFAULT | {"MWG": 32, "NWG": 32},
        _DEFAULT,
        _DEFAULT
        | {"MWG": 8, "NWG": 8, "KWG": 1, "KWI": 1, "STRN": 0, "SA": 0, "SB": 0, "GEMMK": 1},
    ],
    baseline=_BASELINE,
    # The parameters that `fast` lacks, and those that `registers` and current CLBlast lack.
    optional=[{"GEMMK", "KREG"}, _BASELINE.keys() - {"GEMMK", "KREG"}],
    tiles={"m": ["MWG"], "n": ["NWG"], "k": ["KWG", "KREG"]},
)


def _staged(
    tiles: list[int], depths: list[int], widths: list[int], strides: list[int], *more: str
) -> Space:
    parameters = {
        **{"MWG": tiles, "NWG": tiles, "KWG": depths},
        **dict.fromkeys(_SHAPES, powers_of_two(8, 32)),
        **{"KWI": [2], "VWM": widths, "VWN": widths, "STRM": strides, "STRN": strides},
        **{"SA": [0, 1], "SB": [0, 1]},
    }
    return Space(parameters, [*_VECTORS_DIVIDE_TILE, *_LOADS_DIVIDE_SLICE, *more])


def _small() -> Space:
    return _staged(powers_of_two(16, 64), [32], powers_of_two(1, 4), [0], *_SAME_SHAPES, "SA == SB")


def _large() -> Space:
    return _staged(powers_of_two(16, 128), [16, 32], powers_of_two(1, 8), [0, 1])


def _registers() -> Space:
    """CLBlast's GEMMK=1 kernel. GEMMK is only a label here: SA, SB and KREG select the code."""
    parameters = {
        **{"GEMMK": [1], "MWG": powers_of_two(8, 128), "NWG": powers_of_two(8, 128), "KWG": [1]},
        **dict.fromkeys(_SHAPES, powers_of_two(2, 32)),
        **{"KWI": [1], "VWM": powers_of_two(1, 8), "VWN": powers_of_two(1, 8)},
        **{"STRM": [0], "STRN": [0], "SA": [0], "SB": [0], "KREG": powers_of_two(1, 16)},
    }
    return Space(parameters, [*_VECTORS_DIVIDE_TILE, *_SAME_SHAPES, "KREG % VWN == 0"])


def _fast() -> Space:
    """Pipelined kernels for every precision, narrowed by `_for_precision` and `_for_size`."""
    parameters = {
        **{"MWG": powers_of_two(32, 128), "NWG": powers_of_two(32, 128), "KWG": [8, 16]},
        **{"MDIMC": [8, 16], "NDIMC": [8, 16], "KDIMC": powers_of_two(1, 4)},
        **{"MDIMA": [8, 16], "NDIMB": [8, 16], "KWI": powers_of_two(4, 16)},
        **{"VWM": powers_of_two(1, 4), "VWN": powers_of_two(1, 4)},
        **{"STRM": [1], "STRN": [1], "SA": [1], "SB": [1]},
        **{"BUFFERS": [1, 2], "PREFETCH": [1, 2], "READAHEAD": [1]},
        **{"SNAKE": [0, 1], "BYCOLUMN": [0, 1]},
    }
    constraints = [
        *_VECTORS_DIVIDE_TILE,
        "KWG % (KDIMC * KWI) == 0",
        "KWI >= min(8, KWG // KDIMC)",
        "MDIMC * NDIMC * KDIMC <= 256",
        "VWM == VWN",
        # Loading a slice in fewer passes saves address registers.
        "MDIMA == max(8, MDIMC * NDIMC * KDIMC // KWG)",
        "NDIMB == MDIMA",
    ]
    return Space(parameters, constraints)


SPACES = {"small": _small, "large": _large, "registers": _registers, "fast": _fast}


def _for_precision(space: Space, precision: Precision) -> Space:
    """The part of `fast` with 16-byte vectors, and with sums that fit in 128 registers."""
    size = precision.computed.itemsize
    return (
        space.where(f"VWM * {size} == 16")
        .where(f"MWG * NWG // (MDIMC * NDIMC) * {size} <= 512")
        .where(f"({_LOCAL_ELEMENTS}) * {size} <= 48 * 1024")
    )


def _for_size(space: Space, elements: int) -> Space:
    """Drop configurations with few outputs per work-item, unless C has few `elements`."""
    per_item = "MWG * NWG // (MDIMC * NDIMC * KDIMC)"
    counts, _ = space.evaluate(Formula(per_item, space.parameters, "outputs per work-item"))
    return space.where(f"{per_item} >= {min(max(counts) // 2, elements // _MIN_WORK_ITEMS)}")


def gemm(
    m: int = 1024,
    n: int = 1024,
    k: int = 1024,
    precision: Any = "float32",
    *,
    space: str = "large",
    alpha: complex = 2.0,
    beta: complex = 0.5,
) -> Problem:
    """Matrix product in whole tiles: C ← αAᵀB + βC, with A k×m and B k×n.

    Tiles that do not divide the sizes are left out of the space.

    Args:
        m: The number of rows of C.
        n: The number of columns of C.
        k: The length of the dimension that is summed over.
        precision: The type of the elements, as a name such as `"float16"` or a NumPy dtype.
        space: The space to search: CLBlast's `"small"`, `"large"` or `"registers"`, or `"fast"`,
            which holds the fastest kernels for a GPU.
        alpha: The factor α.
        beta: The factor β.
    """
    return _define(OperandGenerator(precision), m, n, k, space, alpha, beta)


def _define(
    make: OperandGenerator, m: int, n: int, k: int, space: str, alpha: complex, beta: complex
) -> Problem:
    precision, factors = make.precision, [make.scalar("alpha", alpha), make.scalar("beta", beta)]
    if space not in list(SPACES):
        raise InputError(unknown("space", space, SPACES))
    m, n, k = make.check_sizes("gemm", lambda m, n, k: ([k * m, k * n], [m * n]), m=m, n=n, k=k)

    configurations = SPACES[space]()
    if space == "fast":
        configurations = _for_precision(configurations, precision)
    sides = {"m": (m, "MWG"), "n": (n, "NWG"), "k": (k, "KREG" if space == "registers" else "KWG")}
    configurations = whole_tiles("gemm", configurations, instead="gemm_direct", **sides)
    if space == "fast":
        configurations = _for_size(configurations, m * n)
    fixed = {name: _BASELINE[name] for name in _BASELINE if name not in configurations.parameters}

    def reference(*arguments: Array) -> Array:
        *_, alpha, beta, a, b, c = arguments
        return np.asarray(alpha * (make.widen(a).T @ make.widen(b)) + beta * make.widen(c))

    a, b = make.factors(k, m, terms=k), make.factors(k, n, terms=k)
    c = make.in_out(m, n, scale=abs(alpha) + abs(beta))
    return BuiltInProblem.of(
        sources("gemm"),
        "gemm",
        configurations,
        [*map(np.int32, (m, n, k)), *factors, a, b, c],
        groups=[f"{n} // NWG", f"{m} // MWG", 1],
        local_size=["NDIMC", "MDIMC", "KDIMC"],
        reference=reference,
        defines={**precision.defines, **fixed},
        local_memory=f"{precision.computed.itemsize} * ({_LOCAL_ELEMENTS})",
        flops=precision.multiply_add_flops * m * n * k,
        details={"m": m, "n": n, "k": k, **precision.details},
        size={"m": m, "n": n, "k": k},
    )


GEMM = Family(gemm, _define, RULES, [("k", "m"), ("k", "n"), ("m", "n")], SPACES)
