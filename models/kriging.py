"""The algebra of a Gaussian process with a Matérn 5/2 kernel and a variance of 1."""

import numpy as np

from tunefork.models.embedding import Points
from tunefork.models.features import Matrix
from tunefork.tuner.protocols import Costs

_LEAST_NOISE = 1e-4
"""Less would let rounding in single precision show."""


class Kriging:
    """Conditions on `points`, which are in units of the length scale.

    The Cholesky factor is triangular, so its top left corner is that of the first few points. One
    factor thus serves values known at the first points only, and the variance left by them all.
    """

    def __init__(self, points: Points, noise: float) -> None:
        from scipy.linalg import lapack

        self._points = points
        self._distances = _distances(points.astype(np.float64), points.astype(np.float64))
        covariance = _matern(self._distances) + max(noise, _LEAST_NOISE) * np.eye(len(points))
        self._whitener: Matrix = lapack.dtrtri(np.linalg.cholesky(covariance), lower=1)[0]

    def whiten(self, values: Matrix | Points) -> Matrix:
        """Values at the first points, as independent draws of unit variance."""
        return self._whitener[: len(values), : len(values)] @ values

    def weights(self, values: Costs) -> Points:
        """What turns `covariance` into the mean, given values at the first points."""
        return (self.whiten(values) @ self._whitener[: len(values)]).astype(np.float32)

    def covariance(self, others: Points) -> Points:
        """A row for each of `others`, a column for each point."""
        return _matern(_distances(others, self._points))

    def spread(self, covariance: Points) -> Points:
        """The standard deviation that is left once every point is known."""
        explained = covariance @ self._whitener.T.astype(np.float32)
        return np.asarray(np.sqrt(np.maximum(1 - np.vecdot(explained, explained), 1e-6)))

    def slopes(self, values: Costs) -> Costs:
        """How the log likelihood grows with the log of each coordinate's squared scale.

        The values' own variance is taken to be whatever fits them best.
        """
        count = len(values)
        whitener, distances = self._whitener[:count, :count], self._distances[:count, :count]
        weights = self.whiten(values) @ whitener
        variance = values @ weights / count + 1e-9
        surprise = np.outer(weights, weights / variance) - whitener.T @ whitener
        pull = surprise * (1 + distances) * np.exp(-distances) * (-5 / 6)
        points = self._points[:count].astype(np.float64)
        return np.asarray(pull.sum(axis=1) @ points**2 - (points * (pull @ points)).sum(axis=0))


def _distances(first: Points | Matrix, second: Points | Matrix) -> Points:
    """Times the root of 5, as the kernel takes them."""
    squares = first @ (-10 * second.T)
    squares += 5 * np.vecdot(first, first)[:, None]
    squares += 5 * np.vecdot(second, second)
    return np.asarray(np.sqrt(np.abs(squares, out=squares), out=squares))


def _matern(distances: Points) -> Points:
    # In place, since new arrays of this size cost more than the arithmetic.
    covariance = distances * (1 / 3)
    covariance += 1
    covariance *= distances
    covariance += 1
    covariance /= np.exp(distances)
    return covariance
