"""`tunefork show` and `tunefork export` on one kernel's results at several sizes."""

import json
import runpy

import pytest
from sized_results import along_n, result_at, results_of

from tunefork import Dispatch
from tunefork.cli import main

COSTS = {
    1024: {"a": 2.0, "b": 1.0, "c": 1.25},
    64: {"a": 1.0, "b": "timeout", "c": 1.25},
    8: {"c": 1.0},
}
PROBLEM = """
import numpy as np
from tunefork import Output, Problem, Space, Workload

def make(n):
    source = "void fill(int* x) { for (int i = 0; i < N / STEP * STEP; i++) x[i] = 1; }"
    space = Space({"STEP": [1, 2]}, [f"{n} % STEP == 0"])
    assert n <= 4096
    x = Output(np.zeros(n, np.int32), expected=1)
    return Problem(source, "fill", space, [x], defines={"N": n}, language="c", size={"n": n})

sizes = [{"n": 16}, {"n": 256}]
"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    along_n(COSTS).save("sizes.json")

    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as stop:
            main(list(arguments))
        output = capsys.readouterr()
        assert stop.value.code == code, output.err
        return output

    return run


def test_show_says_what_wins_where_and_what_fewer_configurations_cost(run):
    rows = [line.split() for line in run("show", "sizes.json").out.splitlines()]
    assert rows[1:5] == [
        ["size", "ms", "winner", "#1", "#2", "#3"],
        ["n=8", "1", "#1", "*"],
        ["n=64", "1", "#2", "0.80", "*", "fail"],
        ["n=1024", "1", "#3", "0.80", "0.50", "*"],
    ]
    assert ["#1", "T=c"] in rows
    kept = [row[:3] for row in rows if row and row[0].isdigit()]
    assert kept == [["1", "0.867", "0.800"], ["2", "0.933", "0.800"], ["3", "1.000", "1.000"]]


def test_show_counts_what_was_not_measured(run):
    along_n({8: {"a": 1.0}, 64: {"b": 1.0}, 99: {"c": "crash"}}).save("sparse.json")
    assert "not measured at" in run("show", "sparse.json").out
    (shown,) = json.loads(run("show", "sparse.json", "--json").out)["by_size"]
    assert [size["losses"] for size in shown["sizes"]] == [[0, None], [None, 0], [None, None]]
    assert shown["kept"][0]["at_least"] == pytest.approx(1 / 3)


def test_show_draws_each_device_and_still_explains_one_size(run, tmp_path):
    sized = [result_at({"n": n}, costs, "$one") for n, costs in COSTS.items()]
    results_of(*sized, result_at({"n": 8}, {"a": 1.0}, "two")).save("both.json")
    assert run("show", "both.json", "--plot", "a.svg").out.count("wins where") == 2
    assert (tmp_path / "a.svg").read_text().count("configurations kept") == 2
    assert "Winner" in run("show", "both.json", "--name", sized[0].name).out


def test_export_writes_a_table_by_suffix_or_with_keep(run, tmp_path):
    assert "0.867 on average" in run("export", "sizes.json", "t.json", "--keep", "1").err
    assert Dispatch.load("t.json")(n=1024) == {"T": "c"}
    run("export", "sizes.json", "t.py")
    assert runpy.run_path("t.py")["dispatch"](n=1024) == {"T": "b"}
    assert "no launch sizes" in run("export", "sizes.json", "t.h").err
    assert "t_find(" in (tmp_path / "t.h").read_text()
    assert "not for csv" in run("export", "sizes.json", "t", "--keep=1", "--format=csv", code=2).err


def test_tune_then_export_with_the_problem_file(run, tmp_path):
    (tmp_path / "list.py").write_text(PROBLEM + "problem = [make(**size) for size in sizes]")
    shown = run("tune", "list.py", "-o", "fill.json", "--no-store", "--no-journal").out
    assert "wins where" in shown
    assert "Best of all" not in shown

    (file := tmp_path / "fill.py").write_text(PROBLEM + "problem = Workload(make, sizes)")
    assert "no longer" not in run("export", "fill.json", "t.py", "--problem", "fill.py").err
    (launch,) = runpy.run_path("t.py")["launches"](n=33)
    assert launch["defines"] == "#define STEP 1\n#define N 33\n"
    assert "another name" in run("export", "fill.json", "fill.py", "--problem=fill.py", code=2).err
    assert "Workload" in run("export", "fill.json", "t.h", "--problem=list.py", code=2).err
    file.write_text(file.read_text().replace("x[i] = 1", "x[i] = 2"))
    assert "no longer those" in run("export", "fill.json", "t.h", "--problem", "fill.py").err
