"""Ridge regression on the features and their pairwise products."""

from dataclasses import dataclass

import numpy as np

from tunefork.models.features import Matrix
from tunefork.models.regression import Regression
from tunefork.tuner.errors import require_positive
from tunefork.tuner.search.protocols import Costs


@dataclass
class Linear(Regression):
    """Ridge regression with a term for each pair of features, named `"linear"`.

    The pairwise terms capture interactions between parameters.

    Args:
        penalty: The weight of the L2 penalty. A larger one gives a smoother model.
    """

    penalty: float = 0.3

    def __post_init__(self) -> None:
        require_positive("penalty", self.penalty, optional=False)

    def regressor(self, seed: int) -> "_PairwiseRidge":
        return _PairwiseRidge(self.penalty)


@dataclass
class _PairwiseRidge:
    penalty: float

    def fit(self, features: Matrix, scores: Costs) -> None:
        from sklearn.linear_model import Ridge

        rows = _centred_with_ones(features)
        first, second = np.triu_indices(rows.shape[1])
        ridge = Ridge(self.penalty).fit(rows[:, first] * rows[:, second], scores)
        self._weights = np.zeros((rows.shape[1], rows.shape[1]))
        self._weights[first, second] = ridge.coef_
        self._intercept = float(ridge.intercept_)

    def predict(self, features: Matrix) -> Costs:
        # As a quadratic form, so that the products are never written out for a whole space.
        rows = _centred_with_ones(features)
        return np.asarray(np.einsum("ij,ij->i", rows @ self._weights, rows) + self._intercept)


def _centred_with_ones(features: Matrix) -> Matrix:
    """The products with the column of ones are the linear terms."""
    return np.column_stack([features - 0.5, np.ones(len(features))])
