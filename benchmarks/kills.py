"""Kill runs with SIGKILL at random moments and resume them, and see what is lost or left.

python -m benchmarks.kills
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import typer

import tunefork
from benchmarks.faults import faulty_problem

BUDGET = 30
LONGEST_LIFE_SECONDS = 5.0
CLEARING_SECONDS = 10.0


def search(journal: Path | None) -> list[object]:
    """The costs do not come from the timer, so every unbroken run has the same sequence."""
    problem = faulty_problem([0, 0, 0, 5] * 15)
    objective = "1 + (ID * 37) % 60"
    result = tunefork.tune(
        problem, searcher="pso", budget=BUDGET, seed=0, objective=objective, journal=journal
    )
    return [m.config["ID"] for m in result.measurements]


def survivors(temporary: Path) -> int:
    """Every process of a run has its TMPDIR in this folder."""
    found = 0
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += process.environ().get("TMPDIR", "").startswith(str(temporary))
    return found


def measured(journal: bytes) -> list[int]:
    whole = [line for line in journal.split(b"\n") if line.endswith(b"}}")]
    records = [record for record in map(json.loads, whole) if record["record"] == "measurement"]
    return [record["measurement"]["config"]["ID"] for record in records]


def main(kills: int = 100) -> None:
    counts = dict.fromkeys(
        [
            "killed",
            "after new measurements",
            "finished",
            "lost",
            "repeated",
            "other sequence",
            "left",
        ],
        0,
    )
    moments = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        journal, temporary = Path(folder, "journal.jsonl"), Path(folder, "tmp")
        temporary.mkdir()
        os.environ["POCL_CACHE_DIR"] = os.environ["CUDA_CACHE_PATH"] = f"{folder}/cache"
        unbroken = search(None)
        script = f"from benchmarks.kills import *; print(search(Path({str(journal)!r})))"
        journal.touch()
        while counts["killed"] < kills or journal.read_bytes():
            before = journal.read_bytes()
            life = moments.uniform(0, LONGEST_LIFE_SECONDS) if counts["killed"] < kills else None
            try:
                sequence = subprocess.check_output(
                    [sys.executable, "-c", script],
                    env=os.environ | {"TMPDIR": str(temporary)},
                    timeout=life,  # which ends in SIGKILL
                )
            except subprocess.TimeoutExpired:
                sequence = None
            deadline = time.monotonic() + CLEARING_SECONDS
            while survivors(temporary) and time.monotonic() < deadline:
                time.sleep(0.05)
            counts["left"] += survivors(temporary) + len(list(temporary.iterdir()))
            counts["lost"] += not (after := journal.read_bytes()).startswith(before)
            counts["killed" if sequence is None else "finished"] += 1
            if sequence is None:
                counts["after new measurements"] += len(measured(after)) > len(measured(before))
            else:
                counts["repeated"] += len(measured(after)) - len(set(measured(after)))
                counts["other sequence"] += json.loads(sequence) != unbroken
                journal.write_bytes(b"")
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))


if __name__ == "__main__":
    typer.run(main)
