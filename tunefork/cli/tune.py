"""`tunefork tune`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunefork.cli.common import AsJson, print_json, results
from tunefork.tuner.errors import InputError, TuningError, unknown

if TYPE_CHECKING:
    from tunefork.cli.library import Choice, Survey
    from tunefork.searchers import Bayes
    from tunefork.tuner.problem import Problem
    from tunefork.tuner.result import Result

_INTERRUPTED = 130


def _option(panel: str, help_text: str, *names: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        *names, help=help_text, rich_help_panel=panel, show_default=False
    )
    return option


def tune(
    target: Annotated[
        str, typer.Argument(help="A built-in kernel, all, or a recording to replay.")
    ],
    size: Annotated[str | None, _option("Kernel", "Such as m=256,n=256,k=256.")] = None,
    precision: Annotated[str | None, _option("Kernel", "Such as float32, the default.")] = None,
    variant: Annotated[str | None, _option("Kernel", "Of gemv; by default, each.")] = None,
    space: Annotated[str | None, _option("Kernel", "One that `tunefork kernels` lists.")] = None,
    searcher: Annotated[str | None, _option("Search", "Such as pso, or pso:swarm_size=16.")] = None,
    prior: Annotated[
        list[Path] | None, _option("Search", "A result from another device or size. Repeatable.")
    ] = None,
    budget: Annotated[int | None, _option("Search", "How many configurations to try.")] = None,
    fraction: Annotated[float | None, _option("Search", "The same, as a share.")] = None,
    seconds: Annotated[float | None, _option("Search", "How long to search.")] = None,
    seed: Annotated[int | None, _option("Search", "Fixes the search.")] = None,
    batch: Annotated[int | None, _option("Search", "Proposals in flight.")] = None,
    model: Annotated[str | None, _option("Search", "linear or mlp, after the search.")] = None,
    top: Annotated[int | None, _option("Search", "How many predictions to measure.")] = None,
    device: Annotated[str | None, _option("Measuring", "An index, or part of a name.")] = None,
    timeout: Annotated[float | None, _option("Measuring", "Seconds to compile or launch.")] = None,
    runs: Annotated[int | None, _option("Measuring", "A fixed number of timings.")] = None,
    cold_cache: Annotated[
        bool, _option("Measuring", "Flush before each launch.", "--cold-cache")
    ] = False,
    baseline: Annotated[str | None, _option("Measuring", "Such as WGS=64,WPT=1.")] = None,
    journal: Annotated[Path | None, _option("Files", "By default, in your state folder.")] = None,
    fresh: Annotated[bool, _option("Files", "Do not resume from the journal.", "--fresh")] = False,
    output: Annotated[
        Path | None, _option("Files", "Save the result here.", "--output", "-o")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find the best configuration of a kernel."""
    from tunefork import Final, Journal, Result, Timing, api
    from tunefork.cli.library import Choice, default_journal

    if output:
        _require_free(output, [Path(target), *([journal] if journal else []), *(prior or [])])
    choice = Choice(_assignments("--size", size or ""), precision, variant, space)
    final = Final(baseline=_assignments("--baseline", baseline) if baseline else None)

    def search(problem: Problem | Result) -> Result:
        path = journal or (None if isinstance(problem, Result) else default_journal(problem))
        return api.tune(
            problem,
            searcher=_informed(searcher, prior) if prior else searcher,
            budget=budget,
            fraction=fraction,
            seconds=seconds,
            seed=seed,
            batch=batch,
            model=model,
            top=top,
            device=device,
            timeout=timeout,
            runs=runs,
            timing=Timing(cold_cache=cold_cache),
            final=final,
            journal=path and Journal(path, fresh),
            progress=True,
        )

    if choice.is_several(target):
        if baseline:
            raise InputError("--baseline is for one kernel, and of gemv for one --variant")
        _report_survey(choice.tune_each(target, device, search), output, as_json)
        return
    try:
        result = search(_open(target, choice, device))
    except TuningError as error:
        if error.result is not None:
            _report(error.result, output, as_json)
        raise
    if _report(result, output, as_json) == "interrupted":
        raise typer.Exit(_INTERRUPTED)


def _require_free(output: Path, in_use: list[Path]) -> None:
    if output.is_dir():
        raise InputError(f"--output {output} is a folder")
    if output.suffix == ".csv":
        raise InputError("--output saves JSON; `tunefork export` makes CSV from that")
    if output.resolve() in [path.resolve() for path in in_use]:
        raise InputError(f"--output would overwrite {output}, which this run reads")


def _open(target: str, choice: Choice, device: str | None) -> Problem | Result:
    from tunefork import load
    from tunefork.kernels.catalogue import FAMILIES

    if target in FAMILIES:
        return choice.problem(target, device)
    if Path(target).suffix in (".py", ".cl", ".cu"):
        raise InputError("a kernel of your own is tuned from Python, with tunefork.tune(problem)")
    if not Path(target).exists():
        raise InputError(f"{unknown('kernel', target, [*FAMILIES, 'all'])}; nor is it a file")
    if choice.sizes or choice.precision or choice.variant or choice.space:
        raise InputError("--size, --precision, --variant and --space are for built-in kernels")
    return load(target)


def _informed(searcher: str | None, priors: list[Path]) -> Bayes:
    from tunefork.searchers.registry import as_bayes

    if not (bayes := as_bayes(searcher or "bayes")):
        raise InputError(f"--prior is for the searcher bayes, not for {searcher}")
    return bayes.with_priors(priors)


def _assignments(option: str, text: str) -> dict[str, int]:
    pairs = re.split(r"[,;\s]+", re.sub(r"\s*=\s*", "=", text))
    values = {}
    for pair in filter(None, pairs):
        if not (match := re.fullmatch(r"(\w+)=(-?[0-9]{1,18})", pair)):
            raise InputError(
                f"{option} takes name=integer pairs, such as m=256,n=256; not {pair!r}"
            )
        if match[1] in values:
            raise InputError(f"{option} gives {match[1]} twice")
        values[match[1]] = int(match[2])
    return values


def _report(result: Result, output: Path | None, as_json: bool) -> str:
    """Show the result before saving it, which may fail. Returns why the search stopped."""
    from tunefork.cli.report import print_result, summary

    if as_json:
        print_json(summary(result))
    else:
        print_result(result)
        results.print()
    if output and result.measurements:
        result.save(output)
    return result.stop_reason


def _report_survey(survey: Survey, output: Path | None, as_json: bool) -> None:
    from tunefork import Results

    if as_json:
        print_json(survey.summaries())
    else:
        survey.print_table()
    if output and (measured := {n: r for n, r in survey.results.items() if r.measurements}):
        Results(measured).save(output)
    if survey.interrupted:
        raise typer.Exit(_INTERRUPTED)
    if survey.errors:
        raise TuningError(f"could not tune {', '.join(survey.errors)}")
