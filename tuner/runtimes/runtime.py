"""The interface that each language implements. A runtime exists only inside a worker process."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tunefork.tuner.runtimes.plan import Program, Step, TextureFormat

# Opaque to callers: each runtime has its own types for these.
Memory = Any
Module = Any
Kernel = Any
Event = Any

Bytes = NDArray[np.uint8]
Signature = list[tuple[str, str]]
"""The name and the declared type of each parameter. Either is empty if unknown."""


class DriverError(Exception):
    """The driver or the compiler reported an error. The message is for the user."""


@dataclass(frozen=True)
class Binary:
    """A compiled program, as a compiler process sends it to the runner."""

    code: bytes | None
    """None where loading the source again, through the driver's cache, is quicker."""
    signatures: dict[str, Signature] = field(default_factory=dict)
    """By kernel, where the compiler reports it."""
    resources: dict[str, dict[str, float]] = field(default_factory=dict)
    """By kernel, its `registers` and `spill_bytes`, if the compiler reports them."""
    mangled: dict[str, str] = field(default_factory=dict)
    """The name in `code` of each of the program's symbols."""


class DeviceChecker(Protocol):
    """Built-in kernels. They check large arrays on the device, which saves downloading them."""

    def spin(self, count: int) -> list[float]:
        """Keep the device busy with `count` short launches. Returns their milliseconds."""

    def checksum(self, memory: Memory, nbytes: int) -> int: ...

    def all_close(
        self,
        actual: Memory,
        expected: Memory,
        dtype: np.dtype[Any],
        nbytes: int,
        rtol: float,
        atol: float,
    ) -> bool:
        """True only if every element is within the tolerance. After False, the host decides."""


class Runtime(Protocol):
    """Compiles, launches and manages memory. It is constructed with the `Device` to open.

    Commands run in the order given. Only `read` and `elapsed_ms` must wait for them. Any method
    may raise a `DriverError`.
    """

    alignment: int
    """A view starts at a multiple of this many bytes."""
    cache_bytes: int
    """Writing this much evicts everything from the device's caches."""
    checker: DeviceChecker | None
    """None if arrays are always checked on the host."""

    def warm_up_compiler(self) -> None:
        """Pay for the compiler's start-up now, outside any configuration's time limit."""

    def compile(self, program: Program) -> Binary: ...

    def load(self, program: Program, binary: Binary | None) -> Module:
        """Without a binary, this compiles the program."""

    def bind(self, module: Module, step: Step, arguments: Sequence[object]) -> Kernel:
        """A kernel ready to launch. `arguments` are the step's, with `Memory` for each slot."""

    def launch(self, kernel: Kernel) -> Event: ...

    def elapsed_ms(self, event: Event) -> float: ...

    def allocate(self, nbytes: int) -> Memory: ...

    def texture(self, pixels: NDArray[Any], layout: TextureFormat) -> Memory:
        """A read-only copy of contiguous `pixels`. Only `bind` takes it."""

    def view(self, memory: Memory, offset: int, nbytes: int) -> Memory: ...

    def write(self, memory: Memory, data: Bytes, offset: int = 0) -> None: ...

    def read(self, memory: Memory, nbytes: int, offset: int = 0) -> Bytes: ...

    def copy(self, target: Memory, source: Memory, nbytes: int) -> None: ...

    def fill(self, memory: Memory, byte: int, nbytes: int) -> None: ...
