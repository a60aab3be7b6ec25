"""The built-in kernels compute correct results on the default device."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from bare_launch import launch
from paths import ROOT
from scipy.signal import convolve2d

import tunefork
from benchmarks.verify_kernels import PRECISIONS, cases, faults, verify
from tunefork import kernels
from tunefork.kernels.catalogue import FAMILIES
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.runtimes.discovery import select
from tunefork.tuner.runtimes.opencl import OpenCLRuntime

CASES = list(cases())
# One precision for each family and variant, in rotation.
ROTATING = [CASES[first + n % 5] for n, first in enumerate(range(0, len(CASES), len(PRECISIONS)))]
GENERAL = ["axpy", "dot", "gemv", "ger", "pad", "padtranspose", "gemm_direct", "invert", "conv2d"]

needs_oclgrind = pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")


@pytest.fixture(autouse=True)
def one_compiler(monkeypatch):
    monkeypatch.setenv("TUNEFORK_COMPILERS", "1")


@pytest.fixture(scope="module")
def runtime():
    return OpenCLRuntime(select())


# The matrix products are slow to compile, and test_gemm.py launches them.
@pytest.mark.parametrize("case", [c for c in ROTATING if "gemm" not in c.family], ids=str)
def test_a_sample_is_right(case):
    problem = case.problem(case.draw_sizes(seed=0))
    assert faults(problem, samples=1, seed=0) == (1, [])


@pytest.mark.sweep
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_larger_sample_is_right_in_every_precision(case):
    tried, wrong = verify(case, samples=4, seed=1)
    assert tried
    assert not wrong


@pytest.mark.parametrize("name", GENERAL)
def test_general_kernels_accept_size_one_and_prime_sizes(name, runtime):
    family = FAMILIES[name]
    for sides in (1, 1, 1), (1, 101, 3), (67, 1, 37), (37, 131, 1):
        sizes = {key: side for key, side in zip("mnk", sides, strict=True) if key in family.sizes}
        for problem in family.problems(sizes):
            job = KernelJob(problem, select())
            assert not launch(runtime, job, job.space[len(job.space) // 3]), sizes


@pytest.mark.parametrize(
    "problem",
    [
        lambda: kernels.gemv(5, 9, "complex64", variant="general", alpha=1 - 2j, beta=0.5j),
        lambda: kernels.invert(21, "complex128", block=8),
        lambda: kernels.invert(300, block=256),
        lambda: kernels.pad(5, 9, multiple=7, alpha=-3),
    ],
)
def test_other_settings(problem, runtime):
    job = KernelJob(problem(), select())
    assert not launch(runtime, job, job.space[0])


def test_conv2d_is_a_convolution_with_a_filter_of_any_shape():
    problem = kernels.conv2d(9, 12, filter_size=(2, 5))
    config = {"WGSX": 8, "WGSY": 2, "WPTX": 4, "WPTY": 2, "VW": 4}
    trial = tunefork.run(problem, config | {"LOCAL": 1, "PAD": 1, "UNROLL": 1}, runs=1)
    _, _, image, weights, _ = problem.arguments
    assert trial.ok
    np.testing.assert_array_equal(trial.outputs[0], convolve2d(image, weights, "valid"))


def test_one_term_dropped_from_a_million_halves_is_found():
    problem = kernels.dot(1_000_001, "float16")
    source = [path.read_text().replace("first < n % VW", "false") for path in problem.source]
    _, wrong = faults(replace(problem, source=source, space=problem.space.where("VW == 2")), 1, 0)
    assert "wrong_result" in wrong[0]


def oclgrind(*arguments, options="-w"):
    """Oclgrind's error reports, which do not change its exit status."""
    root = ROOT
    script = [sys.executable, root / "tests" / "bare_launch.py", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(root), "TUNEFORK_DEVICE": "Oclgrind"}
    checks = ["--data-races", "--uniform-writes", "--max-errors", "3"]
    done = subprocess.run(
        ["oclgrind", *checks, "--build-options", options, *script],
        env=environment | {"PYOPENCL_NO_CACHE": "1", "PYTHONWARNINGS": "ignore"},
        capture_output=True,
        text=True,
    )
    # The optimiser may use an integer that is too wide for the simulator, or an intrinsic it lacks.
    if "FATAL ERROR" in done.stderr and "opt-disable" not in options:
        return oclgrind(*arguments, options=f"{options} -cl-opt-disable")
    assert "Oclgrind" in done.stdout, done.stderr
    return done.stderr or done.returncode


@pytest.mark.sweep
@needs_oclgrind
@pytest.mark.parametrize("case", CASES, ids=str)
def test_oclgrind_finds_no_race_or_bad_access(case):
    seed = PRECISIONS.index(case.precision)
    assert not oclgrind(case.family, case.choice, case.precision, seed)


@pytest.mark.sweep
@needs_oclgrind
@pytest.mark.parametrize(
    ("family", "right", "wrong", "complaint"),
    [
        ("transpose", "barrier(CLK_LOCAL_MEM_FENCE);", "", "data race"),
        ("conv2d", "min(y, height - 1)", "y", "Invalid read"),
    ],
)
def test_oclgrind_finds_an_injected_fault(family, right, wrong, complaint):
    assert complaint in oclgrind(family, "default", "float32", 0, right, wrong)
