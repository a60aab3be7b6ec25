"""Finding the winner for one key: in the database, or by a `Session`."""

import math
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count, takewhile
from typing import Any

import torch
from triton import knobs

from tunefork.searchers.bayes import Bayes
from tunefork.session import Request, Session
from tunefork.strategy import Strategy
from tunefork.triton import timers
from tunefork.triton.backend import SETTINGS, TritonBackend
from tunefork.triton.call import LaunchPlanner, innermost
from tunefork.triton.configs import Configs
from tunefork.triton.options import Options
from tunefork.triton.store import Store
from tunefork.triton.workers import WORKER_CACHE, Workers
from tunefork.tuner.errors import InputError, TuningError
from tunefork.tuner.expressions.formula import describe_config
from tunefork.tuner.measure.retiming import Final
from tunefork.tuner.results.measurement import TIME, Measurement, Status
from tunefork.tuner.results.result import FIRST_TIE_WINS, Result
from tunefork.tuner.search.budget import Budget
from tunefork.tuner.search.loop import StopReason
from tunefork.tuner.search.plugins import instance_of

RESULTS: dict[str, Result] = {}
"""Of every kernel and key in this process, by name."""

_FINALISTS = 8
_NEAREST_KEYS = 3
_UNSAFE = Status.WRONG_RESULT, Status.TIMEOUT, Status.CRASH


