"""C and C++ host functions."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from paths import ROOT
from small_problems import N, X, quickly, statuses

import tunefork
from benchmarks.faults import FAULTS, faulty_problem
from tunefork import InOut, Launch, Local, Output, Problem, Scratch, Space, TuningError
from tunefork.cli import main

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs C and C++ compilers")

TWICE = """void twice(int n, float* x, float* y) {{
    for (int i = 0; i < n; i++) y[i] = 2 * x[i];
    {}
}}"""


def doubling(after="", values=(0,), language="c", **options):
    arguments = [np.int32(N), X, Output(np.empty_like(X), expected=2 * X)]
    source = TWICE.format(after)
    return Problem(source, "twice", Space({"P": values}), arguments, language=language, **options)


@pytest.mark.parametrize("language", ["c", "c++"])
def test_each_fault_has_its_own_status_and_costs_no_other_configuration(language):
    faults = [1, 0, 2, 0, 3, 0, 4, 0, 5, 0]
    result = quickly(faulty_problem(faults, language), timeout=3)
    assert statuses(result) == [FAULTS[fault][1] for fault in faults]
    assert "<kernel>:4:2: error" in result.measurements[6].message


def test_guards_and_inputs_are_checked():
    mistakes = "if (P == 1) x[-2] = 1; if (P == 2) x[3] = 0;"
    _, before, changed, last = quickly(doubling(mistakes, range(4))).measurements
    assert "arguments[1]" in before.message
    assert "up to 8 bytes before its start" in before.message
    assert "is an input, but the kernel changed it" in changed.message
    assert last.ok


def test_a_run_is_retimed_journalled_and_stored_without_opencl(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEFORK_DATABASE", str(tmp_path / "winners.sqlite"))
    monkeypatch.setenv("TUNEFORK_DEVICE", "a GPU for other problems")
    monkeypatch.setattr("pyopencl.get_platforms", None)
    wait = "for (volatile int i = 0; i < (P == 1 ? 200000 : 400000); i++);"
    problem, journal = doubling(wait, range(3)), tmp_path / "journal"
    result = tunefork.tune(problem, journal=journal, store=True)
    assert result.best in result.finalists
    assert result.details["driver"].startswith("C ")
    assert tunefork.retrieve_parameters(problem) == result.best.config
    assert tunefork.retrieve_parameters("twice", "float32") == result.best.config
    again = tunefork.tune(problem, journal=journal, callback=pytest.fail)
    assert again.measurements == result.measurements


def test_another_compiler_command_is_another_driver(monkeypatch):
    monkeypatch.setenv("CC", "cc")
    (plain,) = tunefork.devices("c")
    monkeypatch.setenv("CC", "cc -DWRONG")
    driver = tunefork.devices("c")[0].driver
    assert driver != plain.driver == driver.replace(" -DWRONG", "")
    assert tunefork.run(doubling("\n#ifdef WRONG\ny[0] = 0;\n#endif"), {"P": 0}).status != "ok"
    assert plain not in tunefork.devices()


def test_the_thread_count_can_be_a_parameter():
    source = """#include <omp.h>
    void count(int* threads) {
        #pragma omp parallel num_threads(THREADS)
        if (omp_get_thread_num() == 0) *threads = omp_get_num_threads();
    }"""
    space, output = Space({"THREADS": [1, 3]}), Output(np.zeros(1, np.int32), expected=3)
    result = quickly(Problem(source, "count", space, [output], language="c"))
    assert statuses(result) == ["wrong_result", "ok"]


def test_scalars_of_every_type_arrive():
    source = """#include <complex.h>
    void echo(signed char a, _Bool b, unsigned long c, float d, double e, float complex f,
              double complex g, _Float16 h, double* out) {
        const double all[] = {a, b, c, d, e, creal(f), cimag(f), creal(g), cimag(g), h};
        for (int i = 0; i < 10; i++) out[i] = all[i];
    }"""
    scalars = [np.int8(-1), np.True_, np.uint64(1 << 40), np.float32(0.5), np.float64(0.1)]
    scalars += [np.complex64(2 + 3j), np.complex128(4 + 5j), np.float16(1.5)]
    problem = Problem(source, "echo", arguments=[*scalars, Output(np.zeros(10))], language="c")
    (out,) = tunefork.run(problem, runs=1).outputs
    assert out.tolist() == [-1, 1, 1 << 40, 0.5, 0.1, 2, 3, 4, 5, 1.5]


def test_templates_namespaces_and_several_calls():
    source = """namespace ours { template <typename T, int BY> void scale(const T* from, T* to) {
        for (int i = 0; i < 256; i++) to[i] = BY * from[i];
    } }"""
    between, y = Scratch(N, np.float32), Output(np.empty_like(X), expected=6 * X)
    calls = [
        Launch("ours::scale<float, 2>", [X, between]),
        Launch("ours::scale<float, BY>", [between, y]),
    ]
    problem = Problem(source, "chain", Space({"BY": [2, 3]}), launches=calls, language="c++")
    assert statuses(quickly(problem)) == ["wrong_result", "ok"]


def test_configurations_share_no_static_variable():
    source = """inline int& value() { static int v = P; return v; }
    void add(int* x) { *x += value(); }"""
    space, x = Space({"P": [1, 2]}), InOut(np.int32([5]), expected=7)
    result = quickly(Problem(source, "add", space, [x], language="c++"), runs=3)
    assert statuses(result) == ["wrong_result", "ok"]


def test_run_keeps_what_the_function_printed():
    problem = doubling('printf("n is %d", n);')
    problem = replace(problem, source=["#include <stdio.h>", problem.source])
    assert tunefork.run(problem, {"P": 0}, runs=1).printed == "n is 256"


@pytest.mark.parametrize("language", ["c", "c++"])
def test_a_missing_function_is_named(language):
    with pytest.raises(TuningError, match="must define exactly one function named thrice"):
        quickly(replace(doubling(language=language), name="thrice"))


def test_an_undefined_symbol_is_a_compile_error():
    trial = tunefork.run(doubling("void elsewhere(void); elsewhere();"), {"P": 0})
    assert (trial.status, trial.message) == ("compile_error", "undefined symbol: elsewhere")


@pytest.mark.parametrize(("language", "variable"), [("c", "CC"), ("c++", "CXX")])
@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "'unclosed"])
def test_a_missing_compiler_is_explained(language, variable, compiler, monkeypatch):
    monkeypatch.setenv(variable, compiler)
    with pytest.raises(TuningError, match=f"compiler.*apt-get.*set {variable}$"):
        quickly(doubling(language=language))


@pytest.mark.parametrize(("suffix", "language"), [(".c", "c"), (".cc", "c++"), (".cpp", "c++")])
def test_the_suffix_implies_the_language_unless_there_are_launch_sizes(suffix, language, tmp_path):
    (source := tmp_path / f"f{suffix}").write_text("void f() {}")
    assert Problem(source, "f").language == language
    assert Problem(source, "f", global_size=[1]).language == "opencl"


def test_what_only_kernels_have_is_refused():
    for given in {"global_size": [N]}, {"arguments": [Local(16)]}:
        with pytest.raises(TuningError, match="takes no launch sizes and no Local"):
            replace(doubling(), **given)


def test_the_example_at_the_command_line(capsys):
    example = str(ROOT / "examples/c/matmul.py")
    with pytest.raises(SystemExit, match="0"):
        main(["tune", example, "--budget", "2", "--runs", "1", "--no-store", "--json"])
    assert json.loads(capsys.readouterr().out)["best"]["metrics"]["gflops"] > 0
    with pytest.raises(SystemExit, match="0"):
        main(["devices", "--language", "c++"])
    assert "c++ 0*" in capsys.readouterr().out


def test_another_header_on_cpath_is_compiled_and_measured_again(tmp_path, monkeypatch):
    problem = doubling("\n#include <end.h>\n", values=(0, 1))
    for right in 0, 1:
        (folder := tmp_path / str(right)).mkdir()
        (folder / "end.h").write_text(f"y[0] += WRONG != {right};")
        monkeypatch.setenv("CPATH", str(folder))
        result = quickly(replace(problem, defines={"WRONG": "P"}), journal=tmp_path / "journal")
        assert [m.config["P"] for m in result.ranking] == [right]


def test_a_masked_array_is_passed_as_its_data():
    n, x, y = (problem := doubling()).arguments
    masked = replace(problem, arguments=[n, np.ma.array(x, mask=x > 1.5), y])
    assert tunefork.run(masked, {"P": 0}).ok
