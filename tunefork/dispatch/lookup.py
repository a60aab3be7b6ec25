"""Looking a size up in a table, with no access to the problem.

An exported Python module holds this code and the rule's without their imports.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from tunefork.dispatch.rule import is_number, rank
from tunefork.dispatch.table import (
    DeviceTable,
    Entry,
    Factor,
    Launch,
    Number,
    Region,
    Size,
    Table,
    Text,
)


def parse_size(table: Table, given: Mapping[str, Any]) -> Size:
    """The size as the table holds it, or a `ValueError` that says what is wrong."""
    kinds = table["dimensions"]
    size: Size = {}
    for name in given:
        if name not in kinds:
            raise ValueError(f"unknown dimension {name!r}; the dimensions are {', '.join(kinds)}")
    for name, kind in kinds.items():
        if name not in given:
            raise ValueError(f"the size lacks {name}; the dimensions are {', '.join(kinds)}")
        value = plain(given[name])
        if kind in ("flag", "text"):
            size[name] = str(bool(value) if kind == "flag" and value in (0, 1) else value)
            continue
        if not is_number(value) or (kind == "integer" and value % 1):
            number = "whole" if kind == "integer" else "finite"
            raise ValueError(f"{name} must be a {number} number, not {value!r:.60}")
        if value < 0 and not is_signed(table, name):
            raise ValueError(f"{name} must be at least 0, not {value}")
        size[name] = int(value) if kind == "integer" else float(value)
    return size


def plain(value: Any) -> Any:
    """A NumPy scalar as a number; a dtype, an enum or a tuple as the text that a table holds."""
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, (tuple, list)):
        return "x".join(str(plain(item)) for item in value)
    return value.item() if hasattr(value, "item") else getattr(value, "name", value)


def is_signed(table: Table, name: str) -> bool:
    return any(float(size[name]) < 0 for each in table["devices"] for size in each["sizes"])


def device_table(table: Table, device: str | None) -> DeviceTable:
    """The part of the table for the device of this name, which a table of one does not need."""
    for each in table["devices"]:
        if each["device"] == device or (device is None and len(table["devices"]) == 1):
            return each
    names = ", ".join(repr(each["device"]) for each in table["devices"])
    raise ValueError(f"device must be one of {names}, not {device!r:.60}")


def ranked_entries(table: DeviceTable, size: Size) -> list[Entry]:
    entries = table["entries"]
    return [entries[i] for i in rank(size, table["sizes"], [entry["losses"] for entry in entries])]


def choose(table: DeviceTable, size: Size) -> tuple[Entry, Region] | None:
    """The best entry that is valid at the size, and its region that holds the size."""
    for entry in ranked_entries(table, size):
        for region in entry["regions"]:
            if holds(region, size):
                return entry, region
    return None


def holds(region: Region, size: Size) -> bool:
    for condition in region["conditions"]:
        value, multiple = product(condition["term"], size), condition["multiple"]
        if not condition["least"] <= value <= condition["most"] or (multiple and value % multiple):
            return False
    return all(size[name] == value for name, value in region["fixed"].items())


def product(term: Sequence[str], size: Size) -> Any:
    value: Any = 1
    for name in term:
        value *= size[name]
    return value


def evaluate(number: Number, size: Size) -> int:
    if isinstance(number, int):
        return number
    value = number["scale"]
    for factor in number["factors"]:
        value *= factor_value(factor, size)
    value += number["offset"]
    value = value if number["least"] is None else max(value, number["least"])
    return value if number["most"] is None else min(value, number["most"])


def factor_value(factor: Factor, size: Size) -> int:
    dividend = factor["times"] * product(factor["term"], size) + factor["plus"]
    value = int(dividend // factor["over"] + factor["shift"])
    return value % factor["modulus"] if "modulus" in factor else value


def launch_at(templates: Sequence[Sequence[str]], launch: Launch, size: Size) -> dict[str, Any]:
    """A launch with all of its texts and numbers evaluated."""

    def expand(text: Text) -> str:
        first, *pieces = templates[text["template"]]
        numbers = [evaluate(number, size) for number in text["numbers"]]
        return first + "".join(f"{numbers[at]}{piece}" for at, piece in enumerate(pieces))

    groups = [evaluate(number, size) for number in launch["groups"]]
    local = [evaluate(number, size) for number in launch["local_size"]]
    return {
        "kernel": expand(launch["kernel"]),
        "defines": expand(launch["defines"]),
        "options": expand(launch["options"]),
        "source": expand(launch["source"]),
        "groups": tuple(groups),
        "local_size": tuple(local),
        "local_bytes": evaluate(launch["local_bytes"], size),
    }
