"""The `Executor` for kernels and functions that a `Runtime` compiles and launches."""

import pkgutil
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from operator import itemgetter

import numpy as np

from tunefork.tuner.problem.arguments import Array
from tunefork.tuner.problem.array_chunks import reader_of
from tunefork.tuner.problem.bounded_cache import BoundedCache
from tunefork.tuner.results.measurement import TIME
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.plan import BufferSlot, Operand, Plan, Program, ScratchSlot, Step
from tunefork.tuner.runtimes.registry import LANGUAGES
from tunefork.tuner.runtimes.runtime import (
    Binary,
    DriverError,
    Event,
    Kernel,
    Memory,
    Module,
    Runtime,
)
from tunefork.tuner.workers.buffers import GuardedBuffer, InputBuffer, OutputBuffer, TextureBuffer
from tunefork.tuner.workers.executor import Binaries, CheckFailure, Readings
from tunefork.tuner.workers.shared_arrays import BufferData, SharedArray

_Buffer = InputBuffer | OutputBuffer | TextureBuffer


@dataclass(frozen=True)
class _Prepared:
    plan: Plan
    modules: dict[Program, Module]
    data: Sequence[BufferData]


@dataclass(frozen=True)
class _Bound:
    """A prepared configuration, with its buffers on the device."""

    kernels: list[Kernel]
    buffers: list[_Buffer]
    outputs: dict[int, OutputBuffer]
    scratch: dict[ScratchSlot, GuardedBuffer]


