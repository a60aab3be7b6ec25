"""Tuning the installed CLBlast in place, through its C API."""

from tunefork.clblast.problems import problem

__all__ = ["problem"]
