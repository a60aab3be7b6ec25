"""The caller's tensors, the checks of outputs, and candidates that hang or crash."""

import warnings

import numpy as np
import pytest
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
    only_result,
    own_database,  # noqa: F401
    statuses,
    tl,
    torch,
    triton,
    values,
)

from tunefork import Space, TuningError, tune
from tunefork.triton import snapshot, workload
from tunefork.triton.tolerance import TensorTolerance

both_modes = pytest.mark.parametrize("isolate", [False, True], ids=["in process", "isolated"])


def with_errors(*errors):
    return [triton.Config({"BLOCK": 32, "ERROR": e}, num_stages=n) for n, e in enumerate(errors, 1)]


@both_modes
def test_an_in_place_kernel_on_interleaved_views_is_applied_once(isolate):
    memory = values(3 * N).requires_grad_()
    expected = memory.detach().clone()
    expected[1::3] += expected[2::3]
    kernel = autotune(
        blocks(16, 32, 64), [], reference=lambda total, x: total + x, isolate=isolate
    )(add_to)
    kernel[grid](memory[1::3], memory[2::3], N, 3)
    assert torch.equal(memory, expected)
    assert statuses(kernel) == ["ok"] * 3
    assert memory._version == 0


@both_modes
def test_one_tensor_as_two_arguments_stays_aliased(isolate):
    kernel = autotune(blocks(32, 64), [], reference=lambda x: {"x": 2 * x}, isolate=isolate)(double)
    kernel[grid](x := values(), x, N)
    assert torch.equal(x, 2 * values())


def test_tensors_are_put_back_after_an_interruption():
    def interrupt(arguments, exception):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        autotune(blocks(32, 64), [], post_hook=interrupt)(add_to)[grid](t := values(), t, N, 1)
    assert torch.equal(t, values())


@pytest.mark.parametrize("by_checksum", [False, True])
def test_a_snapshot_restores_any_write_and_touches_nothing_else(by_checksum, monkeypatch):
    monkeypatch.setattr(snapshot, "_CHUNK_BYTES", 2 * snapshot.BLOCK_BYTES)
    rng = np.random.default_rng(0)
    for length in 0, 1, 511, 512, 513, 3000:
        written, read = (torch.from_numpy(rng.random(length)).to(DEVICE) for _ in range(2))
        before, saved = written.clone(), snapshot.Snapshot([written, written[1:], read])
        if by_checksum:  # as for a copy that does not fit the device
            region = saved.region(written)
            region._checksums = list(map(snapshot._checksums, snapshot._parts(region.memory)))
        start = rng.integers(length or 1)
        for change in torch.neg, lambda part: part.flip(0):
            written[start : start + 2] = change(written[start : start + 2])
            saved.reset()
            assert torch.equal(written, before)
        first, last = saved.region(written).written
        assert last - first <= 2 * snapshot.BLOCK_BYTES
        assert not length or saved.region(read).written == (0, 0)


@pytest.mark.parametrize(
    "reference",
    [
        lambda x: 2 * x,
        lambda x, y, n: {"y": (2 * x).cpu().double()},
        lambda source, y: 2 * source,
        lambda *args: 2 * args[0],
        lambda **named: 2 * named["x"],
        lambda arguments: 2 * arguments["x"],
        lambda x, y: y.copy_(2 * x) is None or None,
    ],
)
def test_a_reference_rejects_even_a_wrong_majority(reference):
    doubled(kernel := autotune(with_errors(1, 1, 0), [], reference=reference)(double))
    assert statuses(kernel) == ["wrong_result", "wrong_result", "ok"]
    assert "y: 64 of 64 values differ" in only_result(kernel).measurements[0].message


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda x: 1 / 0, "the reference raised ZeroDivisionError"),
        (lambda x: x[:3], "does not fit"),
        (torch.relu, "wrap it in a lambda"),
        (lambda x: {"z": x}, "unknown tensor 'z'"),
        (lambda m, x: x, "unknown argument 'm'"),
        (lambda x: (x, x), "not tuple"),
        (lambda x: None, "changed no tensor"),
        (lambda x: 3 * x, r"(?s)no configuration is ok.*reference may be at fault.*tight\.$"),
        (lambda out, source: 3 * source, "(?s)is ok.*by position: x as out, y as source"),
        (lambda source: 1 / 0, "(?s)raised ZeroDivisionError.*by position: x as source"),
        (lambda source: source[:3], "(?s)does not fit.*by position: x as source"),
    ],
)
def test_an_unusable_reference_is_named_and_leaves_the_tensors_alone(reference, message):
    with pytest.raises(TuningError, match=message):
        autotune(blocks(32, 64), [], reference=reference)(double)[grid](values(), y := values(), N)
    assert torch.equal(y, values())


