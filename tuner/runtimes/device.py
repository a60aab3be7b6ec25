"""A device's description, which is known without opening it."""

from dataclasses import dataclass, field

POCL = "Portable Computing Language"
UNKNOWN_CPU = (
    "this PoCL's LLVM does not know this CPU; install a newer PoCL, which then becomes the default "
    "(Debian and Ubuntu: apt-get install pocl-opencl-icd)"
)


@dataclass(frozen=True)
class Device:
    """A compute device and its limits, as `devices` returns it.

    Attributes:
        index: The device's position among those of its language, counted from 0.
        name: The name that the driver reports.
        kind: One of `"gpu"`, `"cpu"` and `"other"`.
        platform: The name of the platform that provides the device.
        driver: The version of the driver.
        compute_units: The number of compute units, which CUDA calls multiprocessors.
        max_work_group: The most work-items in a work-group.
        max_work_items: The most work-items along each dimension of a work-group.
        local_memory: The bytes of local (shared) memory that a work-group may use.
        global_memory: The bytes of device memory.
        max_allocation: The bytes of the largest buffer that can be allocated.
        fp16: Whether the device supports half precision.
        fp64: Whether the device supports double precision.
        language: The language that it runs. An NVIDIA GPU appears as one device for `"opencl"` and
            another for `"cuda"`.
    """

    index: int
    name: str
    kind: str
    platform: str
    driver: str
    compute_units: int
    max_work_group: int
    max_work_items: tuple[int, ...]
    local_memory: int
    global_memory: int
    max_allocation: int
    fp16: bool
    fp64: bool
    language: str = "opencl"
    _shares_host_memory: bool = field(default=False, repr=False)
    _architecture: str = field(default="", repr=False)
    _pci_address: str = field(default="", repr=False)
    """Of an NVIDIA GPU, as in `0000:3b:00.0`."""
    _unusable: str = field(default="", repr=False)
    """The cause and the cure, if it is known beforehand that nothing can run on it."""
