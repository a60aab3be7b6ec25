"""The acquisition function for several objectives, or for bounds: expected hypervolume improvement.

The hypervolume of a front is the volume that it dominates, up to a reference point.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tunefork.models.surrogate import (
    Observations,
    Posterior,
    Surrogate,
    expected_improvement,
    normal_cdf,
)
from tunefork.tuner.results import pareto
from tunefork.tuner.results.pareto import Points
from tunefork.tuner.search.protocols import Costs, Indices

_Mask = NDArray[np.bool_]

# These bound the work of a proposal. Beyond them, only a part of the front is subtracted.
_MOST_POINTS = 40
_MOST_BOXES = 300

_REFERENCE_MARGIN = 0.1
"""The reference point lies this many standard deviations beyond the front's worst values."""
_WIDE_EVERY = 5
"""So often, it lies beyond all measurements instead, which finds distant ends of the front."""
_EXPLORATION = 1.3
"""Scales the predicted standard deviation, since a front needs a wider search than an optimum."""


class HypervolumeAcquisition:
    """Has a surrogate for each objective, and a last one for the violation of the bounds."""

    def __init__(self, surrogates: Sequence[Surrogate]) -> None:
        *self._objectives, self._violation = surrogates
        self._calls = 0

    def __call__(self, candidates: Indices, observations: Observations, values: Points) -> Costs:
        """`values` has a row for each observation: its costs, and then its violation."""
        *columns, violations = (replace(observations, costs=column) for column in values.T)
        inside, ok = violations.costs == 0, np.isfinite(violations.costs)
        if not inside.any():
            return self._violation.acquisition(candidates, violations)
        self._calls += 1
        posteriors = [
            surrogate.posterior(candidates, column)
            for surrogate, column in zip(self._objectives, columns, strict=True)
        ]
        known = np.column_stack([posterior.known for posterior in posteriors])
        front = known[inside][pareto.front(known[inside])]
        reference = (front if self._calls % _WIDE_EVERY else known[ok]).max(axis=0)
        reference += _REFERENCE_MARGIN * np.where((std := known[ok].std(axis=0)) > 0, std, 1)
        acquisition = _expected_improvement(posteriors, front, reference)
        if (ok & ~inside).any():
            posterior = self._violation.posterior(candidates, violations)
            acquisition *= _probability_inside(posterior, inside, ok & ~inside)
        return acquisition


def undominated_boxes(front: Points, reference: Costs) -> tuple[Points, Points]:
    """The lower and upper corners of disjoint boxes that fill what `front` does not dominate."""
    lower, upper = np.full((1, len(reference)), -np.inf), reference[None].copy()
    for point in front:
        if len(lower) > _MOST_BOXES:
            break
        cut = (point < upper).all(axis=1)
        pieces, low, high = [(lower[~cut], upper[~cut])], lower[cut], upper[cut]
        for axis, value in enumerate(point):
            below = low[:, axis] < value
            pieces.append((low[below], high[below]))
            pieces[-1][1][:, axis] = value
            low[below, axis] = value
        lower, upper = map(np.concatenate, zip(*pieces, strict=True))
    return lower, upper


def _expected_improvement(
    posteriors: Sequence[Posterior], front: Points, reference: Costs
) -> Costs:
    """Exact for independent objectives: in each box, it is a product of their improvements."""
    lower, upper = undominated_boxes(front[pareto.spread_out(front, _MOST_POINTS)], reference)
    volumes = np.ones((len(lower), len(posteriors[0].mean)))
    for posterior, low, high in zip(posteriors, lower.T, upper.T, strict=True):
        levels, places = np.unique([low, high], return_inverse=True)
        below = np.zeros((len(levels), len(posterior.mean)))  # the first level is minus infinity
        below[1:] = expected_improvement(
            levels[1:, None] - posterior.mean, _EXPLORATION * posterior.spread
        )
        volumes *= below[places[1]] - below[places[0]]
    return np.asarray(volumes.sum(axis=0))


def _probability_inside(violation: Posterior, inside: _Mask, outside: _Mask) -> Costs:
    limit = (violation.known[inside].max() + violation.known[outside].min()) / 2
    return normal_cdf((limit - violation.mean) / violation.spread)
