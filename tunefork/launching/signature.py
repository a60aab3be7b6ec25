"""Checks and converts the arguments of a launch, against those of the problem."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any, cast

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from tunefork.launching.regions import Region
from tunefork.tuner.errors import InputError
from tunefork.tuner.problem import arguments
from tunefork.tuner.problem.arguments import (
    Local,
    Scalar,
    Scratch,
    WrittenArray,
    is_buffer,
    is_null,
    layout_of,
)
from tunefork.tuner.problem.planner import Planner
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.runtimes.plan import NULL

_DERIVED = Scratch, Scalar, Local
"""The arguments that follow from the configuration, and that the caller does not pass."""


@dataclass(frozen=True)
class Signature:
    kernel: str
    placeholders: Sequence[Any]
    """The problem's own arguments, which the caller's replace."""
    labels: Sequence[str]
    output: int | None = None
    """The index of a built-in kernel's output, which must not alias an input."""
    exact: bool = False
    """Whether the sizes came from the arrays' shapes, so that a larger array is a mistake."""

    @classmethod
    def of(cls, kernel: str, planner: Planner) -> "Signature":
        listed = [a for a in planner.arguments if not isinstance(a, _DERIVED)]
        listed += [b for b in planner.buffers if not any(b is a for a in listed)]
        return cls(kernel, listed, [f"argument {n + 1}" for n in range(len(listed))])

    @classmethod
    def of_built_in(cls, problem: Problem, scalars: Sequence[str], exact: bool) -> "Signature":
        arrays = [a for a in problem.arguments if is_buffer(a)]
        factors = [a for a in problem.arguments if isinstance(a, np.inexact)]
        labels = [f"array {n + 1}" for n in range(len(arrays))]
        (output,) = (n for n, array in enumerate(arrays) if isinstance(array, WrittenArray))
        return cls(problem.name, [*arrays, *factors], [*labels, *scalars], output, exact)

    def without_data(self) -> "Signature":
        """A copy that checks arguments in the same way, but keeps no array's memory alive."""

        def hollow(array: arguments.Array) -> arguments.Array:
            return np.broadcast_to(np.zeros((), array.dtype), array.shape)

        emptied = [hollow(layout_of(a)) if is_buffer(a) else a for a in self.placeholders]
        return replace(self, placeholders=emptied)

    def positions_in(self, arguments: Sequence[Any]) -> dict[int, int]:
        """Map each position in a launch's arguments to the index of the caller's value."""
        numbers = defaultdict(list)
        for number, placeholder in enumerate(self.placeholders):
            numbers[id(placeholder)].append(number)
        # An object listed twice, such as a square's side, maps to each of its indices in turn.
        turns = {identity: cycle(listed) for identity, listed in numbers.items()}
        return {at: next(turns[id(a)]) for at, a in enumerate(arguments) if id(a) in turns}

    def convert(self, values: Sequence[Any]) -> list[Any]:
        """A `Region` for each array, and bytes for each scalar."""
        if len(values) != len(self.placeholders):
            raise InputError(
                f"{self.kernel} takes {len(self.placeholders)} arguments "
                f"({', '.join(map(_describe, self.placeholders))}), not {len(values)}"
            )
        converted: list[Any] = []
        for label, placeholder, value in zip(self.labels, self.placeholders, values, strict=True):
            try:
                converted.append(
                    _region(value, layout_of(placeholder), self.exact)
                    if is_buffer(placeholder)
                    else _null(value)
                    if is_null(placeholder)
                    else _scalar(value, placeholder.dtype)
                )
            except InputError as error:
                raise InputError(f"{label} of {self.kernel} {error}") from None
        if self.output is not None:
            for number, other in enumerate(converted):
                is_input = number != self.output and isinstance(other, Region)
                if is_input and other.overlaps(converted[self.output]):
                    raise InputError(
                        f"{self.labels[self.output]} of {self.kernel} is written, so it cannot "
                        f"also be {self.labels[number]}, or overlap it"
                    )
        return converted


def _region(given: Any, like: arguments.Array, exact: bool) -> Region:
    offset = 0
    if isinstance(given, Array):
        shaped = given.shape == like.shape or (given.size == like.size and given.ndim != like.ndim)
        if not (shaped or exact):
            # A larger array, as from a pool, has the same layout if it only continues further.
            shaped = given.size > like.size and given.shape[1:] in ((), like.shape[1:])
        if given.dtype != like.dtype or not shaped:
            raise InputError(f"must be {_describe(like)}, not {given.dtype} {given.shape}")
        if not given.flags.c_contiguous:
            raise InputError("has gaps or is column-major; it must be contiguous and row-major")
        given, offset = given.base_data, given.offset
    if not isinstance(given, cl.MemoryObjectHolder):
        raise InputError(
            f"is a {type(given).__name__}, but must be a pyopencl array or Buffer; "
            "pyopencl.array.to_device makes one"
        )
    if given.size < like.nbytes:
        raise InputError(f"has {given.size:,} bytes, but {_describe(like)} takes {like.nbytes:,}")
    return Region(cast(cl.Buffer, given), offset, like.nbytes)


def _null(given: Any) -> bytes:
    if given is None or (isinstance(given, Array) and not given.size):
        return NULL
    raise InputError("is a null pointer in the problem, so it must be None or an empty array")


def _scalar(given: Any, dtype: np.dtype[Any]) -> bytes:
    if isinstance(given, int | float | complex | np.generic | np.ndarray):
        value = np.asarray(given)
        whole = dtype.kind in "iub" and value.dtype.kind in "iub"
        if value.ndim == 0 and (whole or np.can_cast(value.dtype, dtype, "same_kind")):
            held = value.astype(dtype)
            if not whole or held == value:
                return held.tobytes()
    raise InputError(f"must be a scalar that {dtype} can hold, not {given!r:.60}")


def _describe(argument: Any) -> str:
    if is_buffer(argument):
        return f"{layout_of(argument).dtype} {layout_of(argument).shape}"
    return "None" if is_null(argument) else str(argument.dtype)
