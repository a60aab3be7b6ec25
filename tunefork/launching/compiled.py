"""One configuration, compiled in the caller's context."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from tunefork.launching.regions import Region, Staging
from tunefork.launching.signature import Signature
from tunefork.tuner.errors import DeviceError, InputError, TuningError
from tunefork.tuner.expressions.formula import Config, describe_config
from tunefork.tuner.problem.arguments import WrittenArray, is_buffer, is_null, layout_of
from tunefork.tuner.problem.planner import Planner
from tunefork.tuner.runtimes.opencl import build_options
from tunefork.tuner.runtimes.plan import LocalBytes, Program, ScratchSlot, Step


@dataclass(frozen=True)
class _BoundStep:
    kernel: cl.Kernel
    step: Step
    passed: dict[int, int]
    """Maps a kernel argument's position to the index of the caller's value."""
    scratch: dict[int, ScratchSlot]


class SharedScratch:
    """Scratch memory for all the sizes of a launcher. It grows to fit the largest."""

    def __init__(self, context: cl.Context) -> None:
        self._context = context
        self._buffers: dict[int, cl.Buffer] = {}
        self.last_use: list[cl.Event] = []
        """On an out-of-order queue, the last call may still be using the memory."""

    def buffer_for(self, number: int, nbytes: int) -> cl.Buffer:
        if number not in self._buffers or self._buffers[number].size < nbytes:
            self._buffers[number] = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
        return self._buffers[number]


class CompiledKernel:
    """Holds the kernels, so that a launch only sets what is passed."""

    def __init__(
        self,
        planner: Planner,
        config: Config,
        signature: Signature,
        queue: cl.CommandQueue,
        programs: dict[Program, cl.Program],
        scratch: SharedScratch,
    ) -> None:
        self._signature, self._queue, self._programs = signature.without_data(), queue, programs
        self._label = f"{signature.kernel} at {describe_config(config)}"
        self._scratch = scratch
        placeholders = signature.placeholders
        for dtype in {layout_of(buffer).dtype for buffer in planner.buffers}:
            if dtype in (np.float64, np.complex128) and not queue.device.double_fp_config:
                raise DeviceError(f"{queue.device.name} has no double precision for {dtype}")
        launches = zip(planner.launches(config), planner.plan(config), strict=True)
        slots = planner.slots(config)
        with self._translate_errors():
            self._steps = [
                self._bind(step, signature.positions_in(slots.values(launch.arguments)))
                for launch, step in launches
            ]
        self._uses_scratch = any(bound.scratch for bound in self._steps)
        used = {number for bound in self._steps for number in bound.passed.values()}
        self._fixed = {
            number: placeholder.tobytes()
            for number, placeholder in enumerate(placeholders)
            if number not in used and not (is_buffer(placeholder) or is_null(placeholder))
        }
        self._written = [
            n for n, a in enumerate(placeholders) if isinstance(a, WrittenArray) and is_buffer(a)
        ]
        self._beta = signature.labels.index("beta") if "beta" in signature.labels else None

    def launch(self, values: Sequence[Any], wait_for: Sequence[cl.Event]) -> cl.Event:
        converted = self._signature.convert(values)
        self._require_usable(converted)
        waits = [*wait_for, *pending_events(values)]
        if self._uses_scratch:
            waits += self._scratch.last_use
        with self._translate_errors():
            staging = Staging(self._queue, [v for v in converted if isinstance(v, Region)], waits)
            passed = [v if isinstance(v, bytes) else staging.buffer_for(v) for v in converted]
            waits = staging.waits
            if self._beta is not None and values[self._beta] == 0:
                waits = [self._clear(passed, waits)]
            for bound in self._steps:
                for position, number in bound.passed.items():
                    bound.kernel.set_arg(position, passed[number])
                for position, slot in bound.scratch.items():
                    bound.kernel.set_arg(
                        position, self._scratch.buffer_for(slot.number, slot.nbytes)
                    )
                sizes = bound.step.global_size, bound.step.local_size
                waits = [cl.enqueue_nd_range_kernel(self._queue, bound.kernel, *sizes, None, waits)]
            for number in self._written:
                waits = [staging.write_back(converted[number], waits[0])]
        if self._uses_scratch:
            self._scratch.last_use = waits
        for number in self._written:
            if isinstance(values[number], Array):
                values[number].add_event(waits[0])
        return waits[0]

    def _require_usable(self, converted: Sequence[Any]) -> None:
        labels, kernel = self._signature.labels, self._signature.kernel
        for number, value in enumerate(converted):
            if isinstance(value, Region):
                if value.buffer.context != self._queue.context:
                    raise InputError(f"{labels[number]} of {kernel} is in another context")
            elif self._fixed.get(number, value) != value:
                raise InputError(
                    f"{labels[number]} of {kernel} cannot be changed, since no Launch has it; "
                    "put the same scalar object in the problem's arguments and in its launches"
                )

    def _clear(self, passed: Sequence[Any], waits: list[cl.Event]) -> cl.Event:
        """As in BLAS, β = 0 must not let a NaN in the output through, but the kernels read it."""
        (output,) = self._written
        nbytes = layout_of(self._signature.placeholders[output]).nbytes
        zero = np.zeros(1, np.uint32 if nbytes % 4 == 0 else np.uint16)
        return cl.enqueue_fill_buffer(self._queue, passed[output], zero, 0, nbytes, wait_for=waits)

    def _bind(self, step: Step, passed: dict[int, int]) -> _BoundStep:
        context = self._queue.context
        if step.program not in self._programs:
            program = cl.Program(context, step.program.source)
            self._programs[step.program] = program.build(
                build_options(step.program), [self._queue.device]
            )
        kernel = cl.Kernel(self._programs[step.program], step.kernel)
        for position, operand in enumerate(step.operands):
            if isinstance(operand, LocalBytes):
                local: Any = cl.LocalMemory(operand.nbytes)  # which pyopencl's types leave out
                kernel.set_arg(position, local)
            elif isinstance(operand, bytes):
                kernel.set_arg(position, operand)
        scratch = {at: o for at, o in enumerate(step.operands) if isinstance(o, ScratchSlot)}
        return _BoundStep(kernel, step, passed, scratch)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            raise TuningError(f"cannot launch {self._label}: {error}") from error


def pending_events(values: Sequence[Any]) -> list[cl.Event]:
    return [event for value in values if isinstance(value, Array) for event in value.events]
