import json
import logging
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

import numpy as np
import psutil
import pytest
from comparison_targets import bowl, recording
from paths import FIXTURES, ROOT
from waiting import has_ended, wait_until

from tunefork import Function, Space
from tunefork.cli import main
from tunefork.comparison import Comparison, compare, report
from tunefork.comparison.running import fingerprint
from tunefork.comparison.running.fingerprint import Fingerprint
from tunefork.searchers import Full
from tunefork.tuner.errors import InputError, SearcherError

BOWL = bowl()
NAME = "bowl on test"
SHUFFLE = """
import os, time
from pathlib import Path

class Mine:
    def __init__(self, skip=0):
        self.skip = skip
    def start(self, space, rng, budget):
        self.order = rng.permutation(len(space))[self.skip:].tolist()
        with open("starts.log", "a") as starts:
            starts.write("x")
        {start}
    def ask(self, n):
        return [self.order.pop(0)]
    def tell(self, indices, costs):
        pass
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """Writes a searcher whose `start` ends with the given line; `mine.starts()` counts its runs."""
    monkeypatch.chdir(tmp_path)
    starts = tmp_path / "starts.log"

    def write(start="pass"):
        Path("mine.py").write_text(SHUFFLE.format(start=start))
        return "mine.py:Mine"

    def count():
        found = len(starts.read_text()) if starts.exists() else 0
        starts.unlink(missing_ok=True)
        return found

    write.starts = count
    return write


def here(searchers, targets=BOWL, budget=10, repeats=4, **options):
    return compare(targets, searchers, budget, repeats, jobs=1, timeout=math.inf, **options)


def curves(comparison):
    pairs = [(s, t) for s in comparison.searchers for t in comparison.targets]
    return {pair: comparison.curves(*pair).tolist() for pair in pairs}


@pytest.mark.parametrize(
    "ending",
    [
        signal.SIGKILL,
        *(pytest.param(s, marks=pytest.mark.sweep) for s in (signal.SIGTERM, signal.SIGINT)),
    ],
)
def test_a_killed_command_leaves_no_worker_and_resumes(mine, monkeypatch, capsys, ending):
    searcher = mine("time.sleep(999 * (os.path.getsize(starts.name) > 4))")
    BOWL.save("bowl.json")
    arguments = ["compare", "bowl.json", "-s", searcher, "--budget", "10", "--repeats", "6"]
    process = subprocess.Popen(
        [sys.executable, "-m", "tunefork", *arguments, "--jobs", "2"],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
    )
    try:
        wait_until(lambda: (log := Path("starts.log")).exists() and log.stat().st_size == 6)
        children = psutil.Process(process.pid).children(recursive=True)
    finally:
        process.send_signal(ending)
    assert process.wait() != 0
    assert len(children) >= 2
    wait_until(lambda: all(map(has_ended, children)))
    mine.starts()

    monkeypatch.setattr(report, "write", lambda *_: None)
    with pytest.raises(SystemExit, match="0"):
        main([*arguments, "--jobs", "1", "--timeout", "inf"])
    assert mine.starts() == 2
    assert "4 of 6 runs were made earlier" in capsys.readouterr().err
    assert [path.name for path in Path("comparison").iterdir()] == ["comparison.json"]
    assert curves(Comparison.load("comparison")) == curves(here(mine(), "bowl.json", repeats=6))


def test_a_journal_cut_anywhere_loses_only_the_runs_after_the_cut(mine):
    expected = curves(here(searcher := mine(), journal="runs"))
    whole = Path("runs").read_bytes()
    for length in 0, 9, *np.random.default_rng(0).integers(len(whole) - 1, size=6):
        Path("runs").write_bytes(whole[:length])
        mine.starts()
        for _ in range(2):
            assert curves(here(searcher, journal="runs")) == expected
        assert mine.starts() == 4 - max(0, whole[: length + 1].count(b"\n") - 1)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_journal_of_version_1_resumes(tmp_path, monkeypatch, line_end):
    stored = (FIXTURES / "comparison_journal_v1.jsonl").read_bytes().replace(b"\n", line_end)
    (journal := tmp_path / "runs").write_bytes(stored)
    # A run's key covers the searchers' code and the libraries' versions, which have moved on.
    monkeypatch.setattr(fingerprint._SearcherHasher, "hexdigest", lambda _: "1bbd145b2c2d2263")
    resumed = here("full", recording([4, 3, 2, 1]), budget=3, repeats=3, journal=journal)
    found = resumed.curves("full", "line on test") * 12
    assert found.round().tolist() == [[6, 6, 6], [3, 6, 12], [3, 4, 6]]
    assert json.loads(journal.read_bytes().removeprefix(stored))["repeat"] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("precious", "not a comparison's journal"),
        ('{"format":"tunefork-journal","version":1}\n', "not a comparison's journal"),
        (
            '{"format":"tunefork-comparison-journal","version":2,"more":[]}\n',
            "notes.txt: it has format version 2, and this tunefork reads 1",
        ),
    ],
)
def test_another_file_or_a_later_version_is_refused_and_kept(tmp_path, text, message):
    (notes := tmp_path / "notes.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        here("random", journal=notes)
    assert notes.read_text() == text


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"budget": 11},
        {"batch": 2},
        {"noise": 0.1},
        {"compilers": 1},
        {"overhead": False},
        {"targets": bowl(seed=1)},
        {"searchers": "mine.py:Mine:skip=1"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_runs_under_other_conditions_are_not_reused(mine, change):
    options = {"searchers": mine(), "journal": "runs"}
    here(**options)
    here(**options, repeats=5)  # the log that it has written meanwhile is no change
    assert mine.starts() == 5
    here(**options | change)
    assert mine.starts() == 4


def test_runs_are_not_reused_after_a_searchers_code_or_data_has_changed(mine, monkeypatch):
    monkeypatch.setitem(sys.modules, "helper", helper := ModuleType("helper"))
    helper.__spec__, helper.LIMIT = ModuleSpec("helper", None), 1
    Path("weights.txt").write_text("1")
    line = "import helper; Path('weights.txt').read_text()"
    for change, runs in [
        (lambda: mine(line), 4),
        (lambda: mine(f"{line}  # a comment"), 0),
        (lambda: mine(f"{line}; self.order.reverse()"), 4),
        (lambda: setattr(helper, "LIMIT", 2), 4),
        (lambda: Path("weights.txt").write_text("2"), 4),
        (lambda: Path("weights.txt").write_text("2"), 0),
    ]:
        change()
        here("mine.py:Mine", journal="runs")
        assert mine.starts() == runs


def test_a_fingerprint_follows_a_setting_that_names_a_class(tmp_path):
    keys = []
    for depth in 1, 2, 1:
        (file := tmp_path / "forest.py").write_text(f"class Forest: depth = {depth}")
        keys.append(Fingerprint({"surrogate": f"{file}:Forest"}).key)
    assert keys[0] == keys[2] != keys[1]
    assert Fingerprint(n for n in "ab").key == ""


def test_a_function_is_not_measured_again_on_resuming(mine):
    function = Function(lambda x: time.perf_counter(), Space({"x": range(30)}), "f")
    first, second = (curves(here(mine(), function, journal="runs")) for _ in range(2))
    assert (first, mine.starts()) == (second, 4)


def test_a_run_that_raises_is_left_out_and_tried_again(mine):
    whole = here(
        searcher := mine("assert self.order[0] % 3 or not os.path.exists('fail')"), repeats=9
    )
    Path("fail").touch()
    broken = here(searcher, repeats=9, journal="runs")
    Path("fail").unlink()
    found = broken.curves(searcher, NAME)
    failed = np.isnan(found[:, 0])
    assert 0 < failed.sum() < 9
    assert (found[~failed] == whole.curves(searcher, NAME)[~failed]).all()
    assert broken.summary()[searcher].fraction[10].mean == pytest.approx(found[~failed, -1].mean())
    assert re.search(f"failed: in {failed.sum()} of 9 runs.*AssertionError.*seed", str(broken))
    assert "nan" not in str(broken)
    (panel,) = broken.plot().axes
    assert panel.lines[0].get_ydata() == pytest.approx(found[~failed].mean(axis=0))
    assert list(broken.select(searcher).rename({searcher: "new"}).failures) == ["new"]
    mine.starts()
    assert curves(here(searcher, repeats=9, journal="runs")) == curves(whole)
    assert mine.starts() == failed.sum()


def test_few_finished_runs_are_noted_as_few_repeats_are(mine):
    assert "so few repeats" not in str(here(mine(), repeats=10))
    assert "so few repeats" in str(here(mine("assert self.order[0] % 2"), repeats=10))


def test_a_crash_and_a_hang_in_compiled_code_cost_one_run_each_with_one_job(mine):
    faults = "{2: os.abort, 4: lambda: sum(range(10**15))}"
    searcher = mine(f"{faults}.get(os.path.getsize(starts.name), int)()")
    (locked := Full()).lock = threading.Lock()  # so it can run in this process only
    comparison = compare(BOWL, [searcher, locked], 10, 5, jobs=1, timeout=2)
    assert comparison.searchers == [searcher, "full"]
    assert np.isnan(comparison.curves(searcher, NAME)[:, 0]).tolist() == [0, 1, 0, 1, 0]
    assert "in 2 of 5 runs" in comparison.failures[searcher]
    assert "worker died: Abort" in comparison.failures[searcher]


class Hangs:
    starts = 0

    def start(self, space, rng, budget):
        self.starts += 1

    def ask(self, n):
        try:
            time.sleep(999)
        except Exception:
            return [0]

    def tell(self, indices, costs):
        pass


def test_a_searcher_that_always_hangs_is_given_up():
    handler, hangs = signal.getsignal(signal.SIGALRM), Hangs()
    targets = [bowl(str(n), seed=n) for n in range(3)]
    with pytest.raises(SearcherError, match=r"timeout of 0.1 s.*line \d+ of test_comparison_surv"):
        compare(targets, hangs, 10, 20, jobs=1, timeout=0.1)
    assert hangs.starts <= 6
    assert signal.getsignal(signal.SIGALRM) is handler


def test_more_repeats_and_targets_equal_a_comparison_that_had_them_all_along(mine, monkeypatch):
    monkeypatch.setattr(report, "write", lambda *_: None)
    searchers, other = ["pso:swarm_size=4|5", mine()], bowl("other", seed=1)
    here(searchers, repeats=2).save("saved")
    saved, options = Comparison.load("saved"), {"jobs": 1, "timeout": math.inf}
    with pytest.raises(InputError, match=r"give mine\.py:Mine again"):
        saved.add(repeats=3)
    with pytest.raises(InputError, match="has 2 repeats already"):
        saved.add(repeats=1)
    mine.starts()
    grown = saved.add(mine(), targets=[BOWL, other], repeats=3, **options)
    assert mine.starts() == 1 + 3
    assert curves(grown) == curves(here(searchers, [BOWL, other], repeats=3))
    mine.starts()
    saved.add(mine("self.order.reverse()"), repeats=3, **options)
    assert mine.starts() == 3


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_takes_more_repeats_and_targets(version):
    old = Comparison.load(FIXTURES / f"comparison_v{version}.json").select(["full", "random"])
    grown = old.add(targets=recording([3, 2, 1], "other"), repeats=3, jobs=1)
    assert grown.targets == ["line on test", "other on test"]
    for searcher in old.searchers:
        before, after = (each.curves(searcher, "line on test") for each in (old, grown))
        assert (len(after), after[:2].tolist()) == (3, before.tolist())


def test_saving_deletes_what_is_out_of_date_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "write", lambda *_: None)
    comparison = here("random")
    comparison.save(tmp_path / "held-out")
    for name in "held-out/table.tex", "methodology.pdf", "report.html", "paper.tex":
        (tmp_path / name).touch()
    comparison.save(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"comparison.json", "paper.tex"}


def test_identical_repeats_get_a_warning_and_full_a_note(mine, caplog):
    with caplog.at_level(logging.WARNING, "tunefork"):
        notes = here(["full", "random", mine("self.order.sort()")]).notes()
    assert [note[:41] for note in notes if "identical" in note] == [
        "full is deterministic, so its repeats are",
        "The repeats of mine.py:Mine are identical",
    ]
    assert [record.message[:27] for record in caplog.records] == ["The repeats of mine.py:Mine"]
