"""A parameter whose values are the orders of some items."""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.arithmetic import objects
from tunefork.tuner.expressions.formula import Value
from tunefork.tuner.space.values import MAX_VALUES, ordered, parameter_value

MAX_ITEMS = 20
"""The orders of more items could not be numbered in 63 bits."""


@dataclass(frozen=True, init=False, repr=False)
class Permutation(Sequence[tuple[Value, ...]]):
    """The values of a parameter that is an ordering of some items, such as a loop order.

    Each value is a tuple. The values are generated on demand, and never all held in memory.

    Args:
        items: The distinct numbers or strings to order.

    Examples:
        >>> from tunefork import Permutation
        >>> orders = Permutation(["i", "j", "k"])
        >>> len(orders), orders[1]
        (6, ('i', 'k', 'j'))
    """

    items: tuple[Value, ...]

    def __init__(self, items: Iterable[Any]) -> None:
        if not isinstance(items, Iterable):
            raise InputError(f"a Permutation needs its items, such as range(3), not {items!r}")
        given = [item for item, _ in zip(items, range(MAX_ITEMS + 1), strict=False)]
        values = tuple(map(parameter_value, given))
        is_set = isinstance(items, set | frozenset)
        object.__setattr__(self, "items", ordered(values) if is_set else values)
        self.__post_init__()

    def __post_init__(self) -> None:
        """Also called for one that is read from a file."""
        if not 1 <= len(self.items) <= MAX_ITEMS:
            raise InputError(f"a Permutation has 1 to {MAX_ITEMS} items")
        for position, item in enumerate(self.items):
            if not isinstance(item, Value):
                raise InputError(f"a Permutation's items are numbers or strings, not {item!r}")
            if item in self.items[:position]:
                raise InputError(f"a Permutation lists the item {item!r} twice")

    def __repr__(self) -> str:
        return f"Permutation({list(self.items)})"

    def __len__(self) -> int:
        return math.factorial(len(self.items))

    def __getitem__(self, code: Any) -> Any:
        if isinstance(code, slice):
            return tuple(self.values_at(np.array(range(len(self))[code], dtype=np.int64)))
        rest, left, order = range(len(self))[operator.index(code)], list(self.items), []
        while left:
            digit, rest = divmod(rest, math.factorial(len(left) - 1))
            order.append(left.pop(digit))
        return tuple(order)

    def __iter__(self) -> Iterator[tuple[Value, ...]]:
        if len(self) > MAX_VALUES:
            raise InputError(f"{self} has {len(self):,} values, which are too many to list")
        return permutations(self.items)

    def __contains__(self, value: object) -> bool:
        return isinstance(value, tuple) and self.get(value, -1) >= 0

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        if (code := self.get(value, -1)) not in range(len(self))[start:stop]:
            raise InputError(f"{value!r} is not an order of {list(self.items)}")
        return code

    def get(self, value: object, default: int, /) -> int:
        """The code of an order, as a dict of all of them would give it."""
        order = value.tolist() if isinstance(value, np.ndarray) else value
        if not isinstance(order, tuple | list) or len(order) != len(self.items):
            return default
        code, left = 0, list(self.items)
        for item in order:
            if item not in left:
                return default
            code = code * len(left) + left.index(item)
            left.remove(item)
        return code

    def read(self, text: str) -> tuple[Value, ...] | None:
        """The order that typed text such as `k,i,j` or `(2, 0, 1)` stands for, or else None."""
        by_text = {str(item): item for item in self.items}
        words = [word.strip(" '\"") for word in text.strip("()[], ").split(",")]
        order = tuple(by_text[word] for word in words if word in by_text)
        return order if len(order) == len(words) and order in self else None

    def arrangements(self, codes: ArrayLike) -> NDArray[np.int8]:
        """For each code, a row that says which of `items` comes first, which second and so on."""
        rest, length = np.asarray(codes, dtype=np.int64).ravel(), len(self.items)
        rows = np.zeros((length, len(rest)), dtype=np.int8)
        for place in reversed(range(length)):
            rest, rows[place] = np.divmod(rest, length - place)
            rows[place + 1 :] += rows[place + 1 :] >= rows[place]
        return rows.T

    def values_at(self, codes: ArrayLike) -> NDArray[np.object_]:
        return objects(list(map(tuple, objects(self.items)[self.arrangements(codes)].tolist())))

    def swaps(self, code: int) -> NDArray[np.int64]:
        """The codes of the orders in which two items have changed places."""
        first, second = np.triu_indices(length := len(self.items), 1)
        rows, each = self.arrangements(np.full(len(first), code)), np.arange(len(first))
        rows[each, first], rows[each, second] = rows[each, second], rows[each, first]
        codes = np.zeros(len(rows), dtype=np.int64)
        for place in range(length):
            digits = (rows[:, place + 1 :] < rows[:, place, None]).sum(axis=1)
            codes = codes * (length - place) + digits
        return codes
