"""The configurations of a space that is too large to list, addressed by index.

Each independent group of parameters has a decision diagram, and a *rank* is the mixed-radix number
of a path in each. If the diagrams cover every constraint, the size is exact and an index is a rank.

Otherwise some ranks break a deferred constraint. Each group with such a constraint is sampled on
its own by rejection, and the size is an estimate. A configuration's index is then `size` plus its
rank. Each index below `size` is the seed of one uniform draw, so `rng.integers(len(space))` still
gives an even sample.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Formula
from tunefork.tuner.expressions.tracing import trace
from tunefork.tuner.space import grid
from tunefork.tuner.space.constraint import parts_of
from tunefork.tuner.space.diagram import Ranks, Table
from tunefork.tuner.space.diagram_builder import DiagramBuilder, Group
from tunefork.tuner.space.enumeration import TooLargeError, group_codes
from tunefork.tuner.space.grid import Codes, Parameters
from tunefork.tuner.space.lookup import Indices
from tunefork.tuner.space.moves import Moves
from tunefork.tuner.space.numbering import Numbering
from tunefork.tuner.space.portable import Portable
from tunefork.tuner.space.values import holds_none

MIN_ACCEPTANCE = 1e-4
"""The least share of draws that the deferred constraints of a group must accept."""
MAX_TABLE_ROWS = 1_000_000

_LOW_ACCEPTANCE = 0.05
_MAX_UNTRACED_COMBINATIONS = 4096
_SPOT_CHECKS = 300
_APPROACH_ROUNDS = 4
_MIXTURES = 64


class TooTightError(InputError):
    """Too few random draws satisfy the deferred constraints."""


class Unlisted:
    def __init__(self, parameters: Parameters, formulas: Sequence[Formula]) -> None:
        self.formulas = Portable(list(formulas))
        self._parameters = parameters
        self._radices = np.array([len(values) for values in parameters.values()])
        groups = self._traced_groups(formulas) or self._groups(formulas)
        counted = [factor for group in groups if not group.deferred for factor in group.factors]
        self._parts = [
            Numbering(parameters, counted),
            *(self._sampled(group) for group in groups if group.deferred),
        ]
        self._whole = Numbering(parameters, self._parts)
        self.ranks = self._whole.count
        self.is_exact = all(part.is_exact for part in self._parts)
        self.acceptance = min(part.acceptance for part in self._parts)
        """That of the group which takes the most draws."""
        valid = int(math.prod(part.count * Fraction(part.acceptance) for part in self._parts))
        self.size = valid if self.is_exact else _two_digits(max(1, valid))
        self._offset = 0 if self.is_exact else self.size
        self.index_limit = self._offset + self.ranks
        self.index_dtype = grid.integer_dtype(self.index_limit)

    def _groups(self, formulas: Sequence[Formula]) -> list[Group]:
        constraints = [part for f in formulas for part in parts_of(f, self._parameters)]
        return DiagramBuilder(self._parameters).groups(constraints)

    def _traced_groups(self, formulas: Sequence[Formula]) -> list[Group] | None:
        """The groups with expressions in place of callables; None unless the two agree."""
        rng = np.random.default_rng(0)
        if not (traced := {f: found for f in formulas if (found := self._trace(f, rng))}):
            return None
        try:
            groups = self._groups([traced.get(formula, formula) for formula in formulas])
        except InputError:  # the callable's own error is the one to show
            return None
        # A random row is seldom valid, so they are compared on likelier ones too.
        paths = Numbering(self._parameters, [f for group in groups for f in group.factors])
        rows = paths.rows_of(paths.random_ranks(rng, _SPOT_CHECKS))
        return groups if all(self._agree(f, traced[f], rows) for f in traced) else None

    def _trace(self, formula: Formula, rng: np.random.Generator) -> Formula | None:
        """A callable of many parameters as an expression, whose parts a diagram can merge by."""
        values = [self._parameters[name] for name in formula.names]
        if not callable(formula.definition):
            return None
        if math.prod(map(len, values)) <= _MAX_UNTRACED_COMBINATIONS:
            return None
        if not (traced := trace(formula, any(holds_none(grid.examples(v)) for v in values))):
            return None
        rows = rng.integers(self._radices, size=(_SPOT_CHECKS, len(self._radices)))
        return traced if self._agree(formula, traced, rows) else None

    def _agree(self, formula: Formula, traced: Formula, rows: Codes) -> bool:
        columns = dict(zip(self._parameters, rows.T, strict=True))
        values = {n: grid.values_at(self._parameters[n], columns[n]) for n in formula.names}
        with suppress(InputError):
            first, second = (f.over(values, len(rows)).astype(bool) for f in (formula, traced))
            return bool((first == second).all())
        return False

    def _sampled(self, group: Group) -> Numbering:
        """A group with deferred constraints. If they reject most draws, it is listed if small."""
        part = Numbering(self._parameters, group.factors, group.deferred)
        # A group of all parameters is listed, if it can be, as a space.
        if part.acceptance < _LOW_ACCEPTANCE and len(group.names) < len(self._parameters):
            own = {name: self._parameters[name] for name in group.names}
            columns = list(map(list(self._parameters).index, own))
            with suppress(TooLargeError):
                codes = group_codes(own, group.constraints, MAX_TABLE_ROWS)
                table = Table(columns, codes, self._radices[columns].tolist())
                return Numbering(self._parameters, [table])
        if part.acceptance < MIN_ACCEPTANCE:
            raise _too_tight_error(group)
        return part

    def sample(self, rng: np.random.Generator, count: int) -> Indices:
        return self._indices(self._valid_ranks(rng, count))

    def codes_of(self, indices: Indices) -> Codes:
        if len(indices) and not (indices.min() >= 0 and indices.max() < self.index_limit):
            raise IndexError("an index is out of the space's range")
        ranks = indices - self._offset
        for position in np.flatnonzero(ranks < 0):
            ranks[position] = self._drawn_rank(int(indices[position]))
        return self._whole.rows_of(ranks)

    def find(self, rows: Codes) -> Indices:
        in_range = np.asarray(((rows >= 0) & (rows < self._radices)).all(axis=1))
        ranks, valid = self._whole.encode(rows[in_range])
        found = np.full(len(rows), -1, dtype=self.index_dtype)
        found[in_range] = np.where(valid, self._indices(ranks), -1)
        return found

    def close_to(self, row: Codes, moves: Moves, rng: np.random.Generator) -> int:
        """The index of the configuration nearest to `row`; of a close one if any is deferred."""

        def costs(column: int, codes: Codes) -> NDArray[np.float64]:
            # The random parts break ties, and add up to less than a step.
            return moves.steps_in(column, row[column], codes) + rng.random(len(codes)) / len(row)

        repaired = row.copy()
        for part in self._parts:
            part.repair(repaired, costs)
            if not (part.is_exact or part.encode(repaired[None])[1][0]):
                repaired = _approach(part, repaired, moves, rng)
        return int(self.find(repaired[None])[0])

    def all_codes(self) -> Codes:
        """Every valid row, in the order of a listed space."""
        chunks = (self._whole.rows_of(np.arange(c.start, c.stop)) for c in grid.chunks(self.ranks))
        rows = np.concatenate([c if self.is_exact else c[self.find(c) >= 0] for c in chunks])
        return np.asarray(rows[np.lexsort(rows.T[::-1])])

    def _indices(self, ranks: Ranks) -> Indices:
        return np.asarray(ranks.astype(self.index_dtype) + self._offset)

    def _valid_ranks(self, rng: np.random.Generator, count: int) -> Ranks:
        ranks = np.zeros(count, dtype=self._whole.rank_dtype)
        for part in self._parts:
            ranks = ranks * part.count + part.valid_ranks(rng, count).astype(ranks.dtype)
        return ranks

    def _drawn_rank(self, seed: int) -> int:
        """Index 0 has the first value of each parameter if that is valid, as in a listed space."""
        if seed == 0 and all(part.accepts(np.zeros(1, dtype=np.int64))[0] for part in self._parts):
            return 0
        return int(self._valid_ranks(np.random.default_rng(seed), 1)[0])


def _approach(part: Numbering, row: Codes, moves: Moves, rng: np.random.Generator) -> Codes:
    """`row` with few changes to the parameters of `part`, so that those are valid together."""

    def closest(candidates: Codes) -> Codes:
        valid = candidates[part.encode(candidates)[1]]
        return np.asarray(valid[(moves.distances(row, valid) + rng.random(len(valid))).argmin()])

    candidates = moves.around(row)
    if not part.encode(candidates)[1].any():
        part.decode(part.valid_ranks(rng, 1), candidates := row[None].copy())
    best = closest(candidates)
    # From a valid combination, take over as many of the row's values as possible.
    for _ in range(_APPROACH_ROUNDS):
        taken = rng.random((_MIXTURES, len(row))) < rng.random((_MIXTURES, 1)) ** 2
        best = closest(np.vstack([best, np.where(taken, row, best)]))
    return best


def _too_tight_error(group: Group) -> TooTightError:
    labels = " and ".join(dict.fromkeys(each.label for each in group.deferred))
    return TooTightError(
        "the space is too large to list, and its constraints are too tight to sample: fewer "
        f"than 1 in {1 / MIN_ACCEPTANCE:,.0f} random configurations satisfy {labels:.300}. "
        "List fewer values, or write constraints as expressions that each name few parameters "
        "or limit a sum or a product of small integers"
    )


def _two_digits(estimate: int) -> int:
    return round(estimate, 2 - len(str(estimate)))
