"""Particle swarm optimisation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunefork.searchers.history import History
from tunefork.tuner.errors import require_count
from tunefork.tuner.space import Space


@dataclass
class ParticleSwarm:
    """For each parameter, take the swarm's best value, the particle's, a random one, or stay."""

    swarm_size: int = 8
    global_influence: float = 0.5
    local_influence: float = 0.2
    random_influence: float = 0.15

    def __post_init__(self) -> None:
        require_count("swarm_size", self.swarm_size)

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        self._history = History(space, rng, budget)
        self._positions: dict[int, int] = {}
        self._bests: dict[int, tuple[float, int]] = {}
        self._told = 0

    def ask(self, n: int) -> Sequence[int]:
        return self._history.propose(n, self._move)

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        for index, cost in zip(indices, costs, strict=True):
            particle = self._told % self.swarm_size
            self._told += 1
            self._history.record(index, cost)
            self._positions[particle] = index
            self._bests[particle] = min(self._bests.get(particle, (math.inf, index)), (cost, index))

    def _move(self) -> int:
        history, space, rng = self._history, self._history.space, self._history.rng
        particle = history.count % self.swarm_size
        if particle not in self._positions:
            return history.anywhere()
        sources = history.ranking[0][1], self._bests[particle][1], rng.integers(len(space))
        rows = space.codes[[*sources, self._positions[particle]]]
        edges = np.cumsum([self.global_influence, self.local_influence, self.random_influence])
        picks = edges.searchsorted(rng.random(rows.shape[1]))
        index: int = space.nearest(rows[picks, np.arange(len(picks))], rng)
        return history.near(index) if history.tried[index] else index
