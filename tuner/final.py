"""Who gets into the final, and whether the winner holds up on further problems."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from typing import Any

from tunefork.tuner.device.job import Job
from tunefork.tuner.device.rig import Rig
from tunefork.tuner.device.timing import Settings, hopeless
from tunefork.tuner.device.turns import LEAST_ROUNDS
from tunefork.tuner.errors import InputError, require_count, require_positive
from tunefork.tuner.formula import Config
from tunefork.tuner.measurement import Measurement, Status
from tunefork.tuner.problem import Problem
from tunefork.tuner.result import TIE_MARGIN

_AFFORDABLE_MS = 10_000
_FEWEST_FINALISTS = 3


@dataclass(frozen=True)
class Final:
    """How the winner is decided."""

    baseline: Mapping[str, Any] | None = None
    """A configuration that is always measured, and that the speed-up is stated against."""
    validate_on: Sequence[Problem] | Problem = ()
    """Further problems, such as other sizes, on which the winner must be right."""
    finalists: int = 12
    """How many of the leaders are timed again, at most. With 0, the search's timings decide."""
    margin: float = TIE_MARGIN
    """Finalists that cannot be shown to be over this share slower than the winner tie with it."""

    def __post_init__(self) -> None:
        require_count("finalists", self.finalists, minimum=0)
        require_positive("margin", self.margin)
        if not all(isinstance(problem, Problem) for problem in self.further_problems):
            raise InputError("validate_on takes a Problem or a list of them")

    @property
    def further_problems(self) -> list[Problem]:
        given = self.validate_on
        return list(given) if isinstance(given, list | tuple) else [given]  # type: ignore[list-item]


def choose_finalists(ranking: Sequence[Measurement], final: Final) -> list[Config]:
    """The leaders that luck could have put out of order, and the baseline."""
    if not ranking or not final.finalists:
        return []
    best_ms = ranking[0].time_ms or 0
    affordable = max(_FEWEST_FINALISTS, int(_AFFORDABLE_MS / LEAST_ROUNDS / (best_ms or 1)))
    leaders = [
        m.config
        for m in ranking[: min(final.finalists, affordable)]
        if m.cost != m.time_ms or not hopeless(m.cost, best_ms)
    ]
    baseline = [m.config for m in ranking if m.config == final.baseline and m.config not in leaders]
    return leaders + baseline if len(leaders + baseline) > 1 else []


def further_jobs(final: Final, job: Job) -> list[Job]:
    """The problems to validate on, checked now so that no mistake in them waits for the end."""
    jobs = [Job(problem, job.device) for problem in final.further_problems]
    for number, further in enumerate(jobs):
        if further.space.parameters.keys() != job.space.parameters.keys():
            raise InputError(f"validate_on[{number}] has other parameters than {job.problem.name}")
        if not (further.expected or further.reference or further.verified):
            raise InputError(f"validate_on[{number}] has nothing to check its outputs against")
    return jobs


def rejections(
    ranking: Iterable[Measurement], further: Sequence[Job], settings: Settings
) -> Iterable[Measurement]:
    """The leaders that fail on a further problem, down to the first that passes them all."""
    with ExitStack() as open_rigs:

        @cache
        def rig_for(job: Job) -> Rig:
            return open_rigs.enter_context(closing(Rig(job, settings, compilers=1)))

        def failure(config: Config) -> Measurement | None:
            for number, job in enumerate(further):
                where = f"on validate_on[{number}]"
                try:
                    index = job.space.index(config)
                except InputError as error:
                    return Measurement(config, Status.LAUNCH_ERROR, message=f"{where}: {error}")
                if not (trial := rig_for(job).trial(index, timed=False)).ok:
                    return Measurement(config, trial.status, message=f"{where}: {trial.message}")
            return None

        for leader in ranking:
            if (rejected := failure(leader.config)) is None:
                return
            yield rejected
