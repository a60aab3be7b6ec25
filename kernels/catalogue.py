"""The built-in kernels by name, for the command line."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tunefork.kernels import (
    convolution,
    inner_product,
    inversion,
    matrix_copy,
    matrix_product,
    matrix_product_direct,
    matrix_vector,
    outer_product,
    padded_transposition,
    padding,
    transposition,
    vector_update,
)
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.problem import Problem
from tunefork.tuner.space import Space


@dataclass(frozen=True)
class Family:
    define: Callable[..., Problem | list[Problem]]
    spaces: Mapping[str, Callable[[], Space]]
    """By the name of the variant or of the space, whichever `define` takes."""

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.define) or "").partition("\n")[0]

    @property
    def sizes(self) -> dict[str, int]:
        settings = inspect.signature(self.define).parameters
        return {name: settings[name].default for name in "mnk" if name in settings}

    def choices(self, setting: str) -> list[str]:
        """What `variant` or `space` may be; nothing if the family has no such setting."""
        return list(self.spaces) if setting in inspect.signature(self.define).parameters else []

    def space_sizes(self) -> dict[str, int]:
        return {name: len(build()) for name, build in self.spaces.items()}

    def problems(
        self,
        sizes: Mapping[str, int],
        precision: str | None = None,
        *,
        variant: str | None = None,
        space: str | None = None,
    ) -> list[Problem]:
        """One problem, or one for each variant if none is named."""
        for name in sizes:
            if name not in self.sizes:
                raise InputError(unknown("size", name, self.sizes))
        for setting, choice in ("variant", variant), ("space", space):
            if choice and not self.choices(setting):
                raise InputError(f"{self.define.__name__} has no choice of {setting}")
        chosen = {"precision": precision, "variant": variant, "space": space}
        made = self.define(**sizes, **{name: value for name, value in chosen.items() if value})
        return made if isinstance(made, list) else [made]


FAMILIES = {
    "axpy": Family(vector_update.axpy, {"default": vector_update.space}),
    "dot": Family(inner_product.dot, {"default": inner_product.space}),
    "gemv": Family(matrix_vector.gemv, matrix_vector.SPACES),
    "ger": Family(outer_product.ger, {"default": outer_product.space}),
    "copy": Family(matrix_copy.copy, {"default": matrix_copy.space}),
    "pad": Family(padding.pad, {"default": padding.space}),
    "transpose": Family(transposition.transpose, {"default": transposition.space}),
    "padtranspose": Family(
        padded_transposition.padtranspose, {"default": padded_transposition.space}
    ),
    "gemm": Family(matrix_product.gemm, matrix_product.SPACES),
    "gemm_direct": Family(matrix_product_direct.gemm_direct, matrix_product_direct.SPACES),
    "invert": Family(inversion.invert, {"default": inversion.space}),
    "conv2d": Family(convolution.conv2d, {"default": convolution.space}),
}
