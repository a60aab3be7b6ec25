"""The SQLite file.

It keeps SQLite's rollback journal, since a write-ahead log cannot be read in a read-only folder.
Each call opens its own connection, so threads and forked processes share nothing.
"""

import json
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import platformdirs

from tunefork.database.entry import Entry
from tunefork.database.enumerated_space import EnumeratedSpace
from tunefork.database.locking import locking_options
from tunefork.tuner.errors import InputError, TuningError

VERSION = 2
_APPLICATION_ID = int.from_bytes(b"tfrk")
_BUSY_TIMEOUT_S = 60
SECONDS_BETWEEN_LOOKS = 0.001
"""A `Launcher` looks at the file only this often, since that takes as long as a launch. A write
waits as long before it returns, so every call after it sees the change."""
_UNREADABLE = json.JSONDecodeError, msgspec.DecodeError, UnicodeDecodeError, zlib.error

_KEY = (
    "kernel, precision, source, device, platform, driver, size, workload, space, cache, conditions"
)
_COLUMNS = [*_KEY.split(", "), "kind", "parameters", "builds", "time_ms", "stored_at", "runners_up"]
_JSON_COLUMNS = "size", "conditions", "parameters", "builds", "runners_up"
_CREATE_SPACES = """CREATE TABLE spaces (
    kernel TEXT NOT NULL, precision TEXT NOT NULL, source TEXT NOT NULL, packed BLOB NOT NULL,
    PRIMARY KEY (kernel, precision))"""
_DEFINITIONS = ", ".join(f"{c} REAL" if c == "time_ms" else f"{c} TEXT NOT NULL" for c in _COLUMNS)
_REJECTION_KEY = "kernel, precision, source, device, platform, size, workload, parameters"
_NEW_IN_VERSION_2 = [
    f"CREATE TABLE entries ({_DEFINITIONS}, PRIMARY KEY ({_KEY}))",
    f"CREATE TABLE rejections ({_DEFINITIONS}, PRIMARY KEY ({_REJECTION_KEY}))",
    f"PRAGMA user_version = {VERSION}",
]
_VERSION_1_DEFAULTS = {"conditions": "'{}'", "builds": "'[]'", "runners_up": "'[]'"}
_SELECTED = {
    1: ", ".join(_VERSION_1_DEFAULTS.get(column, column) for column in _COLUMNS),
    2: ", ".join(_COLUMNS),
}
_UPGRADES = {
    0: [_CREATE_SPACES, f"PRAGMA application_id = {_APPLICATION_ID}", *_NEW_IN_VERSION_2],
    1: [
        "ALTER TABLE entries RENAME TO old_entries",
        *_NEW_IN_VERSION_2,
        f"INSERT INTO entries SELECT {_SELECTED[1]} FROM old_entries",
        "DROP TABLE old_entries",
    ],
    2: [],
}
_VALUES = f"VALUES (:{', :'.join(_COLUMNS)})"
_SAME_KEY = " AND ".join(f"{column} = :{column}" for column in _KEY.split(", "))
_ADD_UNLESS_SLOWER = f"""
    INSERT INTO entries {_VALUES} ON CONFLICT ({_KEY})
    DO UPDATE SET parameters = :parameters, builds = :builds, time_ms = :time_ms,
        runners_up = :runners_up
    WHERE :time_ms IS NULL OR :time_ms < time_ms"""


@dataclass
class Changes:
    """What one run changes in a kernel's entries."""

    winner: Entry | None
    removed: list[Entry] = field(default_factory=list)
    updated: list[Entry] = field(default_factory=list)
    """With a new time, or new runners-up."""
    rejected: list[Entry] = field(default_factory=list)
    """Winners that must not be served at this size on this device, wherever they are stored."""


def location() -> Path:
    if chosen := os.environ.get("TUNEFORK_DATABASE", "").strip():
        return Path(os.path.expanduser(chosen)).absolute()  # noqa: PTH111 (Path may raise)
    return platformdirs.user_data_path("tunefork") / "parameters.sqlite"


