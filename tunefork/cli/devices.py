"""`tunefork devices`: list the devices."""

from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from tunefork.cli.common import AsJson, print_json, results
from tunefork.tuner.errors import TuningError


def devices(
    language: Annotated[
        str | None, typer.Option(help="List only the devices of this language, such as cuda or c.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the devices and their limits."""
    from tunefork.tuner.runtimes import discovery
    from tunefork.tuner.runtimes.registry import DEFAULT_LANGUAGE, LANGUAGES

    # With no device at all, `devices_for` raises an error that says what to install.
    found = discovery.devices(language) or discovery.devices_for(DEFAULT_LANGUAGE)
    defaults = []
    for name in {device.language for device in found}:
        # TUNEFORK_DEVICE may name a device that only one language has, several, or a cluster.
        with suppress(TuningError):
            defaults += discovery.select_several(language=name)
    if as_json:
        public = [{k: v for k, v in asdict(d).items() if not k.startswith("_")} for d in found]
        print_json([row | {"default": d in defaults} for d, row in zip(found, public, strict=True)])
        return
    titles = "", "name", "kind", "driver", "group", "local", "memory", "floats"
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for title in titles:
        table.add_column(title, no_wrap=title not in ("name", "driver"), overflow="fold")
    for device in found:
        limits = f"{device.max_work_group:,}", f"{device.local_memory >> 10} KiB"
        table.add_row(
            f"{device.language} {device.index}{'*' * (device in defaults)}",
            device.name,
            device.kind,
            device.driver,
            *(limits if LANGUAGES[device.language].has_launch_sizes else ("", "")),
            f"{device.global_memory / 2**30:.1f} GiB",
            "16 " * device.fp16 + "32" + " 64" * device.fp64,
        )
    results.print(table)
    for device in found:
        if device._unusable:
            note = f"\n{device.language} {device.index} cannot be used: {device._unusable}"
            results.print(note, markup=False)
    results.print("\n* is the default for its language.", style="dim")
