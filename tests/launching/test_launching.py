"""Launching on the caller's own queue and arrays."""

import gc
import time
import weakref
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pyopencl.tools
import pytest
from pyopencl.array import to_device
from pyopencl.tools import SVMAllocator
from stored_winners import SCALE, database, scaling, won  # noqa: F401

import tunefork
from benchmarks.database import round_trip
from tunefork import Final, InOut, Launcher, TuningError, kernels, override_parameters
from tunefork.database import storage
from tunefork.database.overrides import as_runnable
from tunefork.database.resolve import resolve_keys
from tunefork.kernels.catalogue import FAMILIES, VARIANTS
from tunefork.tuner.errors import InputError
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.problem.arguments import Output, WrittenArray, array_of, is_buffer
from tunefork.tuner.problem.verification import mismatch, poison_for, tolerances
from tunefork.tuner.runtimes.discovery import select
from tunefork.tuner.runtimes.opencl import opencl_devices

QUICKLY = {"budget": 1, "runs": 1, "final": Final(finalists=0)}
PRECISIONS = ["float16", "float32", "float64", "complex64", "complex128"]


@pytest.fixture(scope="module")
def queue():
    return cl.CommandQueue(cl.Context([opencl_devices()[select().index]]))


def ones(queue, *shape, dtype=np.float32):
    return to_device(queue, np.ones(shape, dtype))


def assert_right(launcher, queue, problem, **keywords):
    """On the problem's own data, against its own reference."""
    buffers = [a for a in problem.arguments if is_buffer(a)]
    starts = [poison_for(b.array, None) if isinstance(b, Output) else array_of(b) for b in buffers]
    arrays = [to_device(queue, np.ascontiguousarray(start)) for start in starts]
    factors = [a for a in problem.arguments if isinstance(a, np.inexact)]
    launcher(*arrays, **dict(zip(["alpha", "beta"], factors, strict=False)), **keywords)
    for output, array in zip(buffers, arrays, strict=True):
        if isinstance(output, WrittenArray):
            expected = KernelJob(problem, select()).data.expected[output]
            limits = tolerances(expected, output.rtol, output.atol)
            assert mismatch(array.get(), expected, limits, None) is None, launcher.parameters


def test_a_winner_reaches_a_launch_in_another_process():
    assert "right to" in round_trip(side=32, budget=1, repeats=1)


def test_an_override_changes_the_next_launch_and_only_then_is_anything_built(queue, monkeypatch):
    telling = scaling(source=SCALE.replace("*= factor", "= factor * WPT"))
    launcher, x = Launcher(telling, queue), ones(queue, 256)
    with pytest.raises(TuningError, match="nothing is stored"):
        launcher(256, 1, x)
    for width, store in (2, False), (4, True):
        override_parameters(telling, "float32", {"WGS": 16, "WPT": width}, queue, store=store)
        launcher(256, 3, x)
        assert set(x.get()) == {3 * width}
    monkeypatch.setattr(storage, "entries", None)
    monkeypatch.setattr(cl, "Kernel", None)
    launcher(np.int32(256), 0.5, x.data).wait()
    assert set(x.get()) == {2}


def test_a_call_just_before_a_write_does_not_hide_it_from_the_next(queue, monkeypatch):
    """`storage.remove` tells launchers nothing, just as another process cannot."""
    monkeypatch.setattr(storage, "SECONDS_BETWEEN_LOOKS", 0.3)
    launcher, x = Launcher(problem := scaling(), queue), ones(queue, 256)
    override_parameters(problem, "float32", problem.space[0], queue, store=True)
    launcher(256, 1, x).wait()
    time.sleep(0.3)
    launcher(256, 1, x)
    storage.remove(storage.entries())
    with pytest.raises(TuningError, match="nothing is stored"):
        launcher(256, 1, x)


def test_shared_virtual_memory_is_refused_by_name(queue):
    if not queue.device.version.startswith("OpenCL 3") or not queue.device.svm_capabilities:
        pytest.skip("the device has no shared virtual memory")
    allocator = SVMAllocator(queue.context, queue=queue)
    x, y = (to_device(queue, np.ones(8, np.float32), allocator) for _ in range(2))
    with pytest.raises(TuningError, match="array 1 of axpy is in shared virtual memory"):
        Launcher("axpy", queue)(x, y)


