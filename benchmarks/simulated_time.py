"""The simulated time until a search has measured a configuration within 5% of the best.

git worktree add /tmp/old 4f2e9b0
python -m benchmarks.simulated_time RECORDING --old /tmp/old

The runs are those of `tunefork compare --compilers 15`, each stopped once it gets there. The
searcher's own time counts, unless `--no-overhead` is given.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import tunefork
from tunefork.comparison.running.replay import ReplayLoop
from tunefork.comparison.settings import Settings, run_seed, with_default_batch
from tunefork.searchers.registry import as_searcher
from tunefork.tuner.results.recording import Recording
from tunefork.tuner.search.budget import Budget
from tunefork.tuner.search.protocols import TimeAwareSearcher

_CLOSE = 1.05
_OLD_BATCH_PER_COMPILER = 2
"""The old default for a budget of 200. For a long search it was 4."""

_SERVER = """
import json, sys
import numpy as np
from tunefork import Space
from tunefork.searchers import Bayes

def start(parameters, codes, seed, budget):
    product = Space(parameters)
    space = product.subset(product.find(np.array(codes)))
    bayes.start(space, np.random.default_rng(seed), budget)

bayes = Bayes()
methods = {"start": start, "ask": bayes.ask, "tell": bayes.tell}
for line in sys.stdin:
    name, *arguments = json.loads(line)
    print(json.dumps(methods[name](*arguments)), flush=True)
"""


class OldBayes:
    """The `bayes` of another checkout, in a process of its own.

    The loop treats it as it did then: its results come in proposal order, with no speculation.
    """

    def __init__(self, checkout: Path, stack: ExitStack) -> None:
        command, pipe = [sys.executable, "-c", _SERVER], subprocess.PIPE
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        self._process = stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=checkout, env=environment)
        )

    def start(self, space: tunefork.Space, rng: np.random.Generator, budget: int) -> None:
        seed = int(rng.integers(2**32))
        self._call("start", dict(space.parameters), space.codes.tolist(), seed, budget)

    def ask(self, n: int) -> Sequence[int]:
        proposals: list[int] = json.loads(self._call("ask", n))
        return proposals

    def tell(self, indices: Sequence[int], costs: Sequence[float]) -> None:
        self._call("tell", indices, costs)

    def _call(self, *message: object) -> bytes:
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()
        return self._process.stdout.readline()


def seconds_to_reach(
    searcher: tunefork.Searcher, target: Recording, settings: Settings, repeat: int
) -> tuple[float, int]:
    """The seconds, infinite if the budget ends first, and the number of measurements."""
    goal = _CLOSE * target.costs.min()
    seed = run_seed(settings.seed, target, repeat)
    any_order = isinstance(searcher, TimeAwareSearcher)
    loop = ReplayLoop(target, settings, seed, lambda _, found: found.cost <= goal, any_order)
    loop.search(searcher, settings.budget.configurations(len(target.space)))
    return max(loop.finished_at.values()) if loop.halted else math.inf, len(loop.finished_at)


def report(label: str, searcher: tunefork.Searcher, target: Recording, settings: Settings) -> None:
    runs = [seconds_to_reach(searcher, target, settings, n) for n in range(settings.repeats)]
    seconds, counts = zip(*runs, strict=True)
    low, high = np.quantile(seconds, [0.25, 0.75], method="nearest")
    print(
        f"  {label}, {settings.compilers} compilers: "
        f"median {statistics.median(seconds):.1f} s (quartiles {low:.1f} and {high:.1f}), "
        f"mean {statistics.mean(seconds):.1f} s, after {statistics.median(counts):.0f} measured",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="+")
    parser.add_argument("--searchers", nargs="*", default=["bayes"])
    parser.add_argument("--old", type=Path, help="a checkout of commit 4f2e9b0")
    parser.add_argument("--peers", nargs="*", default=[], help="searchers to run on one compiler")
    parser.add_argument("--compilers", type=int, default=15)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--budget", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--no-overhead", action="store_true")
    options = parser.parse_args()

    budget, compilers = Budget(options.budget), options.compilers

    def settings(batch: int, compilers: int) -> Settings:
        overhead = not options.no_overhead
        return Settings(budget, options.seeds, 0, batch, compilers=compilers, overhead=overhead)

    ours = settings(options.batch or 1, compilers)
    ours = ours if options.batch else with_default_batch(ours)
    with ExitStack() as stack, threadpool_limits(1):
        old = options.old and OldBayes(options.old, stack)
        for path in options.recordings:
            loaded = tunefork.load(path)
            for result in loaded.values() if isinstance(loaded, tunefork.Results) else [loaded]:
                target = result.recording.compact(result.name)
                close = np.count_nonzero(target.costs <= _CLOSE * target.costs.min())
                print(f"{path}: {close} of {len(target.space)} are within 5% of the best")
                for name in options.searchers:
                    report(name, as_searcher(name), target, ours)
                if old:
                    batch = _OLD_BATCH_PER_COMPILER * compilers
                    report("old bayes", old, target, settings(batch, compilers))
                for name in options.peers:
                    report(name, as_searcher(name), target, settings(1, 1))


if __name__ == "__main__":
    main()
