"""`workload`: a Triton kernel at several sizes, as targets that `tune` searches together."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import psutil

from tunefork.dispatch.rule import is_number
from tunefork.targets import BackendTarget
from tunefork.triton import timers
from tunefork.triton.autotuner import TuneforkAutotuner, autotuner_in, install
from tunefork.triton.backend import TritonBackend
from tunefork.triton.building import Builder, builder_for
from tunefork.triton.call import LaunchPlanner
from tunefork.triton.configs import Configs
from tunefork.triton.key import Key, configs_for
from tunefork.triton.options import Options, options_of
from tunefork.triton.snapshot import free_bytes
from tunefork.triton.tuning import Intercepted
from tunefork.triton.workers import WORKER_CACHE, Workers
from tunefork.tuner.errors import InputError, TuningError, describe_exception
from tunefork.tuner.expressions.formula import describe_config
from tunefork.tuner.measure.timing import MeasureSettings, Timing
from tunefork.tuner.results.result import Result
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.space.space import Space
from tunefork.tuner.workload import Workload, stored_size

_MOST_LOADED = 16
_MEMORY_SHARE = 1 / 32
"""Of the free memory, for the sizes' tensors. Checks and isolation need several times that."""


def workload(
    kernel: Any,
    function: Callable[..., object],
    sizes: Iterable[Mapping[str, Any]],
    weights: Iterable[float] | None = None,
) -> Workload:
    """Return a `Workload` with which `tune` searches a Triton kernel at several sizes together.

    The winners are stored where the decorator looks for them, in this process and in later ones.

    Args:
        kernel: A kernel that is decorated with tunefork's or Triton's `autotune`.
        function: A function that is called as `function(**size)`, creates the tensors and launches
            the kernel, as your application does. It is stopped at that launch, and may be called
            more than once for a size.
        sizes: A dict for each size. Each must lead to a different key of the kernel.
        weights: The importance of each size. By default, all sizes have the same weight.
    """
    tuner = autotuner_in(kernel)
    if not callable(function):
        raise InputError("workload takes a kernel, a function that launches it, and sizes")
    if options_of(tuner).space is None and len(tuner.configs) < 2:
        raise InputError(f"{tuner.base_fn.__name__} has one configuration, so nothing to tune")
    made = Workload(lambda **size: _SizeTarget(shared, size), sizes, weights)
    shared = _SharedBySizes(tuner, function, made.sizes)
    return made


class _SharedBySizes:
    """The builder and the workers of all sizes, and the tensors of the most recently used."""

    def __init__(
        self, tuner: Any, function: Callable[..., object], sizes: Sequence[Mapping[str, Any]]
    ) -> None:
        self.tuner, self._function, self.sizes = tuner, function, sizes
        self._open: dict[tuple[Any, ...], _SizeBackend] = {}
        self._loaded: OrderedDict[_SizeBackend, LaunchPlanner] = OrderedDict()
        self._resources = ExitStack()
        self._workers: Callable[[], Workers] | None = None
        self._builder: Builder | None = None

    def intercept(self, size: Mapping[str, Any]) -> tuple[tuple[Any, ...], LaunchPlanner]:
        """Call the function until it launches the kernel. Returns that call's key and arguments."""
        tuner = self.tuner
        cache, tuner.cache, tuner._tunefork_intercepts = tuner.cache, {}, True
        try:
            with nullcontext() if isinstance(tuner, TuneforkAutotuner) else install():
                self._function(**size)
        except Intercepted as launch:
            return launch.key, launch.planner
        except TuningError:
            raise
        except Exception as error:
            raise InputError(f"the function raised {describe_exception(error)}") from error
        finally:
            tuner.cache, tuner._tunefork_intercepts = cache, False
        raise InputError(f"the function did not launch {tuner.base_fn.__name__}")

    def open(self, size: Mapping[str, Any], settings: MeasureSettings) -> "_SizeBackend":
        values, planner = self.intercept(size)
        key = Key(self.tuner, values, planner, configs_for(self.tuner, planner))
        if (other := self._open.get(values)) and _label(other.size) != _label(size):
            raise InputError(
                f"{_label(other.size)} and {_label(size)} are the same key of {key.name}, which "
                "has one winner; list one of them, or add what differs to its key"
            )
        options = replace(key.options, timeout=settings.timeout or key.options.timeout)
        if not self._builder:
            workers = partial(self.workers, key.device)
            self._builder = builder_for(key.configs.space.size, workers, options.isolate)
            self._resources.enter_context(timers.stack_limit_kept(key.device))
        backend = self._open[values] = _SizeBackend(self, size, key, options, self._builder)
        self._load(backend, planner)
        return backend

    def workers(self, device: Device) -> Workers:
        """Held from their first use until the last size is closed."""
        if not self._workers:
            self._workers = self._resources.enter_context(WORKER_CACHE.acquire(device))
        return self._workers()

    def planner(self, backend: "_SizeBackend") -> LaunchPlanner:
        """A size's arguments, which are made again if they were released."""
        if backend not in self._loaded:
            self._restore_latest()
            values, planner = self.intercept(backend.size)
            if values != backend.key.values:
                raise InputError(
                    f"at {_label(backend.size)}: the function launched {backend.key.name} with the "
                    f"key {backend.key.values}, and then with {values}"
                )
            self._load(backend, planner)
        elif backend is not next(reversed(self._loaded)):
            self._restore_latest()
            self._loaded.move_to_end(backend)
        return self._loaded[backend]

    def close(self, backend: "_SizeBackend") -> None:
        self._loaded.pop(backend, None)
        self._open.pop(backend.key.values, None)
        if not self._open:
            self._workers = self._builder = None
            self._resources.close()

    def _restore_latest(self) -> None:
        """Sizes may share a tensor, which must not keep what one size's trials wrote."""
        if self._loaded:
            next(reversed(self._loaded)).restore()

    def _load(self, backend: "_SizeBackend", planner: LaunchPlanner) -> None:
        planner.wait_for_device()
        planner.zero()
        self._loaded[backend] = planner
        limit = _MEMORY_SHARE * _free_bytes(backend.key.device)
        while len(self._loaded) > 1 and (
            len(self._loaded) > _MOST_LOADED or sum(map(_bytes_of, self._loaded.values())) > limit
        ):
            self._loaded.popitem(last=False)[0].release()


