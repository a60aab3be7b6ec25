"""Searching, remembering winners, and handing over results."""

import errno
import os
import textwrap
from functools import partial

import pytest
from triton_cases import (
    Script,
    autotune,
    blocks,
    double,
    doubled,
    only_result,
    output_of,
    own_database,  # noqa: F401
    start_python,
    tl,
    triton,
)
from typer.testing import CliRunner

import tunefork
from tunefork import Space
from tunefork.cli.app import app
from tunefork.database import storage
from tunefork.triton.source import source_digest


def command(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)))
    assert done.exit_code == 0, done.output
    return done.stdout


def measured_by(configs, cost=lambda a: a["BLOCK"] ** 2, function=double, **settings):
    script = Script(cost)
    doubled(kernel := autotune(configs, ["n"], **script.hooks(), **settings)(function))
    return sorted(script.measured), kernel


def test_a_stored_winner_is_used_with_its_result():
    first, second = (measured_by(blocks(64, 16, 32)) for _ in range(2))
    assert (first[0], second[0]) == ([16, 32, 64], [])
    assert second[1].best_config == first[1].best_config == blocks(16)[0]
    assert second[1].configs_timings == first[1].configs_timings
    assert len(only_result(second[1]).measurements) == 3


def test_editing_the_list_measures_what_is_new_and_retimes_only_close_rivals():
    measured_by(blocks(16, 32))
    assert measured_by(blocks(16, 64, 32))[0] == [64]
    measured, kernel = measured_by(blocks(64, 32))
    assert measured == []
    assert kernel.best_config.kwargs == {"BLOCK": 32}
    assert measured_by(blocks(64, 32))[1].configs_timings == kernel.configs_timings


def test_each_of_two_decorators_of_a_kernel_gets_its_own_result_back():
    settings = [(blocks(16, 32), {}), (blocks(64, 32, 128), {"reference": lambda x: 2 * x})]
    first, second = (
        [only_result(measured_by(configs, **more)[1]) for configs, more in settings] for _ in "12"
    )
    assert [len(result.measurements) for result in second] == [2, 3]
    assert [result.ranking for result in second] == [result.ranking for result in first]


@pytest.mark.sweep
def test_a_search_after_a_list_names_isolation_as_the_cause_of_measuring_again():
    def twice(x):
        return 2 * x

    doubled(autotune(blocks(16, 32), ["n"], reference=twice)(double))
    doubled(kernel := autotune(space=Space({"BLOCK": [16]}), key=["n"], reference=twice)(double))
    assert only_result(kernel).notes[0].endswith("have changed: isolation.")


def test_tuning_again_on_request_or_for_another_triton(monkeypatch):
    measured_by(blocks(16, 32))
    assert measured_by(blocks(16, 32), cache_results=False)[0] == [16, 32]
    command("params", "remove", "double")
    assert measured_by(blocks(16, 32))[0] == [16, 32]
    with monkeypatch.context() as patch:
        patch.setenv("TUNEFORK_TRITON_FRESH", "1")
        assert measured_by(blocks(16, 32), lambda a: 1e6 / a["BLOCK"])[0] == [16, 32]
    assert measured_by(blocks(16, 32))[1].best_config.kwargs == {"BLOCK": 32}
    assert measured_by(blocks(16, 32), reference=lambda x: 2 * x)[0] == [16, 32]
    monkeypatch.setattr(triton, "__version__", "3.8.99")
    monkeypatch.setattr("tunefork.triton.call._gpu", tunefork.triton.call._gpu.__wrapped__)
    assert measured_by(blocks(16, 32))[0] == [16, 32]


def test_a_constant_that_a_heuristic_captures_is_part_of_the_source():
    def measured(error):
        kernel = triton.heuristics({"ERROR": lambda arguments: 0 * error})(double)
        return measured_by(blocks(16, 32), function=kernel)[0]

    assert list(map(measured, (1, 1, 2))) == [[16, 32], [], [16, 32]]


def test_the_source_digest_follows_helpers_and_constants_but_not_lines():
    def kernel(factor, negate):
        @triton.jit
        def helper(values):
            return values * factor

        @triton.jit
        def other(values):
            return -values * factor

        used = other if negate else helper

        @triton.jit
        def outer(x):
            tl.store(x, used(tl.load(x)))

        return source_digest(outer)

    two, three = tl.constexpr(2), tl.constexpr(3)
    assert len({kernel(two, False), kernel(three, False), kernel(two, True)}) == 3

    assert kernel(tl.constexpr([2]), False) != kernel(tl.constexpr([3]), False)

    @triton.jit
    def same(x):
        tl.store(x, 1)

    first = same

    @triton.jit
    def same(x):
        tl.store(x, 1)  # on another line, with a comment

    assert source_digest(first) == source_digest(same)


@pytest.mark.parametrize("noise", [{16: 1, 32: 1.005, 64: 0.999}, {16: 1, 32: 0.995, 64: 1}])
def test_the_first_of_a_near_tie_wins(noise, tmp_path):
    _, kernel = measured_by(blocks(8, 16, 32, 64), lambda a: noise.get(a["BLOCK"], 1.1))
    assert kernel.best_config.kwargs == {"BLOCK": 16}
    only_result(kernel).save(tmp_path / "saved.json")
    assert tunefork.load(tmp_path / "saved.json").best.config["BLOCK"] == 16


