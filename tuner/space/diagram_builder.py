"""Builds the decision diagrams of a space, within a fixed amount of work.

Parameters are bound one at a time. Combinations so far that every open constraint treats alike
share a node: under `a + b + c <= 9`, all pairs `a, b` with the same sum do. One of them stands for
the node when constraints are evaluated. Where there would be too many nodes, the constraint that
causes most of them is deferred: it is left to be checked for each configuration.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Formula
from tunefork.tuner.expressions.partial_evaluation import known_parts
from tunefork.tuner.space import grid
from tunefork.tuner.space.constraint import Constraint, Mask, connected
from tunefork.tuner.space.diagram import Diagram, Edges, Factor, FreeParameter
from tunefork.tuner.space.grid import Codes, Parameters
from tunefork.tuner.space.values import MAX_VALUES

MAX_EDGES = 4_000_000
"""In all. One layer may try a third of those that are left."""
MIN_LAYER_EDGES = 20_000
_REJECTED_PER_EDGE = 8
"""So many edges that a constraint rejects take the time of one that is kept."""
MAX_OPAQUE_COMBINATIONS = 1 << 20
"""A callable with more combinations is deferred at once, since none of them can be merged."""

Labels = NDArray[np.int64]
"""A number for each row, from 0. Rows with the same number are alike."""


@dataclass(frozen=True)
class Group:
    """Parameters that constraints connect.

    Its `factors` number the combinations that satisfy all of those but the `deferred`.
    """

    names: list[str]
    constraints: list[Constraint]
    factors: list[Factor]
    deferred: list[Constraint]


class DiagramBuilder:
    """The groups that one builder builds share its limit on work."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._edges_left = MAX_EDGES

    def groups(self, constraints: list[Constraint]) -> list[Group]:
        for constant in (c for c in constraints if not c.names):
            if not constant.filter({}, np.ones(1, dtype=bool))[0]:
                raise constant.empty_space_error()
        groups = sorted(filter(None, connected(self._parameters, constraints)), key=len)
        return [self._group(names, _among(constraints, names)) for names in groups]

    def _group(self, names: list[str], constraints: list[Constraint]) -> Group:
        self._deferred = list(filter(self._is_too_wide, constraints))
        kept = [c for c in constraints if c not in self._deferred]
        factors: list[Factor] = []
        for part in connected({name: self._parameters[name] for name in names}, kept):
            if own := _among(kept, part):
                factors.append(self._build(own))
            else:
                column = list(self._parameters).index(part[0])
                factors.append(FreeParameter(column, len(self._parameters[part[0]])))
        return Group(names, constraints, factors, self._deferred)

    def _is_too_wide(self, constraint: Constraint) -> bool:
        if any(len(self._parameters[name]) > MAX_VALUES for name in constraint.names):
            return True
        return constraint.tree is None and constraint.combinations > MAX_OPAQUE_COMBINATIONS

    def _build(self, constraints: list[Constraint]) -> Diagram:
        self._open = list(constraints)
        self._failures: dict[Constraint, InputError] = {}
        self._columns: dict[str, Codes] = {}
        """A row for each edge of the latest layer, or, once they are merged, for each node."""
        self._rows = 1
        layers: list[Edges] = []
        order = _binding_order(constraints)
        for name, following in zip(order, [*order[1:], None], strict=True):
            sources = self._bind(name)
            codes, radix = self._columns[name], len(self._parameters[name])
            targets = self._merge(len(self._parameters[following]) if following else 0)
            layers.append(Edges(list(self._parameters).index(name), radix, sources, codes, targets))
        for constraint in self._open:  # those that still raise
            if not self._deferred:
                raise self._failures[constraint]
            self._deferred.append(constraint)
        return Diagram(layers)

    def _bind(self, name: str) -> Codes:
        """Extend each node by the values that may still be valid, and return the edges' sources."""
        codes = np.arange(len(self._parameters[name]), dtype=np.int32)
        columns = {n: column[:, None] for n, column in self._columns.items()} | {name: codes}
        valid: Mask = np.ones((self._rows, len(codes)), dtype=bool)
        # One that raises may divide by a zero that another rules out, so it is tried again.
        for constraint in [c for c in self._open if name in c.names]:
            valid = self._filter(constraint, columns, valid)
        for constraint in [c for c in self._open if c in self._failures]:
            valid = self._filter(constraint, columns, valid)
        self._open = [c for c in self._open if c in self._failures or set(c.names) - set(columns)]
        sources, chosen = valid.nonzero()
        self._edges_left -= max(len(sources), valid.size // _REJECTED_PER_EDGE)
        needed = {n for constraint in self._open for n in constraint.names}
        self._columns = {n: column[sources] for n, column in self._columns.items() if n in needed}
        self._columns[name], self._rows = codes[chosen], len(sources)
        return sources.astype(np.int32)

    def _filter(self, constraint: Constraint, columns: dict[str, Codes], valid: Mask) -> Mask:
        try:
            valid = constraint.filter(columns, valid)
        except InputError as error:
            self._failures[constraint] = error
            return valid
        self._failures.pop(constraint, None)
        if not valid.any():
            raise constraint.empty_space_error()
        return valid

    def _merge(self, next_radix: int) -> Codes:
        """Merge the edges into nodes, few enough for the next layer. Returns each edge's node."""
        started = [c for c in self._open if not self._columns.keys().isdisjoint(c.names)]
        labels = {constraint: self._labels(constraint) for constraint in started}
        most = max(next_radix, MIN_LAYER_EDGES, self._edges_left // 3)
        while (int((nodes := self._combine(labels.values())).max()) + 1) * next_radix > most:
            widest = max(labels, key=lambda constraint: labels[constraint].max())
            del labels[widest]
            self._open.remove(widest)
            self._deferred.append(widest)
        examples = np.empty(nodes.max() + 1, dtype=np.intp)
        examples[nodes] = np.arange(self._rows)
        self._columns = {name: column[examples] for name, column in self._columns.items()}
        self._rows = len(examples)
        return nodes.astype(np.int32)

    def _labels(self, constraint: Constraint) -> Labels:
        """Rows with the same label satisfy `constraint` with the same values of the rest."""
        bound = [name for name in constraint.names if name in self._columns]
        if constraint.tree is None or constraint in self._failures:
            return self._combine(self._columns[name] for name in bound)
        integers = {n for n in constraint.names if grid.are_integers(self._parameters[n])}
        parts = known_parts(constraint.tree, set(bound), set(constraint.names), integers)
        labels = self._combine(self._labels_of(text, names) for text, names in parts)
        return self._combine([np.where(constraint.is_certain(self._columns), 0, labels + 1)])

    def _labels_of(self, text: str, names: list[str]) -> Codes:
        """By the value of an expression or, where it cannot be evaluated, by its parameters."""
        if [text] != names:
            with suppress(InputError):
                values = Formula(text, names, "a part").over(self._values(names), self._rows)
                seen: dict[object, int] = {}
                return np.array([seen.setdefault(value, len(seen)) for value in values.tolist()])
        return self._combine(self._columns[name] for name in names)

    def _values(self, names: list[str]) -> dict[str, NDArray[Any]]:
        """NumPy's integers where possible, which are many times quicker than Python's."""
        return {
            name: np.array(values, dtype=np.int64)[self._columns[name]]
            if grid.are_integers(values := self._parameters[name])
            else grid.values_at(values, self._columns[name])
            for name in names
        }

    def _combine(self, columns: Iterable[Codes]) -> Labels:
        """A label for each distinct row of these columns."""
        labels, count = np.zeros(self._rows, dtype=np.int64), 1
        for column in columns:
            if count * (radix := int(column.max()) + 1) >= 2**63:
                labels, count = np.unique(labels, return_inverse=True)[1], self._rows
            labels, count = labels * radix + column, count * radix
        if count > 4 * self._rows:
            return np.unique(labels, return_inverse=True)[1]
        return np.asarray(np.cumsum(np.bincount(labels) > 0)[labels] - 1)


def _among(constraints: list[Constraint], names: list[str]) -> list[Constraint]:
    return [constraint for constraint in constraints if not set(constraint.names).isdisjoint(names)]


def _binding_order(constraints: list[Constraint]) -> list[str]:
    """Each next parameter is from the constraint that is closest to complete, so few stay open."""
    order: dict[str, None] = {}
    missing = [(list(constraint.names), len(constraint.names)) for constraint in constraints]
    while missing := [(rest, total) for rest, total in missing if rest]:
        rest, _ = min(missing, key=lambda each: (len(each[0]), -each[1]))
        order[name := rest[0]] = None
        missing = [([n for n in rest if n != name], total) for rest, total in missing]
    return list(order)
