"""CUDA, through NVRTC and the driver API. A worker that only compiles never opens the device.

Compiling uses NVRTC's bindings, since `cuda.core` cannot pass on options as users write them.
"""

import ctypes
import math
import re
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver, nvrtc
from cuda.pathfinder import find_nvidia_header_directory
from numpy.typing import NDArray

from tunefork.tuner.errors import DeviceError
from tunefork.tuner.runtimes import cuda_texture, opencl_in_cuda
from tunefork.tuner.runtimes.declarations import TYPE_REPORTER, reported_signatures, reporter_for
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.device_checks import KernelChecker
from tunefork.tuner.runtimes.plan import ConstantBytes, LocalBytes, Program, Step, TextureFormat
from tunefork.tuner.runtimes.runtime import Binary, Bytes, DeviceChecker, DriverError, Event

_CACHE_FLUSH_BYTES = 256 << 20
_DEFAULT_BLOCK = 256
_PARAMETER_INFO_VERSION = 12040
"""Drivers report the sizes of a kernel's parameters from CUDA 12.4 on."""
_PCI_ADDRESS_BYTES = 16
_USAGE = re.compile(
    r"Function properties for (\S+)\n.*?(\d+) bytes spill stores.*\n.*?Used (\d+) registers"
)
_STATISTICS = re.compile(r"^ptxas +(info|\.).*\n?", re.MULTILINE)
_DELAY_SOURCE = """
extern "C" __global__ void delay() {
    for (const long long start = clock64(); clock64() - start < 60000;) {}
}"""
_DELAY = Program(_DELAY_SOURCE, ())


@dataclass(frozen=True, eq=False)
class _Memory:
    address: int
    owner: "_Memory | None" = None
    """For a view, the allocation that it keeps alive."""


@dataclass(frozen=True)
class _Kernel:
    function: Any
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    pointers: Any
    """To the value of each argument."""
    owners: object
    """The objects that keep the function and those pointers valid."""


