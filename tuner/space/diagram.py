"""A decision diagram, which counts and numbers the valid combinations of some parameters.

It has a layer for each parameter. An edge gives that parameter a value and leads to a node of the
next layer, so each valid combination is one path. Counting the paths below each edge numbers them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunefork.tuner.space import grid
from tunefork.tuner.space.constraint import Mask
from tunefork.tuner.space.grid import Codes
from tunefork.tuner.space.lookup import Lookup

Ranks = NDArray[Any]
"""Numbers of paths: int64 where they fit, and otherwise Python integers."""
EdgeCosts = Callable[[int, Codes], NDArray[np.float64]]
"""The cost of each of some codes in a column."""


@dataclass(frozen=True)
class Edges:
    """The edges of one layer, sorted by their source node and then by their code."""

    column: int
    radix: int
    sources: Codes
    codes: Codes
    targets: Codes


class _Layer:
    """The `edges` that lead to a complete path, given the number of paths from each target."""

    def __init__(self, edges: Edges, paths_below: Ranks, nodes: int) -> None:
        live = (paths_below > 0)[edges.targets]
        self.column, self.radix = edges.column, edges.radix
        self.codes, self.targets = edges.codes[live], edges.targets[live]
        sources = edges.sources[live].astype(np.int64)
        self.keys = sources * self.radix + self.codes
        self.first_edge = sources.searchsorted(np.arange(nodes + 1))
        uses = np.bincount(self.targets, minlength=len(paths_below))
        total = int(uses.astype(object) @ paths_below.astype(object))
        self.paths_before = np.zeros(len(self.keys) + 1, dtype=grid.integer_dtype(total))
        self.paths_before[1:] = paths_below.astype(self.paths_before.dtype)[self.targets].cumsum()
        self.paths_before_node = self.paths_before[self.first_edge]


class Diagram:
    def __init__(self, layers: Sequence[Edges]) -> None:
        self._layers: list[_Layer] = []
        paths: Ranks = np.ones(int(layers[-1].targets.max()) + 1, dtype=np.int64)
        for depth, edges in reversed(list(enumerate(layers))):
            nodes = int(layers[depth - 1].targets.max()) + 1 if depth else 1
            self._layers.insert(0, layer := _Layer(edges, paths, nodes))
            paths = np.diff(layer.paths_before_node)
        self.count = int(paths[0])

    def decode(self, ranks: Ranks, rows: Codes) -> None:
        """Write the combination of each rank into its columns of `rows`."""
        nodes = np.zeros(len(ranks), dtype=np.intp)
        for layer in self._layers:
            ranks = ranks.astype(layer.paths_before.dtype) + layer.paths_before_node[nodes]
            edges = layer.paths_before.searchsorted(ranks, side="right") - 1
            rows[:, layer.column], nodes = layer.codes[edges], layer.targets[edges]
            ranks = ranks - layer.paths_before[edges]

    def encode(self, rows: Codes) -> tuple[Ranks, Mask]:
        """The rank of each row's combination, and whether it has one."""
        ranks = np.zeros(len(rows), dtype=grid.integer_dtype(self.count))
        nodes, valid = np.zeros(len(rows), dtype=np.int64), np.ones(len(rows), dtype=bool)
        for layer in self._layers:
            keys = nodes * layer.radix + rows[:, layer.column]
            edges = np.minimum(layer.keys.searchsorted(keys), len(layer.keys) - 1)
            valid &= layer.keys[edges] == keys
            ranks += (layer.paths_before[edges] - layer.paths_before_node[nodes]) * valid
            nodes = layer.targets[edges].astype(np.int64)
        return ranks, valid

    def repair(self, row: Codes, costs: EdgeCosts) -> None:
        """Write the combination with the least total cost into `row`."""
        totals: list[NDArray[np.float64]] = []
        least_below = np.zeros(int(self._layers[-1].targets.max()) + 1)
        for layer in reversed(self._layers):
            each_code = costs(layer.column, np.arange(layer.radix))
            totals.insert(0, each_code[layer.codes] + least_below[layer.targets])
            least_below = np.minimum.reduceat(np.append(totals[0], np.inf), layer.first_edge[:-1])
        node = 0
        for layer, total in zip(self._layers, totals, strict=True):
            first, end = layer.first_edge[node : node + 2]
            edge = first + total[first:end].argmin()
            row[layer.column], node = layer.codes[edge], layer.targets[edge]


@dataclass(frozen=True)
class FreeParameter:
    """In place of the diagram of a parameter with no constraint: a rank is a code."""

    column: int
    count: int

    def decode(self, ranks: Ranks, rows: Codes) -> None:
        rows[:, self.column] = ranks

    def encode(self, rows: Codes) -> tuple[Ranks, Mask]:
        return rows[:, self.column], np.ones(len(rows), dtype=bool)

    def repair(self, row: Codes, costs: EdgeCosts) -> None:
        """Every code is valid."""


class Table:
    """In place of a diagram: the valid combinations of some `columns`, as rows of codes."""

    def __init__(self, columns: list[int], codes: Codes, radices: list[int]) -> None:
        self._columns, self._codes, self._radices = columns, codes, radices
        self._lookup = Lookup(codes, radices)
        self.count = len(codes)

    def decode(self, ranks: Ranks, rows: Codes) -> None:
        rows[:, self._columns] = self._codes[ranks.astype(np.intp)]

    def encode(self, rows: Codes) -> tuple[Ranks, Mask]:
        ranks = self._lookup.find(rows[:, self._columns])
        return ranks, ranks >= 0

    def repair(self, row: Codes, costs: EdgeCosts) -> None:
        each = zip(self._columns, self._radices, self._codes.T, strict=True)
        totals = sum(costs(column, np.arange(radix))[codes] for column, radix, codes in each)
        row[self._columns] = self._codes[np.argmin(totals)]


Factor = Diagram | FreeParameter | Table
