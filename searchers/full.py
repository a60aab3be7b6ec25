"""Exhaustive search."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunefork.tuner.space.space import Space, needs_list

MAX_PROPOSALS = 4096
"""Enough to keep any backend busy, without queueing millions of indices in a timed run."""


def require_list(space: Space) -> None:
    if not space.listed:
        raise needs_list(space, "the searcher 'full'", "use another, such as 'bayes'")


@dataclass
class Full:
    """Exhaustive search, named `"full"`. It tries every configuration, in the space's order."""

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        require_list(space)
        self._untried = range(budget)

    def ask(self, n: int) -> Sequence[int]:
        proposed, self._untried = self._untried[:MAX_PROPOSALS], self._untried[MAX_PROPOSALS:]
        return proposed

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        """Costs do not change the order."""
