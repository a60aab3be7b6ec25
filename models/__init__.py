"""Models that predict a configuration's cost from the measurements so far."""

from tunefork.models.gaussian_process import GaussianProcess
from tunefork.models.linear import Linear
from tunefork.models.mlp import MLP
from tunefork.models.prediction import Prediction

__all__ = ["MLP", "GaussianProcess", "Linear", "Prediction"]
