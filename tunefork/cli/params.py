"""`tunefork params`: the parameter database."""

from __future__ import annotations

import re
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from rich import box
from rich.table import Table

from tunefork.cli.common import AsJson, messages, print_json, results
from tunefork.tuner.errors import InputError, TuningError

if TYPE_CHECKING:
    from tunefork.database.entry import Entry
    from tunefork.database.lookup import Match
    from tunefork.tuner.expressions.formula import Config, Value

params = typer.Typer(help="Manage the parameter database.", no_args_is_help=True)

_KERNEL_HELP = "The kernel, such as gemm, Xgemm, clblast:Xgemm, or the name of your own."
Kernel = Annotated[str, typer.Argument(help=_KERNEL_HELP)]
AnyKernel = Annotated[str | None, typer.Argument(help=f"{_KERNEL_HELP} By default, all.")]
Precision = Annotated[
    str,
    typer.Option(help="The precision, such as single or 64. Not needed if only one is stored."),
]
AnyPrecision = Annotated[str | None, typer.Option(help="Only this precision.")]
Device = Annotated[str | None, typer.Option(help="A device's index, or part of its name.")]
AnyDevice = Annotated[
    str | None, typer.Option(help="Only this device: an index or part of a name.")
]
Size = Annotated[
    str | None,
    typer.Option(
        help="The problem size, such as m=256,n=512 or 256x512. One number sets every dimension."
    ),
]


class OutputFormat(StrEnum):
    TEXT = "text"
    HEADER = "header"
    FLAGS = "flags"


