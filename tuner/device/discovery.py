"""Which devices there are, and which one the user means."""

import os
from dataclasses import dataclass, field
from typing import Any

from tunefork.tuner.errors import DeviceError, InputError

_NO_DEVICE = (
    "there is no OpenCL device; install your GPU's OpenCL driver, or PoCL for the CPU "
    "(on Debian and Ubuntu: apt-get install pocl-opencl-icd)"
)


@dataclass(frozen=True)
class Device:
    """A device and its limits. Memory is in bytes."""

    index: int
    name: str
    kind: str
    """`gpu`, `cpu` or `other`."""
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
    _shares_host_memory: bool = field(default=False, repr=False)


def devices() -> list[Device]:
    """Every device, in the order that `device=` counts them."""
    return [_describe(index, device) for index, device in enumerate(opencl_devices())]


def select(choice: object = None) -> Device:
    """The device with this index, part of a name, or pyopencl object; by default, a GPU."""
    first, *others = select_several(choice)
    if others and choice is not None:
        raise InputError(f"{choice!r} names several devices, and only `tune` takes more than one")
    return first


def select_several(choice: object = None) -> list[Device]:
    """The devices of a list of choices, of text such as `0,1`, or of `all` or `all:A100`."""
    found = devices()
    if not found:
        raise DeviceError(_NO_DEVICE)
    choice = or_default(choice)
    if (narrowed := after_word("all", choice)) is not None:
        return every(narrowed, found)
    chosen = [max(_matches(part, found), key=_preference) for part in _parts(choice, found)]
    if twice := [device for device in chosen if chosen.count(device) > 1]:
        raise InputError(
            f"{choice!r} names device {twice[0].index} twice; give indices, or all:NAME for "
            "every device of a name"
        )
    return chosen


def every(choice: str, found: list[Device]) -> list[Device]:
    """All that match; with no choice, the GPUs or, failing those, whatever there is."""
    if not choice:
        return [device for device in found if device.kind == "gpu"] or found
    matches = [device for part in _parts(choice, found) for device in _matches(part, found)]
    return [device for device in found if device in matches]


def or_default(choice: object) -> object:
    if choice is None:
        return os.environ.get("TUNEFORK_DEVICE", "").strip() or None
    return choice


def after_word(word: str, choice: object) -> str | None:
    """The rest of a choice of the form `word` or `word:rest`; None for any other."""
    first, _, rest = choice.partition(":") if isinstance(choice, str) else ("", "", "")
    return rest.strip() if first.strip().lower() == word else None


def _parts(choice: object, found: list[Device]) -> list[object]:
    # Some devices have commas in their names.
    if isinstance(choice, str) and "," in choice and not _matching(choice, found):
        choice = [part.strip() for part in choice.split(",") if part.strip()]
    if not isinstance(choice, list | tuple | range):
        return [choice]
    if not choice:
        raise InputError("the list of devices is empty")
    return list(choice)


def _matches(choice: object, found: list[Device]) -> list[Device]:
    if not (matches := _matching(choice, found)):
        listing = "; ".join(dict.fromkeys(f"{device.index}: {device.name}" for device in found))
        raise DeviceError(f"there is no device {choice!r}; the devices are {listing}")
    return matches


def _preference(device: Device) -> tuple[bool, bool, int]:
    """A GPU before a CPU, and a card of its own before an integrated one."""
    is_gpu = device.kind == "gpu"
    return is_gpu, is_gpu and not device._shares_host_memory, device.compute_units * is_gpu


def _matching(choice: Any, found: list[Device]) -> list[Device]:
    if choice is None:
        return found
    if isinstance(choice, Device):
        return [device for device in found if device.index == choice.index]
    if isinstance(choice, str) or hasattr(choice, "__index__"):
        text = str(choice).lower()
        # Few machines have ten devices, and many cards have a number for a name.
        if text.lstrip("-").isdigit() and (len(text) < 3 or not isinstance(choice, str)):
            return [device for device in found if device.index == int(text)]
        by_name = [device for device in found if text in device.name.lower()]
        return by_name or [d for d in found if text == d.kind or text in d.platform.lower()]
    # A pyopencl queue has a device, and a context has several.
    wanted = getattr(choice, "device", None) or getattr(choice, "devices", [choice])[0]
    return [
        found[index]
        for index, device in enumerate(opencl_devices())
        if device is wanted or (type(device) is type(wanted) and device == wanted)
    ]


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
