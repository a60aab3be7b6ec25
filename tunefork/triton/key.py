"""One key of an `Autotuner`: its configurations, its store, and reporting its winner."""

import math
import sys
import traceback
import warnings
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, count, takewhile
from typing import Any

from triton import knobs

from tunefork.triton import timers
from tunefork.triton.call import LaunchPlanner, innermost
from tunefork.triton.configs import Configs
from tunefork.triton.options import options_of
from tunefork.triton.store import Store
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import describe_config
from tunefork.tuner.results.measurement import TIME, Measurement, Status
from tunefork.tuner.results.result import FIRST_TIE_WINS, Result, config_key

RESULTS: dict[str, Result] = {}
"""Of every kernel and key in this process, by name."""

_UNSAFE = Status.WRONG_RESULT, Status.TIMEOUT, Status.CRASH


def configs_for(tuner: Any, planner: LaunchPlanner) -> Configs:
    """The space, or what is left of the list after pruning it for this call."""
    if options_of(tuner).space is not None:
        configs: Configs = tuner._space_configs
        return configs
    with planner.as_current_call():
        return Configs.of_list(list(tuner.prune_configs(dict(planner.kwargs))))


def results_of(tuner: Any) -> dict[Any, Result]:
    results: dict[Any, Result] = vars(tuner).setdefault("_tunefork_results", {})
    if not hasattr(tuner, "results"):  # a library's subclass may use the name
        tuner.results = results
    return results


def with_final_statuses(result: Result) -> Result:
    """Move the `rejected` into `measurements`. Outliers are found only after they were timed."""
    rejected = {config_key(m.config) for m in result.rejected}
    finalists = [m for m in result.finalists if config_key(m.config) not in rejected]
    return replace(result, measurements=result.outcomes(), finalists=finalists, rejected=())


class Key:
    """It keeps none of the call's tensors."""

    def __init__(
        self, tuner: Any, values: tuple[Any, ...], planner: LaunchPlanner, configs: Configs
    ) -> None:
        self.tuner, self.values, self.configs = tuner, values, configs
        self.name: str = tuner.base_fn.__name__
        if conflicts := planner.call.named.keys() & configs[0].kwargs.keys():
            raise InputError(
                f"Conflicting meta-parameters: {', '.join(sorted(conflicts))} of {self.name} "
                "come from both the call and the configurations"
            )
        self.options, self.device = options_of(tuner), planner.call.device
        self.store = Store(tuner, planner, configs, self.options)
        self.results = results_of(tuner)
        self.unsafe: set[Any] = vars(tuner).setdefault("_tunefork_unsafe", set())
        """The configurations that were wrong, hung or crashed at any key of the kernel."""

    def describe(self, first_tie_wins: bool = True) -> Result:
        store = self.store
        arguments = f"{describe_config(store.size)}, " * bool(store.size) + store.precision
        details = {"precision": store.precision, "driver": store.conditions["driver"]}
        return Result(
            f"{self.name}({arguments})",
            self.configs.space,
            [],
            self.device.name,
            verified=self.options.reference is not None,
            details=details | FIRST_TIE_WINS if first_tie_wins else details,
            size=store.size,
            objective=TIME,
        )

    def warn_once(self, message: str) -> None:
        if message and not vars(self.tuner).get("_tunefork_has_warned"):
            self.tuner._tunefork_has_warned = True
            warnings.warn(f"{self.name}: {message}", stacklevel=_callers_level())

    def note_failures(self, measurements: Iterable[Measurement]) -> None:
        self.unsafe.update(self.configs.find(m.config) for m in measurements if m.status in _UNSAFE)

    def report(self, result: Result, seconds: float, recalled: bool) -> Any:
        """Record the result, and set Triton's attributes, print and call its listener.

        Returns the winning `triton.Config`.
        """
        tuner, configs = self.tuner, self.configs
        config = configs.find(result.best.config) if result.ranking else configs[0]
        if (earlier := self.results.get(self.values)) and RESULTS.get(earlier.name) is earlier:
            del RESULTS[earlier.name]
        # Keys that differ only in some tensor's dtype have the same name.
        names = chain([result.name], (f"{result.name} {number}" for number in count(2)))
        result = replace(result, name=next(name for name in names if name not in RESULTS))
        self.results[self.values] = RESULTS[result.name] = result = with_final_statuses(result)
        latest = [*result.measurements, *result.finalists]
        tuner.configs_timings = {configs.find(m.config): _quantiles(m) for m in latest}
        tuner.bench_time = seconds
        self.note_failures(latest)
        if knobs.autotuning.print and not recalled:
            print(
                f"Triton autotuning for function {self.name},\nwith key as {self.values},\n"
                f"finished after {seconds:.2f}s,\nbest config selected: {config};"
            )
        if listener := getattr(knobs.autotuning, "listener", None):
            listener(
                fn=innermost(tuner),
                key=self.values,
                best_config=config,
                configs_timings=tuner.configs_timings,
                duration=None if recalled else seconds,
                cache_hit=recalled,
            )
        return config


def _quantiles(measurement: Measurement) -> list[float]:
    if not measurement.ok:
        return [math.inf] * len(timers.QUANTILES)
    return timers.quantiles_of(measurement.samples or [measurement.cost])


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside tunefork and Triton."""
    frames = traceback.walk_stack(sys._getframe(1))
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    return 1 + len(list(takewhile(("tunefork", "triton").__contains__, packages)))
