"""Launching on a CUDA stream, in the caller's context."""

import ctypes
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from cuda import core
from cuda.bindings import driver

from tunefork.launching.cuda_arrays import library_for, library_of
from tunefork.launching.queue import Arrays, BoundPlan, Layout
from tunefork.tuner.errors import DeviceError, InputError
from tunefork.tuner.problem.signature import passed_operands
from tunefork.tuner.runtimes.cuda import CUDARuntime, checked, compile_for
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.discovery import select
from tunefork.tuner.runtimes.plan import NULL, BufferSlot, ConstantBytes, Program, ScratchSlot
from tunefork.tuner.runtimes.runtime import DriverError

# The handles of the default streams, which belong to whichever context is current.
_DEFAULT_STREAMS = 0, 1, 2
_WIDEST_LOAD = 16
_SCRATCH_ALIGNMENT = 256
_SCRATCH_KEPT = 1 << 30
"""Bytes of scratch memory that stay reserved between calls."""

_compiled = cache(compile_for)


class CUDAQueue:
    """A stream, or with None the current one at each call. Its first call fixes the device."""

    language = "cuda"
    array_kinds = (
        "an array on the GPU, such as PyTorch's or CuPy's; for pyopencl's, give the Launcher "
        "their queue"
    )

    def __init__(self, stream: int | None, owner: object) -> None:
        self._stream, self._owner = stream, owner
        self._index, self.context, self._attached = 0, 0, False

    @cached_property
    def device(self) -> Device:
        return select(self._index, "cuda")

    def read(self, arguments: Sequence[Any], wait_for: Sequence[Any] | None) -> Arrays:
        if wait_for:
            raise InputError("wait_for takes OpenCL's events; in CUDA, let the stream wait")
        if not self._attached:
            try:
                self._attach(arguments)
            except DriverError as error:
                raise DeviceError(f"cannot use this CUDA stream: {error}") from error
        stream = self._stream
        if stream is None:
            for value in arguments:
                library = library_of(type(value))
                if library and (stream := library.current_stream(self._index)) is not None:
                    break
        stream = stream or 0
        layouts: list[Hashable] = []
        addresses = []
        for value in arguments:
            library = library_of(type(value)) or library_for(value)
            layout, address = library.read(value, stream) if library else (value is None, 0)
            layouts.append(layout)
            addresses.append(address)
        return tuple(layouts), addresses, stream

    def layout(self, value: Any) -> Layout | None:
        if not (library := library_for(value)):
            return None
        layout = library.layout(value)
        if layout.unusable or not layout.nbytes or (index := library.device(value)) == self._index:
            return layout
        wrong = f"is on GPU {index}, and this Launcher on GPU {self._index}; make one for each GPU"
        return replace(layout, unusable=wrong)

    def load(self, plan: BoundPlan) -> "_LoadedPlan":
        checked(driver.cuCtxPushCurrent, self.context)
        try:
            return _LoadedPlan(self, plan)
        finally:
            driver.cuCtxPopCurrent()

    def skip(self, arrays: Arrays) -> None:
        return None

    def _attach(self, arguments: Sequence[Any]) -> None:
        """Take the stream's context; or else the current one, if it is on the arrays' device."""
        found = [library.device(a) for a in arguments if (library := library_for(a))]
        if self._stream is None or self._stream in _DEFAULT_STREAMS:
            (context,) = checked(driver.cuCtxGetCurrent)
            current = int(checked(driver.cuCtxGetDevice)[0]) if int(context) else None
            index = next((one for one in [*found, current] if one is not None), 0)
            if index != current:
                (context,) = checked(driver.cuDevicePrimaryCtxRetain, index)
        else:
            (context,) = checked(driver.cuStreamGetCtx, self._stream)
            checked(driver.cuCtxPushCurrent, context)
            index = int(checked(driver.cuCtxGetDevice)[0])
            driver.cuCtxPopCurrent()
        self._index, self.context = index, int(context)
        # A call that is refused for its host arrays must not decide the device.
        self._attached = any(one is not None for one in found)