def test_tuning_on_first_use_keeps_the_arrays_and_happens_once_for_a_size(queue):
    measured, x = [], ones(queue, 64)
    settings = QUICKLY | {"callback": measured.append}
    for launches in 1, 2:
        launcher = Launcher(scaling, queue, tune=settings)
        launcher(64, 3, x, n=64)
        gc.collect()
        assert set(x.get()) == {3**launches}
        assert (launcher.parameters, launcher.parameters.origin) == (
            measured[0].config,
            "this size",
        )
    assert len(measured) == len(storage.entries()) == 1


def test_several_launches_with_scratch_at_the_callers_sizes(queue):
    dot, total = Launcher("Xdot", queue), ones(queue, 1)
    for n in 5, 200:
        dot(ones(queue, n), 3 * ones(queue, n), total)
        assert total.get() == [3 * n]


def test_scalars_are_the_callers_and_a_beta_of_zero_ignores_the_output(queue):
    gemv = Launcher("gemv", queue)
    a, x, y = ones(queue, 3, 5), ones(queue, 5), to_device(queue, np.full(3, np.nan, np.float32))
    gemv(a, x, y)
    assert set(y.get()) == {5}
    gemv(a.data, x.data, y.data, m=3, n=5, precision=32, alpha=2, beta=-1)
    assert set(y.get()) == {5}


def test_gemv_launches_the_fastest_variant_or_the_one_overridden_last():
    def first():
        return tunefork.retrieve_parameters("gemv", 32, size=8).explanation.partition(":")[0]

    for problem, time_ms in zip(kernels.gemv(8, 8), [3, 1, 2], strict=True):
        won(problem, problem.space[0], time_ms, select())
    assert first() == "gemv_fast"
    override_parameters("gemv", 32, tunefork.retrieve_parameters("gemv", 32) | {"WPT2": 2})
    assert first() == "gemv_fast"
    override_parameters("gemv", 32, {"WGS3": 16, "WPT3": 4, "VW3": 1})
    assert first() == "gemv_fast_rot"


def test_the_problems_of_earlier_sizes_are_freed(queue):
    arrays, x = [], ones(queue, 512)

    def make(n):
        problem = scaling(n)
        arrays.append(weakref.ref(problem.arguments[2].array))
        return problem

    override_parameters(scaling(), "float32", {"WGS": 16, "WPT": 2}, queue)
    launcher = Launcher(make, queue)
    for n in 128, 256, 512, 128, 256:
        launcher(n, 2, x, n=n)
    assert [array() is None for array in arrays] == [True, True, False]
    assert list(x.get()[[0, 128, 256]]) == [32, 8, 2]


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("start", [0, 3, 256])
def test_slices_and_arrays_from_a_pool(queue, start, pooled):
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue)) if pooled else None
    expected = np.arange(1024, dtype=np.float32)
    both, axpy = to_device(queue, expected, allocator=pool), Launcher("axpy", queue)
    axpy(both[600:700], both[start : start + 100], alpha=2)
    axpy(both[512:], both[start:512], n=100).wait()
    expected[start : start + 100] += 2 * expected[600:700] + expected[512:612]
    assert np.array_equal(both.get(), expected)


def test_a_size_of_zero_launches_nothing(queue, monkeypatch):
    empty, x, y, a = ones(queue, 0), ones(queue, 1), ones(queue, 3), ones(queue, 3, 0)
    Launcher("dot", queue)(empty, empty, x).wait()
    Launcher("gemv", queue)(a, empty, y, beta=2)
    assert (list(x.get()), list(y.get())) == ([0], [2, 2, 2])
    monkeypatch.setattr(cl, "Program", None)
    Launcher("axpy", queue)(empty, empty).wait()
    Launcher("axpy", queue)(y.data, y.data, n=0, precision=32).wait()
    for array in empty, y:
        Launcher(scaling, queue, tune=True)(0, 5, array, n=0).wait()
    assert list(y.get()) == [2, 2, 2]


