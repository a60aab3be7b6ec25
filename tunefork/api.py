"""The entry points `tune` and `run`."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from os import PathLike
from typing import Any, Literal, overload

from tunefork.session import Request, Session
from tunefork.strategy import Strategy
from tunefork.targets import Placement, Target, by_name, open_backend, place
from tunefork.tuner.errors import InputError, TuningError, require_count
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.measure.pipeline import MeasurementPipeline, MeasurementWithOutputs
from tunefork.tuner.measure.retiming import Final
from tunefork.tuner.measure.timing import MeasureSettings, Timing
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.results.journal import Journal
from tunefork.tuner.results.measurement import Measurement
from tunefork.tuner.results.result import Result, Results
from tunefork.tuner.runtimes.discovery import select
from tunefork.tuner.search.budget import Budget
from tunefork.tuner.search.loop import StopReason
from tunefork.tuner.search.objective import Objective
from tunefork.tuner.search.protocols import Searcher
from tunefork.tuner.workers.observers import Observer
from tunefork.tuner.workload import Workload

Several = Sequence[Target] | Mapping[str, Target] | Workload
SeveralDevices = list[Any] | tuple[Any, ...] | range | Literal["all", "ray"]


# The overloads differ only in `target` and `device`. They list every keyword, for editors.
@overload
def tune(  # type: ignore[overload-overlap]  # any other `device` names one kind
    target: Target,
    *,
    searcher: str | Searcher | type[Searcher] | None = None,
    budget: int | None = None,
    fraction: float | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    model: Any = None,
    top: int | None = None,
    device: SeveralDevices,
    journal: str | PathLike[str] | Journal | None = None,
    timeout: float | None = None,
    batch: int | None = None,
    runs: int | None = None,
    timing: Timing | None = None,
    final: Final | None = None,
    observers: Sequence[Observer] = (),
    objective: Objective | Sequence[Objective] | None = None,
    bounds: str | Sequence[str] | None = None,
    initial: Iterable[Mapping[str, Any]] | Mapping[str, Any] | None = None,
    previous: Result | Results | None = None,
    callback: Callable[[Measurement], object] | None = None,
    progress: bool = False,
    store: bool = False,
) -> Result | Results: ...
@overload
def tune(
    target: Target,
    *,
    searcher: str | Searcher | type[Searcher] | None = None,
    budget: int | None = None,
    fraction: float | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    model: Any = None,
    top: int | None = None,
    device: object = None,
    journal: str | PathLike[str] | Journal | None = None,
    timeout: float | None = None,
    batch: int | None = None,
    runs: int | None = None,
    timing: Timing | None = None,
    final: Final | None = None,
    observers: Sequence[Observer] = (),
    objective: Objective | Sequence[Objective] | None = None,
    bounds: str | Sequence[str] | None = None,
    initial: Iterable[Mapping[str, Any]] | Mapping[str, Any] | None = None,
    previous: Result | Results | None = None,
    callback: Callable[[Measurement], object] | None = None,
    progress: bool = False,
    store: bool = False,
) -> Result: ...
@overload
def tune(
    target: Several,
    *,
    searcher: str | Searcher | type[Searcher] | None = None,
    budget: int | None = None,
    fraction: float | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    model: Any = None,
    top: int | None = None,
    device: object = None,
    journal: str | PathLike[str] | Journal | None = None,
    timeout: float | None = None,
    batch: int | None = None,
    runs: int | None = None,
    timing: Timing | None = None,
    final: Final | None = None,
    observers: Sequence[Observer] = (),
    objective: Objective | Sequence[Objective] | None = None,
    bounds: str | Sequence[str] | None = None,
    initial: Iterable[Mapping[str, Any]] | Mapping[str, Any] | None = None,
    previous: Result | Results | None = None,
    callback: Callable[[Measurement], object] | None = None,
    progress: bool = False,
    store: bool = False,
) -> Results: ...
@overload
def tune(
    target: Target | Several,
    *,
    searcher: str | Searcher | type[Searcher] | None = None,
    budget: int | None = None,
    fraction: float | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    model: Any = None,
    top: int | None = None,
    device: object = None,
    journal: str | PathLike[str] | Journal | None = None,
    timeout: float | None = None,
    batch: int | None = None,
    runs: int | None = None,
    timing: Timing | None = None,
    final: Final | None = None,
    observers: Sequence[Observer] = (),
    objective: Objective | Sequence[Objective] | None = None,
    bounds: str | Sequence[str] | None = None,
    initial: Iterable[Mapping[str, Any]] | Mapping[str, Any] | None = None,
    previous: Result | Results | None = None,
    callback: Callable[[Measurement], object] | None = None,
    progress: bool = False,
    store: bool = False,
) -> Result | Results: ...
def tune(
    target: Target | Several,
    *,
    searcher: str | Searcher | type[Searcher] | None = None,
    budget: int | None = None,
    fraction: float | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    model: Any = None,
    top: int | None = None,
    device: object = None,
    journal: str | PathLike[str] | Journal | None = None,
    timeout: float | None = None,
    batch: int | None = None,
    runs: int | None = None,
    timing: Timing | None = None,
    final: Final | None = None,
    observers: Sequence[Observer] = (),
    objective: Objective | Sequence[Objective] | None = None,
    bounds: str | Sequence[str] | None = None,
    initial: Iterable[Mapping[str, Any]] | Mapping[str, Any] | None = None,
    previous: Result | Results | None = None,
    callback: Callable[[Measurement], object] | None = None,
    progress: bool = False,
    store: bool = False,
) -> Result | Results:
    """Search for the best configuration of a problem, a recording or a function, or of several.

    Ctrl-C ends the run and returns what was measured so far, with `stop_reason == "interrupted"`.

    Args:
        target: A `Problem`, a `Function`, or a `Result` to replay. It may also be a list or dict of
            those, or a `Workload`, whose sizes are searched together.
        searcher: The search algorithm, as a `Searcher` or a name such as `"pso"` or
            `"pso:swarm_size=16+mlp"`. The default is `"bayes"`, or `"full"` if the budget covers
            the whole space and `seconds` is not given.
        budget: The number of distinct configurations to try for each target, including those that
            fail. It is 200 if no other limit is given. For a workload, this and the next two limits
            cover all its sizes together.
        fraction: The budget as a fraction of the space.
        seconds: The time limit of the search, not counting re-timing. On a recording, it is
            recorded time.
        seed: The random seed. By default, one is drawn and kept in the result.
        model: A model to fit after the search: `"linear"`, `"mlp"`, a `Model`, a scikit-learn
            regressor or a `Prediction`.
        top: The number of the model's best untested configurations to measure, in addition to the
            budget.
        device: An index, part of a name, or a pyopencl device, context or queue. For several
            devices, give a list, `"0,1"`, `"all"`, or `"ray"` for those of a Ray cluster. Identical
            devices share the search, and each kind of device gets its own result.
        journal: A file that keeps each measurement as it arrives, so that repeating the call
            resumes the run.
        timeout: The time limit in seconds for compiling or launching one configuration.
        batch: The number of proposals that may be waiting for their costs at once. The default
            depends on the number of compiler processes.
        runs: A fixed number of timed launches for each configuration.
        timing: A `Timing`, which sets the precision of a timing and whether caches are cold.
        final: A `Final`, which sets how the best configurations are re-timed and validated, and the
            baseline to compare them with.
        observers: Objects such as `Energy()` that take further readings in the worker. The readings
            become metrics.
        objective: What to minimise in place of the time: a function of a `Measurement`, or an
            expression over `time_ms`, the metrics and the parameters. With a list of several,
            `Result.pareto` holds the best trade-offs.
        bounds: A condition that the winner must meet, such as `"error < 1e-3"`, or a list of them.
        initial: Configurations to try first. They count towards the budget.
        previous: A result to continue from. The budget then counts only new configurations. With a
            `model` and neither searcher nor budget, only the model's predictions are measured.
        callback: A function that is called with each new measurement. It stops the search by
            returning a true value.
        progress: Whether to show a progress bar on standard error. It appears only in a terminal or
            a notebook; elsewhere, print from `callback`.
        store: Whether to keep each problem's winner in the parameter database, and remove stored
            configurations that now fail.

    Returns:
        A `Result`, or `Results` for several targets, sizes or kinds of device.

    Raises:
        TuningError: If an argument is invalid, no configuration is ok, or the run cannot continue.
            Its `result` holds any measurements that were made.

    Examples:
        >>> from tunefork import Function, Space, tune
        >>> space = Space({"x": range(8), "y": range(8)}, ["x + y <= 8"])
        >>> target = Function(lambda x, y: 1 + (x - 2) ** 2 + (y - 5) ** 2, space)
        >>> tune(target, searcher="full").best.config
        {'x': 2, 'y': 5}
    """
    require_count("seed", seed, minimum=0)
    require_count("batch", batch)
    _require_type("journal", journal, str | PathLike | Journal, "a path")
    _require_type("final", final, Final, "a Final")
    _require_type("previous", previous, Result | Results, "a Result")
    _require_type("callback", callback, Callable, "a function of a Measurement")
    _require_type("initial", initial, Iterable, "a list of configurations")
    if isinstance(budget, float) and 0 < budget < 1:
        raise InputError(f"budget is a count; for a share of the space, give fraction={budget}")
    require_count("budget", budget, minimum=1 if previous is None else 0)
    search_budget = Budget(budget, fraction, seconds)
    if previous is not None and model is not None and searcher is None and search_budget.unset:
        search_budget = Budget(0)
    objectives, bounds = _as_tuple(objective), _as_tuple(bounds)
    if objective is not None and not objectives:
        raise InputError("objective is an empty list; leave it out to minimise the time")
    request = Request(
        strategy=Strategy(searcher, model, top),
        budget=search_budget,
        seed=seed,
        batch=batch,
        settings=MeasureSettings(
            timing or Timing(),
            runs,
            timeout,
            drop_slow=not (objectives or bounds),
            observers=observers,
            bounds=bounds,
        ),
        final=final or Final(),
        journal=journal if journal is None or isinstance(journal, Journal) else Journal(journal),
        objectives=objectives,
        initial=[initial] if isinstance(initial, Mapping) else list(initial or ()),
        callback=callback,
        progress=progress,
    )
    if isinstance(target, Workload):
        return _tune_workload(target, request, device, previous, store)
    named = {target.name: target} if isinstance(target, Target) else by_name(target)
    if store:
        from tunefork.database.winners import record_start  # slow to import

        for each in named.values():
            record_start(each)
    placements = place(named, device, request.settings)
    if len(placements) > 1 or not isinstance(target, Target):
        results_type = _ResultsByDevice if len(placements) > len(named) else Results
        return _tune_each(placements, request, previous, store, results_type)
    earlier = previous.get(target.name) if isinstance(previous, Results) else previous
    session = _open_session(placements[0], request, earlier)
    _run_session(session, placements[0], store)
    _require_winner(session.result, session.result)
    return session.result


def _tune_workload(
    workload: Workload,
    request: Request,
    device: object,
    previous: Result | Results | None,
    store: bool,
) -> Results:
    from tunefork.workload.run import WorkloadRun  # which few runs need

    run = WorkloadRun(workload, request, device, _by_name(previous), _store if store else None)
    results = run.run()
    _require_winner(results, list(results.values())[-1])
    return results


def _by_name(previous: Result | Results | None) -> Mapping[str, Result]:
    return {previous.name: previous} if isinstance(previous, Result) else previous or {}


class _ResultsByDevice(Results):
    """Warns on `best`, since the fastest device's winner may be poor on the others."""

    @property
    def best(self) -> Measurement:
        warnings.warn(
            f"this is the winner of {self.best_name} only; take results[name].best for each kind "
            "of device",
            stacklevel=2,
        )
        return super().best


