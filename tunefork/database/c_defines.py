"""A build as a C header or as compiler flags."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import ParameterValue
from tunefork.tuner.problem.source import define_line

# An open comment or a trigraph backslash would extend into the following lines.
_CONTINUES_LINE = re.compile(r"/\*(?!.*\*/)|\?\?/\s*$")
_MACRO_OPTION = re.compile(r"(-[DU])(.*)|(--(?:un)?define-macro)=?(.*)", re.DOTALL)
_MACRO = re.compile(r"(\w+)(\([\w\s,.]*\))?(?:=(.*))?", re.DOTALL)


def as_header(
    defines: Mapping[str, ParameterValue], remarks: str, options: Sequence[str] = ()
) -> str:
    """The defines, after those that the options make. Other options can only be a comment."""
    directives, others = split_macros(options)
    if others:
        remarks += f"\nCompile with: {shlex.join(others)}"
    comments = [f"// {_as_remark(remark)}" for remark in remarks.splitlines()]
    return "\n".join(
        [*comments, *directives, *filter(None, map(_define, defines, defines.values()))]
    )


def as_flags(defines: Mapping[str, ParameterValue], options: Sequence[str] = ()) -> str:
    """The options and a -D flag for each define, quoted for a POSIX shell."""
    parts = (line.split(" ", 2) for line in map(_define, defines, defines.values()) if line)
    return shlex.join([*options, *(f"-D{name}={text}" for _, name, text in parts)])


def split_macros(options: Sequence[str]) -> tuple[list[str], list[str]]:
    """The preprocessor lines that do what the -D and -U options do, and the other options."""
    directives, others, words = [], [], iter(options)
    for word in words:
        if not (option := _MACRO_OPTION.fullmatch(word)):
            others.append(word)
        elif not (macro := _MACRO.fullmatch(option[2] or option[4] or next(words, ""))):
            raise InputError(f"the option {word!r} names no macro")
        elif word.startswith(("-U", "--un")):
            directives.append(f"#undef {macro[1]}")
        else:
            line = _define(macro[1], "1" if macro[3] is None else macro[3])
            directives.append(line.replace(f" {macro[1]} ", f" {macro[1]}{macro[2] or ''} ", 1))
    return directives, others


def _as_remark(line: str) -> str:
    """Quoted if it has odd characters, or would extend a `//` comment into the next line."""
    is_plain = line.isascii() and line.isprintable() and not line.rstrip().endswith(("\\", "??/"))
    return line if is_plain else json.dumps(line)


def _define(name: str, value: ParameterValue) -> str:
    if _CONTINUES_LINE.search(line := define_line(name, value)):
        raise InputError(f"{name}={value!r} would run on into the next line of a C source")
    return line
