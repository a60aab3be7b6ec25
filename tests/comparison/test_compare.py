import importlib
import os
import sys
import threading
from dataclasses import dataclass, replace

import numpy as np
import pytest
from comparison_targets import bowl, recording

from tunefork import Function, Output, Problem, Result, Results, Space
from tunefork.comparison import compare, study_models
from tunefork.tuner.errors import InputError, SearcherError

BOWL = bowl()
NAME = "bowl on test"


def asking(answer, told=None):
    """A searcher of a local class, which reaches a worker the way one from a notebook does."""

    class Mine:
        def start(self, space, rng, budget):
            self.calls = 0

        def ask(self, n):
            self.calls += 1
            return answer(self.calls - 1)

        def tell(self, indices, costs):
            if told is not None:
                told.append((self.calls, *indices, *costs))

    return Mine()


def test_runs_do_not_depend_on_the_cores_or_the_other_searchers():
    alone = compare(BOWL, "pso", 30, 6, jobs=1).curves("pso", NAME)
    crowd = compare([bowl("other", seed=1), BOWL], ["random", "pso"], 30, 9, jobs=2)
    assert (crowd.curves("pso", NAME)[:6] == alone).all()
    assert len({tuple(curve) for curve in alone}) == 6
    assert (compare(BOWL, "pso", 30, 6, seed=1, jobs=1).curves("pso", NAME) != alone).any()


def test_adding_a_searcher_runs_only_that_one():
    told = []
    first = compare(BOWL, asking(lambda call: [call], told), 10, 3, jobs=1)
    observed = len(told)
    both = first.add("annealing", jobs=1)
    assert (len(told), first.searchers, both.searchers) == (
        observed,
        ["Mine"],
        ["Mine", "annealing"],
    )
    together = compare(BOWL, "annealing", 10, 3, jobs=1)
    assert (both.curves("annealing", NAME) == together.curves("annealing", NAME)).all()


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (lambda call: [1 // (3 - call)], "ZeroDivisionError"),
        (lambda call: [10**6], "index 1000000"),
        (lambda call: [0], "never proposed anything new"),
        (lambda call: [], "never proposed anything new"),
        (lambda call: sys.exit(3), "SystemExit"),
    ],
)
def test_a_failing_searcher_is_named_and_the_others_are_kept(answer, reason):
    comparison = compare(BOWL, {"a": "random", "bad": asking(answer), "b": "pso"}, 9, 2, jobs=1)
    assert comparison.searchers == ["a", "b"]
    assert reason in comparison.failures["bad"]
    assert "bad failed" in str(comparison)


def test_local_classes_reach_the_workers_and_their_crashes_are_isolated():
    locked = asking(lambda call: [call])
    locked.lock = threading.Lock()
    searchers = {
        "dies": asking(lambda call: os._exit(1)),
        "locked": locked,
        "local": asking(lambda call: [call]),
    }
    comparison = compare(BOWL, searchers, 10, 2, jobs=2)
    assert comparison.searchers == ["local"]
    assert "worker died" in comparison.failures["dies"]
    assert "jobs=1" in comparison.failures["locked"]


