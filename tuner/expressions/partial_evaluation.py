"""The parts of an expression that can be evaluated once some of its names have values."""

import ast
from collections.abc import Iterator
from functools import reduce
from itertools import takewhile

# These are no values by themselves.
_CONTAINERS = ast.List, ast.Tuple, ast.Slice, ast.Attribute
_INEXACT = ast.Div, ast.Pow


def known_parts(
    tree: ast.expr, bound: set[str], names: set[str], integers: set[str]
) -> list[tuple[str, list[str]]]:
    """Expressions of the `bound` names, each with those that it uses.

    The whole depends on the bound names only through their values. With `a` and `c` bound,
    `a + b + c <= 9` has one part, `a + c`. Terms are regrouped like that only if all their names
    are among `integers`, since floats round differently in another order.
    """

    def names_in(node: ast.AST) -> set[str]:
        return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} & names

    def is_known(node: ast.AST) -> bool:
        return names_in(node) <= bound

    def parts(node: ast.AST) -> Iterator[ast.AST]:
        if names_in(node).isdisjoint(bound):
            return
        if is_known(node) and not isinstance(node, _CONTAINERS):
            yield node
            return
        for operand in regrouped(node):
            yield from parts(operand)

    def regrouped(node: ast.AST) -> list[ast.AST]:
        """The operands of `node`, with the known ones joined where the operation allows it."""
        match node:
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult()) if is_exact(node):
                join = ast.Mult() if isinstance(node.op, ast.Mult) else ast.Add()
                terms = list(_terms(node, join))
                if known := list(filter(is_known, terms)):
                    joined = reduce(lambda left, right: ast.BinOp(left, join, right), known)
                    return [joined, *(term for term in terms if term not in known)]
            case ast.Call(func=ast.Name(id="min" | "max"), args=arguments):
                if len(known := list(filter(is_known, arguments))) > 1:
                    rest = [argument for argument in arguments if argument not in known]
                    return [ast.Call(node.func, known, []), *rest]
            case ast.BoolOp(op=op, values=values):
                if len(known := list(takewhile(is_known, values))) > 1:
                    return [ast.BoolOp(op, known), *values[len(known) :]]
        return list(ast.iter_child_nodes(node))

    def is_exact(node: ast.AST) -> bool:
        return names_in(node) <= integers and not any(
            isinstance(each, _INEXACT) or isinstance(getattr(each, "value", 0), float)
            for each in ast.walk(node)
        )

    return [(ast.unparse(part), sorted(names_in(part))) for part in parts(tree)]


def _terms(node: ast.expr, join: ast.operator) -> Iterator[ast.expr]:
    """The terms of a sum, each with its sign, or the factors of a product."""
    match node, join:
        case ast.BinOp(left=left, op=op, right=right), _ if type(op) is type(join):
            yield from _terms(left, join)
            yield from _terms(right, join)
        case ast.BinOp(left=left, op=ast.Sub(), right=right), ast.Add():
            yield from _terms(left, join)
            yield from (ast.UnaryOp(ast.USub(), term) for term in _terms(right, join))
        case _:
            yield node
