"""A genetic algorithm."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunefork.searchers.state import SearchState
from tunefork.tuner.errors import require_count, require_share
from tunefork.tuner.space.grid import Codes
from tunefork.tuner.space.space import Space


@dataclass
class Genetic:
    """A steady-state genetic algorithm, named `"genetic"`.

    It crosses two good configurations, parameter by parameter, and mutates the child. The
    population holds the best configurations so far. A child joins it as soon as its cost is known,
    so parallel builds never wait for a generation to end.

    Args:
        population_size: The number of configurations in the population.
        tournament_size: Each parent is the best of this many random members. A larger tournament
            converges sooner.
        mutation_rate: The probability that a child's parameter takes a random value.
    """

    population_size: int = 20
    tournament_size: int = 4
    mutation_rate: float = 0.05

    def __post_init__(self) -> None:
        require_count("population_size", self.population_size, minimum=2, optional=False)
        require_count("tournament_size", self.tournament_size, optional=False)
        require_share("mutation_rate", self.mutation_rate)

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        self._state = SearchState(space, rng, budget)

    def ask(self, n: int) -> Sequence[int]:
        return self._state.propose(self._breed)

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        for index, cost in zip(indices, costs, strict=True):
            self._state.record(index, cost)

    def _breed(self) -> int:
        state = self._state
        if state.count < self.population_size or len(state.ranking) < 2:
            return state.random_untried()
        mother, father = self._select(), self._select()
        crossover, mutation = state.rng.random((2, len(mother)))
        child = np.where(crossover < 0.5, mother, father)
        return state.nearest_untried(
            np.where(mutation < self.mutation_rate, state.random_codes(), child)
        )

    def _select(self) -> Codes:
        population = self._state.ranking[: self.population_size]
        draws = self._state.rng.random(self.tournament_size)
        _, winner = population[int(draws.min() * len(population))]
        return self._state.space.codes_of(winner)
