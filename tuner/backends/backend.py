"""The interface between a tuning run and whatever produces its measurements."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tunefork.tuner.errors import DeviceError, TuningError
from tunefork.tuner.problem.verification import LIKELY_CAUSES
from tunefork.tuner.results.measurement import Measurement
from tunefork.tuner.results.result import Result
from tunefork.tuner.space.space import Space


class Backend(ABC):
    """Measures the configurations of one target, each given by its index in `space`."""

    name: str
    device: str
    """The device's name."""
    space: Space
    concurrency: int
    """How many configurations it can work on at once."""
    device_count: int
    """How many devices it keeps busy; 0 if measuring takes no real time."""
    can_rescore: bool
    """Whether a stored measurement's cost can be recomputed, from its time, for any objective."""
    metric_names: Sequence[str] | None = ()
    """The metrics that an objective may use; None if only a measurement can tell."""
    simulated_seconds = 0.0
    """Time that the measurements represent but did not take, as on a recording."""
    notes: Sequence[str] = ()
    """What happened during the run that the user should know, such as the loss of a device."""
    likely_causes: Mapping[str, str] = LIKELY_CAUSES
    """Advice for when every configuration is wrong, by the text that their messages share."""

    @abstractmethod
    def describe(self) -> Result:
        """A result without measurements: what is known before the run."""

    @property
    @abstractmethod
    def conditions(self) -> Mapping[str, str]:
        """The cache key of the whole run: the driver, the inputs and so on, by name."""

    @abstractmethod
    def fingerprint(self, index: int) -> str:
        """The cache key of one configuration under those conditions: a digest of its plan."""

    @abstractmethod
    def plans_digest(self, measurements: Iterable[Measurement]) -> str | None:
        """A digest of how these would be built and launched now; None if nothing is built."""

    def index(self, config: Mapping[str, Any]) -> int:
        """The index of a configuration that the user gave."""
        return self.space.index(config)

    def with_derived_metrics(self, measurement: Measurement) -> Measurement:
        """Add the metrics that are computed from the measured ones, also to a stored one."""
        return measurement

    @abstractmethod
    def submit(self, index: int, speculative: bool = False) -> None:
        """Start measuring a configuration, without waiting for it.

        A `speculative` result may be discarded, so its time must not cut other timings short.
        """

    @abstractmethod
    def collect(self, timeout: float | None) -> tuple[int, Measurement] | None:
        """The next measurement to finish, or None if `timeout` seconds pass first."""

    @abstractmethod
    def retime(self, indices: Sequence[int]) -> list[Measurement] | None:
        """Drop all submitted work, and measure these again so that they can be compared fairly.

        None if measuring again would add nothing.
        """

    @abstractmethod
    def validate(self, ranking: Sequence[Measurement]) -> Iterable[Measurement]:
        """A failure for each ranked configuration, until one passes `Final.validate_on`."""

    @abstractmethod
    def close(self) -> None: ...


@contextmanager
def errors_at(index: int) -> Iterator[None]:
    """Mark an error as this configuration's, so that the loop can discard it on speculation."""
    try:
        yield
    except TuningError as error:
        if not isinstance(error, DeviceError):
            error._index = index
        raise


class InProcessBackend(Backend):
    """A backend that measures one configuration at a time, in the caller's thread."""

    concurrency = 1
    can_rescore = False

    def __init__(self, name: str, device: str, space: Space) -> None:
        self.name, self.device, self.space = name, device, space
        self._submitted: deque[int] = deque()

    @abstractmethod
    def measure(self, index: int) -> Measurement: ...

    def plans_digest(self, measurements: Iterable[Measurement]) -> None:
        return None

    def submit(self, index: int, speculative: bool = False) -> None:
        self._submitted.append(index)

    def collect(self, timeout: float | None) -> tuple[int, Measurement] | None:
        if timeout == 0:  # nothing finishes in the background
            return None
        index = self._submitted.popleft()
        return index, self.measure(index)

    def retime(self, indices: Sequence[int]) -> None:
        return None

    def validate(self, ranking: Sequence[Measurement]) -> Iterable[Measurement]:
        return ()

    def close(self) -> None:
        self._submitted.clear()
