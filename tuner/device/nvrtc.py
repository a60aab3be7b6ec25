"""Compiling CUDA, which needs neither a context nor a GPU.

It goes through the bindings, since `cuda.core` cannot pass on options as users write them.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from tunefork.tuner.device.cuda_status import checked
from tunefork.tuner.device.runtime import Binary, RuntimeFault
from tunefork.tuner.plan import Program

_USAGE = re.compile(
    r"Function properties for (\S+)\n.*?(\d+) bytes spill stores.*\n.*?Used (\d+) registers"
)
_STATISTICS = re.compile(r"^ptxas +(info|\.).*\n?", re.MULTILINE)


def version() -> tuple[int, int]:
    major, minor = checked(nvrtc.nvrtcVersion)
    return major, minor


def compile_for(architecture: str, program: Program) -> Binary:
    """A cubin, with the mangled name of each symbol, and the resources of each kernel."""
    source = program.source.encode()
    (handle,) = checked(nvrtc.nvrtcCreateProgram, source, b"<kernel>", 0, [], [])
    try:
        expressions = {symbol: f"&{symbol}".encode() for symbol in program.symbols}
        for expression in expressions.values():
            checked(nvrtc.nvrtcAddNameExpression, handle, expression)
        options = [option.encode() for option in _options(architecture, program.options)]
        (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), options)
        log = _fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, handle)
        messages = log.decode(errors="replace").replace("\0", "").strip()
        if status:
            raise RuntimeFault(_STATISTICS.sub("", messages) or status.name)
        mangled = {
            symbol: checked(nvrtc.nvrtcGetLoweredName, handle, expression)[0].decode()
            for symbol, expression in expressions.items()
        }
        code = _fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, handle)
    finally:
        nvrtc.nvrtcDestroyProgram(handle)
    if not code:
        raise RuntimeFault(
            f"these options make no machine code; leave out -dlto, and give -arch={architecture} "
            "or no -arch"
        )
    usage = {
        name: {"registers": float(registers), "spill_bytes": float(spills)}
        for name, spills, registers in _USAGE.findall(messages)
    }
    by_kernel = {symbol: usage[name] for symbol, name in mangled.items() if name in usage}
    return Binary(code, mangled=mangled, resources=by_kernel)


def _options(architecture: str, given: tuple[str, ...]) -> list[str]:
    chosen = any(option.startswith(("-arch", "--gpu-architecture")) for option in given)
    return [
        *given,
        *([] if chosen else [f"-arch={architecture}"]),
        *(f"-I{folder}" for folder in _header_folders()),
        "--ptxas-options=-v",
        # Its own cache would start the driver, and a hit in it says nothing of registers.
        *(["--no-cache"] if version() >= (12, 9) else []),
    ]


@cache
def _header_folders() -> list[Path]:
    found = filter(None, map(find_nvidia_header_directory, ("cudart", "cccl")))
    return list(dict.fromkeys(map(Path, found)))


def _fetch(size_of: Any, content_of: Any, handle: object) -> bytes:
    content = bytearray(*checked(size_of, handle))
    checked(content_of, handle, content)
    return bytes(content)
