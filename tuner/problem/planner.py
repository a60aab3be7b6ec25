"""Turning a configuration into a plan. All of the user's formulas are evaluated here."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config, Dependent, Formula
from tunefork.tuner.problem.arguments import (
    Argument,
    Array,
    Buffer,
    Constant,
    Lazy,
    Local,
    Scalar,
    Scratch,
    Texture,
    WrittenArray,
    is_buffer,
    is_dependent,
    is_null,
    is_tensor,
    layout_of,
    require_plain_data,
    to_host,
)
from tunefork.tuner.problem.dependent_arguments import ArgumentMaker, Slots
from tunefork.tuner.problem.launch import Launch, Sizes, Source
from tunefork.tuner.problem.macros import expand_kernel_name
from tunefork.tuner.problem.source import (
    Define,
    Options,
    ProgramBuilder,
    define_formulas,
    define_line,
    hidden_parameters,
    split_options,
)
from tunefork.tuner.runtimes.plan import (
    NULL,
    NULL_DTYPE,
    ConstantBytes,
    LocalBytes,
    Operand,
    Plan,
    Program,
    Step,
)
from tunefork.tuner.runtimes.registry import Language
from tunefork.tuner.space.grid import examples
from tunefork.tuner.space.space import Space

MakeFormula = Callable[[Dependent, str], Formula]
"""From a definition and its role, with the parameters and defines that a launch may use."""


class EmptyLaunchError(InputError):
    """A launch has a size of zero."""


class Planner:
    """Checks a problem on construction, then plans any of its configurations."""

    def __init__(
        self,
        language: Language,
        space: Space,
        source: Source,
        programs: ProgramBuilder,
        arguments: Sequence[Argument],
        *,
        launches: Sequence[Launch] | Callable[..., Sequence[Launch]],
        reference: Launch | None,
        defines: Mapping[str, Define],
        options: Options,
        local_memory: Dependent,
        flops: Dependent | None,
        bytes_moved: Dependent | None,
    ) -> None:
        self.language, self.source, self.programs = language, source, programs
        self.parameters = space.parameters
        self.hidden = hidden_parameters(defines, self.parameters)
        for name, values in self.parameters.items():
            if name in self.hidden:
                continue
            if name in defines:
                raise InputError(
                    f"{name} is both a parameter and a define; its define may only be None, "
                    "which leaves the macro undefined"
                )
            for value in examples(values):
                define_line(name, value)
        self._copies: dict[int, tuple[object, Array]] = {}
        self.defines = define_formulas(defines, self.parameters, {})
        options_of = self._formula(options, "options") if callable(options) else None
        self.fixed_options = fixed = split_options(() if callable(options) else options)
        """Only the environment's, if the options are a function of the configuration."""
        # As a method, it would put the arrays in a reference cycle through each launch.
        self.options: Callable[[Config], list[str]] = lambda config: (
            split_options(options_of(config)) if options_of else fixed
        )
        self.local_memory = self._formula(local_memory, "local_memory")
        self._work = {
            rate: self._formula(amount, role)
            for rate, role, amount in [("gflops", "flops", flops), ("gbps", "bytes", bytes_moved)]
            if amount is not None
        }
        self.metric_names = [*self._work, *language.metrics]
        self._launches_of = self._formula(launches, "launches") if callable(launches) else None
        self.fixed_launches = [] if self._launches_of else self._prepare(launches)
        """Empty if the launches are a function of the configuration."""

        first = self.launches(space[0])
        listed = self.to_numpy(arguments)
        named = _distinct([*listed, *(a for launch in first for a in launch.arguments)])
        self.listed: list[Argument] = listed or named
        """What a reference function receives, before any function among them is called."""
        self._named, self._first = named, space[0]
        self.maker = ArgumentMaker(self.parameters, self.defines)
        launched = [*named, *(self.to_numpy(reference.arguments) if reference else ())]
        self.functions = _distinct(list(filter(is_dependent, launched)))
        """The arguments that follow the configuration, the reference kernel's among them."""
        self.names_used_by_functions = {
            name for function in self.functions for name in self.maker.formula(function).names
        }
        for launch in [*first, *(self._prepare([reference]) if reference else [])]:
            launch.check_source(space[0])

    @cached_property
    def buffers(self) -> list[Buffer]:
        """Those of the first configuration."""
        return self.slots(self._first).buffers

    @property
    def arguments(self) -> list[Argument]:
        """`listed`, in the first configuration."""
        return self.slots(self._first).values(self.listed)

    def slots(self, config: Config) -> Slots:
        return Slots(self._named, self.maker, config)

    def plan(self, config: Config) -> Plan:
        slots = self.slots(config)
        steps = [launch.step(config, slots) for launch in self.launches(config)]
        return _with_shared_programs(steps) if self.language.needs_symbols else tuple(steps)

    def rates(self, config: Config, time_ms: float) -> dict[str, float]:
        return {rate: float(work(config)) / time_ms / 1e6 for rate, work in self._work.items()}

    def launches(self, config: Config) -> list[PreparedLaunch]:
        return (
            self._prepare(self._launches_of(config)) if self._launches_of else self.fixed_launches
        )

    def to_numpy(self, arguments: Sequence[Argument]) -> list[Argument]:
        """With one NumPy copy of each PyTorch or CuPy array, however many launches name it."""
        for position, given in enumerate(arguments):
            if is_tensor(given) and id(given) not in self._copies:
                require_plain_data(copy := to_host(given), f"arguments[{position}]")
                self._copies[id(given)] = given, copy
        return [self._copies[id(a)][1] if is_tensor(a) else a for a in arguments]

    def _formula(self, definition: Dependent, role: str) -> Formula:
        return Formula(definition, self.parameters, role, self.defines)

    def _prepare(self, launches: Any) -> list[PreparedLaunch]:
        listed = isinstance(launches, list | tuple) and launches
        if not listed or not all(isinstance(launch, Launch) for launch in launches):
            raise InputError(f"launches must be a list of one or more Launch, not {launches!r}")
        return list(map(self._prepare_launch, launches))

    def _prepare_launch(self, launch: Launch) -> PreparedLaunch:
        return PreparedLaunch(launch, self)