def entries(kernel: str | None = None) -> list[Entry]:
    with _reading() as connection:
        return _select(connection, "entries", kernel) if connection else []


def rejections(kernel: str) -> list[Entry]:
    """See `Changes.rejected`. Each one's `stored_at` is the time of its rejection."""
    with _reading() as connection:
        has_table = connection and _version(connection, location()) > 1
        return _select(connection, "rejections", kernel) if connection and has_table else []


def space_of(kernel: str, precision: str, source: str) -> EnumeratedSpace | None:
    query = "SELECT packed FROM spaces WHERE kernel = ? AND precision = ? AND source = ?"
    with _reading() as connection:
        row = connection and connection.execute(query, [kernel, precision, source]).fetchone()
        return EnumeratedSpace.unpack(row[0]) if row else None


def add(new: Iterable[Entry], packed: bytes | None = None) -> int:
    """Store the entries in one transaction, and count those that were new or faster.

    `packed` is the space of their kernel, for checking parameters that are given by its name.
    """
    with _writing() as connection:
        return sum(_add(connection, entry, packed) for entry in new)


def revise(
    kernel: str, decide: Callable[[list[Entry]], Changes], packed: bytes | None
) -> tuple[Changes, bool]:
    """Read a kernel's entries and change them in one transaction; say if the winner was kept."""
    with _writing() as connection:
        changes = decide(_select(connection, "entries", kernel))
        update = (
            f"UPDATE entries SET time_ms = :time_ms, runners_up = :runners_up WHERE {_SAME_KEY}"
        )
        connection.executemany(update, map(_row, changes.updated))
        connection.executemany(f"DELETE FROM entries WHERE {_SAME_KEY}", map(_row, changes.removed))
        now = changes.winner.stored_at if changes.winner else datetime.now(UTC)
        rejected = (
            msgspec.structs.replace(entry, stored_at=now, runners_up=())
            for entry in changes.rejected
        )
        connection.executemany(f"REPLACE INTO rejections {_VALUES}", map(_row, rejected))
        return changes, bool(changes.winner and _add(connection, changes.winner, packed))


def remove(selected: Iterable[Entry]) -> None:
    """Remove the entries, and forget what was rejected at their sizes."""
    if rows := list(map(_row, selected)):
        same_place = " AND ".join(f"{c} = :{c}" for c in ("kernel", "precision", "device", "size"))
        with _writing() as connection:
            connection.executemany(f"DELETE FROM entries WHERE {_SAME_KEY}", rows)
            connection.executemany(f"DELETE FROM rejections WHERE {same_place}", rows)
            connection.execute(
                "DELETE FROM spaces WHERE kernel NOT IN (SELECT kernel FROM entries)"
            )


def salvage() -> list[Entry]:
    """The entries of a damaged file that come before the damage."""
    found = []
    with _connection(location(), "ro") as connection:
        # This makes SQLite read a file that is shorter than its header says.
        connection.execute("PRAGMA writable_schema = ON")
        with suppress(sqlite3.DatabaseError):
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            columns = _SELECTED.get(version, _SELECTED[VERSION])
            for row in connection.execute(f"SELECT {columns} FROM entries"):
                with suppress(*_UNREADABLE):
                    found.append(_entry(row))
    return found


def _select(connection: sqlite3.Connection, table: str, kernel: str | None) -> list[Entry]:
    query = f"SELECT {_SELECTED[_version(connection, location())]} FROM {table}"
    if kernel:
        return list(map(_entry, connection.execute(f"{query} WHERE kernel = ?", [kernel])))
    return list(map(_entry, connection.execute(query)))


