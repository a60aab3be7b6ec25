"""`Problem`: a kernel, its arguments and its search space."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Dependent, Value
from tunefork.tuner.problem.arguments import Argument
from tunefork.tuner.problem.launch import Launch, Sizes, Source, SourcePart
from tunefork.tuner.problem.metrics import DerivedMetrics
from tunefork.tuner.problem.planner import Planner
from tunefork.tuner.problem.source import Define, Options, ProgramBuilder
from tunefork.tuner.runtimes.registry import language_named, language_of_files
from tunefork.tuner.space.space import Space, describe_size


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """A kernel to tune: its source, arguments, launch sizes, expected outputs and space.

    Each parameter of the space reaches the kernel as a `#define`. Sizes, defines, `local_memory`,
    `flops` and `bytes` may each be a constant, an expression such as `"ceil_div(1000, WPT)"`, or a
    function whose argument names are parameters. The constructor checks the description, so
    mistakes are reported before anything is compiled.

    Args:
        source: Source text, a `Path`, a list of those, or a function of the configuration that
            returns one.
        name: The kernel's name; with `launches`, any name for the whole problem. In CUDA it may
            have template arguments, including parameters and defines, as in `"reduce<float,
            BLOCK>"`.
        space: The configurations to search.
        arguments: The kernel's arguments, in order: arrays and NumPy scalars as inputs, and objects
            such as `Output`. Each may be a function of parameters, which is called once for each of
            their values.
        global_size: The number of work-items, in one to three dimensions. It is rounded up to a
            multiple of `local_size`.
        local_size: The work-group size. With None, the driver chooses it.
        groups: The number of work-groups, as an alternative to `global_size`.
        launches: Several `Launch` objects, or a function of parameters that returns them, in place
            of the arguments and sizes above. Their times are added.
        reference: A function or a `Launch` that computes the expected outputs. A function receives
            the arguments in order, as NumPy values. It returns an array for each `Output` and
            `InOut`, or writes into them and returns None.
        check: A function `check(outputs, config)` that receives every `Output` and `InOut` in
            order. It passes by returning True, None or a dict of metrics. An `Output` that has no
            other check then need not be written completely.
        defines: Further macros, which searchers do not see. Sizes may use them. A value of None
            leaves a macro undefined, even a parameter's.
        options: Compiler options, or a function of parameters that returns them.
            `TUNEFORK_BUILD_OPTIONS` adds to them.
        include_folders: Folders to search for headers, besides the folder of each source file.
        local_memory: The bytes of local memory that the kernel declares. Configurations that exceed
            the device's limit are left out of the search.
        flops: The floating-point operations of one launch, from which `gflops` is computed.
        bytes: The bytes that one launch reads and writes, from which `gbps` is computed.
        metrics: Further metrics by name. Each is an expression or a function of the parameters,
            `time_ms`, the measured metrics and the metrics before it.
        details: Plain values to keep and show with the result, such as the precision.
        size: The problem size, such as `{"m": 512, "n": 64}`, under which a winner is stored.
        language: One of `"opencl"`, `"cuda"`, `"c"` and `"c++"`. The default follows the source
            file's suffix, and is otherwise OpenCL.

    Examples:
        >>> import numpy as np
        >>> from tunefork import Output, Problem, Space
        >>> x = np.arange(4096, dtype=np.float32)
        >>> problem = Problem(
        ...     source='''__kernel void twice(__global const float *x, __global float *y) {
        ...         y[get_global_id(0)] = 2 * x[get_global_id(0)];
        ...     }''',
        ...     name="twice",
        ...     space=Space({"WGS": [32, 64, 128]}),
        ...     arguments=[x, Output(np.empty_like(x), expected=2 * x)],
        ...     global_size=[x.size],
        ...     local_size=["WGS"],
        ... )
        >>> len(problem.space)
        3
    """

    source: Source
    name: str
    space: Space = field(default_factory=lambda: Space({}))
    arguments: Sequence[Argument] = ()
    global_size: Sizes | None = None
    local_size: Sizes | None = None
    _: KW_ONLY
    groups: Sizes | None = None
    launches: Sequence[Launch] | Callable[..., Sequence[Launch]] | None = None
    reference: Callable[..., Any] | Launch | None = None
    check: Callable[[list[Any], dict[str, Any]], object] | None = None
    defines: Mapping[str, Define] = field(default_factory=dict)
    options: Options = ()
    include_folders: Sequence[SourcePart] = ()
    local_memory: Dependent = 0
    flops: Dependent | None = None
    bytes: Dependent | None = None
    metrics: Mapping[str, Dependent] = field(default_factory=dict)
    details: Mapping[str, Value] = field(default_factory=dict)
    size: Mapping[str, Value] | None = None
    language: str = ""

    _planner_type: ClassVar[type[Planner]] = Planner

    def __post_init__(self) -> None:
        if not isinstance(self.space, Space):
            raise InputError("space must be a Space, such as Space({'WGS': [64, 128]})")
        object.__setattr__(self, "language", self.language or self._implied_language())
        language_named(self.language)
        if not all(isinstance(value, Value) for value in self.details.values()):
            raise InputError("details may hold only ints, floats, bools and strings")
        if self.size is not None and not (
            isinstance(self.size, Mapping)
            and all(isinstance(n, str) and isinstance(v, Value) for n, v in self.size.items())
        ):
            raise InputError("size must map names to ints, floats, bools or strings, as {'n': 64}")
        if not (
            self.reference is None or isinstance(self.reference, Launch) or callable(self.reference)
        ):
            raise InputError("reference is a function or a Launch; give arrays as expected=")
        if not (self.check is None or callable(self.check)):
            raise InputError("check must be a function of (outputs, config)")
        sizes = self.global_size, self.local_size, self.groups
        if self.launches is not None and any(size is not None for size in sizes):
            raise InputError("with launches, each Launch has its own sizes")
        DerivedMetrics(self.metrics, self.space.parameters, measured=None)
        planner_for(self)

    @property
    def _runtime(self) -> str:
        return language_named(self.language).runtime

    @property
    def _planned(self) -> "Problem":
        """The problem to plan from. A built-in kernel has a twin whose arrays are `Lazy`."""
        return self

    def _implied_language(self) -> str:
        parts = self.source if isinstance(self.source, list | tuple) else [self.source]
        suffixes = [Path(part).suffix for part in parts if isinstance(part, PathLike)]
        launches = self.launches if isinstance(self.launches, list | tuple) else [self]
        sizes = [getattr(one, name, None) for one in launches for name in ("global_size", "groups")]
        return language_of_files(suffixes, any(size is not None for size in sizes))

    def __repr__(self) -> str:
        return f"<Problem {self.name}: {describe_size(self.space)} configurations>"


def planner_for(problem: Problem) -> Planner:
    """A planner that reads the problem's source files as they are now."""
    problem = problem._planned
    language = language_named(problem.language)
    sizes = problem.global_size, problem.local_size
    return problem._planner_type(
        language,
        problem.space,
        problem.source,
        ProgramBuilder(problem.include_folders, templates=language.has_templates),
        problem.arguments,
        launches=[Launch(problem.name, problem.arguments, *sizes, groups=problem.groups)]
        if problem.launches is None
        else problem.launches,
        reference=problem.reference if isinstance(problem.reference, Launch) else None,
        defines=problem.defines or {},
        options=problem.options,
        local_memory=problem.local_memory,
        flops=problem.flops,
        bytes_moved=problem.bytes,
    )


def size_of(problem: Problem) -> dict[str, Value]:
    """The problem's `size`; without one, its `details` other than the precision."""
    if problem.size is not None:
        return dict(problem.size)
    others = "precision", "computed_in"
    return {name: value for name, value in problem.details.items() if name not in others}
