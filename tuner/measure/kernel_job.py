"""The `Job` of a `Problem`: the space that fits the device, the arrays and the expected values."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np

from tunefork.tuner.callables import identify, is_built_in
from tunefork.tuner.digest import digest
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.measure.device_limits import array_violation, narrow, require_support
from tunefork.tuner.measure.job import ExecutorSetup, Job, M
from tunefork.tuner.measure.kernel_data import KernelData, outputs_of
from tunefork.tuner.measure.reference import (
    ReferenceFunction,
    ReferenceKernel,
    in_order_of,
    with_only,
)
from tunefork.tuner.problem.arguments import (
    Array,
    Buffer,
    WrittenArray,
    array_of,
    layout_of,
)
from tunefork.tuner.problem.dependent_arguments import expected_content, initial_content
from tunefork.tuner.problem.launch import Launch
from tunefork.tuner.problem.metrics import DerivedMetrics
from tunefork.tuner.problem.problem import Problem, planner_for, size_of
from tunefork.tuner.problem.source import define_line
from tunefork.tuner.resource_errors import system_errors
from tunefork.tuner.results.result import Result
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.plan import Plan
from tunefork.tuner.workers.kernel_executor import KernelExecutor
from tunefork.tuner.workers.shared_arrays import share


def set_up_kernels(
    job: Job, data: KernelData, folder: Path, reference_outputs: Sequence[Array]
) -> ExecutorSetup:
    """`data` is what every configuration runs on."""
    data, verification = data.with_reference(reference_outputs)
    return ExecutorSetup(
        partial(KernelExecutor, job.runtime, job.device),
        share(data.buffers, data.expected, folder, data.check is not None),
        verification,
        KernelExecutor.probe,
        spin=KernelExecutor.spin,
    )


class KernelJob(Job):
    """Construction checks the problem, and those in `validate_on`, against the device."""

    reference: "KernelJob | None"

    def __init__(
        self,
        problem: Problem,
        device: Device,
        validate_on: Sequence[Problem] = (),
        observed: bool = False,
    ):
        """`observed` says that observers will add metrics, whose names are not known yet."""
        self.problem, self.planner = problem, planner_for(problem)
        require_support(self.planner, device)
        space = narrow(problem.space, self.planner, device)
        super().__init__(problem.name, device, space, problem._runtime)
        self.buffers = self.planner.buffers
        self.outputs = outputs_of(self.buffers)
        for role, given in ("reference", problem.reference), ("check", problem.check):
            if given is not None and not self.outputs:
                raise InputError(f"{problem.name} has a {role}, but no Output or InOut to check")
        reference = problem.reference
        self._function = ReferenceFunction(reference, self.planner) if callable(reference) else None
        self._dependent = bool(
            self.planner.functions or (self._function and self._function.keywords)
        )
        self._kernel = (
            ReferenceKernel(problem, reference, self.planner, space)
            if self._dependent and isinstance(reference, Launch)
            else None
        )
        self._unchecked = self._unchecked_among(self.buffers)
        self.verified = len(self._unchecked) < len(self.outputs)
        defines = problem.defines or {}
        self.fixed_values = {n: v for n, v in defines.items() if n not in self.planner.hidden}
        checks = [problem.check, *(output.check for output in self.outputs.values())]
        open_ended = observed or any(checks) or bool(self.planner.functions)
        measured = None if open_ended else self.planner.metric_names
        self._derived_metrics = DerivedMetrics(problem.metrics, space.parameters, measured)
        self.metric_names = None if measured is None else [*measured, *problem.metrics]
        self.reference = self._reference_job()
        self.validation_jobs = [self._validation_job(n, p) for n, p in enumerate(validate_on)]

    @cached_property
    def data(self) -> KernelData:
        """What all configurations run on, if they agree. Calls the reference function."""
        return KernelData([]) if self._dependent else self._data_of(self.problem.space[0])

    @property
    def data_bytes(self) -> int:
        return KernelData(self.buffers).nbytes

    def own_data(self, config: Config) -> KernelData | None:
        if not self._dependent:
            return None
        buffers = self.planner.slots(config).buffers
        if violation := array_violation(buffers, self.device):
            raise InputError(violation)
        # `verified` describes the first configuration, so no other may be checked less.
        unchecked, outputs = self._unchecked_among(buffers), outputs_of(buffers)
        if self.verified and (
            len(unchecked) == len(outputs) or len(unchecked) > len(self._unchecked)
        ):
            raise InputError(
                "unlike the first configuration, it has an output with nothing to be checked "
                "against, or no output"
            )
        return self._data_of(config)

    def _unchecked_among(self, buffers: Sequence[Buffer]) -> list[WrittenArray]:
        if self.problem.reference is not None or self.problem.check:
            return []
        return [o for o in outputs_of(buffers).values() if o.expected is None and not o.check]

    @system_errors()
    def _data_of(self, config: Config) -> KernelData:
        slots = self.planner.slots(config)
        outputs = outputs_of(slots.buffers)
        given = {o: o.expected for o in outputs.values() if o.expected is not None}
        key, computed = self._function.expected(slots, config) if self._function else ("", {})
        launch = self._kernel.launch_for(config, [*outputs.values()]) if self._kernel else None
        key = launch.key if launch else key
        # An output's expected values are cached with it.
        keys = [own + key * (slot in outputs) for slot, own in enumerate(slots.keys)]
        hints, check = self._hints(slots.buffers), self.problem.check
        return KernelData(slots.buffers, computed | given, hints, check, keys, launch)

    @property
    def conditions(self) -> dict[str, str]:
        checks: list[object] = [output.check for output in self.outputs.values()]
        checks += [self.problem.check] if self.problem.check else []
        if all(check is None or is_built_in(check) for check in checks):
            return self._fixed_conditions
        return self._fixed_conditions | {"check": identify(checks)}

    @cached_property
    def _fixed_conditions(self) -> dict[str, str]:
        # An array that a function made is part of each plan instead, with its expected values.
        slots = self.planner.slots(self.problem.space[0])
        fixed = [buffer for buffer in slots.buffers if not slots.of_buffer(buffer).content]
        reference = self._varying_reference()
        outputs = outputs_of(fixed).values()
        expected = {o: o.expected for o in outputs} if self._dependent else self.data.expected
        checks = [
            (
                expected_content(expected.get(o)),
                o.rtol,
                o.atol,
                o.check if is_built_in(o.check) else None,
            )
            for o in outputs
        ]
        # Generated source and options are part of each plan instead.
        first = self.problem.space[0]
        listed = [launch for launch in self.planner.fixed_launches if not launch.generated]
        return {
            "device": self.device.name,
            "driver": f"{self.device.platform} {self.device.driver}",
            "source": digest([launch.bare_program(first).identity for launch in listed]),
            "options": " ".join(self.planner.fixed_options),
            "inputs": digest(list(map(initial_content, fixed))),
            "expected outputs": digest(checks, self.reference and self.reference._identity()),
        } | reference

    def describe(self) -> Result:
        return Result(
            self.name,
            self.space,
            [],
            verified=self.verified,
            details=self.problem.details,
            notes=self._notes(),
            size=size_of(self.problem),
        )

    def make_plan(self, config: Config) -> Plan:
        return self.planner.plan(config)

    def with_derived_metrics(self, measurement: M) -> M:
        if measurement.time_ms is None:
            return measurement
        rates = self.planner.rates(measurement.config, measurement.time_ms)
        measurement = replace(measurement, metrics=measurement.metrics | rates)
        self._derived_metrics.add_to(measurement)
        return measurement

    def set_up(self, folder: Path, reference_outputs: Sequence[Array]) -> ExecutorSetup:
        return set_up_kernels(self, self.data, folder, reference_outputs)

    def on(self, device: Device) -> Self:
        _ = self.data  # so that the copies do not each call the reference function
        return super().on(device)

    def _notes(self) -> list[str]:
        notes = []
        if not self.verified:
            notes.append(
                "The outputs were not checked: give expected values, a reference or a check."
            )
        elif self._unchecked:
            shapes = ", ".join(f"{a.dtype} {a.shape}" for a in map(layout_of, self._unchecked))
            notes.append(f"These outputs have nothing to be checked against: {shapes}.")
        if any(np.isfortran(layout_of(buffer)) for buffer in self.buffers):
            notes.append(
                "A column-major array reaches the kernel row by row; if it should not, pass its .T."
            )
        return notes

    def _hints(self, buffers: Sequence[Buffer]) -> list[str]:
        hints = []
        if not all(array_of(buffer).flags.c_contiguous for buffer in buffers):
            hints.append(
                "arrays are copied in row-major order, so the strides of a column-major or sliced "
                "array do not hold in the kernel; pass its .T, or the strides of a row-major copy"
            )
        if reference := self.reference:
            config = reference.space[0]
            (step,) = reference.plan(config)
            read = [
                f"{name}={value}"
                for name, value in config.items()
                if len(self.space.parameters[name]) > 1
                and define_line(name, value) in step.program.source.splitlines()
            ]
            if read:
                hints.append(
                    "the reference kernel may be wrong: it was built once, "
                    f"with {', '.join(read)}, "
                    "which must suit its own launch sizes"
                )
        return hints

    def _reference_job(self) -> "KernelJob | None":
        """The reference kernel as a job of its own, whose outputs correspond to ours in order."""
        launch = self.problem.reference
        if not isinstance(launch, Launch) or self._dependent:
            return None
        unchecked = {
            a: type(a)(a.given)
            for a in launch.arguments
            if isinstance(a, WrittenArray) and layout_of(a).size
        }
        in_order = in_order_of(list(self.outputs.values()), list(unchecked))
        arguments = [
            unchecked.get(a) if isinstance(a, WrittenArray) else a for a in launch.arguments
        ]
        problem = with_only(
            self.problem,
            replace(launch, arguments=arguments),
            # It may share the source, which needs some value for each parameter.
            space=self.space.subset(np.arange(1)),
            arguments=[unchecked[output] for output in in_order],
        )
        return KernelJob(problem, self.device)

    def _varying_reference(self) -> dict[str, str]:
        """A reference that follows the configuration, as a condition: its code and first result.

        Calling it for every configuration would make a resume as slow as a run.
        """
        if not self._dependent or (reference := self.problem.reference) is None:
            return {}
        if isinstance(reference, Launch):
            code = identify([reference.source, reference.defines, reference.arguments])
        else:
            code = identify(reference)
        first = self._data_of(self.space[0])
        values = list(map(expected_content, first.expected.values()))
        plan = first.reference and first.reference.plan
        return {"reference": code, "reference's outputs": digest(values, plan)}

    def _validation_job(self, number: int, problem: Problem) -> "KernelJob":
        """Checked now, so that a mistake in it is not found only after the search."""
        where = f"validate_on[{number}]"
        if problem.language != (language := self.problem.language):
            raise InputError(f"{where} is in {problem.language}; give it language={language!r}")
        job = KernelJob(replace(problem, metrics={}), self.device)
        if job.space.parameters.keys() != self.space.parameters.keys():
            raise InputError(f"{where} has other parameters than {self.name}")
        if not (job.data.expected or job.verified):
            raise InputError(f"{where} has nothing to check its outputs against")
        return job

    def _identity(self) -> object:
        """A reference job's plan, without the placeholder values of the parameters."""
        (step,) = self.plan(self.space[0])
        values = self.space[0].items()
        placeholders = {define_line(n, v) for n, v in values if n not in self.planner.hidden}
        lines = [line for line in step.program.source.splitlines() if line not in placeholders]
        options = [step.program.options] if callable(self.problem.options) else []
        return lines, step.kernel, step.operands, self.conditions["inputs"], *options
