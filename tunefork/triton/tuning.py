"""Finding a new key's configuration: in the database, from other keys, or by a `Session`."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from triton import knobs

from tunefork.dispatch.rule import distance
from tunefork.searchers.bayes import Bayes
from tunefork.session import Request, Session
from tunefork.strategy import Strategy
from tunefork.triton import timers
from tunefork.triton.backend import SETTINGS, TritonBackend, unchecked_outputs
from tunefork.triton.call import LaunchPlanner
from tunefork.triton.key import Key, configs_for, results_of, with_final_statuses
from tunefork.triton.options import Options, options_of
from tunefork.triton.workers import WORKER_CACHE, Workers
from tunefork.tuner.errors import TuningError
from tunefork.tuner.measure.retiming import Final
from tunefork.tuner.results.measurement import Measurement, Status
from tunefork.tuner.results.result import Result
from tunefork.tuner.search.budget import Budget
from tunefork.tuner.search.loop import StopReason
from tunefork.tuner.search.plugins import instance_of

_FINALISTS = 8
_NEAREST_KEYS = 3
_MOST_CHECKED = 8
"""If so many of the tuned keys' best fail at a new key, it is tuned."""
_BUILT_FIRST = 32
"""What did well at other keys is built already, so it takes almost none of a search's `seconds`.
Of a budget that counts configurations, it takes more than it is worth."""


class Intercepted(BaseException):
    """Ends a workload's function at the launch. The function's own handlers must not catch it."""

    def __init__(self, key: tuple[Any, ...], planner: LaunchPlanner) -> None:
        self.key, self.planner = key, planner


def tune_key(
    tuner: Any,
    key: tuple[Any, ...],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dispatch: bool | None = None,
) -> Any:
    """The `triton.Config` for a key that is not in the cache. `dispatch` is that of `install`."""
    planner = LaunchPlanner(tuner, args, kwargs)
    if vars(tuner).get("_tunefork_intercepts"):
        raise Intercepted(key, planner)
    with WORKER_CACHE.acquire(planner.call.device) as workers:
        if key not in tuner.cache:  # unless another thread has just tuned it
            configs, options = configs_for(tuner, planner), options_of(tuner)
            results_of(tuner)
            if configs.space.size == 1 and not (options.reference or options.isolate):
                tuner.cache[key] = configs[0]
            else:
                key_tuner = _KeyTuner(Key(tuner, key, planner, configs), planner, workers)
                planner.reset_hook(config := key_tuner.choose(dispatch))
                tuner.cache[key] = config
        return tuner.cache[key]


class _KeyTuner:
    """Looks up, dispatches or tunes one key of an `Autotuner`."""

    def __init__(self, key: Key, planner: LaunchPlanner, workers: Callable[[], Workers]) -> None:
        self._key, self._planner, self._workers = key, planner, workers
        self._store, self._options = key.store, key.options

    def choose(self, dispatch: bool | None) -> Any:
        started, described = time.perf_counter(), self._key.describe()
        if not (result := (recalled := self._store.recall(described))):
            self._planner.wait_for_device()  # first, so that no rank waits while it has the lock
            if (config := self._dispatch(dispatch)) is not None:
                return config
            with self._store.locked():
                result = (recalled := self._store.recall(described)) or self._tune()
        if recalled:
            self._key.warn_once(unchecked_outputs(recalled))
        return self._key.report(result, time.perf_counter() - started, recalled is not None)

    def _dispatch(self, installed: bool | None) -> Any:
        """A configuration from the tuned keys that passes the check here, or None."""
        key, options = self._key, self._options
        wanted = installed if options.dispatch is None else options.dispatch
        related = [] if wanted is False else self._store.related()
        if not (wanted or any(map(self._store.is_from_workload, related))):
            return None
        ranked = [i for i in self._store.ranked(related) if key.configs[i] not in key.unsafe]
        if not ranked:
            return None
        # Starting a worker would take seconds, and the choice is launched in this process anyway.
        isolate, timeout = (True, options.timeout) if options.isolate_dispatch else (False, None)
        backend = self._backend(replace(options, isolate=isolate, timeout=timeout))
        with timers.stack_limit_kept(key.device), closing(backend):
            index, failures = backend.first_correct(ranked[:_MOST_CHECKED])
        key.note_failures(failures)
        if index is not None and knobs.autotuning.print:
            print(f"Dispatching kernel {key.name} with key {key.values} to {key.configs[index]}")
        return None if index is None else key.configs[index]

    def _backend(self, options: Options) -> TritonBackend:
        key, store = self._key, self._store
        self._planner.zero()
        return TritonBackend(
            key.describe(),
            store.conditions,
            lambda: self._planner,
            key.configs,
            options,
            self._workers,
            store.journaled(),
        )

    def _tune(self) -> Result:
        key, store = self._key, self._store
        backend = self._backend(self._options)
        session = Session(backend, self._request())
        try:
            with timers.stack_limit_kept(key.device):
                session.run()
        except TuningError as error:
            if not store.give_up_journal(error):
                raise
            return self._tune()
        result = session.result
        if result.stop_reason == StopReason.INTERRUPTED:
            raise KeyboardInterrupt
        key.warn_once(backend.disagreement)
        if result.ranking:
            store.save(result)
            return result
        store.discard_journal()
        key.results[key.values] = result = with_final_statuses(result)
        key.note_failures(result.measurements)
        # A library expects Triton's own exceptions, which launching a configuration will raise.
        if hasattr(key.tuner, "_tunefork_options") or Status.WRONG_RESULT in result.failures:
            _ = result.best
        return result

    def _request(self) -> Request:
        options, space = self._options, self._key.configs.space
        searcher, initial = options.searcher, []
        budget = Budget(space.size if options.exhaustive else options.budget, None, options.seconds)
        if options.seconds or Strategy(searcher).planned(budget, space.size) < space.size:
            others = self._store.other_keys()
            winners = [entry.parameters for entry in others if entry.parameters in space]
            built = self._store.ranked(others)[:_BUILT_FIRST] if options.seconds else []
            initial = [*winners[:_NEAREST_KEYS], *map(space.__getitem__, built)]
            size = self._store.size
            earlier = [result for result in self._key.results.values() if result.ranking]
            earlier.sort(key=lambda result: distance(size, result.size, size))
            earlier = earlier[:_NEAREST_KEYS]
            bayes = Bayes() if searcher in (None, "bayes") else instance_of(searcher)
            if earlier and isinstance(bayes, Bayes):
                searcher = bayes.with_priors(earlier)
        return Request(
            strategy=Strategy(searcher),
            budget=budget,
            seed=options.seed,
            batch=None,
            settings=SETTINGS,
            final=Final(finalists=_FINALISTS),
            journal=self._store.journal,
            initial=initial,
            callback=self._print if knobs.autotuning.print else None,
            progress=False,
        )

    def _print(self, measurement: Measurement) -> None:
        config = self._key.configs.find(measurement.config)
        print(f"Autotuning kernel {self._key.name} with config {config}")
        if not measurement.ok:
            print(f"Autotuning failed with {measurement.message}")
