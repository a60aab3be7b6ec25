"""The workers and builds that one or more jobs use, such as the sizes of a workload."""

import math
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tunefork.tuner.measure.build_cache import BuildCache, DiskCache
from tunefork.tuner.measure.job import ExecutorSetup, Job
from tunefork.tuner.measure.machine_check import MachineCheck
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.workers.pool import WorkerPool
from tunefork.tuner.workers.process import TimeLimit, WorkerSettings
from tunefork.tuner.workers.supervisor import ProcessSupervisor


@dataclass
class DeviceWorkers:
    """One device's workers, with the state that holds for every job on it."""

    pool: WorkerPool
    builds: BuildCache
    machine_check: MachineCheck
    last_launch: float = -math.inf


@dataclass
class JobHistory:
    """A job's adaptive time limits and its best time so far."""

    compile_limit: TimeLimit
    first_launch_limit: TimeLimit
    launch_limit: TimeLimit
    best_ms: float = math.inf

    @classmethod
    def new(cls, timeout: float | None) -> "JobHistory":
        return cls(
            TimeLimit("compiling", timeout, floor=30),
            TimeLimit("the first launch", timeout, floor=15),
            TimeLimit("a launch", timeout, floor=5),
        )


class SharedWorkers:
    """Workers that may outlive a job's pipeline. Nothing starts until a pipeline needs it."""

    def __init__(self) -> None:
        self._supervisor: ProcessSupervisor | None = None
        self._by_device: dict[tuple[Device, str], DeviceWorkers] = {}
        self._histories: dict[tuple[str, float | None], JobHistory] = {}

    def new_folder(self) -> Path:
        """A folder for one job's arrays, which is deleted on `close` at the latest."""
        self._supervisor = self._supervisor or ProcessSupervisor()
        return Path(tempfile.mkdtemp(prefix="job-", dir=self._supervisor.folder))

    def workers_for(
        self, job: Job, setup: ExecutorSetup, compilers: int, timeout: float | None
    ) -> DeviceWorkers:
        """The first job on a device decides how many compilers there are."""
        assert self._supervisor
        if (key := (job.device, job.runtime)) not in self._by_device:
            binaries = DiskCache(job.device, job.runtime, self._supervisor.folder)
            environment = {**binaries.environment, **setup.environment}
            common = WorkerSettings(
                self._supervisor, job.device, setup.make_executor, environment, job.runtime
            )
            # The default limits leave time for a compiler to start up.
            pool = WorkerPool(common, compilers, warm_up_compilers=timeout is not None)
            check = MachineCheck(common, setup.probe)
            self._by_device[key] = DeviceWorkers(pool, BuildCache(binaries), check)
        return self._by_device[key]

    def history_of(self, job: Job, timeout: float | None) -> JobHistory:
        """By the job's name, so that it is kept when a job is closed and made again."""
        return self._histories.setdefault((job.name, timeout), JobHistory.new(timeout))

    def kill(self) -> None:
        """Cancel all calls and kill every process, without waiting."""
        for workers in self._by_device.values():
            workers.pool.kill()

    def close(self) -> None:
        with ExitStack() as stack:
            if self._supervisor:
                stack.callback(self._supervisor.close)
            for workers in self._by_device.values():
                stack.callback(workers.pool.close)
