"""`tunefork kernels`, and `tunefork tune` on the built-in kernels."""

import json

import pytest

import tunefork
from tunefork import kernels
from tunefork.cli import main, tune_target
from tunefork.kernels.catalogue import FAMILIES

QUICK = "--budget", "1", "--runs", "1", "--seed", "0"


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("TUNEFORK_COMPILERS", "1")
    monkeypatch.setattr(tune_target.platformdirs, "user_state_path", lambda _: tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return stop.value.code, out, " ".join(err.split())

    return run


def test_the_listing_has_every_family_variant_and_space(cli):
    listed = {row["name"]: row for row in json.loads(cli("kernels", "--json")[1])}
    assert list(listed) == list(FAMILIES)
    assert listed["gemv"]["variants"] == ["general", "fast", "fast_rot"]
    assert listed["axpy"]["spaces"] == {"default": len(kernels.axpy(1).space)}
    table = cli("kernels")[1]
    assert all(word in table for word in [*FAMILIES, "--variant fast_rot", "--space small", "578"])


def test_all_continues_after_a_failure_and_prints_one_table(cli, monkeypatch, tmp_path):
    few = {name: FAMILIES[name] for name in ("axpy", "transpose", "gemv")}
    monkeypatch.setattr(tune_target, "FAMILIES", few)
    command = "tune", "all", "--size", "m=5,n=7", "--variant", "fast", "--precision", 16, *QUICK
    status, out, err = cli(*command, "-o", tmp_path / "all.json")
    assert (status, out.count("best configuration")) == (1, 1)
    assert "could not tune transpose" in err
    assert all(text in out for text in ["computed in float32", "axpy", "failed", "gemv_fast"])
    assert tunefork.load(tmp_path / "all.json", "gemv_fast").best.ok

    _, out, err = cli(*command, "--json")
    assert err.count("resuming") == 2
    assert [(row["name"], bool(row["best"]), bool(row["error"])) for row in json.loads(out)] == [
        ("axpy", True, False),
        ("transpose", False, True),
        ("gemv_fast", True, False),
    ]


@pytest.mark.sweep
def test_all_tunes_the_whole_library(cli):
    status, out, _ = cli("tune", "all", "--size", "m=64,n=64,k=64", "--json", *QUICK)
    assert status == 0
    assert len(json.loads(out)) == len(FAMILIES) + 2


def test_each_problem_has_a_journal_of_its_own():
    problems = [
        *kernels.gemv(8, 16),
        *kernels.gemv(16, 8),
        *kernels.gemv(8, 16, "float64"),
        kernels.ger(8, 16),
    ]
    assert len(set(map(tune_target.default_journal, problems))) == len(problems)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["axpy", "--variant", "fast"], "axpy has no choice of variant"),
        (["gemv", "--space", "small"], "gemv has no choice of space"),
        (["gemv", "--variant", "slow"], "unknown variant 'slow'"),
        (["gemv", "--baseline", "WGS1=32"], "--baseline is for one kernel"),
        (["axpy", "--size", "m=4"], "unknown size 'm'"),
        (["axpy", "--size", "n=99999999999"], "would fit"),
        (["all", "--size", "q=4"], "unknown size 'q'"),
        (["all", "--space", "tiny"], "unknown space 'tiny'"),
        (["all", "--precision", "float8"], "unknown precision"),
        (["all", "--size", "m=128,n=128,k=128", "--searcher", "sop"], "unknown searcher"),
    ],
)
def test_an_invalid_option_is_reported_once(cli, arguments, message):
    status, out, err = cli("tune", *arguments)
    assert (status, out, err.count(message)) == (2, "", 1)


def test_the_size_of_matmul_chooses_its_transposes(cli):
    status, out, _ = cli(
        "tune", "matmul", "--size", "m=5,n=7,k=3,transpose_b=true", "--json", *QUICK
    )
    size = {"m": 5, "n": 7, "k": 3, "transpose_a": False, "transpose_b": True}
    assert (status, json.loads(out)["size"]) == (0, size)

    options = tune_target.KernelOptions({}, None, None, None)
    sizes = [{"m": 5, "n": 7, "k": 3}, {"m": 5, "n": 7, "k": 3, "transpose_b": 1}]
    workload = tune_target.resolve_target("matmul", options, sizes, None).target
    assert [repr(each["transpose_b"]) for each in workload.sizes] == ["False", "True"]
    assert workload.make(**workload.sizes[1]).size == size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("matmul --size transpose_a=2", "transpose_a is True or False, not 2"),
        ("matmul --size m=true", "m must be a whole number"),
        ("gemm --size transpose_a=true", "unknown size 'transpose_a'"),
    ],
)
def test_only_a_transpose_is_true_or_false(cli, arguments, message):
    status, _, err = cli("tune", *arguments.split())
    assert status != 0
    assert message in err
