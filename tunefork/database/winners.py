"""Updating the database from a run: storing its winner, and evicting those that it refuted."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from tunefork.database import json_file, process_overrides, storage
from tunefork.database.conditions import Conditions, before_run
from tunefork.database.entry import Entry, RunnerUp
from tunefork.database.keys import KernelKey
from tunefork.database.ranking import as_entry, runners_up_of, within_limits
from tunefork.database.resolve import key_of
from tunefork.dispatch.losses import failure_of
from tunefork.tuner.callables import doubt
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config, describe_config
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.problem.bounds import MISSES_BOUND
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.results.measurement import TIME, Measurement
from tunefork.tuner.results.result import ConfigKey, Result, config_key
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.search.loop import StopReason

logger = logging.getLogger(__name__)

_UNFINISHED = StopReason.INTERRUPTED, StopReason.ERROR, "incomplete"
_MAX_CONDITIONS = 8
"""Winners kept for one size and space. Unseeded inputs make new conditions in every run."""

_at_start: WeakKeyDictionary[Problem, Conditions] = WeakKeyDictionary()


def record_start(target: object) -> None:
    """Call this before a run, in which a check or a reference may change its own state.

    The winner is then stored under the state before the run, which a new process starts in too.
    """
    if isinstance(target, Problem):
        with suppress(InputError):  # which `store_winner` reports
            _at_start[target] = key_of(target).conditions


def store_winner(problem: Problem, result: Result, device: Device) -> bool:
    """Store the winner, unless it is unreliable or a faster one is stored; the log says which.

    Either way, stored winners that failed in this run are evicted. Only a database that cannot be
    written raises an error.
    """
    kept, reason = store_or_explain(problem, result, device)
    if reason:
        logger.warning("%s: the winner is not stored: %s", result.name, reason)
    return kept


def store_or_explain(problem: Problem, result: Result, device: Device) -> tuple[bool, str | None]:
    """As `store_winner`, but returns the reason why a winner is unreliable, and does not log it."""
    key = winner = reason = None
    try:
        _require_measured_here(problem, result, device)
        key = _key_at_start(problem)
        _require_reliable(result)
        winner = _entry_of(key, result, device)
    except InputError as error:
        reason = str(error)
    if key is None:
        return False, reason
    revise = partial(_revise, key, result, device, winner, _failures(key, result))
    if winner is None and not revise(storage.entries(key.name)).rejected:
        return False, reason
    changes, kept = storage.revise(key.name, revise, key.packed_space())
    process_overrides.update()
    for entry in changes.rejected:
        if any(entry.parameters == e.parameters and entry.slot == e.slot for e in changes.removed):
            config = describe_config(entry.parameters)
            logger.warning("%s: the stored winner %s failed, and is evicted", key.name, config)
    if winner:
        outcome = "the winner is stored in" if kept else "a winner at least as fast is already in"
        logger.info("%s: %s %s", key.name, outcome, storage.location())
        for cause in filter(None, (doubt(check.function) for check in winner.conditions.checks)):
            message = "%s: its check uses %s; a look-up cannot tell when that changes"
            logger.warning(message, key.name, cause)
    return kept, reason


def _key_at_start(problem: Problem) -> KernelKey:
    key = key_of(problem)
    if (before := _at_start.get(problem)) and before != key.conditions:
        before_run[key.conditions] = before
        return key_of(problem)
    return key


def _require_measured_here(problem: Problem, result: Result, device: Device) -> None:
    if not isinstance(problem, Problem):
        raise InputError("only the winner of a kernel that was timed on a device can be stored")
    if not result.measurements:
        raise InputError("no configuration was measured")
    driver = f"{device.platform} {device.driver}"
    if (result.device, result.details.get("driver")) != (device.name, driver):
        raise InputError(f"it was not timed on {device.name} with the driver {driver}")
    # The files are read again here, so this also notices an edit that was made during the run.
    job = KernelJob(problem, device, observed=True)
    if result.details.get("plans") != job.plans_digest(result.measurements):
        raise InputError("it was not timed with the source and the sizes that the problem has now")


def _require_reliable(result: Result) -> None:
    if result.bounds:
        raise InputError("it was chosen under bounds, which the database does not keep")
    if not result.ranking:
        raise InputError("no configuration is ok")
    if not result.verified:
        raise InputError("its outputs were not checked")
    if result.stop_reason in _UNFINISHED:
        raise InputError("the run was cut short, before its best was timed again")
    if result.objective != TIME:
        raise InputError("it was chosen by an objective other than time")


def _entry_of(key: KernelKey, result: Result, device: Device) -> Entry:
    cache, _, timing = str(result.details.get("timing", "")).partition(", ")
    conditions = replace(
        key.conditions,
        validated_on=str(result.details.get("validated_on", "")),
        timing="" if timing == "adaptive runs" else timing,
    )
    source = key.source(best := key.complete(result.best.config))
    return key.entry(
        best,
        device,
        driver=device.driver,
        size=key.size,
        workload=key.workload or "",
        space=key.space_hash(),
        cache="cold" if "cold" in cache else "warm",
        conditions=conditions,
        runners_up=tuple(_runners_up(key, result, source)),
        time_ms=result.best.time_ms,
    )


def _runners_up(key: KernelKey, result: Result, winners_source: str) -> Iterator[RunnerUp]:
    for other in runners_up_of(result):
        with suppress(InputError):
            config = key.complete(other.parameters)
            if other.loss < 0:
                yield RunnerUp(config, other.loss)
            else:
                source = "" if (own := key.source(config)) == winners_source else own
                yield RunnerUp(config, other.loss, source, key.stored_builds(config))


def _failures(key: KernelKey, result: Result) -> dict[ConfigKey, int]:
    """By complete configuration. Missing one run's bounds is no failure."""
    failures, outcomes = {}, result.outcomes()
    for measurement in (m for m in outcomes if not m.ok and MISSES_BOUND not in m.message):
        with suppress(InputError):
            failures[config_key(key.complete(measurement.config))] = failure_of(measurement)
    return failures


