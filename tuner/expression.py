"""The expression language of constraints, sizes and defines.

Text is parsed, never executed. An expression is evaluated for many configurations at once, on
columns of Python objects, so that integers never overflow and mean what they do in Python.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunefork.tuner.errors import InputError, unknown

Column = NDArray[np.object_]
Columns = Mapping[str, Column]

MAX_LENGTH = 10_000
MAX_DEPTH = 200
MAX_POWER_BITS = 1024


def _power(base: Any, exponent: Any) -> Any:
    if abs(base) > 1 and exponent * int(base).bit_length() > MAX_POWER_BITS:
        raise OverflowError(f"{base} ** {exponent} is too large")
    return base**exponent


_powers = np.frompyfunc(_power, 2, 1)

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _powers,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.RShift: operator.rshift,
    ast.LShift: lambda value, bits: value * _powers(2, bits),
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": lambda first, *rest: reduce(np.minimum, rest, first),
    "max": lambda first, *rest: reduce(np.maximum, rest, first),
    "abs": lambda value: abs(value),
    "ceil_div": lambda dividend, divisor: -(-dividend // divisor),
}

_Evaluator = Callable[[Columns, int], Column]


class Expression:
    """A parsed expression, with the `names` that it uses."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"an expression is limited to {MAX_LENGTH:,} characters")
        self.text = text
        self.names: list[str] = []
        try:
            tree = ast.parse(text.strip(), mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            reason = getattr(error, "msg", error)
            raise InputError(f"cannot read the expression {text!r}: {reason}") from None
        self._evaluate = self._translate(tree.body, depth=0)

    def evaluate(self, columns: Columns, rows: int) -> Column:
        """The value in each of `rows` configurations, given a column for each name."""
        return self._evaluate(columns, rows)

    def _translate(self, node: ast.expr, depth: int) -> _Evaluator:
        if depth > MAX_DEPTH:
            raise InputError(f"{self.text[:60]!r}... is nested over {MAX_DEPTH} deep")

        def child(inner: ast.expr) -> _Evaluator:
            return self._translate(inner, depth + 1)

        match node:
            case ast.Constant(value=int() | float() | str() as value):
                return lambda columns, rows: np.full(rows, value, dtype=object)
            case ast.Name(id=name):
                if name not in self.names:
                    self.names.append(name)
                return lambda columns, rows: columns[name]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return _apply(operator.neg, child(operand))
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return _number(child(operand))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _apply(lambda values: ~values.astype(bool), child(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return _apply(_ARITHMETIC[type(op)], _number(child(left)), _number(child(right)))
            case ast.BoolOp(op=op, values=values):
                return _short_circuit(list(map(child, values)), isinstance(op, ast.And))
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return _choose(child(test), child(body), child(orelse))
            case ast.Compare(
                left=left,
                ops=[ast.In() | ast.NotIn() as test],
                comparators=[ast.Tuple(elts=options) | ast.List(elts=options)],
            ) if options:
                inside = isinstance(test, ast.In)
                return _apply(
                    lambda value, *others: np.any([value == x for x in others], axis=0) == inside,
                    *map(child, [left, *options]),
                )
            case ast.Compare(ops=ops) if all(type(op) in _COMPARISONS for op in ops):
                sides = list(map(child, [node.left, *node.comparators]))
                links = [
                    _apply(_COMPARISONS[type(op)], *sides[i : i + 2]) for i, op in enumerate(ops)
                ]
                return _short_circuit(links, go_on_if=True)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if arguments:
                if name not in _FUNCTIONS:
                    raise InputError(f"in {self.text!r}: {unknown('function', name, _FUNCTIONS)}")
                return _apply(_FUNCTIONS[name], *map(child, arguments))
        part = ast.get_source_segment(self.text.strip(), node)
        raise InputError(f"in {self.text!r}: {part!r} is not allowed in an expression")


def _apply(function: Callable[..., Any], *operands: _Evaluator) -> _Evaluator:
    def evaluate(columns: Columns, rows: int) -> Column:
        return np.asarray(function(*(operand(columns, rows) for operand in operands)), dtype=object)

    return evaluate


def _number(operand: _Evaluator) -> _Evaluator:
    # Unary plus refuses strings, which `*` and `%` would blow up to any length.
    return _apply(operator.pos, operand)


def _only(operand: _Evaluator, columns: Columns, chosen: NDArray[np.bool_]) -> Column:
    return operand({name: column[chosen] for name, column in columns.items()}, int(chosen.sum()))


def _short_circuit(operands: list[_Evaluator], go_on_if: bool) -> _Evaluator:
    """`and` or `or`. Settled rows go no further, so `B != 0 and A % B == 0` is safe."""

    def evaluate(columns: Columns, rows: int) -> Column:
        values = operands[0](columns, rows).copy()
        for operand in operands[1:]:
            unsettled = values.astype(bool) == go_on_if
            values[unsettled] = _only(operand, columns, unsettled)
        return values

    return evaluate


def _choose(test: _Evaluator, then: _Evaluator, otherwise: _Evaluator) -> _Evaluator:
    def evaluate(columns: Columns, rows: int) -> Column:
        holds = test(columns, rows).astype(bool)
        values = np.empty(rows, dtype=object)
        values[holds] = _only(then, columns, holds)
        values[~holds] = _only(otherwise, columns, ~holds)
        return values

    return evaluate
