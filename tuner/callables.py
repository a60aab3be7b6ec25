"""Telling whether a user's function has changed, from its code and all the values that it reads.

Installed libraries count by name and version. What a function reads from files or from other
programs is not seen.
"""

import copyreg
import dis
import hashlib
import importlib.util
import io
import os
import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import takewhile
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, Literal

import numpy as np

from tunefork.tuner.digest import digest, sample_of

Arrays = Literal["whole", "sampled", "ignored"]

_DOUBT = " but it uses "
_IMMUTABLE_TYPE = 1 << 8
_STDLIB = sysconfig.get_path("stdlib") + os.sep
_MAX_VALUES = 2_000_000
_SCALARS = type(None), bool, float, complex, str, bytes, range, type(...)
_LOCKS = type(threading.Lock()), type(threading.RLock())
_LOGS = list, set, deque, type(None)
_APPENDS = {"append", "appendleft", "extend", "add"}
_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD"}
_DYNAMIC_BUILTINS = {"eval", "exec", "globals", "__import__"}
_MODULE_LOOKUPS = {("sys", "modules"), ("importlib", "import_module")}
_ENVIRONMENT_READS = {"environ", "getenv"}
_COMMAND_LINE_READS = {"argv", "parse_args", "parse_known_args"}


def identify(function: object, arrays: Arrays = "whole") -> str:
    """A digest that is the same in every process, followed by a `doubt` if there is one.

    Unless `arrays` is "whole", it is quick to compute and leaves out the libraries' versions.
    """
    hasher = Hasher(arrays)
    try:
        hasher.add(function)
        hasher.finish()
    except RecursionError:
        hasher.doubts.append("values that are nested too deeply")
    return hasher.hexdigest() + (_DOUBT + hasher.doubts[0] if hasher.doubts else "")


def doubt(identity: str) -> str:
    """What the function uses that could not be compared, such as "a generator"; or nothing."""
    return identity.partition(_DOUBT)[2]


def is_built_in(function: object) -> bool:
    """Whether it is a function of tunefork's own, with at most some numbers bound to it."""
    if isinstance(function, partial) and not function.keywords:
        return all(isinstance(a, int | float) for a in function.args) and is_built_in(function.func)
    return (
        isinstance(function, FunctionType)
        and not function.__closure__
        and function.__globals__.get("__name__", "").startswith("tunefork.")
    )


def code_of(function: object) -> list[CodeType]:
    """Its own code, and that of the user's functions and classes that it refers to."""
    hasher = Hasher("ignored")
    with suppress(RecursionError):
        hasher.add(function)
    own = [function.__code__] if isinstance(function, FunctionType | MethodType) else []
    return [nested for code in own for nested in _nested_code(code)] + hasher.code


@dataclass
class _Uses:
    """How some code, with the functions nested in it, uses names from outside."""

    read: dict[tuple[str, ...], None] = field(default_factory=dict)
    """Each name with the attributes that follow it, in order of appearance."""
    appended: dict[tuple[str, ...], None] = field(default_factory=dict)
    none_tested: dict[tuple[str, ...], None] = field(default_factory=dict)
    read_attributes: set[str] = field(default_factory=set)
    updated_attributes: set[str] = field(default_factory=set)
    """Those that are incremented or appended to."""
    imports: list[tuple[str, Any, int]] = field(default_factory=list)


