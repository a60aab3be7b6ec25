"""Plain help, since drawing it with rich takes longer than all the rest of starting up."""

from collections import defaultdict
from typing import Any

import typer
from typer.core import TyperCommand


def option(section: str, text: str, *names: str) -> Any:
    """An option that `SectionedCommand` lists under that heading."""
    return typer.Option(*names, help=text, rich_help_panel=section)


class SectionedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            usual = f"{parameter.param_type_name.title()}s"
            heading = getattr(parameter, "rich_help_panel", None) or usual
            sections[heading].append(parameter.get_help_record(ctx))
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)
