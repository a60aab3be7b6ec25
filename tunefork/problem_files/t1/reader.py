"""`T1File`, which reads a T1 file into a space, a problem and tuning settings."""

import math
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from tunefork.problem_files.t1 import parsing, schema
from tunefork.problem_files.t1.arguments import Arguments
from tunefork.problem_files.t1.launch_sizes import LaunchSizes, read_launch_sizes
from tunefork.problem_files.t1.parsing import error_context, existing_file, locate, read, warn
from tunefork.problem_files.t1.settings import (
    read_budget,
    read_device,
    read_output_path,
    read_searcher,
)
from tunefork.problem_files.t1.space import MAX_SECONDS, MAX_STEPS, read_space
from tunefork.tuner.errors import InputError, TuningError, unknown
from tunefork.tuner.expressions.work_limit import limit_work
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.runtimes.registry import LANGUAGES
from tunefork.tuner.search.budget import Budget
from tunefork.tuner.space.grid import Values
from tunefork.tuner.space.space import Space

_INCLUDE_OPTION = re.compile(r'(?<!\S)-I\s*(?:"([^"]*)"|([^\s"\']+))')


@dataclass(frozen=True)
class T1Summary:
    """What `tunefork show` prints about a T1 file. The field names are its JSON keys."""

    configurations: int
    count_is_exact: bool
    combinations: int
    parameters: dict[str, Values]
    conditions: list[str]
    obstacles: list[str]
    """The errors that would prevent tuning."""


