"""`tunefork export`: write a result in another tool's format."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunefork.cli.common import ParameterNames, last_result, load_results, messages
from tunefork.tuner.errors import InputError

if TYPE_CHECKING:
    from tunefork.tuner.results.result import Result, Results


class Format(StrEnum):
    T4 = "t4"
    KERNEL_TUNER = "kernel-tuner"
    CSV = "csv"
    CLBLAST = "clblast"
    DISPATCH = "dispatch"


def export(
    file: Annotated[Path, typer.Argument(help="A result, a journal or another tuner's file.")],
    out: Annotated[
        Path,
        typer.Argument(
            help="The output file, gzipped if it ends in .gz. For clblast, may be a folder."
        ),
    ],
    format: Annotated[
        Format | None,
        typer.Option(
            help="The format to write. The default is csv for .csv; dispatch for .h and .py, or "
            "with --keep; and otherwise t4."
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(help="The problem to export, if the file has several; by default the last."),
    ] = None,
    parameters: ParameterNames = None,
    keep: Annotated[
        int | None,
        typer.Option(min=1, help="The most configurations that a dispatch table may use."),
    ] = None,
    problem: Annotated[
        Path | None,
        typer.Option(help="The Python file of the Workload, for a dispatch table's launch sizes."),
    ] = None,
) -> None:
    """Write measurements in another tool's format, as CSV, or as a dispatch table."""
    from tunefork.tuner.results.formats import csv, kernel_tuner, result_file, t4

    if out.exists() and any(
        each and each.exists() and out.samefile(each) for each in (file, problem)
    ):
        raise InputError(f"{out} is the file being exported; choose another name")
    for_table = keep is not None or problem is not None
    if format is None and (for_table or out.suffix.lower() in (".h", ".hpp", ".py")):
        format = Format.DISPATCH
    if for_table and format != Format.DISPATCH:
        raise InputError(f"--keep and --problem are for a dispatch table, not for {format}")
    loaded = load_results(file, name, parameters)
    if format == Format.DISPATCH:
        _export_dispatch(loaded, out, keep, problem)
        return
    result = last_result(loaded)
    if not result.measurements:
        raise InputError(f"{file}: {result.name} has no measurements to export")
    if format == Format.CLBLAST:
        _export_clblast(result, file, out)
        return
    if format is None:
        format = Format.CSV if out.name.lower().endswith((".csv", ".csv.gz")) else Format.T4
    encoders = {
        Format.T4: t4.encode,
        Format.KERNEL_TUNER: kernel_tuner.encode,
        Format.CSV: csv.encode,
    }
    result_file.write_atomically(out, encoders[format](result))
    for note in result.notes:
        messages.print(note, style="yellow", soft_wrap=True)
    count = len(result.measurements)
    messages.print(
        f"Wrote {count:,} configurations of {result.name} to {out} as {format}.", soft_wrap=True
    )
    if format == Format.KERNEL_TUNER and out.suffix != ".json":
        messages.print("Kernel Tuner opens only plain files named *.json.", style="yellow")


def _export_dispatch(loaded: "Results", out: Path, keep: int | None, problem: Path | None) -> None:
    from tunefork import Results, Workload
    from tunefork.problem_files.python_file import problems_in, users_code

    with users_code():
        workload = problems_in(problem) if problem else None
        if not isinstance(workload, Workload | None):
            raise InputError(f"{problem} must set `problem = Workload(make, sizes)`")
        dispatch = Results(loaded, workload).dispatch(
            keep, make=workload.make if workload else None
        )
        dispatch.save(out)
        messages.print(f"Wrote {out}: {dispatch}.", soft_wrap=True)


def _export_clblast(result: "Result", file: Path, out: Path) -> None:
    from tunefork.clblast.export import has_standard_sizes, tuner_files
    from tunefork.tuner.results.formats.result_file import write_atomically

    named = tuner_files(result)
    if out.is_dir() or not out.suffix:
        files = {out / name: content for name, content in named.items()}
    elif len(named) > 1:
        raise InputError(f"CLBlast uses {len(named)} files for {result.name}, so name a folder")
    else:
        files = {out: named.popitem()[1]}
    if any(path.exists() and path.samefile(file) for path in files):
        raise InputError(f"{file} is the file being exported; choose another folder")
    for path, content in files.items():
        write_atomically(path, content)
        messages.print(f"Wrote {result.name} to {path}.", soft_wrap=True)
    if not has_standard_sizes(result):
        advice = "A program can apply this, but CLBlast's database requires the default sizes."
        messages.print(advice, style="yellow")
