"""What can be tuned, and the backend that measures each kind."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike

from tunefork.tuner.device.backend import DeviceBackend
from tunefork.tuner.device.discovery import select
from tunefork.tuner.device.job import Job
from tunefork.tuner.device.timing import Settings, Timing
from tunefork.tuner.errors import InputError
from tunefork.tuner.function import Function, FunctionBackend
from tunefork.tuner.problem import Problem
from tunefork.tuner.protocols import Backend
from tunefork.tuner.replay import ReplayBackend
from tunefork.tuner.result import Result

Target = Problem | Result | Function


def by_name(targets: Sequence[Target] | Mapping[str, Target]) -> dict[str, Target]:
    """Several targets, each under a name of its own."""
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


def open_target(
    name: str, target: Target, device: object, settings: Settings
) -> tuple[Backend, Result]:
    """A backend for `target`, and the outline of its result: all that is known before the run."""
    backend: Backend
    on_a_device = (
        device is not None or settings.runs or settings.timeout or settings.timing != Timing()
    )
    if on_a_device and isinstance(target, Result | Function):
        raise InputError(f"device, timeout, runs and timing are for kernels, and {name} runs none")
    match target:
        case Problem():
            job = Job(target, select(device))
            backend = DeviceBackend(job, settings)
            told = {name: backend.conditions[name] for name in ("driver", "timing")}
            details = {**target.details, **told}
            outline = Result(
                name, job.space, [], verified=job.verified, details=details, notes=job.notes
            )
        case Result():
            backend = ReplayBackend(target)
            outline = Result(
                name, backend.space, [], verified=target.verified, details=target.details
            )
        case Function():
            backend = FunctionBackend(target)
            outline = Result(name, backend.space, [])
        case _:
            raise _not_a_target(target)
    backend.name = name
    return backend, replace(outline, device=backend.device)


def metric_names(target: Target) -> list[str]:
    """The metrics that an objective may use."""
    match target:
        case Problem():
            rates = {"gflops": target.flops, "gbps": target.bytes}
            return [rate for rate, work in rates.items() if work is not None]
        case Result():
            return next((list(m.metrics) for m in target.measurements if m.ok), [])
    return []


def _not_a_target(given: object) -> InputError:
    named = isinstance(given, str | PathLike)
    hint = "; open a file with load(), or make a built-in kernel as in kernels.gemm()" * named
    return InputError(
        f"tune takes a Problem, a Result, a Function or a list of them, not {given!r:.60}{hint}"
    )
