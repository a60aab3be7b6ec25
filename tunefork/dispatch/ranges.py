"""The ranges of sizes to probe. `make` may allocate arrays, so they must not reach too far."""

import math
import time
import tracemalloc
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from tunefork.dispatch.fitting import tightest
from tunefork.dispatch.lookup import holds
from tunefork.dispatch.table import LARGEST, Condition, Region, Size
from tunefork.dispatch.targets import SizedTarget
from tunefork.tuner.errors import InputError
from tunefork.tuner.workload import Workload

_LONGEST_SIDE = 1 << 40
_MAX_BYTES = 1 << 30
_MAX_SECONDS = 0.25
"""Above twice the time that `make` takes at the smallest tuned size."""
_MAX_POWERS = 256
_NEGLIGIBLE_BYTES = 1 << 20
_POSSIBLE_EXPONENTS = range(12, 64)
_EXPONENTIAL_GROWTH = 1.4


class _Cost(NamedTuple):
    """Of one call of `make`."""

    peak_bytes: int
    seconds: float


class ProbeRanges:
    """`tuned` has the smallest size first, and `whole` the integers among the `free` dimensions.

    Attributes:
        regions: The widest first, from zero to beyond the tuned sizes; the last, only between
            them. Each has a condition for each free dimension, and then perhaps one on the volume.
        expected: The range in which a table should serve every valid size. The wider ones often
            end where `make` refuses sizes for lack of memory, which follows no known form.
        is_limited: Whether the widest ends where `make` takes too much memory or time.
    """

    def __init__(
        self, workload: Workload, tuned: Sequence[Size], free: Sequence[str], whole: Sequence[str]
    ) -> None:
        self._workload, self._tuned, self._free, self._whole = workload, tuned, free, whole
        self._first = self._cost(tuned[0]) or _Cost(0, 0)
        self._allocates = self.is_limited = False
        extremes = [max(tuned, key=lambda size: int(size[name])) for name in whole]
        extremes.append(max(tuned, key=lambda size: volume(size, whole)))
        factor = self._largest_factor(extremes, whole)
        past_refusal = self._past_refusal(extremes, factor)
        thin, cubes = self._other_shapes()

        def up_to(times: int, *further: Size) -> Region:
            scaled = (_scaled(size, times, whole) for size in extremes)
            return self._covering([tuned[0] | dict.fromkeys(whole, 0), *scaled, *further])

        self.expected = up_to(factor // 4)
        regions = [
            up_to(factor, *past_refusal, *thin, *cubes),
            up_to(factor, *past_refusal) if self._allocates else up_to(factor),
            up_to(factor // 4, *cubes),
            self.expected,
            up_to(math.isqrt(factor // 4)),
            up_to(1),
            self._covering([]),
        ]
        self.regions = [each for at, each in enumerate(regions) if each not in regions[:at]]

    def powers_of_two(self) -> list[Size]:
        """The sizes nearest to the tuned ones whose sides are tuned values or powers of two."""
        seen = {tuple(size.values()): size for size in self._tuned}
        queue = list(seen.values())
        for size in queue:
            for name, up in product(self._whole, (True, False)):
                side = max(2, int(size[name]))
                power = 1 << (side.bit_length() if up else (side - 1).bit_length() - 1)
                key = tuple((near := size | {name: power}).values())
                if key not in seen and len(seen) < _MAX_POWERS and holds(self.expected, near):
                    queue.append(seen.setdefault(key, near))
        return queue

    def _past_refusal(self, extremes: Sequence[Size], factor: int) -> list[Size]:
        """If `make` limits some dimensions, such as a head size, the others go on growing."""
        if self.is_limited or len(self._whole) < 2:
            return []
        reached = [_scaled(size, factor, self._whole) for size in extremes]
        longest = {name: max(int(size[name]) for size in reached) for name in self._whole}
        names = [name for name, n in longest.items() if self._cost(self._tuned[0] | {name: n})]
        if len(names) in (0, len(self._whole)):
            return []
        factor = self._largest_factor(extremes, names)
        return [_scaled(size, factor, names) for size in extremes]

    def _other_shapes(self) -> tuple[list[Size], list[Size]]:
        """Sizes with one long side, and one with equal sides, as far as they are safe to probe.

        With three dimensions, a limit on the volume does not limit the memory: an N×N×1 matrix
        product takes far more than a cube of the same volume.
        """
        first, whole = self._tuned[0], self._whole
        if len(whole) < 2 or (len(whole) > 2 and self._allocates):
            return [], []
        thin = [_scaled(first, self._largest_factor([first], [name]), [name]) for name in whole]
        if self._allocates:
            return (thin if len(whole) == 2 else []), []
        cube = first | dict.fromkeys(whole, max(int(first[name]) for name in whole))
        return thin, [_scaled(cube, self._largest_factor([cube], whole) // 2, whole)]

    def _covering(self, further: Sequence[Size]) -> Region:
        sizes, whole = [*self._tuned, *further], self._whole
        conditions = [tightest([name], sizes) | {"multiple": 0} for name in self._free]
        # Sizes such as 1×N and N×1 do not show that N×N fits in memory.
        most = max(volume(size, whole) for size in sizes)
        if volume({side["term"][0]: side["most"] for side in conditions}, whole) > most:
            conditions.append(Condition(term=list(whole), multiple=0, least=-most, most=most))
        fixed = {name: value for name, value in sizes[0].items() if name not in self._free}
        return Region(fixed=fixed, conditions=conditions, launches=[])

    def _largest_factor(self, sizes: Sequence[Size], names: Sequence[str]) -> int:
        """Double these dimensions for as long as `make` accepts the sizes, and stays cheap."""
        distinct, factor = {tuple(size.values()): size for size in sizes}.values(), 1
        while True:
            now, then = ([_scaled(s, f, names) for s in distinct] for f in (factor, 2 * factor))
            if now == then or any(volume(size, self._whole) > LARGEST for size in then):
                return factor
            for size in now:
                if not (cost := self._cost(size)):
                    return factor
                self._allocates |= cost.peak_bytes > self._first.peak_bytes + _NEGLIGIBLE_BYTES
                if not self._can_double(size, names, cost):
                    self._allocates = self.is_limited = True
                    return factor
            factor *= 2

    def _can_double(self, size: Size, names: Sequence[str], cost: _Cost) -> bool:
        growth = 2 ** min(3, len(names))
        if cost.peak_bytes * growth > _MAX_BYTES:
            return False
        allowed = 2 * self._first.seconds + _MAX_SECONDS
        # Timed again, since a pause for garbage collection must not end the range.
        if cost.seconds > allowed and (self._cost(size) or cost).seconds > allowed:
            return False
        # A dimension may be a logarithm, as in an FFT of 2**n points.
        small = [name for name in names if size[name] in _POSSIBLE_EXPONENTS]
        following = (self._cost(size | {name: int(size[name]) + 1}) for name in small)
        limit = _EXPONENTIAL_GROWTH * max(cost.peak_bytes, 1 << 15)
        return all(each.peak_bytes < limit for each in following if each)

    def _cost(self, size: Size) -> _Cost | None:
        """None if `make` refuses the size."""
        was_tracing, started = tracemalloc.is_tracing(), time.thread_time()
        tracemalloc.start()
        try:
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            SizedTarget(self._workload, size, "")
            return _Cost(tracemalloc.get_traced_memory()[1] - before, time.thread_time() - started)
        except InputError:
            return None
        finally:
            if not was_tracing:
                tracemalloc.stop()


def volume(size: Mapping[str, Any], whole: Sequence[str]) -> int:
    return math.prod(max(1, abs(int(size[name]))) for name in whole)


def _scaled(size: Size, factor: int, names: Sequence[str]) -> Size:
    """No side shrinks, so a factor of 0 changes nothing."""
    sides = {name: int(size[name]) for name in names}
    return size | {name: max(n, min(n * factor, _LONGEST_SIDE)) for name, n in sides.items()}
