"""How large a configuration's numbers are, compared with the others that their parameters list."""

import math

import numpy as np

from tunefork.models.features import Matrix
from tunefork.tuner.expressions.formula import ParameterValue
from tunefork.tuner.search.protocols import Costs
from tunefork.tuner.space.grid import Codes
from tunefork.tuner.space.space import Space
from tunefork.tuner.space.values import components

_MOST_DOUBLINGS = 10
"""A wider range, such as a tolerance's, is no size of a resource, and is scaled down to this."""


class Magnitudes:
    """Describes the parameters that have three or more numbers; two are often just a switch.

    Each item of a tuple counts like a parameter. None counts as the middle of the range.
    """

    def __init__(self, space: Space) -> None:
        tables = {
            column: table
            for column, values in enumerate(space.parameters.values())
            if isinstance(values, tuple) and (table := _describe(values)).any()
        }
        self._columns = list(tables)
        self._offsets = np.cumsum([0, *(table.shape[1] for table in tables.values())])[:-1]
        self._doublings, self._extremeness = np.hstack([np.empty((2, 0)), *tables.values()])

    def doublings(self, codes: Codes) -> Matrix:
        """For each parameter, the base 2 logarithm of its value over the middle of its range."""
        return np.asarray(self._doublings[codes[:, self._columns] + self._offsets])

    def extremeness(self, codes: Codes) -> Costs:
        """A sum over the parameters: 0 for the middle value, and 1 for the least or greatest."""
        return np.asarray(self._extremeness[codes[:, self._columns] + self._offsets].sum(axis=1))


def _describe(values: tuple[ParameterValue, ...]) -> Matrix:
    """A row of each value's doublings, and a row of its extremeness."""
    if items := components(values)[1:]:
        return np.asarray(sum(_describe(distinct)[:, codes] for distinct, codes in items))
    table = np.zeros((2, len(values)))
    given = {at: value for at, value in enumerate(values) if isinstance(value, int | float)}
    if len(given) >= 3:
        least = min(given.values())
        shifted = (value if least > 0 else value - least + 1 for value in given.values())
        logs = np.array(list(map(math.log2, shifted)))
        logs -= (logs.min() + logs.max()) / 2
        table[0, list(given)] = logs / max(1, np.ptp(logs) / _MOST_DOUBLINGS)
        table[1, list(given)] = np.linspace(-1, 1, len(logs))[logs.argsort().argsort()] ** 2
    return table
