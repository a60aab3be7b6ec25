"""Launching on a CUDA stream, with PyTorch's and CuPy's arrays."""

import runpy
import threading

import numpy as np
import pytest
from matmul_cases import PRECISIONS, assert_product, random_config, random_size
from paths import ROOT
from stored_winners import database, scaling  # noqa: F401

from tunefork import (
    Constant,
    Final,
    InOut,
    Launcher,
    Lazy,
    Local,
    Output,
    Problem,
    Space,
    TuningError,
    override_parameters,
)
from tunefork.kernels.catalogue import VARIANTS
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.problem.arguments import WrittenArray, array_of
from tunefork.tuner.problem.problem import planner_for
from tunefork.tuner.problem.verification import mismatch, poison_for, tolerances
from tunefork.tuner.runtimes.discovery import select

pytestmark = pytest.mark.cuda
QUICKLY = {"budget": 2, "runs": 1, "final": Final(finalists=0)}

# Its vector loads fault at an address that is not aligned, and it needs 64 KiB of shared memory.
SOURCE = """
#include <cuda_bf16.h>
__constant__ float offset;

template <int BLOCK> __global__ void shift(int n, float factor, const float* x, float* y) {
    extern __shared__ float4 tile[];
    const int i = blockIdx.x * BLOCK + threadIdx.x;
    if (4 * i >= n) return;
    float4& v = tile[4095 - threadIdx.x] = ((const float4*)x)[i];
    ((float4*)y)[i] = {v.x * factor + offset, v.y * factor + offset, v.z * factor + offset,
                       v.w * factor + offset};
}

__global__ void twice(__nv_bfloat16* x) { x[threadIdx.x] += x[threadIdx.x]; }
"""


def shifting(n, offset=1):
    x, y = Lazy(n, np.float32, lambda: np.arange(n, dtype=np.float32)), Output(Lazy(n, np.float32))
    extras = [Local(64 << 10), Constant("offset", np.float32(offset))]
    return Problem(
        SOURCE,
        "shift<BLOCK>",
        Space({"BLOCK": [32, 64]}),
        [np.int32(n), np.float32(2), x, y, *extras],
        global_size=n // 4,
        local_size="BLOCK",
        reference=lambda n, factor, x, y, local, offset: factor * x + offset,
        language="cuda",
    )


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def shift():
    override_parameters(shifting(8), "float32", {"BLOCK": 32})
    return Launcher(shifting)


def test_tensors_at_any_offset_and_those_that_require_grad(torch, shift):
    for start, offset in (0, 1), (4, 5), (1, 1), (3, 5):
        x = torch.arange(1100.0, device="cuda", requires_grad=True)
        y = torch.zeros(1100, device="cuda")
        part = slice(start, start + 1000)
        assert shift(1000, 3, x[part], y[part], n=1000, offset=offset) is None
        assert torch.equal(y[part], 3 * x[part] + offset)
        assert y.count_nonzero() == 1000


def test_cupy_and_any_array_with_an_interface(torch, cupy, shift):
    class Interface:
        def __init__(self, array):
            self.__cuda_array_interface__ = array.__cuda_array_interface__

    class DLPack:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **keywords):
            return self.array.__dlpack__(**keywords)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    x = cupy.arange(64, dtype=np.float32)
    for wrap in cupy.asarray, Interface, DLPack, torch.from_dlpack:
        y = cupy.zeros_like(x)
        shift(64, 2, wrap(x), wrap(y), n=64)
        assert (y == 2 * x + 1).all()
        with pytest.raises(TuningError, match="has gaps"):
            shift(32, 2, wrap(x[::2]), wrap(y), n=32)


def test_bfloat16_is_passed_where_the_problem_has_integers(torch):
    problem = Problem(
        SOURCE, "twice", Space({"A": [1]}), [InOut(Lazy(32, np.int16))], 32, 32, language="cuda"
    )
    override_parameters(problem, None, {"A": 1})
    x = torch.full((32,), 1.5, dtype=torch.bfloat16, device="cuda")
    Launcher(problem)(x)
    assert set(x.tolist()) == {3}
    with pytest.raises(TuningError, match="must be int16"):
        Launcher(problem)(x.half())


@pytest.mark.parametrize("given", ["current", "stream", "handle", "cupy's current", "cupy's"])
def test_a_launch_is_ordered_on_the_callers_stream(torch, cupy, given):
    stream = torch.cuda.Stream()
    in_cupy = cupy.cuda.Stream.from_external(stream)
    queue = {"stream": stream, "handle": stream.cuda_stream, "cupy's": in_cupy}.get(given)
    x, total = torch.zeros(5000, device="cuda"), torch.zeros(1, device="cuda")
    arrays = [cupy.asarray(a) if given.startswith("cupy") else a for a in (x, x, total)]
    dot = Launcher("dot", queue)
    dot(*arrays)
    x.fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        x.fill_(2)
    with {"current": torch.cuda.stream(stream), "cupy's current": in_cupy}.get(
        given, threading.Lock()
    ):
        dot(*arrays)
    torch.cuda.synchronize()
    assert total.item() == 20_000


