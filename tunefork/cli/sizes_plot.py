"""One kernel at several sizes, as text and as an image: what wins where, and how few will do."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from rich.table import Table

from tunefork.cli.common import bar, results, save_image
from tunefork.dispatch.api import Shares
from tunefork.dispatch.building import dimensions_of
from tunefork.dispatch.built_in import built_in_make
from tunefork.dispatch.losses import losses_of
from tunefork.dispatch.rule import WHOLE
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import describe_config
from tunefork.tuner.results.measurement import TIME
from tunefork.tuner.results.result import Results, config_key

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

_MOST_KEPT = 8
_CELL_WIDTH = 6


class SizesPlot:
    """For one device. The winners are numbered in the order of the sizes."""

    def __init__(self, tuned: Results) -> None:
        self._results = list(tuned.values())
        with suppress(TypeError):  # a dimension that has both numbers and text
            self._results = sorted(self._results, key=lambda result: [*result.size.values()])
        winners = {config_key(r.best.config): r.best.config for r in self._results if r.ranking}
        self._winners = list(winners.values())
        by_size = [{config_key(c): loss for c, loss in losses_of(r)} for r in self._results]
        self._losses = [[losses.get(key) for key in winners] for losses in by_size]
        make = None if tuned.workload else built_in_make(self._results)
        counts = [*range(1, min(len(winners), _MOST_KEPT + 1)), len(winners)]
        self._kept = {n: Shares.of(tuned.dispatch(n, make=make).choices) for n in counts}
        self._device = self._results[0].device

    @classmethod
    def all_of(cls, tuned: Results) -> list[Self]:
        """One for each device; none unless these are one kernel's results at several sizes."""
        measured = {name: result for name, result in tuned.items() if result.measurements}
        if len({describe_config(result.size) for result in measured.values()}) < 2:
            return []
        try:
            dimensions_of(list(measured.values()))
        except InputError:
            return []
        return [
            cls(Results({n: r for n, r in measured.items() if r.device == device}, tuned.workload))
            for device in dict.fromkeys(r.device for r in measured.values() if r.ranking)
        ]

    def summary(self) -> dict[str, Any]:
        return {
            "device": self._device,
            "winners": self._winners,
            "sizes": [
                {"name": result.name, "size": result.size, "losses": losses}
                for result, losses in zip(self._results, self._losses, strict=True)
            ],
            "kept": [{"keep": count, **vars(shares)} for count, shares in self._kept.items()],
        }

    def print(self) -> None:
        on = f" on {self._device}" * bool(self._device)
        results.print(f"Which configuration wins where{on}", style="bold", soft_wrap=True)
        results.print(self._table_of_sizes())
        results.print(
            "The numbered columns are each winner's share of the best speed at each size.\n"
            "*: wins there; blank: not measured there\n",
            style="dim",
        )
        for number, config in enumerate(self._winners, start=1):
            results.print(f"#{number}  {describe_config(config)}", soft_wrap=True)
        results.print("\nThe share of the best against the number kept", style="bold")
        table = _table("kept", "mean", "worst")
        table.add_column("", overflow="fold")
        for count, shares in self._kept.items():
            numbers = ("" if n is None else f"{n:.3f}" for n in (shares.mean, shares.worst))
            table.add_row(str(count), *numbers, f"{bar(shares.at_least)} {shares.gaps}".strip())
        results.print(table)
        if any(shares.gaps for shares in self._kept.values()):
            results.print(
                "The numbers cover the measured sizes; a bar counts the others as 0.", style="dim"
            )

    def _table_of_sizes(self) -> Table:
        unit = "ms" if self._results[0].objective == TIME else "cost"
        labels = [describe_config(result.size) for result in self._results]
        room = max(0, results.width - max(map(len, labels)) - 20) // _CELL_WIDTH
        numbers = [f"#{number + 1}" for number in range(len(self._winners))]
        table = _table("size", unit, "winner", *numbers[:room])
        for label, result, losses in zip(labels, self._results, self._losses, strict=True):
            best = (
                [f"{result.best.cost:.4g}", numbers[losses.index(0)]]
                if result.ranking
                else ["", "none"]
            )
            table.add_row(label, *best, *map(_cell, losses[:room]))
        if room < len(numbers):
            table.caption = "Further columns do not fit this terminal."
        return table

    def draw(self, figure: "SubFigure") -> None:
        where, kept = figure.subplots(1, 2, width_ratios=[3, 2])
        figure.suptitle(self._device)
        self._draw_winners(where)
        counts, shares = list(self._kept), list(self._kept.values())
        partial = any(each.gaps for each in shares)
        kept.plot(
            counts,
            [s.at_least for s in shares],
            "o-",
            color="#4477AA",
            label="mean" + ", if unmeasured sizes count as 0" * partial,
        )
        kept.plot(
            counts,
            [np.nan if s.worst is None else s.worst for s in shares],
            "s--",
            color="#EE6677",
            label="worst" + " measured" * partial + " size",
        )
        kept.set(xlabel="configurations kept", ylabel="share of the best", xticks=counts)
        kept.legend(loc="lower right")

    def _draw_winners(self, panel: "Axes") -> None:
        losses = np.array(self._losses, dtype=float)
        shares = np.where(losses < 0, 0, 1 - losses / WHOLE)
        panel.imshow(shares, cmap="Blues", vmin=0.4, vmax=1.3, aspect="auto")
        for row, each in enumerate(self._losses):
            for column, loss in enumerate(each):
                weight = "bold" if loss == 0 else "normal"
                panel.text(column, row, _cell(loss), ha="center", va="center", weight=weight)
        panel.set_yticks(range(len(shares)), [describe_config(r.size) for r in self._results])
        varied = [n for n in self._winners[0] if len({w.get(n) for w in self._winners}) > 1]
        labels = [", ".join(str(winner.get(name)) for name in varied) for winner in self._winners]
        panel.set_xticks(range(len(labels)), labels, rotation=40, ha="right")
        panel.set(xlabel=", ".join(varied), title="Each winner's share of the best (*: wins there)")

    @staticmethod
    def save(plots: "list[SizesPlot]", path: Path) -> None:
        from tunefork.comparison.figures.plotting import PaperFigure, styled

        def draw() -> PaperFigure:
            width = 5 + 0.5 * max(6, *(len(plot._winners) for plot in plots))
            heights = [2 + 0.2 * max(6, len(plot._results)) for plot in plots]
            figure = PaperFigure(figsize=(width, sum(heights)), layout="constrained")
            rows = figure.subfigures(len(plots), 1, squeeze=False, height_ratios=heights)
            for plot, (row,) in zip(plots, rows, strict=True):
                plot.draw(row)
            return figure

        save_image(styled(draw), path)


def _cell(loss: int | None) -> str:
    if loss is None:
        return ""
    return "fail" if loss < 0 else f"{1 - loss / WHOLE:.2f}" if loss else "*"


def _table(*titles: str) -> Table:
    table = Table(box=None, pad_edge=False, caption_justify="left")
    for title in titles:
        table.add_column(title, justify="right", overflow="fold")
    return table
