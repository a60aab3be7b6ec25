"""Launching on a pyopencl queue."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from tunefork.launching.queue import Arrays, BoundPlan, Layout
from tunefork.tuner.runtimes.discovery import select
from tunefork.tuner.runtimes.opencl import build_options
from tunefork.tuner.runtimes.plan import LocalBytes, Program, ScratchSlot, Step
from tunefork.tuner.runtimes.runtime import DriverError

_PARENT = cl.mem_info.ASSOCIATED_MEMOBJECT
_MAX_PROGRAMS = 256
_MAX_OWN_EVENTS = 32
# OpenCL has no addresses. A buffer's handle, with an offset in the low bits, stands for one.
_OFFSET_BITS = 64


class OpenCLQueue:
    language = "opencl"
    array_kinds = "a pyopencl array or Buffer; pyopencl.array.to_device makes one"

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue, self.context, self.device = queue, queue.context, select(queue)
        self._programs: dict[Program, cl.Program] = {}
        self._scratch: dict[int, cl.Buffer] = {}
        out_of_order = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self._in_order = not queue.properties & out_of_order
        self._own_events: dict[int, cl.Event] = {}
        """By `id`, recent events of an in-order queue. Waiting for them would only take time."""
        self.scratch_in_use: list[cl.Event] = []
        """On an out-of-order queue, the last call may still be using the scratch memory."""

    def read(self, arguments: Sequence[Any], wait_for: Sequence[cl.Event] | None) -> Arrays:
        layouts: list[Hashable] = []
        addresses, waits = [], [*(wait_for or ())]
        for value in arguments:
            layout, buffer, offset = None, value, 0
            if isinstance(value, Array):
                layout = value.shape, value.strides, value.dtype
                buffer, offset = value.base_data, value.offset
                waits += [event for event in value.events if id(event) not in self._own_events]
            if isinstance(buffer, cl.MemoryObjectHolder):
                layouts.append((layout or buffer.size, buffer.context == self.context))
                addresses.append((buffer.int_ptr << _OFFSET_BITS) + offset)
            else:
                layouts.append((layout, buffer is None))
                addresses.append(0)
        return tuple(layouts), addresses, waits

    def layout(self, value: Any) -> Layout | None:
        buffer: Any = value.base_data if isinstance(value, Array) else value
        is_buffer = isinstance(buffer, cl.MemoryObjectHolder)
        unusable = "is in another context" if is_buffer and buffer.context != self.context else ""
        if isinstance(value, Array):
            if buffer is not None and not is_buffer:
                unusable = "is in shared virtual memory; it must be in a Buffer"
            orders = value.flags.c_contiguous, value.flags.f_contiguous
            return Layout(value.nbytes, value.shape, value.dtype, *orders, unusable=unusable)
        return Layout(value.size, unusable=unusable) if is_buffer else None

    def load(self, plan: BoundPlan) -> "_LoadedPlan":
        try:
            return _LoadedPlan(self, plan)
        except cl.Error as error:
            raise DriverError(str(error)) from error

    def skip(self, arrays: Arrays) -> cl.Event:
        return cl.enqueue_marker(self.queue, arrays[2])

    def kernel_for(self, step: Step) -> cl.Kernel:
        """With the operands set that never change."""
        if step.program not in self._programs:
            if len(self._programs) >= _MAX_PROGRAMS:
                self._programs.clear()
            program = cl.Program(self.context, step.program.source)
            built = program.build(build_options(step.program), [self.queue.device])
            self._programs[step.program] = built
        kernel = cl.Kernel(self._programs[step.program], step.kernel)
        for position, operand in enumerate(step.operands):
            if isinstance(operand, LocalBytes):
                local: Any = cl.LocalMemory(operand.nbytes)  # which pyopencl's types leave out
                kernel.set_arg(position, local)
            elif isinstance(operand, bytes):
                kernel.set_arg(position, operand)
        return kernel

    def note_launch(self, done: cl.Event, uses_scratch: bool) -> None:
        if self._in_order:
            if len(self._own_events) >= _MAX_OWN_EVENTS:
                del self._own_events[next(iter(self._own_events))]
            self._own_events[id(done)] = done
        elif uses_scratch:
            self.scratch_in_use = [done]

    def scratch_for(self, slot: ScratchSlot) -> cl.Buffer:
        """All the sizes of a launcher share it, and it grows to fit the largest."""
        if slot.number not in self._scratch or self._scratch[slot.number].size < slot.nbytes:
            flags = cl.mem_flags.READ_WRITE
            self._scratch[slot.number] = cl.Buffer(self.context, flags, slot.nbytes)
        return self._scratch[slot.number]


class _Launch:
    """One step's kernel, with the positions that a call sets and the index of each value."""

    def __init__(
        self, queue: OpenCLQueue, plan: BoundPlan, step: Step, passed: Mapping[int, int]
    ) -> None:
        self.kernel, self.sizes = queue.kernel_for(step), (step.global_size, step.local_size)
        self.arrays = [(at, number) for at, number in passed.items() if number in plan.nbytes]
        self.scalars = [(at, number) for at, number in passed.items() if number not in plan.nbytes]
        self.scratch = [(at, o) for at, o in enumerate(step.operands) if isinstance(o, ScratchSlot)]
        # `set_arg` finds out that it has bytes by catching exceptions, in 10 µs or more. The
        # method that it then calls is private, so a later pyopencl may lack it.
        self.set_bytes = getattr(self.kernel, "_set_arg_buf", self.kernel.set_arg)


