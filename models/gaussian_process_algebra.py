"""Gaussian process regression (kriging) with a rational quadratic kernel and unit variance.

It needs only NumPy, since importing SciPy would delay a search's first proposals.
"""

from collections.abc import Iterator

import numpy as np

from tunefork.models.embedding import Points
from tunefork.models.features import Matrix
from tunefork.tuner.search.protocols import Costs

_DECAY = 2.0
"""The correlation at a distance d is 1 / (1 + this * d²)."""
_LEAST_NOISE = 1e-4
"""With less, single-precision rounding errors become significant."""
_BLOCK = 60_000
"""Covariances computed at a time. Larger blocks leave the CPU cache, and take twice as long."""
_SMALL_MATRIX = 40


def correlations(rows: Points | Matrix, columns: Points | Matrix) -> Matrix:
    """The kernel between two sets of points, which are in units of the length scale.

    It is a mixture of many length scales, which suits costs that have both trends and cliffs.
    """
    squares = rows @ (-2 * _DECAY * columns.T)  # |a - b|² = |a|² + |b|² - 2ab
    squares += _DECAY * np.vecdot(rows, rows)[:, None]
    squares += _DECAY * np.vecdot(columns, columns) + 1
    return np.asarray(np.reciprocal(squares, out=squares))


class Kriging:
    """A Gaussian process conditioned on `points`, which are in units of the length scale.

    The Cholesky factor is triangular, so its top left corner is that of the first few points. One
    factor thus gives the mean from values at the first points, and the variance from all points.

    `trend` has a row of features for each point. They add a linear kernel, which is a linear trend
    whose weights have standard normal priors.
    """

    def __init__(self, points: Points, noise: float, trend: Matrix) -> None:
        self._points, self._trend = points.astype(np.float64), trend
        self._correlations = correlations(self._points, self._points)
        covariance = self._correlations + max(noise, _LEAST_NOISE) * np.eye(len(points))
        covariance += trend @ trend.T
        self._whitener = _invert_lower_triangle(np.linalg.cholesky(covariance).astype(np.float64))

    def whiten(self, values: Matrix | Points) -> Matrix:
        """Transform values at the first points to independent variables of unit variance."""
        return self._whitener[: len(values), : len(values)] @ values

    def variance(self, values: Costs) -> float:
        """The maximum-likelihood estimate of the process's variance."""
        white = self.whiten(values)
        return float(white @ white) / len(values) + 1e-9

    def mean(self, values: Matrix, others: Points, trend: Matrix) -> Matrix:
        """The posterior mean at `others`, given values (or rows of them) at the first points."""
        weights = self._weights(values).astype(np.float32)
        return np.concatenate([block @ weights for block in self._covariances(others, trend)])

    def predict(self, values: Costs, others: Points, trend: Matrix) -> tuple[Costs, Costs]:
        """The posterior mean and standard deviation at `others`, whose features are `trend`."""
        weights = self._weights(values).astype(np.float32)
        whitener = self._whitener.T.astype(np.float32)
        means, explained = [], []
        for block in self._covariances(others, trend):
            means.append(block @ weights)
            white = block @ whitener
            explained.append(np.vecdot(white, white))
        variances = 1 + np.vecdot(trend, trend) - np.concatenate(explained)
        return np.concatenate(means), np.sqrt(np.maximum(variances, 1e-6))

    def gradient(self, values: Costs) -> Costs:
        """The gradient of the log likelihood by the log of each coordinate's squared scale."""
        count = len(values)
        whitener, points = self._whitener[:count, :count], self._points[:count]
        weights = self._weights(values)[:count]
        terms = whitener.T @ whitener - np.outer(weights, weights / self.variance(values))
        terms *= _DECAY * self._correlations[:count, :count] ** 2
        return np.asarray(terms.sum(axis=1) @ points**2 - (points * (terms @ points)).sum(axis=0))

    def _weights(self, values: Matrix) -> Matrix:
        return self._whitener[: len(values)].T @ self.whiten(values)

    def _covariances(self, others: Points, trend: Matrix) -> Iterator[Matrix]:
        """Blocks with a row for each of `others`, and a column for each point."""
        points, step = self._points.astype(np.float32), _BLOCK // len(self._points)
        for start in range(0, max(1, len(others)), step):
            block = correlations(others[start : start + step], points)
            block += trend[start : start + step] @ self._trend.T
            yield block


def _invert_lower_triangle(lower: Matrix) -> Matrix:
    """By halves, which is several times quicker than NumPy's general inverse."""
    if len(lower) <= _SMALL_MATRIX:
        return np.asarray(np.linalg.inv(lower), dtype=np.float64)
    half, inverse = len(lower) // 2, np.zeros_like(lower)
    inverse[:half, :half] = top = _invert_lower_triangle(lower[:half, :half])
    inverse[half:, half:] = bottom = _invert_lower_triangle(lower[half:, half:])
    inverse[half:, :half] = -bottom @ lower[half:, :half] @ top
    return inverse
