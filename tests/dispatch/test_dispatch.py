from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from sized_results import along_n, fill, invented, result_at, results_of

import tunefork
from tunefork import Function, Local, Results, Space, TuningError, Workload, kernels
from tunefork.tuner.errors import InputError

# `a` and `b` each win at one end, and `c` is close behind at both.
ENDS = {64: {"a": 1.0, "b": 2.0, "c": 1.05}, 1024: {"a": 2.0, "b": 1.0, "c": 1.05}}


def chosen(dispatch, **size):
    return dispatch(**size)["T"]


def tiles(n):
    space = Space({"TILE": [1, 4, 16, 64]}, [f"{n} % TILE == 0"])
    return Function(lambda TILE: n / TILE, space, "tiles")


def test_a_tuned_size_gets_its_winner_and_one_between_the_best_on_both_neighbours():
    dispatch = along_n(ENDS).dispatch()
    sizes = 0, 1, 64, 65, 200, 300, 1023, 1024, 10**12
    assert "".join(chosen(dispatch, n=n) for n in sizes) == "aaaaccbbb"


def test_only_the_neighbours_count():
    far = {n: {"a": 1.0, "b": 9.0, "c": 9.0} for n in (8, 16, 32, 63)}
    assert chosen(along_n(ENDS | far).dispatch(), n=256) == "c"


def test_a_configuration_that_was_measured_at_no_neighbour_comes_last():
    sparse = {1: {"c": 1.0}, 64: {"a": 1.0, "b": 50.0}, 1024: {"a": 50.0, "b": 1.0}}
    assert chosen(along_n(sparse).dispatch(), n=200) == "a"


def test_the_re_timed_winner_is_chosen_although_another_was_once_faster():
    result = result_at({"n": 8}, {"a": 0.5, "b": 1.0, "c": 0.9})
    finalists = result_at({"n": 8}, {"a": 1.2, "b": 1.1}).measurements
    assert chosen(results_of(replace(result, finalists=finalists)).dispatch(), n=8) == "b"


@pytest.mark.parametrize("convert", [lambda cost: -1 / cost, lambda cost: cost - 1.02])
def test_costs_below_zero(convert):
    costs = {n: {t: convert(cost) for t, cost in each.items()} for n, each in ENDS.items()}
    dispatch = along_n(costs).dispatch()
    assert [chosen(dispatch, n=n) for n in (64, 256, 1024)] == ["a", "c", "b"]


def test_several_dimensions_and_text():
    results = [
        result_at({"m": m, "n": n, "type": kind}, costs if kind == "f32" else {"d": 1.0})
        for m, costs in ENDS.items()
        for n, kind in [(8, "f32"), (4096, "f32"), (256, "f16")]
    ]
    dispatch = results_of(*results).dispatch()
    assert chosen(dispatch, m=256, n=256, type="f32") == "c"
    assert chosen(dispatch, n=4096, m=64, type="f32") == "a"
    assert chosen(dispatch, m=64, n=8, type="f16") == "d"


def test_a_failure_excludes_a_configuration_nearby_and_a_wrong_result_everywhere():
    def table(failure):
        costs = {n: {"a": 1.0, "b": 2.0} for n in (8, 64, 512)}
        return along_n(costs | {4096: {"a": failure, "b": 2.0}}).dispatch()

    sizes = 8, 20, 512, 600, 4096, 9000
    assert "".join(chosen(table("timeout"), n=n) for n in sizes) == "aaabbb"
    assert "".join(chosen(table("wrong_result"), n=n) for n in sizes) == "ababbb"


def test_a_rejected_winner_is_not_served():
    result = result_at({"n": 8}, {"a": 1.0, "b": 2.0})
    result = replace(result, rejected=result_at({"n": 8}, {"a": "wrong_result"}).measurements)
    dispatch = results_of(result, result_at({"n": 64}, {"a": 1.0})).dispatch(keep=1)
    assert chosen(dispatch, n=8) == "b"


