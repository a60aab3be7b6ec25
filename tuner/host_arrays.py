"""PyTorch's and CuPy's arrays as NumPy's. Workers are other processes, so they need a copy."""

from typing import Any

import numpy as np

from tunefork.tuner.errors import InputError


def is_foreign(value: object) -> bool:
    """Whether it is another library's array."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def on_host(value: Any) -> Any:
    """Another library's array as NumPy's, wherever it lives; anything else as it is."""
    if not is_foreign(value):
        return value
    try:
        if hasattr(value, "detach"):
            return value.numpy(force=True)
        return value.get() if hasattr(value, "get") else np.from_dlpack(value)
    except (TypeError, RuntimeError, BufferError) as error:
        raise InputError(
            f"this {type(value).__name__} cannot become a NumPy array ({error}); for a type that "
            "NumPy lacks, give a view of it as integers of the same width"
        ) from None
