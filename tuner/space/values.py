"""The values that a parameter may have: checking, reading and ordering them."""

import ast
import math
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.evaluators import MAX_TUPLE_ITEMS, item_count
from tunefork.tuner.expressions.expression import tree_of
from tunefork.tuner.expressions.formula import ParameterValue, Value, read_value

MAX_VALUES = 1_000_000

_PUNCTUATION = re.compile(r"""[][()\s'"]""")
_NUMPY_TYPES = np.generic, np.ndarray
_ITEM_TYPES = int, str, type(None)
_MAX_NESTING = 2
"""As in `ParameterValue`, since the schemas of stored files cannot be recursive."""


def parameter_value(given: object) -> ParameterValue:
    """`given` in Python's own types, with a tuple for a list or an array. Otherwise an error."""
    if type(given) is int:  # by far the most common, and a parameter may have a million
        return given
    value: ParameterValue = _plain(given, _MAX_NESTING)
    if isinstance(value, tuple) and item_count(value) > MAX_TUPLE_ITEMS:
        raise InputError(f"{value!r:.60} is not a valid value: it has over {MAX_TUPLE_ITEMS} items")
    return value


def _plain(given: object, nesting: int) -> Any:
    value = given.tolist() if isinstance(given, _NUMPY_TYPES) else given
    if math.isfinite(value) if isinstance(value, float) else isinstance(value, _ITEM_TYPES):
        return value
    if not isinstance(value, tuple | list):
        raise InputError(
            f"{value!r:.60} is not a valid value; "
            "use an int, a finite float, a bool, a string, None or a tuple of those"
        )
    if not nesting:
        raise InputError(f"{value!r:.60} is nested too deeply; tuples may be {_MAX_NESTING} deep")
    return tuple(_plain(item, nesting - 1) for item in value)


def read_tuple(text: str) -> ParameterValue:
    """The tuple that a literal such as `(16, 8)` or `[16, 8]` stands for, or else None."""
    if text.startswith(("(", "[")):
        with suppress(InputError, ValueError, TypeError):
            if isinstance(items := ast.literal_eval(tree_of(text)), tuple | list):
                return parameter_value(items)
    return None


def read_parameter_value(text: str, listed: Collection[ParameterValue] = ()) -> ParameterValue:
    """The value that typed text stands for, preferring one of the parameter's `listed` values.

    So `1` or `None` may be a string, and a listed tuple needs no brackets or quotes.
    """
    if text in listed:
        return text
    if (items := read_tuple(text)) is not None:
        return items
    value = None if text == "None" else read_value(text)
    if value in listed:
        return value
    typed = _PUNCTUATION.sub("", text).rstrip(",")
    tuples = (each for each in listed if isinstance(each, tuple))
    return next((t for t in tuples if _PUNCTUATION.sub("", str(t)).rstrip(",") == typed), value)


def is_plain(values: Iterable[object]) -> bool:
    """Whether there is neither None nor a tuple among the values."""
    return all(isinstance(value, Value) for value in values)


def holds_none(values: tuple[object, ...]) -> bool:
    """Whether None is among the values, or among the items of their tuples."""
    return None in values or any(holds_none(v) for v in values if isinstance(v, tuple))


def ordered(values: Iterable[ParameterValue]) -> tuple[ParameterValue, ...]:
    """None, then numbers in ascending order, then strings, then tuples by their items."""
    return tuple(sorted(values, key=_sort_key))


def _sort_key(value: ParameterValue) -> tuple[int, Any]:
    if isinstance(value, tuple):
        return 3, tuple(map(_sort_key, value))
    return (0, 0) if value is None else (1 + isinstance(value, str), value)


Component = tuple[tuple[ParameterValue, ...], NDArray[np.intp]]
"""The distinct values of one part of some tuples, in order, and which of them each tuple has."""


def components(values: Sequence[ParameterValue]) -> list[Component]:
    """The tuples' lengths, their first items, their second items and so on. Empty without tuples.

    A value that is no tuple counts as a first item. What a value lacks is None.
    """
    lengths = [len(value) if isinstance(value, tuple) else None for value in values]
    if lengths.count(None) == len(values):
        return []
    rows = [value if isinstance(value, tuple) else (value,) for value in values]
    items = (
        [row[position] if position < len(row) else None for row in rows]
        for position in range(max(map(len, rows)))
    )
    return [component_of(lengths), *map(component_of, items)]


def component_of(column: Sequence[ParameterValue]) -> Component:
    distinct = ordered(set(column))
    codes = {value: code for code, value in enumerate(distinct)}
    return distinct, np.array([codes[value] for value in column], dtype=np.intp)


def max_steps(values: Sequence[ParameterValue]) -> int:
    """The most steps between two values. Strings have no order, so each is one from any other."""
    last = next((value for value in reversed(values) if value is not None), None)
    return 1 if isinstance(last, str) else len(values) - 1


def steps_from(parts: Sequence[Component], code: int) -> NDArray[np.intp]:
    """For each tuple, its rank by distance from the one at `code`. Ties share a rank."""
    steps = [np.minimum(abs(codes - codes[code]), max_steps(values)) for values, codes in parts]
    return np.unique(np.sum(steps, axis=0), return_inverse=True)[1]
