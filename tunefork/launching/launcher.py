"""`Launcher`: looks up, compiles and caches a kernel for each size that it is called at."""

import inspect
import logging
import sys
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from tunefork import api
from tunefork.database import process_overrides, storage, store_winner
from tunefork.database.keys import BuiltInKernel, KernelKey
from tunefork.database.lookup import Match, NothingStored, Parameters, as_parameters, find
from tunefork.database.winners import record_start
from tunefork.launching.calls import BuiltInCalls, SizedKernel, UserCalls
from tunefork.launching.compiled import CompiledKernel
from tunefork.launching.empty_call import EmptyCall
from tunefork.launching.queue import Queue
from tunefork.tuner.errors import DeviceError, InputError, TuningError, unknown
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.results.result import Result
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.discovery import devices_for
from tunefork.tuner.search.loop import StopReason

logger = logging.getLogger(__name__)

_MAX_CACHED_SIZES = 256
_TUNING_SECONDS = 10
_NVIDIA_OPENCL = "NVIDIA CUDA"
_STATIC_SHARED_BYTES = 48 << 10
_NEEDS_NO_TUNING = "override", "this size"
_RESERVED_SETTINGS = "target", "device", "store"


@dataclass
class _SizeState:
    """What is kept for one size. It must not refer to the problem, whose arrays may be large."""

    revision: object = None
    built: tuple[str, str, Config] | None = None
    """The name, source hash and configuration of `compiled`."""
    compiled: CompiledKernel | None = None
    parameters: Parameters | None = None
    tuned: tuple[str, Config] | None = None
    """The winner of tuning on first use, which is used even if it could not be stored."""


class Launcher:
    """Launches a kernel on your own arrays, with the parameters that are stored for it.

    The first launch at a size looks up the parameters and compiles the kernel. Later launches only
    enqueue it, until an override or a new winner changes the parameters.

    Args:
        kernel: One of three things. A built-in kernel's name is called with its arrays, whose
            shapes and dtype give the size and the precision. A `Problem` is called with its
            arguments, except those that depend on the configuration. A function that makes a
            `Problem` from the keywords of the call serves your own kernel at several sizes.
        queue: A `pyopencl.CommandQueue`, or a CUDA stream from PyTorch or CuPy or as a handle. By
            default, each call uses the current CUDA stream of its arrays' library.
        tune: Whether to tune on first use at each size that has no winner, and store the winner.
            True searches for ten seconds. A dict gives settings for `tunefork.tune`, such as
            `{"budget": 100}`.

    Examples:
        ```python
        matmul = tunefork.Launcher("matmul", queue)
        matmul(a, b, c, alpha=1, beta=0)
        ```
    """

    def __init__(
        self,
        kernel: str | Problem | Callable[..., Problem],
        queue: Any = None,
        *,
        tune: bool | Mapping[str, Any] = False,
    ) -> None:
        self._queue = _queue_for(queue)
        self._calls = (
            BuiltInCalls(kernel, self._queue)
            if isinstance(kernel, str)
            else UserCalls(kernel, self._queue)
        )
        self._tuning = _tuning_settings(tune)
        self._database = storage.location()
        self._sizes: dict[Hashable, _SizeState] = {}
        self._revision: object = None
        self._changes, self._next_look = 0, 0.0
        self._latest: dict[Hashable, SizedKernel] = {}
        """The last kernel that was resolved, since storing its winner makes it needed again."""
        self._last: Parameters | None = None
        self._lock = threading.Lock()

    @property
    def parameters(self) -> Parameters | None:
        """The parameters of the last launch, with their `origin`."""
        return copy(self._last)

    def __call__(
        self, *arguments: Any, wait_for: Sequence[Any] | None = None, **keywords: Any
    ) -> Any:
        """Enqueue the kernel, without waiting for it to finish.

        Args:
            *arguments: The kernel's arguments, as described for `kernel`.
            wait_for: In OpenCL, the events that the launch must wait for.
            **keywords: A built-in kernel's settings, such as `alpha`, or the keywords for the
                function that makes the problem.

        Returns:
            In OpenCL, the event of the last launch.
        """
        with self._lock:
            arrays = self._queue.read(arguments, wait_for)
            cache_key, values = self._calls.read(arguments, keywords, arrays[0])
            size = self._sizes.get(cache_key) or _SizeState()
            revision = self._current_revision()
            if not size.compiled or size.revision != revision:
                kernel = self._latest.get(cache_key) or self._calls.resolve(arguments, keywords)
                if isinstance(kernel, EmptyCall):
                    return kernel.enqueue(self._queue, arrays, wait_for)
                self._remember(cache_key, size, kernel)
                kernel.signature.convert(values, arrays)  # report bad arguments before tuning
                self._prepare(size, kernel)
                size.revision = revision
            assert size.compiled
            event = size.compiled.launch(values, arrays)
            self._last = size.parameters
            return event

    def _current_revision(self) -> object:
        now, changes = time.monotonic(), process_overrides.changes()
        if now >= self._next_look or changes != self._changes:
            self._revision = process_overrides.revision(self._database)
            self._changes, self._next_look = changes, now + storage.SECONDS_BETWEEN_LOOKS
        return self._revision

    def _remember(self, cache_key: Hashable, size: _SizeState, kernel: SizedKernel) -> None:
        self._latest = {cache_key: kernel}
        self._sizes[cache_key] = size
        if len(self._sizes) > _MAX_CACHED_SIZES:
            del self._sizes[next(iter(self._sizes))]

    def _prepare(self, size: _SizeState, kernel: SizedKernel) -> None:
        found = self._choose(size, kernel)
        wanted = found.key.name, found.key.source(found.config), found.config
        if wanted != size.built:
            size.compiled = kernel.compile(found.key, found.config, self._queue)
        size.built, size.parameters = wanted, as_parameters([found])

    def _choose(self, size: _SizeState, kernel: SizedKernel) -> Match:
        if self._tuning is None:
            return find_in_either_language(kernel.keys, self._queue.device)[0]
        found = self._look_up(kernel)
        if not (size.tuned or any(one.origin in _NEEDS_NO_TUNING for one in found)):
            size.tuned = self._tune(kernel, found, self._tuning)
            found = self._look_up(kernel)
        if not size.tuned or (found and found[0].origin in _NEEDS_NO_TUNING):
            return found[0]
        name, config = size.tuned
        key = next(key for key in kernel.keys if key.name == name)
        return Match(key, config, "this size", "tuned on first use", ())

    def _look_up(self, kernel: SizedKernel) -> list[Match]:
        try:
            return find_in_either_language(kernel.keys, self._queue.device)
        except NothingStored:
            return []

    def _tune(
        self, kernel: SizedKernel, matches: Sequence[Match], settings: Mapping[str, Any]
    ) -> tuple[str, Config]:
        """Tune in workers on the problem's own data, so the caller's arrays are not touched."""
        winners = []
        for key in kernel.keys:
            problem = kernel.problem_to_tune(key, self._queue.device)
            known = [one.config for one in matches if one.key is key]
            first = {"initial": _restricted_to_space(problem, known)}
            record_start(problem)
            result = api.tune(problem, **{**first, **settings, "device": self._queue.device})
            if result.stop_reason == StopReason.INTERRUPTED:
                raise KeyboardInterrupt
            self._store(problem, result)
            winners.append((result.best.cost, key.name, key.complete(result.best.config)))
        return min(winners, key=lambda winner: winner[0])[1:]

    def _store(self, problem: Problem, result: Result) -> None:
        try:
            store_winner(problem, result, self._queue.device)
        except TuningError as error:
            logger.warning("%s: the winner holds for this launcher only: %s", problem.name, error)


