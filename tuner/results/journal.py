"""The journal: appends each measurement to a file, so that an interrupted run can resume."""

import fcntl
import logging
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Protocol

from tunefork.tuner.callables import doubt
from tunefork.tuner.digest import digest
from tunefork.tuner.errors import InputError, TuningError
from tunefork.tuner.expressions.formula import Config, Value
from tunefork.tuner.results.formats import journal_records as records
from tunefork.tuner.results.formats.loading import MAX_BYTES
from tunefork.tuner.results.formats.result_file import (
    finite_or_text,
    restore,
    store,
    store_scores,
    to_json,
)
from tunefork.tuner.results.measurement import Measurement
from tunefork.tuner.results.result import ConfigKey, Result, config_key
from tunefork.tuner.space.space import Space

logger = logging.getLogger(__name__)

WORKLOAD_KEY = "workload"
"""In a result's `details`: a digest of what a workload's schedule depends on, such as its sizes."""
_SYNC_SECONDS = 1.0


@dataclass(frozen=True)
class Journal:
    """Settings for the journal, a file that lets an interrupted run resume.

    Pass it as `tune(journal=...)`. A plain path does the same as `Journal(path)`.

    Args:
        path: The file that receives each measurement as it is made.
        fresh: Whether to measure everything again. The earlier measurements stay in the file, but
            are not reused.
    """

    path: str | PathLike[str]
    fresh: bool = False


