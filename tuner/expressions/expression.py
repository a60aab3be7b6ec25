"""The expression language of constraints, sizes, defines and problem files.

Text is parsed, never executed. An expression is evaluated for many configurations at once, and
means what it does in Python. Its lists are constant, and are evaluated during parsing. A list that
stands for one value, as in `TILE == [16, 8]`, is a tuple.
"""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.expressions.arithmetic import (
    COMPARISONS,
    FUNCTIONS,
    MAX_BITS,
    OPERATIONS,
    Values,
    calculate,
    constant,
    number,
    objects,
)
from tunefork.tuner.expressions.evaluators import (
    Evaluator,
    any_equal,
    apply,
    chain,
    choose,
    each,
    fold,
    pick,
    short_circuit,
    tuple_of,
)
from tunefork.tuner.expressions.work_limit import count_work

T = TypeVar("T")
Column = NDArray[np.object_]
Columns = Mapping[str, Column]
Lists = Mapping[str, Sequence[Any]]

MAX_LENGTH = 10_000
MAX_DEPTH = 200
MAX_LIST = 1_000_000
MAX_LIST_STEPS = 10_000_000
_CHUNK = 1 << 15
_CHUNK_STEPS = 1 << 22

_REDUCTIONS: dict[str, Callable[[Any], Any]] = {"min": min, "max": max, "sum": sum, "len": len}
_EXTREMES = {"min": np.minimum, "max": np.maximum}
_EVALUATION_ERRORS = ArithmeticError, IndexError, TypeError, ValueError


