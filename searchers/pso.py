"""Particle swarm optimisation, for parameters with discrete values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tunefork.searchers.history import History
from tunefork.tuner.errors import InputError, require_count, require_share
from tunefork.tuner.space import Space


@dataclass
class _Particle:
    position: int
    best: int
    best_cost: float


@dataclass
class ParticleSwarm:
    """For each parameter, take the swarm's best value, the particle's, a random one, or stay.

    The influences are the chances of the first three. Particles move in turn, each from the latest
    costs, so none waits for the rest. Once every neighbour of the swarm's best is tried, the next
    best leads, and a particle with nowhere new to go restarts at random.
    """

    swarm_size: int = 16
    global_influence: float = 0.6
    local_influence: float = 0.25
    random_influence: float = 0.1

    def __post_init__(self) -> None:
        require_count("swarm_size", self.swarm_size)
        for name in ("global_influence", "local_influence", "random_influence"):
            require_share(name, getattr(self, name))
        if round(sum(self._influences), 9) > 1:
            raise InputError(
                "global_influence, local_influence and random_influence are chances, so they may "
                f"add up to 1 at most, not {' + '.join(map(str, self._influences))}"
            )

    @classmethod
    def clblast(cls) -> Self:
        """The settings of CLBlast's tuner, which are close to random search."""
        return cls(swarm_size=8, global_influence=0.1, local_influence=0.3, random_influence=0.6)

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        self._history = History(space, rng, budget)
        self._thresholds = np.cumsum(self._influences)
        self._swarm: dict[int, _Particle] = {}
        self._told = 0

    def ask(self, n: int) -> Sequence[int]:
        return self._history.propose(n, self._move)

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        for index, cost in zip(indices, costs, strict=True):
            self._history.record(index, cost)
            turn = self._told % self.swarm_size
            particle = self._swarm.setdefault(turn, _Particle(index, index, math.inf))
            particle.position = index
            if cost <= particle.best_cost:
                particle.best, particle.best_cost = index, cost
            self._told += 1

    @property
    def _influences(self) -> tuple[float, float, float]:
        return self.global_influence, self.local_influence, self.random_influence

    def _move(self) -> int:
        history = self._history
        particle = self._swarm.get(history.count % self.swarm_size)
        if particle is None or (leader := history.leader()) is None:
            return history.anywhere()
        codes = history.space.codes
        sources = codes[leader[1]], codes[particle.best], history.random_codes()
        picks = self._thresholds.searchsorted(history.rng.random(codes.shape[1]), side="right")
        return history.at(picks.choose([*sources, codes[particle.position]]))
