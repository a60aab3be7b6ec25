import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tunefork
from tunefork import Function, Space
from tunefork.models import GaussianProcess
from tunefork.models.gaussian_process_algebra import Kriging
from tunefork.models.power_of_two import PowerOfTwoPenalty
from tunefork.searchers import Bayes
from tunefork.strategy import Strategy
from tunefork.tuner.backends.function import FunctionBackend
from tunefork.tuner.errors import InputError, SearcherError
from tunefork.tuner.search.budget import Budget
from tunefork.tuner.search.loop import Loop

BOWL = Space({name: range(8) for name in "abcde"}, ["a + b <= 11"])


def bowl(a, b, c, d, e):
    return 1 + (a - 5) ** 2 + (b - 2) ** 2 + (c - 6) ** 2 + (d - 1) ** 2 + (e - 3) ** 2


def search(searcher, space, cost, budget, seed=0, batch=1):
    """The indices proposed, and their costs."""
    searcher.start(space, np.random.default_rng(seed), budget)
    indices, costs = [], []
    while asked := [index for room in range(batch, 0, -1) for index in searcher.ask(room)]:
        for index in asked:
            costs.append(cost(**space[index]))
            searcher.tell([index], costs[-1:])
        indices += asked
    assert len(set(indices)) == budget
    return indices, np.array(costs)


def test_it_is_the_default_unless_the_space_fits_the_budget():
    function = Function(lambda x: 1 + x, Space({"x": range(20)}))
    assert tunefork.tune(function, budget=5).searcher == "bayes"
    assert tunefork.tune(function, budget=20).searcher == "full"


@pytest.mark.parametrize(("batch", "budget"), [(1, 60), (16, 112)])
def test_it_finds_the_bottom_of_a_bowl_of_thirty_thousand(batch, budget):
    for seed in range(3):
        assert search(Bayes(), BOWL, bowl, budget, seed, batch)[1].min() <= 2


def test_only_the_seed_and_the_order_of_the_costs_matter():
    def sunken(**config):
        return math.log(bowl(**config)) - 100

    searcher = Bayes()
    first = search(searcher, BOWL, bowl, 30)[0]
    assert search(pickle.loads(pickle.dumps(searcher)), BOWL, sunken, 30)[0] == first
    assert search(searcher, BOWL, bowl, 30, seed=1)[0] != first


def test_it_learns_to_avoid_failures():
    def mostly_failing(a, b, c, d, e):
        return bowl(a, b, c, d, e) if a >= 4 and c >= 5 else math.inf

    costs = np.array([search(Bayes(), BOWL, mostly_failing, 70, seed)[1] for seed in range(4)])
    assert np.isinf(costs[:, 20:]).mean() < 0.67  # of the space, 0.83
    assert costs.min(axis=1).mean() <= 3


TILES = Space({**{side: [16, 32, 64, 128, 256, 512] for side in "mnk"}, "stages": range(1, 9)})


def tiled(m, n, k, stages):
    """Over half fail, and the best is at the limit."""
    if (m + n) * k * stages > 65_536:
        return math.inf
    return 1 + abs(math.log2(m / 128)) + abs(math.log2(n / 128)) + 32 / k + 2 / stages


def test_it_finds_an_optimum_at_a_resource_limit():
    best = min(tiled(**config) for config in TILES)
    costs = np.array([search(Bayes(), TILES, tiled, 50, seed)[1] for seed in range(5)])
    assert np.median(costs.min(axis=1)) == best


@pytest.mark.parametrize("end", [0, 7])
def test_the_ends_of_ranges_are_tried_later_but_found(end):
    def slope(**config):
        return sum(abs(value - end) for value in config.values())

    space = Space({name: range(8) for name in "abcde"})
    for seed in range(2):
        indices, costs = search(Bayes(), space, slope, 50, seed)
        assert not np.isin(space.codes[indices[:4]], [0, 7]).any()
        assert costs.min() == 0


def test_when_time_is_the_budget_it_prefers_what_is_quick_to_build():
    def seconds_spent(timed, seed):
        searcher, total = Bayes(), 0
        searcher.start(BOWL, np.random.default_rng(seed), 50)
        while asked := searcher.ask(1):
            config = BOWL[asked[0]]
            total += (building := 2.0 ** config["e"])
            if timed:
                searcher.tell_seconds(asked, [building], [0.01])
            searcher.tell(asked, [bowl(**config | {"e": 3})])
        return total

    with_times, without = (sum(seconds_spent(timed, s) for s in range(3)) for timed in (1, 0))
    assert with_times < 0.75 * without


