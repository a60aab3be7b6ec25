"""CLBlast's GEMM, through its C API."""

import ctypes
from ctypes import c_size_t, c_void_p

import numpy as np
import pyopencl as cl

_LETTERS = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}
_ROW_MAJOR, _PLAIN, _TRANSPOSED = 101, 111, 112


def _by_value(scalar: np.generic) -> object:
    """A real number as itself, and a complex one as OpenCL's pair."""
    part = np.ctypeslib.as_ctypes_type(scalar.real.dtype)
    if scalar.dtype.kind != "c":
        return part.from_buffer_copy(scalar.tobytes())

    class Pair(ctypes.Structure):
        _fields_ = (("real", part), ("imag", part))

    return Pair.from_buffer_copy(scalar.tobytes())


class CLBlastGemm:
    """Each call enqueues C ← αAᵀB + βC, with A k×m and B k×n, all row-major."""

    def __init__(
        self,
        queue: cl.CommandQueue,
        sizes: tuple[int, int, int],
        scalars: tuple[np.generic, np.generic],
        matrices: list[cl.Buffer],
    ) -> None:
        (m, n, _), (alpha, beta) = sizes, scalars
        library = ctypes.CDLL("libclblast.so.1")
        self._routine = library[f"CLBlast{_LETTERS[alpha.dtype.name]}gemm"]
        a, b, c = (
            (c_void_p(matrix.int_ptr), c_size_t(0), c_size_t(pitch))
            for matrix, pitch in zip(matrices, (m, n, n), strict=True)
        )
        self._arguments = [
            *(_ROW_MAJOR, _TRANSPOSED, _PLAIN, *map(c_size_t, sizes)),
            *(_by_value(alpha), *a, *b, _by_value(beta), *c),
            *(ctypes.byref(c_void_p(queue.int_ptr)), None),
        ]

    def __call__(self) -> None:
        if status := self._routine(*self._arguments):
            raise RuntimeError(f"CLBlast's gemm failed with status {status}")
