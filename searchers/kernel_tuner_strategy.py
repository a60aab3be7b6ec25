"""Kernel Tuner's strategies as searchers. This needs the `kernel-tuner` extra."""

import random
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, partialmethod
from importlib.util import find_spec
from typing import Any

import numpy as np

from tunefork.models.regression import one_thread
from tunefork.tuner.errors import InputError, SearcherError, require_count, require_switch, unknown
from tunefork.tuner.space.space import Space, needs_list

_UNSUPPORTED = {"pyatf_strategies": "it builds its own space from Kernel Tuner's restrictions"}
_BUDGET_SETTINGS = ("max_fevals", "time_limit", "fraction")


class KernelTuner:
    """One of Kernel Tuner's strategies, named as in `kernel_tuner:pso:popsize=10`.

    A strategy calls its cost function, whereas a searcher is asked. So the strategy runs as a
    coroutine (a greenlet) that is suspended whenever it needs costs. With `rerun`, one that ends
    with budget left is started again.
    """

    def __init__(self, strategy: str = "", /, rerun: bool = True, **settings: Any) -> None:
        if not (find_spec("kernel_tuner") and find_spec("greenlet")):
            raise InputError(
                "this searcher needs Kernel Tuner: pip install 'tunefork[kernel-tuner]'"
            )
        require_switch("rerun", rerun)
        self.strategy, self.rerun, self.settings = strategy, rerun, settings
        _check_settings(strategy, settings)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the settings alone, since a suspended coroutine cannot be pickled."""
        return partial(KernelTuner, self.strategy, self.rerun, **self.settings), ()

    def start(self, space: Space, rng: np.random.Generator, budget: int) -> None:
        from greenlet import greenlet

        from tunefork.searchers.kernel_tuner_runner import Runner

        if not space.listed:
            raise needs_list(space, "Kernel Tuner", "use a built-in searcher, such as 'bayes'")
        # The coroutine has no reference to this object, so it is freed with it.
        runner = Runner(self.strategy, self.settings, space, rng, budget)
        self._coroutine = greenlet(partial(runner.search, self.rerun))
        self._runner = runner
        self._random_state = GlobalRandomState(rng)
        self._wanted: deque[int] = deque()
        self._in_flight = 0

    def ask(self, n: int) -> Sequence[int]:
        if not (self._wanted or self._in_flight or self._coroutine.dead):
            self._wanted.extend(self._resume())
        if not self._wanted:
            return []
        self._in_flight += 1
        return [self._wanted.popleft()]

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        self._runner.costs.update(zip(indices, costs, strict=True))
        self._in_flight -= len(indices)

    def _resume(self) -> Sequence[int]:
        """Run the strategy until it needs the costs of new configurations, or ends."""
        try:
            with (
                self._random_state.active(),
                self._runner.fixed_clock(),
                warnings.catch_warnings(action="ignore"),
                one_thread(),
            ):
                return self._coroutine.switch() or ()
        except Exception as error:
            raise SearcherError(
                f"Kernel Tuner's {self.strategy} raised {type(error).__name__}: {error}"
            ) from error


class GlobalRandomState:
    """A seeded state for the global generators that Kernel Tuner draws from."""

    def __init__(self, rng: np.random.Generator) -> None:
        seed = int(rng.integers(1 << 32))
        self._rng = rng
        self._python = random.Random(seed).getstate()
        self._numpy = np.random.RandomState(seed).get_state()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Use this state in place of the caller's, and seed SciPy's Latin hypercubes too."""
        from unittest import mock

        from scipy.stats.qmc import LatinHypercube

        seeded = partialmethod(LatinHypercube.__init__, seed=self._rng)
        self._swap()
        try:
            with mock.patch.object(LatinHypercube, "__init__", seeded):
                yield
        finally:
            self._swap()

    def _swap(self) -> None:
        previous = random.getstate(), np.random.get_state()
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        self._python, self._numpy = previous


def _check_settings(strategy: str, settings: dict[str, Any]) -> None:
    """Raise unless the strategy exists, and has these settings with values of these types."""
    from kernel_tuner.interface import strategy_map

    name = f"kernel_tuner:{strategy}"
    known = sorted(strategy_map.keys() - _UNSUPPORTED.keys())
    if strategy in _UNSUPPORTED:
        raise InputError(f"{name} is not supported: {_UNSUPPORTED[strategy]}")
    if not strategy:
        raise InputError(f"name a strategy, as in kernel_tuner:pso; known: {', '.join(known)}")
    if strategy not in known:
        raise InputError(unknown("Kernel Tuner strategy", strategy, known))
    if strategy == "skopt" and not find_spec("skopt"):
        raise InputError(f"{name} needs scikit-optimize: pip install scikit-optimize")
    options = strategy_map[strategy]._options
    defaults = {key: value for key, (_, value) in options.items() if key not in _BUDGET_SETTINGS}
    for key, value in settings.items():
        if key in _BUDGET_SETTINGS:
            raise InputError(f"{name}: {key} is not a setting here; give the run a budget instead")
        if key not in defaults:
            raise InputError(f"{name}: {unknown('setting', key, [*defaults, 'rerun'])}")
        default, setting = defaults[key], f"{name}: {key}"
        if isinstance(default, bool):
            require_switch(setting, value)
        elif key == "popsize":
            require_count(setting, value, optional=False)
        elif isinstance(default, int | float) and type(value) not in (int, float):
            raise InputError(f"{setting} must be a number, such as {default}, not {value!r}")
