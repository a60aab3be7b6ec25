"""Kernel keys: how each kind of kernel is identified, and how its parameters are validated."""

import hashlib
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tunefork.clblast.plan import TunedKernel
from tunefork.clblast.table import KERNELS
from tunefork.database import storage
from tunefork.database.conditions import Conditions, conditions_of
from tunefork.database.entry import Build, Entry
from tunefork.database.enumerated_space import EnumeratedSpace
from tunefork.database.size import distance
from tunefork.kernels.catalogue import Variant, variants_named
from tunefork.kernels.precision import precision_name
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config, Formula, ParameterValue, Value
from tunefork.tuner.measure.device_limits import require_config_fits, require_launch_fits
from tunefork.tuner.problem.arguments import WrittenArray, layout_of
from tunefork.tuner.problem.headers import read_source
from tunefork.tuner.problem.macros import macro_text, template_parameters
from tunefork.tuner.problem.planner import Planner
from tunefork.tuner.problem.problem import Problem, planner_for, size_of
from tunefork.tuner.problem.source import split_options
from tunefork.tuner.results.formats.clblast import PREFIX
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.space.space import Space, content_of
from tunefork.tuner.space.values import parameter_value

USER_PREFIX = "own:"


class KernelKey(ABC):
    """Identifies one kernel in one precision, optionally at one size."""

    name: str
    precision: str
    size: dict[str, Value] | None
    workload: str | None = None
    """A hash of the other inputs that affect the time; None if there are none, or unknown."""
    defaults: Sequence[Config] = ()
    language = "opencl"

    @abstractmethod
    def source(self, config: Config) -> str:
        """The hash of the kernel's current source for this configuration."""

    @abstractmethod
    def complete(self, given: Mapping[str, ParameterValue]) -> Config:
        """The complete configuration, or an `InputError` if the given parameters are invalid."""

    def require_fit(self, config: Config, device: Device) -> None:  # noqa: B027
        """Raise an `InputError` if the configuration is known not to fit the size or device."""

    def is_near(self, size: Mapping[str, Value]) -> bool:
        """Whether this device's winner at `size` beats another device's at a closer one."""
        return True

    def has_shape_of(self, size: Mapping[str, Value]) -> bool:
        """Whether a winner at `size` beats the default."""
        return True

    def matches(self, entry: Entry) -> bool:
        """Whether the entry has this kernel's name, precision and source hash."""
        if (entry.kernel, entry.precision) != (self.name, self.precision):
            return False
        try:
            return entry.source == self.source(entry.parameters)
        except (InputError, KeyError):  # source that cannot be generated from these parameters
            return False

    @cached_property
    def conditions(self) -> Conditions:
        """The checks and the data that a winner must suit; empty if they are fixed or unknown."""
        return Conditions()

    def builds(self, config: Config) -> tuple[Build, ...]:
        """How each launch of a complete configuration is built; empty if that is not known."""
        return ()

    def stored_builds(self, config: Config) -> tuple[Build, ...]:
        """`builds`, if a look-up by name could not work them out."""
        return ()

    def builds_as(self, entry: Entry) -> bool:
        """False if the entry's parameters now give other defines, kernels or launch sizes."""
        return True

    def space_hash(self) -> str:
        """A hash of the space; empty if one set of rules covers all of the kernel's spaces."""
        return ""

    def packed_space(self) -> bytes | None:
        """The serialised space, for checking parameters when only the kernel's name is given."""
        return None

    def entry(self, config: Config, device: Device, **timed: Any) -> Entry:
        return Entry(
            kernel=self.name,
            source=self.source(config),
            precision=self.precision,
            device=device.name,
            kind=device.kind,
            platform=device.platform,
            parameters=config,
            builds=self.stored_builds(config),
            **timed,
        )


