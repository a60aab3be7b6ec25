"""A call of an autotuned kernel, and the launch that each configuration makes of it."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import torch
import triton
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.driver import driver
from triton.runtime.interpreter import InterpretedFunction

from tunefork.triton.compiler import error_text
from tunefork.triton.snapshot import Snapshot
from tunefork.tuner.errors import TuningError
from tunefork.tuner.results.measurement import Status
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.workers.process import Failure

Hook = Callable[..., Any]


@dataclass(frozen=True)
class Launch:
    """What a configuration adds to a call."""

    meta: Mapping[str, Any]
    """The configuration's values."""
    derived: Mapping[str, Any]
    """The values of `triton.heuristics`."""
    grid: Any
    pre_hook: Hook | None = None
    bench: Callable[[], Any] | None = None
    """The `_bench` of a subclass that overrides it, bound to this configuration."""


@dataclass(frozen=True)
class Call:
    """A kernel with the caller's arguments, and the hooks that surround each trial launch."""

    kernel: Any
    """What is under the decorators `autotune` and `heuristics`."""
    arg_names: Sequence[str]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    device: Device
    pre_hook: Hook | None = None
    post_hook: Hook | None = None
    do_bench: Hook | None = None
    always_restore: bool = False
    """The author declared that launches must not be repeated on their own results."""
    named: Mapping[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        named = {**dict(zip(self.arg_names, self.args, strict=False)), **self.kwargs}
        object.__setattr__(self, "named", named)

    def tensors(self) -> dict[str, Any]:
        """Every tensor by name, with those in tuples, descriptors and reinterpreted tensors."""
        return dict(pair for name, arg in self.named.items() for pair in _tensors_in(name, arg))

    def hook_arguments(self, meta: Mapping[str, Any], grid: Any) -> dict[str, Any]:
        return {**self.named, "grid": grid, "warmup": False, **meta}

    def run(self, launch: Launch, kernel: Any = None, warmup: bool = False) -> Any:
        keywords = {**self.kwargs, **launch.meta, **launch.derived}
        kernel = self.kernel if kernel is None else kernel
        return kernel.run(*self.args, grid=launch.grid, warmup=warmup, **keywords)


def _tensors_in(name: str, argument: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(argument, torch.Tensor):
        yield name, argument
    elif isinstance(argument, tuple | list):
        for position, item in enumerate(argument):
            yield from _tensors_in(f"{name}[{position}]", item)
    elif isinstance(base := getattr(argument, "base", None), torch.Tensor):
        yield name, base


def innermost(kernel: Any) -> Any:
    """The jit function under all decorators."""
    while not isinstance(kernel, triton.JITFunction | InterpretedFunction):
        kernel = kernel.fn
    return kernel


def _current_device(kernel: Any) -> Device:
    """The device on which Triton would launch this kernel now."""
    if isinstance(innermost(kernel), InterpretedFunction):
        return _device(0, "Triton interpreter", "cpu")
    return _gpu(driver.active.get_current_device())


@cache
def _gpu(index: int) -> Device:
    return _device(index, driver.active.get_device_interface().get_device_name(index), "gpu")


def _device(index: int, name: str, kind: str) -> Device:
    """Triton checks a device's limits itself, so they are left out."""
    return Device(index, name, kind, "Triton", triton.__version__, 0, 0, (), 0, 0, 0, True, True)


class LaunchPlanner:
    """Makes the `Call` and each `Launch`. Heuristics and the grid run in the caller's process."""

    def __init__(self, tuner: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._tuner, self.kwargs, self.grid = tuner, kwargs, kwargs.get("grid")
        self.heuristics: list[tuple[str, Hook]] = []
        kernel = tuner.fn
        while isinstance(kernel, Heuristics) and type(kernel).run is Heuristics.run:
            self.heuristics += kernel.values.items()
            kernel = kernel.fn
        self.call = Call(
            kernel,
            tuner.arg_names,
            args,
            {name: value for name, value in kwargs.items() if name not in ("grid", "warmup")},
            _current_device(kernel),
            pre_hook=_unless_default(tuner.pre_hook),
            post_hook=_unless_default(tuner.post_hook),
            do_bench=_users_benchmark(tuner),
            always_restore=bool(tuner.restore_value or tuner.reset_to_zero),
        )

    @cached_property
    def snapshot(self) -> Snapshot:
        """Of the caller's tensors. It is taken when something first needs to change them."""
        return Snapshot(self.call.tensors().values())

    @contextmanager
    def as_current_call(self) -> Iterator[None]:
        """Set `nargs`, which Triton's pruning and a subclass's `_bench` read."""
        tuner, earlier = self._tuner, getattr(self._tuner, "nargs", None)
        tuner.nargs = dict(zip(tuner.arg_names, self.call.args, strict=False))
        try:
            yield
        finally:
            tuner.nargs = earlier

    def wait_for_device(self) -> None:
        if self.call.device.kind != "gpu":
            return
        if torch.cuda.is_current_stream_capturing():
            raise TuningError(
                f"{self._tuner.base_fn.__name__} cannot be tuned while a CUDA graph is being "
                "captured; call it once with these sizes before the capture"
            )
        torch.cuda.synchronize()

    def zero(self) -> None:
        """Apply `reset_to_zero`, unless the user's `pre_hook` replaces it."""
        for name in () if self._tuner.user_defined_pre_hook else self._tuner.reset_to_zero:
            if (tensor := self.call.named.get(name)) is not None:
                with torch.no_grad():
                    tensor.zero_()

    def reset_hook(self, config: Any) -> None:
        """What Triton does between tuning a key and launching its winner."""
        self.zero()
        if self._tuner.user_defined_pre_hook:
            arguments = self.call.hook_arguments(config.all_kwargs(), self.grid)
            self._tuner.pre_hook(arguments, reset_only=True)

    def plan(self, config: Any, isolated: bool) -> Launch:
        """Also calls the configuration's hook, which may set up the arguments for its build."""
        call, meta, derived = self.call, config.all_kwargs(), dict[str, Any]()
        arguments = call.hook_arguments(meta, self.grid)
        snapshot = self.snapshot if config.pre_hook else None
        try:
            if config.pre_hook:
                with torch.no_grad():
                    config.pre_hook(arguments)
            for name, heuristic in self.heuristics:
                derived[name] = heuristic(arguments | derived)
            grid = self._fixed_grid(arguments | derived) if isolated else self.grid
        except Exception as error:
            raise Failure(Status.LAUNCH_ERROR, error_text(error)) from error
        finally:
            if snapshot:
                snapshot.reset()
        overridden = type(self._tuner)._bench is not Autotuner._bench and not isolated
        bench = partial(self._bench, config) if overridden else None
        return Launch(meta, derived, grid, config.pre_hook, bench)

    def _bench(self, config: Any) -> Any:
        with self.as_current_call():
            return self._tuner._bench(*self.call.args, config=config, **self.kwargs)

    def _fixed_grid(self, arguments: Mapping[str, Any]) -> Any:
        """A grid function may capture anything, so only its value goes to a worker."""
        if not callable(self.grid):
            return self.grid
        parameters = inspect.signature(innermost(self.call.kernel).fn).parameters
        bound = {name: arguments.get(name, p.default) for name, p in parameters.items()}
        return tuple(map(int, self.grid(bound)))


def _unless_default(hook: Hook) -> Hook | None:
    """Triton's own hooks zero and clone tensors at every launch. The snapshot replaces them."""
    return None if getattr(hook, "__module__", "") == Autotuner.__module__ else hook


def _users_benchmark(tuner: Any) -> Hook | None:
    assigned = vars(tuner).get("do_bench")  # also where Triton caches its default
    is_default = getattr(assigned, "__module__", "") == "triton.testing"
    benchmark: Hook | None = tuner._do_bench if assigned is None or is_default else assigned
    return benchmark
