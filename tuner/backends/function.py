"""Tuning any Python function: a synthetic test function, or any program."""

import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tunefork.tuner.backends.backend import InProcessBackend
from tunefork.tuner.backends.device import DeviceBackend
from tunefork.tuner.callables import identify
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.measure.job import ExecutorSetup, Job
from tunefork.tuner.measure.shared_workers import SharedWorkers
from tunefork.tuner.measure.timing import MeasureSettings
from tunefork.tuner.problem.arguments import Array
from tunefork.tuner.results.measurement import (
    COST,
    TIME,
    Measurement,
    Status,
)
from tunefork.tuner.results.result import FUNCTION_DEVICE, Result
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.runtimes.plan import Plan
from tunefork.tuner.space.space import Space
from tunefork.tuner.workers.function_executor import (
    FunctionExecutor,
    call_function,
    function_formula,
)
from tunefork.tuner.workers.process import Failure
from tunefork.tuner.workers.user_code import UserCode


class Function:
    """A Python function to tune in place of a kernel. It returns the cost to minimise.

    If the function raises, or returns anything but finite numbers, that configuration is recorded
    as a failure and the run continues.

    Args:
        function: A function whose argument names are parameters. It returns the cost, or a dict of
            metrics. With a dict, the cost is its `"cost"`, or else its `"time_ms"`, or else the
            duration of the call.
        space: The configurations to search.
        name: The name of the result. The default is the function's name.
        isolate: Whether to call the function in a worker process, like a kernel: repeatedly, under
            a time limit, and again for the finalists. A crash or a hang then fails only that
            configuration. By default it is called once for each, in the caller's process.

    Examples:
        >>> from tunefork import Function, Space, tune
        >>> space = Space({"x": range(-3, 4), "y": [0, 1]})
        >>> tune(Function(lambda x, y: 1 + x * x + y * y, space)).best.config
        {'x': 0, 'y': 0}
    """

    def __init__(
        self,
        function: Callable[..., float | Mapping[str, float]],
        space: Space,
        name: str = "",
        *,
        isolate: bool = False,
    ) -> None:
        if not callable(function) or not isinstance(space, Space):
            raise InputError("Function takes a callable and a Space, in that order")
        self.function = function
        self.space = space
        self.name = name or str(getattr(function, "__name__", "function")).strip("<>")
        self.isolate = isolate
        self._formula = function_formula(function, space)


class FunctionBackend(InProcessBackend):
    """Calls the function once for each configuration, in the caller's process."""

    device_count = 1
    metric_names = None

    def __init__(self, target: Function) -> None:
        super().__init__(target.name, FUNCTION_DEVICE, target.space)
        self._target = target

    def describe(self) -> Result:
        return Result(self.name, self.space, [], self.device, objective=COST)

    @property
    def conditions(self) -> Mapping[str, str]:
        return {"function": identify(self._target.function)}

    def fingerprint(self, index: int) -> str:
        return ""

    def measure(self, index: int) -> Measurement:
        config = self.space[index]
        try:
            metrics, run_ms = call_function(self._target._formula, config)
        except Failure as failure:
            return Measurement(config, failure.status, message=failure.message)
        time_ms, cost = metrics.pop(TIME), metrics.pop(COST)
        return Measurement(config, Status.OK, time_ms, cost, metrics=metrics, run_ms=run_ms)


class FunctionJob(Job):
    """An isolated function. Nothing is built, so its plans are empty."""

    def __init__(self, target: Function) -> None:
        super().__init__(target.name, _PYTHON, target.space, runtime="")
        self.metric_names = None
        self._function = target.function
        self._code = UserCode.of(target.function, "the function")

    @property
    def data_bytes(self) -> int:
        return len(self._code.pickled)

    @property
    def conditions(self) -> Mapping[str, str]:
        return {"function": identify(self._function), "driver": f"Python {_PYTHON.driver}"}

    def describe(self) -> Result:
        return Result(self.name, self.space, [], objective=COST)

    def make_plan(self, config: Config) -> Plan:
        return ()

    def set_up(self, folder: Path, reference_outputs: Sequence[Array]) -> ExecutorSetup:
        # The defaults of CUDA and OpenBLAS, since the function may use streams and threads.
        environment = {"CUDA_DEVICE_MAX_CONNECTIONS": "8", "OPENBLAS_NUM_THREADS": "0"}
        return ExecutorSetup(FunctionExecutor, (self._code, self.space), environment=environment)


class IsolatedFunctionBackend(DeviceBackend):
    """Calls the function in a worker. Its cost need not be its time, so no timing is cut short."""

    can_rescore = False

    def __init__(
        self, target: Function, settings: MeasureSettings, shared: SharedWorkers | None = None
    ) -> None:
        super().__init__(FunctionJob(target), replace(settings, drop_slow=False), shared=shared)
        self.concurrency = 1


_PYTHON = Device(
    index=0,
    name=FUNCTION_DEVICE,
    kind="other",
    platform="Python",
    driver=platform.python_version(),
    compute_units=1,
    max_work_group=1,
    max_work_items=(),
    local_memory=0,
    global_memory=0,
    max_allocation=0,
    fp16=True,
    fp64=True,
    language="python",
)
