"""A searcher, perhaps followed by a model: from what the user names to passes of the loop."""

from dataclasses import dataclass
from typing import Any

from tunefork.tuner.budget import Budget
from tunefork.tuner.loop import Loop, StopReason
from tunefork.tuner.protocols import Searcher
from tunefork.tuner.result import ModelReport


@dataclass(frozen=True)
class Outcome:
    stop_reason: StopReason
    model: ModelReport | None = None
    notes: tuple[str, ...] = ()


class Strategy:
    """What to search with. Unknown names and bad settings are refused on construction."""

    def __init__(
        self, searcher: str | Searcher | None = None, model: Any = None, top: int | None = None
    ) -> None:
        self._searcher = searcher

    def label(self, budget: Budget, space_size: int) -> str:
        """The name to show and store, such as `pso+mlp`."""
        raise NotImplementedError

    def planned(self, budget: Budget, space_size: int) -> int:
        """How many configurations `run` will measure at most, predictions included."""
        raise NotImplementedError

    def run(self, loop: Loop, budget: Budget, spent: int = 0) -> Outcome:
        """Search, then predict. `spent` of the budget went on initial configurations."""
        raise NotImplementedError
