"""Statistics for `tunefork show`: the cost distribution, parameter importance and progress."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tunefork.models.scores import ranks
from tunefork.tuner.expressions.formula import Config, ParameterValue
from tunefork.tuner.results.result import Result
from tunefork.tuner.search.protocols import Costs
from tunefork.tuner.space.grid import Values

_BINS = 12
_NEAR_BEST = (0.05, 0.25, 1.0)


@dataclass(frozen=True)
class Bin:
    low: float
    high: float
    count: int


@dataclass(frozen=True)
class Spread:
    """The distribution of the ok configurations' costs."""

    best: float
    lower_quartile: float
    median: float
    upper_quartile: float
    worst: float
    within: dict[str, int]
    """How many are within "5%" and so on of the best. Empty unless costs are positive."""
    histogram: list[Bin]


@dataclass(frozen=True)
class ValueSummary:
    value: ParameterValue
    ok: int
    failed: int
    best: float | None
    median: float | None


@dataclass(frozen=True)
class Influence:
    """How much one parameter matters."""

    parameter: str
    importance: float | None
    """The share of the variance in rank that it explains alone; None with too few measurements."""
    best_value: ParameterValue
    """The winner's value."""
    best_median_value: ParameterValue
    """The value with the lowest median cost."""
    values: list[ValueSummary]

    @property
    def best_otherwise(self) -> float | None:
        """The lowest cost reached with any other value than the winner's."""
        others = (v.best for v in self.values if v.value != self.best_value)
        return min((best for best in others if best is not None), default=None)


@dataclass(frozen=True)
class Improvement:
    evaluation: int
    """Counted from 1, failures included."""
    cost: float
    config: Config


@dataclass(frozen=True)
class Explanation:
    spread: Spread
    parameters: list[Influence]
    """Those that vary, the most important first."""
    path: list[Improvement]
    """Each measurement that beat all before it."""


def explain(result: Result) -> Explanation:
    """Explain a result that has a winner, from the costs before re-timing.

    A configuration outside the bounds counts as failed.
    """
    winner = result.best.config
    indices = result.space.indices([m.config for m in result.measurements])
    costs = np.array([math.inf if m.violation else m.cost for m in result.measurements])
    costs[np.isin(indices, result.space.indices([m.config for m in result.rejected]))] = math.inf
    influences = [
        _influence(name, values, winner[name], codes, costs)
        for (name, values), codes in zip(
            result.space.parameters.items(), result.space.codes_of(indices).T, strict=True
        )
        if codes.min() < codes.max()
    ]
    best_before = np.minimum.accumulate(np.append(math.inf, costs[:-1]))
    return Explanation(
        _spread(costs[np.isfinite(costs)]),
        sorted(influences, key=lambda influence: -(influence.importance or 0)),
        [
            Improvement(position + 1, float(costs[position]), result.measurements[position].config)
            for position in np.flatnonzero(costs < best_before).tolist()
        ],
    )


def _spread(costs: Costs) -> Spread:
    best, lower, median, upper, worst = np.quantile(costs, [0, 0.25, 0.5, 0.75, 1]).tolist()
    within = {f"{m:.0%}": int((costs <= best * (1 + m)).sum()) for m in _NEAR_BEST if best > 0}
    bins = min(_BINS, len(np.unique(costs)))
    edges = np.sort((np.geomspace if best > 0 else np.linspace)(best, worst, bins + 1))
    counts = np.histogram(costs, edges)[0].tolist()
    histogram = list(map(Bin, edges[:-1].tolist(), edges[1:].tolist(), counts))
    return Spread(best, lower, median, upper, worst, within, histogram)


def _influence(
    name: str,
    values: Values,
    best: ParameterValue,
    codes: NDArray[np.integer],
    costs: Costs,
) -> Influence:
    summaries = [_summarise(values[code], costs[codes == code]) for code in np.unique(codes)]
    typical = min(summaries, key=lambda v: math.inf if v.median is None else v.median)
    ok = np.isfinite(costs)
    return Influence(name, _importance(codes[ok], costs[ok]), best, typical.value, summaries)


def _summarise(value: ParameterValue, costs: Costs) -> ValueSummary:
    ok = costs[np.isfinite(costs)]
    if not len(ok):
        return ValueSummary(value, 0, len(costs), None, None)
    return ValueSummary(value, len(ok), len(costs) - len(ok), float(ok.min()), float(np.median(ok)))


def _importance(codes: NDArray[np.integer], costs: Costs) -> float | None:
    """The adjusted R² of the ranks on the parameter's values.

    Ranks keep a few very slow configurations from deciding it. The adjustment removes the variance
    that a parameter with many values would explain by chance.
    """
    places = ranks(costs)
    _, group, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    if len(costs) < 2 * len(sizes):
        return None
    if not np.ptp(places):
        return 0.0
    residuals = places - (np.bincount(group, places) / sizes)[group]
    return max(0.0, float(1 - residuals.var(ddof=len(sizes)) / places.var(ddof=1)))
