"""Small kernels for the tests. They run on a GPU if there is one, and else in the interpreter."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

if not all(getattr(find_spec(name), "origin", None) for name in ("torch", "triton")):
    pytest.skip("needs Triton and PyTorch", allow_module_level=True)

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

import triton
import triton.language as tl

import tunefork.triton

DEVICE = "cpu" if triton.knobs.runtime.interpret else "cuda"
N = 64
autotune = tunefork.triton.autotune
on_a_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")


@pytest.fixture(autouse=True)
def own_database(tmp_path, monkeypatch):
    """The path stays the same, since workers are restarted when the environment changes."""
    monkeypatch.setattr(
        "tunefork.database.storage.location", lambda: tmp_path / "parameters.sqlite"
    )


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr, ERROR: tl.constexpr = 0):
    tl.static_assert(BLOCK != 2, "too small")
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + places, 2 * tl.load(x + places, places < n) + ERROR, places < n)


@triton.jit
def add_to(total, x, n, stride, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    at, inside = places * stride, places < n
    tl.store(total + at, tl.load(total + at, inside) + tl.load(x + at, inside), inside)


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def blocks(*sizes, **rest):
    return [triton.Config({"BLOCK": size}, **rest) for size in sizes]


def values(n=N, dtype=torch.float32):
    return torch.arange(1, n + 1, device=DEVICE).to(dtype)


def doubled(kernel, n=N):
    x = values(n)
    kernel[grid](x, y := torch.zeros_like(x), n)
    assert torch.equal(y, 2 * x)


def only_result(kernel):
    (result,) = kernel.results.values()
    return result


def statuses(kernel):
    return [str(m.status) for m in only_result(kernel).measurements]


class Script:
    """A `do_bench` that launches once, and gives each configuration a set time."""

    def __init__(self, cost):
        self.cost, self.measured = cost, []

    def hooks(self):
        return {"do_bench": self.do_bench, "pre_hook": self.pre_hook}

    def pre_hook(self, arguments, reset_only=False):
        self.arguments = arguments

    def do_bench(self, launch, quantiles):
        launch()
        self.measured.append(self.arguments.get("BLOCK"))
        return [self.cost(self.arguments)] * len(quantiles)


def start_python(*arguments, **variables):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    printed, errors = process.communicate(timeout=500)
    assert process.returncode == 0, errors
    return printed
