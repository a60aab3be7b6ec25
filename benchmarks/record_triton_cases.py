"""The kernels, spaces and sizes that `record_triton` records.

Each space is a plain product. All sizes are multiples of 16, so Triton builds a configuration once
for all of them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
import triton
import triton.language as tl

from tunefork import Space

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.float32 if triton.knobs.runtime.interpret else torch.bfloat16
Launch = tuple[dict[str, Any], Callable[[Mapping[str, int]], tuple[int, ...]]]
"""A kernel's arguments by name, and its grid function."""


@dataclass(frozen=True)
class Case:
    kernel: Any
    space: Space
    sizes: Sequence[Mapping[str, int]]
    launch: Callable[..., Launch]
    """Takes a size as keywords."""
    reference: Callable[..., Any]
    """PyTorch's function, which takes the kernel's first arguments."""
    run_time: Sequence[str] = ()
    """The parameters that need no build of their own."""
    atol: float | None = None


def normal(*shape: int) -> Any:
    return torch.randn(shape, device=DEVICE, dtype=DTYPE)


def matmul(M: int, N: int = 4096, K: int = 4096) -> Launch:
    tensors = {"a": normal(M, K), "b": normal(K, N), "c": normal(M, N)}
    return (
        tensors | {"M": M, "N": N, "K": K},
        lambda meta: (triton.cdiv(M, meta["BM"]) * triton.cdiv(N, meta["BN"]),),
    )


def attention(length: int, heads: int = 32, width: int = 128) -> Launch:
    tensors = {name: normal(1, heads, length, width) for name in ("q", "k", "v", "out")}
    return (
        tensors | {"length": length, "scale": width**-0.5, "WIDTH": width},
        lambda meta: (triton.cdiv(length, meta["QUERIES"]), heads),
    )


def layer_norm(rows: int, width: int) -> Launch:
    tensors = {"x": normal(rows, width), "weight": normal(width), "bias": normal(width)}
    return (
        tensors | {"out": normal(rows, width), "rows": rows, "width": width},
        lambda meta: (triton.cdiv(rows, meta["ROWS"] * meta["steps"]),),
    )


@triton.jit(do_not_specialize=["steps"])  # type: ignore[untyped-decorator]
def layer_norm_kernel(  # type: ignore[no-untyped-def]
    x, weight, bias, out, rows, width, steps,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """A program normalises `ROWS` rows at once, `steps` times, `BLOCK` columns at a time."""
    for step in range(steps):
        own = ((tl.program_id(0) * steps + step) * ROWS + tl.arange(0, ROWS))[:, None]
        sums = tl.zeros((ROWS, BLOCK), tl.float32)
        squares = tl.zeros((ROWS, BLOCK), tl.float32)
        for start in tl.range(0, width, BLOCK, num_stages=STAGES):
            columns = (start + tl.arange(0, BLOCK))[None, :]
            inside = (own < rows) & (columns < width)
            values = tl.load(x + own * width + columns, inside, 0.0).to(tl.float32)
            sums += values
            squares += values * values
        mean = tl.sum(sums, 1)[:, None] / width
        scale = tl.rsqrt(tl.sum(squares, 1)[:, None] / width - mean * mean + 1e-5)
        for start in tl.range(0, width, BLOCK, num_stages=STAGES):
            columns = (start + tl.arange(0, BLOCK))[None, :]
            inside = (own < rows) & (columns < width)
            values = tl.load(x + own * width + columns, inside).to(tl.float32)
            result = (values - mean) * scale * tl.load(weight + columns, columns < width)
            result += tl.load(bias + columns, columns < width)
            tl.store(out + own * width + columns, result.to(out.dtype.element_ty), inside)


def example_kernel(name: str) -> Any:
    return getattr(import_module(f"examples.triton.{name}"), f"{name}_kernel").fn


CASES = {
    "layer_norm": Case(
        layer_norm_kernel,
        Space(
            {
                "ROWS": [1, 2, 4, 8],
                "BLOCK": [128, 256, 512, 1024, 2048, 4096],
                "STAGES": [1, 3],
                "num_warps": [2, 4, 8, 16],
                "steps": [1, 2, 4],
            }
        ),
        [{"rows": r, "width": w} for r in (512, 4096) for w in (768, 2048, 5120, 8192)],
        layer_norm,
        lambda x, weight, bias: torch.nn.functional.layer_norm(x, weight.shape, weight, bias),
        run_time=["steps"],
    ),
    "matmul": Case(
        example_kernel("matmul"),
        Space(
            {
                "BM": [32, 64, 128, 256],
                "BN": [32, 64, 128, 256],
                "BK": [64, 128, 256],
                "num_warps": [4, 8, 16],
                "num_stages": [2, 3, 4, 5, 6, 7],
                "group": [1, 4, 16],
            }
        ),
        [{"M": 32 << doublings} for doublings in range(8)],
        matmul,
        lambda a, b: a @ b,
        run_time=["group"],
    ),
    "attention": Case(
        example_kernel("attention"),
        Space(
            {
                "QUERIES": [16, 32, 64, 128, 256],
                "KEYS": [16, 32, 64, 128, 256],
                "num_warps": [2, 4, 8, 16],
                "num_stages": [1, 2, 3, 4, 5],
            }
        ),
        [{"length": 128 << doublings} for doublings in range(6)],
        attention,
        lambda q, k, v: torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        atol=0.02,
    ),
}