def _queue_for(given: Any) -> Queue:
    """Each language's module is imported only here, since its library may be missing or slow."""
    if "pyopencl" in sys.modules and isinstance(given, sys.modules["pyopencl"].CommandQueue):
        from tunefork.launching.opencl import OpenCLQueue

        return OpenCLQueue(given)
    handle = getattr(given, "cuda_stream", given)
    if hasattr(given, "__cuda_stream__"):
        handle = given.__cuda_stream__()[1]
    elif type(given).__name__.endswith("Stream"):
        handle = getattr(given, "ptr", handle)
    elif type(given).__name__ == "CUstream":
        handle = int(given)
    if given is not None and not (type(handle) is int and handle >= 0):
        raise InputError(
            f"queue must be a pyopencl.CommandQueue, a CUDA stream or its handle, not {given!r:.60}"
        )
    try:
        devices_for("cuda")
    except DeviceError as error:
        hint = "a Launcher with no pyopencl queue uses CUDA"
        raise DeviceError(f"{hint}. {error}") from None
    from tunefork.launching.cuda import CUDAQueue

    return CUDAQueue(handle, owner=given)


def find_in_either_language(keys: Sequence[KernelKey], device: Device) -> list[Match]:
    """In CUDA, a built-in kernel also follows what is stored for the same GPU in OpenCL."""
    found = find(keys, device)
    if device.language == "opencl" or not isinstance(keys[0], BuiltInKernel):
        return found
    twin = replace(device, platform=_NVIDIA_OPENCL, local_memory=_STATIC_SHARED_BYTES)

    def preference(matches: list[Match]) -> tuple[bool, ...]:
        origin, entry = matches[0].origin, matches[0].entry
        return origin == "override", bool(entry and entry.device == device.name), bool(entry)

    # A second look-up takes as long as the first, so it is made only if it could be preferred.
    own = [*process_overrides.entries(), *(e for key in keys for e in storage.entries(key.name))]
    if found[0].entry and not any(entry.platform == _NVIDIA_OPENCL for entry in own):
        return found
    return max(found, find(keys, twin), key=preference)


def _tuning_settings(tune: bool | Mapping[str, Any]) -> Mapping[str, Any] | None:
    if not isinstance(tune, bool | Mapping):
        raise InputError(f"tune is True, or settings such as {{'budget': 100}}; not {tune!r:.60}")
    if tune is False:
        return None
    settings = {} if tune is True else dict(tune)
    known = [
        name for name in inspect.signature(api.tune).parameters if name not in _RESERVED_SETTINGS
    ]
    for name in settings:
        if name not in known:
            raise InputError(unknown("setting of tune", name, known))
    limited = settings.keys() & {"budget", "fraction", "seconds"}
    return settings if limited else {"seconds": _TUNING_SECONDS, **settings}


def _restricted_to_space(problem: Problem, configs: Sequence[Config]) -> list[Config]:
    restricted = [{name: config[name] for name in problem.space.parameters} for config in configs]
    return [config for config in restricted if config in problem.space]
