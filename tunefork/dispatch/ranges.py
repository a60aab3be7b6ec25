"""The ranges of sizes to probe. `make` may allocate arrays, so they must not reach too far."""

import math
import time
import tracemalloc
from collections.abc import Mapping, Sequence
from typing import Any

from tunefork.dispatch.fitting import tightest
from tunefork.dispatch.table import LARGEST, Condition, Region, Size
from tunefork.dispatch.targets import SizedTarget
from tunefork.tuner.errors import InputError
from tunefork.tuner.workload import Workload

_LONGEST_SIDE = (1 << 31) - 1
_CHEAP_BYTES = 8 << 20
_CHEAP_SECONDS = 1.0
_POSSIBLE_EXPONENTS = range(12, 64)
_EXPONENTIAL_GROWTH = 1.4


def ranges_to_probe(
    workload: Workload, tuned: Sequence[Size], free: Sequence[str], whole: Sequence[str]
) -> list[Region]:
    """The widest first, from zero to beyond the tuned sizes; the last, only between them.

    Each has a condition for each of the `free` dimensions, and then perhaps one on the volume.
    """
    fixed = {name: value for name, value in tuned[0].items() if name not in free}
    extremes = [max(tuned, key=lambda size: int(size[name])) for name in whole]
    extremes.append(max(tuned, key=lambda size: volume(size, whole)))
    ranges, widest = [], _cheap_factor(workload, extremes, whole)
    # At the widest, `make` may be refusing sizes for lack of memory, which follows no known form.
    for factor in widest, max(1, widest // 4), 1, 0:
        sizes = [*tuned, *(_scaled(size, factor, whole) for size in extremes)]
        sizes += [tuned[0] | dict.fromkeys(whole, 0)] if factor else []
        conditions = [tightest([name], sizes) | {"multiple": 0} for name in free]
        # Sizes such as 1×N and N×1 do not show that N×N fits in memory.
        most = max(volume(size, whole) for size in sizes)
        if volume({side["term"][0]: side["most"] for side in conditions}, whole) > most:
            conditions.append(Condition(term=list(whole), multiple=0, least=-most, most=most))
        if (region := Region(fixed=fixed, conditions=conditions, launches=[])) not in ranges:
            ranges.append(region)
    return ranges


def volume(size: Mapping[str, Any], whole: Sequence[str]) -> int:
    return math.prod(max(1, abs(int(size[name]))) for name in whole)


def _cheap_factor(workload: Workload, sizes: Sequence[Size], whole: Sequence[str]) -> int:
    """Double the sizes for as long as `make` takes little memory and time at each."""
    distinct, factor = {tuple(size.values()): size for size in sizes}.values(), 1
    while True:
        now, then = ([_scaled(s, f, whole) for s in distinct] for f in (factor, 2 * factor))
        if now == then or any(volume(size, whole) > LARGEST for size in then):
            return factor
        if not all(_can_double(workload, size, whole) for size in now):
            return factor
        factor *= 2


def _can_double(workload: Workload, size: Size, whole: Sequence[str]) -> bool:
    started = time.process_time()
    taken = _bytes_taken(workload, size)
    if taken is None or taken > _CHEAP_BYTES or time.process_time() - started > _CHEAP_SECONDS:
        return False
    # A dimension may be a logarithm, as in an FFT of 2**n points.
    small = [name for name in whole if size[name] in _POSSIBLE_EXPONENTS]
    following = (_bytes_taken(workload, size | {name: int(size[name]) + 1}) for name in small)
    return all((each or 0) < _EXPONENTIAL_GROWTH * max(taken, 1 << 15) for each in following)


def _bytes_taken(workload: Workload, size: Size) -> int | None:
    """By the target at a size; None if it cannot be made."""
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        before = tracemalloc.get_traced_memory()[0]
        _target = SizedTarget(workload, size, "")
        return tracemalloc.get_traced_memory()[0] - before
    except InputError:
        return None
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _scaled(size: Size, factor: int, whole: Sequence[str]) -> Size:
    """No side shrinks, so a factor of 0 changes nothing."""
    sides = {name: int(size[name]) for name in whole}
    return size | {name: max(n, min(n * factor, _LONGEST_SIDE)) for name, n in sides.items()}
