"""`tunefork tune`: run the search, print and save the results, and set the exit status."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunefork.cli import EXIT_INTERRUPTED
from tunefork.cli.common import AsJson, ParameterNames, messages, print_json, results, split_names
from tunefork.cli.help import option
from tunefork.tuner.errors import InputError, TuningError

if TYPE_CHECKING:
    from tunefork import Result, Results
    from tunefork.cli.report import KernelRow
    from tunefork.cli.tune_target import KernelOptions, ResolvedTarget
    from tunefork.searchers import Bayes


def tune(
    target: Annotated[
        str,
        typer.Argument(
            help="What to tune: a built-in kernel such as gemm, all of them (all), a CLBlast "
            "kernel such as clblast:Xgemm, a Python or T1 problem file, or a recording."
        ),
    ],
    size: Annotated[
        list[str] | None,
        option(
            "Kernel",
            "The problem size, such as m=256,n=256. For several sizes, repeat it or give a "
            "range: m=64..4096 doubles at each step. matmul also takes transpose_a=true and "
            "transpose_b=true.",
        ),
    ] = None,
    precision: Annotated[
        str | None, option("Kernel", "The element type of a built-in kernel; float32 by default.")
    ] = None,
    variant: Annotated[
        str | None, option("Kernel", "The variant of gemv to tune; all of them by default.")
    ] = None,
    space: Annotated[
        str | None,
        option("Kernel", "The space to search, among those that `tunefork kernels` lists."),
    ] = None,
    objective: Annotated[
        list[str] | None, option("Search", "What to minimise, such as energy_j. Repeatable.")
    ] = None,
    bound: Annotated[
        list[str] | None,
        option(
            "Search", "A condition that the winner must meet, such as 'error < 1e-3'. Repeatable."
        ),
    ] = None,
    searcher: Annotated[
        str | None, option("Search", "The search algorithm, such as pso or pso:swarm_size=16.")
    ] = None,
    prior: Annotated[
        list[Path] | None,
        option(
            "Search", "A result from another device or size, for bayes to learn from. Repeatable."
        ),
    ] = None,
    budget: Annotated[
        int | None, option("Search", "How many configurations to try, over all sizes.")
    ] = None,
    fraction: Annotated[
        float | None, option("Search", "The budget as a fraction of the space.")
    ] = None,
    seconds: Annotated[
        float | None, option("Search", "The time limit of the search. Re-timing comes on top.")
    ] = None,
    seed: Annotated[
        int | None,
        option("Search", "The random seed. With --batch, it makes the search repeatable."),
    ] = None,
    batch: Annotated[
        int | None, option("Search", "How many proposals may be waiting for their costs at once.")
    ] = None,
    model: Annotated[
        str | None,
        option(
            "Search",
            "A model, linear or mlp, whose best predictions are measured after the search.",
        ),
    ] = None,
    top: Annotated[
        int | None, option("Search", "How many of the model's predictions to measure.")
    ] = None,
    device: Annotated[
        str | None,
        option(
            "Measuring",
            "A device's index or part of its name; several, as in 0,1; all; or ray for a cluster.",
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        option("Measuring", "The time limit in seconds for one compilation or one launch."),
    ] = None,
    runs: Annotated[
        int | None, option("Measuring", "A fixed number of timed launches for each configuration.")
    ] = None,
    cold_cache: Annotated[
        bool, option("Measuring", "Evict the device's caches before each launch.", "--cold-cache")
    ] = False,
    baseline: Annotated[
        str | None,
        option("Measuring", "A configuration to compare the winner with, such as WGS=64,T=float."),
    ] = None,
    finalists: Annotated[
        int | None,
        option("Measuring", "How many of the best configurations to time again; 0 for none."),
    ] = None,
    journal: Annotated[
        Path | None,
        option("Files", "The file that lets the run resume; by default, one in your state folder."),
    ] = None,
    no_journal: Annotated[
        bool, option("Files", "Neither read nor write a journal.", "--no-journal")
    ] = False,
    fresh: Annotated[
        bool,
        option(
            "Files", "Measure everything again, instead of resuming from the journal.", "--fresh"
        ),
    ] = False,
    output: Annotated[
        Path | None, option("Files", "The JSON file to save the result to.", "--output", "-o")
    ] = None,
    store: Annotated[
        bool, option("Files", "Keep the winner in the parameter database.", "--store/--no-store")
    ] = True,
    parameters: ParameterNames = None,
    as_json: AsJson = False,
) -> None:
    """Find the best configuration of a kernel. Options override what a T1 file says."""
    from tunefork import Final, Journal, Timing, api
    from tunefork.cli.name_value_pairs import parse_config
    from tunefork.cli.size_option import as_integers, parse_sizes
    from tunefork.cli.tune_target import KernelOptions, log_t1_warnings, resolve_target
    from tunefork.problem_files.python_file import users_code

    if no_journal and journal:
        raise InputError("give --journal or --no-journal, not both")
    if parameters is not None and not Path(target).exists():
        raise InputError(f"--parameters is for a file of measurements, and there is no {target}")
    final = Final() if finalists is None else Final(finalists=finalists)
    inputs = [Path(target), *([journal] if journal else []), *(prior or [])]
    if output:
        _check_output_path(output, inputs)
    sizes, kernel_options = parse_sizes(size or ()), KernelOptions({}, precision, variant, space)

    def run(resolved: ResolvedTarget) -> Result | Results:
        path = None if no_journal else journal or resolved.journal
        baseline_config = (
            parse_config("--baseline", baseline, resolved.spaces) if baseline else None
        )
        settings = resolved.settings(
            searcher=_bayes_with_priors(searcher, prior) if prior else searcher,
            budget=budget,
            fraction=fraction,
            seconds=seconds,
            device=device,
        )
        with users_code():
            return api.tune(
                resolved.target,
                **settings,
                seed=seed,
                batch=batch,
                model=model,
                top=top,
                timeout=timeout,
                runs=runs,
                timing=Timing(cold_cache=cold_cache),
                final=replace(final, baseline=baseline_config),
                objective=objective or None,
                bounds=bound,
                observers=resolved.observers([*(objective or ()), *(bound or ())]),
                journal=path and Journal(path, fresh),
                progress=True,
                store=store and resolved.has_kernels,
            )

    if kernel_options.selects_several(target):
        if baseline:
            raise InputError("--baseline is for one kernel, so gemv needs a --variant")
        if len(sizes) > 1:
            raise InputError("several sizes are for one kernel, so gemv needs a --variant")
        kernel_options = replace(kernel_options, sizes=as_integers(sizes[0] if sizes else {}))
        rows, interrupted = _tune_kernels(target, kernel_options, device, run)
        _report_kernels(rows, output, as_json)
        _exit_on_failure(interrupted, [row.name for row in rows if row.error])
        return
    with log_t1_warnings():
        resolved = resolve_target(target, kernel_options, sizes, device, split_names(parameters))
        if not output and (output := resolved.output()):
            _check_output_path(output, inputs)
        try:
            outcome = run(resolved)
        except TuningError as error:
            if error.result is None:
                raise
            _report(error.result, output, as_json)
            if as_json or not _is_lack_of_winner(error):
                raise
            # The causes have just been printed.
            names = ", ".join(result.name for result in _as_list(error.result))
            raise TuningError(f"{names}: no configuration is ok") from None
    _report(outcome, output, as_json)
    tuned = _as_list(outcome)
    _exit_on_failure(any(map(_was_interrupted, tuned)), [r.name for r in tuned if not r.ranking])


def _check_output_path(output: Path, inputs: list[Path]) -> None:
    if output.is_dir():
        raise InputError(f"--output {output} is a folder")
    if output.suffix == ".csv":
        raise InputError("--output saves JSON; `tunefork export` makes CSV from that")
    if output.resolve() in [path.resolve() for path in inputs]:
        raise InputError(f"--output would overwrite {output}, which this run reads")


def _bayes_with_priors(searcher: str | None, priors: list[Path]) -> Bayes:
    from tunefork.searchers.registry import as_bayes

    if not (bayes := as_bayes(searcher or "bayes")):
        raise InputError(f"--prior is for the searcher bayes, not for {searcher}")
    return bayes.with_priors(priors)


def _tune_kernels(
    target: str,
    options: KernelOptions,
    device: str | None,
    run: Callable[[ResolvedTarget], Result | Results],
) -> tuple[list[KernelRow], bool]:
    """Tune each variant of a family, or of all families, and continue after failures.

    Returns the rows of the final table, and whether the user interrupted the run.
    """
    from tunefork.cli.tune_target import ResolvedTarget

    rows: list[KernelRow] = []
    interrupted = False
    try:
        for name, family, own_options in options.expand(target):
            try:
                resolved = ResolvedTarget.built_in(own_options.problem(family, device))
                rows += _kernel_rows(name, run(resolved), None)
            except TuningError as error:
                rows += _kernel_rows(name, error.result, error)
            if any(row.result is not None and _was_interrupted(row.result) for row in rows):
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        interrupted = True
    # A mistake in the options fails every kernel with the same error, so report it once.
    errors = [row.error for row in rows if row.error]
    if all(row.result is None for row in rows) and len(set(map(str, errors))) == 1:
        raise errors[0]
    return rows, interrupted


def _kernel_rows(
    name: str, outcome: Result | Results | None, error: TuningError | None
) -> list[KernelRow]:
    """One row for the kernel, or one for each kind of device that it ran on."""
    from tunefork import Results
    from tunefork.cli.report import KernelRow

    if not isinstance(outcome, Results):
        return [KernelRow(name, outcome, error)]
    return [
        KernelRow(f"{name} on {label.partition(' on ')[2]}", result, _device_error(result, error))
        for label, result in outcome.items()
    ]


def _device_error(result: Result, run_error: TuningError | None) -> TuningError | None:
    """The error of one kind of device. `run_error` may have come from another kind."""
    from tunefork.tuner.search.loop import StopReason

    if result.stop_reason == StopReason.ERROR:
        return run_error
    try:
        _ = result.best
    except TuningError as no_winner:
        return no_winner
    return None


def _is_lack_of_winner(error: TuningError) -> bool:
    """Whether the error only says why the configurations of its result failed."""
    from tunefork import Result

    try:
        _ = error.result.best if isinstance(error.result, Result) else error.result.best_name
    except TuningError as no_winner:
        tuned = _as_list(error.result)
        failed = any(r.measurements for r in tuned) and not any(r.out_of_bounds for r in tuned)
        return str(error) == str(no_winner) and failed
    return False


def _report(outcome: Result | Results, output: Path | None, as_json: bool) -> None:
    from tunefork import Results
    from tunefork.cli.report import print_result, print_workload, summary
    from tunefork.cli.sizes_plot import SizesPlot

    tuned = _as_list(outcome)
    with _saved_first(tuned, output):
        if as_json:
            summaries = [summary(result) for result in tuned]
            print_json(summaries if isinstance(outcome, Results) else summaries[0])
            return
        plots = SizesPlot.all_of(outcome) if isinstance(outcome, Results) else []
        if plots and getattr(outcome, "workload", None) and not tuned[0].accumulates_finalists:
            print_workload(tuned)
        else:
            for result in tuned:
                print_result(result)
                results.print()
        if not isinstance(outcome, Results):
            return
        for plot in plots:
            plot.print()
        # Times can be compared only at one size on one device.
        places = [(r.device, frozenset(r.size.items())) for r in tuned if r.ranking]
        if len(places) > 1 and len(set(places)) == 1:
            results.print(f"Best of all: {outcome.best_name}", style="bold")


def _report_kernels(rows: list[KernelRow], output: Path | None, as_json: bool) -> None:
    from tunefork.cli.report import kernel_summary, print_kernel_table

    with _saved_first([row.result for row in rows if row.result is not None], output):
        if as_json:
            print_json([kernel_summary(row) for row in rows])
        else:
            print_kernel_table(rows)


@contextmanager
def _saved_first(tuned: list[Result], output: Path | None) -> Iterator[None]:
    """Save before printing, which may block or fail. If saving fails, print all the same."""
    from tunefork.tuner.results.result import save_results

    measured, failure = [result for result in tuned if result.measurements], None
    if output and measured:
        try:
            save_results(measured, output)
        except TuningError as error:
            failure = error
    yield
    if failure:
        raise failure
    if output and measured:
        messages.print(f"Saved to {output}.", style="dim", soft_wrap=True)


def _exit_on_failure(interrupted: bool, failed: list[str]) -> None:
    if interrupted:
        raise typer.Exit(EXIT_INTERRUPTED)
    if failed:
        raise TuningError(f"could not tune {', '.join(failed)}")


def _was_interrupted(result: Result) -> bool:
    from tunefork.tuner.search.loop import StopReason

    return result.stop_reason == StopReason.INTERRUPTED


def _as_list(outcome: Result | Results) -> list[Result]:
    from tunefork import Result

    return [outcome] if isinstance(outcome, Result) else list(outcome.values())
