import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from tunefork import Function, Space, tune
from tunefork.models import MLP, Prediction
from tunefork.searchers import Annealing, Full, ParticleSwarm
from tunefork.strategy import Strategy
from tunefork.tuner.backends.function import FunctionBackend
from tunefork.tuner.errors import InputError, SearcherError
from tunefork.tuner.search.budget import Budget
from tunefork.tuner.search.loop import Loop

SPACE = Space({name: range(8) for name in "abc"})
PLUGINS = """
from __future__ import annotations
from dataclasses import dataclass

@dataclass
class Stride:
    step: int = 1
    def start(self, space, rng, budget): self.left = [i * self.step for i in range(budget)]
    def ask(self, n): return [self.left.pop(0)] if self.left else []
    def tell(self, indices, costs): pass

class Last:
    def fit(self, space, indices, costs, rng): pass
    def predict(self, indices): return 1000.0 - indices
"""


def bowl(a, b, c):
    return 1 + (a - 5) ** 2 + (b - 2) ** 2 + (c - 6) ** 2


class Slow(FunctionBackend):
    """Each measurement stands for an hour, next to which real time is nothing."""

    def collect(self, timeout):
        self.simulated_seconds += 3600
        return super().collect(timeout)


def new_loop(function=bowl, space=SPACE, seed=0, **options):
    return Loop(Slow(Function(function, space)), seed, 1, **options)


def run(strategy, budget, **options):
    loop = new_loop(**options)
    return strategy.run(loop, budget), loop.measured()


@pytest.fixture
def plugins(tmp_path):
    path = tmp_path / "c++ work" / "a+b.py"
    path.parent.mkdir()
    path.write_text(PLUGINS, encoding="utf-8-sig")
    return path


@pytest.mark.parametrize(
    ("strategy", "budget", "label", "count", "predicted"),
    [
        (Strategy("full"), Budget(), "full", 512, None),
        (Strategy(Full), Budget(7), "full", 7, None),
        (Strategy("random"), Budget(), "random", 200, None),
        (Strategy(), Budget(fraction=1), "full", 512, None),
        (Strategy(Annealing(0.5)), Budget(9), "annealing:max_temperature=0.5", 9, None),
        (Strategy(" pso: swarm_size = 4 "), Budget(9), "pso:swarm_size=4", 9, None),
        (Strategy("random", "linear"), Budget(30), "random+linear", 40, 10),
        (Strategy("random", MLP(5), 3), Budget(30), "random+mlp:hidden=5", 33, 3),
        (Strategy("random", Ridge), Budget(30), "random+Ridge", 40, 10),
        (Strategy("random+linear"), Budget(50), "random+linear", 50, 30),
        (Strategy("random+linear", top=4), Budget(50), "random+linear", 50, 4),
        (Strategy("random+linear"), Budget(12), "random+linear", 12, 2),
        (Strategy("random+linear"), Budget(10), "random+linear", 10, 0),
        (Strategy("random", "linear"), Budget(508), "random+linear", 512, 4),
        (Strategy("full", "linear"), Budget(), "full+linear", 512, 0),
        (
            Strategy("annealing:max_temperature=1e+1+linear:penalty=2"),
            Budget(20),
            "annealing:max_temperature=10.0+linear:penalty=2",
            20,
            10,
        ),
    ],
)
def test_a_strategy_measures_what_it_planned(strategy, budget, label, count, predicted):
    outcome, measured = run(strategy, budget)
    assert strategy.label(budget, len(SPACE)) == label
    assert len(measured) == strategy.planned(budget, len(SPACE)) == count
    assert (outcome.model and len(outcome.model.predictions)) == predicted
    assert outcome.stop_reason == ("exhausted" if count == 512 else "budget")


