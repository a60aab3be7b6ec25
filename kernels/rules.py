"""A built-in kernel's valid parameters and defaults, for checking a user's configuration."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.expressions.formula import Config, Formula, ParameterValue, describe_config
from tunefork.tuner.space.space import Space


@dataclass(frozen=True, eq=False)
class Rules:
    """All parameters of one kernel. Every configuration that satisfies the rules is correct."""

    values: Mapping[str, Sequence[int]]
    constraints: Sequence[str] = ()
    _: KW_ONLY
    default: Config
    """Fits 64 work-items a group, 16 KiB of local memory and the family's smallest size."""
    sized_defaults: Sequence[Config] = ()
    """Defaults for a known size; the first that fits it is used."""
    estimate: Callable[[Mapping[str, Any]], Sequence[Config]] = lambda size: ()
    """Works further defaults out from the size. They come before the others."""
    shape: Callable[[Mapping[str, Any]], object] | None = None
    """Classifies sizes, if a winner is slow at a distant size of another class."""
    baseline: Config = field(default_factory=dict)
    """The parameters that CLBlast lacks, at the values that come closest to its kernel."""
    optional: Sequence[Collection[str]] = ()
    """Subsets of `baseline` that may be omitted together. All of it may be omitted too."""
    tiles: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By size, the parameters whose product must divide it. For `values` beyond the spaces."""

    def space(self) -> Space:
        return Space(self.values, self.constraints)

    def complete(self, given: Mapping[str, ParameterValue]) -> Config:
        """Fill in the optional parameters, or raise an error that names the violated rule."""
        for name in given:
            if name not in self.values:
                raise InputError(unknown("parameter", name, self.values))
        missing = [name for name in self.values if name not in given]
        if set(missing) not in [set(), set(self.baseline), *map(set, self.optional)]:
            raise InputError(self._missing_message(missing))
        config: Config = {}
        for name, values in self.values.items():
            if (value := given[name] if name in given else self.baseline[name]) not in values:
                raise InputError(f"{name}={value!r} is not one of {list(values)}")
            config[name] = values[values.index(value)]
        for constraint in self.constraints:
            if not (formula := Formula(constraint, self.values, "the constraint"))(config):
                involved = describe_config({name: config[name] for name in formula.names})
                raise InputError(f"{involved} breaks {formula.label}")
        return config

    def _missing_message(self, missing: Sequence[str]) -> str:
        if needed := [name for name in missing if name not in self.baseline]:
            return f"the parameters lack {', '.join(needed)}"
        return (
            f"the parameters lack {', '.join(missing)}; give them all, or only CLBlast's, "
            f"which are without {', '.join(self.baseline)}"
        )
