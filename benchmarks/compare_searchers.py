"""`tunefork compare`, with Kernel Tuner's strategies as further searchers.

python -m benchmarks.compare_searchers
python -m benchmarks.compare_searchers path/to/recordings -s pso,kernel_tuner:pso
"""

import sys

from benchmarks.kernel_tuner_peer import KernelTunerStrategy
from tunefork.cli import main

if __name__ == "__main__":
    main(["compare", *sys.argv[1:]], peers={"kernel_tuner": KernelTunerStrategy})