class _LoadedPlan:
    """Its launches read their arguments from shared cells, so a call writes each value once."""

    def __init__(self, queue: CUDAQueue, plan: BoundPlan) -> None:
        self._context, self._plan = queue.context, plan
        self._pool = _scratch_pool(queue.device.index)
        self._addresses = {number: ctypes.c_uint64() for number in plan.nbytes}
        self._scalars: dict[int, Any] = {}
        scratch: dict[ScratchSlot, ctypes.c_uint64] = {}
        runtime = CUDARuntime(queue.device, core.LEGACY_DEFAULT_STREAM)
        self._kernels = []
        for step, passed in plan.steps:
            operands = [
                NULL if isinstance(o, BufferSlot | ScratchSlot) else o for o in step.operands
            ]
            constants = frozenset(
                operand
                for other, _ in plan.steps
                for operand in other.operands
                if isinstance(operand, ConstantBytes) and other.program == step.program
            )
            module = _module(queue.device, queue.context, step.program, constants)
            self._kernels.append(kernel := runtime.bind(module, step, operands))
            for parameter, position in enumerate(passed_operands(step, passes_local_memory=False)):
                operand, number = step.operands[position], passed.get(position)
                if isinstance(operand, ScratchSlot):
                    cell = scratch.setdefault(operand, ctypes.c_uint64())
                elif number is None:
                    continue
                elif isinstance(operand, bytes):
                    cell = self._scalars.setdefault(number, (ctypes.c_char * len(operand))())
                else:
                    cell = self._addresses[number]
                kernel.pointers[parameter] = ctypes.addressof(cell)
        self._launches = [
            ((k.function, *k.grid, *k.block, k.shared_bytes), ctypes.addressof(k.pointers))
            for k in self._kernels
        ]
        # Tuning gave it aligned arrays, so a kernel may use the widest load that fits in one.
        self._arrays = [
            (number, self._addresses[number], min(_WIDEST_LOAD, 1 << nbytes.bit_length() - 1))
            for number, nbytes in plan.nbytes.items()
        ]
        self._scratch, self._scratch_bytes = [], 0
        for slot, cell in scratch.items():
            self._scratch.append((cell, self._scratch_bytes))
            self._scratch_bytes += -(-slot.nbytes // _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT

    def enqueue(
        self, values: Sequence[Any], arrays: Arrays, scalars: Mapping[int, bytes], clear: bool
    ) -> None:
        _, addresses, stream = arrays
        for number, cell in self._scalars.items():
            cell.raw = scalars[number]
        misaligned = []
        for number, cell, alignment in self._arrays:
            cell.value = addresses[number]
            if addresses[number] % alignment:
                misaligned.append(number)
        if switches := int(driver.cuCtxGetCurrent()[1]) != self._context:
            checked(driver.cuCtxPushCurrent, self._context)
        allocated: list[int] = []
        try:
            if self._scratch:
                start = self._allocate(self._scratch_bytes, stream, allocated)
                for cell, offset in self._scratch:
                    cell.value = start + offset
            if misaligned:
                self._copy_to_aligned(misaligned, addresses, stream, allocated)
            for number in self._plan.written if clear else ():
                target, nbytes = self._addresses[number].value, self._plan.nbytes[number]
                checked(driver.cuMemsetD8Async, target, 0, nbytes, stream)
            for shape, pointers in self._launches:
                checked(driver.cuLaunchKernel, *shape, stream, pointers, 0)
            for number in misaligned:
                if number in self._plan.written:
                    copy, nbytes = self._addresses[number].value, self._plan.nbytes[number]
                    checked(driver.cuMemcpyDtoDAsync, addresses[number], copy, nbytes, stream)
        finally:
            for address in allocated:
                driver.cuMemFreeAsync(address, stream)
            if switches:
                driver.cuCtxPopCurrent()

    def _allocate(self, nbytes: int, stream: int, allocated: list[int]) -> int:
        """In the stream's order, so that no other stream or captured graph shares the memory."""
        (address,) = checked(driver.cuMemAllocFromPoolAsync, nbytes, self._pool, stream)
        allocated.append(int(address))
        return allocated[-1]

    def _copy_to_aligned(
        self, numbers: list[int], addresses: list[int], stream: int, allocated: list[int]
    ) -> None:
        """An array that is passed twice has one copy."""
        for address in {addresses[number] for number in numbers}:
            sharing = [number for number in numbers if addresses[number] == address]
            nbytes = max(self._plan.nbytes[number] for number in sharing)
            copy = self._allocate(nbytes, stream, allocated)
            checked(driver.cuMemcpyDtoDAsync, copy, address, nbytes, stream)
            for number in sharing:
                self._addresses[number].value = copy


@cache
def _module(
    device: Device, context: int, program: Program, constants: frozenset[ConstantBytes]
) -> Any:
    """Never unloaded, since a captured graph may outlive the launcher. It holds its constants."""
    runtime = CUDARuntime(device, core.LEGACY_DEFAULT_STREAM)
    return runtime.load(program, _compiled(device._architecture, program))


@cache
def _scratch_pool(index: int) -> Any:
    """The device's default pool would give its memory back at every synchronisation."""
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = index
    (pool,) = checked(driver.cuMemPoolCreate, properties)
    threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    checked(driver.cuMemPoolSetAttribute, pool, threshold, driver.cuuint64_t(_SCRATCH_KEPT))
    return pool
