"""Fitting a table's conditions and formulas exactly to what was seen at some sizes.

A fit only agrees with its samples. `probing.py` tests it at further sizes.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, combinations
from typing import Any

import numpy as np

from tunefork.dispatch.lookup import evaluate, holds, product
from tunefork.dispatch.table import (
    LARGEST,
    Condition,
    Factor,
    Formula,
    Launch,
    Number,
    Region,
    Size,
    Text,
)
from tunefork.dispatch.targets import ConcreteLaunch

_NUMBER = re.compile(r"(0|[1-9][0-9]{0,14})")
_MAX_NUMERATOR = 256
_MAX_PRODUCT = 4


class NoFit(Exception):
    """No formula of the known forms gives these values."""


def tightest(term: Sequence[str], sizes: Sequence[Size]) -> Condition:
    """The strictest condition on a product of dimensions that all of the sizes meet."""
    values = [product(term, size) for size in sizes]
    whole = all(isinstance(value, int) for value in values)
    multiple = math.gcd(*values) if whole else 0
    return Condition(term=list(term), multiple=multiple, least=min(values), most=max(values))


def product_conditions(
    names: Sequence[str], valid: Sequence[Size], invalid: Sequence[Size]
) -> list[Condition]:
    """Conditions on products of dimensions that exclude all `invalid` sizes; else an empty list."""
    parts: list[Condition] = []
    for tight in (tightest(term, valid) for term in _products(names)):
        if max(abs(tight["least"]), abs(tight["most"])) <= LARGEST:
            loose = Condition(term=tight["term"], multiple=0, least=-LARGEST, most=LARGEST)
            parts += (
                loose | {"multiple": tight["multiple"]},
                loose | {"least": tight["least"]},
                loose | {"most": tight["most"]},
            )
    chosen = []
    while invalid:
        regions = [Region(fixed={}, conditions=[part], launches=[]) for part in parts]
        left = [[size for size in invalid if holds(region, size)] for region in regions]
        if all(len(each) == len(invalid) for each in left):
            return []
        part, invalid = min(zip(parts, left, strict=True), key=lambda pair: len(pair[1]))
        chosen.append(part)
    return chosen


def _products(names: Sequence[str]) -> list[tuple[str, ...]]:
    """The terms of two or more different dimensions."""
    counts = {*range(2, _MAX_PRODUCT + 1), len(names)} - {0, 1}
    return [term for count in sorted(counts) for term in combinations(names, count)]


class Fitter:
    """Fits launches. Texts that differ only in their numbers share one of the `templates`."""

    def __init__(self) -> None:
        self.templates: dict[tuple[str, ...], int] = {}

    def launches(
        self, sizes: Sequence[Size], seen: Sequence[Sequence[ConcreteLaunch]], names: Sequence[str]
    ) -> list[Launch]:
        """`seen` has the launches at each size, and `names` the dimensions that they may follow."""

        def text(texts: Sequence[str]) -> Text:
            pieces, columns = _split(texts)
            template = self.templates.setdefault(pieces, len(self.templates))
            return Text(template=template, numbers=[_number(sizes, c, names) for c in columns])

        def numbers(rows: Sequence[Sequence[int]]) -> list[Number]:
            return [_number(sizes, column, names) for column in _columns(rows)]

        fitted = []
        for launch in _columns(seen):
            kernel, defines, options, source, groups, local, nbytes = _columns(launch)
            fitted.append(
                Launch(
                    kernel=text(kernel),
                    defines=text(defines),
                    options=text(options),
                    source=text(source),
                    groups=numbers(groups),
                    local_size=numbers(local),
                    local_bytes=_number(sizes, nbytes, names),
                )
            )
        return fitted


def _columns(rows: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
    if len(set(map(len, rows))) > 1:
        raise NoFit
    return list(zip(*rows, strict=True))


def _split(texts: Sequence[str]) -> tuple[tuple[str, ...], list[list[int]]]:
    """The pieces that all texts share, and each text's numbers between them."""
    if len(distinct := dict.fromkeys(texts)) == 1:
        return (texts[0],), []
    parts = {text: _NUMBER.split(text) for text in distinct}
    pieces, columns = [""], []
    for at, column in enumerate(_columns(list(parts.values()))):
        if len(set(column)) == 1:
            pieces[-1] += column[0]
        elif at % 2:
            pieces.append("")
            columns.append([int(parts[text][at]) for text in texts])
        else:
            raise NoFit
    return tuple(pieces), columns


