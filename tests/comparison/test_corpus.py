"""The Triton recordings in benchmarks/corpus, and those of them that ship."""

import numpy as np
import pytest
from paths import ROOT

import tunefork
from tunefork.comparison.targets import SHIPPED, load_targets

CORPUS = ROOT / "benchmarks" / "corpus"


@pytest.mark.parametrize(
    ("kernel", "sizes", "run_time", "failed"),
    [
        ("matmul", 8, "group", (0.4, 0.6)),
        ("attention", 6, None, (0.1, 0.4)),
        ("layer_norm", 8, "steps", (0, 0.1)),
    ],
)
def test_a_kernels_sizes_share_a_product_space_and_its_build_times(kernel, sizes, run_time, failed):
    results = [tunefork.load(path) for path in CORPUS.glob(f"{kernel}_*")]
    assert len({tuple(result.size.items()) for result in results}) == sizes
    product = tunefork.Space(results[0].space.parameters)
    compile_ms = {}
    for result in results:
        assert (result.name, list(result.space)) == (kernel, list(product))
        assert failed[0] <= np.mean([not m.ok for m in result.measurements]) <= failed[1]
        for m in result.measurements:
            build = tuple(value for name, value in m.config.items() if name != run_time)
            assert compile_ms.setdefault(build, m.compile_ms) == m.compile_ms > 0
            assert m.ok or m.message


def test_the_default_targets_include_triton_kernels_but_not_the_one_set_aside():
    kernels = {target.kernel for target in load_targets(None)}
    assert {"matmul", "layer_norm"} <= kernels
    assert "attention" not in kernels


def test_a_recording_that_ships_is_stored_once():
    shipped = {path.resolve() for path in SHIPPED.glob("triton_*")}
    assert {path.resolve() for path in CORPUS.iterdir() if path.is_symlink()} == shipped