class _LoadedPlan:
    def __init__(self, queue: OpenCLQueue, plan: BoundPlan) -> None:
        self._queue, self._plan = queue, plan
        self._launches = [_Launch(queue, plan, step, passed) for step, passed in plan.steps]
        self._uses_scratch = any(launch.scratch for launch in self._launches)

    def enqueue(
        self, values: Sequence[Any], arrays: Arrays, scalars: Mapping[int, bytes], clear: bool
    ) -> cl.Event:
        owner, queue, written = self._queue, self._queue.queue, self._plan.written
        waits = arrays[2] + owner.scratch_in_use if self._uses_scratch else arrays[2]
        regions = {n: _region(values[n], nbytes) for n, nbytes in self._plan.nbytes.items()}
        try:
            staging = _Staging(queue, [*regions.values()], waits)
            passed = {number: staging.buffer_for(region) for number, region in regions.items()}
            waits = staging.waits
            for number in written if clear else ():
                nbytes = regions[number].nbytes
                zero = np.zeros(1, np.uint32 if nbytes % 4 == 0 else np.uint16)
                waits = [cl.enqueue_fill_buffer(queue, passed[number], zero, 0, nbytes, waits)]
            for launch in self._launches:
                kernel = launch.kernel
                for position, number in launch.arrays:
                    kernel.set_arg(position, passed[number])
                for position, number in launch.scalars:
                    launch.set_bytes(position, scalars[number])
                for position, slot in launch.scratch:
                    kernel.set_arg(position, owner.scratch_for(slot))
                waits = [cl.enqueue_nd_range_kernel(queue, kernel, *launch.sizes, None, waits)]
            for number in written:
                waits = [staging.write_back(regions[number], waits[0])]
        except cl.Error as error:
            raise DriverError(str(error)) from error
        done: cl.Event = waits[0]
        owner.note_launch(done, self._uses_scratch)
        for number in written:
            if isinstance(values[number], Array):
                values[number].add_event(done)
        return done


class _Region(NamedTuple):
    buffer: cl.Buffer
    """Or a pool's buffer, which is used in the same way but has no sub-buffers."""
    offset: int
    nbytes: int


def _region(value: Any, nbytes: int) -> _Region:
    start: Any = (value.base_data, value.offset) if isinstance(value, Array) else (value, 0)
    return _Region(start[0], start[1], nbytes)


class _Staging:
    """Gives each region of one launch a buffer that starts where the region does.

    That is a sub-buffer where OpenCL allows one, and otherwise a copy on the device.
    """

    def __init__(
        self, queue: cl.CommandQueue, regions: list[_Region], waits: list[cl.Event]
    ) -> None:
        self._queue, self._regions = queue, regions
        self.waits = waits
        """What the launch must wait for, the copies included."""
        self._buffers: dict[_Region, cl.Buffer] = {}
        self._copied: set[_Region] = set()

    def buffer_for(self, region: _Region) -> cl.Buffer:
        if not region.offset:
            return region.buffer
        if region not in self._buffers:
            self._buffers[region] = self._sub_buffer(region) or self._copy(region)
        return self._buffers[region]

    def write_back(self, region: _Region, after: cl.Event) -> cl.Event:
        if region not in self._copied:
            return after
        return cl.enqueue_copy(
            self._queue,
            region.buffer,
            self._buffers[region],
            byte_count=region.nbytes,
            dst_offset=region.offset,
            wait_for=[after],
        )

    def _sub_buffer(self, region: _Region) -> cl.Buffer | None:
        whole, alignment = region.buffer, self._queue.device.mem_base_addr_align // 8
        if not isinstance(whole, cl.Buffer) or whole.get_info(_PARENT) is not None:
            return None
        # Using a buffer and one of its sub-buffers in the same launch is undefined.
        if any(not r.offset and r.buffer.int_ptr == whole.int_ptr for r in self._regions):
            return None
        aligned = region.offset % alignment == 0
        return whole.get_sub_region(region.offset, region.nbytes) if aligned else None

    def _copy(self, region: _Region) -> cl.Buffer:
        copy = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, region.nbytes)
        copying = cl.enqueue_copy(
            self._queue,
            copy,
            region.buffer,
            byte_count=region.nbytes,
            src_offset=region.offset,
            wait_for=self.waits,
        )
        self.waits = [copying]
        self._copied.add(region)
        return copy
