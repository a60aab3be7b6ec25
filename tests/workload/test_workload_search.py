"""The search over several sizes, on Python functions and recordings."""

import itertools
import math
from statistics import fmean, median

import numpy as np
import pytest
from sized_targets import SPACE, pairs, tile_cost, tiles

import tunefork
from tunefork import Final, Function, Results, Space, TuningError, Workload, tune
from tunefork.workload.geometry import visiting_order
from tunefork.workload.shares import divide


def counts(results):
    return [len(result.measurements) for result in results.values()]


def mean_best(results):
    return fmean(result.best.cost for result in results)


def test_results_follow_the_sizes_and_share_one_budget(tmp_path):
    workload = tiles((10, 4, 8), calls := [], weights=[1, 2, 3])
    results = tune(workload, budget=31, seed=1)
    assert list(results) == ["tiles at n=1024", "tiles at n=16", "tiles at n=256"]
    assert len(calls) == len(set(calls)) == sum(counts(results)) == 31
    assert {result.stop_reason for result in results.values()} == {"budget"}
    assert results.workload is workload
    results.save(tmp_path / "sizes.json")
    loaded = Results.load(tmp_path / "sizes.json")
    assert [(r.size, r.weight) for r in loaded.values()] == [
        ({"n": 1024}, 1),
        ({"n": 16}, 2),
        ({"n": 256}, 3),
    ]
    assert loaded.workload is None
    assert loaded.by_size().weights == [1, 2, 3]


def test_sizes_guide_each_other_in_both_directions():
    def make(n):
        # The best is at the ends of two ranges, since `bayes` starts from the middle unaided.
        def cost(TILE, UNROLL, STAGES):
            return tile_cost(n, TILE, UNROLL - 2, STAGES + 1)

        return Function(cost, SPACE, "tiles")

    workload = Workload(make, [{"n": 2**e} for e in (4, 6, 8, 10, 12, 14)])
    together = [list(tune(workload, budget=60, seed=seed).values()) for seed in range(5)]
    alone = [
        [tune(workload.make(**size), budget=10, seed=seed) for size in workload.sizes]
        for seed in range(5)
    ]
    for part in slice(3), slice(3, None):  # the first to be visited, and the last
        excess = [median(mean_best(run[part]) - 1 for run in runs) for runs in (together, alone)]
        assert excess[0] < excess[1] / 2


@pytest.mark.parametrize("batch", [1, 7])
def test_a_seed_fixes_the_search(batch):
    first, again, other = (pairs(tune(tiles(), budget=30, seed=s, batch=batch)) for s in (3, 3, 4))
    assert first == again != other


def test_a_heavier_size_gets_more_measurements():
    light, heavy = counts(tune(tiles((4, 12), weights=[1, 9]), budget=40, seed=0))
    assert (light, heavy) == (10, 30)


def test_the_other_limits():
    assert sum(counts(tune(tiles((4, 8)), fraction=0.025))) == 24
    assert counts(tune(tiles(), budget=5)) == [1] * 5
    assert counts(tune(tiles(weights=[1000, 1, 1, 1, 1]), budget=6)) == [2, 1, 1, 1, 1]
    assert counts(tune(tiles(), fraction=1e-6)) == counts(tune(tiles(), seconds=1e-9)) == [1] * 5
    assert sum(counts(tune(tiles(), searcher="random"))) == 200 + 4 * 30
    everything = tune(tiles((4, 8)), searcher="full")
    assert counts(everything) == [len(SPACE)] * 2
    assert {result.stop_reason for result in everything.values()} == {"exhausted"}
    with pytest.raises(TuningError, match="budget of 4 cannot measure each of the 5 sizes"):
        tune(tiles(), budget=4)


@pytest.mark.parametrize("searcher", [None, "pso"])
def test_seconds_are_shared_in_a_recordings_time(searcher):
    def make(n):
        measured = [
            tunefork.Measurement(c, "ok", t := tile_cost(n, **c), t, compile_ms=1e6) for c in SPACE
        ]
        return tunefork.Result("tiles", SPACE, measured)

    results = tune(Workload(make, tiles().sizes), seconds=50_000, searcher=searcher, seed=0)
    assert sum(counts(results)) == 50
    assert min(counts(results)) >= 6
    assert {result.stop_reason for result in results.values()} == {"seconds"}


def test_what_a_small_space_cannot_use_goes_to_the_others():
    def make(n):
        return Function(lambda x: 1 + abs(x - 2), Space({"x": range(n)}))

    results = tune(Workload(make, [{"n": 100}, {"n": 3}, {"n": 200}]), budget=43, seed=0)
    assert counts(results)[1] == 3
    assert sum(counts(results)) == 43
    assert [r.stop_reason for r in results.values()] == ["budget", "exhausted", "budget"]


