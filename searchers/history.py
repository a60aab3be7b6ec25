"""What a searcher has tried, so that each of its proposals is a new one."""

from bisect import insort
from collections.abc import Callable

import numpy as np

from tunefork.tuner.protocols import Indices
from tunefork.tuner.space import Space

WIDEST_MOVE = 3
"""Constraints tie parameters together, so leaving an island can take this many changes at once."""


class History:
    """The configurations proposed so far, and the costs of those that have been told."""

    def __init__(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        self.space = space
        self.rng = rng
        self.budget = min(budget, len(space))
        self.tried = np.zeros(len(space), dtype=bool)
        self.count = 0
        self.ranking: list[tuple[float, int]] = []
        """Each cost with its index, best first."""
        self._shuffled = rng.permutation(len(space))
        self._place = 0
        self._neighbours: dict[tuple[int, int], Indices] = {}

    @property
    def progress(self) -> float:
        return self.count / self.budget

    def propose(self, n: int, choose: Callable[[], int]) -> list[int]:
        """Up to `n` untried configurations from `choose`, as far as the budget goes."""
        answer = []
        for _ in range(min(n, self.budget - self.count)):
            answer.append(index := choose())
            self.tried[index] = True
            self.count += 1
        return answer

    def record(self, index: int, cost: float) -> None:
        insort(self.ranking, (cost, index))

    def anywhere(self) -> int:
        """A uniformly random untried configuration."""
        while self.tried[self._shuffled[self._place]]:
            self._place += 1
        return int(self._shuffled[self._place])

    def neighbours(self, index: int, distance: int = 1) -> Indices:
        """The untried configurations that differ from `index` in at most `distance` parameters."""
        found = self._neighbours.get((index, distance))
        if found is None:
            found = self.space.neighbours(index, distance)
        self._neighbours[index, distance] = found = found[~self.tried[found]]
        return found

    def near(self, index: int) -> int:
        """A random untried neighbour, from as close by as there is one."""
        for distance in range(1, WIDEST_MOVE + 1):
            if len(found := self.neighbours(index, distance)):
                return int(found[self.rng.integers(len(found))])
        return self.anywhere()
