"""What is particular to CUDA. Planning and compiling need no GPU; launching does."""

import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from paths import ROOT
from small_problems import X, doubling, quickly, statuses

import tunefork
from benchmarks.faults import faulty_problem, in_language
from tunefork import Constant, InOut, Launch, Local, Output, Problem, Space, TuningError
from tunefork.problem_files.python_file import problems_in
from tunefork.tuner.problem.macros import template_parameters
from tunefork.tuner.problem.problem import planner_for
from tunefork.tuner.runtimes import device_checks
from tunefork.tuner.runtimes.discovery import select
from tunefork.tuner.runtimes.plan import Program
from tunefork.tuner.runtimes.runtime import DriverError

cuda = pytest.importorskip("tunefork.tuner.runtimes.cuda", reason="needs the extra `cuda`")

EXAMPLES = ROOT / "examples/cuda"
SCALE = """__constant__ float factors[2];
    namespace ours { template <typename T, int WHICH>
    __global__ void scale(const T* x, T* y) { y[threadIdx.x] = factors[WHICH] * x[threadIdx.x]; } }
"""


def scaling(x=X, expected=2 * X, factors=(3, 2)):
    arguments = [x, Constant("factors", np.float32(factors)), Output(np.empty_like(X), expected)]
    space = Space({"WHICH": [0, 1], "T": ["float"]})
    return Problem(SCALE, "ours::scale<T, WHICH>", space, arguments, [256], [256], language="cuda")


def build(problem, index=0):
    (program,) = {step.program for step in planner_for(problem).plan(problem.space[index])}
    return cuda.compile_for("sm_90", program)


@pytest.mark.parametrize("example", ["gemm", "reduction"])
def test_the_examples_compile(example):
    problem = problems_in(EXAMPLES / f"{example}.py")
    assert problem.language == "cuda"
    binary = build(problem, len(problem.space) - 1)
    assert binary.code.startswith(b"\x7fELF")
    assert len(binary.resources) == len(problem.launches or [problem])
    assert all(0 < used["registers"] <= 255 for used in binary.resources.values())


def test_parameters_become_template_arguments_and_not_defines():
    (step,) = planner_for(scaling()).plan({"WHICH": 1, "T": "float"})
    assert step.kernel == "ours::scale<float, 1>"
    assert "#define" not in step.program.source
    assert build(scaling(), 1).mangled[step.kernel].startswith("_ZN4ours5scaleIfLi1E")


def test_only_the_names_that_a_template_declares_are_its_parameters():
    text = "template<class A, unsigned int B = C * D, bool E=F, typename... G> // template <int H>"
    assert template_parameters(text) == {"A", "B", "E", "G"}


def test_a_template_argument_may_name_a_define_in_turn():
    problem = replace(scaling(), name="ours::scale<T, LAST>", defines={"LAST": "WHICH ? 1 : 0"})
    assert list(build(problem, 1).resources) == ["ours::scale<float, 1 ? 1 : 0>"]


def test_a_template_parameter_that_the_preprocessor_tests_is_refused():
    with pytest.raises(TuningError, match="WHICH is a template's parameter"):
        replace(scaling(), source=f"#if 0 || \\\n WHICH == 1\n#endif\n{SCALE}")
    assert replace(scaling(), source=f"#if 1 // not WHICH\n#endif\n{SCALE}")


def test_launches_of_one_source_cannot_give_a_constant_two_values():
    launches = [Launch("k", [Constant("c", np.float32(value))], [1]) for value in (1, 1, 2)]
    problem = Problem("k", "k", launches=launches, language="cuda")
    assert len(planner_for(replace(problem, launches=launches[:2])).plan({})) == 2
    with pytest.raises(TuningError, match="Constant c has two values"):
        planner_for(problem).plan({})


def test_options_that_make_no_machine_code_are_explained():
    with pytest.raises(DriverError, match="-arch=sm_90"):
        build(replace(scaling(), options="-arch=compute_90"))


def test_a_further_problem_in_another_language_is_refused_at_the_start():
    further = replace(doubling(), language="cuda")
    with pytest.raises(TuningError, match=r"validate_on\[0\] is in cuda"):
        quickly(doubling(), final=tunefork.Final(validate_on=further))


def test_options_reach_the_compiler_and_spills_are_counted():
    source = """__global__ void k(float* x) {
        float v[64];
        for (int i = 0; i < 64; i++) v[i] = x[i * threadIdx.x];
        __syncthreads();
        for (int i = 0; i < 64; i++) x[i * threadIdx.x] = v[63 - i];
    }"""
    roomy = Problem(source, "k", global_size=[1], language="cuda")
    assert build(roomy).resources["k"]["spill_bytes"] == 0
    tight = build(replace(roomy, options="-maxrregcount=32")).resources["k"]
    assert tight["registers"] <= 32
    assert tight["spill_bytes"] > 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__global__ void k() {\n nothing; }", r'\(2\).*"nothing"'),
        ("int x;", '"k" is undefined'),
        (
            "__global__ void k() { __shared__ volatile int x[99999]; *x = 1; }",
            "^ptxas error.*shared",
        ),
    ],
)
def test_the_compilers_words_are_kept(source, message):
    with pytest.raises(DriverError, match=message):
        build(Problem(source, "k", Space({"P": [1]}), global_size=[1], language="cuda"))


