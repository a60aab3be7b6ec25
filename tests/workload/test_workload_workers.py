"""Workloads of C functions and isolated Python functions, in real workers."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from sized_targets import doubling, pairs

import tunefork
from tunefork import Final, Function, Launch, Output, Results, Space, TuningError, Workload, tune
from tunefork.tuner.measure.timing import too_slow_to_win

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

QUICK = {"runs": 1, "final": Final(finalists=0)}


def sizes(*values):
    return [{"n": n} for n in values]


def workers():
    children = psutil.Process().children()
    return [child for child in children if "tunefork.tuner.workers.main" in child.cmdline()]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEFORK_CACHE", str(tmp_path / "cache"))


def test_one_build_serves_all_sizes_and_each_winner_is_checked_at_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEFORK_DATABASE", str(tmp_path / "winners.sqlite"))
    seen = set()

    def make(n):
        return doubling(n, "if (P == 0 && n == 300) y[299] = 0;", (0, 4, 8), size={"n": n})

    results = tune(
        Workload(make, sizes(100, 200, 300, 400)),
        callback=lambda _: seen.update(worker.pid for worker in workers()),
        store=True,
    )
    assert [r.best.config["P"] for r in results.values()] == [0, 0, 4, 0]
    at_300 = results["twice at n=300"]
    best, second = at_300.ranking
    assert best in at_300.finalists or too_slow_to_win(second.time_ms, best.time_ms)
    assert list(at_300.failures) == ["wrong_result"]
    assert sum(m.compile_ms > 0 for r in results.values() for m in r.measurements) == 3
    assert len(seen) == 2  # a compiler and the runner
    assert not workers()
    assert [tunefork.retrieve_parameters(make(n))["P"] for n in (200, 300)] == [0, 4]


def test_only_a_few_sizes_arrays_are_held(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder := tmp_path / "tmp"))
    folder.mkdir()
    elements, made, held = 1 << 19, [], []

    def make(n):
        problem = doubling(n, values=range(3))
        made.append(weakref.ref(problem.arguments[1]))
        observe()
        return problem

    def observe(measurement=None):
        on_disk = sum(path.stat().st_size for path in folder.glob("*/*/*.initial"))
        resident = max((worker.memory_info().rss for worker in workers()), default=0)
        resident *= measurement is not None
        held.append((sum(array() is not None for array in made), on_disk, resident))

    gc.disable()  # so that a reference cycle would show
    try:
        workload = Workload(make, sizes(*range(elements, elements + 21)))
        results = tune(workload, budget=50, batch=4, callback=observe, **QUICK)
    finally:
        gc.enable()
    assert all(m.ok for result in results.values() for m in result.measurements)
    in_caller, on_disk, resident = np.array(held).T
    assert in_caller.max() <= 3
    assert 1 <= on_disk.max() // (4 * elements) <= 3
    # Each size takes 20 bytes an element in the runner.
    assert resident.max() - resident[resident > 0][2:8].max() < 3 * 20 * elements
    assert len(made) <= 4 * 21


def test_sizes_that_are_defines_a_reference_kernel_and_a_crash():
    reference = "void slow(int n, float* x, float* y) { while (n--) y[n] = x[n] + x[n]; }"
    crash = "if (P == 1 && N == 20) *(volatile int*) 0 = 1;"

    def make(n):
        x, y = np.arange(1, n + 1, dtype=np.float32), Output(np.empty(n, np.float32))
        launch = Launch("slow", [np.int32(n), x, y], source=reference)
        return doubling(n, crash, (0, 1), defines={"N": n}, reference=launch)

    results = tune(Workload(make, sizes(10, 20, 30, 40)), **QUICK).values()
    statuses = [[m.status for m in result.measurements] for result in results]
    assert statuses == [["ok", "ok"], ["ok", "crash"], ["ok", "ok"], ["ok", "ok"]]
    assert all(m.compile_ms > 0 for result in results for m in result.measurements)


@pytest.mark.parametrize("searcher", [None, "random"])
def test_every_size_has_a_winner_when_time_runs_out(searcher):
    workload = Workload(lambda n: doubling(n, values=range(500)), sizes(*range(10, 15)))
    results = tune(workload, seconds=0.5, batch=6, searcher=searcher, **QUICK).values()
    assert all(result.best.ok and result.stop_reason == "seconds" for result in results)


def test_isolated_functions_share_a_worker():
    def make(n):
        def cost(x):
            return {"cost": 1 + abs(x - n), "process": os.getpid()}

        return Function(cost, Space({"x": range(5)}), isolate=True)

    results = tune(Workload(make, sizes(1, 2, 3, 4)), **QUICK).values()
    assert [result.best.config["x"] for result in results] == [1, 2, 3, 4]
    assert len({m.metrics["process"] for r in results for m in r.measurements}) == 1


def test_a_killed_run_resumes(tmp_path):
    script = """
import itertools, os, tunefork
from sized_targets import doubling
seen = itertools.count(1)
sizes = [{"n": n} for n in range(1, 6)]
workload = tunefork.Workload(lambda n: doubling(n, values=range(6)), sizes)
kill = lambda _: next(seen) == 9 and os.kill(os.getpid(), 9)
tunefork.tune(workload, budget=16, batch=2, runs=1, journal="journal", callback=kill)
"""
    path = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})"
    killed = subprocess.run([sys.executable, "-c", path + script], cwd=tmp_path)
    assert killed.returncode == -signal.SIGKILL
    before, new = pairs(Results.load(journal := tmp_path / "journal")), []
    workload = Workload(lambda n: doubling(n, values=range(6)), sizes(*range(1, 6)))
    resumed = tune(workload, budget=16, journal=journal, callback=new.append, **QUICK)
    assert (len(before), len(new), len(pairs(resumed))) == (9, 7, 16)
    assert set(before) < set(pairs(resumed))


def test_an_interrupted_run_makes_no_size_again_and_can_be_continued():
    made, seen = [], []

    def make(n):
        made.append(len(seen))
        return doubling(n, values=range(4))

    def interrupt(measurement):
        seen.append(measurement)
        if len(seen) == 8:
            raise KeyboardInterrupt

    workload = Workload(make, sizes(*range(1, 7)))
    results = tune(workload, budget=20, batch=2, callback=interrupt, **QUICK)
    assert max(made) < 8
    assert not workers()
    assert {result.stop_reason for result in results.values()} == {"interrupted"}
    continued = tune(workload, budget=6, previous=results, **QUICK)
    assert len(pairs(continued)) == len(pairs(results)) + 6


def test_a_size_that_cannot_run_is_named_before_anything_is_measured():
    def make(n):
        return doubling(4, reference=lambda *_: 1 / (n - 2) * np.zeros(4))

    with pytest.raises(TuningError, match="at n=2: the reference raised ZeroDivisionError"):
        tune(Workload(make, sizes(1, 2)), callback=pytest.fail)


def test_identical_devices_share_a_workload_and_different_ones_are_refused(monkeypatch):
    (cpu,) = tunefork.devices("c")
    found = [cpu, replace(cpu, index=1)]
    monkeypatch.setattr("tunefork.targets.select_several", lambda *_: found)
    workload, seen = Workload(doubling, sizes(1, 2, 3, 4)), set()
    results = tune(workload, batch=4, callback=lambda _: seen.update(workers()), **QUICK).values()
    assert [(len(r.ranking), r.details["devices"]) for r in results] == [(3, 2)] * 4
    assert len(seen) <= 4  # a compiler and a runner for each
    found[1] = replace(cpu, index=1, name="another")
    with pytest.raises(TuningError, match="one kind of device"):
        tune(workload)
