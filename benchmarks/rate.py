"""Configurations a second of a `tunefork tune` command, read from when its journal grows.

python -m benchmarks.rate gemm --searcher pso --budget 200 --model mlp
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main(arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, "journal.jsonl")
        journal.touch()
        cold = {"CUDA_CACHE_PATH": f"{folder}/cuda", "POCL_CACHE_DIR": f"{folder}/pocl"}
        command = [sys.executable, "-m", "tunefork", "tune", *arguments, "--journal", str(journal)]
        started, arrivals = time.monotonic(), []
        with subprocess.Popen(command, env=os.environ | cold) as process, journal.open() as lines:
            while process.poll() is None:
                arrivals += [time.monotonic() - started] * lines.read().count(
                    '"record":"measurement"'
                )
                time.sleep(0.01)
        total = time.monotonic() - started
    rate = (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])
    print(
        f"{len(arrivals)} configurations: the first after {arrivals[0]:.1f} s, then {rate:.1f} a "
        f"second until {arrivals[-1]:.1f} s; {total:.1f} s in all"
    )


if __name__ == "__main__":
    main(sys.argv[1:])
