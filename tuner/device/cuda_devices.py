"""Asking NVIDIA's driver which devices there are. It opens none of them."""

from typing import Any

from tunefork.tuner.device.description import Device
from tunefork.tuner.errors import DeviceError


def describe_all() -> list[Device]:
    """One or more, or else an error that says what is missing."""
    try:
        from cuda import core
        from cuda.bindings import driver

        from tunefork.tuner.device import nvrtc

        compiler = ".".join(map(str, nvrtc.version()))
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"CUDA kernels need tunefork's extra `cuda` ({str(error).splitlines()[0]}); in a "
            "clone of tunefork: pip install '.[cuda]'"
        ) from None
    try:
        major, rest = divmod(driver.cuDriverGetVersion()[1], 1000)
        versions = f"{major}.{rest // 10}, NVRTC {compiler}"
        found = [_describe(device, versions) for device in core.Device.get_all_devices()]
    except Exception as error:  # cuda.core does not export its errors' class
        raise DeviceError(
            f"CUDA kernels need an NVIDIA GPU and its driver: {str(error).splitlines()[0]}"
        ) from None
    if not found:
        raise DeviceError("NVIDIA's driver shows no GPU; is CUDA_VISIBLE_DEVICES hiding them?")
    return found


def _describe(device: Any, versions: str) -> Device:
    from cuda.bindings import driver

    has, memory = device.properties, driver.cuDeviceTotalMem(device.device_id)[1]
    return Device(
        index=device.device_id,
        name=device.name,
        kind="gpu",
        platform="CUDA",
        driver=versions,
        compute_units=has.multiprocessor_count,
        max_work_group=has.max_threads_per_block,
        max_work_items=(has.max_block_dim_x, has.max_block_dim_y, has.max_block_dim_z),
        local_memory=has.max_shared_memory_per_block_optin,
        global_memory=memory,
        max_allocation=memory,
        fp16=True,
        fp64=True,
        language="cuda",
        _shares_host_memory=bool(has.integrated),
        _architecture=f"sm_{device.arch}",
    )
