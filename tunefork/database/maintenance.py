"""For `tunefork params`: filtering entries, finding outdated ones, and validating imports."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from msgspec.structs import replace

from tunefork.database.entry import Entry
from tunefork.database.keys import KernelKey
from tunefork.database.resolve import parse_stored_size, resolve_keys, stored_names
from tunefork.database.size import distance, volume
from tunefork.kernels.catalogue import VARIANTS
from tunefork.kernels.precision import precision_name
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.results.formats.clblast import PREFIX
from tunefork.tuner.runtimes.discovery import select

_KINDS = "gpu", "cpu", "other"


def filter_entries(
    entries: Iterable[Entry], kernel: str | None, precision: str | None, device: str | None
) -> list[Entry]:
    """The matching entries, sorted. `device` may be part of any device's name, local or not."""
    names = None if kernel is None else stored_names(kernel)
    if device and device.isdecimal() and len(device) < 3:
        device = select(device).name
    chosen = [
        entry
        for entry in entries
        if (names is None or entry.kernel in names)
        and (precision is None or entry.precision == precision_name(precision))
        and (device or "").lower() in entry.device.lower()
    ]
    return sorted(chosen, key=lambda e: (e.device, e.driver, e.kernel, e.precision, volume(e.size)))


def filter_by_size(entries: list[Entry], size: Any) -> list[Entry]:
    if size is None:
        return entries
    wanted = parse_stored_size(size, entries)
    return [entry for entry in entries if wanted and not distance(wanted, entry.size)]


def is_outdated(entry: Entry) -> bool:
    """Whether the entry is for a built-in kernel whose source has since changed."""
    return entry.kernel in VARIANTS and not _key(entry.kernel, entry.precision).matches(entry)


def superseded(entries: list[Entry]) -> list[Entry]:
    """The entries that a look-up by name ignores, because their kernel has a newer source."""
    oldest_first = sorted(entries, key=lambda entry: entry.stored_at)
    latest = {(e.kernel, e.precision, e.language): e.source for e in oldest_first}
    return [
        e
        for e in entries
        if (
            is_outdated(e)
            if e.kernel in VARIANTS
            else e.source != latest[e.kernel, e.precision, e.language]
        )
    ]


def validate_entry(entry: Entry) -> Entry:
    """Validate and normalise an imported entry. A user's parameters are checked at look-up."""
    for text in entry.kernel, entry.source, entry.device, entry.platform:
        if not (text and text.isprintable() and text == text.strip()):
            raise InputError(f"{text!r} is empty, or has stray spaces or control characters")
    if entry.kind not in _KINDS:
        raise InputError(unknown("kind of device", entry.kind, _KINDS))
    entry = replace(entry, precision=precision_name(entry.precision))
    if (names := stored_names(entry.kernel)) != [entry.kernel]:
        raise InputError(f"its kernel must be named {' or '.join(names)}")
    is_known = entry.kernel in VARIANTS or entry.kernel.startswith(PREFIX)
    if not is_known or is_outdated(entry):
        return entry
    complete = _key(entry.kernel, entry.precision).complete
    others = tuple(replace(r, parameters=complete(r.parameters)) for r in entry.runners_up)
    return replace(entry, parameters=complete(entry.parameters), runners_up=others)


@cache
def _key(kernel: str, precision: str) -> KernelKey:
    return resolve_keys(kernel, precision)[0]
