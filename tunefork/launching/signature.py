"""Checks and converts the arguments of a launch, against those of the problem."""

import math
import struct
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from tunefork.kernels.family import Family
from tunefork.launching.queue import Arrays, Layout, Queue
from tunefork.tuner.errors import InputError
from tunefork.tuner.problem.arguments import (
    Array,
    Constant,
    Local,
    Scalar,
    Scratch,
    WrittenArray,
    is_buffer,
    is_null,
    layout_of,
)
from tunefork.tuner.problem.planner import Planner
from tunefork.tuner.runtimes.plan import NULL

_NOT_PASSED = Scratch, Scalar, Local, Constant
_MAX_CHECKED_LAYOUTS = 64


def placeholders_of(planner: Planner) -> list[Any]:
    """The arguments of a user's problem that the caller's replace."""
    listed = [a for a in planner.arguments if not isinstance(a, _NOT_PASSED)]
    return listed + [b for b in planner.buffers if not any(b is a for a in listed)]


def built_in_placeholders(planner: Planner) -> list[Any]:
    """A built-in kernel's arrays, and then its factors. Its sizes are not passed."""
    listed = planner.arguments
    return [*filter(is_buffer, listed), *(a for a in listed if isinstance(a, np.inexact))]


def positions_in(arguments: Sequence[Any], placeholders: Sequence[Any]) -> dict[int, int]:
    """Map each position in a launch's arguments to the index of the caller's value."""
    numbers = defaultdict(list)
    for number, placeholder in enumerate(placeholders):
        numbers[id(placeholder)].append(number)
    # An object listed twice, such as a square's side, maps to each of its indices in turn.
    turns = {identity: cycle(listed) for identity, listed in numbers.items()}
    return {at: next(turns[id(a)]) for at, a in enumerate(arguments) if id(a) in turns}


class Signature:
    """What a call must pass. It keeps none of the problem's arrays alive.

    Args:
        family: Of a built-in kernel that is called by name. Its output must not alias an input.
        exact: The sizes came from the arrays' shapes, so a larger array is a mistake.
    """

    def __init__(
        self,
        kernel: str,
        placeholders: Sequence[Any],
        queue: Queue,
        family: Family | None = None,
        exact: bool = False,
    ) -> None:
        self.kernel, self._queue, self._exact = kernel, queue, exact
        numbered = list(enumerate(placeholders))
        self.arrays = {n: _hollow(layout_of(a)) for n, a in numbered if is_buffer(a)}
        self.written = [n for n in self.arrays if isinstance(placeholders[n], WrittenArray)]
        self._nulls = {n: NULL for n, a in numbered if is_null(a)}
        self._scalars = [
            (n, _packer(a.dtype)) for n, a in numbered if not (is_buffer(a) or is_null(a))
        ]
        self._described = list(map(_describe, placeholders))
        self._checked: set[Hashable] = set()
        self.labels = [f"argument {n + 1}" for n, _ in numbered]
        self._transposable = len(family.transposes) if family else 0
        self._apart: list[tuple[int, int, int, int]] = []
        self.cleared_by: int | None = None
        """The index of β, if the kernel would let a NaN in its output through at β = 0."""
        if family:
            self.labels = [*(f"array {n + 1}" for n in self.arrays), *family.scalars]
            (output,) = self.written
            self._apart = [
                (output, self.arrays[output].nbytes, n, like.nbytes)
                for n, like in self.arrays.items()
                if n != output
            ]
            if "beta" in family.scalars and not family.skips_output_at_zero_beta:
                self.cleared_by = self.labels.index("beta")

    def convert(self, values: Sequence[Any], arrays: Arrays) -> dict[int, bytes]:
        """Check all the values, and return the bytes of those that are no arrays."""
        layouts, addresses, _ = arrays
        if layouts not in self._checked:
            self._check_arrays(values)
            if len(self._checked) >= _MAX_CHECKED_LAYOUTS:
                self._checked.clear()
            self._checked.add(layouts)
        converted = self._nulls.copy()
        for number, pack in self._scalars:
            try:
                converted[number] = pack(values[number])
            except InputError as error:
                raise self.error(number, error) from None
        for output, written, other, read in self._apart:
            if -read < addresses[other] - addresses[output] < written:
                also = f"is written, so it cannot also be {self.labels[other]}, or overlap it"
                raise self.error(output, also)
        return converted

    def error(self, number: int, predicate: object) -> InputError:
        return InputError(f"{self.labels[number]} of {self.kernel} {predicate}")

    def _check_arrays(self, values: Sequence[Any]) -> None:
        if len(values) != len(self._described):
            raise InputError(
                f"{self.kernel} takes {len(self._described)} arguments "
                f"({', '.join(self._described)}), not {len(values)}"
            )
        for number in self._nulls:
            layout = self._queue.layout(values[number])
            if values[number] is not None and not (layout and 0 in (layout.shape or ())):
                wrong = "is a null pointer in the problem, so it must be None or an empty array"
                raise self.error(number, wrong)
        for number, like in self.arrays.items():
            if not (layout := self._queue.layout(values[number])):
                raise self.error(number, not_an_array(values[number], self._queue))
            if number < self._transposable:
                layout = layout.transposed_if_column_major()
            if fault := layout.unusable or _mismatch(layout, like, self._exact):
                raise self.error(number, fault)
            if layout.read_only and number in self.written:
                raise self.error(number, "is written, but is read-only")


