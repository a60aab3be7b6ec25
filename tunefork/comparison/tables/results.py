"""The tables of what the searchers achieved, on which targets, and with which versions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tunefork.comparison import statistics
from tunefork.comparison.labels import one_line
from tunefork.comparison.methodology import Performance
from tunefork.comparison.scoring.analysis import Analysis
from tunefork.comparison.scoring.scorer import CUT_OFF
from tunefork.comparison.tables.table import Table, interval
from tunefork.comparison.targets import Floats

_BOLD = "Bold, in the report and LaTeX: the best, down to the first that is significantly worse."


@dataclass(frozen=True)
class _Column:
    """A column of the summary."""

    header: str
    heading: tuple[str, str]
    """For LaTeX: its group, and its name with the unit."""
    cells: Sequence[str]
    baseline: str = ""
    samples: Mapping[str, Floats] | None = None
    """What to test for the cells in bold, by searcher; higher is better."""
    optional: bool = True


def _baseline(analysis: Analysis) -> str:
    return "random, simulated" if analysis.settings.unit == "seconds" else "random, exact"


def summary(analysis: Analysis, column: int | None = None) -> Table:
    """Every measure, on the target in that column or on all."""
    scorers, columns = analysis.scorers, list(_summary_columns(analysis, column))
    rows = [
        [label, *(each.cells[row] for each in columns)]
        for row, label in enumerate(analysis.labels.values())
    ]
    where = scorers[column or 0].target.name
    if column is None and len(scorers) > 1:
        where = f"the mean of {len(scorers)} targets"
    shown = scorers if column is None else [scorers[column]]
    cut_offs = one_line(", ".join(f"{s.cut_off} on {s.target.name}" for s in shown))
    return Table(
        f"Fraction of the optimum on {where} ({analysis.settings})",
        ["searcher", *(each.header for each in columns)],
        [*rows, [_baseline(analysis), *(each.baseline for each in columns)]],
        "Numbered columns: the optimum's cost over the best found by then. An interval is that of "
        "the column before it. In 5%: runs that came within 5% of the optimum, after a median of "
        "so many evaluations. Score: 0 is random search and 1 the optimum at once, over "
        f"evaluations and in simulated time, until random search is {CUT_OFF:.0%} of the way from "
        f"the median to the optimum; below 0 is worse than random search. Cut-off, the last "
        f"evaluation that the score counts: {cut_offs}. Overhead: the searcher's own milliseconds "
        f"for each evaluation. Rank: by score. {_BOLD}",
        bold={
            (row, number)
            for number, each in enumerate(columns, 1)
            if each.samples
            for row in _tied_with_best(each.cells, each.samples)
        },
        headings=[("", "searcher"), *(each.heading for each in columns)],
        optional={number for number, each in enumerate(columns, 1) if each.optional},
    )


def _summary_columns(analysis: Analysis, column: int | None) -> Iterator[_Column]:
    settings, found = analysis.settings, list(analysis.summaries(column).values())
    chosen = slice(None) if column is None else slice(column, column + 1)
    expected = analysis.random_fractions[chosen].mean(axis=0)
    budget = {"count": "evaluations", "fraction": "share of the space", "seconds": "simulated time"}
    group = f"fraction of the optimum, by {budget[settings.unit]}"
    for n, checkpoint in enumerate(analysis.checkpoints):
        yield _Column(
            settings.describe(checkpoint),
            (group, settings.describe(checkpoint)),
            [f"{each.fraction[checkpoint].mean:.3f}" for each in found],
            f"{expected[n]:.3f}",
            {searcher: values[:, chosen, n] for searcher, values in analysis.fractions.items()},
            optional=checkpoint != settings.limit,
        )
    intervals = [interval(each.fraction[settings.limit], 3) for each in found]
    yield _Column("95% interval", (group, "95% interval"), intervals, optional=False)
    yield _Column("in 5%", ("within 5%", "runs"), [f"{each.reached:.0%}" for each in found])
    needed = [each.evaluations_to_reach for each in found]
    yield _Column("after", ("within 5%", "evaluations"), [f"{n:.0f}" if n else "-" for n in needed])
    yield _Column(
        "score",
        ("score", "mean"),
        [_signed(each.score.mean) for each in found],
        "0",
        {searcher: values[:, chosen] for searcher, values in analysis.scores.items()},
        optional=False,
    )
    intervals = [interval(each.score, 2) for each in found]
    yield _Column("95% interval", ("score", "95% interval"), intervals, optional=False)
    yield _Column(
        "in time",
        ("score", "in time"),
        [_signed(each.score_in_time.mean) for each in found],
        "0",
        {searcher: values[:, chosen] for searcher, values in analysis.scores_in_time.items()},
    )
    overheads = ["-" if each.overhead is None else _milliseconds(each.overhead) for each in found]
    yield _Column("overhead", ("", "overhead (ms)"), overheads)
    yield _Column("rank", ("", "rank"), [f"{each.rank:.1f}" for each in found])


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.{3 if seconds < 1e-3 else 1}f}"


def by_target(analysis: Analysis) -> Table:
    marks = {1: " +", 0: "  ", -1: " -"}
    rows = [[label] for label in analysis.labels.values()]
    signs = [analysis.against_random(searcher) for searcher in analysis.labels]
    names, bold = [scorer.target.name for scorer in analysis.scorers], set()
    for column in range(len(names)):
        found = analysis.summaries(column).values()
        cells = [f"{each.fraction[analysis.settings.limit].mean:.3f}" for each in found]
        samples = {searcher: finals[:, [column]] for searcher, finals in analysis.finals.items()}
        bold |= {(row, column + 1) for row in _tied_with_best(cells, samples)}
        for row, cell, sign in zip(rows, cells, signs, strict=True):
            row.append(cell + marks[sign[column]])
    rows.append([_baseline(analysis), *(f"{f:.3f}  " for f in analysis.random_fractions[:, -1])])
    return Table(
        "Final fraction of the optimum, by target",
        ["searcher", *(f"{n}  " for n in range(1, len(names) + 1))],
        rows,
        f"{_key(names)} "
        f"+ and -: significantly above and below random search's expectation. {_BOLD}",
        bold,
        headings=[("", "searcher"), *(("final fraction of the optimum", name) for name in names)],
        may_turn=True,
    )


def methodology(analysis: Analysis) -> Table:
    rows = []
    for searcher, parts in analysis.performances.items():
        score = Performance.mean(parts).score
        overall = f"{score.mean:+z.3f}", interval(score, 3)
        each = (f"{part.score.mean:+z.3f}" for part in parts)
        rows.append([analysis.labels[searcher], *overall, *each])
    columns = zip(*analysis.performances.values(), strict=True)
    overall_scores = list(map(Performance.mean, analysis.performances.values()))
    bold = {
        (row, column)
        for column, scores in [(1, overall_scores), *enumerate(columns, 3)]
        for row in _alike([row[column] for row in rows], Performance.tied_with_best(scores))
    }
    methods = analysis.methodologies
    rows.append(["cut-off (s)", "", "", *(f"{m.end:.{0 if m.end > 99 else 2}f}" for m in methods)])
    names = [target.name for target in analysis.data.targets]
    return Table(
        f"Score by the methodology of Willemsen et al. ({analysis.settings})",
        ["searcher", "score", "95% interval", *map(str, range(1, len(names) + 1))],
        rows,
        "0 is the calculated random baseline and 1 the optimum, as a mean over the time until each "
        "target's cut-off, and then over the targets. Quote this beside other papers: tunefork's "
        "own score, in the other tables, is not comparable. Bold, in the report and LaTeX: the "
        "best, down to the first whose gap to it has a 95% bootstrap interval above 0. "
        f"{_key(names)}",
        bold,
        headings=[
            ("", "searcher"),
            ("all targets", "score"),
            ("all targets", "95% interval"),
            *(("score by target", name) for name in names),
        ],
        may_turn=True,
    )


def targets(analysis: Analysis) -> Table:
    rows = [
        [
            target.name,
            target.device,
            target.digest,
            f"{len(target.costs):,}",
            f"{np.isinf(target.costs).sum():,}",
            f"{target.costs.min():.5g}",
            f"{scorer.random_evaluations_to_near:,.0f}",
            f"{scorer.cut_off:,}",
        ]
        for scorer in analysis.scorers
        for target in [scorer.target]
    ]
    return Table(
        "Targets",
        ["name", "device", "digest", "size", "failed", "optimum", "random to 5%", "cut-off"],
        rows,
        "Random to 5%: the exact mean number of evaluations that random search needs to come "
        "within 5% of the optimum. Cut-off: the last evaluation that the score counts.",
        left=3,
    )


def provenance(analysis: Analysis) -> Table:
    rows = [
        [label, searcher_runs.description, ", ".join(map(" ".join, searcher_runs.versions.items()))]
        for label, searcher_runs in analysis.data.searchers.items()
    ]
    return Table(
        "Searchers and versions",
        ["label", "searcher", "run with"],
        rows,
        f"Conditions: {analysis.settings}. A run's seed follows from that seed, its target's "
        "digest and its repeat; runs.csv lists each.",
        left=3,
    )


def _signed(value: float) -> str:
    return f"{value:+z.2f}"


def _key(names: Sequence[str]) -> str:
    return f"Targets: {one_line(', '.join(f'{n}={name}' for n, name in enumerate(names, 1)))}."


def _tied_with_best(cells: Sequence[str], samples: Mapping[str, Floats]) -> list[int]:
    return _alike(cells, map(list(samples).index, statistics.tied_with_best(samples)))


def _alike(cells: Sequence[str], rows: Iterable[int]) -> list[int]:
    """These rows and any whose cell reads the same, since equal values are set in bold alike."""
    shown = {cells[row] for row in rows}
    return [row for row, cell in enumerate(cells) if cell in shown]
