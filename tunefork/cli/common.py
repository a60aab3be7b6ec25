"""What every command shares: where output goes."""

import sys
from typing import Annotated

import msgspec
import typer
from rich.console import Console

from tunefork.progress import standard_error

# Names come from users' files, so square brackets and colons in them are never markup.
results = Console(markup=False, emoji=False, highlight=False)
messages = standard_error()

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON for programs.")]


def print_json(value: object) -> None:
    sys.stdout.write(msgspec.json.format(msgspec.json.encode(value)).decode() + "\n")
