"""Finding the devices, and selecting the ones that the user names."""

import os
import pkgutil
from contextlib import suppress
from typing import Any

from tunefork.tuner.errors import DeviceError, InputError
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.registry import DEFAULT_LANGUAGE, LANGUAGES, language_named


def devices(language: str | None = None) -> list[Device]:
    """List the devices that can run kernels.

    Args:
        language: The language whose devices to list: `"opencl"`, `"cuda"`, `"c"` or `"c++"`. By
            default, the OpenCL devices are listed, followed by the CUDA devices.

    Returns:
        The devices, each with its name and limits. Any of them can be passed as `tune(device=...)`.
    """
    if language is not None:
        return devices_for(language)
    found = []
    for each in LANGUAGES.values():
        with suppress(DeviceError):
            found += [] if each.runs_on_host else devices_for(each.name)
    return found


def devices_for(name: str) -> list[Device]:
    """In the order that `device=` counts them. If there is none, the error says what is missing."""
    language = language_named(name)
    try:
        return list(pkgutil.resolve_name(language.find_devices)())
    except (ImportError, RuntimeError) as error:  # the latter, for a missing shared library
        if not language.extra:
            raise
        raise DeviceError(
            f"{language.title} kernels need tunefork's extra `{language.extra}` "
            f"({str(error).splitlines()[0]}); in a clone of tunefork: "
            f"pip install '.[{language.extra}]'"
        ) from None


def select(choice: object = None, language: str = DEFAULT_LANGUAGE) -> Device:
    """The device with this index, part of a name, or pyopencl object; by default, a GPU."""
    first, *others = select_several(choice, language)
    if others and choice is not None:
        raise InputError(f"{choice!r} names several devices, and only `tune` takes more than one")
    return first


def select_several(choice: object = None, language: str = DEFAULT_LANGUAGE) -> list[Device]:
    """The devices of a list of choices, of text such as `0,1`, or of `all` or `all:A100`."""
    found, choice = devices_for(language), or_default(choice, language)
    if (narrowed := after_prefix("all", choice)) is not None:
        return all_matching(narrowed, found)
    chosen = [max(_matches(part, found), key=_preference) for part in _parts(choice, found)]
    if twice := [device for device in chosen if chosen.count(device) > 1]:
        raise InputError(
            f"{choice!r} names device {twice[0].index} twice; give indices, or all:NAME for "
            "every device of a name"
        )
    return chosen


def all_matching(choice: str, found: list[Device]) -> list[Device]:
    """All that match; with no choice, the GPUs or, failing those, whatever there is."""
    if not choice:
        usable = [device for device in found if not device._unusable] or found
        return [device for device in usable if device.kind == "gpu"] or usable
    matches = [device for part in _parts(choice, found) for device in _matches(part, found)]
    matches = [device for device in matches if not device._unusable] or matches
    return [device for device in found if device in matches]


def or_default(choice: object, language: str = DEFAULT_LANGUAGE) -> object:
    """`TUNEFORK_DEVICE` if nothing was chosen. It names a GPU, so host functions ignore it."""
    if choice is None and not language_named(language).runs_on_host:
        return os.environ.get("TUNEFORK_DEVICE", "").strip() or None
    return choice


def after_prefix(word: str, choice: object) -> str | None:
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


def _preference(device: Device) -> tuple[bool, bool, bool, int]:
    """Of the usable devices, a GPU before a CPU, and a discrete GPU before an integrated one."""
    is_gpu = device.kind == "gpu"
    discrete = is_gpu and not device._shares_host_memory
    return not device._unusable, is_gpu, discrete, device.compute_units * is_gpu


def _matching(choice: Any, found: list[Device]) -> list[Device]:
    if choice is None:
        return found
    if isinstance(choice, Device) and choice.language != found[0].language:
        return [device for device in found if device.name == choice.name]
    if isinstance(choice, Device):
        return [device for device in found if device.index == choice.index]
    if isinstance(choice, str) or hasattr(choice, "__index__"):
        text = str(choice).lower()
        # Few machines have ten devices, and many cards have a number for a name.
        if text.lstrip("-").isdigit() and (len(text) < 3 or not isinstance(choice, str)):
            return [device for device in found if device.index == int(text)]
        by_name = [device for device in found if text in device.name.lower()]
        return by_name or [d for d in found if text == d.kind or text in d.platform.lower()]
    from tunefork.tuner.runtimes.opencl import opencl_devices  # slow to import

    # A pyopencl queue has a device, and a context has several.
    wanted = getattr(choice, "device", None) or getattr(choice, "devices", [choice])[0]
    for index, device in enumerate(opencl_devices()):
        if type(device) is type(wanted) and device == wanted:
            return _matching(devices_for("opencl")[index], found)
    return []
