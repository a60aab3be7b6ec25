"""Plots of a Pareto front, as text and as an image: the first objective against each other one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tunefork.cli.common import save_image
from tunefork.tuner.results.measurement import Measurement
from tunefork.tuner.results.pareto import Points
from tunefork.tuner.results.result import Result

_ROWS = 14
_MOST_COLUMNS = 64
_LABEL_WIDTH = 10
_ROOM = 0.5
"""An axis goes on past the front by at most this share of the front's extent."""


@dataclass(frozen=True)
class _Axis:
    """Spans the front, so that a few very slow configurations do not squeeze it into a corner."""

    name: str
    low: float
    high: float
    logarithmic: bool

    @classmethod
    def of(cls, name: str, front: Points, everything: Points) -> Self:
        spanned = front if front.min() < front.max() else everything
        low, high = float(spanned.min()), float(spanned.max())
        if logarithmic := everything.min() > 0 and high > 10 * low:
            end = high * (high / low) ** _ROOM
        else:
            end = high + (high - low) * _ROOM
        high = min(end, float(everything.max()))
        return cls(name, low, high if high > low else low + (abs(low) or 1), bool(logarithmic))

    def share(self, values: ArrayLike) -> Points:
        """How far along the axis each value lies: from 0 to 1 if it is on it."""
        scale = np.log if self.logarithmic else np.asarray
        return np.asarray((scale(values) - scale(self.low)) / (scale(self.high) - scale(self.low)))


class FrontPlot:
    def __init__(self, result: Result) -> None:
        self._title = result.name
        self._front, self._inside, self._outside = (
            _points(group, len(result.objectives))
            for group in (result.pareto, result.ranking, result.out_of_bounds)
        )
        everything = np.concatenate([self._inside, self._outside])
        self._axes = list(map(_Axis.of, result.objectives, self._front.T, everything.T))

    def text(self, width: int, ascii_only: bool) -> list[str]:
        """The lines of the plots, and then a legend."""
        columns = max(20, min(_MOST_COLUMNS, width - _LABEL_WIDTH - 2))
        outside, inside, front, side, corner, base = "x.o|+-" if ascii_only else "×·●│└─"
        lines, x = [], self._axes[0]
        for number, y in enumerate(self._axes[1:], start=1):
            grid = np.full((_ROWS, columns), " ")
            for points, mark in (
                (self._outside, outside),
                (self._inside, inside),
                (self._front, front),
            ):
                shares = np.column_stack([y.share(points[:, number]), x.share(points[:, 0])])
                cells = shares[((shares >= 0) & (shares <= 1)).all(axis=1)] * [
                    _ROWS - 1,
                    columns - 1,
                ]
                grid[tuple(cells.round().astype(int).T)] = mark
            labels = [f"{y.high:.4g}", *[""] * (_ROWS - 2), f"{y.low:.4g}"]
            lines += [
                "",
                f"{_describe(y)} against {_describe(x)}",
                *(
                    f"{label:>{_LABEL_WIDTH}} {side}{''.join(row)}".rstrip()
                    for label, row in zip(labels, grid[::-1], strict=True)
                ),
                f"{'':{_LABEL_WIDTH}} {corner}{base * columns}",
                f"{'':{_LABEL_WIDTH}}  {x.low:<{columns // 2}.4g}{x.high:>{columns // 2}.4g}",
            ]
        legend = f"{front} the front  {inside} others near it"
        return [*lines, legend + f"  {outside} outside the bounds" * bool(len(self._outside))]

    def save(self, path: Path) -> None:
        """Write an image, in the format that the name's suffix says."""
        import matplotlib as mpl
        from matplotlib.ticker import NullFormatter

        from tunefork.comparison.figures.plotting import PaperFigure

        x, *others = self._axes
        figure = PaperFigure(figsize=(4.5 * len(others), 3.5), layout="constrained")
        with mpl.rc_context({"text.parse_math": False}):
            for number, y in enumerate(others, start=1):
                panel = figure.add_subplot(1, len(others), number, xlabel=x.name, ylabel=y.name)
                panel.set_xscale("log" if x.logarithmic else "linear")
                panel.set_yscale("log" if y.logarithmic else "linear")
                for axis, scale in (panel.xaxis, x), (panel.yaxis, y):
                    if scale.logarithmic:  # the default labels are formulas
                        axis.set_major_formatter("{x:g}")
                        axis.set_minor_formatter(NullFormatter())
                for points, label, marker, colour in [
                    (self._outside, "outside the bounds", "x", "#EE6677"),
                    (self._inside, "measured", ".", "#BBBBBB"),
                    (self._front, "front", "o", "#4477AA"),
                ]:
                    across, up = x.share(points[:, 0]), y.share(points[:, number])
                    shown = points[(across >= 0) & (across <= 1) & (up >= 0) & (up <= 1)]
                    if len(shown):
                        panel.plot(*shown[:, [0, number]].T, marker, color=colour, label=label)
                if len(others) == 1:
                    panel.step(*self._front.T, where="post", color="#4477AA", linewidth=0.8)
                panel.legend(loc="upper right")
            figure.suptitle(self._title)
            save_image(figure, path)


def _points(measurements: Sequence[Measurement], objectives: int) -> Points:
    return np.array([m.costs for m in measurements]).reshape(-1, objectives)


def _describe(axis: _Axis) -> str:
    return axis.name + " (log scale)" * axis.logarithmic
