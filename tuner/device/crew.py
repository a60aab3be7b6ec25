"""The workers of one run: several compilers, and one runner."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from queue import LifoQueue

import psutil

from tunefork.tuner.device.data import BufferData
from tunefork.tuner.device.discovery import Device
from tunefork.tuner.device.worker import Assignment, Worker
from tunefork.tuner.device.workshop import Workshop
from tunefork.tuner.errors import InputError

_HOST_BYTES_A_WORKER = 600 << 20
_DEVICE_BYTES_A_CONTEXT = 600 << 20


def compiler_count(device: Device, data_bytes: int) -> int:
    """As many as there are cores for, in half the free host memory and half the device's."""
    if chosen := os.environ.get("TUNEFORK_COMPILERS", "").strip():
        if not chosen.isdecimal() or int(chosen) < 1:
            raise InputError(f"TUNEFORK_COMPILERS must be a whole number above 0, not {chosen!r}")
        return int(chosen)
    from joblib import cpu_count  # which heeds affinity and cgroups, but is slow to import

    cores: int = cpu_count()
    host_room = psutil.virtual_memory().available // 2
    if device.kind == "cpu":
        return max(1, min(cores, host_room // (_HOST_BYTES_A_WORKER + 3 * data_bytes)))
    by_device = device.global_memory // 2 // _DEVICE_BYTES_A_CONTEXT
    return max(1, min(cores - 1, host_room // _HOST_BYTES_A_WORKER, by_device))


class Crew:
    """No process starts before it has work, so a short run pays for a small pool."""

    def __init__(
        self,
        workshop: Workshop,
        device: Device,
        runtime: str,
        data: Sequence[BufferData],
        compilers: int,
        timeout: float | None,
    ) -> None:
        self.cancel = threading.Event()
        """While it is set, busy workers are killed and their jobs raise `Cancelled`."""
        self.on_host = device.kind == "cpu"
        assignment = Assignment(workshop, device, runtime, self.cancel)
        self.runner = Worker("runner", assignment, data, prime_compiler=False)
        tight = timeout is not None  # the default limits have room for a compiler to start
        self._compilers = [
            Worker(
                f"compiler-{number}", assignment, data if self.on_host else [], prime_compiler=tight
            )
            for number in range(compilers)
        ]
        # Last in, first out, so that a running process is preferred to a new one.
        self._idle: LifoQueue[Worker] = LifoQueue()
        for compiler in self._compilers:
            self._idle.put(compiler)

    @contextmanager
    def compiler(self) -> Iterator[Worker]:
        worker = self._idle.get()
        try:
            yield worker
        finally:
            self._idle.put(worker)

    @contextmanager
    def quiet(self) -> Iterator[None]:
        """Freeze the compilers while timing, if they run on the cores being timed."""
        frozen = self._compilers if self.on_host else []
        try:
            for compiler in frozen:
                compiler.pause(True)
            yield
        finally:
            for compiler in frozen:
                compiler.pause(False)

    def kill(self) -> None:
        self.cancel.set()
        for worker in self.runner, *self._compilers:
            worker.kill()

    def stop(self) -> None:
        for worker in self.runner, *self._compilers:
            worker.stop()
