"""Parses options whose value is a list of `name=value` pairs."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.space.grid import examples
from tunefork.tuner.space.permutation import Permutation
from tunefork.tuner.space.space import Space
from tunefork.tuner.space.values import read_parameter_value

if TYPE_CHECKING:
    from tunefork.database.enumerated_space import EnumeratedSpace

# A value may hold spaces and commas, unless what follows them looks like another pair.
_SEPARATOR = re.compile(r"[,;\s]+(?=\w+\s*=(?!=))")


def parse_config(option: str, text: str, spaces: Collection[Space | EnumeratedSpace]) -> Config:
    """Parse a configuration. `1` or `true` stays a string if a space has that string as a value."""
    config: Config = {}
    for name, value in parse_pairs(option, text).items():
        each = [space.parameters.get(name, ()) for space in spaces]
        orders = [own.read(value) for own in each if isinstance(own, Permutation)]
        listed = [listed for own in each for listed in examples(own)]
        config[name] = next(filter(None, orders), None) or read_parameter_value(value, listed)
    return config


def parse_pairs(option: str, text: str) -> dict[str, str]:
    pairs = {}
    for pair in filter(None, _SEPARATOR.split(text.strip(",; \t\r\n"))):
        if not (match := re.fullmatch(r"(\w+)\s*=\s*(.+)", pair)):
            raise InputError(f"give {option} as name=value pairs, not as {pair!r}")
        if match[1] in pairs:
            raise InputError(f"{match[1]} is given twice in {option}")
        pairs[match[1]] = match[2]
    return pairs
