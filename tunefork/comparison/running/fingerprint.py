"""Identifies all that a run depends on, so that a kept run is reused only where it is valid."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from tunefork.models.registry import MODELS
from tunefork.tuner.callables import Arrays, Hasher
from tunefork.tuner.digest import digest
from tunefork.tuner.errors import InputError
from tunefork.tuner.results.recording import Recording
from tunefork.tuner.search.plugins import Spec
from tunefork.tuner.space.space import Space, content_of

_PACKAGE = Path(__file__).parents[2]
_SEARCH_CODE = ("searchers", "models", "tuner/search", "tuner/space")
_LONGEST_PATH = 1000


class Fingerprint:
    """A digest of some values with the code that they run, and of each file that they name."""

    def __init__(self, *values: object) -> None:
        hasher = _SearcherHasher("whole")
        self.key = ""
        """Empty if a value hides its state, as a generator does."""
        with suppress(RecursionError):
            hasher.add((_own_code(), values))
            hasher.finish()
            self.key = "" if hasher.doubts else hasher.hexdigest()
        self._files = {
            path: (version, _contents(path)) for path in hasher.paths if (version := _version(path))
        }

    def inputs(self) -> dict[str, str]:
        """The digest of each named file, except those written since, such as a searcher's log."""
        return {
            str(path): contents
            for path, (version, contents) in self._files.items()
            if _version(path) == version
        }

    def has_inputs(self, inputs: Mapping[str, str]) -> bool:
        """Whether the `inputs` of an earlier run are as they were."""
        return not inputs or inputs.items() <= self.inputs().items()


class _SearcherHasher(Hasher):
    """Also follows names to the classes that they stand for, and collects possible paths."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self.paths: set[Path] = set()
        self._followed: set[str] = set()

    def add(self, value: Any) -> None:
        match value:
            case Recording():
                value = value.space, value.costs, value.seconds, value.compile_seconds
            case Space():  # without its indexes, which are built on demand
                value = repr(value.parameters), content_of(value)
            case Spec():
                value = value.name, dict(value.settings), value.create()
            case str() if ".py:" in value and value not in self._followed:
                self._followed.add(value)
                with suppress(InputError):  # a setting such as surrogate=mine.py:Forest
                    super().add(MODELS.parse(value).create())
            case str() | Path() if "." in str(value) and len(str(value)) < _LONGEST_PATH:
                self.paths.add(Path(value))
        super().add(value)


def _version(path: Path) -> tuple[int, int] | None:
    """What changes whenever the file is written; None if there is no such file."""
    with suppress(OSError, ValueError):
        if path.is_file():
            status = path.stat()
            return status.st_mtime_ns, status.st_size
    return None


def _contents(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return ""


@cache
def _own_code() -> str:
    """A digest of tunefork's searchers, which in a checkout change without a new version."""
    files = [file for part in _SEARCH_CODE for file in sorted((_PACKAGE / part).rglob("*.py"))]
    return digest([file.read_bytes() for file in (*files, _PACKAGE / "strategy.py")])
