"""How far apart a workload's sizes are, and the order in which they are visited."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tunefork.models.features import Matrix
from tunefork.tuner.expressions.formula import Value

_MISMATCH_DOUBLINGS = 3.0
"""The distance between unequal values that are not numbers, such as two dtypes."""


def doublings(sizes: Sequence[Mapping[str, Value]]) -> Matrix:
    """The base-2 logarithm of the ratio between any two sizes, as `[dimension, size, size]`."""
    return np.array([_distances([size[name] for size in sizes]) for name in sizes[0]])


def visiting_order(sizes: Sequence[Mapping[str, Value]]) -> list[int]:
    """From the smallest size, which is the quickest to measure, always on to the nearest."""
    distances = doublings(sizes).sum(axis=0)
    left = sorted(range(len(sizes)), key=lambda at: sum(map(_position, sizes[at].values())))
    order = [left.pop(0)]
    while left:
        order.append(left.pop(int(distances[order[-1], left].argmin())))
    return order


def _distances(values: Sequence[Value]) -> Matrix:
    positions = np.array(list(map(_position, values)))
    numbers = np.array(list(map(_is_number, values)))
    texts = np.array(list(map(str, values)))
    mismatches = _MISMATCH_DOUBLINGS * (texts[:, None] != texts)
    # Other values are at position 0, which keeps this a distance if a dimension has both kinds.
    return np.asarray(
        abs(positions[:, None] - positions) + mismatches * ~(numbers[:, None] & numbers)
    )


def _is_number(value: Value) -> bool:
    return not isinstance(value, str | bool) and 0 < value < math.inf


def _position(value: Value) -> float:
    return math.log2(float(value)) if _is_number(value) else 0.0
