"""What the commands share: the output consoles, options, and loading a result."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from rich.console import Console

from tunefork.progress import standard_error
from tunefork.tuner.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from tunefork.tuner.results.result import Result, Results

_BAR_WIDTH = 30

# Names come from users' files, so square brackets and colons in them are never markup.
results = Console(markup=False, emoji=False, highlight=False)
messages = standard_error()

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
ParameterNames = Annotated[
    str | None,
    typer.Option(
        "--parameters",
        help="Which columns of a CSV file or JSON list are parameters, such as WGS,WPT.",
        rich_help_panel="Files",
    ),
]


def split_names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def print_json(value: object) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def bar(fraction: float) -> str:
    block = "#" if results.options.ascii_only else "█"
    return block * max(round(fraction * _BAR_WIDTH), fraction > 0)


def save_image(figure: "Figure", path: Path) -> None:
    """For `--plot`, in the format that the name's suffix says."""
    from tunefork.tuner.results.formats.result_file import write_atomically

    if (kind := path.suffix.lower()[1:]) not in ("png", "svg", "pdf"):
        raise InputError(f"--plot {path} must end in .png, .svg or .pdf")
    figure.savefig(image := io.BytesIO(), format=kind, dpi=200)
    write_atomically(path, image.getvalue())


def load_results(file: Path, name: str | None, parameters: str | None) -> "Results":
    """All the results of a file, the latest last; or only the named one."""
    from tunefork.tuner.results.formats.loading import load, load_all
    from tunefork.tuner.results.result import Results

    names = split_names(parameters)
    loaded = load_all(file, names) if name is None else [load(file, name, parameters=names)]
    last = loaded[-1]
    return Results({r.name: r for r in loaded if r.name != last.name} | {last.name: last})


def last_result(loaded: "Results") -> "Result":
    """It mentions the others."""
    *others, name = loaded
    if others:
        messages.print(f"Using {name}; select another with --name: {', '.join(sorted(others))}.")
    return loaded[name]
