"""Short digests of whatever a timing depends on, equal from one process to the next."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType

import numpy as np


def digest(*values: object) -> str:
    hasher = hashlib.sha256()
    for piece in _pieces(values):
        hasher.update(piece.encode(errors="replace") if isinstance(piece, str) else piece)
        hasher.update(b"\0")
    return hasher.hexdigest()[:16]


def _pieces(value: object) -> Iterator[str | bytes | memoryview]:
    match value:
        case np.ndarray():
            yield f"{value.dtype} {value.shape}"
            yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        case list() | tuple():
            yield f"{len(value)} items"
            for item in value:
                yield from _pieces(item)
        case frozenset():
            yield from sorted(map(repr, value))
        case CodeType():
            yield from _pieces((value.co_code, value.co_names, value.co_consts))
        case FunctionType():
            yield from _pieces((value.__code__, _captured_constants(value)))
        case MethodType():
            yield from _pieces(value.__func__)
        case partial():
            yield from _pieces((value.func, value.args, sorted(value.keywords.items())))
        case _ if callable(value):
            yield getattr(value, "__name__", type(value).__name__)
        case _:
            yield repr(value)


def _captured_constants(function: FunctionType) -> list[object]:
    """The numbers and strings a function was made with, such as a tolerance."""
    captured = list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is not assigned yet
            captured.append(cell.cell_contents)
    return [value for value in captured if isinstance(value, int | float | str)]
