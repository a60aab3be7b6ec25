"""A cluster, which loses its nodes one by one. That is one test so that it starts only once."""

import os
import signal
import socket
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from local_ray import listening_addresses, local_cluster, raylet_of
from small_problems import N, X, bowl, doubling, quickly, statuses

import tunefork
from tunefork import Final, Launch, Output, TuningError
from tunefork.cli import main
from tunefork.comparison.settings import run_seed
from tunefork.comparison.targets import load_targets
from tunefork.targets import find_handles
from tunefork.tuner.backends.multi_device import backend_on
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.measure.timing import MeasureSettings
from tunefork.tuner.runtimes import discovery
from tunefork.tuner.runtimes import opencl as opencl_devices


def test_a_cluster_that_loses_its_nodes(tmp_path, monkeypatch):
    # Where there is more than PoCL, such as a GPU, the head would have a device too.
    device = "ray" if len(tunefork.devices()) == 1 else f"ray:{discovery.select('cpu').name}"
    with local_cluster() as cluster:
        nodes = [cluster.add_node(), cluster.add_node()]
        # From here on, the caller has no device, and a folder that the nodes know nothing of.
        monkeypatch.setattr(opencl_devices, "opencl_devices", list)
        monkeypatch.chdir(tmp_path)

        a_wrong_address_is_refused()
        comparisons_match_local_ones()
        assert listening_addresses() == {"127.0.0.1"}
        an_error_names_its_configuration_and_the_node_goes_on(device)
        a_search_outlives_a_node(device, kill=lambda: cluster.kill(nodes.pop()))
        nodes.append(cluster.add_node())
        a_final_outlives_a_node(device, tmp_path / "fuse", [raylet_of(node).pid for node in nodes])
        (last,) = [node for node in nodes if raylet_of(node).poll() is None]
        losing_the_last_node_keeps_what_was_measured(device, kill=lambda: cluster.kill(last))


