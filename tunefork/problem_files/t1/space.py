"""The search space of a T1 file: its parameters and conditions."""

import math
import sys
from typing import Any

from tunefork.problem_files.t1 import schema
from tunefork.problem_files.t1.parsing import error_context, warn
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.expressions.expression import MAX_LIST, Expression, list_of
from tunefork.tuner.expressions.formula import Formula, ParameterValue
from tunefork.tuner.expressions.work_limit import limit_work
from tunefork.tuner.space.diagram_builder import MAX_EDGES
from tunefork.tuner.space.space import Space
from tunefork.tuner.space.values import parameter_value

MAX_STEPS = 300_000_000
MAX_SECONDS = 20
_MAX_CONDITION_STEPS = 5_000_000_000
_MAX_COMBINATIONS = 100_000_000
"""A condition over more combinations is evaluated only after others have pruned the space."""
_MAX_TO_LIST = 10**10
"""One over more is expected to be counted by a decision diagram, whose work is limited."""


def read_space(section: schema.ConfigurationSpace) -> Space:
    parameters: dict[str, list[ParameterValue]] = {}
    with limit_work(MAX_STEPS, MAX_SECONDS):
        for parameter in section.tuning_parameters:
            with error_context(f"parameter {parameter.name}"):
                if parameter.name in parameters:
                    raise InputError("it is listed twice")
                parameters[parameter.name] = _values(parameter)
            if sum(map(len, parameters.values())) > MAX_LIST:
                raise InputError(f"all parameters together are limited to {MAX_LIST:,} values")
        for position, condition in enumerate(section.conditions):
            with error_context(location := f"Conditions[{position}]"):
                Formula(condition.expression, parameters, "Expression")
            # Only a warning, since the parameters are taken from the expression itself.
            if invalid := [name for name in condition.parameters if name not in parameters]:
                warn(f"{location}.Parameters: {unknown('parameter', invalid[0], parameters)}")
        conditions = [condition.expression for condition in section.conditions]
        if sum(_evaluation_steps(text, parameters) for text in conditions) > _MAX_CONDITION_STEPS:
            raise InputError(
                f"the conditions may take more than the limit of {_MAX_CONDITION_STEPS:,} "
                "operations; split them into short ones that each name few parameters"
            )
        return Space(parameters, conditions)


def _evaluation_steps(condition: str, parameters: dict[str, list[ParameterValue]]) -> int:
    expression = Expression(condition)
    combinations = math.prod(len(parameters[name]) for name in expression.names)
    if combinations > _MAX_TO_LIST:
        return expression.steps * MAX_EDGES
    return expression.steps * min(combinations, _MAX_COMBINATIONS)


def _values(parameter: schema.Parameter) -> list[ParameterValue]:
    given = parameter.values
    if isinstance(given, str) and parameter.type == "bool":
        given = given.replace("true", "True").replace("false", "False")
    listed = list_of(given) if isinstance(given, str) else given
    values = list(dict.fromkeys(_convert(value, parameter.type) for value in listed))
    if len(values) < len(listed):
        warn(f"parameter {parameter.name} lists a value twice; it is tried once")
    if parameter.type in ("int", "uint") and any(isinstance(value, float) for value in values):
        warn(f"parameter {parameter.name} has the Type {parameter.type}; its fractions are kept")
    return values


def _convert(value: Any, kind: str) -> ParameterValue:
    match kind, value:
        case (_, None) | ("string", tuple()):
            return parameter_value(value)
        case _, tuple():
            return parameter_value([_convert(item, kind) for item in value])
        case "string", _:
            return str(value)
        case _, (int() | float()) if not abs(value) <= sys.float_info.max:
            raise InputError(f"{value!r:.60} is not a number that a double can hold")
        case "bool", (0 | 1):
            return bool(value)
        case "float", (int() | float()):
            return float(value)
        case (("int" | "uint"), (int() | float())) if kind == "int" or value >= 0:
            return int(value) if value % 1 == 0 else value
    raise InputError(f"{value!r:.60} is not of the Type {kind}")
