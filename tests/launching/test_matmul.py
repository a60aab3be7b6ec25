"""The matrix product for applications, on an OpenCL queue."""

from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest
from matmul_cases import PRECISIONS, assert_product, random_config, random_size, small_integers
from pyopencl.array import to_device
from stored_winners import database, won  # noqa: F401

from tunefork import Final, Launcher, TuningError, kernels, override_parameters
from tunefork.database import json_file
from tunefork.database.lookup import find
from tunefork.database.resolve import resolve_keys
from tunefork.launching.launcher import find_in_either_language
from tunefork.tuner.problem.problem import planner_for
from tunefork.tuner.runtimes.discovery import select
from tunefork.tuner.runtimes.opencl import opencl_devices

SMALL = {"MWG": 32, "NWG": 32, "KWG": 8, "MDIMC": 8, "NDIMC": 8, "KDIMC": 1, "BUFFERS": 2}
SMALL |= {"PREFETCH": 2, "SNAKE": 1, "BYCOLUMN": 0, "WAVE": 64, "COPY": 2}
THIN = SMALL | {"MWG": 16, "MDIMC": 4, "NWG": 64, "NDIMC": 16}


@pytest.fixture(scope="module")
def queue():
    return cl.CommandQueue(cl.Context([opencl_devices()[select().index]]))


@pytest.fixture
def gpu(monkeypatch):
    """Makes a GPU's description, for which the shipped winners are looked up."""
    shipped = json_file.read(json_file.SHIPPED)
    monkeypatch.setattr(json_file, "shipped", lambda: shipped)

    def described(name, platform):
        language = "cuda" if platform == "CUDA" else "opencl"
        return replace(select(), name=name, kind="gpu", platform=platform, language=language)

    return described


def transfers(queue):
    return lambda array: to_device(queue, array), lambda array: array.get()


def launches(size, config, **transposes):
    plan = planner_for(kernels.matmul(*size, **transposes)).plan(SMALL | config)
    return [step.kernel for step in plan]


def test_one_build_is_right_at_many_odd_sizes(queue):
    """With tiles that are moved back, short last slices, and split tiles beside whole ones."""
    rng, matmul, kinds = np.random.default_rng(0), Launcher("matmul", queue), set()
    override_parameters("matmul", 32, SMALL)
    for turn in range(30):
        size = (2 * rng.integers([16, 16, 0], [200, 200, 200]) + 1).tolist()
        assert_product(matmul, *transfers(queue), rng, "float32", size, (False, False), turn % 3)
        kinds.add(len(launches(size, {})))
    assert kinds == {1, 2}


@pytest.mark.parametrize(
    ("precision", "size", "flags"),
    [
        ("float16", (515, 20, 70), (True, True)),
        pytest.param("float64", (6, 513, 9), (False, False), marks=pytest.mark.sweep),
        ("complex64", (516, 5, 8), (False, False)),
    ],
)
def test_copies_and_transposes(queue, precision, size, flags):
    override_parameters("matmul", precision, SMALL)
    rng, matmul = np.random.default_rng(0), Launcher("matmul", queue)
    for beta in 0, -1:
        assert_product(matmul, *transfers(queue), rng, precision, size, flags, beta)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(40))
def test_any_configuration_is_right(seed, queue):
    rng, precision = np.random.default_rng(seed), PRECISIONS[seed % 5]
    override_parameters("matmul", precision, config := random_config(rng, precision, 32))
    matmul, size, flags = Launcher("matmul", queue), random_size(rng), rng.random(2) < 0.5
    for beta in 0, 3:
        assert_product(matmul, *transfers(queue), rng, precision, size, flags, beta)
    assert matmul.parameters == config


def test_only_the_copies_that_help_are_made():
    aligned, odd = (1024, 1024, 8), (1023, 1023, 9)
    assert launches(odd, {"COPY": 0}) == launches(aligned, {"COPY": 1}) == ["matmul"]
    assert launches(odd, {"COPY": 1}) == ["padtranspose", "pad", "matmul"]
    assert launches(aligned, {"COPY": 2}) == ["padtranspose", "matmul"]
    assert launches(aligned, {"COPY": 2}, transpose_a=True) == ["matmul"]
    assert launches((1023, 15, 9), {"COPY": 2}) == ["pad", "matmul"]  # A is read only once


