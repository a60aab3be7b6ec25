"""The `DeviceChecker` of runtimes that can compile the OpenCL C kernels in device_checks.cl."""

import math
from functools import cache, cached_property
from importlib.resources import files
from typing import Any

import numpy as np

from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.plan import Program, Step
from tunefork.tuner.runtimes.runtime import Kernel, Memory, Module, Runtime

_SPAN = 64
_SPIN_GROUPS_PER_UNIT = 16


class KernelChecker:
    def __init__(self, runtime: Runtime, device: Device, prelude: str = "") -> None:
        """`prelude` defines what the runtime's language lacks of OpenCL C."""
        self._runtime = runtime
        source = prelude + files(__package__).joinpath("device_checks.cl").read_text("utf-8")
        self.program = Program(source, (f"-DSPAN={_SPAN}",))
        self._group = min(256, device.max_work_group)
        self._spin_groups = _SPIN_GROUPS_PER_UNIT * device.compute_units
        self._kernel = cache(self._bind)

    def spin(self, count: int) -> list[float]:
        kernel = self._kernel("spin", (), self._spin_groups * self._group * _SPAN)
        events = [self._runtime.launch(kernel) for _ in range(count)]
        return list(map(self._runtime.elapsed_ms, events))

    def checksum(self, memory: Memory, nbytes: int) -> int:
        return self._scan("checksum", [memory], nbytes // 4)

    def all_close(
        self,
        actual: Memory,
        expected: Memory,
        dtype: np.dtype[Any],
        nbytes: int,
        rtol: float,
        atol: float,
    ) -> bool:
        if dtype.kind in "fc":
            element = np.finfo(dtype).dtype
            # Each half of a complex number gets its share of the tolerance.
            bounds = rtol, atol / math.sqrt(dtype.itemsize // element.itemsize)
        else:
            element, bounds = np.dtype(np.uint8), (0, 0)
        number = np.result_type(element, np.float32).type
        arguments = [actual, expected, *(number(bound).tobytes() for bound in bounds)]
        return self._scan(f"compare_{element}", arguments, nbytes // element.itemsize) == 0

    def _scan(self, name: str, arguments: list[object], count: int) -> int:
        self._runtime.fill(self._answer, 0, 4)
        self._runtime.launch(self._kernel(name, tuple(arguments), count))
        return int(self._runtime.read(self._answer, 4).view(np.uint32)[0])

    def _bind(self, name: str, arguments: tuple[object, ...], count: int) -> Kernel:
        items = -(-count // (_SPAN * self._group)) * self._group
        arguments = (*arguments, np.uint64(count).tobytes(), self._answer)
        step = Step(self.program, name, global_size=(items,), local_size=(self._group,))
        return self._runtime.bind(self._module, step, arguments)

    @cached_property
    def _module(self) -> Module:
        return self._runtime.load(self.program, None)

    @cached_property
    def _answer(self) -> Memory:
        return self._runtime.allocate(4)
