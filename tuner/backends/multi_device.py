"""One search shared among identical devices, any of which may be lost during it."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from tunefork.tuner.backends.backend import Backend
from tunefork.tuner.backends.device import DeviceBackend, JobBackend
from tunefork.tuner.errors import DeviceError, TuningError
from tunefork.tuner.measure.job import Job
from tunefork.tuner.measure.shared_workers import SharedWorkers
from tunefork.tuner.measure.timing import MeasureSettings
from tunefork.tuner.results.measurement import Measurement
from tunefork.tuner.results.result import Result
from tunefork.tuner.runtimes.device import Device

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.002


class DeviceHandle(Protocol):
    """A device on this machine or on another, on which a backend can be opened."""

    @property
    def device(self) -> Device: ...

    @property
    def machine(self) -> str:
        """Devices on one machine share its cores."""

    def open(self, job: Job, settings: MeasureSettings, backends_on_host: int) -> Backend:
        """`job` may be for an identical device. A lost device raises a `DeviceError`."""


@dataclass(frozen=True)
class LocalDevice:
    device: Device
    shared: SharedWorkers | None = None
    machine = "this machine"

    def open(self, job: Job, settings: MeasureSettings, backends_on_host: int) -> DeviceBackend:
        return DeviceBackend(job.on(self.device), settings, backends_on_host, self.shared)


def group_identical(handles: Iterable[DeviceHandle]) -> dict[str, list[DeviceHandle]]:
    """The devices whose timings can be compared, each group under a unique label."""
    groups: dict[tuple[str, str], list[DeviceHandle]] = defaultdict(list)
    for handle in handles:
        device = handle.device
        # Processors of one name come with any number of cores.
        details = f"{device.platform} {device.driver}, {device.compute_units} compute units"
        groups[device.name, details].append(handle)
    groups_by_name = Counter(name for name, _ in groups)
    return {
        name if groups_by_name[name] == 1 else f"{name} ({details})": group
        for (name, details), group in groups.items()
    }


def backend_on(handles: Sequence[DeviceHandle], job: Job, settings: MeasureSettings) -> Backend:
    """A single local device is used directly, which avoids polling."""
    match handles:
        case [LocalDevice(job.device, shared)]:
            return DeviceBackend(job, settings, shared=shared)
    return MultiDeviceBackend(job, settings, handles)


class MultiDeviceBackend(JobBackend):
    """Submits each configuration to the least busy device. Construction starts nothing.

    The work of a lost device goes to the others, so no configuration is recorded as failed for it.
    """

    def __init__(
        self, job: Job, settings: MeasureSettings, handles: Sequence[DeviceHandle]
    ) -> None:
        super().__init__(job, settings)
        self.device_count = len(handles)
        self._handles = list(handles)
        self._backends: dict[DeviceHandle, Backend] = {}
        self._assigned: dict[int, DeviceHandle] = {}
        self._unassigned: list[int] = []
        self._speculative: dict[int, bool] = {}

    @cached_property
    def concurrency(self) -> int:  # type: ignore[override]
        """Opens the backends, since only they know the resources of their machines."""
        return sum(self._concurrencies.values())

    def describe(self) -> Result:
        result = super().describe()
        notes = list(result.notes)
        cpu_machines = [handle.machine for handle in self._handles if handle.device.kind == "cpu"]
        if len(cpu_machines) > len(set(cpu_machines)):
            notes.append(
                "These CPU devices share their cores, so they disturb each other's timings during "
                "the search. The finalists are re-timed on one of them, with the others stopped."
            )
        details = {**result.details, "devices": self.device_count}
        return replace(result, details=details, notes=notes)

    def submit(self, index: int, speculative: bool = False) -> None:
        self._speculative[index] = speculative
        self._unassigned.append(index)
        self._assign()

    def collect(self, timeout: float | None) -> tuple[int, Measurement] | None:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            self._assign()
            for handle in dict.fromkeys(self._assigned.values()):
                with self._drop_if_lost(handle):
                    if finished := self._backends[handle].collect(0):
                        del self._assigned[finished[0]]
                        return finished
            if time.monotonic() >= deadline:
                return None
            time.sleep(_POLL_SECONDS)

    def retime(self, indices: Sequence[int]) -> list[Measurement] | None:
        """On one device, since even identical ones differ a little. A loss starts it again."""
        self._assigned.clear()
        self._unassigned.clear()
        while True:
            first, *others = self._remaining()
            self._close(others)
            with self._drop_if_lost(first):
                return self._backend(first).retime(indices)

    def validate(self, ranking: Sequence[Measurement]) -> Iterator[Measurement]:
        while self.job.validation_jobs and ranking:
            with self._drop_if_lost(handle := self._remaining()[0]):
                for failure in self._backend(handle).validate(ranking):
                    ranking = ranking[1:]
                    yield failure
                return

    def close(self) -> None:
        self._close(self._handles)

    @cached_property
    def _concurrencies(self) -> dict[DeviceHandle, int]:
        # All are opened before any is queried, so that remote ones start in parallel.
        backends = {handle: self._backend(handle) for handle in self._handles}
        concurrencies = {}
        for handle, backend in backends.items():
            with self._drop_if_lost(handle):
                concurrencies[handle] = backend.concurrency
        self._remaining()
        return concurrencies

    def _backend(self, handle: DeviceHandle) -> Backend:
        if handle not in self._backends:
            backends_on_host = sum(other.machine == handle.machine for other in self._handles)
            self._backends[handle] = handle.open(self.job, self.settings, backends_on_host)
        return self._backends[handle]

    def _assign(self) -> None:
        while self._unassigned:
            concurrencies, load = self._concurrencies, Counter(self._assigned.values())
            handle = min(self._remaining(), key=lambda each: load[each] / concurrencies[each])
            index = self._unassigned.pop(0)
            self._assigned[index] = handle
            with self._drop_if_lost(handle):
                self._backends[handle].submit(index, self._speculative[index])

    @contextmanager
    def _drop_if_lost(self, handle: DeviceHandle) -> Iterator[None]:
        try:
            yield
        except DeviceError as error:
            note = f"Device {handle.device.index} of {handle.machine} was lost: {error}"
            logger.warning("%s", note)
            self.notes = [*self.notes, note]
            self._handles.remove(handle)
            self._unassigned += [i for i, owner in self._assigned.items() if owner is handle]
            self._assigned = {
                i: owner for i, owner in self._assigned.items() if owner is not handle
            }
            self._close([handle])
        except TuningError as error:
            if error._index is not None:  # the run may go on without that configuration
                self._assigned.pop(error._index, None)
            raise

    def _remaining(self) -> list[DeviceHandle]:
        if not self._handles:
            raise DeviceError("\n".join([f"{self.name}: every device is lost", *self.notes]))
        return self._handles

    def _close(self, handles: Sequence[DeviceHandle]) -> None:
        with ExitStack() as stack:  # which closes the rest even if one raises
            for handle in handles:
                if backend := self._backends.pop(handle, None):
                    stack.callback(backend.close)
