"""Deciding a constraint for millions of rows, with as few evaluations in Python as possible."""

import ast
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.arithmetic import objects
from tunefork.tuner.expressions.expression import Column, Columns, tree_of
from tunefork.tuner.expressions.formula import Formula
from tunefork.tuner.expressions.intervals import Interval, Unbounded, truth_of
from tunefork.tuner.expressions.work_limit import count_work
from tunefork.tuner.space import grid
from tunefork.tuner.space.grid import Codes, Parameters

Mask = NDArray[np.bool_]

# With no more combinations than this, evaluating them all is as quick as bounding them.
_MAX_WITHOUT_BOUNDS = 4096
_MAX_CACHED = 1 << 24
_SPOT_CHECKS = 200
_UNKNOWN, _FALSE, _TRUE = range(3)


class ColumnTest(Formula):
    """A constraint that tunefork adds, as a function of columns of values and their length.

    `identity` stands for it in a digest.
    """

    def __init__(
        self,
        names: Iterable[str],
        test: Callable[[Columns, int], Mask],
        label: str,
        identity: object = None,
    ) -> None:
        super().__init__(None, (), label)
        self.names, self.label, self.identity = list(dict.fromkeys(names)), label, identity
        self._test = test

    def over(self, columns: Columns, rows: int) -> Column:
        return self._test(columns, rows).astype(object) if rows else objects([])


