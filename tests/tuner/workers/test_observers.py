"""Users' metrics, observers and energy."""

import os
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from small_problems import doubling, quickly

import tunefork
from tunefork import Energy, Final, Observer, Output, Problem, Space, TuningError


def counting(**options):
    source = "void f(int* x) { for (volatile int i = 0; i < 20000; i++); *x = P > 0; }"
    output = Output(np.zeros(1, np.int32), expected=1)
    return Problem(source, "f", Space({"P": [1, 2]}), [output], language="c", **options)


class Stopwatch(Observer):
    seconds, final_seconds = 0.02, 0.1

    def open(self, device):
        self.openings = getattr(self, "openings", 0) + 1

    def start(self):
        self.started = time.monotonic()

    def stop(self, times_ms):
        window = time.monotonic() - self.started
        assert 0 < sum(times_ms) <= window * 1000
        return {"window_s": window, "pid": os.getpid(), "openings": self.openings}


class Returns(Observer):
    def __init__(self, value):
        self.value = value

    def stop(self, times_ms):
        return self.value


def test_metrics_build_on_each_other_and_an_edit_measures_nothing(tmp_path):
    metrics = {"double": "2 * P", "per ms": lambda double, time_ms: double / time_ms}
    journal = tmp_path / "journal"
    result = quickly(counting(metrics=metrics), objective="-double", journal=journal)
    assert result.best.metrics == {"double": 4, "per ms": 4 / result.best.time_ms}
    assert tunefork.load(journal).best.metrics == result.best.metrics
    edited = counting(metrics={"double": "-2 * P"})
    again = quickly(edited, objective="-double", journal=journal, callback=pytest.fail)
    assert (again.best.config, again.best.metrics["double"]) == ({"P": 1}, -2)
    assert tunefork.run(edited, {"P": 2}, runs=1).metrics == {"double": -4}


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ({"P": "1"}, "cannot be named P"),
        ({"time_ms": "1"}, "cannot be named time_ms"),
        ({"rate": "1 / time"}, "did you mean 'time_ms'"),
        ({"rate": lambda P: None}, "at P=1, the metric rate is None"),
        (["rate"], "metrics is a dict"),
    ],
)
def test_bad_metrics_are_explained(metrics, message):
    with pytest.raises(TuningError, match=message):
        quickly(counting(metrics=metrics))


def test_an_observer_runs_in_the_worker_and_longer_for_the_finalists():
    problem = counting(metrics={"window_ms": "1000 * window_s"})
    result = tunefork.tune(problem, observers=[Stopwatch()], objective="window_ms", runs=1)
    assert len(result.finalists) == 2
    for measurement in *result.measurements, *result.finalists:
        assert measurement.cost >= (100 if measurement in result.finalists else 20)
        assert measurement.metrics["pid"] != os.getpid()
        assert measurement.metrics["openings"] == 1


def test_a_journal_is_reused_only_with_the_same_observers(tmp_path):
    def measured(*observers):
        seen = []
        quickly(counting(), observers=observers, journal=tmp_path / "j", callback=seen.append)
        return len(seen)

    assert [measured(), measured(Returns({"a": 1})), measured(Returns({"a": 1}))] == [2, 2, 0]
    assert measured(Returns({"a": 2})) == 2


@pytest.mark.parametrize(
    ("observers", "message"),
    [
        ([Observer()], "Observer failed: NotImplementedError"),
        ([Returns(3)], "Returns failed: metrics are a dict"),
        ([Returns({"a": 1})] * 2, "cannot be named a"),
        ([Returns({"P": 1})], "cannot be named P"),
        ([Energy], "a list of Observer objects"),
    ],
)
def test_a_faulty_observer_ends_the_run_and_fails_no_configuration(observers, message):
    with pytest.raises(TuningError, match=message) as raised:
        quickly(counting(), observers=observers)
    assert not (raised.value.result and raised.value.result.measurements)


def test_energy_without_nvml_is_refused_before_a_process_starts(monkeypatch):
    gpu = replace(tunefork.devices()[0], kind="gpu", _pci_address="ffff:ff:1f.0")
    cpu, problem = replace(gpu, _pci_address=""), doubling()
    monkeypatch.setattr("subprocess.Popen", None)
    for device, message in (cpu, "only NVIDIA GPUs"), (gpu, "NVML cannot read"):
        monkeypatch.setattr(
            "tunefork.tuner.runtimes.discovery.devices_for", lambda _, d=device: [d]
        )
        with pytest.raises(TuningError, match=rf"{message}|\[energy\]"):
            tunefork.tune(problem, observers=[Energy()])
    monkeypatch.setitem(sys.modules, "pynvml", None)
    with pytest.raises(TuningError, match=r"pip install '\.\[energy\]'"):
        tunefork.tune(problem, observers=[Energy()])


def test_energy_reads_a_slow_counter_of_the_gpu_at_the_devices_address(monkeypatch):
    watts = {"0000:3b:00.0": 300, "0000:5e:00.0": 70}
    nvml = SimpleNamespace(
        nvmlInit=list,
        NVMLError=KeyError,
        nvmlDeviceGetHandleByPciBusId=watts.__getitem__,
        nvmlDeviceGetTotalEnergyConsumption=lambda power: int(time.monotonic() * 10) * 100 * power,
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    energy = Energy()
    energy.open(replace(tunefork.devices()[0], _pci_address="0000:3b:00.0"))
    energy.start()
    time.sleep(2 * energy.seconds)
    expected = {"power_w": 300, "energy_j": 0.6}
    assert energy.stop([1, 2, 9]) == pytest.approx(expected, rel=0.2)


@pytest.mark.cuda
@pytest.mark.parametrize("language", ["opencl", "cuda"])
def test_energy_on_a_gpu(language):
    from benchmarks.faults import in_language

    pytest.importorskip("pynvml")
    problem = in_language(language, doubling(values=range(2)))
    best = tunefork.tune(problem, observers=[Energy()], final=Final(finalists=0)).best
    assert 5 < best.metrics["power_w"] < 2000
    # The observer times its own launches, and other tests may be using the GPU meanwhile.
    observed_ms = 1000 * best.metrics["energy_j"] / best.metrics["power_w"]
    assert best.time_ms / 3 < observed_ms < best.time_ms * 3
