"""Formats results as text and as JSON, for `tunefork tune` and `tunefork show`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from rich import box
from rich.table import Table

from tunefork.cli.common import results
from tunefork.progress import RATE_UNITS, describe_cost
from tunefork.tuner.errors import InputError, TuningError
from tunefork.tuner.expressions.formula import describe_config
from tunefork.tuner.problem.source import define_line
from tunefork.tuner.results import pareto
from tunefork.tuner.results.measurement import TIME, Measurement, Status
from tunefork.tuner.results.model_report import ModelReport
from tunefork.tuner.results.result import Result, config_key, describe_closest, names_in
from tunefork.tuner.space.space import describe_size

_MESSAGE_LINES = 6
_FRONT_ROWS = 30
_COLUMN_GAP = 3
_CONFIG_WIDTH = 30
"""Metrics get columns only while this much is left for the configuration."""


@dataclass(frozen=True)
class KernelRow:
    """One of several tuned kernels. A kernel that failed may have a result too."""

    name: str
    result: Result | None
    error: TuningError | None


def print_result(result: Result, top: int = 10) -> None:
    """Print the top configurations, the failures by cause, the model's accuracy and the winner."""
    _print_line(_heading(result), style="bold")
    if result.ranking:
        (_print_front if result.objectives else _print_ranking)(result, top)
    if outside := result.out_of_bounds:
        bounds = " and ".join(result.bounds)
        _print_line(f"\n{len(outside):,} outside the bound {bounds}", "yellow")
        _print_line(f"  The closest is {describe_closest(result)}")
    _print_failures(result.failures)
    if result.model:
        _print_model(result.model)
    if spent := str(result.time_spent):
        _print_line(f"\nTime spent: {spent}.", style="dim")
    _print_notes(result.notes)
    if result.ranking:
        _print_winner(result)


def print_workload(tuned: Sequence[Result]) -> None:
    """Print what the sizes measured together, and the failures by cause. The winners follow."""
    first, measured = tuned[0], [m for result in tuned for m in result.measurements]
    distinct = len({config_key(m.config) for m in measured})
    heading = (
        f"{first.name.rpartition(' at ')[0]} on {first.device or 'a recording'}: {len(measured):,} "
        f"measurements of {distinct:,} configurations at {len(tuned)} sizes, by {first.searcher} "
        f"(seed {first.seed}) in {sum(result.seconds for result in tuned):,.1f} s"
    )
    stops = {result.stop_reason for result in tuned} - {"budget", "exhausted"}
    _print_line(heading + f"; stopped: {', '.join(sorted(stops))}" * bool(stops), style="bold")
    failures: dict[Status, list[Measurement]] = defaultdict(list)
    for result in tuned:
        where = describe_config(result.size)
        for status, failed in result.failures.items():
            failures[status] += [replace(m, message=f"at {where}: {m.message}") for m in failed]
    _print_failures(failures)
    _print_notes([note for result in tuned for note in result.notes])
    results.print()


def _print_notes(notes: Sequence[str]) -> None:
    for note in dict.fromkeys(notes):
        _print_line(f"\n{note}", style="yellow")


def _print_failures(failures: Mapping[Status, Sequence[Measurement]]) -> None:
    for status, failed in failures.items():
        _print_line(
            f"\n{len(failed):,} {status}, such as {describe_config(failed[0].config)}", "red"
        )
        for line in failed[0].message.splitlines()[:_MESSAGE_LINES]:
            _print_line(f"  {line}")


