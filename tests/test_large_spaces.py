"""Spaces that are too large to list, permutations and conditions, through the whole product."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

import tunefork
from tunefork import Conditional, Function, Output, Permutation, Problem, Space, TuningError
from tunefork.tuner.measure.device_limits import narrow
from tunefork.tuner.problem.problem import planner_for

DIGITS = {f"x{n}": range(1, 11) for n in range(16)}
HUGE = Space(DIGITS, ["x0 <= x1", "x2 * x3 <= 40"])
ESTIMATED = Space(DIGITS, [lambda config: sum(map(math.sqrt, config.values())) <= 36])
MIXED = Space(
    DIGITS
    | {"order": Permutation(range(12)), "pad": Conditional([1, 2], when="x0 > 5", otherwise=None)},
    ["x0 <= x1"],
)
SPACES = {"huge": HUGE, "estimated": ESTIMATED, "past 63 bits": MIXED}
SEARCHERS = [
    *("random", "annealing", "pso", "de", "genetic", "ils", "pattern", "bayes"),
    *("annealing:cltune=true", "pso:cltune=true", "pso+linear", "random+mlp"),
]


def cost(config):
    misplaced = sum(abs(at - item) for at, item in enumerate(config.get("order", ())))
    return 1 + sum(abs(config[name] - 4) for name in DIGITS) + misplaced


def tune(space, **settings):
    return tunefork.tune(Function(cost, space), **{"seed": 0, "progress": False} | settings)


def configs_of(result):
    return [m.config for m in result.measurements]


class Guessing:
    def start(self, space, rng, budget):
        self.space, self.rng, self.pending = space, rng, []

    def ask(self, n):
        self.pending.append(int(self.rng.integers(len(self.space))))
        return self.pending[-1:]

    def tell(self, indices, costs):
        assert list(indices) == [self.pending.pop(0)]


@pytest.mark.parametrize("searcher", [*SEARCHERS, "optuna"])
@pytest.mark.parametrize("name", ["estimated", "past 63 bits"])
def test_every_searcher_spends_its_budget_on_valid_configurations(searcher, name):
    if searcher == "optuna":
        pytest.importorskip("optuna")
    budget = 12 if searcher in ("optuna", "annealing:cltune=true") else 30
    result = tune(space := SPACES[name], searcher=searcher, budget=budget)
    assert len(set(space.indices(configs_of(result)).tolist()) - {-1}) == budget
    assert all(m.ok for m in result.measurements)
    assert bool(result.model) == ("+" in searcher)


@pytest.mark.parametrize("searcher", ["ils", "bayes", "random+linear"])
def test_searchers_and_models_learn_an_order(searcher):
    def misplaced(order):
        return 1 + sum(abs(at - item) for at, item in enumerate(order))

    target = Function(misplaced, Space({"order": Permutation(range(12))}))
    found, random = (
        tunefork.tune(target, searcher=each, budget=80, seed=0, progress=False).best.cost
        for each in (searcher, "random")
    )
    assert found < 0.8 * random


@pytest.mark.parametrize(
    ("searcher", "name"), [(Guessing, "huge"), (Guessing, "estimated"), ("ils", "past 63 bits")]
)
def test_a_journal_resumes_and_a_saved_result_continues(tmp_path, searcher, name):
    space, calls, journal = SPACES[name], [], tmp_path / "run.jsonl"
    settings = {"searcher": searcher, "journal": journal, "callback": calls.append}
    first = tune(space, budget=10, **settings)
    assert configs_of(tune(space, budget=10, **settings)) == configs_of(first)
    assert len(calls) == 10
    first.save(tmp_path / "saved.json")
    for path in journal, tmp_path / "saved.json":
        loaded = tunefork.load(path)
        assert configs_of(loaded) == configs_of(first)
        assert loaded.space.parameters == space.parameters
    more = tune(space, searcher="random", budget=5, seed=1, previous=loaded)
    assert configs_of(more)[:10] == configs_of(first)
    assert len(more.measurements) == 15


def test_a_prior_and_initial_configurations_guide_the_search():
    prior = tune(MIXED, searcher="ils", budget=60)
    guided = tune(MIXED, searcher=tunefork.searchers.Bayes(priors=[prior]), budget=6, seed=1)
    assert guided.best.cost <= prior.ranking[10].cost
    assert configs_of(tune(MIXED, initial=[prior.best.config], budget=2))[0] == prior.best.config


def test_a_time_budget_and_a_worker_process():
    function = Function(cost, ESTIMATED.where("x0 > 1"), isolate=True)
    result = tunefork.tune(function, searcher="random", seconds=0.2, progress=False)
    assert result.stop_reason == "seconds"
    assert result.best.cost == cost(result.best.config)


@pytest.mark.parametrize("settings", [{"searcher": "full"}, {"fraction": 0.1}])
def test_what_needs_a_list_says_so(settings):
    with pytest.raises(TuningError, match=r"(full'|fraction) needs a list.*of about \d\.\de\+15"):
        tune(ESTIMATED, **settings)


def test_a_searcher_that_allocates_for_every_configuration_is_told_why_it_fails():
    class Marking(Guessing):
        def start(self, space, rng, budget):
            self.tried = np.zeros(len(space), dtype=np.int64)

    with pytest.raises(TuningError, match=r"Marking ran out of memory.*too large to list"):
        tune(Space(DIGITS | {"y": range(50)}), searcher=Marking)


def test_check_searcher_can_try_unlisted_spaces():
    tunefork.check_searcher("genetic", unlisted=True)

    class Shuffling(tunefork.searchers.RandomSearch):
        def start(self, space, rng, budget):
            self.rows = space.codes
            super().start(space, rng, budget)

    tunefork.check_searcher(Shuffling)
    with pytest.raises(TuningError, match="needs a list"):
        tunefork.check_searcher(Shuffling, unlisted=True)


SOURCE = """
void number(int *out) {
    int items[] = {order};
    out[0] = items[11] == INNER && items[0] + INNER == ENDS;
#ifdef pad
    out[1] = x0 > 5;
#else
    out[1] = x0 <= 5;
#endif
}
"""


def test_a_kernel_is_tuned_and_its_winner_stored():
    output = Output(np.zeros(2, np.int32), expected=np.ones(2, np.int32))
    defines = {"INNER": "order[-1]", "ENDS": "order[0] + INNER"}
    problem = Problem(SOURCE, "number", MIXED, [output], language="c", defines=defines)
    result = tunefork.tune(problem, budget=3, seed=0, progress=False, store=True)
    assert all(m.ok for m in result.measurements)
    assert tunefork.retrieve_parameters(problem) == result.best.config
    with pytest.raises(TuningError, match="breaks a constraint"):
        tunefork.override_parameters(problem, None, result.best.config | {"x0": 2, "x1": 1})


@pytest.mark.parametrize("local_size", [("x0 * x1", "x2"), lambda x0, x1, x2: (x0 * x1, x2)])
def test_only_what_fits_the_device_is_proposed(local_size):
    device = replace(tunefork.devices(language="c")[0], max_work_group=6, max_work_items=(6, 6, 6))
    arguments = [Output(np.zeros(2, np.int32))]
    problem = Problem(
        "kernel void k(global int *a) {}", "k", HUGE, arguments, (720, 720), local_size=local_size
    )
    fitting = narrow(HUGE, planner_for(problem), device)
    assert fitting.size == HUGE.where("x0 * x1 * x2 <= 6").size < HUGE.size / 20
    with pytest.raises(TuningError, match=r"empty.*limit of 6 work-items"):
        narrow(HUGE.where("x2 > 6"), planner_for(problem), device)


@pytest.mark.parametrize("name", ["estimated", "past 63 bits"])
def test_a_workload_is_tuned_saved_and_dispatched(tmp_path, name):
    def make(n):
        return Function(lambda config: n * cost(config), SPACES[name], name="sum")

    workload = tunefork.Workload(make, [{"n": 1}, {"n": 4}])
    results = tunefork.tune(workload, budget=20, seed=0, progress=False)
    assert results.dispatch()(n=4) in SPACES[name]
    results.save(tmp_path / "saved.json")
    loaded = tunefork.load(tmp_path / "saved.json", results.best_name)
    assert loaded.space_size == SPACES[name].size
    with pytest.raises(TuningError, match="fraction needs a list"):
        tunefork.tune(workload, fraction=0.5)


def test_a_workload_takes_a_size_that_no_float_holds():
    space = Space({f"x{n}": range(1000) for n in range(105)})
    workload = tunefork.Workload(lambda n: Function(lambda x0: n + x0, space), [{"n": 1}, {"n": 4}])
    results = tunefork.tune(workload, searcher="random", budget=4, seed=0, progress=False)
    assert results.dispatch()(n=4) in space


def test_a_t1_file_may_have_a_space_too_large_to_list(tmp_path):
    (tmp_path / "k.cl").write_text("kernel void k() {}")
    names = [f"x{n}" for n in range(30)]
    space = {
        "TuningParameters": [{"Name": n, "Type": "int", "Values": "range(1, 9)"} for n in names],
        "Conditions": [{"Expression": " + ".join(names) + " <= 90"}],
    }
    kernel = {"Language": "OpenCL", "KernelName": "k", "KernelFile": "k.cl"}
    kernel |= {"GlobalSize": {"X": "64"}, "LocalSize": {"X": "x0"}}
    document = {"ConfigurationSpace": space, "KernelSpecification": kernel}
    (tmp_path / "t1.json").write_text(json.dumps(document))
    with pytest.warns(UserWarning, match="rounded up.* of 2,000 sampled configurations"):
        assert tunefork.T1File(tmp_path / "t1.json").problem.space.size > 10**20


def test_a_local_search_takes_long_steps_along_a_parameter_with_very_many_values():
    space = Space({"a": range(50_000), "b": range(50_000)})
    target = Function(lambda a, b: 1 + abs(a - 777) + abs(b - 30_000), space)
    assert tunefork.tune(target, searcher="ils", budget=200, seed=0, progress=False).best.cost < 500
