"""Works out the kernel's size and precision from the arguments of a `Launcher` call."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunefork.database.keys import (
    BuiltInKernel,
    CLBlastKernel,
    KernelKey,
    UserKernel,
    with_single_config,
)
from tunefork.database.resolve import key_of, resolve_keys
from tunefork.kernels.catalogue import NAMES, in_language, variant_of, variants_named
from tunefork.launching.compiled import CompiledKernel
from tunefork.launching.empty_call import EmptyCall
from tunefork.launching.queue import Layout, Queue
from tunefork.launching.signature import (
    Signature,
    built_in_placeholders,
    not_an_array,
    placeholders_of,
)
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.problem.arguments import Texture, is_null
from tunefork.tuner.problem.planner import EmptyLaunchError
from tunefork.tuner.problem.problem import Problem, planner_for
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.registry import language_named

_SCALARS = {"alpha": 1, "beta": 0}
_STARTED_WITH = {"opencl": "a pyopencl.CommandQueue", "cuda": "a CUDA stream, or none"}


@dataclass(frozen=True)
class SizedKernel:
    """A kernel at the size of one call. `problem` is None for a built-in kernel given by name."""

    keys: Sequence[KernelKey]
    signature: Signature
    problem: Problem | None = None

    def compile(self, key: KernelKey, config: Config, queue: Queue) -> CompiledKernel:
        if isinstance(key, UserKernel):
            planner = key.planner
        else:
            assert isinstance(key, BuiltInKernel)
            problem = with_single_config(self.problem or key.shape_only_problem, config)
            planner = planner_for(in_language(problem, queue.language))
        placeholders = (placeholders_of if self.problem else built_in_placeholders)(planner)
        return CompiledKernel(planner, config, placeholders, self.signature, queue)

    def problem_to_tune(self, key: KernelKey, device: Device) -> Problem:
        if self.problem:
            return self.problem
        assert isinstance(key, BuiltInKernel)
        assert key.size
        return key.variant.problem_to_tune(key.precision, key.size, device)


class BuiltInCalls:
    """Calls of a built-in kernel: arrays by position; scalars and further sizes by keyword."""

    def __init__(self, name: str, queue: Queue) -> None:
        if not (variants := variants_named(name)):
            raise InputError(f"{unknown('kernel', name, NAMES)}. For your own, give its Problem")
        self._name, self._family, self._queue = name, variants[0].family, queue
        self._scalars = {scalar: _SCALARS[scalar] for scalar in self._family.scalars}
        self._default_scalars = tuple(self._scalars.values())

    def read(
        self, arguments: tuple[Any, ...], keywords: Mapping[str, Any], layouts: Hashable
    ) -> tuple[Hashable, Sequence[Any]]:
        """A cache key for this call's size, and the values for its signature."""
        if not keywords:
            return layouts, arguments + self._default_scalars
        settings = dict(keywords)
        values = *arguments, *map(settings.pop, self._scalars, self._default_scalars)
        return (layouts, _cache_key(settings)) if settings else layouts, values

    def resolve(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> SizedKernel | EmptyCall:
        family = self._family
        for name in keywords:
            if name not in (known := [*self._scalars, *family.settings, "precision"]):
                raise InputError(f"{self._name}: {unknown('keyword', name, known)}")
        if len(arguments) != len(family.arrays):
            by_keyword = f", and {' and '.join(self._scalars)} by keyword" * bool(self._scalars)
            raise InputError(
                f"{self._name} takes {len(family.arrays)} arrays{by_keyword}; "
                f"it was given {len(arguments)} arguments"
            )
        layouts = [self._layout(number, value) for number, value in enumerate(arguments)]
        inferred = self._infer_settings(layouts, keywords)
        if missing := [name for name in [*family.sizes, "precision"] if name not in inferred]:
            raise InputError(
                f"{self._name} ({family.summary}) cannot infer {', '.join(missing)} from its "
                "arguments; give arrays of the matrices' shapes, or give them by keyword"
            )
        size = {name: inferred[name] for name in family.settings if name in inferred}
        zeros = {name for name in family.sizes if size[name] == 0}
        if zeros and (empty := self._empty_call(zeros, arguments[-1], layouts[-1], keywords)):
            return empty
        keys = resolve_keys(self._name, inferred["precision"], size)
        assert isinstance(keys[0], BuiltInKernel)
        placeholders = built_in_placeholders(planner_for(keys[0].shape_only_problem))
        exact = keywords.keys().isdisjoint(family.sizes)
        return SizedKernel(keys, Signature(keys[0].name, placeholders, self._queue, family, exact))

    def _layout(self, number: int, value: Any) -> Layout:
        layout = self._queue.layout(value)
        if layout and not layout.unusable:
            return layout
        fault = layout.unusable if layout else not_an_array(value, self._queue)
        raise InputError(f"array {number + 1} of {self._name} {fault}")

    def _empty_call(
        self, zeros: set[str], output: Any, layout: Layout, keywords: Mapping[str, Any]
    ) -> EmptyCall | None:
        """None if the output does not fit the sizes, or is a buffer that would need scaling."""
        axes = self._family.arrays[-1]
        if not layout.nbytes:
            return EmptyCall()
        if not zeros.isdisjoint(axes):
            return None if zeros.isdisjoint(keywords) else EmptyCall()
        if layout.shape is not None and keywords.keys().isdisjoint(axes):
            return EmptyCall(output, keywords.get("beta", 0))
        return None

    def _infer_settings(
        self, layouts: Sequence[Layout], keywords: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The keywords, and what the arrays' shapes and dtype add to them."""
        inferred: dict[str, Any] = {}
        given, transposes = dict(keywords), dict(enumerate(self._family.transposes))
        for number, (axes, layout) in enumerate(zip(self._family.arrays, layouts, strict=True)):
            if (shape := layout.shape) is None:
                continue
            if (flag := transposes.get(number)) and given.get(flag, False) in (False, True):
                shape = shape[::-1] if given.get(flag) else shape
                # A column-major matrix, such as `a.T`, is the transpose of a row-major one.
                if layout.column_major and not layout.row_major:
                    given[flag] = not given.get(flag)
            inferred.setdefault("precision", layout.dtype)
            if isinstance(axes, str):
                inferred[axes] = shape
            elif len(axes) == 1:
                inferred.setdefault(axes[0], math.prod(shape))
            elif len(axes) == len(shape):
                inferred = dict(zip(axes, shape, strict=True)) | inferred
        return inferred | given


class UserCalls:
    """Calls of a user's kernel: its arguments by position; keywords for the problem's factory."""

    def __init__(self, kernel: Problem | Callable[..., Problem], queue: Queue) -> None:
        if not (isinstance(kernel, Problem) or callable(kernel)):
            raise InputError(
                f"a kernel is a name, a Problem or a function that makes one, not {kernel!r:.60}"
            )
        self._kernel, self._queue = kernel, queue

    def read(
        self, arguments: tuple[Any, ...], keywords: Mapping[str, Any], layouts: Hashable
    ) -> tuple[Hashable, Sequence[Any]]:
        return _cache_key(keywords), arguments

    def resolve(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> SizedKernel | EmptyCall:
        if not isinstance(self._kernel, Problem):
            # If only some arrays are empty, there may be work to do on the others.
            layouts = filter(None, map(self._queue.layout, arguments))
            sizes = [layout.nbytes for layout in layouts if layout.shape is not None]
            all_zero = any(given and not any(given) for given in (sizes, keywords.values()))
            try:
                problem = self._kernel(**keywords)
            except EmptyLaunchError:
                if all_zero:
                    return EmptyCall()
                raise
            if all_zero and isinstance(problem, Problem) and _has_empty_array(problem):
                return EmptyCall()
        elif keywords:
            raise InputError(
                f"a Problem has one size, so its launch takes no {', '.join(keywords)}; for "
                "several, give the Launcher a function that makes the Problem"
            )
        else:
            problem = self._kernel
        if not isinstance(problem, Problem):
            raise InputError(f"the function must return a Problem, not {problem!r:.60}")
        if variant_of(problem):
            problem = in_language(problem._planned, self._queue.language)
        planner = planner_for(problem)
        if planner.names_used_by_functions:
            raise InputError(
                f"the arguments of {problem.name} follow the configuration, so a Launcher cannot "
                "know which arrays to take; retrieve_parameters gives its parameters"
            )
        if any(isinstance(buffer, Texture) for buffer in planner.buffers):
            raise InputError(
                f"a Launcher passes no images, which {problem.name} takes; retrieve_parameters "
                "gives its parameters"
            )
        key = key_of(problem)
        if problem.language not in _STARTED_WITH or isinstance(key, CLBlastKernel):
            raise InputError(
                f"a Launcher compiles CUDA or OpenCL source, which {problem.name} is not; "
                "retrieve_parameters gives its parameters"
            )
        if problem.language != self._queue.language:
            raise InputError(
                f"{problem.name} is in {language_named(problem.language).title}, so its Launcher "
                f"takes {_STARTED_WITH[problem.language]}"
            )
        planner = key.planner if isinstance(key, UserKernel) else planner
        signature = Signature(problem.name, placeholders_of(planner), self._queue)
        return SizedKernel([key], signature, problem)


def _has_empty_array(problem: Problem) -> bool:
    return any(a is not None and is_null(a) for a in planner_for(problem).arguments)


def _cache_key(keywords: Mapping[str, Any]) -> Hashable:
    try:
        return frozenset(keywords.items())
    except TypeError:
        raise InputError(
            f"keywords identify the size, so they must be hashable: {keywords!r:.80}"
        ) from None
