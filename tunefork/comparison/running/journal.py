"""Keeps each run of a comparison as it finishes, so that the same call can resume."""

from contextlib import suppress
from pathlib import Path

import msgspec

from tunefork.comparison.data import Run
from tunefork.comparison.storage import StoredRun, restore_run, store_run
from tunefork.tuner.errors import InputError, TuningError
from tunefork.tuner.results.formats.result_file import to_json
from tunefork.tuner.results.formats.versioned_json import Header, require_version

FILE_NAME = "unfinished.jsonl"
"""The command's journal, in its output folder until the report is written."""
FORMAT = "tunefork-comparison-journal"
VERSION = 1
_HEADER = msgspec.json.encode(Header(FORMAT, VERSION)) + b"\n"
_MAX_HEADER_BYTES = 1 << 16


def targets_journal(path: Path) -> Path:
    """Beside a comparison's journal, `tune`'s journal of the problems that it measures first."""
    return path.with_name(f"{path.stem}.targets.jsonl")


class _Line(msgspec.Struct):
    repeat: int
    run: StoredRun


class RunJournal:
    """Finished runs by their key and repeat. With a `path`, each is also appended to that file."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.runs: dict[tuple[str, int], Run] = {}
        self._prefix = _HEADER
        if path is None or not path.exists():
            return
        try:
            with path.open("rb") as file:
                if _HEADER.startswith(first := file.readline(_MAX_HEADER_BYTES)):
                    self._prefix = _HEADER[len(first) :]  # what a kill kept from being written
                else:
                    _check_header(first, path)
                    self._prefix = b"" if first.endswith(b"\n") else b"\n"
                for text in file:
                    # A kill may have cut the last line short. That run is then made again.
                    self._prefix = b"" if text.endswith(b"\n") else b"\n"
                    with suppress(msgspec.DecodeError, UnicodeDecodeError):
                        line = msgspec.json.decode(text, type=_Line)
                        self.runs[line.run.key, line.repeat] = restore_run(line.run)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error

    def append(self, repeat: int, run: Run) -> None:
        if self._path is None:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(self._prefix + to_json(_Line(repeat, store_run(run))) + b"\n")
        except OSError as error:
            raise TuningError(f"cannot write {self._path}: {error.strerror}") from error
        self._prefix = b""


def _check_header(line: bytes, path: Path) -> None:
    header = Header()
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        header = msgspec.json.decode(line.decode("utf-8-sig"), type=Header)
    if header.format != FORMAT:
        raise InputError(f"{path} is not a comparison's journal: name another file")
    try:
        require_version(header.version, VERSION)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
