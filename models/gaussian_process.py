"""The default surrogate of the Bayesian searcher."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunefork.models.embedding import Embedding, Points
from tunefork.models.features import Matrix
from tunefork.models.gaussian_process_algebra import Kriging
from tunefork.models.magnitudes import Magnitudes
from tunefork.models.priors import PriorScores
from tunefork.models.scores import normal_scores
from tunefork.models.surrogate import Observations, Posterior, expected_improvement
from tunefork.tuner.errors import require_positive, require_share
from tunefork.tuner.search.protocols import Costs, Indices
from tunefork.tuner.space.grid import Codes
from tunefork.tuner.space.space import Space

_FEWEST_OK = 3
_FEWEST_TO_LEARN = 4
"""From this many scores, the variance and the length scales are estimated."""
_RELEVANCE_STEP = 0.5
_RELEVANCE_PRECISION = 1.5
"""Of the normal prior on each relevance."""
_RELEVANCE_RANGE = (-5, 4)
_EXTREME_SCORE = 0.15
"""What a value at an end of its range adds to the mean, where no measurement is near."""
_DOUBLING_SCALE = 0.22
"""The prior standard deviation of what doubling a value adds to the score."""
_EXTREMENESS_SCALE = 0.35
"""The same for a correction to `_EXTREME_SCORE`, which all parameters share."""
_FEW_PARAMETERS = 4
"""With more, both scales shrink, or the search would spend its budget in the space's corners."""
_PRIOR_WEIGHT = 0.3
"""The priors' total weight in the mean before any measurement, and its standard deviation."""
_PRIOR_SCALE = 0.2
"""Scales the priors' scores as extra coordinates, so that similar scores mean nearby points."""


@dataclass
class GaussianProcess:
    """A Gaussian process on the normal scores of the costs' ranks.

    During the search it learns each parameter's length scale, a linear trend, and each prior's
    weight.

    Args:
        length_scale: Each parameter's initial length scale, where a feature spans 1. A larger one
            gives a smoother model.
        noise: The fraction of the scores' variance that is attributed to noise.
    """

    length_scale: float = 2.4
    noise: float = 0.03

    def __post_init__(self) -> None:
        require_positive("length_scale", self.length_scale, optional=False)
        require_share("noise", self.noise)

    def start(self, space: Space, rng: np.random.Generator, priors: Sequence[PriorScores]) -> None:
        self._codes_of = space.codes_of
        self._embed = Embedding(space.parameters.values())
        self._magnitudes = Magnitudes(space)
        self._prior_scores = priors
        parameters = len(set(self._embed.parameter_of))
        self._parameter_of = np.append(
            self._embed.parameter_of, parameters + np.arange(len(priors))
        )
        # For each parameter and each prior, the log of the factor on its squared distances.
        self._relevance = np.zeros(parameters + len(priors))

    def acquisition(self, candidates: Indices, observations: Observations) -> Costs:
        """The expected improvement."""
        posterior = self.posterior(candidates, observations)
        gain = posterior.known.min() - posterior.mean
        return expected_improvement(gain, posterior.spread)

    def posterior(self, candidates: Indices, observations: Observations) -> Posterior:
        """In normal scores. Pending proposals reduce the variance, not the mean."""
        order = np.argsort(observations.costs, kind="stable")
        indices, costs = observations.indices[order], observations.costs[order]
        failed = np.isinf(costs)
        # The optimum often lies next to a resource limit, so failures are modelled separately and
        # do not worsen their neighbours' scores. Until a few are ok, failures are scored too.
        separate = np.count_nonzero(~failed) >= _FEWEST_OK
        scores = normal_scores(costs[~failed] if separate else costs)
        known = np.concatenate([indices, observations.pending])
        every, count = np.concatenate([known, candidates]), len(known)
        codes = self._codes_of(every)
        points, trend = self._points(every, codes), self._trend_features(codes)
        kriging = Kriging(points[:count], self.noise, trend[:count])
        if self._prior_scores:
            residuals, prior_mean = self._regress_on_priors(kriging, indices, scores, candidates)
        else:
            residuals, prior_mean = self._assumed_mean(codes[: len(scores)], scores, codes[count:])
        mean, spread = kriging.predict(residuals, points[count:], trend[count:])
        if len(scores) >= _FEWEST_TO_LEARN and scores.any():
            spread *= math.sqrt(kriging.variance(residuals))
            self._learn_relevance(kriging.gradient(residuals))
        known_scores = np.full(len(costs), np.inf)
        known_scores[order[: len(scores)]] = scores
        return Posterior(known_scores, prior_mean + mean, spread)

    def _trend_features(self, codes: Codes) -> Matrix:
        """A trend extrapolates, so it reaches an optimum at the ends of the ranges sooner."""
        doublings = self._magnitudes.doublings(codes)
        parameters = doublings.shape[1]
        extremeness = self._magnitudes.extremeness(codes) - parameters / 2
        features = np.column_stack([_DOUBLING_SCALE * doublings, _EXTREMENESS_SCALE * extremeness])
        return features / max(1, parameters / _FEW_PARAMETERS)

    def _assumed_mean(self, scored: Codes, scores: Costs, candidates: Codes) -> tuple[Costs, Costs]:
        """The scores' residuals, and the mean at the candidates, if extreme values are worse."""
        known, others = (
            _EXTREME_SCORE * self._magnitudes.extremeness(codes) for codes in (scored, candidates)
        )
        return scores - (known - known.mean()), others - known.mean()

    def _regress_on_priors(
        self, kriging: Kriging, indices: Indices, scores: Costs, candidates: Indices
    ) -> tuple[Costs, Costs]:
        """The scores' residuals after regression on the priors, and the mean at the candidates.

        The weights come from Bayesian linear regression. Negative weights are clipped to zero.
        """
        prior_scores = self._prior_matrix(indices[: len(scores)])
        centre, count = prior_scores.mean(axis=0), len(self._prior_scores)
        white = kriging.whiten(prior_scores - centre)
        precision = white.T @ white + count / _PRIOR_WEIGHT**2 * np.eye(count)
        projection = white.T @ kriging.whiten(scores) + 1 / _PRIOR_WEIGHT
        weights = np.linalg.solve(precision, projection).clip(0)
        mean = (self._prior_matrix(candidates) - centre) @ weights
        return scores - (prior_scores - centre) @ weights, mean

    def _prior_matrix(self, indices: Indices) -> Points:
        """The priors' scores of these configurations, with a column for each prior."""
        return np.column_stack([prior(indices) for prior in self._prior_scores])

    def _points(self, indices: Indices, codes: Codes) -> Points:
        points = self._embed(codes)
        if self._prior_scores:
            scale = _PRIOR_SCALE / math.sqrt(len(self._prior_scores))
            points = np.hstack([points, scale * self._prior_matrix(indices)])
        scales = (np.exp(self._relevance / 2) / self.length_scale).astype(np.float32)
        points *= scales[self._parameter_of]
        return points

    def _learn_relevance(self, gradient: Costs) -> None:
        """One gradient step for each proposal, instead of a whole fit."""
        step = np.bincount(self._parameter_of, gradient) - _RELEVANCE_PRECISION * self._relevance
        self._relevance += _RELEVANCE_STEP * np.tanh(step / 2)
        self._relevance = self._relevance.clip(*_RELEVANCE_RANGE)