@lru_cache(maxsize=1024)
def _uses_of(code: CodeType) -> _Uses:
    uses = _Uses()
    for nested in _nested_code(code):
        _scan(nested, code.co_freevars, uses)
    return uses


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _scan(code: CodeType, closure: tuple[str, ...], uses: _Uses) -> None:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]

    def starts(prefix: str) -> set[object]:
        return {_start(step) for step in steps if step.opname.startswith(prefix)}

    # In `count += 1` and `seen[x] = y`, the name is loaded where the assignment's target starts.
    targets = starts("STORE") - starts("CALL") - {None}
    for at, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            uses.imports.append((step.argval, steps[at - 1].argval, steps[at - 2].argval))
        if step.opname not in _LOADS | _ATTRIBUTE_LOADS:
            continue
        if step.opname.endswith("DEREF") and step.argval not in closure:
            continue  # a local variable that a nested function shares
        following = takewhile(lambda s: s.opname in _ATTRIBUTE_LOADS, steps[at + 1 : at + 9])
        path = step.argval, *(attribute.argval for attribute in following)
        assigned, appends = _start(step) in targets, len(path) > 1 and path[-1] in _APPENDS
        if step.opname in _ATTRIBUTE_LOADS:
            updates = assigned or (appends and len(path) == 2)
            (uses.updated_attributes if updates else uses.read_attributes).add(step.argval)
        elif appends:
            uses.appended[path] = None
        elif steps[at + len(path)].opname.endswith("_NONE"):
            uses.none_tested[path] = None
        elif not assigned:
            uses.read[path] = None


def _start(step: dis.Instruction) -> tuple[int | None, int] | None:
    place = step.positions
    return None if not place or place.col_offset is None else (place.lineno, place.col_offset)


