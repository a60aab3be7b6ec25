"""Loads a Python problem file, by running it and taking its variable `problem`."""

import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import FrameType, ModuleType

from tunefork.targets import Target, by_name
from tunefork.tuner.errors import InputError, TuningError
from tunefork.tuner.workload import Workload

_MODULE = "tunefork_problem_file"
_MAX_FRAMES = 8


def problems_in(path: Path) -> Target | dict[str, Target] | Workload:
    """Run the file and return its `problem`. Several problems are returned as a dict by name."""
    names = vars(_run(path))
    if "problem" not in names:
        found = [name for name, value in names.items() if isinstance(value, Target | Workload)]
        hint = f"add `problem = {found[0]}`" if found else "set one outside any `__main__` block"
        raise InputError(f"{path} defines no `problem`; {hint}")
    problem = names["problem"]
    if isinstance(problem, Target | Workload):
        return problem
    if isinstance(problem, list | tuple | Mapping) and problem:
        each = problem.values() if isinstance(problem, Mapping) else problem
        if all(isinstance(one, Target) for one in each):
            return {str(name): one for name, one in by_name(problem).items()}
    raise InputError(
        f"{path}: `problem` must be a Problem, or a list or dict of them, or a Workload, "
        f"not {problem!r:.60}"
    )


@contextmanager
def users_code() -> Iterator[None]:
    """Send the user's prints to standard error, and add their traceback to errors they cause."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except TuningError as error:
        if lines := _user_traceback(error.__cause__):
            error.args = (f"{error}\n{lines}",)
        raise


def _run(path: Path) -> ModuleType:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    module = sys.modules[_MODULE] = ModuleType(_MODULE)  # dataclasses look their module up there
    module.__file__ = str(path.absolute())
    # As for a script. Never removed, since a reference function may import when it is called.
    sys.path.insert(0, str(path.resolve().parent))
    arguments, sys.argv = sys.argv, [str(path)]
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(source, module.__file__, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{path}: {_format_error(error)}") from None
    finally:
        sys.argv = arguments
    return module


def _format_error(error: BaseException) -> str:
    if isinstance(error, TuningError):
        parts = [str(error), _user_traceback(error), _user_traceback(error.__cause__)]
    elif isinstance(error, SyntaxError):
        *location, message = traceback.format_exception_only(error)
        parts = [message, _user_traceback(error), "".join(location)]
    else:
        parts = [f"{type(error).__name__}: {error}", _user_traceback(error)]
    return "\n".join(part.rstrip() for part in parts if part)


def _user_traceback(error: BaseException | None) -> str:
    """An error's traceback, without the frames of tunefork, Python and installed libraries."""
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]

    def is_user_frame(frame: FrameType) -> bool:
        file = Path(frame.f_code.co_filename)
        in_tunefork = frame.f_globals.get("__name__", "").startswith("tunefork.")
        return (
            file.is_absolute() and not in_tunefork and not any(map(file.is_relative_to, libraries))
        )

    calls = traceback.walk_tb(error.__traceback__ if error else None)
    user_calls = [(frame, line) for frame, line in calls if is_user_frame(frame)]
    return "".join(traceback.StackSummary.extract(user_calls[-_MAX_FRAMES:]).format()).rstrip()
