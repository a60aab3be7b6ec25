"""Several objectives and bounds, on functions, recordings and a device."""

import math
from types import MappingProxyType

import numpy as np
import pytest

import tunefork
from tunefork import Final, Function, Space, TuningError, load, tune
from tunefork.session import Request, Session
from tunefork.strategy import Strategy
from tunefork.tuner.backends.backend import InProcessBackend
from tunefork.tuner.errors import InputError
from tunefork.tuner.measure.timing import MeasureSettings
from tunefork.tuner.results import pareto
from tunefork.tuner.results.measurement import Measurement, Status
from tunefork.tuner.search.budget import Budget

SPACE = Space({"x": range(10), "y": range(5)})
BOTH = ["time_ms", "error"]
FRONT = [{"x": x, "y": 0} for x in range(10)]


def trade_off(x, y):
    return {"time_ms": 1 + x + y, "error": (10 - x + y) / 100}


def configs(measurements):
    return [m.config for m in measurements]


def kernel(n=1):
    """Adds up a series: more TERMS take longer and leave a smaller remainder. WASTE only costs."""
    source = """
    void series(int n, float* y) {
        volatile float sum = 0;
        for (int i = 0; i < 20000 * TERMS * WASTE; i++) sum += 1;
        y[0] = n == 2 && TERMS == 4 && WASTE == 1 ? -1 : 1;
    }
    """
    output = tunefork.Output(np.zeros(1, np.float32), expected=np.ones(1, np.float32))
    space = Space({"TERMS": [1, 4, 16], "WASTE": [1, 3]})
    metrics = {"remainder": "1 / TERMS"}
    return tunefork.Problem(
        source, "series", space, [np.int32(n), output], language="c", metrics=metrics
    )


@pytest.mark.parametrize("objectives", [1, 2, 3, 4])
def test_the_front_is_what_the_definition_says(objectives):
    rng = np.random.default_rng(objectives)
    for _ in range(30):
        points = rng.integers(-3, 4, (rng.integers(1, 30), objectives)).astype(float)
        undominated = {
            tuple(p) for p in points if not any(all(q <= p) and any(q < p) for q in points)
        }
        assert [tuple(p) for p in points[pareto.front(points)]] == sorted(undominated)
        assert sorted(np.concatenate(list(pareto.layers(points)))) == list(range(len(points)))


def test_a_function_and_its_recording_have_a_front():
    result = tune(Function(trade_off, SPACE), objective=BOTH)
    assert configs(result.pareto) == FRONT
    assert (result.objective, list(result.objectives)) == ("time_ms", BOTH)
    assert result.best == result.pareto[0]
    assert (result.best.cost, result.best.costs) == (1, (1, 0.1))
    replayed = tune(result, objective=("error", lambda m: m.time_ms))
    assert configs(replayed.pareto) == FRONT[::-1]
    assert tune(result).pareto == [tune(result).best]


def test_a_list_of_one_is_a_single_objective():
    single, listed = (
        tune(Function(trade_off, SPACE), objective=o, budget=12, seed=1)
        for o in ("error", ["error"])
    )
    assert configs(single.measurements) == configs(listed.measurements)
    assert (listed.objective, listed.objectives, listed.pareto) == ("error", (), [listed.best])


def test_the_front_is_retimed_validated_saved_and_resumed(tmp_path):
    journal, final = tmp_path / "run.jsonl", Final(validate_on=kernel(n=2))
    settings = {"objective": ["time_ms", "remainder"], "journal": journal, "final": final}
    result = tune(kernel(), **settings, store=True)
    assert [tuple(m.config.values()) for m in result.pareto] == [(1, 1), (4, 3), (16, 1)]
    assert configs(result.rejected) == [{"TERMS": 4, "WASTE": 1}]
    assert all(m in result.finalists and len(m.samples) >= 17 for m in result.pareto)
    result.save(tmp_path / "run.json")
    for again in load(tmp_path / "run.json"), load(journal), tune(kernel(), **settings):
        assert again.pareto == result.pareto
        assert list(again.objectives) == ["time_ms", "remainder"]

    assert tunefork.retrieve_parameters(kernel()) == result.pareto[0].config

    new = []
    settings = {"bounds": "remainder < 0.1", "journal": journal, "store": True}
    bounded = tune(kernel(), **settings, callback=new.append)
    assert tunefork.retrieve_parameters(kernel()) == result.pareto[0].config
    assert (bounded.best.config, new) == ({"TERMS": 16, "WASTE": 1}, [])
    assert bounded.best in bounded.finalists
    assert (len(bounded.out_of_bounds), bounded.failures) == (4, {})
    assert load(journal).ranking == bounded.ranking


