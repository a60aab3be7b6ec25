"""The five precisions, and what a kernel's definition needs to know of each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.formula import Value

_CODES = {"float16": 16, "float32": 32, "float64": 64, "complex64": 3232, "complex128": 6464}


@dataclass(frozen=True)
class Precision:
    stored: np.dtype[Any]

    @classmethod
    def of(cls, given: Any) -> "Precision":
        """From a name, a NumPy dtype, or one of CLBlast's codes."""
        name = {str(code): name for name, code in _CODES.items()}.get(str(given), given)
        if isinstance(name, np.dtype) or (isinstance(name, type) and issubclass(name, np.generic)):
            name = np.dtype(name).name
        if not isinstance(name, str) or name not in _CODES:
            raise InputError(unknown("precision", given, _CODES))
        return cls(np.dtype(name))

    @property
    def computed(self) -> np.dtype[Any]:
        """Halves are computed as floats, which needs no `cl_khr_fp16`."""
        return np.result_type(self.stored, np.float32)

    @property
    def multiply_add_flops(self) -> int:
        return 8 if self.stored.kind == "c" else 2

    @property
    def defines(self) -> dict[str, int]:
        return {"PRECISION": _CODES[self.stored.name]}

    @property
    def details(self) -> dict[str, Value]:
        arithmetic = {} if self.computed == self.stored else {"computed_in": self.computed.name}
        return {"precision": self.stored.name, **arithmetic}

    def scalar(self, value: complex) -> np.generic:
        if isinstance(value, complex) and self.stored.kind != "c":
            raise InputError(f"{value} is complex, but the precision is {self.stored}")
        scalar: np.generic = self.computed.type(value)
        return scalar


def sources(family: str) -> list[Path]:
    folder = Path(__file__).parent
    return [folder / "numbers.cl", folder / f"{family}.cl"]
