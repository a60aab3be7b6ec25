"""Entries as a JSON file: what `tunefork params export` writes, and how winners are shipped."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec

from tunefork.database.entry import Entry
from tunefork.tuner.results.formats.versioned_json import Header, read_versioned

FORMAT = "tunefork-parameters"
VERSION = 2
SHIPPED = Path(__file__).with_name("shipped.json")


class _File(msgspec.Struct):
    entries: list[Entry]


def encode(entries: Iterable[Entry]) -> bytes:
    """The file's content, with one entry per line so that diffs are readable."""
    lines = b",".join(b"\n" + msgspec.json.encode(entry) for entry in entries)
    return b'{"format":"%s","version":%d,"entries":[%s\n]}\n' % (FORMAT.encode(), VERSION, lines)


def read(path: Path) -> list[Entry]:
    other_format = "it was not written by `tunefork params export`"
    return read_versioned(path, _File, Header(FORMAT, VERSION), other_format).entries


@cache
def shipped() -> list[Entry]:
    return read(SHIPPED)
