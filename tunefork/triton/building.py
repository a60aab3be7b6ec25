"""Building configurations side by side: in compiler processes, or in threads for a short list."""

import hashlib
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.compiler.compiler import max_shared_mem
from triton.runtime.cache import get_cache_key, get_cache_manager, triton_key
from triton.runtime.driver import driver
from triton.runtime.jit import JITFunction

from tunefork.triton import pickling
from tunefork.triton.call import Call, Launch
from tunefork.triton.compiler import UNREADABLE, Compiler, Specialization, error_text
from tunefork.triton.workers import WORKER_CACHE, Workers, compiler_count
from tunefork.tuner.errors import DeviceError
from tunefork.tuner.results.measurement import Status
from tunefork.tuner.workers.process import Cancelled, Failure, TimeLimit

_MOST_FOR_THREADS = 4
"""A list this short is built before a compiler process has started."""


class BuildTime:
    """The time spent compiling one build, without any wait for a compiler."""

    def __init__(self) -> None:
        self._seconds = 0.0

    def of(self, compiling: Callable[[], int]) -> int:
        started = time.perf_counter()
        try:
            return compiling()
        finally:
            self._seconds += time.perf_counter() - started

    def claim_ms(self) -> float:
        """Of the launches that share the build, the first to ask gets it all."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds * 1000


class BuildFailure(Failure):
    """A build that failed or does not fit the device. It may have taken longer than any other."""

    spent: BuildTime


@dataclass(frozen=True)
class _Build:
    key: str
    """Triton's key for it, among a kernel's builds in memory."""
    specialization: Specialization
    in_process: Callable[[], Any]
    """Compiles it in this process, or loads it from Triton's cache."""


class Builder:
    """Builds the launches of one kernel. Those that differ only at run time share a build."""

    def __init__(
        self, workers: Callable[[], Workers] | None, limit: TimeLimit, isolated: bool
    ) -> None:
        """Without `workers`, threads compile. They start sooner, but share the GIL."""
        self._workers, self._limit, self._isolated = workers, limit, isolated
        self._threads: ThreadPoolExecutor | None = None
        self._builds: dict[str, Future[BuildTime]] = {}
        self._pool: Workers | None = None
        self._pickled_kernel: bytes | None = None

    def submit(self, call: Call, launch: Launch) -> Future[BuildTime]:
        """The future gives the time spent, or raises a `Failure`."""
        if not (build := _specialize(call, launch)):
            done: Future[BuildTime] = Future()
            done.set_result(BuildTime())
            return done
        if not self._threads:
            self._threads = ThreadPoolExecutor(compiler_count() + 1, "tunefork-compiler")
        if not self._builds:
            self._threads.submit(_build_launcher, call.kernel, build.specialization)
        if build.key not in self._builds or was_cancelled(self._builds[build.key]):
            max_shared, spent = max_shared_mem(call.device.index), BuildTime()
            task: Callable[[], int] = partial(_in_process, build)
            if not self._workers:
                task = partial(spent.of, task)
            # Loading is not timed, or a searcher would learn that such builds are quick.
            elif not _is_on_disk(call, build.specialization):
                self._pool, pickled = self._workers(), self._pickled(call, build)
                task = partial(self._in_worker, self._pool, pickled, build, spent)
            self._builds[build.key] = self._threads.submit(_checked, task, max_shared, spent)
        return self._builds[build.key]

    def close(self) -> None:
        """Cancel the builds that are waiting or running in workers. More may be submitted later."""
        if self._pool and not all(build.done() for build in self._builds.values()):
            self._pool.cancel.set()
        if self._threads:
            self._threads.shutdown(cancel_futures=True)
        if self._pool:
            self._pool.cancel.clear()
        self._threads = self._pool = None

    def _pickled(self, call: Call, build: _Build) -> tuple[bytes, bytes] | None:
        try:
            self._pickled_kernel = self._pickled_kernel or pickling.dumps(call.kernel)
            return self._pickled_kernel, pickling.dumps(build.specialization)
        except Exception:  # what cannot be sent is compiled in this process
            return None

    def _in_worker(
        self, pool: Workers, pickled: tuple[bytes, bytes] | None, build: _Build, spent: BuildTime
    ) -> int:
        here = partial(spent.of, partial(_in_process, build))
        if pickled is None:
            return here()
        try:
            with pool.compilers.borrow() as worker:
                task = partial(worker.call, self._limit, Compiler.compile, *pickled, triton_key())
                shared = worker.retry_in_fresh_worker(partial(spent.of, task))
        except DeviceError:  # no worker can start
            return here()
        except Failure as failure:
            # The kernel may rely on something that only this process has, such as a patched Triton.
            doubtful = UNREADABLE in failure.message or not self._isolated
            if failure.status != Status.COMPILE_ERROR or not doubtful:
                raise
            return here()
        return shared if self._isolated else here()