@pytest.mark.parametrize("searcher", [None, "bayes:starts=2", "genetic"])
def test_spaces_may_differ_and_sizes_may_have_any_dimensions(searcher):
    def make(m, dtype, shape):
        assert dtype in (np.float16, np.float32)
        parameters = {"TILE": [t for t in range(1, 65) if m % t == 0], "MODE": ["a", "b", None]}
        if dtype is np.float16:
            parameters |= {"VECTOR": [1, 2, 4]}
        if shape == (5, 5):
            parameters = {"OTHER": range(9)}

        def cost(config):
            return (
                abs(config.get("TILE", 0) - 12) - config.get("VECTOR", 0) + config.get("OTHER", 0)
            )

        return Function(cost, Space(parameters))

    product = itertools.product([48, 60, 7], [np.float16, np.float32])
    sizes = [{"m": m, "dtype": dtype, "shape": (3, 3)} for m, dtype in product]
    sizes.append({"shape": (5, 5), "dtype": np.float32, "m": np.int64(8)})
    results = list(tune(Workload(make, sizes), budget=90, seed=0, searcher=searcher).values())
    assert results[0].size == {"m": 48, "dtype": "float16", "shape": "3x3"}
    assert results[-1].size == {"m": 8, "dtype": "float32", "shape": "5x5"}
    assert sum(len(result.measurements) for result in results) == 90
    if searcher is None:
        assert [result.best.cost for result in results] == [-4, 0, -4, 0, 1, 5, 12]


def test_a_size_where_everything_fails_loses_no_other():
    def make(n):
        return Function(lambda config: tile_cost(n, **config) / (n != 256), SPACE)

    first, failed, last = tune(Workload(make, tiles((6, 8, 10)).sizes), budget=90, seed=0).values()
    assert first.best.cost == last.best.cost == 1
    assert not failed.ranking
    assert len(failed.measurements) < min(len(first.measurements), len(last.measurements))
    with pytest.raises(TuningError, match="no configuration is ok"):
        tune(Workload(make, [{"n": 256}]), budget=12)


class InOrder:
    """A user's searcher, which starts each size further on."""

    def __init__(self):
        self.asked, self.starts = [], 0

    def start(self, space, rng, budget):
        self._next, self.starts = itertools.count(100 * self.starts), self.starts + 1

    def ask(self, n):
        self.asked.append(next(self._next))
        return self.asked[-1:]

    def tell(self, indices, costs):
        assert set(indices) <= set(self.asked)


def test_a_users_searcher_finds_all_configurations_and_the_sizes_exchange_them():
    results = tune(tiles((4, 6, 8)), budget=60, searcher=(searcher := InOrder()))
    measured = [{SPACE.index(m.config) for m in r.measurements} for r in results.values()]
    assert set.union(*measured) == set(searcher.asked)
    assert sum(map(len, measured)) == 60
    assert measured[0] & measured[1]
    assert measured[1] & measured[2]


@pytest.mark.parametrize(
    ("settings", "total"),
    [
        ({"searcher": "random"}, 60),
        ({"searcher": "pso+linear"}, 60),
        ({"model": "linear", "top": 2}, 66),
    ],
)
def test_other_strategies_spend_the_budget(settings, total):
    results = tune(tiles((4, 6, 8)), budget=60, seed=0, **settings)
    assert sum(counts(results)) == total
    assert all(bool(r.model) == (settings != {"searcher": "random"}) for r in results.values())


def test_objectives_and_bounds():
    def make(n):
        return Function(lambda x: {"cost": 1 + abs(x - n), "memory": x}, Space({"x": range(40)}))

    workload = Workload(make, [{"n": 10}, {"n": 30}])
    smallest = tune(workload, budget=30, seed=0, objective="memory - 100").values()
    assert [r.best.config["x"] for r in smallest] == [0, 0]
    bounded = tune(workload, budget=50, seed=0, bounds="memory <= 20").values()
    assert [r.best.config["x"] for r in bounded] == [10, 20]
    for result in tune(workload, budget=30, seed=0, objective=["cost", "memory"]).values():
        assert len(result.pareto) > 3


