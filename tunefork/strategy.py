"""Runs a searcher and then, optionally, a model's predictions, splitting the budget."""

import logging
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from tunefork.models.prediction import (
    FEWEST_OK,
    CandidateRanker,
    Prediction,
    measure_best,
    round_sizes,
    validate,
)
from tunefork.models.registry import MODELS, as_model
from tunefork.searchers.bayes import Bayes
from tunefork.searchers.full import Full
from tunefork.searchers.registry import SEARCHERS, as_searcher
from tunefork.tuner.errors import InputError, require_count
from tunefork.tuner.results.model_report import ModelReport, Predicted
from tunefork.tuner.results.result import Result
from tunefork.tuner.search.budget import DEFAULT_COUNT, Budget
from tunefork.tuner.search.loop import Loop, StopReason
from tunefork.tuner.search.plugins import Spec, instance_of
from tunefork.tuner.search.protocols import Searcher, TimeAwareSearcher

logger = logging.getLogger(__name__)

DEFAULT_SEARCHER = "bayes"
DEFAULT_TOP = 10
_MODEL_SHARE = 0.6
"""The model's share of the count and of the seconds, in a strategy such as `pso+mlp`."""
_TOP_SHARE = 0.2
"""The share of the seconds that is reserved for a fixed number of predictions."""


@dataclass(frozen=True)
class Outcome:
    """Why a strategy stopped, with its model's report and its warnings."""

    stop_reason: StopReason
    model: ModelReport | None = None
    notes: tuple[str, ...] = ()


