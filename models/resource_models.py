"""Models of where configurations fail, and of how long they take to try.

Both follow from the resources that a configuration needs, which are roughly products of its values,
and so linear in their logarithms. Both are therefore Gaussian processes with a linear kernel on the
logarithms, which extrapolates, plus a local kernel for whatever a plane does not explain.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tunefork.models.embedding import Embedding, Points
from tunefork.models.features import Matrix
from tunefork.models.gaussian_process_algebra import correlations
from tunefork.models.magnitudes import Magnitudes
from tunefork.models.priors import PriorScores
from tunefork.tuner.search.protocols import Costs, Indices
from tunefork.tuner.space.grid import Codes
from tunefork.tuner.space.space import Space

_LENGTH_SCALE = 1.5

# In log odds of failure. A slope is the effect of doubling one value, and a spread is the standard
# deviation of a normal prior.
_INTERCEPT, _INTERCEPT_SPREAD = -1.0, 2.0
_SHARED_SLOPE, _SHARED_SLOPE_SPREAD = 0.5, 2.0
"""A slope that all parameters share. It is positive at first, since larger values fail more."""
_OWN_SLOPE_SPREAD = 3.0
_VALUE_SPREAD = 3.0
_PRIOR_EFFECT, _PRIOR_EFFECT_SPREAD = 4.0, 2.0
"""The effect of having failed in the priors."""

_MOST_NEWTON_STEPS = 8
_LONGEST_STEP = 3.0
_CONVERGED = 0.1
"""A step that changes no probability by this much is the last. The next fit goes on from there."""

# In the logarithm of the seconds, and relative to the local kernel's standard deviation.
_SECONDS_SLOPE_SPREAD = 0.3
_SECONDS_NOISE = 0.2
"""A large variance, since a compiler's first build and a busy machine are slow by chance."""
_LEAST_SECONDS = 1e-3


@dataclass(frozen=True)
class _Inputs:
    """A row for each configuration: its codes, its point for the local kernel, and its features."""

    codes: Codes
    local: Points
    linear: Matrix

    def covariances(self, others: "_Inputs") -> Matrix:
        return np.asarray(self.linear @ others.linear.T + correlations(self.local, others.local))


class FailureModel:
    """A Gaussian process classifier, at the mode of its posterior.

    Each value has an effect of its own too, so that one that always fails is not taken for a limit.
    """

    def __init__(self, space: Space, priors: Sequence[PriorScores]) -> None:
        self._codes_of, self._priors = space.codes_of, priors
        self._embed, self._magnitudes = Embedding(space.parameters.values()), Magnitudes(space)
        self._varied = [at for at, own in enumerate(space.parameters.values()) if len(own) > 1]
        self._last_fit: dict[int, float] = {}

    def expected_log_success(self, candidates: Indices) -> Costs:
        """The log probability that each candidate is ok, before any measurement."""
        return np.asarray(-np.logaddexp(0, self._inputs(candidates)[1]))

    def log_success(
        self, candidates: Indices, indices: Indices, failed: NDArray[np.bool_]
    ) -> Costs:
        """The log probability that each candidate is ok, given which of `indices` failed."""
        (inputs, log_odds), (known, expected) = self._inputs(candidates), self._inputs(indices)
        weights = self._fit(indices, self._covariances(known, known), expected, failed)
        return np.asarray(-np.logaddexp(0, log_odds + self._covariances(inputs, known) @ weights))

    def _inputs(self, indices: Indices) -> tuple[_Inputs, Costs]:
        """With the log odds of failure that are expected before any measurement."""
        codes = self._codes_of(indices)
        doublings = self._magnitudes.doublings(codes)
        total = doublings.sum(axis=1)
        in_priors = np.zeros(len(indices))
        for prior in self._priors:
            in_priors += prior.failures(indices) / len(self._priors)
        linear = (
            np.full(len(indices), _INTERCEPT_SPREAD),
            _SHARED_SLOPE_SPREAD * total,
            _OWN_SLOPE_SPREAD * doublings,
            _PRIOR_EFFECT_SPREAD * in_priors,
        )
        inputs = _Inputs(codes, self._embed(codes) / _LENGTH_SCALE, np.column_stack(linear))
        return inputs, _INTERCEPT + _SHARED_SLOPE * total + _PRIOR_EFFECT * in_priors

    def _covariances(self, rows: _Inputs, columns: _Inputs) -> Matrix:
        equal_values = np.zeros((len(rows.codes), len(columns.codes)), np.int16)
        for at in self._varied:
            equal_values += rows.codes[:, at, None] == columns.codes[:, at]
        return rows.covariances(columns) + _VALUE_SPREAD**2 * equal_values

    def _fit(
        self, indices: Indices, covariance: Matrix, expected: Costs, failed: NDArray[np.bool_]
    ) -> Costs:
        """Each measurement's weight in a prediction, by Newton's method from the last fit."""
        log_odds = np.array([self._last_fit.get(index, 0.0) for index in indices.tolist()])
        for _ in range(_MOST_NEWTON_STEPS):
            chance = (1 + np.tanh(log_odds / 2)) / 2
            curvature = np.maximum(chance * (1 - chance), 1e-4)
            targets = log_odds - expected + (failed - chance) / curvature
            weights = np.linalg.solve(covariance + np.diag(1 / curvature), targets)
            step = expected + covariance @ weights - log_odds
            log_odds += step.clip(-_LONGEST_STEP, _LONGEST_STEP)
            if (abs(step) * curvature).max() < _CONVERGED:
                break
        self._last_fit = dict(zip(indices.tolist(), log_odds.tolist(), strict=True))
        return np.asarray(weights)


class SecondsModel:
    """A Gaussian process on the logarithm of the seconds."""

    def __init__(self, space: Space) -> None:
        self._codes_of = space.codes_of
        self._embed, self._magnitudes = Embedding(space.parameters.values()), Magnitudes(space)

    def predict(self, candidates: Indices, indices: Indices, seconds: Costs) -> Costs:
        """The seconds of each candidate, given those of `indices`."""
        logs, known = np.log(np.maximum(seconds, _LEAST_SECONDS)), self._inputs(indices)
        covariance = known.covariances(known) + _SECONDS_NOISE * np.eye(len(indices))
        weights = np.linalg.solve(covariance, logs - logs.mean())
        predicted = logs.mean() + self._inputs(candidates).covariances(known) @ weights
        # Nothing is expected to be quicker than the quickest so far, or the search would chase it.
        return np.asarray(np.exp(np.maximum(predicted, logs.min())))

    def _inputs(self, indices: Indices) -> _Inputs:
        codes = self._codes_of(indices)
        doublings = _SECONDS_SLOPE_SPREAD * self._magnitudes.doublings(codes)
        linear = np.column_stack([np.ones(len(indices)), doublings])
        return _Inputs(codes, self._embed(codes) / _LENGTH_SCALE, linear)
