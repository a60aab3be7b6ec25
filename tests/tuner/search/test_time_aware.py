import math
from dataclasses import replace
from functools import partialmethod

import numpy as np
import pytest
from comparison_targets import bowl

import tunefork
from tunefork import Measurement, Output, Problem, Result, Space
from tunefork.tuner.backends.replay import ReplayBackend
from tunefork.tuner.results.measurement import Status


class Listening:
    """Proposes every configuration in order, and keeps the seconds that it is told."""

    def start(self, space, rng, budget):
        self.left, self.seconds, self.last = list(range(len(space))), {}, None

    def ask(self, n):
        return [self.left.pop(0)] if self.left else []

    def tell_seconds(self, indices, building, running):
        self.seconds |= zip(indices, zip(building, running, strict=True), strict=True)
        self.last = indices

    def tell(self, indices, costs):
        assert self.last in (None, indices)


class Demanding(Listening):
    def tell(self, indices, costs):
        (index,) = indices
        assert self.seconds[index] == (index + 1, 0.25)


def recorded():
    space = Space({"x": range(4)})
    ok = [
        Measurement(config, Status.OK, 1.0, 1.0, compile_ms=1000.0 * (x + 1), run_ms=250.0)
        for x, config in enumerate(space)
    ]
    failed = replace(ok[3], status=Status.LAUNCH_ERROR, time_ms=None, cost=math.inf)
    return Result("line", space, [*ok[:3], failed], "test")


def test_seconds_are_told_only_when_time_is_the_budget():
    tunefork.tune(recorded(), searcher=(counted := Listening()), budget=4)
    assert counted.seconds == {}
    tunefork.tune(recorded(), searcher=(timed := Listening()), seconds=100)
    assert timed.seconds == {index: (index + 1, 0.25) for index in range(4)}


@pytest.mark.parametrize("budget", [{"seconds": 100}, {"budget": 4, "compilers": 2}])
def test_a_comparison_in_time_tells_the_recorded_seconds(budget):
    comparison = tunefork.compare(recorded(), Demanding(), repeats=1, jobs=1, **budget)
    ((run,),) = comparison._data.searchers["Demanding"].runs.values()
    assert (run.error, len(run.indices)) == ("", 4)


def test_a_resume_is_told_the_same_seconds_and_a_cache_hit_has_none(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEFORK_CACHE", str(tmp_path / "cache"))
    source = "#if X == 2\n#error no\n#endif\nvoid f(int* y) { *y = X - X + 1; }"
    output = Output(np.zeros(1, np.int32), expected=np.ones(1, np.int32))
    problem = Problem(source, "f", Space({"X": [1, 2]}), [output], language="c")
    first, resumed, cached = Listening(), Listening(), Listening()
    for searcher in first, resumed:
        tunefork.tune(problem, searcher=searcher, seconds=600, journal=tmp_path / "journal")
    assert resumed.seconds == first.seconds
    assert min(*first.seconds[0], first.seconds[1][0]) > 0
    tunefork.tune(problem, searcher=cached, seconds=600)
    assert math.isnan(cached.seconds[0][0])


class Batched(Listening):
    def ask(self, n):
        assert n <= 5
        return super().ask(n)


def test_results_in_any_order_need_a_smaller_default_batch(monkeypatch):
    comparison = tunefork.compare(bowl(), [Batched(), "pso"], 40, 1, compilers=4, jobs=1)
    assert "batch 8, 4 compilers, batch 5 for results in any order" in str(comparison)
    assert not comparison.failures
    monkeypatch.setattr(
        ReplayBackend, "__init__", partialmethod(ReplayBackend.__init__, compilers=4)
    )
    assert tunefork.tune(bowl(), searcher=Batched(), budget=40, seconds=100).batch == 5
    assert tunefork.tune(bowl(), searcher=Listening(), budget=40).batch == 8