def _revise(
    key: KernelKey,
    result: Result,
    device: Device,
    winner: Entry | None,
    failures: Mapping[ConfigKey, int],
    stored: list[Entry],
) -> storage.Changes:
    """What this run's measurements imply for the kernel's stored and shipped winners."""
    changes = storage.Changes(winner)
    for entry in [*stored, *json_file.shipped()]:
        if entry.is_override or entry.platform != device.platform or not key.matches(entry):
            continue
        own, outcome = entry in stored, _outcome_of(entry.parameters, key, result)
        # A winner of another size or device may still be right there, but not here.
        here = replace(entry, device=device.name, size=key.size, workload=key.workload or "")
        is_here = own and here == entry
        if failed := [
            r for r in entry.runners_up if r.loss >= 0 and config_key(r.parameters) in failures
        ]:
            changes.rejected += [as_entry(runner_up, here) for runner_up in failed]
            if is_here:
                now = [RunnerUp(r.parameters, failures[config_key(r.parameters)]) for r in failed]
                entry = replace(entry, runners_up=_merged(now, entry.runners_up))
                changes.updated.append(entry)
        if outcome and not outcome.ok:
            changes.rejected.append(here)
            if is_here:
                changes.removed.append(entry)
        elif not (winner and winner.time_ms and entry.timed_as == winner.timed_as):
            continue
        elif not key.builds_as(entry):
            changes.removed.append(entry)
        elif outcome and entry.parameters != winner.parameters:
            # Only finalists are re-timed, so a loser's time may be below the winner's.
            time_ms = max(outcome.time_ms or 0, math.nextafter(winner.time_ms, math.inf))
            (changes.updated if own else changes.rejected).append(replace(entry, time_ms=time_ms))
        elif entry.slot == winner.slot and entry.parameters == winner.parameters:
            earlier = [r for r in entry.runners_up if not _outcome_of(r.parameters, key, result)]
            changes.winner = replace(winner, runners_up=_merged(winner.runners_up, earlier))
    if winner:
        others = [e for e in stored if e.slot == winner.slot and e.conditions != winner.conditions]
        changes.removed += sorted(others, key=lambda e: e.stored_at)[: 1 - _MAX_CONDITIONS]
    return changes


def _merged(newer: Sequence[RunnerUp], older: Sequence[RunnerUp]) -> tuple[RunnerUp, ...]:
    return within_limits([*{config_key(r.parameters): r for r in (*older, *newer)}.values()])


def _outcome_of(parameters: Config, key: KernelKey, result: Result) -> Measurement | None:
    """The last that this run saw of these complete parameters, if it measured them."""
    # Missing one run's bounds does not make a stored winner wrong.
    rejected = [m for m in result.rejected if MISSES_BOUND not in m.message]
    for measurement in *rejected, *result.finalists, *result.measurements:
        if measurement.config.items() <= parameters.items():
            try:
                return measurement if key.complete(measurement.config) == parameters else None
            except InputError:
                return None
    return None
