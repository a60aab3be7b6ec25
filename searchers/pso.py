"""Particle swarm optimisation, for parameters with discrete values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tunefork.searchers.cltune import CLTuneSwarm
from tunefork.searchers.state import SearchState
from tunefork.tuner.errors import InputError, require_count, require_share, require_switch
from tunefork.tuner.space.space import Space

_INFLUENCES = {"global_influence": 0.7, "local_influence": 0.28, "random_influence": 0.02}
_CLTUNE_INFLUENCES = {"global_influence": 0.4, "local_influence": 0.0, "random_influence": 0.4}
_CLTUNE_SWARM = 4
_LARGEST_SWARM = 30
_ELITE = 7


@dataclass
class _Particle:
    position: int
    best: int
    best_cost: float


@dataclass
class ParticleSwarm:
    """Discrete particle swarm optimisation, named `"pso"`.

    For each parameter, a particle takes the swarm's best value, its own best value or a random
    value, or keeps the one it has. Particles move in turn, each using the latest costs, so none
    waits for the rest.

    To avoid premature convergence, the swarm's best is drawn from the few best configurations that
    have untried neighbours. A particle that reaches a tried configuration moves to a neighbour, and
    one whose own best is worse than those few restarts at one of them.

    Args:
        swarm_size: The number of particles. The default is 30, or a third of the budget if that is
            less.
        global_influence: The probability of taking the swarm's best value; 0.7 by default. The
            three influences add up to 1 at most, and the defaults shrink to make room for those
            that you give.
        local_influence: The probability of taking the particle's own best value; 0.28 by default.
        random_influence: The probability of taking a random value; 0.02 by default.
        cltune: Whether to run CLTune's algorithm, with no restarts or repairs, and with the
            defaults of CLTune's samples.

    Examples:
        >>> from tunefork import Function, Space, tune
        >>> from tunefork.searchers import ParticleSwarm
        >>> target = Function(lambda x, y: x + y, Space({"x": range(1, 30), "y": range(1, 30)}))
        >>> result = tune(target, searcher=ParticleSwarm(swarm_size=8), budget=40, seed=0)
        >>> len(result.measurements)
        40
    """

    swarm_size: int | None = None
    global_influence: float | None = None
    local_influence: float | None = None
    random_influence: float | None = None
    cltune: bool = False

    def __post_init__(self) -> None:
        require_count("swarm_size", self.swarm_size)
        for name, influence in self._given.items():
            require_share(name, influence)
        require_switch("cltune", self.cltune)
        if round(total := sum(self._given.values()), 9) > 1 and not self.cltune:
            raise InputError(f"{' + '.join(self._given)} must be 1 at most, not {total:g}")

    @classmethod
    def clblast(cls) -> Self:
        """Return a swarm with the settings of CLBlast's tuner, which is close to random search."""
        return cls(swarm_size=8, global_influence=0.1, local_influence=0.3, random_influence=0.6)

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        influences = list((_CLTUNE_INFLUENCES | self._given).values())
        size = self.swarm_size or _CLTUNE_SWARM
        self._variant = CLTuneSwarm(size, influences) if self.cltune else None
        if self._variant:
            self._variant.start(space, rng, budget)
            return
        self._state = SearchState(space, rng, budget)
        self._size = self.swarm_size or min(_LARGEST_SWARM, 1 + budget // 3)
        self._thresholds = np.cumsum(self._chances())
        self._swarm: dict[int, _Particle] = {}
        self._told = 0

    def ask(self, n: int) -> Sequence[int]:
        if self._variant:
            return self._variant.ask(n)
        return self._state.propose(self._move)

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        if self._variant:
            self._variant.tell(indices, costs)
            return
        for index, cost in zip(indices, costs, strict=True):
            self._state.record(index, cost)
            turn = self._told % self._size
            particle = self._swarm.setdefault(turn, _Particle(index, index, math.inf))
            particle.position = index
            if cost <= particle.best_cost:
                particle.best, particle.best_cost = index, cost
            self._told += 1

    @property
    def _given(self) -> dict[str, float]:
        return {name: value for name in _INFLUENCES if (value := getattr(self, name)) is not None}

    def _chances(self) -> list[float]:
        given = self._given
        wanted = sum(default for name, default in _INFLUENCES.items() if name not in given)
        scale = min(1, max(0, 1 - sum(given.values())) / (wanted or 1))
        return [given.get(name, default * scale) for name, default in _INFLUENCES.items()]

    def _move(self) -> int:
        state, rng = self._state, self._state.rng
        particle = self._swarm.get(state.count % self._size)
        # Squared, so that the very best is drawn most often.
        if (
            particle is None
            or (swarm_best := state.best_expandable(int(_ELITE * rng.random() ** 2))) is None
        ):
            return state.random_untried()
        elite = state.ranking[:_ELITE]
        if particle.best_cost > elite[-1][0]:
            particle.best_cost, particle.best = elite[rng.integers(len(elite))]
            particle.position = particle.best
        best, own, current = state.space.codes_of([swarm_best[1], particle.best, particle.position])
        sources = best, own, state.random_codes(), current
        picks = self._thresholds.searchsorted(rng.random(len(current)), side="right")
        return state.nearest_untried(picks.choose(sources))
