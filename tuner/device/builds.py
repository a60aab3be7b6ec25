"""Building each program once, however many configurations share it."""

from collections.abc import Callable
from threading import Lock
from weakref import WeakValueDictionary

from tunefork.tuner.device.cache import BinaryCache
from tunefork.tuner.device.runtime import Binary
from tunefork.tuner.device.worker import Failure
from tunefork.tuner.digest import digest
from tunefork.tuner.headers import require_unedited
from tunefork.tuner.measurement import Status
from tunefork.tuner.plan import Program


class Builds:
    """For any number of threads. A binary outlasts the run, and a failure does not."""

    def __init__(self, cache: BinaryCache) -> None:
        self._cache = cache
        self._failures: dict[str, tuple[Status, str]] = {}
        self._turns: WeakValueDictionary[Program, Lock] = WeakValueDictionary()
        self._turns_lock = Lock()

    def binary(self, program: Program, build: Callable[[Program], Binary]) -> Binary:
        with self._turns_lock:
            # Whoever comes second for a program waits, and then finds how the first fared.
            turn = self._turns.setdefault(program, Lock())
        with turn:
            return self._cache.get(program) or self._build(program, build)

    def _build(self, program: Program, build: Callable[[Program], Binary]) -> Binary:
        if earlier := self._failures.get(key := digest(program)):
            raise Failure(*earlier)
        require_unedited(program)  # before it as well, for the sake of the driver's own cache
        try:
            binary = build(program)
        except Failure as failure:
            self._failures[key] = failure.status, failure.message
            raise
        finally:
            require_unedited(program)
        self._cache.put(program, binary)
        return binary