class Expression:
    """A parsed expression, with the `names` that it uses and the `steps` that one value takes.

    It may also use the named `lists`.
    """

    def __init__(self, text: str, lists: Lists | None = None) -> None:
        compiler = _Compiler(text, lists or {})
        self._evaluate = compiler.read(compiler.whole)
        self.steps = compiler.steps
        self.text = text
        self.names = compiler.names
        self.is_plain = compiler.is_plain
        """False if it has None or a tuple as a value, or looks into a value as into a tuple."""

    def evaluate(self, columns: Columns, rows: int) -> Column:
        """The value in each of `rows` configurations, given a column for each name."""
        count_work(self.steps * rows)
        return self._evaluate(columns, rows).astype(object, copy=False)

    def once(self, values: Mapping[str, object]) -> Any:
        """The value, given one for each name."""
        try:
            return self.evaluate({n: objects([values[n]]) for n in self.names}, 1)[0]
        except _EVALUATION_ERRORS as error:
            raise _failed(self.text, error) from None

    def tabulate(self, name: str, count: int) -> Iterator[Values]:
        """The values as `name` runs through `range(count)`, a chunk at a time."""
        count_work(self.steps * count)
        chunk = min(_CHUNK, _CHUNK_STEPS // self.steps)
        for start in range(0, count, chunk):
            count_work(done=start / count)
            indices = np.arange(start, min(start + chunk, count), dtype=np.int64)
            try:
                yield self._evaluate({name: indices}, len(indices))
            except _EVALUATION_ERRORS as error:
                raise _failed(self.text, error) from None


def list_of(text: str) -> list[Any]:
    """The values of a list, such as `[1, 2] + [4 * i for i in range(1, 9)]`."""
    compiler = _Compiler(text, {})
    return list(compiler.read(compiler.items))


def tree_of(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise InputError(f"an expression is limited to {MAX_LENGTH:,} characters")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", error)
        raise InputError(f"cannot read the expression {text.strip()!r:.200}: {reason}") from None
    if _depth(tree) > MAX_DEPTH:
        raise InputError(f"{text[:60]!r}... is nested over {MAX_DEPTH} deep")
    return tree


class _Compiler:
    """Turns the nodes of one expression into evaluators, and its lists into their values."""

    def __init__(self, text: str, lists: Lists) -> None:
        self._tree = tree_of(text)
        self._text, self._lists = text.strip(), lists
        self._list_steps = 0
        self.names: list[str] = []
        self.steps = 0
        self.is_plain = True

    def read(self, translate: Callable[[ast.expr], T]) -> T:
        try:
            return translate(self._tree)
        except _EVALUATION_ERRORS as error:
            raise _failed(self._text, error) from None

    def whole(self, node: ast.expr) -> Evaluator:
        # As a constraint, `A > 1, B > 2` would always be true.
        if isinstance(node, ast.Tuple | ast.List):
            raise self._error("several values are not allowed; give each as its own expression")
        return self.value(node)

    def value(self, node: ast.expr) -> Evaluator:
        self.steps += 1
        match node:
            case ast.Constant(value=int() as value) if value.bit_length() > MAX_BITS:
                raise self._error(f"a number is limited to {MAX_BITS:,} bits")
            case ast.Constant(value=int() | float() | str() as value):
                return lambda columns, rows: constant(value, rows)
            case ast.Constant(value=None) | ast.Tuple(elts=[]) | ast.List(elts=[]):
                self.is_plain = False
                empty = None if isinstance(node, ast.Constant) else ()
                return lambda columns, rows: constant(empty, rows)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                return self._each(tuple_of, *parts)
            case ast.Name(id=name):
                if name not in self.names:
                    self.names.append(name)
                return lambda columns, rows: columns[name]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return apply(lambda values: -number(values), self.value(operand))
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return apply(number, self.value(operand))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return apply(lambda values: ~values.astype(bool), self.value(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATIONS:
                operation = partial(calculate, OPERATIONS[type(op)])
                return apply(operation, self.value(left), self.value(right))
            case ast.BoolOp(op=op, values=values):
                return short_circuit(list(map(self.value, values)), isinstance(op, ast.And))
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return choose(self.value(test), self.value(body), self.value(orelse))
            case ast.Compare(left=left, ops=[ast.In() | ast.NotIn() as test], comparators=[among]):
                found = self._membership(left, among)
                return found if isinstance(test, ast.In) else apply(operator.invert, found)
            case ast.Compare(
                ops=[ast.Is() | ast.IsNot() as test], comparators=[ast.Constant(value=None) as none]
            ):
                is_or_not = operator.is_ if isinstance(test, ast.Is) else operator.is_not
                return self._each(is_or_not, node.left, none)
            case ast.Compare(ops=ops) if all(type(op) in COMPARISONS for op in ops):
                sides = list(map(self.value, [node.left, *node.comparators]))
                return chain([COMPARISONS[type(op)] for op in ops], sides)
            case ast.Subscript(value=items, slice=position) if self._is_tuple(items):
                return self._of_tuple(operator.getitem, items, position)
            case ast.Slice(lower=lower, upper=upper, step=step):
                return self._each(
                    slice, *(end or ast.Constant(None) for end in (lower, upper, step))
                )
            case ast.Subscript(value=listed, slice=position):
                return apply(partial(pick, self.items(listed)), self.value(position))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._call(name, arguments)
            case ast.Call(
                func=ast.Attribute(value=items, attr="index"), args=[item], keywords=[]
            ) if self._is_tuple(items):
                return self._of_tuple(tuple.index, items, item)
        raise self._error(f"{self._source(node)} is not allowed in an expression")

    def items(self, node: ast.expr) -> Column:
        match node:
            case ast.Name(id=name) if name in self._lists:
                return self._column_of(self._lists[name])
            case ast.Name(id=name) if self._lists:
                raise self._error(unknown("list", name, self._lists))
            case ast.List(elts=parts) | ast.Tuple(elts=parts):
                return self._column_of([self._over(part, {}, 1)[0] for part in parts])
            case ast.Call(func=ast.Name(id="range"), args=bounds, keywords=[]):
                return self._column_of(range(*(self._over(bound, {}, 1)[0] for bound in bounds)))
            case ast.Call(func=ast.Name(id="list"), args=[listed], keywords=[]):
                return self.items(listed)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return self._column_of([*self.items(left), *self.items(right)])
            case ast.ListComp() | ast.GeneratorExp():
                return self._comprehension(node.elt, node.generators)
        raise self._error(f"{self._source(node)} is not a list, such as [1, 2, 4]")

    def _call(self, name: str, arguments: list[ast.expr]) -> Evaluator:
        if name in _EXTREMES and len(arguments) > 1:
            return fold(_EXTREMES[name], list(map(self.value, arguments)))
        if name not in FUNCTIONS and name not in _REDUCTIONS:
            raise self._error(unknown("function", name, [*FUNCTIONS, *_REDUCTIONS]))
        if len(arguments) != (wanted := FUNCTIONS[name][1] if name in FUNCTIONS else 1):
            count = f"{wanted} argument{'s' * (wanted > 1)}"
            raise self._error(f"{name} takes {count}, not {len(arguments)}")
        if name in FUNCTIONS:
            return apply(FUNCTIONS[name][0], *map(self.value, arguments))
        if self._is_tuple(arguments[0]):
            return self._of_tuple(_REDUCTIONS[name], arguments[0])
        summary = _REDUCTIONS[name](self.items(arguments[0]).tolist())
        return lambda columns, rows: constant(summary, rows)

    def _is_tuple(self, node: ast.expr) -> bool:
        """Whether items come from a value, which may differ between rows, and not from a list."""
        if isinstance(node, ast.Name):
            return not self._lists
        return isinstance(node, ast.Subscript | ast.IfExp | ast.BoolOp)

    def _each(self, function: Callable[..., object], *operands: ast.expr) -> Evaluator:
        self.is_plain = False
        return each(function, *map(self.value, operands))

    def _of_tuple(self, function: Callable[..., object], *operands: ast.expr) -> Evaluator:
        """`function` of operands of which the first must be a tuple."""
        source = self._source(operands[0])

        def checked(items: object, *others: object) -> object:
            if not isinstance(items, tuple):
                raise TypeError(f"{source} is not a list or a tuple, but {type(items).__name__}")
            return function(items, *others)

        return self._each(checked, *operands)

    def _comprehension(self, element: ast.expr, loops: list[ast.comprehension]) -> Column:
        columns: dict[str, Column] = {}
        rows = 1
        for loop in loops:
            if not isinstance(loop.target, ast.Name) or loop.is_async:
                raise self._error(f"a loop takes one name, not {self._source(loop.target)}")
            values = self.items(loop.iter)
            self._check_list_limits(rows * len(values), steps_each=len(columns) + 1)
            columns = {name: np.repeat(column, len(values)) for name, column in columns.items()}
            columns[loop.target.id] = np.tile(values, rows)
            rows *= len(values)
            for condition in loop.ifs:
                kept = self._over(condition, columns, rows).astype(bool)
                columns, rows = {n: column[kept] for n, column in columns.items()}, int(kept.sum())
        return self._over(element, columns, rows)

    def _over(self, node: ast.expr, columns: Columns, rows: int) -> Column:
        """A part of a list, which may use the names of its loops and no others."""
        outer = self.names, self.steps
        self.names, self.steps = [], 0
        evaluate = self.value(node)
        for name in self.names:
            if name not in columns:
                raise self._error(f"a list cannot use the name {name}; text needs 'quotes'")
        self._check_list_limits(rows, self.steps)
        self.names, self.steps = outer
        return evaluate(columns, rows).astype(object, copy=False)

    def _column_of(self, values: Sequence[Any]) -> Column:
        # Slicing first, because the length of a huge range overflows.
        self._check_list_limits(len(values[: MAX_LIST + 1]), steps_each=1)
        return objects(values)

    def _check_list_limits(self, length: int, steps_each: int) -> None:
        if length > MAX_LIST:
            raise self._error(f"a list is limited to {MAX_LIST:,} values")
        self._list_steps += length * steps_each
        if self._list_steps > MAX_LIST_STEPS:
            raise self._error(f"its lists are limited to {MAX_LIST_STEPS:,} operations")
        count_work(length * steps_each)

    def _membership(self, item: ast.expr, among: ast.expr) -> Evaluator:
        if self._is_tuple(among):
            return apply(
                partial(np.asarray, dtype=bool), self._of_tuple(operator.contains, among, item)
            )
        value = self.value(item)
        if isinstance(among, ast.List | ast.Tuple) and among.elts:
            return any_equal(value, list(map(self.value, among.elts)))
        contains = np.frompyfunc(frozenset(self.items(among)).__contains__, 1, 1)
        return apply(lambda values: np.asarray(contains(values), dtype=bool), value)

    def _source(self, node: ast.expr) -> str:
        return f"{ast.get_source_segment(self._text, node)!r:.200}"

    def _error(self, reason: str) -> InputError:
        return InputError(f"in {self._text!r:.200}: {reason}")


def _depth(root: ast.AST) -> int:
    depth, level = -1, [root]
    while level:
        depth, level = depth + 1, [child for node in level for child in ast.iter_child_nodes(node)]
    return depth


def _failed(text: str, error: Exception) -> InputError:
    if isinstance(error, InputError):
        return error
    return InputError(f"{text!r:.200} failed: {type(error).__name__}: {error}")
