"""Parameters that only count under a condition.

An inactive parameter is fixed at one value by a constraint, so configurations that differ only in
it are one configuration.
"""

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.arithmetic import objects
from tunefork.tuner.expressions.expression import Columns, tree_of
from tunefork.tuner.expressions.formula import Dependent, Formula, ParameterValue
from tunefork.tuner.space import grid
from tunefork.tuner.space.constraint import ColumnTest, Mask
from tunefork.tuner.space.grid import Codes, Parameters, Values
from tunefork.tuner.space.permutation import Permutation
from tunefork.tuner.space.values import parameter_value


class _Default(Enum):
    FIRST_VALUE = "the first value"


@dataclass(frozen=True)
class Conditional:
    """The values of a parameter that matters only under a condition.

    While the condition is false, the parameter is inactive and has a single value, so that
    equivalent configurations are not measured twice.

    Args:
        values: The values that the parameter takes while it is active.
        when: The condition, as an expression or a function of other parameters.
        otherwise: The value while it is inactive, which need not be among `values`. The default is
            the first of them.

    Examples:
        >>> from tunefork import Conditional, Space
        >>> width = Conditional([2, 4], when="VECTORISE", otherwise=1)
        >>> space = Space({"VECTORISE": [False, True], "WIDTH": width})
        >>> [(config["VECTORISE"], config["WIDTH"]) for config in space]
        [(False, 1), (True, 2), (True, 4)]
    """

    values: Iterable[Any]
    when: Dependent
    otherwise: Any = _Default.FIRST_VALUE

    def __post_init__(self) -> None:
        if isinstance(self.values, Conditional):
            raise InputError("a Conditional cannot hold another; join their conditions with `and`")
        # Anything else would be a constant, and a dict or a list is always true.
        if not (isinstance(self.when, str | bool | np.bool_) or callable(self.when)):
            raise InputError(
                "a Conditional's `when` is an expression, such as 'CACHE == 1 and TILE > 8', "
                f"or a function, not {self.when!r}"
            )


@dataclass(frozen=True)
class _Inactive:
    """The value of an inactive parameter."""

    value: ParameterValue
    code: int
    exclusive: bool
    """Whether an active parameter never has it. Its code is then 0."""


class Conditions:
    """The conditional ones among the parameters `given`, and the cleaned values of all."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        if not isinstance(given, Mapping):
            grid.clean_parameters(given)  # says what is wrong
        conditionals = {n: c for n, c in given.items() if isinstance(c, Conditional)}
        self.parameters = grid.clean_parameters(
            {**given, **{name: conditional.values for name, conditional in conditionals.items()}}
        )
        self._inactive: dict[str, _Inactive] = {}
        self._alternatives: dict[str, list[Formula]] = {}
        for name, conditional in conditionals.items():
            self.parameters[name], self._inactive[name] = _with_inactive_value(
                name, self.parameters[name], conditional.otherwise
            )
            self._alternatives[name] = _alternatives(name, conditional.when, self.parameters)
        self._uses = _dependencies(self._alternatives)

    def constraints(self) -> list[Formula]:
        return [
            ColumnTest(
                [*uses, name],
                partial(self._holds, name),
                f"the condition of {name}",
                identity=[
                    self._inactive[name].code,
                    *(f.definition for f in self._alternatives[name]),
                ],
            )
            for name, uses in self._uses.items()
        ]

    def apply(self, rows: Codes) -> Codes:
        """The rows with each inactive parameter at its fixed value, and each active one off it."""
        rows = rows.copy()
        codes = dict(zip(self.parameters, rows.T, strict=True))
        for name, uses in self._uses.items():
            columns = {n: grid.values_at(self.parameters[n], codes[n]) for n in uses}
            inactive = self._inactive[name]
            active = self._active(name, columns, len(rows))
            codes[name][:] = np.where(active, codes[name].clip(inactive.exclusive), inactive.code)
        return rows

    def complete(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """`config` with the fixed value for each inactive parameter, whatever it had for that."""
        completed = dict(config)
        for name, uses in self._uses.items():
            if all(other in completed for other in uses):
                columns = {n: objects([parameter_value(completed[n])]) for n in uses}
                if not self._active(name, columns, 1)[0]:
                    completed[name] = self._inactive[name].value
        return completed

    def _holds(self, name: str, columns: Columns, rows: int) -> Mask:
        inactive, active = self._inactive[name], self._active(name, columns, rows)
        fixed = np.array([value == inactive.value for value in columns[name]], dtype=bool)
        return np.asarray(active != fixed if inactive.exclusive else active | fixed)

    def _active(self, name: str, columns: Columns, rows: int) -> Mask:
        """An alternative that names an inactive parameter is false, and is not evaluated."""
        active = np.zeros(rows, dtype=bool)
        for formula in self._alternatives[name]:
            undecided = ~active
            for parent in self._alternatives.keys() & formula.names:
                undecided &= self._active(parent, columns, rows)
            if count := int(undecided.sum()):
                chosen = {n: columns[n][undecided] for n in formula.names}
                active[undecided] = formula.over(chosen, count).astype(bool)
        return active


def _with_inactive_value(name: str, values: Values, otherwise: object) -> tuple[Values, _Inactive]:
    try:
        value = values[0] if otherwise is _Default.FIRST_VALUE else parameter_value(otherwise)
    except InputError as error:
        raise InputError(f"parameter {name}: {error}") from None
    if value in values:
        return values, _Inactive(values[code := values.index(value)], code, exclusive=False)
    if isinstance(values, Permutation):
        raise InputError(f"parameter {name}: otherwise must be an order of {list(values.items)}")
    return (value, *values), _Inactive(value, 0, exclusive=True)


def _alternatives(name: str, when: Dependent, parameters: Parameters) -> list[Formula]:
    """The operands of the condition's `or`, or else the whole condition."""
    formula = Formula(when, parameters, role := f"the condition of {name},")
    if callable(when) and name in formula.names:
        raise InputError(
            f"{formula.label}, must take only the parameters that it depends on, as in "
            "lambda VECTORISE: VECTORISE"
        )
    match tree_of(when) if isinstance(when, str) else None:
        case ast.BoolOp(op=ast.Or(), values=operands):
            return [Formula(ast.unparse(operand), parameters, role) for operand in operands]
    return [formula]


def _dependencies(alternatives: Mapping[str, list[Formula]]) -> dict[str, list[str]]:
    """All the parameters that decide whether each is active. Parents come before children."""
    direct = {name: [n for f in each for n in f.names] for name, each in alternatives.items()}
    try:
        order = list(TopologicalSorter(direct).static_order())
    except CycleError as error:
        cycle = " depends on ".join(reversed(error.args[1]))
        raise InputError(f"the conditions form a cycle: {cycle}") from None
    uses: dict[str, list[str]] = {}
    for name in filter(direct.__contains__, order):
        inherited = [n for parent in direct[name] for n in uses.get(parent, ())]
        uses[name] = list(dict.fromkeys(inherited + direct[name]))
    return uses
