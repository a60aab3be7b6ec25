"""Priors: results from other devices or problem sizes, used to estimate a space's ranking."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import TypeAlias

import numpy as np

from tunefork.models.embedding import Embedding, Points
from tunefork.models.gaussian_process_algebra import Kriging
from tunefork.models.regression import one_thread
from tunefork.models.scores import normal_scores
from tunefork.tuner.digest import digest
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import ParameterValue
from tunefork.tuner.results.formats.loading import load_all
from tunefork.tuner.results.recording import Recording
from tunefork.tuner.results.result import Result
from tunefork.tuner.search.protocols import Indices
from tunefork.tuner.space.grid import Codes, Values, positions_of
from tunefork.tuner.space.lookup import Lookup
from tunefork.tuner.space.space import Space

_BEST_KEPT = 200
_MOST_FITTED = 256
_LENGTH_SCALE = 4.0
_NOISE = 0.05


Source: TypeAlias = Recording | Result | str | PathLike[str]
Sources: TypeAlias = Source | Iterable[Source] | Mapping[str, Source]


def load_prior(source: Source) -> Recording:
    if isinstance(source, Recording):
        return source
    if not isinstance(source, Result | str | PathLike):
        raise InputError(f"a prior is a Result or the path of a file, not {source!r:.60}")
    result, *others = [source] if isinstance(source, Result) else load_all(source)
    if others:
        names = ", ".join(each.name for each in (result, *others))
        raise InputError(f"the prior {source} holds {names}; pick one with load(path, name)")
    name = result.name if result is source else str(source)
    if not any(m.ok for m in result.measurements):
        raise InputError(f"the prior {name} has no ok measurement to learn from")
    return result.recording.compact(name)


def _prior_digest(prior: Recording) -> str:
    """A hash of the content. Journals depend on it, and it covers the parameters' values too."""
    return digest(list(prior.space.parameters.items()), prior.space.codes, prior.costs)


class Priors(tuple[Recording, ...]):
    """Loaded priors without duplicates, sorted by the digest of their content."""

    @classmethod
    def of(cls, sources: Sources) -> "Priors":
        each: Iterable[Source]
        if isinstance(sources, str) or not isinstance(sources, Iterable):
            each = [sources]
        else:
            each = sources.values() if isinstance(sources, Mapping) else sources
        by_digest = {_prior_digest(prior): prior for prior in map(load_prior, each)}
        return cls(by_digest[key] for key in sorted(by_digest))

    @property
    def label(self) -> str:
        """Their digest. It is part of the searcher's label, which identifies a journal's search."""
        return digest([_prior_digest(prior) for prior in self])


class PriorScores:
    """One prior's normal score for each configuration of a space.

    Only shared parameters are used. Where the prior has no measurement, the score is predicted by a
    Gaussian process fitted to its other measurements.
    """

    def __init__(self, prior: Recording, space: Space, rng: np.random.Generator) -> None:
        values = _shared_values(space, prior.space)
        if not (shared := list(values)):
            raise InputError(
                f"the prior {prior.name} has no parameter in common with the space: it has "
                f"{', '.join(prior.space.parameters)}, and the space {', '.join(space.parameters)}"
            )
        radices = list(map(len, values.values()))
        order = np.argsort(prior.costs, kind="stable")
        codes = _recoded(prior.space, values)[order]
        # Of those that differ only in parameters that the space lacks, the best counts.
        firsts = np.unique(Lookup(codes, radices).find(codes))
        codes, costs = codes[firsts], prior.costs[order][firsts]
        self._outcomes = np.column_stack([normal_scores(costs), costs == np.inf])
        """For each row of the look-up, its score and whether it failed."""
        self.has_failures = bool(self._outcomes[:, 1].any())
        self._lookup = Lookup(codes, radices)
        self._space = space
        self._columns = [list(space.parameters).index(name) for name in shared]
        self._known = np.full((space.size, 2), np.nan, np.float32) if space.listed else None
        self.best_indices = self._completed(codes[:_BEST_KEPT], rng)
        """The prior's best configurations that are valid in the space."""

        best = np.arange(min(len(codes), _MOST_FITTED // 4))
        others = len(best) + rng.permutation(len(codes) - len(best))[: _MOST_FITTED - len(best)]
        fitted = np.concatenate([best, others])
        self._embed = Embedding(values.values())
        points, no_trend = self._embed(codes[fitted]) / _LENGTH_SCALE, np.empty((len(fitted), 0))
        with one_thread():
            self._kriging = Kriging(points, _NOISE, no_trend)
        self._fitted_outcomes = self._outcomes[fitted]

    def __call__(self, indices: Indices) -> Points:
        return self._outcomes_of(indices)[:, 0]

    def failures(self, indices: Indices) -> Points:
        """1 where the prior failed and 0 where it was ok; in between where that is predicted."""
        return self._outcomes_of(indices)[:, 1].clip(0, 1)

    def _outcomes_of(self, indices: Indices) -> Points:
        if self._known is None:
            return self._predict(indices)
        if len(new := indices[np.isnan(self._known[indices, 0])]):
            self._known[new] = self._predict(new)
        return self._known[indices]

    def _predict(self, indices: Indices) -> Points:
        codes = self._space.codes_of(indices)[:, self._columns]
        found = self._lookup.find(codes)
        outcomes = self._outcomes[found]
        points = self._embed(codes[found < 0]) / _LENGTH_SCALE
        no_trend = np.empty((len(points), 0))
        with one_thread():
            outcomes[found < 0] = self._kriging.mean(self._fitted_outcomes, points, no_trend)
        return outcomes.astype(np.float32)

    def _completed(self, codes: Codes, rng: np.random.Generator) -> Indices:
        """The indices of the valid `codes`, with random values for parameters the prior lacks."""
        rows = self._space.codes_of(self._space.sample(rng, len(codes))).astype(np.intp)
        rows[:, self._columns] = codes
        found: Indices = self._space.find(rows)
        return found[found >= 0]


def _shared_values(space: Space, prior: Space) -> dict[str, Values]:
    """The values in either. The space's come first, so that its codes need no translation."""
    shared: dict[str, Values] = {}
    for name, own in space.parameters.items():
        if name in prior.parameters:
            others, _ = _values_and_codes(prior, name)
            if isinstance(own, tuple):
                shared[name] = tuple(dict.fromkeys(own + others))
            elif all(value in own for value in others):  # else they are orders of other items
                shared[name] = own
    return shared


def _values_and_codes(space: Space, name: str) -> tuple[tuple[ParameterValue, ...], Codes]:
    """A parameter's values and its column of codes; of a permutation, only the orders in use."""
    values, codes = space.parameters[name], space.codes[:, list(space.parameters).index(name)]
    if isinstance(values, tuple):
        return values, codes
    used, positions = np.unique(codes, return_inverse=True)
    return tuple(values.values_at(used)), positions


def _recoded(space: Space, values: Mapping[str, Values]) -> Codes:
    """The space's configurations as positions in `values`, whose parameters alone are kept."""
    columns = []
    for name, listed in values.items():
        own, codes = _values_and_codes(space, name)
        positions = positions_of(listed)
        columns.append(np.take([positions.get(value, -1) for value in own], codes))
    return np.column_stack(columns)