class PreparedLaunch:
    """A launch with a formula for each part that may depend on the configuration."""

    def __init__(self, launch: Launch, planner: Planner) -> None:
        formula = self._formula
        self._name, self._programs, self._options = launch.name, planner.programs, planner.options
        self._launch, self._language = launch, planner.language
        self._parameters = planner.parameters
        self._defines = define_formulas(launch.defines or {}, planner.parameters, planner.defines)
        self._undefined = dict.fromkeys(
            (planner.hidden - self._defines.keys())
            | hidden_parameters(launch.defines or {}, planner.parameters)
        )
        self.arguments = planner.to_numpy(launch.arguments)
        self.operands = OperandFormulas(self.arguments, formula)
        _require_language_support(launch, planner.language)
        source = planner.source if launch.source is None else launch.source
        self.generated = callable(source)
        self._source = formula(source, "source") if callable(source) else lambda _: source
        self.sizes = LaunchSizes(launch, formula)

    def _formula(self, definition: Dependent, role: str) -> Formula:
        return Formula(definition, self._parameters, role, self._defines)

    def bare_program(self, config: Config) -> Program:
        """The program without its defines."""
        return self.program(config, {})

    def program(self, config: Config, defines: Mapping[str, object]) -> Program:
        return self._programs.assemble(self._source(config), defines, self._options(config))

    def check_source(self, config: Config) -> None:
        """Refuse what would fail whichever values the defines had."""
        defined = [name for name, define in self._defines.items() if define.definition is not None]
        self.program(config, dict.fromkeys([*config, *defined], 0) | self._undefined)

    def defines(self, config: Config) -> Config:
        """The value of each macro, the parameters among them. None leaves one undefined."""
        return self._values(config) | self._undefined

    def _values(self, config: Config) -> Config:
        return config | {name: define(config) for name, define in self._defines.items()}

    def kernel_name(self, config: Config) -> str:
        return expand_kernel_name(self._name, self._values(config))

    def step(self, config: Config, slots: Slots) -> Step:
        defines = self._values(config)
        program = self.program(config, defines | self._undefined)
        name = expand_kernel_name(self._name, defines)
        operands = self.operands
        if any(map(is_dependent, self.arguments)):
            made = slots.values(self.arguments)
            _require_language_support(replace(self._launch, arguments=made), self._language)
            operands = OperandFormulas(made, self._formula)
        if self._language.needs_symbols:
            program = replace(program, symbols=(name, *operands.constants))
        return Step(program, name, *operands.at(config, slots), *self.sizes.at(config))


