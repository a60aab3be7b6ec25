"""A value that may depend on the configuration: a constant, an expression or a callable."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

import numpy as np

from tunefork.tuner.errors import InputError, closest, describe_exception, unknown
from tunefork.tuner.expressions.arithmetic import objects
from tunefork.tuner.expressions.expression import Column, Columns, Expression

Value = bool | int | float | str
_Item = Value | None
ParameterValue = _Item | tuple[_Item | tuple[_Item, ...], ...]
Config = dict[str, ParameterValue]
Dependent = Value | np.generic | Callable[..., Any]

_parse = lru_cache(maxsize=1024)(Expression)

_NO_ARGUMENTS = (
    ". A constraint cannot use a kernel's arguments: write the value into it or, with Triton, use "
    "triton.heuristics, or configs with prune_configs_by"
)


class Formula:
    """`definition`, checked against the `known` names and ready to evaluate.

    A callable receives the parameters that its arguments name. If it has a single argument that
    resembles no parameter, such as `config`, it receives the whole configuration as a dict.
    `role` says in messages what the value is for. `derived` names further values that it may use.
    """

    def __init__(
        self,
        definition: Dependent | ParameterValue,
        known: Collection[str],
        role: str,
        derived: Mapping[str, "Formula"] | None = None,
    ) -> None:
        derived = derived or {}
        known = [*known, *derived]
        self.definition = definition
        self._whole_argument: str | None = None
        self._by_position: list[str] = []
        self.label = f"{role} {_describe(definition)}"
        if isinstance(definition, str):
            self._uses = _parse(definition).names
        elif callable(definition):
            self._uses = self._read_signature(definition, known)
        else:
            self._uses = []
        for name in self._uses:
            if name not in known:
                hint = _NO_ARGUMENTS if role == "constraint" and not closest(name, known) else ""
                raise InputError(f"{self.label}: {unknown('parameter', name, known)}{hint}")
        self._derived = {name: derived[name] for name in self._uses if name in derived}
        dependencies = [derived[name].names if name in derived else [name] for name in self._uses]
        self.names: list[str] = list(dict.fromkeys(chain.from_iterable(dependencies)))
        """The parameters that the value depends on."""

    def __call__(self, config: Mapping[str, Any]) -> Any:
        columns = {name: objects([config[name]]) for name in self.names}
        return self.over(columns, 1)[0]

    def over(self, columns: Columns, rows: int) -> Column:
        """The value in each of `rows` configurations, given a column for each of `names`."""
        derived = {name: formula.over(columns, rows) for name, formula in self._derived.items()}
        try:
            return self._evaluate({**columns, **derived}, rows)
        except (Exception, SystemExit) as error:
            if rows == 1:
                raise InputError(self._explain(error, columns)) from error
            failure = error
            cause = describe_exception(error)
        # Halve the rows until one is left, to name a configuration that fails.
        for half in np.array_split(np.arange(rows), 2):
            self.over({name: column[half] for name, column in columns.items()}, len(half))
        raise InputError(f"{self.label} failed: {cause}") from failure

    def _evaluate(self, columns: Columns, rows: int) -> Column:
        if isinstance(self.definition, str):
            return _parse(self.definition).evaluate(columns, rows)
        lists = [columns[name].tolist() for name in self._uses]
        values: Iterator[Any]
        if not lists:
            values = (self.call({}) for _ in range(rows))
        elif callable(self.definition) and self._by_position == self._uses:
            values = map(self.definition, *lists)
        else:
            configs = map(dict, map(zip, repeat(self._uses), zip(*lists, strict=True)))
            values = map(self.call, configs)
        return np.fromiter(values, dtype=object, count=rows)

    def call(self, values: dict[str, Any]) -> Any:
        """The constant, or the callable's result for these values, which may be of any type."""
        if not callable(self.definition):
            return self.definition
        if self._whole_argument:
            return self.definition(values)
        return self.definition(*[values.pop(name) for name in self._by_position], **values)

    def _read_signature(self, function: Callable[..., Any], known: Collection[str]) -> list[str]:
        try:
            arguments = inspect.signature(function).parameters.values()
        except ValueError:
            raise InputError(f"{self.label} has no signature; wrap it in a lambda") from None
        if any(argument.kind is argument.VAR_KEYWORD for argument in arguments):
            return list(known)
        used = [a for a in arguments if a.name in known or a.default is a.empty]
        names = [argument.name for argument in used]
        unknown_name = names[0] if len(names) == 1 and names[0] not in known else None
        if unknown_name and (unknown_name == "config" or closest(unknown_name, known) is None):
            self._whole_argument = unknown_name
            return list(known)
        # By position is several times quicker, but a wrapper may take only keywords.
        leading = used == list(arguments)[: len(used)] and not hasattr(function, "__wrapped__")
        self._by_position = [
            a.name
            for a in used
            if a.kind is a.POSITIONAL_ONLY or (leading and a.kind is a.POSITIONAL_OR_KEYWORD)
        ]
        return names

    def _explain(self, error: BaseException, columns: Columns) -> str:
        where = describe_config({name: columns[name][0] for name in self.names})
        message = f"{self.label} failed at {where}: {describe_exception(error)}"
        if self._whole_argument and isinstance(error, TypeError):
            message += f" ({self._whole_argument!r} is not a parameter, so it got the whole dict)"
        elif isinstance(error, TypeError) and "NoneType" in str(error):
            for name in [name for name in self.names if columns[name][0] is None][:1]:
                message += f" (test `{name} is None` first)"
        return message


def read_value(text: str) -> Value:
    """Parse typed text as a number or a bool if possible, and else as a string without quotes."""
    for number in int, float:
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False}.get(text.lower(), text.strip("'\""))


def describe_config(config: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in config.items()) or "(no parameters)"


def _describe(definition: object) -> str:
    code = getattr(definition, "__code__", None)
    if code is None:
        return repr(definition)
    arguments = ", ".join(code.co_varnames[: code.co_argcount])
    return f"{code.co_name}({arguments}) at line {code.co_firstlineno}"
