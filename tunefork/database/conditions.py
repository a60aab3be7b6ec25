"""What a winner's verdict depended on, apart from its source, size and device.

Look-ups compute these too, so no reference is called, and large arrays are only sampled.
"""

import sys

import msgspec
import numpy as np

from tunefork.tuner.callables import identify, is_built_in
from tunefork.tuner.digest import digest, sample_of
from tunefork.tuner.problem.arguments import (
    Buffer,
    Constant,
    Output,
    Texture,
    WrittenArray,
    array_of,
    layout_of,
    lazy_of,
)
from tunefork.tuner.problem.launch import Launch
from tunefork.tuner.problem.planner import Planner
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.problem.verification import tolerances


class OutputCheck(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How one output was checked: by a `function`, by a tolerance, or not at all."""

    function: str = ""
    """Its digest, without the arrays that it uses, which are data like the expected values."""
    rtol: float | None = None
    atol: float | None = None
    """None is the default, which follows from `rtol`."""

    def is_as_strict_as(self, other: "OutputCheck") -> bool:
        if other.function:
            return self.function == other.function
        if other.rtol is None:
            return True
        if self.rtol is None or self.rtol > other.rtol:
            return False
        if self.atol is None or other.atol is None:
            return self.atol in (0, other.atol)
        return self.atol <= other.atol


class Conditions(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Part of a winner's key. The first three are empty for built-in kernels and in version 1."""

    checks: tuple[OutputCheck, ...] = ()
    inputs: str = ""
    """A digest of the input arrays and the scalars."""
    expected: str = ""
    """A digest of the expected values, the reference, and the data that the checks use."""
    validated_on: str = ""
    timing: str = ""
    """Such as "3 runs"; empty for the default."""

    def covers(self, wanted: "Conditions") -> bool:
        """Whether a winner under these conditions would pass the checks of `wanted`."""
        if not self.checks or all(check == OutputCheck() for check in wanted.checks):
            return True
        if self.inputs == wanted.inputs and self.expected != wanted.expected:
            return False
        return len(self.checks) == len(wanted.checks) and all(
            map(OutputCheck.is_as_strict_as, self.checks, wanted.checks)
        )

    def distance_to(self, wanted: "Conditions") -> int:
        """0 for the same problem, 1 for other tolerances, 2 for other data, and 3 if unknown."""
        if not wanted.inputs:
            return 0
        if self.inputs == wanted.inputs:
            return int(self.checks != wanted.checks)
        return 2 if self.inputs else 3


before_run: dict[Conditions, Conditions] = {}
"""From the conditions that a run in this process left, to those that it started with."""


def conditions_of(problem: Problem, planner: Planner) -> Conditions:
    outputs = [buffer for buffer in planner.buffers if isinstance(buffer, WrittenArray)]
    arguments = [a for launch in planner.launches(problem.space[0]) for a in launch.arguments]
    inputs: list[object] = [
        *(layout_of(buffer).shape for buffer in planner.buffers),
        *(_sampled(b) for b in planner.buffers if not isinstance(b, Output)),
        *(buffer.format for buffer in planner.buffers if isinstance(buffer, Texture)),
        *(argument.tobytes() for argument in arguments if isinstance(argument, np.generic)),
        *(argument.value for argument in arguments if isinstance(argument, Constant)),
    ]
    reference: object = problem.reference
    if isinstance(reference, Launch):
        # Its source may be a file, which is read here, and its outputs' tolerances are not its own.
        source = problem.source if reference.source is None else reference.source
        options = planner.options(problem.space[0])
        text = source if callable(source) else planner.programs.assemble(source, {}, options).source
        read = [a for a in reference.arguments if not isinstance(a, WrittenArray)]
        reference = reference.name, text, reference.defines, read
    expected: list[object] = [reference, *((output.expected, output.check) for output in outputs)]
    checks = tuple(_check_of(output, problem.reference is not None) for output in outputs)
    if problem.check:
        expected.append(problem.check)
        checks += (OutputCheck(identify(problem.check, "ignored")),)
    # The values above are the first configuration's; the functions stand for the others'.
    slots = planner.slots(problem.space[0])
    for function, value in zip(planner.functions, slots.values(planner.functions), strict=True):
        if isinstance(value, WrittenArray):
            expected.append(function)
        else:
            inputs.append(identify(function, "sampled"))
    conditions = Conditions(checks, digest(inputs), identify(expected, "sampled"))
    return before_run.get(conditions, conditions)


def _sampled(buffer: Buffer) -> object:
    """A `Lazy` array is known by its function, which a look-up does not call."""
    lazy = lazy_of(buffer)
    return identify(lazy.function, "sampled") if lazy else sample_of(array_of(buffer))


def _check_of(output: WrittenArray, has_reference: bool) -> OutputCheck:
    if check := output.check:
        return OutputCheck(digest(check) if is_built_in(check) else identify(check, "ignored"))
    if output.expected is None and not has_reference:
        return OutputCheck()
    by_field = tolerances(np.zeros(1, layout_of(output).dtype), output.rtol, output.atol)
    largest = sys.float_info.max  # JSON has no infinity
    rtol = min(largest, max(tolerance.rtol for tolerance in by_field))
    return OutputCheck("", rtol, None if output.atol is None else min(largest, float(output.atol)))