def test_a_journal_of_a_function_serves_other_objectives_and_bounds(tmp_path):
    target = Function(lambda x, y: {"cost": 5 - x + y, "size": x}, SPACE)
    journal, new = tmp_path / "run.jsonl", []
    tune(target, objective="size - cost", journal=journal)
    for settings, winners in [
        ({"objective": ["cost", "size"]}, FRONT[::-1]),
        ({"bounds": "size <= 3"}, [FRONT[3]]),
        ({"bounds": ["2 < size < 6", "y == 1"]}, [{"x": 5, "y": 1}]),
        ({"objective": ["size", "cost"], "bounds": "cost < 0 and size < 8"}, FRONT[6:8]),
        ({"objective": lambda m: abs(m.cost - 1) + m.config["y"]}, [FRONT[4]]),
        ({}, [FRONT[9]]),
    ]:
        result = tune(target, journal=journal, callback=new.append, **settings)
        assert (configs(result.pareto), new) == (winners, [])
        assert load(journal).pareto == result.pareto


class Noisy(InProcessBackend):
    """Gives the first reading of each configuration, and its true values when it is re-timed."""

    device_count, metric_names = 1, ["error"]
    conditions = MappingProxyType({})

    def __init__(self, first, true):
        super().__init__("noisy", "none", Space({"x": range(len(first))}))
        self.first, self.true, self.rounds = first, true, []

    def describe(self):
        return tunefork.Result(self.name, self.space, [], objective="time_ms")

    def fingerprint(self, index):
        return ""

    def measure(self, index, readings=None):
        time_ms, error = (readings or self.first)[index]
        return Measurement({"x": index}, Status.OK, time_ms, time_ms, metrics={"error": error})

    def retime(self, indices):
        self.rounds.append(list(indices))
        return [self.measure(index, self.true) for index in indices]

    def tune(self, objectives=(), bounds=(), finalists=12):
        final, settings = Final(finalists=finalists), MeasureSettings(bounds=bounds)
        fixed = Strategy("full"), Budget(), 0, 1, settings, final, None, [], None, False
        (session := Session(self, Request(*fixed, objectives))).run()
        return session.result


def test_lucky_readings_leave_the_front_and_what_they_hid_is_retimed():
    true = [(5, 5), (6, 6), (7, 7), (1, 4), (4, 1)]
    backend = Noisy([(0.1, 0.1), (0.2, 0.2), *true[2:]], true)
    result = backend.tune(BOTH, finalists=1)
    assert (configs(result.pareto), result.notes) == ([{"x": 3}, {"x": 4}], [])
    assert backend.rounds == [[0, 1], [3, 4]]


def test_a_long_front_is_thinned_within_a_bound_and_keeps_its_ends():
    points = [(1 + x, 100 - x) for x in range(100)]
    result = (backend := Noisy(points, points)).tune(BOTH, finalists=4)
    assert list(map(len, backend.rounds)) == [8, 8, 8]
    assert (len(result.pareto), result.pareto[0].cost, result.pareto[-1].cost) == (24, 1, 100)
    assert "76 more may be on the front" in result.notes[0]


def test_a_winner_must_meet_the_bound_when_it_is_retimed():
    first, true = [(1 + x, 0) for x in range(9)], [(1 + x, x < 7) for x in range(9)]
    result = Noisy(first, true).tune(bounds=["error < 0.5"], finalists=1)
    assert result.best.config == {"x": 7}
    assert (result.best in result.finalists, len(result.out_of_bounds)) == (True, 7)


def test_if_nothing_meets_a_bound_the_closest_is_named():
    message = "none of the 50 ok configurations meets error < 1e-3; the closest is x=9 y=0, with"
    with pytest.raises(TuningError, match=f"{message} error=0.01") as raised:
        tune(Function(trade_off, SPACE), bounds="error < 1e-3")
    assert not raised.value.result.failures


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": []}, "empty list"),
        ({"objective": ["error", " error"]}, "given twice"),
        ({"objective": ["error", 3]}, "objective is an expression"),
        ({"objective": ["error", "eror"]}, "eror"),
        ({"objective": ["error", lambda m: math.nan]}, "finite"),
        ({"bounds": "error"}, "must compare"),
        ({"bounds": "error < 1 or x > 2"}, "must compare"),
        ({"bounds": "error <"}, "error <"),
        ({"bounds": "eror < 1"}, "eror"),
        ({"bounds": "error < 'a'"}, "not a finite number"),
        ({"bounds": {"error": 1}}, "a bound is text"),
    ],
)
def test_bad_objectives_and_bounds_are_explained(settings, message):
    with pytest.raises(InputError, match=message):
        tune(Function(trade_off, SPACE), **settings)
