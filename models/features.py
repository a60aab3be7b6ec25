"""Encodes configurations as feature vectors in [0, 1]."""

import math

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tunefork.tuner.expressions.formula import ParameterValue
from tunefork.tuner.search.protocols import Indices
from tunefork.tuner.space.grid import Codes
from tunefork.tuner.space.permutation import Permutation
from tunefork.tuner.space.space import Space
from tunefork.tuner.space.values import component_of, components

Matrix = NDArray[np.float64]

_MOST_CATEGORIES = 32


class Features:
    """Encodes a number by its rank, its logarithm and whether it is a power of two.

    Performance usually depends on these. Strings are one-hot encoded, and None beside numbers is a
    flag. A tuple is encoded by its items and their product, and a permutation by `encode_orders`.
    """

    def __init__(self, space: Space) -> None:
        self._codes_of = space.codes_of
        each = list(enumerate(space.parameters.values()))
        tables = ((at, encode_values(values)) for at, values in each if isinstance(values, tuple))
        self._tables = [(table.T.copy(), column) for column, table in tables if table.size]
        self._orders = {at: values for at, values in each if isinstance(values, Permutation)}
        self._count = sum(len(table) for table, _ in self._tables)

    def __call__(self, indices: Indices) -> Matrix:
        return np.ascontiguousarray(self.by_column(indices, np.float64))

    def by_column(self, indices: Indices, dtype: DTypeLike) -> Matrix:
        """The same matrix stored column by column, which is several times quicker to fill."""
        columns = np.zeros((max(1, self._count), len(indices)), dtype)
        unfilled = iter(columns)
        rows = self._codes_of(indices)
        for table, column in self._tables:
            codes = rows[:, column].astype(np.intp)
            for feature in table.astype(dtype):
                # Codes are in range, and the default mode would copy to check that.
                feature.take(codes, out=next(unfilled), mode="clip")
        orders = [encode_orders(values, rows[:, at]).T for at, values in self._orders.items()]
        return (np.vstack([columns, *orders], dtype=dtype) if orders else columns).T


def encode_orders(orders: Permutation, codes: Codes) -> Matrix:
    """For each item its position and whether it is last, and for each pair which comes first.

    The last loop of a nest is the innermost, which matters most. The many pairs are scaled down.
    """
    length = len(orders.items)
    positions = orders.arrangements(codes).argsort(axis=1)
    first, second = np.triu_indices(length, 1)
    precedes = (positions[:, first] < positions[:, second]) / math.sqrt(length)
    return np.hstack([positions / max(1, length - 1), positions == length - 1, precedes])


def encode_values(values: tuple[ParameterValue, ...]) -> Matrix:
    """A row of features for each value, with no constant or repeated column."""
    kept: list[Matrix] = []
    for column in _columns(values):
        if spread := np.ptp(column):
            scaled = (column - column.min()) / spread
            if not any(np.allclose(scaled, other) for other in kept):
                kept.append(scaled)
    return np.array(kept).reshape(len(kept), len(values)).T.copy()


def _columns(values: tuple[ParameterValue, ...]) -> list[Matrix]:
    if parts := components(values):
        parts.append(component_of(list(map(_product, values))))
        return [column[codes] for distinct, codes in parts for column in _columns(distinct)]
    if any(isinstance(value, str) for value in values):
        if 2 < len(values) <= _MOST_CATEGORIES:
            return list(np.eye(len(values)))
        return [np.arange(len(values), dtype=np.float64)]
    columns = _encode_numbers(np.array([v for v in values if v is not None], dtype=np.float64))
    if None not in values:
        return columns
    # None often selects a default, which may be any size, so it goes in the middle.
    at = values.index(None)
    flag = (np.arange(len(values)) == at).astype(np.float64)
    return [flag, *(np.insert(column, at, column.mean()) for column in columns if len(column))]


def _product(value: ParameterValue) -> float | None:
    """Such as the area of a tile. None unless all items are numbers."""
    items = value if isinstance(value, tuple) else (value,)
    numbers = [float(item) for item in items if isinstance(item, int | float)]
    product = math.prod(numbers)
    return product if len(numbers) == len(items) and math.isfinite(product) else None


def _encode_numbers(numbers: Matrix) -> list[Matrix]:
    rank = numbers.argsort().argsort().astype(np.float64)
    if len(numbers) <= 2:
        return [rank]
    logarithm = np.log2(numbers if numbers.min() > 0 else numbers - numbers.min() + 1)
    return [rank, logarithm, (np.frexp(numbers)[0] == 0.5).astype(np.float64)]
