"""Asking the OpenCL drivers which devices there are."""

from typing import Any

from tunefork.tuner.device.description import Device
from tunefork.tuner.errors import DeviceError


def describe_all() -> list[Device]:
    """One or more, or else an error that says what to install."""
    if not (found := opencl_devices()):
        raise DeviceError(
            "there is no OpenCL device; install your GPU's OpenCL driver, or PoCL for the CPU "
            "(on Debian and Ubuntu: apt-get install pocl-opencl-icd)"
        )
    return [_describe(index, device) for index, device in enumerate(found)]


def opencl_devices() -> list[Any]:
    import pyopencl as cl  # slow to import, and recordings do without it

    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    found: list[Any] = []
    for platform in platforms:
        try:
            found += platform.get_devices()
        except cl.Error:
            continue  # a driver that is installed without its hardware
    return found


def _describe(index: int, device: Any) -> Device:
    import pyopencl as cl

    kinds = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU}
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
    )
