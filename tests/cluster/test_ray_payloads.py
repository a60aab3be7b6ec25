"""What is sent to a node, and what a node reports. Neither takes a cluster."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest
from small_problems import doubling

from tunefork import Measurement
from tunefork.cluster import actor as actor
from tunefork.cluster.payloads import RemoteJob, payload_for
from tunefork.tuner.errors import InputError
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.measure.timing import MeasureSettings
from tunefork.tuner.results.measurement import Status
from tunefork.tuner.runtimes.discovery import select


def test_a_node_needs_neither_the_users_functions_nor_their_files(tmp_path):
    folder = tmp_path / "my headers"
    folder.mkdir()
    (folder / "chosen.h").write_text('#include "linked.h"\n')
    (tmp_path / "elsewhere.h").write_bytes(b"// caf\xe9\n")
    (folder / "linked.h").symlink_to(tmp_path / "elsewhere.h")
    problem = doubling(
        values=range(2),
        prelude='#define HEADER "chosen.h"\n#include HEADER\n',
        include_folders=[folder],
        global_size=lambda P: 256 // (1 - P),
        reference=lambda n, x, y: 2 * x,
    )
    job = KernelJob(problem, select())
    # Plain pickle refuses lambdas, so this shows that none goes along.
    sent = pickle.loads(pickle.dumps(RemoteJob(job, [payload_for(job, c) for c in job.space])))
    folder.rename(tmp_path / "gone")

    (step,) = sent.plan({"P": 0})
    copy = Path(step.program.options[0].removeprefix("-I"))
    assert (copy / "linked.h").read_bytes() == b"// caf\xe9\n"
    with pytest.raises(InputError, match="global_size"):
        sent.plan({"P": 1})
    sent.close()
    assert not copy.exists()


def test_a_header_that_only_an_option_names_is_sent(tmp_path):
    (header := tmp_path / "forced.h").write_text("#define TWO 2")
    job = KernelJob(
        doubling(options="--pre-include=forced.h", include_folders=[tmp_path]), select()
    )
    payload = payload_for(job, {"P": 0})
    assert list(payload.headers) == [header]
    assert f"-I{tmp_path}" in payload.plan[0].program.options


@pytest.mark.parametrize("status", Status)
def test_a_dying_node_reports_no_crash_or_timeout(status, monkeypatch):
    def die(seconds):
        raise SystemExit

    finished = 0, Measurement({"P": 0}, status)
    backend = SimpleNamespace(concurrency=1, submit=max, collect=lambda _: finished, close=list)
    monkeypatch.setattr(actor.LocalDevice, "open", lambda *_: backend)
    monkeypatch.setattr(actor, "time", SimpleNamespace(sleep=die))
    job, node = KernelJob(doubling(), select()), actor.DeviceActor()
    node.open(RemoteJob(job), job.device, MeasureSettings(), backends_on_host=1)
    node.submit(0, payload_for(job, {"P": 0}), speculative=False)
    if status in ("crash", "timeout"):
        with pytest.raises(SystemExit):
            node.collect()
    else:
        assert node.collect() == finished
