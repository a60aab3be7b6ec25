"""`tunefork devices` and `tunefork kernels`."""

from dataclasses import asdict

from rich import box
from rich.table import Table

from tunefork.cli.common import AsJson, print_json, results


def devices(as_json: AsJson = False) -> None:
    """List the devices and their limits."""
    from tunefork.tuner.device import discovery

    default, found = discovery.select(), discovery.devices()
    if as_json:
        public = [{k: v for k, v in asdict(d).items() if not k.startswith("_")} for d in found]
        print_json([row | {"default": row["index"] == default.index} for row in public])
        return
    titles = "", "name", "kind", "driver", "work-group", "local", "memory", "floats"
    table = Table(*titles, box=box.SIMPLE_HEAD, caption="* is the default", caption_justify="left")
    for device in found:
        table.add_row(
            f"{device.index}{'*' * (device == default)}",
            device.name,
            device.kind,
            device.driver,
            f"{device.max_work_group:,}",
            f"{device.local_memory >> 10} KiB",
            f"{device.global_memory / 2**30:.1f} GiB",
            "16 " * device.fp16 + "32" + " 64" * device.fp64,
        )
    results.print(table)


def kernels(as_json: AsJson = False) -> None:
    """List the built-in kernels, with their default sizes, their variants and their spaces."""
    from tunefork.kernels.catalogue import FAMILIES

    if as_json:
        print_json(
            [
                {
                    "name": name,
                    "computes": family.summary,
                    "size": family.sizes,
                    "variants": family.choices("variant"),
                    "spaces": family.space_sizes(),
                }
                for name, family in FAMILIES.items()
            ]
        )
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for title in "name", "computes", "default size", "choices":
        table.add_column(title, no_wrap=title != "computes")
    table.add_column("space", justify="right", no_wrap=True)
    for name, family in FAMILIES.items():
        sizes = ",".join(f"{key}={value}" for key, value in family.sizes.items())
        options = [f"--{s} {value}" for s in ("variant", "space") for value in family.choices(s)]
        counts = [f"{count:,}" for count in family.space_sizes().values()]
        table.add_row(name, family.summary, sizes, "\n".join(options), "\n".join(counts))
    results.print(table)
