"""The candidates that a surrogate is asked about, when a space has too many to ask about all."""

from collections.abc import Iterable

import numpy as np

from tunefork.tuner.protocols import Costs, Indices
from tunefork.tuner.space import Space

_RANDOM = 1000
_KEPT = 300
_CLIMBERS = 6


class Shortlist:
    """The last round's most promising, their neighbours, and a fresh random sample.

    Over the rounds it climbs the surrogate's promise, at a cost that owes nothing to the size of
    the space.
    """

    def __init__(self, space: Space, rng: np.random.Generator, favourites: Indices) -> None:
        self._space = space
        self._rng = rng
        self._kept = favourites

    def draw(self, around: Iterable[int]) -> Indices:
        """Distinct candidates, tried or not, with the neighbours of those in `around` too."""
        space, rng = self._space, self._rng
        if len(space) <= _RANDOM + _KEPT:
            return rng.permutation(len(space))
        centres = [*around, *self._kept[:_CLIMBERS]]
        near = np.concatenate([self._kept[:0], *map(space.neighbours, centres)])
        if len(near) > _RANDOM:
            near = rng.choice(near, _RANDOM)
        drawn = np.sort(np.concatenate([self._kept, near, rng.integers(len(space), size=_RANDOM)]))
        # Shuffled, so that ties do not favour the start of the space.
        return rng.permutation(drawn[np.diff(drawn, prepend=-1) > 0])

    def rank(self, candidates: Indices, promise: Costs) -> Indices:
        """The most promising, best first. They are candidates in the next round too."""
        self._kept = candidates[np.argsort(-promise, kind="stable")[:_KEPT]]
        return self._kept
