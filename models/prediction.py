"""The pass after a search: fit a model, and measure the configurations that it likes best."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from tunefork.tuner.errors import InputError, SearcherError, require_count
from tunefork.tuner.loop import Loop, blaming
from tunefork.tuner.protocols import Costs, Indices, Model
from tunefork.tuner.result import Predicted

FEWEST_OK = 10
"""Fewer ok measurements than this are too few to learn from."""

_ROUND = 5
_MOST_ROUNDS = 20
_FEWEST_HELD_OUT = 3
_CHUNK = 65_536


@dataclass(frozen=True)
class Prediction:
    """A model, and how to use it: `tune(problem, model=Prediction("mlp", rounds=1))`."""

    model: Any
    """A name, a `Model` or a scikit-learn regressor."""
    rounds: int | None = None
    """The predictions are measured in this many rounds, with a fresh fit before each.

    By default a round has five, or enough to fill the batch.
    """
    validation_fraction: float = 0.2
    """The share of the measurements held out to report the model's error; 0 for no report."""

    def __post_init__(self) -> None:
        require_count("rounds", self.rounds)
        fraction: object = self.validation_fraction
        if not (isinstance(fraction, Real) and 0 <= float(fraction) < 1):
            raise InputError(f"validation_fraction must be in [0, 1), not {fraction!r}")


def validate(model: Model, loop: Loop, fraction: float) -> tuple[float | None, float | None]:
    """The median relative error and the rank correlation, on ok measurements held out of a fit."""
    indices, costs = _training_set(loop)
    ok = np.flatnonzero(np.isfinite(costs))
    if not fraction:
        return None, None
    count = min(max(round(fraction * len(ok)), _FEWEST_HELD_OUT), len(ok) - 2)
    held_out = loop.rng.choice(ok, count, replace=False)
    with blaming(model):
        model.fit(loop.space, np.delete(indices, held_out), np.delete(costs, held_out), loop.rng)
    return accuracy(_predict(model, indices[held_out]), costs[held_out])


def accuracy(predicted: Costs, measured: Costs) -> tuple[float | None, float | None]:
    """The median relative error and Spearman's correlation; None where one is undefined."""
    nonzero = measured != 0
    errors = abs(predicted[nonzero] / measured[nonzero] - 1)
    error = float(np.median(errors)) if len(errors) else math.inf
    ranks = np.array([_ranks(predicted), _ranks(measured)])
    correlation = float(np.corrcoef(ranks)[0, 1]) if np.ptp(ranks, axis=1).all() else None
    return error if math.isfinite(error) else None, correlation


def round_sizes(count: int, rounds: int | None, batch: int) -> list[int]:
    """`count` predictions, split evenly over the rounds."""
    rounds = min(count, rounds or min(max(1, count // max(_ROUND, batch)), _MOST_ROUNDS))
    return [(count + turn) // rounds for turn in reversed(range(rounds))]


def measure_best(model: Model, loop: Loop, count: int, until: float | None) -> list[Predicted]:
    """Fit on all that is measured, and measure the `count` untested that are predicted best."""
    with blaming(model):
        model.fit(loop.space, *_training_set(loop), loop.rng)
    indices, predicted = _best_untested(model, loop, count)
    loop.measure(indices.tolist(), until)
    measured = loop.measured()
    return [
        Predicted(found.config, cost, found.cost if found.ok else None)
        for index, cost in zip(indices.tolist(), predicted.tolist(), strict=True)
        if (found := measured.get(index))
    ]


def _training_set(loop: Loop) -> tuple[Indices, Costs]:
    measured = loop.measured()
    return np.array(list(measured), dtype=np.intp), np.array([m.cost for m in measured.values()])


def _best_untested(model: Model, loop: Loop, count: int) -> tuple[Indices, Costs]:
    """Rank the space a chunk at a time, keeping only the leaders."""
    untested = np.ones(len(loop.space), dtype=bool)
    untested[list(loop.proposed)] = False
    leaders, costs = np.empty(0, dtype=np.intp), np.empty(0)
    for start in range(0, len(untested), _CHUNK):
        if len(chunk := start + np.flatnonzero(untested[start : start + _CHUNK])):
            leaders = np.concatenate([leaders, chunk])
            costs = np.concatenate([costs, _predict(model, chunk)])
            best = np.argsort(costs, kind="stable")[:count]
            leaders, costs = leaders[best], costs[best]
    return leaders, costs


def _predict(model: Model, indices: Indices) -> Costs:
    with blaming(model):
        costs = np.asarray(model.predict(indices), dtype=np.float64)
    name = type(model).__name__
    if costs.shape != indices.shape:
        raise SearcherError(f"{name} predicted shape {costs.shape} for {len(indices)} indices")
    if np.isnan(costs).any():
        raise SearcherError(f"{name} predicted NaN; note that a failure's cost is inf")
    return costs


def _ranks(values: Costs) -> Costs:
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[which])
