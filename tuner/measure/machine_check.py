"""Deciding whether a failure is the configuration's, or a fault of the machine."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tunefork.tuner.errors import DeviceError
from tunefork.tuner.resource_errors import system_errors
from tunefork.tuner.results.measurement import Status
from tunefork.tuner.workers.process import Failure, TimeLimit, Worker, WorkerSettings

_PROBE_SECONDS = 120
_ABOUT_THE_KERNEL = re.compile(
    r":\d+:\d+: |\(\d+\): |^ptxas error|\bINVALID_|_INVALID_VALUE|needs [\d,]+ bytes", re.MULTILINE
)
"""A diagnostic with a place in the source, or a launch that is over a limit."""


class MachineCheck:
    """A failure stands only if the machine lacks nothing, and a probe kernel works afterwards.

    So that a space full of invalid configurations stays quick, an error that is plainly about the
    kernel needs no probe, once the device has been seen to work.
    """

    def __init__(self, settings: WorkerSettings, probe: Callable[..., None] | None) -> None:
        self._settings, self._probe = settings, probe
        self.device_has_worked = False

    @contextmanager
    def watching(self, worker: Worker, launch: bool = True) -> Iterator[None]:
        """Replace a `Failure` by a `DeviceError` if it does not stand."""
        with system_errors():
            try:
                yield
            except Failure as failure:
                self.confirm(failure, worker, launch)
                raise

    def confirm(self, failure: Failure, worker: Worker, launch: bool = True) -> None:
        """Without `launch`, the probe is only compiled."""
        if failure.status == Status.WRONG_RESULT:
            return
        machine, name = self._settings.machine, self._settings.device.name
        if cause := machine.shortage(failure.message):
            raise DeviceError(f"cannot measure on {name}: {cause}\n{failure.message}") from None
        plain = failure.status != Status.CRASH and _ABOUT_THE_KERNEL.search(failure.message)
        if self._probe is None or (plain and self.device_has_worked):
            return
        worker.start()
        try:
            worker.call(TimeLimit("the probe", fixed=_PROBE_SECONDS), self._probe, launch)
        except Failure as error:
            raise DeviceError(
                f"{name} cannot build and run even a trivial kernel: "
                f"{machine.diagnose(error.message)}\n{error.message}"
            ) from None
        self.device_has_worked = True
