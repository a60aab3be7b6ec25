"""tunefork's own result file. docs/formats.md describes it.

The stored shapes are declared here, apart from the classes in memory, so that those can change
while old files still open.
"""

import gzip
import math
import os
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from tunefork.tuner.errors import InputError, TuningError
from tunefork.tuner.formula import Config, Value
from tunefork.tuner.measurement import Measurement, Status
from tunefork.tuner.result import TIE_MARGIN, ModelReport, Result
from tunefork.tuner.space import Space

FORMAT = "tunefork-result"
VERSION = 1


class StoredMeasurement(msgspec.Struct, omit_defaults=True):
    config: Config
    status: Status
    time_ms: float | None = None
    cost: float | None = None
    """Left out where it is the time."""
    samples: tuple[float, ...] = ()
    metrics: dict[str, float] = {}
    message: str = ""
    compile_ms: float = 0.0
    run_ms: float = 0.0

    def __post_init__(self) -> None:
        if self.status == Status.OK and self.time_ms is None and self.cost is None:
            raise ValueError("an ok measurement needs a time")


def store(m: Measurement) -> StoredMeasurement:
    cost = m.cost if m.ok and m.cost != m.time_ms else None
    metrics = {name: value for name, value in m.metrics.items() if math.isfinite(value)}
    return StoredMeasurement(
        m.config, m.status, m.time_ms, cost, m.samples, metrics, m.message, m.compile_ms, m.run_ms
    )


def restore(s: StoredMeasurement) -> Measurement:
    cost = s.time_ms if s.cost is None else s.cost
    if s.status != Status.OK or cost is None:
        cost = math.inf
    return Measurement(
        s.config, s.status, s.time_ms, cost, s.samples, s.metrics, s.message, s.compile_ms, s.run_ms
    )


class _StoredResult(msgspec.Struct, kw_only=True, omit_defaults=True):
    name: str
    device: str = ""
    searcher: str = ""
    seed: int | None = None
    batch: int = 1
    stop_reason: str = ""
    seconds: float = 0.0
    verified: bool = True
    details: dict[str, Value] = {}
    notes: tuple[str, ...] = ()
    model: ModelReport | None = None
    baseline: Config | None = None
    margin: float = TIE_MARGIN
    parameters: dict[str, tuple[Value, ...]]
    finalists: tuple[StoredMeasurement, ...] = ()
    rejected: tuple[StoredMeasurement, ...] = ()
    measurements: tuple[StoredMeasurement, ...]


class _Header(msgspec.Struct):
    format: str
    version: int


class _File(_Header):
    results: list[_StoredResult]


_LISTS = ("measurements", "finalists", "rejected")
_PLAIN = [f for f in _StoredResult.__struct_fields__ if f not in (*_LISTS, "parameters")]


def _fields(source: Result | _StoredResult, convert: Callable[[Any], Any]) -> dict[str, Any]:
    plain = {name: getattr(source, name) for name in _PLAIN}
    return plain | {name: list(map(convert, getattr(source, name))) for name in _LISTS}


def encode(results: Sequence[Result]) -> bytes:
    stored = [
        _StoredResult(
            **_fields(result, store),
            parameters=result.space.parameters,
        )
        for result in results
    ]
    return msgspec.json.encode(_File(FORMAT, VERSION, stored)) + b"\n"


def decode(data: bytes | str) -> list[Result]:
    """The results in a file's content. Damage raises msgspec's errors, which name the place."""
    version = msgspec.json.decode(data, type=_Header).version
    if version != VERSION:
        raise InputError(f"it has format version {version}, and this tunefork reads {VERSION}")
    return [
        Result(
            **_fields(stored, restore),
            space=Space.from_configurations(
                [m.config for m in stored.measurements], stored.parameters
            ),
        )
        for stored in msgspec.json.decode(data, type=_File).results
    ]


def write(results: Sequence[Result], path: str | PathLike[str]) -> None:
    write_whole(Path(path), encode(results))


def write_whole(path: Path, data: bytes) -> None:
    """Replace `path` in one step, so that a failed write leaves the old file as it was."""
    if path.suffix == ".gz":
        data = gzip.compress(data, mtime=0)
    draft = path.parent / f".{path.name}.{os.getpid()}.part"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TuningError(f"cannot write {path}: {error.strerror}") from error
