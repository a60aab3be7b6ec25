"""Simulated annealing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunefork.searchers.history import History
from tunefork.tuner.errors import require_positive
from tunefork.tuner.space import Space


@dataclass
class Annealing:
    """Move to a random neighbour; accept a worse one with a chance that falls over the run."""

    max_temperature: float = 0.05

    def __post_init__(self) -> None:
        require_positive("max_temperature", self.max_temperature)

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        self._history = History(space, rng, budget)
        self._current, self._cost = 0, math.inf

    def ask(self, n: int) -> Sequence[int]:
        return self._history.propose(n, self._move)

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        for index, cost in zip(indices, costs, strict=True):
            temperature = self.max_temperature * (1 - self._history.progress)
            if cost <= self._cost + abs(self._cost) * temperature * self._history.rng.exponential():
                self._current, self._cost = index, cost

    def _move(self) -> int:
        if self._history.count < 10 or math.isinf(self._cost):
            return self._history.anywhere()
        return self._history.near(self._current)
