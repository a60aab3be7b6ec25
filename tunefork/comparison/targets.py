"""Loads the targets of a comparison: recordings, in which every configuration's cost is known."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tunefork.api import tune
from tunefork.tuner.backends.function import Function
from tunefork.tuner.errors import InputError
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.results.formats.loading import load_all
from tunefork.tuner.results.recording import Recording
from tunefork.tuner.results.result import Result
from tunefork.tuner.search.loop import StopReason
from tunefork.tuner.space.space import describe_size

logger = logging.getLogger(__name__)

Floats = NDArray[np.float64]
Source: TypeAlias = str | PathLike[str] | Result | Problem | Function
Sources: TypeAlias = Source | Iterable[Source] | Mapping[str, Source]

SHIPPED = Path(__file__).parent.parent / "recordings"
MOST_FOR_A_PROBLEM = 20_000
MOST_FOR_A_FUNCTION = 1_000_000
_MOST_COMPARED = 1000
_SUFFIXES = (".json", ".jsonl", ".csv")
_JOURNALS = {"unfinished.jsonl", "unfinished.targets.jsonl"}
_OUTPUT_FILES = {"comparison.json", "models.tex", *_JOURNALS}
"""A subfolder with one of these was written by a comparison, and holds no recordings."""


def matches(target: Recording, pattern: str) -> bool:
    """Whether `pattern` is part of the name, the kernel or the device; `*` is any text."""
    fields = target.name, target.kernel, target.device
    return any(fnmatchcase(field.lower(), f"*{pattern.lower()}*") for field in fields)


def share_measurements(one: Recording, other: Recording) -> bool:
    """Whether one of the two is a copy or a replay of the other, or of a part of it."""
    return _is_mostly_in(one, other) or _is_mostly_in(other, one)


def _is_mostly_in(part: Recording, whole: Recording) -> bool:
    ok = np.flatnonzero(np.isfinite(part.costs))
    sample = ok[:: 1 + len(ok) // _MOST_COMPARED]
    # A copy may have gained or lost parameters that have only one value.
    firsts = {name: values[0] for name, values in whole.space.parameters.items()}
    configs = [firsts | part.space[index] for index in sample]
    indices = whole.space.indices([{name: c[name] for name in firsts} for c in configs])
    same = np.isclose(whole.costs[indices], part.costs[sample], rtol=1e-6, atol=0)
    return 2 * int(np.count_nonzero(same & (indices >= 0))) > len(sample)


@dataclass(frozen=True)
class _Entry:
    """A source, with the name that the user gave it."""

    source: Source
    name: str = ""
    nested: bool = False
    """Whether it is a file in a subfolder of the folder that was given."""

    @property
    def stem(self) -> str:
        """A file's name without its suffixes; empty for any other source."""
        if not isinstance(self.source, Path):
            return ""
        return Path(self.source.name.removesuffix(".gz")).stem


def load_targets(
    sources: Sources | None,
    progress: bool = False,
    known: Sequence[Recording] = (),
    journal: Path | None = None,
) -> list[Recording]:
    """The `known` targets, and each source that is not among them, loaded or measured.

    None means the recordings that ship with tunefork. `journal` keeps what is measured.
    """
    entries = list(_flatten(SHIPPED if sources is None else sources))
    if not entries and not known:
        raise InputError("there is nothing to compare on: no targets were given")
    for entry in entries:
        _refuse_if_too_large(entry.source)
    stems = Counter(entry.stem for entry in entries)
    stems.update(target.name for target in known)
    loaded = [
        (entry, target)
        for entry in entries
        for target in _load(entry, stems[entry.stem] > 1, progress, journal)
    ]
    targets = {target.name: target for target in known}
    originals = [*known, *(target for entry, target in loaded if not _is_t4(entry.stem))]
    for entry, target in loaded:
        same = [other for other in targets.values() if other.digest == target.digest]
        if not same and _is_t4(entry.stem):
            same = [other for other in originals if share_measurements(target, other)]
        if same and not entry.stem and same[0] not in known:
            raise InputError(
                f"{same[0].name} and {target.name} are the same recording: give it once"
            )
        if same:
            given = entry.source if entry.stem else target.name
            logger.info(f"{given} is left out: it has the measurements of {same[0].name}.")
            continue
        name, number = target.name, 1
        while name in targets:
            name = f"{target.name} ({(number := number + 1)})"
        targets[name] = target.compact(name)
    if not targets:
        raise InputError("there is nothing to compare on: none of the files is a recording")
    return list(targets.values())


