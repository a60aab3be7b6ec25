"""The surrogate interface of the Bayesian searcher, and its acquisition function."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tunefork.models.priors import PriorScores
from tunefork.tuner.errors import SearcherError
from tunefork.tuner.search.protocols import Costs, Indices, Model
from tunefork.tuner.space.space import Space

_ASSUMED_SPREAD = 0.1
"""The uncertainty of a model that reports none, in standard deviations of the costs."""


@dataclass(frozen=True)
class Observations:
    """The measured configurations, their costs, and the proposals that are still pending."""

    indices: Indices
    costs: Costs
    pending: Indices


@dataclass(frozen=True)
class Posterior:
    """A surrogate's belief about each candidate, on any scale that increases with the cost."""

    known: Costs
    """The observations' costs on that scale."""
    mean: Costs
    spread: Costs


class Surrogate(Protocol):
    def start(self, space: Space, rng: np.random.Generator, priors: Sequence[PriorScores]) -> None:
        """Reset all state for a new search."""

    def acquisition(self, candidates: Indices, observations: Observations) -> Costs:
        """The acquisition value of each candidate. Higher is better; only the order matters."""

    def posterior(self, candidates: Indices, observations: Observations) -> Posterior:
        """For acquisition functions over several surrogates. Some observation must be ok."""


@dataclass
class ModelSurrogate:
    """Any `Model` as a surrogate. With `spread(indices)`, it maximises expected improvement."""

    model: Model

    def start(self, space: Space, rng: np.random.Generator, priors: Sequence[PriorScores]) -> None:
        self._space, self._rng = space, rng

    def acquisition(self, candidates: Indices, observations: Observations) -> Costs:
        if np.isfinite(observations.costs).sum() < 2:
            return self._rng.random(len(candidates))
        gain: Costs = observations.costs.min() - self._fit_and_predict(candidates, observations)
        if not hasattr(self.model, "spread"):
            return gain
        with np.errstate(invalid="ignore", over="ignore"):
            return np.nan_to_num(expected_improvement(gain, self._spread(candidates)))

    def posterior(self, candidates: Indices, observations: Observations) -> Posterior:
        ok = observations.costs[np.isfinite(observations.costs)]
        ones = np.ones(len(candidates))
        if len(ok) < 2:
            return Posterior(observations.costs, ok[0] * ones, ones)
        mean = np.minimum(self._fit_and_predict(candidates, observations), 2 * ok.max() - ok.min())
        if hasattr(self.model, "spread"):
            return Posterior(observations.costs, mean, self._spread(candidates))
        return Posterior(observations.costs, mean, _ASSUMED_SPREAD * (ok.std() or 1) * ones)

    def _fit_and_predict(self, candidates: Indices, observations: Observations) -> Costs:
        ok = observations.costs[np.isfinite(observations.costs)]
        # Pending proposals get the median cost ("constant liar"), which spreads a batch out.
        indices = np.concatenate([observations.indices, observations.pending])
        costs = np.append(observations.costs, np.full(len(observations.pending), np.median(ok)))
        self.model.fit(self._space, indices, costs, self._rng)
        return self._call_model("predict", candidates)

    def _spread(self, candidates: Indices) -> Costs:
        return np.maximum(self._call_model("spread", candidates), np.finfo(np.float32).tiny)

    def _call_model(self, method: str, candidates: Indices) -> Costs:
        values = np.asarray(getattr(self.model, method)(candidates), dtype=np.float64)
        if values.shape != candidates.shape or np.isnan(values).any():
            raise SearcherError(
                f"{type(self.model).__name__}.{method} must return a number for each of the "
                f"{len(candidates)} indices, and no NaN; it returned the shape {values.shape}"
            )
        return values


def expected_improvement(gain: Costs, spread: Costs) -> Costs:
    """The mean of max(0, x), where x is normal around `gain`."""
    z = np.divide(gain, spread, dtype=np.float64)
    return np.asarray(spread * (z * normal_cdf(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi)))


def normal_cdf(z: Costs) -> Costs:
    """Without SciPy, whose import would delay the first proposals."""
    values = map(math.erfc, (z / -math.sqrt(2)).ravel().tolist())
    return np.fromiter(values, np.float64, z.size).reshape(z.shape) / 2
