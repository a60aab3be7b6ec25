import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tunefork
from tunefork import Function, Measurement, Result, Space
from tunefork.models.priors import PriorScores, load_prior
from tunefork.searchers import Bayes
from tunefork.tuner.errors import InputError
from tunefork.tuner.results.measurement import Status

SPACE = Space({name: range(8) for name in "abcd"})


def bowl(a, b, c, d):
    return 1.0 + (a - 5) ** 2 + (b - 2) ** 2 + (c - 6) ** 2 + (d - 1) ** 2


def recording(cost, space=SPACE, name="bowl", device="test"):
    costs = [cost(**config) for config in space]
    rows = [Measurement(c, Status.OK, abs(v), v) for c, v in zip(space, costs, strict=True)]
    return Result(name, space, rows, device)


def best(priors, budget, seed=0):
    function = Function(bowl, SPACE)
    return tunefork.tune(function, searcher=Bayes(priors), budget=budget, seed=seed).best.cost


def command(*arguments):
    arguments = [sys.executable, "-m", "tunefork", *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True)


@pytest.fixture(scope="module")
def similar():
    return recording(lambda a, b, c, d: 3 * bowl(a + 1, b, c, d), device="other")


@pytest.fixture(scope="module")
def files(tmp_path_factory, similar):
    folder = tmp_path_factory.mktemp("priors")
    recording(bowl).save(folder / "here.json")
    similar.save(folder / "there.json")
    return folder / "here.json", folder / "there.json"


def test_a_prior_from_a_similar_device_speeds_up_the_search(similar):
    assert best([similar], 1) == 2
    assert all(best([similar], 25, seed) == 1 for seed in range(3))


def test_a_sparse_prior_is_filled_in():
    sparse = recording(bowl, SPACE.subset(np.random.default_rng(0).permutation(len(SPACE))[:80]))
    assert best([sparse], 2) < sparse.best.cost


def test_a_prior_is_matched_by_name_and_value():
    other = Space({"extra": ["x", "y"], "c": [9, 6, 3, 0], "b": [4, 2, 0], "a": [-1, 5, 20]})
    prior = recording(
        lambda a, b, c, extra: bowl(a, b, c, 1) + (extra == "x") * (500 - 30 * a), other
    )
    prior_scores = PriorScores(load_prior(prior), SPACE, np.random.default_rng(0))
    top = SPACE[prior_scores.best_indices[0]]
    assert (top["a"], top["b"], top["c"]) == (5, 2, 6)
    scores = prior_scores(np.arange(len(SPACE)))
    assert np.corrcoef(scores, [bowl(**config | {"d": 1}) for config in SPACE])[0, 1] > 0.6


def test_the_search_recovers_from_a_misleading_prior():
    backwards = recording(lambda **config: -bowl(**config))
    assert best([backwards], 1) > 100
    assert all(best([backwards], 45, seed) == 1 for seed in range(3))


def test_a_priors_failures_are_predicted_where_it_has_no_measurement():
    space = SPACE.subset(np.random.default_rng(0).permutation(len(SPACE))[:150])
    rows = [
        Measurement(c, Status.CRASH) if c["a"] < 3 else Measurement(c, Status.OK, 1, bowl(**c))
        for c in space
    ]
    prior = PriorScores(load_prior(Result("bowl", space, rows)), SPACE, np.random.default_rng(0))
    predicted = prior.failures(np.arange(len(SPACE))) > 0.5
    assert (predicted == (SPACE.codes[:, 0] < 3)).mean() > 0.95


def test_the_label_identifies_the_content_of_the_priors(files, similar, tmp_path):
    def label(searcher):
        return tunefork.tune(Function(bowl, SPACE), searcher=searcher, budget=1).searcher

    here, there = files
    copy = shutil.copy(there, tmp_path / "copy.json")
    same = [Bayes(similar), Bayes([there]), Bayes([copy, there]), f"bayes:priors={copy}"]
    assert len(set(map(label, same))) == 1
    assert label(Bayes([here, there])) == label(Bayes([there, here]))
    assert len({label(Bayes(priors)) for priors in ([], [here], [there], files)}) == 4
    assert label(Bayes([])) == "bayes"