def _is_t4(stem: str) -> bool:
    return _without_t4(stem) != stem


def _without_t4(stem: str) -> str:
    """Kernel Tuner's benchmark hub has each recording twice, as `A100` and as `A100_T4`."""
    return re.sub(r"_T4$", "", stem)


def _flatten(sources: Sources, name: str = "") -> Iterator[_Entry]:
    if isinstance(sources, Result | Problem | Function):
        yield _Entry(sources, name)
    elif isinstance(sources, str | PathLike):
        path = Path(sources)
        if not path.is_dir():
            yield _Entry(path, name)
        elif files := sorted(_recordings_in(path)):
            yield from (_Entry(file, name, nested=file.parent != path) for file in files)
        else:
            raise InputError(f"{path} holds no recordings ({', '.join(_SUFFIXES)}, gzipped or not)")
    elif isinstance(sources, Mapping):
        for key, source in sources.items():
            yield from _flatten(source, str(key))
    elif isinstance(sources, Iterable):
        for source in sources:
            yield from _flatten(source, name)
    else:
        raise InputError(
            f"a target is a file, a folder, a Result, a Problem or a Function, not {sources!r}"
        )


def _recordings_in(top: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        if Path(folder) != top and not _OUTPUT_FILES.isdisjoint(names):
            subfolders.clear()
            continue
        for path in (Path(folder, name) for name in {*names} - _JOURNALS if name[0] != "."):
            if path.name.lower().removesuffix(".gz").endswith(_SUFFIXES) and path.is_file():
                yield path


def _refuse_if_too_large(source: Source) -> None:
    most = MOST_FOR_A_PROBLEM if isinstance(source, Problem) else MOST_FOR_A_FUNCTION
    if isinstance(source, Problem | Function) and (
        source.space.size > most or not source.space.listed
    ):
        raise InputError(
            f"{source.name} has {describe_size(source.space)} configurations. A comparison "
            f"measures them all first, and stops at {most:,}: narrow the space, or record a part "
            "of it with `tune` and compare on that result"
        )


def _load(
    entry: _Entry, stem_is_shared: bool, progress: bool, journal: Path | None
) -> Iterator[Recording]:
    source = entry.source
    if isinstance(source, Problem | Function):
        source = _measure_all(source, progress, journal)
    if isinstance(source, Result):
        yield _as_target(source, entry.name or _kernel_on_device(source.name, source.device))
        return
    try:
        latest = {result.name: result for result in load_all(source)}
        for problem, result in latest.items():
            name = entry.name or entry.stem
            target = _as_target(result, name if len(latest) == 1 else f"{problem} in {name}")
            if not entry.name and (entry.nested or stem_is_shared):
                # A file that does not name its kernel or device is taken to be KERNEL/DEVICE.json.
                kernel = Path(source).resolve().parent.name if problem == entry.stem else problem
                device = target.device or _without_t4(entry.stem)
                target = replace(target, name=_kernel_on_device(kernel, device), kernel=kernel)
            if Path(source).name.lower().removesuffix(".gz").endswith(".csv"):
                _log_inferred_parameters(target)
            yield target
    except InputError as error:
        if not entry.nested:
            raise
        logger.warning(f"A file in a subfolder is left out: {error}")


def _log_inferred_parameters(target: Recording) -> None:
    """A column such as `run` looks like a parameter, and would multiply the space."""
    logger.info(
        f"{target.name} has {len(target.space):,} configurations, with these columns read as "
        f"parameters: {', '.join(target.space.parameters)}. To choose others, use --parameters, "
        "or load(path, parameters=[...]) in Python."
    )


def _kernel_on_device(kernel: str, device: str) -> str:
    return " on ".join(filter(None, [kernel, device]))


def _measure_all(source: Problem | Function, progress: bool, journal: Path | None) -> Result:
    result = tune(source, searcher="full", progress=progress, journal=journal)
    if result.stop_reason == StopReason.INTERRUPTED:
        raise KeyboardInterrupt  # `tune` caught it, but a comparison needs the whole space
    return result


def _as_target(result: Result, name: str) -> Recording:
    if not any(m.ok for m in result.measurements):
        raise InputError(f"{name} has no ok configuration, so it has no optimum to look for")
    return result.recording.compact(name)
