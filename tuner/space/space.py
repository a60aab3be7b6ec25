"""The valid configurations of a problem."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache, cached_property
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tunefork.tuner.callables import identify
from tunefork.tuner.errors import InputError, require_count, unknown
from tunefork.tuner.expressions.expression import Column
from tunefork.tuner.expressions.formula import (
    Config,
    Dependent,
    Formula,
    describe_config,
)
from tunefork.tuner.space import grid
from tunefork.tuner.space.conditions import Conditions
from tunefork.tuner.space.constraint import ColumnTest, Constraint
from tunefork.tuner.space.enumeration import TooLargeError, max_configurations, valid_codes
from tunefork.tuner.space.grid import Codes, Values
from tunefork.tuner.space.lookup import Indices, Lookup
from tunefork.tuner.space.moves import Moves
from tunefork.tuner.space.permutation import Permutation
from tunefork.tuner.space.portable import Portable
from tunefork.tuner.space.unlisted import TooTightError, Unlisted
from tunefork.tuner.space.values import MAX_VALUES, parameter_value

_ABSENT = object()

# An estimate must exceed the limit by this factor before listing is given up.
_ESTIMATE_MARGIN = 2
_MAX_DRAWS = 20_000
"""For a sample that is taken again and again, where constraints reject most draws."""


class Space:
    """A search space: the combinations of parameter values that satisfy every constraint.

    It behaves like a sequence of configurations, each a dict from names to values. Searchers refer
    to a configuration by its index, or by its *codes*: the position of each parameter's value in
    `parameters[name]`.

    A space that is too large to list has no `codes` array and cannot be iterated. Code that should
    work on any space uses `size`, `sample`, `codes_of` and `index_array`.

    Args:
        parameters: The values of each parameter, by name: a list or a range, a `Permutation`, or a
            `Conditional`.
        constraints: Conditions that every configuration must meet. Each is an expression, or a
            function whose argument names are parameters.

    Attributes:
        parameters: The values of each parameter, by name.

    Examples:
        >>> from tunefork import Space
        >>> space = Space({"WGS": [64, 128, 256], "WPT": [1, 2, 4]}, ["WGS * WPT <= 512"])
        >>> len(space), space[0]
        (8, {'WGS': 64, 'WPT': 1})
        >>> {"WGS": 256, "WPT": 4} in space
        False
    """

    parameters: dict[str, Values]
    _unlisted: Unlisted | None = None
    _conditions: Portable[Conditions] | None = None

    def __init__(
        self,
        parameters: Mapping[str, Any],
        constraints: Iterable[Dependent] | Dependent = (),
    ) -> None:
        if isinstance(constraints, str) or not isinstance(constraints, Iterable):
            constraints = [constraints]
        conditions = Conditions(parameters)
        self.parameters = conditions.parameters
        if formulas := conditions.constraints():
            self._conditions = Portable(conditions)
        self._solve(formulas + [Formula(c, self.parameters, "constraint") for c in constraints])

    def _solve(self, formulas: list[Formula]) -> None:
        """List the configurations if they are few enough, and otherwise only number them."""
        limit = max_configurations(self.parameters)

        @cache
        def numbered() -> Unlisted | TooTightError:
            try:
                return Unlisted(self.parameters, formulas)
            except TooTightError as error:
                return error

        def is_too_large() -> bool:
            if math.prod(map(len, self.parameters.values())) <= limit:
                return False
            found = numbered()
            return isinstance(found, Unlisted) and found.size > limit * (
                1 if found.is_exact else _ESTIMATE_MARGIN
            )

        with suppress(TooLargeError):
            self._set_codes(valid_codes(self.parameters, formulas, is_too_large))
            return
        if isinstance(unlisted := numbered(), TooTightError):
            raise unlisted
        if unlisted.ranks <= limit and max(map(len, self.parameters.values())) <= MAX_VALUES:
            self._set_codes(unlisted.all_codes())
        else:
            self._unlisted = unlisted

    @classmethod
    def from_configurations(
        cls,
        rows: Iterable[Mapping[str, Any]],
        parameters: Mapping[str, Any] | None = None,
    ) -> Space:
        """Return the space of exactly these configurations, in this order and without repeats.

        Args:
            rows: The configurations, each a dict from names to values.
            parameters: The values of each parameter. By default they are those in `rows`, sorted.
        """
        rows = list(rows)
        if not rows:
            raise InputError("the space is empty: no configurations were given")
        names = list(rows[0] if parameters is None else parameters)
        for row in rows:
            if row.keys() != rows[0].keys() or len(row) != len(names):
                raise InputError(f"{describe_config(row)} should set exactly {', '.join(names)}")
        space = cls.__new__(cls)
        space.parameters = Conditions(
            parameters or {name: _distinct([row[name] for row in rows]) for name in names}
        ).parameters
        codes = space._encode(rows)
        for position in np.flatnonzero((codes < 0).any(axis=1))[:1]:
            raise InputError(f"{describe_config(rows[position])} has a value that is not listed")
        space._set_codes(codes)
        return space.subset(np.unique(space.find(codes))) if space._lookup.has_repeats() else space

    def _set_codes(self, codes: Codes) -> None:
        self.codes = np.asfortranarray(codes)
        self.codes.flags.writeable = False

    @cached_property
    def codes(self) -> Codes:
        """An array with a row of codes for each configuration. Only a listed space has it."""
        raise needs_list(self, "space.codes", "use space.codes_of(indices)")

    @property
    def listed(self) -> bool:
        """Whether every configuration is held in memory, as `codes` and iteration need."""
        return self._unlisted is None

    @property
    def size(self) -> int:
        """The number of configurations. Unlike `len`, it may be 2**63 or more."""
        return self._unlisted.size if self._unlisted else len(self.codes)

    @property
    def size_is_exact(self) -> bool:
        """False if `size` and `len` are estimated from a sample."""
        return self._unlisted is None or self._unlisted.is_exact

    def codes_of(self, indices: ArrayLike) -> Codes:
        """Return the codes of the configuration at an index, or a row of codes for each index."""
        if self._unlisted is None:
            if isinstance(indices, int):
                return np.asarray(self.codes[indices])
            # Transposed, since each column is contiguous.
            return np.asarray(self.codes.T.take(np.asarray(indices, dtype=np.intp), axis=1).T)
        given = np.asarray(indices, dtype=object)
        flat = self.index_array(given.ravel().tolist())
        flat[flat < 0] += self.size
        rows = self._unlisted.codes_of(flat)
        return rows if given.ndim else rows[0]

    def sample(self, rng: np.random.Generator, count: int) -> Indices:
        """Return the indices of uniformly random configurations, drawn with replacement.

        Args:
            rng: The random generator.
            count: The number of indices to draw.
        """
        require_count("count", count, minimum=0, optional=False)
        if self._unlisted:
            return self._unlisted.sample(rng, count)
        return rng.integers(self.size, size=count)

    def index_array(self, indices: Iterable[SupportsIndex]) -> Indices:
        """Return these indices as an array, whose dtype is `object` if any needs over 63 bits."""
        dtype = self._unlisted.index_dtype if self._unlisted else np.intp
        # A float is refused, since it has lost the last digits of a large index.
        return np.fromiter(map(operator.index, indices), dtype=dtype)

    def __len__(self) -> int:
        if (size := self.size) > sys.maxsize:
            raise InputError(
                f"the space has {describe_size(self)} configurations, which is more than len() "
                "can return; use space.size, and space.sample(rng, count) for random indices"
            )
        return size

    def __bool__(self) -> bool:
        return self.size > 0

    def __getitem__(self, index: SupportsIndex) -> Config:
        index = operator.index(index)
        if self._unlisted is None:
            codes = self.codes[index]
        elif -self.size <= index < self._unlisted.index_limit:
            codes = self.codes_of(index)
        else:
            raise IndexError(f"index {index} is out of the space's range")
        pairs = zip(self.parameters.items(), codes.tolist(), strict=True)
        return {name: values[code] for (name, values), code in pairs}

    def __iter__(self) -> Iterator[Config]:
        if self._unlisted:
            raise needs_list(self, "iteration", "use space.sample(rng, count)")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, config: object) -> bool:
        return isinstance(config, Mapping) and bool(self.indices([config])[0] >= 0)

    def __repr__(self) -> str:
        return f"<Space of {describe_size(self)} configurations over {', '.join(self.parameters)}>"

    def index(self, config: Mapping[str, Any]) -> int:
        """Return the index of a configuration, or raise an error that says why it is not valid.

        Args:
            config: The value of each parameter. An inactive parameter may be left out, or have any
                of its values.
        """
        if not isinstance(config, Mapping):
            raise InputError(f"a configuration is a dict of parameter values, not {config!r}")
        for name, value in config.items():
            if name not in self.parameters:
                raise InputError(unknown("parameter", name, self.parameters))
            if _code(self._positions[name], value) < 0:
                raise InputError(grid.not_among(name, value, self.parameters[name]))
        if self._conditions:
            config = self._conditions.value.complete(config)
        if missing := [name for name in self.parameters if name not in config]:
            raise InputError(f"the configuration lacks {', '.join(missing)}")
        if (index := int(self.indices([config])[0])) < 0:
            raise InputError(f"{describe_config(config)} breaks a constraint or a device limit")
        return index

    def indices(self, configs: Sequence[Mapping[str, Any]]) -> Indices:
        """Return the index of each configuration, or -1 for one that is not in the space."""
        complete = [len(config) == len(self.parameters) for config in configs]
        return np.where(complete, self._find(self._encode(configs)), -1)

    def where(self, constraint: Dependent) -> Space:
        """Return the part of this space that also satisfies another constraint.

        Args:
            constraint: An expression, or a function whose argument names are parameters.
        """
        formula = Formula(constraint, self.parameters, "constraint")
        if self._unlisted:
            return constrained(self, [formula])
        test = Constraint(formula, self.parameters, formula.label)
        keep = np.ones(len(self), dtype=bool)
        for chunk in grid.chunks(len(self)):
            columns = {name: column[chunk] for name, column in self._columns.items()}
            keep[chunk] = test.filter(columns, keep[chunk])
        if not keep.any():
            raise test.empty_space_error()
        return self.subset(keep)

    def subset(self, rows: Indices | NDArray[np.bool_] | slice) -> Space:
        """The listed space of the chosen rows, over the same parameters and codes."""
        if not isinstance(rows, slice) and np.asarray(rows).dtype == bool:
            rows = np.arange(len(self.codes))[rows]
        space = self._blank()
        space._set_codes(self.codes[rows] if isinstance(rows, slice) else self.codes_of(rows))
        return space

    def _blank(self) -> Space:
        """A space over the same parameters, whose configurations are yet to be set."""
        space = Space.__new__(Space)
        space.parameters = self.parameters
        if self._conditions:
            space._conditions = self._conditions
        return space

    def evaluate(self, formula: Formula) -> tuple[Column, Indices]:
        """The values that `formula` takes, and which of them each configuration has."""
        if self._unlisted:
            raise needs_list(self, "space.evaluate", "use it on a subset")
        return grid.evaluate(formula, self.parameters, self._columns, len(self))

    def find(self, codes: ArrayLike) -> Any:
        """Return the index of the configuration with these codes, or -1 if it is not valid.

        Args:
            codes: One row of codes, or several rows to get an array of indices.
        """
        rows = self._rows(codes)
        return self._find_one(rows) if rows.ndim == 1 else self._find(rows)

    def nearest(self, codes: ArrayLike, rng: np.random.Generator) -> Any:
        """Return the index of the valid configuration that is the fewest steps from these codes.

        A step moves one parameter to an adjacent value, to any other if its values are strings, to
        a tuple with the closest items, or to an order with two items swapped. In a large space, a
        row that is far from all valid ones gives a close one, which may not be the closest.

        Args:
            codes: One row of codes, or several rows to get an array of indices.
            rng: The random generator that breaks ties.
        """
        rows = self._rows(codes)
        if rows.ndim == 1 and (index := self._find_one(rows)) >= 0:
            return index
        table = self._settled(np.minimum(np.maximum(np.atleast_2d(rows), 0), self._last_codes))
        found = self._find(table)
        for invalid in np.flatnonzero(found < 0):
            if self._unlisted:
                found[invalid] = self._unlisted.close_to(table[invalid], self._moves, rng)
            else:
                closest = self._closest(table[invalid])
                found[invalid] = closest[rng.integers(len(closest))]
        return int(found[0]) if rows.ndim == 1 else found

    def neighbours(self, index: int, distance: int = 1) -> Indices:
        """Return the indices of the configurations that differ from one in a few parameters.

        A permutation differs by one swap. Parameters that a change makes active or inactive are not
        counted. An unlisted space returns a selection where there are very many neighbours.

        Args:
            index: The index of the configuration.
            distance: The most parameters that may differ.
        """
        if self._has_special_neighbours:
            row = self.codes_of(index)
            rows = self._settled(self._moves.around(row, distance))
            found = self._find(rows[(rows != row).any(axis=1)])
            return np.unique(found[found >= 0])
        if distance == 1:
            return self._lookup.one_change_from(self.codes[index])
        steps = [
            (np.arange(len(values)) != code).astype(np.intp)
            for values, code in zip(self.parameters.values(), self.codes[index], strict=True)
        ]
        found = self._lookup.within(steps, distance)
        return np.asarray(found[found != index])

    def _closest(self, row: Codes) -> Indices:
        moves = self._moves
        if self._last_codes.max() >= MAX_VALUES:  # some orders of a long permutation
            distances = moves.distances(row, self.codes)
            return np.flatnonzero(distances == distances.min())
        # Most repairs take one step, and those are found with no search.
        near = self._lookup.one_change_from(row)
        adjacent: Indices = near[moves.distances(row, self.codes[near]) == 1]
        if len(adjacent):
            return adjacent
        each = enumerate(zip(row.tolist(), self._last_codes.tolist(), strict=True))
        return self._lookup.closest(
            [moves.steps_in(column, code, np.arange(last + 1)) for column, (code, last) in each]
        )

    def _settled(self, rows: Codes) -> Codes:
        return self._conditions.value.apply(rows) if self._conditions else rows

    def _find(self, rows: Codes) -> Indices:
        return (self._unlisted or self._lookup).find(rows)

    def _find_one(self, row: Codes) -> int:
        if self._unlisted:
            return int(self._unlisted.find(row[None])[0])
        return self._lookup.find_one(row.tolist())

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
    def _positions(self) -> dict[str, grid.Positions]:
        return {name: grid.positions_of(values) for name, values in self.parameters.items()}

    @cached_property
    def _last_codes(self) -> Indices:
        return np.array([len(values) - 1 for values in self.parameters.values()], dtype=np.intp)

    @cached_property
    def _has_special_neighbours(self) -> bool:
        """Whether they come from trying `Moves`, and not from the list alone."""
        has_orders = any(isinstance(values, Permutation) for values in self.parameters.values())
        return bool(self._unlisted or self._conditions or has_orders)

    @cached_property
    def _moves(self) -> Moves:
        return Moves(self.parameters)

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.codes, [len(values) for values in self.parameters.values()])


def describe_size(space: Space) -> str:
    """Such as `1,024`, or `about 2.5e+15` for an estimate."""
    return f"{space.size:,}" if space.size_is_exact else f"about {Decimal(space.size):.1e}"


def needs_list(space: Space, what: str, advice: str) -> InputError:
    return InputError(
        f"{what} needs a list of all configurations, and this space of {describe_size(space)} "
        f"is too large to list; {advice}"
    )


def constrained(space: Space, formulas: Sequence[Formula]) -> Space:
    """An unlisted space with further constraints. It is listed if they leave few enough."""
    assert space._unlisted
    narrowed = space._blank()
    narrowed._solve([*space._unlisted.formulas.value, *formulas])
    return narrowed


def quick_sample(space: Space, rng: np.random.Generator, count: int) -> Indices:
    """`space.sample`, but of fewer where constraints reject so many draws that it would be slow."""
    if space._unlisted:
        count = min(count, max(1, int(max(count, _MAX_DRAWS) * space._unlisted.acceptance)))
    return space.sample(rng, count)


def neighbour_steps(space: Space, index: int, neighbours: Indices) -> Codes:
    """How far each of `space.neighbours(index)` is in each parameter, to prefer the close ones."""
    differences = abs(space.codes_of(neighbours) - space.codes_of(index))
    return space._moves.capped(differences) if space._has_special_neighbours else differences


def canonical_indices(space: Space, indices: list[int]) -> list[int]:
    """The index that `find` gives for each configuration, or -1 if the number is no index.

    It differs from the one given only in a space whose size is an estimate.
    """
    limit = space._unlisted.index_limit if space._unlisted else space.size
    if indices and not (min(indices) >= 0 and max(indices) < limit):
        return [index if 0 <= index < limit else -1 for index in indices]
    return indices if space.size_is_exact else list(space.find(space.codes_of(indices)).tolist())


def content_of(space: Space) -> Codes | str:
    """What a digest covers beside the parameters: the codes, or else the constraints."""
    if space._unlisted is None:
        return space.codes
    formulas = space._unlisted.formulas.value
    return identify([f.identity if isinstance(f, ColumnTest) else f.definition for f in formulas])


def _distinct(values: list[Any]) -> set[Any]:
    try:
        return set(values)
    except TypeError:
        return set(map(parameter_value, values))


def _code(positions: grid.Positions, value: object) -> int:
    """The value's position, or -1."""
    try:
        return positions.get(value, -1)
    except TypeError:
        with suppress(InputError):
            return positions.get(parameter_value(value), -1)
        return -1