def test_an_output_that_holds_the_answer_already_hides_nothing():
    script = Script(lambda a: a["BLOCK"])
    kernel = autotune(blocks(16, 64), [], reference=lambda x: 2 * x, **script.hooks())(double)
    kernel[(1,)](values(), 2 * values(), N)
    assert statuses(kernel) == ["wrong_result", "ok"]


def test_the_tolerance_follows_the_dtype_unless_it_is_given():
    def accepted(dtype, **tolerance):
        kernel = autotune(with_errors(0, 0.125), [], reference=lambda x: 2 * x, **tolerance)(double)
        kernel[grid](values(dtype=dtype), values(dtype=dtype), N)
        return statuses(kernel)[1] == "ok"

    assert not accepted(torch.float32)
    assert accepted(torch.float32, atol=0.2)
    assert accepted(torch.float16)
    assert not accepted(torch.float16, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e5m2, torch.int8, torch.int64])
def test_candidates_are_compared_in_any_dtype(dtype):
    @autotune([triton.Config({"SHIFT": s}, num_stages=n) for n, s in enumerate([8, 0, 0], 1)], [])
    @triton.jit
    def copy(x, y, SHIFT: tl.constexpr):
        tl.store(y + tl.arange(0, 16), tl.load(x + (tl.arange(0, 16) ^ SHIFT)))

    x = values(16, dtype)
    with pytest.warns(UserWarning, match="1 of 3 configurations cannot win"):
        copy[(1,)](x, y := torch.zeros(16, device=DEVICE).to(dtype))
    assert torch.equal(x.float(), y.float())


def test_a_fast_outlier_cannot_win_even_when_it_is_added_later():
    script = Script(lambda a: 0.01 if a["ERROR"] else 1)
    doubled(autotune(with_errors(0, 0), [], **script.hooks())(double))
    kernel = autotune(with_errors(0, 0, 1), [], **script.hooks())(double)
    with pytest.warns(UserWarning, match="y is not what 2 other candidates agree on") as caught:
        doubled(kernel)
    assert statuses(kernel) == ["ok", "ok", "wrong_result"]
    assert caught.pop(UserWarning).filename.endswith("triton_cases.py")


def test_outputs_that_depend_on_the_configuration_give_one_warning():
    @autotune([*blocks(16, 32), *blocks(16, 32, num_warps=2)], ["n"])
    @triton.jit
    def partial_sums(x, sums, n, BLOCK: tl.constexpr):
        block = tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
        tl.store(sums + tl.program_id(0), tl.sum(block))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in 32, 64:
            partial_sums[grid](x := values(n), sums := torch.zeros_like(x), n)
            assert sums.sum() == x.sum()
    (warning,) = [str(each.message) for each in caught if "partial_sums" in str(each.message)]
    assert "the values of sums depend on the configuration" in warning
    assert not any(result.failures for result in partial_sums.results.values())


@pytest.mark.filterwarnings("ignore:faulty")
def test_faults_in_a_worker_cost_only_their_candidates():
    from benchmarks.triton_faults import FAULTS, faulty

    # The crash comes after the vote, which the next runner must therefore repeat.
    faults = [0, 4, 0, 5, 1, *[0] * 14, 2, 5, 0, 3]
    space = Space.from_configurations({"ID": i, "FAULT": f} for i, f in enumerate(faults))
    kernel = autotune(space=space, key=[], searcher="full", timeout=3)(faulty)
    kernel[(1,)](x := values(256), y := torch.zeros_like(x), 256)
    assert statuses(kernel) == [FAULTS[fault][1] for fault in faults]
    assert torch.equal(y, 2 * x)


def test_what_cannot_be_sent_to_a_worker_is_named():
    unsendable = (n for n in ())
    kernel = autotune(blocks(32, 64), [], post_hook=lambda *_, **__: unsendable, isolate=True)
    with pytest.raises(TuningError, match=r"cannot be pickled.*generator"):
        doubled(kernel(double))


def test_rows_of_any_magnitude_may_round_differently_but_not_be_wrong():
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1024, 128).bfloat16().float()
    scores = (q @ k.T / 128**0.5).masked_fill(torch.ones(1024, 1024).triu(1) > 0, -torch.inf)
    shares = scores.exp()
    exact = (shares @ v / shares.sum(1, keepdim=True)).flatten()
    rounded = (shares.bfloat16().float() @ v / shares.sum(1, keepdim=True)).bfloat16().flatten()
    assert TensorTolerance(0.02).mismatch(rounded, exact) is None
    assert TensorTolerance(0.02, atol=0.02 * exact.abs().median().item()).mismatch(rounded, exact)
    for place, error in (5, 0.5), (-5, 0.02), (999, torch.nan), (0, torch.inf):
        wrong = rounded.clone()
        wrong[place] += error
        assert TensorTolerance().mismatch(wrong, exact).startswith("1 of 131,072 values")


