"""Device limits: whether a work-group, its local memory and a problem's arrays fit a device.

The search, the parameter database and the built-in kernels all apply these checks.
"""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from tunefork.tuner.errors import DeviceError, InputError
from tunefork.tuner.expressions.formula import Config, Formula
from tunefork.tuner.problem.arguments import Array, Buffer, WrittenArray, layout_of
from tunefork.tuner.problem.planner import Planner
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.plan import LocalBytes
from tunefork.tuner.space import grid
from tunefork.tuner.space.space import Space

# Verification keeps each output's initial, actual and expected values on the device.
_OUTPUT_COPIES = 3


def narrow(space: Space, planner: Planner, device: Device) -> Space:
    """The configurations whose work-groups and local memory fit the device."""
    parts = [_fit_masks(space.subset(chunk), planner, device) for chunk in grid.chunks(len(space))]
    group_fits, memory_fits = np.hstack(parts)
    fits = group_fits & memory_fits
    if not fits.any():
        limits = {
            f"{device.max_work_group:,} work-items a group": group_fits,
            f"{device.local_memory:,} bytes of local memory": memory_fits,
        }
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


def _fit_masks(space: Space, planner: Planner, device: Device) -> Array:
    """Two masks over the configurations: the work-groups fit, and the local memory fits."""
    declared = _evaluate(space, planner.local_memory)[:, 0]
    group_fits = np.ones(len(space), dtype=bool)
    memory_fits = _local_memory_fits(declared, device)
    for launch in planner.fixed_launches:
        sides = [side for size in launch.sizes.local for side in _evaluate(space, size).T]
        group_fits &= _group_fits(sides, device)
        passed = sum(_evaluate(space, nbytes)[:, 0] for nbytes in launch.operands.local_bytes)
        memory_fits &= _local_memory_fits(declared + passed, device)
    return np.array([group_fits, memory_fits])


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
