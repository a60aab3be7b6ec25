"""Looking up parameters: ranks overrides, winners and defaults, and takes the first valid one."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from enum import IntEnum
from itertools import groupby
from typing import Any

from tunefork.database import json_file, process_overrides, storage
from tunefork.database.entry import Build, Entry
from tunefork.database.keys import USER_PREFIX, BuiltInKernel, CLBlastKernel, KernelKey
from tunefork.database.ranking import ranked_for
from tunefork.database.resolve import resolve_device, resolve_keys
from tunefork.database.size import distance, volume
from tunefork.tuner.errors import InputError, TuningError
from tunefork.tuner.expressions.formula import Config, ParameterValue, describe_config
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.runtimes.device import Device

logger = logging.getLogger(__name__)


_Candidate = tuple[tuple[float, ...], Entry, str]
"""A rank, an entry, and whose it is."""


class NothingStored(TuningError):
    """No layer has parameters for this kernel, size and device."""


class Parameters(dict[str, ParameterValue]):
    """A dict of a kernel's parameters, as `retrieve_parameters` returns it.

    Attributes:
        origin: Where they came from: `"override"`, `"this size"`, `"nearest size"`, `"largest
            size"`, `"like device"` or `"default"`.
        explanation: A description of that origin, for people to read.
    """

    origin: str
    explanation: str


class _Layer(IntEnum):
    """The sources of parameters, in order of precedence."""

    OVERRIDE = 0
    STORED_OVERRIDE = 1
    THIS_DEVICE = 2
    OTHER_DRIVER = 3
    SAME_PLATFORM = 4
    DEFAULT = 5


@dataclass(frozen=True)
class Match:
    """A valid configuration that a look-up found for one kernel."""

    key: KernelKey
    config: Config
    origin: str
    explanation: str
    rank: tuple[float, ...]
    """Lower is better. Ranks are comparable between the variants of a family."""
    entry: Entry | None = None
    """None for a default."""


def retrieve_parameters(
    kernel: str | Problem, precision: Any = None, device: object = None, *, size: Any = None
) -> Parameters:
    """Look up the parameters to use for a kernel in the parameter database.

    It returns the first of these that is valid for the device and the size: an override, the winner
    for this size, the best at the nearest sizes, the winner on a similar device, and a built-in
    kernel's default.

    Args:
        kernel: A built-in kernel's name (tunefork's or CLBlast's), a name such as `"clblast:Xgemm"`
            for the installed library, a `Problem`, or the name of a stored problem.
        precision: The precision, such as `"float32"`, `np.float32`, `"single"` or 32. It is not
            needed for a `Problem`, or for a kernel that is stored in only one precision.
        device: The device, as an index, part of a name, or a pyopencl device, context or queue.
        size: The problem size, such as `{"m": 64, "n": 512}` or `(64, 512)`, or one number for
            every dimension. The default is the largest size that was tuned.

    Returns:
        A dict of all the kernel's parameters, whose `origin` says where they came from.

    Raises:
        TuningError: If there are no valid parameters for the kernel.
    """
    found = look_up(kernel, precision, device, size)
    parameters = as_parameters(found)
    if isinstance(found[0].key, BuiltInKernel) and storage.entries(own := f"{USER_PREFIX}{kernel}"):
        parameters.explanation += f"\nThis is the built-in kernel; for yours, ask for {own}"
    return parameters


def look_up(kernel: str | Problem, precision: Any, device: object, size: Any) -> list[Match]:
    keys = resolve_keys(kernel, precision, size, device)
    return find(keys, resolve_device(device, keys))


def builds_of(found: Match) -> tuple[Build, ...]:
    """How to compile each launch of what was found; empty if that is not known."""
    key, entry = found.key, found.entry
    if isinstance(key, BuiltInKernel) and key.size is None:
        # Some defines, such as a filter's size, come from the size.
        tuned = entry.size if entry else {}
        key = BuiltInKernel(key.variant, key.precision, key.variant.family.settings | tuned)
    return (entry and entry.builds) or key.builds(found.config)


def as_parameters(found: Sequence[Match]) -> Parameters:
    in_order = sorted(found, key=lambda one: list(one.config))  # gemv's WGS1, WGS2, WGS3
    parameters = Parameters(item for one in in_order for item in one.config.items())
    parameters.origin = found[0].origin
    parameters.explanation = "\n".join(f"{one.key.name}: {one.explanation}" for one in found)
    return parameters


def find(keys: Sequence[KernelKey], device: Device) -> list[Match]:
    """The best match for each of a family's variants, with the variant to launch first."""
    rankings = [_leading_matches(key, device) for key in keys]
    return [ranking[0] for ranking in sorted(rankings, key=lambda r: [one.rank for one in r])]


def _leading_matches(key: KernelKey, device: Device) -> list[Match]:
    """The overrides and the next match, which breaks ties between variants overridden together."""
    choices = []
    for found in _valid_matches(key, device):
        choices.append(found)
        if found.origin != "override":
            break
    if choices:
        return choices
    where = f"{key.name} in {key.precision} on {device.name}"
    if key.defaults:
        raise NothingStored(f"no parameters of {where} fit, not even the default")
    if isinstance(key, CLBlastKernel):
        raise NothingStored(
            f"nothing is stored for {where}. CLBlast's kernels have no default here: without "
            "parameters from you, the library uses those that it was built with"
        )
    raise NothingStored(
        f"nothing is stored for {where} that is valid for this source, size and check; tune it "
        "with store=True and outputs that are checked, or give parameters to override_parameters"
    )


