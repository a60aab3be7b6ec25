"""The cluster's devices, as the caller sees them: one actor each."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tunefork.cluster.actor import DeviceActor, validate_one
from tunefork.cluster.connection import connect, error_summary, get_result
from tunefork.cluster.payloads import RemoteJob, payload_for
from tunefork.tuner.backends.backend import errors_at
from tunefork.tuner.backends.device import JobBackend
from tunefork.tuner.errors import DeviceError, InputError
from tunefork.tuner.measure.job import Job
from tunefork.tuner.measure.timing import MeasureSettings
from tunefork.tuner.results.measurement import Measurement
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.discovery import all_matching, devices_for

logger = logging.getLogger(__name__)

_CLOSING_SECONDS = 10
# If the caller is killed, Ray would also kill the actor's cleanup process, and leave its files.
_KEEP_CLEANUP_PROCESS = {"env_vars": {"RAY_kill_child_processes_on_worker_exit": "false"}}
_sent_jobs: WeakKeyDictionary[Job, Any] = WeakKeyDictionary()
"""A job's arrays are put in Ray's object store once, however many devices fetch them."""


def find_handles(choice: str, language: str) -> list["RemoteDevice"]:
    """Every device in the cluster that matches `choice`; by default, its GPUs."""
    connect()
    nodes: Any = ray.nodes()  # type: ignore[no-untyped-call]
    machines = {
        node["NodeID"]: f"{node['NodeManagerHostname']} (node {node['NodeID'][:8]})"
        for node in nodes
        if node["Alive"]
    }
    queries = {
        node: _pinned(devices_for, node, max_retries=0).remote(language) for node in machines
    }
    handles, errors = [], []
    for node, query in queries.items():
        try:
            handles += [RemoteDevice(device, machines[node], node) for device in get_result(query)]
        except DeviceError as error:
            errors.append(f"{machines[node]} is left out: {error}")
            logger.warning("%s", errors[-1])
    if not handles:
        raise DeviceError("\n".join(["no node of the Ray cluster has a device", *errors]))
    chosen = all_matching(choice, [handle.device for handle in handles])
    return [handle for handle in handles if handle.device in chosen]


@dataclass(frozen=True)
class RemoteDevice:
    device: Device
    machine: str
    node: str

    def open(self, job: Job, settings: MeasureSettings, backends_on_host: int) -> "RemoteBackend":
        return RemoteBackend(self, job, settings, backends_on_host)


class RemoteBackend(JobBackend):
    """The caller's proxy for a `DeviceActor`."""

    def __init__(
        self, handle: RemoteDevice, job: Job, settings: MeasureSettings, backends_on_host: int
    ) -> None:
        super().__init__(job, settings)
        self._handle = handle
        if job not in _sent_jobs:
            _sent_jobs[job] = _put(RemoteJob(job))
        threads = {"collect": 1, "close": 1}
        actor = _pinned(
            DeviceActor, handle.node, concurrency_groups=threads, runtime_env=_KEEP_CLEANUP_PROCESS
        )
        self._actor = actor.remote()
        self._opened = self._actor.open.remote(
            _sent_jobs[job], handle.device, settings, backends_on_host
        )
        self._submitted: list[Any] = []
        self._next: Any = None

    @cached_property
    def concurrency(self) -> int:  # type: ignore[override]
        return int(get_result(self._opened))

    def submit(self, index: int, speculative: bool = False) -> None:
        with errors_at(index):
            payload = payload_for(self.job, self.job.space[index])
        self._submitted.append(self._actor.submit.remote(index, payload, speculative))

    def collect(self, timeout: float | None) -> tuple[int, Measurement] | None:
        while self._submitted and ray.wait(self._submitted[:1], timeout=0)[0]:
            if error := get_result(self._submitted.pop(0)):
                raise error
        if self._next is None:
            get_result(self._opened)
            self._next = self._actor.collect.options(concurrency_group="collect").remote()
        if not ray.wait([self._next], timeout=timeout)[0]:
            return None
        call, self._next = self._next, None
        finished: tuple[int, Measurement] = get_result(call)
        return finished

    def retime(self, indices: Sequence[int]) -> list[Measurement]:
        logger.info("%s: timing %d finalists again", self.name, len(indices))
        get_result(self._opened)
        payloads = [payload_for(self.job, self.job.space[index]) for index in indices]
        return list(get_result(self._actor.retime.remote(indices, payloads)))

    def validate(self, ranking: Sequence[Measurement]) -> Iterator[Measurement]:
        task, device = _pinned(validate_one, self._handle.node, max_retries=0), self._handle.device
        for measurement in ranking:
            config = measurement.config
            jobs = _put([RemoteJob(j, [payload_for(j, config)]) for j in self.job.validation_jobs])
            if not (failures := get_result(task.remote(device, measurement, jobs, self.settings))):
                return
            yield from failures

    def close(self) -> None:
        try:
            with suppress(RayError):  # it is gone already
                closed = self._actor.close.options(concurrency_group="close").remote()
                ray.get(closed, timeout=_CLOSING_SECONDS)
        finally:
            ray.kill(self._actor)


def _pinned(work: Any, node: str, **options: Any) -> Any:
    """A function or a class, to be run on this node or not at all."""
    options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(num_cpus=0, **options)(work)


def _put(jobs: object) -> Any:
    try:
        return ray.put(jobs)
    except (TypeError, RayError) as error:
        raise InputError(
            f"the problem's arrays and checks cannot be sent to the cluster: {error_summary(error)}"
        ) from error
