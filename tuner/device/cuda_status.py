"""NVIDIA's bindings return a status before their values, and raise nothing."""

from typing import Any

from tunefork.tuner.device.runtime import RuntimeFault


def checked(function: Any, *arguments: object) -> list[Any]:
    status, *values = function(*arguments)
    if status:
        raise RuntimeFault(f"{function.__name__} failed: {status.name}")
    return list(values)