def test_with_no_searcher_a_space_beyond_the_budget_is_not_walked_in_order():
    _, measured = run(Strategy(), Budget(30))
    assert len(measured) == 30
    assert list(measured) != list(range(30))


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_the_report_lists_predicted_and_measured_costs(model):
    outcome, measured = run(Strategy("random", model), Budget(60))
    report, last = outcome.model, list(measured.values())[60:]
    assert [(p.config, p.measured) for p in report.predictions] == [
        (m.config, m.cost) for m in last
    ]
    assert min(m.cost for m in last) <= 2
    assert report.relative_error < 0.3
    assert report.rank_correlation > 0.7


class Spy:
    def __init__(self, answer=lambda indices: indices + 1.0):
        self.fitted, self.asked, self.answer = [], [], answer

    def fit(self, space, indices, costs, rng):
        self.fitted.append(set(indices))

    def predict(self, indices):
        self.asked.append(set(indices))
        return self.answer(indices)


def test_validation_is_held_out_and_each_round_refits():
    run(Strategy("random", Prediction(spy := Spy(), 3, validation_fraction=0.25), 6), Budget(40))
    assert [len(indices) for indices in spy.fitted] == [30, 40, 42, 44]
    assert all(seen.isdisjoint(asked) for seen, asked in zip(spy.fitted, spy.asked, strict=True))


@pytest.mark.parametrize("answer", [lambda i: i * np.nan, lambda i: [1.0], lambda i: 1 / 0])
def test_a_broken_model_is_named(answer):
    with pytest.raises(SearcherError, match="Spy"):
        run(Strategy("random", Spy(answer)), Budget(20))


@pytest.mark.parametrize("strategy", [Strategy("random", "mlp"), Strategy("random+mlp")])
def test_too_few_ok_measurements_warn_and_keep_the_search(strategy, caplog):
    outcome, measured = run(strategy, Budget(40), function=lambda a, b: 1 / (a + b == 0))
    assert len(measured) == 40
    assert outcome.model is None
    assert "10 ok measurements" in outcome.notes[0]
    assert caplog.messages == list(outcome.notes)


@pytest.mark.parametrize("strategy", [Strategy(model="linear"), Strategy("pso+linear")])
def test_a_budget_of_zero_applies_the_model_to_what_is_measured(strategy):
    loop = new_loop()
    loop.measure(range(0, 500, 10))
    assert len(strategy.run(loop, Budget(0), spent=50).model.predictions) == 10
    assert len(loop.measured()) == 60


@pytest.mark.parametrize("name", ["pso", "pso+linear"])
@pytest.mark.parametrize(("spent", "total"), [(0, 65), (5, 60), (25, 40)])
def test_initial_configurations_count_against_the_budget(name, spent, total):
    loop = new_loop()
    loop.measure(range(0, 500, 20))
    Strategy(name).run(loop, Budget(40), spent)
    assert len(loop.measured()) == total


@pytest.mark.parametrize(
    ("strategy", "predicted"), [(Strategy("random+linear"), 30), (Strategy("random", "linear"), 10)]
)
def test_the_model_gets_its_share_of_the_seconds(strategy, predicted):
    outcome = strategy.run(loop := new_loop(), Budget(seconds=49.9 * 3600))
    assert len(loop.known()) == 50
    # What was in flight at the handover takes a little of the model's time.
    assert predicted - 2 <= len(outcome.model.predictions) <= predicted
    assert outcome.stop_reason == "seconds"


@pytest.mark.parametrize("stop_at", [5, 27])
def test_a_stopped_run_resumes_into_the_same_run(stop_at):
    strategy, kept = Strategy("pso+mlp"), {}
    whole = run(strategy, Budget(40))
    outcome, _ = run(
        strategy, Budget(40), listener=lambda i, m: kept.update({i: m}) or len(kept) == stop_at
    )
    assert (outcome.stop_reason, len(kept)) == ("callback", stop_at)
    resumed = run(strategy, Budget(40), recalled=kept)
    assert (resumed[0], list(resumed[1])) == (whole[0], list(whole[1]))


