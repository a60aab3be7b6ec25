from dataclasses import replace
from itertools import accumulate

from faulty_runtimes import use_runtime
from small_problems import doubling, quickly, statuses

from tunefork.tuner.runtimes import opencl
from tunefork.tuner.runtimes.discovery import select


def test_a_gpu_opens_few_contexts_at_once_and_warms_up_during_the_first_build(
    monkeypatch, tmp_path
):
    gpu = replace(select(), kind="gpu", compute_units=1)
    monkeypatch.setattr(opencl, "find_devices", lambda: [gpu])
    use_runtime(monkeypatch, "SlowToOpen")
    monkeypatch.setattr("tunefork.tuner.measure.pipeline._COOL_AFTER_SECONDS", 600)
    monkeypatch.setenv("EVENTS", str(tmp_path / "events"))
    monkeypatch.setenv("TUNEFORK_COMPILERS", "5")
    monkeypatch.setenv("TUNEFORK_CACHE_MB", "0")
    assert statuses(quickly(doubling(values=range(5)), device=gpu)) == ["ok"] * 5
    events = (tmp_path / "events").read_text().split()
    assert max(accumulate({"opening": 1, "opened": -1}.get(e, 0) for e in events)) <= 3 + 1
    assert events.index("spin") < events.index("twice")
    # Each is verified, timed once, and at most checked again.
    assert events.count("twice") <= 3 * 5
