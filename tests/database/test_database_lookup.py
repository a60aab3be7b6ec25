"""What is stored, and which of it a look-up gives."""

import json
import pickle
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from stored_winners import CARD, SCALE, SMALL, database, result_of, scaling, won  # noqa: F401

import tunefork
from tunefork import Launch, Problem, TuningError, kernels, override_parameters, retrieve_parameters
from tunefork.database import json_file, storage, store_winner
from tunefork.database.maintenance import is_outdated, validate_entry
from tunefork.kernels.catalogue import FAMILIES
from tunefork.tuner.runtimes import discovery

A, B, C = {"WGS": 16, "WPT": 1}, {"WGS": 32, "WPT": 2}, {"WGS": 16, "WPT": 4}
PRECISIONS = ["float16", "float32", "float64", "complex64", "complex128"]


def found(kernel, precision=None, device=CARD, **size):
    parameters = retrieve_parameters(kernel, precision, device, **size)
    return parameters, parameters.origin


def axpy(wgs):
    return {"WGS": wgs, "WPT": 1, "VW": 1}


def test_layers_are_tried_in_order_of_precedence():
    def now():
        parameters, origin = found("axpy", 32, size=1000)
        return parameters["WGS"], origin

    assert now() == (64, "default")
    won(kernels.axpy(1000), axpy(128), device=replace(CARD, platform="Rival"))
    won(kernels.axpy(1000, "float64"), axpy(128))
    assert now() == (64, "default")
    won(kernels.axpy(1000), axpy(128), device=replace(CARD, name="Card 200"))
    assert now() == (128, "like device")
    won(kernels.axpy(1000), axpy(256), 2, device=replace(CARD, driver="0.9"))
    assert now() == (256, "like device")
    won(kernels.axpy(9000), axpy(1024), 3)
    won(kernels.axpy(300), axpy(512), 4)
    assert now() == (512, "nearest size")
    assert found("axpy", 32) == (axpy(1024), "largest size")
    won(kernels.axpy(1000), axpy(64), 5)
    assert now() == (64, "this size")
    override_parameters("axpy", 32, axpy(128), CARD, store=True)
    assert now() == (128, "override")
    override_parameters("axpy", 32, axpy(256), CARD)
    assert now() == (256, "override")
    override_parameters("axpy", 32, None, CARD)
    assert now() == (128, "override")
    override_parameters("axpy", 32, None, CARD, store=True)
    assert now() == (64, "this size")


def test_a_winner_that_does_not_fit_the_size_or_the_device_is_skipped():
    for side, wanted in (128, "MWG == 64 and MDIMC == 16"), (1024, "MWG == 32"):
        problem = kernels.gemm(side, 64, 32, space="small")
        won(problem, problem.space.where(wanted)[0])
    assert found("gemm", 32, size=(192, 64, 32))[0]["MWG"] == 64
    assert found("gemm", 32, size=(96, 64, 32))[0]["MWG"] == 32
    assert found("gemm", 32, size=(48, 64, 32))[1] == "default"
    assert found("gemm", 32, SMALL, size=(128, 64, 32))[0]["MWG"] == 32
    with pytest.raises(TuningError, match="gemm_direct takes any size"):
        found("gemm", 32, size=1001)
    won(scaling(256), C)
    won(scaling(4096), B)
    assert found(scaling(260)) == (C, "nearest size")
    assert found(scaling(258)) == (B, "nearest size")


def test_the_fastest_of_any_sequence_stays():
    rng, problem = np.random.default_rng(0), scaling()
    offers = [(rng.uniform(1, 2), problem.space[rng.integers(7)]) for _ in range(12)]
    for count, (time_ms, config) in enumerate(offers, start=1):
        best_ms, best = min(offers[:count], key=lambda offer: offer[0])
        assert won(problem, config, time_ms) == (time_ms == best_ms)
        assert found(problem)[0] == best


def test_times_that_cannot_be_compared_are_kept_apart():
    assert won(scaling(), A, 1)
    assert won(scaling(), B, 2, cache="cold")
    assert found(scaling())[0] == B
    assert not won(scaling(), C, 1.5)
    assert found(scaling())[0] == A
    # With the same details, other arrays or defines are still another size.
    for other in scaling(512, details={"n": 256}), scaling(defines={"PASSES": 9}):
        assert found(other)[1] == "nearest size"
        assert won(other, C, 9)
        assert found(other) == (C, "this size")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda r: replace(r, verified=False), "not checked"),
        (lambda r: replace(r, stop_reason="interrupted"), "cut short"),
        (lambda r: replace(r, measurements=[replace(r.best, cost=-3)]), "objective"),
        (lambda r: replace(r, measurements=[]), "no configuration"),
        (lambda r: replace(r, device="Card 200"), "not timed on Card 100"),
        (lambda r: tunefork.tune(replace(r, details={})), "not timed on Card 100"),
    ],
)
def test_an_unreliable_winner_is_not_stored(spoil, reason, database, caplog):  # noqa: F811
    assert not store_winner(scaling(), spoil(result_of(scaling(), A)), CARD)
    assert reason in caplog.text
    assert not database.exists()


