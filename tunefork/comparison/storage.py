"""The self-contained file that stores a comparison's runs and targets."""

import itertools
import math
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from tunefork.comparison.data import ComparisonData, Run, SearcherRuns, SettingScore
from tunefork.comparison.settings import Settings
from tunefork.tuner.errors import InputError, TuningError
from tunefork.tuner.expressions.formula import ParameterValue
from tunefork.tuner.results.formats.result_file import to_json, write_atomically
from tunefork.tuner.results.measurement import Status
from tunefork.tuner.results.recording import STATUSES, Recording
from tunefork.tuner.search.loop import StopReason
from tunefork.tuner.space.grid import Values
from tunefork.tuner.space.space import Space

FORMAT = "tunefork-comparison"
VERSION = 2
FILE_NAME = "comparison.json"
MOST_BYTES = 1 << 30

_LIBRARIES = ("tunefork", "numpy", "scipy", "scikit-learn", "optuna", "kernel_tuner")


def versions() -> dict[str, str]:
    """The platform and the installed library versions that may affect a run's results."""
    found = {"Python": platform.python_version(), "machine": platform.machine()}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[library] = version(library)
    return found


_Position = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]
_Seconds = Annotated[float, msgspec.Meta(ge=0)]


class _StoredTarget(msgspec.Struct):
    name: str
    kernel: str
    device: str
    parameters: dict[str, Values]
    codes: list[list[_Position]]
    """For each configuration, where each of its values is in `parameters`."""
    costs: list[float | None]
    seconds: list[_Seconds]
    compile_seconds: list[_Seconds] | None = None
    statuses: list[Status] | None = None


class StoredRun(msgspec.Struct, omit_defaults=True):
    indices: list[_Position]
    seconds: list[float]
    stop_reason: StopReason
    notes: tuple[str, ...] = ()
    overhead: float | None = None
    error: str = ""
    key: str = ""
    inputs: dict[str, str] = msgspec.field(default_factory=dict)


class _StoredSearcher(msgspec.Struct):
    description: str
    sweep: str
    versions: dict[str, str]
    runs: dict[str, list[StoredRun]]
    name: str | None = None


class _Header(msgspec.Struct):
    format: str
    version: int


class _File(_Header):
    plan: Settings
    failures: dict[str, str]
    notes: list[str]
    targets: Annotated[list[_StoredTarget], msgspec.Meta(min_length=1)]
    searchers: Annotated[dict[str, _StoredSearcher], msgspec.Meta(min_length=1)]
    against: str = ""
    styles: dict[str, _Position] = msgspec.field(default_factory=dict)
    validation: list[SettingScore] = msgspec.field(default_factory=list)


def write(data: ComparisonData, folder: Path) -> None:
    targets = [_store_target(target) for target in data.targets]
    searchers = {
        label: _store_searcher(searcher_runs) for label, searcher_runs in data.searchers.items()
    }
    failures, notes = dict(data.failures), list(data.notes)
    stored = _File(FORMAT, VERSION, data.settings, failures, notes, targets, searchers)
    stored.against, stored.styles = data.against, data.all_styles()
    stored.validation = list(data.validation)
    write_atomically(folder / FILE_NAME, to_json(stored))


def back_up(folder: Path, extended: Path | None = None) -> Path | None:
    """Copy the file in `folder` to an unused name, unless it is the one that is being extended."""
    file = folder / FILE_NAME
    if not file.is_file() or (extended and _file_of(extended).resolve() == file.resolve()):
        return None
    numbered = (file.with_suffix(f".{number}.json") for number in itertools.count(1))
    backup = next(path for path in numbered if not path.exists())
    try:
        write_atomically(backup, file.read_bytes())
    except OSError as error:
        raise TuningError(f"cannot back up {file}: {error.strerror}") from error
    return backup


def _file_of(path: Path) -> Path:
    return path / FILE_NAME if path.is_dir() else path


def read(path: Path) -> ComparisonData:
    """Read a comparison's file, or the folder that it was saved to."""
    path = _file_of(path)
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"it is larger than {MOST_BYTES >> 30} GiB")
        return _decode(path.read_bytes())
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path} as a comparison: {cause}") from error


