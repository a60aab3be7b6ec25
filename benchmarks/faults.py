"""A fifth of the configurations hang, crash, overrun, fail to compile or give wrong values.

python -m benchmarks.faults
python -m benchmarks.faults --language cuda
python -m benchmarks.faults --language c
"""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

import tunefork
from tunefork.tuner.runtimes.opencl_in_cuda import PRELUDE

FAULTS = {
    0: ("good", "ok"),
    1: ("hangs", "timeout"),
    2: ("writes far out of bounds", "crash"),
    3: ("overruns by one", "wrong_result"),
    4: ("does not compile", "compile_error"),
    5: ("gives a wrong value", "wrong_result"),
}


def in_language(language: str, problem: tunefork.Problem) -> tunefork.Problem:
    """A problem whose source is simple OpenCL C, for either runtime."""
    if language == "opencl":
        return problem
    return replace(problem, source=[PRELUDE, problem.source], language=language)  # type: ignore[list-item]


def faulty_problem(faults: list[int], language: str = "opencl") -> tunefork.Problem:
    """Configuration i has the fault `faults[i]`."""
    n = 1 << 16
    x = np.random.default_rng(0).random(n, dtype=np.float32)
    space = tunefork.Space.from_configurations({"ID": i, "FAULT": f} for i, f in enumerate(faults))
    arguments = np.int32(n), x, tunefork.Output(np.empty_like(x), expected=2 * x)
    here = Path(__file__)
    if language in ("c", "c++"):
        return tunefork.Problem(
            here.with_suffix(".c"), "faulty", space, arguments, language=language
        )
    kernel = tunefork.Problem(here.with_suffix(".cl"), "faulty", space, arguments, [n], [64])
    return in_language(language, kernel)


def main(configurations: int = 200, timeout: float | None = None, language: str = "opencl") -> None:
    faults = [1 + i // 5 % 5 if i % 5 == 0 else 0 for i in range(configurations)]
    np.random.default_rng(0).shuffle(faults)
    problem = faulty_problem(faults, language)
    result = tunefork.tune(problem, searcher="full", timeout=timeout, progress=True)
    outcomes = Counter((int(str(m.config["FAULT"])), str(m.status)) for m in result.measurements)
    for (fault, status), count in sorted(outcomes.items()):
        print(f"{FAULTS[fault][0]:26} {status:14} {count}")
    right = sum(n for (fault, status), n in outcomes.items() if FAULTS[fault][1] == status)
    print(f"{right} of {configurations} have the right status")
    print(f"{result.seconds:.0f} s on {result.device}")
    raise typer.Exit(right != configurations)


if __name__ == "__main__":
    typer.run(main)
