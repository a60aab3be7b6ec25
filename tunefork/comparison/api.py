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
    """Compare searchers by running each of them many times on the same recordings.

    Every searcher gets the same targets, budget and seeds.

    Args:
        targets: Recordings (files, folders or results), problems or functions. Give one, a list, or
            a dict by name. The default is the recordings that ship with tunefork.
        searchers: Names such as `"pso:swarm_size=8|16"`, classes, objects, or functions from a
            target's name to a searcher. Give one, a list, or a dict by label.
        budget: The number of evaluations in each run. It is 100 if no other limit is given.
        repeats: The number of runs of each searcher on each target.
        seed: The seed from which, with the target's content and the repeat, each run's is derived.
        fraction: The budget as a fraction of each target's space.
        seconds: The budget in simulated seconds. The first limit to be reached ends a run.
        methodology: Whether to give each target the time budget of Willemsen et al. (2024), and add
            their score. A number sets their cut-off, which is otherwise 0.95.
        batch: The number of proposals that may be pending at once. The default is 1, or with
            `compilers` as many as `tune` would use.
        compilers: The number of parallel builds to simulate, beside one device.
        overhead: Whether the searcher's own time counts as simulated time.
        noise: The log-normal noise on the costs that searchers receive; 0.02 is 2%. Runs are scored
            by the true costs.
        priors: Results, or the paths of their files, for every `bayes` searcher to learn from.
        transfer: Whether every `bayes` searcher also gets the other targets of the same kernel as
            priors.
        against: The label of a searcher to test each of the others against. By default, all pairs
            are tested.
        jobs: The number of worker processes, or `"ray"` for a Ray cluster. The default is one for
            each core.
        timeout: The seconds that a searcher may take to propose something new. `math.inf` removes
            the limit.
        journal: A file that keeps each run as it finishes, so that repeating the call resumes.
        progress: Whether to show a progress bar.

    Returns:
        The runs and their statistics. A searcher with a run that failed is listed in `failures`.

    Raises:
        TuningError: If an argument is invalid, or every searcher failed.

    Examples:
        >>> from tunefork import Function, Space, compare
        >>> target = Function(lambda x, y: x + y, Space({"x": range(1, 9), "y": range(1, 9)}))
        >>> comparison = compare(target, ["random", "pso"], budget=10, repeats=3, jobs=1)
        >>> comparison.curves("pso", comparison.targets[0]).shape
        (3, 10)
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
    """The runs of several searchers on several targets, with their statistics and figures.

    `compare` and `Comparison.load` return it, and printing it shows its tables. Several methods
    share two arguments. `at` is a list of checkpoints in the budget's unit: evaluations, fractions
    of the space or seconds. `against` is the label of a searcher to test the others against, or
    `""` to test all pairs.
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
        """The names of the targets."""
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
        """Return this comparison extended with more searchers, targets or repeats.

        Only the new runs are made. When you add targets or repeats, you must give again any
        searchers that are your own code or have priors.

        Args:
            searchers: The searchers to add, as for `compare`. One with an existing label replaces
                it.
            targets: The targets to add, as for `compare`.
            repeats: The new total number of repeats.
            priors: As for `compare`.
            transfer: As for `compare`.
            jobs: As for `compare`.
            timeout: As for `compare`.
            journal: As for `compare`.
            progress: As for `compare`.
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
        """Choose the best setting of each sweep on some targets, and compare on the others.

        Args:
            on: The targets to choose on, each given by part of its name, kernel or device.
            report_on: The targets of the returned comparison. The default is all the others.
        """
        return Comparison(hold_out(self._data, on, report_on))

    def select(self, searchers: Names = None, targets: Names = None) -> Comparison:
        """Return a comparison of only some searchers and targets, in the order given.

        Args:
            searchers: Labels, names of sweeps, or patterns such as `"pso:*"`. The default is all.
            targets: Names, or parts of a name, kernel or device. The default is all.
        """
        return Comparison(selection.select(self._data, searchers, targets))

    def rename(
        self, searchers: Mapping[str, str] | None = None, targets: Mapping[str, str] | None = None
    ) -> Comparison:
        """Return this comparison with new names for searchers or targets.

        Args:
            searchers: A dict from old labels to new ones.
            targets: A dict from old names to new ones.
        """
        return Comparison(selection.rename(self._data, searchers, targets))

    def summary(
        self, target: str | None = None, at: Sequence[float] | None = None
    ) -> dict[str, Summary]:
        """Return each searcher's statistics, by label.

        Args:
            target: The name of one target. By default, the statistics are means over all targets.
            at: The checkpoints at which to report the fraction of the optimum.
        """
        column = None if target is None else self._column(target)
        return self._analysis(at).summaries(column)

    def differences(
        self, measure: str = "score", *, against: str | None = None
    ) -> list[Difference]:
        """Test each pair of searchers for a significant difference.

        Args:
            measure: Either `"score"`, or `"fraction"` for the final fraction of the optimum.
            against: The label of a searcher to test the others against, in place of all pairs.
        """
        return self._analysis(against=against).differences[_known_measure(measure)]

    def friedman(self, measure: str = "score", *, against: str | None = None) -> RankTest:
        """Run Friedman's test of whether the searchers rank alike over the targets.

        Args:
            measure: Either `"score"`, or `"fraction"` for the final fraction of the optimum.
            against: The label of the searcher that the critical difference is relative to.
        """
        return self._analysis(against=against).friedman(_known_measure(measure))

    def notes(self, *, against: str | None = None) -> list[str]:
        """Return the failures and warnings that are printed below the tables."""
        return list(all_notes(self._analysis(against=against)))

    def curves(self, searcher: str, target: str) -> Floats:
        """Return the fraction of the optimum that each run had reached after each evaluation.

        Args:
            searcher: The searcher's label.
            target: The target's name.

        Returns:
            An array with a row for each repeat and a column for each evaluation. The row of a run
            that failed is NaN.
        """
        analysis = self._analysis()
        scorer = analysis.scorers[self._column(target)]
        runs = analysis.runs(find_label(searcher, analysis.labels), scorer)
        return scorer.fraction(scorer.by_evaluations(runs))

    def table(self, at: Sequence[float] | None = None, *, against: str | None = None) -> str:
        """Return the tables as text, as `print` shows them."""
        return tables.as_text(self._analysis(at, against))

    def latex(
        self,
        kind: str = "table",
        *,
        width: str | float = "page",
        at: Sequence[float] | None = None,
        against: str | None = None,
    ) -> str:
        """Return one of the tables as LaTeX.

        Args:
            kind: The name of the table's file in a saved comparison, without its suffix.
            width: The width of the table, as for `plot`.
            at: The checkpoints to report.
            against: The label of a searcher to test the others against.
        """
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
        """Return one of the figures as a Matplotlib figure, which you can edit or save.

        Args:
            kind: The name of the figure's file, such as `"convergence"` or `"violins"`.
            width: Either `"column"` or `"page"` of a two-column paper, or a number of inches.
            bands: Whether to draw 95% intervals around the lines. By default they are drawn for up
                to eight lines.
            log_x: Whether the x-axis is logarithmic, where the figure has a numeric one.
            log_y: Whether the y-axis of a convergence figure is logarithmic.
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
