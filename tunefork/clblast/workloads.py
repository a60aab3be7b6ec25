"""For each of CLBlast's kernels, a call that makes it choose that kernel.

A column-major matrix of m rows and n columns is here an array of shape (n, m).
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tunefork.clblast.library import (
    COLUMN_MAJOR,
    CONJUGATED,
    CROSS_CORRELATION,
    PLAIN,
    ROW_MAJOR,
    TRANSPOSED,
)
from tunefork.clblast.operands import Call, RoutineOperands, Workload
from tunefork.clblast.plan import Role
from tunefork.tuner.errors import InputError, require_count
from tunefork.tuner.problem.arguments import Array

# Any offset rules out a fast kernel, and this one leaves the rows aligned.
_OFFSET = 64
_LARGEST_TILE, _DEEPEST_TILE = 128, 32
_SERIES_SIDES = 64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096


def axpy(make: RoutineOperands, n: int) -> Workload:
    (n,) = make.check_sizes(make.name, lambda n: ([n], [n]), n=n)
    x = make.values(n).array
    return Workload(
        [Call({"n": n, "x": x, "y": make.updated(make.widen(x))})], elements_moved=3 * n
    )


def dot(make: RoutineOperands, n: int) -> Workload:
    (n,) = make.check_sizes(make.name, lambda n: ([n, n], [1]), n=n)
    x, y = make.exact_factors(1, n, terms=n), make.exact_factors(n, terms=n)
    total = make.written(make.widen(x) @ make.widen(y), terms=n)
    return Workload(
        [Call({"n": n, "dot": total, "x": x, "y": y}, Role.ROUTINE)], elements_moved=2 * n + 1
    )


def gemv(
    make: RoutineOperands, m: int, n: int, *, layout: int = COLUMN_MAJOR, general: bool = False
) -> Workload:
    m, n = make.check_sizes(make.name, lambda m, n: ([m * n, n], [m]), m=m, n=n)
    rows, x = make.exact_factors(m, n, terms=n), make.exact_factors(n, terms=n)
    y = make.updated(make.widen(rows) @ make.widen(x), make.beta)
    a = _matrix("a", rows if layout == ROW_MAJOR else rows.T, _OFFSET * general)
    call = Call({"layout": layout, "a_transpose": PLAIN, "m": m, "n": n, "x": x, "y": y} | a)
    return Workload([call], elements_moved=m * n + 2 * m + n)


def ger(make: RoutineOperands, m: int, n: int) -> Workload:
    m, n = make.check_sizes(make.name, lambda m, n: ([m, n], [m * n]), m=m, n=n)
    x, y = make.values(m).array, make.values(n).array
    a = make.updated(np.outer(make.widen(y), make.widen(x)))
    call = Call({"layout": COLUMN_MAJOR, "m": m, "n": n, "x": x, "y": y, "a": a, "a_ld": m})
    return Workload([call], elements_moved=2 * m * n + m + n)


def copy(make: RoutineOperands, m: int, n: int, *, general: bool = False) -> Workload:
    return _omatcopy(make, m, n, PLAIN, _OFFSET * general)


def transpose(make: RoutineOperands, m: int, n: int) -> Workload:
    if m != n:
        raise InputError("CLBlast uses Transpose only if m equals n; Padtranspose takes any size")
    return _omatcopy(make, m, n, TRANSPOSED, offset=0)


def padded_transpose(make: RoutineOperands, m: int, n: int) -> Workload:
    return _omatcopy(make, m, n, CONJUGATED, offset=0)


def _omatcopy(make: RoutineOperands, m: int, n: int, operation: int, offset: int) -> Workload:
    m, n = make.check_sizes(make.name, lambda m, n: ([m * n], [m * n]), m=m, n=n)
    a = make.values(n, m).array
    moved = {PLAIN: a, TRANSPOSED: a.T, CONJUGATED: a.conj().T}[operation]
    b = {"b": make.written(make.alpha * make.widen(moved)), "b_ld": moved.shape[1]}
    shape = {"layout": COLUMN_MAJOR, "a_transpose": operation, "m": m, "n": n}
    return Workload([Call(shape | _matrix("a", a, offset) | b)], elements_moved=2 * m * n)


def gemm(make: RoutineOperands, m: int, n: int, k: int, *, other_layout: bool = False) -> Workload:
    """Each GEMMK gets its native layout, or with `other_layout` one that needs a transpose.

    The two layouts hold the same C, so the row-major call has m and n the other way round.
    """
    m, n, k = make.check_sizes(
        make.name, lambda m, n, k: ([k * m, k * n, k * n], [m * n]), m=m, n=n, k=k
    )
    row_major = _row_major(make, n, m, k)
    column_major = row_major | {"layout": COLUMN_MAJOR, "b_transpose": TRANSPOSED, "m": m, "n": n}
    column_major |= {"a": row_major["b"], "a_ld": m} | _matrix("b", row_major["a"].T)
    padded = m % _LARGEST_TILE or n % _LARGEST_TILE or k % _DEEPEST_TILE
    role = Role.ROUTINE if padded else Role.KERNEL
    calls = [
        Call(column_major, role, when=f"GEMMK == {int(other_layout)}"),
        Call(row_major, role, when=f"GEMMK != {int(other_layout)}"),
    ]
    return Workload(calls, multiply_adds=m * n * k)


def gemm_direct(
    make: RoutineOperands, m: int, n: int, k: int, *, other_layout: bool = False
) -> Workload:
    """With `other_layout`, both operands are transposed."""
    m, n, k = make.check_sizes(make.name, lambda m, n, k: ([k * m, k * n], [m * n]), m=m, n=n, k=k)
    call = _row_major(make, m, n, k)
    if other_layout:
        call |= {"a_transpose": TRANSPOSED, "b_transpose": TRANSPOSED}
        call |= _matrix("a", call["a"].T) | _matrix("b", call["b"].T)
    return Workload([Call(call)], multiply_adds=m * n * k)


def series_sides(n: int) -> list[int]:
    """The sides of the square products that are timed to choose the switching size."""
    require_count("n", n, minimum=_SERIES_SIDES[1], optional=False)
    return [side for side in _SERIES_SIDES if side <= n]


def gemm_series(make: RoutineOperands, n: int) -> Workload:
    """Square products of rising size, whose total time is least if each uses the faster kernel."""
    products = [gemm_direct(make, side, side, side) for side in series_sides(n)]
    calls = [replace(product.calls[0], role=Role.ROUTINE) for product in products]
    return Workload(calls, multiply_adds=sum(product.multiply_adds for product in products))


def convgemm(make: RoutineOperands, **sizes: int) -> Workload:
    if make.precision.stored.kind == "c":
        raise InputError("CLBlast has no convgemm for complex numbers")

    def elements(**size: int) -> tuple[list[int], list[int]]:
        pixels = size["batch_count"] * size["height"] * size["width"]
        patch = size["channels"] * size["kernel_h"] * size["kernel_w"]
        count = size["num_kernels"]
        return [pixels * size["channels"], patch * count], [pixels * count]

    size = dict(zip(sizes, make.check_sizes(make.name, elements, **sizes), strict=True))
    image, window = (size["height"], size["width"]), (size["kernel_h"], size["kernel_w"])
    if window[0] > image[0] or window[1] > image[1]:
        raise InputError("kernel_h and kernel_w must be within height and width")
    terms = size["channels"] * window[0] * window[1]
    images = make.exact_factors(size["batch_count"], size["channels"], *image, terms=terms)
    kernels = make.exact_factors(size["num_kernels"], size["channels"], *window, terms=terms)
    patches = sliding_window_view(make.widen(images), window, axis=(2, 3))
    sums = [np.tensordot(make.widen(kernels), one, ([1, 2, 3], [0, 3, 4])) for one in patches]
    result = make.written(np.array(sums), terms)
    dense = {"pad_h": 0, "pad_w": 0, "stride_h": 1, "stride_w": 1, "dilation_h": 1, "dilation_w": 1}
    call = Call({"mode": CROSS_CORRELATION, "a": images, "b": kernels, "c": result} | size | dense)
    return Workload([call], multiply_adds=result.array.size * terms)


def _row_major(make: RoutineOperands, m: int, n: int, k: int) -> dict[str, Any]:
    a, b = make.exact_factors(m, k, terms=k), make.exact_factors(k, n, terms=k)
    c = make.updated(make.widen(a) @ make.widen(b), make.beta)
    shape = {
        "layout": ROW_MAJOR,
        "a_transpose": PLAIN,
        "b_transpose": PLAIN,
        "m": m,
        "n": n,
        "k": k,
    }
    return shape | {"a": a, "a_ld": k, "b": b, "b_ld": n, "c": c, "c_ld": n}


def _matrix(name: str, lines: Array, offset: int = 0) -> dict[str, Any]:
    """The three arguments for a matrix that is stored line by line, after `offset` elements."""
    stored = np.concatenate([np.ones(offset, lines.dtype), lines.ravel()])
    return {name: stored, f"{name}_offset": offset, f"{name}_ld": lines.shape[1]}
