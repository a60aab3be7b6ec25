"""One launch of one kernel, as the user describes it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from typing import Any

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Dependent
from tunefork.tuner.problem.arguments import Argument, require_argument
from tunefork.tuner.problem.source import Define

SourcePart = str | PathLike[str]
Source = SourcePart | Sequence[SourcePart] | Callable[..., Any]
Sizes = Sequence[Dependent] | Dependent

_KERNEL_NAME = re.compile(r"(?!\d)\w+(::\w+)*(<[^;{}#\\\r\n]*>)?")


@dataclass(frozen=True, eq=False)
class Launch:
    """One launch of one kernel: a step of a problem with several, or a reference kernel.

    Sizes and defines take the same forms as in `Problem`. A C or C++ function takes no sizes.

    Args:
        name: The kernel's name.
        arguments: The kernel's arguments, in order. Launches share a buffer when they are given the
            same argument object.
        global_size: The number of work-items, in one to three dimensions.
        local_size: The work-group size. With None, the driver chooses it.
        source: The source to use in place of the problem's.
        defines: Macros that add to the problem's `defines`, or override them.
        groups: The number of work-groups, as an alternative to `global_size`.
    """

    name: str
    arguments: Sequence[Argument]
    global_size: Sizes | None = None
    local_size: Sizes | None = None
    source: Source | None = None
    defines: Mapping[str, Define] | None = None
    _: KW_ONLY
    groups: Sizes | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _KERNEL_NAME.fullmatch(self.name):
            raise InputError(f"{self.name!r} cannot be the name of a kernel")
        if not isinstance(self.arguments, list | tuple):
            raise InputError(f"the arguments of {self.name} must be a list")
        for position, argument in enumerate(self.arguments):
            require_argument(argument, f"arguments[{position}] of {self.name}")
        if self.global_size is not None and self.groups is not None:
            raise InputError(f"{self.name} needs one of global_size and groups, not both")
        if self.groups is not None and self.local_size is None:
            raise InputError(f"{self.name} counts groups, so it needs a local_size")