def test_the_scan_kernels_compile():
    prelude = in_language("cuda", faulty_problem([0])).source[0]
    source = prelude + Path(device_checks.__file__).with_suffix(".cl").read_text()
    kernels = ("checksum", *(f"compare_{t}" for t in ("uint8", "float16", "float32", "float64")))
    binary = cuda.compile_for("sm_90", Program(source, ("-DSPAN=64",), kernels))
    assert set(binary.resources) == set(kernels)


def test_what_only_cuda_has_is_refused_in_opencl():
    with pytest.raises(TuningError, match="language='cuda'"):
        replace(scaling(), language="opencl")
    with pytest.raises(TuningError, match="cannot be the name of a kernel"):
        Launch("k<1>\n#error", [], [1])


def test_without_the_extra_or_a_gpu_the_error_says_which(monkeypatch):
    if not any(device.language == "cuda" for device in tunefork.devices()):
        with pytest.raises(TuningError, match=r"NVIDIA.*driver"):
            tunefork.tune(scaling())
    monkeypatch.setitem(sys.modules, "cuda", None)
    with pytest.raises(TuningError, match=r"pip install '\.\[cuda\]'"):
        tunefork.tune(scaling())
    assert {device.language for device in tunefork.devices()} == {"opencl"}


@pytest.mark.parametrize(
    ("driver", "architecture", "complaint"),
    [
        (13000, "90", ""),
        (13000, "70", "sm_70 is too old.*cuda12"),
        (12040, "90", "CUDA 12.*cuda12"),
    ],
)
def test_old_gpus_and_drivers_are_unusable_and_hidden_gpus_not_counted(
    monkeypatch, driver, architecture, complaint
):
    if cuda.version() < (13, 0):
        pytest.skip("needs CUDA 13's NVRTC")
    gpu = Mock(device_id=0, arch=architecture, properties=Mock(multiprocessor_count=80))
    gpu.name = "A GPU"
    answers = {"cuInit": [], "cuDeviceGetCount": [1], "cuDriverGetVersion": [driver]}
    answers |= {"cuDeviceTotalMem": [1 << 30], "cuDeviceGetPCIBusId": [b"0000:3b:00.0\0   "]}
    for name, values in answers.items():
        monkeypatch.setattr(cuda.driver, name, Mock(return_value=(0, *values)))
    monkeypatch.setattr("cuda.core.Device", [gpu].__getitem__)
    (device,) = tunefork.devices("cuda")
    assert device._pci_address == "0000:3b:00.0"
    assert bool(device._unusable) == bool(complaint)
    if complaint:
        with pytest.raises(TuningError, match=f"A GPU cannot be used.*{complaint}"):
            tunefork.tune(scaling())


class Foreign:
    """An array of some other library's."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_launches_that_name_one_foreign_array_share_its_copy():
    x, y = Foreign(X), Output(Foreign(X), expected=Foreign(2 * X))
    launches = [Launch("k", [x, y], [1])] * 2
    planner = planner_for(Problem("k", "k", launches=launches))
    assert len(planner.buffers) == 2
    np.testing.assert_array_equal(2 * planner.buffers[0], y.expected)


@pytest.mark.cuda
def test_templates_and_constants_on_a_gpu():
    result = tunefork.tune(scaling(), objective="time_ms + registers")
    assert statuses(result) == ["wrong_result", "ok"]
    assert all(m.metrics["registers"] > 0 for m in result.measurements)
    too_many = tunefork.run(scaling(factors=[1, 2, 3]), {"WHICH": 0, "T": "float"})
    assert "factors holds 8 bytes, and was given 12" in too_many.message


@pytest.mark.cuda
def test_dynamic_shared_memory_goes_past_48_kib_and_up_to_the_devices_limit():
    source = """__global__ void k(int* y) {
        extern __shared__ volatile int room[];
        room[KIB * 256 - 1] = 7;
        *y = room[KIB * 256 - 1];
    }"""
    most = select(language="cuda").local_memory >> 10
    arguments = [Output(np.zeros(1, np.int32), 7), Local("KIB * 1024")]
    space = Space({"KIB": [64, most, most + 1]})
    result = quickly(Problem(source, "k", space, arguments, [1], language="cuda"))
    assert statuses(result) == ["ok", "ok"]


@pytest.mark.cuda
def test_a_scalar_of_the_wrong_size_is_refused():
    problem = doubling()
    problem = replace(problem, arguments=[np.int64(len(X)), *problem.arguments[1:]])
    assert "8 bytes, not 4" in tunefork.run(in_language("cuda", problem), {"P": 0}).message


@pytest.mark.cuda
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_arrays_on_the_gpu_are_arguments_and_stay_as_they_were(library):
    module = pytest.importorskip(library)
    x = module.asarray(X, **({"device": "cuda"} if library == "torch" else {}))
    problem = doubling("y[i] += x[i];", output=InOut(x, expected=2 * x))
    problem = replace(problem, arguments=[problem.arguments[0], x, problem.arguments[2]])
    assert statuses(quickly(in_language("cuda", problem))) == ["ok"]
    assert x.tolist() == X.tolist()