def _decode(data: bytes) -> ComparisonData:
    header = msgspec.json.decode(data, type=_Header)
    if header.format != FORMAT or not 1 <= header.version <= VERSION:
        raise InputError(
            f"it is {header.format} version {header.version}, "
            f"and this tunefork reads {FORMAT} up to version {VERSION}"
        )
    stored = msgspec.json.decode(data, type=_File)
    targets = [_restore_target(target) for target in stored.targets]
    searchers = {
        label: SearcherRuns(
            s.description,
            s.sweep,
            s.versions,
            {t.name: _restore_runs(s.runs.get(t.name, []), t, stored.plan, label) for t in targets},
            s.name if header.version > 1 else _name_in_version_1(label, s.description),
        )
        for label, s in stored.searchers.items()
    }
    return ComparisonData(
        stored.plan,
        targets,
        searchers,
        stored.failures,
        stored.notes,
        stored.against,
        stored.styles,
        stored.validation,
    )


def _name_in_version_1(label: str, description: str) -> str | None:
    """Version 1 has only a description, which is a searcher's name but leaves its priors out."""
    return None if label.endswith(" with priors") or "priors=" in description else description


def _store_target(target: Recording) -> _StoredTarget:
    return _StoredTarget(
        target.name,
        target.kernel,
        target.device,
        target.space.parameters,
        target.space.codes.tolist(),
        [cost if math.isfinite(cost) else None for cost in target.costs.tolist()],
        target.seconds.tolist(),
        target.compile_seconds.tolist(),
        [STATUSES[code] for code in target.status_codes.tolist()],
    )


def _restore_target(stored: _StoredTarget) -> Recording:
    values = stored.parameters.values()
    try:
        rows = [
            dict(zip(stored.parameters, map(_value_at, values, row), strict=True))
            for row in stored.codes
        ]
    except KeyError:
        raise InputError(f"{stored.name} has a value that is not listed") from None
    space = Space.from_configurations(rows, stored.parameters)
    costs = np.array([math.inf if cost is None else cost for cost in stored.costs])
    # Version 1 has neither the kind of each failure nor the time spent compiling.
    statuses = stored.statuses or [
        Status.OK if c < math.inf else Status.LAUNCH_ERROR for c in costs
    ]
    compile_seconds = stored.compile_seconds or [0.0] * len(space)
    lengths = {len(space), len(costs), len(stored.seconds), len(statuses), len(compile_seconds)}
    if len(lengths) > 1 or costs.min() == math.inf:
        raise InputError(f"the costs of {stored.name} do not fit its configurations")
    return Recording(
        stored.name,
        stored.kernel,
        stored.device,
        space,
        costs,
        status_codes=np.array(list(map(STATUSES.index, statuses)), np.uint8),
        seconds=np.array(stored.seconds),
        compile_seconds=np.array(compile_seconds),
    )


def _store_searcher(searcher: SearcherRuns) -> _StoredSearcher:
    runs = {name: list(map(store_run, repeats)) for name, repeats in searcher.runs.items()}
    return _StoredSearcher(
        searcher.description, searcher.sweep, dict(searcher.versions), runs, searcher.name
    )


def _restore_runs(
    stored: list[StoredRun], target: Recording, settings: Settings, label: str
) -> list[Run]:
    if len(stored) != settings.repeats or any(
        len(run.indices) != len(run.seconds) or max(run.indices, default=0) >= len(target.space)
        for run in stored
    ):
        raise InputError(f"the runs of {label} on {target.name} are damaged")
    return list(map(restore_run, stored))


def store_run(run: Run) -> StoredRun:
    arrays = run.indices.tolist(), run.seconds.tolist()
    return StoredRun(
        *arrays, run.stop_reason, run.notes, run.overhead, run.error, run.key, dict(run.inputs)
    )


def restore_run(run: StoredRun) -> Run:
    arrays = np.array(run.indices, np.intp), np.array(run.seconds, np.float64)
    return Run(
        *arrays, run.stop_reason, run.notes, run.overhead, run.error, key=run.key, inputs=run.inputs
    )


def _value_at(values: Values, code: int) -> ParameterValue:
    if not 0 <= code < len(values):
        raise KeyError(code)
    return values[code]
