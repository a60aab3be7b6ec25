"""Generates the built-in kernels' arguments, so that verification can use a tight tolerance.

No value is near zero, so every term of a sum matters. The factors of a sum have so few bits that
it is exact in any order, so the tolerance need not grow with its length.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from numbers import Complex
from typing import Any

import numpy as np
import psutil

from tunefork.kernels.precision import Precision
from tunefork.tuner.errors import InputError, require_count
from tunefork.tuner.measure.device_limits import memory_needed, memory_violation
from tunefork.tuner.problem.arguments import Array, InOut, Lazy, Output
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.discovery import devices

ElementCounts = Callable[..., tuple[Sequence[int], Sequence[int]]]
"""From the sizes, the number of elements in each input array and in each output array."""

# Kernels index with ints, and a work-group may reach past the end of an array.
MAX_ELEMENTS = 1 << 30
# The caller's arrays, the workers' copies, and those that the reference makes.
_HOST_COPIES = 4
# Any device has this much memory, so smaller problems skip device discovery.
_ALWAYS_FITS_BYTES = 32 << 20
# Terms of random sign and below 1 keep a partial sum within this many times √terms.
_SUM_BOUND = 8
# The rounding errors by which a kernel's last few operations may differ from the reference's.
_ROUNDINGS = 8
# Above this, the gap between neighbouring halves nears the smallest term.
_LARGEST_HALF_SUM = 64


class OperandGenerator:
    """Makes the arguments of one problem, from a fixed seed. Its arrays are `Lazy`.

    Args:
        device: The device that the arrays must fit. By default, any one of this machine's.
        shapes_only: The problem is for planning launches, so its arrays need not fit in memory.
    """

    def __init__(
        self, precision: Any, device: Device | None = None, *, shapes_only: bool = False
    ) -> None:
        self.precision = Precision.of(precision)
        self._device, self._shapes_only = device, shapes_only
        self._last_draw: _Draw | None = None

    def check_sizes(self, kernel: str, elements: ElementCounts, /, **sizes: int) -> list[int]:
        """The sizes as plain ints, if the arrays can be indexed and fit the host and the device.

        Call it before making any array. Its error suggests a size that fits.
        """
        for name, size in sizes.items():
            require_count(name, size, optional=False)
        sizes = {name: int(size) for name, size in sizes.items()}
        if not (violation := self._size_violation(*elements(**sizes))):
            return list(sizes.values())
        dtype = self.precision.stored
        smaller = {name: min(size, MAX_ELEMENTS) for name, size in sizes.items()}
        while self._size_violation(*elements(**smaller)):
            largest = max(smaller, key=smaller.__getitem__)
            if smaller[largest] == 1:
                raise InputError(f"{kernel} in {dtype} is too large at any size: {violation}")
            smaller[largest] = 1 << ((smaller[largest] - 1).bit_length() - 1)
        raise InputError(
            f"{kernel} at {_describe(sizes)} in {dtype} is too large: {violation}; "
            f"{_describe(smaller)} would fit"
        )

    def scalar(self, name: str, value: complex) -> np.generic:
        limit = math.sqrt(np.finfo(self.precision.stored).max)
        if not (isinstance(value, Complex) and abs(complex(value)) <= limit):
            raise InputError(
                f"{name} must be a number of magnitude up to {limit:.3g} in "
                f"{self.precision.stored}, not {value!r}"
            )
        return self.precision.scalar(complex(value) if np.iscomplexobj(value) else value)

    def values(self, *shape: int) -> Lazy:
        """Random values of either sign, between ½ and 1 in magnitude."""
        return self._draw(shape, bits=np.finfo(self.precision.stored).nmant + 1)

    def factors(self, *shape: int, terms: int) -> Lazy:
        """Values whose products can be summed, `terms` at a time, without rounding."""
        spare = (
            np.finfo(self.precision.computed).nmant + 1 - math.log2(_SUM_BOUND * math.sqrt(terms))
        )
        return self._draw(shape, bits=int(spare // 2))

    def rows_and_vector(self, *shape: int) -> tuple[Lazy, Lazy]:
        """Rows and a vector. Each sum is small enough that a missing term changes it."""
        n = shape[-1]
        rows, vector = self.factors(*shape, terms=n), self.factors(n, terms=n)
        if self.precision.stored == np.float16:
            return Lazy(shape, np.float16, lambda: _with_small_sums(rows, vector)), vector
        return rows, vector

    def well_conditioned(self, n: int, block: int) -> Lazy:
        """A matrix whose diagonal blocks are well conditioned."""
        values, diagonal = self.values(n, n), self.values(n)

        def make() -> Array:
            matrix = values.array / math.sqrt(block)
            np.fill_diagonal(matrix, 2 * diagonal.array)
            return matrix

        return Lazy((n, n), self.precision.stored, make)

    def widen(self, array: Array) -> Array:
        """The array in the type that the kernel computes in."""
        return array.astype(self.precision.computed, copy=False)

    def output(self, *shape: int, scale: float) -> Output:
        """`scale` is the magnitude of the terms that could cancel in an element."""
        return Output(Lazy(shape, self.precision.stored), None, **self._tolerances(scale))

    def in_out(self, *shape: int, scale: float) -> InOut:
        return InOut(self.values(*shape), None, **self._tolerances(scale))

    def _size_violation(self, inputs: Sequence[int], outputs: Sequence[int]) -> str | None:
        """The limit that arrays of these lengths exceed, or None."""
        if max(*inputs, *outputs) > MAX_ELEMENTS:
            return f"an array may have up to {MAX_ELEMENTS:,} elements"
        itemsize = self.precision.stored.itemsize
        nbytes = [n * itemsize for n in inputs], [n * itemsize for n in outputs]
        if self._shapes_only or memory_needed(*nbytes) <= _ALWAYS_FITS_BYTES:
            return None
        candidates = [self._device] if self._device else devices()
        violations = [memory_violation(*nbytes, device) for device in candidates]
        if violations and all(violations):
            return violations[0]
        needed = _HOST_COPIES * (sum(inputs) + sum(outputs)) * self.precision.computed.itemsize
        if needed > (free := psutil.virtual_memory().available):
            return f"it needs {_gib(needed)} of host memory, and {_gib(free)} is free"
        return None

    def _tolerances(self, scale: float) -> dict[str, Any]:
        stored = np.finfo(self.precision.stored)
        rounding = _ROUNDINGS * float(np.finfo(self.precision.computed).eps)
        return {
            "rtol": rounding + float(stored.eps),
            "atol": rounding * float(scale) + float(stored.smallest_normal),
        }

    def _draw(self, shape: tuple[int, ...], bits: int) -> Lazy:
        self._last_draw = _Draw(self._last_draw, shape, bits, self.precision)
        return Lazy(shape, self.precision.stored, self._last_draw.values)


@dataclass(eq=False)
class _Draw:
    """One array's part of a random stream, which is the same in whatever order they are made."""

    previous: "_Draw | None"
    shape: tuple[int, ...]
    bits: int
    precision: Precision

    def values(self) -> Array:
        """Random odd multiples of 2 ** -bits."""
        return self._values_and_rng[0]

    @cached_property
    def _values_and_rng(self) -> tuple[Array, np.random.Generator]:
        previous, shape = self.previous, self.shape
        rng = deepcopy(previous._values_and_rng[1]) if previous else np.random.default_rng(0)
        computed, steps = self.precision.computed, 1 << (self.bits - 2)
        lanes = 2 if computed.kind == "c" else 1
        whole = rng.integers(-steps, steps, (*shape, lanes), np.min_scalar_type(-steps))
        values = whole.astype(np.finfo(computed).dtype)
        values += 0.5
        values += np.copysign(steps, values)
        values /= 2 * steps
        return np.asarray(values.view(computed).reshape(shape), dtype=self.precision.stored), rng


def _with_small_sums(halves: Lazy, factors: Lazy) -> Array:
    """The rows of `halves`, with signs changed where the product with `factors` is large."""
    changed, vector = halves.array.copy(), factors.array.astype(np.float32)
    rows = changed.reshape(-1, vector.size)
    sums = rows.astype(np.float32) @ vector
    for row in np.flatnonzero(abs(sums) > _LARGEST_HALF_SUM):
        excess = np.maximum(rows[row] * vector * np.sign(sums[row]), 0)
        count = np.searchsorted(excess.cumsum(dtype=float), abs(sums[row]) / 2)
        rows[row, np.flatnonzero(excess[:count])] *= -1
    return changed


def _gib(nbytes: int) -> str:
    return f"{nbytes / 2**30:.2f} GiB"


def _describe(sizes: Mapping[str, int]) -> str:
    return ",".join(f"{name}={size}" for name, size in sizes.items())
