"""What the Bayesian searcher weighs besides the predicted cost."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from tunefork.models.magnitudes import Magnitudes
from tunefork.models.power_of_two import PowerOfTwoPenalty
from tunefork.models.priors import PriorScores
from tunefork.models.resource_models import FailureModel, SecondsModel
from tunefork.models.surrogate import Observations
from tunefork.tuner.search.protocols import Costs, Indices
from tunefork.tuner.space.space import Space

# Two assumptions lower a candidate's log weight: for each size that is not a power of two, and for
# each value at an end of its range. They fade, since they are divided by the proposals so far.
_INITIAL_PENALTIES = 20, 36
_LATER_PENALTIES = 60, 12
_FADE_FROM = 4

_PRIOR_PENALTY = 2
"""In the initial design, for each standard deviation by which the priors' score is worse."""
_MOST_TIMED = 100


class CandidateWeights:
    """Log weights from the chance of success, the seconds needed, and two assumptions."""

    def __init__(self, space: Space, priors: Sequence[PriorScores]) -> None:
        self._space, self._priors = space, priors
        self._size_penalty, self._magnitudes = PowerOfTwoPenalty(space), Magnitudes(space)
        self._failures, self._seconds = FailureModel(space, priors), SecondsModel(space)
        self._timed: deque[tuple[int, float, float]] = deque(maxlen=_MOST_TIMED)

    def add_seconds(self, index: int, building: float, running: float) -> None:
        self._timed.append((index, building, running))

    def initial(self, candidates: Indices, proposed: int) -> Costs:
        """For a random draw before anything is known, after so many others."""
        weights = self._failures.expected_log_success(candidates)
        for prior in self._priors:
            weights -= _PRIOR_PENALTY / len(self._priors) * prior(candidates)
        return weights - self._penalty(candidates, _INITIAL_PENALTIES, proposed)

    def of_improvement(self, candidates: Indices, observations: Observations) -> Costs:
        """For the expected improvement."""
        weights, failed = np.zeros(len(candidates)), np.isinf(observations.costs)
        pending = len(observations.pending)
        if not self._priors:  # which replace the assumptions
            weights -= self._penalty(candidates, _LATER_PENALTIES, len(failed) + pending)
        if failed.any() or any(prior.has_failures for prior in self._priors):
            weights += self._failures.log_success(candidates, observations.indices, failed)
        if self._timed:
            indices, building, running = zip(*self._timed, strict=True)
            # The builds in flight overlap, while the device runs one configuration at a time.
            seconds = np.array(building) / (1 + pending) + running
            timed = self._space.index_array(indices)
            weights -= np.log(self._seconds.predict(candidates, timed, seconds))
        return weights

    def _penalty(self, candidates: Indices, penalties: tuple[int, int], proposed: int) -> Costs:
        sizes = penalties[0] * self._size_penalty(candidates)
        ends = penalties[1] * self._magnitudes.extremeness(self._space.codes_of(candidates))
        return (sizes + ends) / max(proposed, _FADE_FROM)
