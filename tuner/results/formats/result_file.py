"""tunefork's own result file. docs/reference/file-formats.md describes it.

The stored schema is declared here, separately from the classes in memory, so that those can change
while old files still open.
"""

import gzip
import json
import math
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from tunefork.tuner.errors import InputError, TuningError
from tunefork.tuner.expressions.formula import Config, Value, describe_config
from tunefork.tuner.results.formats.versioned_json import require_version
from tunefork.tuner.results.measurement import Measurement, Scores, Status
from tunefork.tuner.results.model_report import ModelReport
from tunefork.tuner.results.time_spent import TimeSpent
from tunefork.tuner.space.grid import Values
from tunefork.tuner.space.space import Space

FORMAT = "tunefork-result"
VERSION = 2
DEFAULT_MARGIN = 0.01
"""The margin of a file that states none. It must not follow the default for new runs."""

Weight = Annotated[float, msgspec.Meta(gt=0)]


class StoredScores(msgspec.Struct, omit_defaults=True):
    costs: tuple[float, ...] = ()
    violation: float = 0.0
    own_cost: float | None = None

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.costs, self.violation, self.own_cost or 0))):
            raise ValueError("scores must be finite")


class StoredMeasurement(msgspec.Struct, omit_defaults=True):
    config: Config
    status: Status
    time_ms: float | None = None
    cost: float | None = None
    """Omitted where it equals the time."""
    samples: tuple[float, ...] = ()
    metrics: dict[str, float] = {}
    message: str = ""
    compile_ms: float = 0.0
    run_ms: float = 0.0
    verify_ms: float = 0.0
    scores: StoredScores | None = None
    """New in version 2."""

    def __post_init__(self) -> None:
        if self.status != Status.OK:
            return
        if self.cost is None and not 0 < (self.time_ms or 0) < math.inf:
            raise ValueError("an ok measurement needs a time above zero")
        if not all(map(math.isfinite, (self.time_ms or 0, *self.samples))):
            raise ValueError("an ok measurement needs finite times")
        if self.cost is not None and not math.isfinite(self.cost):
            raise ValueError("an ok measurement needs a finite cost")


def store(m: Measurement) -> StoredMeasurement:
    cost = m.cost if m.ok and (m.cost != m.time_ms or m.cost <= 0) else None
    metrics = {name: value for name, value in m.metrics.items() if math.isfinite(value)}
    wall_times = m.compile_ms, m.run_ms, m.verify_ms
    scores = store_scores(m.scores)
    return StoredMeasurement(
        m.config, m.status, m.time_ms, cost, m.samples, metrics, m.message, *wall_times, scores
    )


def store_scores(scores: Scores | None) -> StoredScores | None:
    return StoredScores(scores.costs, scores.violation, scores.own_cost) if scores else None


def restore_scores(stored: StoredScores | None) -> Scores | None:
    return Scores(stored.costs, stored.violation, stored.own_cost) if stored else None


def restore(s: StoredMeasurement) -> Measurement:
    cost = s.time_ms if s.cost is None else s.cost
    time, scores = s.time_ms, restore_scores(s.scores)
    if s.status != Status.OK or cost is None:
        time, cost, scores = None, math.inf, None
    wall_times = s.compile_ms, s.run_ms, s.verify_ms
    return Measurement(
        s.config, s.status, time, cost, s.samples, s.metrics, s.message, *wall_times, scores=scores
    )


class StoredResult(msgspec.Struct, kw_only=True, omit_defaults=True):
    name: str
    objective: str = ""
    """New in version 2, like `objectives`, `bounds`, `size` and `weight`."""
    objectives: tuple[str, ...] = ()
    bounds: tuple[str, ...] = ()
    size: dict[str, Value] = {}
    weight: Weight = 1.0
    space_size: int = 0
    device: str = ""
    searcher: str = ""
    seed: int | None = None
    batch: int = 1
    stop_reason: str = ""
    seconds: float = 0.0
    time_spent: TimeSpent = msgspec.field(default_factory=TimeSpent)
    verified: bool = True
    details: dict[str, Value] = {}
    notes: tuple[str, ...] = ()
    model: ModelReport | None = None
    baseline: Config | None = None
    margin: float = DEFAULT_MARGIN
    parameters: dict[str, Values]
    finalists: tuple[StoredMeasurement, ...] = ()
    rejected: tuple[StoredMeasurement, ...] = ()
    measurements: tuple[StoredMeasurement, ...]

    def __post_init__(self) -> None:
        self.size, self.details = finite_or_text(self.size), finite_or_text(self.details)
        if self.objectives and not all(
            m.status != Status.OK or (m.scores and len(m.scores.costs) == len(self.objectives))
            for m in (*self.measurements, *self.finalists)
        ):
            raise ValueError("an ok measurement needs a cost for each of the objectives")
        if self.model:
            finite = tuple(p for p in self.model.predictions if math.isfinite(p.predicted))
            self.model = replace(self.model, predictions=finite)

    def space(self) -> Space:
        """The space of the configurations that were measured."""
        configs = [m.config for m in self.measurements]
        for m in *self.finalists, *self.rejected:
            if m.config not in configs:
                config = describe_config(m.config)
                raise InputError(f"{self.name} has a later verdict on {config}, but no measurement")
        if not configs:
            # The run stopped before it measured anything. Only a subset of a space can be empty.
            any_config = {name: values[0] for name, values in self.parameters.items() if values}
            return Space.from_configurations([any_config], self.parameters).subset(slice(0))
        space = Space.from_configurations(configs, self.parameters)
        if len(space) < len(configs):
            raise InputError(f"{self.name} lists a configuration twice among its measurements")
        return space


class _Header(msgspec.Struct):
    format: str
    version: int


class _File(_Header):
    results: list[StoredResult]


def to_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=_to_builtin)
    except UnicodeEncodeError:  # a message or a name quotes a file name that is not UTF-8
        plain = msgspec.to_builtins(value, enc_hook=_to_builtin)
        return json.dumps(plain, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _to_builtin(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    raise InputError(f"{value!r} cannot be saved: it is not a number, a bool or a string")


def finite_or_text(values: Mapping[str, Value]) -> dict[str, Value]:
    """Turn infinity and NaN into text, since JSON has neither and the file must open again."""
    return {
        name: str(value) if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in values.items()
    }


def read(document: dict[str, Any]) -> list[StoredResult]:
    """The results in a parsed file. Invalid content raises msgspec's errors, which locate it."""
    require_version(msgspec.convert(document, _Header).version, VERSION)
    return msgspec.convert(document, _File).results


def write(results: list[StoredResult], path: str | PathLike[str]) -> None:
    write_atomically(Path(path), to_json(_File(FORMAT, VERSION, results)) + b"\n")


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` atomically, so that a failed write leaves the old file as it was."""
    if path.suffix == ".gz":
        data = gzip.compress(data, mtime=0)
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # A pipe or a device must not be replaced.
        elif _is_database(path):
            raise InputError(f"{path} is a database, and was left as it is; choose another name")
        else:
            _replace(path.resolve(), data)
    except OSError as error:
        raise TuningError(f"cannot write {path}: {error.strerror}") from error


def _is_database(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"
    return False


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".tunefork-{os.urandom(8).hex()}.part")
    try:
        with temporary.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
