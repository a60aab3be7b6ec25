"""The notes below a comparison's tables: failures, and what limits the meaning of its figures."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from tunefork.comparison import statistics
from tunefork.comparison.data import ComparisonData, Run, SearcherRuns
from tunefork.comparison.scoring.analysis import Analysis

logger = logging.getLogger(__name__)

_QUICK_SECONDS = 0.001
_FEWEST_REPEATS = 10


def all_notes(analysis: Analysis) -> Iterator[str]:
    """Failures and caveats that affect how to read the results."""
    yield from analysis.data.notes
    for searcher, reason in all_failures(analysis.data).items():
        yield f"{searcher} failed: {reason}"
    for searcher, searcher_runs in analysis.data.searchers.items():
        runs = [run for repeats in searcher_runs.runs.values() for run in repeats]
        if short := [len(run.indices) for run in runs if run.stopped_early]:
            where = ", ".join(
                f"{count} on {name}"
                for name, repeats in searcher_runs.runs.items()
                if (count := sum(run.stopped_early for run in repeats))
            )
            yield (
                f"{searcher} had nothing new to propose in {len(short)} of {len(runs)} runs "
                f"({where}), "
                f"after a median of {np.median(short):g} evaluations; each keeps its best."
            )
        if noted := [run.notes[0] for run in runs if run.notes]:
            yield f"{searcher} has a note on {len(noted)} of {len(runs)} runs, like: {noted[0]}"
        yield from _identical_repeats(searcher, searcher_runs)
        if _is_earlier_bayes(searcher_runs.description, runs):
            yield (
                f"The runs of {searcher} were made by release 0.1.0, whose bayes had another "
                "algorithm. Add it again to replace them."
            )
    finished = [np.isfinite(runs).sum(axis=0) for runs in analysis.finals.values()]
    if np.min(finished) < _FEWEST_REPEATS:
        yield "With so few repeats the intervals are too narrow, and the tests lack power."
    if len(analysis.labels) > 1:
        yield from _too_few_targets(analysis)
    for scorer in analysis.scorers:
        if scorer.shifted:
            yield (
                f"{scorer.target.name} has costs of zero or less, so its fractions are of "
                "costs moved and scaled to put the optimum at 1 and the median at 2."
            )
        if analysis.settings.overhead and scorer.target.seconds.mean() < _QUICK_SECONDS:
            yield (
                f"Evaluations of {scorer.target.name} take so little time that the figures in "
                "time mostly show the overhead of the searchers and the loop."
            )
        if analysis.settings.compilers and not scorer.target.compile_seconds.any():
            yield f"{scorer.target.name} has no compile times, so compilers save no time there."
        if not scorer.cut_off:
            yield (
                f"On {scorer.target.name} random search is near the optimum from the first "
                "evaluation, so every score is 0."
            )


def _is_earlier_bayes(description: str, runs: Sequence[Run]) -> bool:
    """Only runs from a version 1 file lack their overhead, also once they are saved again."""
    from_version_1 = any(run.overhead is None and not run.error for run in runs)
    return from_version_1 and re.match(r"bayes($|[:+])", description) is not None


def _too_few_targets(analysis: Analysis) -> Iterator[str]:
    count = len(analysis.scorers)
    needed = statistics.targets_needed(len(analysis.labels), bool(analysis.against))
    if unmet := [f"{test} needs {n}" for test, n in needed.items() if n > count]:
        fewer_pairs = len(analysis.labels) > 2 and count >= statistics.FEWEST_SIGNS
        yield (
            f"With so few targets ({count}), some tests across targets cannot reach "
            f"significance, whatever the results: {', '.join(unmet)}."
            + " Testing against one searcher needs fewer."
            * (fewer_pairs and not analysis.against)
        )


def all_failures(data: ComparisonData) -> dict[str, str]:
    """The error of each searcher that failed, in all of its runs or in some."""
    partial = {label: _failed_runs(searcher) for label, searcher in data.searchers.items()}
    return {label: text for label, text in partial.items() if text} | dict(data.failures)


def _failed_runs(searcher: SearcherRuns) -> str:
    every = [run for runs in searcher.runs.values() for run in runs]
    if not (errors := [run.error for run in every if run.error]):
        return ""
    effect = "which its figures leave out"
    if lost := [name for name, runs in searcher.runs.items() if all(run.error for run in runs)]:
        effect += f" (none finished on {', '.join(lost)}, so there each counts with what it found)"
    return f"in {len(errors)} of {len(every)} runs, {effect}. The first: {errors[0]}"


def warn_of_identical_repeats(data: ComparisonData, labels: Collection[str]) -> None:
    """Log that note for these searchers, since a program may never print the notes."""
    for label, searcher in data.searchers.items():
        if label in labels and not _is_deterministic(searcher):
            for warning in _identical_repeats(label, searcher):
                logger.warning(warning)


def _is_deterministic(searcher: SearcherRuns) -> bool:
    """Whether it is meant to do the same in every repeat."""
    return searcher.description == "full"


def _identical_repeats(label: str, searcher: SearcherRuns) -> Iterator[str]:
    """A message, if on some target all repeats measured the same configurations in one order."""
    if not (names := [name for name, runs in searcher.runs.items() if _are_identical(runs)]):
        return
    if _is_deterministic(searcher):
        yield f"{label} is deterministic, so its repeats are identical."
        return
    where = "every target" if len(names) == len(searcher.runs) > 1 else ", ".join(names)
    yield (
        f"The repeats of {label} are identical on {where}, so they count as one run, and its "
        "intervals and tests mislead. Unless it is deterministic, it should draw from the rng "
        "that start receives."
    )


def _are_identical(runs: Sequence[Run]) -> bool:
    orders = [run.indices for run in runs if not run.error]
    # Under a budget in seconds, copies of one run may end a little apart.
    shortest = min(map(len, orders), default=0)
    if len(orders) < 2 or not shortest or 2 * shortest <= max(map(len, orders)):
        return False
    return all((order[:shortest] == orders[0][:shortest]).all() for order in orders)
