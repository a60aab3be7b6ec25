"""Bayesian optimisation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunefork.models.gaussian_process import GaussianProcess
from tunefork.models.priors import Opinion, Priors, Source
from tunefork.models.registry import as_model
from tunefork.models.surrogate import Evidence, ModelSurrogate, Surrogate
from tunefork.searchers.history import History
from tunefork.searchers.shortlist import Shortlist
from tunefork.tuner.errors import require_count
from tunefork.tuner.protocols import Indices
from tunefork.tuner.space import Space

_MOST_EVIDENCE = 200
_MOST_PENDING = 64
_LEADERS = 3
_FAVOURITES = 200
_PI = 0
_OPEN = 1


@dataclass
class Bayes:
    """Measure next what a model of the costs so far expects to improve most on the best."""

    priors: Source | Iterable[Source] = ()
    """Results from other devices or problem sizes, or the paths of their files."""
    surrogate: Any = None
    """A `GaussianProcess`, which is the default, or any model that `tune` takes."""
    starts: int = 4
    """How many configurations are measured before the surrogate is asked."""

    def __post_init__(self) -> None:
        require_count("starts", self.starts, optional=False)
        self.priors = Priors.of(self.priors) or ()
        _as_surrogate(self.surrogate)

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        self._history = History(space, rng, budget)
        self._opinions = [Opinion(prior, space, rng) for prior in Priors.of(self.priors)]
        self._surrogate = _as_surrogate(self.surrogate)
        self._surrogate.start(space, rng, self._opinions)
        favourites = [opinion.favourites(_FAVOURITES, rng) for opinion in self._opinions]
        self._shortlist = Shortlist(space, rng, np.concatenate([np.empty(0, np.intp), *favourites]))
        self._told: list[tuple[float, int]] = []
        self._pending: list[int] = []
        self._runners_up: list[int] = []

    def ask(self, n: int) -> Sequence[int]:
        return self._history.propose(n, self._choose)

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        for index, cost in zip(indices, costs, strict=True):
            self._history.record(index, cost)
            self._told.append((cost, index))
            self._pending.remove(index)

    def _choose(self) -> int:
        history = self._history
        if not self._runners_up:
            informed = history.count >= self.starts and len(history.ranking) >= 2
            self._runners_up = self._most_promising() if informed else self._opening()
        index = self._runners_up.pop(0) if self._runners_up else history.anywhere()
        self._pending.append(index)
        return index

    def _opening(self) -> list[int]:
        count = self._history.count
        if not self._opinions or count >= _OPEN * (len(self._opinions) + 1):
            return []
        if not len(candidates := self._history.untried(self._shortlist.draw(()))):
            return []
        scores = np.array([opinion(candidates) for opinion in self._opinions])
        turn = count % (len(scores) + 1)
        self._shortlist.rank(candidates, -scores.mean(axis=0))
        return [int(candidates[(scores[turn - 1] if turn else scores.mean(axis=0)).argmin()])]

    def _most_promising(self) -> list[int]:
        history = self._history
        leaders = [index for _, index in history.ranking[:_LEADERS]]
        candidates = history.untried(self._shortlist.draw(leaders))
        if not len(candidates):
            return []
        promise = self._surrogate.promise(candidates, self._evidence())
        # In a long search one fit serves several proposals, since each matters less.
        count = 1 + len(self._told) // (2 * _MOST_EVIDENCE)
        return list(map(int, self._shortlist.rank(candidates, promise)[:count]))

    def _evidence(self) -> Evidence:
        """All that was told; in a long search the best, the latest and a sample of the rest."""
        told = self._told
        if len(told) > _MOST_EVIDENCE:
            third = _MOST_EVIDENCE // 3
            sample = [told[place] for place in self._history.rng.integers(len(told), size=third)]
            told = list(dict.fromkeys(self._history.ranking[:third] + told[-third:] + sample))
        costs, indices = zip(*told, strict=True)
        pending: Indices = np.array(self._pending[-_MOST_PENDING:], dtype=np.intp)
        return Evidence(np.array(indices), np.array(costs, dtype=np.float64), pending)


def _as_surrogate(given: Any) -> Surrogate:
    if given is None:
        return GaussianProcess()
    return given if isinstance(given, GaussianProcess) else ModelSurrogate(as_model(given))
