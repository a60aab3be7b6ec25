"""From a launch's arguments to the plain data that stands for them in a plan."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tunefork.tuner.arguments import Argument, Constant, Local, Scalar, Scratch, Written, is_buffer
from tunefork.tuner.errors import InputError
from tunefork.tuner.formula import Config, Dependent, Formula
from tunefork.tuner.launch_sizes import MakeFormula, whole
from tunefork.tuner.plan import BufferSlot, ConstantBytes, LocalBytes, Operand, ScratchSlot


class Slots:
    """Where one plan's buffers are. Launches share one by naming the same argument object."""

    def __init__(self, buffers: Sequence[object]) -> None:
        self._numbers = {id(buffer): number for number, buffer in enumerate(buffers)}
        self._scratch: dict[Scratch, ScratchSlot] = {}

    def of_buffer(self, buffer: object) -> BufferSlot:
        if id(buffer) not in self._numbers:
            raise InputError(
                "launches made a new array; make each array once, outside the function, and list "
                "it in the problem's arguments"
            )
        return BufferSlot(self._numbers[id(buffer)])

    def of_scratch(self, scratch: Scratch, nbytes: int) -> ScratchSlot:
        return self._scratch.setdefault(scratch, ScratchSlot(len(self._scratch), nbytes))


class Operands:
    def __init__(self, arguments: Sequence[Argument], formula: MakeFormula) -> None:
        self._arguments = arguments
        self._amounts = {
            position: formula(amount, f"arguments[{position}]")
            for position, argument in enumerate(arguments)
            if (amount := _amount_of(argument)) is not None
        }
        self.dtypes = tuple(map(_dtype_name, arguments))
        self.constants = [a.name for a in arguments if isinstance(a, Constant)]
        self.local_bytes = [
            amount for at, amount in self._amounts.items() if isinstance(arguments[at], Local)
        ]

    def at(self, config: Config, slots: Slots) -> tuple[Operand, ...]:
        return tuple(
            _operand(argument, self._amounts.get(position), config, slots)
            for position, argument in enumerate(self._arguments)
        )


def _operand(argument: Argument, amount: Formula | None, config: Config, slots: Slots) -> Operand:
    if isinstance(argument, Local) and amount:
        return LocalBytes(max(1, whole(amount(config), amount, least=0)))
    if isinstance(argument, Scratch) and amount:
        nbytes = whole(amount(config), amount) * np.dtype(argument.dtype).itemsize
        return slots.of_scratch(argument, nbytes)
    if isinstance(argument, Scalar) and amount:
        return _scalar_bytes(amount(config), np.dtype(argument.dtype), amount)
    if isinstance(argument, Constant):
        return ConstantBytes(argument.name, argument.value.tobytes())
    if is_buffer(argument):
        return slots.of_buffer(argument)
    return np.asarray(argument).tobytes()


def _dtype_name(argument: Argument) -> str:
    if isinstance(argument, Local | Constant):
        return ""
    return np.dtype((argument.array if isinstance(argument, Written) else argument).dtype).name


def _amount_of(argument: Argument) -> Dependent | None:
    match argument:
        case Scalar(value=amount) | Scratch(size=amount) | Local(nbytes=amount):
            return amount
    return None


def _scalar_bytes(value: Any, dtype: np.dtype[Any], formula: Formula) -> bytes:
    try:
        scalar = np.array(value, dtype=dtype)
        if scalar.ndim == 0 and (dtype.kind not in "iu" or scalar == value):
            return scalar.tobytes()
    except (OverflowError, TypeError, ValueError):
        pass
    raise InputError(f"{formula.label} is {value!r}, which {dtype} cannot hold")
