"""Several devices of one machine. PoCL makes as many CPU devices as it is asked for."""

import json
import os
import random
import subprocess
import sys
import textwrap
from collections import deque
from dataclasses import dataclass, replace

import pytest
from small_problems import doubling

import tunefork
from tunefork import Measurement, Result, TuningError, targets
from tunefork.tuner.backends.backend import errors_at
from tunefork.tuner.backends.multi_device import LocalDevice, MultiDeviceBackend, group_identical
from tunefork.tuner.errors import DeviceError, InputError
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.measure.timing import MeasureSettings
from tunefork.tuner.results.measurement import Status
from tunefork.tuner.runtimes import discovery


def in_a_process(script, folder):
    """PoCL reads its list of devices once, so these runs need a process of their own."""
    prelude = """
        import json, sys, warnings
        import psutil, tunefork
        from small_problems import doubling, quickly
        from tunefork.tuner.backends.device import DeviceBackend
        from tunefork.tuner.runtimes.device import POCL

        found = [d for d in tunefork.devices() if d.platform == POCL][:3]  # there may be two PoCLs
        twins = [d.index for d in found if [e.name for e in found].count(d.name) == 2]
        (odd,) = [d.index for d in found if d.index not in twins]
    """
    code = textwrap.dedent(prelude) + textwrap.dedent(script)
    # Newer releases call the same two drivers cpu and cpu-minimal, and still take these names.
    env = os.environ | {"POCL_DEVICES": "pthread pthread basic"}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_identical_devices_share_a_search_and_another_kind_gets_its_own(tmp_path):
    script = """
        calls = []
        for method in "submit", "retime":
            def spy(self, *work, method=method, real=getattr(DeviceBackend, method)):
                calls.append([method, self.job.device.index])
                return real(self, *work)
            setattr(DeviceBackend, method, spy)

        problem = doubling("y[i] = P == 2 ? 0 : 2 * x[i];", range(4))
        # With an objective, all are re-timed, even if noise has put one far ahead.
        settings = dict(device=[*twins, odd], journal="journal", runs=3, objective="2 * time_ms")
        results = tunefork.tune(problem, **settings)
        first_calls, calls[:] = list(calls), []
        again = tunefork.tune(problem, **settings)
        with warnings.catch_warnings(record=True) as caught:
            results.best
        print(json.dumps({
            "twins": twins, "odd": odd, "calls": first_calls, "calls on resuming": calls,
            "warning": str(caught[0].message), "best_name": results.best_name,
            "children": [p.cmdline() for p in psutil.Process().children()],
            "results": {
                name: {
                    "device": r.device, "devices": r.details.get("devices"), "notes": r.notes,
                    "statuses": [m.status for m in r.measurements],
                    "samples": [m.samples for m in r.measurements],
                    "resumed": [m.samples for m in again[name].measurements],
                    "loaded": [m.samples for m in tunefork.load("journal", name).measurements],
                }
                for name, r in results.items()
            },
        }))
    """
    seen = in_a_process(script, tmp_path)
    (first, second), odd = seen["twins"], seen["odd"]
    submitted = [device for method, device in seen["calls"] if method == "submit"]
    assert sorted(submitted[:4]) == [first, first, second, second]
    assert submitted[4:] == [odd] * 4
    assert [device for method, device in seen["calls"] if method != "submit"] == [first, odd]

    shared, alone = seen["results"].values()
    assert list(seen["results"]) == [f"twice on {r['device']}" for r in (shared, alone)]
    assert (shared["devices"], alone["devices"]) == (2, None)
    assert "share their cores" in shared["notes"][0]
    assert not alone["notes"]
    assert shared["samples"] != alone["samples"]
    for result in shared, alone:
        assert result["statuses"] == ["ok", "ok", "wrong_result", "ok"]
        assert result["samples"] == result["resumed"] == result["loaded"]
    assert f"winner of {seen['best_name']} only" in seen["warning"]
    assert not seen["calls on resuming"]
    assert not seen["children"]


@pytest.fixture
def cards(monkeypatch):
    cpu = discovery.select()
    names = ["Host", "Card A100", "Card A100", "Radeon (navi21, LLVM 15)"]
    found = [
        replace(cpu, index=index, name=name, kind="gpu" if index else "cpu")
        for index, name in enumerate(names)
    ]
    monkeypatch.setattr(discovery, "devices_for", lambda _: found)
    return found


@pytest.mark.parametrize(
    ("choice", "indices"),
    [
        ("0,1", [0, 1]),
        (" 2, 1, ", [2, 1]),
        ([1, "radeon"], [1, 3]),
        (range(1, 3), [1, 2]),
        ("all", [1, 2, 3]),
        ("ALL: a100", [1, 2]),
        ("all:cpu,radeon", [0, 3]),
        ("navi21, LLVM", [3]),
        ("a100", [1]),
    ],
)
def test_ways_to_name_devices(cards, choice, indices):
    assert [device.index for device in discovery.select_several(choice)] == indices


@pytest.mark.parametrize(
    ("choice", "complaint"),
    [
        ([], "is empty"),
        (",,", "is empty"),
        ("1,1", "names device 1 twice"),
        (["a100", "a100"], "all:NAME"),
        ("0,7", "there is no device '7'"),
        ("all:H100", "there is no device 'H100'"),
    ],
)
def test_a_bad_list_of_devices_is_explained(cards, choice, complaint):
    with pytest.raises(TuningError, match=complaint):
        tunefork.tune(doubling(), device=choice)


def test_only_tune_takes_several_devices(cards, monkeypatch):
    with pytest.raises(InputError, match="names several devices"):
        tunefork.run(doubling(), {"P": 0}, device="1,2")
    monkeypatch.setenv("TUNEFORK_DEVICE", "2,1")
    assert [handle.device.index for handle in targets.find_handles(None)] == [2, 1]
    assert discovery.select().index == 2


