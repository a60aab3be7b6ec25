"""Creating a searcher or a model from a name such as `pso:swarm_size=16` or `my.py:MyClass`."""

import dataclasses
import hashlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from tunefork.tuner.errors import InputError, TuningError, describe_exception, unknown
from tunefork.tuner.expressions.formula import Value, read_value

Setting = Value | None

_FILE = re.compile(r"(?P<path>.+?\.py)(?::(?P<name>\w+))?(?=[:+]|$)")
_NAME = re.compile(r"[\w.-]*")
# `pso+my.py:Model` and `bayes:surrogate=my.py:Model` start with a name, and not with a path.
_NAME_BEFORE_FILE = re.compile(r"[\w-]+((:[^\\/].*)?\s*\+[^+]|:[^\\/]*=)")
_VARIANT = re.compile(r"\s*:\s*([\w-]+)\s*(?=[:+]|$)")
# A plus sign ends the settings, unless it is in an exponent.
_SETTINGS = re.compile(r"(?::((?:[^+]|(?<=\d[eE])\+(?=\d))*))?")


@dataclass(frozen=True)
class Spec:
    """A class's location and constructor arguments, as plain data that can be sent to a worker."""

    name: str
    origin: str | Path
    """A `module:attribute`, or the file that defines `name`."""
    settings: Mapping[str, "Setting | Spec"]
    variant: str = ""
    """The member of a family, such as the `pso` of `kernel_tuner:pso`."""

    @property
    def label(self) -> str:
        file = f"{self.origin.name}:" if isinstance(self.origin, Path) else ""
        variant = f":{self.variant}" if self.variant else ""
        return _with_settings(file + self.name + variant, self.settings)

    def create(self) -> Any:
        try:
            factory = partial(self._resolve(), self.variant) if self.variant else self._resolve()
            return _construct(factory, self.settings, self.name)
        except TuningError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"cannot load {self.label}: {describe_exception(error)}") from error

    def _resolve(self) -> Any:
        if isinstance(self.origin, str):
            return pkgutil.resolve_name(self.origin)
        module = _import_file(self.origin, self.origin.read_bytes())
        if not hasattr(module, self.name):
            classes = inspect.getmembers(module, inspect.isclass)
            own = [name for name, found in classes if found.__module__ == module.__name__]
            raise InputError(f"{self.origin.name}: {unknown('class', self.name, own)}")
        return getattr(module, self.name)


