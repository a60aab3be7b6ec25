import numpy as np
import pytest

from tunefork import Measurement, Permutation, Result, Space
from tunefork.models.magnitudes import Magnitudes
from tunefork.models.priors import PriorScores, load_prior
from tunefork.models.resource_models import FailureModel, SecondsModel

SIDES = [16, 32, 64, 128, 256, 512]
SPACE = Space({"m": SIDES, "n": SIDES, "stages": range(1, 9), "kind": ["a", "b", "c", "d"]})
ALL = np.arange(len(SPACE))
M, N, STAGES, KIND = (np.array([config[name] for config in SPACE]) for name in SPACE.parameters)


def success(failed, measured, priors=()):
    return np.exp(FailureModel(SPACE, priors).log_success(ALL, measured, failed[measured]))


def sample(count, seed=0):
    return np.random.default_rng(seed).choice(ALL, count, replace=False)


@pytest.mark.parametrize(
    "failed",
    [(M + N) * STAGES > 1000, M * N < 4096, (M * N > 30_000) | (N * STAGES > 1000)],
    ids=["too large", "too small", "two limits"],
)
def test_a_limit_is_learnt_from_a_few_measurements(failed):
    right = [(success(failed, sample(40, seed)) < 0.5) == failed for seed in range(5)]
    assert np.mean(right) > 0.87


def test_a_failure_counts_against_everything_larger():
    failed = M * N >= 64 * 128
    chances = success(failed, np.flatnonzero((M <= 128) & (N <= 128))[::17])
    assert chances[(M > 128) & (N > 128)].max() < 0.3
    assert chances[(M < 64) & (N < 64)].min() > 0.7


def test_a_value_that_always_fails_is_learnt():
    chances = success(KIND == "c", sample(60))
    assert chances[KIND == "c"].mean() < 0.5 < 0.8 < chances[KIND != "c"].mean()


def test_scattered_failures_rule_little_out():
    chances = success(np.random.default_rng(1).random(len(ALL)) < 0.3, sample(80))
    assert (chances > 0.15).mean() > 0.95


def test_a_priors_failures_count_until_measurements_contradict_them():
    failed = np.random.default_rng(1).random(len(ALL)) < 0.5
    rows = [
        Measurement(config, "crash") if fails else Measurement(config, "ok", 1, 1)
        for config, fails in zip(SPACE, failed, strict=True)
    ]
    priors = [PriorScores(load_prior(Result("p", SPACE, rows)), SPACE, np.random.default_rng(0))]
    assert ((success(failed, sample(10), priors) < 0.5) == failed).mean() > 0.85
    assert success(np.zeros_like(failed), sample(40), priors)[failed].mean() > 0.8


def test_build_times_are_extrapolated_to_larger_values():
    seconds = M * N / 4096
    small = np.flatnonzero((M <= 128) & (N <= 128))[::17]
    predicted = SecondsModel(SPACE).predict(ALL, small, seconds[small])
    assert np.median(abs(np.log(predicted / seconds))) < 0.4  # they span a factor of 1,000
    assert predicted[(M == 512) & (N == 512)].min() > 3 * seconds[small].max()


def test_magnitudes_of_every_kind_of_value():
    space = Space(
        {
            "unsorted": [64, 4, None, 16],
            "tile": [(2, 2), (4, 4), (8, 8)],
            "signed": [-1, 0, 2],
            "tolerance": [1e-300, 1.0, 1e300],
            "switch": [0, 1],
            "word": ["a", "b", "c"],
            "order": Permutation("xyz"),
        }
    )
    codes = np.array([[0, 2, 2, 2, 1, 2, 5], [2, 1, 1, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0, 0]])
    magnitudes = Magnitudes(space)
    expected = np.array([[2, 2, 1, 5], [0, 0, 0, 0], [-2, -2, -1, -5]])
    assert magnitudes.doublings(codes) == pytest.approx(expected)
    assert magnitudes.extremeness(codes) == pytest.approx([5, 0, 5])