def test_streams_and_graphs_do_not_share_scratch_memory(torch):
    dot, streams = Launcher("dot"), [torch.cuda.Stream() for _ in range(4)]
    xs = [torch.full((1 << 22,), float(value), device="cuda") for value in (0, 1, 2, 4)]
    totals = torch.zeros(4, 50, device="cuda")
    dot(xs[0], xs[0], totals[0, :1])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dot(xs[0], xs[1], totals[0, :1])
    for turn in range(1, 50):
        for stream, x, row in zip(streams, xs, totals, strict=True):
            with torch.cuda.stream(stream):
                dot(x, xs[1], row[turn : turn + 1])
    torch.cuda.synchronize()
    assert (totals[:, 1:] == torch.tensor([[0], [1], [2], [4]], device="cuda") << 22).all()
    del dot
    for value in 2, 4:
        xs[0].fill_(value)
        graph.replay()
        assert totals[0, 0] == value << 22


def test_a_thread_with_no_context_can_launch(torch):
    x, y, axpy = torch.ones(100, device="cuda"), torch.ones(100, device="cuda"), Launcher("axpy")
    for _ in range(2):
        (thread := threading.Thread(target=axpy, args=(x, y))).start()
        thread.join()
    assert set(y.tolist()) == {3}


def test_unsuitable_arrays_are_refused_by_name(torch):
    x, matmul = torch.ones(8, 8, device="cuda"), Launcher("matmul")
    matmul(x, x, c := x.clone())
    z = x.to(torch.complex64)
    for arguments, message in [
        ([x.cpu(), x, c], "array 1 of matmul is not on a GPU, but on cpu"),
        ([x, x.cpu().numpy(), c], "array 2 of matmul is a ndarray"),
        ([x[:, ::2], x[:4], c], "has gaps"),
        ([x, x, c.T], "column-major"),
        ([x, x, x], "cannot also be array 1"),
        ([x, x.double(), c], "must be float32"),
        ([x.bfloat16()] * 3, "bfloat16"),
        ([x.to_sparse(), x, c], "must be dense"),
        ([z.conj(), z, z.clone()], "conjugate view"),
    ]:
        with pytest.raises(TuningError, match=message):
            matmul(*arguments)
    with pytest.raises(TuningError, match=r"is in OpenCL, so its Launcher takes a pyopencl"):
        Launcher(scaling())(256, 2, x)
    matmul._queue._index += 1  # as if on a machine with a second GPU
    with pytest.raises(TuningError, match="is on GPU 0, and this Launcher on GPU 1"):
        matmul._calls.resolve([x, x, c], {})


def test_a_users_kernel_is_tuned_on_first_use(torch):
    shift, x = Launcher(shifting, tune=QUICKLY), torch.ones(256, device="cuda")
    shift(256, 4, x, x, n=256)
    assert (set(x.tolist()), shift.parameters.origin) == ({5}, "this size")


def test_the_example_agrees_with_pytorch(torch, capsys):
    runpy.run_path(str(ROOT / "examples/cuda/launching.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 1e-3


def test_a_built_in_kernel_is_tuned_on_first_use(torch):
    a, b, c = (torch.ones(shape, device="cuda") for shape in [(70, 33), (70, 50), (33, 50)])
    (matmul := Launcher("matmul", tune=QUICKLY))(a.T, b, c)
    assert ((c == 70).all(), matmul.parameters.origin) == (True, "this size")
    matmul(a[:0].T, b[:0], c, beta=2)
    assert (c == 140).all()


@pytest.mark.parametrize("name", VARIANTS)
def test_every_built_in_kernel_is_right(name, torch):
    variant, launcher = VARIANTS[name], Launcher(name)
    sizes = dict(zip(variant.family.sizes, (64, 96, 32), strict=False))
    for precision in "float16", "float32", "complex128":
        problem = variant.problem_to_tune(precision, sizes, select(None, "cuda"))
        buffers = (job := KernelJob(problem, select(None, "cuda"))).buffers
        starts = [poison_for(b.array, None) if type(b) is Output else array_of(b) for b in buffers]
        arrays = [torch.from_numpy(np.array(start)).cuda() for start in starts]
        factors = [a for a in planner_for(problem).arguments if isinstance(a, np.inexact)]
        launcher(*arrays, **dict(zip(["alpha", "beta"], factors, strict=False)))
        output = buffers[-1]
        assert isinstance(output, WrittenArray)
        limits = tolerances(expected := job.data.expected[output], output.rtol, output.atol)
        assert mismatch(arrays[-1].cpu().numpy(), expected, limits, None) is None


@pytest.mark.parametrize("seed", range(10))
def test_matmul_is_right_in_any_configuration(seed, torch):
    rng, precision, matmul = np.random.default_rng(seed), PRECISIONS[seed % 5], Launcher("matmul")
    override_parameters("matmul", precision, config := random_config(rng, precision, 128))
    transfers = lambda x: torch.from_numpy(x).cuda(), lambda x: x.cpu().numpy()
    for beta in 0, 3:
        flags = rng.random(2) < 0.5
        assert_product(matmul, *transfers, rng, precision, random_size(rng), flags, beta)
    assert matmul.parameters == config
