"""`tunefork show` on results and recordings."""

import json

import numpy as np
import pytest
from paths import FIXTURES

from tunefork import Measurement, Result, Space
from tunefork.cli import main
from tunefork.result_analysis import explain
from tunefork.tuner.results.measurement import Status

FIXTURE = FIXTURES / "result_v1.json"


@pytest.fixture
def show(capsys):
    def run(path, *options, code=0):
        with pytest.raises(SystemExit) as stop:
            main(["show", str(path), *options])
        assert stop.value.code == code
        return capsys.readouterr()

    return run


def landscape(parameters, cost):
    space = Space(parameters)
    costs = [float(cost(**config)) for config in space]
    pairs = zip(space, costs, strict=True)
    return Result("landscape", space, [Measurement(c, Status.OK, 1.0, v) for c, v in pairs])


def test_parameters_are_ranked_by_their_effect():
    parameters = {"idle": range(5), "minor": range(3), "major": range(4), "fixed": [1]}
    result = landscape(parameters, lambda minor, major, **_: 1 + minor + 10 * abs(major - 2))
    major, minor, idle = explain(result).parameters
    assert (major.parameter, major.best_value, major.best_otherwise) == ("major", 2, 11)
    assert (minor.parameter, minor.best_median_value) == ("minor", 0)
    assert major.importance > 0.8 > minor.importance > idle.importance == 0


def test_many_values_do_not_explain_noise():
    rng = np.random.default_rng(0)
    result = landscape({"many": range(100), "few": range(3)}, lambda **_: rng.random())
    assert all(influence.importance < 0.1 for influence in explain(result).parameters)


@pytest.mark.parametrize("costs", [[3, 5, 2, 2, 1], [3, 3], [2, -4, 0], [7], [1, 1 + 2e-16]])
def test_the_spread_and_the_path(costs):
    explanation = explain(landscape({"x": range(len(costs))}, lambda x: costs[x]))
    assert sum(part.count for part in explanation.spread.histogram) == len(costs)
    assert explanation.spread.median == np.median(costs)
    assert [(step.evaluation, step.cost) for step in explanation.path] == [
        (at + 1, cost) for at, cost in enumerate(costs) if all(cost < c for c in costs[:at])
    ]


def test_a_rejected_configuration_is_no_improvement(show):
    explanation = json.loads(show(FIXTURE, "--json").out)["explanation"]
    assert [step["cost"] for step in explanation["path"]] == [4, 2, 1.5]
    assert explanation["spread"]["within"] == {"5%": 1, "25%": 1, "100%": 3}


def test_a_row_of_the_ranking_says_when_it_is_not_a_whole_configuration(show, tmp_path):
    (tmp_path / "sweep.csv").write_text("A,B,time_ms\n1,1,1\n1,2,2\n2,2,3\n")
    lines = [" ".join(line.split()) for line in show(tmp_path / "sweep.csv").out.splitlines()]
    assert {"1 1 A=1 B=1", "2 2 row 1 with B=2", "3 3 A=2 B=2"} <= set(lines)


def test_a_run_is_explained(show):
    text = show(FIXTURE, "--top", "2").out
    for part in ("#define WGS 64", "spread of times", "parameters matter", "search's path", "2.25"):
        assert part in text


def test_names_are_not_markup(show, tmp_path):
    (tmp_path / "sweep.csv").write_text("[/b],time\n[red]x,1\n:smile:,2\n")
    text = show(tmp_path / "sweep.csv").out.partition("parameters matter")[2]
    assert "[/b]" in text
    assert "[red]x" in text


def test_a_result_with_no_winner_still_shows(show, tmp_path):
    (tmp_path / "sweep.csv").write_text("x,time\n1,timeout\n")
    assert "timeout" in show(tmp_path / "sweep.csv").out
    assert json.loads(show(tmp_path / "sweep.csv", "--json").out)["explanation"] is None


def test_bad_input_is_a_message(show, tmp_path):
    assert "cannot read" in show(tmp_path / "missing", code=2).err
    assert "known: scored, saxpy" in show(FIXTURE, "--name", "gemm", code=2).err
