"""The worker processes. They stay for a while after a run, since kernels are tuned in a row."""

import atexit
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any

import psutil
from triton._C.libtriton import get_cache_invalidating_env_vars

from tunefork.tuner.errors import count_from_environment
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.workers.pool import CompilerPool, WorkerGroup
from tunefork.tuner.workers.process import Worker, WorkerSettings
from tunefork.tuner.workers.supervisor import ProcessSupervisor

IDLE_SECONDS = 20.0
_BYTES_PER_COMPILER = 500 << 20
_MAX_COMPILERS = 32


def compiler_count() -> int:
    """One for each core, in half the free memory."""
    in_memory = psutil.virtual_memory().available // 2 // _BYTES_PER_COMPILER
    fitting = max(1, min(_cores(), in_memory, _MAX_COMPILERS))
    return count_from_environment("TUNEFORK_COMPILERS") or fitting


@cache
def _cores() -> int:
    from joblib import cpu_count  # which respects affinity and cgroups

    return int(cpu_count())


class Workers(WorkerGroup):
    """The compilers, and the runner of isolated candidates. Each process starts on first use."""

    def __init__(self, device: Device) -> None:
        self.environment = _environment()
        self._supervisor = ProcessSupervisor()
        self.folder = self._supervisor.folder

        def settings(executor: str) -> WorkerSettings:
            return WorkerSettings(self._supervisor, device, partial(_create, executor), {})

        compiling = settings("tunefork.triton.compiler:Compiler")
        self.cancel = compiling.cancel
        """While it is set, builds are cancelled."""
        compilers = [Worker(f"compiler-{n}", compiling) for n in range(compiler_count())]
        self.compilers = CompilerPool(compilers, self.cancel)
        self.runner = Worker("runner", settings("tunefork.triton.isolation:RunnerExecutor"))
        self._starter = ThreadPoolExecutor(1, "tunefork-starter")
        self.runner_starting: Future[None] = Future()
        self.runner_calls: dict[str, bool] = {}
        """The calls that use the runner, by name, and whether it holds the arguments of each."""

    def add_runner_call(self, name: str) -> None:
        """The first starts the runner, in the background since it imports PyTorch."""
        if not self.runner_calls:
            self.runner_starting = self._starter.submit(self.runner.begin_task)
        self.runner_calls[name] = False

    def close(self) -> None:
        self.kill()
        self._starter.shutdown()
        super().close()
        self._supervisor.close()


class _WorkerCache:
    """Holds this process's workers between runs, and stops them once they have been idle."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start with no workers, as a forked child must."""
        self._lock = threading.RLock()
        self._workers: Workers | None = None
        self._timer: threading.Timer | None = None

    @contextmanager
    def acquire(self, device: Device) -> Iterator[Callable[[], Workers]]:
        """Gives a function that returns the workers. One run at a time holds them."""

        def get() -> Workers:
            if self._workers and self._workers.environment != _environment():
                self.stop()
            self._workers = self._workers or Workers(device)
            return self._workers

        with self._lock:
            if self._timer:
                self._timer.cancel()
            try:
                yield cache(get)
            finally:
                if self._workers:
                    self._timer = threading.Timer(IDLE_SECONDS, self._stop_if_unused)
                    self._timer.daemon = True
                    self._timer.start()

    @property
    def has_compilers(self) -> bool:
        return bool(self._workers and any(w.started for w in self._workers.compilers.workers))

    def stop(self) -> None:
        workers, self._workers = self._workers, None
        if workers:
            workers.close()

    def _stop_if_unused(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():
                self.stop()


WORKER_CACHE = _WorkerCache()
atexit.register(WORKER_CACHE.stop)
os.register_at_fork(after_in_child=WORKER_CACHE.reset)


def _create(executor: str) -> Any:
    return resolve_name(executor)()


def _environment() -> dict[str, str]:
    """The variables that workers inherit, and that change what Triton builds or where."""
    relevant = {k: v for k, v in os.environ.items() if k.startswith(("TRITON_", "TUNEFORK_"))}
    return relevant | dict(get_cache_invalidating_env_vars())