def _require_language_support(launch: Launch, language: Language) -> None:
    name, kinds = launch.name, set(map(type, launch.arguments))
    where = f"{name} is in {language.title}"
    if not (language.has_templates or name.isidentifier()):
        raise InputError(f"{where}, which has no templates; for CUDA, give language='cuda'")
    if Constant in kinds and not language.has_constant_variables:
        raise InputError(
            f"{where}, which takes a plain array in place of a Constant; for CUDA, give "
            "language='cuda'"
        )
    if Texture in kinds and language.runs_on_host:
        raise InputError(f"{where}, which takes a plain array in place of a Texture")
    has_sizes = launch.global_size is not None or launch.groups is not None
    if language.has_launch_sizes and not has_sizes:
        raise InputError(f"{name} needs one of global_size and groups")
    if language.runs_on_host and (has_sizes or launch.local_size is not None or Local in kinds):
        raise InputError(f"{where} and is called once, so it takes no launch sizes and no Local")


def _with_shared_programs(steps: Sequence[Step]) -> Plan:
    """Steps with the same text are built together, whichever symbols each needs."""
    by_text: dict[Program, list[Step]] = defaultdict(list)
    for step in steps:
        by_text[replace(step.program, symbols=())].append(step)
    shared: dict[Program, Program] = {}
    for text, sharing in by_text.items():
        _require_one_value_for_each_constant(sharing)
        symbols = sorted({symbol for step in sharing for symbol in step.program.symbols})
        shared |= {step.program: replace(text, symbols=tuple(symbols)) for step in sharing}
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