def builder_for(space_size: int, workers: Callable[[], Workers], isolated: bool) -> Builder:
    in_workers = isolated or space_size > _MOST_FOR_THREADS or WORKER_CACHE.has_compilers
    # In the caller's process, as with Triton, a slow build is waited for.
    limit = TimeLimit("compiling", None if isolated else 24 * 3600, floor=60)
    return Builder(workers if in_workers else None, limit, isolated)


def was_cancelled(build: Future[BuildTime]) -> bool:
    return build.cancelled() or (build.done() and isinstance(build.exception(), Cancelled))


def _specialize(call: Call, launch: Launch) -> _Build | None:
    """What Triton would compile for this launch; None if there is nothing to compile."""
    kernel, requests = call.kernel, []
    if not isinstance(kernel, JITFunction):
        return None
    # A copy that records what it is asked to compile leaves the binding of arguments to Triton.
    recorder = copy(kernel)
    recorder.pre_run_hooks = []
    recorder._do_compile = lambda *request: requests.append(request)
    try:
        call.run(launch, kernel=recorder, warmup=True)
    except Exception as error:
        raise Failure(Status.COMPILE_ERROR, error_text(error)) from error
    if not requests:
        return None
    key, signature, device, constants, options, attributes, _ = request = requests[0]
    target = kernel.device_caches[device][2]
    specialization = Specialization(signature, constants, attributes, options, target)
    return _Build(key, specialization, partial(kernel._do_compile, *request))


def _is_on_disk(call: Call, wanted: Specialization) -> bool:
    kernel = call.kernel
    backend = kernel.device_caches[call.device.index][3]
    variables = get_cache_invalidating_env_vars()
    key = get_cache_key(wanted.source(kernel), backend, wanted.options, variables)
    cache = get_cache_manager(hashlib.sha256(key.encode()).hexdigest())
    return bool(cache.get_group(f"{kernel.__name__[:150]}.json"))


def _in_process(build: _Build) -> int:
    try:
        built = build.in_process()
    except Exception as error:
        raise Failure(Status.COMPILE_ERROR, error_text(error)) from error
    return int(built.metadata.shared) if built else 0


def _checked(build: Callable[[], int], max_shared: int, spent: BuildTime) -> BuildTime:
    try:
        if (shared := build()) <= max_shared:
            return spent
        message = f"it needs {shared:,} bytes of shared memory, and the device has {max_shared:,}"
        failure = BuildFailure(Status.LAUNCH_ERROR, message)
    except Failure as error:
        failure = BuildFailure(error.status, error.message)
    failure.spent = spent
    raise failure


def _build_launcher(kernel: Any, wanted: Specialization) -> None:
    """Triton 3.6 compiles a C launcher for each signature. Do so during the first build."""
    with suppress(Exception):  # the launcher is compiled before it misses the build's metadata
        driver.active.launcher_cls(wanted.source(kernel), wanted.options)
