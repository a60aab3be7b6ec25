"""Coordinate pattern search."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tunefork.searchers.state import SearchState
from tunefork.tuner.errors import require_count, require_share
from tunefork.tuner.space.permutation import Permutation
from tunefork.tuner.space.space import Space


@dataclass
class PatternSearch:
    """Coordinate pattern search, named `"pattern"`.

    It tries a step up and down each parameter, and moves to the first improvement. If there is
    none, it halves the step. After steps of one value it tries the rest of each axis, since costs
    often jump between adjacent sizes. At a local optimum it restarts from a new random sample. With
    a batch size above 1, it keeps proposing while earlier costs are pending.

    Args:
        step: The first step, as a fraction of each parameter's number of values.
        starts: The number of random configurations to try first, limited to a third of the budget.
            The search begins at the best of them.
    """

    step: float = 0.5
    starts: int = 20

    def __post_init__(self) -> None:
        require_share("step", self.step)
        require_count("starts", self.starts, optional=False)

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        self._state = SearchState(space, rng, budget)
        self._starts = min(self.starts, budget // 3)
        # The orders of a permutation lie on no axis, so they are polled by swaps at the end.
        each = space.parameters.values()
        self._sizes = np.array([1 if isinstance(v, Permutation) else len(v) for v in each])
        self._told = 0
        self._cost: float
        self._polls: Iterator[int]
        self._restart()

    def ask(self, n: int) -> Sequence[int]:
        return self._state.propose(self._next)

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        for index, cost in zip(indices, costs, strict=True):
            self._state.record(index, cost)
            # A late cost from before the restart would undo it, so only a new best counts.
            late = self._told < self._began
            if cost < self._cost and (not late or self._state.ranking[0][1] == index):
                self._cost, self._polls = cost, self._poll(index)
            self._told += 1

    def _restart(self) -> None:
        self._began, self._step, self._cost = self._state.count, self.step, math.inf
        self._polls = iter(())

    def _next(self) -> int:
        state = self._state
        if state.count >= self._began + self._starts and math.isfinite(self._cost):
            if (polled := next(self._polls, None)) is not None:
                return polled
            self._restart()
        return state.random_untried()

    def _poll(self, centre: int) -> Iterator[int]:
        """The untried points around `centre`, at ever smaller steps."""
        state = self._state
        while True:
            steps = np.diag(np.maximum(1, self._step * self._sizes).astype(np.intp))
            moves = np.concatenate([steps, -steps])
            for move in state.rng.permutation(moves):
                index = state.space.nearest(state.space.codes_of(centre) + move, state.rng)
                if len(state.untried(state.space.index_array([index]))):
                    yield index
            if steps.max() == 1:
                break
            self._step /= 2
        while not state.neighbours_exhausted(centre):
            yield state.untried_neighbour(centre)