class JournalFile:
    """An append-only file, written in whole lines under a file lock."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path raises for an unknown user)
        self._synced = time.monotonic()
        self._known_bytes = 0

    def read(self) -> list[records.Run]:
        with self._locked() as descriptor:
            self._known_bytes = os.fstat(descriptor).st_size
            if self._known_bytes > MAX_BYTES:
                raise InputError(f"{self.path} is over {MAX_BYTES >> 30} GiB; start a new journal")
            text = self.path.read_text("utf-8-sig", "replace") if self.path.is_file() else ""
        try:
            if not records.is_journal(text):
                raise InputError("it is not a tunefork journal")
            return records.read_runs(text)
        except InputError as error:
            raise InputError(f"{self.path} was left as it is: {error}") from None

    def has_grown(self) -> bool:
        """Whether another run has appended to it since it was read."""
        with self._locked() as descriptor:
            return os.fstat(descriptor).st_size > self._known_bytes

    def append(self, record: records.Record) -> None:
        line = to_json(record) + b"\n"
        with self._locked() as descriptor:
            size = os.fstat(descriptor).st_size
            if size and os.pread(descriptor, 1, size - 1) != b"\n":
                line = b"\n" + line  # a killed run left half a line
            self._known_bytes += len(line)
            while line:
                line = line[os.write(descriptor, line) :]
            # A written line survives a killed process; syncing protects against a power cut.
            if isinstance(record, records.End) or time.monotonic() > self._synced + _SYNC_SECONDS:
                os.fsync(descriptor)
                self._synced = time.monotonic()

    @contextmanager
    def _locked(self) -> Iterator[int]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
            try:
                # Some network file systems have no locks. Each line is still one appending write.
                with suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                yield descriptor
            finally:
                os.close(descriptor)
        except OSError as error:
            raise TuningError(f"cannot keep the journal {self.path}: {error.strerror}") from error


class Fingerprinted(Protocol):
    """The part of a backend that a journal uses."""

    @property
    def name(self) -> str: ...

    @property
    def space(self) -> Space: ...

    def fingerprint(self, index: int) -> str:
        """A digest of the code and the arguments that this configuration runs with."""


class JournalWriter:
    """Finds the measurements that a run can reuse from a journal, and appends the new ones."""

    def __init__(
        self,
        journal: Journal,
        backend: Fingerprinted,
        conditions: Mapping[str, str],
        timeout: float | None,
    ) -> None:
        self._file = JournalFile(journal.path)
        self._backend, self._id = backend, secrets.token_hex(4)
        self._reader = records.Reader(self._id, timeout)
        self._conditions = dict(conditions)
        self.notes = [
            f"tunefork cannot tell whether the {name} of {backend.name} has changed, because it "
            f"uses {cause}; so no measurement in {self._file.path} is reused."
            for name, value in self._conditions.items()
            if (cause := doubt(value))
        ]
        self._fresh = journal.fresh or bool(self.notes)
        runs = [run for run in self._file.read() if run.start.name == backend.name]
        self.earlier_conditions = [] if self._fresh else [run.start.conditions for run in runs]
        self._recall([] if self._fresh else runs)
        self._stale_at_start = self._stale
        if not self._fresh:
            self.notes += self._explain_what_is_not_reused(runs)
        if self.recalled:
            message = "%s: resuming with %d measurements from %s"
            logger.info(message, backend.name, len(self.recalled), self._file.path)

    def _recall(self, runs: list[records.Run]) -> None:
        name, space = self._backend.name, self._backend.space
        self._earlier = records.reusable_runs(runs, name, self._conditions, self._id)
        self._stale: set[str] = set()
        self._outside: dict[ConfigKey, Config] = {}
        valid = records.latest_entries(self._earlier, self._is_still_valid, self._reader)
        indices = space.indices([entry.record.measurement.config for entry in valid])
        self.recalled = {
            i: restore(e.record.measurement) for i, e in zip(indices.tolist(), valid, strict=True)
        }
        """The journal's measurements that are still valid, by index."""
        self.rejected = [restore(entry.rejection) for entry in valid if entry.rejection]
        """Those of them that failed re-timing."""

    def recall_overlapping(self) -> bool:
        """Update `recalled` and `rejected` if another run has written since this one started."""
        if grown := self._file.has_grown():
            self._recall(self._file.read())
        return grown

    def reuse(self, score: Callable[[Measurement], Measurement]) -> dict[int, Measurement]:
        """`recalled` with this run's costs. They are journalled, so that `load` ranks alike."""
        scored = {index: score(measurement) for index, measurement in self.recalled.items()}
        if any(run.measured for run in self._earlier if run.start.run != self._id):
            costs = [
                (m.config, m.cost) for i, m in scored.items() if m.cost != self.recalled[i].cost
            ]
            stale, outside = sorted(self._stale - self._stale_at_start), self._outside.values()
            scores = [
                (m.config, store_scores(m.scores))
                for i, m in scored.items()
                if m.scores != self.recalled[i].scores
            ]
            metrics = [
                (m.config, dict(sorted(changed)))
                for i, m in scored.items()
                if (changed := store(m).metrics.items() - self.recalled[i].metrics.items())
            ]
            self._file.append(
                records.Reused(
                    self._id,
                    tuple(stale),
                    tuple(outside),
                    tuple(costs),
                    tuple(scores),
                    tuple(metrics),
                )
            )
        return scored

    def earlier_start(self, searcher: str, seed: int | None) -> records.Start | None:
        """The latest run that this one repeats, whose seed and batch it should take."""
        return _latest_start(self._earlier, searcher, seed)

    def continued(self, result: Result) -> list[int]:
        """What a size's search measured under other schedules, and so cannot replay."""
        runs = [run for run in self._earlier if _latest_start([run], result.searcher, result.seed)]
        while runs and runs[-1].start.details.get(WORKLOAD_KEY) == result.details[WORKLOAD_KEY]:
            runs.pop()
        configs = [record.measurement.config for run in runs for record in run.measured]
        return [i for i in self._backend.space.indices(configs).tolist() if i in self.recalled]

    def measured_in_version_1(self, result: Result) -> list[int]:
        """What runs of this searcher and seed measured in that version, in the order proposed."""
        found = [
            record
            for run in self._earlier
            if run.start.version == 1 and _latest_start([run], result.searcher, result.seed)
            for record in sorted(run.measured, key=lambda record: record.position)
        ]
        indices = self._backend.space.indices([record.measurement.config for record in found])
        return [
            index
            for index, record in zip(indices.tolist(), found, strict=True)
            if index >= 0 and record.fingerprint == self._backend.fingerprint(index)
        ]

    def start(self, result: Result) -> None:
        assert result.seed is not None
        self._file.append(
            records.Start(
                format=records.FORMAT,
                version=records.VERSION,
                run=self._id,
                name=result.name,
                objective=result.objective,
                objectives=tuple(result.objectives),
                bounds=tuple(result.bounds),
                size=finite_or_text(result.size),
                weight=result.weight,
                space_size=result.space.size if result.size else 0,
                device=result.device,
                conditions=self._conditions,
                parameters=result.space.parameters,
                searcher=result.searcher,
                seed=result.seed,
                batch=result.batch,
                timeout=self._reader.timeout,
                verified=result.verified,
                details=finite_or_text(result.details),
                fresh=self._fresh,
                stale=tuple(sorted(self._stale_at_start)),
            )
        )

    def add(self, index: int, position: int, measurement: Measurement) -> None:
        fingerprint = self._backend.fingerprint(index)
        self._file.append(
            records.Measured(
                run=self._id,
                position=position,
                fingerprint=fingerprint,
                measurement=store(measurement),
            )
        )

    def recall_final(self, indices: Sequence[int]) -> list[Measurement] | None:
        fingerprint = self._fingerprint_of(indices)
        for run in reversed(self._earlier):
            for final in (final for final in run.finals if final.fingerprint == fingerprint):
                listed = self._backend.space.indices([m.config for m in final.finalists]).tolist()
                holds = all(run.holds(m, self._reader) for m in final.finalists)
                if holds and set(listed) <= set(indices):
                    return list(map(restore, final.finalists))
        return None

    def add_final(self, indices: Sequence[int], finalists: Sequence[Measurement]) -> None:
        fingerprint, stored = self._fingerprint_of(indices), tuple(map(store, finalists))
        self._file.append(records.Retimed(run=self._id, fingerprint=fingerprint, finalists=stored))

    def end(self, result: Result) -> None:
        self._file.append(
            records.End(
                run=self._id,
                stop_reason=result.stop_reason,
                seconds=result.seconds,
                time_spent=result.time_spent,
                rejected=tuple(map(store, result.rejected)),
                baseline=result.baseline,
                margin=result.margin,
                model=result.model,
                notes=tuple(result.notes),
            )
        )

    def _fingerprint_of(self, indices: Sequence[int]) -> str:
        return digest(sorted(map(self._backend.fingerprint, indices)))

    def _is_still_valid(self, record: records.Measured) -> bool:
        config, space = record.measurement.config, self._backend.space
        if not records.is_within(config, space.parameters):
            return False
        if (index := int(space.indices([config])[0])) < 0:
            self._outside[config_key(config)] = config
            return False
        if stale := record.fingerprint != self._backend.fingerprint(index):
            self._stale.add(record.fingerprint)
        return not stale

    def _explain_what_is_not_reused(self, runs: list[records.Run]) -> list[str]:
        others = [run for run in runs if run.measured]
        if self.recalled or not others:
            return []
        if any(
            not run.holds(record.measurement, self._reader)
            for run in self._earlier
            for record in run.measured
        ):
            return [f"The failures of {self._backend.name} in {self._file.path} are tried again."]
        before = others[-1].start.conditions
        now = self._conditions
        changed = [name for name in now | before if before.get(name) != now.get(name)]
        cause = ", ".join(changed) or "source, parameters, sizes or scalars"
        return [
            f"The timings of {self._backend.name} in {self._file.path} are kept but not reused, "
            f"because these have changed: {cause}."
        ]


def latest_workload_start(
    journal: Journal, sizes: Sequence[Mapping[str, Value]], searcher: str, seed: int | None
) -> records.Start | None:
    """Like `earlier_start`, for a workload that may have gained sizes."""
    runs = [] if journal.fresh else JournalFile(journal.path).read()
    ours = [run for run in runs if WORKLOAD_KEY in run.start.details and run.start.size in sizes]
    return _latest_start(ours, searcher, seed)


def _latest_start(
    runs: Sequence[records.Run], searcher: str, seed: int | None
) -> records.Start | None:
    for start in (run.start for run in reversed(runs)):
        undamaged = start.seed >= 0 and 1 <= start.batch < 2**31
        if undamaged and start.searcher == searcher and seed in (None, start.seed):
            return start
    return None
