"""`tune` and `run`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from os import PathLike
from typing import Any, overload

from tunefork.strategy import Strategy
from tunefork.targets import Target, by_name
from tunefork.tuner.budget import Budget
from tunefork.tuner.device.discovery import select
from tunefork.tuner.device.job import Job
from tunefork.tuner.device.rig import Rig, Trial
from tunefork.tuner.device.timing import Settings, Timing
from tunefork.tuner.errors import InputError, TuningError, require_count
from tunefork.tuner.final import Final
from tunefork.tuner.journal import Journal
from tunefork.tuner.loop import StopReason
from tunefork.tuner.measurement import Measurement
from tunefork.tuner.objective import Objective
from tunefork.tuner.problem import Problem
from tunefork.tuner.protocols import Searcher
from tunefork.tuner.result import Result, Results
from tunefork.tuning import Request, Tuning

Several = Sequence[Target] | Mapping[str, Target]


@overload
def tune(target: Target, **settings: Any) -> Result: ...
@overload
def tune(target: Several, **settings: Any) -> Results: ...
def tune(  # type: ignore[misc]  # the overloads only say which targets give which result
    target: Target | Several,
    *,
    searcher: str | Searcher | None = None,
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
    objective: Objective | None = None,
    initial: Iterable[Mapping[str, Any]] | Mapping[str, Any] | None = None,
    previous: Result | Results | None = None,
    callback: Callable[[Measurement], object] | None = None,
    progress: bool = False,
) -> Result | Results:
    """Find the best configuration of a problem, a recording or a function, or of several.

    Ctrl-C ends the run and returns what was measured. If no configuration is ok, or the run
    cannot go on, a `TuningError` says why and holds the measurements in its `result`.

    Args:
        searcher: A name, such as "pso" or "pso:swarm_size=16+mlp", or a `Searcher`.
        budget: How many distinct configurations to try for each target, failed ones included.
        fraction: The same, as a share of the space.
        seconds: How long to search; on a recording, in recorded time.
        seed: Fixes the search. If there is none, one is drawn and kept in the result.
        model: "linear", "mlp", a `Model`, a scikit-learn regressor or a `Prediction`. After the
            search, its `top` best untested configurations are measured, on top of the budget.
        device: An index, part of a name, or a pyopencl device, context or queue.
        journal: A file that keeps each measurement as it arrives. The same call again resumes.
        timeout: Seconds that compiling or launching one configuration may take.
        batch: How many proposals may be in flight; by default, as many as there are compilers.
        runs: A fixed number of timings for each configuration.
        timing: The cache's state, and how precise a timing must be.
        final: The baseline, further problems to validate on, and what counts as a tie.
        objective: What to minimise: a function of a `Measurement`, or an expression over
            `time_ms`, the metrics and the parameters.
        initial: Configurations to try first. They count towards the budget.
        previous: A result to go on from. The budget is then for new configurations; with a
            `model` and neither searcher nor budget, only the model's predictions are measured.
        callback: Sees each new measurement, and stops the search by returning a true value.
        progress: Show a progress bar on standard error.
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
    limits = Budget(budget, fraction, seconds)
    if previous is not None and model is not None and searcher is None and limits.unset:
        limits = Budget(0)
    request = Request(
        strategy=Strategy(searcher, model, top),
        budget=limits,
        seed=seed,
        batch=batch,
        device=device,
        settings=Settings(timing or Timing(), runs, timeout, drop_hopeless=objective is None),
        final=final or Final(),
        journal=journal if journal is None or isinstance(journal, Journal) else Journal(journal),
        objective=objective,
        initial=[initial] if isinstance(initial, Mapping) else list(initial or ()),
        callback=callback,
        progress=progress,
    )
    if not isinstance(target, Target):
        return _tune_each(by_name(target), request, previous)
    earlier = previous.get(target.name) if isinstance(previous, Results) else previous
    tuning = Tuning(target.name, target, request, earlier)
    tuning.run()
    _require_winner(tuning.result, tuning.result)
    return tuning.result


def _tune_each(
    targets: Mapping[str, Target], request: Request, previous: Result | Results | None
) -> Results:
    earlier = {previous.name: previous} if isinstance(previous, Result) else previous or {}
    tunings = [Tuning(name, target, request, earlier.get(name)) for name, target in targets.items()]
    done: dict[str, Result] = {}
    while tunings:
        tuning = tunings.pop(0)
        try:
            tuning.run()
        except TuningError as error:
            error.result = Results(done | {tuning.result.name: tuning.result})
            raise
        done[tuning.result.name] = tuning.result
        if tuning.result.stop_reason in (StopReason.INTERRUPTED, StopReason.CALLBACK):
            break
    _require_winner(results := Results(done), tuning.result)
    return results


def _require_winner(results: Result | Results, last: Result) -> None:
    try:
        _ = results.best
    except TuningError:
        if last.stop_reason == StopReason.INTERRUPTED:
            raise KeyboardInterrupt from None
        raise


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
) -> Trial:
    """Compile, check and time one configuration in a worker, and keep its `outputs`.

    A failure is not raised, but told by the `status` and `message`.
    """
    _require_type("problem", problem, Problem, "a Problem")
    settings = Settings(runs=runs, timeout=timeout)
    job = Job(problem, select(device))
    index = job.space.index(config or {})
    with closing(Rig(job, settings, compilers=1)) as rig:
        return rig.trial(index, timed=True)
