"""Whatever a configuration does, the run goes on; however a run ends, nothing is left."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from faulty_runtimes import use_runtime
from small_problems import doubling, quickly, statuses
from waiting import has_ended, wait_until

import tunefork
from tunefork import TuningError
from tunefork.tuner.measure import pipeline
from tunefork.tuner.workers.process import TimeLimit

HANG = "while (((volatile __global float*)x)[0] > 0) y[i] += 1;"
GENEROUS = 60


@pytest.mark.parametrize(
    ("runtime", "wanted"),
    [
        ("StallingCompiler", ["ok", "timeout", "ok", "ok"]),
        ("PoisonedContext", ["ok", "ok", "crash", "ok"]),
        ("DelayedDamage", ["ok"] * 4),
    ],
)
def test_faults_of_the_driver(monkeypatch, runtime, wanted):
    use_runtime(monkeypatch, runtime)
    assert statuses(quickly(doubling(values=range(4)), timeout=6)) == wanted


def test_when_nothing_works_each_cause_has_a_count_and_a_sample():
    body = """
        #if P < 2
        #error no such luck
        #endif
        volatile __local float huge[1 << 24];
        huge[(int)x[i]] = 1;
        y[i] = huge[n];"""
    with pytest.raises(TuningError) as raised:
        quickly(doubling(body, range(4)))
    message = str(raised.value)
    assert "no such luck" in message
    if statuses(raised.value.result) == ["compile_error"] * 4:
        pytest.skip("this driver refuses too much local memory when it compiles")
    assert "2 compile_error, such as P=0" in message
    assert "2 launch_error, such as P=2: twice needs 67,108,864 bytes of local memory" in message


def test_the_default_limit_starts_generous_and_follows_the_times_seen():
    limit = TimeLimit("a launch", floor=5)
    assert limit.seconds() >= 120
    for _ in range(50):
        limit.observe(0.001)
    assert limit.seconds() == 5
    limit.observe(3)
    assert limit.seconds() == 30


def test_a_hang_is_cut_off_with_no_timeout_given(monkeypatch):
    monkeypatch.setattr(TimeLimit, "INITIAL_SECONDS", 1)
    monkeypatch.setattr(
        pipeline, "TimeLimit", lambda step, fixed, floor: TimeLimit(step, fixed, floor / 2.5)
    )
    result = quickly(doubling(f"if (P) {HANG} y[i] = 2 * x[i];", range(2)))
    assert statuses(result) == ["ok", "timeout"]


def test_seconds_end_a_run_that_is_waiting_on_a_hang():
    problem = doubling(f"if (P > 1) {HANG} y[i] = 2 * x[i];", range(4))
    result = tunefork.tune(
        problem, searcher="full", initial=[{"P": 0}, {"P": 1}], seconds=8, timeout=500
    )
    assert (result.stop_reason, statuses(result)) == ("seconds", ["ok", "ok"])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_loses_nothing_and_leaves_nothing(tmp_path, ending):
    (temporary := tmp_path / "tmp").mkdir()
    journal = tmp_path / "journal.jsonl"
    script = f"""
import signal
from small_problems import *
signal.signal(signal.SIGINT, signal.default_int_handler)
problem = doubling("if (P > 1) {HANG} y[i] = 2 * x[i];", range(4))
result = quickly(problem, journal={str(journal)!r}, timeout=500)
print(result.stop_reason, len(result.measurements), result.best.status)
"""
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(
        [sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE
    ) as run:
        try:
            wait_until(lambda: journal.exists() and journal.read_text().count('"status"') == 2)
            children = psutil.Process(run.pid).children(recursive=True)
            run.send_signal(ending)
            printed = run.communicate(timeout=GENEROUS)[0]
        finally:
            run.kill()
    assert len(children) >= 2
    wait_until(lambda: all(map(has_ended, children)))
    assert not list(temporary.iterdir())
    kept = tunefork.load(journal)
    assert statuses(kept) == ["ok", "ok"]
    if ending == signal.SIGINT:
        assert printed == b"interrupted 2 ok\n"
    assert kept.stop_reason == ("interrupted" if ending == signal.SIGINT else "incomplete")


def test_a_worker_that_cannot_start_is_no_fault_of_a_configuration(monkeypatch):
    use_runtime(monkeypatch, "Missing")
    with pytest.raises(TuningError, match=r"cannot start a worker.*Missing") as raised:
        quickly(doubling())
    assert not raised.value.result.measurements
