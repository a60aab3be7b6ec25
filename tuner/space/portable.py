"""Lets a space that keeps the user's constraints be pickled, whatever those are."""

import pickle
from functools import cached_property
from typing import Generic, TypeVar

from tunefork.tuner.errors import InputError, describe_exception

T = TypeVar("T")


class Portable(Generic[T]):
    """A value that may hold lambdas. A copy loads it on first use, which most never make."""

    _pickled: bytes | str
    """In a copy: the value, or why it could not be pickled."""

    def __init__(self, value: T) -> None:
        self.value = value

    @cached_property
    def value(self) -> T:
        if isinstance(self._pickled, str):
            raise InputError(f"this copy of a space lacks its constraints: {self._pickled}")
        loaded: T = pickle.loads(self._pickled)
        return loaded

    def __deepcopy__(self, memo: object) -> "Portable[T]":
        return self

    def __getstate__(self) -> dict[str, bytes | str]:
        import cloudpickle

        if not hasattr(self, "_pickled"):
            try:
                self._pickled = cloudpickle.dumps(self.value)
            except Exception as error:  # such as a lock among a callable's globals
                self._pickled = f"pickling them raised {describe_exception(error)}"
        return {"_pickled": self._pickled}