class LaunchSizes:
    """How many work-items a launch has, and how they are grouped."""

    def __init__(self, launch: Launch, formula: MakeFormula) -> None:
        self._kernel = launch.name
        self._items = _formulas(launch.global_size, "global_size", formula)
        self._groups = _formulas(launch.groups, "groups", formula)
        self.local = _formulas(launch.local_size, "local_size", formula)
        given = launch.global_size, launch.groups, launch.local_size
        if sum(isinstance(sizes, list | tuple) for sizes in given) == 2:
            self._require_same_rank(self._items or self._groups, self.local)

    def at(self, config: Config) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
        """The global size, rounded up to whole groups, and the local size."""
        outer = _extents(self._groups or self._items, config)
        if not (local := _extents(self.local, config, optional=not self._groups)):
            return outer, None
        self._require_same_rank(outer, local)
        groups = (
            outer if self._groups else [-(-n // size) for n, size in zip(outer, local, strict=True)]
        )
        items = tuple(count * size for count, size in zip(groups, local, strict=True))
        return items, local

    def _require_same_rank(self, outer: Sized, local: Sized) -> None:
        if len(outer) != len(local):
            raise InputError(
                f"{self._kernel} is launched in {len(outer)} dimensions, "
                f"but its local_size has {len(local)}"
            )


def _whole_number(value: object, formula: Formula, least: int = 1) -> int:
    if not isinstance(value, int | float | np.integer | np.floating) or not least <= value < 2**63:
        kind = EmptyLaunchError if isinstance(value, int | np.integer) and not value else InputError
        raise kind(f"{formula.label} is {value!r}, but must be a number of at least {least}")
    return math.ceil(value)


def _formulas(sizes: Sizes | None, role: str, formula: MakeFormula) -> list[Formula]:
    if sizes is None:
        return []
    listed: Sequence[Any] = sizes if isinstance(sizes, list | tuple) else [sizes]
    if not 1 <= len(listed) <= 3:
        raise InputError(f"{role} has {len(listed)} dimensions; a launch has one to three")
    formulas = [formula(size, role) for size in listed]
    _extents([constant for constant in formulas if not constant.names], {})  # to refuse it now
    return formulas


def _extents(
    formulas: Sequence[Formula], config: Mapping[str, Any], optional: bool = False
) -> tuple[int, ...]:
    """A size for each dimension. One formula may give them all, or None if they are `optional`."""
    sizes = [(size, f) for f in formulas for size in np.array(f(config), dtype=object).flat]
    if optional and len(sizes) == 1 and sizes[0][0] is None:
        return ()
    if formulas and not 1 <= len(sizes) <= 3:
        label = formulas[0].label
        raise InputError(f"{label} gives {len(sizes)} dimensions; a launch has one to three")
    return tuple(_whole_number(size, formula) for size, formula in sizes)


class OperandFormulas:
    """Turns a launch's arguments into the plain data that represents them in a plan."""

    def __init__(self, arguments: Sequence[Argument], formula: MakeFormula) -> None:
        self._arguments = arguments
        self._amounts = {
            position: formula(amount, f"arguments[{position}]")
            for position, argument in enumerate(arguments)
            if (amount := _amount_of(argument)) is not None
        }
        self._dtypes = tuple(map(_dtype_name, arguments))
        self.constants = [a.name for a in arguments if isinstance(a, Constant)]
        self.local_bytes = [
            amount for at, amount in self._amounts.items() if isinstance(arguments[at], Local)
        ]

    def at(self, config: Config, slots: Slots) -> tuple[tuple[Operand, ...], tuple[str, ...]]:
        """The operands, and the name of each one's element type."""
        operands = [
            _operand(argument, self._amounts.get(position), config, slots)
            for position, argument in enumerate(self._arguments)
        ]
        pairs = zip(operands, self._dtypes, strict=True)
        return (
            tuple(NULL if operand is None else operand for operand in operands),
            tuple(NULL_DTYPE if operand is None else dtype for operand, dtype in pairs),
        )


def _operand(
    argument: Argument, amount: Formula | None, config: Config, slots: Slots
) -> Operand | None:
    """None for a null pointer."""
    if is_null(argument):
        return None
    if isinstance(argument, Local) and amount:
        return LocalBytes(max(1, _whole_number(amount(config), amount, least=0)))
    if isinstance(argument, Scratch) and amount:
        nbytes = _whole_number(amount(config), amount, least=0) * np.dtype(argument.dtype).itemsize
        return slots.of_scratch(argument, nbytes) if nbytes else None
    if isinstance(argument, Scalar) and amount:
        return _scalar_bytes(amount(config), np.dtype(argument.dtype), amount)
    if isinstance(argument, Constant):
        return ConstantBytes(argument.name, argument.value.tobytes())
    if is_buffer(argument):
        return slots.of_buffer(argument)
    return np.asarray(argument).tobytes()


def _dtype_name(argument: Any) -> str:
    if isinstance(argument, Texture):
        return argument.format.type_name
    if isinstance(argument, Local | Constant | None) or callable(argument):
        return ""
    return np.dtype(
        (layout_of(argument) if isinstance(argument, WrittenArray | Lazy) else argument).dtype
    ).name


def _amount_of(argument: Argument) -> Dependent | None:
    match argument:
        case Scalar(value=amount) | Scratch(size=amount) | Local(nbytes=amount):
            return amount
    return None


def _scalar_bytes(value: Any, dtype: np.dtype[Any], formula: Formula) -> bytes:
    try:
        scalar = np.array(value, dtype=dtype)
        if value is not None and scalar.ndim == 0 and (dtype.kind not in "iu" or scalar == value):
            return scalar.tobytes()
    except (OverflowError, TypeError, ValueError):
        pass
    raise InputError(f"{formula.label} is {value!r}, which {dtype} cannot hold")
