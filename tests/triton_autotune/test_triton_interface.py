"""`autotune` and `install` in the place of Triton's autotuner."""

import functools
import inspect
import json
import math
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from paths import ROOT
from triton_cases import (
    DEVICE,
    N,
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
    statuses,
    tl,
    torch,
    triton,
    values,
)

import tunefork
from tunefork import Space, TuningError
from tunefork.triton import _require_supported_triton

Autotuner = triton.runtime.Autotuner


@triton.jit
def negated(values):
    return -values


def test_it_takes_tritons_arguments_in_tritons_order():
    theirs = list(inspect.signature(triton.autotune).parameters)
    assert list(inspect.signature(autotune).parameters)[: len(theirs)] == theirs


def test_it_has_the_attributes_and_keys_of_tritons_autotuner():
    configs, script = blocks(16, 2, 32, 64), Script(lambda a: abs(a["BLOCK"] - 32) + 1)
    ours = autotune(configs, ["n"], **script.hooks())(double)
    theirs = triton.autotune([configs[0], configs[2]], ["n"], **script.hooks())(double)
    for kernel in ours, theirs:
        doubled(kernel)
        kernel[grid](y=values(8, torch.float16), x=values(8), n=8)
    assert isinstance(ours, Autotuner)
    assert ours.cache == theirs.cache
    assert ours.best_config is configs[2]
    assert (ours.configs, ours.fn, ours.base_fn) == (configs, double, double.fn)
    assert [ours.configs_timings[config][0] for config in configs] == [17, math.inf, 1, 33]
    assert ours.results.keys() == ours.cache.keys()


