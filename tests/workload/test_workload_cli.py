"""Several sizes at the command line."""

import json

import pytest

from tunefork import Results
from tunefork.cli import main
from tunefork.cli.size_option import parse_sizes

FILE = """
import numpy as np
from tunefork import Function, Space, Workload

def make(n, dtype):
    assert dtype is np.float16
    return Function(lambda x: 1 + abs(x - n), Space({"x": range(10)}), "line")

problem = Workload(make, [{"n": n, "dtype": np.float16} for n in (3, 5)])
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sizes.py").write_text(FILE)
    (tmp_path / "one.py").write_text(FILE + "problem = make(1, np.float16)")
    rows = [f"{n},{x},{1 + abs(x - n)}" for n in (1, 2, 4) for x in range(6)]
    (tmp_path / "sizes.csv").write_text("\n".join(["n,x,time_ms", *rows]))


def tunefork(*arguments):
    with pytest.raises(SystemExit) as exit_:
        main(list(arguments))
    return exit_.value.code


def winners(capsys, *arguments):
    assert tunefork("tune", *arguments, "--json") == 0
    return [(r["size"]["n"], r["best"]["config"]["x"]) for r in json.loads(capsys.readouterr().out)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["n=64..512"], [64, 128, 256, 512]),
        (["n=3..100:x4", "n=12"], [3, 12, 48, 100]),
        (["n=0..25:+10"], [0, 10, 20, 25]),
        (["n = 10 .. 30:10", ""], [10, 20, 30]),
        (["n=5..5", "n=half", "n=0.5"], [5, "half", 0.5]),
    ],
)
def test_ranges(options, expected):
    assert parse_sizes(options) == [{"n": n} for n in expected]


def test_ranges_in_one_option_are_combined():
    assert [[*size.values()] for size in parse_sizes(["m=1..2,n=4..8,k=3"])] == [
        [m, n, 3] for m in (1, 2) for n in (4, 8)
    ]


def test_a_files_workload_at_its_own_sizes_and_at_others(capsys):
    assert winners(capsys, "sizes.py") == [(3, 3), (5, 5)]
    others = "--size", "n=2..4", "--size", "dtype=float16,n=9"
    assert winners(capsys, "sizes.py", *others, "-o", "out.json") == [(2, 2), (4, 4), (9, 9)]
    assert winners(capsys, "out.json", "--size", "n=4", "--size", "n=2") == [(4, 4), (2, 2)]
    assert winners(capsys, "sizes.csv", "--size", "n=1..4") == [(1, 1), (2, 2), (4, 4)]


def test_a_built_in_kernel_resumes_when_a_size_is_added(capsys):
    command = ["tune", "axpy", "--size", "n=1024..2048", "--runs=1", "--finalists=0", "--no-store"]
    assert tunefork(*command, "--budget=2", "-o", "out.json") == 0
    assert "2 measurements of" in capsys.readouterr().out
    before = [result.measurements for result in Results.load("out.json").values()]
    assert tunefork(*command, "--size", "n=4096", "--budget=3", "-o", "out.json") == 0
    after = list(Results.load("out.json").values())
    assert [result.size for result in after] == [{"n": 1024}, {"n": 2048}, {"n": 4096}]
    assert [result.measurements for result in after[:2]] == before
    assert after[2].best.ok


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("axpy --size n=64..8", "goes upwards"),
        ("axpy --size n=0..8", "goes upwards"),
        ("axpy --size n=1..8:x1", "goes upwards"),
        ("axpy --size n=1..", "goes upwards"),
        ("axpy --size n=1..999999999999:+1", "over 1,000 sizes"),
        ("axpy --size m=1..2", "unknown size 'm'"),
        ("axpy --size n=1 --size n=big", "name=integer"),
        ("axpy --size n=1..8 --budget 3", "each of the 4 sizes"),
        ("gemm --size m=16 --size m=17 --space small", "at m=17"),
        ("gemv --size m=16..32", "several sizes are for one kernel"),
        ("one.py --size n=1..2", "Workload(make, sizes)"),
        ("sizes.py --size m=1", "unknown size 'm'"),
        ("sizes.py --size n=1,2,4", "n is a number, not '1,2,4'; for several, repeat --size"),
        ("sizes.py --size n=4k", "n is a number, not '4k'"),
        ("sizes.py --size dtype=float16", "must give n too"),
        ("sizes.py --size n=1,dtype=int8", "make raised AssertionError"),
        ("sizes.csv --size n=1..8", "at n=8: there is no recording"),
    ],
)
def test_mistakes(capsys, arguments, message):
    assert tunefork("tune", *arguments.split()) == 2
    assert message in " ".join(capsys.readouterr().err.split())
