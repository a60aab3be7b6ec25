"""Finding where each entry is valid, and how it is launched, by calling `make` at many sizes.

A region is fitted to the sizes seen so far, and then tested where it would most likely be wrong:
at its edges, between its multiples, at multiples of the parameters, on both sides of each formula's
steps, and at random. A disagreement leads to a new fit. A region is confirmed once all of its tests
agree with it.
"""

import bisect
import math
import random
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, count, islice

import numpy as np

from tunefork.dispatch.fitting import Fitter, NoFit, product_conditions, tightest
from tunefork.dispatch.lookup import factor_value, holds, launch_at, product
from tunefork.dispatch.pruning import undominated
from tunefork.dispatch.ranges import ProbeRanges, volume
from tunefork.dispatch.special_sizes import constants_in
from tunefork.dispatch.table import (
    LARGEST,
    Condition,
    DeviceTable,
    Factor,
    Region,
    Size,
    numbers_of,
)
from tunefork.dispatch.targets import ConcreteLaunch, SizedTarget
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.workload import Workload

_MAX_PROBES = 3000
_RANDOM_PROBES = 12
_FRESH_PROBES = 8
"""A region must predict so many valid sizes that it was not fitted to."""
_STEPS_TESTED = 1, 7, 23
_LARGE_VOLUME = 1 << 22
"""Beyond it, a `make` that allocates is slow, so an edge is found only to within 3%."""


@dataclass
class _Probe:
    size: Size
    in_space: list[bool]
    launches: dict[int, tuple[ConcreteLaunch, ...] | None] = field(default_factory=dict)
    """By entry; None where it is invalid."""