def test_a_size_where_all_failed_says_so():
    dispatch = along_n({8: {"a": 1.0}, 64: {"a": "crash"}}).dispatch()
    with pytest.raises(TuningError, match=r"no configuration of k is valid at n=64.*most at n=64"):
        dispatch(n=64)
    assert "none valid at 1" in repr(dispatch)


def test_only_winners_serve_if_they_alone_were_validated():
    dispatch = along_n(ENDS, details={"validated_on": "x"}).dispatch()
    assert chosen(dispatch, n=200) == "a"


def test_a_workload_is_asked_about_each_untuned_size():
    dispatch = tunefork.tune(Workload(tiles, [{"n": 64}, {"n": 1024}])).dispatch()
    assert [dispatch(n=n)["TILE"] for n in (64, 128, 80, 100, 7, 0)] == [64, 64, 16, 4, 1, 64]
    one = tunefork.tune(Workload(tiles, [{"n": 64}, {"n": 1024}])).dispatch(keep=1)
    with pytest.raises(TuningError, match="outside its space"):
        one(n=100)


def test_local_memory_that_grows_with_the_size_must_fit_the_device():
    def make(n):
        problem = fill(8)
        return replace(problem, arguments=[*problem.arguments, Local(f"{n} * WPT")])

    limit, dispatch = tunefork.devices()[0].local_memory, invented(make, [{"n": 8}]).dispatch()
    assert dispatch(n=limit)["WPT"] == 1
    with pytest.raises(TuningError, match="device's limits"):
        dispatch(n=limit + 1)


def test_a_size_that_make_refuses_has_no_configuration():
    results = invented(lambda m: kernels.gemm(m, 64, 64, space="small"), [{"m": 64}, {"m": 256}])
    assert results.dispatch()(m=48)["MWG"] == 16
    with pytest.raises(TuningError, match="m must be a multiple of 16"):
        results.dispatch()(m=50)


def test_a_workload_of_recordings_serves_sizes_that_were_not_recorded():
    recorded = {n: result_at({"n": n}, costs) for n, costs in ENDS.items()}
    results = tunefork.tune(Workload(lambda n: recorded[n], [{"n": n} for n in recorded]))
    assert chosen(results.dispatch(), n=256) == "c"


def test_recordings_whose_spaces_differ_warn_at_a_size_that_was_not_recorded(caplog):
    recorded = {n: tunefork.tune(tiles(n)) for n in (16, 1024)}
    dispatch = tunefork.tune(Workload(lambda n: recorded[n], [{"n": 16}, {"n": 1024}])).dispatch()
    assert (dispatch(n=16), "not checked" in caplog.text) == ({"TILE": 16}, False)
    assert (dispatch(n=32), "not checked" in caplog.text) == ({"TILE": 16}, True)


def test_one_tuned_size_serves_others():
    dispatch = along_n({8: {"a": 1.0}}).dispatch()
    assert chosen(dispatch, n=999) == "a"
    assert str(dispatch).startswith("1 configuration at 1 tuned size;")


@pytest.mark.parametrize("kept_as", ["results.json", "journal.jsonl"])
def test_loaded_results_whose_spaces_differ_serve_only_what_is_known_to_be_valid(kept_as, tmp_path):
    workload = Workload(tiles, [{"n": n} for n in (16, 48, 1024)])
    tunefork.tune(workload, journal=tmp_path / "journal.jsonl").save(tmp_path / "results.json")
    results = Results.load(tmp_path / kept_as)
    assert [results.dispatch()(n=n)["TILE"] for n in (16, 96, 1024)] == [16, 16, 64]
    with pytest.raises(TuningError, match="space differs from size to size"):
        results.dispatch()(n=100)
    assert results.dispatch(make=tiles)(n=100) == {"TILE": 4}


def test_sparse_results_choose_the_same_once_loaded(tmp_path, caplog):
    results = invented(fill, [{"n": n} for n in (8, 100, 5000)], measured=3)
    results.save(tmp_path / "results.json")
    loaded, live = Results.load(tmp_path / "results.json").dispatch(), results.dispatch()
    assert all(loaded(n=n) == live(n=n) for n in (1, 8, 30, 99, 777, 9999))
    assert caplog.text.count("is not checked") == 1