def test_workers_run_a_module_as_it_is_now(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for index, fraction in (1, 0.5), (10, 1):
        (tmp_path / "edited.py").write_text(
            f"class Mine:\n    start = tell = lambda *_: None\n    ask = lambda *_: [{index}]\n"
        )
        monkeypatch.delitem(sys.modules, "edited", raising=False)
        searcher = importlib.import_module("edited").Mine()
        comparison = compare(recording([2] * 10 + [1]), searcher, 1, 1, jobs=2)
        assert comparison.summary()["Mine"].fraction[1].mean == fraction


def test_when_every_searcher_fails_the_error_says_why():
    with pytest.raises(SearcherError, match=r"Mine failed: .*index -1.*on bowl on test, with seed"):
        compare(BOWL, asking(lambda call: [-1]), jobs=1)


def test_a_searcher_that_stops_early_keeps_its_best():
    comparison = compare(recording([8, 4, 2, 1]), asking(lambda call: [call % 2]), 4, 2, jobs=1)
    assert comparison.curves("Mine", "line on test")[0].tolist() == [1 / 8, 1 / 4, 1 / 4, 1 / 4]
    assert "Mine had nothing new to propose in 2 of 2 runs" in str(comparison)


def test_a_warning_from_every_run_becomes_one_note(caplog):
    comparison = compare(BOWL, "random+linear", 5, 3, jobs=1)
    assert "random+linear has a note on 3 of 3 runs, like: the model was not" in str(comparison)
    assert not caplog.records


def test_noise_reaches_the_searcher_but_not_the_score():
    told, costs = [], np.linspace(2, 1, 200)
    searcher = asking(lambda call: [call], told)
    noisy = compare(recording(costs.tolist()), searcher, 200, 1, noise=0.02, jobs=1)
    assert np.log([cost for *_, cost in told] / costs).std() == pytest.approx(0.02, rel=0.2)
    assert noisy.curves("Mine", "line on test")[0] == pytest.approx(1 / costs)


def test_a_batch_is_asked_for_before_the_first_cost_is_told():
    told = []
    compare(BOWL, asking(lambda call: [call], told), 30, 1, batch=16, jobs=1)
    assert told[0][0] == 16


def test_budgets_as_a_fraction_and_in_seconds():
    line = recording(list(range(100, 0, -1)))
    by_share = compare(line, "full", repeats=1, fraction=0.4, jobs=1).summary()["full"]
    assert {at: 1 / f.mean for at, f in by_share.fraction.items()} == pytest.approx(
        {0.05: 96, 0.1: 91, 0.2: 81, 0.4: 61}
    )
    # At 1000 s a measurement, the searcher's own time cannot move a checkpoint.
    slow = [replace(m, compile_ms=1e6) for m in line.measurements]
    timed = compare(Result("slow", line.space, slow), "full", repeats=1, seconds=20_500, jobs=1)
    found = timed.summary(at=[10, 5500])["full"].fraction
    assert [1 / f.mean for f in found.values()] == pytest.approx([100, 96, 81])


def test_a_function_is_called_once_for_each_configuration():
    calls = []
    function = Function(lambda x: calls.append(x) or (x - 7) ** 2, Space({"x": range(30)}), "f")
    comparison = compare(function, ["random", "full"], 10, 5, jobs=1)
    assert sorted(calls) == list(range(30))
    assert "costs of zero or less" in str(comparison)
    assert comparison.summary()["full"].evaluations_to_reach <= 8


def fill(values):
    return Problem(
        source="kernel void fill(global int* y) { y[get_global_id(0)] = 7; }",
        name="fill",
        space=Space({"WGS": values}),
        arguments=[Output(np.zeros(64, np.int32), expected=np.full(64, 7, np.int32))],
        global_size=[64],
        local_size=["WGS"],
    )


def test_a_live_problem_is_measured_once_and_replayed():
    comparison = compare(fill([4, 8]), ["full", "random"], 2, 3, jobs=1)
    assert comparison.targets[0].startswith("fill on ")
    assert [found.fraction[2].mean for found in comparison.summary().values()] == [1, 1]


def test_a_live_problem_past_the_limit_is_refused():
    with pytest.raises(InputError, match=r"20,001 configurations.*stops at 20,000"):
        compare(fill(range(1, 20_002)), "random")


def test_a_sweep_is_chosen_on_some_targets_and_reported_on_the_others(tmp_path):
    (tmp_path / "walk.py").write_text(
        "class Walk:\n"
        "    def __init__(self, first, step=1): self.first, self.step = first, step\n"
        "    def start(self, space, rng, budget): pass\n"
        "    def ask(self, n): return range(self.first, self.first + 3 * self.step, self.step)\n"
        "    def tell(self, indices, costs): pass\n"
    )
    rising = list(range(1, 21))
    targets = [recording(rising, "k", "old"), recording(rising[::-1], "k", "new")]
    sweep = compare(
        targets, ["random", f"{tmp_path}/walk.py:Walk:first=0|15,step=1|2"], 3, 2, jobs=1
    )
    assert len(sweep.searchers) == 5
    held_out = sweep.choose("OLD")
    assert held_out.targets == ["k on new"]
    assert held_out.searchers == ["random", "walk.py:Walk:first=0,step=1"]
    assert "was chosen from" in str(held_out)
    assert sweep.choose((), report_on="old").searchers[1] == "walk.py:Walk:first=15,step=2"
    for on, report_on, message in [
        ("k", (), "leave some"),
        ("k", "new", "both chosen on and reported on"),
        ("A100", (), "'A100' is not in the name"),
    ]:
        with pytest.raises(InputError, match=message):
            sweep.choose(on, report_on)


@dataclass
class Follower:
    """Tries its priors' best configurations."""

    priors: list

    def start(self, space, rng, budget):
        self._order = [space.index(m.config) for m in self.priors[0].ranking]

    def ask(self, n):
        return self._order

    def tell(self, indices, costs):
        pass


def test_each_target_can_have_its_own_priors_but_not_itself():
    targets = {"a": recording([3, 2, 1]), "b": recording([9, 8, 4])}
    others = {"transfer": lambda name: Follower([r for n, r in targets.items() if n != name])}
    assert compare(targets, others, 1, 1, jobs=1).summary()["transfer"].fraction[1].mean == 1
    part = Result("renamed", targets["b"].space, targets["b"].measurements[:2])
    with pytest.raises(InputError, match="b as its own prior"):
        compare(targets, Follower([part]), jobs=1)


def test_a_part_of_a_recording_cannot_have_the_whole_as_its_prior():
    part = Result("part", BOWL.space, BOWL.measurements[:20])
    with pytest.raises(InputError, match="part as its own prior"):
        compare(part, Follower([BOWL]), jobs=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"searchers": ["psso"]}, "did you mean 'pso'"),
        ({"searchers": ["pso", "pso"]}, "two searchers are called pso"),
        ({"searchers": []}, "no searchers"),
        ({"searchers": [object()]}, "is not a searcher"),
        ({"searchers": "pso:" + ",".join(f"p{n}=1|2" for n in range(40))}, "a sweep may have"),
        ({"targets": []}, "no targets"),
        ({"targets": [3]}, "a target is"),
        ({"targets": [BOWL, BOWL]}, "the same recording"),
        ({"targets": recording([np.inf])}, "no ok configuration"),
        ({"budget": 0}, "budget must be"),
        ({"fraction": 2}, "fraction"),
        ({"repeats": 0}, "repeats must be"),
        ({"seed": -1}, "seed must be"),
        ({"noise": 2}, "noise is a share"),
        ({"jobs": 0}, "jobs must be"),
    ],
)
def test_bad_input_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        compare(**{"targets": BOWL, "searchers": "random", **settings})


