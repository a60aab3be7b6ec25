"""Comparing and carrying over configurations between spaces that may differ."""

from collections.abc import Sequence

import numpy as np

from tunefork.models.embedding import Embedding
from tunefork.tuner.search.protocols import Indices
from tunefork.tuner.space.grid import Values, positions_of
from tunefork.tuner.space.space import Space

ABSENT = -1
"""The joint code of a parameter that a space does not have."""


class JointSpace:
    """Codes over all the spaces' parameters and values, so that one row means the same in each."""

    def __init__(self, spaces: Sequence[Space]) -> None:
        self._spaces = spaces
        names = list(dict.fromkeys(name for space in spaces for name in space.parameters))
        joint = {n: _union([s.parameters[n] for s in spaces if n in s.parameters]) for n in names}
        self.embedding = Embedding(joint.values())
        """Of joint codes. It takes an absent parameter to have its last value."""
        self._radices = list(map(len, joint.values()))
        self._columns = [list(map(names.index, space.parameters)) for space in spaces]
        self._to_joint = [
            [_translation(values, joint[name]) for name, values in space.parameters.items()]
            for space in spaces
        ]

    def codes(self, size: int, indices: Indices) -> Indices:
        """A row of joint codes for each of these configurations of a size's space."""
        own = self._spaces[size].codes_of(indices)
        joint = np.full((len(indices), len(self._radices)), ABSENT, dtype=np.intp)
        for at, column in enumerate(self._columns[size]):
            to_joint = self._to_joint[size][at]
            joint[:, column] = own[:, at] if to_joint is None else to_joint[own[:, at]]
        return joint

    def find(self, size: int, joint: Indices, like: int) -> Indices:
        """The index of each row in a size's space, or -1 if it is invalid there.

        Where a row lacks a parameter, or has a value that the space does not list, it takes the
        value of the configuration `like`.
        """
        space = self._spaces[size]
        own = np.tile(space.codes_of(like).astype(np.intp), (len(joint), 1))
        for at, column in enumerate(self._columns[size]):
            codes = joint[:, column]
            if (to_joint := self._to_joint[size][at]) is not None:
                from_joint = np.full(self._radices[column] + 1, -1)  # the last is for ABSENT
                from_joint[to_joint] = np.arange(len(to_joint))
                codes = from_joint[codes]
            own[:, at] = np.where(codes < 0, own[:, at], codes)
        return np.asarray(space.find(own))


def _union(each: Sequence[Values]) -> Values:
    """A permutation that all share is kept, since it may have too many values to list."""
    if all(values == each[0] for values in each):
        return each[0]
    return tuple(dict.fromkeys(value for values in each for value in values))


def _translation(values: Values, joint: Values) -> Indices | None:
    """The joint code of each value, or None if the codes are the same."""
    if values == joint:
        return None
    positions = positions_of(joint)
    return np.array([positions.get(value, ABSENT) for value in values])
