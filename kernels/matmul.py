"""matmul: the matrix product for applications, at any size and with either transpose."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tunefork.kernels.built_in_problem import BuiltInProblem
from tunefork.kernels.family import Family, sources
from tunefork.kernels.operands import MAX_ELEMENTS, OperandGenerator
from tunefork.kernels.precision import Precision
from tunefork.kernels.rules import Rules
from tunefork.kernels.sizes import powers_of_two, round_up
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.problem.arguments import Argument, Array, Lazy, Scratch
from tunefork.tuner.problem.launch import Launch
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.space.space import Space

_SUMS = "MWG * NWG // (MDIMC * NDIMC)"
# With the spare vector in each row, of up to four numbers.
_LOCAL_ELEMENTS = "BUFFERS * KWG * (MWG + NWG + 8) + (KDIMC - 1) * NWG * MDIMC"
_SUM_ITEMS = 64
_MOVED, _PADDED, _SHORT = range(3)

# A copy costs as much as the product with about 80 columns, so it needs many more to pay off.
_LEAST_REUSE = 512
# The copying kernels are launched in two dimensions, of which CUDA limits the second.
_LONGEST_COPIED = 1 << 18
# In steps along k: the start and end of a work-group, and the launch that adds the parts up.
_GROUP_COST, _SUM_COST = 32, 64
_MOST_WAVES = 4

_DEFAULT: Config = {
    **{"MWG": 32, "NWG": 32, "KWG": 8, "MDIMC": 8, "NDIMC": 8, "KDIMC": 1},
    **{"BUFFERS": 1, "PREFETCH": 1, "SNAKE": 0, "BYCOLUMN": 0, "WAVE": 0, "COPY": 0},
}
# Enough tiles of 64×64 to fill a large GPU, and multiply-adds that take less than a second launch.
_ENOUGH_TILES, _SMALL_PRODUCT = 64, 1 << 24
_SKINNY = 32


def _estimate(size: Mapping[str, Any]) -> list[Config]:
    """Where nothing was measured: the largest tile that C has enough of, or one as thin as C."""
    m, n, k = size["m"], size["n"], size["k"]
    if m * n * k <= _SMALL_PRODUCT:
        return []
    base = _DEFAULT | {"PREFETCH": 2, "SNAKE": 1, "KWG": 16, "WAVE": 1024}
    if min(m, n) <= 16:
        thin, wide = "MN" if m <= n else "NM"
        return [base | {f"{thin}WG": 16, f"{thin}DIMC": 4, f"{wide}WG": 64, f"{wide}DIMC": 16}]
    if min(m, n) <= _SKINNY or m * n < _ENOUGH_TILES * 64 * 64:
        return [base]
    large = base | {"MWG": 64, "NWG": 64, "KWG": 8, "WAVE": 512}
    return [large, large | {"MDIMC": 16, "NDIMC": 16}]  # the second for the widest numbers


RULES = Rules(
    {
        **{"MWG": powers_of_two(16, 128), "NWG": powers_of_two(16, 128), "KWG": [8, 16, 32]},
        **{"MDIMC": powers_of_two(2, 32), "NDIMC": powers_of_two(2, 32), "KDIMC": [1, 2, 4]},
        **{"BUFFERS": [1, 2], "PREFETCH": [1, 2], "SNAKE": [0, 1], "BYCOLUMN": [0, 1]},
        **{"WAVE": [0, *powers_of_two(64, 2048)], "COPY": [0, 1, 2]},
    },
    [
        "MWG // MDIMC in (4, 8, 16)",
        "NWG // NDIMC in (4, 8, 16)",
        f"{_SUMS} <= 128",
        "MDIMC * NDIMC >= 32",
        "64 <= MDIMC * NDIMC * KDIMC <= 256",
        "4 <= KWG // KDIMC <= 16",
        # The next slice waits in registers.
        "KWG * (MWG + NWG) <= 32 * MDIMC * NDIMC * KDIMC",
    ],
    default=_DEFAULT,
    estimate=_estimate,
    shape=lambda size: (size["m"] <= _SKINNY, size["n"] <= _SKINNY),
)


@cache
def _space(itemsize: int) -> Space:
    """The configurations whose sums fit in 128 registers, and tiles in 48 KiB."""
    fitting = RULES.space().where(f"{_SUMS} * {itemsize} <= 512")
    return fitting.where(f"({_LOCAL_ELEMENTS}) * {itemsize} <= 48 * 1024")


class _Schedule(NamedTuple):
    """`whole` tiles take a work-group each; `split` more take `parts`, of `depth` steps along k."""

    whole: int
    split: int
    parts: int
    depth: int


def _schedule(tiles: int, k: int, slice_depth: int, wave: int) -> _Schedule:
    """Split the tiles that do not fill a wave of work-groups, if that is estimated to be faster."""
    options = [(k + _GROUP_COST + 0.0, _Schedule(tiles, 0, 1, k))]
    if wave and (rest := tiles % wave):
        for waves in range(1, _MOST_WAVES + 1):
            depth = round_up(max(_GROUP_COST, -(-k // (waves * wave // rest))), slice_depth)
            parts = -(-k // depth)
            cost = waves * (depth + _GROUP_COST) + _SUM_COST + parts / 2
            options.append((cost, _Schedule(tiles - rest, rest, parts, depth)))
    return min(options)[1]


@dataclass(frozen=True)
class _Factor:
    """A or B as the kernel reads it: k by `extent`, or `along_k` the other way round."""

    array: Lazy | Scratch
    extent: int
    along_k: bool
    pitch: int
    padded: bool = False

    def defines(self, name: str, tile: int, width: int) -> Config:
        edge = _PADDED if self.padded else _SHORT if self.extent < tile else _MOVED
        return {
            f"{name}_ALONG_K": int(self.along_k),
            f"{name}_WIDTH": 1 if self.pitch % width else width,
            f"{name}_EDGE": edge,
        }

    def needs_copy(self, copy: int, k: int, width: int, reuse: int) -> bool:
        """COPY=1 copies a matrix whose rows are not aligned, and COPY=2 also one along k."""
        wanted = (copy > 0 and self.pitch % width > 0) or (copy > 1 and self.along_k)
        fits = max(k, self.extent) <= _LONGEST_COPIED and k * (self.extent + 128) <= MAX_ELEMENTS
        return wanted and fits and reuse >= _LEAST_REUSE

    def copied(self, k: int, tile: int, precision: Precision) -> tuple["_Factor", Launch]:
        """A copy that is k by whole tiles, and the launch of `pad` or `padtranspose` for it."""
        pitch = round_up(self.extent, tile)
        target = Scratch(k * pitch, precision.stored)
        defines: dict[str, Any] = dict.fromkeys(RULES.values)
        if self.along_k:
            name, sizes, local = "padtranspose", (self.extent, k, pitch, k), [16, 16]
            share = 4 if precision.computed.itemsize <= 8 else 2
            defines |= {"PADTRA_TILE": 16, "PADTRA_WPT": share, "PADTRA_PAD": 1}
            items = [-(-k // share), -(-pitch // share)]
        else:
            name, sizes, local = "pad", (k, self.extent, k, pitch), [16, 8]
            defines |= {"PAD_DIMX": 16, "PAD_DIMY": 8, "PAD_WPTX": 4, "PAD_WPTY": 1}
            items = [pitch // 4, k]
        arguments: list[Argument] = [*map(np.int32, sizes), precision.scalar(1), self.array, target]
        launch = Launch(name, arguments, items, local, sources(name), defines)
        return _Factor(target, self.extent, along_k=False, pitch=pitch, padded=True), launch


def matmul(
    m: int = 1024,
    n: int = 1024,
    k: int = 1024,
    precision: Any = "float32",
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: complex = 2.0,
    beta: complex = 0.5,
) -> Problem:
    """General matrix product: C ← α op(A) op(B) + βC, for any size.

    Args:
        m: The number of rows of C.
        n: The number of columns of C.
        k: The length of the dimension that is summed over.
        precision: The type of the elements, as a name such as `"float16"` or a NumPy dtype.
        transpose_a: Whether A is stored as k×m and transposed, instead of being m×k.
        transpose_b: Whether B is stored as n×k and transposed, instead of being k×n.
        alpha: The factor α.
        beta: The factor β.
    """
    return _define(OperandGenerator(precision), m, n, k, transpose_a, transpose_b, alpha, beta)


def _define(
    make: OperandGenerator,
    m: int,
    n: int,
    k: int,
    transpose_a: bool,
    transpose_b: bool,
    alpha: complex,
    beta: complex,
) -> Problem:
    precision, factors = make.precision, [make.scalar("alpha", alpha), make.scalar("beta", beta)]
    for name, flag in ("transpose_a", transpose_a), ("transpose_b", transpose_b):
        if flag not in (False, True):
            raise InputError(f"{name} is True or False, not {flag!r:.60}")
    m, n, k = make.check_sizes("matmul", lambda m, n, k: ([m * k, k * n], [m * n]), m=m, n=n, k=k)
    a = make.factors(*((k, m) if transpose_a else (m, k)), terms=k)
    b = make.factors(*((n, k) if transpose_b else (k, n)), terms=k)
    c = make.in_out(m, n, scale=abs(alpha) + abs(beta))
    width = 16 // precision.computed.itemsize
    given_a = _Factor(a, m, not transpose_a, a.layout.shape[1])
    given_b = _Factor(b, n, bool(transpose_b), b.layout.shape[1])

    def launches(MWG: int, NWG: int, KWG: int, WAVE: int, COPY: int) -> list[Launch]:
        steps, read = [], []
        defines: Config = {"WAVE": None, "COPY": None, "C_WIDTH": 1 if n % width else width}
        for name, factor, tile, reuse in ("A", given_a, MWG, n), ("B", given_b, NWG, m):
            if factor.needs_copy(COPY, k, width, reuse):
                factor, copying = factor.copied(k, tile, precision)
                steps.append(copying)
            defines |= factor.defines(name, tile, width)
            read.append(factor)
        whole, split, parts, depth = _schedule(-(-m // MWG) * -(-n // NWG), k, KWG, WAVE)
        partial = Scratch(split * parts * MWG * NWG, precision.computed)

        sizes = m, n, k, read[0].pitch, read[1].pitch, whole, split, depth
        arguments = [*map(np.int32, sizes), *factors, read[0].array, read[1].array, c, partial]
        groups, items = whole + split * parts, "MDIMC * NDIMC * KDIMC"
        steps.append(Launch("matmul", arguments, None, items, None, defines, groups=groups))
        if split:
            arguments = [*map(np.int32, (m, n, whole, split, parts)), *factors, partial, c]
            vectors = split * MWG * NWG // width
            steps.append(Launch("matmul_sum", arguments, vectors, _SUM_ITEMS, None, defines))
        return steps

    def reference(alpha: Array, beta: Array, a: Array, b: Array, c: Array) -> Array:
        product = make.widen(a.T if transpose_a else a) @ make.widen(b.T if transpose_b else b)
        return np.asarray(alpha * product + beta * make.widen(c))

    size = {"m": m, "n": n, "k": k}
    size |= {"transpose_a": bool(transpose_a), "transpose_b": bool(transpose_b)}
    return BuiltInProblem.of(
        sources("matmul"),
        "matmul",
        _space(precision.computed.itemsize),
        [*factors, a, b, c],
        launches=launches,
        reference=reference,
        defines={**precision.defines, "VW": width},
        local_memory=f"{precision.computed.itemsize} * ({_LOCAL_ELEMENTS})",
        flops=precision.multiply_add_flops * m * n * k,
        details={**size, **precision.details},
        size=size,
    )


MATMUL = Family(
    matmul,
    _define,
    RULES,
    [("m", "k"), ("k", "n"), ("m", "n")],
    transposes=["transpose_a", "transpose_b"],
    skips_output_at_zero_beta=True,
)