def test_a_list_of_one_is_never_timed_and_pruning_comes_first():
    script = Script(lambda a: a["BLOCK"])
    doubled(autotune(blocks(16), [], **script.hooks())(double))
    prune = {"early_config_prune": lambda configs, named, **_: configs[named["n"] // 32 :]}
    doubled(autotune(blocks(8, 16, 32), [], prune, **script.hooks())(double))
    assert script.measured == []
    prune = {"perf_model": lambda BLOCK, **_: -BLOCK, "top_k": 2}
    doubled(autotune(blocks(8, 16, 32), [], prune, **script.hooks())(double))
    assert sorted(script.measured) == [16, 32]


def test_hooks_come_in_pairs_and_then_once_to_reset():
    calls = []
    kernel = autotune(
        blocks(32, 64, pre_hook=lambda arguments: calls.append("config")),
        [],
        pre_hook=lambda arguments, reset_only=False: calls.append("reset" if reset_only else "pre"),
        post_hook=lambda arguments, exception: calls.append("post"),
    )(double)
    doubled(kernel)
    trials = [call for call in calls[:-2] if call != "config"]
    assert trials
    assert trials == ["pre", "post"] * (len(trials) // 2)
    assert calls[-2:] == ["reset", "config"]


def test_reset_to_zero_zeroes_before_the_first_launch_as_in_triton():
    total, x = values(), values()
    kernel = autotune(blocks(32, 64), [], reset_to_zero=["total"])(add_to)
    for launches in 1, 2:
        kernel[grid](total, x, N, 1)
        assert torch.equal(total, launches * x)


@pytest.mark.parametrize("isolate", [False, True])
def test_heuristics_and_values_that_are_not_numbers(isolate):
    @triton.jit
    def convert(x, y, n, unused, BLOCK: tl.constexpr, VIA: tl.constexpr, EVEN: tl.constexpr):
        tl.static_assert(EVEN)
        places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + places, negated(tl.load(x[0] + places).to(VIA)) * x[1])

    configs = [
        triton.Config({"BLOCK": 32, "VIA": tl.float16}),
        triton.Config({"BLOCK": 32, "VIA": tl.float32}, maxnreg=64),
        triton.Config({"BLOCK": 128, "VIA": tl.float32}),
        triton.Config({"BLOCK": 32, "VIA": tl.float16}),
    ]
    inner = triton.heuristics({"EVEN": lambda a: a["n"] % a["BLOCK"] == 0})(convert)
    kernel = autotune(configs, ["n"], isolate=isolate)(inner)
    kernel[grid]((values(), 3), y := values(), N, None)
    assert torch.equal(y, -3 * values())
    assert statuses(kernel) == ["ok", "ok", "compile_error"]


@pytest.mark.parametrize("isolate", [False, True])
def test_a_hook_sets_the_block_of_a_tensor_descriptor(isolate):
    from triton.tools.tensor_descriptor import TensorDescriptor

    def set_block(arguments):
        arguments["x"].block_shape = [arguments["BLOCK"]]

    @autotune(blocks(16, 32, pre_hook=set_block), [], isolate=isolate)
    @triton.jit
    def increment(x, n, BLOCK: tl.constexpr):
        x.store([tl.program_id(0) * BLOCK], x.load([tl.program_id(0) * BLOCK]) + 1)

    increment[grid](TensorDescriptor.from_tensor(x := values(), [4]), N)
    assert torch.equal(x, values() + 1)
    assert statuses(increment) == ["ok", "ok"]


def test_it_prints_as_triton_does(monkeypatch, capsys):
    monkeypatch.setenv("TRITON_PRINT_AUTOTUNING", "1")
    doubled(kernel := autotune(blocks(32, 64), [])(double))
    printed = capsys.readouterr().out
    assert "Triton autotuning for function double" in printed
    assert f"best config selected: {kernel.best_config};" in printed
    doubled(stored := autotune(blocks(32, 64), [])(double))
    assert capsys.readouterr().out == ""
    assert statuses(stored) == ["ok", "ok"]


def test_threads_that_meet_a_new_key_tune_it_once():
    script = Script(lambda a: a["BLOCK"])
    kernel = autotune(blocks(32, 64), [], cache_results=False, **script.hooks())(double)
    # The interpreter cannot launch from two threads, so only the tuning is shared.
    from tunefork.triton.tuning import tune_key

    def tune(_):
        return tune_key(kernel, ("key",), (values(), values(), N), {"grid": grid})

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(tune, range(4))) == {kernel.configs[0]}
    assert sorted(script.measured) == [32, 64]


def test_install_reaches_subclasses_and_is_undone():
    class Library(Autotuner):
        def run(self, *args, **kwargs):
            return super().run(*args, **kwargs)

    def made():
        hooks = Script(lambda a: a["BLOCK"]).hooks()
        plain = triton.autotune(blocks(32, 64), [], **hooks)(double)
        return plain, Library(double, double.arg_names, blocks(16, 64), [], None, None, **hooks)

    def tuned_by_tunefork(kernels):
        for kernel in kernels:
            doubled(kernel)
        return [hasattr(kernel, "results") for kernel in kernels]

    original, earlier = Autotuner.run, made()
    with tunefork.triton.install():
        with tunefork.triton.install():
            pass
        assert tuned_by_tunefork([*earlier, *made()]) == [True] * 4
    assert Autotuner.run is original
    assert tuned_by_tunefork(made()) == [False] * 2


def test_a_subclass_keeps_its_own_results_attribute():
    kernel = triton.autotune(blocks(16, 32), [])(double)
    kernel.results = ["the library's"]
    with tunefork.triton.install():
        doubled(kernel)
    assert kernel.results == ["the library's"]


def test_uninstall_keeps_a_wrapper_that_a_library_added(monkeypatch):
    monkeypatch.setattr(Autotuner, "run", Autotuner.run)
    tunefork.triton.install()
    inner = Autotuner.run
    Autotuner.run = wrapper = functools.wraps(inner)(lambda *a, **k: inner(*a, **k))
    tunefork.triton.uninstall()
    doubled(kernel := triton.autotune(blocks(32, 64), [], **Script(len).hooks())(double))
    assert Autotuner.run is wrapper
    assert not hasattr(kernel, "results")


def test_if_nothing_works_the_error_says_why_and_a_library_gets_tritons_own():
    configs = [*blocks(2, num_warps=2), *blocks(2)]
    with pytest.raises(TuningError, match=r"(?s)2 compile_error.*too small"):
        doubled(autotune(configs, [])(double))
    with tunefork.triton.install(), pytest.raises(triton.TritonError):
        doubled(triton.autotune(configs, [])(double))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"key": []}, "either configs or space"),
        ({"configs": blocks(16), "space": Space({"BLOCK": [16]}), "key": []}, "either"),
        ({"configs": blocks(16)}, "key must list"),
        ({"configs": Space({"BLOCK": [16, 32]}), "key": []}, "Space as space="),
        ({"configs": [{"BLOCK": 16}], "key": []}, "must be a triton.Config, not {'BLOCK'"),
        ({"space": {"BLOCK": [16]}, "key": []}, "must be a tunefork.Space"),
        ({"space": Space({"BLOK": [16]}), "key": []}, "did you mean 'BLOCK'"),
        ({"space": Space({"BLOCK": [16]}), "key": [], "searcher": "bays"}, "bayes"),
        ({"configs": blocks(16), "key": [], "timeout": 1}, "needs isolate=True"),
        ({"configs": blocks(16), "key": [], "budget": 0}, "budget"),
        ({"configs": blocks(16), "key": [], "reference": 3}, "must be a function"),
    ],
)
def test_bad_settings_are_refused_at_once(arguments, message):
    with pytest.raises(TuningError, match=message):
        autotune(**arguments)(double)


