"""The part that runs on a node: the same backend that measures on the caller's own device."""

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from tunefork.cluster.payloads import PlanPayload, RemoteJob
from tunefork.tuner.backends.multi_device import LocalDevice
from tunefork.tuner.errors import TuningError
from tunefork.tuner.measure.timing import MeasureSettings
from tunefork.tuner.measure.validation import validate
from tunefork.tuner.results.measurement import Measurement, Status
from tunefork.tuner.runtimes.device import Device

_GRACE_SECONDS = 2.0


class DeviceActor:
    """One device's actor. `collect` and `close` each have a thread of their own."""

    def __init__(self) -> None:
        self._resources = ExitStack()
        self._error: TuningError | None = None

    def open(
        self, job: RemoteJob, device: Device, settings: MeasureSettings, backends_on_host: int
    ) -> int:
        """Returns the backend's concurrency."""
        self._job = job
        self._resources.callback(job.close)
        self._backend = LocalDevice(device).open(job, settings, backends_on_host)
        self._resources.callback(self._backend.close)
        return self._backend.concurrency

    def submit(self, index: int, payload: PlanPayload, speculative: bool) -> TuningError | None:
        """The error is returned, since Ray would print each raised one that nobody fetches."""
        if not self._error:
            self._job.add(payload)
            try:
                self._backend.submit(index, speculative)
            except TuningError as error:
                # Such as the reference kernel's, on a node that is shutting down.
                time.sleep(_GRACE_SECONDS)
                self._error = error
        return self._error

    def collect(self) -> tuple[int, Measurement]:
        while not (finished := self._backend.collect(None)):
            pass
        self._job.remove(finished[1].config)
        _after_grace_period([finished[1]])
        return finished

    def retime(self, indices: Sequence[int], payloads: Iterable[PlanPayload]) -> list[Measurement]:
        for payload in payloads:
            self._job.add(payload)
        return _after_grace_period(self._backend.retime(indices))

    def close(self) -> None:
        self._resources.close()


def validate_one(
    device: Device,
    measurement: Measurement,
    further: Sequence[RemoteJob],
    settings: MeasureSettings,
) -> list[Measurement]:
    """The failure of this configuration on a further problem, if there is one."""
    with ExitStack() as stack:
        for job in further:
            stack.callback(job.close)
        return _after_grace_period(
            list(validate([measurement], [job.on(device) for job in further], settings))
        )


def _after_grace_period(measurements: list[Measurement]) -> list[Measurement]:
    """A node that shuts down may kill its workers first, so a crash counts only if it stays up."""
    if any(m.status in (Status.CRASH, Status.TIMEOUT) for m in measurements):
        time.sleep(_GRACE_SECONDS)
    return measurements