def test_fast_outliers_cannot_win_after_the_list_is_edited():
    right = blocks(16, 32, 64, 128)
    wrong = [triton.Config({"BLOCK": size, "ERROR": 1}) for size in (32, 64)]
    for configs in right + wrong, right[1:] + wrong, wrong + right:
        script = Script(lambda a: 1 if "ERROR" in a else a["BLOCK"])
        with pytest.warns(UserWarning, match="2 of . configurations cannot win"):
            doubled(autotune(configs, "n", **script.hooks())(double))


def test_fast_outliers_cannot_win_when_a_search_is_continued():
    space = Space(
        {"BLOCK": [64], "ERROR": [0, 1], "num_stages": range(1, 30)}, ["num_stages > 22 * ERROR"]
    )
    for budget in 17, 18, 36:
        hooks = Script(lambda a: (2 - a["ERROR"]) * 100 + a["num_stages"]).hooks()
        search = {"searcher": "random", "budget": budget, "isolate": False}
        with pytest.warns(UserWarning, match="of 16 configurations cannot win"):
            doubled(autotune(space=space, key=[], **search, **hooks)(double))


@pytest.mark.parametrize("start", [0, 8])
def test_a_candidate_that_writes_past_its_view_cannot_win(start):
    @triton.jit
    def unmasked(x, y, n, BLOCK: tl.constexpr):
        places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + places, tl.load(x + places, places < n, other=0))

    script, memory = Script(lambda a: 100 / a["BLOCK"]), values(128)
    kernel = autotune(blocks(8, 16, 64), [], **script.hooks())(unmasked)
    with pytest.warns(UserWarning, match="the memory after y"):
        kernel[grid](memory[112:], memory[start : start + 16], 16)
    assert torch.equal(memory[start + 16 :], values(128)[start + 16 :])


def test_the_only_configuration_left_after_pruning_is_checked():
    configs = [triton.Config({"BLOCK": 64, "ERROR": error}) for error in (1, 0)]
    first = {"early_config_prune": lambda configs, arguments, **_: configs[:1]}
    with pytest.raises(TuningError, match="wrong_result"):
        doubled(autotune(configs, [], first, reference=lambda x: 2 * x)(double))


def test_the_reference_may_be_the_same_kernel_with_trusted_configurations():
    trusted = autotune(blocks(32, 64), ["n"])(double)
    configs = [triton.Config({"BLOCK": 64, "ERROR": error}) for error in (1, 0)]

    def reference(x, y, n):
        trusted[grid](x, y, n)

    doubled(kernel := autotune(configs, ["n"], reference=reference)(double))
    assert statuses(kernel) == ["wrong_result", "ok"]


@pytest.mark.filterwarnings("ignore:double")
def test_measurements_and_failures_agree_on_an_outlier_also_when_it_is_stored():
    for _ in "tuned", "stored":
        script = Script(lambda a: 1 if a["ERROR"] else 1.01)
        doubled(kernel := autotune(with_errors(1, 0, 0), [], **script.hooks())(double))
        result = only_result(kernel)
        assert statuses(kernel) == ["wrong_result", "ok", "ok"]
        assert result.failures == {"wrong_result": [result.measurements[0]]}
        assert [m.config["ERROR"] for m in result.ranking] == [0, 0]
        assert kernel.configs_timings[kernel.configs[0]][0] == np.inf
    assert script.measured == []


def test_a_list_of_one_is_checked_against_a_reference_once_for_each_key():
    calls = []

    def twice(x):
        calls.append(len(x))
        return 2 * x

    with pytest.raises(TuningError, match="1 wrong_result"):
        doubled(autotune(with_errors(1), ["n"], reference=twice)(double))
    kernel = autotune(with_errors(0), ["n"], reference=twice)(double)
    for n in 16, 32, 16:
        doubled(kernel, n)
    assert calls == [N, 16, 32]


@pytest.mark.parametrize("by_workload", [False, True])
def test_a_stored_winner_whose_outputs_were_not_checked_warns_again(by_workload):
    def warnings_and_trials(tune_workload):
        script = Script(lambda a: 1 + a["ERROR"])
        kernel = autotune(with_errors(0, 1), ["n"], **script.hooks())(double)
        sizes = workload(kernel, lambda n: doubled(kernel, n), [{"n": N}])
        with pytest.warns(UserWarning, match="values of y depend on the configuration") as caught:
            tune(sizes, progress=False) if tune_workload else doubled(kernel)
        return [str(w.message) for w in caught if w.category is UserWarning], len(script.measured)

    (first, trials), second = warnings_and_trials(by_workload), warnings_and_trials(False)
    assert (len(first), trials) == (1, 2)
    assert second == (first, 0)