def test_a_function_without_jit_is_refused():
    with pytest.raises(TuningError, match=r"put @triton\.jit below"):
        autotune(blocks(16), [])(lambda x: x)


@pytest.mark.parametrize("configs", [None, []])
def test_no_configurations_mean_tritons_default(configs):
    kernel = autotune(configs=configs, key=["n"])(double)
    kernel[grid](x := values(), y := torch.zeros_like(x), N, BLOCK=16)
    assert torch.equal(y, 2 * x)
    assert kernel.configs == triton.autotune(configs, ["n"])(double).configs


def test_a_value_from_both_the_call_and_the_list_is_refused():
    with pytest.raises(ValueError, match="Conflicting meta-parameters: BLOCK"):
        autotune(blocks(16, 32), [])(double)[grid](values(), values(), N, BLOCK=16)


@pytest.mark.parametrize("version", ["3.5.1", "3.10.0+git1234", "2.3.0"])
def test_other_versions_of_triton_are_refused(version, monkeypatch):
    monkeypatch.setattr(triton, "__version__", version)
    with pytest.raises(ImportError, match=r"supports Triton 3\.6 to 3\.9, but this is"):
        _require_supported_triton()


def test_the_reference_lists_the_public_names():
    page = (ROOT / "docs/reference/api.md").read_text("utf-8")
    assert all(f"::: tunefork.triton.{name}\n" in page for name in tunefork.triton.__all__)


def test_tunefork_itself_imports_neither_triton_nor_pytorch():
    code = "import sys; from tunefork import *; print({'torch', 'triton'} & set(sys.modules))"
    assert output_of(start_python("-c", code)) == "set()\n"


