"""The settings of `tune`, on a function, which needs no device."""

import inspect
import typing

import pytest
from small_problems import bowl, configs

import tunefork
from tunefork import Function, Space, TuningError, tune


def test_every_public_name_is_there():
    assert all(getattr(tunefork, name) for name in tunefork.__all__)


def test_budgets():
    assert len(tune(bowl(20), searcher="full").measurements) == 400
    assert len(tune(bowl(20), searcher="random").measurements) == 200
    assert len(tune(bowl(20), searcher="random", fraction=0.05).measurements) == 20
    assert tune(bowl(5), searcher="pso").stop_reason == "exhausted"


def test_an_unseeded_run_records_a_seed_that_repeats_it():
    first = tune(bowl(), searcher="annealing", budget=30)
    assert configs(tune(bowl(), searcher="annealing", budget=30, seed=first.seed)) == configs(first)
    assert tune(bowl(), budget=1).seed != first.seed


def test_initial_configurations_come_first_and_count():
    initial = [{"x": 9, "y": 9}, {"x": 3, "y": 4}]
    result = tune(bowl(), searcher="random", budget=5, initial=initial)
    assert configs(result)[:2] == initial
    assert len(result.measurements) == 5


def test_a_callback_sees_each_measurement_and_can_stop_the_run():
    seen = []
    result = tune(bowl(), searcher="full", callback=lambda m: seen.append(m) or m.cost == 1)
    assert seen == result.measurements
    assert (result.stop_reason, result.best) == ("callback", seen[-1])


@pytest.mark.parametrize("objective", ["-x - y", lambda m: -m.cost])
def test_an_objective_decides_the_cost(objective):
    assert tune(bowl(), searcher="full", objective=objective).best.config == {"x": 11, "y": 11}


def test_going_on_from_a_saved_result_measures_only_new_configurations(tmp_path):
    calls = []
    tune(bowl(calls=calls), searcher="random", budget=20, seed=0).save(tmp_path / "first.json")
    first = tunefork.load(tmp_path / "first.json")
    second = tune(bowl(calls=calls), searcher="random", budget=15, seed=0, previous=first)
    assert len(calls) == len(set(calls)) == len(second.measurements) == 35
    assert second.measurements[:20] == first.measurements


def test_a_model_can_be_applied_to_a_finished_result():
    first = tune(bowl(), searcher="random", budget=30, seed=0)
    second = tune(bowl(), previous=first, model="linear", top=4, seed=0)
    assert configs(second)[30:] == [chosen.config for chosen in second.model.predictions]
    assert len(second.measurements) == 34


def test_a_previous_result_of_another_device_is_refused():
    recording = tunefork.Result("bowl", bowl().space, tune(bowl(), budget=3).measurements, "A card")
    with pytest.raises(TuningError, match="measured on A card"):
        tune(bowl(), previous=recording)


def test_a_saved_exhaustive_run_replays_like_the_real_thing(tmp_path):
    tune(bowl(), searcher="full").save(tmp_path / "bowl.json.gz")
    recording = tunefork.load(tmp_path / "bowl.json.gz")
    live, replayed = (tune(t, searcher="pso", budget=40, seed=3) for t in (bowl(), recording))
    assert configs(live) == configs(replayed)


def test_a_function_that_fails_is_recorded():
    result = tune(Function(lambda x: [1 / x, float("nan"), 2][x], Space({"x": range(3)})))
    assert [m.status for m in result.measurements] == ["crash", "wrong_result", "ok"]


def test_a_searcher_that_raises_leaves_the_results_in_hand():
    class Clumsy(tunefork.searchers.RandomSearch):
        def tell(self, indices, costs):
            raise KeyError("oops")

    with pytest.raises(TuningError, match="Clumsy raised KeyError") as raised:
        tune(bowl(), searcher=Clumsy(), budget=7)
    assert raised.value.result.best.ok


def test_ctrl_c_keeps_what_is_measured_and_skips_the_remaining_targets():
    def interrupt(measurement):
        if measurement.config["y"] == 2:
            raise KeyboardInterrupt

    results = tune([bowl(), bowl()], searcher="full", callback=interrupt)
    assert [(r.stop_reason, len(r.measurements)) for r in results.values()] == [("interrupted", 3)]


def test_a_path_is_not_a_target():
    with pytest.raises(TuningError, match=r"load\(\)"):
        tune("recording.json")


def test_a_callback_that_raises_leaves_the_results_in_hand():
    with pytest.raises(TuningError, match="callback raised AttributeError") as raised:
        tune(bowl(), callback=lambda measurement: measurement.best)
    assert len(raised.value.result.measurements) == 1


def test_every_overload_of_tune_lists_every_keyword():
    def keywords(function):
        parameters = inspect.signature(function).parameters
        return [p for name, p in parameters.items() if name not in ("target", "device")]

    overloads = typing.get_overloads(tunefork.tune)
    assert [keywords(overload) for overload in overloads] == [keywords(tunefork.tune)] * 4


def test_a_printed_result_counts_its_failures():
    result = tune(Function(lambda x: 1 / x, Space({"x": range(3)}), "inverse"))
    assert str(result) == "<Result of inverse: 3 measured, 1 failed, best 0.5 at x=2>"
    assert "4 measured, best" in str(tune(bowl(2)))