def not_an_array(value: object, queue: Queue) -> str:
    return f"is a {type(value).__name__}, but must be {queue.array_kinds}"


def _mismatch(given: Layout, like: Array, exact: bool) -> str:
    if given.shape is not None:
        size = math.prod(given.shape)
        shaped = given.shape == like.shape or (size == like.size and len(given.shape) != like.ndim)
        if not (shaped or exact):
            # A larger array, as from a pool, has the same layout if it only continues further.
            shaped = size > like.size and given.shape[1:] in ((), like.shape[1:])
        if not (shaped and _has_dtype(given, like.dtype)):
            return f"must be {_describe(like)}, not {given.dtype} {given.shape}"
        if not given.row_major:
            return "has gaps or is column-major; it must be contiguous and row-major"
    if given.nbytes < like.nbytes:
        return f"has {given.nbytes:,} bytes, but {_describe(like)} takes {like.nbytes:,}"
    return ""


def _has_dtype(given: Layout, wanted: np.dtype[Any]) -> bool:
    """A problem has a type that NumPy lacks, such as bfloat16, as integers of the same width."""
    dtype = given.dtype
    if isinstance(dtype, np.dtype) and (dtype == wanted or dtype.isbuiltin != 2):
        return dtype == wanted
    same_width = given.nbytes == wanted.itemsize * math.prod(given.shape or ())
    return same_width and (wanted.kind in "iu" or wanted.name == str(dtype))


def _packer(dtype: np.dtype[Any]) -> Callable[[Any], bytes]:
    """Plain numbers take a short cut, since NumPy's conversion costs as much as a launch."""
    if dtype.char not in "bBhHiIlLqQfd":
        return lambda value: _scalar(value, dtype)
    pack = struct.Struct(dtype.char).pack
    quick = (int, dtype.type, *[float] * (dtype.kind == "f"))

    def packed(value: Any) -> bytes:
        try:
            return pack(value) if type(value) in quick else _scalar(value, dtype)
        except (struct.error, OverflowError):
            return _scalar(value, dtype)

    return packed


def _scalar(given: Any, dtype: np.dtype[Any]) -> bytes:
    if isinstance(given, int | float | complex | np.generic | np.ndarray):
        value = np.asarray(given)
        whole = dtype.kind in "iub" and value.dtype.kind in "iub"
        if value.ndim == 0 and (whole or np.can_cast(value.dtype, dtype, "same_kind")):
            held = value.astype(dtype)
            if not whole or held == value:
                return held.tobytes()
    raise InputError(f"must be a scalar that {dtype} can hold, not {given!r:.60}")


def _hollow(array: Array) -> Array:
    return np.broadcast_to(np.zeros((), array.dtype), array.shape)


def _describe(argument: Any) -> str:
    if is_buffer(argument):
        return f"{layout_of(argument).dtype} {layout_of(argument).shape}"
    return "None" if is_null(argument) else str(argument.dtype)