@pytest.mark.parametrize("searcher", [None, "pso"])
def test_a_search_keeps_its_budget_and_a_new_key_starts_from_the_last_winner(searcher):
    space = Space({"BLOCK": [32, 64, 128], "num_warps": [1, 2, 4], "num_stages": range(1, 400)})

    def searched(*sizes):
        kernel = autotune(space=space, key=["n"], searcher=searcher, budget=5)(double)
        for n in sizes:
            doubled(kernel, n)
        assert set(kernel.configs) == set(kernel.cache.values())
        return kernel.results.values()

    (first, second), (third,) = searched(16, 32), searched(64)
    assert [len(result.measurements) for result in (first, second, third)] == [5] * 3
    assert second.measurements[0].config == first.best.config
    assert third.measurements[0].config == second.best.config


def test_a_space_too_large_to_list_is_searched_and_its_winner_stored():
    space = Space({"BLOCK": [32, 64], "num_stages": range(1, 10_000), "maxnreg": range(1, 10_000)})
    assert not space.listed
    first, second = (autotune(space=space, key=[], budget=3)(double) for _ in range(2))
    for kernel in first, second:
        doubled(kernel)
    assert len(only_result(first).measurements) == 3
    assert list(second.cache.values()) == list(first.cache.values())


def test_a_search_stops_when_its_time_is_up():
    space = Space({"BLOCK": [32, 64], "num_stages": range(1, 5000)})
    doubled(kernel := autotune(space=space, key=[], seconds=0.3, searcher="random")(double))
    assert only_result(kernel).stop_reason == "seconds"


def test_the_commands_show_results_and_winners(tmp_path):
    result = only_result(measured_by(blocks(16, 32, 64))[1])
    assert tunefork.triton.results()[result.name] is result
    result.save(saved := tmp_path / "saved.json")
    printed = command("show", saved) + command("params", "list")
    assert result.name.startswith("double(n=64, float32)")
    assert result.name in printed
    assert "BLOCK=16" in printed.partition(f"driver {triton.__version__}")[2]
    assert tunefork.tune(result).best.config == result.best.config
    with pytest.raises(tunefork.TuningError, match="is a Triton kernel"):
        tunefork.retrieve_parameters("double")


def test_winners_of_one_key_are_listed_with_their_dates():
    measured_by(blocks(16, 32))
    assert "stored" not in command("params", "list")
    measured_by(blocks(16, 32, 64))
    printed, entries = command("params", "list"), storage.entries()
    assert len(entries) == 2
    assert all(f"{entry.stored_at.astimezone():%H:%M:%S}" in printed for entry in entries)


def test_a_damaged_database_or_journal_costs_only_the_time_to_tune():
    measured_by(blocks(16, 32))
    for path in storage.location().parent.rglob("*"):
        if path.is_file():
            path.write_text("something else entirely")
    assert measured_by(blocks(16, 32))[0] == [16, 32]
    assert storage.location().read_text() == "something else entirely"


@pytest.mark.parametrize("writes", [0, 2])
def test_a_full_disk_costs_only_the_journal(writes, monkeypatch):
    write, allowed = os.write, iter(range(writes))

    def write_until_full(descriptor, data):
        if data.startswith(b"{") and next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data)

    monkeypatch.setattr(os, "write", write_until_full)
    assert measured_by(blocks(32, 16, 64))[1].best_config == blocks(16)[0]
    assert next(allowed, None) is None


def test_none_tuples_and_hooks_that_look_alike_stay_distinct():
    @triton.jit
    def tiled(x, y, n, BLOCK: tl.constexpr, TILE: tl.constexpr):
        tl.store(y + tl.arange(0, BLOCK), 2 * tl.load(x + tl.arange(0, BLOCK)))

    tiles = None, "None", (8, 4), (tl.float16, (1,))
    hooks = [partial(lambda number, arguments: None, number) for number in (1, 2)]
    configs = [triton.Config({"BLOCK": 64, "TILE": t}, pre_hook=h) for t in tiles for h in hooks]
    for expected in 8, 0:
        measured, kernel = measured_by(configs, function=tiled)
        assert len(measured) == expected
        assert set(kernel.configs_timings) == set(configs)
    assert {*only_result(kernel).space.parameters["TILE"]} == {*tiles[:3], ("fp16", (1,))}


RANK = """
    import os, sys, torch, triton, triton.language as tl
    from tunefork.triton import autotune
    device = "cpu" if triton.knobs.runtime.interpret else "cuda"

    def note(arguments, exception):
        with open(os.environ["TRIALS"], "a") as file:
            print(os.getpid(), file=file)

    @autotune([triton.Config({"B": b}) for b in (16, 32, 64)], [], post_hook=note, isolate=True)
    @triton.jit
    def increment(x, B: tl.constexpr):
        places = tl.program_id(0) * B + tl.arange(0, B)
        tl.store(x + places, tl.load(x + places) + 1)

    def main():
        increment[lambda meta: (64 // meta["B"],)](x := torch.zeros(64, device=device))
        assert (x == 1).all()
        os.write(1, f"{increment.best_config}\\n".encode())

    os.write(1, b"the script ran\\n")
    if device == "cuda":  # which cannot be forked
        sys.exit(main())
    from multiprocessing import get_context
    ranks = [get_context("fork").Process(target=main) for _ in range(8)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
        assert rank.exitcode == 0
"""


def test_ranks_that_start_together_tune_a_scripts_kernel_once(tmp_path):
    (script := tmp_path / "train.py").write_text(textwrap.dedent(RANK))
    process = start_python(script, TRIALS=tmp_path / "trials", TUNEFORK_DATABASE=storage.location())
    first, *winners = output_of(process).splitlines()
    assert first == "the script ran"
    assert len(set(winners)) == 1
    assert len(set((tmp_path / "trials").read_text().split())) == 1
    assert len(storage.entries()) == 1
