"""Bayesian optimisation across sizes: which configuration to measure next at a given size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from tunefork.models.embedding import Points
from tunefork.models.features import Matrix
from tunefork.models.power_of_two import PowerOfTwoPenalty
from tunefork.models.regression import one_thread
from tunefork.models.surrogate import expected_improvement
from tunefork.searchers.state import random_order
from tunefork.tuner.search.protocols import Costs, Indices
from tunefork.tuner.space.space import Space
from tunefork.workload.joint_space import JointSpace
from tunefork.workload.model import Sample, SizeModel, success_probability

# These bound the work of a proposal, whatever the budget, the batch and the spaces.
_MAX_OBSERVATIONS, _MOST_UNSCORED = 200, 60
_RANDOM, _KEPT, _MOST_NEIGHBOURS, _MOST_TRANSFERRED = 250, 100, 200, 150

_BEST_TO_EXPAND, _BEST_TO_TRANSFER = 3, 30
_SAMPLING_SLACK = 0.3
"""In length scales: how much a good score, and chance, can make up for a size's distance."""
_STARTS = 4
_FEWEST_OK = 3
_BUILT_BONUS = 2.0
"""The factor on the acquisition of a configuration that another size has built already."""
_ODD_PENALTY = 40
"""After n proposals, each non-power-of-two value scales the acquisition by exp(-this / n)."""
_ODD_PENALTY_AT_START = 3
_SUCCESS_EXPONENT = 2
_OUTLIER_SHARE = 0.5
"""A configuration under this share of its predicted speed is modelled as a failure. One that
spills registers may lie next to the optimum, and its score would hide that."""
_NEIGHBOURS = 2


@dataclass
class _Size:
    space: Space
    tried: set[int] = field(default_factory=set)
    costs: dict[int, float] = field(default_factory=dict)
    kept: list[int] = field(default_factory=list)
    """The best candidates of its last proposal."""
    outlier_costs: dict[int, float] = field(default_factory=dict)
    """For its proposals, the cost above which each is an outlier."""

    def is_outlier(self, index: int) -> bool:
        return self.outlier_costs.get(index, math.inf) < self.costs[index] < math.inf

    def leaders(self, count: int) -> list[int]:
        ok = (index for index, cost in self.costs.items() if cost < math.inf)
        return sorted(ok, key=self.costs.__getitem__)[:count]