class BuiltInKernel(KernelKey):
    """A variant of a built-in family."""

    def __init__(self, variant: Variant, precision: str, settings: Mapping[str, Any] | None):
        self.variant, self.name, self.precision = variant, variant.name, precision
        self.shape_only_problem = variant.shape_only_problem(precision, settings)
        rules = variant.rules
        self.size = None if settings is None else size_of(self.shape_only_problem)
        sized = [*rules.estimate(self.size), *rules.sized_defaults] if self.size else []
        self.defaults = [*sized, rules.default]

    def source(self, config: Config) -> str:
        return self._source

    @cached_property
    def _source(self) -> str:
        return _hash([path.read_text("utf-8") for path in self.variant.files], split_options(()))

    def complete(self, given: Mapping[str, ParameterValue]) -> Config:
        return self.variant.rules.complete(given)

    def is_near(self, size: Mapping[str, Value]) -> bool:
        """Where the shape matters, each side must be within a factor of two."""
        if not (self.size and self.variant.rules.shape):
            return True
        return all(distance({name: side}, size) <= 1 for name, side in self.size.items())

    def has_shape_of(self, size: Mapping[str, Value]) -> bool:
        shape = self.variant.rules.shape
        return not (self.size and shape) or shape(self.size) == shape(size)

    def builds(self, config: Config) -> tuple[Build, ...]:
        """These follow from the installed kernel and the size, so entries do not store them."""
        planner = planner_for(with_single_config(self.shape_only_problem, config))
        builds = _builds(planner, config)
        for build in builds:
            if build.defines["PRECISION"] == 32:  # which the sources assume without it
                del build.defines["PRECISION"]
        return builds

    def require_fit(self, config: Config, device: Device) -> None:
        size, tiles = size_of(self.shape_only_problem), self.variant.rules.tiles
        for side, factors in tiles.items():
            if int(size[side]) % (tile := math.prod(int(str(config[name])) for name in factors)):
                raise InputError(f"{' * '.join(factors)} = {tile} must divide {side}={size[side]}")
        if not tiles:
            try:
                EnumeratedSpace.of(self.shape_only_problem.space).check(config)
            except InputError as error:
                raise InputError(f"at this size, {error}") from None
        require_config_fits(
            planner_for(with_single_config(self.shape_only_problem, config)), config, device
        )


class UserKernel(KernelKey):
    """A user's problem. Its stored size also has `elements`, the length of its largest array."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.planner, self.language = problem, planner_for(problem), problem.language
        self.name = stored_name(problem.name)
        written_first = sorted(self.planner.buffers, key=lambda b: not isinstance(b, WrittenArray))
        arrays = list(map(layout_of, written_first))
        dtypes = [a.dtype for a in sorted(arrays, key=lambda a: a.dtype.kind not in "fc")]
        self.precision = precision_name(problem.details.get("precision", [*dtypes, "none"][0]))
        self.size = {"elements": max((a.size for a in arrays), default=0)}
        self.size |= size_of(problem)
        self.workload = _hash(
            [(array.shape, array.dtype.name) for array in arrays],
            [int(a) for a in self.planner.arguments if isinstance(a, np.integer)],
            {name: str(value) for name, value in problem.defines.items() if not callable(value)},
        )

    def source(self, config: Config) -> str:
        programs = [launch.bare_program(config) for launch in self.planner.launches(config)]
        # Folders differ from machine to machine, and the text holds a hash of the headers.
        options = [option for option in self.planner.options(config) if option[:2] != "-I"]
        texts = sorted({program.source.replace("\r\n", "\n") for program in programs})
        return _hash(texts, options, self.language)

    def complete(self, given: Mapping[str, ParameterValue]) -> Config:
        if not (space := self.problem.space).listed:
            return space[space.index(given)]
        return EnumeratedSpace.of(space).check(given)

    @cached_property
    def conditions(self) -> Conditions:
        return conditions_of(self.problem, self.planner)

    def builds(self, config: Config) -> tuple[Build, ...]:
        return _builds(self.planner, config)

    def builds_as(self, entry: Entry) -> bool:
        try:
            now = entry.builds and self.builds(entry.parameters)
        except (InputError, KeyError):
            return False
        # The options are in the source's hash, apart from folders, which may differ.
        without_options = partial(msgspec.structs.replace, options=())
        return list(map(without_options, now)) == list(map(without_options, entry.builds))

    def stored_builds(self, config: Config) -> tuple[Build, ...]:
        return self.builds(config)

    def require_fit(self, config: Config, device: Device) -> None:
        require_config_fits(self.planner, config, device)

    def space_hash(self) -> str:
        space = self.problem.space
        if not isinstance(content := content_of(space), str):
            content = hashlib.sha256(content.tobytes()).hexdigest()
        return _hash(space.parameters, content)

    def packed_space(self) -> bytes | None:
        space = self.problem.space
        return EnumeratedSpace.of(space).pack() if space.listed else None


class StoredKernel(KernelKey):
    """A user's kernel that is given by name: the entries of its most recently stored source."""

    def __init__(self, stored: Collection[Entry], size: dict[str, Value] | None) -> None:
        # If the latest source's winner was evicted, that of an older source must not replace it.
        kinds = {(entry.precision, entry.platform) for entry in stored}
        rejected = storage.rejections(next(iter(stored)).kernel)
        rejected = [entry for entry in rejected if (entry.precision, entry.platform) in kinds]
        latest = max([*stored, *rejected], key=lambda entry: entry.stored_at)
        self.name, self.precision, self.size = latest.kernel, latest.precision, size
        self._source = latest.source
        self.language = latest.language
        self._entries = [entry for entry in stored if entry.source == latest.source]
        self._entries.sort(key=lambda entry: entry.stored_at, reverse=True)
        self._known = [entry.parameters for entry in self._entries]
        self._known += [r.parameters for e in self._entries for r in e.runners_up if r.loss >= 0]

    def source(self, config: Config) -> str:
        return self._source

    def builds(self, config: Config) -> tuple[Build, ...]:
        """Those stored with these parameters, or any that have no defines but the parameters."""
        known = [entry for entry in self._entries if entry.builds]
        for entry in known:
            if entry.parameters == config:
                return entry.builds
        if not known:
            return ()
        latest = known[0]
        if any(build.defines != latest.parameters for build in latest.builds):
            raise InputError(
                f"the defines of {self.name} are not known for these parameters; give its Problem "
                "to override_parameters with store=True"
            )
        return tuple(msgspec.structs.replace(build, defines=config) for build in latest.builds)

    def space(self) -> EnumeratedSpace | None:
        return storage.space_of(self.name, self.precision, self._source)

    def complete(self, given: Mapping[str, ParameterValue]) -> Config:
        if given in self._known:
            return self._known[self._known.index(dict(given))]
        if space := self.space():
            return space.check(given)
        raise InputError(
            f"the database does not have the space of {self.name}, so new parameters cannot be "
            "checked; give its Problem in place of its name"
        )


