"""One of CLBlast's kernels as a `Problem`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tunefork.clblast.library import SIGNATURES, argument_type, load_library
from tunefork.clblast.operands import Call, RoutineOperands
from tunefork.clblast.plan import CLBlastPlanner, Overrides, Role, RoutineCall, TunedKernel
from tunefork.clblast.table import KERNELS, MINIMAL_PARAMETERS, Kernel, kernel_name
from tunefork.kernels.sizes import whole_tiles
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.problem.arguments import Argument, is_buffer
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.results.formats.clblast import PREFIX
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.space.space import Space


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CLBlastProblem(Problem):
    """A problem with no source, whose launches are calls of one of CLBlast's routines."""

    tuned: TunedKernel

    _planner_type = CLBlastPlanner

    @property
    def _runtime(self) -> str:
        return "tunefork.clblast.runtime:CLBlastRuntime"


def problem(
    kernel: str,
    precision: Any = "float32",
    *,
    space: str | None = None,
    others: Mapping[str, Mapping[str, int]] | None = None,
    **sizes: int,
) -> Problem:
    """Return one of the installed CLBlast's kernels as a `Problem`.

    The kernel is tuned through the CLBlast routine that launches it, as in
    `tune(clblast.problem("Xgemm", m=2048, n=2048, k=2048), seconds=60)`.

    Args:
        kernel: One of the names that `tunefork kernels --clblast` lists.
        precision: The type of the elements, as a name such as `"float16"` or a NumPy dtype.
        space: For Xgemm, `"staged"` or `"registers"` restricts the search to one of its two forms.
        others: Parameters for CLBlast's other kernels to use during the run, by kernel. For
            example, give the winners of Xgemm and XgemmDirect when you tune GemmRoutine.
        **sizes: The problem size, such as `m=2048`. The defaults are those of CLBlast's own tuner.
    """
    return sized_problem(kernel, precision, sizes, space, others)


def sized_problem(
    kernel: str,
    precision: Any,
    sizes: Mapping[str, int],
    space: str | None,
    others: Mapping[str, Mapping[str, int]] | None = None,
    device: Device | None = None,
) -> Problem:
    """As `problem`, for sizes whose names a user typed. The arrays must fit `device`."""
    name = kernel_name(kernel)
    entry, make = KERNELS[name], RoutineOperands(PREFIX + name, precision, device)
    for size in sizes.keys() - entry.sizes.keys():
        raise InputError(unknown("size", size, entry.sizes))
    sizes, kind = {**entry.sizes, **sizes}, make.precision
    library = load_library().identity()
    timed = entry.workload(make, **sizes)
    single_launches = all(call.role is Role.KERNEL for call in timed.calls)
    minimal = MINIMAL_PARAMETERS.get(entry.routine, {}) if single_launches else {}
    overrides = minimal | _validated_overrides(others or {}) | entry.required_overrides
    parameters = list(entry.space.parameters)
    tuned = TunedKernel(library, entry.routine, kind.stored.name, name, parameters, overrides)
    checked = entry.cross_check(make).calls if entry.cross_check else []
    calls = [*timed.calls, *(replace(call, role=Role.CHECKED) for call in checked)]
    plain_sizes = {key: int(size) for key, size in sizes.items()}
    return CLBlastProblem(
        "",
        PREFIX + name,
        _search_space(name, space, sizes),
        launches=[_routine_call(entry, tuned, call, make) for call in calls],
        local_memory=f"{kind.stored.itemsize} * ({entry.local_elements})",
        flops=timed.multiply_adds * kind.multiply_add_flops or None,
        bytes=timed.elements_moved * kind.stored.itemsize or None,
        details={**plain_sizes, "precision": kind.stored.name},
        size=plain_sizes,
        tuned=tuned,
    )


def _search_space(name: str, part: str | None, sizes: Mapping[str, int]) -> Space:
    entry = KERNELS[name]
    space = entry.space.where(entry.search_constraint(**sizes))
    if part is not None:
        if part not in entry.parts:
            raise InputError(unknown(f"space of {name}", part, entry.parts))
        space = space.where(entry.parts[part])
    sides = {size: (sizes[size], tile) for size, tile in entry.tiles.items()}
    return whole_tiles(PREFIX + name, space, PREFIX + entry.fallback, **sides)


def _validated_overrides(others: Mapping[str, Mapping[str, int]]) -> Overrides:
    """CLBlast itself takes any values, and ignores a name that it does not know."""
    overrides = {}
    for kernel, parameters in others.items():
        KERNELS[name := kernel_name(kernel)].space.index(parameters)
        overrides[name] = {key: int(value) for key, value in parameters.items()}
    return overrides


def _routine_call(
    entry: Kernel, tuned: TunedKernel, call: Call, make: RoutineOperands
) -> RoutineCall:
    given = {"alpha": make.alpha, "beta": make.beta, **call.arguments}
    arguments: list[Argument] = []
    for name in SIGNATURES[entry.routine]:
        value = given.get(name, int(name.endswith("_inc")))
        dtype = argument_type(name, make.precision.stored)
        arguments.append(value if is_buffer(value) else dtype.type(value))
    # CLBlast works out the sizes itself. These let the device's limits narrow the space.
    sides = list(entry.work_group)
    return RoutineCall(
        entry.routine, arguments, sides, sides, tuned=tuned, role=call.role, when=call.when
    )