def test_few_deep_tiles_are_split():
    assert launches((32, 32, 4096), {}) == ["matmul", "matmul_sum"]
    for size, wave in ((32, 32, 4096), 0), ((32, 32, 16), 64), ((256, 256, 4096), 64):
        assert launches(size, {"WAVE": wave}) == ["matmul"]


def test_a_column_major_view_is_a_transpose_and_empty_sums_scale_c(queue):
    rng, matmul = np.random.default_rng(0), Launcher("matmul", queue)
    a, b, c = (small_integers(rng, shape, "float32") for shape in [(7, 5), (3, 7), (5, 3)])
    on_a, on_b, on_c = (to_device(queue, array) for array in (a, b, c))
    matmul(on_a.T, on_b.T, on_c)
    matmul(on_a, on_b.T, on_c, transpose_a=True, beta=1)
    matmul(on_a[:0], on_a[:0, :3], on_c, transpose_a=True, beta=2)
    assert np.array_equal(on_c.get(), 4 * a.T @ b.T)
    for arrays, keywords, message in [
        ([on_a, on_b, on_c], {}, r"array 2 of matmul must be float32 \(5, 7\)"),
        ([on_b, on_a, on_c.T], {}, "array 3 of matmul has gaps or is column-major"),
        ([on_a.T, on_b.T, on_c], {"transpose_b": "N"}, "transpose_b is True or False"),
    ]:
        with pytest.raises(TuningError, match=message):
            matmul(*arrays, **keywords)


@pytest.mark.sweep
def test_it_is_tuned_on_first_use(queue):
    matmul = Launcher("matmul", queue, tune={"budget": 1, "runs": 1, "final": Final(finalists=0)})
    rng = np.random.default_rng(0)
    assert_product(matmul, *transfers(queue), rng, "float32", (9, 70, 33), (False, True), 1)
    assert matmul.parameters.origin == "this size"


@pytest.mark.parametrize("platform", ["CUDA", "NVIDIA CUDA", "another"])
def test_a_gpu_gets_tiles_that_suit_the_shape(platform, gpu):
    device = gpu("NVIDIA H100", platform)
    large, skinny = (
        find(resolve_keys("matmul", 32, size), device)[0] for size in (3000, (5, 3000, 3000))
    )
    assert large.origin == ("default" if platform == "another" else "like device")
    assert skinny.config["MWG"] <= 32 < large.config["MWG"]


@pytest.mark.parametrize(
    ("name", "platform", "elsewhere"),
    [
        ("NVIDIA H100 80GB HBM3", "CUDA", "like device"),
        ("NVIDIA A100", "NVIDIA CUDA", "like device"),
        ("gfx942", "another", "default"),
    ],
)
def test_a_skinny_winner_serves_only_shapes_like_its_own(name, platform, elsewhere, gpu):
    device = gpu(name, platform)
    won(kernels.matmul(8, 3000, 3000), THIN, 1, device)

    def found(*size):
        return find(resolve_keys("matmul", 32, size), device)[0]

    assert (found(8, 3000, 3000).origin, found(16, 2000, 4096).origin) == (
        "this size",
        "nearest size",
    )
    for size in (3000, 3000, 3000), (3000, 8, 3000):
        assert (found(*size).origin, found(*size).config == THIN) == (elsewhere, False)
    assert (found(2, 20_000, 512).config == THIN) == (elsewhere == "default")


def test_cuda_prefers_this_gpus_opencl_winner_to_another_gpus(gpu):
    won(kernels.matmul(8, 3000, 3000), THIN, 1, gpu("NVIDIA A100", "NVIDIA CUDA"))
    in_cuda = gpu("NVIDIA A100", "CUDA")
    tuned, other = (
        find_in_either_language(resolve_keys("matmul", 32, size), in_cuda)[0]
        for size in ((8, 3000, 3000), 3000)
    )
    assert (tuned.config, other.entry.platform) == (THIN, "CUDA")
