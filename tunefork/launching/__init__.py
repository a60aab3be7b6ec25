"""Launching a kernel with its stored parameters, on the caller's own queue or stream and arrays."""

from tunefork.launching.launcher import Launcher

__all__ = ["Launcher"]