@contextmanager
def _driver_errors(doing: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # cuda.core does not export its errors' class
        raise DriverError(f"{doing}{error}") from None


class CUDARuntime:
    alignment = 512

    def __init__(self, device: Device, stream: Any = None) -> None:
        """With a stream of `cuda.core`, it works in the current context, and opens none."""
        self._device = device
        if stream is not None:
            self._stream = stream
        self.cache_bytes = min(_CACHE_FLUSH_BYTES, device.global_memory // 32 * 4)
        checker = KernelChecker(self, device, opencl_in_cuda.PRELUDE)
        self.checker: DeviceChecker | None = checker
        self._built_in = [checker.program, _DELAY]
        self._binaries: dict[Program, Future[Binary]] = {}

    def warm_up_compiler(self) -> None:
        self.compile(_DELAY)

    def compile(self, program: Program) -> Binary:
        return compile_for(self._device._architecture, program)

    @_driver_errors()
    def load(self, program: Program, binary: Binary | None) -> Any:
        from cuda.core import ObjectCode

        self._open()
        if binary is None:
            started = self._binaries.get(program)
            binary = started.result() if started else self.compile(program)
        assert binary.code
        return ObjectCode.from_cubin(binary.code), binary.mangled

    @_driver_errors()
    def bind(self, module: Any, step: Step, arguments: Sequence[object]) -> _Kernel:
        name, global_size, local_size = step.kernel, step.global_size, step.local_size
        code, mangled = module
        kernel = code.get_kernel(mangled.get(name, name))
        (function,) = checked(driver.cuKernelGetFunction, kernel.handle)
        for constant in arguments:
            if isinstance(constant, ConstantBytes):
                self._set_constant(code, mangled[constant.symbol], constant)

        shared_bytes = sum(a.nbytes for a in arguments if isinstance(a, LocalBytes))
        self._allow_shared_memory(name, function, kernel.attributes.shared_size_bytes, shared_bytes)
        reports_sizes = driver.cuDriverGetVersion()[1] >= _PARAMETER_INFO_VERSION
        sizes = [info.size for info in kernel.arguments_info] if reports_sizes else None
        values = _values(name, arguments, sizes)
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        block = (*(local_size or (math.gcd(global_size[0], _DEFAULT_BLOCK),)), 1, 1)[:3]
        grid = tuple(n // side for n, side in zip((*global_size, 1, 1), block, strict=False))
        owners = code, kernel, values, arguments
        return _Kernel(function, grid, block, shared_bytes, pointers, owners)

    @_driver_errors()
    def launch(self, kernel: _Kernel) -> Event:
        # An idle device would record the start event before the launch had been submitted.
        self._enqueue(self._delay)
        start = self._stream.record(options={"timing_enabled": True})
        self._enqueue(kernel)
        return start, self._stream.record(options={"timing_enabled": True})

    @_driver_errors()
    def elapsed_ms(self, event: Event) -> float:
        start, end = event
        end.sync()
        return float(end - start)

    def allocate(self, nbytes: int) -> _Memory:
        self._open()
        (address,) = checked(driver.cuMemAlloc, nbytes)
        weakref.finalize(memory := _Memory(int(address)), driver.cuMemFree, address)
        return memory

    def texture(self, pixels: NDArray[Any], layout: TextureFormat) -> _Memory:
        """Its handle is passed like an address."""
        self._open()
        (array,) = checked(driver.cuArray3DCreate, cuda_texture.array_descriptor(pixels, layout))
        weakref.finalize(owner := _Memory(int(array)), driver.cuArrayDestroy, array)
        copy, stream = cuda_texture.copy_descriptor(pixels, layout, array), self._stream.handle
        checked(driver.cuMemcpy3DAsync, copy, stream)
        checked(driver.cuStreamSynchronize, stream)
        descriptors = cuda_texture.object_descriptors(pixels, layout, array)
        (handle,) = checked(driver.cuTexObjectCreate, *descriptors, None)
        weakref.finalize(texture := _Memory(int(handle), owner), driver.cuTexObjectDestroy, handle)
        return texture

    def view(self, memory: _Memory, offset: int, nbytes: int) -> _Memory:
        return _Memory(memory.address + offset, memory)

    def write(self, memory: _Memory, data: Bytes, offset: int = 0) -> None:
        target, stream = memory.address + offset, self._stream.handle
        checked(driver.cuMemcpyHtoDAsync, target, data.ctypes.data, data.nbytes, stream)
        checked(driver.cuStreamSynchronize, stream)

    def read(self, memory: _Memory, nbytes: int, offset: int = 0) -> Bytes:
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
        # Opening the device takes about as long as compiling these, which it will need next.
        compiling = ThreadPoolExecutor(1)
        self._binaries = {each: compiling.submit(self.compile, each) for each in self._built_in}
        from cuda import core

        with _driver_errors():
            (device := core.Device(self._device.index)).set_current()
            return device.create_stream()

    @cached_property
    def _delay(self) -> _Kernel:
        step = Step(_DELAY, "delay", global_size=(1,), local_size=(1,))
        return self.bind(self.load(step.program, None), step, [])

    def _enqueue(self, kernel: _Kernel) -> None:
        pointers = ctypes.addressof(kernel.pointers) if len(kernel.pointers) else 0
        shape = *kernel.grid, *kernel.block, kernel.shared_bytes
        with _driver_errors(f"with grid {kernel.grid} and block {kernel.block}: "):
            checked(
                driver.cuLaunchKernel, kernel.function, *shape, self._stream.handle, pointers, 0
            )

    def _set_constant(self, code: Any, mangled: str, constant: ConstantBytes) -> None:
        address, capacity = checked(driver.cuLibraryGetGlobal, code.handle, mangled.encode())
        if len(constant.data) > capacity:
            raise DriverError(
                f"{constant.symbol} holds {capacity:,} bytes, and was given {len(constant.data):,}"
            )
        self.write(_Memory(int(address)), np.frombuffer(constant.data, np.uint8))

    def _allow_shared_memory(self, name: str, function: Any, static: int, dynamic: int) -> None:
        if static + dynamic > self._device.local_memory:
            raise DriverError(
                f"{name} needs {static + dynamic:,} bytes of shared memory, and the device has "
                f"{self._device.local_memory:,}"
            )
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute, function, limit, self._device.local_memory - static)


def _values(name: str, arguments: Sequence[object], sizes: list[int] | None) -> list[Any]:
    """The bytes of each argument that is passed. The driver would not notice a wrong size."""
    passed = {
        position: np.uint64(a.address).tobytes() if isinstance(a, _Memory) else a
        for position, a in enumerate(arguments)
        if isinstance(a, _Memory | bytes)
    }
    if sizes is None:
        sizes = list(map(len, passed.values()))
    if len(passed) != len(sizes):
        raise DriverError(f"{name} takes {len(sizes)} arguments, not {len(passed)}")
    for (position, value), size in zip(passed.items(), sizes, strict=True):
        if len(value) != size:
            raise DriverError(
                f"arguments[{position}] does not fit the type that {name} declares: it has "
                f"{len(value)} bytes, not {size}"
            )
    return [ctypes.create_string_buffer(value, len(value)) for value in passed.values()]


def version() -> tuple[int, int]:
    major, minor = checked(nvrtc.nvrtcVersion)
    return major, minor


def compile_for(architecture: str, program: Program) -> Binary:
    """A cubin, with the mangled name of each symbol, and the resources of each kernel."""
    # C++03 has no `decltype`.
    reported = (
        () if any(option.endswith("c++03") for option in program.options) else program.symbols
    )
    is_opencl = opencl_in_cuda.OPTIONS[-1] in program.options
    text = opencl_in_cuda.translated(program.source) if is_opencl else program.source
    source = (text + "\n" + TYPE_REPORTER % "__global__" * bool(reported)).encode()
    (handle,) = checked(nvrtc.nvrtcCreateProgram, source, b"<kernel>", 0, [], [])
    try:
        expressions = {symbol: f"&{symbol}".encode() for symbol in program.symbols}
        reporters = [f"&{reporter_for(*each)}".encode() for each in enumerate(reported)]
        for expression in *expressions.values(), *reporters:
            checked(nvrtc.nvrtcAddNameExpression, handle, expression)
        options = [option.encode() for option in _options(architecture, program.options)]
        (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), options)
        log = _fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, handle)
        messages = log.decode(errors="replace").replace("\0", "").strip()
        if status:
            raise DriverError(_STATISTICS.sub("", messages) or status.name)
        mangled = {
            symbol: checked(nvrtc.nvrtcGetLoweredName, handle, expression)[0].decode()
            for symbol, expression in expressions.items()
        }
        code = _fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, handle)
    finally:
        nvrtc.nvrtcDestroyProgram(handle)
    if not code:
        raise DriverError(
            f"these options make no machine code; leave out -dlto, and give -arch={architecture} "
            "or no -arch"
        )
    usage = {
        name: {"registers": float(registers), "spill_bytes": float(spills)}
        for name, spills, registers in _USAGE.findall(messages)
    }
    by_kernel = {symbol: usage[name] for symbol, name in mangled.items() if name in usage}
    return Binary(code, reported_signatures(code, reported), by_kernel, mangled)


