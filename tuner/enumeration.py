"""Building the valid set: bind one parameter at a time, and prune as early as possible."""

import math

import numpy as np

from tunefork.tuner import grid
from tunefork.tuner.errors import InputError
from tunefork.tuner.formula import Formula
from tunefork.tuner.grid import Codes, Parameters

MAX_CONFIGURATIONS = 20_000_000
MAX_CANDIDATES = 200_000_000
_CHUNK = 1 << 20


def valid_codes(parameters: Parameters, constraints: list[Formula]) -> Codes:
    """One row of codes for each valid configuration, the last parameter changing fastest."""
    partial = _PartialConfigurations(parameters, constraints)
    constrained = _binding_order(parameters, constraints)
    for name in constrained:
        partial.bind(name)
    partial.apply_remaining()
    free = [name for name in parameters if name not in constrained]
    _refuse_past(MAX_CONFIGURATIONS, partial.rows * math.prod(len(parameters[n]) for n in free))
    for name in free:
        partial.bind(name)
    return partial.sorted_codes()


def emptied_by(constraint: Formula) -> InputError:
    return InputError(f"the space is empty: no configuration is left after {constraint.label}")


def _binding_order(parameters: Parameters, constraints: list[Formula]) -> list[str]:
    """The constrained parameters, always completing the constraint that is cheapest to reach."""
    order: list[str] = []
    while unbound := [
        rest for c in constraints if (rest := [n for n in c.names if n not in order])
    ]:
        order += min(unbound, key=lambda names: math.prod(len(parameters[n]) for n in names))
    return order


def _refuse_past(limit: int, rows: int) -> None:
    if rows > limit:
        raise InputError(
            f"the space is too large: building it takes {rows:,} rows or more, and the limit is "
            f"{limit:,}; list fewer values, or add constraints that each name few parameters"
        )


class _PartialConfigurations:
    """The valid combinations of the parameters bound so far, as a column of codes for each."""

    def __init__(self, parameters: Parameters, constraints: list[Formula]) -> None:
        self._parameters = parameters
        self._waiting = list(constraints)
        self._postponed: list[Formula] = []
        self._dtype = grid.code_dtype(parameters)
        self._columns: dict[str, Codes] = {}
        self.rows = 1

    def bind(self, name: str) -> None:
        radix = len(self._parameters[name])
        _refuse_past(MAX_CANDIDATES, self.rows * radix)
        ready = [c for c in self._waiting if set(c.names) <= {name, *self._columns}]
        self._waiting = [c for c in self._waiting if c not in ready]
        chunks, kept, furthest = [], 0, 0
        step = max(1, _CHUNK // radix)
        for start in range(0, self.rows, step):
            chunk = {n: np.repeat(c[start : start + step], radix) for n, c in self._columns.items()}
            chunk[name] = np.tile(np.arange(radix, dtype=self._dtype), min(step, self.rows - start))
            for position, constraint in enumerate(ready):
                if len(chunk[name]):
                    furthest = max(furthest, position)
                    chunk = self._prune(chunk, len(chunk[name]), constraint)
            chunks.append(chunk)
            kept += len(chunk[name])
            _refuse_past(MAX_CONFIGURATIONS, kept)
        if not kept:
            raise emptied_by(ready[furthest])
        self._columns = {n: np.concatenate([chunk[n] for chunk in chunks]) for n in chunks[0]}
        self.rows = kept

    def _prune(self, chunk: dict[str, Codes], rows: int, constraint: Formula) -> dict[str, Codes]:
        if constraint in self._postponed:
            return chunk
        try:
            keep = grid.holds(constraint, self._parameters, chunk, rows)
        except InputError:
            # It may divide by a zero that another constraint is yet to rule out.
            self._postponed.append(constraint)
            return chunk
        return {name: column[keep] for name, column in chunk.items()}

    def apply_remaining(self) -> None:
        for constraint in self._waiting + self._postponed:
            keep = grid.holds(constraint, self._parameters, self._columns, self.rows)
            if not keep.any():
                raise emptied_by(constraint)
            self._columns = {name: column[keep] for name, column in self._columns.items()}
            self.rows = int(keep.sum())
        self._waiting, self._postponed = [], []

    def sorted_codes(self) -> Codes:
        columns = [self._columns[name] for name in self._parameters]
        strides = grid.strides_of([len(values) for values in self._parameters.values()])
        order = np.argsort(grid.keys_of(columns, strides, self.rows))
        codes = np.empty((self.rows, len(columns)), dtype=self._dtype, order="F")
        for position, column in enumerate(columns):
            codes[:, position] = column[order]
        return codes
