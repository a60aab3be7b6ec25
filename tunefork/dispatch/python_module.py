"""A table as a Python module that imports nothing."""

import ast
import inspect
from types import ModuleType

from tunefork.dispatch import lookup, rule
from tunefork.dispatch.table import Table

_HEAD = '''"""A dispatch table, written by tunefork. Write it again rather than editing it.

`dispatch(**size)` returns the parameters for a size, and `launches(**size)` what to compile and
launch. For a table of several devices, `device=` is the name of one. A wrong dimension raises a
ValueError, and a size at which no configuration is valid a LookupError.
"""
'''
_INTERFACE = '''
def dispatch(**size):
    """The parameters for a size."""
    return dict(_find(size)[0]["parameters"])


def launches(**size):
    """For each launch, its kernel, defines, options, source and sizes; empty if not known."""
    _, region, size = _find(size)
    found = [launch_at(TABLE["templates"], launch, size) for launch in region["launches"]]
    for launch in found:
        sides = zip(launch["groups"], launch["local_size"] or (1, 1, 1))
        launch["global_size"] = tuple(groups * side for groups, side in sides)
        launch["local_size"] = launch["local_size"] or None
    return found


_FOUND = {}


def _find(given):
    device = None if "device" in TABLE["dimensions"] else given.pop("device", None)
    size = parse_size(TABLE, given)
    key = (device, *size.values())
    found = _FOUND.get(key) or choose(device_table(TABLE, device), size)
    if not found:
        raise LookupError(" ".join([f"No configuration is valid at {size}.", *TABLE["notes"]]))
    if len(_FOUND) >= 4096:
        _FOUND.clear()
    _FOUND[key] = found
    return (*found, size)
'''
_TRITON_INTERFACE = '''
def triton_config(**size):
    """The arguments of a Config, as in `triton.Config(**triton_config(M=300))`."""
    kwargs = {name: value for name, value in dispatch(**size).items() if value != {unset!r}}
    if kwargs.pop("pre_hook", None):
        raise LookupError("The configuration has a pre_hook, which a table cannot hold.")
    options = {name: kwargs.pop(name) for name in {options!r} if name in kwargs}
    return {"kwargs": kwargs, **options}
'''
LAUNCH_OPTIONS = "num_warps", "num_stages", "num_ctas", "maxnreg"
"""The parameters that are arguments of `triton.Config`, rather than of the kernel."""
UNSET = "unset"
"""The value of a parameter that one `triton.Config` of a list lacks."""


def encode(table: Table) -> bytes:
    notes = [f"# {note!a}" for note in table["notes"]]
    names = {n for each in table["devices"] for e in each["entries"] for n in e["parameters"]}
    triton = _TRITON_INTERFACE.replace("{unset!r}", repr(UNSET))
    triton = triton.replace("{options!r}", repr(LAUNCH_OPTIONS))
    parts = [
        "\n".join([_HEAD, *notes]),
        _INTERFACE,
        triton if not names.isdisjoint(LAUNCH_OPTIONS) else "",
        *_definitions(rule),
        *_definitions(lookup),
        f"TABLE = {_literal(table, 0)}",
    ]
    return ("\n\n\n".join(part.strip() for part in parts if part) + "\n").encode()


def _definitions(module: ModuleType) -> list[str]:
    """The module's constants and functions, without the annotations that need its imports."""
    tree = _WithoutAnnotations().visit(ast.parse(inspect.getsource(module)))
    constants = [ast.unparse(node) for node in tree.body if isinstance(node, ast.Assign)]
    functions = [ast.unparse(node) for node in tree.body if isinstance(node, ast.FunctionDef)]
    return ["\n".join(constants), *functions]


class _WithoutAnnotations(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        assert node.value
        return ast.copy_location(ast.Assign([node.target], node.value), node)


def _literal(value: object, depth: int) -> str:
    """In ASCII. A long dict or list has a line for each item."""
    indent = "\n" + "    " * depth
    if len(text := ascii(value)) + len(indent) <= 100:
        return text
    if isinstance(value, dict):
        items = (f"{key!a}: {_literal(item, depth + 1)}" for key, item in value.items())
    elif isinstance(value, list):
        items = (_literal(item, depth + 1) for item in value)
    else:
        return text
    return text[0] + "".join(f"{indent}    {item}," for item in items) + indent + text[-1]
