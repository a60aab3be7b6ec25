"""A small neural network."""

from dataclasses import dataclass
from typing import Any

from tunefork.models.regression import Regression
from tunefork.tuner.errors import require_count, require_positive


@dataclass
class MLP(Regression):
    """One hidden layer of tanh units, trained by L-BFGS, which suits a few hundred samples."""

    hidden: int = 20
    """The number of hidden units."""
    penalty: float = 0.1
    """The weight of the L2 penalty: more gives a smoother model."""
    iterations: int = 50
    """The most steps of L-BFGS."""

    def __post_init__(self) -> None:
        require_count("hidden", self.hidden, optional=False)
        require_positive("penalty", self.penalty, optional=False)
        require_count("iterations", self.iterations, optional=False)

    def regressor(self, seed: int) -> Any:
        from sklearn.neural_network import MLPRegressor

        return MLPRegressor(
            hidden_layer_sizes=(self.hidden,),
            activation="tanh",
            solver="lbfgs",
            alpha=self.penalty,
            max_iter=self.iterations,
            random_state=seed,
        )
