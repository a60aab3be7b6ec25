"""Leaving out the entries that the rule can never choose, which keeps an exported table short."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tunefork.dispatch.rule import WRONG, assumed
from tunefork.dispatch.table import Entry


def undominated(
    entries: Sequence[Entry], wanted: NDArray[np.bool_], valid: NDArray[np.bool_]
) -> list[int]:
    """The entries that may be chosen at an untuned size.

    One is left out if an earlier one ranks at least as high whatever the neighbours are, and is
    `valid` wherever this one is `wanted`. Both have a row for each entry and a column for a size.
    """
    raw = np.array([entry["losses"] for entry in entries], dtype=float)
    losses = np.array([list(map(assumed, entry["losses"])) for entry in entries])
    # Lower is better in each column.
    order = np.hstack([losses, ~(raw >= 0), raw < 0])
    kept: list[int] = []
    for index in np.flatnonzero(~(raw == WRONG).any(axis=1)).tolist():
        ahead = (order[kept] <= order[index]).all(axis=1)
        if not (valid[kept][ahead] >= wanted[index]).all(axis=1).any():
            kept.append(index)
    return kept
