"""Adapts scikit-learn regressors to the `Model` protocol."""

import sys
import warnings
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from tunefork.models.features import Features
from tunefork.models.scores import costs_at, normal_scores
from tunefork.tuner.search.protocols import Costs, Indices
from tunefork.tuner.space.space import Space

_CHUNK = 8192


class Regression(ABC):
    """Fits a regressor from the configurations' features to the normal scores of their costs."""

    precision: ClassVar[DTypeLike] = np.float64
    """The dtype of the features passed to the regressor's `predict`."""

    @abstractmethod
    def regressor(self, seed: int) -> Any:
        """A new regressor, with `fit(features, scores)` and `predict(features)`."""

    def fit(self, space: Space, indices: Indices, costs: Costs, rng: np.random.Generator) -> None:
        from sklearn.exceptions import ConvergenceWarning

        self._features = Features(space)
        self._costs = np.asarray(costs, dtype=np.float64)
        self._scores = normal_scores(self._costs)
        self._fitted = self.regressor(int(rng.integers(2**32)))
        with warnings.catch_warnings(), one_thread():
            # Stopping early is intended: only the order of the best few matters.
            warnings.simplefilter("ignore", ConvergenceWarning)
            self._fitted.fit(self._features(indices), self._scores)

    def predict(self, indices: Indices) -> Costs:
        return costs_at(self.scores(indices), self._scores, self._costs)

    def scores(self, indices: Indices) -> Costs:
        """The predicted normal scores: ordered like the predicted costs, and cheaper to compute."""
        scores = np.empty(len(indices))
        with one_thread():
            for start in range(0, len(indices), _CHUNK):
                chunk = slice(start, start + _CHUNK)
                features = self._features.by_column(indices[chunk], self.precision)
                scores[chunk] = np.ravel(self._fitted.predict(features))
        return scores


@dataclass
class Regressor(Regression):
    """Any scikit-learn regressor. It is cloned for each fit, and seeded where it has no seed."""

    estimator: Any

    def regressor(self, seed: int) -> Any:
        from sklearn.base import clone

        fresh = clone(self.estimator)
        settings = fresh.get_params()
        unseeded = [k for k, v in settings.items() if k.endswith("random_state") and v is None]
        return fresh.set_params(**dict.fromkeys(unseeded, seed))


def one_thread() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, so that a seed gives the same search on any number of cores."""
    pools = _thread_pools("scipy.linalg" in sys.modules)
    limit: AbstractContextManager[object] = pools.limit(limits=1, user_api="blas")
    return limit


@cache
def _thread_pools(with_scipy: bool) -> Any:
    """Only loaded libraries are found, so they are looked up again once SciPy has added its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
