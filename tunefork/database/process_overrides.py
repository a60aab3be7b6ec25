"""This process's overrides, and a revision that tells when cached look-ups are out of date."""

import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from tunefork.database.entry import Entry

_lock = threading.Lock()
_overrides: list[Entry] = []
_changes = 0


def entries() -> list[Entry]:
    return _overrides


def update(drop: Callable[[Entry], bool] = lambda _: False, add: Iterable[Entry] = ()) -> None:
    """Remove and add overrides, and advance the revision.

    Call it with no arguments after writing the database, whose modification time may be too coarse.
    """
    global _overrides, _changes
    with _lock:
        _overrides = [*(entry for entry in _overrides if not drop(entry)), *add]
        _changes += 1


def changes() -> int:
    """The part of the revision that this process advances."""
    return _changes


def revision(database: Path) -> object:
    """A value that changes whenever the result of a look-up may have changed."""
    try:
        status = database.stat()
    except OSError:
        return _changes
    return _changes, status.st_mtime_ns, status.st_size
