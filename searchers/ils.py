"""Iterated local search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunefork.searchers.state import SearchState
from tunefork.tuner.errors import require_count, require_share
from tunefork.tuner.space.space import Space


@dataclass
class IteratedLocalSearch:
    """Iterated local search, named `"ils"`.

    It climbs by moving to the first neighbour that is better. At each local optimum it restarts
    from a perturbed copy of the best configuration. With a batch size above 1, several neighbours
    are pending at once.

    Args:
        kick: The probability that a perturbation gives a parameter a random value.
        patience: A climb ends when this many neighbours in a row were no better, or none is left.
        starts: The number of random configurations to try first, limited to a third of the budget.
            The first climb begins at the best of them.
    """

    kick: float = 0.5
    patience: int = 20
    starts: int = 20

    def __post_init__(self) -> None:
        require_share("kick", self.kick)
        require_count("patience", self.patience, optional=False)
        require_count("starts", self.starts, optional=False)

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        self._state = SearchState(space, rng, budget)
        self._starts = min(self.starts, budget // 3)
        self._cost, self._current = math.inf, 0
        self._told = self._climb_began = self._misses = 0

    def ask(self, n: int) -> Sequence[int]:
        return self._state.propose(self._move)

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        for index, cost in zip(indices, costs, strict=True):
            self._state.record(index, cost)
            # A late cost from before the kick would undo it, so only a new best counts.
            late = self._told < self._climb_began
            if cost < self._cost and (not late or self._state.ranking[0][1] == index):
                self._cost, self._current, self._misses = cost, index, 0
            elif not late and self._told >= self._starts:
                self._misses += 1
            self._told += 1

    def _move(self) -> int:
        state = self._state
        if state.count < self._starts or not state.ranking:
            return state.random_untried()
        if self._misses < self.patience and not state.neighbours_exhausted(self._current):
            return state.untried_neighbour(self._current)
        best = state.space.codes_of(state.ranking[0][1])
        kicked = state.rng.random(len(best)) < self.kick
        self._current = state.nearest_untried(np.where(kicked, state.random_codes(), best))
        self._cost, self._misses, self._climb_began = math.inf, 0, state.count
        return self._current
