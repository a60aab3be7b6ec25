"""Kernel Tuner's cache file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config, ParameterValue
from tunefork.tuner.results.formats import conversion, csv_cells
from tunefork.tuner.results.formats.conversion import Importer
from tunefork.tuner.results.formats.result_file import to_json
from tunefork.tuner.results.measurement import Measurement, Status
from tunefork.tuner.results.result import Result
from tunefork.tuner.space.values import read_tuple

INVALID = "InvalidConfig"
FAILURES = {
    "CompilationFailedConfig": Status.COMPILE_ERROR,
    "RuntimeFailedConfig": Status.LAUNCH_ERROR,
    "ErrorConfig": Status.LAUNCH_ERROR,
}


class _Entry(msgspec.Struct, gc=False):
    """An entry's fixed fields. The rest are the parameters and the user's metrics."""

    time: float | str | msgspec.UnsetType | None = msgspec.UNSET
    times: tuple[float, ...] | None = None
    compile_time: float | None = None
    verification_time: float | None = None
    benchmark_time: float | None = None
    error: str | None = msgspec.field(default=None, name="__error__")
    # Kernel Tuner has two kinds of failure and no message, so our exports add these.
    tunefork_status: Status | None = None
    tunefork_message: str | None = None


FIXED_FIELDS = {*_Entry.__struct_encode_fields__, "strategy_time", "framework_time", "timestamp"}
_PLAIN_TYPES = {int, float, bool, str}


class _File(msgspec.Struct):
    cache: dict[str, Any]
    kernel_name: str = ""
    device_name: str = ""
    problem_size: Any = None
    tune_params_keys: list[str] | None = None
    tune_params: dict[str, Any] | None = None
    objective: str | list[str] | None = None
    schema_version: str = "1"


def completions(text: str) -> Iterator[str]:
    """Possible repairs of a cache that was never closed, starting with the most complete."""
    if '"tune_params' in text:
        text = text.rstrip()
        yield text.removesuffix(",") + "}}"
        yield text + "}"
        # Entries take a line each, and the last may be half written.
        yield text.rpartition("\n")[0].rstrip().removesuffix(",") + "}}"


def read(document: dict[str, Any], name: str) -> Result:
    file = msgspec.convert(document, _File)
    conversion.require_schema_version_1(file.schema_version)
    if file.tune_params_keys is None and file.tune_params is None:
        raise InputError("it has neither tune_params_keys nor tune_params to name the parameters")
    parameters = file.tune_params_keys or list(file.tune_params or ())
    objectives = [file.objective] if isinstance(file.objective, str) else file.objective
    importer = Importer(file.kernel_name or name, file.device_name, (objectives or ["time"])[0])
    importer.note_further_objectives(objectives or ())
    if size := file.problem_size:
        sizes = size if isinstance(size, list) else [size]
        importer.details["problem_size"] = "x".join(map(str, sizes))
    add_entries(importer, _with_values_from_keys(file, parameters), parameters)
    return importer.result()


def _with_values_from_keys(file: _File, parameters: list[str]) -> dict[str, Any]:
    """In older caches, the parameters' values stand only in each entry's key."""
    first = next(iter(file.cache.values()), None)
    if not isinstance(first, dict) or first.keys() >= set(parameters):
        return file.cache
    listed = msgspec.convert(file.tune_params or {}, dict[str, list[Any]])
    spellings = [{str(value): value for value in listed.get(name, ())} for name in parameters]
    # A value that is a tuple or a list has commas of its own.
    pattern = re.compile(",".join([r"(\([^()]*\)|\[[^][]*\]|[^,(\[][^,]*|)"] * len(parameters)))
    entries = dict(file.cache)
    for key, fields in file.cache.items():
        if isinstance(fields, dict) and (match := pattern.fullmatch(key)):
            texts = zip(parameters, spellings, match.groups(), strict=True)
            entries[key] = {
                name: known[text] if text in known else _unlisted_value(text)
                for name, known, text in texts
                if known or not listed
            } | fields
    return entries


def _unlisted_value(text: str) -> ParameterValue:
    """Such as a tuple, which `tune_params` spells as a list."""
    if text == "None":
        return None
    return csv_cells.value_of(text, ".") if (items := read_tuple(text)) is None else items


def add_entries(importer: Importer, entries: Mapping[Any, Any], parameters: Sequence[str]) -> None:
    """Add flat entries of parameters, times and metrics. Their keys only locate an error."""
    names = set().union(*(fields for fields in entries.values() if isinstance(fields, dict)))
    metric_names = sorted(names - FIXED_FIELDS - set(parameters))
    for key, fields in entries.items():
        try:
            entry = msgspec.convert(fields, _Entry)
            config = {parameter: fields[parameter] for parameter in parameters}
            if not _PLAIN_TYPES.issuperset(map(type, config.values())):
                config = conversion.plain_config(config)
            others = {name: fields[name] for name in metric_names if name in fields}
            _add(importer, config, entry, others)
        except KeyError as error:
            raise InputError(f"entry {key!r} lacks {error}") from error
        except (msgspec.ValidationError, InputError) as error:
            raise InputError(f"entry {key!r}: {error}") from error


def _add(importer: Importer, config: Config, entry: _Entry, others: dict[str, Any]) -> None:
    compile_ms = entry.compile_time or 0.0
    run_ms = (entry.verification_time or 0.0) + (entry.benchmark_time or 0.0)
    error = entry.error or (entry.time if isinstance(entry.time, str) else None)
    if error == "":
        error = "ErrorConfig"  # its failures are empty strings, unless its own encoder names them
    timed = importer.objective == "time" and entry.time is not msgspec.UNSET
    metrics = {}
    for name, value in others.items():
        if type(value) in (float, int):
            metrics[name] = float(value)
        elif value == INVALID or (isinstance(value, str) and value in FAILURES):
            error = value
    if error == INVALID:
        importer.invalid += 1
    elif error in FAILURES or entry.error:
        status = entry.tunefork_status or FAILURES.get(str(error), Status.LAUNCH_ERROR)
        if status == Status.OK:
            raise InputError(f"it is marked both ok and {error}")
        message = str(error) if entry.tunefork_message is None else entry.tunefork_message
        importer.add_failure(config, status, message, compile_ms, run_ms)
    elif error is not None:
        raise InputError(f"the time {error!r} is neither a number nor a known failure")
    elif importer.objective not in others and not timed:
        raise InputError(f"it has no {importer.objective!r}, and no failure is named")
    else:
        time = entry.time if isinstance(entry.time, float) else None
        samples = entry.times or ()
        importer.add_success(config, time, samples, metrics, compile_ms, run_ms)


def encode(result: Result) -> bytes:
    """A cache that `kernel_tuner.tune_cache` replays."""
    measurements = result.exported_outcomes()
    objective, *others = conversion.exported_objectives(result)
    parameters = result.space.parameters
    if taken := sorted(parameters.keys() & {*FIXED_FIELDS, objective}):
        raise InputError(f"Kernel Tuner reserves the name {taken[0]!r}; export T4 or CSV")
    entries = {
        ",".join(str(m.config[name]) for name in parameters): _entry(m, objective)
        for m in measurements
    }
    if len(entries) < len(measurements):
        raise InputError("Kernel Tuner's keys cannot tell these values apart; export T4 or CSV")
    sizes = str(result.details.get("problem_size", "")).split("x")
    header = {
        "device_name": result.device,
        "kernel_name": result.name,
        "problem_size": list(map(int, sizes)) if all(map(str.isdecimal, sizes)) else [1],
        "tune_params_keys": list(parameters),
        "tune_params": {
            # A permutation may have too many orders to list.
            name: values
            if isinstance(values, tuple)
            else list(dict.fromkeys(m.config[name] for m in measurements))
            for name, values in parameters.items()
        },
        "objective": [objective, *others] if others else objective,
    }
    lines = [to_json({key: entry})[1:-1] for key, entry in entries.items()]
    # Kernel Tuner reopens a cache by cutting off its last three characters.
    return to_json(header)[:-1] + b',"cache":{\n' + b",\n".join(lines) + b"}\n}"


def _entry(m: Measurement, objective: str) -> dict[str, object]:
    entry: dict[str, object] = dict(m.config)
    if m.ok:
        for name, value in conversion.named_values(m, objective).items():
            if name == "time" or name not in FIXED_FIELDS:
                entry.setdefault(name, value)
        entry["times"] = m.samples
    else:
        compiled = m.status != Status.COMPILE_ERROR
        error = "RuntimeFailedConfig" if compiled else "CompilationFailedConfig"
        # Before 1.4 the failure was stored as the objective's value.
        entry |= {objective: error, "__error__": error}
        entry |= {"tunefork_status": m.status, "tunefork_message": m.message}
    return entry | {
        "compile_time": m.compile_ms,
        "verification_time": 0.0,
        "benchmark_time": m.run_ms,
        "strategy_time": 0.0,
        "framework_time": 0.0,
    }