class KernelExecutor:
    """Holds one device context, the problem's buffers, and the prepared configurations."""

    def __init__(self, runtime: str, device: Device) -> None:
        """`runtime` is the `module:attribute` of its class."""
        self._device = device
        self._runtime: Runtime = pkgutil.resolve_name(runtime)(device)
        self._data: Sequence[BufferData] = ()
        self._buffers = BoundedCache[tuple[_Buffer, int]](itemgetter(1))
        self._buffers.limit = min(self._buffers.limit, device.global_memory // 4)
        self._serial_numbers = count()
        self._prepared: dict[int, _Prepared] = {}
        self._bound: dict[int, _Bound] = {}
        self._latest = 0

    def load_data(self, data: Sequence[BufferData]) -> None:
        self._prepared.clear()
        self._bound.clear()
        self._buffers.clear()
        self.select_data(data)

    def select_data(self, data: Sequence[BufferData], keep_others: bool = True) -> None:
        """Choose the arguments for the next `prepare`. Those in the cache are not uploaded."""
        if not keep_others:
            self._buffers.limit = 0
        self._data = data
        self._upload(data)

    def warm_up_compiler(self) -> None:
        self._runtime.warm_up_compiler()

    def compile(self, program: Program) -> Binary:
        return self._runtime.compile(program)

    def prepare(self, key: int, plan: Plan, binaries: Binaries, unload_others: bool) -> None:
        if unload_others:
            self._prepared.clear()
            self._bound.clear()
        modules = {each: self._runtime.load(each, binary) for each, binary in binaries.items()}
        self._prepared[key] = _Prepared(plan, modules, self._data)
        self._bound[key] = self._bind(self._prepared[key])

    def verify(self, key: int) -> tuple[float, list[CheckFailure]]:
        bound = self._activate(key)
        self._reset(bound)
        return self._elapsed_ms(self._launch(bound)), self.check_buffers(key)

    def sample(self, key: int, count: int, cold_cache: bool) -> Readings:
        """Restoring and flushing happen between the timed events."""
        bound, runs = self._activate(key), []
        for _ in range(count):
            for buffer in bound.outputs.values():
                if not buffer.poisoned:
                    buffer.restore()
            if cold_cache:
                self._runtime.fill(self._flush_buffer, 0, self._runtime.cache_bytes)
            runs.append(self._launch(bound))
        return {TIME: [self._elapsed_ms(events) for events in runs]}

    def check_buffers(self, key: int) -> list[CheckFailure]:
        """Overruns come first, then changed inputs, then wrong outputs."""
        bound = self._bound[key]
        buffers = {BufferSlot(number): buffer for number, buffer in enumerate(bound.buffers)}
        check_failures = [
            replace(check_failure, slot=slot)
            for slot, buffer in (buffers | bound.scratch).items()
            if (check_failure := buffer.check_guards())
        ]
        for number, output in bound.outputs.items():
            if output.initial_copy and output.initial_copy.check_content():
                text = "was overrun: the kernel wrote far outside its buffers"
                check_failures.append(CheckFailure(BufferSlot(number), text, overrun=True))
        for slot in sorted(buffers, key=lambda slot: slot.number in bound.outputs):
            if message := buffers[slot].check_content():
                check_failures.append(CheckFailure(slot, message))
        return check_failures

    def download(self, slots: Sequence[int]) -> Sequence[Array | SharedArray]:
        return [self._bound[self._latest].outputs[slot].download() for slot in slots]

    def healthy(self) -> bool:
        """After an illegal access, some drivers fail every later call in the process."""
        try:
            self._runtime.fill(probe := self._runtime.allocate(4), 0, 4)
            self._runtime.read(probe, 4)
        except DriverError:
            return False
        return True

    def spin(self, count: int) -> list[float]:
        """The times of `count` launches of a built-in kernel that only keeps the device busy."""
        if not (checker := self._runtime.checker):
            raise DriverError("this runtime has no built-in kernels")
        return checker.spin(count)

    def probe(self, launch: bool) -> None:
        """Build a trivial kernel that no cache holds and, if `launch`, run it."""
        runtime, number = self._runtime, secrets.randbits(31)
        source = LANGUAGES[self._device.language].probe.replace("NUMBER", str(number))
        binary = runtime.compile(program := Program(source, (), ("probe",)))
        if launch:
            memory = runtime.allocate(4)
            step = Step(program, "probe", (BufferSlot(0),), ("int32",), (1,), (1,))
            kernel = runtime.bind(runtime.load(program, binary), step, [memory])
            runtime.launch(kernel)
            if runtime.read(memory, 4).view(np.int32)[0] != number:
                raise DriverError("the probe kernel ran, but its result is wrong")

    def _activate(self, key: int) -> _Bound:
        """Finalists whose arrays do not fit the cache together are uploaded in turn."""
        if key not in self._bound:
            self._bound[key] = self._bind(self._prepared[key])
            self._reset(self._bound[key])
        self._latest = key
        return self._bound[key]

    def _bind(self, prepared: _Prepared) -> _Bound:
        runtime, plan, buffers = self._runtime, prepared.plan, self._upload(prepared.data)
        slots = {slot for step in plan for slot in step.operands if isinstance(slot, ScratchSlot)}
        for slot in slots:
            # Otherwise the allocation would fail as if the machine were short of memory.
            if slot.nbytes > self._device.max_allocation:
                raise DriverError(
                    f"a Scratch needs {slot.nbytes:,} bytes, and the device allocates at most "
                    f"{self._device.max_allocation:,} at once"
                )
        scratch = {s: GuardedBuffer(runtime, s, s.nbytes, np.dtype(np.uint8)) for s in slots}

        def argument(operand: Operand) -> object:
            if isinstance(operand, BufferSlot):
                return buffers[operand.number].memory
            return scratch[operand].memory if isinstance(operand, ScratchSlot) else operand

        kernels = [
            runtime.bind(prepared.modules[step.program], step, list(map(argument, step.operands)))
            for step in plan
        ]
        outputs = {n: b for n, b in enumerate(buffers) if isinstance(b, OutputBuffer)}
        return _Bound(kernels, buffers, outputs, scratch)

    def _upload(self, data: Sequence[BufferData]) -> list[_Buffer]:
        wanted = {item.key or number: item for number, item in enumerate(data)}
        if missing := [item.nbytes for key, item in wanted.items() if key not in self._buffers]:
            evicted = set(self._buffers.trim(keep=wanted, incoming=sum(missing)))
            for key, prepared in self._prepared.items():
                if any(item.key in evicted for item in prepared.data):
                    self._bound.pop(key, None)  # which frees the memory
        return [self._buffers.get(k, partial(self._buffer, item))[0] for k, item in wanted.items()]

    def _buffer(self, data: BufferData) -> tuple[_Buffer, int]:
        """A new buffer, and the memory that it takes."""
        slot = BufferSlot(next(self._serial_numbers))
        if data.written:
            on_host = self._device.kind == "cpu" or self._device._shares_host_memory
            return OutputBuffer(self._runtime, slot, data, on_host), data.nbytes
        array = data.initial.open()
        if data.texture:
            return TextureBuffer(self._runtime.texture(array, data.texture)), data.nbytes
        return InputBuffer(self._runtime, slot, array, reader_of(array)), data.nbytes

    def _reset(self, bound: _Bound) -> None:
        for buffer in bound.outputs.values():
            buffer.restore()
        for scratch in bound.scratch.values():
            self._runtime.fill(scratch.memory, 0xFF, scratch.nbytes)

    def _launch(self, bound: _Bound) -> list[Event]:
        return [self._runtime.launch(kernel) for kernel in bound.kernels]

    def _elapsed_ms(self, events: list[Event]) -> float:
        return sum(map(self._runtime.elapsed_ms, events))

    @cached_property
    def _flush_buffer(self) -> Memory:
        return self._runtime.allocate(self._runtime.cache_bytes)