def summary(result: Result, top: int = 10) -> dict[str, Any]:
    """The JSON form of a result."""
    has_winner, outside = bool(result.ranking), result.out_of_bounds
    return {
        "name": result.name,
        "device": result.device,
        "size": result.size,
        "details": result.details,
        "searcher": result.searcher,
        "seed": result.seed,
        "batch": result.batch,
        "stop_reason": result.stop_reason,
        "seconds": result.seconds,
        "time_spent": asdict(result.time_spent),
        "space": result.space.size,
        "space_is_exact": result.space.size_is_exact,
        "measured": len(result.measurements),
        "verified": result.verified,
        "objectives": result.objectives or [result.objective],
        "bounds": result.bounds,
        "pareto": [_measurement_summary(m) for m in result.pareto],
        "out_of_bounds": {
            "count": len(outside),
            "closest": _measurement_summary(outside[0]) if outside else None,
        },
        "best": _measurement_summary(result.best) if has_winner else None,
        "interval_ms": result.interval if has_winner else None,
        "ties": [m.config for m in result.ties] if has_winner else [],
        "speedup": result.speedup if has_winner else None,
        "top": [_measurement_summary(m) for m in result.ranking[:top]],
        "failures": {
            str(status): {
                "count": len(failed),
                "config": failed[0].config,
                "message": failed[0].message,
            }
            for status, failed in result.failures.items()
        },
        "model": asdict(result.model) if result.model else None,
        "notes": result.notes,
    }


def print_kernel_table(rows: Sequence[KernelRow]) -> None:
    """Print a row for each kernel, with its winner or its error."""
    if tuned := [row.result for row in rows if row.result is not None]:
        details = tuned[0].details
        computed = f", computed in {c}," if (c := details.get("computed_in")) else ""
        devices = " and ".join(dict.fromkeys(result.device for result in tuned))
        results.print(f"{details['precision']}{computed} on {devices}\n", style="bold")
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("kernel", no_wrap=True)
    for title in "ms", "rate", "ok":
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("best configuration", overflow="fold")
    for row in rows:
        if row.error or row.result is None:
            reason = " ".join(str(row.error).splitlines()[:2])
            table.add_row(row.name, "", "", "failed", reason, style="red")
        else:
            table.add_row(row.name, *_winner_cells(row.result))
    results.print(table)


def kernel_summary(row: KernelRow) -> dict[str, Any]:
    """The JSON form of a row of `print_kernel_table`."""
    fields = {"name": row.name, "best": None} if row.result is None else summary(row.result)
    return fields | {"error": str(row.error) if row.error else None}


def _winner_cells(result: Result) -> list[str]:
    best = result.best
    rates = [
        f"{best.metrics[r]:,.1f} {unit}" for r, unit in RATE_UNITS.items() if r in best.metrics
    ]
    ok = f"{len(result.ranking)}/{len(result.measurements)}"
    rates += [
        f"{name}={cost:.4g}"
        for name, cost in zip(result.objectives or [result.objective], best.costs, strict=True)
        if name != TIME
    ]
    return [_format_metric(best, TIME), " ".join(rates), ok, describe_config(best.config)]


def _measurement_summary(m: Measurement) -> dict[str, Any]:
    return {
        "config": m.config,
        "status": m.status,
        "time_ms": m.time_ms,
        "cost": m.cost,
        "costs": m.costs,
        "metrics": m.metrics,
    }


def _print_line(text: str, style: str = "") -> None:
    results.print(text, style=style, soft_wrap=True)


def _heading(result: Result) -> str:
    heading = result.name if result.device in result.name else f"{result.name} on {result.device}"
    of = (
        f" of {describe_size(result.space)}" if result.space.size > len(result.measurements) else ""
    )
    heading += f": {len(result.measurements):,}{of} configurations"
    if result.searcher:
        heading += f" by {result.searcher} (seed {result.seed})"
    if result.seconds:
        heading += f" in {result.seconds:,.1f} s"
    if result.stop_reason not in ("", "budget", "exhausted"):
        heading += f"; stopped: {result.stop_reason}"
    return heading


def _print_ranking(result: Result, top: int) -> None:
    ties, shown = result.ties, result.ranking[:top]
    marks = [
        "tie" if m in ties else "once" if result.finalists and m not in result.finalists else ""
        for m in shown
    ]
    _print_table(result, shown, ["ms" if result.objective == TIME else "cost"], marks)


def _print_front(result: Result, top: int) -> None:
    front = result.pareto
    rows = pareto.spread_out(np.array([m.costs for m in front]), max(top, _FRONT_ROWS))
    some = f", of which {len(rows)} are listed" * (len(rows) < len(front))
    _print_line(f"\nOn the Pareto front: {len(front):,}{some}", style="bold")
    _print_table(result, [front[row] for row in rows], result.objectives, [""] * len(rows))


