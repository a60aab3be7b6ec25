"""Turns a callable into an expression, by calling it with symbols in place of values."""

import dis
from collections.abc import Callable
from itertools import pairwise
from types import CodeType
from typing import Any, NoReturn

import numpy as np

from tunefork.tuner.callables import code_of
from tunefork.tuner.expressions.expression import MAX_LENGTH
from tunefork.tuner.expressions.formula import Formula

_MAX_CALLS = 500

_ARITHMETIC = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"pow": "**", "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"},
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_INTROSPECTION = {"isinstance", "type", "hasattr", "getattr", "id", "__class__"}
_UNSEEN_BRANCHES = "MATCH_", "PUSH_EXC_INFO"  # `match` on a type, and `except`


class _Untraceable(BaseException):
    """Not an `Exception`, so that the callable does not catch it."""


class _Branch(BaseException):
    """The callable tested a condition, the argument, whose outcome has not been chosen yet."""


class _Symbol:
    """The text of an expression. Operators, which are added below, build longer ones."""

    def __init__(self, text: str, outcomes: dict[str, bool]) -> None:
        if len(text) > MAX_LENGTH:
            raise _Untraceable
        self.text, self.outcomes = text, outcomes

    def __bool__(self) -> bool:
        if self.text not in self.outcomes:
            raise _Branch(self.text)
        return self.outcomes[self.text]

    def __neg__(self) -> "_Symbol":
        return _Symbol(f"(-{self.text})", self.outcomes)

    def __abs__(self) -> "_Symbol":
        return _Symbol(f"abs({self.text})", self.outcomes)

    def __getitem__(self, position: object) -> "_Symbol":
        return _Symbol(f"{self.text}[{_text_of(position)}]", self.outcomes)

    def _refuse(self, *arguments: object) -> NoReturn:
        raise _Untraceable

    __repr__ = __hash__ = __iter__ = __len__ = __index__ = __float__ = __format__ = _refuse


def _text_of(operand: object) -> str:
    if isinstance(operand, _Symbol):
        return operand.text
    value = operand.item() if isinstance(operand, np.generic) else operand
    if type(value) not in (bool, int, float, str):
        raise _Untraceable
    return f"({value!r})"


def _operator(template: str) -> Callable[[_Symbol, Any], _Symbol]:
    return lambda own, other: _Symbol(template.format(own.text, _text_of(other)), own.outcomes)


for _name, _sign in (_ARITHMETIC | _COMPARISONS).items():
    setattr(_Symbol, f"__{_name}__", _operator(f"({{0}} {_sign} {{1}})"))
    if _name in _ARITHMETIC:
        setattr(_Symbol, f"__r{_name}__", _operator(f"({{1}} {_sign} {{0}})"))


def trace(formula: Formula, may_be_none: bool) -> Formula | None:
    """An expression that is true where the callable is, or None if it cannot be followed.

    `may_be_none` says whether a value or an item of one may be None. A test of identity or type
    inside a library goes unnoticed, so check the two against each other.
    """
    if any(_has_unseen_branch(code, may_be_none) for code in code_of(formula.definition)):
        return None
    calls = iter(range(_MAX_CALLS))

    def follow(outcomes: dict[str, bool]) -> str:
        next(calls)
        try:
            return str(bool(formula.call({n: _Symbol(n, outcomes) for n in formula.names})))
        except _Branch as branch:
            (test,) = branch.args
        return _choice(test, follow(outcomes | {test: True}), follow(outcomes | {test: False}))

    try:
        traced = Formula(follow({}), formula.names, "constraint")
    except (_Untraceable, Exception):  # a callable may do anything with a symbol
        return None
    traced.label = formula.label
    return traced


def _has_unseen_branch(code: CodeType, may_be_none: bool) -> bool:
    """Whether it may branch without telling a symbol, as on `x is True`."""
    for before, step in pairwise(dis.get_instructions(code)):
        is_identity = step.opname == "IS_OP"
        if step.opname.endswith("_NONE") or (is_identity and before.argrepr == "None"):
            if may_be_none:
                return True
        elif is_identity or step.opname.startswith(_UNSEEN_BRANCHES):
            return True
    return not _INTROSPECTION.isdisjoint(code.co_names)


def _choice(test: str, if_true: str, if_false: str) -> str:
    """`if_true if test else if_false`, with `and` where possible, since its parts prune alone."""
    match if_true, if_false:
        case "True", "False":
            return test
        case _, "False":
            return f"({test} and {if_true})"
        case "False", _:
            return f"(not {test} and {if_false})"
    return f"({if_true} if {test} else {if_false})"