def test_another_driver_or_number_of_cores_makes_another_kind(cards):
    card = cards[1]
    others = [replace(card, index=5, driver="new"), replace(card, index=6, compute_units=999)]
    kinds = group_identical(map(LocalDevice, [*cards[1:], *others]))
    assert [[handle.device.index for handle in handles] for handles in kinds.values()] == [
        [1, 2],
        [3],
        [5],
        [6],
    ]
    assert list(kinds)[1] == cards[3].name
    assert list(kinds)[3].endswith(", 999 compute units)")


def test_a_previous_result_of_one_kind_is_not_silently_dropped(cards):
    problem = doubling()
    with pytest.raises(InputError, match="give that kind alone"):
        tunefork.tune(problem, device="all", previous=Result("twice", problem.space, []))


@dataclass(eq=False)
class FlakyDevice:
    """Its own backend. It answers out of order, and is lost after `life` calls."""

    device: discovery.Device
    machine: str
    life: float
    rng: random.Random
    concurrency = 2
    is_open = False

    def open(self, job, settings, backends_on_host):
        self.space, self.in_hand, self.is_open = job.space, deque(), True
        return self

    def submit(self, index, speculative=False):
        self._age()
        self.in_hand.insert(self.rng.randint(0, len(self.in_hand)), index)

    def collect(self, timeout):
        self._age()
        index = self.in_hand.popleft()
        return index, self._measure(index)

    def retime(self, indices):
        self._age()
        return list(map(self._measure, indices))

    def validate(self, ranking):
        for leader in ranking:
            self._age()
            if leader.config["P"] not in (20, 19):
                return
            yield Measurement(leader.config, Status.WRONG_RESULT)

    def close(self):
        self.is_open = False

    def _measure(self, index):
        time_ms = 10 + abs(index - 19.9) / 10
        return Measurement(self.space[index], Status.OK, time_ms, time_ms, message=self.machine)

    def _age(self):
        self.life -= 1
        if self.life < 0:
            raise DeviceError("unplugged")


def test_a_configuration_that_raised_is_not_measured_again_after_a_loss(cards):
    class Raises(FlakyDevice):
        def _measure(self, index):
            with errors_at(index):
                raise TuningError("the observer failed")

    first = Raises(cards[1], "first", 2, random.Random(0))
    second = FlakyDevice(cards[1], "second", 99, random.Random(0))
    job = KernelJob(doubling(values=range(2)), discovery.select())
    backend = MultiDeviceBackend(job, MeasureSettings(), [first, second])
    backend.submit(0)
    with pytest.raises(TuningError, match="the observer failed"):
        backend.collect(None)
    backend.submit(1)
    assert backend.collect(None)[0] == 1
    assert backend.collect(0) is None


def test_losing_devices_at_any_moment_changes_nothing_but_the_notes(cards, monkeypatch):
    problem = doubling(values=range(24))
    final = tunefork.Final(validate_on=problem)

    def tune_with(lives, rng):
        handles = [FlakyDevice(cards[1], f"node {n}", life, rng) for n, life in enumerate(lives)]
        monkeypatch.setattr(targets, "find_handles", lambda *_: handles)
        try:
            result = tunefork.tune(problem, searcher="annealing", batch=4, seed=1, final=final)
        except DeviceError as error:
            result = error.result
        assert not any(handle.is_open for handle in handles)
        assert len(result.notes) == sum(handle.life < 0 for handle in handles)
        return result

    rng = random.Random(0)
    calm = tune_with([1e9], rng)
    assert calm.best.config == {"P": 21}
    for life in range(40):
        result = tune_with([life, rng.randrange(40), 1e9], rng)
        assert [m.config for m in result.measurements] == [m.config for m in calm.measurements]
        assert all(m.ok for m in result.measurements)
        assert [m.config["P"] for m in result.rejected] == [20, 19]
        assert result.best.config == calm.best.config
        assert len({m.message for m in result.finalists}) == 1

    ended = tune_with([9, 9], rng)
    assert ended.stop_reason == "error"
    assert 0 < len(ended.measurements) < 24


def test_a_multi_device_backend_starts_nothing_and_has_the_conditions_of_one_device(cards):
    problem = doubling()
    handles = [FlakyDevice(cards[1], "node", 0, random.Random(0)) for _ in range(2)]
    several = targets.open_backend(targets.Placement("twice", problem, handles), MeasureSettings())
    alone = LocalDevice(cards[2]).open(KernelJob(problem, cards[2]), MeasureSettings(), 1)
    assert several.conditions == alone.conditions
    assert not any(handle.is_open for handle in handles)


def test_store_keeps_a_winner_for_each_kind_of_device(cards, monkeypatch):
    handles = [FlakyDevice(card, card.name, 1e9, random.Random(0)) for card in cards[1:]]
    monkeypatch.setattr(targets, "find_handles", lambda *_: handles)
    stored = []

    def store(*given):
        stored.append(given)
        return True, None

    monkeypatch.setattr("tunefork.database.winners.store_or_explain", store)
    problem = doubling()
    tunefork.tune(problem)
    assert not stored
    first, second = tunefork.tune(problem, store=True).values()
    assert stored == [(problem, first, cards[1]), (problem, second, cards[3])]


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "tunefork.cluster", raising=False)
    with pytest.raises(InputError, match=r"pip install '\.\[ray\]'"):
        tunefork.tune(doubling(), device="ray")
    with pytest.raises(InputError, match=r"pip install '\.\[ray\]'"):
        tunefork.compare(searchers="random", jobs="ray")
