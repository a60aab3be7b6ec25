"""Bayesian optimisation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tunefork.models.gaussian_process import GaussianProcess
from tunefork.models.hypervolume import HypervolumeAcquisition
from tunefork.models.priors import Priors, PriorScores, Sources
from tunefork.models.registry import as_model
from tunefork.models.regression import one_thread
from tunefork.models.surrogate import ModelSurrogate, Observations, Surrogate
from tunefork.searchers.candidate_weights import CandidateWeights
from tunefork.searchers.candidates import CandidatePool
from tunefork.searchers.state import SearchState
from tunefork.tuner.errors import require_count
from tunefork.tuner.results import pareto
from tunefork.tuner.search.protocols import Costs, Indices
from tunefork.tuner.space.space import Space

# These bound the work of a proposal, whatever the budget and the batch.
_MAX_OBSERVATIONS = 200
_MOST_PENDING = 64

_BEST_TO_EXPAND = 3
_FRONT_TO_EXPAND = 6
_PATIENCE = 10
_LOCAL_SHARE = 0.5
"""After `_PATIENCE` results with no new best, this share of proposals are the best's neighbours."""


@dataclass
class Bayes:
    """Bayesian optimisation, named `"bayes"`. It is the default searcher.

    It fits a surrogate model to the costs so far, and proposes the configuration with the highest
    expected improvement. With several objectives, that is the improvement of the Pareto front's
    hypervolume.

    Args:
        priors: Results from other devices or problem sizes to learn from, or the paths of their
            files, as in `Bayes(priors=["gemm_A100.json"])`.
        surrogate: The model of the costs: a `GaussianProcess`, which is the default, or any model
            that `tune` accepts.
        starts: The number of configurations to propose before the surrogate is used.
    """

    priors: Sources = ()
    surrogate: Any = None
    starts: int = 4

    def __post_init__(self) -> None:
        require_count("starts", self.starts, optional=False)
        self.priors = Priors.of(self.priors) or ()
        _as_surrogate(self.surrogate)

    def with_priors(self, more: Sources) -> "Bayes":
        """A searcher with these settings and further priors."""
        return replace(self, priors=Priors.of(self.priors) + Priors.of(more))

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        self._state = SearchState(space, rng, budget)
        self._prior_scores = [PriorScores(prior, space, rng) for prior in Priors.of(self.priors)]
        self._surrogate = self._start_surrogate()
        self._pool = CandidatePool(space, rng, [prior.best_indices for prior in self._prior_scores])
        self._weights = CandidateWeights(space, self._prior_scores)
        self._initial_count = 0
        self._told_since_best = 0
        self._told: list[tuple[float, int]] = []
        self._pending: list[int] = []
        self._chosen: list[int] = []
        self._values: dict[int, tuple[float, ...]] = {}
        """With several objectives or with bounds: each index's costs, and then its violation."""
        self._front: list[int] = []

    def tell_earlier(self, indices: Sequence[int]) -> None:
        for index in indices:
            self._state.mark_tried(index)
        self._pending += indices

    def ask(self, n: int) -> Sequence[int]:
        return self._state.propose(self._next)

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        for index, cost in zip(indices, costs, strict=True):
            self._state.record(index, cost)
            self._told.append((cost, index))
            self._pending.remove(index)
            ranking = self._state.ranking
            self._told_since_best += 1
            if ranking and ranking[0][1] == index:
                self._told_since_best = 0

    def tell_seconds(
        self, indices: Sequence[int], building: Sequence[float], running: Sequence[float]
    ) -> None:
        for index, built, ran in zip(indices, building, running, strict=True):
            if not math.isnan(built):
                self._weights.add_seconds(index, built, ran)

    def tell_objectives(
        self, indices: Sequence[int], costs: Sequence[Sequence[float]], violations: Sequence[float]
    ) -> None:
        if not self._values:
            surrogates = [self._start_surrogate() for _ in range(len(costs[0]) + 1)]
            self._hypervolume = HypervolumeAcquisition(surrogates)
        for index, own, violation in zip(indices, costs, violations, strict=True):
            self._values[index] = *own, violation
        rivals = self._state.space.index_array([*self._front, *indices])
        values = self._values_at(rivals)
        # While none meets the bounds, the closest stand in for the front.
        closest = values[:, -1] == values[:, -1].min()
        self._front = rivals[closest][pareto.front(values[closest, :-1])].tolist()

    def _start_surrogate(self) -> Surrogate:
        surrogate = _as_surrogate(self.surrogate)
        surrogate.start(self._state.space, self._state.rng, self._prior_scores)
        return surrogate

    def _next(self) -> int:
        if not self._chosen:
            with one_thread():
                self._chosen = self._choose()
        self._pending.append(index := self._chosen.pop(0))
        return index

    def _choose(self) -> list[int]:
        state, pool = self._state, self._pool
        best = [index for _, index in state.ranking[:_BEST_TO_EXPAND]]
        if self._front:
            best += self._sample_front(_FRONT_TO_EXPAND)
        uses_surrogate = state.count >= self.starts and len(self._told) >= 2
        if uses_surrogate and self._searches_locally():
            for centre in best:
                if len(near := state.untried(pool.neighbours(centre))):
                    return [int(near[np.argmax(self._acquisition(near))])]
        candidates = state.untried(pool.draw(best))
        if not len(candidates):
            return [state.random_untried()]
        if not uses_surrogate:
            return pool.best(candidates, self._initial_design(candidates), 1)
        # In a long search one fit serves several proposals, since each matters less.
        count = 1 + len(self._told) // (2 * _MAX_OBSERVATIONS)
        return pool.best(candidates, self._acquisition(candidates), count)

    def _searches_locally(self) -> bool:
        """A smooth model misses a narrow optimum, which is often one change away from the best."""
        stalled = self._told_since_best >= _PATIENCE and not self._values
        return stalled and self._state.rng.random() < _LOCAL_SHARE

    def _initial_design(self, candidates: Indices) -> Costs:
        """A score for each candidate, of which the highest is proposed."""
        priors, turn = self._prior_scores, self._initial_count
        self._initial_count += 1
        if priors and turn <= len(priors):
            # First the best by the priors' combined scores, then the best of each prior.
            used = [priors[turn - 1]] if turn else priors
            return np.asarray(-np.sum([prior(candidates) for prior in used], axis=0), np.float64)
        # With Gumbel noise, the highest is a random draw in proportion to the weights.
        log_weights = self._weights.initial(candidates, self._state.count)
        return np.asarray(log_weights + self._state.rng.gumbel(size=len(candidates)))

    def _acquisition(self, candidates: Indices) -> Costs:
        observations = self._observations()
        if self._values:
            values = self._values_at(observations.indices)
            acquisition = self._hypervolume(candidates, observations, values)
            # The costs that were told are infinite outside the bounds too.
            observations = replace(observations, costs=values[:, -1])
        else:
            acquisition = self._surrogate.acquisition(candidates, observations)
        if not isinstance(self._surrogate, GaussianProcess):
            return acquisition  # another model is told of failures, and alone decides
        acquisition *= np.exp(self._weights.of_improvement(candidates, observations))
        return acquisition

    def _values_at(self, indices: Indices) -> pareto.Points:
        return np.array([self._values[index] for index in indices.tolist()])

    def _sample_front(self, count: int) -> list[int]:
        return [self._front[at] for at in self._state.rng.permutation(len(self._front))[:count]]

    def _observations(self) -> Observations:
        """All measurements; in a long search the best, the latest and a sample of the rest."""
        told = self._told
        if len(told) > _MAX_OBSERVATIONS:
            third = _MAX_OBSERVATIONS // 3
            sample = [told[place] for place in self._state.rng.integers(len(told), size=third)]
            best = self._state.ranking[:third]
            if self._front:
                front = set(self._sample_front(third))
                best = ([entry for entry in told if entry[1] in front] + best)[:third]
            told = list(dict.fromkeys(best + told[-third:] + sample))
        costs, indices = zip(*told, strict=True)
        as_array = self._state.space.index_array
        pending = as_array(self._pending[-_MOST_PENDING:])
        return Observations(as_array(indices), np.array(costs, dtype=np.float64), pending)


def _as_surrogate(given: Any) -> Surrogate:
    if given is None or given is GaussianProcess:
        return GaussianProcess()
    return replace(given) if isinstance(given, GaussianProcess) else ModelSurrogate(as_model(given))
