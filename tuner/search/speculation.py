"""Predicting a search's next proposals while a slow build holds back its results.

A searcher that is told its costs in proposal order proposes nothing new until the oldest arrives.
So a copy of it is told that the slow build failed, as slow builds often do, and idle compilers take
what the copy proposes. The real searcher is not affected, and neither is the sequence.
"""

import io
import pickle
import statistics
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tunefork.tuner.errors import TuningError
from tunefork.tuner.results.measurement import Measurement, Status
from tunefork.tuner.results.recording import Recording
from tunefork.tuner.search.ask_tell import AskTell
from tunefork.tuner.space.space import Space

_SLOW_FACTOR = 2.0
"""A measurement is slow after so many times the median wait for one."""
_MIN_SLOW_SECONDS = 0.5
_WAITS_KEPT = 31
_MAX_COPY_BYTES = 64 << 20
_COPYABLE_PACKAGES = {"tunefork", "numpy", "builtins", "collections", "functools"}
_ASSUMED = Measurement({}, Status.COMPILE_ERROR)


class Speculation:
    """Runs a copy of a search ahead of the real one."""

    def __init__(
        self,
        search: AskTell,
        measurement: Callable[[int], Measurement | None],
        running: Mapping[int, float],
    ) -> None:
        """`measurement` gives those that have finished; `running`, when the others started."""
        self._search, self._measurement, self._running = search, measurement, running
        self._copy: AskTell | None = None
        self._assumed: set[int] = set()
        self._waits: deque[float] = deque(maxlen=_WAITS_KEPT)
        self._possible = True

    def observe(self, index: int, measurement: Measurement, waited: float) -> None:
        """A measurement has finished, `waited` seconds after it was submitted."""
        if measurement.compile_ms:  # where nothing is built, the device is what is slow
            self._waits.append(waited)
        if index in self._assumed and measurement.ok:
            self._copy = None

    def due(self) -> float | None:
        """The time from which `predict` can go on, if no measurement finishes before."""
        if self._copy and len(self._copy.proposed) <= len(self._search.proposed):
            self._copy = None
        search = self._copy or self._search
        ended = not search.awaiting or len(search.proposed) == search.limit
        if ended or not self._possible or not self._waits:
            return None
        missing = [index for index in search.awaiting[0] if not self._measurement(index)]
        if any(index not in self._running for index in missing):
            return None
        slow = max(_SLOW_FACTOR * statistics.median(self._waits), _MIN_SLOW_SECONDS)
        return max((self._running[index] + slow for index in missing), default=0.0)

    def predict(self) -> list[int]:
        """Tell the copy its oldest ask, and return what it then proposes."""
        try:
            if self._copy is None:
                self._copy, self._assumed = _copy_of(self._search), set()
            proposals = self._copy.awaiting[0]
            self._assumed.update(i for i in proposals if not self._measurement(i))
            self._copy.tell(proposals, [self._measurement(i) or _ASSUMED for i in proposals])
            return [index for new in iter(self._copy.ask, None) for index in new]
        except (pickle.PicklingError, TypeError, AttributeError, TuningError):
            self._possible = False
            return []


def _copy_of(search: AskTell) -> AskTell:
    """Unlike `deepcopy`, pickling refuses a closure, which could still reach the original.

    Users' classes and other libraries' are refused too: their calls may have side effects.
    """
    shared: list[object] = []
    copied_bytes = 0

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            nonlocal copied_bytes
            if isinstance(value, Space | Recording):
                shared.append(value)
                return len(shared) - 1
            copied_bytes += value.nbytes if isinstance(value, np.ndarray) else 0
            module = getattr(value, "__module__", None) or type(value).__module__
            package = module.partition(".")[0]
            if package not in _COPYABLE_PACKAGES or copied_bytes > _MAX_COPY_BYTES:
                raise pickle.PicklingError
            return None

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: Any) -> object:
            return shared[position]

    Pickler(stream := io.BytesIO()).dump(search)
    stream.seek(0)
    copy: AskTell = Unpickler(stream).load()
    return copy
