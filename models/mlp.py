"""A small neural network."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tunefork.models.features import Matrix
from tunefork.models.regression import Regression
from tunefork.tuner.errors import require_count, require_positive
from tunefork.tuner.search.protocols import Costs


@dataclass
class MLP(Regression):
    """A neural network with one hidden layer of tanh units, named `"mlp"`.

    It is trained by L-BFGS, which suits a few hundred samples.

    Args:
        hidden: The number of hidden units.
        penalty: The weight of the L2 penalty. A larger one gives a smoother model.
        iterations: The maximum number of L-BFGS iterations.
    """

    precision = np.float32

    hidden: int = 20
    penalty: float = 0.1
    iterations: int = 50

    def __post_init__(self) -> None:
        require_count("hidden", self.hidden, optional=False)
        require_positive("penalty", self.penalty, optional=False)
        require_count("iterations", self.iterations, optional=False)

    def regressor(self, seed: int) -> "_Network":
        from sklearn.neural_network import MLPRegressor

        trainer = MLPRegressor(
            hidden_layer_sizes=(self.hidden,),
            activation="tanh",
            solver="lbfgs",
            alpha=self.penalty,
            max_iter=self.iterations,
            random_state=seed,
        )
        return _Network(trainer)


@dataclass
class _Network:
    """Trained by scikit-learn, and run in single precision, which is several times quicker."""

    trainer: Any

    def fit(self, features: Matrix, scores: Costs) -> None:
        self.trainer.fit(features, scores)

    def predict(self, features: Matrix) -> Costs:
        inner, outer = (weights.T.astype(np.float32) for weights in self.trainer.coefs_)
        inner_bias, outer_bias = self.trainer.intercepts_
        hidden = inner @ features.T
        hidden += inner_bias.astype(np.float32)[:, None]
        return np.asarray((outer @ np.tanh(hidden, out=hidden))[0] + outer_bias)
