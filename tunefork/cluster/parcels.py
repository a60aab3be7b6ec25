"""What travels to a node, so that it needs none of the caller's files.

The caller plans each configuration, as it does for a device of its own. Sources, sizes and
references therefore never run on a node; of the user's functions, only `check` does.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import cast

from tunefork.tuner.arguments import Array, Written
from tunefork.tuner.device.job import Job
from tunefork.tuner.device.workshop import Workshop
from tunefork.tuner.errors import InputError
from tunefork.tuner.formula import Config, Value
from tunefork.tuner.plan import Plan, Program
from tunefork.tuner.planner import Planner
from tunefork.tuner.problem import Problem

# A define counts too, since `#include NAME` may follow.
_HEADER_NAME = re.compile(r'(?:#\s*include|#\s*define\s+\w+|-D\w+=)\s*["<]([\w ./+-]{1,200})[">]')


@dataclass(frozen=True)
class Order:
    """One configuration, with all that it takes to build it."""

    config: Config
    plan: Plan
    refusal: str
    """Why there is no plan."""
    headers: dict[Path, bytes]
    working_folder: Path
    """The caller's, which relative paths start from."""


def order_for(job: Job, config: Config) -> Order:
    try:
        plan = job.planner.plan(config)
    except InputError as error:
        return Order(config, (), str(error), {}, Path.cwd())
    headers: dict[Path, bytes] = {}
    for program in {step.program for step in plan}:
        folders = [Path(option[2:]) for option in program.options if option.startswith("-I")]
        text = "\n".join([*program.options, program.source])
        _gather_headers(text, [*folders, Path.cwd()], headers)
    return Order(config, plan, "", headers, Path.cwd())


def _gather_headers(text: str, folders: Sequence[Path], found: dict[Path, bytes]) -> None:
    for name in _HEADER_NAME.findall(text):
        for path in (Path(os.path.normpath((folder / name).absolute())) for folder in folders):
            if path not in found and path.is_file():
                found[path] = path.read_bytes()
                _gather_headers(
                    found[path].decode(errors="replace"), [path.parent, *folders], found
                )


class SentPlanner:
    """Stands in for a job's planner on a node, and knows the plans that it was sent."""

    def __init__(self, buffers: list[Array | Written]) -> None:
        self.buffers = buffers
        self._orders: dict[frozenset[tuple[str, Value]], Order] = {}
        self._workshop: Workshop | None = None

    def learn(self, order: Order) -> None:
        self._orders[frozenset(order.config.items())] = order

    def forget(self, config: Config) -> None:
        del self._orders[frozenset(config.items())]

    def plan(self, config: Config) -> Plan:
        order = self._orders[frozenset(config.items())]
        if order.refusal:
            raise InputError(order.refusal)
        if not order.headers:
            return order.plan
        for path, content in order.headers.items():
            # Never written twice: a compiler may be reading it.
            if not (copied := self._mirrored(path)).exists():
                copied.parent.mkdir(parents=True, exist_ok=True)
                copied.write_bytes(content)
        return tuple(replace(s, program=self._redirected(s.program, order)) for s in order.plan)

    def rates(self, config: Config, time_ms: float) -> dict[str, float]:
        """The caller adds them, since it has the formulas."""
        return {}

    def close(self) -> None:
        if self._workshop:
            self._workshop.close()

    def _redirected(self, program: Program, order: Order) -> Program:
        def redirect(option: str) -> str:
            folder = self._mirrored(order.working_folder / option[2:])
            folder.mkdir(parents=True, exist_ok=True)  # even if empty, for `../header.h`
            return f"-I{folder}"

        options = [redirect(o) if o.startswith("-I") else o for o in (*program.options, "-I.")]
        return replace(program, options=tuple(options))

    def _mirrored(self, path: Path) -> Path:
        """Where a path of the caller's is, in a copy of its tree that goes when the run ends."""
        self._workshop = self._workshop or Workshop()
        return self._workshop.folder / os.path.normpath(path).lstrip("/")


def packed(job: Job, orders: Iterable[Order] = ()) -> Job:
    """The job with its arrays and their answers, but with no formulas and no files."""
    sent, problem, planner = copy(job), job.problem, SentPlanner(job.planner.buffers)
    for order in orders:
        planner.learn(order)
    heading = SimpleNamespace(
        name=problem.name, language=problem.language, _runtime=problem._runtime
    )
    sent.problem, sent.planner = cast(Problem, heading), cast(Planner, planner)
    sent.expected, sent.conditions = job.expected, job.conditions
    kernel = job.reference
    sent.reference = kernel and packed(kernel, [order_for(kernel, kernel.space[0])])
    return sent


def planners_of(job: Job | None) -> Iterator[SentPlanner]:
    """A packed job's, and then that of its reference kernel."""
    while job:
        yield cast(SentPlanner, job.planner)
        job = job.reference
