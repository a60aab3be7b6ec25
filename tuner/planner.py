"""From a problem and a configuration to a plan. All of the user's formulas are evaluated here."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tunefork.tuner.arguments import (
    Argument,
    Array,
    Constant,
    Local,
    Scalar,
    Scratch,
    Written,
    is_buffer,
)
from tunefork.tuner.errors import InputError
from tunefork.tuner.formula import Config, Dependent, Formula
from tunefork.tuner.host_arrays import is_foreign, on_host
from tunefork.tuner.macros import expanded
from tunefork.tuner.plan import (
    BufferSlot,
    ConstantBytes,
    LocalBytes,
    Operand,
    Plan,
    Program,
    ScratchSlot,
    Step,
)
from tunefork.tuner.problem import Launch, Problem, Sizes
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
        self.programs = Programs(problem.options, problem.include_folders)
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
        named = [*listed, *(a for launch in first for a in launch.arguments)]
        self.arguments: list[Argument] = listed or _distinct(named)
        """What a reference function receives."""
        self.buffers: list[Array | Written] = [a for a in _distinct(named) if is_buffer(a)]
        self._slots = {id(buffer): BufferSlot(n) for n, buffer in enumerate(self.buffers)}
        for launch in first:
            launch.bare_program(problem.space[0])
        if isinstance(problem.reference, Launch):
            self._prepare([problem.reference])[0].bare_program(problem.space[0])

    def plan(self, config: Config) -> Plan:
        scratch: dict[int, ScratchSlot] = {}
        return _sharing_builds([launch.step(config, scratch) for launch in self.launches(config)])

    def rates(self, config: Config, time_ms: float) -> dict[str, float]:
        return {rate: float(work(config)) / time_ms / 1e6 for rate, work in self._work.items()}

    def from_anywhere(self, arguments: Sequence[Argument]) -> list[Argument]:
        """With one NumPy copy of each PyTorch or CuPy array, however many launches name it."""
        for given in arguments:
            if is_foreign(given) and id(given) not in self._copies:
                self._copies[id(given)] = given, on_host(given)
        return [self._copies[id(a)][1] if is_foreign(a) else a for a in arguments]

    def slot_of(self, buffer: object) -> BufferSlot:
        if id(buffer) not in self._slots:
            raise InputError(
                "launches made a new array; make each array once, outside the function, and list "
                "it in the problem's arguments"
            )
        return self._slots[id(buffer)]

    def _formula(self, definition: Dependent, role: str) -> Formula:
        return Formula(definition, self.parameters, role, self.defines)

    def launches(self, config: Config) -> list[PreparedLaunch]:
        return (
            self._prepare(self._launches_of(config)) if self._launches_of else self.fixed_launches
        )

    def _prepare(self, launches: Any) -> list[PreparedLaunch]:
        listed = isinstance(launches, list | tuple) and launches
        if not listed or not all(isinstance(launch, Launch) for launch in launches):
            raise InputError(f"launches must be a list of one or more Launch, not {launches!r}")
        return [PreparedLaunch(launch, self) for launch in launches]


class PreparedLaunch:
    """A launch with a formula for each part that may depend on the configuration."""

    def __init__(self, launch: Launch, planner: Planner) -> None:
        self._launch = launch
        self._planner = planner
        self._defines = define_formulas(launch.defines or {}, planner.parameters, planner.defines)
        self.arguments = planner.from_anywhere(launch.arguments)
        self._dtypes = tuple(map(_dtype_name, self.arguments))
        self._constants = [a.name for a in self.arguments if isinstance(a, Constant)]
        if not planner.is_cuda and (self._constants or not launch.name.isidentifier()):
            raise InputError(
                f"{launch.name} is in OpenCL, which has no templates and takes a plain array for "
                "a __constant pointer; for CUDA, give language='cuda'"
            )
        source = planner.source if launch.source is None else launch.source
        self.generated = callable(source)
        self._source = self._formula(source, "source") if callable(source) else lambda _: source
        self._global_size = self._sizes(launch.global_size, "global_size")
        self._groups = self._sizes(launch.groups, "groups")
        self.local_size = self._sizes(launch.local_size, "local_size")
        self._amounts = {
            position: self._formula(amount, f"arguments[{position}]")
            for position, argument in enumerate(launch.arguments)
            if (amount := _amount_of(argument)) is not None
        }
        self.local_arguments = [
            amount for at, amount in self._amounts.items() if isinstance(self.arguments[at], Local)
        ]
        sizes = launch.global_size, launch.groups, launch.local_size
        if sum(isinstance(size, list | tuple) for size in sizes) == 2:
            self._require_same_rank(self._global_size or self._groups, self.local_size)

    def bare_program(self, config: Config) -> Program:
        """The program without its defines."""
        return self._planner.programs.assemble(self._source(config), {})

    def step(self, config: Config, scratch: dict[int, ScratchSlot]) -> Step:
        defines = config | {name: define(config) for name, define in self._defines.items()}
        program = self._planner.programs.assemble(self._source(config), defines)
        operands = tuple(self._operand(at, config, scratch) for at in range(len(self.arguments)))
        sizes = self._launch_sizes(config)
        name = expanded(self._launch.name, defines)
        if self._planner.is_cuda:
            program = replace(program, symbols=(name, *self._constants))
        return Step(program, name, operands, self._dtypes, *sizes)

    def _launch_sizes(self, config: Config) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
        outer = _extents(self._groups or self._global_size, config)
        if not self.local_size:
            return outer, None
        local = _extents(self.local_size, config)
        self._require_same_rank(outer, local)
        groups = (
            outer if self._groups else [-(-n // size) for n, size in zip(outer, local, strict=True)]
        )
        items = tuple(count * size for count, size in zip(groups, local, strict=True))
        return items, local

    def _operand(self, position: int, config: Config, scratch: dict[int, ScratchSlot]) -> Operand:
        argument, amount = self.arguments[position], self._amounts.get(position)
        if isinstance(argument, Local) and amount:
            return LocalBytes(max(1, _whole(amount(config), amount, least=0)))
        if isinstance(argument, Scratch) and amount:
            nbytes = _whole(amount(config), amount) * np.dtype(argument.dtype).itemsize
            return scratch.setdefault(id(argument), ScratchSlot(len(scratch), nbytes))
        if isinstance(argument, Scalar) and amount:
            return _scalar_bytes(amount(config), np.dtype(argument.dtype), amount)
        if isinstance(argument, Constant):
            return ConstantBytes(argument.name, argument.value.tobytes())
        if is_buffer(argument):
            return self._planner.slot_of(argument)
        return np.asarray(argument).tobytes()

    def _formula(self, definition: Dependent, role: str) -> Formula:
        return Formula(definition, self._planner.parameters, role, self._defines)

    def _sizes(self, sizes: Sizes | None, role: str) -> list[Formula]:
        if sizes is None:
            return []
        listed: Sequence[Any] = sizes if isinstance(sizes, list | tuple) else [sizes]
        if not 1 <= len(listed) <= 3:
            raise InputError(f"{role} has {len(listed)} dimensions; a launch has one to three")
        formulas = [self._formula(size, role) for size in listed]
        _extents([formula for formula in formulas if not formula.names], {})
        return formulas

    def _require_same_rank(self, outer: Sequence[object], local: Sequence[object]) -> None:
        if len(outer) != len(local):
            raise InputError(
                f"{self._launch.name} is launched in {len(outer)} dimensions, "
                f"but its local_size has {len(local)}"
            )


def _listed_launches(problem: Problem) -> Any:
    if problem.launches is not None:
        return problem.launches
    sizes = problem.global_size, problem.local_size
    return [Launch(problem.name, problem.arguments, *sizes, groups=problem.groups)]


def _sharing_builds(steps: Sequence[Step]) -> Plan:
    """Steps with the same text are built together, whichever symbols each needs."""
    symbols: dict[Program, set[str]] = {}
    texts = [replace(step.program, symbols=()) for step in steps]
    for text, step in zip(texts, steps, strict=True):
        symbols.setdefault(text, set()).update(step.program.symbols)
    return tuple(
        replace(step, program=replace(text, symbols=tuple(sorted(symbols[text]))))
        for text, step in zip(texts, steps, strict=True)
    )


def _distinct(arguments: Sequence[Any]) -> list[Any]:
    return list({id(argument): argument for argument in arguments}.values())


def _dtype_name(argument: Argument) -> str:
    if isinstance(argument, Local | Constant):
        return ""
    return np.dtype((argument.array if isinstance(argument, Written) else argument).dtype).name


def _amount_of(argument: Argument) -> Dependent | None:
    match argument:
        case Scalar(value=amount) | Scratch(size=amount) | Local(nbytes=amount):
            return amount
    return None


def _extents(formulas: Sequence[Formula], config: Mapping[str, Any]) -> tuple[int, ...]:
    """A size for each dimension. One callable may give them all."""
    return tuple(_whole(size, f) for f in formulas for size in np.ravel(f(config)).tolist())


def _whole(value: object, formula: Formula, least: int = 1) -> int:
    if not isinstance(value, int | float | np.integer | np.floating) or not least <= value < 2**63:
        raise InputError(f"{formula.label} is {value!r}, but must be a number of at least {least}")
    return math.ceil(value)


def _scalar_bytes(value: Any, dtype: np.dtype[Any], formula: Formula) -> bytes:
    try:
        scalar = np.array(value, dtype=dtype)
        if scalar.ndim == 0 and (dtype.kind not in "iu" or scalar == value):
            return scalar.tobytes()
    except (OverflowError, TypeError, ValueError):
        pass
    raise InputError(f"{formula.label} is {value!r}, which {dtype} cannot hold")
