"""Translating between Triton's `Config` objects and the configurations of a `Space`."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import triton

from tunefork.dispatch.python_module import LAUNCH_OPTIONS, UNSET
from tunefork.triton.source import code_digest, value_text
from tunefork.tuner.callables import identify
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config, ParameterValue, Value
from tunefork.tuner.space.space import Space
from tunefork.tuner.space.values import parameter_value


class Configs:
    """A space, with a `triton.Config` for each of its indices."""

    def __init__(self, space: Space, listed: Sequence[Any] = ()) -> None:
        self.space = space
        self._made = dict(enumerate(listed))

    @classmethod
    def of_list(cls, configs: Sequence[Any]) -> "Configs":
        """Keeps the order, and the first of any configurations that are equal."""
        rows = [_row(config) for config in configs]
        alike: dict[object, list[Any]] = {}
        for row, config in zip(rows, configs, strict=True):
            alike.setdefault(frozenset(row.items()), []).append(config)
        for row, config in zip(rows, configs, strict=True):
            # Unequal values may have the same text, as two lambdas or partial functions do.
            if any(other != config for other in alike[frozenset(row.items())]):
                row["variant"] = identify(vars(config), arrays="ignored")[:8]
        names = dict.fromkeys(name for row in rows for name in row)
        distinct: dict[tuple[ParameterValue, ...], Any] = {}
        for row, config in zip(rows, configs, strict=True):
            distinct.setdefault(tuple(row.get(name, UNSET) for name in names), config)
        space = Space.from_configurations(dict(zip(names, row, strict=True)) for row in distinct)
        return cls(space, list(distinct.values()))

    def __getitem__(self, index: int) -> Any:
        if index not in self._made:
            self._made[index] = triton_config(self.space[index])
        return self._made[index]

    def find(self, config: Config) -> Any:
        """The `triton.Config` with these values, or None."""
        index = int(self.space.indices([config])[0])
        return self[index] if index >= 0 else None


def triton_config(config: Mapping[str, Any]) -> Any:
    options = {name: config[name] for name in LAUNCH_OPTIONS if name in config}
    return triton.Config({k: v for k, v in config.items() if k not in options}, **options)


def number_or_text(value: Any) -> Value:
    """A value as a number or as text, which a stored key can hold."""
    if isinstance(value, Integral):
        return value if isinstance(value, bool) else int(value)
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    if hasattr(value, "data_ptr"):
        return "tensor"
    return " ".join(value_text(value).split())


def _row(config: Any) -> dict[str, ParameterValue]:
    row = {name: _parameter_value(value) for name, value in config.all_kwargs().items()}
    return row | ({"pre_hook": code_digest(config.pre_hook)} if config.pre_hook else {})


def _parameter_value(value: Any) -> ParameterValue:
    """As a space can hold it. A dtype or a function becomes text."""
    if isinstance(value, tuple):
        with suppress(InputError):  # too long, or nested too deeply
            return parameter_value(tuple(map(_parameter_value, value)))
    return None if value is None else number_or_text(value)
