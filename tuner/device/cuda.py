"""The CUDA runtime. A worker that only compiles never opens the device."""

import ctypes
import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any

import numpy as np
from cuda.bindings import driver

from tunefork.tuner.arguments import Array
from tunefork.tuner.device import nvrtc
from tunefork.tuner.device.cuda_status import checked
from tunefork.tuner.device.description import Device
from tunefork.tuner.device.runtime import Binary, Event, RuntimeFault
from tunefork.tuner.plan import ConstantBytes, LocalBytes, Program

_CACHE_SWEEP_BYTES = 256 << 20
_DEFAULT_BLOCK = 256
_LEAD_IN = """
extern "C" __global__ void lead_in() {
    for (const long long start = clock64(); clock64() - start < 60000;) {}
}"""


@dataclass(frozen=True, eq=False)
class _Memory:
    address: int
    owner: "_Memory | None" = None
    """What a view keeps from being freed."""


@dataclass(frozen=True)
class _Kernel:
    function: Any
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    pointers: Any
    """To the value of each argument."""
    kept: object
    """What the function and those pointers live in."""


@contextmanager
def _faults(doing: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # cuda.core does not export its errors' class
        raise RuntimeFault(f"{doing}{error}") from None


class CUDARuntime:
    alignment = 512
    prelude = files("tunefork.tuner.device").joinpath("opencl_in_cuda.cu").read_text("utf-8")

    def __init__(self, device: Device) -> None:
        self._device = device
        self.cache_bytes = min(_CACHE_SWEEP_BYTES, device.global_memory // 32 * 4)

    def compile(self, program: Program) -> Binary:
        return nvrtc.compile_for(self._device._architecture, program)

    @_faults()
    def load(self, program: Program, binary: Binary | None) -> Any:
        from cuda.core import ObjectCode

        binary = binary or self.compile(program)
        assert binary.code
        self._open()
        return ObjectCode.from_cubin(binary.code), binary.mangled

    @_faults()
    def bind(
        self,
        module: Any,
        name: str,
        arguments: Sequence[object],
        global_size: tuple[int, ...],
        local_size: tuple[int, ...] | None,
    ) -> _Kernel:
        code, mangled = module
        kernel = code.get_kernel(mangled.get(name, name))
        (function,) = checked(driver.cuKernelGetFunction, kernel.handle)
        for constant in arguments:
            if isinstance(constant, ConstantBytes):
                self._set_constant(code, mangled[constant.symbol], constant)

        shared_bytes = sum(a.nbytes for a in arguments if isinstance(a, LocalBytes))
        self._allow_shared_memory(name, function, kernel.attributes.shared_size_bytes, shared_bytes)
        values = _values(name, arguments, [info.size for info in kernel.arguments_info])
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        block = (*(local_size or (math.gcd(global_size[0], _DEFAULT_BLOCK),)), 1, 1)[:3]
        grid = tuple(n // side for n, side in zip((*global_size, 1, 1), block, strict=False))
        kept = code, kernel, values, arguments
        return _Kernel(function, grid, block, shared_bytes, pointers, kept)

    @_faults()
    def launch(self, kernel: _Kernel) -> Event:
        # An idle device would stamp the first event while the launch was still on its way.
        self._enqueue(self._lead_in)
        start = self._stream.record(options={"timing_enabled": True})
        self._enqueue(kernel)
        return start, self._stream.record(options={"timing_enabled": True})

    @_faults()
    def elapsed_ms(self, event: Event) -> float:
        start, end = event
        end.sync()
        return float(end - start)

    def allocate(self, nbytes: int) -> _Memory:
        self._open()
        (address,) = checked(driver.cuMemAlloc, nbytes)
        weakref.finalize(memory := _Memory(int(address)), driver.cuMemFree, address)
        return memory

    def view(self, memory: _Memory, offset: int, nbytes: int) -> _Memory:
        return _Memory(memory.address + offset, memory)

    def write(self, memory: _Memory, data: Array, offset: int = 0) -> None:
        target, stream = memory.address + offset, self._stream.handle
        checked(driver.cuMemcpyHtoDAsync, target, data.ctypes.data, data.nbytes, stream)
        checked(driver.cuStreamSynchronize, stream)

    def read(self, memory: _Memory, nbytes: int, offset: int = 0) -> Array:
        data, stream = np.empty(nbytes, np.uint8), self._stream.handle
        checked(driver.cuMemcpyDtoHAsync, data.ctypes.data, memory.address + offset, nbytes, stream)
        checked(driver.cuStreamSynchronize, stream)
        return data

    def copy(self, target: _Memory, source: _Memory, nbytes: int) -> None:
        checked(
            driver.cuMemcpyDtoDAsync, target.address, source.address, nbytes, self._stream.handle
        )

    def fill(self, memory: _Memory, byte: int, nbytes: int) -> None:
        checked(driver.cuMemsetD8Async, memory.address, byte, nbytes, self._stream.handle)

    def _open(self) -> Any:
        return self._stream

    @cached_property
    def _stream(self) -> Any:
        from cuda import core

        with _faults():
            (device := core.Device(self._device.index)).set_current()
            return device.create_stream()

    @cached_property
    def _lead_in(self) -> _Kernel:
        return self.bind(self.load(Program(_LEAD_IN, ()), None), "lead_in", [], (1,), (1,))

    def _enqueue(self, kernel: _Kernel) -> None:
        pointers = ctypes.addressof(kernel.pointers) if len(kernel.pointers) else 0
        shape = *kernel.grid, *kernel.block, kernel.shared_bytes
        with _faults(f"with grid {kernel.grid} and block {kernel.block}: "):
            checked(
                driver.cuLaunchKernel, kernel.function, *shape, self._stream.handle, pointers, 0
            )

    def _set_constant(self, code: Any, mangled: str, constant: ConstantBytes) -> None:
        address, room = checked(driver.cuLibraryGetGlobal, code.handle, mangled.encode())
        if len(constant.data) > room:
            raise RuntimeFault(
                f"{constant.symbol} holds {room:,} bytes, and was given {len(constant.data):,}"
            )
        self.write(_Memory(int(address)), np.frombuffer(constant.data, np.uint8))

    def _allow_shared_memory(self, name: str, function: Any, static: int, dynamic: int) -> None:
        if static + dynamic > self._device.local_memory:
            raise RuntimeFault(
                f"{name} needs {static + dynamic:,} bytes of shared memory, and the device has "
                f"{self._device.local_memory:,}"
            )
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute, function, limit, self._device.local_memory - static)


def _values(name: str, arguments: Sequence[object], sizes: list[int]) -> list[Any]:
    """The bytes of each argument that is passed. The driver would not notice a wrong size."""
    passed = {
        position: np.uint64(a.address).tobytes() if isinstance(a, _Memory) else a
        for position, a in enumerate(arguments)
        if isinstance(a, _Memory | bytes)
    }
    if len(passed) != len(sizes):
        raise RuntimeFault(f"{name} takes {len(sizes)} arguments, not {len(passed)}")
    for (position, value), size in zip(passed.items(), sizes, strict=True):
        if len(value) != size:
            raise RuntimeFault(
                f"arguments[{position}] does not fit the type that {name} declares: it has "
                f"{len(value)} bytes, not {size}"
            )
    return [ctypes.create_string_buffer(value, len(value)) for value in passed.values()]