class Proposer:
    """Maximises the expected improvement at one size, under a model of all sizes' measurements.

    A size is its position in `spaces`. The work of a proposal does not grow with the spaces.
    """

    def __init__(
        self, spaces: Sequence[Space], doublings: Matrix, rng: np.random.Generator, timed: bool
    ) -> None:
        """`timed` says that the costs are times, so that their ratios have a meaning."""
        self._rng, self._timed = rng, timed
        self._sizes = list(map(_Size, spaces))
        self._joint = JointSpace(spaces)
        self._model = SizeModel(self._joint.embedding.parameter_of, doublings)
        self._odd_values = list(map(PowerOfTwoPenalty, spaces))
        self._rows: dict[tuple[int, int], Indices] = {}
        """The joint codes of each size and index that has been proposed."""
        self._built: set[bytes] = set()
        self._pending: list[tuple[int, int]] = []
        self._told: list[tuple[int, int]] = []

    def add(self, size: int, index: int) -> None:
        """Note that a configuration is being measured, whoever proposed it."""
        state = self._sizes[size]
        state.tried.add(index)
        (row,) = self._joint.codes(size, state.space.index_array([index]))
        self._rows[size, index] = row
        self._built.add(row.tobytes())
        self._pending.append((size, index))

    def tell(self, size: int, index: int, cost: float) -> None:
        self._pending.remove((size, index))
        self._told.append((size, index))
        self._sizes[size].costs[index] = cost

    def ask(self, size: int, transfer_only: bool = False) -> int | None:
        """An untried configuration; with `transfer_only`, one that was ok at another size."""
        state = self._sizes[size]
        if len(state.tried) == state.space.size:
            return None
        transferred = self._transferred(size)
        drawn = transferred if transfer_only else self._candidates(size, transferred)
        untried: list[int] = [index for index in dict.fromkeys(drawn) if index not in state.tried]
        if not untried:
            fallback = () if transfer_only else random_order(state.space, self._rng)
            return next((index for index in fallback if index not in state.tried), None)
        candidates = state.space.index_array(untried)
        odd_values = self._odd_values[size](candidates)
        if len(self._rows) < _STARTS or len(self._told) < 2:
            keys = self._rng.gumbel(size=len(untried)) - _ODD_PENALTY_AT_START * odd_values
            return untried[int(keys.argmax())]
        with one_thread():
            acquisition, mean = self._acquisition(size, candidates)
        acquisition *= np.exp(-_ODD_PENALTY / len(self._rows) * odd_values)
        order = np.argsort(-acquisition, kind="stable")
        state.kept = [untried[at] for at in order[:_KEPT]]
        if self._timed and (score := mean[order[0]]) > 0:
            best = min(state.costs.values(), default=math.inf)
            state.outlier_costs[state.kept[0]] = best / (_OUTLIER_SHARE * score)
        return state.kept[0]

    def neighbours_winner(self, size: int) -> int | None:
        """An untried winner of one of the nearest sizes. A dispatch table compares those here."""
        state = self._sizes[size]
        others = [other for other in self._nearest_first(size) if other != size][:_NEIGHBOURS]
        winners = [self._sizes[o].space[i] for o in others for i in self._sizes[o].leaders(1)]
        found = state.space.indices(winners).tolist() if winners else []
        return next((index for index in found if index >= 0 and index not in state.tried), None)

    def _transferred(self, size: int) -> list[int]:
        """The other sizes' best configurations that are valid here, the nearest size's first."""
        rows: list[Indices] = []
        for other in self._nearest_first(size):
            if other != size and len(rows) < _MOST_TRANSFERRED:
                rows += [
                    self._rows[other, index]
                    for index in self._sizes[other].leaders(_BEST_TO_TRANSFER)
                ]
        if not rows:
            return []
        state = self._sizes[size]
        (like,) = state.leaders(1) or state.space.sample(self._rng, 1).tolist()
        found = self._joint.find(size, np.array(rows), like)
        return list(found[found >= 0].tolist())

    def _candidates(self, size: int, transferred: list[int]) -> list[int]:
        state, rng = self._sizes[size], self._rng
        centres = [*state.leaders(_BEST_TO_EXPAND), *state.kept[1:3], *transferred[:1]]
        near = [index for centre in centres for index in state.space.neighbours(centre).tolist()]
        near = [near[at] for at in rng.permutation(len(near))[:_MOST_NEIGHBOURS]]
        return [*state.space.sample(rng, _RANDOM).tolist(), *near, *state.kept, *transferred]

    def _acquisition(self, size: int, candidates: Indices) -> tuple[Costs, Costs]:
        """The value of measuring each candidate, and its predicted score."""
        rows = self._joint.codes(size, candidates)
        pending = [self._rows[pair] for pair in self._pending if pair[0] == size]
        points, count = self._joint.embedding(np.vstack([rows, *pending])), len(rows)
        learn = len(self._rows) < _MAX_OBSERVATIONS / 3 or len(self._rows) % 2 == 0
        mean, spread = self._model.predict(self._sample(size), points, size, learn)
        # A pending configuration is taken to be as good as predicted, which spreads a batch out.
        rivals = [*mean[count:], *[1.0] * bool(self._sizes[size].leaders(1))]
        mean, spread = mean[:count], spread[:count]
        built = np.array([row.tobytes() in self._built for row in rows])
        if rivals:
            value = expected_improvement(mean - max(rivals), spread)
            value *= np.where(built, _BUILT_BONUS, 1)
        else:  # a size starts with a safe choice, since its scores are relative to its best
            value = mean - mean.min() + built * spread
        return value * self._success(size, points[:count]) ** _SUCCESS_EXPONENT, mean

    def _success(self, size: int, points: Points) -> Costs:
        """Most failures hold at any size, so a configuration counts once, at the nearest size."""
        outcomes: dict[bytes, tuple[Indices, bool]] = {}
        for at in self._nearest_first(size):
            state = self._sizes[at]
            if len(outcomes) < _MAX_OBSERVATIONS and state.leaders(1):  # or the size is to blame
                for index, cost in reversed(state.costs.items()):
                    row = self._rows[at, index]
                    outcomes.setdefault(
                        row.tobytes(), (row, cost < math.inf and not state.is_outlier(index))
                    )
        if all(ok for _, ok in outcomes.values()):
            return np.ones(len(points))
        rows, ok = map(np.array, zip(*islice(outcomes.values(), _MAX_OBSERVATIONS), strict=True))
        return success_probability(self._joint.embedding(rows), ok.astype(np.float64), points)

    def _sample(self, size: int) -> Sample:
        """All measurements; in a long search, mostly the better ones at the nearest sizes."""
        scores = {
            (at, index): score
            for at, state in enumerate(self._sizes)
            for index, score in zip(state.costs, self._scores(state).tolist(), strict=True)
            if not state.is_outlier(index)
        }
        # The optimum often lies next to a resource limit, so failures do not lower the scores.
        failed = [pair for pair in self._told if scores.get(pair) == 0]
        if len(scored := [pair for pair, score in scores.items() if score]) < _FEWEST_OK:
            scored, failed = list(scores), []
        values = np.array([scores[pair] for pair in scored])
        if len(scored) > _MAX_OBSERVATIONS:
            distances = self._model.distances_from(size)[[at for at, _ in scored]]
            priority = distances - _SAMPLING_SLACK * (values + self._rng.random(len(scored)))
            chosen = np.argsort(priority)[:_MAX_OBSERVATIONS]
            scored, values = [scored[at] for at in chosen], values[chosen]
        pairs = scored + failed[-_MOST_UNSCORED:] + self._pending[-_MOST_UNSCORED:]
        points = self._joint.embedding(np.array([self._rows[pair] for pair in pairs]))
        return Sample(points, np.array([at for at, _ in pairs]), values)

    def _nearest_first(self, size: int) -> list[int]:
        return list(np.argsort(self._model.distances_from(size), kind="stable").tolist())

    def _scores(self, state: _Size) -> Costs:
        """From 1 for a size's best to 0 for a failure. For times, it is the relative speed."""
        costs = np.array(list(state.costs.values()))
        if not len(ok := costs[np.isfinite(costs)]):
            return np.zeros(len(costs))
        # An exact scaling, so that differences of extreme costs stay finite, as does their median.
        costs, ok, best = costs / 4, ok / 4, ok.min() / 4
        with np.errstate(over="ignore"):
            scale = best if self._timed else max(abs(best), np.median(ok - best))
            return np.asarray(1 / (1 + (costs - best) / (scale or np.ptp(ok) or 1)))