def _valid_matches(key: KernelKey, device: Device) -> Iterator[Match]:
    skipped, rejections = "", storage.rejections(key.name)
    for rank, entry, description in _in_order(key, device):
        if not entry.is_override and any(_rejects(one, entry, key, device) for one in rejections):
            continue
        try:
            config = key.complete(entry.parameters)
            key.require_fit(config, device)
        except InputError as error:
            if entry.is_override:
                skipped = f"; the override was skipped, since {error}"
                logger.warning("%s: the override does not apply: %s", key.name, error)
            continue
        origin = _origin(key, entry, _Layer(int(rank[0])))
        yield Match(key, config, origin, description + skipped, rank, entry)
    for config in key.defaults:
        try:
            key.require_fit(config, device)
        except InputError:
            continue
        explanation = f"the safe default{skipped}"
        yield Match(key, key.complete(config), "default", explanation, (_Layer.DEFAULT,))


def _in_order(key: KernelKey, device: Device) -> Iterator[_Candidate]:
    """Layer by layer: the winners of this very size, and then whatever the dispatch rule allows.

    A layer with no winner near the size is ranked together with the next.
    """
    candidates = sorted(_candidates(key, device), key=lambda each: each[0])
    winners: dict[int, _Candidate] = {}
    for _, layer in groupby(candidates, key=lambda each: each[0][0]):
        for rank, entry, owner in layer:
            if key.matches(entry) and (
                entry.is_override or entry.conditions.covers(key.conditions)
            ):
                if entry.is_override or not key.size or not distance(key.size, entry.size):
                    yield rank, entry, _describe(entry, owner)
                if not entry.is_override:
                    winners[id(entry)] = rank, entry, owner
        if any(key.is_near(entry.size) for _, entry, _ in winners.values()):
            yield from _dispatched(key, winners)
            winners = {}
    if any(key.has_shape_of(entry.size) for _, entry, _ in winners.values()):
        yield from _dispatched(key, winners)


def _dispatched(key: KernelKey, winners: dict[int, _Candidate]) -> Iterator[_Candidate]:
    """In the order of the dispatch rule. `winners` are by the `id` of their entries."""
    entries = [entry for _, entry, _ in winners.values()]
    for entry, holder in ranked_for(key.size, entries) if key.size else ():
        rank, _, owner = winners[id(holder)]
        if entry is holder:
            yield rank, entry, _describe(entry, owner)
        elif key.matches(entry):
            yield (*rank[:-1], entry.time_ms or 0), entry, _describe(entry, owner, "runner-up")


def _rejects(rejection: Entry, entry: Entry, key: KernelKey, device: Device) -> bool:
    """Whether a run at the wanted size refuted this winner, which has not won there since."""
    names = "precision", "source", "platform", "parameters"
    if any(getattr(rejection, name) != getattr(entry, name) for name in names):
        return False
    if rejection.device != device.name or distance(key.size or entry.size, rejection.size):
        return False
    if key.workload not in (None, rejection.workload):
        return False
    won_there = (entry.device, entry.size) == (device.name, rejection.size)
    won_there &= key.workload in (None, entry.workload)
    return not won_there or entry.stored_at < rejection.stored_at


def _candidates(key: KernelKey, device: Device) -> Iterator[_Candidate]:
    layers = {
        "this process's": process_overrides.entries(),
        "the stored": storage.entries(key.name),
        "the shipped": json_file.shipped(),
    }
    related = [
        (layer, entry, owner)
        for owner, entries in layers.items()
        for entry in entries
        if (entry.kernel, entry.precision) == (key.name, key.precision)
        and (layer := _layer(entry, device, stored=owner != "this process's")) is not None
    ]
    # Times under different conditions cannot be compared, so the kind tuned last is preferred.
    kinds: dict[object, dict[object, None]] = defaultdict(dict)
    timed = [e for _, e, owner in related if e.cache and owner == "the stored"]
    for entry in sorted(timed, key=lambda entry: entry.stored_at, reverse=True):
        kinds[entry.place][entry.timed_as] = None
    for layer, entry, owner in related:
        if entry.time_ms is None:
            yield (layer, -entry.stored_at.timestamp()), entry, owner
            continue
        rank = (
            layer,
            -volume(entry.size) if key.size is None else distance(key.size, entry.size),
            key.workload not in (None, entry.workload)
            or (entry.size == key.size and not key.builds_as(entry)),
            entry.conditions.distance_to(key.conditions),
            -SequenceMatcher(None, entry.device, device.name).ratio(),
            [*kinds[entry.place], entry.timed_as].index(entry.timed_as),
            entry.cache != "warm",
            entry.time_ms,
        )
        yield rank, entry, owner


def _layer(entry: Entry, device: Device, *, stored: bool) -> _Layer | None:
    if (entry.platform, entry.kind) != (device.platform, device.kind):
        return None
    if entry.device != device.name:
        return None if entry.is_override else _Layer.SAME_PLATFORM
    if entry.is_override:
        return _Layer.STORED_OVERRIDE if stored else _Layer.OVERRIDE
    return _Layer.THIS_DEVICE if entry.driver == device.driver else _Layer.OTHER_DRIVER


def _origin(key: KernelKey, entry: Entry, layer: _Layer) -> str:
    if entry.is_override:
        return "override"
    if layer != _Layer.THIS_DEVICE:
        return "like device"
    if key.size is None:
        return "largest size"
    same = not distance(key.size, entry.size) and key.workload in (None, entry.workload)
    return "this size" if same and key.builds_as(entry) else "nearest size"


def _describe(entry: Entry, owner: str, role: str = "winner") -> str:
    if entry.is_override:
        return f"{owner} override"
    return (
        f"{owner} {role} at {describe_config(entry.size)} on {entry.device} "
        f"(driver {entry.driver}), {entry.time_ms:.4g} ms with a {entry.cache} cache"
    )
