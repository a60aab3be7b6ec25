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
    """What to tune. Mistakes in it are reported here, before anything compiles.

    Sizes, defines, `local_memory`, `flops` and `bytes` may each be a constant, an expression such
    as `"ceil_div(1000, WPT)"`, or a callable whose argument names are parameters.
    """

    source: Source
    """Text, a `Path`, a list of those, or a function of the configuration that returns one."""
    name: str
    """The kernel's name; with `launches`, any name for the whole. In CUDA it may have template
    arguments, among them parameters and defines, as in `"reduce<float, BLOCK>"`."""
    space: Space = field(default_factory=lambda: Space({}))
    arguments: Sequence[Argument] = ()
    """Each may be a function of parameters, which is called once for each of their values."""
    global_size: Sizes | None = None
    """Work-items in one to three dimensions, rounded up to a multiple of `local_size`."""
    local_size: Sizes | None = None
    """None leaves it to the driver."""
    _: KW_ONLY
    groups: Sizes | None = None
    """Work-groups, in place of `global_size`."""
    launches: Sequence[Launch] | Callable[..., Sequence[Launch]] | None = None
    """Several launches, timed as their sum, in place of the sizes above."""
    reference: Callable[..., Any] | Launch | None = None
    """Makes the expected outputs. A function gets the arguments, in order, as NumPy values, and
    returns an array for each `Output` and `InOut`, or writes into them and returns None."""
    check: Callable[[list[Any], dict[str, Any]], object] | None = None
    """`check(outputs, config)` sees every `Output` and `InOut`, in order, and passes like an
    output's own check. An `Output` that has no other check need not be written whole."""
    defines: Mapping[str, Define] = field(default_factory=dict)
    """Further `#define`s, which searchers do not see. Sizes may use them. None leaves a macro
    undefined, even a parameter's."""
    options: Options = ()
    """For the compiler, or a function of parameters that returns them. `TUNEFORK_BUILD_OPTIONS`
    adds to them."""
    include_folders: Sequence[SourcePart] = ()
    """Searched for headers, like the folder of each source file."""
    local_memory: Dependent = 0
    """Bytes that the kernel declares, so that what cannot fit is left out of the search."""
    flops: Dependent | None = None
    bytes: Dependent | None = None
    metrics: Mapping[str, Dependent] = field(default_factory=dict)
    """Further metrics by name, each an expression or a callable over the parameters, `time_ms`,
    the measured metrics and those before it."""
    details: Mapping[str, Value] = field(default_factory=dict)
    """Kept and shown with the result, such as the sizes and the precision."""
    size: Mapping[str, Value] | None = None
    """The problem size, such as `{"m": 512, "n": 64}`, under which a winner is stored."""
    language: str = ""
    """Such as `opencl` or `cuda`. By default a source file's suffix decides, or else OpenCL."""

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
