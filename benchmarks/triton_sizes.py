"""The matmul example tuned at eleven sizes together, beside `torch.matmul`. It needs a GPU.

python -m benchmarks.triton_sizes cold
"""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import torch
import triton.testing
import typer

import tunefork.triton
from benchmarks.triton_common import in_cold_process, medians_in_turns, wall_seconds

app = typer.Typer()
EXAMPLE = vars(import_module("examples.triton.matmul"))
KERNEL, matmul = EXAMPLE["matmul_kernel"], EXAMPLE["matmul"]
TUNED = 1, 16, 48, 128, 256, 384, 512, 1024, 1536, 2048, 4096
UNTUNED = 7, 90, 300, 768, 3000
ROUNDS = 3


def normal(rows: int) -> torch.Tensor:
    return torch.randn(rows, 4096, device="cuda", dtype=torch.bfloat16)


def do_bench(launch: Callable[[], object]) -> float:
    return float(triton.testing.do_bench(launch, warmup=2, rep=10, return_mode="median"))


def queued(launch: Callable[[], object], count: int = 40) -> float:
    """Like `do_bench`, but all launches are queued first, so that none waits for Python."""
    cache = torch.empty(256 << 20, dtype=torch.int8, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    torch.cuda._sleep(300_000 * count)
    for start, end in events:
        cache.zero_()
        start.record()
        launch()
        end.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in events))


def compare(m: int, b: torch.Tensor) -> tuple[dict[str, float], str]:
    """Check the product of new inputs. Returns each timer's share of PyTorch's speed, and a row."""
    a = normal(m)
    torch.testing.assert_close(matmul(a, b).float(), a.float() @ b.float(), rtol=0.01, atol=0.1)
    launches = {"triton": partial(matmul, a, b), "torch": partial(torch.matmul, a, b)}
    shares, row = {}, ""
    for timer in do_bench, queued:
        ms = medians_in_turns({name: partial(timer, f) for name, f in launches.items()}, ROUNDS)
        shares[timer.__name__] = share = ms["torch"] / ms["triton"]
        row += f"{timer.__name__} {ms['triton']:.4f}, torch {ms['torch']:.4f} ({share:.3f}); "
    return shares, row + " ".join(map(str, KERNEL.best_config.all_kwargs().values()))


def print_means(label: str, rows: list[dict[str, float]]) -> None:
    for timer in rows[0]:
        shares = [row[timer] for row in rows]
        print(f"{label}, by {timer}: mean {statistics.mean(shares):.3f}, worst {min(shares):.3f}")


@app.command(hidden=True)
def one(seconds: float, seed: int, save: Path | None = None) -> None:
    b, started = normal(4096), time.perf_counter()
    sizes = [{"M": m} for m in TUNED]
    workload = tunefork.triton.workload(KERNEL, lambda M: matmul(normal(M), b), sizes)
    results = tunefork.tune(workload, seconds=seconds, seed=seed, progress=False)
    spent = time.perf_counter() - started
    count = sum(len(result.measurements) for result in results.values())
    print(f"{torch.cuda.get_device_name()}: tuned in {spent:.1f} s, with {count:,} measurements")
    if save:
        results.save(save)
    rows = []
    for m, result in zip(TUNED, results.values(), strict=True):
        shares, row = compare(m, b)
        print(f"M={m}: tunefork's time {result.best.time_ms:.4f} ms; {row}")
        rows.append(shares)
    print_means("tuned sizes", rows)
    rows = []
    for m in UNTUNED:
        first_call = wall_seconds(partial(matmul, normal(m), b))
        shares, row = compare(m, b)
        print(f"M={m}: first call {first_call:.3f} s; {row}")
        rows.append(shares)
    print_means("untuned sizes", rows)
    print(json.dumps(None))


@app.command()
def cold(seconds: float = 32, seed: int = 0, save: Path | None = None) -> None:
    """`seconds` is for the search. The time printed is that of the whole call to `tune`."""
    saving = ["--save", save] if save else []
    in_cold_process("benchmarks.triton_sizes", "one", seconds, seed, *saving)


if __name__ == "__main__":
    app()
