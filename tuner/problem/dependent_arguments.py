"""Arguments that are a function of the configuration. Each distinct value is made once."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunefork.tuner.callables import identify
from tunefork.tuner.digest import digest
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config, Formula
from tunefork.tuner.problem.arguments import (
    Buffer,
    Output,
    Scratch,
    Texture,
    WrittenArray,
    array_of,
    is_buffer,
    is_dependent,
    layout_of,
    require_argument,
    to_host,
)
from tunefork.tuner.problem.bounded_cache import BoundedCache
from tunefork.tuner.runtimes.plan import BufferSlot, ScratchSlot


@dataclass(frozen=True)
class Made:
    """One value of an argument."""

    argument: object
    """As it was given. Holding it keeps its `id`, which is part of the cache's key, unique."""
    value: Any
    content: str = ""
    """For an array that a function made, a digest of its values and of how it is checked."""

    @property
    def nbytes(self) -> int:
        expected = self.value.expected if isinstance(self.value, WrittenArray) else None
        own = layout_of(self.value).nbytes if is_buffer(self.value) else 0
        return own + getattr(expected, "nbytes", 0)


class ArgumentMaker:
    """Calls the user's functions, and keeps their recent values."""

    def __init__(self, parameters: Collection[str], defines: Mapping[str, Formula]) -> None:
        self._parameters, self._defines = parameters, defines
        self.cache = BoundedCache[Made](lambda made: made.nbytes)

    def formula(self, argument: Any) -> Formula:
        if isinstance(argument, WrittenArray):
            return Formula(argument.expected, self._parameters, "expected", self._defines)
        return Formula(argument, self._parameters, "the argument", self._defines)

    def make(self, argument: Any, config: Config, used: set[Hashable]) -> Made:
        """`used` receives the cache's keys that this value needs."""
        if not is_dependent(argument):
            return Made(argument, argument)
        formula = self.formula(argument)

        def call() -> Made:
            value = formula(config)
            if isinstance(argument, WrittenArray):
                value = argument.expecting(value)
            elif callable(value):
                raise InputError(f"{formula.label} returned a function, not an argument")
            require_argument(value := to_host(value), f"what {formula.label} returned")
            return Made(argument, value, _content_digest(value))

        used.add(key := (id(argument), repr([config[name] for name in formula.names])))
        made = self.cache.get(key, call)
        return self.make(made.value, config, used) if is_dependent(made.value) else made


class Slots:
    """The arguments of one configuration, with its buffers numbered.

    Launches share a buffer by naming the same argument object, or the same function.
    """

    def __init__(self, named: Sequence[object], maker: ArgumentMaker, config: Config) -> None:
        self._maker, self._config = maker, config
        self._used: set[Hashable] = set()
        self._slots: dict[int, BufferSlot] = {}
        self._scratch: dict[Scratch, ScratchSlot] = {}
        self.buffers: list[Buffer] = []
        self.keys: list[str] = []
        """For each buffer, a name that is the same in every configuration that can share it."""
        for argument in named:
            made = maker.make(argument, config, self._used)
            if is_buffer(made.value) and id(made.value) not in self._slots:
                self._slots[id(made.value)] = BufferSlot(len(self.buffers), made.content)
                self.buffers.append(made.value)
                self.keys.append(f"{id(argument)} {made.content}")
        if self._used:
            maker.cache.trim(keep=self._used)

    def values(self, arguments: Sequence[object]) -> list[Any]:
        return [self._maker.make(a, self._config, self._used).value for a in arguments]

    def of_buffer(self, buffer: object) -> BufferSlot:
        if id(buffer) not in self._slots:
            raise InputError(
                "launches made a new array; make each array, or the function that returns it, "
                "once, outside launches, and list it in the problem's arguments"
            )
        return self._slots[id(buffer)]

    def of_scratch(self, scratch: Scratch, nbytes: int) -> ScratchSlot:
        return self._scratch.setdefault(scratch, ScratchSlot(len(self._scratch), nbytes))


def initial_content(buffer: Buffer) -> object:
    """What the kernel receives, for a digest."""
    if isinstance(buffer, Output):
        layout = layout_of(buffer)
        return layout.shape, layout.dtype  # its values never reach the kernel
    return (buffer.array, buffer.format) if isinstance(buffer, Texture) else array_of(buffer)


def expected_content(expected: object) -> object:
    """For a digest. An output that has a `check` may expect a value of any type."""
    return expected if isinstance(expected, np.ndarray | None) else identify(expected)


def _content_digest(value: object) -> str:
    if not is_buffer(value) or is_dependent(value):
        return ""
    if not isinstance(value, WrittenArray):
        return digest(initial_content(value))
    checking = expected_content(value.expected), value.rtol, value.atol, identify(value.check)
    return digest(initial_content(value), checking)
