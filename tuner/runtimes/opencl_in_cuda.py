"""Compiling the project's own OpenCL kernels as CUDA. It is no translator for OpenCL C at large."""

import re
from importlib.resources import files

from tunefork.tuner.digest import digest

PRELUDE = files(__package__).joinpath("opencl_in_cuda.cu").read_text("utf-8")

_REWRITES = {
    # A variable in local memory is declared at the start of a line. Pointers need no qualifier.
    r"(?m)^([ \t]*)__local\b": r"\1__shared__",
    r"\b__local\b": "",
    # C++ would read `(number)(x, y)` as a cast of y.
    r"\((number|int2|VECTOR\(\w+\))\)\(": r"literal<\1>(",
    r"#pragma OPENCL .*": "",
}

OPTIONS = "--device-as-default-execution-space", f"-DOPENCL_C={digest(PRELUDE, _REWRITES)}"
"""For NVRTC. They mark a program as OpenCL C, and keep older translations out of the caches."""


def translated(source: str) -> str:
    for pattern, replacement in _REWRITES.items():
        source = re.sub(pattern, replacement, source)
    return PRELUDE + source
