"""One size's part of a workload's run, and the limit on how many are open at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tunefork.session import Session
from tunefork.tuner.search.loop import Loop
from tunefork.workload.reopening import ReopeningBackend

MAX_OPEN = 3
"""How many sizes may hold arrays. With more than one, the next size builds while one is timed."""


@dataclass(eq=False)
class SizeRun:
    """A size's session and backend, and the time spent on it."""

    position: int
    """In the workload's list of sizes."""
    session: Session
    backend: ReopeningBackend
    stays_open: bool
    """It bounds its memory itself, so it does not count towards `MAX_OPEN`."""
    is_recording: bool
    """It has no arrays to free. It still counts, so that a replay follows a device's schedule."""
    seconds: float = 0.0
    searching_seconds: float = 0.0

    @property
    def loop(self) -> Loop:
        return self.session.loop

    @property
    def room(self) -> int:
        """How many of its configurations have not been proposed."""
        return self.backend.space.size - len(self.loop.proposed)

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - started

    def release(self) -> None:
        """Free its arrays and abandon its unfinished measurements, unless it stays open."""
        self.loop.collect_finished()
        if self.stays_open or self.is_recording or not self.backend.is_open:
            return
        self.backend.plans_digest(self.loop.known().values())  # which an interrupted run needs
        self.backend.close()
        self.loop.abandon_running()
