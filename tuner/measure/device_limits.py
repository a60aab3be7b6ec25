"""Device limits: whether a work-group, its local memory and a problem's arrays fit a device.

The search, the parameter database and the built-in kernels all apply these checks.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from tunefork.tuner.errors import DeviceError, InputError
from tunefork.tuner.expressions.expression import Columns
from tunefork.tuner.expressions.formula import Config, Formula
from tunefork.tuner.problem.arguments import Array, Buffer, WrittenArray, layout_of
from tunefork.tuner.problem.planner import Planner
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.plan import LocalBytes
from tunefork.tuner.space import grid
from tunefork.tuner.space.constraint import ColumnTest
from tunefork.tuner.space.space import Space, constrained

# Verification keeps each output's initial, actual and expected values on the device.
_OUTPUT_COPIES = 3


def narrow(space: Space, planner: Planner, device: Device) -> Space:
    """The configurations whose work-groups and local memory fit the device.

    So no other is proposed, built or counted against the budget.
    """
    needs = _Needs.of(planner)
    if not space.listed:
        return _narrow_unlisted(space, needs, device)
    chunks = map(space.subset, grid.chunks(len(space)))
    parts = [needs.fit_masks(partial(_evaluate, chunk), len(chunk), device) for chunk in chunks]
    group_fits, memory_fits = np.hstack(parts)
    fits = group_fits & memory_fits
    if not fits.any():
        limits = dict(zip(_describe_limits(device), (group_fits, memory_fits), strict=True))
        exceeded = " and ".join(limit for limit, mask in limits.items() if not mask.all())
        raise InputError(
            f"the space is empty on {device.name}: no configuration is within its {exceeded}"
        )
    return space if fits.all() else space.subset(fits)


def require_config_fits(planner: Planner, config: Config, device: Device) -> None:
    """Raise an `InputError` unless every launch of one configuration fits the device."""
    for step in planner.plan(config):
        passed = sum(o.nbytes for o in step.operands if isinstance(o, LocalBytes))
        require_launch_fits(step.local_size or (), planner.local_memory(config) + passed, device)


def require_launch_fits(local_size: Sequence[int], local_bytes: int, device: Device) -> None:
    """Raise an `InputError` unless a work-group and its local memory fit the device."""
    if not _group_fits(local_size, device):
        raise InputError(
            f"a work-group of {'×'.join(map(str, local_size))} is too large for {device.name}, "
            f"which allows {device.max_work_group:,} work-items"
        )
    if not _local_memory_fits(local_bytes, device):
        raise InputError(
            f"{local_bytes:,} bytes of local memory are too many for {device.name}, which has "
            f"{device.local_memory:,}"
        )


def require_support(planner: Planner, device: Device) -> None:
    """Raise a `DeviceError` unless the device is usable, and supports the arrays."""
    if device._unusable:
        raise DeviceError(f"{device.name} cannot be used: {device._unusable}")
    # A configuration with arrays of its own fails by itself.
    if not planner.functions and (violation := array_violation(planner.buffers, device)):
        raise DeviceError(violation)


def array_violation(buffers: Sequence[Buffer], device: Device) -> str | None:
    """A message if the device cannot take these arrays, or else None."""
    inputs: list[int] = []
    outputs: list[int] = []
    for buffer in buffers:
        array = layout_of(buffer)
        if array.dtype in (np.float64, np.complex128) and not device.fp64:
            return f"{device.name} has no double precision, which {array.dtype} needs"
        (outputs if isinstance(buffer, WrittenArray) else inputs).append(array.nbytes)
    return memory_violation(inputs, outputs, device)


def memory_needed(inputs: Sequence[int], outputs: Sequence[int]) -> int:
    """The device memory for measuring with input and output arrays of these sizes, in bytes."""
    return sum(inputs) + _OUTPUT_COPIES * sum(outputs)


def memory_violation(inputs: Sequence[int], outputs: Sequence[int], device: Device) -> str | None:
    """A message if arrays of these sizes in bytes exceed the device's memory, or else None."""
    if (largest := max([*inputs, *outputs], default=0)) > device.max_allocation:
        return (
            f"an array of {largest:,} bytes is too large for {device.name}, which "
            f"allocates at most {device.max_allocation:,} at once"
        )
    if (needed := memory_needed(inputs, outputs)) > device.global_memory:
        return (
            f"the arrays and their copies for checking take {needed:,} bytes, and "
            f"{device.name} has {device.global_memory:,}"
        )
    return None