@pytest.mark.sweep
def test_a_list_of_built_in_problems_is_checked_like_a_workload(tmp_path):
    problems = [kernels.gemm(m, 64, 64, space="small") for m in (64, 128)]
    first = [problems[0].space.where(f"MWG == {n}")[0] for n in (64, 16)]
    tunefork.tune(problems, initial=first, budget=2, runs=1).save(tmp_path / "results.json")
    dispatch = Results.load(tmp_path / "results.json").dispatch()
    assert not dispatch.notes
    assert dispatch(m=80, n=64, k=64) == first[1]


def test_keep_finds_the_best_subset_and_reports_its_cost():
    rng = np.random.default_rng(0)
    times, weights = 1 + rng.random((7, 6)), 1 + 9 * rng.random(7)
    results = results_of(
        *(
            result_at({"n": 2**s}, dict(zip("abcdef", row, strict=True)), weight=weights[s])
            for s, row in enumerate(times)
        )
    )
    shares = times.min(axis=1, keepdims=True) / times
    for keep in 1, 2, 3, 100:
        subsets = combinations(range(6), min(keep, 6))
        best = max(np.average(shares[:, s].max(axis=1), weights=weights) for s in subsets)
        dispatch = results.dispatch(keep)
        assert dispatch.mean_share == pytest.approx(best, abs=1e-3)
        assert len({chosen(dispatch, n=n) for n in range(100)}) <= keep


def test_keep_does_not_invent_a_share_that_was_not_measured():
    dispatch = along_n({8: {"a": 1.0}, 64: {"b": 1.0}}).dispatch(keep=1)
    assert sorted(str(choice.share) for choice in dispatch.choices) == ["1.0", "None"]
    assert dispatch.mean_share is None
    assert "not measured at 1" in repr(dispatch)


def test_keep_serves_every_size_before_it_serves_any_well():
    results = tunefork.tune(Workload(tiles, [{"n": 64}, {"n": 128}, {"n": 12}], [100, 100, 1]))
    assert results.dispatch(keep=1)(n=64) == {"TILE": 4}


def test_each_device_has_its_own_table():
    results = [result_at({"n": 8}, {"a": 1.0}, "Big GPU"), result_at({"n": 8}, {"b": 1.0}, "CPU")]
    dispatch = results_of(*results).dispatch()
    assert [chosen(dispatch, n=9, device=name) for name in ("gpu", "CPU")] == ["a", "b"]
    with pytest.raises(InputError, match="device must be one of 'Big GPU', 'CPU'"):
        dispatch(n=8)


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ({}, "the size lacks n"),
        ({"N": 8}, "unknown dimension 'N'; the dimensions are n"),
        ({"n": "8"}, "n must be a whole number"),
        ({"n": 8.5}, "n must be a whole number"),
        ({"n": float("nan")}, "n must be a whole number"),
        ({"n": -1}, "at least 0"),
    ],
)
def test_a_wrong_size_is_refused(size, message):
    with pytest.raises(InputError, match=message):
        along_n(ENDS).dispatch()(**size)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (result_at({}, {"a": 1.0}), "has no size"),
        (result_at({"m": 8}, {"a": 1.0}), "the same dimensions"),
        (replace(result_at({"n": 8}, {"a": 1.0}), name="again"), "2 results have the size n=8"),
        (result_at({"n": 9}, {"a": -1.0}), "different objectives"),
    ],
)
def test_results_that_are_not_one_kernels_sizes_are_refused(other, message):
    with pytest.raises(InputError, match=message):
        results_of(result_at({"n": 8}, {"a": 1.0}), other).dispatch()


@pytest.mark.parametrize("keep", [0, 1.5, True])
def test_keep_is_a_count(keep):
    with pytest.raises(InputError, match="keep must be"):
        along_n(ENDS).dispatch(keep)