@pytest.mark.parametrize("where", ["workers", pytest.param("threads", marks=pytest.mark.sweep)])
def test_the_real_compiler_builds_for_a_gpu(where, tmp_path):
    script = Path(__file__).with_name("compile_for_hopper.py")
    variables = {"TRITON_INTERPRET": 0, "TRITON_CACHE_DIR": tmp_path, "TUNEFORK_COMPILERS": 1}
    process = start_python(script, where, **variables)
    report = json.loads(output_of(process))
    assert report["statuses"] == ["ok"] * 2 + ["compile_error"] * 2 + ["launch_error"] * 2
    assert "not this side" in report["messages"][0]
    assert "bytes of shared memory" in report["messages"][-1]
    # Each pair shares a build, whose time is counted once.
    assert [ms > 0 for ms in report["failed_compile_ms"] + report["compile_ms"]] == [
        True,
        False,
    ] * 4
    if where == "workers":  # there is one, and waiting for it is not compiling
        assert sum(report["compile_ms"]) < report["elapsed_ms"]
    assert report["distinct"] == 3
    assert report["compiled_here"] == (0 if where == "workers" else 2)


@pytest.mark.parametrize("name", ["matmul", "attention", "layer_norm"])
def test_the_examples_run(name, capsys, monkeypatch):
    if DEVICE == "cuda":
        monkeypatch.delenv("TUNEFORK_COMPILERS")
    runpy.run_path(str(ROOT / "examples" / "triton" / f"{name}.py"), run_name="__main__")
    assert f"<Result of {name}_kernel(" in capsys.readouterr().out


@on_a_gpu
def test_only_a_tuned_key_can_be_captured():
    kernel, x, y = autotune(blocks(32, 64), ["n"])(double), values(), values()
    with pytest.raises(TuningError, match="before the capture"):  # noqa: SIM117
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            kernel[grid](x, y, N)
    doubled(kernel)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel[grid](x, y, N)
    graph.replay()
    assert torch.equal(y, 2 * x)


@on_a_gpu
@pytest.mark.parametrize("hook", [None, lambda arguments: None], ids=["traced", "graph break"])
def test_torch_compile_never_chooses_a_wrong_configuration(hook):
    configs = [triton.Config({"BLOCK": 32, "ERROR": e}, pre_hook=hook) for e in (1, 2, 3, 0)]
    kernel = autotune(configs, ["n"], reference=lambda x: 2 * x)(double)

    def twice(x):
        kernel[(len(x) // 32,)](x, y := torch.empty_like(x), len(x))
        return y

    twice(values())
    compiled = torch.compile(twice, fullgraph=hook is None, dynamic=False)
    for n in N, 2 * N:
        assert torch.equal(compiled(values(n)), 2 * values(n))


def test_a_limit_that_depends_on_an_argument_is_refused_with_what_to_use():
    with pytest.raises(TuningError, match=r"'n'.*triton\.heuristics.*prune_configs_by"):
        Space({"BLOCK": [16]}, ["BLOCK >= n"])
    with pytest.raises(TuningError, match=r"did you mean 'BLOCK'\?\); known: BLOCK$"):
        Space({"BLOCK": [16]}, ["BLOK >= 16"])
    with pytest.raises(TuningError, match=r"triton\.heuristics, or prune a list"):
        autotune(space=Space({"BLOCK": [16]}), key=[], prune_configs_by={"top_k": 1})


@pytest.mark.parametrize("way", ["heuristic", "pruned list"])
def test_a_search_can_keep_the_block_as_large_as_an_argument(way):
    def large_enough(configs, args, **_):
        return [config for config in configs if config.kwargs["BLOCK"] >= args["n"]]

    whole = triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["n"])})(double)
    for expected in 4, 0:  # and then the winners are stored
        script = Script(lambda a: a.get("BLOCK", 1))
        settings = {"key": ["n"], "budget": 2, "isolate": False, **script.hooks()}
        if way == "heuristic":
            kernel = autotune(space=Space({"num_warps": [1, 2, 4]}), **settings)(whole)
        else:
            prune = {"early_config_prune": large_enough}
            kernel = autotune(blocks(16, 32, 64, 128, 256), prune_configs_by=prune, **settings)(
                double
            )
        for n in 20, 50:
            kernel[(1,)](x := values(n), y := torch.zeros_like(x), n)
            assert torch.equal(y, 2 * x)
        assert len(script.measured) == expected
