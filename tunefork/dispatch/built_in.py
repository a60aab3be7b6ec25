"""Recognising the results of a built-in kernel, whose problem can be made for any size."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tunefork.dispatch.targets import SizedTarget
from tunefork.kernels.catalogue import VARIANTS, Variant
from tunefork.kernels.family import Family
from tunefork.kernels.operands import OperandGenerator
from tunefork.tuner.errors import InputError
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.results.result import Result
from tunefork.tuner.workload import Workload

Make = Callable[..., Problem]


def built_in_make(results: Sequence[Result]) -> Make | None:
    """A `make` that gives the very plans that were measured at each size, if there is one."""
    candidates = (make for variant in VARIANTS.values() for make in _makes(variant, results[0]))
    return next((make for make in candidates if all(_made(make, r) for r in results)), None)


def _makes(variant: Variant, result: Result) -> Iterator[Make]:
    family, details = variant.family, result.details
    if not (
        result.space.parameters.keys() <= variant.rules.values.keys()
        and result.size.keys() <= family.settings.keys() <= details.keys()
        and {"plans", "precision"} <= details.keys()
    ):
        return
    settings = {name: details[name] for name in family.settings}
    for choice in [{"space": name} for name in family.choices("space")] or [dict(variant.choice)]:
        yield partial(_problem, family, str(details["precision"]), **settings, **choice)


def _problem(family: Family, precision: str, /, **arguments: Any) -> Problem:
    return family.build(OperandGenerator(precision, shapes_only=True), arguments)[0]


def _made(make: Make, result: Result) -> bool:
    with suppress(InputError):
        target = SizedTarget(Workload(make, [result.size]), result.size, result.device)
        return bool(target.plans_match(result))
    return False
