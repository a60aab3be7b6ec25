"""Parses `--size`, which may be repeated and may hold ranges."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping

from tunefork.cli.name_value_pairs import parse_pairs
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Value

MAX_SIZES = 1000
_FLAGS = {"false": False, "true": True}
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_REAL = re.compile(r"-?[0-9]*\.[0-9]+")
_RANGE = re.compile(r"([0-9]{1,18})\s*\.\.\s*([0-9]{1,18})(?::([x+]?)([0-9]{1,18}))?")


def parse_sizes(options: Iterable[str]) -> list[dict[str, Value]]:
    """Each option gives every combination of its values. A size that recurs is listed once."""
    sizes: list[dict[str, Value]] = []
    for pairs in filter(None, (parse_pairs("--size", text) for text in options)):
        values = [itertools.islice(_values(text), MAX_SIZES + 1) for text in pairs.values()]
        for combination in itertools.product(*values):
            if (size := dict(zip(pairs, combination, strict=True))) not in sizes:
                sizes.append(size)
            if len(sizes) > MAX_SIZES:
                raise InputError(f"--size gives over {MAX_SIZES:,} sizes; use a longer step")
    return sizes


def as_integers(size: Mapping[str, Value]) -> dict[str, int]:
    """For a built-in kernel, whose sizes are integers, and whose transposes are true or false."""
    integers = {}
    for name, given in size.items():
        if not isinstance(value := _FLAGS.get(str(given).lower(), given), int):
            raise InputError(
                f"--size takes name=integer pairs, such as m=256,n=256; not {str(value)!r}"
            )
        integers[name] = value
    return integers


def _values(text: str) -> Iterator[Value]:
    if ".." in text:
        return _range(text)
    if _INTEGER.fullmatch(text):
        return iter([int(text)])
    return iter([float(text) if _REAL.fullmatch(text) else text])


def _range(text: str) -> Iterator[int]:
    """Both ends are included, even if the steps do not land on the last."""
    if match := _RANGE.fullmatch(text):
        value, last, step = int(match[1]), int(match[2]), int(match[4] or 2)
        multiplies = match[3] in (None, "x")
    if not match or value > last or step < 1 + multiplies or (multiplies and not value):
        raise InputError(
            f"a range of sizes goes upwards, as 64..4096 (doubling), 64..4096:x4 or 100..500:+100; "
            f"not {text!r}"
        )
    while value < last:
        yield value
        value = value * step if multiplies else value + step
    yield last
