"""The rule that ranks configurations for a size, from their losses at the tuned sizes.

A loss is the part of a size's best speed that a configuration gives up, out of `WHOLE`. All
arithmetic is exact, so that `header.h.jinja` can repeat it in C. An exported Python module holds
this code without its imports, which may therefore serve only annotations.
"""

from collections.abc import Mapping, Sequence
from typing import Any

WHOLE = 10_000
UNMEASURED = 3_000
"""The loss that is assumed at a size where a configuration was not measured."""
FAILED = -1
"""In place of a loss. It excludes the configuration wherever that size is a neighbour."""
WRONG = -2
"""In place of a loss. It excludes the configuration wherever it was not measured as ok."""

OCTAVE = 1 << 10
MISMATCH = OCTAVE << 10
"""The distance between unequal values that are not both numbers; longer than any other."""


def rank(
    wanted: Mapping[str, Any],
    sizes: Sequence[Mapping[str, Any]],
    losses: Sequence[Sequence[int | None]],
) -> list[int]:
    """The configurations that may serve `wanted`, best first, as indices into `losses`.

    `losses[c][s]` is configuration c's loss at `sizes[s]`, or None if it was not measured there.
    Each is scored by its losses at the neighbouring sizes, the nearer counting more. Those
    that were measured at no neighbour come last, and are scored on all sizes.
    """
    distances = [distance(wanted, size, wanted) for size in sizes]
    near = neighbours(wanted, sizes, distances)
    weights = list(map(weight, distances))
    scored = []
    for index, row in enumerate(losses):
        known = [loss for loss in (row[s] for s in near) if loss is not None]
        if min(known, default=0) < 0 or (WRONG in row and not (known and 0 in distances)):
            continue
        counted = near if known else range(len(sizes))
        scored.append((not known, sum(weights[s] * assumed(row[s]) for s in counted), index))
    return [index for _, _, index in sorted(scored)]


def weight(distance: int) -> int:
    """2**30 over the square root, which chose better for sizes left out than the plain inverse."""
    square = root = max(1, distance) << 20
    while root * root > square:
        root = (root + square // root) // 2
    return (1 << 40) // root


def assumed(loss: int | None) -> int:
    return UNMEASURED if loss is None else WHOLE if loss < 0 else loss


def neighbours(
    wanted: Mapping[str, Any], sizes: Sequence[Mapping[str, Any]], distances: Sequence[int]
) -> list[int]:
    """The sizes that have no nearer neighbour between them and `wanted`.

    In one dimension, these are the next size below and the next above.
    """
    near: list[int] = []
    for far in sorted(range(len(sizes)), key=distances.__getitem__):
        if not any(
            distances[s] < distances[far]
            and (not distances[s] or distance(sizes[s], sizes[far], wanted) < distances[far])
            for s in near
        ):
            near.append(far)
    return near


def distance(first: Mapping[str, Any], second: Mapping[str, Any], names: Mapping[str, Any]) -> int:
    """The doublings between two sizes, times `OCTAVE`, summed over the dimensions in `names`."""
    total = 0
    for name in names:
        one, other = first.get(name), second.get(name)
        if one != other:
            numbers = is_number(one) and is_number(other)
            total += 1 + abs(position(one) - position(other)) if numbers else MISMATCH
    return total


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e280


def position(value: Any) -> int:
    """The base-2 logarithm of a number over 2**-32, times `OCTAVE`, with the number's sign."""
    mantissa, bits = abs(float(value)) * 4294967296.0, 0
    while mantissa >= 2:
        mantissa, bits = mantissa / 2, bits + 1
    for _ in range(10):
        mantissa, bits = mantissa * mantissa, 2 * bits
        if mantissa >= 2:
            mantissa, bits = mantissa / 2, bits + 1
    return -bits if value < 0 else bits
