"""Compilers stay busy behind a slow build, and a seed or a journal still reproduces the run."""

import math
import os
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import tunefork
from tunefork import Measurement, Output, Problem, Result, Space, TuningError
from tunefork.searchers import Annealing
from tunefork.searchers.registry import as_searcher
from tunefork.tuner.backends.backend import errors_at
from tunefork.tuner.backends.replay import ReplayBackend
from tunefork.tuner.measure.pipeline import MeasurementPipeline
from tunefork.tuner.results.measurement import Status
from tunefork.tuner.search.loop import Loop

SPACE = Space({"x": range(12), "y": range(12), "z": range(4)})
GUIDED = ["bayes", "annealing", "pso", "genetic", "ils", "de"]


def recording(seed, slow_ones_fail=True):
    """A tenth of the builds take a minute. The seed changes the other times, and no cost."""
    rng, measurements = np.random.default_rng(seed), []
    for index, config in enumerate(SPACE):
        slow = index % 10 == 3
        times = {"compile_ms": 60_000 if slow else rng.uniform(500, 1500), "run_ms": 10}
        cost = 1.0 + (config["x"] - 7) ** 2 + abs(config["y"] - 3) + config["z"] / 8
        if slow and slow_ones_fail:
            measurements.append(Measurement(config, Status.LAUNCH_ERROR, **times))
        else:
            measurements.append(Measurement(config, Status.OK, cost, cost, **times))
    return Result("valley", SPACE, measurements, "test").recording


class Simulated(Loop):
    def __init__(self, target, compilers, batch=12, **options):
        self.backend = ReplayBackend(target, compilers=compilers, real_time=False)
        self.submitted, self._submit = [], self.backend.submit
        self.backend.submit = self.submit
        super().__init__(self.backend, 1, batch, **options)

    def submit(self, index, speculative=False):
        assert speculative == (index not in self.proposed)
        self.submitted.append(index)
        self._submit(index)

    def clock(self):
        return self.backend.clock()


@pytest.mark.parametrize("slow_ones_fail", [True, False])
@pytest.mark.parametrize("name", [*GUIDED, "pattern"])
def test_speculation_changes_neither_the_sequence_nor_what_is_reported(name, slow_ones_fail):
    (serial := Simulated(recording(0, slow_ones_fail), 1)).search(as_searcher(name), 50)
    seen = []
    wide = Simulated(recording(1, slow_ones_fail), 8, listener=lambda i, m: seen.append(i))
    wide.search(as_searcher(name), 50)
    wide.collect_finished()
    assert list(wide.proposed) == list(serial.proposed) == list(wide.known())
    assert sorted(seen) == sorted(serial.proposed)
    assert len(wide.submitted) == len(set(wide.submitted))
    assert wide.rng.random() == serial.rng.random()


@pytest.mark.parametrize("name", GUIDED)
def test_speculation_overlaps_slow_builds_that_a_users_searcher_waits_for(name):
    built_in, told = as_searcher(name), []

    class Users(type(built_in)):
        def tell(self, indices, costs):
            told.extend(indices)
            super().tell(indices, costs)

    (waiting := Simulated(recording(0), 12)).search(Users(), 80)
    (speculating := Simulated(recording(0), 12)).search(built_in, 80)
    assert told == list(waiting.proposed) == list(speculating.proposed)
    assert speculating.clock() < 0.8 * waiting.clock()


@pytest.mark.parametrize("name", ["bayes", "annealing"])
def test_an_objective_that_raises_stops_the_run_only_for_what_is_proposed(name):
    target, refused = recording(0, slow_ones_fail=False), []
    (serial := Simulated(target, 1)).search(as_searcher(name), 50)

    def search(allowed):
        def score(measurement):
            if (index := SPACE.index(measurement.config)) not in allowed:
                refused.append(index)
                raise TuningError(f"the objective failed at {index}")
            return measurement

        (wide := Simulated(target, 12, score=score)).search(as_searcher(name), 50)
        return list(wide.proposed)

    *others, last = serial.proposed
    assert search(serial.proposed) == [*others, last]
    assert refused
    with pytest.raises(TuningError, match=f"failed at {last}$"):
        search(others)


def test_an_error_in_submitting_stops_the_run_only_for_what_is_proposed():
    target, refused = recording(0, slow_ones_fail=False), []
    (serial := Simulated(target, 1)).search(as_searcher("annealing"), 50)

    class Refusing(Simulated):
        def submit(self, index, speculative=False):
            if index not in serial.proposed:
                refused.append(index)
                with errors_at(index):
                    raise TuningError("a header was changed")
            super().submit(index, speculative)

    (wide := Refusing(target, 12)).search(as_searcher("annealing"), 50)
    assert list(wide.proposed) == list(serial.proposed)
    assert refused


class Unlisted:
    """Stands for the recording of a space that is too large to list."""

    name = device = "test"
    measurements = ()
    space = Space({f"x{n}": range(10) for n in range(15)}, ["x0 + x1 <= x2"])
    seconds = compile_seconds = SimpleNamespace(item=lambda index: 1 if index % 7 else 60)

    def measurement(self, index):
        config = self.space[index]
        if index % 7 == 0:
            return Measurement(config, Status.LAUNCH_ERROR, compile_ms=60_000)
        return Measurement(config, Status.OK, 1.0, 1.0 + sum(config.values()), compile_ms=1000)


