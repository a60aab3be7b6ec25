"""Results from other devices or problem sizes, as a first guess at the order of a space."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from typing import TypeAlias

import numpy as np

from tunefork.models.embedding import Embedding, Points
from tunefork.models.kriging import Kriging
from tunefork.models.scores import normal_scores
from tunefork.tuner.digest import digest
from tunefork.tuner.errors import InputError
from tunefork.tuner.formats.loading import load
from tunefork.tuner.lookup import Lookup
from tunefork.tuner.protocols import Costs, Indices
from tunefork.tuner.result import Result
from tunefork.tuner.space import Space

_MOST_FITTED = 256
_LENGTH_SCALE = 2.5
_NOISE = 0.05


@dataclass(frozen=True, eq=False)
class Prior:
    """A result cut down to its configurations and their costs."""

    name: str
    space: Space
    costs: Costs

    @classmethod
    def of(cls, source: "Source") -> "Prior":
        if isinstance(source, Prior):
            return source
        if not isinstance(source, Result | str | PathLike):
            raise InputError(f"a prior is a Result or the path of a file, not {source!r:.60}")
        result = source if isinstance(source, Result) else load(source)
        name = result.name if result is source else str(source)
        if not any(m.ok for m in result.measurements):
            raise InputError(f"the prior {name} has no ok measurement to learn from")
        return cls(name, result.recording.space, result.recording.costs)

    @property
    def digest(self) -> str:
        """Identifies the content, whatever its file is called."""
        return digest(list(self.space.parameters.items()), self.space.codes, self.costs)


Source: TypeAlias = Prior | Result | str | PathLike[str]


class Priors(tuple[Prior, ...]):
    """Loaded priors, each once, in an order that their content fixes."""

    @classmethod
    def of(cls, sources: Source | Iterable[Source]) -> "Priors":
        several = isinstance(sources, Iterable) and not isinstance(sources, str)
        each = sources if isinstance(sources, Iterable) and several else [sources]
        by_digest = {prior.digest: prior for prior in map(Prior.of, each)}  # type: ignore[arg-type]
        return cls(by_digest[key] for key in sorted(by_digest))

    @property
    def label(self) -> str:
        """Stands for them in a searcher's label, by which a journal knows its search."""
        return digest([prior.digest for prior in self])


class Opinion:
    """One prior's normal score for each configuration of a space.

    Only the parameters that both have count. Where the prior has no measurement, a Gaussian
    process fitted to its others fills in.
    """

    def __init__(self, prior: Prior, space: Space, rng: np.random.Generator) -> None:
        shared = [name for name in space.parameters if name in prior.space.parameters]
        if not shared:
            raise InputError(
                f"the prior {prior.name} has no parameter in common with the space: it has "
                f"{', '.join(prior.space.parameters)}, and the space {', '.join(space.parameters)}"
            )
        # The space's values come first, so that its codes need no translation.
        values = [
            tuple(dict.fromkeys(space.parameters[name] + prior.space.parameters[name]))
            for name in shared
        ]
        theirs = dict(zip(prior.space.parameters, prior.space.codes.T, strict=True))
        columns = []
        for name, union in zip(shared, values, strict=True):
            positions = {value: code for code, value in enumerate(union)}
            columns.append(
                np.take([positions[v] for v in prior.space.parameters[name]], theirs[name])
            )
        # Of those that differ only in parameters that the space lacks, the best counts.
        order = np.argsort(prior.costs, kind="stable")
        codes, radices = np.column_stack(columns)[order], list(map(len, values))
        firsts = np.unique(Lookup(codes, radices).find(codes))
        self._codes, self._scores = codes[firsts], normal_scores(prior.costs[order][firsts])
        self._lookup = Lookup(self._codes, radices)
        self._space = space
        self._columns = [list(space.parameters).index(name) for name in shared]
        self._known = np.full(len(space), np.nan, dtype=np.float32)

        best = np.arange(min(len(firsts), _MOST_FITTED // 4))
        others = len(best) + rng.permutation(len(firsts) - len(best))[: _MOST_FITTED - len(best)]
        fitted = np.concatenate([best, others])
        self._embed = Embedding(values)
        self._kriging = Kriging(self._embed(self._codes[fitted]) / _LENGTH_SCALE, _NOISE)
        self._weights = self._kriging.weights(self._scores[fitted])

    def __call__(self, indices: Indices) -> Points:
        new = indices[np.isnan(self._known[indices])]
        codes = self._space.codes[new][:, self._columns]
        found = self._lookup.find(codes)
        scores = self._scores[found]
        points = self._embed(codes[found < 0]) / _LENGTH_SCALE
        scores[found < 0] = self._kriging.covariance(points) @ self._weights
        self._known[new] = scores
        return self._known[indices]

    def favourites(self, count: int, rng: np.random.Generator) -> Indices:
        """The configurations nearest to the prior's best."""
        sizes = np.array([len(values) for values in self._space.parameters.values()])
        codes = rng.integers(sizes, size=(min(count, len(self._codes)), len(sizes)))
        codes[:, self._columns] = self._codes[:count]
        found: Indices = self._space.find(codes)
        return found[found >= 0]
