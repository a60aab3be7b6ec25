"""A backend that can free its target's arrays, and make the target again when it is needed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tunefork.targets import Placement
from tunefork.tuner.backends.backend import Backend
from tunefork.tuner.errors import InputError
from tunefork.tuner.results.measurement import Measurement
from tunefork.tuner.results.result import ConfigKey, Result, config_key


class ReopeningBackend(Backend):
    """Passes each call on to the backend that `open_` returns, and opens another after `close`.

    While it is closed, it can still answer all that a result of the measurements so far needs.
    """

    def __init__(self, open_: Callable[[], tuple[Placement, Backend]]) -> None:
        self._open = open_
        self._opened: tuple[Placement, Backend] | None = open_()
        first = self._opened[1]
        self.name, self.device, self.space = first.name, first.device, first.space
        self.concurrency, self.device_count = first.concurrency, first.device_count
        self.can_rescore, self.metric_names = first.can_rescore, first.metric_names
        self.likely_causes = first.likely_causes
        self._first_conditions = dict(first.conditions)
        self._earlier_notes: list[str] = []
        self._plans: tuple[set[ConfigKey], str | None] | None = None

    @property
    def is_open(self) -> bool:
        return self._opened is not None

    @property
    def placement(self) -> Placement:
        return self._reopened()[0]

    @property
    def simulated_seconds(self) -> float:  # type: ignore[override]
        return self._opened[1].simulated_seconds if self._opened else 0.0

    @property
    def notes(self) -> Sequence[str]:  # type: ignore[override]
        current = self._opened[1].notes if self._opened else ()
        return list(dict.fromkeys([*self._earlier_notes, *current]))

    @property
    def conditions(self) -> Mapping[str, str]:
        return self._opened[1].conditions if self._opened else self._first_conditions

    def describe(self) -> Result:
        return self._backend.describe()

    def fingerprint(self, index: int) -> str:
        return self._backend.fingerprint(index)

    def plans_digest(self, measurements: Iterable[Measurement]) -> str | None:
        measurements = list(measurements)
        keys = {config_key(m.config) for m in measurements}
        if not self._plans or self._plans[0] != keys:
            self._plans = keys, self._backend.plans_digest(measurements)
        return self._plans[1]

    def index(self, config: Mapping[str, Any]) -> int:
        return self._backend.index(config)

    def with_derived_metrics(self, measurement: Measurement) -> Measurement:
        return self._backend.with_derived_metrics(measurement)

    def submit(self, index: int, speculative: bool = False) -> None:
        self._backend.submit(index, speculative)

    def collect(self, timeout: float | None) -> tuple[int, Measurement] | None:
        if timeout == 0 and not self._opened:  # as after Ctrl-C in `make`
            return None
        return self._backend.collect(timeout)

    def retime(self, indices: Sequence[int]) -> list[Measurement] | None:
        return self._backend.retime(indices)

    def validate(self, ranking: Sequence[Measurement]) -> Iterable[Measurement]:
        return self._backend.validate(ranking)

    def close(self) -> None:
        if self._opened:
            self._earlier_notes = list(self.notes)
            (_, backend), self._opened = self._opened, None
            backend.close()

    @property
    def _backend(self) -> Backend:
        return self._reopened()[1]

    def _reopened(self) -> tuple[Placement, Backend]:
        if self._opened is None:
            placement, backend = self._open()
            old, new = self.space, backend.space
            ends = (0, old.size // 2, old.size - 1)
            same = new.parameters == old.parameters and new.size == old.size
            if not (same and all(new[index] == old[index] for index in ends)):
                backend.close()
                raise InputError(f"{self.name}: make returned another space than the first time")
            self._opened = placement, backend
        return self._opened
