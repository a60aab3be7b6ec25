"""Overrides: parameters that the user sets, which take precedence over stored winners."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from tunefork.database import process_overrides, storage
from tunefork.database.entry import Entry
from tunefork.database.keys import BuiltInKernel, KernelKey, with_single_config
from tunefork.database.resolve import key_of, resolve_device, resolve_keys
from tunefork.kernels.catalogue import variant_of, variants_named
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.expressions.formula import Config, ParameterValue
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.space.values import parameter_value


def override_parameters(
    kernel: str | Problem,
    precision: Any,
    parameters: Mapping[str, Any] | None,
    device: object = None,
    *,
    store: bool = False,
) -> None:
    """Make look-ups return your own parameters for a kernel, at every size where they are valid.

    Args:
        kernel: The kernel, as for `retrieve_parameters`.
        precision: The precision, as for `retrieve_parameters`.
        parameters: A complete set of parameters, a winner's configuration, or exactly the
            parameters that CLBlast has for a built-in kernel. None removes the override.
        device: The device, as for `retrieve_parameters`.
        store: Whether to write the override to the database, so that other processes use it too.

    Raises:
        TuningError: If a name is missing or unknown, or the parameters break a constraint or exceed
            the device's limits. Nothing is changed then.
    """
    keys = resolve_keys(kernel, precision, device=device)
    chosen, entries, now = resolve_device(device, keys), [], datetime.now(UTC)
    if parameters is not None:
        configs = _validated(keys, parameters, chosen)
        keys = list(configs)
        entries = [key.entry(c, chosen, stored_at=now) for key, c in configs.items()]

    def is_replaced(entry: Entry) -> bool:
        same_device = (entry.device, entry.platform) == (chosen.name, chosen.platform)
        return entry.is_override and same_device and any(key.matches(entry) for key in keys)

    if store and entries:
        storage.add(entries, keys[0].packed_space())
    elif store:
        storage.remove(filter(is_replaced, storage.entries()))
    process_overrides.update(drop=is_replaced, add=[] if store else entries)


def as_runnable(
    problem: Problem, parameters: Mapping[str, Any], device: Device
) -> tuple[Problem, Mapping[str, Any]]:
    """A problem and a configuration in its space that run the parameters from a look-up.

    A built-in kernel's complete parameters need not be in any one of its spaces.
    """
    if parameters in problem.space or not variant_of(problem):
        return problem, parameters
    (config,) = _validated([key_of(problem)], parameters, device).values()
    return with_single_config(problem, config), config


def _validated(
    keys: Sequence[KernelKey], parameters: Mapping[str, Any], device: Device
) -> dict[KernelKey, Config]:
    if not isinstance(parameters, Mapping):
        raise InputError(f"parameters are a dict of names and values, not {parameters!r:.60}")
    given = {name: _python_value(name, value) for name, value in parameters.items()}
    configs = {}
    for key, subset in _split_by_variant(keys, given).items():
        configs[key] = key.complete(subset)
        key.require_fit(configs[key], device)
    return configs


def _python_value(name: str, value: object) -> ParameterValue:
    try:
        return parameter_value(value)
    except InputError as error:
        raise InputError(f"parameter {name}: {error}") from None


def _split_by_variant(keys: Sequence[KernelKey], given: Config) -> dict[KernelKey, Config]:
    """Each key's parameters. For gemv, those of one variant or of all three may be given."""
    if not (built_in := [key for key in keys if isinstance(key, BuiltInKernel)]):
        return dict.fromkeys(keys, given)
    family = variants_named(built_in[0].variant.family.name)
    known = [name for variant in family for name in variant.rules.values]
    for name in given:
        if name not in known:
            raise InputError(unknown("parameter", name, known))
    if len(named := [v for v in family if v.rules.values.keys() & given.keys()]) > 1:
        missing = [name for name in known if name not in given]
        if missing and missing != [name for v in family for name in v.rules.baseline]:
            raise InputError(f"the parameters lack {', '.join(missing)}")
    return {
        key: {name: given[name] for name in key.variant.rules.values if name in given}
        for key in [s for s in built_in if s.variant in named] or built_in
    }
