"""The measurements of a study of models, and their tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from tunefork.comparison.scoring.scorer import Scorer
from tunefork.comparison.settings import Settings, run_seed
from tunefork.comparison.statistics import Estimate, estimate
from tunefork.comparison.tables.table import Row, Table, interval
from tunefork.comparison.targets import Floats
from tunefork.tuner.results.recording import Recording


@dataclass(frozen=True)
class ModelAccuracy:
    """A model's accuracy on the configurations that it was not trained on.

    Attributes:
        relative_error: The median of `abs(predicted - measured) / abs(measured)`.
        rank_correlation: Spearman's correlation of the predicted and the measured costs. It is 0
            for a model that predicts the same cost everywhere.
        best_of_top: The fraction of the optimum that the best of the `top` predictions reaches.
    """

    relative_error: Estimate
    rank_correlation: Estimate
    best_of_top: Estimate


@dataclass(frozen=True, eq=False)
class StudyData:
    targets: Sequence[Recording]
    sizes: Sequence[float]
    """Counts of configurations, or fractions of each space."""
    settings: Settings
    labels: Mapping[str, str]
    """The label to show for each model."""
    samples: Mapping[str, Floats]
    """For each model: by target, repeat, size and measure."""
    predictions: Mapping[str, Sequence[Floats]]
    """For each model and target: a row of measured costs, and a row of their predictions."""

    @property
    def measures(self) -> list[str]:
        return ["relative error", "rank correlation", f"best of top {self.settings.budget.count}"]

    @property
    def size_unit(self) -> str:
        return "share of the space" if self.sizes[0] < 1 else "configurations"

    @property
    def size_labels(self) -> list[str]:
        return [f"{100 * size:g}%" if size < 1 else str(size) for size in self.sizes]

    def baseline(self, column: int | None = None) -> float:
        """The fraction of the optimum that as many random picks reach."""
        targets = self.targets[_columns(column)]
        return float(np.mean([Scorer(t, self.settings).random_fraction[-1] for t in targets]))

    def summary(self, column: int | None = None) -> dict[str, dict[float, ModelAccuracy]]:
        """On the target in that column, or as a mean over all."""
        return {
            label: {
                size: ModelAccuracy(*map(estimate, values[_columns(column), :, n].mean(axis=0).T))
                for n, size in enumerate(self.sizes)
            }
            for label, values in self.samples.items()
        }

    def table(self, column: int | None = None) -> Table:
        rows = [
            [self.labels[label], size, *_cells(accuracy)]
            for label, by_size in self.summary(column).items()
            for size, accuracy in zip(self.size_labels, by_size.values(), strict=True)
        ]
        count, settings = len(self.targets), self.settings
        where = self.targets[column or 0].name
        if column is None and count > 1:
            where = f"the mean of {count} targets"
        repeats = f"{settings.repeats} repeat{'s' * (settings.repeats > 1)}"
        explanation = "Means with 95% bootstrap intervals, on the configurations not trained on. "
        return Table(
            f"Models on {where} ({repeats}, seed {settings.seed})",
            ["model", "trained on", *self.measures],
            rows,
            f"{explanation * (column is None)}The last column is a fraction of the optimum; "
            f"random picks reach {self.baseline(column):.3f}.",
            headings=[("", "model"), ("", f"{self.size_unit} trained on"), *self._headings()],
        )

    def table_by_target(self) -> Table:
        """At the largest training size."""
        rows = [
            [target.name * (n == 0), self.labels[label], *_cells(by_size[self.sizes[-1]])]
            for column, target in enumerate(self.targets)
            for n, (label, by_size) in enumerate(self.summary(column).items())
        ]
        return Table(
            f"Models by target ({self.size_unit} trained on: {self.size_labels[-1]})",
            ["target", "model", *self.measures],
            rows,
            "Means with 95% bootstrap intervals, on the configurations not trained on.",
            left=2,
            headings=[("", "target"), ("", "model"), *self._headings()],
        )

    def rows(self) -> Iterator[Row]:
        """Every repeat, for the CSV file."""
        yield "model", "target", "repeat", "seed", "trained_on", *ModelAccuracy.__annotations__
        for label, values in self.samples.items():
            for column, repeat, size in np.ndindex(values.shape[:3]):
                target = self.targets[column]
                which = label, target.name, repeat, run_seed(self.settings.seed, target, repeat)
                yield *which, self.sizes[size], *values[column, repeat, size].tolist()

    def _headings(self) -> list[tuple[str, str]]:
        error, correlation, best = self.measures
        names = error, correlation, f"{best} (fraction of the optimum)"
        return [("mean and 95% interval", name) for name in names]


def _columns(column: int | None) -> slice:
    return slice(None) if column is None else slice(column, column + 1)


def _cells(accuracy: ModelAccuracy) -> list[str]:
    return [f"{each[0]:z.3f} {interval(Estimate(*each), 3)}" for each in astuple(accuracy)]
