"""The data for CLBlast's routines, and a call as a problem describes it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tunefork.clblast.plan import Role
from tunefork.kernels.operands import OperandGenerator
from tunefork.tuner.problem.arguments import Array, InOut, Output
from tunefork.tuner.runtimes.device import Device

# A sum of this many terms of ±1 stays within the whole numbers that a half holds exactly.
_EXACT_HALF_TERMS = 1 << 16
_HALF_ROUNDINGS = 4


@dataclass(frozen=True)
class Call:
    """One call of the kernel's routine, by the names of its C arguments.

    An offset that is not given is 0, and an increment 1.
    """

    arguments: dict[str, Any]
    role: Role = Role.KERNEL
    when: str = "1"
    """Which configurations make it."""


@dataclass(frozen=True)
class Workload:
    """The calls that one configuration makes, and what they amount to."""

    calls: list[Call]
    multiply_adds: int = field(default=0, kw_only=True)
    elements_moved: int = field(default=0, kw_only=True)


class RoutineOperands(OperandGenerator):
    """With the scalars of CLBlast's own tuners, and for halves that are computed as halves."""

    def __init__(self, name: str, precision: Any, device: Device | None = None) -> None:
        super().__init__(precision, device)
        self.name = name
        self._halves = self.precision.stored == np.float16
        self.alpha = self.beta = 2 + 0.5j if self.precision.stored.kind == "c" else 2.0

    def exact_factors(self, *shape: int, terms: int) -> Array:
        factors = self.factors(*shape, terms=terms).array
        return np.sign(factors) if self._halves else factors

    def written(self, expected: Array, terms: int = 1) -> Output:
        """An array that must come to hold `expected`, whose elements are sums of so many terms."""
        scale = math.sqrt(terms) if self._halves and terms > _EXACT_HALF_TERMS else 1
        zeros = np.zeros(expected.shape, self.precision.stored)
        return Output(zeros, expected, **self._tolerances(abs(self.alpha) * scale))

    def updated(self, change: Array, keeping: complex = 1) -> InOut:
        """An array that must be multiplied by `keeping`, and have `alpha * change` added."""
        before = self.values(*change.shape).array
        expected = self.alpha * change + keeping * self.widen(before)
        return InOut(before, expected, **self._tolerances(abs(self.alpha) + abs(keeping)))

    def _tolerances(self, scale: float) -> dict[str, Any]:
        if not self._halves:
            return super()._tolerances(scale)
        rounding = _HALF_ROUNDINGS * float(np.finfo(np.float16).eps)
        return {"rtol": rounding, "atol": rounding * scale}
