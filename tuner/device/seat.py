"""A device that a run may use, on this machine or on another."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Protocol

from tunefork.tuner.device.backend import DeviceBackend
from tunefork.tuner.device.description import Device
from tunefork.tuner.device.job import Job
from tunefork.tuner.device.timing import Settings
from tunefork.tuner.device.validation import rejections
from tunefork.tuner.measurement import Measurement


class Member(Protocol):
    """What a team needs of one device's backend. A `DeviceError` means that it is lost."""

    @property
    def width(self) -> int: ...

    def submit(self, index: int) -> None: ...

    def collect(self, timeout: float | None) -> tuple[int, Measurement] | None: ...

    def time_finalists(self, indices: Sequence[int]) -> list[Measurement]: ...

    def close(self) -> None: ...


class Seat(Protocol):
    """Takes jobs that were made for its device, or for an identical one."""

    @property
    def device(self) -> Device: ...

    @property
    def machine(self) -> str:
        """Seats on one machine share its cores."""

    def open(self, job: Job, settings: Settings, sharing: int) -> Member: ...

    def rejections(
        self, ranking: Sequence[Measurement], further: Sequence[Job], settings: Settings
    ) -> Iterable[Measurement]:
        """The leaders that fail on a further problem, down to the first that passes them all."""


@dataclass(frozen=True)
class LocalSeat:
    device: Device
    machine = "this machine"

    def open(self, job: Job, settings: Settings, sharing: int) -> DeviceBackend:
        return DeviceBackend(moved(job, self.device), settings, sharing)

    def rejections(
        self, ranking: Sequence[Measurement], further: Sequence[Job], settings: Settings
    ) -> Iterable[Measurement]:
        return rejections(ranking, [moved(job, self.device) for job in further], settings)


def moved(job: Job, device: Device) -> Job:
    """The job on an identical device, without narrowing its space or calling its reference anew."""
    twin = copy(job)
    twin.device, twin.expected = device, job.expected
    twin.reference = job.reference and moved(job.reference, device)
    return twin


def by_kind(seats: Iterable[Seat]) -> dict[str, list[Seat]]:
    """The seats whose timings can be compared, each group under a label that tells it apart."""
    groups: dict[tuple[str, str], list[Seat]] = defaultdict(list)
    for seat in seats:
        device = seat.device
        # Processors of one name come with any number of cores.
        particulars = f"{device.platform} {device.driver}, {device.compute_units} compute units"
        groups[device.name, particulars].append(seat)
    namesakes = Counter(name for name, _ in groups)
    return {
        name if namesakes[name] == 1 else f"{name} ({particulars})": group
        for (name, particulars), group in groups.items()
    }
