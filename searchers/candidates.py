"""Selects the candidates that a surrogate scores, when the space is too large to score in full."""

from collections.abc import Iterable

import numpy as np

from tunefork.tuner.search.protocols import Costs, Indices
from tunefork.tuner.space.space import Space, neighbour_steps, quick_sample

_RANDOM = 400
_KEPT = 100
_BEST_TO_EXPAND = 3
_MOST_NEIGHBOURS = 120
_NEIGHBOURHOODS_KEPT = 256


class CandidatePool:
    """The last round's best candidates, their neighbours, and a fresh random sample.

    Over the rounds it maximises the acquisition function, at a cost independent of the size of
    the space. The `initial` are candidates in the first round.
    """

    def __init__(self, space: Space, rng: np.random.Generator, initial: list[Indices]) -> None:
        self._space = space
        self._rng = rng
        self._kept = np.concatenate([np.empty(0, dtype=np.intp), *initial])
        self._neighbourhoods: dict[int, Indices] = {}

    def draw(self, around: Iterable[int]) -> Indices:
        """Distinct candidates, tried or not, with the neighbours of those in `around` too."""
        space, rng = self._space, self._rng
        if space.listed and space.size <= _RANDOM + _KEPT:
            return rng.permutation(space.size)
        near = map(self.neighbours, [*around, *self._kept[:_BEST_TO_EXPAND]])
        drawn = np.sort(np.concatenate([self._kept, *near, quick_sample(space, rng, _RANDOM)]))
        # Shuffled, so that ties do not favour the start of the space.
        return rng.permutation(drawn[np.diff(drawn, prepend=-1) > 0])

    def best(self, candidates: Indices, acquisition: Costs, count: int) -> list[int]:
        """The `count` best by acquisition value. The next best stay in the pool for next round."""
        self._kept = candidates[np.argsort(-acquisition, kind="stable")[:_KEPT]]
        return list(map(int, self._kept[:count]))

    def neighbours(self, index: int) -> Indices:
        """The configurations with one parameter changed; a sample, if there are many."""
        if index not in self._neighbourhoods:
            if len(self._neighbourhoods) == _NEIGHBOURHOODS_KEPT:
                self._neighbourhoods.clear()
            found = self._space.neighbours(index)
            if len(found) > _MOST_NEIGHBOURS:
                # Prefer close values, or a parameter with many values would dominate the sample.
                steps = neighbour_steps(self._space, index, found).sum(axis=1)
                keys = steps * self._rng.exponential(size=len(found))
                found = found[np.argpartition(keys, _MOST_NEIGHBOURS)[:_MOST_NEIGHBOURS]]
            self._neighbourhoods[index] = found
        return self._neighbourhoods[index]
