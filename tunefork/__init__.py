"""An auto-tuner for GPU kernels. The names here are the public interface.

Each is imported on first use, so that a worker process or `--help` loads only what it needs.
"""

# Nothing is imported here, not even `typing`: the command line handles Ctrl-C only after this.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tunefork import clblast, comparison, kernels, models, searchers
    from tunefork import triton as triton
    from tunefork.api import run, tune
    from tunefork.comparison import compare
    from tunefork.database import override_parameters, retrieve_parameters
    from tunefork.dispatch.api import Dispatch
    from tunefork.launching import Launcher
    from tunefork.models.conformance import check_model
    from tunefork.problem_files.t1.reader import T1File
    from tunefork.searchers.conformance import check_searcher
    from tunefork.tuner.backends.function import Function
    from tunefork.tuner.errors import TuningError
    from tunefork.tuner.measure.retiming import Final
    from tunefork.tuner.measure.timing import Timing
    from tunefork.tuner.problem.arguments import (
        Constant,
        InOut,
        Lazy,
        Local,
        Output,
        Scalar,
        Scratch,
        Texture,
    )
    from tunefork.tuner.problem.launch import Launch
    from tunefork.tuner.problem.problem import Problem
    from tunefork.tuner.results.formats.loading import load
    from tunefork.tuner.results.journal import Journal
    from tunefork.tuner.results.measurement import Measurement
    from tunefork.tuner.results.result import Result, Results
    from tunefork.tuner.runtimes.discovery import devices
    from tunefork.tuner.search.protocols import Model, Searcher
    from tunefork.tuner.space.conditions import Conditional
    from tunefork.tuner.space.permutation import Permutation
    from tunefork.tuner.space.space import Space
    from tunefork.tuner.workers.energy import Energy
    from tunefork.tuner.workers.observers import Observer
    from tunefork.tuner.workload import Workload

__all__ = [
    "Conditional",
    "Constant",
    "Dispatch",
    "Energy",
    "Final",
    "Function",
    "InOut",
    "Journal",
    "Launch",
    "Launcher",
    "Lazy",
    "Local",
    "Measurement",
    "Model",
    "Observer",
    "Output",
    "Permutation",
    "Problem",
    "Result",
    "Results",
    "Scalar",
    "Scratch",
    "Searcher",
    "Space",
    "T1File",
    "Texture",
    "Timing",
    "TuningError",
    "Workload",
    "check_model",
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
    "dispatch.api": ("Dispatch",),
    "launching": ("Launcher",),
    "models.conformance": ("check_model",),
    "problem_files.t1.reader": ("T1File",),
    "searchers.conformance": ("check_searcher",),
    "tuner.problem.arguments": (
        "Constant",
        "InOut",
        "Lazy",
        "Local",
        "Output",
        "Scalar",
        "Scratch",
        "Texture",
    ),
    "tuner.runtimes.discovery": ("devices",),
    "tuner.measure.timing": ("Timing",),
    "tuner.errors": ("TuningError",),
    "tuner.measure.retiming": ("Final",),
    "tuner.results.formats.loading": ("load",),
    "tuner.backends.function": ("Function",),
    "tuner.results.journal": ("Journal",),
    "tuner.results.measurement": ("Measurement",),
    "tuner.problem.launch": ("Launch",),
    "tuner.problem.problem": ("Problem",),
    "tuner.search.protocols": ("Model", "Searcher"),
    "tuner.results.result": ("Result", "Results"),
    "tuner.space.conditions": ("Conditional",),
    "tuner.space.permutation": ("Permutation",),
    "tuner.space.space": ("Space",),
    "tuner.workers.energy": ("Energy",),
    "tuner.workers.observers": ("Observer",),
    "tuner.workload": ("Workload",),
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name in (*_PACKAGES, "triton"):  # which `import *` must not load
        return import_module(f"tunefork.{name}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"tunefork.{module}"), name)
    raise AttributeError(f"module 'tunefork' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
