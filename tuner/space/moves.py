"""Distances between configurations, and the rows of codes near one, valid or not."""

from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from tunefork.tuner.space.grid import Codes, Parameters
from tunefork.tuner.space.permutation import Permutation
from tunefork.tuner.space.values import components, max_steps, steps_from

MAX_ALTERNATIVES = 256
"""Of a parameter with more values, the closest are tried, and then ever fewer."""
MAX_ROWS = 20_000
"""If changing several parameters gives more rows, a sample is taken."""

_SAMPLED_ROWS = 4096
_CLOSE = 16
_OFFSETS = np.append(np.arange(1, _CLOSE), _CLOSE * 2 ** np.arange(0, 16, 0.5)).astype(int)


class Moves:
    """A step moves one parameter to an adjacent value, or to any other if its values are strings.

    For tuples it moves to those with the closest items, and in a permutation it swaps two items.
    """

    def __init__(self, parameters: Parameters) -> None:
        self._values = list(parameters.values())
        each = dict(enumerate(self._values))
        self._orders = {at: own for at, own in each.items() if isinstance(own, Permutation)}
        plain = {at: own for at, own in each.items() if at not in self._orders}
        self._max_steps = np.array([max_steps(plain[at]) if at in plain else 0 for at in each])
        self._components = {at: parts for at, own in plain.items() if (parts := components(own))}

    def steps_in(self, column: int, code: int, codes: Codes) -> NDArray[np.intp]:
        """How far each of `codes` is from `code`."""
        if orders := self._orders.get(column):
            moved = (orders.arrangements(codes) != orders.arrangements(code)).sum(axis=1)
            return np.asarray(np.maximum(moved - 1, 0))
        if parts := self._components.get(column):
            return steps_from(parts, code)[codes]
        return np.asarray(np.minimum(abs(codes - code), self._max_steps[column]))

    def distances(self, row: Codes, rows: Codes) -> NDArray[np.intp]:
        """The steps from `row` to each of `rows`."""
        steps = np.minimum(abs(rows - row), self._max_steps)
        for column in *self._orders, *self._components:
            steps[:, column] = self.steps_in(column, row[column], rows[:, column])
        return np.asarray(steps.sum(axis=1))

    def capped(self, differences: Codes) -> Codes:
        """Differences of codes to rows from `around`, for weighting close ones more.

        A swap is one step. Distant values are already few, so they do not count as more distant.
        """
        for column, values in enumerate(self._values):
            if column in self._orders or len(values) > MAX_ALTERNATIVES:
                most = 1 if column in self._orders else _CLOSE
                differences[:, column] = np.minimum(differences[:, column], most)
        return differences

    def around(self, row: Codes, most_changes: int = 1) -> Codes:
        """The rows that differ from `row` in up to that many parameters."""
        options = [self._alternatives(column, code) for column, code in enumerate(row.tolist())]
        counts = list(map(len, options))
        columns = np.repeat(np.arange(len(row)), counts)
        codes = np.concatenate([np.empty(0, dtype=np.int64), *options])
        rows = np.tile(row.astype(np.int64), (len(codes), 1))
        rows[np.arange(len(codes)), columns] = codes
        varied = [column for column, count in enumerate(counts) if count]
        blocks = [rows if most_changes > 0 else rows[:0]]
        for changes in range(2, min(most_changes, len(varied)) + 1):
            if _count_choices(counts, changes) > MAX_ROWS:
                blocks.append(_sample_changes(row, options, varied, changes))
                continue
            for chosen in combinations(varied, changes):
                values = list(product(*(options[column].tolist() for column in chosen)))
                blocks.append(np.tile(row.astype(np.int64), (len(values), 1)))
                blocks[-1][:, chosen] = values
        return np.concatenate(blocks)

    def _alternatives(self, column: int, code: int) -> Codes:
        if orders := self._orders.get(column):
            return orders.swaps(code)
        count = len(self._values[column])
        every = count <= MAX_ALTERNATIVES
        codes = np.arange(count) if every else code + np.append(-_OFFSETS, _OFFSETS)
        return np.asarray(codes[(codes != code) & (codes >= 0) & (codes < count)])


def _count_choices(counts: list[int], changes: int) -> int:
    """The ways to choose that many of the parameters, and one alternative for each."""
    ways = [1] + [0] * changes
    for count in counts:
        ways = [1, *(ways[k] + ways[k - 1] * count for k in range(1, changes + 1))]
    return ways[-1]


def _sample_changes(row: Codes, options: list[Codes], varied: list[int], changes: int) -> Codes:
    rng = np.random.default_rng(row.tolist())  # so that a row always has the same neighbours
    changed = rng.permuted(np.tile(np.arange(len(varied)) < changes, (_SAMPLED_ROWS, 1)), axis=1)
    rows = np.tile(row.astype(np.int64), (_SAMPLED_ROWS, 1))
    for column, chosen in zip(varied, changed.T, strict=True):
        rows[chosen, column] = rng.choice(options[column], chosen.sum())
    return rows