def _tune_each(
    placements: Sequence[Placement],
    request: Request,
    previous: Result | Results | None,
    store: bool,
    results_type: type[Results],
) -> Results:
    earlier = _by_name(previous)
    if earlier and results_type is not Results and not any(p.name in earlier for p in placements):
        raise InputError(
            f"previous has no result named like {placements[0].name!r}; to continue from one kind "
            "of device, give that kind alone"
        )
    pending = [(_open_session(p, request, earlier.get(p.name)), p) for p in placements]
    done: dict[str, Result] = {}
    while pending:
        session, placement = pending.pop(0)  # so that a finished session's arrays are freed
        try:
            _run_session(session, placement, store)
        except TuningError as error:
            error.result = results_type(done | {placement.name: session.result})
            raise
        done[placement.name] = session.result
        if session.result.stop_reason in (StopReason.INTERRUPTED, StopReason.CALLBACK):
            break
    _require_winner(results := results_type(done), session.result)
    return results


def _open_session(placement: Placement, request: Request, previous: Result | None) -> Session:
    backend = open_backend(placement, request.settings, request.final.further_problems)
    return Session(backend, request, previous)


def _run_session(session: Session, placement: Placement, store: bool) -> None:
    try:
        session.run()
    except TuningError:
        if store:
            with suppress(TuningError):  # the run's own error is the one to report
                _store(session, placement)
        raise
    if store:
        _store(session, placement)