class _SizeBackend(TritonBackend):
    """Measures one size, whose tensors may be released and made again."""

    _seconds_per_finalist = 0.024  # no application is waiting for this launch

    def __init__(
        self,
        shared: _SharedBySizes,
        size: Mapping[str, Any],
        key: Key,
        options: Options,
        builder: Builder,
    ) -> None:
        self._shared, self.size, self.key = shared, size, key
        super().__init__(
            # A search has no order of its own that would make the first of a tie repeatable.
            key.describe(first_tie_wins=options.space is None),
            key.store.conditions,
            lambda: shared.planner(self),
            key.configs,
            options,
            lambda: shared.workers(key.device),
            builder=builder,
        )

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._shared.close(self)


class _SizeTarget(BackendTarget):
    stays_open = True

    def __init__(self, shared: _SharedBySizes, size: Mapping[str, Any]) -> None:
        self._shared, self._size = shared, size
        self.name = shared.tuner.base_fn.__name__

    @cached_property
    def space(self) -> Space:  # type: ignore[override]
        """The configurations that this size allows, for a `Dispatch`. Pruning needs its tensors."""
        tuner = self._shared.tuner
        if space := options_of(tuner).space:
            return space
        if not (tuner.early_config_prune or tuner.perf_model):
            return Configs.of_list(tuner.configs).space
        # Saving a table tries ever larger sizes, which would use up the device's memory.
        for name, value in self._size.items():
            tuned = [size[name] for size in self._shared.sizes if is_number(size[name])]
            if tuned and is_number(value) and value > 2 * max(tuned):
                raise InputError(f"a pruned list is known only up to {name}={2 * max(tuned)}")
        return configs_for(tuner, self._shared.intercept(self._size)[1]).space

    def open_backend(self, settings: MeasureSettings) -> TritonBackend:
        if settings.observers or settings.runs or settings.timing.precision != Timing().precision:
            raise InputError("observers, runs and timing do not apply to a Triton kernel")
        self._backend = self._shared.open(self._size, settings)
        return self._backend

    def store(self, result: Result) -> None:
        key = self._backend.key
        key.warn_once(self._backend.disagreement)
        if result.ranking:
            described = key.describe()
            result = replace(result, name=described.name, size=described.size)
            key.store.save(result, of_workload=True)
            key.tuner.cache[key.values] = key.report(result, result.seconds, recalled=False)
        else:
            key.note_failures(result.outcomes())


def _label(size: Mapping[str, Any]) -> str:
    return describe_config(stored_size(size))


def _bytes_of(planner: LaunchPlanner) -> int:
    storages = [tensor.untyped_storage() for tensor in planner.call.tensors().values()]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def _free_bytes(device: Device) -> int:
    return free_bytes(device.index) if device.kind == "gpu" else psutil.virtual_memory().available
