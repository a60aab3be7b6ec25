"""Host memory, over a long run or for one large output.

python -m benchmarks.memory gemm.json.gz         # records gemm's 2,116 configurations
python -m benchmarks.memory --output-mib 1024    # the peak, with one compiler and with eight
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import psutil
import typer

EVERY = 250
LARGE_OUTPUT = """
import sys
import numpy as np
from tunefork import Final, Output, Problem, Space, tune

n = int(sys.argv[1]) << 18
expected = np.tile(np.arange(1024, dtype=np.float32), n // 1024)
source = "__kernel void k(__global float* y) { y[get_global_id(0)] = get_global_id(0) % P; }"
space, output = Space({"P": [1024, *range(-7, 0)]}), Output(np.empty(n, np.float32), expected)
problem = Problem("#if P < -1\\n#error\\n#endif\\n" + source, "k", space, [output], [n], [256])
result = tune(problem, runs=1, batch=8, final=Final(finalists=0))
assert {m.status for m in result.measurements} == {"ok", "wrong_result", "compile_error"}
"""


def mebibytes(processes: list[psutil.Process]) -> list[int]:
    sizes = [0]
    for process in processes:
        with suppress(psutil.Error):
            sizes.append(process.memory_info().rss >> 20)
    return sizes


def long_run(recording: Path) -> None:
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


def proportional_bytes(process: psutil.Process, folder: str) -> int:
    """Its PSS, which splits shared pages among their users, without the files in `folder`."""
    with suppress(psutil.Error):
        return sum(area.pss for area in process.memory_maps() if not area.path.startswith(folder))
    return 0


def file_bytes(folder: str) -> int:
    with suppress(OSError):
        return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    return 0


def large_output(size_mib: int) -> None:
    """The run's temporary files count whole and once, as they would on a tmpfs."""
    print("compilers  processes  caller MiB  workers MiB  files MiB  peak MiB")
    for compilers in 1, 8:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
            settings = {
                "TMPDIR": folder,
                "TUNEFORK_CACHE": cache,
                "TUNEFORK_COMPILERS": str(compilers),
            }
            command = [sys.executable, "-c", LARGE_OUTPUT, str(size_mib)]
            samples = []
            with psutil.Popen(command, env=os.environ | settings) as run:
                while run.poll() is None:
                    children = run.children(recursive=True)
                    workers = sum(proportional_bytes(child, folder) for child in children)
                    parts = proportional_bytes(run, folder), workers, file_bytes(folder)
                    samples.append((sum(parts), *parts, len(children) + 1))
                    time.sleep(0.05)
        if run.returncode:
            raise typer.Exit(run.returncode)
        *peak, processes = max(samples)
        total, caller, workers, files = (nbytes >> 20 for nbytes in peak)
        print(f"{compilers:9}{processes:11}{caller:12}{workers:13}{files:11}{total:10}")


def main(
    recording: Annotated[Path | None, typer.Argument()] = None, output_mib: int = 1024
) -> None:
    if recording:
        long_run(recording)
    else:
        large_output(output_mib)


if __name__ == "__main__":
    typer.run(main)
