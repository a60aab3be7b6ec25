"""Numbers the combinations of some parameters, and draws valid ones by rejection."""

import math
from collections.abc import Sequence

import numpy as np

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.arithmetic import objects
from tunefork.tuner.space import grid
from tunefork.tuner.space.constraint import Constraint, Mask
from tunefork.tuner.space.diagram import EdgeCosts, Factor, Ranks
from tunefork.tuner.space.grid import Codes, Parameters
from tunefork.tuner.space.portable import Portable

_MAX_ESTIMATE_DRAWS = 1 << 17
_ESTIMATE_HITS = 2000
_ESTIMATE_STEP = 4096
_MAX_DRAWS_AT_ONCE = 1 << 15


class Numbering:
    """The product of independent factors. A *rank* is the mixed-radix number of one in each.

    The combination of a rank may still break one of the `deferred` constraints. Rows have a column
    for each of `parameters`, of which only those of the factors are read or written.
    """

    def __init__(
        self,
        parameters: Parameters,
        factors: Sequence["Factor | Numbering"],
        deferred: Sequence[Constraint] = (),
    ) -> None:
        self._names, self._code_dtype = list(parameters), grid.code_dtype(parameters)
        self._factors = factors
        self.deferred = Portable(list(deferred))
        self.is_exact = not deferred
        self.count: int = math.prod(factor.count for factor in factors)
        self.rank_dtype = grid.integer_dtype(self.count)
        self.acceptance = 1.0 if self.is_exact else self._estimate_acceptance()
        """The share of ranks that satisfy the deferred constraints."""

    def rows_of(self, ranks: Ranks) -> Codes:
        rows = np.zeros((len(ranks), len(self._names)), dtype=self._code_dtype, order="F")
        self.decode(ranks, rows)
        return rows

    def decode(self, ranks: Ranks, rows: Codes) -> None:
        """Write the combination of each rank into its columns of `rows`."""
        left = self.count
        for factor in reversed(self._factors):
            ranks = ranks.astype(grid.integer_dtype(left), copy=False)
            quotient, left = ranks // factor.count, left // factor.count
            factor.decode(ranks - quotient * factor.count, rows)
            ranks = quotient

    def encode(self, rows: Codes) -> tuple[Ranks, Mask]:
        """The rank of each row's combination, and whether that is valid."""
        ranks, valid = np.zeros(len(rows), dtype=self.rank_dtype), np.ones(len(rows), dtype=bool)
        for factor in self._factors:
            own, has_rank = factor.encode(rows)
            ranks, valid = ranks * factor.count + own.astype(ranks.dtype), valid & has_rank
        return ranks, self._satisfying(rows, valid)

    def repair(self, row: Codes, costs: EdgeCosts) -> None:
        """Write the least costly combination into `row`, ignoring the deferred constraints."""
        for factor in self._factors:
            if not factor.encode(row[None])[1][0]:
                factor.repair(row, costs)

    def accepts(self, ranks: Ranks) -> Mask:
        """Whether each rank satisfies the deferred constraints."""
        valid = np.ones(len(ranks), dtype=bool)
        return valid if self.is_exact else self._satisfying(self.rows_of(ranks), valid)

    def random_ranks(self, rng: np.random.Generator, count: int) -> Ranks:
        if self.rank_dtype is not object:
            return rng.integers(self.count, size=count)
        # With 64 spare bits, the remainder's bias is below 2**-64.
        length = self.count.bit_length() // 8 + 9
        data = rng.bytes(length * count)
        numbers = (int.from_bytes(data[at : at + length]) for at in range(0, len(data), length))
        return objects([number % self.count for number in numbers])

    def valid_ranks(self, rng: np.random.Generator, count: int) -> Ranks:
        if self.is_exact:
            return self.random_ranks(rng, count)
        found = np.empty(0, dtype=self.rank_dtype)
        while len(found) < count:
            draws = int((count - len(found) + 2) / self.acceptance)
            ranks = self.random_ranks(rng, min(draws, _MAX_DRAWS_AT_ONCE))
            found = np.concatenate([found, ranks[self.accepts(ranks)]])
        return found[:count]

    def _estimate_acceptance(self) -> float:
        rng = np.random.default_rng(0)
        hits = draws = 0
        while hits < _ESTIMATE_HITS and draws < _MAX_ESTIMATE_DRAWS:
            hits += int(self.accepts(self.random_ranks(rng, _ESTIMATE_STEP)).sum())
            draws += _ESTIMATE_STEP
        return hits / draws

    def _satisfying(self, rows: Codes, valid: Mask) -> Mask:
        if self.is_exact:
            return valid
        columns = dict(zip(self._names, rows.T, strict=True))
        failed: list[Constraint] = []
        for constraint in self.deferred.value:
            try:
                valid = constraint.filter(columns, valid) if valid.any() else valid
            except InputError:  # it may divide by a zero that a later one rules out
                failed.append(constraint)
        for constraint in failed:
            valid = constraint.filter(columns, valid)
        return valid
