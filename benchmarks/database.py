"""Does a winner reach another process, and does the database survive its writers?

python -m benchmarks.database
"""

import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import typer

import tunefork
from tunefork.database import storage, store_winner
from tunefork.database.entry import Entry
from tunefork.tuner.device.discovery import opencl_devices, select
from tunefork.tuner.formula import describe_config

app = typer.Typer(pretty_exceptions_enable=False)

CONTESTED = 7
_ROOT = Path(__file__).parent.parent


def start(database: Path, *arguments: object) -> "subprocess.Popen[str]":
    command = [sys.executable, "-m", "benchmarks.database", *map(str, arguments)]
    environment = os.environ | {"TUNEFORK_DATABASE": str(database)}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment, cwd=_ROOT)


def output_of(process: "subprocess.Popen[str]") -> list[str]:
    lines = process.communicate()[0].splitlines()
    require(process.returncode == 0, f"{process.args!r} ended with {process.returncode}")
    return lines


def require(condition: bool, fault: str) -> None:
    if not condition:
        raise SystemExit(fault)


@app.command(hidden=True)
def tune(side: int, budget: int) -> None:
    problem = tunefork.kernels.gemm(side, side, side, space="small")
    result = tunefork.tune(problem, searcher="random", budget=budget, seed=0)
    require(store_winner(problem, result, select()), "the winner was not stored")
    print(describe_config(result.best.config))


@app.command(hidden=True)
def launch(side: int, repeats: int) -> None:
    import pyopencl as cl
    from pyopencl.array import to_device

    queue = cl.CommandQueue(cl.Context([opencl_devices()[select().index]]))
    a, b, c = np.random.default_rng(1).standard_normal((3, side, side), dtype=np.float32)
    arrays = [to_device(queue, matrix) for matrix in (a, b, c)]
    gemm, started = tunefork.Launcher("gemm", queue), time.perf_counter()
    gemm(*arrays, alpha=-3, beta=0.25).wait()
    first = time.perf_counter() - started
    expected = -3 * a.T.astype(float) @ b + 0.25 * c
    error = abs(arrays[2].get() - expected).max() / abs(expected).max()
    require(error < 1e-5, f"the output is off by {error:.2g}")
    enqueueing = []
    for _ in range(repeats):
        started = time.perf_counter()
        gemm(*arrays, alpha=1, beta=0.5)
        enqueueing.append(time.perf_counter() - started)
        queue.finish()
    found = tunefork.retrieve_parameters("gemm", "float32", queue, size=side)
    require(gemm.parameters == found, f"{gemm.parameters} was launched, and {found} retrieved")
    require(found.origin == "this size", found.explanation)
    print(describe_config(found))
    print(
        f"right to {error:.1g} of the largest element; the first launch took {first:.2f} s, "
        f"and a later one {np.median(enqueueing) * 1e6:.0f} µs to enqueue"
    )


@app.command(hidden=True)
def write(writer: int, rounds: int) -> None:
    """Each round stores an entry of its own and one that all contend for, then says so."""
    rng = np.random.default_rng(writer)
    print("ready", flush=True)
    sys.stdin.readline()
    for number in range(rounds):
        time_ms = rng.uniform(1, 2)
        sizes = f"{writer}-{number}", f"contested-{number % CONTESTED}"
        storage.add([_entry(size, time_ms) for size in sizes])
        print(*sizes, time_ms, flush=True)


def _entry(size: str, time_ms: float) -> Entry:
    return Entry(
        kernel="contended",
        source="none",
        precision="float32",
        device="none",
        kind="other",
        platform="none",
        size={"which": size},
        cache="warm",
        parameters={"TIME": time_ms},
        time_ms=time_ms,
    )


def round_trip(database: Path, side: int, budget: int, repeats: int) -> str:
    (winner,) = output_of(start(database, "tune", side, budget))
    retrieved, verdict = output_of(start(database, "launch", side, repeats))
    require(set(winner.split()) <= set(retrieved.split()), f"{winner} won, but {retrieved} came")
    return (
        f"gemm at {side}³ on {select().name}, tuned in one process, launched in another: {verdict}"
    )


def contend(
    database: Path, writers: range, rounds: int, kills: np.random.Generator | None
) -> tuple[int, bool]:
    """Start writers together, perhaps kill them, and check all that they said they had stored.

    Returns how many writes finished, and whether one was cut off halfway.
    """
    processes = [start(database, "write", writer, rounds) for writer in writers]
    for process in processes:
        assert process.stdout
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    if kills:
        for process in processes:
            time.sleep(kills.uniform(0, 0.3))
            require(process.poll() is None, "a writer ended before it was killed")
            process.kill()
    outputs = [p.communicate()[0].split("\n")[:-1] if kills else output_of(p) for p in processes]
    claims = [line.split() for output in outputs for line in output]
    halfway = Path(f"{database}-journal").exists()
    _require_whole(database, claims)
    return len(claims), halfway


def _require_whole(database: Path, claims: list[list[str]]) -> None:
    exported = output_of(start(database, "read"))
    times = {size: float(time_ms) for size, time_ms in map(str.split, exported)}
    for own, contested, time_ms in claims:
        require(times.get(own) == float(time_ms), f"{own} was lost")
        require(times[contested] <= float(time_ms), f"a slower {contested} replaced a faster")
    for number in range(CONTESTED):
        offers = [
            time_ms
            for size, time_ms in times.items()
            if size[0].isdigit() and int(size.partition("-")[2]) % CONTESTED == number
        ]
        best = min(offers, default=None)
        require(times.get(f"contested-{number}") == best, "half of a transaction was kept")
    with closing(sqlite3.connect(database)) as connection:
        (verdict,) = connection.execute("PRAGMA integrity_check").fetchone()
    require(verdict == "ok", verdict)


@app.command(hidden=True)
def read() -> None:
    for entry in storage.entries():
        require(entry.parameters == {"TIME": entry.time_ms}, f"{entry} is a mix of two")
        print(entry.size["which"], entry.time_ms)


@app.callback(invoke_without_command=True)
def main(
    context: typer.Context, side: int = 256, budget: int = 10, rounds: int = 50, kills: int = 60
) -> None:
    if context.invoked_subcommand:
        return
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        print(round_trip(folder / "tuned.sqlite", side, budget, repeats=500))
        writes, _ = contend(folder / "eight.sqlite", range(8), rounds, None)
        print(f"8 writers at once: {writes} writes, none lost")
        pairs = [range(first, first + 2) for first in range(0, kills, 2)]
        outcomes = [contend(folder / "killed.sqlite", pair, 10**9, rng) for pair in pairs]
        writes, halfway = map(sum, zip(*outcomes, strict=True))
        print(
            f"{len(pairs)} pairs of writers killed at random, {halfway} in the middle of a write: "
            f"the database was whole each time, with all {writes} finished writes"
        )


if __name__ == "__main__":
    app()