@pytest.mark.parametrize("name", ["bayes", "ils"])
def test_speculation_keeps_the_sequence_in_a_space_that_is_too_large_to_list(name):
    (serial := Simulated(Unlisted(), 1)).search(as_searcher(name), 40)
    (wide := Simulated(Unlisted(), 12)).search(as_searcher(name), 40)
    assert list(wide.proposed) == list(serial.proposed)
    assert wide.clock() < 150


@dataclass
class AnyOrder:
    """Its proposals depend on the order and the values of all that it is told."""

    def start(self, space, rng, budget):
        self.untried, self.state, self.told = list(range(len(space))), 0, []

    def ask(self, n):
        return [self.untried.pop(self.state % len(self.untried))] if self.untried else []

    def tell_seconds(self, indices, building, running):
        self.state += 0 if math.isnan(building[0]) else int(1e4 * building[0])

    def tell(self, indices, costs):
        self.state = 31 * self.state + indices[0]
        self.told += indices


@pytest.mark.parametrize("seed", range(5))
def test_results_in_any_order_are_replayed_from_the_order_in_which_they_finished(seed):
    target, kept, whole = recording(seed), {}, AnyOrder()
    loop = Simulated(target, 8, listener=kept.__setitem__, timed=True)
    loop.search(whole, 60)
    assert whole.told == list(kept) != list(loop.proposed)
    for count in 5 + 7 * seed, 60:
        recalled, again = dict(list(kept.items())[:count]), AnyOrder()
        Simulated(target, 3, recalled=recalled, timed=True).search(again, 60)
        assert again.told[:count] == whole.told[:count]


@pytest.fixture
def gated(tmp_path, monkeypatch):
    """Makes a C problem whose build of X=`slow` lasts until `count` others have been built."""
    monkeypatch.setenv("TUNEFORK_COMPILERS", "3")
    monkeypatch.setenv("TUNEFORK_CACHE_MB", "0")

    def make(slow, count, fails=True):
        (builds := tmp_path / "builds").write_text("")
        (compiler := tmp_path / "cc").write_text(
            f"""#!/bin/sh
            case "$*" in *-DX=*kernel.so) ;; *) exec cc "$@";; esac
            case "$*" in *"-DX={slow} "*)
                until [ $(wc -l < {builds}) -ge {count} ]; do sleep 0.1; done
                {str(fails).lower()} || exec cc "$@"
                echo '<kernel>:1:1: error: too large' >&2; exit 1;;
            esac
            echo >> {builds}; exec cc "$@"
            """
        )
        compiler.chmod(0o755)
        monkeypatch.setenv("CC", os.fspath(compiler))
        return Problem(
            "void f(int* y) { *y = 1; }",
            "f",
            Space({"X": range(1, 41)}),
            [Output(np.zeros(1, np.int32), expected=np.ones(1, np.int32))],
            options=lambda X: [f"-DX={X}", "-O0"],
            language="c",
        )

    return make


def values(result):
    return [m.config["X"] for m in result.measurements]


def test_real_compilers_go_on_behind_a_slow_build_under_a_count(gated):
    options = {"searcher": Annealing(), "budget": 10, "batch": 4, "seed": 0}
    costs = tunefork.Function(lambda X: X, Space({"X": range(1, 41)}))
    first = values(tunefork.tune(costs, **options))[0]
    # Only three others are in the batch, so without speculation the build would time out.
    result = tunefork.tune(gated(first, 7), objective="X", timeout=60, runs=1, **options)
    assert result.measurements[0].status == "compile_error"
    failing = tunefork.Function(lambda X: math.inf if first == X else X, costs.space)
    assert values(result) == values(tunefork.tune(failing, **options))


def test_a_backends_error_on_speculation_does_not_stop_the_run(gated, monkeypatch):
    options = {"searcher": Annealing(), "budget": 10, "batch": 4, "seed": 0}
    costs = tunefork.Function(lambda X: X, Space({"X": range(1, 41)}))
    expected, measure = values(tunefork.tune(costs, **options)), MeasurementPipeline.verify_and_time
    refused = []

    def refuse_others(pipeline, candidate):
        if candidate.config["X"] not in expected:
            refused.append(candidate)
            raise TuningError("the observer failed")
        return measure(pipeline, candidate)

    monkeypatch.setattr(MeasurementPipeline, "verify_and_time", refuse_others)
    problem = gated(expected[0], 7, fails=False)
    assert values(tunefork.tune(problem, objective="X", timeout=60, runs=1, **options)) == expected
    assert refused


def test_a_journal_replays_a_timed_run_that_went_on_behind_a_slow_build(gated, tmp_path):
    problem, first, resumed, new = gated(1, 7), AnyOrder(), AnyOrder(), []
    options = {"seconds": 600, "budget": 12, "batch": 4, "journal": tmp_path / "journal"}
    result = tunefork.tune(problem, searcher=first, timeout=60, runs=1, **options)
    assert values(result)[0] == 1
    assert first.told.index(0) > 3
    again = tunefork.tune(
        problem, searcher=resumed, timeout=60, runs=1, callback=new.append, **options
    )
    assert (resumed.told, values(again), new) == (first.told, values(result), [])
