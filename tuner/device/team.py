"""One search shared among identical devices, any of which may be lost on the way."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property

from tunefork.tuner.device.backend import JobBackend
from tunefork.tuner.device.job import Job
from tunefork.tuner.device.seat import Member, Seat
from tunefork.tuner.device.timing import Settings
from tunefork.tuner.errors import DeviceError
from tunefork.tuner.measurement import Measurement

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.002


class Team(JobBackend):
    """A backend that hands each configuration to the least busy of its members.

    What a lost member had in hand goes to the others, so no configuration is blamed for a loss.
    Construction starts nothing.
    """

    def __init__(self, job: Job, settings: Settings, seats: Sequence[Seat]) -> None:
        super().__init__(job, settings)
        self.losses: list[str] = []
        """A sentence on each device that was lost."""
        self._seats = list(seats)
        self._members: dict[Seat, Member] = {}
        self._holders: dict[int, Seat] = {}
        self._waiting: list[int] = []

    @cached_property
    def width(self) -> int:
        """Asking opens the members, which alone know what their machines can take."""
        return sum(self._widths.values())

    def submit(self, index: int) -> None:
        self._waiting.append(index)
        self._hand_out()

    def collect(self, timeout: float | None) -> tuple[int, Measurement] | None:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            self._hand_out()
            for seat in dict.fromkeys(self._holders.values()):
                with self._surviving(seat):
                    if finished := self._members[seat].collect(0):
                        del self._holders[finished[0]]
                        return finished
            if time.monotonic() >= deadline:
                return None
            time.sleep(_POLL_SECONDS)

    def time_finalists(self, indices: Sequence[int]) -> list[Measurement]:
        """On one device, since even identical ones differ a little. A loss starts it again."""
        self._holders.clear()
        self._waiting.clear()
        while True:
            first, *others = self._require_seats()
            self._dismiss(others)
            with self._surviving(first):
                return self._member(first).time_finalists(indices)

    def rejections(
        self, ranking: Sequence[Measurement], further: Sequence[Job]
    ) -> Iterator[Measurement]:
        """The leaders that fail on a further problem, down to the first that passes them all."""
        while further and ranking:
            seat = self._require_seats()[0]
            with self._surviving(seat):
                for rejected in seat.rejections(ranking, further, self.settings):
                    ranking = ranking[1:]
                    yield rejected
                return

    def close(self) -> None:
        self._dismiss(self._seats)

    @cached_property
    def _widths(self) -> dict[Seat, int]:
        # All are opened before any is asked, so that remote ones start side by side.
        members = {seat: self._member(seat) for seat in self._seats}
        widths = {}
        for seat, member in members.items():
            with self._surviving(seat):
                widths[seat] = member.width
        self._require_seats()
        return widths

    def _member(self, seat: Seat) -> Member:
        if seat not in self._members:
            sharing = sum(other.machine == seat.machine for other in self._seats)
            self._members[seat] = seat.open(self.job, self.settings, sharing)
        return self._members[seat]

    def _hand_out(self) -> None:
        while self._waiting:
            widths, load = self._widths, Counter(self._holders.values())
            seat = min(self._require_seats(), key=lambda s: load[s] / widths[s])
            index = self._waiting.pop(0)
            self._holders[index] = seat
            with self._surviving(seat):
                self._members[seat].submit(index)

    @contextmanager
    def _surviving(self, seat: Seat) -> Iterator[None]:
        try:
            yield
        except DeviceError as error:
            self.losses.append(f"Device {seat.device.index} of {seat.machine} was lost: {error}")
            logger.warning("%s", self.losses[-1])
            self._seats.remove(seat)
            self._waiting += [index for index, holder in self._holders.items() if holder is seat]
            self._holders = {i: holder for i, holder in self._holders.items() if holder is not seat}
            self._dismiss([seat])

    def _require_seats(self) -> list[Seat]:
        if not self._seats:
            raise DeviceError("\n".join([f"{self.name}: every device is lost", *self.losses]))
        return self._seats

    def _dismiss(self, seats: Sequence[Seat]) -> None:
        with ExitStack() as each_even_after_an_error:
            for seat in seats:
                if member := self._members.pop(seat, None):
                    each_even_after_an_error.callback(member.close)


def crowding(seats: Sequence[Seat]) -> list[str]:
    """A note, if the devices cannot time kernels without disturbing each other."""
    machines = [seat.machine for seat in seats if seat.device.kind == "cpu"]
    if len(machines) == len(set(machines)):
        return []
    return [
        "These CPU devices share their cores, so they disturb each other's timings during the "
        "search. The final is timed on one of them, with the others stopped."
    ]
