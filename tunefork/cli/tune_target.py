"""Resolves the target of `tunefork tune`: a kernel's name, a problem file or a recording."""

import logging
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache, cached_property
from numbers import Real
from pathlib import Path
from typing import Any, Self

import platformdirs

from tunefork.clblast.problems import sized_problem
from tunefork.clblast.table import KERNELS, kernel_name
from tunefork.cli.size_option import as_integers
from tunefork.database.lookup import NothingStored, retrieve_parameters
from tunefork.kernels.catalogue import FAMILIES, best_gemm_space
from tunefork.kernels.precision import Precision
from tunefork.problem_files.python_file import problems_in, users_code
from tunefork.problem_files.t1.parsing import T1Warning, is_t1
from tunefork.problem_files.t1.reader import T1File
from tunefork.targets import Target, find_handles
from tunefork.tuner.digest import digest
from tunefork.tuner.errors import DeviceError, InputError, unknown
from tunefork.tuner.expressions.formula import Value
from tunefork.tuner.problem.metrics import ENERGY_METRICS
from tunefork.tuner.problem.problem import Problem, size_of
from tunefork.tuner.results.formats.clblast import PREFIX as CLBLAST
from tunefork.tuner.results.formats.loading import load, load_all
from tunefork.tuner.results.result import Result, Results, names_in
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.registry import LANGUAGES
from tunefork.tuner.space.space import Space
from tunefork.tuner.workers.energy import Energy
from tunefork.tuner.workers.observers import Observer
from tunefork.tuner.workload import Workload, stored_size, target_at

logger = logging.getLogger(__name__)

ALL = "all"
_SIZES_NEED_A_WORKLOAD = (
    "--size is for built-in kernels, recordings, and Python files that set "
    "`problem = Workload(make, sizes)`"
)


def _is_kernel_name(target: str) -> bool:
    """Whether the target names a built-in or CLBlast kernel."""
    return target in FAMILIES or target.startswith(CLBLAST)


@dataclass(frozen=True)
class KernelOptions:
    """The values of `--size`, `--precision`, `--variant` and `--space`."""

    sizes: Mapping[str, int]
    precision: str | None
    variant: str | None
    space: str | None

    def selects_several(self, target: str) -> bool:
        has_variants = target in FAMILIES and bool(FAMILIES[target].choices("variant"))
        return target == ALL or (has_variants and not self.variant)

    def problem(self, family: str, device: str | None) -> Problem:
        chosen = find_handles(device)[0].device
        if family.startswith(CLBLAST):
            return self._clblast_problem(family, chosen)
        (problem,) = FAMILIES[family].problems(
            self.sizes, self.precision, variant=self.variant, space=self.space, device=chosen
        )
        if family == "gemm" and not self.space and chosen.kind == "gpu":
            _recommend_fast_gemm(best_gemm_space(size_of(problem), chosen) == "fast")
        return problem

    def workload(
        self, family: str, sizes: Sequence[Mapping[str, int]], device: str | None
    ) -> Workload:
        """A size takes the kernel's defaults for the dimensions that it leaves out."""
        is_clblast = family.startswith(CLBLAST)
        known = KERNELS[kernel_name(family)].sizes if is_clblast else FAMILIES[family].dimensions
        for name in (given := [name for size in sizes for name in size]):
            if name not in known:
                raise InputError(unknown("size", name, known))
        # A transpose is a dimension only if it is given.
        defaults = {n: v for n, v in known.items() if n in given or not isinstance(v, bool)}
        return Workload(
            lambda **size: replace(self, sizes=size).problem(family, device),
            [defaults | _with_flags(size, known) for size in sizes],
        )

    def _clblast_problem(self, kernel: str, device: Device) -> Problem:
        precision = Precision.of(self.precision or "float32").stored.name
        if self.variant:
            raise InputError(f"{kernel} has no choice of variant")
        if precision == "float16" and not device.fp16:
            raise DeviceError(f"{device.name} has no half precision for CLBlast's float16")
        others = (
            _stored_gemm_parameters(precision, device)
            if kernel_name(kernel) == "GemmRoutine"
            else {}
        )
        return sized_problem(kernel, precision, self.sizes, self.space, others, device)

    def expand(self, target: str) -> Iterator[tuple[str, str, "KernelOptions"]]:
        """The name, family and options of each kernel that `all` or a family stands for."""
        for family, options in self._per_family() if target == ALL else [(target, self)]:
            if variants := FAMILIES[family].choices("variant"):
                for variant in [options.variant] if options.variant else variants:
                    yield f"{family}_{variant}", family, replace(options, variant=variant)
            else:
                yield family, family, options

    def _per_family(self) -> Iterator[tuple[str, "KernelOptions"]]:
        """Each family, with only the options that apply to it."""
        families = FAMILIES.values()
        for setting, given, known in [
            ("size", self.sizes, [size for family in families for size in family.dimensions]),
            ("variant", [self.variant], [v for f in families for v in f.choices("variant")]),
            ("space", [self.space], [s for f in families for s in f.choices("space")]),
        ]:
            if invalid := [name for name in given if name and name not in known]:
                raise InputError(unknown(setting, invalid[0], dict.fromkeys(known)))
        for name, family in FAMILIES.items():
            sizes = {key: size for key, size in self.sizes.items() if key in family.dimensions}
            variant = self.variant if self.variant in family.choices("variant") else None
            space = self.space if self.space in family.choices("space") else None
            yield name, KernelOptions(sizes, self.precision, variant, space)