def _options(architecture: str, given: tuple[str, ...]) -> list[str]:
    chosen = any(option.startswith(("-arch", "--gpu-architecture")) for option in given)
    return [
        *given,
        *([] if chosen else [f"-arch={architecture}"]),
        *(f"-I{folder}" for folder in _header_folders()),
        "--ptxas-options=-v",
        # Its own cache would start the driver, and a hit in it says nothing of registers.
        *(["--no-cache"] if version() >= (12, 9) else []),
    ]


@cache
def _header_folders() -> list[Path]:
    # CUDA 12 has the `crt` headers, which `mma.h` includes, in nvcc's package.
    packages = "cudart", "cccl", *["nvcc"] * (version() < (13, 0))
    found = filter(None, map(find_nvidia_header_directory, packages))
    return list(dict.fromkeys(map(Path, found)))


def _fetch(size_of: Any, content_of: Any, handle: object) -> bytes:
    content = bytearray(*checked(size_of, handle))
    checked(content_of, handle, content)
    return bytes(content)


def find_devices() -> list[Device]:
    from cuda import core

    compiler = ".".join(map(str, version()))
    try:
        major, rest = divmod(driver.cuDriverGetVersion()[1], 1000)
        versions = f"{major}.{rest // 10}, NVRTC {compiler}"
        # `get_all_devices` may count through NVML, which ignores CUDA_VISIBLE_DEVICES.
        (status,) = driver.cuInit(0)
        hidden = status == driver.CUresult.CUDA_ERROR_NO_DEVICE
        if status and not hidden:
            raise DriverError(f"cuInit failed: {status.name}")
        count = 0 if hidden else checked(driver.cuDeviceGetCount)[0]
        found = [_describe(core.Device(index), versions, major) for index in range(count)]
    except Exception as error:  # cuda.core does not export its errors' class
        raise DeviceError(
            f"CUDA kernels need an NVIDIA GPU and its driver: {str(error).splitlines()[0]}"
        ) from None
    if not found:
        raise DeviceError("NVIDIA's driver shows no GPU; is CUDA_VISIBLE_DEVICES hiding them?")
    return found


