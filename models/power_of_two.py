"""An assumption made before measuring: sizes that are powers of two tend to be faster."""

import numpy as np

from tunefork.tuner.expressions.formula import ParameterValue
from tunefork.tuner.search.protocols import Costs, Indices
from tunefork.tuner.space.space import Space
from tunefork.tuner.space.values import components


class PowerOfTwoPenalty:
    """Counts a configuration's values that are not powers of two.

    A parameter counts if its values are positive integers of which few are powers of two, so that
    a uniform draw would seldom try those. So does an item of a tuple, and None is ignored.
    """

    def __init__(self, space: Space) -> None:
        self._codes_of = space.codes_of
        each = {
            at: _penalties(v)
            for at, v in enumerate(space.parameters.values())
            if isinstance(v, tuple)
        }
        self._flags = {column: flags for column, flags in each.items() if flags.any()}

    def __call__(self, indices: Indices) -> Costs:
        codes = self._codes_of(indices)
        return sum((f[codes[:, at]] for at, f in self._flags.items()), np.zeros(len(indices)))


def _penalties(values: tuple[ParameterValue, ...]) -> Costs:
    if items := components(values)[1:]:
        return np.asarray(sum(_penalties(distinct)[codes] for distinct, codes in items))
    flags = [isinstance(value, int) and value.bit_count() > 1 for value in values]
    sizes = sum(isinstance(value, int) and value > 0 for value in values)
    few_are_powers = sizes == len(values) - (None in values) and sizes / 2 < sum(flags) < sizes
    return np.array(flags, dtype=np.float64) * few_are_powers