def test_a_searcher_and_a_model_come_from_the_users_file(plugins):
    strategy = Strategy(f"{plugins}:Stride:step=3+{plugins}:Last", top=2)
    assert strategy.label(Budget(12), 512) == "a+b.py:Stride:step=3+a+b.py:Last"
    assert list(run(strategy, Budget(12))[1]) == [*range(0, 30, 3), 511, 510]
    assert 511 in run(Strategy(f"pso:swarm_size=4+{plugins}:Last"), Budget(12))[1]


def test_a_strategy_from_a_file_works_in_another_process_and_folder(plugins, monkeypatch):
    monkeypatch.chdir(plugins.parent)
    pickled = pickle.dumps(Strategy("a+b.py:Stride+a+b.py:Last"))
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)._searcher.create())"
    output = subprocess.check_output([sys.executable, "-c", code], input=pickled, cwd="/")
    assert output.strip() == b"Stride(step=1)"


def test_a_searcher_from_another_package_is_found(tmp_path, monkeypatch):
    (tmp_path / "strides.py").write_text(PLUGINS)
    (info := tmp_path / "strides-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: strides\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[tunefork.searchers]\nstride = strides:Stride\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert list(run(Strategy("stride:step=2"), Budget(3))[1]) == [0, 2, 4]
    with pytest.raises(InputError, match=r"known: .*stride"):
        Strategy("nope")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["anealing"], "did you mean 'annealing'.*full, random"),
        (["brute_force"], "did you mean 'full'"),
        (["genetic_algorithm:popsize=4"], "did you mean 'genetic'"),
        ([""], "unknown searcher"),
        (["pso+"], "unknown model"),
        (["pso+mpl"], "unknown model 'mpl'.*linear, mlp"),
        (["pso+mlp+linear"], "one model"),
        (["pso:swarmsize=3"], "did you mean 'swarm_size'"),
        (["pso:swarm_size"], "key=value"),
        (["pso swarm_size=3"], "key=value"),
        (["pso:swarm_size=3,swarm_size=4"], "twice"),
        (["pso:swarm_size=2*8"], "whole number"),
        (["annealing:starts=none"], "whole number"),
        (["missing.py:Mine"], "no file missing.py"),
        (["pso+missing.py:Mine"], "no file missing.py"),
        (["pso+mlp", "linear"], "only one"),
        (["pso", None, 5], "needs a model"),
        (["pso", "mlp", 0], "top must be"),
        ([object()], "lacks start, ask, tell"),
        (["pso", ParticleSwarm()], "lacks fit, predict"),
    ],
)
def test_bad_input_is_refused_on_construction(arguments, message):
    with pytest.raises(InputError, match=message):
        Strategy(*arguments)


def test_faults_in_the_users_file_are_named(plugins):
    with pytest.raises(InputError, match="did you mean 'Stride'"):
        Strategy(f"{plugins}:Strid")
    with pytest.raises(InputError, match="class too"):
        Strategy(str(plugins))
    plugins.write_text("class Stride(:\n")
    with pytest.raises(InputError, match=r"SyntaxError.*line 1"):
        Strategy(f"{plugins}:Stride")


def test_naming_a_strategy_imports_no_heavy_library():
    code = (
        "import sys; from tunefork.strategy import Strategy; Strategy('pso+mlp');"
        "print({'sklearn', 'scipy', 'optuna'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_users_searcher_may_have_a_setting_named_warm_start():
    class InOrder:
        warm_start = False

        def start(self, space, rng, budget):
            self.untried = iter(range(len(space)))

        def ask(self, n):
            return [next(self.untried)]

        def tell(self, indices, costs):
            pass

    function = Function(lambda x: 1 + x, Space({"x": range(9)}))
    result = tune(function, searcher=InOrder(), budget=3, initial=[{"x": 5}])
    assert [m.config["x"] for m in result.measurements] == [5, 0, 1]
