"""Random search, the baseline for every other searcher."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tunefork.searchers.full import MAX_PROPOSALS
from tunefork.searchers.state import random_order
from tunefork.tuner.space.space import Space


@dataclass
class RandomSearch:
    """Random search, named `"random"`. It samples uniformly and without replacement."""

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        # Shuffling all of it makes a run with a larger budget begin like one with a smaller.
        self._untried, self._left = random_order(space, rng), budget
        self._at_once = MAX_PROPOSALS if space.listed else 1

    def ask(self, n: int) -> Sequence[int]:
        self._left -= (count := min(self._left, self._at_once))
        return list(islice(self._untried, count))

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        """Costs do not change the order."""
