"""The built-in kernels' definitions, tested without launching anything."""

import re
import shutil
import subprocess
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from benchmarks.verify_kernels import PRECISIONS, cases
from tunefork import TuningError, kernels
from tunefork.database.keys import with_single_config
from tunefork.kernels.catalogue import FAMILIES, VARIANTS, in_language, variant_of
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.problem.problem import planner_for
from tunefork.tuner.problem.signature import mismatches
from tunefork.tuner.problem.verification import mismatch, tolerances
from tunefork.tuner.runtimes.discovery import select


def square(name, side, precision=None, device=None):
    sizes = dict.fromkeys(FAMILIES[name].sizes, side)
    return FAMILIES[name].problems(sizes, precision, device=device)


def test_every_family_is_exported():
    assert sorted(FAMILIES) == kernels.__all__
    assert all(getattr(kernels, name) is family.factory for name, family in FAMILIES.items())


def test_gemv_gives_its_three_variants():
    names = [problem.name for problem in kernels.gemv(3, 5)]
    assert names == ["gemv_general", "gemv_fast", "gemv_fast_rot"]
    assert "WGS3" in kernels.gemv(3, 5, variant="fast_rot").space.parameters


@pytest.mark.parametrize("name", FAMILIES)
def test_float16_details_record_the_arithmetic_type(name):
    assert square(name, 128, np.float16)[0].details["computed_in"] == "float32"
    assert "computed_in" not in square(name, 128, 3232)[0].details


@pytest.mark.parametrize("name", FAMILIES)
def test_the_error_for_a_device_without_doubles_names_the_precision(name):
    with pytest.raises(TuningError, match="complex128"):
        KernelJob(square(name, 128, "complex128")[0], replace(select(), fp64=False))


@pytest.mark.skipif(not shutil.which("cpp"), reason="needs a C preprocessor")
@pytest.mark.parametrize("case", [c for c in cases() if c.precision == "float32"], ids=str)
def test_every_parameter_changes_the_code(case):
    sizes = dict.fromkeys(FAMILIES[case.family].sizes, 1 << 20 if case.family == "dot" else 512)
    problem = case.problem(sizes)
    space, planner = problem.space, planner_for(problem)

    def code(index):
        if name == "WAVE":  # matmul's, which is meant to change only the launches
            return [step.global_size for step in planner.plan(space[index])]
        source = planner.plan(space[index])[0].program.source
        return subprocess.check_output(["cpp", "-P"], input=source, text=True)

    for column, (name, values) in enumerate(space.parameters.items()):
        bumped = space.codes.copy()
        bumped[:, column] = (bumped[:, column] + 1) % len(values)
        others = space.find(bumped)
        # A parameter may apply only beside some values of the others, or never vary alone.
        pairs = np.flatnonzero((others >= 0) & (others != np.arange(len(space))))
        tried = np.random.default_rng(0).permutation(pairs)[:20]
        assert not len(tried) or any(code(i) != code(others[i]) for i in tried), name


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("n", [1, 257, 1_000_003])
def test_a_sum_passes_in_any_order_and_fails_without_its_smallest_term(precision, n):
    job = KernelJob(kernels.dot(n, precision), select())
    x, y, output = job.problem.arguments
    expected = job.data.expected[output]
    limits = tolerances(expected, output.rtol, output.atol)
    terms = x.astype(np.result_type(x, np.float32)) * y

    def passes(total):
        return mismatch(np.full(1, total, x.dtype), expected, limits, None) is None

    assert passes(terms.cumsum()[-1])
    assert passes(np.random.default_rng(0).permutation(terms).cumsum()[-1])
    assert not passes(np.delete(terms, np.argmin(abs(terms))).sum())


def test_doubles_summed_as_floats_do_not_pass():
    job = KernelJob(kernels.dot(1000, "float64"), select())
    x, y, output = job.problem.arguments
    total = x.astype(np.float32) @ y.astype(np.float32)
    assert abs(total - job.data.expected[output][0]) > output.atol + output.rtol * abs(total)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("size", [0, -128, 128.0, "128", True, None, 1 << 31, 1 << 70])
def test_bad_sizes_are_refused(name, size):
    with pytest.raises(TuningError):
        square(name, size)


def refusal(name, device=None):
    """The message for arrays of 256 MiB, which must come before any is made."""
    tracemalloc.start()
    try:
        with pytest.raises(TuningError, match="too large") as caught:
            square(name, 1 << 26 if name in ("axpy", "dot") else 1 << 13, device=device)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
    return str(caught.value)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_size_beyond_the_device_is_refused_with_one_that_fits(name):
    device = replace(select(), name="Tiny", global_memory=40 << 20)
    message = refusal(name, device)
    offered = re.findall(r"\b([mnk])=(\d+)", message.rpartition(";")[2])
    problem = FAMILIES[name].problems({key: int(size) for key, size in offered}, device=device)[0]
    assert "Tiny" in message
    assert KernelJob(problem, device).data_bytes > 1 << 20


@pytest.mark.parametrize("name", FAMILIES)
def test_a_size_beyond_the_host_is_refused(name, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=200 << 20))
    assert "is free" in refusal(name)


def test_a_size_narrows_the_space():
    assert {c["TRA_DIM"] * c["TRA_WPT"] for c in kernels.transpose(24, 64).space} == {4, 8}
    assert {c["VW2"] for c in kernels.gemv(7, 6, variant="fast").space} == {1, 2}


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: kernels.transpose(7, 8), "m must be a multiple of 4, such as 8; padtranspose"),
        (lambda: kernels.copy(8, 13), "n must be a multiple of 8, such as 16; pad"),
        (lambda: kernels.gemv(variant="fats"), "did you mean 'fast'"),
        (lambda: kernels.axpy(precision="float8"), "unknown precision"),
        (lambda: kernels.axpy(alpha=1j), "is complex"),
        (lambda: kernels.axpy(alpha=float("nan")), "alpha must be a number"),
        (lambda: kernels.ger(alpha="2"), "alpha must be a number"),
        (lambda: kernels.gemv(precision=16, beta=1e6), "beta must be a number"),
        (lambda: kernels.pad(multiple=0), "multiple must be"),
        (lambda: kernels.pad(multiple=1 << 20), "would fit"),
        (lambda: kernels.invert(block=48), "block must be one of"),
        (lambda: kernels.conv2d(filter_size=(3, 99)), "up to 33"),
        (lambda: kernels.conv2d(filter_size=(3, 3, 3)), "filter_size must be"),
    ],
)
def test_errors_name_the_invalid_argument(define, message):
    with pytest.raises(TuningError, match=message):
        define()


@pytest.mark.parametrize("name", VARIANTS)
def test_each_kernel_compiles_as_cuda_and_takes_its_arguments(name):
    cuda = pytest.importorskip("tunefork.tuner.runtimes.cuda")
    variant = VARIANTS[name]
    for precision in "float16", "complex64":
        problem = in_language(variant.shape_only_problem(precision, None), "cuda")
        assert variant_of(problem) is variant
        config = variant.rules.default
        step = planner_for(with_single_config(problem, config)).plan(config)[-1]
        signature = cuda.compile_for("sm_90", step.program).signatures[step.kernel]
        assert not list(mismatches(step, signature, passes_local_memory=False))
