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
    """The protocol of a search algorithm: it proposes configurations and receives their costs.

    Any class with these three methods is a searcher, and it need not inherit from this one. A
    configuration is identified by its index in the space. Test yours with `check_searcher`.

    Examples:
        >>> from tunefork import Function, Space, tune
        >>> class Guess:
        ...     def start(self, space, rng, budget):
        ...         self.space, self.rng = space, rng
        ...
        ...     def ask(self, n):
        ...         return self.space.sample(self.rng, n)
        ...
        ...     def tell(self, indices, costs):
        ...         pass
        >>> target = Function(lambda x: x, Space({"x": range(1, 100)}))
        >>> len(tune(target, searcher=Guess(), budget=10).measurements)
        10
    """

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        """Begin a new search, and discard the state of any earlier one.

        Args:
            space: The configurations to choose from.
            rng: The generator to use for every random choice, so that a seed fixes the search.
            budget: The most distinct configurations that will be measured.
        """

    def ask(self, n: int) -> Sequence[int]:
        """Propose the next configurations to measure.

        Args:
            n: The number of proposals wanted. Returning more or fewer is allowed.

        Returns:
            Indices into the space. Return none to wait for the costs of earlier proposals; if no
            costs are pending, that ends the search.
        """

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        """Receive the costs for the oldest `ask` that has not been answered yet.

        Args:
            indices: The indices that were proposed.
            costs: The cost of each. Lower is better, and a failure costs `inf`.
        """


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
class WarmStartSearcher(Protocol):
    """An optional extension of `Searcher`, to learn from what the run measured before it began."""

    def tell_earlier(self, indices: Sequence[int]) -> None:
        """Called after `start`. These count as its first ask, and towards its budget.

        It is not named `warm_start`, which users' searchers may have with another meaning.
        """


@runtime_checkable
class Model(Protocol):
    """The protocol of a model: it predicts the costs of configurations from measured ones.

    Any class with these two methods can be passed as `tune(model=...)`, and it need not inherit
    from this one. Test yours with `check_model`.
    """

    def fit(self, space: Space, indices: Indices, costs: Costs, rng: np.random.Generator) -> None:
        """Fit the model to measurements, and discard any earlier fit.

        Args:
            space: The space that the indices refer to.
            indices: The indices of the measured configurations.
            costs: The cost of each. A failure costs `inf`.
            rng: The generator to use for every random choice.
        """

    def predict(self, indices: Indices) -> Costs:
        """Return the predicted cost of each configuration, in the units that `fit` received.

        Args:
            indices: Indices into the space that was given to `fit`.
        """
