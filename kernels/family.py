"""`Family`: the description of a built-in kernel that the command line and the database use."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunefork.kernels.operands import OperandGenerator
from tunefork.kernels.rules import Rules
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.space.space import Space

Axes = tuple[str, ...] | str
"""The setting that each axis of an array gives, or one setting that is the array's whole shape."""


@dataclass(frozen=True)
class Family:
    """A built-in kernel in all of its sizes, precisions, spaces and variants."""

    factory: Callable[..., Problem | list[Problem]]
    """The public function. Its signature gives the family's settings and their defaults."""
    define: Callable[..., Problem | list[Problem]]
    """What `factory` calls: it takes an `OperandGenerator` in place of the precision."""
    rules: Rules | Mapping[str, Rules]
    """By variant, if there are several."""
    arrays: Sequence[Axes]
    """For each array argument, how a `Launcher` reads the settings from its shape."""
    named_spaces: Mapping[str, Callable[[], Space]] | None = None
    """By the name of the variant or of the space, if `factory` takes one."""
    transposes: Sequence[str] = ()
    """For each of the first arrays, the setting that swaps its axes."""
    skips_output_at_zero_beta: bool = False
    """Otherwise a `Launcher` clears the output first, since it may hold NaN."""

    @property
    def name(self) -> str:
        return self.factory.__name__

    @property
    def summary(self) -> str:
        """The formula in the first line of the factory's docstring, which follows any colon."""
        first_line = (inspect.getdoc(self.factory) or "").partition("\n")[0]
        return first_line.rpartition(": ")[2].removesuffix(".")

    @property
    def spaces(self) -> Mapping[str, Callable[[], Space]]:
        if self.named_spaces:
            return self.named_spaces
        assert isinstance(self.rules, Rules)
        return {"default": self.rules.space}

    @property
    def sizes(self) -> dict[str, int]:
        return self._defaults_of("m", "n", "k")

    @property
    def dimensions(self) -> dict[str, int]:
        """What a problem's `size` holds: the sizes and the transposes, with their defaults."""
        return self._defaults_of(*self.sizes, *self.transposes)

    @property
    def settings(self) -> dict[str, int]:
        """The sizes and the other arguments that set the arrays' shapes, with their defaults."""
        return self._defaults_of(
            "m", "n", "k", "multiple", "block", "filter_size", *self.transposes
        )

    @property
    def scalars(self) -> list[str]:
        return list(self._defaults_of("alpha", "beta"))

    def choices(self, setting: str) -> list[str]:
        """The values of `variant` or `space`; empty if the family has no such setting."""
        return list(self.spaces) if setting in self._defaults else []

    def space_sizes(self) -> dict[str, int]:
        return {name: len(build()) for name, build in self.spaces.items()}

    def problems(
        self,
        sizes: Mapping[str, int],
        precision: str | None = None,
        *,
        variant: str | None = None,
        space: str | None = None,
        device: Device | None = None,
    ) -> list[Problem]:
        """The problems for a user's options: one, or one for each variant if none is named.

        The arrays must fit `device`, or with none, any one of this machine's devices.
        """
        for name in sizes:
            if name not in self.dimensions:
                raise InputError(unknown("size", name, self.dimensions))
        options = {"variant": variant, "space": space}
        chosen = {setting: choice for setting, choice in options.items() if choice}
        for setting in chosen:
            if not self.choices(setting):
                raise InputError(f"{self.name} has no choice of {setting}")
        make = OperandGenerator(precision or self._defaults["precision"], device)
        return self.build(make, {**sizes, **chosen})

    def build(self, make: OperandGenerator, arguments: Mapping[str, Any]) -> list[Problem]:
        """Call `define`, with the factory's defaults for the arguments that are not given."""
        defaults = {name: value for name, value in self._defaults.items() if name != "precision"}
        built = self.define(make, **{**defaults, **arguments})
        return built if isinstance(built, list) else [built]

    @property
    def _defaults(self) -> dict[str, Any]:
        return {name: p.default for name, p in inspect.signature(self.factory).parameters.items()}

    def _defaults_of(self, *names: str) -> dict[str, int]:
        defaults = self._defaults
        return {name: defaults[name] for name in names if name in defaults}


def sources(family: str) -> list[Path]:
    """The OpenCL files of a family."""
    folder = Path(__file__).parent
    return [folder / "numbers.cl", folder / f"{family}.cl"]
