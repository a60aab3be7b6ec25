"""What the release's `bayes` stored, now that the searcher has another algorithm."""

import shutil

import pytest
from release_cases import FIXTURES, bowl

import tunefork
from tunefork.comparison import Comparison

OLD = tunefork.load(FIXTURES / "bayes.jsonl").measurements


def resume(journal, budget, **keywords):
    """The result, and the configurations that had to be measured."""
    new = []
    result = tunefork.tune(bowl(), budget=budget, journal=journal, callback=new.append, **keywords)
    return result, [measurement.config for measurement in new]


@pytest.fixture
def journal(tmp_path):
    return shutil.copy(FIXTURES / "bayes.jsonl", tmp_path)


@pytest.mark.parametrize("budget", [5, 20])
def test_a_finished_search_measures_and_loses_nothing(journal, budget):
    result, new = resume(journal, budget)
    assert new == []
    assert [(m.config, m.cost) for m in result.measurements] == [(m.config, m.cost) for m in OLD]


def test_its_measurements_count_towards_the_budget_and_guide_the_search(journal):
    result, new = resume(journal, 24)
    assert (len(new), len(result.measurements)) == (4, 24)
    assert not any(m.config in new for m in OLD)
    # A search from scratch starts with costs of 53 and 53. Later proposals may explore.
    assert max(m.cost for m in result.measurements[20:22]) < 20


def test_the_continued_search_resumes_in_its_turn(journal, tmp_path):
    _, at_once = resume(shutil.copy(journal, tmp_path / "copy.jsonl"), 32)
    assert resume(journal, 25)[1] + resume(journal, 32)[1] == at_once
    assert resume(journal, 32)[1] == []


def test_another_seed_is_another_search(journal):
    result, new = resume(journal, 10, seed=4)
    assert new
    assert len(result.measurements) == len(OLD) + len(new)


def test_a_comparison_says_that_its_runs_are_the_old_algorithms_until_they_are_replaced():
    def is_noted(comparison):
        return any("another algorithm" in note for note in comparison.notes())

    comparison = Comparison.load(FIXTURES / "bayes_comparison").add("random", jobs=1)
    assert is_noted(comparison)
    replaced = comparison.add("bayes", jobs=1)
    assert not is_noted(replaced)
    fresh = tunefork.compare(FIXTURES / "recording.json", ["bayes"], 8, 3, jobs=1)
    (target,) = fresh.targets
    assert (replaced.curves("bayes", target) == fresh.curves("bayes", target)).all()


def test_a_finished_search_with_a_model_gets_no_further_predictions(tmp_path):
    options = {"model": "linear", "top": 5, "seed": 3}
    first, _ = resume(path := tmp_path / "model.jsonl", 15, **options)
    path.write_text(path.read_text().replace('"version":2', '"version":1'))
    again, new = resume(path, 15, **options)
    assert (new, len(again.measurements)) == ([], 20)
    assert again.model.predictions == first.model.predictions
