"""The full product of some parameters' values, addressed by codes and never held in memory.

A code is a value's position in its parameter's list. A row of codes is a configuration, and its
key is that row read as one mixed-radix number.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.arithmetic import objects
from tunefork.tuner.expressions.expression import Column
from tunefork.tuner.expressions.formula import Formula, ParameterValue
from tunefork.tuner.expressions.work_limit import count_work
from tunefork.tuner.space.permutation import Permutation
from tunefork.tuner.space.values import MAX_VALUES, ordered, parameter_value

Codes = NDArray[np.signedinteger[Any]]
Values = tuple[ParameterValue, ...] | Permutation
"""The values of one parameter. A long `Permutation` cannot be iterated."""
Parameters = Mapping[str, Values]
Positions = Mapping[object, int] | Permutation
"""Its `get` gives a value's code."""

CHUNK = 1 << 16
"""The number of rows processed at a time, chosen to fit the processor's cache."""
_MOST_SHOWN = 100


def clean_parameters(
    parameters: Mapping[str, Iterable[Any]],
) -> dict[str, Values]:
    """The user's parameters as tuples of plain values, or an error that names the cause."""
    if not isinstance(parameters, Mapping):
        raise InputError("parameters must map each name to a list of values, as in {'WGS': [64]}")
    return {name: _clean_values(name, values) for name, values in parameters.items()}


def _clean_values(name: str, values: Iterable[Any]) -> Values:
    if not isinstance(name, str) or not name:
        raise InputError(f"a parameter's name must be a string, not {name!r}")
    if isinstance(values, Permutation):
        return values
    if isinstance(values, range) and values and not values[MAX_VALUES:]:
        return tuple(values)  # a long one would take a noticeable time to check
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"parameter {name} needs a list of values, such as [{values!r}]")
    cleaned: dict[ParameterValue, None] = {}
    for given in values:
        try:
            value = parameter_value(given)
        except InputError as error:
            raise InputError(f"parameter {name}: {error}") from None
        if value in cleaned:
            raise InputError(f"parameter {name} lists the value {value!r} twice")
        if len(cleaned) == MAX_VALUES:
            raise InputError(f"parameter {name} has over {MAX_VALUES:,} values; use coarser steps")
        cleaned[value] = None
    if not cleaned:
        raise InputError(f"the space is empty: parameter {name} has no values")
    # A set's order changes from run to run, and a seed must always mean the same search.
    return ordered(cleaned) if isinstance(values, set | frozenset) else tuple(cleaned)


def code_dtype(parameters: Parameters) -> type[np.signedinteger[Any]]:
    # Signed, so that a searcher's `code - 1` does not wrap around.
    longest = max(map(len, parameters.values()), default=0)
    return next((t for t in (np.int16, np.int32) if longest < np.iinfo(t).max), np.int64)


def integer_dtype(limit: int) -> Any:
    """For integers up to `limit`. Past 63 bits they are Python's own, which never overflow."""
    return np.int64 if limit < 2**63 else object


def values_at(values: Values, codes: Codes) -> Column:
    if isinstance(values, Permutation):
        return values.values_at(codes)
    if len(codes) < len(values):
        return objects([values[code] for code in codes.tolist()])
    return objects(values)[codes]


def positions_of(values: Values) -> Positions:
    if isinstance(values, Permutation):
        return values
    return {value: code for code, value in enumerate(values)}


def examples(values: Values) -> tuple[ParameterValue, ...]:
    """The values to look at for their types: all, but only one order of a permutation."""
    return (values.items,) if isinstance(values, Permutation) else values


def are_integers(values: Values) -> bool:
    """Whether all are integers that fit NumPy's."""
    return all(isinstance(value, int) and abs(value) < 2**63 for value in examples(values))


def not_among(name: str, value: object, values: Values) -> str:
    """The message for a value that a parameter does not have."""
    if isinstance(values, Permutation):
        return f"{name}={value!r} is not an order of {list(values.items)}"
    more = f" and {len(values) - _MOST_SHOWN:,} more" * (len(values) > _MOST_SHOWN)
    return f"{name}={value!r} is not one of {list(values[:_MOST_SHOWN])}{more}"


def strides_of(radices: list[int]) -> NDArray[Any]:
    """Each code's multiplier in a key. Past 63 bits, keys are Python integers."""
    dtype = integer_dtype(math.prod(radices))
    return np.array([math.prod(radices[i + 1 :]) for i in range(len(radices))], dtype=dtype)


def chunks(rows: int) -> Iterator[slice]:
    for start in range(0, rows, CHUNK):
        count_work()
        yield slice(start, min(start + CHUNK, rows))


def keys_of(columns: Iterable[Codes], strides: NDArray[Any], rows: int) -> NDArray[Any]:
    keys = np.zeros(rows, dtype=strides.dtype)
    weighted = list(zip(columns, strides, strict=True))
    for chunk in chunks(rows):
        for column, stride in weighted:
            keys[chunk] += column[chunk].astype(strides.dtype) * stride
    return keys


def codes_of(keys: NDArray[Any], radices: list[int], dtype: DTypeLike) -> Codes:
    """The rows that these keys encode, stored column by column."""
    codes = np.empty((len(keys), len(radices)), dtype=dtype, order="F")
    for chunk in chunks(len(keys)):
        rest = keys[chunk]
        for position, radix in reversed(list(enumerate(radices))):
            # NumPy divides by a constant far quicker than it takes a remainder.
            quotient = rest // radix
            codes[chunk, position] = rest - quotient * radix
            rest = quotient
    return codes


def evaluate(
    formula: Formula, parameters: Parameters, columns: Mapping[str, Codes], rows: int
) -> tuple[Column, NDArray[np.intp]]:
    """`formula` on each distinct combination of its parameters, and each row's combination.

    A formula names few parameters, so millions of rows need only a few hundred evaluations.
    """
    radices = [len(parameters[name]) for name in formula.names]
    strides = strides_of(radices)
    keys = keys_of((columns[name] for name in formula.names), strides, rows)
    if math.prod(radices) <= 4 * rows:
        present = np.zeros(math.prod(radices), dtype=bool)
        present[keys] = True
        distinct, combination = np.flatnonzero(present), (np.cumsum(present) - 1)[keys]
    else:
        distinct, combination = np.unique(keys, return_inverse=True)
    values = {
        name: values_at(parameters[name], (distinct // stride % radix).astype(np.intp))
        for name, stride, radix in zip(formula.names, strides, radices, strict=True)
    }
    return formula.over(values, len(distinct)), combination
