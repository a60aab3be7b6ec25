"""The default surrogate of the Bayesian searcher."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunefork.models.embedding import Embedding, Points
from tunefork.models.kriging import Kriging
from tunefork.models.priors import Opinion
from tunefork.models.regression import one_thread
from tunefork.models.scores import normal_scores
from tunefork.models.surrogate import Evidence, expected_improvement
from tunefork.tuner.errors import require_positive
from tunefork.tuner.protocols import Costs, Indices
from tunefork.tuner.space import Space

_RATE = 0.3
_SIG = 1.0
_BETA = 0.7
_FAIL = "skip"
_FP = 2
_PF = 0.2
_W0 = 1.0
_TAU = 0.5
_WARP = None


@dataclass
class GaussianProcess:
    """A Gaussian process on the normal scores of the costs' ranks."""

    length_scale: float = 2.8
    noise: float = 0.01

    def __post_init__(self) -> None:
        require_positive("length_scale", self.length_scale, optional=False)
        require_positive("noise", self.noise, optional=False)

    def start(self, space: Space, rng: np.random.Generator, opinions: Sequence[Opinion]) -> None:
        import scipy.linalg  # noqa: F401  (`one_thread` limits only the libraries that are loaded)

        self._codes = space.codes
        self._embed = Embedding(space.parameters.values())
        self._opinions = opinions
        parameters = len(set(self._embed.owners))
        self._owners = np.append(self._embed.owners, parameters + np.arange(len(opinions)))
        self._relevance = np.zeros(parameters + len(opinions))

    def promise(self, candidates: Indices, evidence: Evidence) -> Costs:
        with one_thread():
            return self._promise(candidates, evidence)

    def _promise(self, candidates: Indices, evidence: Evidence) -> Costs:
        order = np.argsort(evidence.costs, kind="stable")
        costs = evidence.costs[order]
        failed = np.isinf(costs)
        known = np.concatenate([evidence.indices[order], evidence.pending])
        scores = (_WARP or normal_scores)(costs[~failed] if _FAIL == "skip" else costs)
        points, guesses = self._locate(known)
        kriging = Kriging(points, self.noise)
        others, other_guesses = self._locate(candidates)
        covariance = kriging.covariance(others)

        residuals, trend = scores, 0.0
        if self._opinions:
            centre = guesses[: len(scores)].mean(axis=0)
            basis = guesses[: len(scores)] - centre
            white, count = kriging.whiten(basis), len(self._opinions)
            precision = count / _TAU**2
            trust = np.linalg.solve(
                white.T @ white + precision * np.eye(count),
                white.T @ kriging.whiten(scores) + precision * _W0 / count,
            ).clip(0)
            residuals, trend = scores - basis @ trust, (other_guesses - centre) @ trust
        mean = trend + covariance @ kriging.weights(residuals)
        promise = expected_improvement(scores[0] - mean, _BETA * kriging.spread(covariance))
        if failed.any():
            promise *= np.clip(1 - covariance @ kriging.weights(failed * 1.0), 0.01, 1) ** _FP
        if len(scores) >= 8:
            slopes = np.bincount(self._owners, kriging.slopes(residuals))
            self._relevance += _RATE * np.tanh((slopes - self._relevance / _SIG**2) / 2)
        return promise

    def _locate(self, indices: Indices) -> tuple[Points, Points]:
        points = self._embed(self._codes[indices])
        guesses = np.array([opinion(indices) for opinion in self._opinions], dtype=np.float32).T
        if self._opinions:
            points = np.hstack([points, _PF / math.sqrt(len(self._opinions)) * guesses])
        points *= (np.exp(self._relevance / 2) / self.length_scale).astype(np.float32)[self._owners]
        return points, guesses
