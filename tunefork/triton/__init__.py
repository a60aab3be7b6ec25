"""Tuning Triton kernels: `autotune` replaces `triton.autotune`, and `install` does so everywhere.

The names are imported on first use, so that a compiler process does not load PyTorch.
"""

import re
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tunefork.triton.autotuner import autotune, install, results, uninstall
    from tunefork.triton.sizes import workload

__all__ = ["autotune", "install", "results", "uninstall", "workload"]

_OLDEST, _NEWEST = (3, 6), (3, 9)
"""The supported releases. This package relies on some of Triton's internals."""


def _require_supported_triton() -> None:
    """Raise an `ImportError` that says what to install, unless Triton and PyTorch are usable."""
    try:
        import triton
    except ModuleNotFoundError as error:
        message = "tunefork.triton needs Triton: pip install 'tunefork[triton]'"
        raise ModuleNotFoundError(message, name="triton") from error
    version = getattr(triton, "__version__", "unknown")
    if not _OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= _NEWEST:
        supported = " to ".join(f"{major}.{minor}" for major, minor in (_OLDEST, _NEWEST))
        raise ImportError(f"tunefork.triton supports Triton {supported}, but this is {version}")
    if not find_spec("torch"):
        raise ModuleNotFoundError("tunefork.triton needs PyTorch: pip install torch", name="torch")


_require_supported_triton()


def __getattr__(name: str) -> object:
    if name in __all__:
        module = "sizes" if name == "workload" else "autotuner"
        return getattr(import_module(f"tunefork.triton.{module}"), name)
    raise AttributeError(f"module 'tunefork.triton' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