def test_other_priors_are_another_search_that_reuses_the_timings(files, tmp_path):
    class Counted:
        def __init__(self):
            self.configs = []

        def __call__(self, a, b, c, d):
            self.configs.append((a, b, c, d))
            return bowl(a, b, c, d)

    def run(priors):
        journal = tmp_path / "journal.jsonl"
        return tunefork.tune(function, searcher=Bayes(priors), budget=15, journal=journal)

    function = Function(counted := Counted(), SPACE, name="bowl")
    first, again = run(files[0]), run(files[0])
    assert (again.seed, len(counted.configs)) == (first.seed, 15)
    assert run(files[1]).seed != first.seed
    assert len(set(counted.configs)) == len(counted.configs) < 30


def test_a_useless_prior_is_named(tmp_path):
    failed = Result("broken", SPACE, [Measurement(SPACE[0], Status.CRASH)])
    unrelated = recording(lambda x: 1.0 + x, Space({"x": range(3)}), "line")
    for priors, message in [
        ([failed], "broken has no ok measurement"),
        ([unrelated], "line has no parameter in common"),
        ([tmp_path / "missing.json"], "cannot read .*missing.json"),
        (3, "a prior is a Result or the path"),
    ]:
        with pytest.raises(InputError, match=message):
            best(priors, 1)


def test_transfer_gives_each_target_the_others_of_its_kernel(files):
    stranger = recording(lambda x: 1.0 + x, Space({"x": range(3)}), "line")
    done = tunefork.compare([*files, stranger], ["random", "bayes"], 1, 2, transfer=True, jobs=1)
    assert done.searchers == ["random", "bayes with priors"]
    assert (done.curves("bayes with priors", "here") == 0.5).all()
    assert not done.failures


def test_a_comparison_refuses_a_target_as_its_own_prior(files, tmp_path):
    here, there = files
    with_a_constant = Space({**SPACE.parameters, "k": [1]})
    for copy in (
        shutil.copy(here, tmp_path / "copy.json"),
        recording(lambda k, **config: bowl(**config), with_a_constant),
    ):
        with pytest.raises(InputError, match="here as its own prior"):
            tunefork.compare(here, Bayes([there, copy]), jobs=1)
        with pytest.raises(InputError, match="here as its own prior"):
            tunefork.compare(here, "bayes", priors=[copy], jobs=1)


@pytest.mark.parametrize(
    ("searcher", "message"),
    [("pso", "not among those"), ("bayes+mlp", "on its own"), ("bayes", "two targets of one")],
)
def test_a_comparison_refuses_priors_that_no_searcher_would_use(files, searcher, message):
    with pytest.raises(InputError, match=message):
        tunefork.compare(files[0], searcher, transfer=True, jobs=1)


def test_the_command_line(files):
    here, there = files
    tuned = command("tune", here, "--prior", there, "--budget", 1, "--json")
    assert json.loads(tuned.stdout)["best"]["config"] == {"a": 4, "b": 2, "c": 6, "d": 1}
    for arguments, message in [
        (["tune", here, "--prior", there, "--searcher", "pso"], "not for pso"),
        (["compare", here, "--prior", there, "--prior", here], "its own prior"),
    ]:
        refused = command(*arguments)
        assert refused.returncode != 0
        assert message in " ".join(refused.stderr.split())


def test_a_file_of_several_problems_is_no_prior(tmp_path):
    target = Function(bowl, SPACE)
    tunefork.tune({"one": target, "two": target}, budget=3).save(tmp_path / "both.json")
    with pytest.raises(tunefork.TuningError, match="holds one, two"):
        tunefork.tune(target, searcher=Bayes(priors=[tmp_path / "both.json"]), budget=3)
