"""`study_models`, and the `ModelStudy` that it returns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tunefork.comparison.labels import one_line, short_labels
from tunefork.comparison.layout import Layout
from tunefork.comparison.model_study.results import ModelAccuracy, StudyData
from tunefork.comparison.running.parallel import Jobs, start_workers
from tunefork.comparison.scoring.scorer import Scorer
from tunefork.comparison.searchers import sweep_settings
from tunefork.comparison.settings import DEFAULT_REPEATS, Settings, run_seed
from tunefork.comparison.storage import versions
from tunefork.comparison.tables.latex import to_latex
from tunefork.comparison.tables.table import as_csv
from tunefork.comparison.targets import Floats, Sources, load_targets
from tunefork.models.prediction import FEWEST_OK, accuracy
from tunefork.models.registry import MODELS, as_model
from tunefork.tuner.errors import InputError, SearcherError, require_count, unknown
from tunefork.tuner.results.formats.result_file import write_atomically
from tunefork.tuner.results.recording import Recording
from tunefork.tuner.search.ask_tell import errors_of
from tunefork.tuner.search.budget import Budget
from tunefork.tuner.search.plugins import instance_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_SIZES = (25, 50, 100, 200, 400)
_MOST_PREDICTIONS = 300


def study_models(
    targets: Sources | None = None,
    models: Any = ("linear", "mlp"),
    sizes: Sequence[float] = DEFAULT_SIZES,
    repeats: int = DEFAULT_REPEATS,
    seed: int = 0,
    *,
    top: int = 10,
    jobs: Jobs = None,
    progress: bool = False,
) -> ModelStudy:
    """Measure how the accuracy of models depends on the number of training samples.

    Each model is trained on random samples of each size, and tested on the rest of each target.

    Args:
        targets: Recordings, problems or functions, as for `compare`.
        models: Names such as `"mlp:hidden=10|20"`, `Model` objects or scikit-learn regressors. Give
            one, a list, or a dict by label.
        sizes: The numbers of configurations to train on, each at least 10, or fractions of each
            target's space, such as 0.05.
        repeats: The number of random samples of each size, for each target.
        seed: The seed from which, with the target's content and the repeat, each sample is drawn.
        top: The number of best predictions that count towards `best_of_top`.
        jobs: The number of worker processes, or `"ray"` for a Ray cluster. The default is one for
            each core.
        progress: Whether to show a progress bar.

    Returns:
        Each model's accuracy by training size. A model that failed is listed in `failures`.

    Raises:
        TuningError: If an argument is invalid, or every model failed.
    """
    require_count("top", top)
    sizes = _training_sizes(sizes)
    settings = Settings(Budget(top), repeats, seed)
    labelled, gathered = _label(models), load_targets(targets, progress)
    counts = {target: _counts(sizes, target) for target in gathered}
    samples, predictions, failures = {}, {}, {}
    with start_workers(jobs, progress, len(labelled) * len(gathered) * repeats) as workers:
        for label, (model, _) in labelled.items():
            trials = [partial(_trial, model, t, counts[t], settings) for t in gathered]
            try:
                found = workers.repeat(trials, repeats, label)
            except SearcherError as error:
                failures[label] = str(error)
                continue
            samples[label] = np.array([[measures for measures, _ in each] for each in found])
            predictions[label] = [each[0][1] for each in found]
    if not samples:
        raise SearcherError("\n".join(f"{label} failed: {why}" for label, why in failures.items()))
    labels = short_labels({label: labelled[label][1] for label in samples})
    return ModelStudy(StudyData(gathered, sizes, settings, labels, samples, predictions), failures)


class ModelStudy:
    """The accuracy of several models, as `study_models` returns it. Printing it shows the tables.

    Attributes:
        failures: The error of each model that failed, by label.
    """

    def __init__(self, data: StudyData, failures: Mapping[str, str]) -> None:
        self.failures = failures
        self._data = data

    @property
    def targets(self) -> list[str]:
        """The names of the targets."""
        return [target.name for target in self._data.targets]

    def summary(self, target: str | None = None) -> dict[str, dict[float, ModelAccuracy]]:
        """Return the accuracy by model and training size, on one target or as a mean over all."""
        if target is not None and target not in self.targets:
            raise InputError(unknown("target", target, self.targets))
        return self._data.summary(None if target is None else self.targets.index(target))

    def plot(
        self,
        kind: str = "models",
        *,
        width: str | float = "page",
        bands: bool | None = None,
        log_x: bool = False,
        log_y: bool = False,
    ) -> Figure:
        """Return the figure `"models"`, `"models_by_target"` or `"predictions"`.

        The other arguments are those of `Comparison.plot`.
        """
        from tunefork.comparison.model_study import figures  # matplotlib is slow to import

        return figures.plot(kind, self._data, Layout(width, bands, log_x, log_y))

    def save(self, folder: str | PathLike[str], **options: Any) -> None:
        """Write the figures, and the tables as LaTeX, text and CSV, with the options of `plot`."""
        from tunefork.comparison.figures import plotting
        from tunefork.comparison.model_study import figures

        data, folder, layout = self._data, Path(folder), Layout(**options)
        used = [*map(" ".join, versions().items()), *(f"{t.name} {t.digest}" for t in data.targets)]
        texts = {
            "models.csv": as_csv(data.rows()),
            "models.txt": f"{self}\n\nRun with: {', '.join(used)}\n",
            "models.tex": to_latex(data.table(), layout),
            "models_by_target.tex": to_latex(data.table_by_target(), layout),
        }
        for name, text in texts.items():
            write_atomically(folder / name, text.encode())
        for kind in figures.FIGURES:
            plotting.save_figure(figures.plot(kind, data, layout), folder / kind)

    def __str__(self) -> str:
        data = self._data
        tables = [data.table(), *map(data.table, range(len(data.targets)))]
        notes = [
            f"Note: {one_line(f'{label} failed: {why}')}" for label, why in self.failures.items()
        ]
        shown = tables if len(data.targets) > 1 else tables[:1]
        return "\n".join(["\n\n\n".join(table.text() for table in shown), *notes])


def _training_sizes(sizes: Sequence[float]) -> list[float]:
    """Validated and sorted, with counts as integers."""
    sizes = list(sizes)
    if not sizes:
        raise InputError("a study of models needs at least one training size")
    fractions = [isinstance(size, Real) and 0 < size < 1 for size in sizes]
    if all(fractions):
        return sorted(set(map(float, sizes)))
    if any(fractions):
        raise InputError("training sizes are all counts, or all fractions below 1; not a mixture")
    sizes = [int(size) if isinstance(size, float) and size.is_integer() else size for size in sizes]
    for size in sizes:
        require_count("a training size", size, FEWEST_OK, optional=False)
    return sorted(set(map(int, sizes)))


def _counts(sizes: Sequence[float], target: Recording) -> list[int]:
    """The number of configurations to train on, for each size."""
    counts = [round(size * len(target.costs)) if size < 1 else int(size) for size in sizes]
    if counts[0] < FEWEST_OK:
        raise InputError(
            f"{sizes[0]:g} of {target.name} is {counts[0]} configurations, "
            f"and a model needs at least {FEWEST_OK}: use larger sizes"
        )
    if (ok := np.isfinite(target.costs).sum()) < counts[-1] + 2:
        raise InputError(
            f"{target.name} has {ok} ok configurations, "
            f"too few to train on {counts[-1]} and test on the rest: use smaller sizes"
        )
    return counts


def _label(models: Any) -> dict[str, tuple[Any, str]]:
    """Each model and its sweep, by label. Names become specs, which can be pickled for a worker."""
    if isinstance(models, Mapping):
        given = list(models.items())
    else:
        given = [
            ("", model) for model in (models if isinstance(models, list | tuple) else [models])
        ]
    labelled = {}
    for label, entry in given:
        variants = [instance_of(entry)]
        if isinstance(entry, str):
            variants = [MODELS.parse(spec) for spec in sweep_settings(entry)]
        for model in variants:
            as_model(model)
            name = MODELS.label(model)
            name = f"{label} ({name})" if label and len(variants) > 1 else label or name
            if name in labelled:
                raise InputError(f"two models are called {name}: drop one, or label them")
            labelled[name] = model, (label or entry) if len(variants) > 1 else ""
    if not labelled:
        raise InputError("there is nothing to study: no models were given")
    return labelled


def _trial(
    given: Any, target: Recording, sizes: Sequence[int], settings: Settings, repeat: int
) -> tuple[Floats, Floats]:
    """One repeat's measures at every size, and some measured and predicted costs at the largest.

    Samples are nested, and the same for every model.
    """
    rng = np.random.default_rng(run_seed(settings.seed, target, repeat))
    order = rng.permutation(len(target.costs))
    scorer, model = Scorer(target, settings), as_model(given)
    rows = []
    for size in sizes:
        train, test = order[:size], order[size:]
        with errors_of(model):
            model.fit(target.space, train, target.costs[train], rng)
            predicted = np.asarray(model.predict(test), dtype=np.float64).reshape(test.shape)
            if np.isnan(predicted).any():
                raise SearcherError(f"it predicted NaN on {target.name}")
        ok = np.isfinite(target.costs[test])
        error, correlation = accuracy(predicted[ok], target.costs[test][ok])
        top = test[np.argsort(predicted, kind="stable")[: settings.budget.count]]
        best = scorer.fraction(scorer.costs[top].min())
        rows.append([math.nan if error is None else error, correlation or 0.0, best])
    pairs = np.array([target.costs[test][ok], predicted[ok]])
    return np.array(rows), pairs[:, :_MOST_PREDICTIONS]
