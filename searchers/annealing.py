"""Simulated annealing."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunefork.searchers.cltune import CLTuneAnnealing
from tunefork.searchers.state import SearchState
from tunefork.tuner.errors import InputError, require_count, require_positive, require_switch
from tunefork.tuner.space.space import Space


@dataclass
class Annealing:
    """Simulated annealing, named `"annealing"`.

    It moves to a random neighbour, and accepts a worse one with a probability that falls over the
    run. With a batch size above 1, several neighbours are pending at once. Each is accepted or
    rejected when its cost arrives, against the configuration that is current by then.

    Args:
        max_temperature: The initial temperature. At first, a move that is worse by this fraction of
            the cost is accepted with probability 1/e. It falls linearly to 0 over the budget's
            count, so it stays high if only seconds limit the run. If any cost is zero or less,
            ranks are compared in place of costs.
        starts: The number of random configurations to try first, limited to a third of the budget.
            The walk begins at the best of them.
        cltune: Whether to run CLTune's algorithm, which has one start, no restarts, and a
            temperature in units of cost.
    """

    max_temperature: float = 0.1
    starts: int = 20
    cltune: bool = False

    def __post_init__(self) -> None:
        require_positive("max_temperature", self.max_temperature, optional=False)
        require_count("starts", self.starts, optional=False)
        require_switch("cltune", self.cltune)
        if self.cltune and self.starts not in (1, Annealing.starts):
            raise InputError("starts does not go with cltune, which has one random start")

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        self._variant = CLTuneAnnealing(self.max_temperature) if self.cltune else None
        if self._variant:
            self._variant.start(space, rng, budget)
            return
        self._state = SearchState(space, rng, budget)
        self._starts = min(self.starts, budget // 3)
        self._cost, self._current = math.inf, 0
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
            self._told += 1
            if cost < self._cost or (math.isfinite(cost) and self._accepts_worse(cost)):
                self._cost, self._current = cost, index

    def _move(self) -> int:
        state = self._state
        if state.count < self._starts or math.isinf(self._cost):
            return state.random_untried()
        if state.neighbours_exhausted(self._current) and (best := state.best_expandable()):
            self._cost, self._current = best
        return state.untried_neighbour(self._current)

    def _accepts_worse(self, cost: float) -> bool:
        if self._told <= self._starts:
            return False
        temperature = self.max_temperature * (1 - self._told / self._state.budget)
        return self._worsening(cost) < temperature * self._state.rng.exponential()

    def _worsening(self, cost: float) -> float:
        """The relative increase in cost; the increase in rank if any cost is zero or less."""
        ranking = self._state.ranking
        if ranking[0][0] > 0:
            return cost / self._cost - 1
        return (bisect(ranking, (cost, -1)) - bisect(ranking, (self._cost, -1))) / len(ranking)
