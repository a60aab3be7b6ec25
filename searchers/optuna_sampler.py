"""Optuna's samplers as searchers. This needs the `optuna` extra."""

import copy
import random
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from threading import Lock
from typing import Any

import numpy as np

from tunefork.searchers.state import SearchState
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.space.grid import Values
from tunefork.tuner.space.permutation import Permutation
from tunefork.tuner.space.space import Space

_MOST_ORDERS = 120
_SAMPLERS = {"tpe": "TPESampler", "random": "RandomSampler", "nsga2": "NSGAIISampler"}


@dataclass
class Optuna:
    """A search by one of Optuna's samplers, named `"optuna"`. It needs the `optuna` extra.

    Optuna ignores the constraints and may repeat itself. An invalid or already tried choice is
    therefore replaced by the closest untried configuration, and that one is reported to the study.

    Args:
        sampler: One of `"tpe"`, `"random"` and `"nsga2"`, or a sampler object, which is copied and
            reseeded for each run.
    """

    sampler: Any = "tpe"

    def __post_init__(self) -> None:
        if find_spec("optuna") is None:
            raise InputError("this searcher needs Optuna: pip install optuna")
        if not is_sampler(self.sampler) and self.sampler not in _SAMPLERS:
            raise InputError(unknown("sampler", self.sampler, _SAMPLERS))

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        import optuna
        from optuna.distributions import CategoricalDistribution, IntDistribution

        self._state = SearchState(space, rng, budget)
        self._trials: deque[optuna.Trial] = deque()
        self._distributions: dict[str, Any] = {
            name: CategoricalDistribution(range(len(values)))
            if _is_categorical(values)
            else IntDistribution(0, len(values) - 1)
            for name, values in space.parameters.items()
        }
        with _quietly():
            if isinstance(self.sampler, str):
                kind = getattr(optuna.samplers, _SAMPLERS[self.sampler])
                sampler = kind(seed=int(rng.integers(2**32)))
            else:
                sampler = _reseeded_copy(self.sampler, rng)
            self._study = optuna.create_study(sampler=sampler)

    def ask(self, n: int) -> Sequence[int]:
        with _quietly():
            return self._state.propose(self._sample)

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        with _quietly():
            for cost in costs:
                self._study.tell(self._trials.popleft(), cost)

    def _sample(self) -> int:
        from optuna.trial import TrialState

        trial = self._study.ask(self._distributions)
        wanted = [trial.params[name] for name in self._distributions]
        index = self._state.nearest_untried(np.array(wanted, dtype=np.intp))
        if (codes := self._state.space.codes_of(index).tolist()) != wanted:
            self._study.tell(trial, state=TrialState.FAIL)
            self._study.enqueue_trial(dict(zip(self._distributions, codes, strict=True)))
            trial = self._study.ask(self._distributions)
        self._trials.append(trial)
        return index


def _is_categorical(values: Values) -> bool:
    """Many orders of a permutation are searched by rank, where close ones begin alike."""
    if isinstance(values, Permutation):
        return len(values) <= _MOST_ORDERS
    return any(isinstance(value, str | bool | tuple) for value in values)


def is_sampler(candidate: object) -> bool:
    return hasattr(candidate, "sample_independent") and not isinstance(candidate, type)


def _reseeded_copy(sampler: Any, rng: np.random.Generator) -> Any:
    """A copy whose generators depend on `rng`, and on the sampler's own seed if it has one.

    Optuna's `reseed_rng` takes no seed, so it would make a run unrepeatable.
    """
    from optuna.samplers import QMCSampler
    from optuna.samplers._lazy_random_state import LazyRandomState

    # The genetic samplers hold a lock, which cannot be copied.
    locks = [part for part in vars(sampler).values() if isinstance(part, type(Lock()))]
    parts: dict[int, Any] = {id(lock): Lock() for lock in locks}
    copied = copy.deepcopy(sampler, parts)  # collects every part, those of nested samplers too
    for part in parts.values():
        if isinstance(part, np.random.RandomState):
            part.seed([int(rng.integers(2**32)), part.randint(2**31)])
        elif isinstance(part, np.random.Generator):
            seeds = np.random.SeedSequence([rng.integers(2**32), part.integers(2**32)])
            part.bit_generator.state = type(part.bit_generator)(seeds).state
        elif isinstance(part, random.Random):
            part.seed(int(rng.integers(2**32)) ^ part.getrandbits(32))
        elif isinstance(part, LazyRandomState) and part._rng is None:
            part.rng.seed(rng.integers(2**32))
        elif isinstance(part, QMCSampler):
            part._seed = int(rng.integers(2**32))
    return copied


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence Optuna, and restore the user's logging settings afterwards."""
    import optuna

    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(level)
