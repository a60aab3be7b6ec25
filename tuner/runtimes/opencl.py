"""OpenCL, through pyopencl."""

import atexit
import linecache
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from tunefork.tuner.errors import DeviceError, unknown
from tunefork.tuner.resource_errors import system_errors
from tunefork.tuner.runtimes.cache_folder import persistent_folder, writable
from tunefork.tuner.runtimes.declarations import (
    file_scope,
    mark_conditional_typedefs,
    resolve,
    typedefs,
)
from tunefork.tuner.runtimes.device import POCL, UNKNOWN_CPU, Device
from tunefork.tuner.runtimes.device_checks import KernelChecker
from tunefork.tuner.runtimes.plan import LocalBytes, Program, Step, TextureFormat
from tunefork.tuner.runtimes.runtime import (
    Binary,
    Bytes,
    DeviceChecker,
    DriverError,
    Event,
    Kernel,
    Memory,
    Module,
    Signature,
)

_MIN_CACHE_BYTES = 256 << 20
_MACH_TICK_NS = 125 / 3
_ADDRESS_MODES = {
    "clamp": "CLAMP_TO_EDGE",
    "border": "CLAMP",
    "wrap": "REPEAT",
    "mirror": "MIRRORED_REPEAT",
}
_INTEGER_PIXELS = {
    ("u", False): "UNSIGNED",
    ("i", False): "SIGNED",
    ("u", True): "UNORM",
    ("i", True): "SNORM",
}
"""By the dtype's kind, and whether it is filtered."""


@contextmanager
def _driver_errors(doing: str = "") -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise DriverError(f"{doing}{error}") from None


