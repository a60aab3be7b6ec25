"""Resident memory over a long run: the recording of gemm, which has 2,116 configurations.

python -m benchmarks.memory gemm.json.gz
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import typer

EVERY = 250


def mebibytes(processes: list[psutil.Process]) -> list[int]:
    sizes = [0]
    for process in processes:
        with suppress(psutil.Error):
            sizes.append(process.memory_info().rss >> 20)
    return sizes


def main(recording: Path) -> None:
    with tempfile.NamedTemporaryFile("r") as journal:
        command = [sys.executable, "-m", "benchmarks.record_space", "gemm", str(recording)]
        started, done, reported = time.monotonic(), 0, 0
        print("configurations  seconds  caller MiB  all workers MiB  largest MiB")
        with psutil.Popen([*command, "--journal", journal.name], stdin=subprocess.DEVNULL) as run:
            while run.poll() is None:
                done += journal.read().count('"record":"measurement"')
                if done >= reported + EVERY:
                    reported += EVERY
                    caller, workers = sum(mebibytes([run])), mebibytes(run.children())
                    seconds = time.monotonic() - started
                    print(f"{done:14}{seconds:9.1f}{caller:12}{sum(workers):17}{max(workers):13}")
                time.sleep(0.05)


if __name__ == "__main__":
    typer.run(main)