def _print_table(
    result: Result, shown: Sequence[Measurement], titles: Sequence[str], marks: list[str]
) -> None:
    """`titles` name the costs. To fit a terminal, rows show only how they differ from the first."""
    columns = [["", *map(str, range(1, len(shown) + 1))]]
    columns += [[title, *(f"{m.costs[n]:.4g}" for m in shown)] for n, title in enumerate(titles)]
    for name in _metrics_by_interest(result):
        column = [RATE_UNITS.get(name, name), *(_format_metric(m, name) for m in shown)]
        width = sum(max(map(len, each)) + _COLUMN_GAP for each in [*columns, column])
        if name in RATE_UNITS or width <= results.width - _CONFIG_WIDTH:
            columns.append(column)
    columns.append(["", *marks])
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title, *_ in columns:
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("configuration", overflow="fold")
    first = shown[0]
    for row, m in enumerate(shown, start=1):
        changed = {n: v for n, v in m.config.items() if m is first or v != first.config[n]}
        partial = "row 1 with " if len(changed) < len(m.config) else ""
        table.add_row(*(column[row] for column in columns), partial + describe_config(changed))
    results.print()
    results.print(table)


def _metrics_by_interest(result: Result) -> list[str]:
    """The winner's metrics that are no objective: those that the run names, rates, the rest."""
    used = names_in([result.objective, *result.objectives, *result.bounds])
    names = list(result.best.metrics)
    if result.objective != TIME and (result.best.samples or TIME in used):
        names.insert(0, TIME)
    names = [name for name in names if name not in result.objectives]
    return sorted(names, key=lambda name: (name not in used, name not in RATE_UNITS))


def _format_metric(m: Measurement, name: str) -> str:
    if (value := m.time_ms if name == TIME else m.metrics.get(name)) is None:
        return ""
    if name in RATE_UNITS:
        return f"{value:,.1f}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def _print_model(model: ModelReport) -> None:
    values = []
    if model.relative_error is not None:
        values.append(f"median error {model.relative_error:.1%}")
    if model.rank_correlation is not None:
        values.append(f"rank correlation {model.rank_correlation:.2f}")
    accuracy = f"{', '.join(values)} on the validation set" if values else "not validated"
    _print_line(f"\nModel {model.name}: {accuracy}", style="bold")
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column("predicted", justify="right")
    table.add_column("measured", justify="right")
    for prediction in model.predictions:
        measured = "failed" if prediction.measured is None else f"{prediction.measured:.4g}"
        table.add_row(f"{prediction.predicted:.4g}", measured)
    results.print(table)


def _print_winner(result: Result) -> None:
    finished = result.stop_reason not in ("interrupted", "error", "incomplete")
    cost = describe_cost(result.best, result.objective)
    title = "Winner" if finished else "Best so far"
    headline = f"\n{title}{f' in {result.objective}' * bool(result.objectives)}: {cost}"
    if result.interval:
        headline += " (95% interval {:.4g} to {:.4g} ms)".format(*result.interval)
    _print_line(headline, style="bold green")
    metrics = [name for name in result.best.metrics if name not in RATE_UNITS]
    if metrics:
        values = (f"{name}={_format_metric(result.best, name)}" for name in metrics)
        _print_line(f"Its metrics: {'  '.join(values)}")
    if ties := result.ties:
        _print_line(
            f"It ties with {len(ties)} more, not shown to be over {result.margin:.0%} slower."
        )
    if result.speedup is not None:
        tied = result.baseline in [m.config for m in (result.best, *ties)]
        _print_line(
            "It is not shown to be faster than the baseline."
            if tied
            else f"It is {result.speedup:.2f} times as fast as the baseline."
        )
    if str(result.details.get("driver")).startswith("Triton"):  # which has no #define
        _print_line(repr(result.best.config))
        return
    for name, value in result.best.config.items():
        try:
            _print_line(define_line(name, value) or f"// {name} is not defined")
        except InputError:  # a recording's parameter may have any name
            _print_line(f"{name} = {value!r}")
