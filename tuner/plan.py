"""One configuration as plain data: all that a worker needs to build and launch it."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class BufferSlot:
    """One of the problem's arrays."""

    number: int


@dataclass(frozen=True)
class ScratchSlot:
    number: int
    nbytes: int


@dataclass(frozen=True)
class LocalBytes:
    nbytes: int


@dataclass(frozen=True)
class ConstantBytes:
    symbol: str
    data: bytes


Operand = BufferSlot | ScratchSlot | LocalBytes | ConstantBytes | bytes
"""A kernel argument. Plain bytes are a scalar."""


@dataclass(frozen=True)
class Program:
    source: str
    options: tuple[str, ...]
    symbols: tuple[str, ...] = ()
    """In C++, the kernels and constants that launches name, which the compiler must export."""
    headers: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """By path, a digest of each file that it may include. The source holds one of them all."""


@dataclass(frozen=True)
class Step:
    program: Program
    kernel: str
    operands: tuple[Operand, ...]
    dtypes: tuple[str, ...]
    """Of the operands, for messages."""
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None


Plan = tuple[Step, ...]
