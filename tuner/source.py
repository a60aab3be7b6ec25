"""The text that the compiler gets: defines, source files and what they include."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from tunefork.tuner.digest import digest
from tunefork.tuner.errors import InputError, TuningError
from tunefork.tuner.expression import Expression
from tunefork.tuner.formula import Dependent, Formula, Value
from tunefork.tuner.macros import readable, template_parameters
from tunefork.tuner.plan import Program

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_INCLUDE = re.compile(r'^\s*#\s*include\s*(?:["<]([^">\n]+)[">])?', re.MULTILINE)
_INCLUDE_OPTION = re.compile(r"(?<!\S)(?:-include|--pre-include)[= ](\S+)")
_QUOTED_FILE = re.compile(r'["<]([\w./-]{1,200})[">]')
_FILE_NAME = re.compile(r"[^\n;{}]+\.(cl|cu|c|h)")


def define_line(name: str, value: object) -> str:
    if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
        raise InputError(f"{name!r} cannot be the name of a #define")
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, Value):
        raise InputError(f"{name} is {value!r}, but a #define is an int, float, bool or string")
    text = str(int(value) if isinstance(value, bool) else value)
    if "\n" in text or "\r" in text or text.rstrip().endswith("\\"):
        raise InputError(f"{name}={value!r} has a line break or a trailing backslash")
    return f"#define {name} {text}"


def define_formulas(
    defines: Mapping[str, Dependent], parameters: Collection[str], earlier: Mapping[str, Formula]
) -> dict[str, Formula]:
    """`earlier` and `defines` together. Each define may use those before it."""
    formulas = dict(earlier)
    for name, definition in defines.items():
        if isinstance(definition, str) and _is_token(definition, [*parameters, *formulas]):
            define_line(name, definition)
            definition = repr(definition)
        elif not callable(definition):
            define_line(name, definition)
        formulas[name] = Formula(definition, parameters, f"define {name} =", formulas)
    return formulas


def _is_token(text: str, known: Collection[str]) -> bool:
    """Whether a define is meant for the compiler as it stands, like `float` or `1.0f`."""
    try:
        names = Expression(text).names
    except InputError:
        return True
    return bool(names) and not any(name in known for name in names)


def split_options(options: Sequence[str] | str) -> list[str]:
    """Options one by one, followed by those in the environment."""
    texts = [options] if isinstance(options, str) else list(options or ())
    texts.append(os.environ.get("TUNEFORK_BUILD_OPTIONS", ""))
    try:
        words = iter([option for text in texts for option in shlex.split(text)])
    except (ValueError, AttributeError) as error:
        raise InputError(f"cannot read the compiler options {texts}: {error}") from None
    return [word + next(words, "") if word == "-I" else word for word in words]


class Programs:
    """Puts programs together. Each source file is read once, so an edit mid-run changes nothing."""

    def __init__(
        self, options: Sequence[str] | str, folders: Iterable[str | PathLike[str]]
    ) -> None:
        if isinstance(folders, str | PathLike):
            folders = [folders]
        self.options = split_options(options)
        self._folders = [Path(folder).absolute() for folder in folders or ()]
        self._texts: dict[Path, str] = {}
        for folder in self._folders:
            if not folder.is_dir():
                raise InputError(f"there is no include folder {folder}")

    def assemble(self, source: Any, defines: Mapping[str, object]) -> Program:
        parts = source if isinstance(source, list | tuple) else [source]
        text = "\n".join(map(self._text_of, parts))
        folders = [Path(part).absolute().parent for part in parts if isinstance(part, PathLike)]
        folders = list(dict.fromkeys([*folders, *self._folders]))
        by_name = {name: define_line(name, value) for name, value in defines.items()}
        options = self.options
        searched = [*folders, *self._option_folders(), Path.cwd()]
        headers = _Headers(self._header, [*by_name.values(), *options, text])
        forced = [f'#include "{name}"' for name in _INCLUDE_OPTION.findall(" ".join(options))]
        headers.follow("\n".join([*forced, text]), searched)
        # An option like -DN=WGS reads a define too, and a header that we cannot see may read any.
        in_sight = [text, *headers.texts.values(), *options]
        needed = readable(defines, in_sight) if headers.complete else set(defines)
        needed = needed.difference(*map(template_parameters, in_sight))
        lines = [line for name, line in by_name.items() if name in needed]
        if headers.texts:
            # Binaries are cached by this text alone, which must change when a header does.
            lines.append(f"#define TUNEFORK_HEADERS 0x{digest(*headers.texts.values())}")
        if "include" in text:
            options = [*options, *(f"-I{folder}" for folder in folders)]
        return Program("\n".join([*lines, "#line 1", text]), tuple(options))

    def _text_of(self, part: object) -> str:
        if isinstance(part, PathLike):
            if (path := Path(part)) not in self._texts:
                self._texts[path] = _read(path)
            return self._texts[path]
        if not isinstance(part, str) or not part.strip():
            raise InputError(f"source is text, a Path or a list of those, not {part!r}")
        if _FILE_NAME.fullmatch(part):
            raise InputError(f"source {part!r} looks like a file's name; give Path({part!r})")
        return part.removeprefix("\ufeff")

    def _option_folders(self) -> list[Path]:
        return [Path(option[2:]) for option in self.options if option.startswith("-I")]

    def _header(self, path: Path) -> str:
        text = _read(path)
        # The compiler reads headers itself, so an edit would mix two programs' times.
        if self._texts.setdefault(path, text) != text:
            raise TuningError(f"the header {path} was changed during the run")
        return text


class _Headers:
    """The files that one program includes, as far as they can be found without compiling it."""

    def __init__(self, read: Callable[[Path], str], macro_texts: list[str]) -> None:
        """For `#include MACRO`, any file that `macro_texts` or the includer quote is taken."""
        self.texts: dict[Path, str] = {}
        self.complete = True
        self._read, self._macro_texts = read, macro_texts

    def follow(self, text: str, folders: list[Path]) -> None:
        names = _INCLUDE.findall(text)
        if "" in names:
            names += _QUOTED_FILE.findall("\n".join([*self._macro_texts, text]))
        for name in names:
            paths = [path for folder in folders if (path := Path(folder, name)).is_file()]
            self.complete &= bool(paths)
            for path in map(Path.resolve, paths):
                if path not in self.texts:
                    self.texts[path] = self._read(path)
                    self.follow(self.texts[path], [path.parent, *folders])


def _read(path: Path) -> str:
    try:
        # Bytes that are not UTF-8 can only be in comments, where they do no harm.
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text