class Hasher:
    """Hashes a graph of objects by value."""

    def __init__(self, arrays: Arrays) -> None:
        self.doubts: list[str] = []
        self.code: list[CodeType] = []
        self._arrays = arrays
        self._hash = hashlib.sha256()
        self._count = 0
        # The objects are kept, so that no id is used twice.
        self._seen: dict[int, tuple[int, object]] = {}
        self._read_attributes: set[str] = set()
        self._updated_attributes: set[str] = set()
        self._logs: list[tuple[str, object]] = []
        self._names: set[str] = set()
        """Every global, attribute and imported name in the user's code so far."""
        self._strings: set[str] = set()

    def hexdigest(self) -> str:
        return self._hash.hexdigest()[:16]

    def add(self, value: Any) -> None:
        self._count += 1
        if self._count > _MAX_VALUES:
            self.doubts = self.doubts or [f"over {_MAX_VALUES:,} values"]
        elif type(value) in _SCALARS or type(value) is int:
            self._write(hex(value) if type(value) is int else repr(value))
            if type(value) is str:
                self._strings.add(value)
        elif type(value) is tuple:
            self._add_all("tuple", value)
        elif type(value) is frozenset:
            self._add_unordered(value)
        elif id(value) in self._seen:
            self._write(f"object {self._seen[id(value)][0]}")
        else:
            self._seen[id(value)] = len(self._seen), value
            try:
                self._add_object(value)
            except RecursionError:
                raise
            except Exception:  # such as a generator or a driver's handle, which hides its state
                self.doubts.append(f"a {type(value).__name__}")

    def finish(self) -> None:
        """Add what one function names and another reads, such as an environment variable."""
        # An attribute that one function only appends to may be read by one found later.
        while read := [log for log in self._logs if log[0] in self._read_attributes]:
            self._logs = [log for log in self._logs if log[0] not in self._read_attributes]
            self._add_all("logs", read)
        if self._names & _ENVIRONMENT_READS:
            self.add([(name, os.environ[name]) for name in sorted(self._strings & {*os.environ})])
        if self._names & _COMMAND_LINE_READS:
            self.add(sys.argv[1:])

    def _write(self, text: str) -> None:
        self._hash.update(text.encode(errors="backslashreplace") + b"\0")

    def _add_all(self, label: str, values: Iterable[object]) -> None:
        self._write(label)
        for value in values:
            self.add(value)
        self._write("end")

    def _add_unordered(self, values: Iterable[object]) -> None:
        """The order of a set differs between processes, so each member is hashed by itself."""
        digests = []
        for value in values:
            member = Hasher(self._arrays)
            member._seen = {} if isinstance(value, int | float | str) else dict(self._seen)
            member.add(value)
            member.finish()
            digests.append(member.hexdigest())
            self.doubts += member.doubts
            self._read_attributes |= member._read_attributes
            self._names |= member._names
            self._strings |= member._strings
        self._add_all("set", sorted(digests))

    def _add_object(self, value: Any) -> None:
        match value:
            case list() if type(value) is list:
                self._add_all("list", value)
            case dict() | MappingProxyType() if type(value) in (dict, MappingProxyType):
                self._add_all("dict", value.items())
            case set():
                self._add_unordered(value)
                self._add_attributes(getattr(value, "__dict__", {}))
            case np.ndarray() if type(value) in (np.ndarray, np.memmap):
                self._add_array(value)
            case CodeType():
                self.code.append(value)
                self._names.update(value.co_names)
                self._add_all("code", _code_fields(value))
            case FunctionType():
                self._add_function(value)
            case MethodType():
                self._add_all("method", [value.__func__, value.__self__])
            case BuiltinFunctionType():
                owner = value.__self__ or sys.modules.get(value.__module__)
                self._add_all(value.__qualname__, [owner])
            case ModuleType():
                self._add_module(value)
            case type():
                self._add_class(value)
            case np.ufunc() if value.__name__.endswith("(vectorized)"):
                self.doubts.append("a function made by frompyfunc")
            case property():
                self._add_all("property", [value.fget, value.fset])
            case _ if isinstance(value, _LOCKS) or _is_output_stream(value):
                self._write("no state")
            case _ if hasattr(type(value), "__dlpack__") and hasattr(value, "detach"):
                self._add_array(value.numpy(force=True))  # a tensor's pickle holds an address
            case _ if _is_library(_namespace_of(type(value))) and hasattr(value, "__wrapped__"):
                numba_options = getattr(value, "targetoptions", None)
                self._add_all("wrapper", [type(value), value.__wrapped__, numba_options])
            case _:
                self._add_instance(value)

    def _add_array(self, array: Any) -> None:
        if array.dtype.hasobject:
            self._add_all("objects", [array.shape, *array.flat])
        elif self._arrays != "ignored":
            self._write(digest(array if self._arrays == "whole" else sample_of(array)))

    def _add_function(self, function: FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        cells = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that is not assigned yet
                cells[name] = cell.cell_contents
        if _is_library(namespace):
            # A library's decorator holds the user's function and settings in its closure.
            self._add_library(namespace["__name__"], code.co_qualname)
            self._add_all("closure", [*cells.values(), getattr(function, "__wrapped__", None)])
            return
        uses = _uses_of(code)
        self._read_attributes |= uses.read_attributes
        self._updated_attributes |= uses.updated_attributes
        self._add_all("function", [code, function.__defaults__, function.__kwdefaults__])
        self._add_outside_values(uses, namespace | cells)
        for name, names, level in uses.imports:
            self._add_import(name, names, level, namespace)
        self._add_attributes(vars(function))

    def _add_outside_values(self, uses: _Uses, scope: Mapping[str, Any]) -> None:
        logs = [p[:-1] for p in uses.appended if type(_follow(p[:-1], scope)[0]) in _LOGS]
        logs = [path for path in logs if not _follow(path, scope)[1]]
        paths = [
            *uses.read,
            *(path for path in uses.appended if path[:-1] not in logs),
            *(path for path in uses.none_tested if path not in logs),
        ]
        for path in paths:
            self._add_all(".".join(path), [_follow(path, scope)[0]])
            if path[0] in _DYNAMIC_BUILTINS and path[0] not in scope:
                self.doubts.append(f"{path[0]}()")
                # A look-up in the database goes on despite a doubt, so the likeliest values count.
                self.add({n: v for n, v in scope.items() if type(v) in (int, float)})
            elif path[:2] in _MODULE_LOOKUPS:
                self.doubts.append(".".join(path[:2]))

    def _add_import(self, name: str, names: Any, level: int, namespace: dict[str, Any]) -> None:
        """An import statement inside a function. A library is not imported to identify it."""
        spec = None if level else importlib.util.find_spec(name.partition(".")[0])
        if spec and _is_library({"__name__": spec.name, "__file__": spec.origin}):
            self._add_library(name, "")
        elif spec or level:
            self.add(__import__(name, namespace, None, names or (), level))

    def _add_module(self, module: ModuleType) -> None:
        file = getattr(module, "__file__", None) or ""
        if _is_library(vars(module)):
            self._add_library(module.__name__, "")
        elif file.endswith(".so"):
            self._write(digest(Path(file).read_bytes()))
        else:
            self._add_attributes({n: v for n, v in vars(module).items() if not n.startswith("__")})

    def _add_class(self, kind: type) -> None:
        namespace = _namespace_of(kind)
        if _is_library(namespace) and not _has_user_methods(kind):
            self._add_library(kind.__module__, kind.__qualname__)
            return
        if kind.__flags__ & _IMMUTABLE_TYPE:  # compiled, so its code is in its module's file
            # Cython's shared module has no file, and gains members as libraries are imported.
            module = sys.modules.get(kind.__module__) if "__file__" in namespace else None
            self._add_all(kind.__qualname__, [module])
            return
        self._add_all(kind.__name__, [type(kind), *kind.__bases__])
        members = {n: v for n, v in vars(kind).items() if n != "_abc_impl"}
        self._add_attributes({n: v for n, v in members.items() if callable(v) or n[:2] != "__"})

    def _add_instance(self, value: Any) -> None:
        """By its class and the state that a copy would get."""
        self.add(type(value))
        registered = copyreg.dispatch_table.get(type(value))
        reduced: str | tuple[Any, ...] = registered(value) if registered else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # the name of a global, such as a ufunc
            self._add_all(reduced, [sys.modules.get(getattr(value, "__module__", ""))])
            return
        make, arguments, state, items, pairs = [*reduced, None, None, None][:5]
        self._add_all("instance", [make, arguments, *(items or ()), *(pairs or ())])
        if type(state) is dict and all(isinstance(name, str) for name in state):
            self._add_attributes(state)
        else:
            self.add(state)

    def _add_attributes(self, attributes: Mapping[str, object]) -> None:
        # Methods come first, since they show which of the other attributes are only logs.
        for name, value in sorted(attributes.items(), key=lambda a: (not callable(a[1]), a[0])):
            if name in self._updated_attributes and isinstance(value, (*_LOGS, dict, int, float)):
                self._logs.append((name, value))
            else:
                self._add_all(name, [value])

    def _add_library(self, module: str, name: str) -> None:
        version = _version(module.partition(".")[0]) if self._arrays == "whole" else ""
        self._write(f"{module} {name} {version}")


def _code_fields(code: CodeType) -> list[object]:
    """All but its name and its place in a file, so that moving it changes nothing."""
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return [code.co_code, code.co_consts, code.co_exceptiontable, names, counts]


def _follow(path: tuple[str, ...], scope: Mapping[str, Any]) -> tuple[Any, tuple[str, ...]]:
    """The value of a name, followed through the user's modules, and the attributes left over."""
    value, rest = scope.get(path[0]), path[1:]
    while rest and isinstance(value, ModuleType) and not _is_library(members := vars(value)):
        if rest[0] not in members:
            break
        value, rest = members[rest[0]], rest[1:]
    return value, rest


def _is_output_stream(value: object) -> bool:
    return isinstance(value, io.IOBase) and not value.readable()


def _has_user_methods(kind: type) -> bool:
    """A class that a library makes for the user may claim to be of the library's module."""
    defined = _namespace_of(kind).get(kind.__name__) is kind
    methods = [member for member in vars(kind).values() if isinstance(member, FunctionType)]
    return not defined and not all(_is_library(method.__globals__) for method in methods)


def _namespace_of(kind: type) -> Mapping[str, Any]:
    return getattr(sys.modules.get(kind.__module__), "__dict__", {})


def _is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of an installed module, rather than one that users edit."""
    package, file = str(namespace.get("__name__")).partition(".")[0], namespace.get("__file__")
    if package in ("tunefork", "__main__"):
        return package == "tunefork"
    if file in (None, "built-in", "frozen"):
        return package in sys.stdlib_module_names
    folders = Path(str(file)).parts
    return "site-packages" in folders or "dist-packages" in folders or str(file).startswith(_STDLIB)


@cache
def _version(package: str) -> str:
    if package in sys.stdlib_module_names:
        return str(sys.version_info[:2])
    from importlib import metadata  # slow to import, and seldom needed

    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return " ".join(
        sorted(map(metadata.version, metadata.packages_distributions().get(package, [])))
    )
