"""The built-in families and their variants, by name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tunefork.kernels.axpy import AXPY
from tunefork.kernels.conv2d import CONV2D
from tunefork.kernels.copy import COPY
from tunefork.kernels.dot import DOT
from tunefork.kernels.family import Family, sources
from tunefork.kernels.gemm import GEMM
from tunefork.kernels.gemm_direct import GEMM_DIRECT
from tunefork.kernels.gemv import GEMV
from tunefork.kernels.ger import GER
from tunefork.kernels.invert import INVERT
from tunefork.kernels.matmul import MATMUL
from tunefork.kernels.operands import OperandGenerator
from tunefork.kernels.pad import PAD, PADTRANSPOSE
from tunefork.kernels.rules import Rules
from tunefork.kernels.transpose import TRANSPOSE
from tunefork.tuner.problem.problem import Problem
from tunefork.tuner.runtimes import opencl_in_cuda
from tunefork.tuner.runtimes.device import Device

FAMILIES = {
    family.name: family
    for family in [
        *(AXPY, DOT, GEMV, GER),
        *(COPY, PAD, TRANSPOSE, PADTRANSPOSE),
        *(GEMM, GEMM_DIRECT, MATMUL, INVERT, CONV2D),
    ]
}

# These settings exclude no configuration: every tile divides the sizes.
_UNCONSTRAINED = {"m": 4096, "n": 4096, "k": 4096, "block": 256, "filter_size": 1}


@dataclass(frozen=True, eq=False)
class Variant:
    """One kernel under the name of its problem: a family, or one of gemv's three variants."""

    name: str
    family: Family
    rules: Rules
    choice: Mapping[str, str]
    """The `variant` or `space` argument that builds this kernel at every size that it accepts."""

    @property
    def files(self) -> list[Path]:
        return sources(self.family.name)

    def shape_only_problem(self, precision: str, settings: Mapping[str, Any] | None) -> Problem:
        """The problem without data, for planning. With no settings, every configuration fits."""
        if settings is None:
            settings = {n: size for n, size in _UNCONSTRAINED.items() if n in self.family.settings}
        make = OperandGenerator(precision, shapes_only=True)
        return self.family.build(make, {**settings, **self.choice})[0]._planned

    def problem_to_tune(
        self, precision: str, settings: Mapping[str, Any], device: Device
    ) -> Problem:
        """The problem with its data. For gemm, it has the fastest space that accepts the size."""
        choice = (
            {"space": best_gemm_space(settings, device)} if self.name == "gemm" else self.choice
        )
        (problem,) = self.family.build(OperandGenerator(precision, device), {**settings, **choice})
        return in_language(problem, device.language)


def best_gemm_space(size: Mapping[str, Any], device: Device) -> str:
    """The fastest that accepts the size."""
    m, n, k = (size[side] for side in "mnk")
    if device.kind == "gpu" and not (m % 32 or n % 32 or k % 8):
        return "fast"
    return "registers" if m % 16 or n % 16 or k % 16 else "large"


def in_language(problem: Problem, language: str) -> Problem:
    """A built-in problem in OpenCL or in CUDA, which compiles the same source."""
    if language == problem.language:
        return problem
    return replace(problem._planned, language=language, options=opencl_in_cuda.OPTIONS)


def _variants_of(name: str, family: Family) -> list[Variant]:
    if isinstance(family.rules, Rules):
        return [
            Variant(name, family, family.rules, {"space": "registers"} if name == "gemm" else {})
        ]
    return [
        Variant(f"{name}_{variant}", family, rules, {"variant": variant})
        for variant, rules in family.rules.items()
    ]


_BY_FAMILY = {name: _variants_of(name, family) for name, family in FAMILIES.items()}
VARIANTS = {variant.name: variant for variants in _BY_FAMILY.values() for variant in variants}

# CLBlast's other names (`Copy`, `Pad`, ...) differ from ours only in case.
_CLBLAST_NAMES = {
    **{"Xaxpy": "axpy", "Xdot": "dot", "Xger": "ger", "Xgemv": "gemv"},
    **{"XgemvFast": "gemv_fast", "XgemvFastRot": "gemv_fast_rot"},
    **{"Xgemm": "gemm", "XgemmDirect": "gemm_direct"},
}
_ALIASES = {alias.lower(): name for alias, name in _CLBLAST_NAMES.items()}
NAMES = [*dict.fromkeys([*FAMILIES, *VARIANTS, *_CLBLAST_NAMES])]


def variants_named(name: str) -> list[Variant]:
    """The variants with this name, ours or CLBlast's, in any case; empty if there are none."""
    canonical = _ALIASES.get(name.lower(), name.lower())
    return _BY_FAMILY.get(canonical) or ([VARIANTS[canonical]] if canonical in VARIANTS else [])


def variant_of(problem: Problem) -> Variant | None:
    """The built-in variant that a problem is; None for a user's problem, whatever its name."""
    variant = VARIANTS.get(problem.name)
    built_in = variant and problem.source == variant.files
    options = opencl_in_cuda.OPTIONS if problem.language == "cuda" else None
    return (
        variant
        if built_in and (problem.options or None) == options and "precision" in problem.details
        else None
    )
