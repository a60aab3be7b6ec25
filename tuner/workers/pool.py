"""The workers of one run: several compilers and one runner."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil

from tunefork.tuner.errors import DeviceError, count_from_environment
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.registry import LANGUAGES
from tunefork.tuner.workers.process import Cancelled, Worker, WorkerSettings
from tunefork.tuner.workers.shared_arrays import LARGE_BYTES

_HOST_BYTES_PER_WORKER = 600 << 20
_DEVICE_BYTES_PER_CONTEXT = 600 << 20
_POLL_SECONDS = 0.05
_OPENING_AT_ONCE = 3
"""A GPU's driver interleaves the contexts that it is creating, so all would be late together."""


def compiles_at_launch(device: Device) -> bool:
    return device.kind == "cpu" and LANGUAGES[device.language].compiles_at_launch


def compilers_launch(device: Device, data_bytes: int) -> bool:
    """Whether each compiler makes the first launch too, for which it needs the arrays."""
    return compiles_at_launch(device) and data_bytes <= LARGE_BYTES


def _compilers_open_device(device: Device) -> bool:
    language = LANGUAGES.get(device.language)
    return bool(language and language.compiler_needs_context)


def compiler_count(device: Device, data_bytes: int) -> int:
    """As many as there are cores for, in half the free host memory and half the device's."""
    if chosen := count_from_environment("TUNEFORK_COMPILERS"):
        return chosen
    from joblib import cpu_count  # which respects affinity and cgroups, but is slow to import

    cores: int = cpu_count()
    host_bytes = psutil.virtual_memory().available // 2
    if device.kind == "cpu":
        worker_bytes = _HOST_BYTES_PER_WORKER + 3 * data_bytes * compilers_launch(
            device, data_bytes
        )
        return max(1, min(cores, host_bytes // worker_bytes))
    limits = [cores - 1, host_bytes // _HOST_BYTES_PER_WORKER]
    if _compilers_open_device(device):
        limits.append(device.global_memory // 2 // _DEVICE_BYTES_PER_CONTEXT)
    return max(1, min(limits))


class CompilerPool:
    """One worker is started for each build that waits, so a short run pays for a small pool.

    They start in the background, and a build goes to whichever is free first.
    """

    def __init__(self, workers: Sequence[Worker], cancel: threading.Event) -> None:
        self.workers = workers
        self._cancel = cancel
        self._changed = threading.Condition()
        self._unstarted = list(workers)
        self._idle: list[Worker] = []
        self._errors: list[Exception] = []
        self._starting = self._waiting = self._borrowed = 0
        self.retired = False
        self._starter = ThreadPoolExecutor(len(workers), "tunefork-starter")

    @contextmanager
    def borrow(self) -> Iterator[Worker]:
        worker = self._next_idle()
        try:
            yield worker
        finally:
            with self._changed:
                self._borrowed -= 1
                self._put_back(worker)

    def retire(self) -> None:
        """Lend no more workers, and stop them all once their tasks are done."""
        with self._changed:
            self.retired = True
            while self._borrowed or self._starting:
                for worker in self.workers:
                    worker.resume()
                self._changed.wait(_POLL_SECONDS)
            for worker in self.workers:
                worker.stop()

    def close(self) -> None:
        self._starter.shutdown()

    def _next_idle(self) -> Worker:
        with self._changed:
            self._waiting += 1
            try:
                while self.retired or not self._idle:
                    if self._cancel.is_set():
                        raise Cancelled
                    if self.retired:
                        raise DeviceError("the compilers have been stopped")
                    if len(self._errors) == len(self.workers):
                        raise self._errors[0]
                    if self._unstarted and self._starting < self._waiting:
                        self._starter.submit(self._start, self._unstarted.pop())
                        self._starting += 1
                    self._changed.wait(_POLL_SECONDS)
                self._borrowed += 1
                return self._idle.pop()
            finally:
                self._waiting -= 1

    def _start(self, worker: Worker) -> None:
        """A worker that cannot start, as on a device that is full, leaves the pool smaller."""
        try:
            worker.start()
        except Cancelled:
            self._put_back(worker)
        except Exception as error:
            self._errors.append(error)
        else:
            self._put_back(worker)
        finally:
            with self._changed:
                self._starting -= 1

    def _put_back(self, worker: Worker) -> None:
        with self._changed:
            (self._idle if worker.started else self._unstarted).append(worker)
            self._changed.notify()


class WorkerGroup:
    """A runner and compilers, which are stopped together."""

    runner: Worker
    compilers: CompilerPool
    cancel: threading.Event

    def kill(self) -> None:
        """Cancel all calls and kill every process, without waiting."""
        self.cancel.set()
        for worker in self.runner, *self.compilers.workers:
            worker.kill()

    def close(self) -> None:
        self.kill()
        self.compilers.close()
        for worker in self.runner, *self.compilers.workers:
            worker.stop()


class WorkerPool(WorkerGroup):
    """The compilers, and the one runner that verifies and times. Each starts on first use.

    If the device admits only one process, as in NVIDIA's EXCLUSIVE_PROCESS mode, the runner
    compiles too.
    """

    def __init__(self, settings: WorkerSettings, compilers: int, warm_up_compilers: bool) -> None:
        self.cancel = settings.cancel
        self.on_cpu = settings.device.kind == "cpu"
        self.runner = Worker("runner", settings)
        self._compilers_open_device = _compilers_open_device(settings.device)
        contend = self._compilers_open_device and not self.on_cpu
        opening = threading.Semaphore(_OPENING_AT_ONCE) if contend else None
        workers = [
            Worker("compiler", settings, warm_up_compilers, opening) for _ in range(compilers)
        ]
        self.compilers = CompilerPool(workers, self.cancel)
        self.runner_lock = threading.RLock()
        """Held by the thread that uses the runner."""
        self.runner.free_device = self._retire_compilers

    @contextmanager
    def compiler(self) -> Iterator[Worker]:
        """A free compiler or, if none can open the device, the runner."""
        with ExitStack() as stack:
            try:
                worker = stack.enter_context(self.compilers.borrow())
            except DeviceError:
                if not self._compilers_open_device:
                    raise
                stack.enter_context(self.runner_lock)
                worker = self.runner
            yield worker

    @contextmanager
    def compilers_paused(self) -> Iterator[None]:
        """Suspend the compilers while timing, if they run on the cores being timed."""
        paused = self.compilers.workers if self.on_cpu else []
        try:
            for compiler in paused:
                compiler.pause()
            yield
        finally:
            for compiler in paused:
                compiler.resume()

    def _retire_compilers(self) -> bool:
        if not self._compilers_open_device or self.compilers.retired:
            return False
        self.compilers.retire()
        return True
