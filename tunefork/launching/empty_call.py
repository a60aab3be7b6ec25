"""A call with a size of zero, which launches none of the kernel's own."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunefork.kernels.catalogue import in_language
from tunefork.kernels.family import sources
from tunefork.kernels.precision import Precision
from tunefork.launching.compiled import CompiledKernel
from tunefork.launching.queue import Arrays, Queue
from tunefork.launching.signature import Signature
from tunefork.tuner.problem.arguments import InOut, Lazy, Scalar
from tunefork.tuner.problem.problem import Problem, planner_for

_SCALE = """
__kernel void scale(const int n, const int keeps, const number beta, __global stored* y) {
    const int i = get_global_id(0);
    if (i < n) STORE(1, y, i, keeps ? multiply(beta, LOAD(1, y, i)) : ZERO);
}
"""


@dataclass(frozen=True)
class EmptyCall:
    output: Any = None
    """An output that has elements all the same. Its sums have no terms, so it is scaled by β."""
    beta: Any = 0

    def enqueue(self, queue: Queue, arrays: Arrays, wait_for: Any) -> Any:
        if not ((layout := queue.layout(self.output)) and layout.shape is not None):
            return queue.skip(arrays)
        precision, n = Precision.of(layout.dtype), math.prod(layout.shape)
        passed: list[Any] = [precision.scalar(0), InOut(Lazy(n, precision.stored))]
        problem = Problem(
            [sources("scale")[0], _SCALE],
            "scale",
            arguments=[Scalar(n, np.int32), Scalar(int(self.beta != 0), np.int32), *passed],
            global_size=n,
            local_size=64,
            defines=precision.defines,
        )
        signature = Signature("an empty sum", passed, queue)
        signature.labels = ["beta", "the output"]
        planner = planner_for(in_language(problem, queue.language))
        values = self.beta, self.output
        compiled = CompiledKernel(planner, {}, passed, signature, queue)
        return compiled.launch(values, queue.read(values, wait_for))