class T1File:
    """A problem file in T1, the JSON format that KTT and Kernel Tuner read.

    Tune it with `tune(file.problem, **file.settings())`. Each part is read when it is first used,
    so `space` needs neither the kernel nor a device. An unsupported field is an error if ignoring
    it would change what is measured, and otherwise a warning.

    Args:
        path: The path of the JSON file.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        if not isinstance(path, str | PathLike):
            raise InputError(f"T1File takes the path of a file, not {path!r:.60}")
        self._path = Path(path)
        self._folder = self._path.absolute().parent
        with error_context(self._path):
            self._sections = parsing.read_sections(self._path)
            self._general = read(self._sections.general or {}, schema.General, "General")
            version = self._general.format_version
            # Some files of the BAT suite call the same format 0.0.1.
            if not re.fullmatch(r"1(\.0)*|0\.0\.1", str(version)):
                raise InputError(f"General.FormatVersion is {version}, and only 1 is supported")

    def __repr__(self) -> str:
        return f"T1File({str(self._path)!r})"

    @cached_property
    def space(self) -> Space:
        """The space that the file's parameters and conditions define."""
        with error_context(self._path):
            return read_space(self._configuration_space)

    @cached_property
    def problem(self) -> Problem:
        """The file as a `Problem`, with its arguments filled and its expected outputs loaded."""
        _ = self.space  # its errors name the file already
        with error_context(self._path):
            _require_supported(self._kernel)
            bare = self._without_arguments()
            return replace(bare, arguments=self._arguments().make())

    def settings(self, **overrides: Any) -> dict[str, Any]:
        """Return the file's searcher, budget and device as keyword arguments for `tune`.

        Args:
            **overrides: Further arguments for `tune`, which replace the file's unless they are
                None. Any one of `budget`, `fraction` and `seconds` replaces the file's whole
                budget.
        """
        settings = {name: value for name, value in overrides.items() if value is not None}
        with error_context(self._path):
            if "device" not in settings:
                settings["device"] = self._device()
            if searcher_from_file := "searcher" not in settings:
                settings["searcher"] = self._searcher()
            if not settings.keys() & {"budget", "fraction", "seconds"}:
                limit = self._budget()
                if (
                    limit.unset
                    and searcher_from_file
                    and self._search
                    and self._search.name == "Random"
                ):
                    limit = Budget(fraction=1)  # KTT then searches the whole space
                settings.update(budget=limit.count, fraction=limit.fraction, seconds=limit.seconds)
        return {name: value for name, value in settings.items() if value is not None}

    @cached_property
    def output(self) -> Path | None:
        """The file's `OutputFile` as a path relative to the working directory, or None."""
        return read_output_path(self._general)

    @cached_property
    def _configuration_space(self) -> schema.ConfigurationSpace:
        section = self._sections.configuration_space
        return read(section, schema.ConfigurationSpace, "ConfigurationSpace")

    @cached_property
    def _kernel(self) -> schema.Kernel:
        return read(self._sections.kernel_specification, schema.Kernel, "KernelSpecification")

    @cached_property
    def _search(self) -> schema.Search | None:
        section = self._sections.search
        return None if section is None else read(section, schema.Search, "Search")

    def _without_arguments(self) -> Problem:
        kernel, source, sizes = self._kernel, self._source(), self._launch_sizes
        types = ", ".join(kernel.kernel_type_names)
        return Problem(
            source,
            kernel.kernel_name + f"<{types}>" * bool(types),
            self.space,
            groups=sizes.groups,
            local_size=sizes.local_size,
            defines=sizes.defines,
            options=self._compiler_options(),
            language=kernel.language.lower(),
        )

    def _source(self) -> Path:
        name = self._kernel.kernel_file
        with error_context("KernelFile"):
            return existing_file(name, self._folder)

    @cached_property
    def _launch_sizes(self) -> LaunchSizes:
        with limit_work(MAX_STEPS, MAX_SECONDS):
            return read_launch_sizes(self._kernel, self.space)

    def _arguments(self) -> Arguments:
        with limit_work(MAX_STEPS, MAX_SECONDS):
            return Arguments(self._kernel, self.space, self._folder)

    def _compiler_options(self) -> str:
        def with_absolute_path(option: re.Match[str]) -> str:
            return shlex.quote(f"-I{locate(option[1] or option[2] or '.', self._folder)}")

        given = self._kernel.compiler_options
        text = given if isinstance(given, str) else " ".join(given)
        with error_context("CompilerOptions"):
            return _INCLUDE_OPTION.sub(with_absolute_path, text)

    def _device(self) -> object:
        device = read(self._kernel.device or {}, schema.Device, "KernelSpecification.Device")
        return read_device(device, self._kernel.language)

    def _searcher(self) -> str | None:
        search = self._search
        with error_context("Search (--searcher overrides it)"):
            return read_searcher(search) if search else None

    def _budget(self) -> Budget:
        given = self._sections.budget or []
        listed = [given] if isinstance(given, dict) else given
        limits = read(listed, tuple[schema.Limit, ...], "Budget")
        search = self._search
        with error_context("Budget"):
            return read_budget(limits, search)


def summarize(file: T1File) -> T1Summary:
    """Read the space and collect the errors that would prevent tuning, without filling arrays."""
    space = file.space
    checks: list[Callable[[], object]] = [
        lambda: _require_supported(file._kernel),
        file._without_arguments,
        lambda: file._launch_sizes,
        file._arguments,
        file._device,
        file._searcher,
        file._budget,
        lambda: file.output,
    ]
    obstacles = []
    for check in checks:
        try:
            check()
        except TuningError as error:
            obstacles.append(str(error))
    return T1Summary(
        configurations=space.size,
        count_is_exact=space.size_is_exact,
        combinations=math.prod(map(len, space.parameters.values())),
        parameters=space.parameters,
        conditions=[condition.expression for condition in file._configuration_space.conditions],
        obstacles=list(dict.fromkeys(obstacles)),
    )


def _require_supported(kernel: schema.Kernel) -> None:
    if kernel.language.lower() not in LANGUAGES:
        raise InputError(unknown("language", kernel.language.lower(), LANGUAGES))
    if kernel.simulation_input:
        raise InputError("SimulationInput is not supported; to replay a recording, tune that file")
    if kernel.kernel_type_names and kernel.language != "CUDA":
        raise InputError("KernelTypeNames are for a CUDA kernel that is a template")
    if kernel.stream:
        raise InputError("Stream is not supported")
    if kernel.profiling:
        warn("Profiling is ignored: times are measured, but no hardware counters")
