"""Asking a saved table for many sizes, in each of its three forms."""

import ast
import json
import runpy
import subprocess
from contextlib import suppress

from tunefork import Dispatch, TuningError

WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-pedantic", "-Werror"]
PRINTER = r"""
#include "table.h"
#include "table.h"

static void print(const char* text) {
    printf(text ? "\"" : "null");
    for (const char* at = text; at && *at; at++) printf("%02x", (unsigned char)*at);
    printf(text ? "\"," : ",");
}

static void report(int found, const table_choice* choice) {
    static const char* names[] = {NAMES};
    static char text[1 << 16];
    printf("[%d,[", found);
    for (size_t n = 0; n < sizeof names / sizeof *names; n++)
        print(table_parameter(choice, names[n]));
    printf("0]");
    for (int l = 0; l < choice->launches; l++) {
        table_sizes sizes = table_launch(choice, l);
        printf(",[");
        for (int part = table_kernel; part <= table_source; part++) {
            size_t length = table_text(choice, l, (table_part)part, text, sizeof text);
            print(length == strlen(text) ? text : NULL);
        }
        printf("%zu", sizes.local_bytes);
        for (unsigned d = 0; d < sizes.dimensions; d++)
            printf(",[%zu,%zu]", sizes.global_size[d],
                   sizes.has_local_size ? sizes.local_size[d] : 0);
        printf("]");
    }
    puts("]");
}

int main(void) {
    table_choice choice;
    CALLS
    return 0;
}
"""


def save_all(dispatch, folder):
    for suffix in "json", "py", "h":
        dispatch.save(folder / f"table.{suffix}")


def answer(function, size):
    with suppress(TuningError, LookupError):
        return function(**size)
    return None


def from_json(folder, sizes):
    loaded = Dispatch.load(folder / "table.json")
    return [answer(loaded, size) for size in sizes]


def module_in(folder):
    nodes = ast.walk(ast.parse((folder / "table.py").read_text()))
    assert not any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes)
    return runpy.run_path(str(folder / "table.py"))


def from_header(folder, sizes, names, language="c"):
    """For each size, None or the parameters' texts and the launches."""
    calls = []
    for size in sizes:
        values = [size.get("device"), *(value for name, value in size.items() if name != "device")]
        calls.append(f"report(table_find(&choice, {', '.join(map(in_c, values))}), &choice);")
    source = PRINTER.replace("NAMES", ", ".join(map(in_c, names)))
    (folder / "printer.c").write_text(source.replace("CALLS", "\n".join(calls)))
    compiler = ["cc", "-std=c99"] if language == "c" else ["c++", "-x", "c++", "-std=c++11"]
    build = [*compiler, *WARNINGS, "-trigraphs", "printer.c", "-o", "printer"]
    built = subprocess.run(build, cwd=folder, capture_output=True, text=True)
    assert not built.returncode, built.stderr
    lines = subprocess.check_output([folder / "printer"], text=True).splitlines()
    return [parsed(*json.loads(line), names=names) for line in lines]


def in_c(value):
    if isinstance(value, str):
        return '"' + "".join(f"\\{byte:03o}" for byte in value.encode()) + '"'
    return "NULL" if value is None else repr(value + 0)


def parsed(found, values, *launches, names):
    def text(digits):
        return None if digits is None else bytes.fromhex(digits).decode()

    def launch(kernel, defines, options, source, local_bytes, *sides):
        texts = {"kernel": kernel, "defines": defines, "options": options, "source": source}
        local = tuple(side[1] for side in sides)
        return {name: text(digits) for name, digits in texts.items()} | {
            "global_size": tuple(side[0] for side in sides),
            "local_size": local if any(local) else None,
            "local_bytes": local_bytes,
        }

    parameters = dict(zip(names, map(text, values[:-1]), strict=True))
    return (parameters, [launch(*each) for each in launches]) if found else None