@dataclass
class Oracle:
    """Knows every cost, and predicts a multiple of it."""

    factor: float

    def fit(self, space, indices, costs, rng):
        self._trained = set(indices.tolist())

    def predict(self, indices):
        assert self._trained.isdisjoint(indices.tolist())
        return self.factor * BOWL.recording.costs[indices]


def test_a_study_of_models():
    models = {"high": Oracle(1.5), "backwards": Oracle(-1), "nan": Oracle(np.nan), "lin": "linear"}
    study = study_models(BOWL, models, [10, 80], repeats=4, top=3, jobs=1)
    found = study.summary()
    high = found["high"][10]
    assert (high.relative_error.mean, high.rank_correlation.mean) == pytest.approx((0.5, 1))
    assert high.best_of_top.mean == 1
    assert found["backwards"][80].rank_correlation.mean == pytest.approx(-1)
    assert found["lin"][80].rank_correlation.mean > found["lin"][10].rank_correlation.mean
    assert "NaN" in study.failures["nan"]
    with pytest.raises(InputError, match="too few to train on 5000"):
        study_models(BOWL, "linear", [5000])


def test_a_searchers_error_names_its_line_and_its_prints_go_to_stderr(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "import statistics\n"
        "class Mine:\n"
        "    def start(self, space, rng, budget): print('starting')\n"
        "    def ask(self, n): return self.choose()\n"
        "    def choose(self): return statistics.mean([])\n"
        "    def tell(self, indices, costs): pass\n"
    )
    searchers = {"mine": f"{tmp_path}/mine.py:Mine", "far": asking(lambda call: [10**6])}
    failures = compare(BOWL, {"random": "random", **searchers}, 2, 1, jobs=1).failures
    assert failures["mine"].endswith("at line 5 of mine.py)")
    assert "at line" not in failures["far"]
    printed = capsys.readouterr()
    assert (printed.out, printed.err.strip()) == ("", "starting")


def test_each_problem_of_a_file_is_a_target(tmp_path):
    Results({"a": recording([3, 2, 1], "a"), "b": recording([4, 9], "b")}).save(tmp_path / "2.json")
    assert compare(tmp_path / "2.json", "random", 1, 1, jobs=1).targets == ["a in 2", "b in 2"]


@pytest.mark.parametrize(("repeats", "noted"), [(1, True), (9, True), (10, False)])
def test_too_few_repeats_are_noted(repeats, noted):
    assert ("few repeats" in str(compare(BOWL, "random", 2, repeats, jobs=1))) == noted


def test_the_printed_table_gives_the_cut_off_of_each_target():
    targets = {"short": recording([1, 2, 3]), "long": recording(list(range(1, 1000)))}
    text = " ".join(str(compare(targets, "random", 5, 1, jobs=1)).split())
    assert "the score counts: 2 on short, 5 on long." in text


def test_the_note_on_stopping_early_names_the_targets():
    targets = {"small": recording([2, 1]), "large": recording([8, 4, 2, 1])}
    comparison = compare(targets, asking(lambda call: [call % 2]), 4, 2, jobs=1)
    assert "in 2 of 4 runs (2 on large), after" in str(comparison)


@pytest.mark.parametrize("answer", [None, 3])
def test_an_ask_that_returns_no_sequence_is_told_what_to_return(answer):
    with pytest.raises(SearcherError, match=f"Mine.ask must return .* indices, not {answer}"):
        compare(BOWL, asking(lambda call: answer), jobs=1)