@params.command("list")
def list_entries(
    kernel: AnyKernel = None,
    precision: AnyPrecision = None,
    device: AnyDevice = None,
    shipped: Annotated[
        bool, typer.Option("--shipped", help="List the entries that come with tunefork.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the stored winners and overrides."""
    from tunefork.database import json_file, storage
    from tunefork.database.maintenance import filter_entries, superseded
    from tunefork.tuner.expressions.formula import describe_config

    all_entries = json_file.shipped() if shipped else storage.entries()
    entries, outdated = (
        filter_entries(all_entries, kernel, precision, device),
        superseded(all_entries),
    )
    if as_json:
        print_json([msgspec.to_builtins(e) | {"outdated": e in outdated} for e in entries])
        return
    location = json_file.SHIPPED if shipped else storage.location()
    messages.print(f"{_count_entries(len(entries))} in {location}", soft_wrap=True)
    for device_and_driver in dict.fromkeys((entry.device, entry.driver) for entry in entries):
        listed = [entry for entry in entries if (entry.device, entry.driver) == device_and_driver]
        labels = [
            (
                entry.kernel + " (older source)" * (entry in outdated),
                entry.precision,
                "any" if entry.is_override else describe_config(entry.size),
            )
            for entry in listed
        ]
        dated = len(set(labels)) < len(labels)  # only then, since the table is wide already
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for title in "kernel", "precision", "size", "ms", "parameters", *["stored"] * dated:
            table.add_column(title, overflow="fold", no_wrap=title in ("kernel", "precision"))
        for entry, label in zip(listed, labels, strict=True):
            date = [f"{entry.stored_at.astimezone():%Y-%m-%d %H:%M:%S}"] * dated
            table.add_row(*label, _format_time(entry), describe_config(entry.parameters), *date)
        name, driver = device_and_driver
        results.print(f"\n{name}, {f'driver {driver}' if driver else 'overrides'}", style="bold")
        results.print(table)


@params.command()
def show(
    context: typer.Context,
    kernel: Kernel,
    precision: Precision = "float32",
    size: Size = None,
    device: Device = None,
    format: Annotated[
        OutputFormat, typer.Option(help="Print plain text, a C header or compiler flags.")
    ] = OutputFormat.TEXT,
    launch: Annotated[
        str | None,
        typer.Option(help="The launch to print a header or flags for, by kernel name or number."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the parameters that a program would get, and where they are from."""
    from tunefork.database import c_defines, retrieve_parameters
    from tunefork.database.lookup import look_up
    from tunefork.tuner.expressions.formula import describe_config

    precision = _chosen_precision(context, kernel, precision)
    found = retrieve_parameters(kernel, precision, device, size=_parse_size(size))
    if as_json:
        print_json({"parameters": found, "origin": found.origin, "explanation": found.explanation})
        return
    if format != OutputFormat.HEADER:
        messages.print(f"From: {found.origin}\n{found.explanation}", style="dim", soft_wrap=True)
    if format == OutputFormat.TEXT:
        sys.stdout.write(describe_config(found) + "\n")
        return
    first, *other_variants = look_up(kernel, precision, device, _parse_size(size))
    defines, options = _defines_and_options(first, launch)
    if other_variants:
        defines = found | defines
        messages.print(f"This builds {first.key.name}; name another variant to build that one.")
    if format == OutputFormat.FLAGS:
        sys.stdout.write(c_defines.as_flags(defines, options) + "\n")
        return
    if others := c_defines.split_macros(options)[1]:
        message = f"A header cannot hold options; compile with: {shlex.join(others)}"
        messages.print(message, soft_wrap=True)
    remarks = f"{precision}\n{found.explanation}"
    sys.stdout.write(c_defines.as_header(defines, remarks, options) + "\n")


@params.command("set")
def set_override(
    context: typer.Context,
    kernel: Kernel,
    values: Annotated[
        list[str], typer.Argument(help="The parameters' values, such as WGS=128 WPT=2 VW=4.")
    ],
    precision: Precision = "float32",
    device: Device = None,
    edit: Annotated[
        bool, typer.Option("--edit", help="Keep the current values of the other parameters.")
    ] = False,
) -> None:
    """Store an override, which applies at every size where it is valid."""
    from tunefork.cli.name_value_pairs import parse_config
    from tunefork.database import override_parameters, retrieve_parameters
    from tunefork.database.keys import StoredKernel
    from tunefork.database.resolve import resolve_keys

    precision = _chosen_precision(context, kernel, precision)
    keys = resolve_keys(kernel, precision, device=device)
    spaces = [space for key in keys if isinstance(key, StoredKernel) and (space := key.space())]
    given = parse_config("the parameters", " ".join(values), spaces)
    current = retrieve_parameters(kernel, precision, device) if edit else {}
    override_parameters(kernel, precision, {**current, **given}, device, store=True)
    messages.print(f"Stored the override of {kernel} in {precision}.", soft_wrap=True)


@params.command()
def remove(
    kernel: Kernel,
    precision: AnyPrecision = None,
    size: Size = None,
    device: AnyDevice = None,
    override: Annotated[bool, typer.Option("--override", help="Remove only overrides.")] = False,
) -> None:
    """Remove a kernel's stored winners and overrides."""
    from tunefork.database import storage
    from tunefork.database.maintenance import filter_by_size, filter_entries

    selected = filter_entries(storage.entries(), kernel, precision, device)
    selected = [
        e for e in filter_by_size(selected, _parse_size(size)) if e.is_override or not override
    ]
    if not selected:
        raise InputError(f"no stored entry of {kernel} matches; see `tunefork params list`")
    storage.remove(selected)
    messages.print(f"Removed {_count_entries(len(selected))}.")


@params.command()
def export(
    file: Annotated[Path, typer.Argument(help="Where to write JSON; - is standard output.")],
    kernel: AnyKernel = None,
    precision: AnyPrecision = None,
    device: AnyDevice = None,
    salvage: Annotated[
        bool, typer.Option("--salvage", help="Export the intact entries of a damaged database.")
    ] = False,
) -> None:
    """Write stored entries to a file, to import elsewhere. For C, see `show --format`."""
    from tunefork.database import json_file, storage
    from tunefork.database.maintenance import filter_entries
    from tunefork.tuner.results.formats.result_file import write_atomically

    if file.resolve() == storage.location().resolve():
        raise InputError(f"{file} is the database itself; choose another name")
    if file.suffix in (".h", ".gz"):
        raise InputError(
            "export writes plain JSON; `params show --format header` makes a header, "
            "and `tunefork export` one for many sizes"
        )
    entries = filter_entries(
        storage.salvage() if salvage else storage.entries(), kernel, precision, device
    )
    if not entries:
        raise TuningError(f"there is nothing to export from {storage.location()}")
    if str(file) == "-":
        sys.stdout.buffer.write(json_file.encode(entries))
    else:
        write_atomically(file, json_file.encode(entries))
        messages.print(f"Wrote {_count_entries(len(entries))} to {file}.", soft_wrap=True)


@params.command("import")
def import_entries(
    file: Annotated[Path, typer.Argument(help="A file from `params export`.")],
) -> None:
    """Add a file's entries in one transaction. A stored winner that is faster is kept."""
    from tunefork.database import json_file, storage
    from tunefork.database.maintenance import validate_entry

    entries = []
    for number, entry in enumerate(json_file.read(file), start=1):
        try:
            entries.append(validate_entry(entry))
        except InputError as error:
            raise InputError(f"{file}: entry {number}, of {entry.kernel}: {error}") from None
    kept = storage.add(entries) if entries else 0
    skipped = f"; {len(entries) - kept:,} were no faster than those stored" * (kept < len(entries))
    messages.print(f"Imported {_count_entries(kept)}{skipped}.", soft_wrap=True)


def _chosen_precision(context: typer.Context, kernel: str, precision: str) -> str:
    """In place of the option's default, the only precision that a user's kernel is stored in."""
    from tunefork.database import storage
    from tunefork.database.resolve import has_standard_precisions

    source = context.get_parameter_source("precision")
    if has_standard_precisions(kernel) or (source and source.name != "DEFAULT"):
        return precision
    stored = {entry.precision for entry in storage.entries(kernel)}
    return stored.pop() if len(stored) == 1 else precision


def _defines_and_options(found: Match, launch: str | None) -> tuple[Config, tuple[str, ...]]:
    """What rebuilds the launch that was asked for, or else all of them."""
    from tunefork.database.keys import CLBlastKernel
    from tunefork.database.lookup import builds_of

    if not (builds := builds_of(found)):
        if not isinstance(found.key, CLBlastKernel):
            messages.print(
                f"The defines and options of {found.key.name} were not stored, so these are only "
                "its parameters. Tune it again to store them.",
                soft_wrap=True,
            )
        return found.config, ()
    numbered = {str(number): build for number, build in enumerate(builds, start=1)}
    chosen = [build for n, build in numbered.items() if launch in (None, n, build.kernel)]
    if not chosen or any(
        (b.defines, b.options) != (chosen[0].defines, chosen[0].options) for b in chosen
    ):
        listed = ", ".join(f"{number} ({build.kernel})" for number, build in numbered.items())
        cause = "its launches are built differently" if chosen else f"it has no launch {launch!r}"
        raise InputError(f"{found.key.name}: {cause}; choose with --launch from {listed}")
    for name in dict.fromkeys(build.kernel for build in chosen if "<" in build.kernel):
        messages.print(f"Instantiate the kernel as {name}.", soft_wrap=True)
    return chosen[0].defines, chosen[0].options


def _count_entries(entries: int) -> str:
    return "1 entry" if entries == 1 else f"{entries:,} entries"


def _format_time(entry: Entry) -> str:
    return "" if entry.is_override else f"{entry.time_ms:.4g}" + " cold" * (entry.cache == "cold")


def _parse_size(text: str | None) -> Value | list[Value] | dict[str, Value] | None:
    from tunefork.cli.name_value_pairs import parse_pairs
    from tunefork.tuner.expressions.formula import read_value

    if text is None:
        return None
    if "=" in text:
        return {name: read_value(value) for name, value in parse_pairs("--size", text).items()}
    dimensions = [read_value(dimension.strip()) for dimension in re.split("[x×,]", text)]
    return dimensions if len(dimensions) > 1 else dimensions[0]
