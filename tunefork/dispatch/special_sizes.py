"""The numbers in a function's code, at which it may treat a size specially."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType

_MAX_CONSTANTS = 64
_WHOLE_NUMBER = re.compile(r"(?<![\w.])[0-9]{1,10}(?![\w.])")
_KERNEL_SOURCE = re.compile(r"[;\n]")


def constants_in(function: object) -> list[int]:
    """The whole numbers that it names, directly or through functions of its own module."""
    return list(dict.fromkeys(_numbers(function, {}, set())))[:_MAX_CONSTANTS]


def _numbers(value: object, module: dict[str, object], seen: set[int]) -> Iterator[int]:
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: list[object] = []
    match value:
        case int():
            yield int(value)
        case str() if not _KERNEL_SOURCE.search(value):
            yield from map(int, _WHOLE_NUMBER.findall(value))
        case tuple() | list() | dict() if len(value) <= _MAX_CONSTANTS:
            parts += value
        case set() | frozenset() if len(value) <= _MAX_CONSTANTS:
            parts += sorted(each for each in value if isinstance(each, int))
        case partial():
            parts += value.func, value.args, *value.keywords.values()
        case MethodType():
            parts.append(value.__func__)
        case FunctionType() if not module or value.__globals__ is module:
            module = value.__globals__
            parts += value.__code__, value.__defaults__, *(value.__closure__ or ())
        case CellType():
            with suppress(ValueError):  # a variable that has no value yet
                parts.append(value.cell_contents)
        case CodeType():
            parts += *value.co_consts, *map(module.get, value.co_names)
    for part in parts:
        yield from _numbers(part, module, seen)