def test_builds_of_unknown_or_no_time_are_accepted_in_any_order():
    searcher = Bayes()
    searcher.start(BOWL, np.random.default_rng(0), 24)
    for building in math.nan, 1e-9, 1e6:
        for index in reversed([index for _ in range(8) for index in searcher.ask(1)]):
            searcher.tell_seconds([index], [building], [0.0])
            searcher.tell([index], [bowl(**BOWL[index])])
    assert not searcher.ask(1)


@pytest.mark.parametrize("given_as", ["initial", "previous"])
def test_it_learns_from_what_was_measured_before_it_started(given_as):
    function = Function(bowl, BOWL)
    earlier = tunefork.tune(function, searcher="random", budget=60, seed=0)
    keywords = {
        "initial": {"initial": [m.config for m in earlier.measurements], "budget": 64},
        "previous": {"previous": earlier, "budget": 4},
    }[given_as]
    result = tunefork.tune(function, seed=0, **keywords)
    assert len(result.measurements) == 64
    # Blind proposals would cost about 20 near the centre, and more elsewhere.
    assert max(m.cost for m in result.measurements[60:]) < 12
    assert result.best.cost < earlier.best.cost


def test_a_search_does_not_import_scipy():
    program = (
        "import sys, tunefork\n"
        "space = tunefork.Space({'x': range(30), 'y': range(30)})\n"
        "function = tunefork.Function(lambda x, y: x / (y % 2), space)\n"
        "tunefork.tune(function, budget=20, seconds=600)\n"
        "print('scipy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def test_it_tolerates_noise():
    rng = np.random.default_rng(0)
    indices, _ = search(Bayes(), BOWL, lambda **c: bowl(**c) * rng.lognormal(0, 0.1), 70)
    assert min(bowl(**BOWL[index]) for index in indices) <= 2


def test_strings_and_bools():
    words = ["red", "green", "blue", "cyan", "pink", "grey"]
    space = Space({"p": words, "q": words, "r": words, "on": [False, True], "n": [1, "auto", 4]})

    def cost(p, q, r, on, n):
        return (p != "blue") + (q != "grey") + (r != "red") + (not on) + (n != "auto")

    assert all(search(Bayes(), space, cost, 60, seed)[1].min() == 0 for seed in range(3))


def test_a_batch_is_more_varied_than_the_best_few_of_one_fit():
    class Unaware(GaussianProcess):
        def acquisition(self, candidates, observations):
            alone = type(observations)(
                observations.indices, observations.costs, observations.pending[:0]
            )
            return super().acquisition(candidates, alone)

    def variety(surrogate):
        runs = [search(Bayes(surrogate=surrogate), BOWL, bowl, 32, seed, 16) for seed in range(4)]
        return np.mean([BOWL.codes[indices[16:]].std(axis=0) for indices, _ in runs])

    assert variety(GaussianProcess()) > 1.1 * variety(Unaware())


def test_the_work_of_a_proposal_is_bounded():
    sizes = []

    class Watched(GaussianProcess):
        def acquisition(self, candidates, observations):
            sizes.append((len(candidates), len(observations.indices), len(observations.pending)))
            return np.zeros(len(candidates))

    space = Space({"wide": range(1500), "a": range(4), "b": range(4)})
    search(Bayes(surrogate=Watched()), space, lambda wide, a, b: wide + a * b, 1000, batch=100)
    assert (np.max(sizes, axis=0) <= [2500, 200, 64]).all()
    assert len(sizes) < 700


def test_a_long_search_covers_a_whole_space():
    space = Space({"a": range(21), "b": range(21)})
    search(Bayes(), space, lambda a, b: math.inf if a == b else a * b, len(space), batch=7)


def test_sizes_that_are_not_powers_of_two_are_tried_later_but_found():
    space = Space({"size": range(16, 513, 16), "step": range(1, 9), "flag": [0, 1]})
    assert PowerOfTwoPenalty(space)(space.indices([{"size": 48, "step": 3, "flag": 0}])) == [1]
    _, costs = search(Bayes(), space, lambda size, step, flag: abs(size - 336) + step + flag, 50)
    assert costs.min() == 1


class Oracle:
    """A model that predicts the bowl exactly, whatever it is fitted on."""

    def fit(self, space, indices, costs, rng):
        self.space = space

    def predict(self, indices):
        return bowl(*self.space.codes[indices].T.astype(float))


def test_a_model_can_be_the_surrogate():
    assert search(Bayes(surrogate=Oracle()), BOWL, bowl, 8)[1].min() == 1
    assert tunefork.tune(Function(bowl, BOWL), searcher="bayes:surrogate=linear", budget=12).best


def test_a_model_with_a_spread_explores():
    class Unsure(Oracle):
        def spread(self, indices):
            return 1000.0 * (self.space.codes[indices, 0] == 0)

    indices, _ = search(Bayes(surrogate=Unsure()), BOWL, bowl, 10)
    assert (BOWL.codes[indices[4:], 0] == 0).all()


def test_a_model_as_the_surrogate_conforms():
    class Flat(Oracle):
        def predict(self, indices):
            return np.zeros(len(indices))

    tunefork.check_searcher(Bayes(surrogate=Flat()))


def test_a_model_with_invalid_predictions_is_named():
    class Terse(Oracle):
        def predict(self, indices):
            return [1.0]

    with pytest.raises(SearcherError, match=r"Terse\.predict must return a number for each"):
        search(Bayes(surrogate=Terse()), BOWL, bowl, 8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Bayes(starts=0), "starts"),
        (lambda: Bayes(surrogate="mpl"), "did you mean 'mlp'"),
        (lambda: Bayes(surrogate=object()), "lacks fit, predict"),
        (lambda: GaussianProcess(length_scale=0), "length_scale"),
        (lambda: GaussianProcess(noise=-1), "noise"),
    ],
)
def test_a_bad_setting_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_the_algebra_agrees_with_scikit_learn():
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RationalQuadratic

    rng = np.random.default_rng(0)
    points, others = rng.random((2, 90, 4), dtype=np.float32)
    values = rng.normal(size=20)

    def reference(scale, count, targets, stretch=1):
        kernel = scale * RationalQuadratic(length_scale=0.5, alpha=1)
        regressor = GaussianProcessRegressor(kernel, alpha=0.05 * scale, optimizer=None)
        return regressor.fit(points[:count].astype(float) * stretch, targets)

    no_trend = np.empty((90, 0))
    kriging, fitted = Kriging(points, 0.05, no_trend), reference(1.0, 20, values)
    mean, left = kriging.predict(values, others, no_trend)
    assert mean == pytest.approx(kriging.mean(values, others, no_trend), abs=1e-4)
    assert mean == pytest.approx(fitted.predict(others), abs=1e-3)
    _, spread = reference(1.0, 90, np.zeros(90)).predict(others, return_std=True)
    assert left == pytest.approx(spread, abs=1e-3)
    assert kriging.variance(values) == pytest.approx(values @ fitted.alpha_ / 20)

    def likelihood(log_squared_scales):
        stretched = reference(kriging.variance(values), 20, values, np.exp(log_squared_scales / 2))
        return stretched.log_marginal_likelihood_value_

    gradient = [(likelihood(step) - likelihood(-step)) / 2e-4 for step in 1e-4 * np.eye(4)]
    assert kriging.gradient(values) == pytest.approx(gradient, abs=1e-3)


