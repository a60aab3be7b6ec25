"""Works out the kernel's size and precision from the arguments of a `Launcher` call."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from tunefork.database.keys import (
    BuiltInKernel,
    CLBlastKernel,
    KernelKey,
    UserKernel,
    with_single_config,
)
from tunefork.database.resolve import key_of, resolve_keys
from tunefork.kernels.catalogue import NAMES, variants_named
from tunefork.launching.signature import Signature
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.problem.arguments import Texture, is_null
from tunefork.tuner.problem.planner import EmptyLaunchError, Planner
from tunefork.tuner.problem.problem import Problem, planner_for
from tunefork.tuner.runtimes.device import Device

_SCALARS = {"alpha": 1, "beta": 0}


@dataclass(frozen=True)
class SizedKernel:
    """A kernel at the size of one call. `problem` is None for a built-in kernel given by name."""

    keys: Sequence[KernelKey]
    signature: Signature
    problem: Problem | None = None

    def runnable(self, key: KernelKey, config: Config) -> tuple[Planner, Signature]:
        if isinstance(key, UserKernel):
            return key.planner, self.signature
        assert isinstance(key, BuiltInKernel)
        if self.problem:
            return planner_for(with_single_config(self.problem, config)), self.signature
        signature = _signature_of(key, self.signature.exact)
        return planner_for(with_single_config(key.shape_only_problem, config)), signature

    def problem_to_tune(self, key: KernelKey, device: Device) -> Problem:
        if self.problem:
            return self.problem
        assert isinstance(key, BuiltInKernel)
        assert key.size
        return key.variant.problem_to_tune(key.precision, key.size, device)


@dataclass(frozen=True)
class EmptyCall:
    """A call with a size of zero, which launches no kernel."""

    output: Array | None = None
    """An output that has elements all the same. Its sums have no terms, so it is scaled by β."""
    beta: Any = 0

    def enqueue(self, queue: cl.CommandQueue, waits: list[cl.Event]) -> cl.Event:
        done = cl.enqueue_marker(queue, waits)
        if self.output is None:
            return done
        self.output.add_event(done)
        output = self.output.with_queue(queue)
        if self.beta == 0:
            output.fill(0)
        else:
            output *= output.dtype.type(self.beta)
        self.output.add_event(done := cl.enqueue_marker(queue, output.events))
        return done


class BuiltInCalls:
    """Calls of a built-in kernel: arrays by position; scalars and further sizes by keyword."""

    def __init__(self, name: str) -> None:
        if not (variants := variants_named(name)):
            raise InputError(f"{unknown('kernel', name, NAMES)}. For your own, give its Problem")
        self._name, self._family = name, variants[0].family
        self._scalars = {scalar: _SCALARS[scalar] for scalar in self._family.scalars}

    def read(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[Hashable, Sequence[Any]]:
        """A cache key for this call's size, and the values for its signature."""
        layouts = tuple((a.shape, a.dtype) if isinstance(a, Array) else None for a in arguments)
        settings = {name: value for name, value in keywords.items() if name not in self._scalars}
        scalars = [keywords.get(name, default) for name, default in self._scalars.items()]
        return (layouts, _cache_key(settings)), [*arguments, *scalars]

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
        inferred = self._infer_settings(arguments) | dict(keywords)
        if missing := [name for name in [*family.sizes, "precision"] if name not in inferred]:
            raise InputError(
                f"{self._name} ({family.summary}) cannot infer {', '.join(missing)} from its "
                "arguments; give pyopencl arrays of the matrices' shapes, or give them by keyword"
            )
        size = {name: inferred[name] for name in family.settings if name in inferred}
        zeros = {name for name in family.sizes if size[name] == 0}
        if zeros and (empty := self._empty_call(zeros, arguments[-1], keywords)):
            return empty
        keys = resolve_keys(self._name, inferred["precision"], size)
        exact = keywords.keys().isdisjoint(family.sizes)
        return SizedKernel(keys, _signature_of(keys[0], exact))

    def _empty_call(
        self, zeros: set[str], output: Any, keywords: Mapping[str, Any]
    ) -> EmptyCall | None:
        """None if the output does not fit the sizes, or is a buffer that would need scaling."""
        axes = self._family.arrays[-1]
        if isinstance(output, Array) and not output.size:
            return EmptyCall()
        if not zeros.isdisjoint(axes):
            return None if zeros.isdisjoint(keywords) else EmptyCall()
        if isinstance(output, Array) and keywords.keys().isdisjoint(axes):
            return EmptyCall(output, keywords.get("beta", 0))
        return None

    def _infer_settings(self, arguments: Sequence[Any]) -> dict[str, Any]:
        inferred: dict[str, Any] = {}
        for axes, array in zip(self._family.arrays, arguments, strict=True):
            if not isinstance(array, Array):
                continue
            inferred.setdefault("precision", array.dtype)
            if isinstance(axes, str):
                inferred[axes] = array.shape
            elif len(axes) == 1:
                inferred.setdefault(axes[0], array.size)
            elif len(axes) == array.ndim:
                inferred = dict(zip(axes, array.shape, strict=True)) | inferred
        return inferred


class UserCalls:
    """Calls of a user's kernel: its arguments by position; keywords for the problem's factory."""

    def __init__(self, kernel: Problem | Callable[..., Problem]) -> None:
        if not (isinstance(kernel, Problem) or callable(kernel)):
            raise InputError(
                f"a kernel is a name, a Problem or a function that makes one, not {kernel!r:.60}"
            )
        self._kernel = kernel

    def read(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[Hashable, Sequence[Any]]:
        return _cache_key(keywords), arguments

    def resolve(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> SizedKernel | EmptyCall:
        if not isinstance(self._kernel, Problem):
            # If only some arrays are empty, there may be work to do on the others.
            sizes = [a.size for a in arguments if isinstance(a, Array)]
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
        if problem.language != "opencl" or isinstance(key, CLBlastKernel):
            raise InputError(
                f"a Launcher compiles OpenCL source, which {problem.name} is not; "
                "retrieve_parameters gives its parameters"
            )
        planner = key.planner if isinstance(key, UserKernel) else planner
        return SizedKernel([key], Signature.of(problem.name, planner), problem)


def _has_empty_array(problem: Problem) -> bool:
    return any(a is not None and is_null(a) for a in planner_for(problem).arguments)


def _signature_of(key: KernelKey, exact: bool) -> Signature:
    assert isinstance(key, BuiltInKernel)
    return Signature.of_built_in(key.shape_only_problem, key.variant.family.scalars, exact)


def _cache_key(keywords: Mapping[str, Any]) -> Hashable:
    try:
        return frozenset(keywords.items())
    except TypeError:
        raise InputError(
            f"keywords identify the size, so they must be hashable: {keywords!r:.80}"
        ) from None