def a_wrong_address_is_refused():
    with socket.socket() as deaf, pytest.MonkeyPatch.context() as patch:
        deaf.bind(("127.0.0.1", 0))
        patch.setenv("RAY_ADDRESS", f"127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(TuningError, match=r"cannot join a Ray cluster at 127\.0\.0\.1"):
            quickly(doubling(), device="ray")


def comparisons_match_local_ones():
    class Raises(tunefork.searchers.Full):
        def ask(self, n):
            raise ValueError("no idea")

    locked = tunefork.searchers.Full()
    locked.lock = threading.Lock()
    searchers = {"pso": "pso", "raises": Raises(), "locked": locked}
    spread = tunefork.compare(bowl(), searchers, budget=20, repeats=6, jobs="ray")
    local = tunefork.compare(bowl(), "pso", budget=20, repeats=6, jobs=1)
    (name,) = local.targets
    assert np.array_equal(spread.curves("pso", name), local.curves("pso", name))
    assert "no idea" in spread.failures["raises"]
    assert "cannot be sent to the cluster" in spread.failures["locked"]


@pytest.mark.sweep
def test_a_crash_and_a_hang_on_the_cluster_cost_one_run_each():
    class Faulty(tunefork.searchers.RandomSearch):
        def start(self, space, rng, budget):
            super().start(space, rng, budget)
            if rng.bit_generator.seed_seq.entropy == seeds[1]:
                os._exit(1)
            time.sleep(999 * (rng.bit_generator.seed_seq.entropy == seeds[2]))

    (target,) = load_targets(bowl())
    seeds = [run_seed(0, target, repeat) for repeat in range(4)]
    with local_cluster() as cluster:
        cluster.add_node()
        faulty = tunefork.compare(bowl(), Faulty, budget=5, repeats=4, jobs="ray", timeout=1)
    assert np.isnan(faulty.curves("Faulty", *faulty.targets)[:, 0]).tolist() == [0, 1, 1, 0]


def an_error_names_its_configuration_and_the_node_goes_on(device):
    """The loop relies on that to discard an error on speculation."""
    reading = Path("reading").absolute()  # a file, since the error replaces the worker

    class ReadsFile(tunefork.Observer):
        def stop(self, times_ms):
            return {"reading": float(reading.read_text())}

    handle = find_handles(device)[0]
    job = KernelJob(doubling(values=range(2)), handle.device)
    settings = MeasureSettings(runs=1, observers=[ReadsFile()])
    with closing(backend_on([handle], job, settings)) as backend:
        backend.submit(1, speculative=True)
        with pytest.raises(TuningError, match="FileNotFoundError") as raised:
            backend.collect(None)
        assert raised.value._index == 1
        reading.write_text("7")
        backend.submit(0)
        assert backend.collect(None)[1].metrics["reading"] == 7


def a_search_outlives_a_node(device, kill):
    Path("headers").mkdir()
    Path("headers/factor.h").write_text('#include "../two.h"\n#define FACTOR TWO\n')
    Path("two.h").write_text("#define TWO 2\n")
    y = Output(np.empty_like(X))
    problem = doubling(
        """
        #if P == 1
        not a statement
        #endif
        while (P == 4 && i == 0 && ((volatile __global float*) x)[0] > 0);
        y[i] = P == 2 ? 0 : FACTOR * x[i];""",
        range(6),
        prelude='#include "factor.h"\n',
        options="-Iheaders",
        output=y,
        reference=Launch("twice", [np.int32(N), X, y], [N], [16], defines={"P": 0}),
        flops=lambda P: N * (P + 1),
    )
    reported = []

    def kill_after_two(measurement):
        reported.append(measurement.config["P"])
        if len(reported) == 2:
            kill()

    settings = {"device": device, "journal": "journal", "timeout": 5}
    result = quickly(problem, batch=4, callback=kill_after_two, **settings)
    expected = ["ok", "compile_error", "wrong_result", "ok", "timeout", "ok"]
    assert statuses(result) == statuses(tunefork.load("journal")) == expected
    assert sorted(reported) == list(range(6))
    assert result.details["devices"] == 2
    (note,) = result.notes
    assert "was lost" in note
    last = result.measurements[-1]
    assert last.metrics["gflops"] == pytest.approx(N * 6 / last.time_ms / 1e6)


def a_final_outlives_a_node(device, fuse, raylets):
    def check(actual, expected):
        """It runs in the actor, whose parent is the node's own process."""
        if fuse.exists() and os.getppid() in raylets:
            fuse.unlink()
            os.kill(os.getppid(), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
        return np.array_equal(actual, expected)

    reported = []

    def light_the_fuse_after_the_search(measurement):
        reported.append(measurement)
        if len(reported) == 2:
            fuse.touch()

    body = "y[i] = P == 0 && n < 100 ? 0 : 2 * x[i];"
    problem = doubling(body, range(2), output=Output(np.empty_like(X), 2 * X, check=check))
    result = tunefork.tune(
        problem,
        device=device,
        objective="P + 1",
        final=Final(validate_on=doubling(body, range(2), x=X[:64])),
        callback=light_the_fuse_after_the_search,
    )
    assert not fuse.exists()
    (note,) = result.notes
    assert "was lost" in note
    assert sorted(m.config["P"] for m in result.finalists) == [0, 1]
    assert [(m.config, m.status) for m in result.rejected] == [({"P": 0}, "wrong_result")]
    assert result.best.config == {"P": 1}


def losing_the_last_node_keeps_what_was_measured(device, kill):
    problem, reported = doubling(values=range(50)), []

    def kill_after_one(measurement):
        reported.append(measurement.status)
        if len(reported) == 1:
            kill()

    with pytest.raises(TuningError, match="every device is lost") as caught:
        quickly(problem, device=device, journal="last", batch=1, callback=kill_after_one)
    assert statuses(caught.value.result) == statuses(tunefork.load("last")) == reported
    assert set(reported) == {"ok"}

    with pytest.raises(TuningError, match=r"has a device|there is no device"):
        quickly(problem, device=device)
    with pytest.raises(SystemExit, match="1"):
        main(["compare", "--jobs", "ray", "-s", "random"])
