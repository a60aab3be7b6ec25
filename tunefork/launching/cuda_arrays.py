"""Reading PyTorch's, CuPy's and other libraries' arrays in place.

DLPack would serve for all, but takes longer than a small kernel runs, and refuses a tensor that
requires grad. No library is imported here: the caller has already imported its own.
"""

import math
import sys
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np

from tunefork.launching.queue import Layout
from tunefork.tuner.errors import InputError

_LEGACY_STREAM = 1
_NO_SYNCHRONISATION = -1
_DLPACK_CUDA = 2, 13  # device memory, and managed memory
_ON_THE_HOST = "is not on a GPU"


class Library:
    """Any library with DLPack or `__cuda_array_interface__`. It has no current stream."""

    def read(self, array: Any, stream: int) -> tuple[Hashable, int]:
        """A key for its layout, and its address. Its pending work is ordered before `stream`."""
        if self.device(array) is None:
            return _ON_THE_HOST, 0
        view = _view(array, stream or _LEGACY_STREAM)
        return (view.shape, view.strides, view.dtype, view.device_id, view.readonly), view.ptr

    def device(self, array: Any) -> int | None:
        if hasattr(array, "__dlpack_device__"):
            kind, index = array.__dlpack_device__()
            return int(index) if kind in _DLPACK_CUDA else None
        return int(_view(array, _NO_SYNCHRONISATION).device_id)

    def layout(self, array: Any) -> Layout:
        if self.device(array) is None:
            return Layout(0, unusable=_ON_THE_HOST)
        view = _view(array, _NO_SYNCHRONISATION)
        return _layout(view.shape, view.strides, view.dtype, view.dtype.itemsize, view.readonly)

    def current_stream(self, device: int) -> int | None:
        return None


class _PyTorch(Library):
    def __init__(self) -> None:
        self._torch = sys.modules["torch"]

    def read(self, array: Any, stream: int) -> tuple[Hashable, int]:
        try:
            key = array.shape, array.stride(), array.dtype, array.get_device()
            return (key, array.is_conj(), array.is_neg()), array.data_ptr()
        except RuntimeError:  # it is sparse or nested, which `layout` reports
            return "has no strides", 0

    def device(self, array: Any) -> int | None:
        return int(array.get_device()) if array.is_cuda else None

    def layout(self, array: Any) -> Layout:
        if array.layout != self._torch.strided or array.is_nested:
            return Layout(0, unusable="is sparse or nested; it must be dense")
        if not array.is_cuda:
            return Layout(0, unusable=f"{_ON_THE_HOST}, but on {array.device}; .cuda() moves it")
        if array.is_conj() or array.is_neg():
            return Layout(0, unusable="is a conjugate view; call .resolve_conj().resolve_neg()")
        name = str(array.dtype).removeprefix("torch.")
        dtype = np.dtype(name) if name in np.sctypeDict else name
        return _layout(array.shape, array.stride(), dtype, array.element_size())

    def current_stream(self, device: int) -> int | None:
        # The public function makes a `Stream` object, which takes microseconds.
        stream: int = self._torch._C._cuda_getCurrentRawStream(device)
        return stream


class _CuPy(Library):
    def __init__(self) -> None:
        self._current_stream = sys.modules["cupy"].cuda.get_current_stream

    def read(self, array: Any, stream: int) -> tuple[Hashable, int]:
        memory = array.data
        return (array.shape, array.strides, array.dtype, memory.device_id), memory.ptr

    def device(self, array: Any) -> int | None:
        return int(array.device.id)

    def layout(self, array: Any) -> Layout:
        orders = array.flags.c_contiguous, array.flags.f_contiguous
        return Layout(array.nbytes, array.shape, array.dtype, *orders)

    def current_stream(self, device: int) -> int | None:
        stream: int = self._current_stream(device).ptr
        return stream


def _library_of(kind: type) -> Library | None:
    """None if values of this type are no arrays, or are NumPy's."""
    for module, name, library in ("torch", "Tensor", _PyTorch), ("cupy", "ndarray", _CuPy):
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return library()
    return Library() if _has_interface(kind) and not issubclass(kind, np.ndarray) else None


library_of: Callable[[type], Library | None] = cache(_library_of)


def library_for(value: object) -> Library | None:
    """`library_of`, for objects too that have the interface as an attribute of their own."""
    return library_of(type(value)) or (
        Library() if hasattr(value, "__cuda_array_interface__") else None
    )


def _has_interface(kind: type) -> bool:
    return hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__")


def _view(array: Any, stream: int) -> Any:
    from cuda.core.utils import StridedMemoryView

    try:
        view = StridedMemoryView.from_any_interface(array, stream)
        _ = view.dtype, view.strides  # which it works out, or refuses, only when asked
    except Exception as error:  # the array's library may raise anything
        raise InputError(f"a {type(array).__name__} cannot be read in place: {error}") from error
    return view


def _layout(
    shape: Any, strides: Any, dtype: np.dtype[Any] | str, itemsize: int, read_only: bool = False
) -> Layout:
    """`strides` count elements, and are None for a row-major array."""
    shape, count = tuple(shape), math.prod(shape)
    row_major = strides is None or not count or _is_dense(shape[::-1], strides[::-1])
    column_major = strides is not None and _is_dense(shape, strides)
    return Layout(count * itemsize, shape, dtype, row_major, column_major, read_only)


def _is_dense(shape: Any, strides: Any) -> bool:
    """Whether the first axis is contiguous, and each other follows the one before it."""
    return all(
        side == 1 or stride == math.prod(shape[:axis])
        for axis, (side, stride) in enumerate(zip(shape, strides, strict=True))
    )
