"""Comparing and carrying over configurations between spaces that may differ."""

from collections.abc import Sequence

import numpy as np

from tunefork.models.embedding import Embedding
from tunefork.tuner.expressions.formula import ParameterValue
from tunefork.tuner.search.protocols import Indices
from tunefork.tuner.space.space import Space

ABSENT = -1
"""The joint code of a parameter that a space does not have."""


class JointSpace:
    """Codes over all the spaces' parameters and values, so that one row means the same in each."""

    def __init__(self, spaces: Sequence[Space]) -> None:
        self._spaces = spaces
        positions: dict[str, dict[ParameterValue, int]] = {}
        for space in spaces:
            for name, values in space.parameters.items():
                known = positions.setdefault(name, {})
                for value in values:
                    known.setdefault(value, len(known))
        self.embedding = Embedding([tuple(values) for values in positions.values()])
        """Of joint codes. It takes an absent parameter to have its last value."""
        self._radices = list(map(len, positions.values()))
        self._columns = [list(map(list(positions).index, space.parameters)) for space in spaces]
        self._to_joint = [
            [
                np.array([positions[name][v] for v in values])
                for name, values in s.parameters.items()
            ]
            for s in spaces
        ]

    def codes(self, size: int, indices: Indices) -> Indices:
        """A row of joint codes for each of these configurations of a size's space."""
        own = self._spaces[size].codes_of(indices)
        joint = np.full((len(indices), len(self._radices)), ABSENT, dtype=np.intp)
        for at, column in enumerate(self._columns[size]):
            joint[:, column] = self._to_joint[size][at][own[:, at]]
        return joint

    def find(self, size: int, joint: Indices, like: int) -> Indices:
        """The index of each row in a size's space, or -1 if it is invalid there.

        Where a row lacks a parameter, or has a value that the space does not list, it takes the
        value of the configuration `like`.
        """
        space = self._spaces[size]
        own = np.tile(space.codes_of(like).astype(np.intp), (len(joint), 1))
        for at, column in enumerate(self._columns[size]):
            to_joint = self._to_joint[size][at]
            from_joint = np.full(self._radices[column] + 1, -1)  # the last is for ABSENT
            from_joint[to_joint] = np.arange(len(to_joint))
            codes = from_joint[joint[:, column]]
            own[:, at] = np.where(codes < 0, own[:, at], codes)
        return np.asarray(space.find(own))
