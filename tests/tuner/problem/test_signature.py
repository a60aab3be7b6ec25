"""Arguments are checked against what the kernel declares, in every language."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from small_problems import N, X, doubling, quickly, statuses

import tunefork
from tunefork import InOut, Launch, Local, Output, Problem, Scratch, Space, TuningError
from tunefork.tuner.problem.problem import planner_for
from tunefork.tuner.problem.signature import mismatches
from tunefork.tuner.runtimes.declarations import c_signatures, file_scope, typedefs
from tunefork.tuner.runtimes.opencl import _with_users_line_numbers
from tunefork.tuner.runtimes.plan import Program

needs_compilers = pytest.mark.skipif(not shutil.which("c++"), reason="needs C and C++ compilers")
PAIR = np.dtype([("a", "f4"), ("b", "i4")])


def array(dtype):
    return np.ones(4, dtype)


def step_of(*arguments, source="k", name="k", language="opencl"):
    problem = Problem(source, name, arguments=arguments, global_size=[1], language=language)
    return planner_for(problem).plan({})[0]


def complaints(declared, argument):
    return [m.message for m in mismatches(step_of(argument), [("x", declared)], True)]


@pytest.mark.parametrize(
    ("declared", "argument"),
    [
        ("const float *", array("f4")),
        ("float4*", array("f4")),
        ("float2*", array("c8")),
        ("const std::complex<double> *", array("c16")),
        ("__complex__ float", np.complex64(1)),
        ("half*", array("u2")),
        ("ushort*", array("f2")),
        ("__nv_bfloat162 *", array("i2")),
        ("uint4 *", array("f2")),
        ("particle*", array("u1")),
        ("real*", array("f8")),
        ("void *", array("f8")),
        ("char*", array("f8")),
        ("unsigned*", array("i4")),
        ("long long unsigned int", np.int64(1)),
        ("long double*", array(np.longdouble)),
        ("bool*", array(bool)),
        ("int*", array(PAIR)),
        ("float**", array("u8")),
        ("float*", np.uint64(0)),
        ("float", np.int32(0)),
        ("float*", Scratch(16, np.uint8)),
        ("Span<float *>", np.ones((), PAIR)),
        ("Wrapper<float>", array("f8")),
        ("__local float*", Local(16)),
    ],
)
def test_usual_views_pass(declared, argument):
    assert complaints(declared, argument) == []


@pytest.mark.parametrize(
    ("declared", "argument", "given"),
    [
        ("float*", array("f8"), "float64"),
        ("float (*)[4]", array("f8"), "float64"),
        ("double2*", array("c8"), "complex64"),
        ("std::complex<float>*", array("c16"), "complex128"),
        ("int*", array("i8"), "int64"),
        ("int*", array(bool), "bool"),
        ("unsigned int *", array("f4"), "float32"),
        ("float*", array("u1"), "uint8"),
        ("__half *", array("f4"), "float32"),
        ("__nv_bfloat16 *", array("f2"), "float16"),
        ("float", np.int32(1), "int32"),
        ("int", np.float32(1), "float32"),
        ("float", np.float64(0), "float64, which has 8 bytes, not 4"),
        ("long unsigned int", np.int32(1), "int32, which has 4 bytes, not 8"),
        ("long", array("i8"), "int64 values in an array"),
        ("thing*", np.float64(1), "a scalar float64"),
        ("float*", Local(16), "a Local"),
        ("__local float*", array("f4"), "float32 values in an array, not a Local"),
    ],
)
def test_other_types_are_named(declared, argument, given):
    (message,) = complaints(declared, argument)
    assert f"x is declared as {declared}, but was given {given}" in message


def test_only_typedefs_that_surely_hold_are_resolved():
    source = """typedef float real; typedef real* row; // typedef int real;
        #if WIDE
        typedef double wide;
        #endif
        void f() { typedef int local; }
        typedef enum { no, yes } bool;"""
    assert typedefs(file_scope(source)) == {"real": "float", "row": "float*", "bool": "enum bool"}


def test_a_typedef_in_the_branch_that_the_compiler_takes_is_checked():
    source = """#if defined(__OPENCL_VERSION__) && BITS == 64
        typedef double real; // typedef int real;
        #else
        typedef float real;
        #endif
        typedef real element;
        __kernel void k(__global const element* x, __global float* y) { *y = *x + MISTAKE; }"""
    space = Space({"BITS": [32, 64], "MISTAKE": ["0", "nothing"]})
    arguments = [array("f8"), Output(np.zeros(1, np.float32))]
    single, _, double, broken = quickly(Problem(source, "k", space, arguments, [1])).measurements
    assert "declared as float*, but was given float64" in single.message
    assert double.ok
    assert "<kernel>:7:" in broken.message


@pytest.mark.parametrize(
    ("source", "reported", "shown"),
    [
        ("#define A 1\n#define B 2\n#line 1\ntext", (10, 2), (7, 2)),
        ("#line 1\ntext", (2, 5), (1, 4)),
        ("a program\nof tunefork's own", (2, 1), (2, 1)),
    ],
)
def test_nvidias_line_numbers_count_from_the_users_text(source, reported, shown):
    messages = "<kernel>:{}:83: error: unknown name\n<kernel>:{}:17: note: expanded from macro"
    renumbered = _with_users_line_numbers(messages.format(*reported), Program(source, ()))
    assert renumbered == messages.format(*shown)


def test_c_definitions_are_read_and_unusual_ones_left_alone():
    source = """void f(); void g(int n, ...) { f(1); } void old(n) int n; {} void none(void) {}
        void f(int n, const float a[n][n], double*restrict b, int (*c)(int, int)) {}"""
    assert c_signatures(source, ["f", "g", "old", "none"]) == {
        "f": [
            ("n", "int"),
            ("a", "const float*"),
            ("b", "double*restrict"),
            ("", "int (*c)(int, int)"),
        ],
        "none": [],
    }


@pytest.mark.parametrize(
    "language",
    [
        "opencl",
        pytest.param("c", marks=needs_compilers),
        pytest.param("c++", marks=needs_compilers),
    ],
)
def test_a_type_that_depends_on_the_configuration_is_checked_without_expected_values(language):
    kernel = language == "opencl"
    start, space = ("__kernel", "__global") if kernel else ("#include <stddef.h>\nstatic", "")
    source = f"""{start} void copy({space} const T* x, {space} float* y);
        typedef float real;
        {start} void first({space} const T* x, real by, {space} real* y) {{ *y = by * *x; }}"""
    problem = Problem(
        source,
        "first",
        Space({"T": ["double", "float"]}),
        [X, np.float32(2), Output(np.zeros(1, np.float32))],
        [1] if kernel else None,
        language=language,
    )
    wrong, right = quickly(problem).measurements
    assert (wrong.status, right.status) == ("launch_error", "ok")
    assert "double*, but was given float32" in wrong.message
    problem = replace(problem, arguments=[X, np.int32(2), problem.arguments[2]])
    assert "as float, but was given int32" in tunefork.run(problem, {"T": "float"}).message
    problem = replace(problem, arguments=[X])
    assert "takes 3 arguments, not 1" in tunefork.run(problem, {"T": "float"}).message


@pytest.mark.parametrize(
    ("start", "name"), [('extern "C"', "k"), ("", "k"), ("template <class U>", "k<half2>")]
)
def test_cuda_reports_its_signatures(start, name):
    cuda = pytest.importorskip("tunefork.tuner.runtimes.cuda", reason="needs the extra `cuda`")
    source = f"""#include <cuda_fp16.h>
        typedef float real; typedef half2 U;
        {start} __global__ void k(const real* __restrict__ x, U* h, size_t n) {{}}"""
    arguments = array("f8"), Local(4), array("f2"), np.int32(1)
    step = step_of(*arguments, source=source, name=name, language="cuda")
    signature = cuda.compile_for("sm_90", step.program).signatures[name]
    wide, narrow = (m.message for m in mismatches(step, signature, False))
    assert "const float *, but was given float64" in wide
    assert narrow.startswith("arguments[3]")
    assert "unsigned long, but was given int32" in narrow


def test_the_reference_kernel_is_checked_too():
    output = Output(np.empty_like(X))
    problem = doubling(x=X.astype(float), output=output)
    reference = Launch("twice", problem.arguments, [N])
    with pytest.raises(TuningError, match=r"reference.*float\*, but was given float64"):
        quickly(replace(problem, reference=reference))


@needs_compilers
def test_any_view_passes_if_the_result_is_right():
    source = "void negate(unsigned* x) { *x ^= 1u << BIT; }"
    x = InOut(np.float32([3]), expected=-3)
    result = quickly(Problem(source, "negate", Space({"BIT": [31, 30]}), [x], language="c"))
    assert statuses(result) == ["ok", "wrong_result"]


@needs_compilers
def test_a_wrong_result_from_a_column_major_array_says_how_it_was_copied():
    source = """void copy(int down, int across, float* a, float* b) {
        for (int i = 0; i < 32; i++) b[i] = a[i / 8 * down + i % 8 * across];
    }"""
    a = np.asfortranarray(np.arange(32, dtype="f4").reshape(4, 8))
    arguments = [*(np.int32(s // 4) for s in a.strides), a, Output(np.zeros((4, 8), "f4"), a)]
    message = tunefork.run(Problem(source, "copy", arguments=arguments, language="c")).message
    assert "30 of 32 values differ" in message
    assert "copied in row-major order" in message


@needs_compilers
def test_a_masked_output_and_a_reference_that_reads_a_parameter_are_explained():
    source = """void fill(float* y) { for (int i = 0; i < 4; i++) y[i] = STEP; }
        void masked(float* y) { y[0] = 1; }"""
    y, space = Output(np.zeros(4, np.float32)), Space({"STEP": [1, 2]})
    problem = Problem(source, "fill", space, [y], language="c", reference=Launch("fill", [y]))
    assert "built once, with STEP=1" in tunefork.run(problem, {"STEP": 2}).message
    masked = replace(problem, name="masked", reference=None)
    assert "masks them on purpose, pass an InOut" in tunefork.run(masked, {"STEP": 1}).message


def test_a_folder_with_spaces_may_be_an_option(tmp_path):
    (folder := tmp_path / "Ada's folder with spaces").mkdir()
    (folder / "two.h").write_text("#define TWO 2")
    problem = doubling("y[i] = TWO * x[i];", prelude='#include "two.h"')
    forms = ["-I", str(folder)], ["-I", folder], [f"-I{folder}"], f'-I "{folder}"'
    problems = [replace(problem, options=options) for options in forms]
    assert len({planner_for(each).plan({"P": 0}) for each in problems}) == 1
    assert tunefork.run(problems[0], {"P": 0}, runs=1).message == ""


@pytest.mark.parametrize("name", ["k.cpp", "my kernels/k.cuh", "K.CL", "/a/k.ocl\n", "../k.c++"])
def test_a_file_name_as_source_suggests_a_path(name):
    with pytest.raises(TuningError, match="give Path"):
        Problem(name, "k", global_size=[1])
    assert Problem(["// from k.cl", "#define HALF 0.f", "k"], "k", global_size=[1])
