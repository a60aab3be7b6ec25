"""The result of a run: its measurements, its ranking and its winner."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from tunefork.tuner.errors import InputError, TuningError, unknown
from tunefork.tuner.expressions.formula import Config, ParameterValue, Value, describe_config
from tunefork.tuner.results import pareto
from tunefork.tuner.results.formats import result_file, table
from tunefork.tuner.results.formats.score_columns import ScoreColumns
from tunefork.tuner.results.measurement import COST, TIME, Measurement, Status
from tunefork.tuner.results.model_report import ModelReport
from tunefork.tuner.results.recording import Recording
from tunefork.tuner.results.statistics import FEWEST_SAMPLES, clearly_slower, median_interval
from tunefork.tuner.results.time_spent import TimeSpent
from tunefork.tuner.space.space import Space
from tunefork.tuner.workload import Workload, stored_size

if TYPE_CHECKING:
    import pandas

    from tunefork.dispatch.api import Dispatch

ConfigKey = frozenset[tuple[str, ParameterValue]]

TIE_MARGIN = 0.01
FUNCTION_DEVICE = "Python"
"""The `device` of a `Function`'s result."""
FIRST_TIE_WINS = {"tie_break": "first"}
"""With these `details`, the first proposed of the finalists that tie wins, so that runs agree."""


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """One problem's measurements on one kind of device."""

    name: str
    space: Space
    measurements: Sequence[Measurement]
    """One for each configuration, in the order proposed, with the cost that the searcher got."""
    device: str = ""
    searcher: str = ""
    seed: int | None = None
    batch: int = 1
    stop_reason: str = ""
    seconds: float = 0.0
    time_spent: TimeSpent = field(default_factory=TimeSpent)
    verified: bool = True
    """False if there was nothing to check the outputs against."""
    details: Mapping[str, Value] = field(default_factory=dict)
    """Other facts about the run, such as sizes, the precision and the driver."""
    notes: Sequence[str] = ()
    """Warnings and remarks for the user."""
    model: ModelReport | None = None
    finalists: Sequence[Measurement] = ()
    """The best configurations and the baseline, re-timed in turns in the final round."""
    rejected: Sequence[Measurement] = ()
    """Configurations that were ok at first, but failed re-timing or a `validate_on` problem."""
    baseline: Config | None = None
    margin: float = TIE_MARGIN
    size: Mapping[str, Value] = field(default_factory=dict)
    """The problem's size, such as `{"m": 1024, "n": 512}`; empty if it is not known."""
    objective: str = ""
    """What the costs are: `"time_ms"`, `"cost"`, an expression's text, or `"name()"` for a
    function. If it is not given, it is inferred as soon as there is an ok measurement."""
    objectives: Sequence[str] = ()
    """The names of all objectives, if there are several. `objective` is then the first."""
    bounds: Sequence[str] = ()
    """What a configuration must meet to be ranked, such as `"error < 1e-3"`."""
    weight: float = 1.0
    """How much its size matters among those of a `Workload`."""
    space_size: int = 0
    """For a loaded result, whose `space` has only what was measured: the size of the run's."""

    def __post_init__(self) -> None:
        # Results built by hand and version 1 files do not state their objective, and
        # `replace(result, measurements=...)` may bring costs that are no longer times.
        if not (first := next((m for m in self.measurements if m.ok), None)):
            return
        if not self.objective or (self.objective == TIME and first.cost != first.time_ms):
            measured = *self.measurements, *self.finalists
            timed = all(m.cost == m.time_ms or not m.ok for m in measured)
            object.__setattr__(self, "objective", TIME if timed else COST)

    @cached_property
    def ranking(self) -> Sequence[Measurement]:
        """The ok configurations within the bounds, best first: the finalists, then the rest."""
        rejected = {_key(m) for m in self.rejected}
        finalists = self._by_cost(m for m in self.finalists if _key(m) not in rejected)
        if finalists and FIRST_TIE_WINS.items() <= self.details.items():
            finalists.insert(0, finalists.pop(finalists.index(self._first_tie(finalists))))
        rest = self._by_cost(self.measurements)
        if retimed := rejected | set(map(_key, self.finalists)):
            rest = [m for m in rest if _key(m) not in retimed]
        if finalists and finalists[-1].config == self.baseline:
            # The baseline is always re-timed, however slow, so it may rank below non-finalists.
            rest = self._by_cost([*rest, finalists.pop()])
        return finalists + rest

    @cached_property
    def pareto(self) -> Sequence[Measurement]:
        """The configurations that no other beats in every objective, in order of the first.

        If any were re-timed, only those count. With one objective this holds only `best`.
        """
        if not self.objectives:
            return self.ranking[:1]
        retimed = set(map(_key, self.finalists))
        return front_of([m for m in self.ranking if _key(m) in retimed] or self.ranking)

    @cached_property
    def out_of_bounds(self) -> Sequence[Measurement]:
        """The ok configurations that miss the `bounds`, the closest first."""
        outside = (m for m in self._latest_outcomes() if m.violation) if self.bounds else ()
        return sorted(outside, key=lambda m: (m.violation, m.costs))

    @property
    def accumulates_finalists(self) -> bool:
        """Whether a further round of re-timing adds to `finalists`, rather than replacing them."""
        return bool(self.objectives or self.bounds)

    @property
    def best(self) -> Measurement:
        """The winner. If no configuration is ok, this raises a `TuningError` that says why."""
        if not self.ranking:
            error = TuningError(self._explain_failure())
            error.result = self
            raise error
        return self.ranking[0]

    @property
    def interval(self) -> tuple[float, float] | None:
        """A 95% interval for the winner's time in milliseconds, if it has enough samples."""
        samples = self.best.samples
        return median_interval(samples) if len(samples) >= FEWEST_SAMPLES else None

    @property
    def ties(self) -> list[Measurement]:
        """The other finalists that re-timing could not show to be over `margin` worse."""
        best = self.best
        if best not in self.finalists:
            return []
        others = [m for m in self.ranking[1:] if m in self.finalists]
        if self.objective != TIME:
            return [m for m in others if m.cost - best.cost <= self.margin * abs(best.cost)]
        fastest = best.samples or [best.cost]
        return [
            m for m in others if not clearly_slower(m.samples or [m.cost], fastest, self.margin)
        ]

    @property
    def speedup(self) -> float | None:
        """The baseline's time over the winner's; for a `Function`, its cost over the winner's.

        None without a baseline that is ok, or unless both numbers are above zero.
        """
        ok = *self.ranking, *self.out_of_bounds
        if not (baseline := next((m for m in ok if m.config == self.baseline), None)):
            return None
        # A function's time is only that of the call.
        by_cost = self.device == FUNCTION_DEVICE or (
            self.objective == COST and not baseline.samples
        )
        slow, fast = ((m.cost if by_cost else m.time_ms) or 0 for m in (baseline, self.best))
        return slow / fast if slow > 0 and fast > 0 else None

    @property
    def failures(self) -> dict[Status, list[Measurement]]:
        """The configurations that failed, by cause."""
        by_status = defaultdict(list)
        for measurement in (*self.measurements, *self.rejected):
            if not measurement.ok:
                by_status[measurement.status].append(measurement)
        return dict(by_status)

    def outcomes(self) -> list[Measurement]:
        """The measurements, with each later rejection in place of the original ok outcome."""
        if not (rejected := {_key(m): m for m in self.rejected}):
            return list(self.measurements)
        return [
            replace(failure, compile_ms=m.compile_ms, run_ms=m.run_ms, verify_ms=m.verify_ms)
            if (failure := rejected.get(_key(m)))
            else m
            for m in self.measurements
        ]

    def exported_outcomes(self) -> list[Measurement]:
        """`outcomes`; with several objectives or bounds, re-timed and with scores as metrics."""
        if not (self.objectives or self.bounds):
            return self.outcomes()
        columns, front = ScoreColumns(self.objectives, self.bounds), set(map(_key, self.pareto))
        return [columns.flatten(m, _key(m) in front) for m in self._latest_outcomes()]

    def _latest_outcomes(self) -> list[Measurement]:
        """`outcomes`, with the re-timed values of the finalists."""
        retimed = {_key(m): m for m in self.finalists}
        return [
            replace(final, compile_ms=m.compile_ms, run_ms=m.run_ms, verify_ms=m.verify_ms)
            if m.ok and (final := retimed.get(_key(m)))
            else m
            for m in self.outcomes()
        ]

    @cached_property
    def recording(self) -> Recording:
        """This result as a recording to replay. Its space has only the measured configurations."""
        indices = self.space.indices([m.config for m in self.measurements])
        order = np.argsort(indices)
        outcomes = [replace(m, scores=None) if m.scores else m for m in self.outcomes()]
        measurements = [outcomes[position] for position in order]
        space = self.space if len(indices) == self.space.size else self.space.subset(indices[order])
        return Recording.of(self.name, self.device, space, measurements)

    def by_size(self, *names: str) -> Workload:
        """This recording as a workload, in which the parameters `names` are the size."""
        if not names:
            raise InputError(
                "by_size takes the parameters that hold the size, as by_size('m', 'n')"
            )
        for name in names:
            if name not in self.space.parameters:
                raise InputError(unknown("parameter", name, self.space.parameters))
        groups = defaultdict(list)
        for m in self.outcomes():
            config = {name: value for name, value in m.config.items() if name not in names}
            groups[tuple(m.config[name] for name in names)].append(replace(m, config=config))
        values = {name: each for name, each in self.space.parameters.items() if name not in names}
        inherited = {name: getattr(self, name) for name in ("device", "verified", "objective")}
        listed, recordings = [self.space.parameters[name] for name in names], []
        for key in sorted(
            groups, key=lambda key: [v.index(k) for v, k in zip(listed, key, strict=True)]
        ):
            space = Space.from_configurations([m.config for m in groups[key]], values)
            size = stored_size(dict(zip(names, key, strict=True)))
            recordings.append(Result(self.name, space, groups[key], size=size, **inherited))
        return _workload_of(recordings)

    def save(self, path: str | PathLike[str]) -> None:
        """Write this result for `load` to read; gzipped if the name ends in `.gz`."""
        save_results([self], path)

    def to_pandas(self) -> pandas.DataFrame:
        """A row for each measurement: its parameters, status, time and metrics. Needs pandas."""
        return table.to_pandas(list(self.space.parameters), self.exported_outcomes())

    def __repr__(self) -> str:
        best = (
            f"best {self.best.cost:.4g} at {describe_config(self.best.config)}"
            if self.ranking
            else "none ok"
        )
        return f"<Result of {self.name}: {len(self.measurements):,} measured, {best}>"

    def _by_cost(self, measurements: Iterable[Measurement]) -> list[Measurement]:
        if self.bounds:
            measurements = (m for m in measurements if not m.violation)
        key = attrgetter("costs" if self.objectives else "cost")
        return sorted((m for m in measurements if m.ok), key=key)

    def _first_tie(self, finalists: Sequence[Measurement]) -> Measurement:
        fastest = finalists[0]
        # Few or noisy samples prove nothing slower, so the medians must be close as well.
        tied = {
            _key(m): m
            for m in finalists
            if m.cost <= (1 + 3 * self.margin) * fastest.cost
            and not clearly_slower(m.samples, fastest.samples, self.margin)
        }
        return next((tied[key] for key in map(_key, self.measurements) if key in tied), fastest)

    def _explain_failure(self) -> str:
        if not self.measurements:
            return f"{self.name}: nothing was measured"
        if outside := self.out_of_bounds:
            return (
                f"{self.name}: none of the {len(outside):,} ok configurations meets "
                f"{' and '.join(self.bounds)}; the closest is {describe_closest(self)}"
            )
        causes = [
            f"{len(failed)} {status}, such as {describe_config(failed[0].config)}: "
            f"{failed[0].message}"
            for status, failed in self.failures.items()
        ]
        return "\n".join([f"{self.name}: no configuration is ok", *causes, *self.notes])


