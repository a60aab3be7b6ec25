"""Making a table from the results at several sizes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunefork.dispatch.fitting import tightest
from tunefork.dispatch.losses import losses_of
from tunefork.dispatch.rule import FAILED, assumed, is_number
from tunefork.dispatch.subset import best_subset
from tunefork.dispatch.table import DeviceTable, Entry, Kind, Region, Table
from tunefork.dispatch.targets import SizedTarget
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config, Value, describe_config
from tunefork.tuner.results.result import ConfigKey, Result, config_key
from tunefork.tuner.space.grid import examples
from tunefork.tuner.workload import Workload

_TYPES: dict[Kind, Callable[[Any], Value]] = {
    "integer": int,
    "real": float,
    "flag": str,
    "text": str,
}

UNCHECKED = (
    "Without the function that made the problems, an untuned size is not checked against their "
    "constraints or the device's limits, and there are no launch sizes. Give it as make= to "
    "dispatch, or as --problem to `tunefork export`."
)
RECORDED = (
    "The recordings' spaces differ from size to size, and a size that was not recorded is not "
    "checked against any constraint."
)
RESTRICTED = (
    "The space differs from size to size, so a configuration serves only sizes within the range "
    "where it is known to be valid, and multiples of those sizes' greatest common divisor."
)


def dimensions_of(results: Sequence[Result]) -> dict[str, Kind]:
    """The kind of each dimension, or an error unless these are one kernel at different sizes."""
    first = results[0]
    for result in results:
        if not result.size:
            raise InputError(
                f"{result.name} has no size; tune a Workload, or give each Problem a size="
            )
        if result.size.keys() != first.size.keys():
            raise InputError(
                f"the sizes must have the same dimensions, but {first.name} has "
                f"{', '.join(first.size)} and {result.name} has {', '.join(result.size)}"
            )
        names, others = first.space.parameters.keys(), result.space.parameters.keys()
        if names != others and names.isdisjoint(others):
            raise InputError(f"{first.name} and {result.name} have no parameter in common")
    if len(objectives := {result.objective for result in results if result.ranking}) > 1:
        raise InputError(f"the results have different objectives: {', '.join(sorted(objectives))}")
    places = Counter((r.device, describe_config(dict(sorted(r.size.items())))) for r in results)
    (_, size), count = places.most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} results have the size {size}; a table takes one for each size")
    return {name: _kind([result.size[name] for result in results]) for name in first.size}


def _kind(values: Sequence[object]) -> Kind:
    if all(map(is_number, values)):
        return "integer" if all(isinstance(value, int) for value in values) else "real"
    return "flag" if all(isinstance(value, bool) for value in values) else "text"


def build_table(
    results: Sequence[Result], keep: int | None, workload: Workload | None, replayed: bool
) -> Table:
    """With a workload of kernels or functions, the entries have no regions yet."""
    kinds, devices = dimensions_of(results), dict.fromkeys(r.device for r in results if r.ranking)
    by_device = [[result for result in results if result.device == name] for name in devices]
    notes = [] if workload else [UNCHECKED]
    if (replayed or not workload) and any(map(_spaces_differ, by_device)):
        notes.append(RECORDED if replayed else RESTRICTED)
    return Table(
        name=_common_name(results),
        dimensions=kinds,
        notes=notes,
        devices=[_device_table(r, kinds, keep, workload, replayed) for r in by_device],
        templates=[],
    )


def _common_name(results: Sequence[Result]) -> str:
    names = [re.split(r" at | on |#\d+$", result.name)[0] for result in results]
    return names[0] if len(set(names)) == 1 else "kernel"


def _device_table(
    results: Sequence[Result],
    kinds: Mapping[str, Kind],
    keep: int | None,
    workload: Workload | None,
    replayed: bool,
) -> DeviceTable:
    sizes = [{name: _TYPES[kind](r.size[name]) for name, kind in kinds.items()} for r in results]
    weights, entries = [float(result.weight) for result in results], _entries(results)
    table = DeviceTable(device=results[0].device, sizes=sizes, weights=weights, entries=entries)
    differ, configs = _spaces_differ(results), [entry["parameters"] for entry in entries]
    in_space = np.ones((len(entries), len(sizes)), dtype=bool)
    for at, result in enumerate(results if differ else ()):
        if workload and result.space_size:
            in_space[:, at] = SizedTarget(workload, sizes[at], result.device).contains(configs)
        else:
            in_space[:, at] = result.space.indices(configs) >= 0
        # With nobody to ask about an untuned size, its neighbours' spaces stand in for its own.
        if (replayed or not workload) and not result.space_size:
            for outside in np.flatnonzero(~in_space[:, at]):
                entries[outside]["losses"][at] = FAILED
    chosen = range(len(entries)) if keep is None else best_subset(table, in_space, keep)
    order = sorted(chosen, key=lambda index: sum(map(assumed, entries[index]["losses"])))
    table["entries"] = [entries[index] for index in order]
    if replayed or not workload:
        _add_regions(table, in_space[order] if differ and not workload else None)
    return table


def _entries(results: Sequence[Result]) -> list[Entry]:
    """One for each configuration that was ok at some size."""
    entries: dict[ConfigKey, Entry] = {}
    for at, result in enumerate(results):
        for config, loss in losses_of(result):
            if (key := config_key(config)) not in entries:
                entries[key] = Entry(parameters=config, losses=[None] * len(results), regions=[])
            entries[key]["losses"][at] = loss
    # Only winners are checked on the problems in `validate_on`.
    only_winners = any("validated_on" in result.details for result in results)
    return [
        entry
        for entry in entries.values()
        if any(loss == 0 or (not only_winners and (loss or 0) > 0) for loss in entry["losses"])
    ]


def _spaces_differ(results: Sequence[Result]) -> bool:
    if len({result.space_size or result.space.size for result in results}) > 1:
        return True
    values = [
        {name: set(examples(each)) for name, each in r.space.parameters.items()} for r in results
    ]
    if any(each != values[0] for each in values):
        return True
    measured: list[Config] = [m.config for result in results for m in result.ranking[:256]]
    return any((r.space.indices(measured) < 0).any() for r in results if not r.space_size)


def _add_regions(table: DeviceTable, in_space: NDArray[np.bool_] | None) -> None:
    """Every size, or with `in_space` only those that the tuned sizes vouch for."""
    sizes = table["sizes"]

    @cache
    def regions(valid: tuple[bool, ...]) -> list[Region]:
        groups = defaultdict(list)
        for size in (size for size, is_valid in zip(sizes, valid, strict=True) if is_valid):
            groups[tuple(item for item in size.items() if not is_number(item[1]))].append(size)
        numeric = [name for name, value in sizes[0].items() if is_number(value)]
        return [
            Region(
                fixed=dict(fixed), conditions=[tightest([n], each) for n in numeric], launches=[]
            )
            for fixed, each in groups.items()
        ]

    everywhere = [Region(fixed={}, conditions=[], launches=[])]
    for index, entry in enumerate(table["entries"]):
        entry["regions"] = everywhere if in_space is None else regions(tuple(in_space[index]))
