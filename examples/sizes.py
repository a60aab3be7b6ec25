"""One search over a transpose's sizes, and a table that serves other sizes too.

python examples/sizes.py
tunefork tune examples/sizes.py --size n=100..1600 -o sizes.json
"""

import numpy as np

import tunefork
from tunefork import Output, Problem, Space, Workload

SOURCE = """
void transpose(int n, const float* from, float* to) {
    for (int top = 0; top < n; top += ROWS)
        for (int left = 0; left < n; left += COLUMNS)
            for (int row = top; row < top + ROWS && row < n; row++)
                for (int column = left; column < left + COLUMNS && column < n; column++)
                    to[column * n + row] = from[row * n + column];
}"""
SIDES = [1, 4, 8, 16, 32, 64, 128]


def make(n):
    """The size is an argument and not a define, so each configuration is built only once."""
    matrix = np.random.default_rng(0).random((n, n), dtype=np.float32)
    arguments = [np.int32(n), matrix, Output(np.empty_like(matrix), expected=matrix.T)]
    space = Space({"ROWS": SIDES, "COLUMNS": SIDES}, [f"ROWS <= {n}", f"COLUMNS <= {n}"])
    return Problem(SOURCE, "transpose", space, arguments, language="c", size={"n": n})


problem = Workload(make, [{"n": n} for n in (48, 200, 512, 1000)], weights=[1, 1, 4, 1])

if __name__ == "__main__":
    results = tunefork.tune(problem, budget=40, progress=True)
    for result in results.values():
        print(result.size, result.best.config, f"{result.best.time_ms:.3g} ms")
    print("at n=700:", results.dispatch()(n=700))
