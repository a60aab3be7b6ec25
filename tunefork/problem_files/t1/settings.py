"""The tuning settings of a T1 file: searcher, budget, device and output file."""

from contextlib import suppress
from pathlib import Path

from tunefork.problem_files.t1 import schema
from tunefork.problem_files.t1.parsing import warn
from tunefork.searchers.registry import SEARCHERS, as_searcher
from tunefork.tuner.errors import DeviceError, InputError, unknown
from tunefork.tuner.results.formats import result_file
from tunefork.tuner.search.budget import Budget

_SEARCHERS = {
    **SEARCHERS.equivalents,
    # Only the built-in names: a file is data, and must not name code to run.
    **{name: name for name in SEARCHERS.built_in},
}
_POPULATION_SETTINGS = {"pso": "swarm_size", "genetic": "population_size", "bayes": "starts"}
_BUDGET_ATTRIBUTES = {
    "max_fevals": "ConfigurationCount",
    "fraction": "ConfigurationFraction",
    "time_limit": "TuningDuration",
}


def read_searcher(search: schema.Search) -> str:
    """The name and settings of tunefork's searcher for the same algorithm."""
    if search.name not in _SEARCHERS:
        raise InputError(unknown("searcher", search.name, _SEARCHERS))
    name, settings = _SEARCHERS[search.name], []
    for attribute in search.attributes:
        key = (
            _POPULATION_SETTINGS.get(name, "popsize")
            if attribute.name == "popsize"
            else attribute.name
        )
        # Every built-in searcher respects the constraints.
        if key in _BUDGET_ATTRIBUTES or (key == "constraint_aware" and attribute.value is True):
            continue
        if not key.isidentifier():
            raise InputError(f"{key!r} cannot be the name of an attribute")
        settings.append(f"{key}={_number(attribute)}")
    spec = f"{name}:{','.join(settings)}" if settings else name
    as_searcher(spec)
    return spec


def read_budget(limits: tuple[schema.Limit, ...], search: schema.Search | None) -> Budget:
    """The search ends at the first of the limits, whether in Budget or among the attributes."""
    given: list[tuple[str, float]] = [(limit.type, limit.budget_value) for limit in limits]
    for attribute in search.attributes if search else ():
        if attribute.name in _BUDGET_ATTRIBUTES:
            given.append((_BUDGET_ATTRIBUTES[attribute.name], _number(attribute)))
    least = dict(sorted(given, reverse=True))
    count = least.get("ConfigurationCount")
    if count is not None and not (count >= 1 and count % 1 == 0):
        raise InputError(f"ConfigurationCount must be a whole number of at least 1, not {count:g}")
    return Budget(
        None if count is None else int(count),
        least.get("ConfigurationFraction"),
        least.get("TuningDuration"),
    )


def read_device(device: schema.Device, language: str) -> object:
    """The value for the `device` argument of `tune`."""
    numbered = device.platform_id is not None or device.device_id is not None
    if device.name and numbered:
        warn("Device: PlatformId and DeviceId are ignored, since there is a Name")
    if device.name or not numbered:
        return device.name or None
    platform, position = device.platform_id or 0, device.device_id or 0
    if language != "OpenCL":
        if platform:
            warn("Device: PlatformId is ignored, since only OpenCL has platforms")
        return position
    import pyopencl as cl  # slow to import

    with suppress(cl.Error, IndexError):
        if min(platform, position) >= 0:
            return cl.get_platforms()[platform].get_devices()[position]
    raise DeviceError(
        f"the T1 file's Device, number {position} of OpenCL platform {platform}, does not exist; "
        "choose another with --device"
    )


def _number(attribute: schema.Attribute) -> int | float:
    """An attribute's value as a number. KTT's files give every value as a string."""
    with suppress(ValueError):
        number = float(str(attribute.value))
        return int(number) if number.is_integer() else number
    raise InputError(
        f"the attribute {attribute.name} = {attribute.value!r:.60} is not supported; "
        "only the numeric settings of tunefork's searchers are"
    )


def read_output_path(general: schema.General) -> Path | None:
    """The path of OutputFile, checked since a T1 file is untrusted and may name any file."""
    if general.output_format != "JSON":
        warn("General.OutputFormat is ignored: results are saved as JSON")
    if not general.output_file:
        return None
    path = Path(general.output_file.replace("\\", "/").removesuffix(".json") + ".json")
    if reason := _why_unsafe(path):
        raise InputError(f"General.OutputFile {str(path)!r} {reason}; choose a file with --output")
    return path


def _why_unsafe(path: Path) -> str | None:
    if not str(path).isprintable():
        return "has a control character"
    try:
        if not path.resolve().is_relative_to(Path.cwd().resolve()):
            return "is outside the working directory"
        if path.exists() and not _is_saved_result(path):
            return "exists, and is not a result saved by tunefork"
    except OSError as error:
        return f"cannot be used: {error.strerror}"
    return None


def _is_saved_result(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f'"{result_file.FORMAT}"'.encode() in file.read(100)
