"""A Gaussian process over configurations and sizes together."""

import math
from dataclasses import dataclass

import numpy as np

from tunefork.models.embedding import Points
from tunefork.models.features import Matrix
from tunefork.tuner.search.protocols import Costs, Indices

_LENGTH_SCALE = 2.4
"""Each parameter's initial length scale, where a feature spans 1."""
_DOUBLINGS_SCALE = 6.0
"""Likewise for each dimension of the size, in doublings."""
_OFFSET_VARIANCE = 0.05
"""Of a constant for each size, since a size's scores are relative to its best so far."""
_NOISE = 0.02
_PARAMETER_STEP, _DIMENSION_STEP = 0.25, 0.15
_FEWEST_TO_LEARN = 8
_FAILURE_TREND = 0.3
"""The variance of a linear term, since a limit on a resource cuts off one end of the space."""
_FAILURE_NOISE = 0.1


@dataclass(frozen=True)
class Sample:
    """Configurations at sizes. The first have scores; the rest are pending, or have failed."""

    points: Points
    sizes: Indices
    scores: Costs


class SizeModel:
    """Its covariance is a Matérn 5/2 kernel on the configuration times an exponential on the size.

    It learns a length scale for each parameter and each dimension of the size. So a measurement
    says much about nearby sizes if they have ranked configurations alike, and otherwise little.
    """

    def __init__(self, parameter_of: Indices, doublings: Matrix) -> None:
        """`parameter_of` gives each coordinate's parameter; `doublings` is as in `geometry`."""
        self._parameter_of, self._doublings = parameter_of, doublings
        # The logs of the factors on each parameter's and each dimension's distances.
        self._parameter_relevance = np.zeros(parameter_of.max(initial=-1) + 1)
        self._dimension_relevance = np.zeros(len(doublings))

    def distances_from(self, size: int) -> Costs:
        """To each size, in length scales."""
        return np.asarray(self._dimension_scales @ self._doublings[:, size])

    def predict(
        self, sample: Sample, points: Points, size: int, learn: bool
    ) -> tuple[Costs, Costs]:
        """The mean and standard deviation of the score of `points` at a size.

        Configurations with no score reduce only the deviation. With `learn`, the length
        scales then take one gradient step, under a standard normal prior, in place of a fit.
        """
        from scipy.linalg import blas, lapack

        scales = math.sqrt(5) * np.exp(self._parameter_relevance / 2) / _LENGTH_SCALE
        scales = scales[self._parameter_of]
        known, count, centre = sample.points * scales, len(sample.scores), sample.scores.mean()
        present, which = np.unique(sample.sizes, return_inverse=True)
        gaps = self._doublings[:, present][:, :, present] * self._dimension_scales[:, None, None]
        of_sizes = np.exp(-gaps.sum(axis=0))[which][:, which]
        distances = _distances(known, known)
        product = _matern(distances) * of_sizes
        covariance = product + _OFFSET_VARIANCE * (which[:, None] == which)
        covariance[np.diag_indices(len(known))] += _NOISE
        whitener = lapack.dtrtri(lapack.dpotrf(covariance, lower=1)[0], lower=1)[0]
        # The factor is triangular, so its corner is that of the measured configurations alone.
        corner = whitener[:count, :count]
        white = corner @ (sample.scores - centre)
        weights, variance = white @ corner, white @ white / count + 1e-9

        cross = _matern(_distances((points * scales).astype("f4"), known.astype("f4")))
        cross *= np.exp(-self.distances_from(size))[sample.sizes].astype("f4")
        cross += (_OFFSET_VARIANCE * (sample.sizes == size)).astype("f4")
        mean = centre + cross[:, :count] @ weights.astype("f4")
        explained = blas.strmm(1, whitener.astype("f4"), cross.T, lower=1, overwrite_b=1).T
        left = np.maximum(1 + _OFFSET_VARIANCE - np.vecdot(explained, explained), 1e-6)

        if learn and count >= _FEWEST_TO_LEARN:
            # The log likelihood's gradient by any setting is half of sum(terms * dK / dsetting).
            terms = corner.T @ corner - np.outer(weights, weights / variance)
            measured = np.s_[:count, :count]
            by_size = np.eye(len(present))[which[:count]]
            by_pair = by_size.T @ (terms * product[measured]) @ by_size
            _step(self._dimension_relevance, (gaps * by_pair).sum(axis=(1, 2)) / 2, _DIMENSION_STEP)
            terms *= of_sizes[measured] * (1 + distances[measured]) / np.exp(distances[measured])
            known = known[:count]
            gradient = (terms.sum(axis=1) @ known**2 - (known * (terms @ known)).sum(axis=0)) / 6
            by_parameter = np.asarray(np.bincount(self._parameter_of, gradient), np.float64)
            _step(self._parameter_relevance, by_parameter, _PARAMETER_STEP)
        return mean, np.sqrt(variance * left)

    @property
    def _dimension_scales(self) -> Costs:
        return np.exp(self._dimension_relevance) / _DOUBLINGS_SCALE


def success_probability(known: Points, ok: Costs, points: Points) -> Costs:
    """Of `points`, by Gaussian process regression on whether each of `known` was ok."""
    from scipy.linalg import solve

    centre, scale = known.mean(axis=0), math.sqrt(5) / _LENGTH_SCALE
    known = known - centre

    def covariance(rows: Points) -> Matrix:
        trend = _FAILURE_TREND * (rows @ known.T)
        return np.asarray(_matern(scale * _distances(rows, known)) + trend)

    own = covariance(known) + _FAILURE_NOISE * np.eye(len(known))
    weights = solve(own, ok - ok.mean(), assume_a="pos", check_finite=False)
    return np.asarray(np.clip(ok.mean() + covariance(points - centre) @ weights, 0.01, 1))


def _step(relevance: Costs, gradient: Costs, most: float) -> None:
    relevance += most * np.tanh((gradient - relevance) / 2)


def _distances(first: Matrix | Points, second: Matrix | Points) -> Matrix:
    squares = first @ (-2 * second.T)
    squares += np.vecdot(first, first)[:, None]
    squares += np.vecdot(second, second)
    return np.asarray(np.sqrt(np.abs(squares, out=squares), out=squares))


def _matern(distances: Matrix) -> Matrix:
    return np.asarray(((distances / 3 + 1) * distances + 1) / np.exp(distances))
