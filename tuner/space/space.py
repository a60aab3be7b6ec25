"""The valid configurations of a problem."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.expressions.expression import Column
from tunefork.tuner.expressions.formula import (
    Config,
    Dependent,
    Formula,
    ParameterValue,
    describe_config,
)
from tunefork.tuner.space import grid
from tunefork.tuner.space.constraint import Constraint
from tunefork.tuner.space.enumeration import valid_codes
from tunefork.tuner.space.grid import Codes
from tunefork.tuner.space.lookup import Indices, Lookup
from tunefork.tuner.space.values import (
    Component,
    components,
    max_steps,
    parameter_value,
    steps_from,
)

_ABSENT = object()


class Space:
    """The combinations of parameter values that satisfy every constraint.

    >>> space = Space({"WGS": [64, 128, 256], "WPT": [1, 2, 4]}, ["WGS * WPT <= 512"])
    >>> len(space), space[0]
    (8, {'WGS': 64, 'WPT': 1})

    Searchers refer to a configuration by its index. `codes[i]` holds, for each parameter, the
    position of configuration i's value in `parameters[name]`.

    Code that must also work on a space that is too large to list uses `size`, `sample`,
    `codes_of` and `index_array`, in place of `len`, `rng.integers`, `codes` and `np.array`.
    """

    parameters: dict[str, tuple[ParameterValue, ...]]
    codes: Codes

    def __init__(
        self,
        parameters: Mapping[str, Iterable[Any]],
        constraints: Iterable[Dependent] | Dependent = (),
    ) -> None:
        if isinstance(constraints, str) or not isinstance(constraints, Iterable):
            constraints = [constraints]
        cleaned = grid.clean_parameters(parameters)
        formulas = [Formula(constraint, cleaned, "constraint") for constraint in constraints]
        self._set_codes(cleaned, valid_codes(cleaned, formulas))

    @classmethod
    def from_configurations(
        cls,
        rows: Iterable[Mapping[str, Any]],
        parameters: Mapping[str, Iterable[Any]] | None = None,
    ) -> Space:
        """The space of exactly these configurations, in this order, without repeats.

        Each parameter's values are those in the rows, sorted, unless `parameters` lists them.
        """
        rows = list(rows)
        if not rows:
            raise InputError("the space is empty: no configurations were given")
        names = list(rows[0] if parameters is None else parameters)
        for row in rows:
            if row.keys() != rows[0].keys() or len(row) != len(names):
                raise InputError(f"{describe_config(row)} should set exactly {', '.join(names)}")
        space = cls.__new__(cls)
        space.parameters = grid.clean_parameters(
            parameters or {name: _distinct([row[name] for row in rows]) for name in names}
        )
        codes = space._encode(rows)
        for unlisted in np.flatnonzero((codes < 0).any(axis=1))[:1]:
            raise InputError(f"{describe_config(rows[unlisted])} has a value that is not listed")
        space._set_codes(space.parameters, codes)
        return space.subset(np.unique(space.find(codes))) if space._lookup.has_repeats() else space

    def _set_codes(self, parameters: dict[str, tuple[ParameterValue, ...]], codes: Codes) -> None:
        self.parameters = parameters
        self.codes = np.asfortranarray(codes)
        self.codes.flags.writeable = False

    @property
    def listed(self) -> bool:
        """Whether every configuration is held in memory, as `codes` and iteration need."""
        return True

    @property
    def size(self) -> int:
        """The number of configurations. Unlike `len`, it may be 2**63 or more."""
        return len(self.codes)

    def codes_of(self, indices: ArrayLike) -> Codes:
        """The row of codes of an index; for several indices, a row for each."""
        # Transposed, since each column is contiguous.
        return np.asarray(self.codes.T.take(np.asarray(indices, dtype=np.intp), axis=1).T)

    def sample(self, rng: np.random.Generator, count: int) -> Indices:
        """The indices of `count` uniformly random configurations, drawn with replacement."""
        return rng.integers(self.size, size=count)

    def index_array(self, indices: Iterable[int]) -> Indices:
        """These indices as an array. From a size of 2**63, it holds Python ints (dtype object)."""
        return np.fromiter(indices, dtype=np.intp)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: SupportsIndex) -> Config:
        codes = self.codes[operator.index(index)].tolist()
        pairs = zip(self.parameters.items(), codes, strict=True)
        return {name: values[code] for (name, values), code in pairs}

    def __iter__(self) -> Iterator[Config]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, config: object) -> bool:
        return isinstance(config, Mapping) and bool(self.indices([config])[0] >= 0)

    def __repr__(self) -> str:
        return f"<Space of {len(self):,} configurations over {', '.join(self.parameters)}>"

    def index(self, config: Mapping[str, Any]) -> int:
        """Where `config` is in the space. If it is not, the error says why."""
        if not isinstance(config, Mapping):
            raise InputError(f"a configuration is a dict of parameter values, not {config!r}")
        for name, value in config.items():
            if name not in self.parameters:
                raise InputError(unknown("parameter", name, self.parameters))
            if _code(self._positions[name], value) < 0:
                raise InputError(f"{name}={value!r} is not one of {list(self.parameters[name])}")
        if missing := [name for name in self.parameters if name not in config]:
            raise InputError(f"the configuration lacks {', '.join(missing)}")
        if (index := int(self.indices([config])[0])) < 0:
            raise InputError(f"{describe_config(config)} breaks a constraint or a device limit")
        return index

    def indices(self, configs: Sequence[Mapping[str, Any]]) -> Indices:
        """The index of each configuration, or -1 for one that is not in the space."""
        complete = [len(config) == len(self.parameters) for config in configs]
        return np.where(complete, self._lookup.find(self._encode(configs)), -1)

    def where(self, constraint: Dependent) -> Space:
        """The part of this space that also satisfies `constraint`."""
        formula = Formula(constraint, self.parameters, "constraint")
        test = Constraint(formula, self.parameters, formula.label)
        keep = np.ones(len(self), dtype=bool)
        for chunk in grid.chunks(len(self)):
            columns = {name: column[chunk] for name, column in self._columns.items()}
            keep[chunk] = test.filter(columns, keep[chunk])
        if not keep.any():
            raise test.empty_space_error()
        return self.subset(keep)

    def subset(self, rows: Indices | NDArray[np.bool_] | slice) -> Space:
        """The space of the chosen rows, over the same parameters and codes."""
        if not isinstance(rows, slice) and np.asarray(rows).dtype == bool:
            rows = np.arange(len(self))[rows]
        # Transposed, since each column is contiguous.
        chosen = self.codes[rows] if isinstance(rows, slice) else self.codes.T.take(rows, axis=1).T
        space = Space.__new__(Space)
        space._set_codes(self.parameters, chosen)
        return space

    def evaluate(self, formula: Formula) -> tuple[Column, Indices]:
        """The values that `formula` takes, and which of them each configuration has."""
        return grid.evaluate(formula, self.parameters, self._columns, len(self))

    def find(self, codes: ArrayLike) -> Any:
        """The index of a row of codes, or -1 if it is invalid; for several rows, an array."""
        rows = self._rows(codes)
        return self._lookup.find_one(rows.tolist()) if rows.ndim == 1 else self._lookup.find(rows)

    def nearest(self, codes: ArrayLike, rng: np.random.Generator) -> Any:
        """Like `find`, but an invalid row gives a valid one the fewest steps away.

        A step moves one parameter to an adjacent value, to any other if its values are strings, or
        to a tuple with the closest items. `rng` breaks ties. In a large space, a row that is far
        from all valid ones gives a close one, which may not be the closest.
        """
        rows = self._rows(codes)
        if rows.ndim == 1 and (index := self._lookup.find_one(rows.tolist())) >= 0:
            return index
        table = np.minimum(np.maximum(np.atleast_2d(rows), 0), self._last_codes)
        found = self._lookup.find(table)
        for invalid in np.flatnonzero(found < 0):
            closest = self._closest(table[invalid])
            found[invalid] = closest[rng.integers(len(closest))]
        return int(found[0]) if rows.ndim == 1 else found

    def neighbours(self, index: int, distance: int = 1) -> Indices:
        """The other configurations that differ from this one in at most `distance` parameters."""
        if distance == 1:
            return self._lookup.one_change_from(self.codes[index])
        steps = [
            (np.arange(len(values)) != code).astype(np.intp)
            for values, code in zip(self.parameters.values(), self.codes[index], strict=True)
        ]
        found = self._lookup.within(steps, distance)
        return np.asarray(found[found != index])

    def _closest(self, row: Codes) -> Indices:
        # Most repairs take one step, and those are found with no search.
        near = self._lookup.one_change_from(row)
        distances = np.minimum(abs(self.codes[near] - row), self._max_steps)
        tuple_steps = {at: steps_from(parts, row[at]) for at, parts in self._components.items()}
        for column, steps in tuple_steps.items():
            distances[:, column] = steps[self.codes[near, column]]
        adjacent: Indices = near[distances.sum(axis=1) == 1]
        if len(adjacent):
            return adjacent
        each = zip(self.parameters.values(), row.tolist(), self._max_steps.tolist(), strict=True)
        plain = [
            np.minimum(abs(np.arange(len(values)) - code), most) for values, code, most in each
        ]
        return self._lookup.closest([tuple_steps.get(at, steps) for at, steps in enumerate(plain)])

    def _rows(self, codes: ArrayLike) -> Codes:
        rows = np.asarray(codes)
        if rows.ndim not in (1, 2) or rows.shape[-1] != len(self.parameters):
            raise InputError(f"rows of {len(self.parameters)} codes are needed, not {rows.shape}")
        return np.asarray(np.rint(rows) if rows.dtype.kind == "f" else rows, dtype=np.int64)

    def _encode(self, configs: Sequence[Mapping[str, Any]]) -> Codes:
        shape = len(configs), len(self.parameters)
        codes = np.empty(shape, dtype=grid.code_dtype(self.parameters), order="F")
        for column, (name, positions) in enumerate(self._positions.items()):
            try:
                codes[:, column] = [positions.get(c.get(name, _ABSENT), -1) for c in configs]
            except TypeError:  # such as a list that stands for a tuple
                codes[:, column] = [_code(positions, c.get(name, _ABSENT)) for c in configs]
        return codes

    @property
    def _columns(self) -> dict[str, Codes]:
        return dict(zip(self.parameters, self.codes.T, strict=True))

    @cached_property
    def _positions(self) -> dict[str, dict[object, int]]:
        return {
            name: {value: code for code, value in enumerate(values)}
            for name, values in self.parameters.items()
        }

    @cached_property
    def _last_codes(self) -> Indices:
        return np.array([len(values) - 1 for values in self.parameters.values()], dtype=np.intp)

    @cached_property
    def _max_steps(self) -> Indices:
        return np.array(list(map(max_steps, self.parameters.values())), dtype=np.intp)

    @cached_property
    def _components(self) -> dict[int, list[Component]]:
        """By column, for the parameters that have tuples."""
        each = enumerate(map(components, self.parameters.values()))
        return {column: parts for column, parts in each if parts}

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.codes, [len(values) for values in self.parameters.values()])


def _distinct(values: list[Any]) -> set[Any]:
    try:
        return set(values)
    except TypeError:
        return set(map(parameter_value, values))


def _code(positions: Mapping[object, int], value: object) -> int:
    """The value's position, or -1."""
    try:
        return positions.get(value, -1)
    except TypeError:
        with suppress(InputError):
            return positions.get(parameter_value(value), -1)
        return -1
