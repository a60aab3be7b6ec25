"""What a `Launcher` needs from a language: reading the caller's arrays, and enqueueing a plan."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.plan import Step


@dataclass(frozen=True)
class Layout:
    """One of the caller's arrays, apart from where it starts."""

    nbytes: int
    shape: tuple[int, ...] | None = None
    """None for a plain buffer, which has no dtype either."""
    dtype: np.dtype[Any] | str = ""
    """A name if NumPy lacks the type, as it does bfloat16."""
    row_major: bool = True
    column_major: bool = False
    read_only: bool = False
    unusable: str = ""
    """Why no kernel on this queue can take it, as in "is on the CPU"."""

    def transposed_if_column_major(self) -> "Layout":
        if self.row_major or not self.column_major or not self.shape:
            return self
        return replace(self, shape=self.shape[::-1], row_major=True)


Arrays = tuple[Hashable, list[int], Any]
"""What a queue reads from a call's arguments, quickly: a key that is equal only if their layouts
are; an address for each, or 0 if it is no array; and what the launch must be ordered after."""


@dataclass(frozen=True)
class BoundPlan:
    """A plan whose operands refer to the values of a call, by their index."""

    steps: Sequence[tuple[Step, Mapping[int, int]]]
    """With each step, the index of the value for each position that the caller fills."""
    nbytes: Mapping[int, int]
    """How much of each array is used."""
    written: Sequence[int]


class LoadedPlan(Protocol):
    def enqueue(
        self, values: Sequence[Any], arrays: Arrays, scalars: Mapping[int, bytes], clear: bool
    ) -> Any:
        """`values` have been checked. With `clear`, the written arrays are first set to zero."""


class Queue(Protocol):
    """An OpenCL queue or a CUDA stream. A driver's failure is raised as a `DriverError`."""

    language: str
    array_kinds: str
    """For messages: what an array must be."""

    @property
    def device(self) -> Device:
        """Known once `read` has been called."""

    def read(self, arguments: Sequence[Any], wait_for: Sequence[Any] | None) -> Arrays: ...

    def layout(self, value: Any) -> Layout | None:
        """None if it is no array of this language."""

    def load(self, plan: BoundPlan) -> LoadedPlan: ...

    def skip(self, arrays: Arrays) -> Any:
        """What a call returns if it has nothing to launch."""
