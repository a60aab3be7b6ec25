"""Running the user's checks on a configuration's outputs, in the caller's process."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tunefork.tuner.errors import InputError, describe_exception
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.problem.arguments import Array
from tunefork.tuner.problem.metrics import as_metrics
from tunefork.tuner.resource_errors import describe_error, shortage
from tunefork.tuner.runtimes.plan import BufferSlot
from tunefork.tuner.workers.executor import CheckFailure

Check = Callable[[Any, Any], object]


@dataclass(frozen=True)
class UserChecks:
    by_slot: Mapping[int, tuple[Check, object]] = field(default_factory=dict)
    """An output's check, and its expected value."""
    overall: Check | None = None
    """The problem's check, which needs every output."""

    def run(
        self, outputs: Mapping[int, Array], config: Config
    ) -> tuple[list[CheckFailure], dict[str, float]]:
        """What is wrong, and the metrics. If two checks return one name, the larger counts."""
        calls: list[tuple[BufferSlot | None, Check, object, object]] = [
            (BufferSlot(slot), check, outputs[slot], expected)
            for slot, (check, expected) in self.by_slot.items()
        ]
        if self.overall:
            calls.append((None, self.overall, list(outputs.values()), dict(config)))
        check_failures: list[CheckFailure] = []
        metrics: dict[str, float] = {}
        for slot, check, actual, given in calls:
            if isinstance(outcome := _outcome(check, actual, given, config), str):
                check_failures.append(CheckFailure(slot, outcome))
            else:
                metrics |= {name: max(n, metrics.get(name, n)) for name, n in outcome.items()}
        return check_failures, metrics


def _outcome(check: Check, actual: object, given: object, config: Config) -> str | dict[str, float]:
    """The error, or else the metrics."""
    try:
        verdict = check(actual, given)
    except (Exception, SystemExit) as error:
        if isinstance(error, MemoryError | OSError) and shortage(describe_error(error)):
            raise
        return f"its check raised {describe_exception(error)}"
    if isinstance(verdict, Mapping):
        # `{"ok": False}` must not pass as a metric of 0.
        if any(value is False or value is np.False_ for value in verdict.values()):
            return f"its check returned {verdict!r:.200}"
        try:
            return as_metrics(verdict, taken=config)
        except InputError as error:
            return f"in what its check returned, {error}"
    if verdict is None or (np.asarray(verdict).dtype == bool and np.all(np.asarray(verdict))):
        return {}
    # An error message or an error norm is truthy too, and must not pass.
    return (
        f"its check returned {verdict!r:.200}, and only True or None passes, or a dict of metrics"
    )