class Strategy:
    """A searcher and an optional model. The constructor rejects unknown names and bad settings.

    The `top` predictions of a `model` come on top of the budget. Those of a model that is named
    with its searcher, as in `pso+mlp`, are inside it.
    """

    def __init__(
        self,
        searcher: str | Searcher | type[Searcher] | None = None,
        model: Any = None,
        top: int | None = None,
    ) -> None:
        require_count("top", top)
        # Names are kept as specs, which can be pickled whatever they name.
        self._searcher: Spec | Searcher | None = None
        follower = None
        if isinstance(searcher, str):
            self._searcher, follower = SEARCHERS.parse_first(searcher)
            made = as_searcher(self._searcher)
            if isinstance(made, Bayes) and made.priors:
                self._searcher = made  # so that the label has the priors' digest, not their paths
            elif isinstance(made, Bayes) and isinstance(made.surrogate, str):
                # Its file is found now, since a worker may have another working directory.
                settings = {**self._searcher.settings, "surrogate": MODELS.parse(made.surrogate)}
                self._searcher = replace(self._searcher, settings=settings)
        elif searcher is not None:
            self._searcher = as_searcher(searcher)
        if follower is not None and model is not None:
            raise InputError(f"{searcher!r} names a model already; give only one")
        self._inside = follower is not None
        self._prediction = _as_prediction(follower if self._inside else model)
        if top is not None and self._prediction is None:
            raise InputError("top counts a model's predictions, so it needs a model, such as 'mlp'")
        self._top = top

    @property
    def name(self) -> str:
        """Its `label` where the budget does not cover the space."""
        return self.label(Budget(1), space_size=2)

    @property
    def is_default(self) -> bool:
        """Whether it is the default searcher, with no settings and no model."""
        return self.name == DEFAULT_SEARCHER

    @property
    def is_bayesian(self) -> bool:
        """Whether its searcher is `Bayes`, at least where the budget does not cover the space."""
        return self._searcher is None or isinstance(instance_of(self._searcher), Bayes)

    @property
    def is_exhaustive(self) -> bool:
        """Whether it measures every configuration when no budget is given."""
        return isinstance(instance_of(self._searcher), Full)

    @property
    def adds_predictions(self) -> bool:
        """Whether it has a model whose predictions come on top of the budget."""
        return self._prediction is not None and not self._inside

    def within_budget(self) -> "Strategy":
        """A copy that measures no predictions on top of the budget."""
        other = copy(self)
        if self.adds_predictions:
            other._prediction = None
        return other

    def with_priors(self, results: Sequence[Result]) -> "Strategy":
        """A copy whose searcher starts from these results too, if it is one that can."""
        other, searcher = copy(self), instance_of(self._searcher)
        if results and isinstance(searcher, Bayes):
            other._searcher = searcher.with_priors(results)
        return other

    def label(self, budget: Budget, space_size: int) -> str:
        """The name to show and store, such as `pso+mlp`."""
        searcher = SEARCHERS.label(self._choose(budget, space_size))
        if self._prediction is None:
            return searcher
        model = MODELS.label(self._prediction.model)
        return model if budget.count == 0 else f"{searcher}+{model}"

    @property
    def is_time_aware(self) -> bool:
        """Whether the searcher takes results in any order, when time is the budget."""
        chosen = DEFAULT_SEARCHER if self._searcher is None else self._searcher
        return isinstance(as_searcher(chosen), TimeAwareSearcher)

    def planned(self, budget: Budget, space_size: int) -> int:
        """How many configurations `run` will measure at most, predictions included."""
        return min(space_size, sum(self._split(budget, space_size)))

    def run(self, loop: Loop, budget: Budget, spent: int = 0) -> Outcome:
        """Search, then predict. Initial configurations have already used `spent` of the budget."""
        searcher = as_searcher(self._choose(budget, loop.space.size))
        searched, predicted = self._split(budget, loop.space.size)
        if self._prediction is None:
            return Outcome(loop.search(searcher, max(0, searched - spent), budget.seconds))

        inside = self._inside and budget.count != 0
        share = _MODEL_SHARE if inside and self._top is None else _TOP_SHARE
        handover = budget.seconds and budget.seconds * (1 - share)
        limit = len(loop.proposed) + searched + predicted - spent
        reason = loop.search(searcher, max(0, searched - spent), handover)
        if loop.halted:
            return Outcome(loop.halted)
        if inside and (self._top is None or spent > searched):
            predicted = max(0, limit - len(loop.proposed))
        if (ok := sum(m.ok for m in loop.measured().values())) >= FEWEST_OK:
            return self._predict(self._prediction, loop, predicted, budget, reason)

        note = f"the model was not used: it needs {FEWEST_OK} ok measurements, and had {ok}"
        logger.warning(note)
        # The budget reserved for the model goes back to the searcher.
        left = limit - len(loop.proposed) - (0 if inside else predicted)
        if left > 0 and reason in (StopReason.BUDGET, StopReason.SECONDS):
            reason = loop.search(searcher, left, budget.seconds)
        return Outcome(reason, notes=(note,))

    def _predict(
        self, prediction: Prediction, loop: Loop, count: int, budget: Budget, reason: StopReason
    ) -> Outcome:
        model = as_model(prediction.model)
        error, correlation = validate(model, loop, prediction.validation_fraction)
        count = min(count, loop.space.size - len(loop.proposed))
        if open_ended := self._inside and self._top is None and reason == StopReason.SECONDS:
            # Time will probably end before the count does, so the count cannot size the rounds.
            step = max(DEFAULT_TOP, loop.batch)
            sizes = [min(step, left) for left in range(count, 0, -step)]
        else:
            sizes = round_sizes(count, prediction.rounds, loop.batch)
        verified: list[Predicted] = []
        ranker = CandidateRanker()
        for size in sizes:
            if loop.halted or (budget.seconds and loop.clock() >= budget.seconds):
                break
            verified += measure_best(model, loop, size, budget.seconds, ranker)
        if len(loop.proposed) == loop.space.size:
            reason = StopReason.EXHAUSTED
        elif len(verified) < count:
            reason = StopReason.SECONDS
        elif open_ended:
            reason = StopReason.BUDGET
        report = ModelReport(MODELS.label(prediction.model), error, correlation, tuple(verified))
        return Outcome(loop.halted or reason, report)

    def _choose(self, budget: Budget, space_size: int) -> Spec | Searcher:
        if self._searcher is not None:
            return self._searcher
        # Seconds may end the run early, and then the order matters.
        fits = budget.seconds is None and budget.configurations(space_size) == space_size
        return SEARCHERS.parse("full" if fits else DEFAULT_SEARCHER)

    def _split(self, budget: Budget, space_size: int) -> tuple[int, int]:
        """How many configurations the searcher gets, and how many the model."""
        exhaustive = budget.unset and self.is_exhaustive
        count = budget.configurations(space_size, space_size if exhaustive else DEFAULT_COUNT)
        if self._prediction is None:
            return count, 0
        if not self._inside or count == 0:
            return count, self._top or DEFAULT_TOP
        predicted = self._top or int(_MODEL_SHARE * count)
        searched = min(count, max(count - predicted, FEWEST_OK))
        return searched, count - searched


def _as_prediction(given: Any) -> Prediction | None:
    if given is None:
        return None
    prediction = given if isinstance(given, Prediction) else Prediction(given)
    model = prediction.model
    model = MODELS.parse(model) if isinstance(model, str) else instance_of(model)
    as_model(model)
    return replace(prediction, model=model)