def test_a_trend_is_a_linear_kernel():
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import DotProduct, RationalQuadratic

    rng = np.random.default_rng(0)
    points = rng.random((90, 4), dtype=np.float32)
    others = 3 * rng.random((900, 4), dtype=np.float32)  # more than one block
    values = points @ [3, -2, 0, 1] + rng.normal(size=90)
    kernel = RationalQuadratic(length_scale=0.5, alpha=1) + 4 * DotProduct(0, "fixed")
    reference = GaussianProcessRegressor(kernel, alpha=0.05, optimizer=None)
    expected = reference.fit(points.astype(float), values).predict(others, return_std=True)

    found = Kriging(points, 0.05, 2.0 * points.astype(float)).predict(values, others, 2.0 * others)
    assert np.array(found) == pytest.approx(np.array(expected), abs=2e-3)


@pytest.mark.parametrize("settings", ["mine.py:Forest", "mine.py:Forest:trees=3,starts=5"])
def test_a_surrogate_can_come_from_a_file(tmp_path, monkeypatch, settings):
    (tmp_path / "mine.py").write_text(
        "class Forest:\n"
        "    def __init__(self, trees=1): pass\n"
        "    def fit(self, space, indices, costs, rng): pass\n"
        "    def predict(self, indices): return abs(indices - 77.0)\n"
    )
    monkeypatch.chdir(tmp_path)
    strategy = Strategy(f"bayes:surrogate={settings}")
    assert "surrogate=mine.py:Forest" in strategy.label(Budget(), 100)
    monkeypatch.chdir(tmp_path.parent)
    loop = Loop(FunctionBackend(Function(lambda x: x + 1, Space({"x": range(100)}))), 0, 1)
    strategy.run(loop, Budget(8))
    assert {76, 77, 78} <= loop.proposed.keys()