def _add(connection: sqlite3.Connection, entry: Entry, packed: bytes | None) -> int:
    kept = connection.execute(_ADD_UNLESS_SLOWER, row := _row(entry)).rowcount
    # Even a slower result shows which source and conditions are the current ones.
    connection.execute(
        f"UPDATE entries SET stored_at = max(stored_at, :stored_at) WHERE {_SAME_KEY}", row
    )
    # The same winner again: its folders may have moved, and more may have been measured.
    for column in "builds", "runners_up":
        if getattr(entry, column):
            same = f"{_SAME_KEY} AND parameters = :parameters"
            connection.execute(f"UPDATE entries SET {column} = :{column} WHERE {same}", row)
    if packed:
        connection.execute(
            "REPLACE INTO spaces VALUES (:kernel, :precision, :source, :packed)",
            row | {"packed": packed},
        )
    return kept


def _row(entry: Entry) -> dict[str, object]:
    return msgspec.structs.asdict(entry) | {
        "size": json.dumps(entry.size, sort_keys=True),
        "conditions": json.dumps(msgspec.to_builtins(entry.conditions), sort_keys=True),
        "parameters": json.dumps(entry.parameters),
        "builds": json.dumps(msgspec.to_builtins(entry.builds)),
        "runners_up": json.dumps(msgspec.to_builtins(entry.runners_up)),
        "stored_at": entry.stored_at.astimezone(UTC).isoformat(timespec="microseconds"),
    }


def _entry(row: Iterable[object]) -> Entry:
    fields = dict(zip(_COLUMNS, row, strict=True))
    nested = {name: json.loads(str(fields[name])) for name in _JSON_COLUMNS}
    return msgspec.convert(fields | nested, Entry)


@contextmanager
def _reading() -> Iterator[sqlite3.Connection | None]:
    """A connection in a read transaction, or None if nothing has been stored yet."""
    if not os.path.lexists(path := location()):
        yield None
        return
    # "rw" creates nothing and falls back on read-only, but can roll back an interrupted write.
    with _connection(path, "rw") as connection:
        connection.execute("BEGIN")
        yield connection if _version(connection, path) else None


@contextmanager
def _writing() -> Iterator[sqlite3.Connection]:
    path = location()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TuningError(f"cannot make the folder of {path}: {error.strerror}") from error
    with _connection(path, "rwc") as connection:
        connection.execute("BEGIN IMMEDIATE")
        version = _version(connection, path)
        if (report := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise _damaged(path, " ".join(report.split()))
        for statement in _UPGRADES[version]:
            connection.execute(statement)
        yield connection
        connection.execute("COMMIT")
    time.sleep(SECONDS_BETWEEN_LOOKS)


@contextmanager
def _connection(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises without permission)
        raise TuningError(f"the parameter database {path} is a folder; name a file in it")
    uri = f"{path.as_uri()}?mode={mode}" + locking_options(path, create=mode == "rwc")
    try:
        with closing(sqlite3.connect(uri, _BUSY_TIMEOUT_S, isolation_level=None, uri=True)) as db:
            yield db
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object!r} is not UTF-8 text") from error
    except sqlite3.OperationalError as error:
        raise TuningError(f"cannot use the parameter database {path}: {error}") from error
    except (sqlite3.DatabaseError, *_UNREADABLE) as error:
        raise _damaged(path, str(error)) from error


def _version(connection: sqlite3.Connection, path: Path) -> int:
    """The version of the schema, or 0 for an empty file."""
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return 0
    if application != _APPLICATION_ID:
        raise TuningError(f"{path} is another program's database; it was left as it is")
    if version not in _SELECTED:
        raise TuningError(
            f"the parameter database {path} has version {version}, and this tunefork reads "
            f"1 to {VERSION}; upgrade tunefork, or point TUNEFORK_DATABASE at another file"
        )
    return int(version)


def _damaged(path: Path, cause: str) -> TuningError:
    return TuningError(
        f"the parameter database {path} is damaged ({cause}), and was left as it is; save what is "
        "intact with `tunefork params export --salvage FILE`, move the database away, and import"
    )
