import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from paths import FIXTURES
from small_problems import X, bowl, configs, doubling, quickly, statuses

import tunefork
from tunefork import Journal, Output, TuningError, tune
from tunefork.tuner.backends.device import DeviceBackend
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.measure.timing import MeasureSettings, Timing
from tunefork.tuner.results.journal import JournalWriter
from tunefork.tuner.runtimes import discovery


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "runs" / "journal.jsonl"


@pytest.mark.parametrize("searcher", ["random", "annealing", "pso", "pso+linear"])
def test_a_journal_cut_anywhere_resumes_to_the_same_sequence(journal, searcher):
    whole = tune(bowl(), searcher=searcher, budget=40, batch=4, journal=journal)
    content = journal.read_bytes()
    for cut in np.random.default_rng(0).integers(content.index(b"\n"), len(content), size=5):
        journal.write_bytes(content[:cut])
        whole_lines = content[: cut + 1].split(b"\n")[:-1]
        kept, calls = sum(b'"record":"measurement"' in line for line in whole_lines), []
        resumed = tune(bowl(calls=calls), searcher=searcher, budget=40, journal=journal)
        assert configs(resumed) == configs(whole) == configs(tunefork.load(journal))
        assert len(calls) == 40 - kept
        assert journal.read_bytes().startswith(content[:cut])


@pytest.mark.parametrize("kept", [0, 1, 20, 60])
def test_a_truncated_first_line_is_skipped(journal, kept):
    tune(bowl(), budget=3, journal=journal)
    journal.write_bytes(journal.read_bytes()[:kept])
    calls = []
    for _ in range(2):
        tune(bowl(calls=calls), budget=3, journal=journal)
    assert len(calls) == 3


def test_more_budget_another_searcher_and_more_values_reuse_what_is_there(journal):
    calls = []
    tune(bowl(6, calls), searcher="random", budget=5, initial={"x": 3, "y": 4}, journal=journal)
    tune(bowl(6, calls), searcher="random", budget=10, journal=journal)
    assert tune(bowl(6, calls), searcher="full", budget=2, journal=journal).best.cost == 1
    tune(bowl(7, calls), searcher="full", journal=journal)
    assert len(calls) == len(set(calls)) == 49


def test_fresh_measures_again_and_destroys_nothing(journal):
    calls = []
    tune(bowl(3, calls), journal=journal)
    before = journal.read_bytes()
    fresh = tune(bowl(3, calls), journal=Journal(journal, fresh=True))
    assert tune(bowl(3, calls), journal=journal).measurements == fresh.measurements
    assert len(calls) == 18
    assert journal.read_bytes().startswith(before)


def test_a_finished_run_on_a_device_resumes_without_a_process(journal, monkeypatch, caplog):
    problem = doubling("y[i] = P * x[i];", [2, 3, "2.0f"])
    first = tune(problem, journal=journal, objective=lambda m: 1 + m.time_ms / 1e3)
    monkeypatch.setattr("subprocess.Popen", None)
    with caplog.at_level("INFO"):
        again = tune(problem, journal=journal, objective=lambda m: 1 + m.time_ms / 1e3)
    assert (again.measurements, again.best, again.seed) == (
        first.measurements,
        first.best,
        first.seed,
    )
    assert len(again.finalists) == 2
    assert "resuming with 3 measurements" in caplog.text


def test_nothing_is_reused_after_a_change_and_the_change_is_named(journal, tmp_path):
    (header := tmp_path / "two.h").write_text("#define TWO 2")
    problem = doubling("y[i] = TWO * x[i];", prelude='#include "two.h"', include_folders=[tmp_path])
    quickly(problem, journal=journal)
    device, (n, x, y) = discovery.select(), problem.arguments

    def reuse(problem=problem, device=device, timing=None):
        backend = DeviceBackend(
            KernelJob(problem, device), MeasureSettings(timing or Timing(), runs=1)
        )
        writer = JournalWriter(Journal(journal), backend, backend.conditions, timeout=None)
        return "reused" if writer.recalled else writer.notes[0].rpartition(": ")[2]

    assert reuse() == "reused"
    assert reuse(replace(problem, source=problem.source + "//")) == "source."
    assert reuse(replace(problem, options="-cl-mad-enable")) == "options."
    assert reuse(replace(problem, arguments=[n, x + 1, y])) == "inputs."
    assert reuse(replace(problem, arguments=[n, x, Output(X, 3 * X)])) == "expected outputs."
    assert reuse(device=replace(device, name="Other")) == "device."
    assert reuse(device=replace(device, driver="0.1")) == "driver."
    assert reuse(timing=Timing(cold_cache=True)) == "timing."
    assert "sizes" in reuse(replace(problem, local_size=lambda P: 32))
    assert "scalars" in reuse(replace(problem, arguments=[n - 1, x, y]))
    header.write_text("#define TWO (1 + 1)")
    assert reuse() == "source."


