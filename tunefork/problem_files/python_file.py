"""A Python file that defines `problem`. Unlike a T1 file, it is a program, and is run."""

import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import FrameType, ModuleType

from tunefork.targets import Target, by_name
from tunefork.tuner.errors import InputError, TuningError

_MODULE = "tunefork_problem_file"
_MOST_FRAMES = 8


def problems_in(path: Path) -> Target | dict[str, Target]:
    """Run the file, and return its `problem`; several, by name."""
    names = vars(_run(path))
    if "problem" not in names:
        found = [name for name, value in names.items() if isinstance(value, Target)]
        hint = f"add `problem = {found[0]}`" if found else "set one outside any `__main__` block"
        raise InputError(f"{path} defines no `problem`; {hint}")
    problem = names["problem"]
    if isinstance(problem, Target):
        return problem
    if isinstance(problem, list | tuple | Mapping) and problem:
        each = problem.values() if isinstance(problem, Mapping) else problem
        if all(isinstance(one, Target) for one in each):
            return {str(name): one for name, one in by_name(problem).items()}
    raise InputError(
        f"{path}: `problem` must be a Problem, or a list or dict of them, not {problem!r:.60}"
    )


@contextmanager
def users_code() -> Iterator[None]:
    """Keep its prints out of the results, and add its lines to an error that it causes."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except TuningError as error:
        if lines := _users_lines(error.__cause__):
            error.args = (f"{error}\n{lines}",)
        raise


def _run(path: Path) -> ModuleType:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    module = sys.modules[_MODULE] = ModuleType(_MODULE)  # dataclasses look their module up there
    module.__file__ = str(path.absolute())
    # As for a script. It stays, since a reference function may import only when it is called.
    sys.path.insert(0, str(path.resolve().parent))
    arguments, sys.argv = sys.argv, [str(path)]
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(source, module.__file__, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{path}: {_describe(error)}") from None
    finally:
        sys.argv = arguments
    return module


def _describe(error: BaseException) -> str:
    if isinstance(error, TuningError):
        parts = [str(error), _users_lines(error), _users_lines(error.__cause__)]
    elif isinstance(error, SyntaxError):
        *place, message = traceback.format_exception_only(error)
        parts = [message, _users_lines(error), "".join(place)]
    else:
        parts = [f"{type(error).__name__}: {error}", _users_lines(error)]
    return "\n".join(part.rstrip() for part in parts if part)


def _users_lines(error: BaseException | None) -> str:
    """The calls that led to an error, without those inside tunefork, Python or a library."""
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]

    def is_users(frame: FrameType) -> bool:
        file = Path(frame.f_code.co_filename)
        ours = frame.f_globals.get("__name__", "").startswith("tunefork.")
        return file.is_absolute() and not ours and not any(map(file.is_relative_to, libraries))

    calls = traceback.walk_tb(error.__traceback__ if error else None)
    theirs = [(frame, line) for frame, line in calls if is_users(frame)]
    return "".join(traceback.StackSummary.extract(theirs[-_MOST_FRAMES:]).format()).rstrip()
