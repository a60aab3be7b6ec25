"""One configuration as plain data: all that a worker needs to build and launch it."""

from dataclasses import dataclass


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


Operand = BufferSlot | ScratchSlot | LocalBytes | bytes
"""A kernel argument. Plain bytes are a scalar."""


@dataclass(frozen=True)
class Program:
    source: str
    options: tuple[str, ...]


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
