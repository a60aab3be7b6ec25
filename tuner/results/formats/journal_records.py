"""The journal's format: JSON Lines, one record a line.

docs/reference/file-formats.md describes it.
"""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec

from tunefork.tuner.digest import digest
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config, ParameterValue, Value
from tunefork.tuner.resource_errors import shortage
from tunefork.tuner.results.formats.result_file import (
    DEFAULT_MARGIN,
    StoredMeasurement,
    StoredScores,
    Weight,
    restore,
    restore_scores,
)
from tunefork.tuner.results.measurement import Status
from tunefork.tuner.results.model_report import ModelReport
from tunefork.tuner.results.result import ConfigKey, Result, config_key
from tunefork.tuner.results.time_spent import TimeSpent
from tunefork.tuner.space.grid import Values
from tunefork.tuner.space.space import Space

logger = logging.getLogger(__name__)

FORMAT = "tunefork-journal"
VERSION = 2
_OPENING = f'{{"record":"start","format":"{FORMAT}"'
_MISSING_FILE = re.compile(
    r"No such file or directory|file not found|(?:cannot|could not) open source file"
    r"|cannot find -l|No module named"
)
_PLACE_IN_SOURCE = re.compile(r":\d+:\d+|\(\d+\): |ptxas error")
_TOOLCHAIN_CRASH = re.compile(r"link(?:er|ing)|LLVM ERROR|SIGKILL")


class _Record(msgspec.Struct, tag_field="record", omit_defaults=True, kw_only=True):
    """Records carry their run's id, since runs that share a journal interleave."""


class Start(_Record, tag="start", kw_only=True):
    format: str
    version: int
    run: str
    name: str
    objective: str = ""
    """New in version 2, like `objectives`, `bounds`, `size` and `weight`."""
    objectives: tuple[str, ...] = ()
    bounds: tuple[str, ...] = ()
    size: dict[str, Value] = {}
    weight: Weight = 1.0
    space_size: int = 0
    device: str
    conditions: dict[str, str]
    parameters: dict[str, Values]
    searcher: str
    seed: int
    batch: int
    timeout: float | None = None
    verified: bool = True
    details: dict[str, Value] = {}
    fresh: bool = False
    """Earlier runs under the same conditions are no longer reused."""
    stale: tuple[str, ...] = ()
    """The fingerprints of earlier measurements that this run found to be out of date."""

    def scores_like(self, other: "Start") -> bool:
        own = self.objective, self.objectives, self.bounds
        return own == (other.objective, other.objectives, other.bounds)


class Measured(_Record, tag="measurement"):
    run: str
    position: int
    """In the order proposed."""
    fingerprint: str
    measurement: StoredMeasurement


class Reused(_Record, tag="reuse"):
    """How this run sees the other runs' measurements so far. New in version 2."""

    run: str
    stale: tuple[str, ...] = ()
    """Those beyond the ones in its `Start`."""
    outside: tuple[Config, ...] = ()
    """Configurations that its constraints exclude."""
    costs: tuple[tuple[Config, float], ...] = ()
    """The costs under its objective, where they differ from those stored."""
    scores: tuple[tuple[Config, StoredScores | None], ...] = ()
    """Likewise for several objectives and bounds."""
    metrics: tuple[tuple[Config, dict[str, float]], ...] = ()
    """Likewise for its computed metrics."""


class Retimed(_Record, tag="final"):
    run: str
    fingerprint: str
    """A digest of the finalists' fingerprints."""
    finalists: tuple[StoredMeasurement, ...]


class End(_Record, tag="end"):
    run: str
    stop_reason: str
    seconds: float
    time_spent: TimeSpent = msgspec.field(default_factory=TimeSpent)
    rejected: tuple[StoredMeasurement, ...] = ()
    baseline: Config | None = None
    margin: float = DEFAULT_MARGIN
    model: ModelReport | None = None
    notes: tuple[str, ...] = ()


Record = Start | Measured | Reused | Retimed | End


class _Versioned(msgspec.Struct):
    version: int = VERSION


@dataclass(frozen=True)
class Reader:
    """The run for which the journal's measurements are selected."""

    run: str
    timeout: float | None
    version: int = VERSION