def _with_flags(size: Mapping[str, int], defaults: Mapping[str, int]) -> dict[str, int]:
    """A transpose may be typed as 0 or 1, and is the same size as with false or true."""
    return {
        name: bool(value) if isinstance(defaults[name], bool) and value in (0, 1) else value
        for name, value in size.items()
    }


@cache  # so that a workload says it once
def _recommend_fast_gemm(fits: bool) -> None:
    """The default stays `large`, since scripts and journals rely on what the command means."""
    logger.warning(
        "gemm: this searches CLBlast's `large` space. On a GPU, %s",
        "add `--space fast` for kernels that are much faster"
        if fits
        else "`--space fast` is much faster, with m and n multiples of 32; or tune `matmul`",
    )


def default_journal(problem: Problem, varying: Collection[str] = ()) -> Path:
    """The journal of a built-in kernel: one for each kernel, size and precision.

    Workloads with the same `varying` dimensions share one, so that sizes can be added.
    """
    name = problem.name.replace(":", "-")
    details = {**problem.details, **dict.fromkeys(varying, "any")}
    stem = "-".join([name, *(f"{key}={value}" for key, value in details.items())])
    return platformdirs.user_state_path("tunefork") / "journals" / f"{stem}.jsonl"


def _stored_gemm_parameters(precision: str, device: Device) -> dict[str, Any]:
    """The parameters of CLBlast's two gemm kernels, which decide where to switch between them."""
    stored = {}
    for kernel in f"{CLBLAST}Xgemm", f"{CLBLAST}XgemmDirect":
        try:
            stored[kernel] = retrieve_parameters(kernel, precision, device)
        except NothingStored:
            logger.info("%s: nothing is stored, so CLBlast's own parameters are used", kernel)
        else:
            logger.info("%s", stored[kernel].explanation)
    return stored


@dataclass(frozen=True)
class ResolvedTarget:
    """What to tune, with its default journal, output file and settings."""

    target: Target | dict[str, Target] | Workload
    journal: Path | None = None
    output: Callable[[], Path | None] = lambda: None
    """Called only without `--output`, since it raises an error for an unsafe path."""
    settings: Callable[..., dict[str, Any]] = dict
    """Takes the options' searcher, budget and device, and fills in those that were not given."""

    @classmethod
    def built_in(cls, problem: Problem) -> Self:
        return cls(problem, default_journal(problem))

    @cached_property
    def targets(self) -> list[Target]:
        """Of a workload, only the first size's, which stands for the others."""
        if isinstance(given := self.target, Workload):
            return [target_at(given, given.sizes[0])]
        return list(given.values()) if isinstance(given, dict) else [given]

    @property
    def spaces(self) -> list[Space]:
        return [target.space for target in self.targets]

    @property
    def has_kernels(self) -> bool:
        return any(isinstance(target, Problem) for target in self.targets)

    def observers(self, expressions: list[str]) -> list[Observer]:
        """`Energy`, if objectives or bounds need it and the target runs in a worker."""
        needed, targets = names_in(expressions), self.targets
        for problem in (target for target in targets if isinstance(target, Problem)):
            # The problem's own metrics may use the readings, or stand in for them.
            needed |= names_in(text for text in problem.metrics.values() if isinstance(text, str))
            needed -= problem.metrics.keys()
        in_worker = (isinstance(t, Problem) or getattr(t, "isolate", False) for t in targets)
        return [Energy()] if needed & ENERGY_METRICS and all(in_worker) else []


