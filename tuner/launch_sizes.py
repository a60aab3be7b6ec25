"""How many work-items a launch has, and how they are grouped."""

import math
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from tunefork.tuner.errors import InputError
from tunefork.tuner.formula import Config, Dependent, Formula
from tunefork.tuner.problem import Launch, Sizes

MakeFormula = Callable[[Dependent, str], Formula]
"""From a definition and its role, with the parameters and defines that a launch may use."""


class LaunchSizes:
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
        if not self.local:
            return outer, None
        local = _extents(self.local, config)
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


def whole(value: object, formula: Formula, least: int = 1) -> int:
    if not isinstance(value, int | float | np.integer | np.floating) or not least <= value < 2**63:
        raise InputError(f"{formula.label} is {value!r}, but must be a number of at least {least}")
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


def _extents(formulas: Sequence[Formula], config: Mapping[str, Any]) -> tuple[int, ...]:
    """A size for each dimension. One callable may give them all."""
    return tuple(whole(size, f) for f in formulas for size in np.ravel(f(config)).tolist())
