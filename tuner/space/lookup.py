"""Finding rows of codes, and the rows near them, without scanning a large space."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunefork.tuner.space import grid
from tunefork.tuner.space.grid import Codes

Indices = NDArray[np.intp]
Steps = list[NDArray[np.intp]]
"""For each parameter, how far each of its values is from some origin."""

# Up to this size, one pass over all rows is quicker than a walk down the keys.
_SCAN_ROWS = 20_000
# The most prefixes that the search for the closest rows tries for one parameter.
_MAX_PREFIXES = 1 << 15


class Lookup:
    """The rows' keys in sorted order, which makes them a trie: a prefix is a range of keys."""

    def __init__(self, codes: Codes, radices: list[int]) -> None:
        self._codes = codes
        self._radices = np.array(radices, dtype=np.intp)
        self._radix_list = radices
        self._strides = grid.strides_of(radices)
        keys = grid.keys_of(codes.T, self._strides, len(codes))
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]

    def has_repeats(self) -> bool:
        return bool((self._keys[1:] == self._keys[:-1]).any())

    def find(self, rows: Codes) -> Indices:
        in_range = ((rows >= 0) & (rows < self._radices)).all(axis=1)
        keys = rows.astype(self._strides.dtype) @ self._strides
        places = self._places(keys)
        return np.where(in_range & (self._keys[places] == keys), self._order[places], -1)

    def find_one(self, row: list[int]) -> int:
        """`find` for a single row, where NumPy's overhead would be most of the cost."""
        key = 0
        for code, radix in zip(row, self._radix_list, strict=True):
            if not 0 <= code < radix:
                return -1
            key = key * radix + code
        place = self._keys.searchsorted(key)
        return (
            int(self._order[place]) if place < len(self._keys) and self._keys[place] == key else -1
        )

    def one_change_from(self, row: Codes) -> Indices:
        parameter, code, stride = self._every_value
        change = code - row[parameter]
        keys = (row.astype(self._strides.dtype) @ self._strides + change * stride)[change != 0]
        places = self._places(keys)
        return np.sort(self._order[places[self._keys[places] == keys]])

    def within(self, steps: Steps, radius: int) -> Indices:
        """The rows whose steps add up to at most `radius`."""
        if len(self._codes) <= _SCAN_ROWS:
            return np.flatnonzero(self._scan(steps) <= radius)
        return np.sort(self._walk(steps, radius, math.inf)[0])

    def closest(self, steps: Steps) -> Indices:
        """The rows whose steps add up to the least.

        Far from all rows of a large space, proving that would take a scan. There only the closest
        prefixes are followed, and a closer row may be missed.
        """
        if len(self._codes) <= _SCAN_ROWS:
            distances = self._scan(steps)
            return np.flatnonzero(distances == distances.min())
        radius = 1
        while True:
            rows, distances, complete = self._walk(steps, radius, _MAX_PREFIXES)
            if len(rows):
                return np.sort(rows[distances == distances.min()])
            radius = radius + 1 + radius // 2 if complete else sum(int(s.max()) for s in steps)

    @cached_property
    def _every_value(self) -> tuple[Indices, Indices, NDArray[Any]]:
        """The parameter, the code and the stride of each value of each parameter."""
        parameter = np.repeat(np.arange(len(self._radices)), self._radices)
        code = np.arange(len(parameter)) - (np.cumsum(self._radices) - self._radices)[parameter]
        return parameter, code, self._strides[parameter]

    def _places(self, keys: NDArray[Any]) -> Indices:
        return np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)

    def _scan(self, steps: Steps) -> Indices:
        distances = np.zeros(len(self._codes), dtype=np.intp)
        for step, column in zip(steps, self._codes.T, strict=True):
            if len(step) > 1:
                distances += step.take(column)
        return distances

    def _walk(
        self, steps: Steps, radius: int, max_prefixes: float
    ) -> tuple[Indices, Indices, bool]:
        """Extend prefixes a parameter at a time, keeping those within `radius` that begin a row.

        Returns the rows, their distances, and whether `max_prefixes` was not exceeded.
        """
        prefixes = np.zeros(1, dtype=self._strides.dtype)
        distances = np.zeros(1, dtype=np.intp)
        complete = True
        for step, stride in zip(steps, self._strides, strict=True):
            nearest_first = step.argsort(kind="stable")
            in_reach = step[nearest_first].searchsorted(radius - distances, side="right")
            if in_reach.sum() > max_prefixes:
                ranking = distances.argsort(kind="stable")
                in_reach[ranking[1:][in_reach[ranking].cumsum()[1:] > max_prefixes]] = 0
                complete = False
            parent = np.repeat(np.arange(len(prefixes)), in_reach)
            code = nearest_first[np.arange(len(parent)) - (in_reach.cumsum() - in_reach)[parent]]
            prefixes = prefixes[parent] + code.astype(prefixes.dtype) * stride
            following = self._keys[self._places(prefixes)]
            exists = (following >= prefixes) & (following < prefixes + stride)
            prefixes, distances = prefixes[exists], (distances[parent] + step[code])[exists]
        return self._order[self._places(prefixes)], distances, complete