def test_an_edited_source_gets_no_old_winner(tmp_path):
    source, header = tmp_path / "scale.cl", tmp_path / "scale.h"
    source.write_text(f'#include "scale.h"\n{SCALE}')
    header.write_text("#define ONE 1")
    problem = scaling(source=source)
    result = result_of(problem, A)
    assert store_winner(problem, result, CARD)
    override_parameters(problem, 32, B, CARD, store=True)
    header.write_text("#define ONE 2")
    for edited in problem, scaling(source=SCALE + "\n"), scaling(source=source, options="-DX"):
        with pytest.raises(TuningError, match="nothing is stored"):
            found(edited)
    assert not store_winner(problem, result, CARD)  # as if edited during the run
    assert won(problem, C, 9)
    assert found("scale", "single", size=256) == (C, "this size")


def test_a_winner_is_kept_beside_a_faster_one_that_its_space_lacks():
    narrowed = replace(scaling(), space=scaling().space.where("WPT != 2"))
    won(scaling(), B, 1)
    won(narrowed, A, 2)
    assert found(narrowed) == (A, "this size")
    assert found(scaling()) == found("scale", 32, size=256) == (B, "this size")


def test_a_name_means_the_last_of_the_workloads_at_a_size():
    won(scaling(defines={"PASSES": 1}), A, 1)
    won(scaling(defines={"PASSES": 9}), B, 9)
    assert found("scale", 32, size=256)[0] == B


def test_a_size_by_name_is_never_misread():
    won(scaling(details={"width": 64, "height": 4}), A, 1)
    won(scaling(details={"width": 4, "height": 64}), B, 2)
    assert found("scale", 32, size={"width": np.int64(5), "height": np.int64(60)})[0] == B
    with pytest.raises(TuningError, match="height, width by name"):
        found("scale", 32, size=(4, 64))


def test_generated_source_is_compared_for_the_winner():
    def generated(unrolled):
        return scaling(source=lambda WPT: SCALE + (unrolled if WPT == 2 else ""))

    won(generated("// a"), A, 2)
    won(generated("// a"), B, 1)
    assert found(generated("// a"))[0] == B
    assert found(generated("// b"))[0] == A


def test_a_user_kernel_may_have_a_built_in_name():
    won(scaling(name="copy"), B)
    assert found(scaling(name="copy"))[0] == found("own:copy", 32)[0] == B
    assert found("copy", 32)[1] == "default"
    assert "own:copy" in found("copy", 32)[0].explanation


def test_a_cuda_kernel_is_looked_up_on_the_cuda_device(monkeypatch):
    card = replace(CARD, platform="CUDA", language="cuda")
    real = discovery.devices_for
    monkeypatch.setattr(discovery, "devices_for", lambda n: [card] if n == "cuda" else real(n))
    won(scaling(language="cuda"), B, device=card)
    for device in None, CARD:
        assert found(scaling(language="cuda"), device=device) == (B, "this size")
        assert found("scale", 32, device, size=256) == (B, "this size")
    won(scaling(), A)
    assert found("scale", 32, card)[0] == B
    won(scaling(language="cuda"), C, 0.5, device=card)
    assert found("scale", 32, CARD)[0] == A


def test_gemv_merges_its_variants():
    fast = kernels.gemv(8, 8, variant="fast")
    won(fast, fast.space[-1])
    merged, origin = found("Xgemv", 32, size=8)
    assert origin == "this size"
    assert merged == found("gemv_general", 32)[0] | fast.space[-1] | found("XgemvFastRot", 32)[0]


def test_clblasts_kernels_never_mix_with_ours():
    won(kernels.axpy(8), axpy(128))
    with pytest.raises(TuningError, match="no default"):
        found("clblast:Xaxpy", 32)
    override_parameters("clblast:Xaxpy", 32, axpy(256), CARD, store=True)
    assert found("clblast:Xaxpy", 32)[0] == axpy(256)
    assert found("Xaxpy", 32)[0] == axpy(128)
    mine = scaling()
    launches = [Launch("scale", mine.arguments, 256)]
    won(Problem(SCALE, "clblast:Xaxpy", mine.space, launches=launches), A)
    assert found("own:clblast:Xaxpy", 32)[0] == A


