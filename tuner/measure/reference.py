"""Expected values from a problem's reference: a NumPy function, or a kernel."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tunefork.tuner.digest import digest
from tunefork.tuner.errors import InputError, describe_exception, unknown
from tunefork.tuner.expressions.formula import Config, Formula
from tunefork.tuner.measure.kernel_data import KernelData, ReferenceLaunch, outputs_of
from tunefork.tuner.problem.arguments import (
    Constant,
    Scalar,
    WrittenArray,
    array_of,
    expected_for,
    is_buffer,
)
from tunefork.tuner.problem.bounded_cache import BoundedCache
from tunefork.tuner.problem.dependent_arguments import Slots
from tunefork.tuner.problem.launch import Launch
from tunefork.tuner.problem.planner import Planner
from tunefork.tuner.problem.problem import Problem, planner_for
from tunefork.tuner.space.space import Space


class ReferenceFunction:
    """Calls a NumPy reference once for each distinct set of arguments."""

    def __init__(self, function: Callable[..., Any], planner: Planner) -> None:
        self._function, self._planner = function, planner
        self.keywords = _required_keywords(function)
        """The parameters that it takes after the kernel's arguments; `config` is all of them."""
        for name in self.keywords:
            if name not in (known := [*planner.parameters, "config"]):
                raise InputError(f"the reference: {unknown('parameter', name, known)}")
        self._varying = {*self.keywords, *planner.names_used_by_functions}
        self._answers = BoundedCache[list[Any]](
            lambda answers: sum(getattr(answer, "nbytes", 0) for answer in answers)
        )

    def expected(self, slots: Slots, config: Config) -> tuple[str, dict[WrittenArray, Any]]:
        """A digest of what the reference is given, and the expected value of each output."""
        arguments = [self._evaluated(a, config) for a in slots.values(self._planner.listed)]
        keywords = {name: config.get(name, dict(config)) for name in self.keywords}
        contents = [
            slots.of_buffer(a).content if is_buffer(a) else _host_value(a) for a in arguments
        ]
        key = digest(contents, keywords)
        outputs = list(dict.fromkeys(a for a in arguments if isinstance(a, WrittenArray)))
        answers = self._answers.get(key, lambda: self._call(arguments, keywords))
        self._answers.trim(keep=[key])
        return key, {o: a for o, a in zip(outputs, answers, strict=True) if o.array.size}

    def _evaluated(self, argument: Any, config: Config) -> Any:
        """A `Scalar`'s value, unless that alone would make the reference run again."""
        if not isinstance(argument, Scalar):
            return argument
        planner = self._planner
        value = Formula(argument.value, planner.parameters, "a Scalar", planner.defines)
        known = self._varying.issuperset(value.names) or "config" in self.keywords
        return np.array(value(config), argument.dtype)[()] if known else None

    def _call(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
        values = list(map(_host_value, arguments))
        pairs = zip(arguments, values, strict=True)
        copies = {a: value for a, value in pairs if isinstance(a, WrittenArray)}
        try:
            returned = self._function(*values, **keywords)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(
                f"the reference raised {describe_exception(error)} "
                f"(it is called with the problem's {len(values)} arguments, in order)"
            ) from error
        if returned is None:
            return list(copies.values())
        answers = returned if isinstance(returned, tuple | list) else [returned]
        if len(answers) != len(copies):
            raise InputError(
                f"the reference returned {len(answers)} values, for {len(copies)} Output and InOut "
                "arguments"
            )
        return [
            expected_for(output, answer, "what the reference returned")
            for output, answer in zip(copies, answers, strict=True)
        ]


class ReferenceKernel:
    """Plans the reference kernel of a problem whose arguments follow the configuration."""

    def __init__(self, problem: Problem, launch: Launch, planner: Planner, space: Space) -> None:
        self._space = space
        self._planner = planner_for(with_only(problem, launch))
        self._planner.maker = planner.maker  # so that a function in both is called once
        used = self._planner.names_used_by_functions
        self._columns = [at for at, name in enumerate(space.parameters) if name in used]

    def launch_for(self, config: Config, outputs: Sequence[WrittenArray]) -> ReferenceLaunch:
        """It is built with the first configuration that gives it the same arguments."""
        first = self._space[self._first_like(self._space.index(config))]
        slots, plan = self._planner.slots(first), self._planner.plan(first)
        written = outputs_of(slots.buffers)
        return ReferenceLaunch(
            digest(plan, slots.keys),
            plan,
            KernelData(
                [type(b)(b.array) if isinstance(b, WrittenArray) else b for b in slots.buffers],
                keys=[key + " unchecked" * (n in written) for n, key in enumerate(slots.keys)],
            ),
            [list(written.values()).index(o) for o in in_order_of(outputs, [*written.values()])],
        )

    def _first_like(self, index: int) -> int:
        """Without a list, each other parameter takes its first value if that is valid."""
        space = self._space
        if space.listed:
            codes = space.codes[:, self._columns]
            return int((codes == codes[index]).all(axis=1).argmax())
        row = space.codes_of(index)
        for column, code in enumerate(space.codes_of(0)):
            changed = np.where(np.arange(len(row)) == column, code, row)
            if column not in self._columns and (found := space.find(changed)) >= 0:
                index, row = found, changed
        return index


def in_order_of(ours: Sequence[WrittenArray], its: Sequence[WrittenArray]) -> list[WrittenArray]:
    """A reference kernel's outputs, matched to ours by identity if possible, else by position."""
    if len(its) != len(ours):
        raise InputError(
            f"the reference has {len(its)} Output and InOut arguments, "
            f"and the problem has {len(ours)}"
        )
    return list(ours if set(ours) == set(its) else its)


def with_only(problem: Problem, launch: Launch, **changes: Any) -> Problem:
    """The problem with its reference kernel in place of its own launches and checks."""
    cleared: dict[str, Any] = dict.fromkeys(
        ["global_size", "local_size", "groups", "reference", "check"]
    )
    fields: dict[str, Any] = {
        "launches": [launch],
        "arguments": (),
        "local_memory": 0,
        "metrics": {},
    }
    return replace(problem, **cleared | fields | changes)


def _required_keywords(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is p.empty]


def _host_value(argument: Any) -> Any:
    """A copy of an array, or a scalar; None for memory that only the device has."""
    if is_buffer(argument) or isinstance(argument, WrittenArray):
        return np.array(array_of(argument))
    if isinstance(argument, Constant):
        return argument.value.copy()
    return argument if isinstance(argument, np.generic | np.ndarray) else None