def _number(sizes: Sequence[Size], values: Sequence[int], names: Sequence[str]) -> Number:
    """The simplest formula that gives each size's value."""
    if max(values) > LARGEST:
        raise NoFit
    if len(set(values)) == 1:
        return values[0]
    samples = list(zip(sizes, values, strict=True))
    for formula in chain(_rising_formulas(samples, names), _remainders(samples, names)):
        if all(evaluate(formula, size) == value for size, value in samples):
            return formula
    raise NoFit


def _rising_formulas(
    samples: Sequence[tuple[Size, int]], names: Sequence[str]
) -> Iterator[Formula]:
    """They may be limited, as in `min(ceil_div(n, 256), 1024)`."""
    least, most = (extreme(value for _, value in samples) for extreme in (min, max))
    for low, high in (None, None), (None, most), (least, None), (least, most):
        free = [(size, value) for size, value in samples if value not in (low, high)]
        for scale, factors, offset in _forms(free, names):
            yield Formula(scale=scale, factors=factors, offset=offset, least=low, most=high)


def _remainders(samples: Sequence[tuple[Size, int]], names: Sequence[str]) -> Iterator[Formula]:
    """`n % modulus`, `n % modulus != 0` and `n % modulus == 0`."""
    for name in names:
        points = [(int(size[name]), value) for size, value in samples]
        for multiples, scale, offset, most in (
            ([n - value for n, value in points], 1, 0, None),
            ([n for n, value in points if not value], 1, 0, 1),
            ([n for n, value in points if value], -1, 1, 1),
        ):
            # If 0 is the only multiple so far, further tests will find the others.
            if (modulus := math.gcd(*multiples) or LARGEST) > 1:
                factor = Factor(term=[name], times=1, plus=0, over=1, shift=0, modulus=modulus)
                yield Formula(scale=scale, factors=[factor], offset=offset, least=0, most=most)


def _forms(
    samples: Sequence[tuple[Size, int]], names: Sequence[str]
) -> Iterator[tuple[int, list[Factor], int]]:
    """Scales, factors and offsets that may fit: one factor, or else one for each dimension."""
    if not (step := math.gcd(*(value - samples[0][1] for _, value in samples))):
        return
    offset = samples[0][1] % step
    for term in *((name,) for name in names), *_products(names), *((name, name) for name in names):
        if factor := _staircase(term, [(size, value // step) for size, value in samples]):
            yield step, [factor], offset
    factors = []
    for name in names if len(names) > 1 else ():
        lines = defaultdict(list)
        for size, value in samples:
            lines[tuple(size[other] for other in names if other != name)].append((size, value))
        line = max(lines.values(), key=len)
        if len({value for _, value in line}) > 1:
            common = math.gcd(*(value for _, value in line))
            if not (factor := _staircase([name], [(s, value // common) for s, value in line])):
                return
            factors.append(factor)
    size, value = max(samples, key=lambda sample: sample[1])
    if unscaled := evaluate(
        Formula(scale=1, factors=factors, offset=0, least=None, most=None), size
    ):
        yield value // unscaled, factors, 0


def _staircase(term: Sequence[str], samples: Sequence[tuple[Size, int]]) -> Factor | None:
    """The factor that gives these values, with the roundest slope and rounding that are left."""
    points = sorted({(product(term, size), value) for size, value in samples})
    if points[0][0] < 0 or points[-1][0] > LARGEST or len(dict(points)) < len(points):
        return None
    run, rise = (np.subtract.outer(axis, axis) for axis in np.array(points, dtype=float).T)
    run, rise = run[run > 0], rise[run > 0]
    if not len(run) or rise.min() < 0:
        return None
    # Rounding changes the difference of two values by less than one.
    flattest, steepest = ((rise - 1) / run).max(), ((rise + 1) / run).min()
    for times in range(1, _MAX_NUMERATOR + 1) if flattest <= steepest else ():
        last = math.ceil(times / flattest) - 1 if flattest > 0 else points[-1][0]
        if not (over := _roundest(math.floor(times / steepest) + 1, last)):
            continue
        gaps = [over * value - times * x for x, value in points]
        low, high = max(gaps), min(gaps) + over - 1
        if low > high or times * points[-1][0] > LARGEST:
            continue
        rounded_up, rounded_down = high - (high + 1) % over, high - high % over
        plus = next(each for each in (rounded_up, rounded_down, (low + high) // 2) if each >= low)
        return Factor(term=list(term), times=times, plus=plus % over, over=over, shift=plus // over)
    return None


def _roundest(first: int, last: int) -> int | None:
    """The number in a range with the most trailing zero bits."""
    if first > last:
        return None
    bits = ((first - 1) ^ last).bit_length() - 1
    return last >> bits << bits
