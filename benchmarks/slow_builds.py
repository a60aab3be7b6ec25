"""How busy real compiler processes stay when some builds are slow.

python -m benchmarks.slow_builds

The C compiler is wrapped in a script that sleeps, so that few cores can stand for many. A build
takes a second, and one in ten takes ten seconds and then fails.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

import tunefork
from tunefork.searchers import Bayes

_COMPILER = """#!/bin/sh
case "$*" in
    *-DSLOW=1*kernel.so) sleep 10; echo '<kernel>:1:1: error: too large' >&2; exit 1;;
    *-DSLOW=0*kernel.so) sleep 1;;
esac
exec cc "$@"
"""


class WaitingBayes(Bayes):
    """A user's class is never copied, so the loop cannot speculate."""


def problem() -> tunefork.Problem:
    return tunefork.Problem(
        "void f(int* y) { *y = A + B > 0; }",
        "f",
        tunefork.Space({"A": range(1, 31), "B": range(1, 31)}),
        [tunefork.Output(np.zeros(1, np.int32), expected=np.ones(1, np.int32))],
        options=lambda A, B: [f"-DSLOW={int((7 * A + 3 * B) % 10 == 0)}"],
        language="c",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compilers", type=int, default=8)
    parser.add_argument("--budget", type=int, default=100)
    options = parser.parse_args()

    runs = {
        "in order, waiting": (WaitingBayes(), None),
        "in order, speculating": (Bayes(), None),
        "as they finish": (Bayes(), 3600),
    }
    sequences = []
    with tempfile.TemporaryDirectory() as folder:
        (compiler := Path(folder, "cc")).write_text(_COMPILER)
        compiler.chmod(0o755)
        os.environ.update(
            CC=str(compiler), TUNEFORK_COMPILERS=str(options.compilers), TUNEFORK_CACHE_MB="0"
        )
        for label, (searcher, seconds) in runs.items():
            result = tunefork.tune(
                problem(),
                searcher=searcher,
                budget=options.budget,
                seconds=seconds,
                seed=0,
                runs=1,
                objective="1 + (A - 20) ** 2 + (B - 9) ** 2",
                final=tunefork.Final(finalists=0),
            )
            sequences.append([measurement.config for measurement in result.measurements])
            busy = result.time_spent.compiling / options.compilers / result.seconds
            slow = sum(not measurement.ok for measurement in result.measurements)
            print(f"{label}: {result.seconds:.1f} s, {slow} slow builds, compilers {busy:.0%} busy")
    print(f"speculation left the sequence as it was: {sequences[0] == sequences[1]}")


if __name__ == "__main__":
    main()
