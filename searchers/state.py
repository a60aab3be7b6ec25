"""State shared by the searchers: the proposals so far, and ways to pick an untried one."""

import math
from bisect import insort
from collections.abc import Callable, Iterator

import numpy as np

from tunefork.tuner.errors import InputError
from tunefork.tuner.search.protocols import Indices
from tunefork.tuner.space.grid import Codes
from tunefork.tuner.space.space import Space, neighbour_steps, quick_sample

_NEIGHBOURHOODS_KEPT = 32
_SAMPLED_AT_ONCE = 64
_MAX_REPEATS = 1000

_Neighbourhood = dict[int, dict[int, int]]
"""For each parameter, the neighbours that differ in it, and by how many steps."""


def random_order(space: Space, rng: np.random.Generator) -> Iterator[int]:
    """The indices in a uniformly random order, none twice."""
    return map(int, rng.permutation(space.size)) if space.listed else _DistinctSamples(space, rng)


class _DistinctSamples(Iterator[int]):
    """A class and not a generator, so that a searcher can be copied."""

    def __init__(self, space: Space, rng: np.random.Generator) -> None:
        self._space, self._rng = space, rng
        self._drawn: list[int] = []
        self._seen: set[int] = set()

    def __next__(self) -> int:
        # A size that is an estimate may be too high, so the configurations can run out.
        for _ in range(_MAX_REPEATS):
            if not self._drawn:
                self._drawn = quick_sample(self._space, self._rng, _SAMPLED_AT_ONCE).tolist()
            if (index := self._drawn.pop()) not in self._seen:
                self._seen.add(index)
                return index
        raise InputError("random draws find no configuration that has not been tried")


class SearchState:
    """The configurations proposed so far, and the costs of those that have been told.

    A proposal counts as tried from the moment it is made, so none is made twice, however late
    its cost arrives.
    """

    def __init__(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        self.space = space
        self.rng = rng
        self.budget = min(budget, space.size)
        self.count = 0
        """How many configurations have been proposed."""
        self.ranking: list[tuple[float, int]] = []
        """The cost and index of each configuration that was ok, best first."""
        self._expandable: list[tuple[float, int]] = []
        self._tried: set[int] = set()
        self._tried_mask = np.zeros(space.size, dtype=bool) if space.listed else None
        self._random_order = random_order(space, rng)
        self._next_random: int | None = None
        self._radices = np.array([len(values) for values in space.parameters.values()])
        self._neighbourhoods: dict[int, _Neighbourhood] = {}
        self._varied: list[int] = np.flatnonzero(self._radices > 1).tolist()

    def propose(self, choose: Callable[[], int]) -> list[int]:
        """An untried configuration from `choose`, if the budget has room.

        Only one: `tell` waits for all that an `ask` returned, so long lists leave compilers idle.
        """
        if self.count == self.budget:
            return []
        self.mark_tried(index := choose())
        return [index]

    def mark_tried(self, index: int) -> None:
        self._tried.add(index)
        if self._tried_mask is not None:
            self._tried_mask[index] = True
        self.count += 1

    def record(self, index: int, cost: float) -> None:
        if math.isfinite(cost):
            insort(self.ranking, (cost, index))
            insort(self._expandable, (cost, index))

    def best_expandable(self, rank: int = 0) -> tuple[float, int] | None:
        """The cost and index at this `rank` among those that have an untried neighbour."""
        while self._expandable:
            rank = min(rank, len(self._expandable) - 1)
            if not self.neighbours_exhausted(self._expandable[rank][1]):
                return self._expandable[rank]
            del self._expandable[rank]
        return None

    def neighbours_exhausted(self, index: int) -> bool:
        """Whether every neighbour of `index` has been tried."""
        return all(options.keys() <= self._tried for options in self._neighbourhood(index).values())

    def untried(self, indices: Indices) -> Indices:
        if self._tried_mask is None:
            tried = np.array([index in self._tried for index in indices.tolist()], dtype=bool)
        else:
            tried = self._tried_mask[indices]
        return np.asarray(indices[~tried])

    def random_codes(self) -> Codes:
        """A random value for each parameter, whether or not they are valid together."""
        return np.asarray(self.rng.random(len(self._radices)) * self._radices, dtype=np.intp)

    def random_untried(self) -> int:
        """A uniformly random untried configuration."""
        while self._next_random is None or self._next_random in self._tried:
            self._next_random = next(self._random_order)
        return self._next_random

    def nearest_untried(self, codes: Codes) -> int:
        """The valid configuration nearest to `codes` or, if that is tried, one near it."""
        index: int = self.space.nearest(codes, self.rng)
        return self.untried_neighbour(index) if index in self._tried else index

    def untried_neighbour(self, index: int) -> int:
        """An untried configuration with one parameter changed; any, if there is none.

        The parameter is drawn first, so that one with many values does not dominate. Then its
        value is drawn, with closer values more likely.
        """
        neighbourhood, tried = self._neighbourhood(index), self._tried
        # A parameter with no neighbours is tied to others by constraints, and needs a repair.
        movable = [
            p for p, options in neighbourhood.items() if not (options and options.keys() <= tried)
        ]
        self.rng.shuffle(movable)
        for parameter in movable:
            if options := [
                item for item in neighbourhood[parameter].items() if item[0] not in tried
            ]:
                keys = self.rng.exponential(size=len(options)).tolist()
                return min((w * steps, i) for w, (i, steps) in zip(keys, options, strict=True))[1]
            if (repaired := self._change_and_repair(index, parameter)) not in tried:
                return repaired
        return self.random_untried()

    def _change_and_repair(self, index: int, parameter: int) -> int:
        """Change a parameter, then take the nearest valid configuration, however far it is."""
        codes, radix = self.space.codes_of(index).astype(np.intp), self._radices[parameter]
        codes[parameter] = (codes[parameter] + self.rng.integers(1, radix)) % radix
        return int(self.space.nearest(codes, self.rng))

    def _neighbourhood(self, index: int) -> _Neighbourhood:
        if index not in self._neighbourhoods:
            if len(self._neighbourhoods) == _NEIGHBOURHOODS_KEPT:
                self._neighbourhoods.clear()
            neighbours = self.space.neighbours(index)
            steps = neighbour_steps(self.space, index, neighbours)
            rows, changed = steps.nonzero()
            neighbourhood: _Neighbourhood = {parameter: {} for parameter in self._varied}
            for neighbour, parameter, distance in zip(
                neighbours[rows].tolist(),
                changed.tolist(),
                steps[rows, changed].tolist(),
                strict=True,
            ):
                neighbourhood[parameter][neighbour] = distance
            self._neighbourhoods[index] = neighbourhood
        return self._neighbourhoods[index]
