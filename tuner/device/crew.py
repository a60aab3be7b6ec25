"""The workers of one run: several compilers, and one runner."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tunefork.tuner.device.data import BufferData
from tunefork.tuner.device.pool import Pool
from tunefork.tuner.device.worker import Assignment, Worker


class Crew:
    """No process starts before it has work."""

    def __init__(
        self,
        assignment: Assignment,
        data: Sequence[BufferData],
        compilers: int,
        timeout: float | None,
    ) -> None:
        self.cancel = assignment.cancel
        self.on_host = assignment.device.kind == "cpu"
        self.runner = Worker("runner", assignment, data, prime_compiler=False)
        tight = timeout is not None  # the default limits have room for a compiler to start
        rehearsal_data = data if self.on_host else []
        workers = [
            Worker(f"compiler-{number}", assignment, rehearsal_data, prime_compiler=tight)
            for number in range(compilers)
        ]
        self.compilers = Pool(workers, self.cancel)

    @contextmanager
    def quiet(self) -> Iterator[None]:
        """Freeze the compilers while timing, if they run on the cores being timed."""
        frozen = self.compilers.workers if self.on_host else []
        try:
            for compiler in frozen:
                compiler.pause(True)
            yield
        finally:
            for compiler in frozen:
                compiler.pause(False)

    def kill(self) -> None:
        self.cancel.set()
        for worker in self.runner, *self.compilers.workers:
            worker.kill()

    def stop(self) -> None:
        self.compilers.close()
        for worker in self.runner, *self.compilers.workers:
            worker.stop()