@dataclass
class Run:
    """The records of one run."""

    start: Start
    last_line: int
    reuse_line: int
    """It has checked the other runs' measurements before this line."""
    measured_line: int = 0
    """The line of its last measurement."""
    reused: Reused | None = None
    measured: list[Measured] = field(default_factory=list)
    finals: list[Retimed] = field(default_factory=list)
    end: End | None = None

    @cached_property
    def stale(self) -> set[str]:
        return {*self.start.stale, *(self.reused.stale if self.reused else ())}

    @cached_property
    def fingerprints(self) -> dict[ConfigKey, str]:
        return {config_key(r.measurement.config): r.fingerprint for r in self.measured}

    @cached_property
    def has_success(self) -> bool:
        return any(record.measurement.status == Status.OK for record in self.measured)

    def holds(self, outcome: StoredMeasurement, reader: Reader) -> bool:
        """False for a failure in this run that `reader` should measure again."""
        if outcome.status == Status.TIMEOUT:
            return self.start.timeout == reader.timeout
        if outcome.status in (Status.OK, Status.WRONG_RESULT):
            return True
        if reader.run == self.start.run or reader.version == 1:
            return True
        if shortage(message := outcome.message) or _MISSING_FILE.search(message):
            return False
        if self.start.version > 1 or "driver" not in self.start.conditions:
            return True
        # On a device, version 1 recorded faults of the machine as if they were the configuration's.
        if outcome.status == Status.COMPILE_ERROR:
            return bool(_PLACE_IN_SOURCE.search(message))
        return self.has_success and not _TOOLCHAIN_CRASH.search(message)

    def agrees_with(self, record: Measured) -> bool:
        """False if this run is known to build or launch that configuration differently."""
        own = self.fingerprints.get(config_key(record.measurement.config), record.fingerprint)
        return own == record.fingerprint and own not in self.stale


def is_journal(text: str) -> bool:
    """Whether it begins like a journal, though its first line may be truncated."""
    first, _, rest = text[:1000].lstrip().partition("\n")
    truncated = _OPENING.startswith(first.strip()) and (not rest or rest.startswith('{"record"'))
    return truncated or (first.startswith("{") and f'"{FORMAT}"' in first[:100])


def read_runs(text: str) -> list[Run]:
    """The runs in a journal's text. A damaged line is skipped with a warning."""
    decoder = msgspec.json.Decoder(Record)
    runs: dict[str, Run] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            if FORMAT in line:
                _require_version(msgspec.json.decode(line, type=_Versioned).version)
            record = decoder.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            logger.warning("line %d of the journal is damaged, and is skipped: %s", number, error)
            continue
        if isinstance(record, Start):
            runs[record.run] = Run(record, number, number)
        if not (run := runs.get(record.run)):
            logger.warning("line %d of the journal is of an unknown run, and is skipped", number)
            continue
        run.last_line = number
        match record:
            case Measured():
                run.measured.append(record)
                run.measured_line = number
            case Reused():
                run.reused, run.reuse_line = record, number
            case Retimed():
                run.finals.append(record)
            case End():
                run.end = record
    return list(runs.values())


def _require_version(version: int) -> None:
    if not 1 <= version <= VERSION:
        raise InputError(
            f"it has journal version {version}, and this tunefork reads 1 to {VERSION}"
        )


def reusable_runs(
    runs: Iterable[Run], name: str, conditions: Mapping[str, str], run_id: str = ""
) -> list[Run]:
    """The runs that share measurements with the run `run_id`, or else with a new one."""
    found: list[Run] = []
    for run in runs:
        if run.start.name != name or run.start.conditions != conditions:
            continue
        if run.start.fresh:
            if any(earlier.start.run == run_id for earlier in found):
                break
            found = []
        found.append(run)
    return found


def read_results(text: str) -> list[Result]:
    """Each problem in a journal as seen by the run that wrote last, the latest problem last."""
    runs = read_runs(text)
    results: dict[str, Result] = {}
    for run in sorted(runs, key=lambda run: -run.last_line):
        if (start := run.start).name not in results:
            shared = reusable_runs(runs, start.name, start.conditions, start.run)
            if result := _as_result(run, [other for other in shared if _can_merge(run, other)]):
                results[result.name] = result
    return list(reversed(results.values()))


def _can_merge(latest: Run, other: Run) -> bool:
    """Measurements that `latest` has not checked count only if both runs did the same thing."""
    return (
        other is latest
        or other.measured_line < latest.reuse_line
        or (other.start.scores_like(latest.start) and all(map(latest.agrees_with, other.measured)))
    )