def test_invalid_arguments_are_reported_before_anything_is_built(queue, monkeypatch):
    x, square = ones(queue, 256), ones(queue, 16, 16)
    wide, doubles = ones(queue, 16, 32), ones(queue, 256, dtype=np.float64)
    monkeypatch.setattr(cl, "Program", None)
    for kernel, arguments, keywords, message in [
        ("gemmm", [], {}, "did you mean 'gemm'"),
        ("gemm", [square] * 2, {}, "takes 3 arrays"),
        ("gemm", [square, square, wide], {}, r"array 3 of gemm must be float32 \(16, 16\)"),
        ("gemm", [square, square.T, square], {}, "column-major"),
        ("gemm", [square] * 3, {}, "array 3 of gemm is written, so it cannot also be array 1"),
        ("gemm", [x, x, x], {}, "cannot infer m, n, k"),
        ("gemm", [square] * 3, {"alfa": 1}, "did you mean 'alpha'"),
        ("axpy", [x, doubles], {}, "must be float32"),
        ("axpy", [x[1:], x[:-1]], {}, "or overlap it"),
        ("axpy", [x[::2], x[1::2]], {}, "has gaps"),
        ("axpy", [x[:8], x[16:]], {}, r"must be float32 \(8,\)"),
        ("axpy", [x, x.get()], {}, "to_device"),
        ("axpy", [x, x.data], {"alpha": 1j}, "alpha of axpy must be a scalar"),
        ("axpy", [x.data, x.data], {"n": 257, "precision": 32}, "has 1,024 bytes"),
        (scaling(), [x], {}, r"takes 3 arguments \(int32, float32, float32 \(256,\)\)"),
        (scaling(), [2.5, 2, x], {}, "int32 can hold"),
        (scaling(), [1 << 40, 2, x], {}, "int32 can hold"),
        (scaling(), [256, 2, x], {"n": 5}, "has one size"),
    ]:
        with pytest.raises(TuningError, match=message):
            Launcher(kernel, queue, tune=True)(*arguments, **keywords)
    with pytest.raises(TuningError, match="did you mean 'budget'"):
        Launcher("gemm", queue, tune={"budgit": 1})
    with pytest.raises(TuningError, match="unknown setting of tune 'store'"):
        Launcher("gemm", queue, tune={"store": False})


@pytest.mark.sweep
def test_a_winner_that_cannot_be_stored_is_still_used_by_its_launcher(queue):
    problem, x, measured = scaling(), ones(queue, 256), []
    unchecked = replace(problem, arguments=[*problem.arguments[:2], InOut(x.get())])
    launcher = Launcher(unchecked, queue, tune=QUICKLY | {"callback": measured.append})
    launcher(256, 2, x)
    override_parameters("axpy", 32, None)
    launcher(256, 2, x)
    assert (set(x.get()), len(measured), storage.entries()) == ({4}, 1, [])


@pytest.mark.sweep
@pytest.mark.parametrize("family", ["gemv", "gemm"])
def test_a_built_in_kernel_is_tuned_on_first_use(family, queue):
    launcher = Launcher(family, queue, tune=QUICKLY)
    assert_right(launcher, queue, FAMILIES[family].problems({"m": 32, "n": 48})[0])
    assert launcher.parameters.origin == "this size"
    assert len(storage.entries()) == {"gemv": 3, "gemm": 1}[family]


@pytest.mark.sweep
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", VARIANTS)
def test_every_default_is_right(name, precision, queue):
    variant, launcher = VARIANTS[name], Launcher(name, queue)
    tiled = {"gemm": [(8, 24, 3), (48, 16, 32), (64, 96, 48)], "copy": [(3, 8), (8, 24), (24, 96)]}
    for sides in (tiled | {"transpose": [(4, 12), (48, 16)]}).get(name, [(37, 67, 43)]):
        sizes = dict(zip(variant.family.sizes, sides, strict=False))
        assert_right(launcher, queue, variant.problem_to_tune(precision, sizes, select()))
        assert launcher.parameters.origin == "default"


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(20))
def test_gemm_is_right_with_whatever_its_rules_allow(seed, queue):
    rng, precision = np.random.default_rng(seed), PRECISIONS[seed % 5]
    (key,) = resolve_keys("gemm", precision, (128, 128, 128))
    config, changes = key.defaults[seed % 3], 0
    while changes < 60:
        name = str(rng.choice(list(config)))
        edited = config | {name: int(rng.choice(key.variant.rules.values[name]))}
        try:
            key.require_fit(key.complete(edited), select())
        except InputError:
            continue
        sums = edited["MWG"] * edited["NWG"] // (edited["MDIMC"] * edited["NDIMC"])
        if sums * edited["KREG"] * edited["KWI"] <= 128:  # more can take minutes to compile
            config, changes = edited, changes + 1
    override_parameters("gemm", precision, config)
    problem = kernels.gemm(128, 128, 128, precision, space="small")
    assert_right(launcher := Launcher("gemm", queue), queue, problem)
    assert launcher.parameters == config


@pytest.mark.sweep
@pytest.mark.parametrize("problem", [kernels.gemm(32, 32, 32), kernels.gemv(3, 8, variant="fast")])
def test_what_is_retrieved_can_be_run_unedited(problem):
    parameters = tunefork.retrieve_parameters(problem.name.partition("_")[0], "float32")
    assert tunefork.run(*as_runnable(problem, parameters, select()), runs=1).ok
