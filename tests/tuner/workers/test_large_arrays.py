"""Large arrays are checked in chunks, and copied as seldom as possible."""

import shutil
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_problems import quickly, statuses

import tunefork
from tunefork import InOut, Output, Problem, Space
from tunefork.tuner.errors import DeviceError
from tunefork.tuner.problem import array_chunks
from tunefork.tuner.problem.verification import mismatch, poison_for, tolerances
from tunefork.tuner.workers.shared_arrays import LARGE_BYTES, share

SIZE = LARGE_BYTES + 5


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from(["f4", "c16", "u1", [("a", "f4", 3), ("b", "i8")]]))
def test_the_size_of_a_chunk_changes_no_verdict(seed, dtype):
    rng = np.random.default_rng(seed)
    expected, other = rng.integers(0, 200, (2, 9, 7)).astype(dtype)
    spoilt = poison_for(expected, expected) if seed % 2 else other
    actual = np.where(rng.random(expected.shape) < 0.1, spoilt, expected)
    whole = mismatch(actual, expected, tolerances(expected, None, None), True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(array_chunks, "CHUNK_BYTES", 40)
        strided = np.asfortranarray(expected)
        assert mismatch(actual, strided, tolerances(strided, None, None), True) == whole


def test_sharing_an_output_makes_no_copy_and_one_file(tmp_path):
    output = Output(np.empty(1 << 23, np.float32), expected=1)
    tracemalloc.start()
    share([output], {output: output.expected}, tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < output.array.nbytes / 4
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) == output.array.nbytes


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_large_output_is_poisoned_restored_checked_and_downloaded():
    source = f"void f(unsigned char* y) {{ for (int i = 0; i < {SIZE} - P; i++) y[i] OP 0xA5; }}"

    def problem(operator, output):
        text = source.replace("OP", operator)
        return Problem(text, "f", Space({"P": [0, 1]}), [output], language="c")

    zeros = np.zeros(SIZE, np.uint8)
    result = quickly(problem("=", Output(zeros, expected=0xA5)))
    assert statuses(result) == ["ok", "wrong_result"]
    assert f"never written, first at [{SIZE - 1}]" in result.measurements[1].message
    trial = tunefork.run(problem("+=", InOut(zeros, expected=0xA5)), {"P": 0}, runs=2)
    assert trial.ok
    assert (trial.outputs[0] == 0xA5).all()


def test_expected_values_that_cannot_fit_in_memory_are_explained():
    with pytest.raises(DeviceError, match="the host is out of memory"):
        Output(np.broadcast_to(np.float32(0), 1 << 58), expected=1)
