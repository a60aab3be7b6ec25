"""A table as a header for C99 and C++. `header.h.jinja` has the look-up code."""

import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tunefork.dispatch import rule
from tunefork.dispatch.lookup import is_signed
from tunefork.dispatch.table import Entry, Factor, Launch, Number, Region, Size, Table, texts_of
from tunefork.tuner.digest import digest
from tunefork.tuner.errors import InputError
from tunefork.tuner.expressions.formula import Config, describe_config
from tunefork.tuner.problem.macros import macro_text
from tunefork.tuner.problem.source import define_line

_MAX_LITERAL_BYTES = 4095
"""The longest string that C99 compilers must accept."""
_LINE = re.compile(r"[^\n]{0,500}\n|[^\n]{1,500}")
_ESCAPES = {ord('"'): '\\"', ord("\\"): "\\\\", ord("?"): "\\?", ord("\n"): "\\n"}
_TYPES = {"integer": "long long", "real": "double", "flag": "int", "text": "const char*"}
_NOT_MEASURED = rule.WRONG - 1


def encode(table: Table, name: str) -> bytes:
    """`name` gives the prefix of every identifier."""
    environment = Environment(
        loader=PackageLoader("tunefork.dispatch", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"literal": _string, "comment": _comment}
    prefix = _identifier(name).strip("_")
    header = environment.get_template("header.h.jinja").render(
        p=prefix if prefix[:1].isalpha() else f"table_{prefix}".rstrip("_"),
        # Two tables of one name must clash, rather than one hiding the other.
        guard=f"TUNEFORK_TABLE_{digest(name, repr(table)).upper()}",
        table=table,
        arrays=_Arrays(table),
        rule=rule,
        not_measured=_NOT_MEASURED,
    )
    return header.encode("ascii")


class _Arrays:
    """The table as flat arrays of C initialisers. A row refers to others by index and count."""

    def __init__(self, table: Table) -> None:
        kinds = table["dimensions"]
        self._names, self._templates = list(kinds), table["templates"]
        all_sizes = [size for each in table["devices"] for size in each["sizes"]]
        self._labels = {
            name: list(dict.fromkeys(size[name] for size in all_sizes))
            for name, kind in kinds.items()
            if kind in ("flag", "text")
        }
        arguments = [f"size_{_identifier(name)}".replace("__", "_") for name in kinds]
        if len(set(arguments)) < len(arguments):
            arguments = [f"size{number}" for number in range(len(kinds))]
        self.dimensions = [
            {
                **{"name": name, "kind": kind, "type": _TYPES[kind], "argument": argument},
                "labels": self._labels.get(name),
                "signed": name not in self._labels and is_signed(table, name),
            }
            for (name, kind), argument in zip(kinds.items(), arguments, strict=True)
        ]
        kinds_of_row = "devices sizes entries losses parameters regions conditions terms launches"
        self.rows: dict[str, list[str]] = {
            name: [] for name in [*kinds_of_row.split(), "numbers", "lines"]
        }
        self.formulas: dict[str, int] = {}
        self._added: dict[tuple[str, Hashable], str] = {}
        for each in table["devices"]:
            sizes = self._add("sizes", [_braces(self._coordinates(size)) for size in each["sizes"]])
            entries = self._add("entries", list(map(self._entry, each["entries"])))
            self.rows["devices"].append(_braces([_string(each["device"]), sizes, entries]))

    def _add(self, array: str, rows: Sequence[str]) -> str:
        """Returns the rows' span. Equal runs of rows are stored once."""
        if (key := (array, tuple(rows))) not in self._added:
            self._added[key] = _braces([len(self.rows[array]), len(rows)])
            self.rows[array] += rows
        return self._added[key]

    def _coordinates(self, size: Size) -> list[float]:
        return [self._coordinate(name, size[name]) for name in self._names]

    def _coordinate(self, name: str, value: Any) -> float:
        """A text is its position among the tuned ones."""
        if labels := self._labels.get(name):
            return float(labels.index(value) if value in labels else len(labels))
        return float(value)

    def _entry(self, entry: Entry) -> str:
        config = entry["parameters"]
        pairs = [
            _braces([_string(name), "NULL" if value is None else _string(macro_text(value))])
            for name, value in config.items()
        ]
        losses = [str(_NOT_MEASURED if loss is None else loss) for loss in entry["losses"]]
        spans = [
            self._add("parameters", pairs),
            self._add("losses", losses),
            self._add("regions", [self._region(region, config) for region in entry["regions"]]),
        ]
        return f"{_braces(spans)} /* {_comment(describe_config(config))} */"

    def _region(self, region: Region, config: Config) -> str:
        fixed = {name: self._coordinate(name, value) for name, value in region["fixed"].items()}
        limits = [([name], 0, value, value) for name, value in fixed.items()]
        limits += [(c["term"], c["multiple"], c["least"], c["most"]) for c in region["conditions"]]
        conditions = [
            _braces([self._term(term), f"{multiple}LL", float(least), float(most)])
            for term, multiple, least, most in limits
        ]
        launches = list(map(self._launch, region["launches"])) or [self._parameters_only(config)]
        return _braces([self._add("conditions", conditions), self._add("launches", launches)])

    def _term(self, term: Sequence[str]) -> str:
        return self._add("terms", [str(self._names.index(name)) for name in term])

    def _launch(self, launch: Launch) -> str:
        texts = [
            self._text(self._templates[text["template"]], text["numbers"])
            for text in texts_of(launch).values()
        ]
        lists = launch["groups"], launch["local_size"], [launch["local_bytes"]]
        return _braces([_braces(texts), *map(self._numbers, lists)])

    def _parameters_only(self, config: Config) -> str:
        """In place of launches that are not known."""
        defines = "".join(f"{line}\n" for line in _define_lines(config))
        texts = [self._text([text], []) for text in ("", defines, "", "")]
        return _braces([_braces(texts), *map(self._numbers, ([], [], [0]))])

    def _text(self, pieces: Sequence[str], numbers: Sequence[Number]) -> str:
        lines = [line for piece in pieces for line in ("NULL", *map(_string, _LINE.findall(piece)))]
        return _braces([self._add("lines", lines[1:]), self._numbers(numbers)])

    def _numbers(self, numbers: Sequence[Number]) -> str:
        formulas = [self._expression(number) for number in numbers]
        cases = [self.formulas.setdefault(formula, len(self.formulas)) for formula in formulas]
        return self._add("numbers", list(map(str, cases)))

    def _expression(self, number: Number) -> str:
        """In C, over the size `n`. The template puts the header's prefix in place of `@`."""
        if isinstance(number, int):
            return f"{number}LL"
        scale = [f"{number['scale']}LL"] * (number["scale"] != 1 or not number["factors"])
        text = " * ".join([*scale, *map(self._factor, number["factors"])]) + _plus(number["offset"])
        text = text if number["least"] is None else f"@_max_({text}, {number['least']}LL)"
        return text if number["most"] is None else f"@_min_({text}, {number['most']}LL)"

    def _factor(self, factor: Factor) -> str:
        times = [f"{factor['times']}LL"] * (factor["times"] != 1)
        term = [f"n[{self._names.index(name)}]" for name in factor["term"]]
        text = " * ".join([*times, *term]) + _plus(factor["plus"])
        text = text if factor["over"] == 1 else f"@_floor_div_({text}, {factor['over']}LL)"
        text += _plus(factor["shift"])
        return f"@_modulo_({text}, {factor['modulus']}LL)" if "modulus" in factor else f"({text})"


def _define_lines(config: Config) -> Iterator[str]:
    for name, value in config.items():
        with suppress(InputError):  # a recording's parameter may have any name
            yield from filter(None, [define_line(name, value)])


def _plus(number: int) -> str:
    return f" {'-' if number < 0 else '+'} {abs(number)}LL" if number else ""


def _braces(items: Sequence[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _identifier(name: str) -> str:
    spelt = re.sub(r"[^\x00-\x7f]", lambda letter: f"u{ord(letter[0]):x}", name)
    return re.sub(r"[^A-Za-z0-9]+", "_", spelt)


def _string(text: str) -> str:
    """A string literal. Octal escapes end by themselves, and `\\?` prevents trigraphs."""
    data = text.encode(errors="backslashreplace")
    if len(data) > _MAX_LITERAL_BYTES or b"\0" in data:
        raise InputError(
            f"{text!r:.60} cannot be a C string, which has no NUL and at most "
            f"{_MAX_LITERAL_BYTES:,} bytes"
        )
    escaped = (_ESCAPES.get(b) or (chr(b) if 32 <= b < 127 else f"\\{b:03o}") for b in data)
    return f'"{"".join(escaped)}"'


def _comment(text: str) -> str:
    """One line, with nothing that could open or close a comment or be a trigraph."""
    escaped = text.encode("unicode_escape").decode()
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", escaped)
