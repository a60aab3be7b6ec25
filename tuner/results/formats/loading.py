"""Loading a file of results: detects its format, and calls that format's reader."""

import gc
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from tunefork.tuner.errors import InputError, unknown
from tunefork.tuner.results.formats import (
    clblast,
    cltune,
    csv,
    journal_records,
    kernel_tuner,
    kernel_tuner_results,
    ktt,
    result_file,
    t4,
)
from tunefork.tuner.results.result import Result, restore_result

MAX_BYTES = 1 << 30
MAX_EXPANSION = 250
"""Real files expand tenfold or so. This stops most oversized ones long before `MAX_BYTES`."""
_CHUNK_BYTES = 1 << 24
_XML = re.compile(r"<(\?xml|!|[\w:]+[\s/>])")
_JSON_LIST = re.compile(r"\[\s*([][{]|$)")
_UNCLOSED = "The cache was never closed, so it holds only what was written before its run ended."


def load(
    path: str | PathLike[str], name: str | None = None, *, parameters: Sequence[str] | None = None
) -> Result:
    """Read a file of measurements as a `Result`, which `tune` can replay.

    Args:
        path: A saved result, a journal, a T4 or CSV file, or the results of Kernel Tuner, KTT,
            CLTune or CLBlast. It may be gzipped.
        name: The problem to read, if the file holds several. The default is the last one.
        parameters: The columns that are parameters, for a CSV file or Kernel Tuner's list of
            results; the other numeric columns are then metrics. By default this is inferred.

    Examples:
        >>> from tunefork import Function, Space, load, tune
        >>> tune(Function(lambda x: x, Space({"x": [3, 1, 2]}))).save("result.json")
        >>> load("result.json").best.config
        {'x': 1}
    """
    results = load_all(path, parameters)
    by_name = {result.name: result for result in results}
    if name is None:
        return results[-1]
    if name not in by_name:
        raise InputError(f"{path}: {unknown('problem', name, by_name)}")
    return by_name[name]


def load_all(path: str | PathLike[str], parameters: Sequence[str] | None = None) -> list[Result]:
    """Every result in a file, the latest last. There is at least one."""
    if not isinstance(path, str | PathLike):
        raise InputError(f"load takes the path of a file, not {path!r}")
    if parameters is not None:
        parameters = _checked_names(parameters)
    file = Path(path)
    try:
        with _no_garbage_collection():
            results = _parse(
                _read_bytes(file), Path(file.name.removesuffix(".gz")).stem, parameters
            )
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path}: its gzip data is damaged: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not UTF-8 text; save it as UTF-8") from error
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        cause = error.msg if error.doc[error.pos :].strip() else "the file ends too soon"
        raise InputError(f"{path}: {place}: damaged JSON: {cause}") from error
    except (ValueError, OverflowError, RecursionError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: {error}") from error
    if not results:
        raise InputError(f"{path}: it holds no measurements")
    return results


def _checked_names(given: object) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if not names or not all(isinstance(name, str) and name for name in names):
        raise InputError(
            f"parameters is a list of names, such as ['WGS', 'WPT'], not {given!r:.60}"
        )
    return list(dict.fromkeys(names))


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Loading makes millions of objects and no cycles, so collecting would only rescan them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        # A pipe has no size to check beforehand.
        if path.stat().st_size > MAX_BYTES or len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES / 2**30:g} GiB")
    return _decompress(data) if data.startswith(b"\x1f\x8b") else data


def _decompress(data: bytes) -> bytes:
    packed, content = io.BytesIO(data), io.BytesIO()
    with gzip.GzipFile(fileobj=packed) as source:
        while content.write(source.read(_CHUNK_BYTES)):
            if content.tell() > MAX_BYTES:
                raise InputError(f"it expands past the limit of {MAX_BYTES / 2**30:g} GiB")
            if content.tell() > max(_CHUNK_BYTES, MAX_EXPANSION * packed.tell()):
                raise InputError(f"it expands past the limit of {MAX_EXPANSION} times its size")
    return content.getvalue()


def _parse(data: bytes, name: str, parameters: Sequence[str] | None) -> list[Result]:
    """Detect the format and read it. `name` is used if the file does not name its result."""
    # A killed run may have stopped inside a character, and a journal then loses only that line.
    lenient = data.decode("utf-8-sig", "replace")
    start = lenient.lstrip()[:1000]
    if not start:
        raise InputError("it is empty")
    if parameters and (start[0] == "{" or _XML.match(start)):
        raise InputError("it names its own parameters; they are given only for CSV or a JSON list")
    if journal_records.is_journal(lenient):
        return journal_records.read_results(lenient)
    del lenient
    text = data.decode("utf-8-sig")
    del data
    if _XML.match(start):
        return ktt.read_xml(text, name)
    if _JSON_LIST.match(start):
        return [kernel_tuner_results.read_list(_parse_json(text), name, parameters)]
    return _parse_object(text, name) if start[0] == "{" else csv.read(text, name, parameters)


def _parse_object(text: str, name: str) -> list[Result]:
    try:
        document = _parse_json(text)
    except json.JSONDecodeError:
        for completed in kernel_tuner.completions(text):
            with suppress(json.JSONDecodeError):
                if "cache" in (document := _parse_json(completed)):
                    result = kernel_tuner.read(document, name)
                    return [replace(result, notes=[_UNCLOSED, *result.notes])]
        raise
    match document:
        case {"format": result_file.FORMAT}:
            return list(map(restore_result, result_file.read(document)))
        case {"cache": _}:
            return [kernel_tuner.read(document, name)]
        case {"Results": _}:
            return ktt.read(document, name)
        case {"kernel_family": _}:
            return [clblast.read(document)]
        case {"results": [{"parameters": _}, *_]}:
            return cltune.read(document, name)
        case {"version_number": _, "data": _}:
            return kernel_tuner_results.read_store(document)
        case {"results": _}:
            return [t4.read(document, name)]
        case {"format": "tunefork-comparison"}:
            raise InputError("it is a comparison; `tunefork compare --add-to` shows or extends it")
        case {"format": "tunefork-dispatch"}:
            raise InputError("it is a dispatch table, which tunefork.Dispatch.load reads")
        case {"KernelSpecification": _} | {"ConfigurationSpace": _}:
            raise InputError(
                "it is a T1 file, which describes a problem and holds no measurements; open it "
                "with tunefork.T1File, or give it to `tunefork tune` or `tunefork show`"
            )
    raise InputError(
        "it is JSON, but not a tunefork result or journal, nor a Kernel Tuner, T4, KTT, CLTune "
        "or CLBlast file: its top level has no 'cache', 'results' or 'Results'"
    )


def _parse_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        # Slower, but it accepts the NaN that Python programs write, and gives an error's line.
        document = json.loads(text)
    try:
        msgspec.json.encode(document)
    except UnicodeEncodeError:
        raise InputError("it has half of a surrogate pair, such as \\ud800") from None
    return document