@dataclass(frozen=True)
class Registry:
    """The names of one kind of plug-in: the built-in ones, and those of installed packages."""

    kind: str
    built_in: Mapping[str, str]
    """Each name's `module:attribute`, which is imported on first use."""
    families: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Likewise, for names written as `name:variant`. The variant is the class's first argument."""
    equivalents: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The built-in name for each of other tuners' names. An error suggests it."""

    def origins(self) -> dict[str, str]:
        from importlib.metadata import entry_points  # slow to import, and seldom needed

        installed = entry_points(group=f"tunefork.{self.kind}s")
        own = {**self.built_in, **self.families}
        return {**own, **{e.name: e.value for e in installed}, **own}

    def parse(self, text: str) -> Spec:
        spec, rest = self.parse_first(text)
        if rest is not None:
            raise InputError(f"{text!r} should name one {self.kind}, with nothing after a '+'")
        return spec

    def parse_first(self, text: str) -> tuple[Spec, str | None]:
        """The spec that `text` starts with, and what follows it after a `+`."""
        name, origin, rest = self._locate(text.strip())
        variant = ""
        if name in self.families and (found := _VARIANT.match(rest)):
            variant, rest = found[1], rest[found.end() :]
        settings = _SETTINGS.match(rest)
        assert settings
        spec = Spec(name, origin, _parse_settings(settings[1] or "", name), variant)
        rest = rest[settings.end() :].strip()
        if rest and not rest.startswith("+"):
            raise InputError(f"cannot read {text!r}: settings are written as {name}:key=value")
        return spec, rest[1:] if rest else None

    def label(self, plugin: object) -> str:
        """An object's name, with the settings that differ from their defaults."""
        if isinstance(plugin, Spec):
            return plugin.label
        kind = type(plugin)
        names = {origin: name for name, origin in self.built_in.items()}
        name = names.get(f"{kind.__module__}:{kind.__name__}", kind.__name__)
        fields = dataclasses.fields(plugin) if dataclasses.is_dataclass(plugin) else ()
        values = {f: getattr(plugin, f.name) for f in fields if f.init and f.repr}
        shown = {f: _label_value(v) for f, v in values.items()}
        return _with_settings(
            name, {f.name: v for f, v in shown.items() if v != _label_value(f.default)}
        )

    def _locate(self, text: str) -> tuple[str, str | Path, str]:
        word = _NAME.match(text)
        assert word
        name, rest = word[0], text[word.end() :]
        if file := _FILE.match(text):
            path = Path(file["path"]).expanduser()
            # A path may hold a plus sign too, so an existing file comes first.
            if path.is_file() or not _NAME_BEFORE_FILE.match(file["path"]):
                if not path.is_file():
                    raise InputError(f"there is no file {path} to take a {self.kind} from")
                if not file["name"]:
                    raise InputError(f"name the {self.kind}'s class too, as in {path}:MyClass")
                return file["name"], path.resolve(), text[file.end() :]
        origins = self.built_in if name in self.built_in else self.origins()
        if name not in origins:
            message = unknown(self.kind, name, origins, self.equivalents.get(name))
            raise InputError(f"{message}, or your own as FILE.py:CLASS")
        return name, origins[name], rest


def _construct(factory: Callable[..., Any], settings: Mapping[str, object], name: str) -> Any:
    """Call `factory`, with an error that lists its settings if it lacks one of these."""
    parameters = inspect.signature(factory).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in settings:
            if key not in parameters:
                raise InputError(f"{name}: {unknown('setting', key, parameters)}")
    try:
        return factory(**settings)
    except TuningError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot create {name}: {describe_exception(error)}") from error


def instance_of(plugin: Any) -> Any:
    """Instantiate a spec or a class. Any other object is returned as it is."""
    if isinstance(plugin, Spec):
        return plugin.create()
    return _construct(plugin, {}, plugin.__name__) if isinstance(plugin, type) else plugin


def require_methods(plugin: object, kind: str, *methods: str) -> None:
    if missing := [name for name in methods if not callable(getattr(plugin, name, None))]:
        raise InputError(f"{type(plugin).__name__} is not a {kind}: it lacks {', '.join(missing)}")


def _parse_settings(text: str, owner: str) -> dict[str, Setting]:
    settings: dict[str, Setting] = {}
    for pair in filter(str.strip, text.split(",")):
        key, _, value = map(str.strip, pair.partition("="))
        if not key.isidentifier() or not value:
            raise InputError(f"{owner}: write each setting as key=value, not {pair!r}")
        if key in settings:
            raise InputError(f"{owner}: {key} is set twice")
        settings[key] = None if value.lower() == "none" else read_value(value)
    return settings


def _label_value(value: object) -> Setting:
    """A setting's value in a label. An object is shown as its `label`, or else as its type."""
    if isinstance(value, Setting):
        return value
    return str(getattr(value, "label", type(value).__name__))


def _with_settings(name: str, settings: Mapping[str, object]) -> str:
    listed = ",".join(f"{key}={_label_value(settings[key])}" for key in sorted(settings))
    return f"{name}:{listed}" if listed else name


@cache
def _import_file(path: Path, source: bytes) -> ModuleType:
    """Import a user's file once for each content, under a name that cannot shadow a module."""
    module = ModuleType(f"tunefork_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up here
    sys.path.append(str(path.parent))  # so that it can import the files beside it
    try:
        exec(compile(source, path, "exec"), module.__dict__)
    finally:
        sys.path.remove(str(path.parent))
    return module
