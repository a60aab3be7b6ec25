"""One configuration, compiled in the caller's context."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tunefork.launching.queue import Arrays, BoundPlan, Queue
from tunefork.launching.signature import Signature, positions_in
from tunefork.tuner.errors import DeviceError, TuningError
from tunefork.tuner.expressions.formula import Config, describe_config
from tunefork.tuner.problem.arguments import is_buffer, is_null
from tunefork.tuner.problem.planner import Planner
from tunefork.tuner.runtimes.runtime import DriverError


class CompiledKernel:
    """Holds the kernels, so that a launch only checks and sets what is passed.

    `placeholders` are the planner's arguments that the caller's replace, as in `signature`.
    """

    def __init__(
        self,
        planner: Planner,
        config: Config,
        placeholders: Sequence[Any],
        signature: Signature,
        queue: Queue,
    ) -> None:
        self._signature = signature
        self._label = f"{signature.kernel} at {describe_config(config)}"
        for dtype in {like.dtype for like in signature.arrays.values()}:
            if dtype in (np.float64, np.complex128) and not queue.device.fp64:
                raise DeviceError(f"{queue.device.name} has no double precision for {dtype}")
        slots = planner.slots(config)
        steps = [
            (step, positions_in(slots.values(launch.arguments), placeholders))
            for launch, step in zip(planner.launches(config), planner.plan(config), strict=True)
        ]
        used = {number for _, passed in steps for number in passed.values()}
        self._fixed = [
            (number, placeholder.tobytes())
            for number, placeholder in enumerate(placeholders)
            if number not in used and not (is_buffer(placeholder) or is_null(placeholder))
        ]
        nbytes = {number: like.nbytes for number, like in signature.arrays.items()}
        try:
            self._loaded = queue.load(BoundPlan(steps, nbytes, signature.written))
        except DriverError as error:
            raise TuningError(f"cannot launch {self._label}: {error}") from error

    def launch(self, values: Sequence[Any], arrays: Arrays) -> Any:
        signature = self._signature
        scalars = signature.convert(values, arrays)
        for number, fixed in self._fixed:
            if scalars[number] != fixed:
                raise signature.error(
                    number,
                    "cannot be changed, since no Launch has it; put the same scalar object in "
                    "the problem's arguments and in its launches",
                )
        clear = signature.cleared_by is not None and values[signature.cleared_by] == 0
        try:
            return self._loaded.enqueue(values, arrays, scalars, clear)
        except DriverError as error:
            raise TuningError(f"cannot launch {self._label}: {error}") from error
