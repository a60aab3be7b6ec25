"""Completing a table so that it needs no `make`: each entry gets its regions and launches."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from tunefork.dispatch.fitting import Fitter, NoFit
from tunefork.dispatch.lookup import choose, holds, product, ranked_entries
from tunefork.dispatch.probing import Prober
from tunefork.dispatch.pruning import undominated
from tunefork.dispatch.table import LARGEST, DeviceTable, Entry, Kind, Region, Size, Table, texts_of
from tunefork.dispatch.targets import SizedTarget
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import describe_config
from tunefork.tuner.workload import Workload

REACH = "The table serves at most"
_COSTLY = (
    "Larger sizes were not probed, since make takes too much memory or time there. To reach "
    "further, give the problem Lazy arrays, or tune a larger size."
)


def without_unused_entries(table: Table) -> Table:
    """For a table whose entries have their regions already."""
    devices = []
    for each in table["devices"]:
        entries, sizes = each["entries"], each["sizes"]
        valid = np.array([[any(holds(r, s) for r in e["regions"]) for s in sizes] for e in entries])
        used = [entries[index] for index in undominated(entries, valid, valid)]
        used += [found[0] for size in sizes if (found := choose(each, size))]
        kept = set(map(id, used))
        devices.append(each | {"entries": [entry for entry in entries if id(entry) in kept]})
    return table | {"devices": devices}


def with_probed_regions(table: Table, workload: Workload) -> Table:
    fitter, notes, devices, is_limited = Fitter(), list(table["notes"]), [], False
    for original in table["devices"]:
        each = original | {"entries": [entry | {"regions": []} for entry in original["entries"]]}
        unconfirmed, limited = _add_probed_regions(each, table["dimensions"], workload, fitter)
        is_limited |= limited
        _add_single_sizes(each, each["sizes"], workload, fitter)
        if SizedTarget(workload, each["sizes"][0], each["device"]).lacks_device:
            notes.append(f"{each['device']} is not in this machine, so its limits are not checked.")
        if unconfirmed:
            notes.append(_describe_unconfirmed(unconfirmed))
        devices.append(each | {"entries": [entry for entry in each["entries"] if entry["regions"]]})
    if reach := _describe_reach(devices, table["dimensions"]):
        notes.append(f"It serves only {reach}. {_COSTLY}" if is_limited else f"{REACH} {reach}.")
    # Fits that were given up have left templates behind.
    fitted, used = list(fitter.templates), dict[int, int]()
    for launch in (one for region in _regions(devices) for one in region["launches"]):
        for text in texts_of(launch).values():
            text["template"] = used.setdefault(text["template"], len(used))
    templates = [list(fitted[index]) for index in used]
    return table | {"devices": devices, "notes": [*dict.fromkeys(notes)], "templates": templates}


def _add_probed_regions(
    table: DeviceTable, kinds: Mapping[str, Kind], workload: Workload, fitter: Fitter
) -> tuple[list[Entry], bool]:
    """Returns the entries that lack some valid sizes, and whether `make`'s cost set the range."""
    entries, incomplete, limited = table["entries"], set(), False

    def probe(sizes: Sequence[Size], free: Sequence[str], settled: set[int]) -> Prober:
        prober = Prober(workload, table, sizes, free, fitter)
        found = {index: r for index, r in prober.regions().items() if index not in settled}
        confirmed = {index: region for index, region in found.items() if region}
        for index, region in confirmed.items():
            entries[index]["regions"].append(region)
            incomplete.update([index] * prober.misses_valid_sizes(index, region))
        if unconfirmed := found.keys() - confirmed.keys():
            incomplete.update(unconfirmed)
            for part in _parts(sizes, free):
                probe(*part, settled | confirmed.keys())
        return prober

    numeric = [name for name, kind in kinds.items() if kind in ("integer", "real")]
    for group in _groups(table["sizes"], numeric) if numeric else ():
        ranges = probe(group, numeric, set()).ranges
        limited |= ranges.is_limited
        if incomplete:
            _add_single_sizes(table, ranges.powers_of_two(), workload, fitter)
    return [entries[index] for index in sorted(incomplete)], limited


def _parts(sizes: Sequence[Size], free: Sequence[str]) -> list[tuple[list[Size], Sequence[str]]]:
    """Where rules may hold that do not hold for all of these sizes, with what is free there.

    The dimension with the fewest values may be a switch, so it is fixed first. The last is divided
    at the tuned sizes.
    """
    if len(free) > 1:
        switch = min(free, key=lambda name: len({size[name] for size in sizes}))
        rest = [name for name in free if name != switch]
        return [(group, rest) for group in _groups(sizes, rest) if len(group) > 1]
    in_order = sorted(sizes, key=lambda size: size[free[0]])
    return [(list(pair), free) for pair in pairwise(in_order)] if len(sizes) > 2 else []


def _groups(sizes: Sequence[Size], free: Sequence[str]) -> list[list[Size]]:
    groups = defaultdict(list)
    for size in sizes:
        groups[tuple(value for name, value in size.items() if name not in free)].append(size)
    return list(groups.values())


def _add_single_sizes(
    table: DeviceTable, sizes: Sequence[Size], workload: Workload, fitter: Fitter
) -> None:
    """Give the choice at each of these sizes a region there, if it has none."""
    for size in sizes:
        ranked = ranked_entries(table, size)
        if not ranked or any(holds(region, size) for region in ranked[0]["regions"]):
            continue
        try:
            found = SizedTarget(workload, size, table["device"]).first_valid(ranked)
            if found and not any(holds(region, size) for region in found[0]["regions"]):
                launches = fitter.launches([size], [found[1]], [])
                found[0]["regions"].append(Region(fixed=size, conditions=[], launches=launches))
        except NoFit:
            if size in table["sizes"]:
                raise InputError(f"a launch at {describe_config(size)} is too large") from None
        except InputError:
            if size in table["sizes"]:
                raise


def _regions(devices: Sequence[DeviceTable]) -> Iterator[Region]:
    return (region for each in devices for entry in each["entries"] for region in entry["regions"])


def _describe_unconfirmed(entries: Sequence[Entry]) -> str:
    others = f" and {len(entries) - 1} more" * (len(entries) > 1)
    return (
        f"For {describe_config(entries[0]['parameters'])}{others}, no rule for validity and launch "
        "sizes was confirmed throughout. Outside confirmed ranges, only tuned sizes and nearby "
        "powers of two are served."
    )


def _describe_reach(devices: Sequence[DeviceTable], kinds: Mapping[str, Kind]) -> str:
    conditions = [condition for region in _regions(devices) for condition in region["conditions"]]
    parts = []
    for name in kinds if conditions else ():
        if own := [condition for condition in conditions if condition["term"] == [name]]:
            ends = [end for condition in own for end in (condition["least"], condition["most"])]
            ends += [product([name], r["fixed"]) for r in _regions(devices) if name in r["fixed"]]
            least, most = min(ends), max(ends)
            parts.append(f"{name} from {least:,} to {most:,}")
        else:
            parts.append(f"the tuned values of {name}")
    ranges = [region["conditions"] for region in _regions(devices) if region["conditions"]]
    terms = [[c for c in each if len(c["term"]) > 1] for each in ranges]
    for term in dict.fromkeys(tuple(c["term"]) for each in terms for c in each):
        limits = ([c["most"] for c in each if tuple(c["term"]) == term] for each in terms)
        if (most := max(min(each, default=LARGEST) for each in limits)) < LARGEST:
            parts.append(f"{' * '.join(term)} up to {most:,}")
    return ", and ".join(parts)
