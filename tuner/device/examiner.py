"""Putting one configuration through a worker, and reading the outcome."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from tunefork.tuner.arguments import Array, Written
from tunefork.tuner.device.bench import Binaries
from tunefork.tuner.device.buffers import Finding
from tunefork.tuner.device.runtime import Binary
from tunefork.tuner.device.timing import TimeLimit
from tunefork.tuner.device.worker import Failure, Worker
from tunefork.tuner.formula import Config
from tunefork.tuner.headers import require_unedited
from tunefork.tuner.measurement import Status
from tunefork.tuner.plan import BufferSlot, Plan, Program, ScratchSlot
from tunefork.tuner.verification import TYPE_CLASH, clashes

T = TypeVar("T")

# A burst of short launches may take this much longer than the limit for one.
_BURST_SLACK_SECONDS = 1.0


@dataclass(eq=False)
class Candidate:
    """A configuration on its way through the backend."""

    index: int
    config: Config
    plan: Plan = ()
    binaries: Binaries = field(default_factory=dict)
    launch_ms: float = 0.0
    compile_ms: float = 0.0
    verify_ms: float = 0.0
    timing_ms: float = 0.0


class Examiner:
    """The steps of measuring, each under its time limit. Each raises a `Failure` if it must."""

    def __init__(
        self,
        checked: Mapping[int, tuple[Written, Array | None]],
        timeout: float | None,
        cold_cache: bool,
    ) -> None:
        """`checked` has, by slot, the outputs with a check of the user's own, and the answers."""
        self._checked = checked
        self._cold_cache = cold_cache
        self._compiling = TimeLimit("compiling", timeout, floor=30)
        self._rehearsing = TimeLimit("the first launch", timeout, floor=15)
        self._launching = TimeLimit("a launch", timeout, floor=5)

    def compile(self, worker: Worker, program: Program) -> Binary:
        binary: Binary = worker.call(
            "compile", program, limit=self._compiling, refusal=Status.COMPILE_ERROR
        )
        return binary

    def rehearse(self, worker: Worker, candidate: Candidate) -> None:
        """Launch once in a compiler, on a device that finishes compiling only then."""
        self.load(worker, candidate)
        _, findings = worker.call("verify", candidate.index, limit=self._rehearsing)
        judge(worker, candidate, findings)

    def load(self, worker: Worker, candidate: Candidate, alone: bool = True) -> None:
        arguments = candidate.index, candidate.plan, candidate.binaries, alone
        try:
            worker.call("load", *arguments, limit=self._compiling.frozen())
        finally:
            for program, binary in candidate.binaries.items():
                if not binary.code:  # so it was loaded from its source
                    require_unedited(program)

    def launch(self, worker: Worker, candidate: Candidate) -> list[Finding]:
        """Launch once on poisoned outputs, and say what is wrong."""
        candidate.launch_ms, findings = worker.call(
            "verify", candidate.index, limit=self._launching
        )
        if findings or not self._checked:
            return list(findings)
        outputs = self.download(worker, list(self._checked))
        return [
            Finding(BufferSlot(slot), complaint)
            for (slot, (output, expected)), actual in zip(
                self._checked.items(), outputs, strict=True
            )
            if (complaint := _users_complaint(output, actual, expected))
        ]

    def verify(self, worker: Worker, candidate: Candidate) -> None:
        judge(worker, candidate, self.launch(worker, candidate))

    def sample(self, worker: Worker, candidate: Candidate, count: int) -> list[float]:
        limit = self._launching.frozen(_BURST_SLACK_SECONDS)
        return list(worker.call("sample", candidate.index, count, self._cold_cache, limit=limit))

    def inspect(self, worker: Worker, candidate: Candidate) -> None:
        """Look again after the timed launches: a race may show only in one of many."""
        findings = worker.call("inspect", candidate.index, limit=self._compiling.frozen())
        judge(worker, candidate, findings)

    def download(self, worker: Worker, slots: list[int]) -> list[Array]:
        return list(worker.call("download", slots, limit=self._compiling.frozen()))


def fairly(worker: Worker, job: Callable[[], T]) -> T:
    """Do a job. A crash counts only in a fresh process, which no earlier kernel has damaged."""
    worker.begin_job()
    fresh = worker.jobs == 1
    try:
        return job()
    except Failure as failure:
        if fresh or failure.status != Status.CRASH:
            raise
    worker.begin_job()
    return job()


def judge(worker: Worker, candidate: Candidate, findings: list[Finding]) -> None:
    """Fail the candidate if anything was found."""
    if any(finding.overrun for finding in findings):
        worker.stop()  # there is no telling what else was written
    if findings:
        faults = [f"{_name(candidate, finding.slot)}: {finding.text}" for finding in findings]
        raise Failure(Status.WRONG_RESULT, "; ".join([*faults, *_type_clashes(candidate)]))


def _type_clashes(candidate: Candidate) -> Iterator[str]:
    """Reading one type as another is legal, so it is brought up only when a result is wrong."""
    for step in candidate.plan:
        signature = candidate.binaries[step.program].signatures.get(step.kernel, [])
        for (name, declared), dtype in zip(signature, step.dtypes, strict=False):
            if clashes(declared, dtype):
                yield f"{name} {TYPE_CLASH} {declared}, but was given {dtype}"


def _name(candidate: Candidate, slot: BufferSlot | ScratchSlot) -> str:
    for step in reversed(candidate.plan):
        if slot in step.operands:
            position = step.operands.index(slot)
            signature = candidate.binaries[step.program].signatures.get(step.kernel)
            name = f" ({signature[position][0]})" if signature else ""
            owner = f" of {step.kernel}" if len(candidate.plan) > 1 else ""
            return f"arguments[{position}]{name}{owner}"
    return "an array that no launch names"


def _users_complaint(output: Written, actual: Array, expected: Array | None) -> str | None:
    assert output.check
    try:
        verdict = output.check(actual, expected)
    except Exception as error:
        return f"its check raised {type(error).__name__}: {error}"
    if verdict is None or (np.asarray(verdict).dtype == bool and np.all(np.asarray(verdict))):
        return None
    # A complaint or an error norm is truthy too, and must not pass.
    return f"its check returned {verdict!r:.200}, and only True or None passes"