def resolve_target(
    target: str,
    options: KernelOptions,
    sizes: Sequence[Mapping[str, Value]],
    device: str | None,
    parameters: list[str] | None = None,
) -> ResolvedTarget:
    if _is_kernel_name(target) and len(sizes) > 1:
        workload = options.workload(target, list(map(as_integers, sizes)), device)
        first = target_at(workload, workload.sizes[0])
        return ResolvedTarget(workload, default_journal(first, varying=workload.sizes[0]))
    if _is_kernel_name(target):
        options = replace(options, sizes=as_integers(sizes[0] if sizes else {}))
        return ResolvedTarget.built_in(options.problem(target, device))
    path = Path(target)
    if any(path.suffix in language.suffixes for language in LANGUAGES.values()):
        raise InputError(
            "a kernel of your own also needs a space and arguments; describe them in a T1 or "
            "Python problem file, and tune that"
        )
    if not path.exists():
        if path.suffix:
            raise InputError(f"there is no file {path}")
        raise InputError(f"{unknown('kernel', target, [*FAMILIES, ALL])}; nor is it a file")
    if options.precision or options.variant or options.space:
        raise InputError("--precision, --variant and --space are for built-in kernels")
    if path.suffix.lower() == ".py" and parameters is None:
        return _resolve_python_file(path, sizes)
    if is_t1(path) and parameters is None:
        if sizes:
            raise InputError(_SIZES_NEED_A_WORKLOAD)
        file = T1File(path)
        return ResolvedTarget(
            file.problem, _problem_file_journal(path), lambda: file.output, file.settings
        )
    if not sizes:
        return ResolvedTarget(load(path, parameters=parameters))
    loaded: list[Result] = load_all(path, parameters)
    if loaded[-1].size:
        recorded = Results({result.name: result for result in loaded}).by_size()
    else:
        recorded = loaded[-1].by_size(*sizes[0])
    return ResolvedTarget(_with_sizes(recorded, sizes))


def _resolve_python_file(path: Path, sizes: Sequence[Mapping[str, Value]]) -> ResolvedTarget:
    problems = problems_in(path)
    if sizes:
        if not isinstance(problems, Workload):
            raise InputError(_SIZES_NEED_A_WORKLOAD)
        problems = _with_sizes(problems, sizes)
    with users_code():
        targets = ResolvedTarget(problems).targets
    needs_device = all(isinstance(target, Problem) for target in targets)
    return ResolvedTarget(problems, _problem_file_journal(path) if needs_device else None)


def _with_sizes(workload: Workload, sizes: Sequence[Mapping[str, Value]]) -> Workload:
    """The workload at other sizes. A dimension that is left out keeps its only value."""
    # By their text, which may stand for a dtype or a tuple.
    values: dict[str, dict[str, Any]] = {name: {} for name in workload.sizes[0]}
    for own in workload.sizes:
        for name, stored in stored_size(own).items():
            values[name][str(stored)] = own[name]
    constant = {name: next(iter(each.values())) for name, each in values.items() if len(each) == 1}
    completed = []
    for size in sizes:
        for name in size.keys() - values.keys():
            raise InputError(unknown("size", name, values))
        if missing := [name for name in values if name not in {**constant, **size}]:
            raise InputError(f"each --size must give {', '.join(missing)} too")
        for name, value in size.items():
            is_new_text = isinstance(value, str) and value not in values[name]
            if is_new_text and all(map(_is_number, values[name].values())):
                raise InputError(
                    f"{name} is a number, not {value!r}; for several, repeat --size or give a "
                    "range, as in 64..4096"
                )
        whole = constant | {name: values[name].get(str(v), v) for name, v in size.items()}
        completed.append({name: whole[name] for name in values})
    return Workload(workload.make, completed)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool | Enum)


@contextmanager
def log_t1_warnings() -> Iterator[None]:
    """Log each distinct T1 warning once, without Python's file name and source line."""
    with warnings.catch_warnings(action="always", category=T1Warning):
        show_other, logged = warnings.showwarning, set()

        def show(message: Warning | str, *location: Any, **details: Any) -> None:
            if not isinstance(message, T1Warning):
                show_other(message, *location, **details)
            elif str(message) not in logged:
                logged.add(str(message))
                logger.warning("warning: %s", message)

        warnings.showwarning = show
        yield


def _problem_file_journal(problem_file: Path) -> Path:
    """The journal of a problem file, keyed by its full path since names often repeat."""
    name = f"{problem_file.stem[:100]}-{digest(str(problem_file.resolve()))}.jsonl"
    return platformdirs.user_state_path("tunefork") / "journals" / name
