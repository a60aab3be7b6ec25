"""What can be tuned, on which devices, and with which backend."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike

from tunefork.tuner.backends.backend import Backend
from tunefork.tuner.backends.function import Function, FunctionBackend, IsolatedFunctionBackend
from tunefork.tuner.backends.multi_device import (
    DeviceHandle,
    LocalDevice,
    backend_on,
    group_identical,
)
from tunefork.tuner.backends.replay import ReplayBackend
from tunefork.tuner.errors import InputError
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.measure.shared_workers import SharedWorkers
from tunefork.tuner.measure.timing import MeasureSettings, Timing
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.results.result import Result
from tunefork.tuner.runtimes.discovery import after_prefix, or_default, select_several
from tunefork.tuner.runtimes.registry import DEFAULT_LANGUAGE
from tunefork.tuner.space.space import Space


class BackendTarget(ABC):
    """A target that brings its own backend, and chooses its own device."""

    name: str
    space: Space
    stays_open = False
    """In a workload, whether its backend stays open from the start until its winner is chosen.
    It must then bound its own memory. Otherwise only a few sizes are open at once, and a size that
    was closed is made and opened again."""

    @abstractmethod
    def open_backend(self, settings: MeasureSettings) -> Backend:
        """Several sizes' backends may have submitted work, but `collect` has one caller."""

    def store(self, result: Result) -> None:  # noqa: B027 (optional)
        """In a workload, keep a size's winner wherever this kind of target looks for it."""


Target = Problem | Result | Function | BackendTarget


@dataclass(frozen=True)
class Placement:
    """A target and the identical devices that it runs on, if any. Each gives one result."""

    name: str
    target: Target
    handles: Sequence[DeviceHandle] = ()


def by_name(targets: Sequence[Target] | Mapping[str, Target]) -> dict[str, Target]:
    """Several targets, each under a unique name."""
    if not isinstance(targets, list | tuple | Mapping) or not targets:
        raise _not_a_target(targets)
    if isinstance(targets, Mapping):
        return dict(targets)
    named: dict[str, Target] = {}
    for target in targets:
        if not isinstance(target, Target):
            raise _not_a_target(target)
        names = [target.name, *(f"{target.name}#{n + 2}" for n in range(len(named)))]
        named[next(name for name in names if name not in named)] = target
    return named


def find_handles(device: object, language: str = DEFAULT_LANGUAGE) -> Sequence[DeviceHandle]:
    """The devices that `device=` names, on this machine or in a Ray cluster."""
    if (choice := after_prefix("ray", or_default(device, language))) is None:
        return list(map(LocalDevice, select_several(device, language)))
    from tunefork.cluster import handles  # an optional extra

    return handles.find_handles(choice, language)


def place(
    targets: Mapping[str, Target], device: object, settings: MeasureSettings
) -> list[Placement]:
    """Each problem on each kind of device. With several kinds, the name includes the kind."""
    for name, target in targets.items():
        if not isinstance(target, Target):
            raise _not_a_target(target)
        if isinstance(target, Result | Function):
            _require_usable_settings(name, target, device, settings)
        elif isinstance(target, BackendTarget) and device is not None:
            raise InputError(f"{name} chooses its own device, so leave device out")
    languages = {target.language for target in targets.values() if isinstance(target, Problem)}
    found = {each: group_identical(find_handles(device, each)) for each in sorted(languages)}
    placements = []
    for name, target in targets.items():
        if isinstance(target, Problem):
            kinds = found[target.language]
            placements += [
                Placement(name if len(kinds) == 1 else f"{name} on {kind}", target, handles)
                for kind, handles in kinds.items()
            ]
        else:
            placements.append(Placement(name, target))
    return placements


def open_backend(
    placement: Placement,
    settings: MeasureSettings,
    validate_on: Sequence[Problem] = (),
    shared: SharedWorkers | None = None,
) -> Backend:
    backend: Backend
    match target := placement.target:
        case Problem():
            handles = [
                replace(handle, shared=shared) if isinstance(handle, LocalDevice) else handle
                for handle in placement.handles
            ]
            job = KernelJob(target, handles[0].device, validate_on, bool(settings.observers))
            job.name = placement.name
            backend = backend_on(handles, job, settings)
        case _ if validate_on:
            raise InputError("validate_on needs a Problem to tune, on a device")
        case BackendTarget():
            backend = target.open_backend(settings)
        case Result():
            backend = ReplayBackend(target.recording, target)
        case Function(isolate=True):
            backend = IsolatedFunctionBackend(target, settings, shared)
        case Function():
            backend = FunctionBackend(target)
    backend.name = placement.name
    return backend


def _require_usable_settings(
    name: str, target: Result | Function, device: object, settings: MeasureSettings
) -> None:
    if isinstance(target, Function) and target.isolate:
        if device is not None or settings.timing.cold_cache:
            raise InputError(f"device and cold_cache are for kernels, and {name} is a function")
    elif (
        device is not None
        or any([settings.runs, settings.timeout, settings.observers])
        or settings.timing != Timing()
    ):
        hint = "; all but device work with isolate=True" * isinstance(target, Function)
        raise InputError(
            f"observers, device, timeout, runs and timing are for kernels, "
            f"and {name} runs none{hint}"
        )


def _not_a_target(given: object) -> InputError:
    named = isinstance(given, str | PathLike)
    hint = "; open a file with load(), or make a built-in kernel as in kernels.gemm()" * named
    return InputError(
        f"tune takes a Problem, a Result, a Function or a list of them, not {given!r:.60}{hint}"
    )
