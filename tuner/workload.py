"""`Workload`: one kernel at several problem sizes."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import numpy as np

from tunefork.tuner.errors import InputError, TuningError, as_float, describe_exception
from tunefork.tuner.expressions.formula import Value, describe_config


class Workload:
    """One kernel at several problem sizes, which `tune` searches together under one budget.

    Args:
        make: A function that is called as `make(**size)`, and returns a `Problem`, a recording or a
            `Function`. It may be called more than once for a size, and must return the same each
            time.
        sizes: A dict for each size, all with the same names. A value may be a number, a string, a
            dtype or a tuple.
        weights: The importance of each size, such as how often it is launched. By default, all
            sizes have the same weight.

    Examples:
        >>> from tunefork import Function, Space, Workload, tune
        >>> def make(n):
        ...     return Function(lambda tile: tile + n / tile, Space({"tile": [4, 8, 16, 32]}))
        >>> results = tune(Workload(make, [{"n": 16}, {"n": 1024}]), searcher="full")
        >>> [result.best.config for result in results.values()]
        [{'tile': 4}, {'tile': 32}]
    """

    def __init__(
        self,
        make: Callable[..., Any],
        sizes: Iterable[Mapping[str, Any]],
        weights: Iterable[float] | None = None,
    ) -> None:
        if not callable(make):
            raise InputError("Workload takes a function of a size and a list of sizes, in order")
        self.make = make
        self.sizes = _checked_sizes(sizes)
        self.weights = _checked_weights(weights, len(self.sizes))

    def __repr__(self) -> str:
        return f"<Workload of {len(self.sizes):,} sizes in {', '.join(self.sizes[0])}>"


def target_at(workload: Workload, size: Mapping[str, Any]) -> Any:
    """What `make` returns for a size. An error names the size."""
    where = describe_config(stored_size(size))
    try:
        return workload.make(**size)
    except TuningError as error:
        raise InputError(f"at {where}: {error}") from error
    except (Exception, SystemExit) as error:
        raise InputError(f"at {where}: make raised {describe_exception(error)}") from error


def stored_size(size: Mapping[str, Any]) -> dict[str, Value]:
    """A size as results and files hold it: a dtype, a tuple or None becomes text."""
    return {name: _stored_value(value) for name, value in size.items()}


def _stored_value(value: Any) -> Value:
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Value):
        return value
    if isinstance(value, type):
        with suppress(TypeError):
            if not (dtype := np.dtype(value)).hasobject:
                return dtype.name
        return value.__name__
    if isinstance(value, tuple | list):
        return "x".join(str(_stored_value(item)) for item in value)
    text = str(value)
    if isinstance(value, np.ndarray) or " at 0x" in text:
        raise InputError(
            f"{text:.60} cannot be part of a size; use a number, a string, a dtype or a tuple"
        )
    return text


def _checked_sizes(given: object) -> list[dict[str, Any]]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    sizes = list(given) if is_list else []  # type: ignore[call-overload]
    if not sizes or not all(
        isinstance(size, Mapping) and size and all(isinstance(name, str) for name in size)
        for size in sizes
    ):
        raise InputError(
            f"sizes is a list of dicts, such as [{{'n': 64}}, {{'n': 256}}], not {given!r:.60}"
        )
    for size in sizes:
        if size.keys() != sizes[0].keys():
            raise InputError(
                f"every size must have the same names, but one has {', '.join(sizes[0])} "
                f"and another has {', '.join(size)}"
            )
        for name, value in size.items():
            if isinstance(value, int) and math.isnan(as_float(value)):
                raise InputError(f"the size {name} is too large; it must fit a 64-bit float")
    ordered = [{name: size[name] for name in sizes[0]} for size in sizes]
    label, count = Counter(describe_config(stored_size(s)) for s in ordered).most_common(1)[0]
    if count > 1:
        raise InputError(f"the size {label} is listed {count} times; list it once, with a weight")
    return ordered


def _checked_weights(given: object, count: int) -> list[float]:
    if given is None:
        return [1.0] * count
    is_list = isinstance(given, Iterable) and not isinstance(given, Mapping)
    weights = list(given) if is_list else []  # type: ignore[call-overload]
    if len(weights) != count or not all(0 < as_float(weight) < math.inf for weight in weights):
        raise InputError(
            f"weights is a list of {count} numbers above 0, one for each size, not {given!r:.60}"
        )
    return list(map(float, weights))
