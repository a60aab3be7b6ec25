"""An auto-tuner for GPU kernels. The names here are the public interface.

Each is imported on first use, so that a worker process or `--help` loads only what it needs.
"""

import logging
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tunefork import clblast, comparison, kernels, models, searchers
    from tunefork.api import run, tune
    from tunefork.comparison import compare
    from tunefork.database import override_parameters, retrieve_parameters
    from tunefork.launching import Launcher
    from tunefork.problem_files.t1 import T1File
    from tunefork.searchers.conformance import check_searcher
    from tunefork.tuner.arguments import Constant, InOut, Local, Output, Scalar, Scratch
    from tunefork.tuner.device.discovery import devices
    from tunefork.tuner.device.timing import Timing
    from tunefork.tuner.errors import TuningError
    from tunefork.tuner.final import Final
    from tunefork.tuner.formats.loading import load
    from tunefork.tuner.function import Function
    from tunefork.tuner.journal import Journal
    from tunefork.tuner.measurement import Measurement
    from tunefork.tuner.problem import Launch, Problem
    from tunefork.tuner.protocols import Model, Searcher
    from tunefork.tuner.result import Result, Results
    from tunefork.tuner.space import Space

__all__ = [
    "Constant",
    "Final",
    "Function",
    "InOut",
    "Journal",
    "Launch",
    "Launcher",
    "Local",
    "Measurement",
    "Model",
    "Output",
    "Problem",
    "Result",
    "Results",
    "Scalar",
    "Scratch",
    "Searcher",
    "Space",
    "T1File",
    "Timing",
    "TuningError",
    "check_searcher",
    "clblast",
    "compare",
    "comparison",
    "devices",
    "kernels",
    "load",
    "models",
    "override_parameters",
    "retrieve_parameters",
    "run",
    "searchers",
    "tune",
]

_PACKAGES = ("clblast", "comparison", "kernels", "models", "searchers")
_NAMES_BY_MODULE = {
    "api": ("run", "tune"),
    "comparison": ("compare",),
    "database": ("override_parameters", "retrieve_parameters"),
    "launching": ("Launcher",),
    "problem_files.t1": ("T1File",),
    "searchers.conformance": ("check_searcher",),
    "tuner.arguments": ("Constant", "InOut", "Local", "Output", "Scalar", "Scratch"),
    "tuner.device.discovery": ("devices",),
    "tuner.device.timing": ("Timing",),
    "tuner.errors": ("TuningError",),
    "tuner.final": ("Final",),
    "tuner.formats.loading": ("load",),
    "tuner.function": ("Function",),
    "tuner.journal": ("Journal",),
    "tuner.measurement": ("Measurement",),
    "tuner.problem": ("Launch", "Problem"),
    "tuner.protocols": ("Model", "Searcher"),
    "tuner.result": ("Result", "Results"),
    "tuner.space": ("Space",),
}

logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return import_module(f"tunefork.{name}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"tunefork.{module}"), name)
    raise AttributeError(f"module 'tunefork' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
