import itertools
import math

import numpy as np
import pytest

from tunefork import TuningError, check_searcher
from tunefork.searchers.registry import SEARCHERS
from tunefork.tuner.errors import ConformanceError


@pytest.mark.parametrize("name", [name for name in SEARCHERS.built_in if name != "optuna"])
def test_every_built_in_searcher_conforms(name):
    check_searcher(name)


@pytest.mark.parametrize("sampler", ["random", pytest.param("tpe", marks=pytest.mark.sweep)])
def test_optuna_conforms(sampler):
    check_searcher(f"optuna:sampler={sampler}")


class Naive:
    """Repeats itself at times, which is allowed."""

    def start(self, space, rng, budget):
        self.size, self.rng = len(space), rng

    def ask(self, n):
        return self.rng.integers(self.size, size=n)

    def tell(self, indices, costs):
        pass


class Waiting(Naive):
    """Proposes more than was asked for, and then nothing until `tell` is called."""

    def start(self, space, rng, budget):
        super().start(space, rng, budget)
        self.waiting = False

    def ask(self, n):
        answer = [] if self.waiting else super().ask(7)
        self.waiting = True
        return answer

    def tell(self, indices, costs):
        self.waiting = False


class OffByOne(Naive):
    def ask(self, n):
        return super().ask(n) + 1


class Floats(Naive):
    def ask(self, n):
        return super().ask(n) / 1


class Stuck(Naive):
    def ask(self, n):
        return [0]


class GivesUp(Waiting):
    def tell(self, indices, costs):
        pass


class StallsLate(Naive):
    """Has a fixed number of steps, which covers a small budget only."""

    afterwards = (0,)

    def start(self, space, rng, budget):
        self.left = rng.permutation(len(space))[:100].tolist()

    def ask(self, n):
        return [self.left.pop()] if self.left else self.afterwards


class Converges(StallsLate):
    afterwards = ()


def test_stopping_on_purpose_in_a_long_search_is_only_a_warning():
    with pytest.warns(UserWarning, match="nothing after 100 configurations"):
        check_searcher(Converges)


class OwnRandomness(Naive):
    def start(self, space, rng, budget):
        super().start(space, np.random.default_rng(), budget)


class KeepsState(Naive):
    def __init__(self):
        self.counter = itertools.count()

    def ask(self, n):
        return [next(self.counter) % self.size]


class ExpectsCostsAtOnce(Naive):
    def ask(self, n):
        self.last = list(super().ask(1))
        return self.last

    def tell(self, indices, costs):
        assert indices == self.last


class TakesLogarithms(Naive):
    def tell(self, indices, costs):
        self.logarithms = [math.log(cost) for cost in costs]


class RoundsFailures(Naive):
    def tell(self, indices, costs):
        self.rounded = [round(cost) for cost in costs]


@pytest.mark.parametrize("searcher", [Naive, Waiting])
def test_what_the_protocol_allows_passes(searcher):
    check_searcher(searcher)


@pytest.mark.parametrize(
    ("searcher", "rule", "detail"),
    [
        (OffByOne, "valid indices", "in a space of"),
        (Floats, "valid indices", "integers"),
        (Stuck, "progress", "repeated itself"),
        (StallsLate, "progress", r"budget 200.*after 10\d configurations"),
        (GivesUp, "whole budget", "proposed nothing"),
        (OwnRandomness, "repeatable", "rng"),
        (KeepsState, "repeatable", "reset"),
        (ExpectsCostsAtOnce, "no errors", "batch 4"),
        (TakesLogarithms, "no errors", "zero"),
        (RoundsFailures, "no errors", "failures"),
    ],
)
def test_the_error_names_the_rule_that_was_broken(searcher, rule, detail):
    with pytest.raises(
        ConformanceError, match=f"{searcher.__name__} .*'{rule}'.*{detail}"
    ) as raised:
        check_searcher(searcher())
    assert raised.value.rule == rule
    assert isinstance(raised.value, TuningError)


def test_a_searcher_that_takes_seconds_must_accept_results_in_any_order():
    class Timed(Naive):
        def tell_seconds(self, indices, building, running):
            assert len(indices) == len(building) == len(running)

    class InOrder(Timed):
        def start(self, space, rng, budget):
            super().start(space, rng, budget)
            self.asked = []

        def ask(self, n):
            self.asked.append(list(super().ask(1)))
            return self.asked[-1]

        def tell(self, indices, costs):
            assert indices == self.asked.pop(0)

    check_searcher(Timed())
    with pytest.raises(ConformanceError, match="batch 16"):
        check_searcher(InOrder())
