"""The launch sizes of a T1 file, which KTT and Kernel Tuner write in different ways."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tunefork.problem_files.t1 import schema
from tunefork.problem_files.t1.parsing import error_context, warn
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Formula, describe_config
from tunefork.tuner.space.space import Space, quick_sample

_SAMPLE = 2000
_BLOCK_SIZES = "block_size_x", "block_size_y", "block_size_z"
_GRID_SIZES = "grid_size_x", "grid_size_y", "grid_size_z"
_DEFAULT_BLOCK = "256", "1", "1"


@dataclass(frozen=True)
class LaunchSizes:
    """An expression for each axis, and the macros that the kernel may use."""

    groups: list[str]
    local_size: list[str]
    defines: dict[str, str] = field(default_factory=dict)


def read_launch_sizes(kernel: schema.Kernel, space: Space) -> LaunchSizes:
    divisors = [kernel.grid_div_x, kernel.grid_div_y, kernel.grid_div_z]
    if any(divisors) and not kernel.problem_sizes:
        raise InputError("GridDivX, GridDivY and GridDivZ divide a ProblemSize, which is missing")
    has_blocks = any(name in space.parameters for name in _BLOCK_SIZES)
    if kernel.problem_sizes and (any(divisors) or has_blocks or not kernel.global_size):
        return _from_problem_size(kernel, divisors, space)
    if kernel.problem_sizes:
        warn("ProblemSize does not set the launch size without GridDivX or block_size_x")
    return _from_global_size(kernel, space)


def _from_global_size(kernel: schema.Kernel, space: Space) -> LaunchSizes:
    """KTT's convention: GlobalSize and LocalSize."""
    if not kernel.global_size or not kernel.local_size:
        raise InputError(f"{'LocalSize' if kernel.global_size else 'GlobalSize'} is missing")
    outer, local = [], []
    pairs = zip("XYZ", _axis_sizes(kernel.global_size), _axis_sizes(kernel.local_size), strict=True)
    for axis, whole, part in pairs:
        outer.append(checked_size(whole, space, f"GlobalSize.{axis}"))
        local.append(checked_size(part, space, f"LocalSize.{axis}"))
    while len(outer) > 1 and outer[-1] == local[-1] == "1":
        del outer[-1], local[-1]
    if (kernel.global_size_type or kernel.language) != "OpenCL":
        return LaunchSizes(outer, local)
    for axis, whole, part in zip("XYZ", outer, local, strict=False):
        _warn_if_rounded(axis, f"({whole}) % ({part}) != 0", space)
    return LaunchSizes([f"ceil_div({w}, {p})" for w, p in zip(outer, local, strict=True)], local)


def _warn_if_rounded(axis: str, uneven: str, space: Space) -> None:
    checked = _to_check(space)
    with error_context(f"GlobalSize.{axis} and LocalSize.{axis}"):
        values, combination = checked.evaluate(Formula(uneven, space.parameters, "the test"))
    if some := _describe_subset(space, checked, values.astype(bool)[combination]):
        warn(
            f"GlobalSize.{axis} is rounded up to a multiple of LocalSize.{axis} in {some}, so the "
            "kernel must check its bounds"
        )


def _from_problem_size(
    kernel: schema.Kernel, divisors: list[tuple[schema.Size, ...]], space: Space
) -> LaunchSizes:
    """Kernel Tuner's convention: ProblemSize, GridDiv and the block_size parameters."""
    if kernel.global_size or kernel.global_size_type:
        warn("GlobalSize and GlobalSizeType are ignored: ProblemSize and GridDiv are used instead")
    extents = [*kernel.problem_sizes, 1, 1]
    groups, local = [], []
    for n, (axis, written) in enumerate(zip("XYZ", _axis_sizes(kernel.local_size), strict=True)):
        block = _block_size(axis, _BLOCK_SIZES[n], written, space)
        factors = [
            checked_size(factor, space, f"GridDiv{axis}") for factor in divisors[n] or [block]
        ]
        extent = checked_size(extents[n], space, f"ProblemSize[{n}]")
        groups.append(f"ceil_div(int({extent}), {' * '.join(f'int({f})' for f in factors)})")
        local.append(block or _DEFAULT_BLOCK[n])
    macros = zip([*_GRID_SIZES, *_BLOCK_SIZES, "kernel_tuner"], [*groups, *local, "1"], strict=True)
    return LaunchSizes(groups, local, {n: text for n, text in macros if n not in space.parameters})


def _block_size(axis: str, parameter: str, written: str | None, space: Space) -> str | None:
    """The work-group size on one axis, or None if the file leaves it to the default."""
    if parameter in space.parameters:
        if written not in (None, parameter):
            warn(f"LocalSize.{axis} is ignored: the parameter {parameter} is used instead")
        return parameter
    if written == parameter:
        warn(f"LocalSize.{axis} is Kernel Tuner's default, since {parameter} is not a parameter")
        return None
    return written and checked_size(written, space, f"LocalSize.{axis}")


def _axis_sizes(axes: schema.Axes | None) -> list[str | None]:
    sides = (axes.x, axes.y, axes.z) if axes else (None, None, None)
    return [None if side is None else str(side).strip() for side in sides]


def checked_size(size: schema.Size | None, space: Space, location: str, least: int = 1) -> str:
    """Evaluate a size over the whole space to check it, and return its expression."""
    text = "1" if size is None else str(size).strip()
    checked = _to_check(space)
    with error_context(location):
        values, combination = checked.evaluate(Formula(text, space.parameters, "the size"))
    usable = np.array([isinstance(value, int | float) and value >= least for value in values])
    if not usable.any():
        raise InputError(
            f"{location} is {values[0]!r:.60}, but must be a number of at least {least}"
        )
    if some := _describe_subset(space, checked, ~usable[combination]):
        warn(f"{location} is not a number of at least {least} in {some}, so those will fail")
    return text


def _to_check(space: Space) -> Space:
    """All configurations, or a sample if they are too many to list."""
    if space.listed:
        return space
    return space.subset(quick_sample(space, np.random.default_rng(0), _SAMPLE))


def _describe_subset(space: Space, checked: Space, chosen: NDArray[np.bool_]) -> str | None:
    if not chosen.any():
        return None
    example = describe_config(checked[chosen.argmax()])
    sampled = "" if space.listed else " sampled"
    return f"{chosen.sum():,} of {len(checked):,}{sampled} configurations, such as {example}"