@dataclass(frozen=True)
class Entry:
    """A valid measurement, with the run that made it."""

    run: Run
    record: Measured
    rejection: StoredMeasurement | None = None
    """Its failure in a later re-timing, if any."""


def latest_entries(
    runs: Sequence[Run], is_valid: Callable[[Measured], bool], reader: Reader
) -> list[Entry]:
    """For each configuration, the latest record for which `is_valid` is true.

    A wrong result is never replaced: a kernel with a race may pass in an overlapping run.
    """
    found: dict[ConfigKey, Entry] = {}
    for run in runs:
        for record in run.measured:
            earlier = found.get(key := config_key(record.measurement.config))
            wrong = earlier and earlier.record.measurement.status == Status.WRONG_RESULT
            if run.holds(record.measurement, reader) and is_valid(record) and not wrong:
                found[key] = Entry(run, record)
    for run in runs:
        for finalist in (m for final in run.finals for m in final.finalists):
            entry = found.get(key := config_key(finalist.config))
            failed = finalist.status != Status.OK and run.holds(finalist, reader)
            if failed and entry and run.agrees_with(entry.record):
                found[key] = replace(entry, rejection=finalist)
    return list(found.values())


def _as_result(latest: Run, runs: Sequence[Run]) -> Result | None:
    start, reused = latest.start, latest.reused or Reused(latest.start.run)
    outside = set(map(config_key, reused.outside))
    valid = latest_entries(
        runs,
        lambda r: (
            latest.agrees_with(r)
            and is_within(r.measurement.config, start.parameters)
            and config_key(r.measurement.config) not in outside
        ),
        Reader(start.run, start.timeout, start.version),
    )
    if not valid:
        return None
    searches = list(dict.fromkeys((run.start.searcher, run.start.seed) for run in runs))
    valid.sort(
        key=lambda e: (searches.index((e.run.start.searcher, e.run.start.seed)), e.record.position)
    )
    measurements = [restore(entry.record.measurement) for entry in valid]
    costs = {config_key(config): cost for config, cost in reused.costs}
    scores = {config_key(config): restore_scores(stored) for config, stored in reused.scores}
    metrics = {config_key(config): changed for config, changed in reused.metrics}
    if costs or scores or metrics:
        measurements = [
            replace(
                m,
                cost=costs.get(key := config_key(m.config), m.cost),
                scores=scores.get(key, m.scores),
                metrics=m.metrics | metrics.get(key, {}),
            )
            if m.ok and entry.run is not latest
            else m
            for m, entry in zip(measurements, valid, strict=True)
        ]
    end = latest.end or End(run=start.run, stop_reason="incomplete", seconds=0)
    rejected = {repr(e.rejection.config): e.rejection for e in valid if e.rejection}
    # A killed run did no validation, so the rejections of the last finished run apply.
    last_finished = sorted(runs, key=lambda run: -run.last_line)
    rejections = next((run.end.rejected for run in last_finished if run.end), ())
    configs = [m.config for m in measurements]
    rejected |= {repr(m.config): m for m in rejections if m.config in configs}
    same_objective = latest.reused or all(e.run.start.scores_like(start) for e in valid)
    result = Result(
        start.name,
        Space.from_configurations(configs, start.parameters),
        measurements,
        device=start.device,
        searcher=start.searcher,
        seed=start.seed,
        batch=start.batch,
        stop_reason=end.stop_reason,
        seconds=end.seconds,
        time_spent=end.time_spent,
        verified=start.verified,
        details=start.details | {"plans": digest(sorted(e.record.fingerprint for e in valid))},
        notes=end.notes,
        model=end.model,
        rejected=list(map(restore, rejected.values())),
        baseline=end.baseline,
        margin=end.margin,
        size=start.size,
        weight=start.weight,
        space_size=start.space_size,
        objective=start.objective if same_objective else "",
        objectives=start.objectives if same_objective else (),
        bounds=start.bounds if same_objective else (),
    )
    rounds = latest.finals if result.accumulates_finalists else latest.finals[-1:]
    retimed = [m for final in rounds for m in final.finalists]
    finalists = [restore(m) for m in retimed if m.status == Status.OK and m.config in configs]
    # An overlapping run may have found a configuration that beats all of these.
    if result.ranking and all(m.config != result.best.config for m in finalists):
        return result
    return replace(result, finalists=finalists)


def is_within(config: Config, parameters: Mapping[str, Sequence[ParameterValue]]) -> bool:
    return config.keys() == parameters.keys() and all(config[n] in parameters[n] for n in config)