def tune_key(
    tuner: Any, key: tuple[Any, ...], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """The winning `triton.Config`. It also sets the attributes that Triton's autotuner sets."""
    planner = LaunchPlanner(tuner, args, kwargs)
    with WORKER_CACHE.acquire(planner.call.device) as workers:
        if key not in tuner.cache:  # unless another thread has just tuned it
            tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
            try:
                tuner.cache[key] = _KeyTuner(tuner, key, planner, kwargs).choose(workers)
            finally:
                tuner.nargs = None
        return tuner.cache[key]


class _KeyTuner:
    """Looks up or tunes one key of an `Autotuner`."""

    def __init__(
        self, tuner: Any, key: tuple[Any, ...], planner: LaunchPlanner, kwargs: Mapping[str, Any]
    ) -> None:
        self._tuner, self._key, self._planner, self._call = tuner, key, planner, planner.call
        self._options: Options = getattr(tuner, "_tunefork_options", None) or Options()
        self._results: dict[Any, Result] = vars(tuner).setdefault("_tunefork_results", {})
        if not hasattr(tuner, "results"):  # a library's subclass may use the name
            tuner.results = self._results
        self._name = tuner.base_fn.__name__
        if self._options.space is None:
            self._configs = Configs.of_list(list(tuner.prune_configs(dict(kwargs))))
        else:
            self._configs = tuner._space_configs

    def choose(self, workers: Callable[[], Workers]) -> Any:
        configs, started = self._configs, time.perf_counter()
        if configs.space.size == 1 and not (self._options.reference or self._options.isolate):
            return configs[0]
        if conflicts := self._call.named.keys() & configs[0].kwargs.keys():
            raise InputError(
                f"Conflicting meta-parameters: {', '.join(sorted(conflicts))} of {self._name} "
                "come from both the call and the configurations"
            )
        self._store = Store(self._tuner, self._planner, configs, self._options)
        described = self._describe()
        if not (result := (recalled := self._store.recall(described))):
            self._wait_for_device()
            with self._store.locked():
                result = (recalled := self._store.recall(described)) or self._tune(
                    described, workers
                )
        config = configs.find(result.best.config) if result.ranking else configs[0]
        self._report(result, config, time.perf_counter() - started, recalled is not None)
        self._reset_hook(config)
        return config

    def _describe(self) -> Result:
        store, device = self._store, self._call.device
        arguments = f"{describe_config(store.size)}, " * bool(store.size) + store.precision
        details = {"precision": store.precision, "driver": store.conditions["driver"]}
        return Result(
            f"{self._name}({arguments})",
            self._configs.space,
            [],
            device.name,
            verified=self._options.reference is not None,
            details=details | FIRST_TIE_WINS,
            size=store.size,
            objective=TIME,
        )

    def _wait_for_device(self) -> None:
        """Before the lock, so that no rank holds it while it waits for another's collective."""
        if self._call.device.kind != "gpu":
            return
        if torch.cuda.is_current_stream_capturing():
            raise TuningError(
                f"{self._name} cannot be tuned while a CUDA graph is being captured; call it once "
                "with these sizes before the capture"
            )
        torch.cuda.synchronize()

    def _tune(self, described: Result, workers: Callable[[], Workers]) -> Result:
        store, options = self._store, self._options
        if not self._tuner.user_defined_pre_hook:
            self._zero()
        backend = TritonBackend(
            described,
            store.conditions,
            self._planner,
            self._configs,
            options,
            workers,
            store.journaled(),
        )
        session = Session(backend, self._request())
        try:
            with timers.stack_limit_kept(self._call.device), torch.no_grad():
                session.run()
        except TuningError as error:
            if not store.give_up_journal(error):
                raise
            return self._tune(described, workers)
        result = session.result
        if result.stop_reason == StopReason.INTERRUPTED:
            raise KeyboardInterrupt
        if backend.disagreement and not vars(self._tuner).get("_tunefork_has_warned"):
            self._tuner._tunefork_has_warned = True
            warnings.warn(f"{self._name}: {backend.disagreement}", stacklevel=_callers_level())
        if result.ranking:
            store.save(result)
            return result
        store.discard_journal()
        self._results[self._key] = result
        # A library expects Triton's own exceptions, which launching a configuration will raise.
        if hasattr(self._tuner, "_tunefork_options") or Status.WRONG_RESULT in result.failures:
            _ = result.best
        return result

    def _request(self) -> Request:
        options, space = self._options, self._configs.space
        searcher, initial = options.searcher, []
        budget = Budget(space.size if options.exhaustive else options.budget, None, options.seconds)
        if options.seconds or Strategy(searcher).planned(budget, space.size) < space.size:
            earlier = [result for result in self._results.values() if result.ranking]
            earlier.sort(key=lambda result: self._store.distance(result.size))
            earlier = earlier[:_NEAREST_KEYS]
            initial = [result.best.config for result in earlier if result.best.config in space]
            initial += self._store.nearest_winners(_NEAREST_KEYS)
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
        config = self._configs.find(measurement.config)
        print(f"Autotuning kernel {self._name} with config {config}")
        if not measurement.ok:
            print(f"Autotuning failed with {measurement.message}")

    def _report(self, result: Result, config: Any, seconds: float, recalled: bool) -> None:
        """Record the result, and set Triton's attributes, print and call its listener."""
        tuner = self._tuner
        # Keys that differ only in some tensor's dtype have the same name.
        names = chain([result.name], (f"{result.name} {number}" for number in count(2)))
        result = replace(result, name=next(name for name in names if name not in RESULTS))
        self._results[self._key] = RESULTS[result.name] = result
        latest = [*result.measurements, *result.finalists, *result.rejected]
        tuner.configs_timings = {self._configs.find(m.config): _quantiles(m) for m in latest}
        tuner.bench_time = seconds
        unsafe = [m.config for m in latest if m.status in _UNSAFE]
        vars(tuner).setdefault("_tunefork_unsafe", set()).update(map(self._configs.find, unsafe))
        if knobs.autotuning.print and not recalled:
            print(
                f"Triton autotuning for function {self._name},\nwith key as {self._key},\n"
                f"finished after {seconds:.2f}s,\nbest config selected: {config};"
            )
        if listener := getattr(knobs.autotuning, "listener", None):
            listener(
                fn=innermost(tuner),
                key=self._key,
                best_config=config,
                configs_timings=tuner.configs_timings,
                duration=None if recalled else seconds,
                cache_hit=recalled,
            )

    def _reset_hook(self, config: Any) -> None:
        """What Triton does between tuning a key and launching its winner."""
        if self._tuner.user_defined_pre_hook:
            arguments = self._call.hook_arguments(config.all_kwargs(), self._planner.grid)
            self._tuner.pre_hook(arguments, reset_only=True)
        else:
            self._zero()

    def _zero(self) -> None:
        for name in self._tuner.reset_to_zero:
            if (tensor := self._call.named.get(name)) is not None:
                with torch.no_grad():
                    tensor.zero_()


def _quantiles(measurement: Measurement) -> list[float]:
    if not measurement.ok:
        return [math.inf] * len(timers.QUANTILES)
    return timers.quantiles_of(measurement.samples or [measurement.cost])


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside tunefork and Triton."""
    frames = traceback.walk_stack(sys._getframe(1))
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    return 1 + len(list(takewhile(("tunefork", "triton").__contains__, packages)))
