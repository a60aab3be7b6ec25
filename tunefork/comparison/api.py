"""`compare`, and the `Comparison` that it returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from tunefork.comparison import selection, storage
from tunefork.comparison.data import ComparisonData
from tunefork.comparison.holdout import hold_out
from tunefork.comparison.labels import find_label, short_labels
from tunefork.comparison.layout import Layout
from tunefork.comparison.methodology import DEFAULT_CUTOFF
from tunefork.comparison.running.execution import Execution, run_searchers
from tunefork.comparison.running.parallel import Jobs
from tunefork.comparison.running.watchdog import DEFAULT_TIMEOUT
from tunefork.comparison.scoring.analysis import MEASURES, Analysis, Summary
from tunefork.comparison.scoring.notes import all_failures, all_notes, warn_of_identical_repeats
from tunefork.comparison.searchers import (
    CLASSIC,
    LabelledSearcher,
    Searchers,
    assign_priors,
    label_searchers,
    recreate,
)
from tunefork.comparison.selection import Names
from tunefork.comparison.settings import (
    DEFAULT_BATCH,
    DEFAULT_BUDGET,
    DEFAULT_REPEATS,
    Settings,
    with_default_batch,
)
from tunefork.comparison.statistics import Difference, RankTest
from tunefork.comparison.tables import registry as tables
from tunefork.comparison.tables.latex import to_latex
from tunefork.comparison.targets import Floats, Sources, load_targets
from tunefork.models.priors import Sources as PriorSources
from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.search.budget import Budget

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def compare(
    targets: Sources | None = None,
    searchers: Searchers = CLASSIC,
    budget: int | None = None,
    repeats: int = DEFAULT_REPEATS,
    seed: int = 0,
    *,
    fraction: float | None = None,
    seconds: float | None = None,
    methodology: bool | float = False,
    batch: int = DEFAULT_BATCH,
    compilers: int | None = None,
    overhead: bool = True,
    noise: float = 0.0,
    priors: PriorSources = (),
    transfer: bool = False,
    against: str | None = None,
    jobs: Jobs = None,
    timeout: float = DEFAULT_TIMEOUT,
    journal: str | PathLike[str] | None = None,
    progress: bool = False,
) -> Comparison:
    """Run each searcher `repeats` times on each target, under the same seeds.

    Args:
        targets: Recordings (files, folders or results), problems or functions: one, a list, or a
            dict by name. By default, the recordings that ship with tunefork.
        searchers: Names such as `"pso:swarm_size=8|16"`, classes, objects, or functions from a
            target's name to a searcher: one, a list, or a dict by label.
        budget: Evaluations in each run; 100 if no other limit is given.
        repeats: Runs of each searcher on each target.
        seed: With the target's content and the repeat, it determines each run's seed.
        fraction: The budget as a fraction of each target's space.
        seconds: The budget in simulated seconds. The first limit to be reached ends a run.
        methodology: Give each target the time budget of Willemsen et al. (2024), and add their
            score. A number is the cut-off, which is otherwise 0.95.
        batch: Proposals in flight at once; 1, or with `compilers` as many as `tune` would use.
        compilers: Simulate so many parallel builds, beside one device.
        overhead: Whether the searcher's own time counts as simulated time.
        noise: Log-normal noise on the costs that searchers receive; 0.02 is 2%. Runs are scored
            by the true costs.
        priors: Results, or the paths of their files, for every `bayes` searcher to learn from.
        transfer: Also give every `bayes` searcher the other targets of the same kernel as priors.
        against: Test each searcher against the one with this label only, not all pairs.
        jobs: Worker processes, one for each core by default; or `"ray"` for a Ray cluster.
        timeout: Seconds that a searcher may take to propose something new; `math.inf` for no limit.
        journal: A file that keeps each run as it finishes. The same call again resumes.
        progress: Show a progress bar.

    Returns:
        The runs and their statistics. A searcher with a run that failed is listed in `failures`.

    Raises:
        TuningError: If an argument is invalid, or every searcher failed.

    Example:
        comparison = compare("path/to/recordings", ["random", "pso", MySearcher()], budget=100)
        print(comparison)
        comparison.save("comparison")
    """
    limit = Budget(budget, fraction, seconds)
    cutoff = (
        DEFAULT_CUTOFF if methodology is True else None if methodology is False else methodology
    )
    if limit.unset and cutoff is None:
        limit = DEFAULT_BUDGET
    settings = Settings(limit, repeats, seed, batch, noise, compilers, bool(overhead), cutoff)
    if batch is DEFAULT_BATCH:
        settings = with_default_batch(settings)
    execution = Execution(jobs, progress, timeout, journal)
    added = label_searchers(searchers)
    if not added:
        raise InputError("there is nothing to compare: no searchers were given")
    gathered = load_targets(targets, progress, journal=execution.targets_journal)
    added = assign_priors(added, gathered, priors, transfer)
    labels = short_labels({each.label: each.sweep for each in added})
    data = ComparisonData(
        settings, gathered, against=find_label(against, labels) if against else ""
    )
    return _run(data, added, execution)


class Comparison:
    """The runs of several searchers on several targets. Printing it shows the tables.

    Checkpoints (`at`) are in the budget's unit: evaluations, fractions of the space or seconds.
    `against` names the searcher to test the others against; `""` tests all pairs.
    """

    def __init__(self, runs: ComparisonData) -> None:
        self._data = runs
        self._analyses: dict[tuple[object, ...], Analysis] = {}

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Comparison:
        """Read a comparison that `save` wrote. The recordings are not needed."""
        return cls(storage.read(Path(folder)))

    @property
    def targets(self) -> list[str]:
        return [target.name for target in self._data.targets]

    @property
    def searchers(self) -> list[str]:
        """The labels of the searchers that finished."""
        return list(self._data.searchers)

    @property
    def failures(self) -> Mapping[str, str]:
        """The error of each searcher that failed, in all of its runs or in some, by label."""
        return all_failures(self._data)

    def add(
        self,
        searchers: Searchers = (),
        *,
        targets: Sources = (),
        repeats: int | None = None,
        priors: PriorSources = (),
        transfer: bool = False,
        jobs: Jobs = None,
        timeout: float = DEFAULT_TIMEOUT,
        journal: str | PathLike[str] | None = None,
        progress: bool = False,
    ) -> Comparison:
        """This comparison with more searchers, more targets, or `repeats` repeats in all.

        Only the new runs are made; a label used before is replaced. For more targets or repeats,
        searchers that are your own code or have priors must be given again.
        """
        old, execution = self._data, Execution(jobs, progress, timeout, journal)
        settings = old.settings if repeats is None else replace(old.settings, repeats=repeats)
        if settings.repeats < old.settings.repeats:
            raise InputError(
                f"the comparison has {old.settings.repeats} repeats already; give the new total"
            )
        added = label_searchers(searchers)
        gathered = load_targets(targets, progress, old.targets, execution.targets_journal)
        added = assign_priors(added, gathered, priors, transfer)
        if grows := settings != old.settings or len(gathered) > len(old.targets):
            added = _with_saved_searchers(old, added)
            # Held-out scores were of the earlier runs.
            old = replace(old, settings=settings, targets=gathered, validation=())
        return _run(old, added, execution, reuse=grows)

    def choose(self, on: str | Iterable[str], report_on: str | Iterable[str] = ()) -> Comparison:
        """Keep each sweep's best setting `on` some targets, and compare on the others.

        Targets are selected by part of their name, kernel or device.
        """
        return Comparison(hold_out(self._data, on, report_on))

    def select(self, searchers: Names = None, targets: Names = None) -> Comparison:
        """This comparison with only those searchers and targets, in the order given.

        A searcher is a label, a sweep's name or a pattern such as `"pso:*"`. A target is a name,
        or part of a name, kernel or device.
        """
        return Comparison(selection.select(self._data, searchers, targets))

    def rename(
        self, searchers: Mapping[str, str] | None = None, targets: Mapping[str, str] | None = None
    ) -> Comparison:
        """This comparison with new names, each given as a dict from the old name to the new."""
        return Comparison(selection.rename(self._data, searchers, targets))

    def summary(
        self, target: str | None = None, at: Sequence[float] | None = None
    ) -> dict[str, Summary]:
        """Each searcher's statistics, on one target or as a mean over all."""
        column = None if target is None else self._column(target)
        return self._analysis(at).summaries(column)

    def differences(
        self, measure: str = "score", *, against: str | None = None
    ) -> list[Difference]:
        """A test of each pair of searchers, by `"score"` or by final `"fraction"`."""
        return self._analysis(against=against).differences[_known_measure(measure)]

    def friedman(self, measure: str = "score", *, against: str | None = None) -> RankTest:
        """Friedman's test over the targets, with the mean ranks and their critical difference."""
        return self._analysis(against=against).friedman(_known_measure(measure))

    def notes(self, *, against: str | None = None) -> list[str]:
        """The failures and warnings that are printed below the tables."""
        return list(all_notes(self._analysis(against=against)))

    def curves(self, searcher: str, target: str) -> Floats:
        """The fraction of the optimum: a row for each repeat, a column for each evaluation.

        The row of a run that failed is NaN.
        """
        analysis = self._analysis()
        scorer = analysis.scorers[self._column(target)]
        runs = analysis.runs(find_label(searcher, analysis.labels), scorer)
        return scorer.fraction(scorer.by_evaluations(runs))

    def table(self, at: Sequence[float] | None = None, *, against: str | None = None) -> str:
        """The tables, as text."""
        return tables.as_text(self._analysis(at, against))

    def latex(
        self,
        kind: str = "table",
        *,
        width: str | float = "page",
        at: Sequence[float] | None = None,
        against: str | None = None,
    ) -> str:
        """A table as LaTeX. `kind` is its file's name, and `width` is as for `plot`."""
        return to_latex(tables.build(kind, self._analysis(at, against)), Layout(width))

    def plot(
        self,
        kind: str = "convergence",
        *,
        width: str | float = "page",
        bands: bool | None = None,
        log_x: bool = False,
        log_y: bool = False,
        against: str | None = None,
    ) -> Figure:
        """A Matplotlib figure, to change further or to save with its `savefig`.

        Args:
            kind: The name of the figure's file, such as `"convergence"` or `"violins"`.
            width: `"column"` or `"page"` of a two-column paper, or a number of inches.
            bands: Draw 95% intervals around the lines; by default, for up to eight lines.
            log_x: A logarithmic x-axis, where the figure has a numeric one.
            log_y: A logarithmic y-axis, for the convergence figures.
            against: For `"critical_difference"`, the searcher to test the others against.
        """
        from tunefork.comparison.figures.registry import plot  # matplotlib is slow to import

        layout = Layout(width, bands, log_x, log_y)
        return plot(kind, self._analysis(against=against), layout)

    def save(
        self,
        folder: str | PathLike[str],
        at: Sequence[float] | None = None,
        *,
        width: str | float = "page",
        bands: bool | None = None,
        log_x: bool = False,
        log_y: bool = False,
        against: str | None = None,
    ) -> None:
        """Write the raw runs, the figures, the tables and `report.html` into `folder`.

        The keywords are those of `plot`. Files of an earlier comparison that would now be out of
        date are deleted, also those in the subfolder `held-out`.
        """
        from tunefork.comparison import report  # matplotlib is slow to import

        data, layout = self._against(against), Layout(width, bands, log_x, log_y)
        report.remove_outdated(path := Path(folder))
        storage.write(data, path)
        report.write(self._analysis(at, against), path, layout)

    def __str__(self) -> str:
        return self.table()

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.searchers)} on {', '.join(self.targets)}>"

    def _analysis(self, at: Sequence[float] | None = None, against: str | None = None) -> Analysis:
        data, checkpoints = self._against(against), self._data.settings.checkpoints(at)
        if (key := (data.against, *checkpoints)) not in self._analyses:
            self._analyses[key] = Analysis(data, checkpoints)
        return self._analyses[key]

    def _against(self, name: str | None) -> ComparisonData:
        if name is None:
            return self._data
        return replace(self._data, against=name and find_label(name, self._data.short_labels()))

    def _column(self, target: str) -> int:
        if target not in self.targets:
            raise InputError(unknown("target", target, self.targets))
        return self.targets.index(target)


def _run(
    data: ComparisonData,
    added: Sequence[LabelledSearcher],
    execution: Execution,
    reuse: bool = False,
) -> Comparison:
    data = run_searchers(data, added, execution, reuse)
    warn_of_identical_repeats(data, [each.label for each in added])
    return Comparison(data)


def _known_measure(measure: str) -> str:
    if measure not in MEASURES:
        raise InputError(unknown("measure", measure, MEASURES))
    return measure


def _with_saved_searchers(
    data: ComparisonData, given: Sequence[LabelledSearcher]
) -> list[LabelledSearcher]:
    """The searchers that were given, and the others of `data`, made again from their names."""
    found = {each.label: each for each in given}
    for label, saved in data.searchers.items():
        if label not in found and (searcher := recreate(label, saved.name, saved.sweep)):
            found[label] = searcher
    if missing := [label for label in data.searchers if label not in found]:
        raise InputError(
            f"for more repeats or targets, give {', '.join(missing)} again, as the first time: "
            "a saved comparison holds neither your code nor priors"
        )
    return list(found.values())
