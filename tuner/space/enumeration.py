"""Building the valid set without visiting the full product.

Parameters that no constraint connects are independent, so each connected group is solved alone, a
parameter at a time, and the size of the space is known before it is built.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Formula
from tunefork.tuner.space import grid
from tunefork.tuner.space.constraint import Constraint, Mask, connected, parts_of
from tunefork.tuner.space.grid import Codes, Parameters
from tunefork.tuner.space.values import MAX_VALUES

MAX_CONFIGURATIONS = 20_000_000
MAX_CODES = 500_000_000
"""Configurations times parameters, which determines the memory needed."""
MAX_CANDIDATES = 400_000_000
"""The combinations to check when one more parameter is bound."""
MAX_EVALUATIONS = 20_000_000
"""Those among them for which a constraint has to be evaluated in Python."""

# A product this small is quick in any order.
_SMALL_PRODUCT = 1 << 20
_LONG_STEP = 1 << 21
_ORDERING_SAMPLE = 2000
_SIZE_SAMPLE = 50_000
# An estimate must exceed a limit by this factor, to allow for sampling error.
_MARGIN = 1.2


class TooLargeError(Exception):
    """Listing the space would exceed a limit."""


def max_configurations(parameters: Parameters) -> int:
    return min(MAX_CONFIGURATIONS, MAX_CODES // max(1, len(parameters)))


def valid_codes(
    parameters: Parameters, formulas: list[Formula], is_too_large: Callable[[], bool]
) -> Codes:
    """One row of codes for each valid configuration, the last parameter changing fastest.

    `is_too_large` is asked before each long step, so that a huge space is given up early.
    """
    constraints = [part for formula in formulas for part in parts_of(formula, parameters)]
    limit = max_configurations(parameters)
    radices = [len(values) for values in parameters.values()]
    strides = grid.strides_of(radices)
    group_keys: list[NDArray[Any]] = []
    for names in connected(parameters, constraints):
        own = [c for c in constraints if set(c.names) <= set(names)]
        group = _Group({name: parameters[name] for name in names}, own, limit)
        group.solve(is_too_large)
        if math.prod(map(len, group_keys)) * group.rows > limit:
            raise TooLargeError
        positions = [list(parameters).index(name) for name in group.columns]
        group_keys.append(grid.keys_of(group.columns.values(), strides[positions], group.rows))
    keys = np.zeros(1, dtype=np.int32 if math.prod(radices) < 2**31 else strides.dtype)
    for partial_keys in group_keys:
        keys = np.add.outer(partial_keys.astype(keys.dtype), keys).ravel()
    keys.sort()
    return grid.codes_of(keys, radices, grid.code_dtype(parameters))


def group_codes(parameters: Parameters, constraints: list[Constraint], limit: int) -> Codes:
    """The valid combinations of one group, in no particular order, if they are at most `limit`."""
    group = _Group(parameters, constraints, limit)
    group.solve(is_too_large=lambda: False)
    return np.column_stack([group.columns[name] for name in parameters])


class _Group:
    """The valid combinations of the parameters bound so far, as a column of codes for each."""

    def __init__(self, parameters: Parameters, constraints: list[Constraint], limit: int) -> None:
        if any(len(values) > MAX_VALUES for values in parameters.values()):
            raise TooLargeError
        self.columns: dict[str, Codes] = {}
        self.rows = 1
        dtype = grid.code_dtype(parameters)
        self._unbound = {n: np.arange(len(values), dtype=dtype) for n, values in parameters.items()}
        self._pending = list(constraints)
        self._failures: dict[Constraint, InputError] = {}
        self._limit = limit

    def solve(self, is_too_large: Callable[[], bool]) -> None:
        self._drop_impossible_values()
        while self._unbound:
            for name in self._next_names():
                if self.rows * len(self._unbound[name]) > _LONG_STEP and is_too_large():
                    raise TooLargeError
                self._bind(name)
        # A constraint that still raises, after all the others have pruned, is reported.
        for constraint in self._pending:
            if not (keep := constraint.filter(self.columns, np.ones(self.rows, dtype=bool))).any():
                raise constraint.empty_space_error()
            self.columns = {name: column[keep] for name, column in self.columns.items()}
            self.rows = int(keep.sum())

    def _drop_impossible_values(self) -> None:
        for constraint in [c for c in self._pending if len(c.names) == 1]:
            codes = self._unbound[name := constraint.names[0]]
            try:
                keep = constraint.filter({name: codes}, np.ones(len(codes), dtype=bool))
            except InputError:
                continue
            if not keep.any():
                raise constraint.empty_space_error()
            self._unbound[name] = codes[keep]
            self._pending.remove(constraint)

    def _next_names(self) -> list[str]:
        """The parameters that complete some constraint, and leave the fewest rows."""
        missing = ([n for n in self._unbound if n in c.names] for c in self._pending)
        choices = list(dict.fromkeys(map(tuple, filter(None, missing)))) or [tuple(self._unbound)]
        if len(choices) == 1 or self.rows * self._product(self._unbound) <= _SMALL_PRODUCT:
            return list(min(choices, key=self._product))
        return list(min(choices, key=self._log_growth))

    def _product(self, names: Iterable[str]) -> int:
        return math.prod(len(self._unbound[name]) for name in names)

    def _log_growth(self, names: tuple[str, ...]) -> float:
        survivors = self._sample_survivors(names, _ORDERING_SAMPLE)
        return math.log(self._product(names) * (survivors + 1))

    def _sample_survivors(self, names: Sequence[str], size: int) -> int:
        """How many of `size` random extensions by `names` survive."""
        rng = np.random.default_rng(0)
        rows = rng.integers(self.rows, size=size)
        sample = {name: column[rows] for name, column in self.columns.items()}
        sample |= {name: rng.choice(self._unbound[name], size) for name in names}
        valid = np.ones(size, dtype=bool)
        for constraint in self._constraints_on(names):
            with suppress(InputError):
                valid = constraint.filter(sample, valid)
        return int(valid.sum())

    def _constraints_on(self, names: Sequence[str]) -> list[Constraint]:
        """The constraints on these parameters, and those that raised and may succeed now."""
        return [c for c in self._pending if c in self._failures or set(c.names) & set(names)]

    def _bind(self, name: str) -> None:
        codes, constraints = self._unbound[name], self._constraints_on([name])
        self._check_estimated_size(name, constraints)
        self._failures = {}
        last_applied = 0
        child_counts, children, kept = [], [], 0
        step = max(1, grid.CHUNK // len(codes))
        for start in range(0, self.rows, step):
            chunk = {n: column[start : start + step, None] for n, column in self.columns.items()}
            chunk[name] = codes
            valid = np.ones((min(step, self.rows - start), len(codes)), dtype=bool)
            for position, constraint in enumerate(constraints):
                if valid.any():
                    last_applied = max(last_applied, position)
                    valid = self._filter(constraint, chunk, valid)
            child_counts.append(valid.sum(axis=1, dtype=np.int32))
            children.append(np.broadcast_to(codes, valid.shape)[valid])
            if (kept := kept + len(children[-1])) > self._limit:
                raise TooLargeError
        if not kept:
            raise constraints[last_applied].empty_space_error()
        counts = np.concatenate(child_counts)
        self.columns = {n: np.repeat(column, counts) for n, column in self.columns.items()}
        self.columns[name], self.rows = np.concatenate(children), kept
        del self._unbound[name]
        self._pending = [
            c for c in self._pending if c in self._failures or set(c.names) - set(self.columns)
        ]

    def _filter(self, constraint: Constraint, chunk: dict[str, Codes], valid: Mask) -> Mask:
        if constraint not in self._failures:
            try:
                return constraint.filter(chunk, valid)
            except InputError as error:
                # It may divide by a zero that another constraint is yet to rule out.
                self._failures[constraint] = error
        return valid

    def _check_estimated_size(self, name: str, constraints: list[Constraint]) -> None:
        """Estimate a large step from a sample, and raise at once if it would exceed a limit."""
        candidates = self.rows * len(self._unbound[name])
        if candidates <= min(self._limit, MAX_EVALUATIONS):
            return
        scale = candidates / _SIZE_SAMPLE
        before = [constraint.evaluations for constraint in constraints]
        survivors = self._sample_survivors([name], _SIZE_SAMPLE) * scale
        if survivors > _MARGIN * self._limit or candidates > MAX_CANDIDATES:
            raise TooLargeError
        for constraint, earlier in zip(constraints, before, strict=True):
            needed = min((constraint.evaluations - earlier) * scale, constraint.combinations)
            if needed > _MARGIN * MAX_EVALUATIONS:
                raise TooLargeError
