"""The configurations of a space that is too large to list, addressed by index.

Each independent group of parameters has a decision diagram, and a *rank* is the mixed-radix number
of a path in each. If the diagrams cover every constraint, the size is exact and an index is a rank.

Otherwise some ranks break a deferred constraint, samples are drawn by rejection, and the size is an
estimate. A configuration's index is then `size` plus its rank. Each index below `size` is the seed
of one uniform draw, so `rng.integers(len(space))` still gives an even sample.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.arithmetic import objects
from tunefork.tuner.expressions.formula import Formula
from tunefork.tuner.expressions.tracing import trace
from tunefork.tuner.space import grid
from tunefork.tuner.space.constraint import Constraint, Mask, parts_of
from tunefork.tuner.space.diagram import Ranks, Table
from tunefork.tuner.space.diagram_builder import DiagramBuilder, Group
from tunefork.tuner.space.enumeration import TooLargeError, group_codes
from tunefork.tuner.space.grid import Codes, Parameters
from tunefork.tuner.space.lookup import Indices
from tunefork.tuner.space.moves import Moves
from tunefork.tuner.space.permutation import Permutation
from tunefork.tuner.space.portable import Portable

MIN_ACCEPTANCE = 1e-4
"""The least share of draws that the deferred constraints must accept."""
MAX_TABLE_ROWS = 1_000_000

_LOW_ACCEPTANCE = 0.05
_MAX_ESTIMATE_DRAWS = 1 << 17
_ESTIMATE_HITS = 2000
_FIRST_DRAWS = 4096
_MAX_DRAWS_AT_ONCE = 1 << 15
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
        rng = np.random.default_rng(0)
        traced = {f: expression for f in formulas if (expression := self._trace(f, rng))}
        groups = (traced and self._build_traced(formulas, traced, rng)) or self._build(formulas)
        self.acceptance = self._estimate_acceptance(rng)
        slow = self.acceptance < _LOW_ACCEPTANCE and len(groups) > 1
        if slow and (listed := list(map(self._listed_if_small, groups))) != groups:
            self._use(listed)
            self.acceptance = self._estimate_acceptance(rng)
        if self.acceptance < MIN_ACCEPTANCE:
            raise self._too_tight_error()
        self.size = self.ranks if self.is_exact else _two_digits(self.ranks, self.acceptance)
        self._offset = 0 if self.is_exact else self.size
        self.index_limit = self._offset + self.ranks
        self.index_dtype = grid.integer_dtype(self.index_limit)

    def _build_traced(
        self, formulas: Sequence[Formula], traced: dict[Formula, Formula], rng: np.random.Generator
    ) -> list[Group] | None:
        """None unless the expressions stand for their callables, whose own errors must be shown."""
        try:
            groups = self._build([traced.get(formula, formula) for formula in formulas])
        except InputError:
            return None
        # A random row is seldom valid, so they are compared on likelier ones too.
        rows = self._decode(self._random_ranks(rng, _SPOT_CHECKS))
        return groups if all(self._agree(f, traced[f], rows) for f in traced) else None

    def _build(self, formulas: Sequence[Formula]) -> list[Group]:
        constraints = [part for f in formulas for part in parts_of(f, self._parameters)]
        self._use(groups := DiagramBuilder(self._parameters).groups(constraints))
        return groups

    def _listed_if_small(self, group: Group) -> Group:
        """Listing takes longer than a diagram may, but leaves no constraint deferred."""
        if group.deferred:
            own = {name: self._parameters[name] for name in group.names}
            columns = list(map(list(self._parameters).index, own))
            with suppress(TooLargeError):
                codes = group_codes(own, group.constraints, MAX_TABLE_ROWS)
                table = Table(columns, codes, self._radices[columns].tolist())
                return replace(group, factors=[table], deferred=[])
        return group

    def _use(self, groups: list[Group]) -> None:
        self._factors = [factor for group in groups for factor in group.factors]
        self._deferred = Portable([constraint for group in groups for constraint in group.deferred])
        self.is_exact = not self._deferred.value
        self.ranks = math.prod(factor.count for factor in self._factors)
        self._rank_dtype = grid.integer_dtype(self.ranks)

    def _trace(self, formula: Formula, rng: np.random.Generator) -> Formula | None:
        """A callable of many parameters as an expression, whose parts a diagram can merge by."""
        values = [self._parameters[name] for name in formula.names]
        if (
            not callable(formula.definition)
            or math.prod(map(len, values)) <= _MAX_UNTRACED_COMBINATIONS
            or any(not isinstance(each, Permutation) and None in each for each in values)
            or not (traced := trace(formula))
        ):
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

    def _estimate_acceptance(self, rng: np.random.Generator) -> float:
        if self.is_exact:
            return 1.0
        hits = draws = 0
        while hits < _ESTIMATE_HITS and draws < _MAX_ESTIMATE_DRAWS:
            hits += int(self._accepts(self._decode(self._random_ranks(rng, _FIRST_DRAWS))).sum())
            draws += _FIRST_DRAWS
        return hits / draws

    def _too_tight_error(self) -> TooTightError:
        labels = " and ".join(dict.fromkeys(each.label for each in self._deferred.value))
        return TooTightError(
            "the space is too large to list, and its constraints are too tight to sample: fewer "
            f"than 1 in {1 / MIN_ACCEPTANCE:,.0f} random configurations satisfy {labels:.300}. "
            "List fewer values, or write constraints as expressions that each name few parameters "
            "or limit a sum or a product of small integers"
        )

    def sample(self, rng: np.random.Generator, count: int) -> Indices:
        return self._indices(self._valid_ranks(rng, count))

    def codes_of(self, indices: Indices) -> Codes:
        if len(indices) and not (indices.min() >= 0 and indices.max() < self.index_limit):
            raise IndexError("an index is out of the space's range")
        ranks = indices - self._offset
        for position in np.flatnonzero(ranks < 0):
            ranks[position] = self._drawn_rank(int(indices[position]))
        return self._decode(ranks)

    def find(self, rows: Codes) -> Indices:
        valid = np.asarray(((rows >= 0) & (rows < self._radices)).all(axis=1))
        rows = np.where(valid[:, None], rows, 0)
        ranks = np.zeros(len(rows), dtype=self._rank_dtype)
        for factor in self._factors:
            own, has_rank = factor.encode(rows)
            ranks, valid = ranks * factor.count + own.astype(ranks.dtype), valid & has_rank
        valid[valid] = self._accepts(rows[valid])
        return np.where(valid, self._indices(ranks), -1)

    def close_to(self, row: Codes, moves: Moves, rng: np.random.Generator) -> int:
        """The index of the configuration nearest to `row`; of a close one if any is deferred."""

        def costs(column: int, codes: Codes) -> NDArray[np.float64]:
            # The random parts break ties, and add up to less than a step.
            return moves.steps_in(column, row[column], codes) + rng.random(len(codes)) / len(row)

        repaired = row.copy()
        for factor in self._factors:
            if not factor.encode(row[None])[1][0]:
                factor.repair(repaired, costs)
        if (index := int(self.find(repaired[None])[0])) >= 0:
            return index
        # Start from a valid configuration, and take over as many of the row's values as possible.
        best = self._closest(row, moves.around(repaired), moves, rng)
        if best is None:
            best = self._decode(self._valid_ranks(rng, 1))[0]
        for _ in range(_APPROACH_ROUNDS):
            taken = rng.random((_MIXTURES, len(row))) < rng.random((_MIXTURES, 1)) ** 2
            mixtures = np.vstack([best, np.where(taken, row, best)])
            best = self._closest(row, mixtures, moves, rng)
            assert best is not None
        return int(self.find(best[None])[0])

    def _closest(
        self, row: Codes, candidates: Codes, moves: Moves, rng: np.random.Generator
    ) -> Codes | None:
        valid = candidates[self.find(candidates) >= 0]
        distances = moves.distances(row, valid) + rng.random(len(valid))
        return valid[distances.argmin()] if len(valid) else None

    def all_codes(self) -> Codes:
        """Every valid row, in the order of a listed space."""
        decoded = (self._decode(np.arange(at.start, at.stop)) for at in grid.chunks(self.ranks))
        rows = np.concatenate([chunk[self._accepts(chunk)] for chunk in decoded])
        return np.asarray(rows[np.lexsort(rows.T[::-1])])

    def _indices(self, ranks: Ranks) -> Indices:
        return np.asarray(ranks.astype(self.index_dtype) + self._offset)

    def _decode(self, ranks: Ranks) -> Codes:
        shape = len(ranks), len(self._parameters)
        rows = np.empty(shape, dtype=grid.code_dtype(self._parameters), order="F")
        left = self.ranks
        for factor in reversed(self._factors):
            ranks = ranks.astype(grid.integer_dtype(left), copy=False)
            quotient, left = ranks // factor.count, left // factor.count
            factor.decode(ranks - quotient * factor.count, rows)
            ranks = quotient
        return rows

    def _accepts(self, rows: Codes) -> Mask:
        """Whether each row satisfies the deferred constraints."""
        valid = np.ones(len(rows), dtype=bool)
        if self.is_exact:
            return valid
        columns = dict(zip(self._parameters, rows.T, strict=True))
        failed: list[Constraint] = []
        for constraint in self._deferred.value:
            try:
                valid = constraint.filter(columns, valid) if valid.any() else valid
            except InputError:  # it may divide by a zero that a later one rules out
                failed.append(constraint)
        for constraint in failed:
            valid = constraint.filter(columns, valid)
        return valid

    def _random_ranks(self, rng: np.random.Generator, count: int) -> Ranks:
        if self._rank_dtype is not object:
            return rng.integers(self.ranks, size=count)
        # With 64 spare bits, the remainder's bias is below 2**-64.
        length = self.ranks.bit_length() // 8 + 9
        data = rng.bytes(length * count)
        numbers = (int.from_bytes(data[at : at + length]) for at in range(0, len(data), length))
        return objects([number % self.ranks for number in numbers])

    def _valid_ranks(self, rng: np.random.Generator, count: int) -> Ranks:
        if self.is_exact:
            return self._random_ranks(rng, count)
        found = np.empty(0, dtype=self._rank_dtype)
        while len(found) < count:
            draws = int((count - len(found) + 2) / self.acceptance)
            ranks = self._random_ranks(rng, min(draws, _MAX_DRAWS_AT_ONCE))
            found = np.concatenate([found, ranks[self._accepts(self._decode(ranks))]])
        return found[:count]

    def _drawn_rank(self, seed: int) -> int:
        """Index 0 has the first value of each parameter if that is valid, as in a listed space."""
        if seed == 0 and self._accepts(self._decode(np.zeros(1, dtype=np.int64)))[0]:
            return 0
        return int(self._valid_ranks(np.random.default_rng(seed), 1)[0])


def _two_digits(total: int, share: float) -> int:
    """That share of `total`, with no more digits than an estimate has."""
    numerator, denominator = share.as_integer_ratio()
    estimate = max(1, total * numerator // denominator)
    return round(estimate, 2 - len(str(estimate)))
