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
    """The measurements and the winner of one run: one problem on one kind of device.

    `tune` and `load` return it. Passing it to `tune` as the target replays it as a recording.

    Attributes:
        name: The name of the problem.
        space: The space that was searched, without the configurations that exceed the device's
            limits. In a loaded result it holds only the measured configurations.
        measurements: One `Measurement` for each configuration, in the order proposed. Each has the
            cost that the searcher received, from before re-timing.
        device: The name of the device.
        searcher: The name of the searcher.
        seed: The random seed. Pass it and `batch` to `tune` to repeat the search.
        batch: The number of proposals that could be waiting for their costs at once.
        stop_reason: Why the search ended: `"budget"`, `"exhausted"`, `"seconds"`, `"searcher"`,
            `"stalled"`, `"callback"`, `"interrupted"` or `"error"`.
        seconds: The duration of the run.
        time_spent: The seconds spent on each activity, such as compiling and timing.
        verified: False if there were no expected values to check the outputs against.
        details: Other facts about the run, such as the precision and the driver.
        notes: Warnings and remarks about the run.
        model: The accuracy and the predictions of the model, or None if no model was used.
        finalists: The re-timed measurements of the best configurations and of the baseline.
        rejected: The configurations that were ok during the search, but failed during re-timing or
            on a `validate_on` problem.
        baseline: The configuration that `speedup` compares the winner with, or None.
        margin: The relative difference in cost that counts as a tie.
        size: The problem size, such as `{"m": 1024, "n": 512}`. It is empty if it is not known.
        objective: What the costs are: `"time_ms"`, `"cost"`, the text of an expression, or
            `"name()"` for a function. If it is not given, it is inferred from the ok measurements.
        objectives: The names of all objectives, if there are several. `objective` is the first.
        bounds: The conditions that a configuration must meet to be ranked, such as `"error <
            1e-3"`.
        weight: The weight of this size among the sizes of a `Workload`.
        space_size: In a loaded result, the number of configurations in the original run's space.

    Examples:
        >>> from tunefork import Function, Space, tune
        >>> result = tune(Function(lambda x: 1 + (x - 3) ** 2, Space({"x": range(5)})), seed=0)
        >>> result.best.config, result.best.cost
        ({'x': 3}, 1.0)
        >>> [measurement.cost for measurement in result.ranking]
        [1.0, 2.0, 2.0, 5.0, 10.0]
    """

    name: str
    space: Space
    measurements: Sequence[Measurement]
    device: str = ""
    searcher: str = ""
    seed: int | None = None
    batch: int = 1
    stop_reason: str = ""
    seconds: float = 0.0
    time_spent: TimeSpent = field(default_factory=TimeSpent)
    verified: bool = True
    details: Mapping[str, Value] = field(default_factory=dict)
    notes: Sequence[str] = ()
    model: ModelReport | None = None
    finalists: Sequence[Measurement] = ()
    rejected: Sequence[Measurement] = ()
    baseline: Config | None = None
    margin: float = TIE_MARGIN
    size: Mapping[str, Value] = field(default_factory=dict)
    objective: str = ""
    objectives: Sequence[str] = ()
    bounds: Sequence[str] = ()
    weight: float = 1.0
    space_size: int = 0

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
        """The ok measurements within the bounds, best first. Finalists come before the others."""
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
        """The Pareto front: the non-dominated measurements, sorted by the first objective.

        If any configurations were re-timed, only those count. With one objective, it holds only
        `best`.
        """
        if not self.objectives:
            return self.ranking[:1]
        retimed = set(map(_key, self.finalists))
        return front_of([m for m in self.ranking if _key(m) in retimed] or self.ranking)

    @cached_property
    def out_of_bounds(self) -> Sequence[Measurement]:
        """The ok measurements that do not meet the `bounds`, with the closest first."""
        outside = (m for m in self._latest_outcomes() if m.violation) if self.bounds else ()
        return sorted(outside, key=lambda m: (m.violation, m.costs))

    @property
    def accumulates_finalists(self) -> bool:
        """Whether a further round of re-timing adds to `finalists`, rather than replacing them."""
        return bool(self.objectives or self.bounds)

    @property
    def best(self) -> Measurement:
        """The winner's measurement. If there is no winner, a `TuningError` explains why."""
        if not self.ranking:
            error = TuningError(self._explain_failure())
            error.result = self
            raise error
        return self.ranking[0]

    @property
    def interval(self) -> tuple[float, float] | None:
        """A 95% confidence interval for the winner's median time, in milliseconds.

        It is None if the winner has fewer than six timings.
        """
        samples = self.best.samples
        return median_interval(samples) if len(samples) >= FEWEST_SAMPLES else None

    @property
    def ties(self) -> list[Measurement]:
        """The other finalists that re-timing did not show to be more than `margin` worse."""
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
        """The baseline's time divided by the winner's; for a `Function`, the ratio of their costs.

        It is None if there is no baseline, if the baseline failed, or unless both numbers are
        positive.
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
        """The failed measurements, including the `rejected` ones, grouped by status."""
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
        """Split a recording that covers several problem sizes into a workload to replay.

        Args:
            *names: The parameters that hold the size, as in `by_size("m", "n")`.
        """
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
        """Write this result as JSON, which `load` reads.

        Args:
            path: The file to write or replace. It is gzipped if its name ends in `.gz`.
        """
        save_results([self], path)

    def to_pandas(self) -> pandas.DataFrame:
        """Return a DataFrame with the parameters, status, time and metrics of each measurement.

        It needs the `pandas` extra.
        """
        return table.to_pandas(list(self.space.parameters), self.exported_outcomes())

    def __repr__(self) -> str:
        best = (
            f"best {self.best.cost:.4g} at {describe_config(self.best.config)}"
            if self.ranking
            else "none ok"
        )
        counts = f"{len(self.measurements):,} measured"
        if failed := sum(not m.ok for m in self.outcomes()):
            counts += f", {failed:,} failed"
        return f"<Result of {self.name}: {counts}, {best}>"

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
    """A read-only mapping from names to `Result` objects.

    `tune` returns it for several targets, for a workload, and for several kinds of device.

    Examples:
        >>> from tunefork import Function, Space, tune
        >>> space = Space({"x": [1, 2, 3]})
        >>> plain, squared = Function(lambda x: x + 1, space), Function(lambda x: x * x, space)
        >>> results = tune({"plain": plain, "squared": squared})
        >>> results.best_name, results["plain"].best.cost
        ('squared', 2.0)
    """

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
        """The name of the result whose winner has the lowest cost."""
        costs = {name: result.best.cost for name, result in self.items() if result.ranking}
        if not costs:
            error = TuningError("\n".join(result._explain_failure() for result in self.values()))
            error.result = self
            raise error
        return min(costs, key=costs.__getitem__)

    @property
    def best(self) -> Measurement:
        """The measurement of the winner with the lowest cost over all the results."""
        return self[self.best_name].best

    def dispatch(
        self, keep: int | None = None, *, make: Callable[..., Any] | None = None
    ) -> Dispatch:
        """Return a dispatch table, which uses these results to choose a configuration for any size.

        Args:
            keep: The most configurations that the table may use on a device.
            make: The function of the `Workload`, for results that come from a file or from a list
                of problems. With it, the table checks that a configuration is valid at an untuned
                size, and saved tables include launch sizes.
        """
        from tunefork.dispatch.api import dispatch_of

        return dispatch_of(self.values(), keep, self.workload, make)

    def by_size(self) -> Workload:
        """Return these results, which must each have a `size`, as a workload to replay."""
        if unsized := [name for name, result in self.items() if not result.size]:
            raise InputError(f"{unsized[0]} has no size; for a column of sizes, use Result.by_size")
        return _workload_of(list(self.values()))

    def save(self, path: str | PathLike[str]) -> None:
        """Write all the results to one JSON file. `Results.load` reads them back.

        Args:
            path: The file to write or replace. It is gzipped if its name ends in `.gz`.
        """
        save_results(self.values(), path)

    @staticmethod
    def load(path: str | PathLike[str]) -> Results:
        """Read all the results in a file.

        Args:
            path: A file that `save` wrote, a journal, or any other file that `tunefork.load` reads.
        """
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
