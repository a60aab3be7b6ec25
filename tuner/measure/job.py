"""A job: something to tune, bound to one device. Creating one starts no process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

from tunefork.tuner.digest import digest
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config, ParameterValue
from tunefork.tuner.measure.kernel_data import KernelData, Verification
from tunefork.tuner.problem.arguments import Array
from tunefork.tuner.results.measurement import Measurement
from tunefork.tuner.results.result import Result
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.plan import Plan
from tunefork.tuner.space.space import Space
from tunefork.tuner.workers.executor import Executor

M = TypeVar("M", bound=Measurement)


@dataclass(frozen=True)
class ExecutorSetup:
    """How the workers of a job are set up, and what is checked outside them."""

    make_executor: Callable[[], Executor]
    data: object
    """For `Executor.load_data`."""
    verification: Verification = field(default_factory=Verification)
    probe: Callable[..., None] | None = None
    """A method of the executor, like `KernelExecutor.probe`, that shows the device to work."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Defaults for the workers' environment, in place of those that suit kernels."""
    spin: Callable[..., list[float]] | None = None
    """A method of the executor, like `KernelExecutor.spin`, that warms the device up."""


class Job(ABC):
    """All that `DeviceBackend` and `MeasurementPipeline` know about what they measure."""

    def __init__(self, name: str, device: Device, space: Space, runtime: str) -> None:
        self.name, self.device, self.space = name, device, space
        self.runtime = runtime
        """The `module:attribute` of its `Runtime`, if it has one. Binaries are cached under it."""
        self.reference: Job | None = None
        """A job with one configuration, whose outputs are the expected values of this one's."""
        self.validation_jobs: Sequence[Job] = ()
        """Further jobs on which the winner must be right."""
        self.metric_names: Sequence[str] | None = ()
        """None if only a measurement can tell."""
        self.fixed_values: Mapping[str, object] = {}
        """Defines that a configuration may repeat, as one from the database does."""
        self._fingerprints: dict[frozenset[tuple[str, ParameterValue]], str] = {}

    @property
    @abstractmethod
    def data_bytes(self) -> int:
        """The size of the arguments, which limits the number of workers."""

    @property
    @abstractmethod
    def conditions(self) -> Mapping[str, str]:
        """What all measurements depend on, apart from each configuration's plan."""

    @abstractmethod
    def describe(self) -> Result:
        """A result without measurements: what is known before the run."""

    @abstractmethod
    def make_plan(self, config: Config) -> Plan:
        """Raises an `InputError` if this configuration cannot be launched."""

    @abstractmethod
    def set_up(self, folder: Path, reference_outputs: Sequence[Array]) -> ExecutorSetup:
        """Put the arguments where workers can read them. `folder` is deleted after the run."""

    def own_data(self, config: Config) -> KernelData | None:
        """A configuration's arrays, or None if all have those of `set_up`."""
        return None

    def with_derived_metrics(self, measurement: M) -> M:
        """Add the metrics that are computed from the measured ones, such as `gflops`."""
        return measurement

    def plan(self, config: Config) -> Plan:
        """`make_plan`, which also records the fingerprint so that Ctrl-C need not wait for it."""
        try:
            plan = self.make_plan(config)
        except InputError as error:
            self._record_fingerprint(config, str(error))
            raise
        self._record_fingerprint(config, plan)
        return plan

    def fingerprint(self, config: Config) -> str:
        """A digest of a configuration's plan: its source, defines, options, sizes and scalars."""
        if (key := frozenset(config.items())) not in self._fingerprints:
            with suppress(InputError):
                self.plan({name: config[name] for name in self.space.parameters})
        return self._fingerprints[key]

    def plans_digest(self, measurements: Iterable[Measurement]) -> str:
        """Changes if any of these configurations would now be built or launched differently."""
        return digest(sorted(self.fingerprint(measurement.config) for measurement in measurements))

    def on(self, device: Device) -> Self:
        """This job on an identical device. The copy shares its space and its data."""
        other = copy(self)
        other.device = device
        other.reference = self.reference and self.reference.on(device)
        other.validation_jobs = [job.on(device) for job in self.validation_jobs]
        return other

    def _record_fingerprint(self, config: Config, plan: Plan | str) -> None:
        if (key := frozenset(config.items())) not in self._fingerprints:
            self._fingerprints[key] = fingerprint_of(config, plan)


def fingerprint_of(config: Config, plan: Plan | str) -> str:
    return digest(sorted(config.items()), plan)
