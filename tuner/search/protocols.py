"""The interfaces of searchers and of models. Users may implement either."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from tunefork.tuner.space.space import Space

Indices = NDArray[np.intp]
Costs = NDArray[np.float64]


@runtime_checkable
class Searcher(Protocol):
    """A search strategy: proposes configurations by index, and receives their costs."""

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        """Begin a new search. At most `budget` distinct proposals will be measured."""

    def ask(self, n: int) -> Sequence[int]:
        """Propose about `n` indices, or none to wait for the costs of earlier ones."""

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        """Receive the costs of the oldest `ask` that has none yet. A failure costs `inf`."""


@runtime_checkable
class MultiObjectiveSearcher(Protocol):
    """An optional extension of `Searcher`, for searches with several objectives or with bounds."""

    def tell_objectives(
        self, indices: Sequence[int], costs: Sequence[Sequence[float]], violations: Sequence[float]
    ) -> None:
        """Called before each `tell`, with a cost for each objective. A failure has only `inf`."""


@runtime_checkable
class TimeAwareSearcher(Protocol):
    """An optional extension of `Searcher`, for searches in which time is the budget.

    Such a searcher must accept `tell` for its asks in any order.
    """

    def tell_seconds(
        self, indices: Sequence[int], building: Sequence[float], running: Sequence[float]
    ) -> None:
        """Called before each `tell`, with the wall time of each build and of its measurement.

        Failures have their times too. `building` is NaN where nothing was built, as after a hit
        in the build cache. Builds overlap, while the device runs one configuration at a time.
        """


@runtime_checkable
class Model(Protocol):
    """Predicts the cost of configurations from those measured."""

    def fit(self, space: Space, indices: Indices, costs: Costs, rng: np.random.Generator) -> None:
        """Fit from scratch. A failure costs `inf`."""

    def predict(self, indices: Indices) -> Costs:
        """The expected cost of each configuration, in the units of those it was fitted on."""
