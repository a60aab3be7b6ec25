"""The arrays that a configuration runs on, and what its outputs are checked against."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tunefork.tuner.measure.checks import Check, UserChecks
from tunefork.tuner.problem.arguments import Array, Buffer, WrittenArray, expected_for, layout_of
from tunefork.tuner.runtimes.plan import Plan


@dataclass(frozen=True)
class Verification:
    """What is checked outside the workers, and what helps to explain a failure."""

    output_slots: Sequence[int] = ()
    checks: UserChecks = field(default_factory=UserChecks)
    against_host: bool = False
    """Every output is checked by values that no kernel computed, so a misread type would show."""
    hints: Sequence[str] = ()
    """Likely causes of a wrong output, for its message."""


@dataclass(frozen=True)
class ReferenceLaunch:
    """A reference kernel on one set of arguments."""

    key: str
    plan: Plan
    data: KernelData
    order: Sequence[int]
    """For each of the problem's outputs, its position among this kernel's."""


@dataclass(frozen=True)
class KernelData:
    buffers: Sequence[Buffer]
    expected: dict[WrittenArray, Any] = field(default_factory=dict)
    """Those that are known without a device."""
    hints: Sequence[str] = ()
    check: Check | None = None
    """The problem's."""
    keys: Sequence[str] = ()
    """If arguments follow the configuration, the name under which each buffer is cached."""
    reference: ReferenceLaunch | None = None

    @property
    def nbytes(self) -> int:
        return sum(layout_of(buffer).nbytes for buffer in self.buffers)

    def with_reference(self, outputs: Sequence[Array]) -> tuple[KernelData, Verification]:
        """With a reference kernel's outputs, if there are any, among the expected values."""
        ours = outputs_of(self.buffers)
        expected = {
            output: expected_for(output, _reshaped(values, output), "the reference kernel's output")
            for output, values in zip(ours.values(), outputs, strict=False)
        } | self.expected
        checks = {slot: (o.check, expected.get(o)) for slot, o in ours.items() if o.check}
        against_host = bool(ours) and all(
            o in self.expected or self.check or (o.check and not outputs) for o in ours.values()
        )
        return replace(self, expected=expected), Verification(
            list(ours), UserChecks(checks, self.check), against_host, self.hints
        )


def outputs_of(buffers: Sequence[Buffer]) -> dict[int, WrittenArray]:
    return {slot: buffer for slot, buffer in enumerate(buffers) if isinstance(buffer, WrittenArray)}


def _reshaped(values: Array, output: WrittenArray) -> Array:
    flat = 1 in (values.ndim, output.array.ndim) and values.size == output.array.size
    return values.reshape(output.array.shape) if flat else values
