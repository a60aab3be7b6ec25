"""`tunefork show`: explain a run, a recording or the space of a T1 file."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Table

from tunefork.cli.common import (
    AsJson,
    ParameterNames,
    bar,
    last_result,
    load_results,
    messages,
    print_json,
    results,
)
from tunefork.tuner.errors import InputError

if TYPE_CHECKING:
    from tunefork.cli.sizes_plot import SizesPlot
    from tunefork.result_analysis import Explanation, Improvement, Influence, Spread
    from tunefork.tuner.expressions.formula import ParameterValue
    from tunefork.tuner.results.result import Result, Results

_STEPS_SHOWN = 10

_MAX_VALUES_SHOWN = 40


def show(
    file: Annotated[
        Path, typer.Argument(help="A result, a journal, another tuner's results, or a T1 file.")
    ],
    name: Annotated[
        str | None,
        typer.Option(help="The problem to show, if the file has several; by default the last."),
    ] = None,
    as_json: AsJson = False,
    top: Annotated[int, typer.Option(min=1, help="How many configurations to list.")] = 10,
    plot: Annotated[
        Path | None,
        typer.Option(help="Draw the Pareto front, or the sizes, to this .png, .svg or .pdf file."),
    ] = None,
    parameters: ParameterNames = None,
) -> None:
    """Explain a run, a recording or a T1 file.

    For measurements, it shows the best configurations, the spread of times, and which parameters
    matter. For several sizes of one kernel, it shows what wins where. For a T1 problem file, it
    shows the space, which does not need the kernel.
    """
    from tunefork.cli.front_plot import FrontPlot
    from tunefork.cli.report import print_result, summary
    from tunefork.cli.sizes_plot import SizesPlot
    from tunefork.problem_files.t1.parsing import is_t1
    from tunefork.result_analysis import explain

    if file.suffix.lower() == ".py":
        raise InputError(f"{file} is a program, which only `tunefork tune` runs")
    if is_t1(file) and parameters is None:
        if name is not None:
            raise InputError(
                "--name selects one of several results, but a T1 file holds one problem"
            )
        if plot:
            raise InputError("--plot draws measurements, and a T1 file has none")
        _show_t1(file, as_json)
        return
    loaded = load_results(file, name, parameters)
    if sizes := SizesPlot.all_of(loaded):
        _show_sizes(loaded, sizes, plot, as_json, top)
        return
    result = last_result(loaded)
    explanation = explain(result) if result.ranking else None
    front = FrontPlot(result) if result.objectives and result.ranking else None
    if plot:
        if not front:
            raise InputError(
                f"{result.name} has no front to plot, which takes a winner and several objectives; "
                "`tunefork tune` takes --objective repeatedly, also for a recording"
            )
        front.save(plot)
        messages.print(f"Drew the front to {plot}.", style="dim", soft_wrap=True)
    if as_json:
        print_json(summary(result, top) | {"explanation": explanation})
        return
    print_result(result, top)
    for line in front.text(results.width, results.options.ascii_only) if front else ():
        results.print(line, soft_wrap=True)
    if explanation:
        _print_explanation(result, explanation)


def _show_sizes(
    loaded: Results, sizes: list[SizesPlot], plot: Path | None, as_json: bool, top: int
) -> None:
    from tunefork.cli.report import summary
    from tunefork.result_analysis import explain

    if plot:
        sizes[0].save(sizes, plot)
        messages.print(f"Drew the sizes to {plot}.", style="dim", soft_wrap=True)
    *_, last = loaded.values()
    if as_json:
        explanation = explain(last) if last.ranking else None
        by_device = [each.summary() for each in sizes]
        print_json(summary(last, top) | {"explanation": explanation, "by_size": by_device})
        return
    for each in sizes:
        each.print()
        results.print()
    messages.print(f"For one size, add --name, as in --name {last.name!r}.", soft_wrap=True)


def _print_explanation(result: Result, explanation: Explanation) -> None:
    from tunefork.tuner.results.measurement import TIME

    if len(result.ranking) < 2:
        return
    unit = "ms" if result.objective == TIME else "cost"
    if result.objectives:
        results.print(f"\nThe statistics below are for {result.objective} alone.", style="dim")
    if result.finalists:
        results.print(
            "\nThe statistics below use the times from the search. The winner was timed again "
            "afterwards, so its time above may differ from the best one here.",
            style="dim",
        )
    _print_spread(explanation.spread, unit)
    _print_parameters(explanation.parameters, explanation.spread.best, unit)
    order = "The search's path" if result.searcher else "Improvements in the file's order"
    _print_improvements(order, explanation.path, len(result.measurements), unit)


def _print_spread(spread: Spread, unit: str) -> None:
    _print_heading("The spread of times" if unit == "ms" else "The spread of costs")
    results.print(
        f"best {spread.best:.4g}, median {spread.median:.4g}, worst {spread.worst:.4g}; "
        f"half lie from {spread.lower_quartile:.4g} to {spread.upper_quartile:.4g}"
    )
    counts = [bucket.count for bucket in spread.histogram]
    if spread.within:
        near = ", ".join(f"{count:,} within {margin}" for margin, count in spread.within.items())
        results.print(f"Of {sum(counts):,} ok: {near} of the best")
    table = _table(f"from {unit}", "to", "count", last="")
    for bucket in spread.histogram:
        drawn = bar(bucket.count / max(counts))
        table.add_row(f"{bucket.low:.4g}", f"{bucket.high:.4g}", f"{bucket.count:,}", drawn)
    results.print(table)


def _print_parameters(influences: list[Influence], best: float, unit: str) -> None:
    _print_heading("Which parameters matter")
    table = _table("parameter", "explains", "winner", "best median", last=f"best otherwise, {unit}")
    for influence in influences:
        table.add_row(
            influence.parameter,
            "?" if influence.importance is None else f"{influence.importance:.0%}",
            str(influence.best_value),
            str(influence.best_median_value),
            _cost_relative_to(influence.best_otherwise, best),
        )
    results.print(table)
    results.print(
        "explains: its average effect, as a share of the variance in rank (? if too few)\n"
        "best otherwise: the best that was measured with any value but the winner's\n"
        "A parameter that matters only with certain values of the others can explain 0%.",
        style="dim",
    )


def _print_improvements(title: str, path: list[Improvement], evaluations: int, unit: str) -> None:
    from tunefork.tuner.expressions.formula import describe_config

    _print_heading(f"{title}: {len(path)} new bests in {evaluations:,} evaluations")
    table = _table("evaluation", unit, last="what changed")
    shown = path if len(path) <= _STEPS_SHOWN else [path[0], *path[1 - _STEPS_SHOWN :]]
    for before, step in zip([None, *shown], shown, strict=False):
        changed = {k: v for k, v in step.config.items() if not before or before.config[k] != v}
        table.add_row(f"{step.evaluation:,}", f"{step.cost:.4g}", describe_config(changed))
    results.print(table)
    if len(shown) < len(path):
        results.print(f"{len(path) - len(shown)} early steps are left out", style="dim")


def _cost_relative_to(cost: float | None, best: float) -> str:
    if cost is None:
        return "all failed"
    return f"{cost:.4g} ({cost / best - 1:+.1%})" if best > 0 else f"{cost:.4g}"


def _print_heading(text: str) -> None:
    results.print(f"\n{text}", style="bold")


def _table(*right_aligned: str, last: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for header in right_aligned:
        table.add_column(header, justify="right", overflow="fold")
    table.add_column(last, overflow="fold")
    return table


def _show_t1(path: Path, as_json: bool) -> None:
    from tunefork.problem_files.t1.parsing import T1Warning
    from tunefork.problem_files.t1.reader import T1File, summarize

    with warnings.catch_warnings(record=True, action="always", category=T1Warning) as caught:
        t1_summary = summarize(T1File(path))
    notes = list(dict.fromkeys(str(w.message) for w in caught if w.category is T1Warning))
    if as_json:
        print_json(asdict(t1_summary) | {"warnings": notes})
        return
    heading = "about " * (not t1_summary.count_is_exact) + (
        f"{t1_summary.configurations:,} configurations, of {t1_summary.combinations:,} combinations"
    )
    results.print(f"{path}: {heading}\n", style="bold", soft_wrap=True)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in "parameter", "values":
        table.add_column(title, overflow="fold")
    for name, values in t1_summary.parameters.items():
        table.add_row(name, _format_values(values))
    results.print(table)
    for title, lines, style in [
        ("Conditions", t1_summary.conditions, ""),
        ("Warnings", notes, "yellow"),
        ("Errors that prevent tuning it here", t1_summary.obstacles, "red"),
    ]:
        if lines:
            results.print(f"\n{title}", style="bold")
        for line in lines:
            results.print(f"  {line}", style=style, soft_wrap=True)


def _format_values(values: Sequence[ParameterValue]) -> str:
    if len(values) <= _MAX_VALUES_SHOWN:
        return ", ".join(map(str, values))
    return f"{_format_values(values[:10])}, ..., {values[-1]} ({len(values):,} values)"
