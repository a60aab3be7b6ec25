"""`tunefork show`: explain a run or a recording."""

from pathlib import Path
from typing import Annotated

import typer

from tunefork.cli.common import AsJson, pick_result, print_json


def show(
    file: Annotated[Path, typer.Argument(help="A result, a journal or another tuner's file.")],
    name: Annotated[
        str | None, typer.Option(help="Which problem, if there are several; by default the last.")
    ] = None,
    as_json: AsJson = False,
    top: Annotated[int, typer.Option(min=1, help="How many configurations to list.")] = 10,
) -> None:
    """Explain a run or a recording: the winners, the spread, and which parameters matter."""
    from tunefork.cli.explanation import print_explanation
    from tunefork.cli.report import print_result, summary
    from tunefork.explanation import explain

    result = pick_result(file, name)
    explanation = explain(result) if result.ranking else None
    if as_json:
        print_json(summary(result, top) | {"explanation": explanation})
        return
    print_result(result, top)
    if explanation:
        print_explanation(result, explanation)