def _describe(device: Any, versions: str, driver_major: int) -> Device:
    properties, memory = device.properties, driver.cuDeviceTotalMem(device.device_id)[1]
    (address,) = checked(driver.cuDeviceGetPCIBusId, _PCI_ADDRESS_BYTES, device.device_id)
    return Device(
        index=device.device_id,
        name=device.name,
        kind="gpu",
        platform="CUDA",
        driver=versions,
        compute_units=properties.multiprocessor_count,
        max_work_group=properties.max_threads_per_block,
        max_work_items=(
            properties.max_block_dim_x,
            properties.max_block_dim_y,
            properties.max_block_dim_z,
        ),
        local_memory=properties.max_shared_memory_per_block_optin,
        global_memory=memory,
        max_allocation=memory,
        fp16=True,
        fp64=True,
        language="cuda",
        _shares_host_memory=bool(properties.integrated),
        _pci_address=address.partition(b"\0")[0].decode(),
        _architecture=f"sm_{device.arch}",
        _unusable=_incompatibility(int(device.arch), driver_major),
    )


def _incompatibility(architecture: int, driver_major: int) -> str:
    """Why this NVRTC's code cannot run on the GPU, if it cannot, and what to install."""
    major, minor = version()
    supported = checked(nvrtc.nvrtcGetSupportedArchs)[0]
    compiler = f"NVRTC {major}.{minor}"
    older = "install tunefork's extra `cuda12` in place of `cuda`" if major > 12 else ""
    if driver_major < major:
        cure = f"update it, or {older}" if driver_major == 12 else "update it"
        return f"the driver supports CUDA {driver_major}, which is too old for {compiler}; {cure}"
    if architecture < min(supported):
        return f"sm_{architecture} is too old for {compiler}; {older or 'use OpenCL on this GPU'}"
    if architecture not in supported:
        return f"{compiler} does not know sm_{architecture}; install the newest extra `cuda`"
    return ""


def checked(function: Any, *arguments: object) -> list[Any]:
    """Call one of NVIDIA's bindings, which return a status first and raise nothing."""
    status, *values = function(*arguments)
    if status:
        raise DriverError(f"{function.__name__} failed: {status.name}")
    return list(values)
