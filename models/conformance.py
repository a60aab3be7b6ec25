"""`check_model`: tests that a model follows the fit/predict protocol."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunefork.models.registry import as_model
from tunefork.tuner.errors import ConformanceError
from tunefork.tuner.search.protocols import Costs, Indices, Model
from tunefork.tuner.space.space import Space


def check_model(model: Any) -> None:
    """Check that a model follows the `Model` protocol, on edge-case spaces and costs.

    It does not judge how good the predictions are.

    Args:
        model: Anything that `tune` accepts as a model.

    Raises:
        TuningError: If the model breaks a rule of the protocol. The message says which.

    Examples:
        >>> from tunefork import check_model
        >>> check_model("linear")
    """
    instance, cases = as_model(model), list(_cases())
    first, *_ = [case.check(instance) for case in cases]
    # After all the other fits, so that any state that `fit` fails to reset has accumulated.
    if not _close(first, cases[0].check(instance)):
        raise cases[0].violation(
            instance,
            "repeatable",
            "the same seed and costs gave other predictions the second time; `fit` must reset all "
            "state, and all randomness must come from `rng`",
        )


@dataclass(frozen=True)
class _Case:
    name: str
    space: Space
    indices: Indices
    costs: Costs

    def check(self, model: Model) -> Costs:
        """Fit the model, and return its predictions for the whole space."""
        everything = np.arange(len(self.space))
        try:
            model.fit(self.space, self.indices.copy(), self.costs.copy(), np.random.default_rng(0))
            whole = self._call(model, "predict", everything)
            for part in (everything[::-3], everything[-1:]):
                if not _close(self._call(model, "predict", part), whole[part]):
                    raise self.violation(
                        model,
                        "consistent",
                        "a prediction changed with the other indices in the call, or between calls",
                    )
            if hasattr(model, "spread") and (self._call(model, "spread", everything) < 0).any():
                raise self.violation(model, "valid predictions", "`spread` was negative")
        except ConformanceError:
            raise
        except Exception as error:
            how = f"it raised {type(error).__name__}: {error}"
            raise self.violation(model, "no errors", how) from error
        return whole

    def violation(self, model: Model, rule: str, how: str) -> ConformanceError:
        return ConformanceError.of(getattr(model, "estimator", model), rule, self.name, how)

    def _call(self, model: Model, method: str, indices: Indices) -> Costs:
        values = np.array(getattr(model, method)(indices.copy()), dtype=np.float64)
        if values.shape != indices.shape:
            how = f"`{method}` returned the shape {values.shape} for {len(indices)} indices"
            raise self.violation(model, "valid predictions", how)
        if np.isnan(values).any():
            how = f"`{method}` returned NaN; note that a failure's cost is inf"
            raise self.violation(model, "valid predictions", how)
        return values


def _cases() -> Iterator[_Case]:
    mixed = Space(
        {"x": range(8), "y": [1, 2, 4, 8], "kind": ["a", "b", "c"], "on": [False, True], "k": [1]},
        ["x * y <= 24"],
    )
    indices = np.random.default_rng(0).permutation(len(mixed))[:40]
    costs = 1 + (indices * 37 % 101) / 10
    yield _Case("a constrained space", mixed, indices, costs)
    yield _Case("some failures", mixed, indices, np.where(indices % 3, costs, math.inf))
    yield _Case("equal costs", mixed, indices, np.ones(len(indices)))
    yield _Case("costs around zero", mixed, indices, (indices * 37 % 11 - 5).astype(np.float64))
    yield _Case("few measurements", mixed, indices[:7], costs[:7])
    yield _Case("one parameter", Space({"x": range(12)}), np.arange(10), costs[:10])


def _close(first: Costs, second: Costs) -> bool:
    """Equal but for rounding, which in single precision depends on the size of the call."""
    return bool(np.allclose(first, second, rtol=1e-3, atol=1e-3))
