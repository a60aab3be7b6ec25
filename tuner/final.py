"""Who gets into the final, and which further problems the winner must pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunefork.tuner.device.job import Job
from tunefork.tuner.device.timing import hopeless
from tunefork.tuner.device.turns import LEAST_ROUNDS
from tunefork.tuner.errors import InputError, require_count, require_positive
from tunefork.tuner.formula import Config
from tunefork.tuner.measurement import Measurement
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
        return list(given) if isinstance(given, Sequence) else [given]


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
        if (language := further.problem.language) != job.problem.language:
            raise InputError(
                f"validate_on[{number}] is in {language}; give it language={job.problem.language!r}"
            )
        if further.space.parameters.keys() != job.space.parameters.keys():
            raise InputError(f"validate_on[{number}] has other parameters than {job.name}")
        if not (further.expected or further.reference or further.verified):
            raise InputError(f"validate_on[{number}] has nothing to check its outputs against")
    return jobs
