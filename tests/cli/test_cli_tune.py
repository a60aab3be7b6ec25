"""`tunefork tune`, `devices` and `kernels`, as a user runs them."""

import json
import subprocess
import sys

import pytest
from paths import ROOT
from small_problems import bowl

import tunefork
from tunefork.tuner.runtimes.discovery import select

GEMM = ["tune", "gemm", "--size", "m=32, n=32, k=32", "--space", "small", "--searcher", "pso"]


def tunefork_command(*arguments):
    command = [sys.executable, "-m", "tunefork", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_tune_prints_the_winner_then_resumes_unless_told_to_start_fresh(tmp_path):
    command = [*GEMM, "--budget", 2, "--seed", 0, "--precision", "float32"]
    first = tunefork_command(*command, "-o", tmp_path / "result.json")
    assert first.returncode == 0, first.stderr
    assert "GFLOP/s" in first.stdout
    assert f"tuning on {select().name}" in first.stderr
    best = tunefork.load(tmp_path / "result.json").best
    assert f"#define MWG {best.config['MWG']}\n" in first.stdout

    again = tunefork_command(*command, "--json")
    assert "resuming with 2 measurements" in again.stderr
    assert json.loads(again.stdout)["best"]["time_ms"] == best.time_ms
    assert "resuming" not in tunefork_command(*command, "--fresh").stderr


def test_when_nothing_works_the_causes_are_shown_and_the_exit_is_not_zero(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEFORK_BUILD_OPTIONS", "-Dget_local_id=missing")
    done = tunefork_command(*GEMM, "--budget", 2, "--json", "--journal", tmp_path / "j")
    assert done.returncode == 1
    assert json.loads(done.stdout)["failures"].keys() <= {"compile_error", "launch_error", "crash"}
    assert "no configuration is ok" in done.stderr


def test_a_recording_is_tuned_with_a_model(tmp_path):
    tunefork.tune(bowl(), searcher="full").save(tmp_path / "bowl.json")
    done = tunefork_command("tune", tmp_path / "bowl.json", "--budget", 30, "--model", "linear")
    assert "rank correlation" in done.stdout
    assert "predicted" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tune", "gemmm"], "did you mean 'gemm'"),
        (["tune", "gemm", "--size", "m=1k"], "name=integer"),
        (["tune", "gemm", "--size", "q=16"], "unknown size 'q'"),
        (["tune", "gemm", "--size", "m=17"], "multiple of 16"),
        (["tune", "gemm", "--precision", "float8"], "float32"),
        ([*GEMM, "--fraction", 512], "(0, 1]"),
        ([*GEMM, "--device", 99], "no device"),
        ([*GEMM, "--journal", "run.json", "-o", "./run.json"], "would overwrite"),
        (["tune", "mine.cl"], "problem file"),
        (["tune", "missing.json"], "there is no file missing.json"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(arguments, message, capsys):
    from tunefork.cli import main

    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    assert ended.value.code in (1, 2)
    assert message in capsys.readouterr().err


def test_devices_and_kernels_are_listed():
    listed = json.loads(tunefork_command("devices", "--json").stdout)
    assert [device["name"] for device in listed] == [device.name for device in tunefork.devices()]
    defaults = [device["language"] for device in listed if device["default"]]
    assert sorted(defaults) == sorted({device["language"] for device in listed})
    assert "120,800" in tunefork_command("kernels").stdout


# These are slow, and `make test-wheel` runs the first.
ON_A_DEVICE = "saxpy", "launching", "two_launches"


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(path, id=path.name, marks=[pytest.mark.sweep] * (path.stem in ON_A_DEVICE))
        for path in sorted(ROOT.glob("examples/*.py"))
    ],
)
def test_the_examples_run(example, tmp_path):
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