def test_runs_that_share_a_journal_lose_nothing(journal):
    script = f"""
import sys
from small_problems import *
tunefork.tune({{sys.argv[1]: bowl(30)}}, searcher="full", journal={str(journal)!r})
"""
    runs = [subprocess.Popen([sys.executable, "-c", script, name]) for name in "abc"]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert len([json.loads(line) for line in journal.read_text().splitlines()]) == 3 * 902
    assert [len(tunefork.load(journal, name).measurements) for name in "abc"] == [900] * 3


def test_a_full_disk_is_a_clear_error_that_holds_the_result(journal):
    script = f"""
import resource, signal
from small_problems import *
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
try:
    tunefork.tune(bowl(), searcher="full", journal={str(journal)!r})
except tunefork.TuningError as error:
    print(len(error.result.measurements), error)
"""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment)
    measured, message = printed.split(maxsplit=1)
    assert message.startswith(f"cannot keep the journal {journal}")
    assert int(measured) > 5
    assert 0 <= int(measured) - len(tunefork.load(journal).measurements) <= 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("my notes\n", "not a tunefork journal"),
        ('{\n "cache": {}\n}', "not a tunefork journal"),
        ('{"record":"start","format":"tunefork-journal","version":99}\n', "version 99"),
    ],
)
def test_a_file_that_is_not_a_journal_is_left_unchanged(tmp_path, content, message):
    (file := tmp_path / "file").write_text(content)
    with pytest.raises(TuningError, match=message):
        tune(bowl(), journal=file)
    assert file.read_text() == content


def test_a_journal_that_went_through_a_windows_editor_resumes(journal):
    calls = []
    tune(bowl(3, calls), journal=journal)
    journal.write_bytes(b"\xef\xbb\xbf" + journal.read_bytes().replace(b"\n", b"\r\n\r\n"))
    tune(bowl(3, calls), journal=journal)
    assert len(calls) == 9


def test_version_1_opens_whole():
    result = tunefork.load(FIXTURES / "journal_v1.jsonl")
    assert [(m.config["P"], m.status) for m in result.measurements] == [
        (2, "ok"),
        (3, "wrong_result"),
        ("2.0f", "ok"),
        ("oops", "compile_error"),
    ]
    assert (result.name, result.seed, result.stop_reason) == ("twice", 7, "exhausted")
    assert result.baseline == {"P": 2}
    assert len(result.finalists) == 2
    assert len(result.best.samples) >= 11


def test_an_old_objective_does_not_rank_a_new_run(journal):
    problem = doubling(values=range(2))
    first = quickly(problem, objective="-time_ms", journal=journal)
    for again in quickly(problem, journal=journal), quickly(problem, previous=first):
        assert [m.cost for m in again.measurements] == [m.time_ms for m in first.measurements]
    tune(bowl(6), objective=lambda m: -m.cost, journal=journal)
    assert tune(bowl(6), journal=journal).best.cost == 1


def test_a_previous_result_of_other_defines_is_refused(journal):
    problem = doubling("y[i] = BY * x[i];", defines={"BY": 2})
    first = quickly(problem, journal=journal)
    assert quickly(problem, previous=tunefork.load(journal)).best == first.best
    with pytest.raises(TuningError, match="other source, defines"):
        quickly(replace(problem, defines={"BY": 3}), previous=first)


def test_a_header_edited_mid_run_stops_it(tmp_path):
    (header := tmp_path / "two.h").write_text("#define TWO 2")
    include = {"prelude": '#include "two.h"', "include_folders": [tmp_path]}
    problem = doubling("y[i] = TWO * x[i];", range(5), **include)
    with pytest.raises(TuningError, match="changed during the run") as raised:
        quickly(problem, callback=lambda m: not header.write_text("#define TWO 3"))
    # With several compilers, more than one may have been built before the edit.
    assert set(statuses(raised.value.result)) == {"ok"}


OFFSET = 1


def test_a_changed_global_is_a_changed_function(journal, monkeypatch):
    target = tunefork.Function(lambda x: x + OFFSET, tunefork.Space({"x": [1]}))
    tune(target, journal=journal)
    monkeypatch.setitem(globals(), "OFFSET", 5)
    assert tune(target, journal=journal).best.cost == 6
