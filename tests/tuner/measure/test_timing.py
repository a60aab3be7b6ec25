"""No lucky winner: how timings are taken, and how the final decides."""

from contextlib import closing

import numpy as np
import pytest
from faulty_runtimes import use_runtime
from small_problems import doubling, quickly, statuses

import tunefork
from tunefork import Final, Timing
from tunefork.tuner.backends.multi_device import LocalDevice, MultiDeviceBackend
from tunefork.tuner.measure import timing
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.measure.timing import MeasureSettings, take_samples
from tunefork.tuner.results.statistics import clearly_slower, median_interval
from tunefork.tuner.runtimes.discovery import select


@pytest.fixture
def use(monkeypatch):
    return lambda name: use_runtime(monkeypatch, name)


def noisy(time_ms, noise):
    rng = np.random.default_rng(0)
    return lambda count: (time_ms * rng.lognormal(0, noise, count)).tolist()


def test_repeats_follow_the_noise_and_stop_early_for_the_hopeless(monkeypatch):
    monkeypatch.setattr(timing, "_SECONDS_PER_CONFIGURATION", 60)

    def taken(time_ms, noise, **settings):
        return len(take_samples(noisy(time_ms, noise), time_ms, 1.0, MeasureSettings(**settings)))

    assert taken(100, 0.01) == 2
    assert 7 <= taken(1, 0.001) < taken(1, 0.05)
    assert taken(100, 0.01, runs=20) == 20


def test_the_interval_covers_the_median_as_often_as_it_says():
    rng = np.random.default_rng(0)
    for count in 7, 30, 101:
        intervals = [median_interval(rng.lognormal(0, 1, count)) for _ in range(500)]
        assert 0.93 <= np.mean([low <= 1 <= high for low, high in intervals]) < 1


def test_equals_tie_under_drift_and_a_real_loss_shows():
    rng = np.random.default_rng(0)
    drift = np.linspace(1, 2, 41)
    rounds = drift * rng.lognormal(0, 0.02, (200, 2, 41))
    assert not any(clearly_slower(a, b, 0.01) for a, b in rounds)
    assert all(clearly_slower(1.08 * a, b, 0.01) for a, b in rounds)


@pytest.mark.parametrize("order", [[1.0, 1.1], [1.1, 1.0]])
def test_a_cold_device_does_not_decide(use, order):
    use("SlowAtFirst")
    result = quickly(doubling(values=order), runs=3)
    assert [m.time_ms for m in result.measurements] == order


def test_a_zero_reading_never_wins_and_a_tiny_one_is_kept(use, tmp_path):
    use("TimerReadsP")
    quickly(doubling(values=[0, 0.0004, 1])).save(tmp_path / "result.json")
    result = tunefork.load(tmp_path / "result.json")
    assert statuses(result) == ["launch_error", "ok", "ok"]
    assert result.best.time_ms == 0.0004


def test_the_final_unseats_a_lucky_leader_and_names_the_ties(use):
    use("LuckyAtFirst")
    problem = doubling(values=[1.5, 1.0, 1.005, 1.2, 50.0])
    result = tunefork.tune(problem)
    assert result.measurements[0].time_ms == 0.5
    assert result.best.config == {"P": 1.0}
    assert [m.config for m in result.ties] == [{"P": 1.005}]
    assert result.interval == (1.0, 1.0)
    assert len(result.measurements[4].samples) == 2


def test_a_speculative_result_cuts_no_later_timing_short(use):
    use("TimerReadsP")
    job, settings = KernelJob(doubling(values=[1.0, 10.0, 50.0]), select()), MeasureSettings()
    counts = []
    with closing(MultiDeviceBackend(job, settings, [LocalDevice(job.device)])) as backend:
        for index in range(3):
            backend.submit(index, speculative=index == 0)
            counts.append(len(backend.collect(None)[1].samples))
    assert counts[1] > counts[2] == 2


def test_the_baseline_is_always_measured_and_timed_beside_the_winner(use):
    use("TimerReadsP")
    problem = doubling(values=[2.0, 3.0, 4.0, 9.0])
    result = tunefork.tune(problem, searcher="full", budget=2, final=Final(baseline={"P": 9.0}))
    assert [m.config["P"] for m in result.measurements] == [9, 2]
    assert result.speedup == 4.5
    assert len(result.finalists) == 2


def test_cold_cache_flushes_before_every_launch_and_is_recorded(use):
    use("CountsFlushes")
    cold = quickly(doubling(), runs=4, timing=Timing(cold_cache=True))
    assert cold.best.samples == (1.0,) * 4
    assert "cold" in cold.details["timing"]
    assert quickly(doubling(), runs=4).best.samples == (0.5,) * 4


def test_a_fault_in_the_final_is_blamed_on_its_own_cause_and_remembered(tmp_path):
    # P=2 counts its launches in a buffer that nobody checks, and spoils its input on the twelfth.
    source = """__kernel void k(__global float* x, __global int* launches) {
        if (P == 2 && ++launches[0] == 12) x[0] = 5;
    }"""
    arguments = [np.ones(4, np.float32), tunefork.Scratch(1, np.int32)]
    problem = tunefork.Problem(source, "k", tunefork.Space({"P": range(3)}), arguments, [1])
    settings = {"objective": "-P", "runs": 1, "journal": tmp_path / "journal"}
    # The first configuration takes the warm-up's launches, so P=2 gets through the search.
    result = tunefork.tune(problem, **settings)
    assert statuses(result) == ["ok"] * 3
    assert [m.config for m in result.rejected] == [{"P": 2}]
    assert result.best.config == {"P": 1}
    assert quickly(problem, **settings).best.config == {"P": 1}


def test_a_slow_baseline_does_not_inherit_the_win_of_a_rejected_leader(use):
    use("TimerReadsP")
    values = [1.0, 5.0, 50.0]
    further = doubling("y[i] = P == 5 ? 2 * x[i] : 0;", values)
    final = Final(baseline={"P": 50.0}, validate_on=further)
    result = tunefork.tune(doubling(values=values), final=final)
    assert result.best.config == {"P": 5.0}
    assert result.best in result.finalists
    assert tunefork.tune(result).best.config == {"P": 5.0}
    assert quickly(doubling(values=values), runs=None, previous=result).best.config == {"P": 5.0}
