"""From a problem and a configuration to a plan. All of the user's formulas are evaluated here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tunefork.tuner.arguments import Argument, Array, Written, is_buffer, require_plain_data
from tunefork.tuner.errors import InputError
from tunefork.tuner.formula import Config, Dependent, Formula
from tunefork.tuner.host_arrays import is_foreign, on_host
from tunefork.tuner.launch_sizes import LaunchSizes
from tunefork.tuner.macros import expanded
from tunefork.tuner.operands import Operands, Slots
from tunefork.tuner.plan import ConstantBytes, Plan, Program, Step
from tunefork.tuner.problem import Launch, Problem
from tunefork.tuner.source import Programs, define_formulas, define_line


class Planner:
    """Checks a problem on construction, then plans any of its configurations."""

    def __init__(self, problem: Problem) -> None:
        self.parameters = problem.space.parameters
        for name, values in self.parameters.items():
            if name in (problem.defines or {}):
                raise InputError(f"{name} is both a parameter and a define")
            for value in values:
                define_line(name, value)
        self.source, self.is_cuda = problem.source, problem.language == "cuda"
        self._copies: dict[int, tuple[object, Array]] = {}
        self.defines = define_formulas(problem.defines or {}, self.parameters, {})
        self.programs = Programs(problem.options, problem.include_folders, templates=self.is_cuda)
        self.local_memory = self._formula(problem.local_memory, "local_memory")
        self._work = {
            rate: self._formula(amount, role)
            for rate, role, amount in [
                ("gflops", "flops", problem.flops),
                ("gbps", "bytes", problem.bytes),
            ]
            if amount is not None
        }
        self._launches_of = (
            self._formula(problem.launches, "launches") if callable(problem.launches) else None
        )
        self.fixed_launches = [] if self._launches_of else self._prepare(_listed_launches(problem))
        """Empty if the launches are a function of the configuration."""

        first = self.launches(problem.space[0])
        listed = self.from_anywhere(problem.arguments)
        named = _distinct([*listed, *(a for launch in first for a in launch.arguments)])
        self.arguments: list[Argument] = listed or named
        """What a reference function receives."""
        self.buffers: list[Array | Written] = [a for a in named if is_buffer(a)]
        reference = [problem.reference] if isinstance(problem.reference, Launch) else []
        for launch in [*first, *(PreparedLaunch(kernel, self) for kernel in reference)]:
            launch.check_source(problem.space[0])

    def plan(self, config: Config) -> Plan:
        slots = Slots(self.buffers)
        steps = [launch.step(config, slots) for launch in self.launches(config)]
        return _sharing_builds(steps) if self.is_cuda else tuple(steps)

    def rates(self, config: Config, time_ms: float) -> dict[str, float]:
        return {rate: float(work(config)) / time_ms / 1e6 for rate, work in self._work.items()}

    def launches(self, config: Config) -> list[PreparedLaunch]:
        return (
            self._prepare(self._launches_of(config)) if self._launches_of else self.fixed_launches
        )

    def from_anywhere(self, arguments: Sequence[Argument]) -> list[Argument]:
        """With one NumPy copy of each PyTorch or CuPy array, however many launches name it."""
        for position, given in enumerate(arguments):
            if is_foreign(given) and id(given) not in self._copies:
                require_plain_data(copy := on_host(given), f"arguments[{position}]")
                self._copies[id(given)] = given, copy
        return [self._copies[id(a)][1] if is_foreign(a) else a for a in arguments]

    def _formula(self, definition: Dependent, role: str) -> Formula:
        return Formula(definition, self.parameters, role, self.defines)

    def _prepare(self, launches: Any) -> list[PreparedLaunch]:
        listed = isinstance(launches, list | tuple) and launches
        if not listed or not all(isinstance(launch, Launch) for launch in launches):
            raise InputError(f"launches must be a list of one or more Launch, not {launches!r}")
        return [PreparedLaunch(launch, self) for launch in launches]


class PreparedLaunch:
    """A launch with a formula for each part that may depend on the configuration."""

    def __init__(self, launch: Launch, planner: Planner) -> None:
        def formula(definition: Dependent, role: str) -> Formula:
            return Formula(definition, planner.parameters, role, self._defines)

        self._name, self._programs, self._is_cuda = launch.name, planner.programs, planner.is_cuda
        self._defines = define_formulas(launch.defines or {}, planner.parameters, planner.defines)
        self.arguments = planner.from_anywhere(launch.arguments)
        self.operands = Operands(self.arguments, formula)
        if not self._is_cuda and (self.operands.constants or not launch.name.isidentifier()):
            raise InputError(
                f"{launch.name} is in OpenCL, which has no templates and takes a plain array for "
                "a __constant pointer; for CUDA, give language='cuda'"
            )
        source = planner.source if launch.source is None else launch.source
        self.generated = callable(source)
        self._source = formula(source, "source") if callable(source) else lambda _: source
        self.sizes = LaunchSizes(launch, formula)

    def bare_program(self, config: Config) -> Program:
        """The program without its defines."""
        return self._programs.assemble(self._source(config), {})

    def check_source(self, config: Config) -> None:
        """Refuse what would fail whichever values the defines had."""
        self._programs.assemble(self._source(config), dict.fromkeys([*config, *self._defines], 0))

    def step(self, config: Config, slots: Slots) -> Step:
        defines = config | {name: define(config) for name, define in self._defines.items()}
        program = self._programs.assemble(self._source(config), defines)
        name = expanded(self._name, defines)
        if self._is_cuda:
            program = replace(program, symbols=(name, *self.operands.constants))
        operands = self.operands.at(config, slots)
        return Step(program, name, operands, self.operands.dtypes, *self.sizes.at(config))


def _listed_launches(problem: Problem) -> Any:
    if problem.launches is not None:
        return problem.launches
    sizes = problem.global_size, problem.local_size
    return [Launch(problem.name, problem.arguments, *sizes, groups=problem.groups)]


def _sharing_builds(steps: Sequence[Step]) -> Plan:
    """Steps with the same text are built together, whichever symbols each needs."""
    by_text: dict[Program, list[Step]] = defaultdict(list)
    for step in steps:
        by_text[replace(step.program, symbols=())].append(step)
    shared: dict[Program, Program] = {}
    for text, sharers in by_text.items():
        _require_one_value_for_each_constant(sharers)
        symbols = sorted({symbol for step in sharers for symbol in step.program.symbols})
        shared |= {step.program: replace(text, symbols=tuple(symbols)) for step in sharers}
    return tuple(replace(step, program=shared[step.program]) for step in steps)


def _require_one_value_for_each_constant(steps: Sequence[Step]) -> None:
    values: dict[str, bytes] = {}
    for given in (o for step in steps for o in step.operands if isinstance(o, ConstantBytes)):
        if values.setdefault(given.symbol, given.data) != given.data:
            raise InputError(
                f"the Constant {given.symbol} has two values, but launches of one source share "
                "it, and it is set once, before the first"
            )


def _distinct(arguments: Sequence[Argument]) -> list[Argument]:
    return list({id(argument): argument for argument in arguments}.values())
