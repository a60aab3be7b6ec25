"""Tuning the installed CLBlast in place, through its C API."""

from tunefork.clblast.problems import problem
from tunefork.clblast.table import KERNELS

__all__ = ["KERNELS", "problem"]
