"""Asking a workload's `make` which configurations are valid at a size, and how they launch."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

from tunefork.dispatch.table import Entry
from tunefork.tuner.digest import digest
from tunefork.tuner.errors import DeviceError, InputError
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.measure.device_limits import require_launch_fits
from tunefork.tuner.measure.job import fingerprint_of
from tunefork.tuner.problem.planner import Planner, PreparedLaunch
from tunefork.tuner.problem.problem import Problem, planner_for
from tunefork.tuner.results.result import Result
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.discovery import devices_for
from tunefork.tuner.space.space import Space
from tunefork.tuner.workload import Workload, stored_size, target_at


class ConcreteLaunch(NamedTuple):
    """A `table.Launch` at one size."""

    kernel: str
    defines: str
    options: str
    source: str
    groups: tuple[int, ...]
    local_size: tuple[int, ...]
    local_bytes: int


class SizedTarget:
    """What `make` returns for one size. If it refuses the size, this raises an `InputError`."""

    def __init__(self, workload: Workload, size: Mapping[str, Any], device: str) -> None:
        """`size` may have the text that stands for a tuned dtype or tuple, as tables do."""
        given = {name: _original(workload, name, value) for name, value in size.items()}
        self._target, self._device_name = target_at(workload, given), device
        if not isinstance(getattr(self._target, "space", None), Space):
            raise InputError(
                f"make must return a Problem, a recording or a Function, not {self._target!r:.60}"
            )

    @property
    def is_recording(self) -> bool:
        return isinstance(self._target, Result)

    @property
    def lacks_device(self) -> bool:
        """Whether it is a kernel whose device is not in this machine, so its limits are unknown."""
        return self._planner is not None and self._device is None

    def plans_match(self, result: Result) -> bool | None:
        """Whether it builds and launches what the result measured; None if that is not known."""
        if self._planner and "plans" in result.details:
            if self._target.space.parameters != result.space.parameters:
                return False
            with suppress(InputError):
                configs = [measurement.config for measurement in result.measurements]
                plans = sorted(fingerprint_of(c, self._planner.plan(c)) for c in configs)
                return digest(plans) == result.details["plans"]
        return None

    def contains(self, configs: Sequence[Config]) -> list[bool]:
        return [index >= 0 for index in self._target.space.indices(configs).tolist()]

    def first_valid(
        self, entries: Sequence[Entry]
    ) -> tuple[Entry, tuple[ConcreteLaunch, ...]] | None:
        inside = compress(entries, self.contains([entry["parameters"] for entry in entries]))
        for entry in inside:
            if (launches := self.launches(entry["parameters"])) is not None:
                return entry, launches
        return None

    def launches(self, config: Config) -> tuple[ConcreteLaunch, ...] | None:
        """Of a configuration in the space; None if it cannot be planned or exceeds the device."""
        if (planner := self._planner) is None:
            return ()
        try:
            declared = planner.local_memory(config)
            return tuple(self._concrete(one, config, declared) for one in planner.launches(config))
        except InputError:
            return None

    def _concrete(self, launch: PreparedLaunch, config: Config, declared: int) -> ConcreteLaunch:
        items, local = launch.sizes.at(config)
        passed = sum(int(nbytes(config)) for nbytes in launch.operands.local_bytes)
        if self._device:
            require_launch_fits(local or (), declared + passed, self._device)
        groups = tuple(n // side for n, side in zip(items, local, strict=True)) if local else items
        program = launch.program(config, launch.defines(config))
        defines, source = program.defines_and_text()
        name, options = launch.kernel_name(config), shlex.join(program.options)
        # Probing keeps thousands of these, nearly all with the same source.
        source = sys.intern(source)
        return ConcreteLaunch(name, defines, options, source, groups, local or (), passed)

    @cached_property
    def _planner(self) -> Planner | None:
        """None unless it is a kernel with source text."""
        is_kernel = isinstance(self._target, Problem) and self._target._planner_type is Planner
        return planner_for(self._target) if is_kernel else None

    @cached_property
    def _device(self) -> Device | None:
        with suppress(DeviceError):
            devices = devices_for(self._target.language)
            return next((each for each in devices if each.name == self._device_name), None)
        return None


def _original(workload: Workload, name: str, value: Any) -> Any:
    tuned = workload.sizes if isinstance(value, str) else []
    return next((size[name] for size in tuned if str(stored_size(size)[name]) == value), value)
