"""Differential evolution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunefork.searchers.state import SearchState
from tunefork.tuner.errors import InputError, require_count, require_positive, require_share
from tunefork.tuner.space.space import Space

_PATIENCE = 3


@dataclass
class DifferentialEvolution:
    """Differential evolution (DE/best/1/bin) on the positions of the values, named `"de"`.

    A mutant is the best member plus the scaled difference of two others. It is crossed with each
    member in turn, and the trial replaces that member if it is no worse. Replacement happens as
    each cost arrives, so parallel builds never wait for a generation to end. A population whose
    best has not improved for three generations is replaced by a random one.

    Args:
        population_size: The number of configurations in the population.
        differential_weight: The factor that scales the difference, usually called F; 2 at most.
        crossover_rate: The probability that a parameter comes from the mutant, usually called CR.
    """

    population_size: int = 12
    differential_weight: float = 0.7
    crossover_rate: float = 0.8

    def __post_init__(self) -> None:
        require_count("population_size", self.population_size, minimum=3, optional=False)
        require_positive("differential_weight", self.differential_weight, optional=False)
        if self.differential_weight > 2:
            raise InputError(
                f"differential_weight must be 2 at most, not {self.differential_weight}"
            )
        require_share("crossover_rate", self.crossover_rate)

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        self._state = SearchState(space, rng, budget)
        self._population: dict[int, tuple[float, int]] = {}
        self._told = self._began = self._improved = 0

    def ask(self, n: int) -> Sequence[int]:
        return self._state.propose(self._trial)

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        for index, cost in zip(indices, costs, strict=True):
            self._state.record(index, cost)
            turn = self._told % self.population_size
            # A late cost from before a restart would undo it.
            if math.isfinite(cost) and self._told >= self._began:
                if cost < min(self._population.values(), default=(math.inf,))[0]:
                    self._improved = self._told
                if cost <= self._population.get(turn, (cost, index))[0]:
                    self._population[turn] = cost, index
            self._told += 1
            if self._told > self._improved + _PATIENCE * self.population_size:
                self._population.clear()
                self._began = self._improved = self._state.count

    def _trial(self) -> int:
        state, rng, codes_of = self._state, self._state.rng, self._state.space.codes_of
        member = self._population.get(state.count % self.population_size)
        if member is None or len(self._population) < 3:
            return state.random_untried()
        members = state.space.index_array(index for _, index in self._population.values())
        _, best = min(self._population.values())
        first, second = codes_of(rng.choice(members, 2, replace=False)).astype(np.intp)
        mutant = codes_of(best) + self.differential_weight * (first - second)
        # Rounded at random, so that a small weight still moves a parameter with few values.
        rounded = np.floor(mutant + rng.random(len(mutant))).astype(np.intp)
        crossed = rng.random(len(mutant)) < self.crossover_rate
        crossed[rng.integers(len(crossed))] = True
        return state.nearest_untried(np.where(crossed, rounded, codes_of(member[1])))