def _group_fits(sides: Sequence[Any], device: Device) -> Any:
    """A bool for numbers, or a mask for arrays of them. A launch with no local size fits."""
    if not sides:
        return True
    fits = math.prod(sides) <= device.max_work_group
    for side, longest in zip(sides, device.max_work_items, strict=False):
        fits &= side <= longest
    return fits


def _local_memory_fits(nbytes: Any, device: Device) -> Any:
    """A bool for a number, or a mask for an array."""
    return nbytes <= device.local_memory


@dataclass(frozen=True)
class _Needs:
    """The formulas that decide whether a configuration fits."""

    local_sizes: list[Sequence[Formula]]
    """For each launch, the sides of its work-group."""
    local_bytes: list[Sequence[Formula]]
    """For each launch, the amounts of local memory that it uses."""

    @classmethod
    def of(cls, planner: Planner) -> "_Needs":
        launches, declared = planner.fixed_launches, planner.local_memory
        return cls(
            [launch.sizes.local for launch in launches],
            [[declared, *launch.operands.local_bytes] for launch in launches] or [[declared]],
        )

    def fit_masks(self, evaluate: Callable[[Formula], Array], rows: int, device: Device) -> Array:
        """Two masks over the configurations: the work-groups fit, and the local memory fits."""
        masks = np.ones((2, rows), dtype=bool)
        for sizes in self.local_sizes:
            masks[0] &= _group_fits([side for size in sizes for side in evaluate(size).T], device)
        for amounts in self.local_bytes:
            masks[1] &= _local_memory_fits(sum(evaluate(each)[:, 0] for each in amounts), device)
        return masks

    def as_constraint(self, device: Device, limit: str) -> ColumnTest:
        formulas = [f for each in (*self.local_sizes, *self.local_bytes) for f in each]
        names = [name for formula in formulas for name in formula.names]
        return ColumnTest(names, partial(self._fit, device), f"{device.name}'s limit of {limit}")

    def _fit(self, device: Device, columns: Columns, rows: int) -> Array:
        masks = self.fit_masks(partial(_evaluate_columns, columns, rows), rows, device)
        return np.asarray(masks.all(axis=0))


def _narrow_unlisted(space: Space, needs: _Needs, device: Device) -> Space:
    """Each limit is a constraint of its own, since one that names few parameters is counted."""
    group, memory = _describe_limits(device)
    tests = [_Needs([sizes], []).as_constraint(device, group) for sizes in needs.local_sizes]
    tests += [_Needs([], [each]).as_constraint(device, memory) for each in needs.local_bytes]
    needed = [test for test in tests if test.names or not test({})]
    return constrained(space, needed) if needed else space


def _describe_limits(device: Device) -> tuple[str, str]:
    return (
        f"{device.max_work_group:,} work-items a group",
        f"{device.local_memory:,} bytes of local memory",
    )


def _evaluate_columns(columns: Columns, rows: int, formula: Formula) -> Array:
    """Like `_evaluate`, but a row that fails does not change the verdict on the others."""
    try:
        return _as_rows(formula.over(columns, rows).tolist())
    except (TypeError, ValueError):
        values = []
        for row in range(rows):
            try:
                values.append(_as_rows([formula({n: columns[n][row] for n in formula.names})])[0])
            except (TypeError, ValueError):
                values.append(np.zeros(1))
        return _as_rows(values)


def _evaluate(space: Space, formula: Formula) -> Array:
    """A row for each configuration; zeros where the value cannot be known before planning."""
    try:
        values, combination = space.evaluate(formula)
        return _as_rows(values.tolist()).take(combination, 0)
    except (TypeError, ValueError):
        return np.zeros((len(space), 1))


def _as_rows(values: list[Any]) -> Array:
    """Numbers or tuples of them, with ones for None and for the dimensions that a tuple lacks."""
    try:
        rows = np.array(values, dtype=float).reshape(len(values), -1)
    except ValueError:
        rows = np.array(list(zip_longest(*map(np.ravel, values))), dtype=float).T
    return np.where(np.isnan(rows), 1, rows)
