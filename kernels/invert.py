"""invert: the inverses of the diagonal blocks of a triangular matrix."""

from functools import partial
from typing import Any

import numpy as np

from tunefork.kernels.built_in_problem import BuiltInProblem
from tunefork.kernels.family import Family, sources
from tunefork.kernels.operands import OperandGenerator
from tunefork.kernels.rules import Rules
from tunefork.kernels.sizes import powers_of_two, round_up
from tunefork.tuner.errors import InputError, require_count
from tunefork.tuner.problem.arguments import Array, Scratch
from tunefork.tuner.problem.launch import Launch
from tunefork.tuner.problem.problem import Problem

_BLOCKS = powers_of_two(8, 256)
_INNER = "INTERNAL_BLOCK_SIZE"


RULES = Rules(
    {
        **{_INNER: powers_of_two(8, 32), "LOCALPAD": [0, 1]},
        **{"TMMWGSX": powers_of_two(4, 16), "TMMWGSY": powers_of_two(4, 16)},
    },
    [f"max(TMMWGSX, TMMWGSY) <= {_INNER}"],
    default={_INNER: 8, "LOCALPAD": 1, "TMMWGSX": 8, "TMMWGSY": 8},
)


def invert(n: int = 128, precision: Any = "float32", *, block: int = 64) -> Problem:
    """The inverses of the diagonal blocks of a triangular matrix.

    The matrix is lower triangular, and the elements above its diagonal are ignored.

    Args:
        n: The number of rows and of columns.
        precision: The type of the elements, as a name such as `"float16"` or a NumPy dtype.
        block: The side of a block, a power of two from 8 to 256. If it does not divide n, the last
            block is completed with the identity.
    """
    return _define(OperandGenerator(precision), n, block)


def _define(make: OperandGenerator, n: int, block: int) -> Problem:
    precision = make.precision
    require_count("block", block, optional=False)
    if (block := int(block)) not in _BLOCKS:
        raise InputError(f"block must be one of {_BLOCKS}, not {block}")
    (n,) = make.check_sizes("invert", lambda n: ([n * n], [round_up(n, block) * block]), n=n)
    rows = round_up(n, block)

    a = make.well_conditioned(n, block)
    inverses = make.output(rows // block, block, block, scale=2)
    workspace, product = (
        Scratch(rows * block, precision.computed),
        Scratch(rows * block, precision.computed),
    )

    def launches(INTERNAL_BLOCK_SIZE: int) -> list[Launch]:
        inner, shape = INTERNAL_BLOCK_SIZE, ["TMMWGSX", "TMMWGSY"]
        steps = [Launch("invert_small", [np.int32(n), a, workspace, inverses], rows, inner)]
        for size in powers_of_two(inner, block // 2):
            merge = partial(Launch, groups=[rows // 2 // inner, size // inner], local_size=shape)
            steps.append(merge("merge_right", [np.int32(size), np.int32(n), a, workspace, product]))
            steps.append(merge("merge_left", [np.int32(size), product, workspace, inverses]))
        return steps

    def reference(a: Array, inverses: Array) -> None:
        for number, corner in enumerate(range(0, n, block)):
            part = np.tril(a[corner : corner + block, corner : corner + block])
            whole = np.eye(block, dtype=np.result_type(a, np.float64))
            whole[: len(part), : len(part)] = part
            inverses[number] = np.tril(np.linalg.inv(whole))

    return BuiltInProblem.of(
        sources("invert"),
        "invert",
        RULES.space().where(f"{_INNER} <= {block}"),
        [a, inverses],
        launches=launches,
        reference=reference,
        defines={**precision.defines, "BLOCK": block},
        local_memory=f"{2 * precision.computed.itemsize} * {_INNER} * ({_INNER} + LOCALPAD)",
        details={"n": n, "block": block, **precision.details},
        size={"n": n, "block": block},
    )


INVERT = Family(invert, _define, RULES, [("n", "n"), ("", "block", "block")])