class Results(Mapping[str, Result]):
    """The results of several problems, by name."""

    def __init__(self, results: Mapping[str, Result], workload: Workload | None = None) -> None:
        self._results = dict(results)
        self.workload = workload
        """The workload that was tuned, if these are its sizes and were not loaded from a file."""

    def __getitem__(self, name: str) -> Result:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return f"Results({self._results!r})"

    @property
    def best_name(self) -> str:
        """The name of the problem that has the best configuration of all."""
        costs = {name: result.best.cost for name, result in self.items() if result.ranking}
        if not costs:
            error = TuningError("\n".join(result._explain_failure() for result in self.values()))
            error.result = self
            raise error
        return min(costs, key=costs.__getitem__)

    @property
    def best(self) -> Measurement:
        return self[self.best_name].best

    def dispatch(
        self, keep: int | None = None, *, make: Callable[..., Any] | None = None
    ) -> Dispatch:
        """A table that chooses a configuration for any size, from these results' sizes.

        Args:
            keep: The most configurations that it may use on a device.
            make: As for a `Workload`, if the results come from a file or from a list of problems.
                With it, untuned sizes are checked, and saved tables have launch sizes.
        """
        from tunefork.dispatch.api import dispatch_of

        return dispatch_of(self.values(), keep, self.workload, make)

    def by_size(self) -> Workload:
        """These recordings, one for each size, as a workload to replay."""
        if unsized := [name for name, result in self.items() if not result.size]:
            raise InputError(f"{unsized[0]} has no size; for a column of sizes, use Result.by_size")
        return _workload_of(list(self.values()))

    def save(self, path: str | PathLike[str]) -> None:
        """Write all the results to one file; `load(path, name)` reads one of them."""
        save_results(self.values(), path)

    @staticmethod
    def load(path: str | PathLike[str]) -> Results:
        """Read all the results in a file, such as one that `save` wrote or a journal."""
        from tunefork.tuner.results.formats.loading import load_all

        return Results({result.name: result for result in load_all(path)})


