"""Resolves a caller's kernel, precision, size and device arguments to keys and a device."""

from collections.abc import Mapping, Sequence
from typing import Any

from tunefork.clblast.problems import CLBlastProblem
from tunefork.clblast.table import kernel_name
from tunefork.database import process_overrides, storage
from tunefork.database.entry import TRITON, Entry
from tunefork.database.keys import BuiltInKernel, CLBlastKernel, KernelKey, StoredKernel, UserKernel
from tunefork.database.size import is_extent, parse_size
from tunefork.kernels.catalogue import NAMES, Variant, variant_of, variants_named
from tunefork.kernels.precision import Precision, precision_name
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.expressions.formula import Value
from tunefork.tuner.problem.problem import Problem, size_of
from tunefork.tuner.results.formats.clblast import PREFIX
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.discovery import select


def resolve_device(choice: object, keys: Sequence[KernelKey]) -> Device:
    """The device in the kernel's language: a GPU has separate entries in OpenCL and in CUDA."""
    language = keys[0].language
    if isinstance(choice, Device) and choice.language == language:
        return choice
    return select(choice, language)


def resolve_keys(
    kernel: str | Problem, precision: Any, size: Any = None, device: object = None
) -> Sequence[KernelKey]:
    """The key of a kernel, or one key for each variant of gemv."""
    if isinstance(kernel, Problem):
        key = key_of(kernel)
        if precision is not None and precision_name(precision) != key.precision:
            raise InputError(f"this {kernel.name} is in {key.precision}, not in {precision}")
        if size is not None:
            raise InputError("a Problem has its own size; for another, give its name")
        return [key]
    if isinstance(kernel, list) and kernel and all(isinstance(p, Problem) for p in kernel):
        return [key for problem in kernel for key in resolve_keys(problem, precision, size)]
    if not isinstance(kernel, str):
        raise InputError(f"a kernel is a name or a Problem, not {kernel!r:.60}")
    if precision is None and has_standard_precisions(kernel):
        raise InputError(f"{kernel} needs a precision, such as 'float32'")
    if kernel.lower().startswith(PREFIX):
        stored = storage.entries(PREFIX + (name := kernel_name(kernel)))
        return [
            CLBlastKernel(
                name, Precision.of(precision).stored.name, parse_stored_size(size, stored)
            )
        ]
    if variants := variants_named(kernel):
        return [_built_in_key(variant, precision, size) for variant in variants]
    return [_stored_key(kernel, precision, size, device)]


def has_standard_precisions(kernel: str) -> bool:
    """Whether it is the name of a built-in kernel or one of CLBlast's, rather than a user's."""
    return kernel.lower().startswith(PREFIX) or bool(variants_named(kernel))


def key_of(problem: Problem) -> KernelKey:
    if isinstance(problem, CLBlastProblem):
        precision, size = str(problem.details["precision"]), size_of(problem)
        return CLBlastKernel(kernel_name(problem.name), precision, size, problem.tuned)
    if variant := variant_of(problem):
        size = {name: size_of(problem)[name] for name in variant.family.settings}
        key = _built_in_key(variant, problem.details["precision"], size)
        key.language = problem.language
        return key
    return UserKernel(problem)


def stored_names(kernel: str) -> list[str]:
    """The names under which this kernel's entries are stored."""
    if kernel.lower().startswith(PREFIX):
        return [PREFIX + kernel_name(kernel)]
    return [variant.name for variant in variants_named(kernel)] or [kernel]


def _built_in_key(variant: Variant, precision: Any, size: Any) -> BuiltInKernel:
    family, settings = variant.family, None
    if size is not None:
        settings = family.settings | parse_size(size, list(family.sizes), list(family.settings))
    return BuiltInKernel(variant, Precision.of(precision).stored.name, settings)


def _stored_key(kernel: str, precision: Any, size: Any, device: object) -> StoredKernel:
    if not (
        stored := [
            e
            for e in [*storage.entries(kernel), *process_overrides.entries()]
            if e.kernel == kernel
        ]
    ):
        known = dict.fromkeys([*NAMES, *(entry.kernel for entry in storage.entries())])
        raise InputError(
            f"{unknown('kernel', kernel, known)}. A kernel of your own is known by name once "
            "something is stored for it; until then, give its Problem"
        )
    if not (stored := [entry for entry in stored if entry.platform != TRITON]):
        raise InputError(
            f"{kernel} is a Triton kernel, whose decorator looks its winners up; "
            f"`tunefork params list {kernel}` shows them"
        )
    precisions = ", ".join(sorted({entry.precision for entry in stored}))
    if precision is None and (precision := stored[0].precision) != precisions:
        raise InputError(f"{kernel} needs a precision, since it is stored in {precisions}")
    if not (matching := [e for e in stored if e.precision == precision_name(precision)]):
        raise InputError(f"{kernel} is stored in {precisions}, and not in {precision}")
    # A kernel may exist in both languages. A device object selects one; a name or index does not.
    if not (device is None or isinstance(device, str | int)):
        language = device.language if isinstance(device, Device) else "opencl"
        matching = [entry for entry in matching if entry.language == language] or matching
    return StoredKernel(matching, parse_stored_size(size, matching))


def parse_stored_size(size: Any, stored: Sequence[Entry]) -> dict[str, Value] | None:
    """Parse a size, using the names in the sizes of the stored entries."""
    known: Mapping[str, object] = {n: value for entry in stored for n, value in entry.size.items()}
    if size is None or not known:
        return None
    extents = [name for name, value in known.items() if is_extent(value) and name != "elements"]
    sides = [name for name in "mnk" if name in extents]
    if not sides and len(extents) > 1 and isinstance(size, list | tuple):
        raise InputError(f"give the sizes {', '.join(extents)} by name, since they have no order")
    return parse_size(size, sides or extents or ["elements"], list(known))