class OpenCLRuntime:
    @_driver_errors()
    def __init__(self, device: Device) -> None:
        self._description = device
        self._device = opencl_devices()[device.index]
        self._context = cl.Context([self._device])
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(self._context, properties=profiling)
        # On Apple Silicon, profiling stamps are Mach ticks and not nanoseconds.
        ticks = device.platform == "Apple" and platform.machine() == "arm64"
        self._stamp_ms = (_MACH_TICK_NS if ticks else 1) / 1e6
        self.alignment = self._device.mem_base_addr_align // 8
        # NVIDIA reports its first-level caches here, and not the far larger second.
        reported = 2 * self._device.global_mem_cache_size
        self.cache_bytes = min(max(reported, _MIN_CACHE_BYTES), device.max_allocation // 8 * 4)
        self.checker: DeviceChecker | None = KernelChecker(self, device)

    def warm_up_compiler(self) -> None:
        # The process id keeps the program out of the driver's cache.
        self.compile(Program(f"__kernel void k(__global int* x) {{ *x = {os.getpid()}; }}", ()))

    @_driver_errors()
    def compile(self, program: Program) -> Binary:
        module = self.load(program, None)
        signatures = _signatures(module, program.source)
        # Asked for a binary, PoCL generates code for any work-group size, which it then never uses.
        code = None if self._description.kind == "cpu" else bytes(module.binaries[0])
        return Binary(code, signatures)

    def load(self, program: Program, binary: Binary | None) -> Module:
        if binary and binary.code:
            with _driver_errors():
                module = cl.Program(self._context, [self._device], [binary.code])
                return module.build(build_options(program))
        source, marked = mark_conditional_typedefs(program.source)
        if marked:
            with suppress(cl.Error):  # the messages should quote the user's own text
                return cl.Program(self._context, source).build(build_options(program))
        try:
            return cl.Program(self._context, program.source).build(build_options(program))
        except cl.Error as error:
            messages = _compiler_messages(str(error))
            if "NVIDIA" in self._description.platform:
                messages = _with_users_line_numbers(messages, program)
            raise DriverError(messages) from None

    @_driver_errors()
    def bind(self, module: Module, step: Step, arguments: Sequence[Any]) -> Kernel:
        name = step.kernel
        if name not in (known := module.kernel_names.split(";")):
            own = [kernel for kernel in known if not kernel.startswith("tunefork_")]
            raise DriverError(unknown("kernel", name, own))
        kernel = cl.Kernel(module, name)
        # pyopencl adds generated code to this cache for each kernel, and searches it linearly.
        linecache.clearcache()
        # An image may bring its sampler.
        arguments = [part for a in arguments for part in (a if isinstance(a, tuple) else [a])]
        if kernel.num_args != len(arguments):
            raise DriverError(f"{name} takes {kernel.num_args} arguments, not {len(arguments)}")
        for position, argument in enumerate(arguments):
            with _driver_errors(
                f"arguments[{position}] does not fit the type that {name} declares: "
            ):
                local = isinstance(argument, LocalBytes)
                value: Any = cl.LocalMemory(argument.nbytes) if local else argument
                kernel.set_arg(position, value)
        # Some drivers abort, rather than fail the launch.
        used = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, self._device)
        # NVIDIA counts some padding, up to a vector's width, that the launch does not need.
        if used > self._description.local_memory + 128 * ("NVIDIA" in self._description.platform):
            raise DriverError(
                f"{name} needs {used:,} bytes of local memory, and the device has "
                f"{self._description.local_memory:,}"
            )
        return kernel, step.global_size, step.local_size

    def launch(self, kernel: Kernel) -> Event:
        try:
            return cl.enqueue_nd_range_kernel(self._queue, *kernel)
        except cl.Error as error:
            raise DriverError(f"{error} (global size {kernel[1]}, local {kernel[2]})") from None

    @_driver_errors()
    def elapsed_ms(self, event: Event) -> float:
        event.wait()
        return float(event.profile.end - event.profile.start) * self._stamp_ms

    @_driver_errors()
    def allocate(self, nbytes: int) -> Memory:
        return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)

    def texture(self, pixels: NDArray[Any], layout: TextureFormat) -> tuple[Any, ...]:
        """The image, and its sampler if it has one."""
        kind, bits = pixels.dtype.kind, 8 * pixels.itemsize
        if kind == "f":
            element = "FLOAT" if bits == 32 else "HALF_FLOAT"
        else:
            element = _INTEGER_PIXELS[kind, layout.linear] + f"_INT{bits}"
        order = getattr(cl.channel_order, "RGBA"[: layout.channels])
        form = cl.ImageFormat(order, getattr(cl.channel_type, element))
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        wanted = f"{layout.channels} channels of {pixels.dtype}, of size {layout.extents}"
        with _driver_errors(f"the device cannot make an image of {wanted}: "):
            image = cl.create_image(self._context, flags, form, layout.extents, hostbuf=pixels)
            if not layout.has_sampler:
                return (image,)
            address = getattr(cl.addressing_mode, _ADDRESS_MODES[layout.address])
            mode = cl.filter_mode.LINEAR if layout.linear else cl.filter_mode.NEAREST
            return image, cl.Sampler(self._context, layout.normalized, address, mode)

    @_driver_errors()
    def view(self, memory: Memory, offset: int, nbytes: int) -> Memory:
        return memory.get_sub_region(offset, nbytes)

    @_driver_errors()
    def write(self, memory: Memory, data: Bytes, offset: int = 0) -> None:
        cl.enqueue_copy(self._queue, memory, data, dst_offset=offset)

    @_driver_errors()
    def read(self, memory: Memory, nbytes: int, offset: int = 0) -> Bytes:
        data = np.empty(nbytes, np.uint8)
        cl.enqueue_copy(self._queue, data, memory, src_offset=offset)
        return data

    @_driver_errors()
    def copy(self, target: Memory, source: Memory, nbytes: int) -> None:
        cl.enqueue_copy(self._queue, target, source, byte_count=nbytes)

    @_driver_errors()
    def fill(self, memory: Memory, byte: int, nbytes: int) -> None:
        pattern = np.full(4 if nbytes % 4 == 0 else 1, byte, np.uint8)
        cl.enqueue_fill_buffer(self._queue, memory, pattern, 0, nbytes)


def build_options(program: Program) -> list[str]:
    return [*map(_as_one_word, program.options), "-cl-kernel-arg-info"]


@cache
def _as_one_word(option: str) -> str:
    """Drivers get the options as one line and split it at spaces, some even inside quotes."""
    if " " not in option:
        return option
    if not option.startswith("-I"):
        return f'"{option}"'
    # It is in the run's temporary folder, and is deleted with that.
    link = Path(tempfile.mkdtemp(), "headers")
    link.symlink_to(Path(option[2:]).absolute())
    return f"-I{link}"


def _signatures(module: cl.Program, source: str) -> dict[str, Signature]:
    info, spaces = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    marked, names = mark_conditional_typedefs(source)[1], module.kernel_names.split(";")
    aliases = typedefs(" ".join([*(marked.get(name, "") for name in names), file_scope(source)]))

    def parameter(kernel: cl.Kernel, position: int) -> tuple[str, str]:
        declared = resolve(str(kernel.get_arg_info(position, info.TYPE_NAME)), aliases)
        local = kernel.get_arg_info(position, info.ADDRESS_QUALIFIER) == spaces.LOCAL
        return str(kernel.get_arg_info(position, info.NAME)), "__local " * local + declared

    try:
        return {
            kernel.function_name: [parameter(kernel, i) for i in range(kernel.num_args)]
            for kernel in module.all_kernels()
        }
    except cl.Error:
        return {}