def _store(session: Session, placement: Placement) -> None:
    """Even a run without a winner may show that a stored one fails."""
    if not isinstance(problem := placement.target, Problem):
        session.note("The winner is not stored: only that of a kernel timed on a device can be.")
        return
    from tunefork.database.winners import store_or_explain  # slow to import

    try:
        _, reason = store_or_explain(problem, session.result, placement.handles[0].device)
    except TuningError as error:
        error.result = session.result
        raise
    if reason and session.result.ranking:
        session.note(f"The winner is not stored: {reason}.")


def _require_winner(results: Result | Results, last: Result) -> None:
    try:
        _ = results.best_name if isinstance(results, Results) else results.best
    except TuningError:
        if last.stop_reason == StopReason.INTERRUPTED:
            raise KeyboardInterrupt from None
        raise


def _as_tuple(given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Sequence) and not isinstance(given, str) else (given,)


def _require_type(name: str, value: object, kind: Any, description: str) -> None:
    if value is not None and not isinstance(value, kind):
        raise InputError(f"{name} must be {description}, not {value!r:.60}")


def run(
    problem: Problem,
    config: Mapping[str, Any] | None = None,
    *,
    device: object = None,
    timeout: float | None = None,
    runs: int | None = None,
    observers: Sequence[Observer] = (),
) -> MeasurementWithOutputs:
    """Compile, check and time one configuration in a worker process, and keep its outputs.

    Use it to debug a kernel. A failure of the kernel is not raised, but reported in the
    measurement's `status` and `message`.

    Args:
        problem: The problem to run.
        config: The value of each parameter, by name.
        device: The device, as for `tune`.
        timeout: The time limit in seconds for compiling or launching it.
        runs: A fixed number of timed launches.
        observers: Objects that take further readings, as for `tune`.

    Returns:
        A `Measurement` that also has the kernel's `outputs`, and the text that it `printed`.
    """
    from tunefork.database.overrides import as_runnable  # which `tune` seldom needs

    _require_type("problem", problem, Problem, "a Problem")
    settings = MeasureSettings(runs=runs, timeout=timeout, observers=observers)
    chosen = select(device, problem.language)
    problem, config = as_runnable(problem, config or {}, chosen)
    job = KernelJob(problem, chosen, observed=bool(observers))
    index = job.space.index(config)
    with closing(MeasurementPipeline(job, settings, compilers=1)) as pipeline:
        return job.with_derived_metrics(pipeline.trial(index, timed=True))
