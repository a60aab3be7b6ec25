"""A result's measurements as the losses that the rule ranks by."""

from tunefork.dispatch.rule import FAILED, WHOLE, WRONG
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.problem.bounds import MISSES_BOUND
from tunefork.tuner.results.measurement import Measurement, Status
from tunefork.tuner.results.result import Result

# A kernel that is right at only some sizes lacks a constraint, so no other size can be trusted.
_SIZE_DEPENDENT_BUGS = Status.WRONG_RESULT, Status.CRASH


def losses_of(result: Result) -> list[tuple[Config, int]]:
    """Each measured configuration with its loss, the best first. Only the winner's is zero."""
    costs = [measurement.cost for measurement in result.ranking]
    losses = [
        (m.config, max(min(place, 1), round(WHOLE * (1 - _share(m.cost, costs[0], costs[-1])))))
        for place, m in enumerate(result.ranking)
    ]
    losses += [(m.config, failure_of(m)) for m in result.outcomes() if not m.ok]
    return losses + [(m.config, FAILED) for m in result.out_of_bounds]


def failure_of(failed: Measurement) -> int:
    wrong = failed.status in _SIZE_DEPENDENT_BUGS and MISSES_BOUND not in failed.message
    return WRONG if wrong else FAILED


def _share(cost: float, best: float, worst: float) -> float:
    """Of the best speed. A negative cost, such as -gflops, is a speed already."""
    if cost <= best:  # possible, since only the finalists are re-timed
        return 1.0
    if best > 0:
        return best / cost
    if worst < 0:
        return cost / best
    # Costs on both sides of zero have no meaningful ratio.
    return max(0.0, worst - cost) / (max(worst, cost) - best)
