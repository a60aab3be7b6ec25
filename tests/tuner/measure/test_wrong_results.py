"""No wrong kernel gets through, and the message says what is wrong."""

import numpy as np
import pytest
from small_problems import X, doubling, quickly, statuses

import tunefork
from tunefork import Final, Output, Problem, Space, TuningError


def test_half_precision_rounding_passes_and_real_errors_do_not():
    x = np.random.default_rng(0).random(256).astype(np.float16)
    source = """__kernel void square(__global half* x, __global half* sum) {
        vstore_half(0.0f, 0, sum);
        for (int i = 0; i < 256; i++)
            vstore_half(vload_half(0, sum) + FACTOR * vload_half(i, x) * vload_half(i, x), 0, sum);
    }"""
    output = Output(np.zeros(1, np.float16), expected=x.astype(float) @ x.astype(float))
    result = quickly(
        Problem(source, "square", Space({"FACTOR": ["1.0f", "1.2f", "NAN"]}), [x, output], [1])
    )
    assert statuses(result) == ["ok", "wrong_result", "wrong_result"]


def test_tolerances_and_checks_of_the_users_own():
    body, factors = "y[i] = (float)P * x[i];", [2.001, 2.5, -2.0]
    loose = Output(np.empty_like(X), 2 * X, rtol=0.01)
    assert statuses(quickly(doubling(body, factors, output=loose))) == ["ok", *["wrong_result"] * 2]

    def same_size(actual, expected):
        assert actual.min() > 0, "negative"
        return actual.max() < 1.1 * expected.max()

    result = quickly(
        doubling(body, factors, output=Output(np.empty_like(X), 2 * X, check=same_size))
    )
    assert statuses(result) == ["ok", "wrong_result", "wrong_result"]
    assert "only True or None passes" in result.measurements[1].message
    assert "AssertionError: negative" in result.measurements[2].message


@pytest.mark.parametrize(
    ("body", "output", "advice"),
    [
        ("y[i] = 2 * x[i];", Output(X, expected=3 * X), "off by .*reference .* may be at fault"),
        ("y[i] += x[i];", Output(X, expected=2 * X), "should be an InOut"),
        ("y[i] = 2 * x[i + 8];", Output(X, expected=2 * X), "differ .*read out of bounds"),
        # What a read beyond the guard region may find.
        ("y[i] = as_float(~0);", Output(X, expected=2 * X), "never written.*read out of bounds"),
        ("y[i] = 2 * x[i];", np.zeros_like(X), "must be wrapped in Output or InOut"),
    ],
)
def test_when_all_fail_alike_the_likely_cause_is_named(body, output, advice):
    with pytest.raises(TuningError, match=f"(?s){advice}") as raised:
        quickly(doubling(body, range(2), output=output))
    assert statuses(raised.value.result) == ["wrong_result"] * 2


def test_a_winner_that_is_wrong_at_another_size_gives_way(tmp_path):
    def at_size(n):
        body = "if (P == 0 && i >= n / 64 * 64) return; y[i] = 2 * x[i];"
        return doubling(body, range(3), x=np.ones(n, np.float32))

    final = Final(validate_on=[at_size(1000)])
    result = tunefork.tune(at_size(1024), objective="P", final=final, journal=tmp_path / "j")
    assert statuses(result) == ["ok"] * 3
    assert result.best.config == {"P": 1}
    (rejected,) = result.rejected
    assert "validate_on[0]" in rejected.message
    assert "40 of 1,000 values were never written" in rejected.message
    assert tunefork.load(tmp_path / "j").best == result.best


def test_a_dtype_that_the_kernel_does_not_declare_is_the_likely_cause():
    with pytest.raises(
        TuningError, match=r"(?s)x is declared as float\*, but was given float64.*dtype"
    ):
        quickly(doubling(x=X.astype(float)))


def test_a_check_that_returns_a_complaint_does_not_pass():
    output = Output(np.empty_like(X), check=lambda actual, expected: "too far")
    assert "too far" in tunefork.run(doubling(output=output), {"P": 0}).message