def test_initial_and_the_baseline_are_measured_wherever_they_are_valid():
    def make(n):
        return Function(lambda x: 1 + x, Space({"x": range(n)}))

    workload, final = Workload(make, [{"n": 20}, {"n": 90}]), Final(baseline={"x": 50})
    small, large = tune(workload, budget=12, initial=[{"x": 70}, {"x": 7}], final=final).values()
    assert small.measurements[0].config == {"x": 7}
    assert [m.config["x"] for m in large.measurements[:3]] == [50, 70, 7]
    assert (small.baseline, large.baseline) == (None, {"x": 50})
    assert len(small.measurements) + len(large.measurements) == 12
    with pytest.raises(TuningError, match="x=95 is not one of"):
        tune(workload, initial={"x": 95})


def stop_after(count, error=None):
    seen = itertools.count(1)

    def callback(_):
        if (stop := next(seen) == count) and error:
            raise error
        return stop

    return callback


@pytest.mark.parametrize("searcher", [None, "pso"])
@pytest.mark.parametrize(
    ("error", "reason"), [(None, "callback"), (KeyboardInterrupt, "interrupted")]
)
def test_a_stopped_search_resumes_where_it_was(tmp_path, searcher, error, reason):
    calls, settings = [], {"budget": 50, "batch": 3, "searcher": searcher}
    workload, journal = tiles(calls=calls), tmp_path / "journal"
    stopped = tune(workload, **settings, journal=journal, callback=stop_after(23, error))
    assert sum(counts(stopped)) == 23
    assert {result.stop_reason for result in stopped.values()} == {reason}
    resumed = tune(workload, **settings, journal=journal, progress=True)
    assert len(calls) == len(set(calls)) == 50
    (seed,) = {result.seed for result in resumed.values()}
    assert pairs(resumed) == pairs(tune(tiles(), **settings, seed=seed))
    assert sorted(pairs(Results.load(journal))) == sorted(pairs(resumed))


def test_a_journal_is_extended_by_a_size_and_by_a_larger_budget(tmp_path):
    calls, journal = [], tmp_path / "journal"

    def new_calls(exponents, **settings):
        before = len(calls)
        tune(tiles(exponents, calls), journal=journal, **settings)
        return [n for n, *_ in calls[before:]]

    assert len(new_calls((6, 8, 10), budget=60)) == 60
    added = new_calls((4, 6, 8, 10), budget=60)
    assert len(added) == 15
    assert added.count(16) == 15
    assert not new_calls((4, 6, 8, 10), budget=60)
    assert len(new_calls((4, 6, 8, 10), budget=90)) == 15
    assert not new_calls((6, 8, 10), budget=60)
    assert new_calls((6, 8, 10), budget=60, searcher="random")
    assert len(calls) == len(set(calls))


def test_previous_results_are_continued():
    workload = tiles((4, 8), calls := [])
    first = tune(workload, budget=20)
    assert sum(counts(tune(workload, budget=10, previous=first))) == 30
    assert len(calls) == len(set(calls)) == 30
    with pytest.raises(TuningError, match="no result named like"):
        tune(tiles((12,)), previous=first)


def test_an_error_keeps_every_sizes_measurements():
    with pytest.raises(TuningError, match="the callback raised") as raised:
        tune(tiles(), budget=50, callback=stop_after(17, ValueError))
    assert sum(counts(raised.value.result)) == 17


def test_a_csv_file_with_a_column_of_sizes(tmp_path):
    rows = [f"{n},{x},{1 + abs(x - n)}" for n in (16, 4, 9) for x in range(1, n + 3)]
    (path := tmp_path / "sizes.csv").write_text("\n".join(["n,x,time_ms", *rows]))
    results = tune(tunefork.load(path).by_size("n"))
    assert [(r.size, r.best.config) for r in results.values()] == [
        ({"n": n}, {"x": n}) for n in (4, 9, 16)
    ]
    with pytest.raises(TuningError, match="unknown parameter 'm'"):
        tunefork.load(path).by_size("m")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([{"n": 1}], abs), "a function of a size and a list"),
        ((abs, []), "sizes is a list of dicts"),
        ((abs, [1, 2]), "sizes is a list of dicts"),
        ((abs, {"n": [1, 2]}), "sizes is a list of dicts"),
        ((abs, [{"n": 1}, {"m": 1}]), "the same names"),
        ((abs, [{"n": 1}, {"n": np.int32(1)}]), "n=1 is listed 2 times"),
        ((abs, [{"n": object()}]), "cannot be part of a size"),
        ((abs, [{"n": 1}], [1, 2]), "weights is a list of 1 numbers"),
        ((abs, [{"n": 1}], [math.nan]), "above 0"),
        ((abs, [{"n": 1}], [10**400]), "above 0"),
        ((abs, [{"n": 10**400}]), "the size n is too large"),
        ((lambda m: 0, [{"n": 1}]), "at n=1: make raised TypeError"),
        ((lambda n: None, [{"n": 1}]), "at n=1: make must return a Problem"),
        ((lambda n: Function(abs, Space({"x": [1]}, f"x > {n}")), [{"n": 1}]), "at n=1: "),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(TuningError, match=message):
        tune(Workload(*arguments))


