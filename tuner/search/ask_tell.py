"""The calls to one searcher during a search: when it is asked, and what it is told."""

import math
import operator
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import cast

from tunefork.tuner.errors import SearcherError, TuningError, describe_exception
from tunefork.tuner.results.measurement import Measurement
from tunefork.tuner.search.protocols import (
    MultiObjectiveSearcher,
    Searcher,
    TimeAwareSearcher,
    WarmStartSearcher,
)
from tunefork.tuner.search.scalarisation import Scalariser
from tunefork.tuner.space.space import Space, canonical_indices, describe_size


@dataclass
class AskTell:
    """A started searcher, with the asks that await their costs. It measures nothing itself."""

    searcher: Searcher
    space: Space
    batch: int
    proposed: dict[int, int]
    """The distinct indices so far, each with its position. New proposals are added to it."""
    limit: int
    """The size that `proposed` may reach."""
    scalarise: Scalariser
    objectives: int
    tells_seconds: bool
    awaiting: deque[list[int]] = field(default_factory=deque)
    """The proposals of each ask that has not been told, the oldest first."""
    _aliases: dict[int, int] = field(default_factory=dict)
    """The searcher's own index for each proposal, in a space where a configuration has several."""
    _in_flight: int = 0
    _repeats: int = 0

    @property
    def stalled(self) -> bool:
        return self._repeats >= repeat_limit(len(self.proposed))

    def warm_start(self, measured: Mapping[int, Measurement]) -> None:
        """Tell the searcher what was measured before it started, if it can use that."""
        if measured and isinstance(self.searcher, WarmStartSearcher):
            with errors_of(self.searcher):
                self.searcher.tell_earlier(indices := list(measured))
            self._report(indices, indices, list(measured.values()))

    def ask(self) -> list[int] | None:
        """The new indices of one more ask; None if the batch is full or nothing is proposed."""
        proposed = self.proposed
        if self._in_flight >= self.batch or len(proposed) >= self.limit or self.stalled:
            return None
        if not (proposals := self._checked_ask(self.batch - self._in_flight)):
            return None
        new = []
        for index in proposals:
            if index not in proposed:
                if (position := len(proposed)) == self.limit:
                    break  # an ask that the budget cuts short is never told
                proposed[index] = position
                new.append(index)
        else:
            self.awaiting.append(proposals)
            self._in_flight += len(proposals)
        self._repeats = 0 if new else self._repeats + len(proposals)
        return new

    def tell(self, proposals: list[int], measured: Sequence[Measurement]) -> None:
        """`proposals` is one of `awaiting`."""
        self.awaiting.remove(proposals)
        self._in_flight -= len(proposals)
        own = [self._aliases[index] for index in proposals] if self._aliases else proposals
        self._report(own, proposals, measured)

    def _report(self, own: list[int], indices: list[int], measured: Sequence[Measurement]) -> None:
        """`own` are the `indices` as the searcher gave them."""
        with errors_of(searcher := self.searcher):
            if self.objectives and isinstance(searcher, MultiObjectiveSearcher):
                costs = [m.costs if m.ok else (math.inf,) * self.objectives for m in measured]
                violations = [m.violation if m.ok else math.inf for m in measured]
                searcher.tell_objectives(own, costs, violations)
            if self.tells_seconds:
                # Rounded, so that a recording gives the same values whether or not it is compact.
                building = [round(m.compile_ms / 1000, 9) or math.nan for m in measured]
                running = [round(m.run_ms / 1000, 9) for m in measured]
                cast(TimeAwareSearcher, searcher).tell_seconds(own, building, running)
            searcher.tell(own, list(map(self.scalarise, indices, measured)))

    def _checked_ask(self, count: int) -> list[int]:
        name = type(self.searcher).__name__
        with errors_of(self.searcher):
            given = self.searcher.ask(count)
            try:
                iterator = iter(given)
            except TypeError:
                raise SearcherError(
                    f"{name}.ask must return a sequence of integer indices, not {given!r:.60}"
                ) from None
            asked = list(iterator)
        try:
            proposals = list(map(operator.index, asked))
        except TypeError as error:
            raise SearcherError(
                f"{name} must propose integer indices into the space "
                f"(space.index gives a configuration's): {error}"
            ) from None
        if -1 in (canonical := canonical_indices(self.space, proposals)):
            raise SearcherError(
                f"{name} proposed index {proposals[canonical.index(-1)]}, "
                f"but the space has {describe_size(self.space)} configurations"
            )
        if not self.space.size_is_exact:
            self._aliases.update(zip(canonical, proposals, strict=True))
        return canonical


def repeat_limit(proposed: int) -> int:
    """How many repeats in a row count as a stall. A longer search is allowed more."""
    return 1000 + 20 * proposed


@contextmanager
def errors_of(plugin: object) -> Iterator[None]:
    """Turn whatever a user's searcher or model raises into an error that names it."""
    try:
        yield
    except TuningError:
        raise
    except (Exception, SystemExit) as error:
        raise SearcherError(
            f"{type(plugin).__name__} raised {describe_exception(error)}"
        ) from error
