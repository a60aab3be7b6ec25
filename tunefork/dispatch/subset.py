"""Choosing the few configurations that together serve the tuned sizes best."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tunefork.dispatch.rule import OCTAVE, WHOLE, WRONG, distance
from tunefork.dispatch.table import DeviceTable

Matrix = NDArray[np.float64]

_UNMEASURED_DISCOUNT = 0.5
"""A measured configuration is preferred, and the rule would prefer it too."""
_STARTS = 32


def best_subset(table: DeviceTable, in_space: NDArray[np.bool_], count: int) -> list[int]:
    """The indices of at most `count` entries with the highest weighted mean share of the best.

    Serving every size comes first. `in_space` has a row for each entry, and a column for each size.
    """
    weights = np.array(table["weights"]) / sum(table["weights"])
    values = np.where(np.isnan(shares := _shares(table, in_space)), -1.0, shares * weights)
    starts = {*np.argsort(-values.sum(axis=1), kind="stable")[:_STARTS], *values.argmax(axis=0)}
    subsets = [_improve(values, [int(start)], count) for start in sorted(starts)]
    return sorted(max(subsets, key=lambda subset: (_total(values, subset), -len(subset))))


def _shares(table: DeviceTable, in_space: NDArray[np.bool_]) -> Matrix:
    """Measured or estimated shares of each size's best; NaN where an entry cannot be used."""
    sizes = table["sizes"]
    losses = np.array([entry["losses"] for entry in table["entries"]], dtype=float)
    ok = losses >= 0
    measured = np.where(ok, 1 - losses / WHOLE, 0.0)
    nearness = 1 / (OCTAVE + np.array([[distance(a, b, a) for a in sizes] for b in sizes]))
    estimated = _UNMEASURED_DISCOUNT * (measured @ nearness) / (ok @ nearness)
    usable = np.isnan(losses) & in_space & ~(losses == WRONG).any(axis=1, keepdims=True)
    return np.where(ok, measured, np.where(usable, estimated, np.nan))


def _improve(values: Matrix, subset: list[int], count: int) -> list[int]:
    """Add the best entry, or failing that exchange one, for as long as the total rises."""
    while True:
        rests = [subset[:at] + subset[at + 1 :] for at in range(len(subset))]
        steps = [_with_best(values, rest) for rest in ([subset] if len(subset) < count else rests)]
        best = max(steps, key=lambda step: _total(values, step))
        if _total(values, best) <= _total(values, subset):
            return subset
        subset = best


def _with_best(values: Matrix, subset: Sequence[int]) -> list[int]:
    totals = np.maximum(values, values[subset].max(axis=0, initial=-1.0)).sum(axis=1)
    return [*subset, int(totals.argmax())]


def _total(values: Matrix, subset: Sequence[int]) -> float:
    return float(values[subset].max(axis=0).sum())