class CLBlastKernel(KernelKey):
    """A kernel of the installed CLBlast, which takes any size with any valid parameters."""

    def __init__(
        self,
        kernel: str,
        precision: str,
        size: dict[str, Value] | None,
        tuned: TunedKernel | None = None,
    ):
        """`tuned` identifies the library's build, and the parameters of its other kernels."""
        self.name, self.precision, self.size = PREFIX + kernel, precision, size
        self.workload = _hash(tuned.key) if tuned else None
        self._kernel = KERNELS[kernel]

    def source(self, config: Config) -> str:
        return "clblast"  # the library exposes neither its source nor its version

    def complete(self, given: Mapping[str, ParameterValue]) -> Config:
        return EnumeratedSpace.of(self._kernel.space).check(given)

    def require_fit(self, config: Config, device: Device) -> None:
        formulas = *self._kernel.work_group, self._kernel.local_elements
        *sides, elements = (int(Formula(text, config, "a limit")(config)) for text in formulas)
        require_launch_fits(sides, elements * np.dtype(self.precision).itemsize, device)


def stored_name(name: str) -> str:
    """A user's kernel's name in the database, where it must not pass for a built-in one."""
    reserved = variants_named(name) or name.lower().startswith((USER_PREFIX, PREFIX))
    return USER_PREFIX + name if reserved else name


def with_single_config(problem: Problem, config: Config) -> Problem:
    """A built-in problem with one complete configuration as its space, in place of its own."""
    defines = {name: value for name, value in problem.defines.items() if name not in config}
    return replace(problem._planned, space=Space.from_configurations([config]), defines=defines)


def _builds(planner: Planner, config: Config) -> tuple[Build, ...]:
    builds = []
    for launch in planner.launches(config):
        program = launch.program(config, defines := launch.defines(config))
        # A macro would break a template that declares its name; the kernel's name has its value.
        texts = [program.source, *(read_source(Path(header)) for header in program.headers)]
        for text in texts if planner.language.has_templates else ():
            defines = {n: v for n, v in defines.items() if n not in template_parameters(text)}
        plain = {name: _stored_define(value) for name, value in defines.items()}
        name, sizes = launch.kernel_name(config), launch.sizes.at(config)
        builds.append(Build(name, plain, program.options, *sizes))
    return tuple(builds)


def _stored_define(value: Any) -> ParameterValue:
    try:
        return parameter_value(value)
    except InputError:  # such as infinity, which JSON lacks
        return macro_text(value)


def _hash(*values: object) -> str:
    """A hash that is stored in users' databases, so its encoding must never change."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=repr).encode()).hexdigest()[
        :16
    ]
