"""The pass after a search: fit a model, and measure the configurations it predicts are best."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from tunefork.models.regression import Regression
from tunefork.models.scores import ranks
from tunefork.tuner.errors import InputError, SearcherError, require_count
from tunefork.tuner.results.model_report import Predicted
from tunefork.tuner.search.ask_tell import errors_of
from tunefork.tuner.search.loop import Loop
from tunefork.tuner.search.protocols import Costs, Indices, Model
from tunefork.tuner.space import grid
from tunefork.tuner.space.space import quick_sample

FEWEST_OK = 10
"""The minimum number of ok measurements to fit a model on."""

_ROUND = 5
_MOST_ROUNDS = 20
_FEWEST_HELD_OUT = 3
_HUGE = 500_000
_KEPT = 50_000
_SAMPLE = 10_000
_CENTRES = 10
_CLIMBS = 3


@dataclass(frozen=True)
class Prediction:
    """A model with settings for how its predictions are used. Pass it as `tune(model=...)`.

    Args:
        model: A model's name, a `Model` or a scikit-learn regressor.
        rounds: The number of rounds in which the predictions are measured. The model is fitted
            again before each. By default a round has five predictions, or enough to fill the batch.
        validation_fraction: The fraction of the measurements that is held out to report the model's
            error. With 0, the error is not reported.
    """

    model: Any
    rounds: int | None = None
    validation_fraction: float = 0.2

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
    with errors_of(model):
        model.fit(loop.space, np.delete(indices, held_out), np.delete(costs, held_out), loop.rng)
    return accuracy(_checked_predictions(model, model.predict, indices[held_out]), costs[held_out])


def accuracy(predicted: Costs, measured: Costs) -> tuple[float | None, float | None]:
    """The median relative error and Spearman's correlation; None where one is undefined."""
    nonzero = measured != 0
    errors = abs(predicted[nonzero] / measured[nonzero] - 1)
    error = float(np.median(errors)) if len(errors) else math.inf
    ranked = np.array([ranks(predicted), ranks(measured)])
    correlation = float(np.corrcoef(ranked)[0, 1]) if np.ptp(ranked, axis=1).all() else None
    return error if math.isfinite(error) else None, correlation


def round_sizes(count: int, rounds: int | None, batch: int) -> list[int]:
    """`count` predictions, split evenly over the rounds."""
    rounds = min(count, rounds or min(max(1, count // max(_ROUND, batch)), _MOST_ROUNDS))
    return [(count + turn) // rounds for turn in reversed(range(rounds))]


class CandidateRanker:
    """Finds the untested configurations with the lowest predicted cost, round after round.

    Later fits differ less and less, so a large space is ranked whole only in rounds 1, 2, 4, 8
    and so on. The other rounds rank only the best candidates of the last full ranking. A space
    that is not listed is searched instead.
    """

    def __init__(self) -> None:
        self._round = 0
        self._kept = np.empty(0, dtype=np.intp)

    def best(self, model: Model, loop: Loop, count: int) -> tuple[Indices, Costs]:
        """The `count` untested configurations with the lowest predicted costs, and those costs."""
        if not loop.space.listed:
            return _climb(model, loop, count)
        self._round += 1
        untested = np.ones(len(loop.space), dtype=bool)
        untested[list(loop.proposed)] = False
        kept = self._kept[untested[self._kept]]
        if self._round.bit_count() > 1 and len(kept) >= count:
            return _lowest_predicted(model, [kept], count)
        chunks = (
            part.start + np.flatnonzero(untested[part]) for part in grid.chunks(len(untested))
        )
        if len(untested) <= _HUGE:
            return _lowest_predicted(model, chunks, count)
        self._kept, costs = _lowest_predicted(model, chunks, max(count, _KEPT))
        return self._kept[:count], costs[:count]


def _climb(model: Model, loop: Loop, count: int) -> tuple[Indices, Costs]:
    """Rank a sample and the neighbours of the best measured, then those of the best predicted."""
    space = loop.space
    centres = sorted(loop.measured(), key=loop.cost)[:_CENTRES]
    best = quick_sample(space, loop.rng, max(_SAMPLE, count))
    for _ in range(_CLIMBS):
        candidates = np.unique(np.concatenate([best, *map(space.neighbours, centres)]))
        untested = space.index_array(i for i in candidates.tolist() if i not in loop.proposed)
        best, costs = _lowest_predicted(model, [untested], max(count, _CENTRES))
        centres = best[:_CENTRES].tolist()
    return best[:count], costs[:count]


def measure_best(
    model: Model, loop: Loop, count: int, until: float | None, ranker: CandidateRanker | None = None
) -> list[Predicted]:
    """Fit on all measurements, and measure the `count` best predicted untested configurations.

    Rounds that share their `ranker` are quicker on a huge space.
    """
    with errors_of(model):
        model.fit(loop.space, *_training_set(loop), loop.rng)
    indices, predicted = (ranker or CandidateRanker()).best(model, loop, count)
    loop.measure(indices.tolist(), until)
    measured = loop.measured()
    return [
        Predicted(
            found.config, cost, loop.cost(index) if found.ok and not found.violation else None
        )
        for index, cost in zip(indices.tolist(), predicted.tolist(), strict=True)
        if (found := measured.get(index))
    ]


def _training_set(loop: Loop) -> tuple[Indices, Costs]:
    measured = loop.measured()
    return loop.space.index_array(measured), np.array(list(map(loop.cost, measured)))


def _lowest_predicted(model: Model, chunks: Iterable[Indices], count: int) -> tuple[Indices, Costs]:
    """Rank a chunk at a time, keeping only the best."""
    predict = model.scores if isinstance(model, Regression) else model.predict
    best_indices, best_values = np.empty(0, dtype=np.intp), np.empty(0)
    for chunk in filter(len, chunks):
        values = _checked_predictions(model, predict, chunk)
        better = values < best_values[-1] if 0 < count == len(best_values) else slice(None)
        best_indices = np.concatenate([best_indices, chunk[better]])
        best_values = np.concatenate([best_values, values[better]])
        best = np.argsort(best_values, kind="stable")[:count]
        best_indices, best_values = best_indices[best], best_values[best]
    return best_indices, model.predict(best_indices) if isinstance(
        model, Regression
    ) else best_values


def _checked_predictions(
    model: Model, method: Callable[[Indices], Costs], indices: Indices
) -> Costs:
    with errors_of(model):
        costs = np.asarray(method(indices), dtype=np.float64)
    name = type(model).__name__
    if costs.shape != indices.shape:
        raise SearcherError(f"{name} predicted shape {costs.shape} for {len(indices)} indices")
    if np.isnan(costs).any():
        raise SearcherError(f"{name} predicted NaN; note that a failure's cost is inf")
    return costs