def _compiler_messages(report: str) -> str:
    """The compiler's messages, without pyopencl's wrapping or a temporary file's name."""
    log = re.search(r"Build on <.*?>:\s*(.*?)\s*\(options: ", report, re.DOTALL)
    text = log[1] if log and log[1] else report
    return re.sub(r"\S*tempfile_\w+\.cl", "<kernel>", text)


def _with_users_line_numbers(messages: str, program: Program) -> str:
    """NVIDIA's messages ignore the `#line` that follows the defines."""
    defines, _ = program.defines_and_text()
    added = defines.count("\n") + 1

    def renumbered(number: re.Match[str]) -> str:
        return str(int(number[0]) - added) if int(number[0]) > added else number[0]

    return re.sub(r"(?<=<kernel>:)\d+", renumbered, messages)


def find_devices() -> list[Device]:
    if not (found := opencl_devices()):
        try:
            if folder := os.environ.get("POCL_CACHE_DIR"):
                writable(Path(folder))
        except OSError as error:
            raise DeviceError(
                f"there is no OpenCL device, and PoCL cannot write to {folder} ({error.strerror}); "
                "point POCL_CACHE_DIR at a writable folder"
            ) from None
        raise DeviceError(
            "there is no OpenCL device; install your GPU's OpenCL driver, or PoCL for the CPU "
            "(on Debian and Ubuntu: apt-get install pocl-opencl-icd)"
        )
    return [_describe(index, device) for index, device in enumerate(found)]


@contextmanager
def _writable_pocl_cache() -> Iterator[None]:
    """PoCL lists no device if it cannot make its cache folder, which it chooses only once."""
    if folder := "POCL_CACHE_DIR" not in os.environ and _spare_pocl_cache():
        os.environ["POCL_CACHE_DIR"] = str(folder)
    try:
        yield
    finally:
        if folder:
            del os.environ["POCL_CACHE_DIR"]


@cache
def _spare_pocl_cache() -> Path | None:
    """None if PoCL's default will do."""
    with suppress(OSError, RuntimeError):  # the latter, for a user with no home
        writable(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pocl", "kcache"))
        return None
    with suppress(OSError):
        if folder := persistent_folder():
            return writable(folder / "pocl")
    with system_errors():
        temporary = tempfile.mkdtemp(prefix="tunefork-pocl-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return Path(temporary)


@_writable_pocl_cache()
def opencl_devices() -> list[Any]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    found: list[Any] = []
    for each in platforms:
        try:
            found += each.get_devices()
        except cl.Error:
            continue  # a driver that is installed without its hardware
    return found


def _describe(index: int, device: Any) -> Device:
    kinds = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU}
    # PoCL's version ends with LLVM's name for the CPU, and for x86-64 Clang refuses "generic".
    unknown_cpu = device.platform.name.strip() == POCL and re.search(
        r"x86_64\S*-generic$", device.version.strip()
    )
    return Device(
        index=index,
        name=device.name.strip(),
        kind=next((kind for kind, bit in kinds.items() if device.type & bit), "other"),
        platform=device.platform.name.strip(),
        driver=device.driver_version.strip(),
        compute_units=device.max_compute_units,
        max_work_group=device.max_work_group_size,
        max_work_items=tuple(device.max_work_item_sizes),
        local_memory=device.local_mem_size,
        global_memory=device.global_mem_size,
        max_allocation=device.max_mem_alloc_size,
        fp16="cl_khr_fp16" in device.extensions,
        fp64=bool(device.double_fp_config),
        _shares_host_memory=bool(device.host_unified_memory),
        _pci_address=_nvidia_pci_address(device),
        _unusable=UNKNOWN_CPU if unknown_cpu else "",
    )


def _nvidia_pci_address(device: Any) -> str:
    if "cl_nv_device_attribute_query" not in device.extensions:
        return ""
    try:
        domain, bus, slot = device.pci_domain_id_nv, device.pci_bus_id_nv, device.pci_slot_id_nv
    except cl.Error:  # a driver that is too old to report the domain
        return ""
    return f"{domain:04x}:{bus:02x}:{slot:02x}.0"
