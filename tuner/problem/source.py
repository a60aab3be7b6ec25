"""Assembling the source text, defines and options that the compiler gets."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.expression import Expression
from tunefork.tuner.expressions.formula import Dependent, Formula, ParameterValue, Value
from tunefork.tuner.problem.headers import Headers, edited_error, read_source
from tunefork.tuner.problem.macros import macro_text, template_conflicts, used_defines
from tunefork.tuner.runtimes.plan import Program
from tunefork.tuner.space.grid import Parameters, examples
from tunefork.tuner.space.values import is_plain

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_PYTHON_KEYWORD = re.compile(r"\b(if|in|is)\b")
_FOLDER_OPTION = re.compile(r"(?:-I|--include-path|-isystem)=?(.*)")
_PATH_OPTIONS = "-I", "--include-path", "-isystem", "-include", "--pre-include", "-L"
_FILE_NAME = re.compile(r"(?!#|//|/\*)[^\n;{}=*]*\w\.[A-Za-z+]{1,8}")


Define = Dependent | ParameterValue
Options = Sequence[str] | str | Callable[..., Sequence[str] | str | None]


def define_line(name: str, value: object) -> str:
    """The `#define` line. It is empty for None, which leaves the macro undefined."""
    if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
        raise InputError(f"{name!r} cannot be the name of a #define")
    if value is None:
        return ""
    value = value.item() if isinstance(value, np.generic) else value
    if not _has_text(value):
        raise InputError(
            f"{name} is {value!r}, but a #define is an int, float, bool or string, a tuple of "
            "those, or None"
        )
    text = macro_text(value)
    if "\n" in text or "\r" in text or text.rstrip().endswith("\\"):
        raise InputError(f"{name}={value!r} has a line break or a trailing backslash")
    return f"#define {name} {text}"


def _has_text(value: object) -> bool:
    if isinstance(value, Value):
        return True
    if isinstance(value, tuple | list):
        return all(map(_has_text, value))
    return isinstance(value, np.number)


def define_formulas(
    defines: Mapping[str, Define], parameters: Parameters, earlier: Mapping[str, Formula]
) -> dict[str, Formula]:
    """`earlier` and `defines` together. Each define may use those before it.

    A parameter's name with None is left out, so that other formulas still get the parameter.
    """
    formulas = dict(earlier)
    hidden = hidden_parameters(defines, parameters)
    for name, definition in defines.items():
        if name in hidden:
            continue
        if isinstance(definition, str) and _is_token(definition, parameters, formulas):
            define_line(name, definition)
            definition = repr(definition)
        elif not callable(definition):
            define_line(name, definition)
        formulas[name] = Formula(definition, parameters, f"define {name} =", formulas)
    return formulas


def hidden_parameters(defines: Mapping[str, Define], parameters: Collection[str]) -> set[str]:
    """The parameters that a define of None keeps out of the source."""
    return {name for name in parameters if name in defines and defines[name] is None}


def _is_token(text: str, parameters: Parameters, formulas: Mapping[str, Formula]) -> bool:
    """Whether a define is meant for the compiler as it stands, like `float` or `1.0f`."""
    try:
        expression = Expression(text)
    except InputError:
        return True
    known = [name for name in expression.names if name in parameters or name in formulas]
    if expression.is_plain or _PYTHON_KEYWORD.search(text):
        return bool(expression.names) and not known
    # `table[WGS]` and `MODE == None` are valid C too, so the values decide.
    return not any(_may_be_none_or_tuple(name, parameters, formulas) for name in known)


def _may_be_none_or_tuple(
    name: str, parameters: Parameters, formulas: Mapping[str, Formula]
) -> bool:
    if name not in formulas:
        return not is_plain(examples(parameters[name]))
    definition, names = formulas[name].definition, formulas[name].names
    if isinstance(definition, str):
        plain = all(is_plain(examples(parameters[each])) for each in names)
        return not (plain and Expression(definition).is_plain)
    return not isinstance(definition, Value | np.generic)


def split_options(options: Sequence[str] | str) -> list[str]:
    """Options one by one, followed by those in the environment. Each folder is `-Ifolder`."""
    if not isinstance(options, Iterable | None) or isinstance(options, Mapping):
        raise InputError(f"compiler options are a string or a list of strings, not {options!r}")
    texts = [options] if isinstance(options, str) else list(options or ())
    if not all(isinstance(text, str | PathLike) for text in texts):
        raise InputError(
            f"each compiler option is a string, unlike in {texts}; to follow the configuration, "
            "make options one function that returns them all"
        )
    texts.append(os.environ.get("TUNEFORK_BUILD_OPTIONS", ""))
    try:
        before = ["", *texts]
        words = iter([w for pair in zip(before, texts, strict=False) for w in _words_of(*pair)])
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"cannot read the compiler options {texts}: {error}") from None
    return [
        "-I" + (folder[1] or next(words, "")) if (folder := _FOLDER_OPTION.fullmatch(w)) else w
        for w in words
    ]


def _words_of(previous: object, text: str | PathLike[str]) -> list[str]:
    """One item of the options as a shell would split it, unless it is a path with spaces."""
    if isinstance(text, PathLike):
        return [os.fspath(text)]
    joined = _FOLDER_OPTION.fullmatch(text)
    if joined and " " in joined[1].strip() and os.path.isdir(joined[1].strip()):  # noqa: PTH112
        return [f"-I{joined[1].strip()}"]
    if previous in _PATH_OPTIONS and os.path.exists(text):  # noqa: PTH110 (Path raises if too long)
        return [text]
    return shlex.split(text)


class ProgramBuilder:
    """Assembles programs. Each source file is read once, so an edit mid-run changes nothing."""

    def __init__(self, folders: Iterable[str | PathLike[str]], *, templates: bool) -> None:
        """`templates` says whether the language has them."""
        self._templates = templates
        if isinstance(folders, str | PathLike):
            folders = [folders]
        self._folders = [Path(folder).absolute() for folder in folders or ()]
        self._texts: dict[Path, str] = {}
        # Searching a library's hundreds of headers takes as long as compiling them.
        self._headers_of = lru_cache(maxsize=32)(partial(Headers, partial(_header, self._texts)))
        for folder in self._folders:
            if not folder.is_dir():
                raise InputError(f"there is no include folder {folder}")

    def assemble(
        self, source: Any, defines: Mapping[str, object], options: Sequence[str]
    ) -> Program:
        """`options` are as `split_options` gives them."""
        parts = source if isinstance(source, list | tuple) else [source]
        text = "\n".join(map(self._text_of, parts))
        folders = [Path(part).absolute().parent for part in parts if isinstance(part, PathLike)]
        folders = list(dict.fromkeys([*folders, *self._folders]))
        defines = {name: value for name, value in defines.items() if value is not None}
        by_name = {name: define_line(name, value) for name, value in defines.items()}
        searched = *folders, *(Path(o[2:]) for o in options if o.startswith("-I")), Path.cwd()
        naming_files = [line for line in by_name.values() if '"' in line or "<" in line]
        headers = self._headers_of(text, searched, (*options, *naming_files))
        # An option like -DN=WGS reads a define too, and a header that we cannot see may read any.
        visible = [text, headers.text, *options]
        needed = used_defines(defines, visible) if headers.complete else set(defines)
        if self._templates:
            needed -= template_conflicts(needed, visible)
        lines = [line for name, line in by_name.items() if name in needed]
        if headers.digests:
            # Binaries are cached by this text alone, which must change when a header does.
            lines.append(f"#define TUNEFORK_HEADERS 0x{headers.digest}")
        if headers.digests or "include" in text:
            options = [*options, *(f"-I{folder}" for folder in folders)]
        return Program(
            "\n".join([*lines, "#line 1", text]), tuple(options), headers=headers.digests
        )

    def _text_of(self, part: object) -> str:
        if isinstance(part, PathLike):
            if (path := Path(part)) not in self._texts:
                self._texts[path] = read_source(path)
            return self._texts[path]
        if not isinstance(part, str) or not part.strip():
            raise InputError(f"source is text, a Path or a list of those, not {part!r}")
        if _FILE_NAME.fullmatch(part.strip()) or os.path.isfile(part):  # noqa: PTH113
            raise InputError(f"source {part!r} looks like a file's name; give Path({part!r})")
        return part.removeprefix("\ufeff")


def _header(earlier_texts: dict[Path, str], path: Path) -> str:
    text = read_source(path)
    if earlier_texts.setdefault(path, text) != text:  # which would mix two programs' times
        raise edited_error(path)
    return text
