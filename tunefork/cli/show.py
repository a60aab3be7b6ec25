"""`tunefork show`: explain a run, a recording or the space of a T1 file."""

from pathlib import Path
from typing import Annotated

import typer

from tunefork.cli.common import AsJson, pick_result, print_json
from tunefork.tuner.errors import InputError


def show(
    file: Annotated[
        Path, typer.Argument(help="A result, a journal, another tuner's results, or a T1 file.")
    ],
    name: Annotated[
        str | None, typer.Option(help="Which problem, if there are several; by default the last.")
    ] = None,
    as_json: AsJson = False,
    top: Annotated[int, typer.Option(min=1, help="How many configurations to list.")] = 10,
) -> None:
    """Explain a run, a recording or a T1 file.

    Of measurements, it shows the winners, the spread, and which parameters matter. Of a T1 problem
    file, it shows the space, for which the kernel is not needed.
    """
    from tunefork.cli.explanation import print_explanation
    from tunefork.cli.report import print_result, summary
    from tunefork.explanation import explain
    from tunefork.problem_files.document import is_t1

    if file.suffix.lower() == ".py":
        raise InputError(f"{file} is a program, which only `tunefork tune` runs")
    if is_t1(file):
        from tunefork.cli.outline import show_outline

        if name is not None:
            raise InputError("--name picks among results, and a T1 file holds one problem")
        show_outline(file, as_json)
        return
    result = pick_result(file, name)
    explanation = explain(result) if result.ranking else None
    if as_json:
        print_json(summary(result, top) | {"explanation": explanation})
        return
    print_result(result, top)
    if explanation:
        print_explanation(result, explanation)
