"""Finding the parameter types that a kernel declares, with the compiler's help."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from tunefork.tuner.runtimes.runtime import Signature

TYPE_REPORTER = """
template <int tunefork_number, class tunefork_type>
%s void tunefork_report(const char** tunefork_text) { *tunefork_text = __PRETTY_FUNCTION__; }
"""
"""In C++ and CUDA, each instance leaves its type in the binary as text, with typedefs resolved."""

_REPORT = re.compile(rb"tunefork_number = (\d+)[;,] tunefork_type = [^\0(]*(\([^\0]*)\]\0")
_LITERAL_OR_COMMENT = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL
)
_DIRECTIVE_OR_BRACE = re.compile(r"(^[ \t]*#(?:\\\n|.)*|[{}])", re.MULTILINE)
_TYPEDEF = re.compile(r"\btypedef\s+([\w\s*]+?)(\{\})?\s*\b(\w+)\s*;")
_NAME_LAST = re.compile(r"([\w\s*]*[\w*][\s*]+?|[\w\s]*\*)\b(\w+)\s*(\[.*\])?", re.DOTALL)
_ARITHMETIC_TYPEDEF = re.compile(
    r"^typedef +((?:unsigned +)?(?:u?(?:char|short|int|long)|half|float|double)\d*) +(\w+) *;"
)
_WORD = re.compile(r"\w+")


def reporter_for(number: int, symbol: str) -> str:
    return f"tunefork_report<{number}, decltype(&{symbol})>"


def reported_signatures(code: bytes, symbols: Sequence[str]) -> dict[str, Signature]:
    """From the instances of `TYPE_REPORTER` in a binary. They do not name the parameters."""
    found = {}
    for number, text in _REPORT.findall(code):
        pointer = re.match(r"\(\*\) ?\((.*)", text.decode(errors="replace"))
        if pointer and "..." not in (types := list(_parameters(pointer[1]))):
            found[symbols[int(number)]] = [("", declared) for declared in types]
    return found


def c_signatures(preprocessed: str, symbols: Sequence[str]) -> dict[str, Signature]:
    """From C's function definitions. Variadic and old-style ones are left out."""
    text, found = file_scope(preprocessed), {}
    aliases = typedefs(text)
    for symbol in symbols:
        definition = re.search(rf"\b{re.escape(symbol)}\s*\(([^;{{}}]*\))\s*\{{", text)
        if definition and "..." not in (parameters := list(_parameters(definition[1]))):
            found[symbol] = [_named(parameter, aliases) for parameter in parameters]
    return found


def file_scope(source: str) -> str:
    """The code outside all braces and preprocessor conditionals."""
    kept, braces, conditionals = [], 0, 0
    for piece in _DIRECTIVE_OR_BRACE.split(_LITERAL_OR_COMMENT.sub(" ", source)):
        if directive := re.match(r"[ \t]*#\s*(if|endif|)", piece):
            conditionals += {"if": 1, "endif": -1, "": 0}[directive[1]]
            continue
        braces -= piece == "}"
        if not (braces or conditionals):
            kept.append(piece)
        braces += piece == "{"
    return "".join(kept)


@lru_cache(maxsize=8)
def mark_conditional_typedefs(source: str) -> tuple[str, dict[str, str]]:
    """OpenCL source with an empty kernel after each arithmetic typedef that is inside an `#if`.

    OpenCL reports a typedef's name and not its meaning, but the kernels of the built program show
    which branches were taken. Also returns each typedef by its kernel's name. No line moves.
    """
    lines, marked = source.split("\n"), {}
    code = _LITERAL_OR_COMMENT.sub(lambda found: re.sub(r".", " ", found[0]), source)
    braces = conditionals = 0
    for number, line in enumerate(code.split("\n")):
        indent = len(line) - len(line.lstrip())
        if directive := re.match(r"\s*#\s*(if|endif|)", line):
            conditionals += {"if": 1, "endif": -1, "": 0}[directive[1]]
            continue
        if conditionals and not braces and (typedef := _ARITHMETIC_TYPEDEF.match(line[indent:])):
            marked[kernel := f"tunefork_typedef_{number}"] = typedef[0]
            text, end = lines[number], indent + typedef.end()
            # Without the parameter, NVIDIA's driver fails to build it.
            lines[number] = f"{text[:end]} __kernel void {kernel}(int unused) {{}}{text[end:]}"
        braces += line.count("{") - line.count("}")
    return "\n".join(lines), marked


def typedefs(code: str) -> dict[str, str]:
    """What each simple typedef stands for."""
    aliases: dict[str, str] = {}
    for meaning, body, name in _TYPEDEF.findall(code):
        aliases[name] = f"{meaning.split()[0]} {name}" if body else resolve(meaning, aliases)
    return aliases


def resolve(declared: str, aliases: Mapping[str, str]) -> str:
    return " ".join(_WORD.sub(lambda word: aliases.get(word[0], word[0]), declared).split())


def _named(parameter: str, aliases: Mapping[str, str]) -> tuple[str, str]:
    if not (parts := _NAME_LAST.fullmatch(parameter)):
        return "", parameter
    return parts[2], resolve(parts[1], aliases) + "*" * bool(parts[3])


def _parameters(text: str) -> Iterator[str]:
    """Split a parameter list, which starts after its opening parenthesis."""
    depth = start = 0
    for position, character in enumerate(text):
        depth += (character in "([<") - (character in ")]>")
        if depth < 0 or (depth == 0 and character == ","):
            if (parameter := text[start:position].strip()) not in ("", "void"):
                yield parameter
            start = position + 1
        if depth < 0:
            return
