"""Annealing and particle swarm as CLTune has them: `annealing` and `pso` with `cltune=true`.

Neither restarts, repairs a move or avoids every repeat, so a search may stall before its budget.
"""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from tunefork.tuner.search.protocols import Indices
from tunefork.tuner.space.space import Space

_DIFFERENCES = 3
_REDRAWS = 10
_MOVE_ATTEMPTS = (8, 1000)
"""How many moves are drawn at once, at first and if none of those is valid."""


class CLTuneAnnealing:
    """A walk between configurations that differ in exactly three parameters."""

    def __init__(self, max_temperature: float) -> None:
        self._max_temperature = max_temperature

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        self._space, self._rng, self._budget = space, rng, budget
        self._current = int(space.sample(rng, 1)[0])
        self._proposed: set[int] = set()
        self._costs: dict[int, float] = {}
        self._neighbours: dict[int, Indices] = {}

    def ask(self, n: int) -> Sequence[int]:
        index = self._current
        for redraws_left in range(_REDRAWS, -1, -1) if self._proposed else ():
            neighbours = self._neighbours_of(self._current)
            index = int(neighbours[self._rng.integers(len(neighbours))])
            if index not in self._proposed:
                break
            if redraws_left and index in self._costs:
                self._consider(index)
        self._proposed.add(index)
        return [index]

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        for index, cost in zip(indices, costs, strict=True):
            self._costs[index] = cost
            self._consider(index)

    def _consider(self, index: int) -> None:
        """Move there with a chance of exp(-increase / temperature), in units of cost."""
        cost, current = self._costs[index], self._costs[self._current]
        temperature = self._max_temperature * (1 - len(self._costs) / self._budget)
        if cost <= current or cost - current < temperature * self._rng.exponential():
            self._current = index

    def _neighbours_of(self, index: int) -> Indices:
        """Where none differs in three parameters, which CLTune cannot handle, fewer will do."""
        if index not in self._neighbours:
            near = self._space.index_array([*self._space.neighbours(index, _DIFFERENCES), index])
            codes = self._space.codes_of(near)
            differences = (codes != codes[-1]).sum(axis=1)
            self._neighbours[index] = near[differences == differences.max()]
        return self._neighbours[index]


class CLTuneSwarm:
    """Particles that move in turn. An invalid move is drawn again."""

    def __init__(self, size: int, influences: Sequence[float]) -> None:
        self._size = size
        # CLTune tests the global, local and random influence in turn, each with a new draw.
        self._thresholds = 1 - np.cumprod(1 - np.array(influences))

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        self._space, self._rng = space, rng
        self._sizes = np.array([len(values) for values in space.parameters.values()], np.intp)
        self._positions: deque[int] = deque(space.sample(rng, self._size).tolist())
        self._bests: dict[int, tuple[float, int]] = {}
        self._swarm_best = math.inf, 0
        self._told = 0

    def ask(self, n: int) -> Sequence[int]:
        return [self._positions.popleft()] if self._positions else []

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        for index, cost in zip(indices, costs, strict=True):
            turn = self._told % self._size
            if turn not in self._bests or cost < self._bests[turn][0]:
                self._bests[turn] = cost, index
            if not self._told or cost < self._swarm_best[0]:
                self._swarm_best = cost, index
            self._positions.append(self._move(index, self._bests[turn][1]))
            self._told += 1

    def _move(self, position: int, own_best: int) -> int:
        best, own, current = self._space.codes_of([self._swarm_best[1], own_best, position])
        for attempts in _MOVE_ATTEMPTS:
            shape = attempts, len(self._sizes)
            random_codes = self._rng.integers(self._sizes, size=shape)
            sources = best, own, random_codes, current
            picks = self._thresholds.searchsorted(self._rng.random(shape), side="right")
            found = self._space.find(picks.choose(sources))
            if len(valid := found[found >= 0]):
                return int(valid[0])
        return position
