"""`tunefork export`: write a result in another tool's format."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tunefork.cli.common import messages, pick_result
from tunefork.tuner.errors import InputError


class Format(StrEnum):
    T4 = "t4"
    KERNEL_TUNER = "kernel-tuner"
    CSV = "csv"


def export(
    file: Annotated[Path, typer.Argument(help="A result, a journal or another tuner's file.")],
    out: Annotated[Path, typer.Argument(help="Where to write; gzipped if it ends in .gz.")],
    format: Annotated[
        Format | None, typer.Option(help="By default csv if OUT ends in .csv, and otherwise t4.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="Which problem, if there are several; by default the last.")
    ] = None,
) -> None:
    """Write measurements as T4, as a Kernel Tuner cache or as CSV."""
    from tunefork.tuner.formats import kernel_tuner, saved, t4, table

    result = pick_result(file, name)
    if not result.measurements:
        raise InputError(f"{file}: {result.name} has no measurements to export")
    if out.exists() and out.samefile(file):
        raise InputError(f"{out} is the file being exported; choose another name")
    if format is None:
        format = Format.CSV if out.name.lower().endswith((".csv", ".csv.gz")) else Format.T4
    encoders = {
        Format.T4: t4.encode,
        Format.KERNEL_TUNER: kernel_tuner.encode,
        Format.CSV: table.encode,
    }
    saved.write_whole(out, encoders[format](result))
    count = len(result.measurements)
    messages.print(
        f"Wrote {count:,} configurations of {result.name} to {out} as {format}.", soft_wrap=True
    )
    if format == Format.KERNEL_TUNER and out.suffix != ".json":
        messages.print("Kernel Tuner opens only plain files named *.json.", style="yellow")
