"""Maps configurations to the points between which a Gaussian process measures distance."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunefork.models.features import Matrix, encode_orders, encode_values
from tunefork.tuner.expressions.formula import ParameterValue
from tunefork.tuner.space.grid import Codes, Values
from tunefork.tuner.space.permutation import Permutation

Points = NDArray[np.float32]

_MAX_ONE_HOT = 32
_ONE_HOT_SCALE = 0.2


class Embedding:
    """The regression features, plus a scaled one-hot encoding of each parameter.

    The one-hot part separates adjacent values, because a number may select an algorithm, or
    perform very differently from the values next to it.
    """

    def __init__(self, parameters: Iterable[Values]) -> None:
        varied = [(column, values) for column, values in enumerate(parameters) if len(values) > 1]
        self._encoders = {column: _encoder(values) for column, values in varied}
        widths = [encode(np.zeros(1, np.intp)).shape[1] for encode in self._encoders.values()]
        self.parameter_of = np.repeat(np.arange(len(widths)), widths)
        """For each coordinate, its parameter's position among the non-constant parameters."""

    def __call__(self, codes: Codes) -> Points:
        blocks = [encode(codes[:, column]) for column, encode in self._encoders.items()]
        return np.hstack([np.empty((len(codes), 0), dtype=np.float32), *blocks], dtype=np.float32)


def _encoder(values: Values) -> Callable[[Codes], NDArray[Any]]:
    if isinstance(values, Permutation):
        return partial(encode_orders, values)
    return partial(np.take, _coordinates(values).astype(np.float32), axis=0)


def _coordinates(values: tuple[ParameterValue, ...]) -> Matrix:
    features = encode_values(values)
    if not 2 < len(values) <= _MAX_ONE_HOT:
        return features
    return np.hstack([features, _ONE_HOT_SCALE * np.eye(len(values))])
