"""A dispatch table as plain data, and its JSON file.

docs/reference/file-formats.md describes the file.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

import msgspec

from tunefork.dispatch.rule import WHOLE, WRONG, is_number
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config, Value
from tunefork.tuner.results.formats.versioned_json import Header, read_versioned

FORMAT = "tunefork-dispatch"
VERSION = 1
LARGEST = 1 << 53
"""Of any number in a condition or a formula, so that a C `double` holds it exactly."""

Size = dict[str, Value]
Kind = Literal["integer", "real", "flag", "text"]
_Whole = Annotated[int, msgspec.Meta(ge=-LARGEST, le=LARGEST)]
_Positive = Annotated[int, msgspec.Meta(ge=1, le=LARGEST)]
_Index = Annotated[int, msgspec.Meta(ge=0)]


class Factor(TypedDict):
    """`(times * term + plus) // over + shift`, where `term` is a product of dimensions."""

    term: list[str]
    times: _Whole
    plus: _Whole
    over: _Positive
    shift: _Whole
    modulus: NotRequired[_Positive]
    """If present, the factor is the remainder of that value."""


class Formula(TypedDict):
    """`scale` times the factors' product, plus `offset`, and then kept from `least` to `most`."""

    scale: _Whole
    factors: list[Factor]
    offset: _Whole
    least: _Whole | None
    most: _Whole | None


Number = _Whole | Formula


class Text(TypedDict):
    """The pieces of one of the table's `templates`, with a number between every two."""

    template: _Index
    numbers: list[Number]


class Launch(TypedDict):
    kernel: Text
    defines: Text
    options: Text
    source: Text
    groups: Annotated[list[Number], msgspec.Meta(max_length=3)]
    """Work-groups, or work-items if there is no local size."""
    local_size: Annotated[list[Number], msgspec.Meta(max_length=3)]
    local_bytes: Number
    """The sum of the `Local` arguments."""


class Condition(TypedDict):
    """A product of dimensions lies from `least` to `most`, and is a `multiple` unless that is 0."""

    term: list[str]
    multiple: Annotated[int, msgspec.Meta(ge=0, le=LARGEST)]
    least: _Whole | float
    most: _Whole | float


class Region(TypedDict):
    """Sizes at which an entry is valid, and its launches there, if they are known."""

    fixed: Size
    conditions: list[Condition]
    launches: list[Launch]


class Entry(TypedDict):
    parameters: Config
    losses: list[Annotated[int, msgspec.Meta(ge=WRONG, le=WHOLE)] | None]
    """At each tuned size, as `rule.rank` takes them."""
    regions: list[Region]


class DeviceTable(TypedDict):
    device: str
    sizes: Annotated[list[Size], msgspec.Meta(min_length=1)]
    weights: list[Annotated[float, msgspec.Meta(gt=0)]]
    entries: Annotated[list[Entry], msgspec.Meta(min_length=1)]


class Table(TypedDict):
    name: str
    dimensions: Annotated[dict[str, Kind], msgspec.Meta(min_length=1)]
    notes: list[str]
    devices: Annotated[list[DeviceTable], msgspec.Meta(min_length=1)]
    templates: list[list[str]]


def texts_of(launch: Launch) -> dict[str, Text]:
    return {name: launch[name] for name in ("kernel", "defines", "options", "source")}


def numbers_of(launch: Launch) -> list[Number]:
    in_texts = [number for text in texts_of(launch).values() for number in text["numbers"]]
    return [*launch["groups"], *launch["local_size"], launch["local_bytes"], *in_texts]


def encode(table: Table) -> bytes:
    try:
        return msgspec.json.encode({"format": FORMAT, "version": VERSION, **table}) + b"\n"
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object!r:.60} is not UTF-8 text") from error


def read(path: Path) -> Table:
    other_format = "it is not a dispatch table; for saved results, use Results.load"
    table = read_versioned(path, Table, Header(FORMAT, VERSION), other_format)
    for fault in _inconsistencies(table):
        raise InputError(f"{path}: {fault}")
    return table


def _inconsistencies(table: Table) -> Iterator[str]:
    """What the types cannot express."""
    kinds = table["dimensions"]
    for each in table["devices"]:
        count = len(each["sizes"])
        if any(size.keys() != kinds.keys() or not _suits(size, kinds) for size in each["sizes"]):
            yield "a size does not match the dimensions"
        if {len(each["weights"]), *(len(entry["losses"]) for entry in each["entries"])} != {count}:
            yield "there must be a weight, and a loss in each entry, for each size"
        for region in (region for entry in each["entries"] for region in entry["regions"]):
            if not _suits(region["fixed"], kinds):
                yield "a region's fixed values do not match the dimensions"
            formulas = [n for one in region["launches"] for n in numbers_of(one)]
            factors = [factor for f in formulas if isinstance(f, dict) for factor in f["factors"]]
            for term in [part["term"] for part in (*region["conditions"], *factors)]:
                if not term or any(kinds.get(name) not in ("integer", "real") for name in term):
                    yield f"the term {term} is not a product of numeric dimensions"
            for launch in region["launches"]:
                if len(launch["local_size"]) not in (0, len(launch["groups"])):
                    yield "a launch's groups and local_size differ in length"
                for text in texts_of(launch).values():
                    pieces = table["templates"][text["template"] :][:1]
                    if list(map(len, pieces)) != [len(text["numbers"]) + 1]:
                        yield "a text does not match its template"


def _suits(size: Size, kinds: dict[str, Kind]) -> bool:
    return all(
        is_number(value) if kinds[name] in ("integer", "real") else isinstance(value, str)
        for name, value in size.items()
        if name in kinds
    ) and all(name in kinds for name in size)