def _workload_of(recordings: Sequence[Result]) -> Workload:
    def make(**size: Value) -> Result:
        if recording := next((each for each in recordings if each.size == size), None):
            return recording
        raise InputError("there is no recording of this size")

    return Workload(make, [each.size for each in recordings], [each.weight for each in recordings])


def save_results(results: Iterable[Result], path: str | PathLike[str]) -> None:
    """Write several results to one file."""
    result_file.write(list(map(_stored, results)), path)


def _stored(result: Result) -> result_file.StoredResult:
    fields = _shared_fields(result, result_file.store)
    # A dispatch table needs it, to tell whether the sizes had the same space.
    whole = result.space_size or result.space.size
    fields["space_size"] = whole if result.size and whole > len(result.measurements) else 0
    return result_file.StoredResult(**fields, parameters=result.space.parameters)


def restore_result(stored: result_file.StoredResult) -> Result:
    """The inverse of `save_results`, for one of a file's results."""
    return Result(**_shared_fields(stored, result_file.restore), space=stored.space())


def _shared_fields(
    source: Result | result_file.StoredResult, convert: Callable[[Any], Any]
) -> dict[str, Any]:
    """The fields that both forms have, with `convert` applied to each measurement."""
    names = [name for name in result_file.StoredResult.__struct_fields__ if name != "parameters"]
    fields = {name: getattr(source, name) for name in names}
    for name in "measurements", "finalists", "rejected":
        fields[name] = list(map(convert, fields[name]))
    return fields


def config_key(config: Config) -> ConfigKey:
    """A configuration in a form that can be hashed."""
    return frozenset(config.items())


def _key(measurement: Measurement) -> ConfigKey:
    return config_key(measurement.config)


def describe_closest(result: Result) -> str:
    """The first of `out_of_bounds`, with the values that the bounds name."""
    closest, words = result.out_of_bounds[0], names_in(result.bounds)
    values = {TIME: closest.time_ms, COST: closest.cost, **closest.metrics}
    named = [f"{name}={v:.4g}" for name, v in values.items() if name in words and v is not None]
    return describe_config(closest.config) + f", with {', '.join(named)}" * bool(named)


def names_in(expressions: Iterable[str]) -> set[str]:
    """The words of objectives or bounds. Unlike parsing, it accepts a function's label too."""
    return set(re.findall(r"\w+", " ".join(expressions)))


def front_of(measurements: Sequence[Measurement]) -> list[Measurement]:
    """The non-dominated ones among ok measurements, in order of the first objective."""
    return [measurements[row] for row in pareto.front(np.array([m.costs for m in measurements]))]
