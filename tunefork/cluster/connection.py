"""Joining a cluster, and turning its failures into our errors."""

import logging
import os
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from tunefork.tuner.errors import DeviceError, TuningError


def connect() -> None:
    """Join the cluster at `RAY_ADDRESS`, or that of this machine, unless the caller has joined one.

    Starting a cluster is left to the user, because it opens ports.
    """
    if ray.is_initialized():
        return
    try:
        ray.init("auto", logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError, RayError) as error:
        where = f"at {address}" if (address := os.environ.get("RAY_ADDRESS")) else "on this machine"
        raise DeviceError(
            f"cannot join a Ray cluster {where}; start one with `ray start --head`, or set "
            f"RAY_ADDRESS. Ray says: {gist(error)}"
        ) from error


def answer(call: Any) -> Any:
    """Wait for a remote call. Unless it raised on purpose, a failure means a node of no use."""
    try:
        return ray.get(call)
    except RayTaskError as error:
        if isinstance(error.cause, TuningError):
            raise error.cause from None
        raise DeviceError(gist(error)) from error
    except RayError as error:
        raise DeviceError(f"its node or actor is gone ({type(error).__name__})") from error


def gist(error: Exception) -> str:
    """One line. Ray's messages hold whole tracebacks, which end with the cause."""
    if not isinstance(error, RayTaskError):
        return str(error).strip().partition("\n")[0]
    return str(error.traceback_str).strip().rpartition("\n")[2]
