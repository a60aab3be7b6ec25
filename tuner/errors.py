"""The errors that tunefork raises on purpose."""

import math
import os
import signal
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any


class TuningError(Exception):
    """The base class of every error that tunefork raises deliberately.

    Attributes:
        result: The `Result` or `Results` with everything that was measured before the error, or
            None if the run had not started.
    """

    result: Any = None
    _index: int | None = None
    """The configuration whose measurement raised it, if others can still be measured."""


class InputError(TuningError, ValueError):
    """A problem, a setting or a file is not usable as given."""


class DeviceError(TuningError):
    """There is no such device, or it cannot be used."""


class SearcherError(TuningError):
    """A searcher or a model raised, or broke its protocol."""


def describe_exception(error: BaseException) -> str:
    """The type and text of what a user's code raised, as text that can be printed and saved.

    A `sys.exit()` in a signal handler is raised again, since it is meant to end the program.
    """
    if isinstance(error, SystemExit):
        handlers = [getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()]
        if any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise error
        return f"SystemExit: it called sys.exit({'' if error.code is None else repr(error.code)})"
    return f"{type(error).__name__}: {error}".encode(errors="backslashreplace").decode()


class ConformanceError(SearcherError):
    """`check_searcher` or `check_model` found a broken rule; `rule` says which."""

    rule: str = ""

    @classmethod
    def of(cls, plugin: object, rule: str, case: str, how: str) -> "ConformanceError":
        error = cls(f"{type(plugin).__name__} breaks the rule '{rule}' on {case}: {how}")
        error.rule = rule
        return error


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is probably a misspelling of."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(name.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def unknown(kind: str, name: object, known: Iterable[str], guess: str | None = None) -> str:
    """A message for a name that is not among the `known` ones. `guess` is the one to suggest."""
    known = list(known)
    guess = guess or closest(str(name), known)
    hint = f" (did you mean {guess!r}?)" if guess else ""
    return f"unknown {kind} {name!r}{hint}; known: {', '.join(known) or 'none'}"


def count_from_environment(name: str, minimum: int = 1) -> int | None:
    if not (text := os.environ.get(name, "").strip()):
        return None
    if not text.isdecimal() or int(text) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {text!r}")
    return int(text)


def as_float(value: object) -> float:
    """NaN, which is in no range, if it is not a real number or is too large for a float."""
    try:
        return float(value) if isinstance(value, Real) else math.nan
    except OverflowError:
        return math.nan


def require_count(name: str, value: object, minimum: int = 1, *, optional: bool = True) -> None:
    """Raise if a setting is given but is not a whole number of at least `minimum`."""
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}")


def require_positive(name: str, value: object, *, optional: bool = True) -> None:
    """Raise if a setting is given but is not a number above zero."""
    if value is None and optional:
        return
    if isinstance(value, bool) or not as_float(value) > 0:
        raise InputError(f"{name} must be a number above 0, not {value!r}")


def require_share(name: str, value: object) -> None:
    """Raise if a setting is not a number from 0 to 1."""
    if isinstance(value, bool) or not 0 <= as_float(value) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r}")


def require_switch(name: str, value: object) -> None:
    """Raise if a setting is not true or false."""
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}")
