"""The `Problem` of a built-in kernel, which makes its arrays only when they are needed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any

from tunefork.tuner.problem.arguments import Argument, Lazy, WrittenArray
from tunefork.tuner.problem.launch import Launch
from tunefork.tuner.problem.problem import Problem


class BuiltInProblem(Problem):
    """It is planned from a twin with `Lazy` arrays, but a user who reads it gets NumPy's.

    A copy from `dataclasses.replace` has read them, and is an ordinary problem.
    """

    @classmethod
    def of(cls, *arguments: Any, **keywords: Any) -> Problem:
        """Takes what `Problem` takes."""
        twin, problem = Problem(*arguments, **keywords), object.__new__(cls)
        vars(problem).update(vars(twin), _twin=twin)
        del vars(problem)["arguments"], vars(problem)["launches"]
        return problem

    @property
    def _planned(self) -> Problem:
        twin: Problem = vars(self).get("_twin", self)
        # Once the user has the list of arguments, it may have been edited in place.
        return self if "arguments" in vars(self) else twin

    @cached_property
    def arguments(self) -> list[Argument]:
        return _made(vars(self)["_twin"].arguments)

    @cached_property
    def launches(self) -> Any:
        launches = vars(self)["_twin"].launches
        if callable(launches):
            return wraps(launches)(lambda *given, **named: _made_in(launches(*given, **named)))
        return launches and _made_in(launches)


def _made(arguments: Sequence[Argument]) -> list[Argument]:
    for argument in arguments:
        if isinstance(argument, WrittenArray):
            argument.array = argument.array  # in place of the `Lazy`, whose copies lack its values
    return [argument.array if isinstance(argument, Lazy) else argument for argument in arguments]


def _made_in(launches: Sequence[Launch]) -> list[Launch]:
    return [replace(launch, arguments=_made(launch.arguments)) for launch in launches]
