import math

import numpy as np
import pytest

from tunefork.searchers import Annealing, Bayes, Full, ParticleSwarm, RandomSearch
from tunefork.tuner.errors import InputError, SearcherError
from tunefork.tuner.results.measurement import Measurement, Status
from tunefork.tuner.search.budget import Budget
from tunefork.tuner.search.loop import Loop
from tunefork.tuner.space.space import Space


class Shuffling:
    """A wide backend that finishes in any order. Each measurement stands for a minute."""

    concurrency = 4

    def __init__(self, size=100, seed=0):
        self.space = Space({"x": range(size)})
        self.simulated_seconds = 0.0
        self.submitted, self.running = [], []
        self.rng = np.random.default_rng(seed)

    def submit(self, index, speculative=False):
        self.submitted.append(index)
        self.running.append(index)

    def collect(self, timeout):
        index = self.running.pop(self.rng.integers(len(self.running)))
        self.simulated_seconds += 60
        if index % 10 == 9:
            return index, Measurement(self.space[index], Status.CRASH)
        return index, Measurement(self.space[index], Status.OK, index + 1.0, index + 1.0)


class Scripted:
    def __init__(self, *answers):
        self.answers, self.calls = iter(answers), []

    def start(self, space, rng, budget):
        self.budget = budget

    def ask(self, n):
        self.calls.append(n)
        return next(self.answers, [])

    def tell(self, indices, costs):
        self.calls.append((list(indices), list(costs)))


def test_each_answer_is_told_once_in_order_and_repeats_are_free():
    backend, searcher = Shuffling(), Scripted([3, 9, 3], [3], [1])
    assert Loop(backend, 0, 1).search(searcher, 3) == "budget"
    assert searcher.calls == [1, ([3, 9, 3], [4, math.inf, 4]), 1, ([3], [4]), 1, ([1], [2])]
    assert backend.submitted == [3, 9, 1]


def test_it_asks_until_the_batch_is_full_and_then_tells_the_oldest():
    searcher = Scripted([0], [1, 2], [3], [4])
    Loop(Shuffling(), 0, 3).search(searcher, 5)
    assert searcher.calls == [3, 2, ([0], [1]), 1, ([1, 2], [2, 3]), 2, ([3], [4]), ([4], [5])]


def test_an_answer_that_the_budget_cuts_short_is_measured_but_never_told():
    loop, searcher = Loop(Shuffling(), 0, 1), Scripted([0], [1, 2, 3])
    loop.search(searcher, 3)
    assert searcher.calls == [1, ([0], [1]), 1]
    assert list(loop.measured()) == [0, 1, 2]


def test_an_empty_answer_waits_and_with_nothing_in_flight_ends_the_search():
    searcher = Scripted([0], [], [1])
    assert Loop(Shuffling(), 0, 4).search(searcher, 50) == "searcher"
    assert searcher.calls == [4, 3, ([0], [1]), 4, 3, ([1], [2]), 4]


def test_the_searchers_budget_is_at_most_the_space():
    searcher = Scripted([0, 1, 2])
    assert Loop(Shuffling(size=3), 0, 1).search(searcher, 100) == "exhausted"
    assert searcher.budget == 3


def test_a_searcher_with_nothing_new_is_stopped():
    assert Loop(Shuffling(), 0, 4).search(Scripted(*[[0]] * 10_000), 5) == "stalled"


def test_seed_and_batch_fix_the_sequence_whatever_finishes_first():
    def sequence(seed, finishing):
        loop = Loop(Shuffling(seed=finishing), seed, 8)
        loop.search(Annealing(), 40)
        return list(loop.measured())

    assert sequence(0, 1) == sequence(0, 2) == sequence(0, 3) != sequence(1, 1)


def test_a_stopped_run_resumes_into_the_same_sequence_and_measures_nothing_twice():
    whole = Loop(Shuffling(), 5, 8)
    whole.search(Annealing(), 40)
    kept = {}
    stopped = Loop(Shuffling(), 5, 8, listener=lambda i, m: kept.update({i: m}) or len(kept) == 17)
    assert stopped.search(Annealing(), 40) == "callback"
    resumed = Loop(backend := Shuffling(), 5, 8, recalled=kept)
    resumed.search(Annealing(), 40)
    assert list(resumed.measured()) == list(whole.measured())
    assert sorted([*backend.submitted, *kept]) == sorted(whole.measured())


def test_seconds_end_a_search_and_a_later_pass_goes_on():
    loop = Loop(backend := Shuffling(), 0, 4)
    assert loop.search(RandomSearch(), 100, until=590) == "seconds"
    assert len(loop.measured()) == len(loop.proposed) == 10
    assert loop.search(Full(), 100) == "exhausted"
    assert sorted(backend.submitted) == list(range(100))


def test_what_was_measured_first_is_answered_from_memory():
    loop = Loop(backend := Shuffling(), 0, 1)
    loop.measure([1, 50])
    loop.search(Full(), 3)
    assert backend.submitted == [1, 50, 0, 2, 3]


@pytest.mark.parametrize("answer", [[100], [-1], [1.5], None])
def test_a_bad_answer_names_the_searcher(answer):
    with pytest.raises(SearcherError, match="Scripted"):
        Loop(Shuffling(), 0, 1).search(Scripted(answer), 5)


@pytest.mark.parametrize(
    ("budget", "size", "count"),
    [
        (Budget(), 1000, 200),
        (Budget(), 7, 7),
        (Budget(fraction=0.1), 200, 20),
        (Budget(fraction=1e-9), 200, 1),
        (Budget(count=5, fraction=0.5), 200, 5),
        (Budget(count=0), 200, 0),
        (Budget(seconds=3), 1000, 1000),
    ],
)
def test_a_budget_counts_configurations(budget, size, count):
    assert budget.configurations(size) == count


@pytest.mark.parametrize(
    ("setting", "value", "named"),
    [
        *[("fraction", value, "fraction") for value in (0, -1, math.nan, 512, "0.1")],
        *[("count", value, "budget") for value in (-1, 0.5, True)],
        *[("seconds", value, "seconds") for value in (0, math.nan)],
    ],
)
def test_a_bad_budget_is_refused(setting, value, named):
    with pytest.raises(InputError, match=named):
        Budget(**{setting: value})


@pytest.mark.parametrize("searcher", [Annealing(), ParticleSwarm(), Bayes()])
def test_a_guided_searcher_refills_the_backend_after_each_measurement(searcher):
    backend, depths = Shuffling(), []

    def oldest_first(timeout):
        depths.append(len(backend.running))
        index = backend.running.pop(0)
        return index, Measurement(backend.space[index], Status.OK, index + 1.0, index + 1.0)

    backend.collect = oldest_first
    Loop(backend, seed=0, batch=8).search(searcher, 40)
    assert depths == [8] * 33 + [7, 6, 5, 4, 3, 2, 1]