@pytest.mark.parametrize("family", FAMILIES)
def test_defaults_fit_a_small_device_and_the_smallest_size(family):
    smallest = {"gemm": 16, "copy": (1, 8), "transpose": 4}.get(family, 1)
    for precision in PRECISIONS:
        default, origin = found(family, precision, SMALL)
        assert origin == "default"
        assert found(family, precision, SMALL, size=smallest)[0] == default
    assert found(family, "complex128", SMALL, size=4096)[1] == "default"


def test_alternative_spellings_of_precisions_and_names():
    won(kernels.axpy(8), axpy(128))
    won(kernels.axpy(8, 3232), axpy(256))
    for single in "float32", np.float32, np.dtype("f4"), "single", "Single", "FP32", 32, "32":
        assert found("Xaxpy", single)[0] == axpy(128)
    assert found("xgemmdirect", 32) == found("XGEMMDIRECT", 32) == found("gemm_direct", 32)
    for complex_single in 3232, np.complex64, "complex single", "ComplexSingle":
        assert found("AXPY", complex_single)[0] == axpy(256)
    parameters = found("Padtranspose", "half")[0]
    assert json.loads(json.dumps(parameters)) == pickle.loads(pickle.dumps(parameters))


@pytest.mark.parametrize(
    ("kernel", "precision", "size", "message"),
    [
        ("gemmm", 32, None, "did you mean 'gemm'"),
        ("clblast:Xgemmm", 32, None, "did you mean 'clblast:Xgemm'"),
        ("gemm", float, None, "unknown precision"),
        ("gemm", None, None, "gemm needs a precision"),
        ("gemm", 32, (64, 64), "m, n, k"),
        ("gemm", 32, {"q": 64}, "unknown size"),
        ("axpy", 32, 0, "whole number"),
        (scaling(), 64, None, "is in float32"),
        (scaling(), 32, 5, "its own size"),
        (3, 32, None, "a name or a Problem"),
    ],
)
def test_errors_name_the_invalid_argument(kernel, precision, size, message):
    with pytest.raises(TuningError, match=message):
        found(kernel, precision, size=size)


def test_shipped_winners_are_one_more_layer(monkeypatch):
    won(kernels.axpy(8), axpy(128), 2)
    shipped = storage.entries()
    storage.remove(shipped)
    monkeypatch.setattr(json_file, "shipped", lambda: shipped)
    assert "shipped" in found("axpy", 32)[0].explanation
    won(kernels.axpy(8), axpy(256), 3)
    assert found("axpy", 32)[0] == axpy(128)
    won(kernels.axpy(8), axpy(512), 1)
    assert found("axpy", 32)[0] == axpy(512)


def test_shipped_winners_match_the_current_sources_and_apply_to_a_like_device(monkeypatch):
    won(kernels.axpy(8), axpy(128))
    (entry,) = storage.entries()
    assert not is_outdated(entry)
    assert is_outdated(msgspec.structs.replace(entry, source="0" * 16))
    shipped = json_file.read(json_file.SHIPPED)
    monkeypatch.setattr(json_file, "shipped", lambda: shipped)
    for entry in shipped:
        sibling = replace(CARD, name=f"{entry.device}'s sibling", platform=entry.platform)
        assert entry.platform in ("NVIDIA CUDA", "CUDA")
        assert not is_outdated(entry), f"tune {entry.kernel} again: benchmarks/shipped_winners.py"
        assert validate_entry(entry) == entry
        given = found(entry.kernel, entry.precision, sibling, size=entry.size)
        assert given == (entry.parameters, "like device")


def test_an_explicit_size_is_stored_in_place_of_the_details():
    problem = scaling(details={"author": "me", "rows": 1}, size={"rows": 64})
    assert won(problem, problem.space[0])
    (entry,) = storage.entries()
    assert entry.size.keys() == {"elements", "rows"}
    assert retrieve_parameters(problem.name, "float32", CARD, size=64).origin == "this size"
    with pytest.raises(TuningError, match="size must map names"):
        replace(problem, size=(64, 64))


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_built_in_problem_has_its_settings_as_its_size(family):
    for problem in family.problems(dict.fromkeys(family.sizes, 64)):
        assert problem.size == {name: problem.details[name] for name in family.settings}