def test_a_space_that_changes_is_refused():
    lengths = itertools.count(50)
    workload = Workload(
        lambda n: Function(lambda x: x, Space({"x": range(next(lengths))})), tiles().sizes
    )
    with pytest.raises(TuningError, match="another space than the first time"):
        tune(workload, budget=30)


def test_sizes_are_visited_from_the_smallest_to_the_nearest():
    sizes = [{"n": n, "t": t} for t in "ab" for n in (4, 1, 2)]
    assert visiting_order(sizes) == [1, 2, 0, 3, 5, 4]


def test_shares_fill_the_total_within_their_limits():
    rng = np.random.default_rng(0)
    for _ in range(100):
        weights, limits = rng.lognormal(size=6), rng.integers(0, 50, size=6)
        shares = np.array(divide(total := rng.integers(300), weights, limits))
        assert shares.sum() == pytest.approx(min(total, limits.sum()))
        assert (shares <= limits).all()
        rates = (shares / weights)[shares < limits - 1e-9]
        assert np.allclose(rates, rates[:1])


@pytest.mark.parametrize("searcher", [None, "bayes:starts=2", "pso"])
def test_spaces_that_are_too_large_to_list(searcher):
    def make(n):
        space = Space({f"p{i}": range(10) for i in range(15 if n == 2 else 22)}, f"p0 >= {n}")
        return Function(lambda config: 1 + sum(config.values()), space)

    workload = Workload(make, [{"n": 1}, {"n": 2}, {"n": 3}])
    results = tune(workload, budget=30, seed=0, searcher=searcher)
    assert sum(counts(results)) == 30
    assert all(r.best.config["p0"] >= r.size["n"] for r in results.values())


def test_an_optimum_beside_a_limit_is_found_with_few_failures():
    def make(n):
        def cost(TILE, UNROLL, STAGES):
            return {"time_ms": tile_cost(n, TILE, UNROLL, STAGES) / (UNROLL * STAGES <= 12)}

        return Function(cost, SPACE)

    results = tune(Workload(make, tiles().sizes), budget=80, seed=0, objective="time_ms").values()
    assert mean_best(results) < 1.05
    # Of a random sample, 54% would fail.
    assert sum(not m.ok for result in results for m in result.measurements) < 0.3 * 80


def line(n):
    return Function(lambda x, y: 1 + abs(x - n) + y, Space({"x": range(30), "y": range(20)}))


def test_a_model_predicts_once_for_each_size_even_if_the_searcher_runs_twice():
    workload = Workload(line, [{"n": 1}, {"n": 2}])
    results = tune(workload, budget=60, model="linear", top=3, seed=0)
    assert sum(counts(results)) == 60 + 2 * 3


@pytest.mark.parametrize("budget", [None, 1])
def test_a_model_predicts_from_previous_results_at_sizes_that_get_no_budget(budget):
    workload = Workload(line, [{"n": 1}, {"n": 2}, {"n": 20}])
    previous = tune(workload, searcher="random", budget=45, seed=0)
    results = tune(workload, previous=previous, budget=budget, model="linear", top=3, seed=0)
    assert sum(counts(results)) == 45 + (budget or 0) + 3 * 3
    assert [len(result.model.predictions) for result in results.values()] == [3, 3, 3]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "cost",
    [lambda x: 0, lambda x: -x, lambda x: 10.0 ** (66 * x - 300), lambda x: (-1) ** x * 1.7e308],
)
def test_costs_of_any_sign_and_magnitude(cost):
    function = Function(lambda x, y: cost(x), Space({"x": range(10), "y": range(5)}))
    results = tune(Workload(lambda n: function, [{"n": 1}, {"n": 2}, {"n": 3}]), budget=40, seed=0)
    assert sum(counts(results)) == 40


def test_ctrl_c_while_a_size_is_made_again_keeps_the_measurements():
    made = []

    def make(n):
        made.append(n)
        if len(made) > 6:
            raise KeyboardInterrupt
        return line(n)

    try:
        results = tune(Workload(make, [{"n": n} for n in range(1, 6)]), budget=40, seed=0)
    except KeyboardInterrupt:
        pytest.fail("make was called again after Ctrl-C")
    assert len(made) == 7
    assert {result.stop_reason for result in results.values()} == {"interrupted"}
    assert sum(counts(results)) >= 4
