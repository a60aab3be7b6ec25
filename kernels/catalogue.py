"""The built-in kernels by name, for the command line."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tunefork.kernels import matrix_product
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.problem import Problem
from tunefork.tuner.space import Space


@dataclass(frozen=True)
class Family:
    define: Callable[..., Problem]
    spaces: Mapping[str, Callable[[], Space]]

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.define) or "").partition("\n")[0]

    @property
    def sizes(self) -> dict[str, int]:
        settings = inspect.signature(self.define).parameters
        return {name: settings[name].default for name in "mnk" if name in settings}

    def space_sizes(self) -> dict[str, int]:
        return {name: len(build()) for name, build in self.spaces.items()}

    def problem(
        self, sizes: Mapping[str, int], precision: str | None, space: str | None
    ) -> Problem:
        for name in sizes:
            if name not in self.sizes:
                raise InputError(unknown("size", name, self.sizes))
        chosen = {"precision": precision, "space": space}
        return self.define(**sizes, **{name: value for name, value in chosen.items() if value})


FAMILIES = {"gemm": Family(matrix_product.gemm, matrix_product.SPACES)}