class Constraint:
    """A formula that must be true. `label` names what the user wrote, of which it may be a part."""

    def __init__(self, formula: Formula, parameters: Parameters, label: str) -> None:
        self.names = formula.names
        self.label = label
        self.combinations = math.prod(len(parameters[name]) for name in self.names)
        self.evaluations = 0
        """How many rows have taken an evaluation in Python so far."""
        self._formula = formula
        self._parameters = parameters

    def empty_space_error(self) -> InputError:
        return InputError(f"the space is empty: no configuration is left after {self.label}")

    def filter(self, columns: Mapping[str, Codes], valid: Mask) -> Mask:
        """The `valid` rows that satisfy it, or that still can if `columns` lacks a parameter.

        The columns need only broadcast to the shape of `valid`.
        """
        count_work()  # bounds count no steps, but a file's time limit applies to them too
        complete = all(name in columns for name in self.names)
        if self._boundable and (truth := self._bound(columns)) is not None:
            valid = np.asarray(valid & (truth.high > 0))
            if complete and (undecided := valid & (truth.low == 0)).any():
                valid[undecided] = self._evaluate(columns, undecided)
            return valid
        if not complete:
            return valid
        if self.combinations <= _MAX_CACHED:
            return self._evaluate_cached(columns, valid)
        holds = np.zeros_like(valid)
        holds[valid] = self._evaluate(columns, valid)
        return holds

    def is_certain(self, columns: Mapping[str, Codes]) -> Mask:
        """Whether bounds show that it holds, whatever the parameters that `columns` lacks."""
        truth = self._bound(columns) if self._boundable else None
        return np.asarray(truth is not None and truth.low > 0)

    def _evaluate_cached(self, columns: Mapping[str, Codes], valid: Mask) -> Mask:
        """Evaluate each distinct combination once, and cache the result."""
        radices = [len(self._parameters[name]) for name in self.names]
        strides = grid.strides_of(radices)
        terms = (columns[name] * stride for name, stride in zip(self.names, strides, strict=True))
        keys = np.broadcast_to(sum(sorted(terms, key=np.size)), valid.shape)
        cached = self._cache[keys]
        if (unknown := valid & (cached == _UNKNOWN)).any():
            new = np.sort(keys[unknown])
            new = new[np.diff(new, prepend=-1) > 0]
            each = zip(self.names, strides, radices, strict=True)
            codes = {name: new // stride % radix for name, stride, radix in each}
            holds = self._evaluate(codes, np.ones(len(new), dtype=bool))
            self._cache[new] = np.where(holds, _TRUE, _FALSE)
            cached = self._cache[keys]
        return np.asarray(valid & (cached == _TRUE))

    def _evaluate(self, columns: Mapping[str, Codes], chosen: Mask) -> Mask:
        values = {
            name: self._values_at(name, np.broadcast_to(columns[name], chosen.shape)[chosen])
            for name in self.names
        }
        self.evaluations += (rows := int(chosen.sum()))
        return self._formula.over(values, rows).astype(bool)

    def _values_at(self, name: str, codes: Codes) -> Column:
        if name in self._values:
            return self._values[name][codes]
        return grid.values_at(self._parameters[name], codes)

    def _bound(self, columns: Mapping[str, Codes]) -> Interval | None:
        try:
            intervals = {
                name: Interval(numbers[columns[name]])
                if name in columns
                else Interval(numbers.min(), numbers.max())
                for name, numbers in self._numbers.items()
            }
            with np.errstate(all="ignore"):
                if self.tree:
                    return truth_of(self.tree, intervals)
                value = self._formula.call(intervals)
                return value.truth() if isinstance(value, Interval) else None
        except (Unbounded, Exception):  # a callable may do anything with an interval
            return None

    @cached_property
    def _boundable(self) -> bool:
        """Whether bounds are worth trying. A callable must treat intervals as it does numbers."""
        if self.combinations <= _MAX_WITHOUT_BOUNDS:
            return False
        values = (value for n in self.names for value in grid.examples(self._parameters[n]))
        if not all(isinstance(value, int | float) for value in values):
            return False
        if self.tree:
            return True
        rng = np.random.default_rng(0)
        sample = {n: rng.integers(len(self._parameters[n]), size=_SPOT_CHECKS) for n in self.names}
        if (truth := self._bound(sample)) is None:
            return False
        try:
            holds = self._evaluate(sample, np.ones(_SPOT_CHECKS, dtype=bool))
        except InputError:
            return False
        return bool(((truth.low <= holds) & (holds <= truth.high)).all())

    @cached_property
    def tree(self) -> ast.expr | None:
        """None unless it is an expression."""
        definition = self._formula.definition
        return tree_of(definition) if isinstance(definition, str) else None

    @cached_property
    def _cache(self) -> NDArray[np.int8]:
        return np.zeros(self.combinations, dtype=np.int8)

    @cached_property
    def _values(self) -> dict[str, Column]:
        each = ((name, self._parameters[name]) for name in self.names)
        return {name: objects(values) for name, values in each if isinstance(values, tuple)}

    @cached_property
    def _numbers(self) -> dict[str, NDArray[np.float64]]:
        return {name: values.astype(np.float64) for name, values in self._values.items()}


def parts_of(formula: Formula, parameters: Parameters) -> list[Constraint]:
    """`a < b < c and d` as three constraints, each of which can prune on its own."""
    parts = [formula]
    definition = formula.definition
    if isinstance(definition, str) and len(nodes := list(_conjuncts(tree_of(definition)))) > 1:
        # Unparsed, a part may exceed the length or depth limit; then nothing is split.
        with suppress(InputError, RecursionError):
            parts = [Formula(ast.unparse(node), parameters, "constraint") for node in nodes]
    return [Constraint(part, parameters, formula.label) for part in parts]


def connected(parameters: Parameters, constraints: list[Constraint]) -> list[list[str]]:
    """The parameters, in groups that no constraint spans. Constants get an empty group."""
    groups = [{name} for name in parameters]
    for constraint in constraints:
        joined = [group for group in groups if not group.isdisjoint(constraint.names)]
        groups = [group for group in groups if group not in joined] + [set().union(*joined)]
    return [[name for name in parameters if name in group] for group in groups]


def _conjuncts(node: ast.expr) -> Iterator[ast.expr]:
    match node:
        case ast.BoolOp(op=ast.And(), values=values):
            for value in values:
                yield from _conjuncts(value)
        case ast.Compare(left=left, ops=ops, comparators=rights):
            for first, op, second in zip([left, *rights], ops, rights, strict=False):
                yield ast.Compare(first, [op], [second])
        case _:
            yield node
