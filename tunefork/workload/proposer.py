"""Bayesian optimisation across sizes: which configuration to measure next at a given size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tunefork.models.features import Matrix
from tunefork.models.power_of_two import PowerOfTwoPenalty
from tunefork.models.regression import one_thread
from tunefork.models.surrogate import expected_improvement
from tunefork.searchers.state import random_order
from tunefork.tuner.search.protocols import Costs, Indices
from tunefork.tuner.space.space import Space
from tunefork.workload.joint_space import JointSpace
from tunefork.workload.model import Sample, SizeModel

_MAX_OBSERVATIONS = 200
_RANDOM, _KEPT, _MOST_NEIGHBOURS, _MOST_TRANSFERRED = 250, 100, 200, 150
_BEST_TO_EXPAND = 3
_STARTS = 4
_SHARPNESS = 2
_BUILT_BONUS = 2.0
"""The factor on the acquisition of a configuration that another size has built already."""
_ODD_PENALTY = 40
"""After n measurements, each non-power-of-two value scales the acquisition by exp(-this / n)."""
_EXPLORATION = 1.0
_LEARN_EVERY = 2


@dataclass
class _Size:
    space: Space
    tried: set[int] = field(default_factory=set)
    costs: dict[int, float] = field(default_factory=dict)
    kept: list[int] = field(default_factory=list)
    """The best candidates of its last proposal."""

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
            return untried[int(np.argmax(self._rng.gumbel(size=len(untried)) - 3 * odd_values))]
        acquisition = self._acquisition(size, candidates)
        acquisition *= np.exp(-_ODD_PENALTY / len(self._rows) * odd_values)
        state.kept = candidates[np.argsort(-acquisition, kind="stable")[:_KEPT]].tolist()
        return int(state.kept[0])

    def _transferred(self, size: int) -> list[int]:
        """The other sizes' best configurations that are valid here, the nearest size's first."""
        rows: list[Indices] = []
        for other in np.argsort(self._model.distances_from(size), kind="stable").tolist():
            if other != size and len(rows) < _MOST_TRANSFERRED:
                rows += [self._rows[other, index] for index in self._sizes[other].leaders(30)]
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

    def _acquisition(self, size: int, candidates: Indices) -> Costs:
        rows = self._joint.codes(size, candidates)
        pending = [self._rows[pair] for pair in self._pending if pair[0] == size]
        points = self._joint.embedding(np.vstack([rows, *pending]))
        learn = len(self._rows) % _LEARN_EVERY == 0 or len(self._rows) < 60
        with one_thread():
            mean, spread = self._model.predict(self._sample(size), points, size, learn)
        # A pending configuration is taken to be as good as predicted, which spreads a batch out.
        rivals = [*mean[len(rows) :], *[1.0] * bool(self._sizes[size].leaders(1))]
        mean, spread = mean[: len(rows)], spread[: len(rows)]
        built = np.array([row.tobytes() in self._built for row in rows])
        if not rivals:  # so start with a safe choice, since all scores here are relative to it
            return np.asarray(mean - mean.min() + built * spread)
        gain = expected_improvement(mean - max(rivals), _EXPLORATION * spread)
        return np.asarray(gain * np.where(built, _BUILT_BONUS, 1))

    def _sample(self, size: int) -> Sample:
        """All measurements; in a long search, the best of the nearest sizes and the latest."""
        scores = {
            (at, index): score
            for at, state in enumerate(self._sizes)
            for index, score in zip(state.costs, self._scores(state).tolist(), strict=True)
        }
        told = self._told
        values = np.array([scores[pair] for pair in told])
        if len(told) > _MAX_OBSERVATIONS:
            distances = self._model.distances_from(size)[[at for at, _ in told]]
            priority = distances - 0.3 * values - 0.3 * self._rng.random(len(told))
            chosen = np.argsort(priority)[:_MAX_OBSERVATIONS]
            told, values = [told[at] for at in chosen], values[chosen]
        pairs = told + self._pending[-64:]
        points = self._joint.embedding(np.array([self._rows[pair] for pair in pairs]))
        return Sample(points, np.array([at for at, _ in pairs]), values)

    def _scores(self, state: _Size) -> Costs:
        """From 1 for a size's best to 0 for a failure. For times, it follows the relative speed."""
        costs = np.array(list(state.costs.values()))
        if not len(ok := costs[np.isfinite(costs)]):
            return np.zeros(len(costs))
        best = ok.min()
        scale = best if self._timed else np.median(ok - best) or np.ptp(ok) or 1
        return np.asarray((1 + (costs - best) / scale) ** -_SHARPNESS)
