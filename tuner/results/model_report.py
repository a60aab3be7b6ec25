"""How well a model predicted the costs in a run."""

from dataclasses import dataclass

from tunefork.tuner.expressions.formula import Config


@dataclass(frozen=True)
class Predicted:
    """A configuration that a model chose, with its predicted and its measured cost.

    Attributes:
        config: The configuration.
        predicted: The cost that the model predicted.
        measured: The measured cost, or None if the configuration failed.
    """

    config: Config
    predicted: float
    measured: float | None


@dataclass(frozen=True)
class ModelReport:
    """A model's accuracy and predictions, as `Result.model` holds them.

    Attributes:
        name: The name of the model.
        relative_error: The median of `abs(predicted - measured) / abs(measured)` over the held-out
            measurements, or None if it was not estimated.
        rank_correlation: The rank correlation of the predicted and the measured costs over the
            held-out measurements, or None.
        predictions: The configurations that the model chose to measure.
    """

    name: str
    relative_error: float | None
    rank_correlation: float | None
    predictions: tuple[Predicted, ...] = ()
