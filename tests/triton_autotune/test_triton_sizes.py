"""Tuning several sizes together, and serving new keys from the tuned ones."""

import ast
import gc
import os
import runpy
import textwrap
import weakref
from contextlib import closing

import pytest
from triton_cases import (
    DEVICE,
    Script,
    add_to,
    autotune,
    blocks,
    double,
    doubled,
    grid,
    on_a_gpu,
    output_of,
    own_database,  # noqa: F401
    start_python,
    tl,
    torch,
    triton,
    values,
)

import tunefork
from tunefork import Space, TuningError
from tunefork.triton import install, workload
from tunefork.tuner.errors import InputError
from tunefork.tuner.measure.timing import MeasureSettings


@triton.jit
def one_block(x, y, n, BLOCK: tl.constexpr, NEGATE: tl.constexpr = False):
    """Doubles only one block, so it is wrong if `n` is larger."""
    places = tl.arange(0, BLOCK)
    result = 2 * tl.load(x + places, places < n)
    tl.store(y + places, -result if NEGATE else result, places < n)


def twice(x):
    return 2 * x


def quarter_is_best(arguments):
    return 1 + abs(arguments["BLOCK"].bit_length() - (arguments["n"] // 4).bit_length())


def scripted(function=double, cost=quarter_is_best, decorator=autotune, **settings):
    script = Script(cost)
    configs = blocks(4, 8, 16, 32, 64)
    return decorator(configs, ["n"], **script.hooks(), **settings)(function), script


def tuned(kernel, *sizes, function=None, **settings):
    function = function or (lambda n: doubled(kernel, n))
    made = workload(kernel, function, [{"n": n} for n in sizes])
    return tunefork.tune(made, progress=False, seed=0, **settings)


def block_at(kernel, n):
    doubled(kernel, n)
    return kernel.best_config.kwargs["BLOCK"]


@pytest.mark.parametrize("decorator", [autotune, triton.autotune])
def test_a_workloads_winners_just_launch_and_serve_new_sizes(decorator):
    first, script = scripted(decorator=decorator)
    results = tuned(first, 16, 256, 64)
    assert [r.best.config["BLOCK"] for r in results.values()] == [4, 64, 16]
    assert [r.size for r in results.values()] == [{"n": 16}, {"n": 256}, {"n": 64}]
    script.measured.clear()
    second, later = scripted(decorator=decorator)
    with install():
        for kernel in first, second:
            assert [block_at(kernel, n) for n in (16, 256, 64, 17, 1000)] == [4, 64, 16, 4, 64]
            assert [len(result.measurements) for result in kernel.results.values()] == [5] * 3
    assert script.measured == later.measured == []


def test_a_workload_replaces_an_earlier_winner_even_if_that_was_faster():
    kernel, script = scripted(cost=lambda a: 1 / a["BLOCK"])
    assert block_at(kernel, 16) == 64
    script.cost = quarter_is_best
    tuned(kernel, 16, 64)
    again = autotune(blocks(4, 8, 16, 32, 64), ["n"], **Script(None).hooks())(double)
    assert block_at(kernel, 16) == block_at(again, 16) == 4
    assert len(tunefork.triton.results(kernel)) == 2


def test_an_interrupted_workload_stores_nothing_and_resumes_from_its_journal(tmp_path):
    def interrupt(measurement):
        if len(script.measured) == 7:
            raise KeyboardInterrupt

    kernel, script = scripted()
    tuned(kernel, 16, 64, journal=tmp_path / "journal", callback=interrupt)
    assert not kernel.cache
    tuned(kernel, 16, 64, journal=tmp_path / "journal", callback=(new := []).append)
    assert len(new) == 3
    assert [config.kwargs["BLOCK"] for config in kernel.cache.values()] == [4, 16]


def test_the_fastest_of_a_near_tie_wins_in_a_space():
    script = Script(lambda a: 1 + (a["BLOCK"] != 32) / 200)
    space = Space({"BLOCK": [16, 32, 64]})
    kernel = autotune(space=space, key=["n"], isolate=False, **script.hooks())(double)
    assert [r.best.config["BLOCK"] for r in tuned(kernel, 16, 32).values()] == [32, 32]


def test_a_budget_counts_all_sizes_in_a_worker_where_a_crash_costs_one_measurement():
    def crash(arguments, exception):
        if (arguments["BLOCK"], arguments["n"]) == (16, 32):
            os._exit(1)

    space = Space({"BLOCK": [16, 32, 64], "num_stages": [1, 2, 3]})
    kernel = autotune(space=space, key=["n"], reference=twice, post_hook=crash)(double)
    initial = [{"BLOCK": block, "num_stages": 1} for block in (16, 32)]
    results = list(tuned(kernel, 32, 64, budget=6, initial=initial).values())
    assert sum(len(result.measurements) for result in results) == 6
    assert [r.measurements[0].status for r in results] == ["crash", "ok"]
    assert all(m.ok for m in results[1].outcomes())
    # Another configuration with that BLOCK may never have been tried at 32, and may be served.
    served = {"BLOCK": block_at(kernel, 48), "num_stages": kernel.best_config.num_stages}
    assert served not in [m.config for m in results[0].failures["crash"]]
    assert sorted(key[0] for key in kernel.results) == [32, 64]


def test_what_failed_at_a_size_without_a_winner_serves_no_new_size():
    kernel, _ = scripted(one_block, lambda a: a["BLOCK"], reference=twice)
    results = tuned(kernel, 4, 128)
    assert [len(result.ranking) for result in results.values()] == [5, 0]
    doubled(kernel, 3)
    assert [key[0] for key in kernel.results] == [4, 3]  # tuned, not dispatched


def test_torch_compile_is_refused_once_every_configuration_has_been_wrong():
    kernel, _ = scripted(one_block, lambda a: a["BLOCK"], reference=twice)
    doubled(kernel, 16)
    with torch._guards.tracing(context := torch._guards.TracingContext(None)):
        assert [config.kwargs["BLOCK"] for config in kernel.configs] == [16, 32, 64]
    with pytest.raises(TuningError, match="wrong_result"):
        doubled(kernel, 128)
    with torch._guards.tracing(context), pytest.raises(TuningError, match="each was wrong"):
        _ = kernel.configs
    assert block_at(kernel, 16) == 16


@pytest.mark.parametrize("reference", [twice, None])
def test_outputs_are_checked_at_each_size(reference, recwarn):
    kernel, _ = scripted(one_block, lambda a: a["BLOCK"], reference=reference)
    assert [r.best.config["BLOCK"] for r in tuned(kernel, 4, 8, 16).values()] == [4, 8, 16]
    assert sum(w.category is UserWarning for w in recwarn) == (reference is None)


def test_only_a_few_sizes_keep_tensors_and_a_shared_one_ends_unchanged(monkeypatch):
    monkeypatch.setattr("tunefork.triton.sizes._MOST_LOADED", 2)
    alive, most, total = weakref.WeakValueDictionary(), [], values(256)
    reference = lambda total, x, n: torch.cat([total[:n] + x, total[n:]])  # noqa: E731
    kernel = autotune(blocks(8, 16, 32, 64), ["n"], reference=reference)(add_to)

    def accumulate(n):
        assert torch.equal(total, values(256))
        gc.collect()
        most.append(len(alive))
        x = alive[len(most)] = values(n)
        kernel[grid](total, x, n, 1)

    results = tuned(kernel, 16, 32, 48, 64, 80, function=accumulate, budget=15)
    assert all(m.ok for result in results.values() for m in result.outcomes())
    assert max(most) == 2 < 5 < len(most)
    gc.collect()
    assert not alive
    assert torch.equal(total, values(256))


def test_on_a_full_device_only_the_latest_size_keeps_its_tensors(monkeypatch):
    monkeypatch.setattr("tunefork.triton.sizes._free_bytes", lambda device: 4096)
    kernel, alive, counts = scripted()[0], weakref.WeakValueDictionary(), []

    def launch(n):
        gc.collect()
        counts.append(len(alive))
        x = alive[len(counts)] = values(n)
        kernel[grid](x, values(n), n)

    tuned(kernel, 16, 32, 48, function=launch, budget=3)
    assert max(counts) == 1


def test_a_bad_workload_is_refused_with_its_cause():
    kernel, _ = scripted()
    sizes = [{"n": 16}, {"n": 32}]
    for arguments, message in [
        ((double, doubled, sizes), "one that autotune decorates"),
        ((kernel, sizes, sizes), "a function that launches it"),
        ((autotune(blocks(16), [])(double), doubled, sizes), "one configuration"),
        ((kernel, lambda n: None, sizes), "n=32: the function did not launch double"),
        ((kernel, lambda m: None, sizes), "n=32: the function raised TypeError"),
        ((kernel, lambda n: doubled(kernel), sizes), "n=32 and n=16 are the same key"),
    ]:
        with pytest.raises(TuningError, match=message):
            tunefork.tune(workload(*arguments))
    for settings, message in ({"device": 0}, "its own device"), ({"runs": 3}, "do not apply"):
        with pytest.raises(TuningError, match=message):
            tuned(kernel, 16, 32, **settings)
    assert block_at(kernel, 32) == 8
    with pytest.raises(TuningError, match="dispatch must be"):
        install(dispatch="yes")


@pytest.mark.parametrize(
    ("own", "installed", "dispatched"),
    [(None, None, False), (True, None, True), (None, True, True), (False, True, False)],
)
def test_a_new_key_is_tuned_unless_dispatch_is_asked_for(own, installed, dispatched):
    kernel, script = scripted(dispatch=own, cache_results=False)
    with install(dispatch=installed):
        assert [block_at(kernel, n) for n in (64, 256)] == [16, 16 if dispatched else 64]
    assert len(script.measured) == (5 if dispatched else 10)
    assert block_at(kernel, 16) == (16 if own else 4)


def test_dispatch_can_be_turned_off_after_a_workload():
    tuned(scripted()[0], 16, 64)
    assert block_at(scripted(dispatch=False)[0], 256) == 64


def test_a_size_between_two_gets_what_is_good_at_both():
    times = {16: {4: 1, 8: 1.1}, 64: {16: 1, 8: 1.1}}
    kernel, _ = scripted(cost=lambda a: times[a["n"]].get(a["BLOCK"], 3))
    tuned(kernel, 16, 64)
    assert block_at(kernel, 30) == 8


def test_what_is_wrong_at_the_new_size_is_not_served():
    kernel, script = scripted(one_block, lambda a: a["BLOCK"], reference=twice, dispatch=True)
    assert [block_at(kernel, n) for n in (4, 20, 3)] == [4, 32, 32]
    assert len(script.measured) == 5
    with pytest.raises(TuningError, match="5 wrong_result"):
        doubled(kernel, 100)


@pytest.mark.filterwarnings("ignore:one_block")
def test_without_a_reference_a_disagreement_leads_to_tuning():
    kernel, _ = scripted(one_block, lambda a: a["BLOCK"], dispatch=True)
    assert [block_at(kernel, n) for n in (4, 3)] == [4, 4]
    assert len(kernel.results) == 1
    assert block_at(kernel, 16) == 16
    assert len(kernel.results) == 2


def test_what_is_pruned_is_not_served_and_if_that_is_all_the_key_is_tuned():
    def dividing(configs, arguments, **_):
        n = arguments["n"]
        return [c for c in configs if n % c.kwargs["BLOCK"] == 0 and 8 * c.kwargs["BLOCK"] >= n]

    kernel, _ = scripted(prune_configs_by={"early_config_prune": dividing})
    table = tuned(kernel, 16, 32).dispatch()
    assert table(n=48)["BLOCK"] == block_at(kernel, 48) == 8
    assert len(kernel.results) == 2
    assert table(n=20)["BLOCK"] == block_at(kernel, 20) == 4
    assert block_at(kernel, 448) == block_at(kernel, 512) == 64
    with pytest.raises(TuningError, match="only up to n=64"):
        table(n=1 << 40)


def test_another_dtype_or_flag_is_no_neighbouring_size():
    script = Script(lambda a: a["BLOCK"])
    kernel = autotune(blocks(32, 64), ["n", "NEGATE"], dispatch=True, **script.hooks())(one_block)
    cases = [(torch.float32, False), (torch.float16, False), (torch.float32, True)]
    for count, (dtype, negate) in enumerate(cases, 1):
        for n in 8, 16:
            kernel[grid](values(n, dtype), values(n, dtype), n, NEGATE=negate)
            assert len(kernel.results) == count
    table = tunefork.triton.results(kernel).dispatch()
    assert table(n=9, NEGATE=False, dtype="float16")["BLOCK"] == 32


def test_a_timed_search_starts_with_what_other_keys_have_built():
    space = Space({"BLOCK": [32, 64, 128], "num_stages": range(1, 400)})
    limits = {"budget": 5, "seconds": 1000}
    kernel = autotune(space=space, key=["n"], searcher="random", isolate=False, **limits)(double)
    doubled(kernel, 16)
    doubled(kernel, 32)
    first, second = kernel.results.values()
    assert second.measurements[0].config == first.best.config
    assert all(m.config in [r.config for r in first.ranking] for m in second.measurements)


PLAIN = """
    import sys, torch, triton, triton.language as tl
    sys.modules["tunefork"] = None
    from table import triton_config

    @triton.jit
    def double(x, y, n, BLOCK: tl.constexpr):
        places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + places, 2 * tl.load(x + places, places < n), places < n)

    for n in 16, 64, 70, 999:
        x = torch.rand(n, device=sys.argv[1])
        config, y = triton.Config(**triton_config(n=n)), torch.zeros_like(x)
        double[(triton.cdiv(n, config.kwargs["BLOCK"]),)](x, y, n, **config.all_kwargs())
        assert torch.equal(y, 2 * x)
        print(config.kwargs["BLOCK"], config.num_warps)
"""


def test_an_exported_table_serves_plain_triton(tmp_path):
    configs = [triton.Config({"BLOCK": size}, num_warps=size // 4) for size in (4, 8, 16)]
    kernel = autotune(configs, ["n"], **Script(quarter_is_best).hooks())(double)
    for results in tuned(kernel, 16, 64), tunefork.triton.results(kernel):
        results.dispatch().save(table := tmp_path / "table.py")
        nodes = ast.walk(ast.parse(table.read_text()))
        assert not any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes)
        chosen = runpy.run_path(str(table))["triton_config"]
        assert [triton.Config(**chosen(n=n)) for n in (16, 999)] == configs[::2]
    (script := tmp_path / "plain.py").write_text(textwrap.dedent(PLAIN))
    assert output_of(start_python(script, DEVICE)).splitlines() == ["4 1", *["16 4"] * 3]


@on_a_gpu
def test_sizes_share_builds_and_one_over_the_devices_limits_is_not_served(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    kernel = autotune(blocks(16, 32, 64, 128, 256), ["n"])(triton.jit(double.fn))
    assert all(len(result.ranking) == 5 for result in tuned(kernel, 16, 64, 256).values())
    assert len(list(tmp_path.rglob("double.cubin"))) == 5
    doubled(kernel, 32)
    assert len(kernel.results) == 3
    monkeypatch.setattr("tunefork.triton.building.max_shared_mem", lambda device: -1)
    doubled(kernel, 17)  # no multiple of 16, so it needs new builds, of which none seems to fit
    assert len(kernel.results) == 4


def test_a_speculative_trial_cuts_no_timing_short_and_names_itself_in_an_error():
    def cost(arguments):
        if arguments["BLOCK"] == 128:
            raise InputError("no time for this one")
        return {16: 1.0, 32: 10.0, 64: 50.0}[arguments["BLOCK"]]

    kernel = autotune(blocks(16, 32, 64, 128), ["n"], **Script(cost).hooks())(double)
    sized = workload(kernel, lambda n: doubled(kernel, n), [{"n": 64}])
    with closing(sized.make(n=64).open_backend(MeasureSettings())) as backend:
        counts = []
        for index in range(3):
            backend.submit(index, speculative=index == 0)
            counts.append(len(backend.collect(None)[1].samples))
        assert counts[1] > counts[2] == 2
        backend.submit(3, speculative=True)
        with pytest.raises(InputError, match="no time") as raised:
            backend.collect(None)
        assert raised.value._index == 3