class Prober:
    """Varies the `free` dimensions of some tuned sizes, which agree in all others."""

    def __init__(
        self,
        workload: Workload,
        table: DeviceTable,
        tuned: Sequence[Size],
        free: Sequence[str],
        fitter: Fitter,
    ) -> None:
        self._workload, self._table, self._free, self._fitter = workload, table, free, fitter
        self._whole = [name for name in free if all(type(size[name]) is int for size in tuned)]
        self._tuned = sorted(tuned, key=lambda size: volume(size, self._whole))
        self._fixed = {name: value for name, value in tuned[0].items() if name not in free}
        self._configs = [entry["parameters"] for entry in table["entries"]]
        self._probes: dict[tuple[object, ...], _Probe] = {}
        self._entries: list[int] = []
        self._rng = random.Random(0)
        self._constants = constants_in(workload.make)
        self.ranges = ProbeRanges(workload, self._tuned, free, self._whole)
        self._widest = self.ranges.regions[0]

    def regions(self) -> dict[int, Region | None]:
        """For each entry that could be chosen here, its region; None if none was confirmed."""
        self._entries = self._choosable()
        self._probe_all(self._first_sizes())
        found: dict[int, Region | None] = {}
        while True:
            if new := [entry for entry in self._choosable() if entry not in self._entries]:
                self._entries += new
                self._probe_all([probe.size for probe in self._probes.values()])
            before = len(self._probes)
            for entry in self._entries:
                region = found.get(entry)
                if entry not in found or (region and not self._predicts(entry, region)):
                    attempts = (self._confirm(entry, limits) for limits in self.ranges.regions)
                    found[entry] = next(filter(None, attempts), None)
            if len(self._probes) == before and not new:
                return {e: region for e, region in found.items() if self._valid(e, [])}

    def misses_valid_sizes(self, entry: int, region: Region) -> bool:
        limits = self.ranges.expected["conditions"]
        return not all(holds(region, probe.size) for probe in self._valid(entry, limits))

    def _choosable(self) -> list[int]:
        probes = self._probes.values()
        in_space = np.array([p.in_space for p in probes], bool).reshape(-1, len(self._configs)).T
        valid = in_space.copy()
        for entry in self._entries:
            valid[entry] = [probe.launches[entry] is not None for probe in probes]
        return undominated(self._table["entries"], in_space, valid)

    def _probe_all(self, sizes: Iterable[Size]) -> None:
        for size in sizes:
            if holds(self._widest, size):
                self._probe(size)

    def _probe(self, size: Size) -> _Probe:
        known = self._probes.get(key := self._key(size))
        if known and len(known.launches) == len(self._entries):
            return known
        with warnings.catch_warnings(action="ignore"):  # about sizes that nobody asked for
            try:
                target = SizedTarget(self._workload, size, self._table["device"])
                probe = known or _Probe(size, target.contains(self._configs))
            except InputError:
                target, probe = None, known or _Probe(size, [False] * len(self._configs))
            for entry in self._entries[len(probe.launches) :]:
                config, inside = self._configs[entry], probe.in_space[entry]
                probe.launches[entry] = target.launches(config) if target and inside else None
        return self._probes.setdefault(key, probe)

    def _first_sizes(self) -> Iterator[Size]:
        yield from self._tuned
        special = [each + step for each in self._constants for step in (-1, 0, 1)]
        powers = [1 << bits for bits in (*range(12), *range(12, 41, 3))]
        for name in self._whole:
            for value in 0, 3, *powers, *special:
                yield self._tuned[0] | {name: value}
        for _ in range(_RANDOM_PROBES):
            yield self._random_size(self._widest)

    def _confirm(self, entry: int, limits: Region) -> Region | None:
        region, fitted_to = None, 0
        while len(self._probes) < _MAX_PROBES:
            valid = self._valid(entry, limits["conditions"])
            if not (region and self._predicts(entry, region, limits)):
                region, fitted_to = self._fit(entry, valid, limits), len(valid)
                if not region:
                    return None
            tests = list(self._tests(entry, region, limits, valid))
            if missing := max(0, fitted_to + _FRESH_PROBES - len(valid)):
                drawn = (self._random_size(region) for _ in range(10 * _FRESH_PROBES))
                tests += islice((s for s in drawn if self._is_new(s, limits)), missing)
            if not (tests := [size for size in tests if self._is_new(size, limits)]):
                return region
            self._probe_all(tests)
        return None

    def _fit(self, entry: int, valid: Sequence[_Probe], limits: Region) -> Region | None:
        if not (sizes := [probe.size for probe in valid]):
            return None
        conditions = [tightest([name], sizes) for name in self._free]
        conditions += limits["conditions"][len(self._free) :]
        region = Region(fixed=self._fixed, conditions=conditions, launches=[])
        invalid = [probe.size for probe in self._probes.values() if probe.launches[entry] is None]
        if invalid := [size for size in invalid if holds(region, size)]:
            if not (further := product_conditions(self._whole, sizes, invalid)):
                return None
            conditions += further
        try:
            seen = [probe.launches[entry] or () for probe in valid]
            region["launches"] = self._fitter.launches(sizes, seen, self._whole)
        except NoFit:
            return None
        return region

    def _predicts(self, entry: int, region: Region, limits: Region | None = None) -> bool:
        """Whether it is right at every size seen. Within `limits`, it must miss no valid one."""
        templates = list(self._fitter.templates)
        for probe in self._probes.values():
            seen = probe.launches[entry]
            if not holds(region, probe.size):
                if seen is not None and limits and holds(limits, probe.size):
                    return False
            elif seen is None or [launch._asdict() for launch in seen] != [
                launch_at(templates, launch, probe.size) for launch in region["launches"]
            ]:
                return False
        return True

    def _tests(
        self, entry: int, region: Region, limits: Region, valid: Sequence[_Probe]
    ) -> Iterator[Size]:
        sides = {c["term"][0]: c for c in region["conditions"][: len(self._free)]}
        lowest: Size = self._fixed | {name: side["least"] for name, side in sides.items()}
        yield lowest
        for first in range(len(self._free)):
            yield from _corners(region, lowest, [*self._free[first:], *self._free[:first]])
        base = valid[0].size
        for name in self._whole:
            multiple = sides[name]["multiple"] or 1
            for value in self._edges(entry, base, name, multiple, limits):
                yield base | {name: value}
            for prime in _prime_factors(multiple):
                sign = 1 if int(base[name]) < sides[name]["most"] else -1
                yield base | {name: int(base[name]) + sign * (multiple // prime)}
        numbers = [number for launch in region["launches"] for number in numbers_of(launch)]
        factors = [f for number in numbers if isinstance(number, dict) for f in number["factors"]]
        moduli = {factor["modulus"] for factor in factors if "modulus" in factor}
        moduli |= {modulus // prime for modulus in moduli for prime in _prime_factors(modulus)}
        divisors = {*_divisors_in(self._configs[entry]), *self._constants, *moduli}
        for divisor in sorted(divisor for divisor in divisors if divisor > 1):
            yield from _multiples(divisor, base, [sides[name] for name in self._whole], limits)
        for divisor, name in ((divisor, name) for divisor in moduli for name in self._whole):
            yield from _multiples(divisor, base, [sides[name]], limits)
        for factor in (factor for factor in factors if "modulus" not in factor):
            # A product moves in the smallest steps where its other dimensions are smallest.
            others = {n: sides[n]["least"] or sides[n]["multiple"] for n in factor["term"]}
            yield from _steps(factor, base | others, sides[factor["term"][0]])

    def _edges(
        self, entry: int, base: Size, name: str, multiple: int, limits: Region
    ) -> Iterator[int]:
        """The next values in a bisection for the first and the last valid multiple."""
        line = {
            int(probe.size[name]) // multiple: probe.launches[entry] is not None
            for probe in self._probes.values()
            if probe.size | {name: base[name]} == base
            and not int(probe.size[name]) % multiple
            and holds(limits, probe.size)
        }
        valid = [at for at, is_valid in line.items() if is_valid]
        for edge, sign in (min(valid), -1), (max(valid), 1):
            if beyond := [abs(at - edge) for at in line if (at - edge) * sign > 0]:
                gaps = [1, min(beyond) // 2]
                large = volume(base | {name: multiple * edge}, self._whole) > _LARGE_VOLUME
                if large and self.ranges.is_limited:
                    gaps = [gap for gap in gaps if gap > edge // 64]
                yield from (multiple * (edge + sign * gap) for gap in gaps)
            else:
                values = range(multiple * edge, sign * LARGEST, sign * multiple)
                outside = bisect.bisect(
                    values, False, key=lambda v: not holds(limits, base | {name: v})
                )
                yield values[outside - 1]

    def _random_size(self, region: Region) -> Size:
        size = dict(self._fixed)
        for side in region["conditions"][: len(self._free)]:
            (name,), least, most = side["term"], side["least"], side["most"]
            if name in self._whole:
                multiple = side["multiple"] or 1
                steps = int(((most - least) // multiple + 2) ** self._rng.random()) - 1
                size[name] = int(least) + multiple * steps
            else:
                size[name] = self._rng.uniform(least, most)
        return size

    def _valid(self, entry: int, conditions: list[Condition]) -> list[_Probe]:
        limits = Region(fixed={}, conditions=conditions, launches=[])
        probes = self._probes.values()
        return [p for p in probes if p.launches[entry] is not None and holds(limits, p.size)]

    def _is_new(self, size: Size, limits: Region) -> bool:
        return self._key(size) not in self._probes and holds(limits, size)

    def _key(self, size: Size) -> tuple[object, ...]:
        return tuple(size[name] for name in self._free)


def _corners(region: Region, lowest: Size, order: Sequence[str]) -> Iterator[Size]:
    """Raise one dimension after another as far as the region's upper bounds allow."""
    sides = {side["term"][0]: side for side in region["conditions"][: len(order)]}
    size = lowest | {name: side["least"] or side["multiple"] for name, side in sides.items()}
    for name in order:
        most, multiple = sides[name]["most"], sides[name]["multiple"]
        for condition in (c for c in region["conditions"][len(order) :] if name in c["term"]):
            others = product(condition["term"], size | {name: 1})
            most = min(most, condition["most"] // max(1, others))
        size = size | {name: most - most % multiple if multiple else most}
        yield size


def _steps(factor: Factor, base: Size, side: Condition) -> Iterator[Size]:
    """The sizes just before and after a few of the factor's steps, along one dimension."""
    (name,) = side["term"]
    values = range(int(side["least"]), int(side["most"]) + 1, side["multiple"] or 1)
    first = factor_value(factor, base | {name: values[0]})
    for step in _STEPS_TESTED:
        at = bisect.bisect_left(
            values, first + step, key=lambda value: factor_value(factor, base | {name: value})
        )
        yield from (base | {name: value} for value in values[at - 1 : at + 1])


def _multiples(divisor: int, base: Size, sides: Sequence[Condition], limits: Region) -> list[Size]:
    """Three in a row near `base`, which share no larger divisor and are not all powers of two."""
    steps = {side["term"][0]: math.lcm(divisor, side["multiple"] or 1) for side in sides}
    near = (
        {name: (int(base[name]) // step + ahead) * step for name, step in steps.items()}
        for ahead in (0, 1, -1, 2, -2, 3)
    )
    return [base | each for each in near if all(each.values()) and holds(limits, base | each)][:3]


def _divisors_in(config: Config) -> set[int]:
    """What a size may be tested for being a multiple of, as in `n % (WGS * WPT) == 0`."""
    values = [value for value in config.values() if type(value) is int and value > 1]
    return {math.prod(each) for length in (1, 2, 3) for each in combinations(values, length)}


def _prime_factors(number: int) -> Iterator[int]:
    for prime in count(2):
        if prime * prime > number or prime > 1 << 16:
            break
        if not number % prime:
            yield prime
        while not number % prime:
            number //= prime
    if number > 1:
        yield number
