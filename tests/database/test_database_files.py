"""The SQLite file and the exported one: their versions, their damage, and `tunefork params`."""

# ruff: noqa: F811

import json
import os
import shlex
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import pytest
from paths import FIXTURES
from stored_winners import CARD, SCALE, database, scaling, won  # noqa: F401

from benchmarks.database import kill_writers, write_together
from tunefork import TuningError, kernels, retrieve_parameters
from tunefork.cli import main
from tunefork.database import c_defines, json_file, storage
from tunefork.tuner.runtimes.discovery import select

A, B = {"WGS": 16, "WPT": 1}, {"WGS": 32, "WPT": 2}
NOBODY = 65534


@pytest.fixture
def params(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as caught:
            main(["params", *map(str, arguments)])
        out, errors = capsys.readouterr()
        assert caught.value.code == status, errors
        return errors if status else out

    return run


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def many(count):
    won(scaling(), A)
    (entry,) = storage.entries()
    storage.add(msgspec.structs.replace(entry, size={"n": n}) for n in range(1, count))


def test_version_1_of_both_files_still_reads(database, params, monkeypatch):
    params("import", FIXTURES / "parameters_v1.json")
    imported = storage.entries()
    copy = shutil.copy(FIXTURES / "parameters_v1.sqlite", database.parent)
    monkeypatch.setenv("TUNEFORK_DATABASE", copy)
    assert sorted(map(repr, storage.entries())) == sorted(map(repr, imported))
    found = retrieve_parameters(scaling(), "float32", CARD)
    assert (found, found.origin) == (B, "this size")
    assert retrieve_parameters("clblast:Xaxpy", 32, CARD)["WGS"] == 128
    assert "WGS=128 WPT=4 breaks" in params("set", "scale", "WGS=128,WPT=4", status=2)


def test_the_list_marks_entries_of_an_older_source(params):
    won(scaling(), A)
    won(scaling(source=SCALE + "// edited"), B)
    listed = json.loads(params("list", "--json"))
    assert [entry["parameters"] for entry in listed if entry["outdated"]] == [A]
    assert params("list").count("(older") == 1


def test_reading_creates_nothing(database, params):
    assert retrieve_parameters("axpy", 32, CARD).origin == "default"
    params("list")
    params("remove", "axpy", status=2)
    assert not database.parent.exists()


def test_a_read_only_folder_can_be_read_and_writing_is_an_error(monkeypatch):
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "parameters.sqlite")
        monkeypatch.setenv("TUNEFORK_DATABASE", str(path))
        won(scaling(), B)
        entries, user = storage.entries(), os.geteuid()
        path.chmod(0o444)
        path.parent.chmod(0o555)
        os.seteuid(user or NOBODY)  # root may write anywhere
        try:
            assert storage.entries() == entries
            with pytest.raises(TuningError, match="readonly"):
                storage.add(entries)
        finally:
            os.seteuid(user)


def test_a_reader_does_not_wait_for_an_open_write_transaction(database):
    won(scaling(), B)
    with closing(sqlite3.connect(database, isolation_level=None)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        writer.execute("DELETE FROM entries")
        assert retrieve_parameters(scaling(), 32, CARD) == B


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: sql(path, "PRAGMA user_version = 3"), "has version 3"),
        (lambda path: sql(path, "PRAGMA application_id = 0"), "another program's"),
        (lambda path: sql(path, "ALTER TABLE entries DROP COLUMN kind"), "kind"),
        (lambda path: path.write_text("notes of mine\n" * 99), "is damaged"),
        (lambda path: os.truncate(path, 5000), "is damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_left_intact(harm, message, database):
    won(scaling(), A)
    harm(database)
    before = database.read_bytes()
    for use in lambda: retrieve_parameters("axpy", 32, CARD), lambda: won(scaling(), B, 0.1):
        with pytest.raises(TuningError, match=message):
            use()
    assert database.read_bytes() == before
    assert list(database.parent.iterdir()) == [database]


def test_intact_entries_of_a_truncated_file_can_be_salvaged(database, params, tmp_path):
    many(300)
    whole = storage.entries()
    os.truncate(database, database.stat().st_size // 2 + 100)
    assert "--salvage" in params("list", status=1)
    params("export", "--salvage", tmp_path / "saved.json")
    database.unlink()
    params("import", tmp_path / "saved.json")
    assert 75 < len(storage.entries()) < 300
    assert all(entry in whole for entry in storage.entries())


def test_concurrent_and_killed_writers_lose_no_finished_write():
    assert write_together(range(8), rounds=5) == 40
    assert kill_writers(range(8, 11), np.random.default_rng(0))[0] >= 3


def test_the_commands_from_setting_to_removing(params, tmp_path):
    def shown(*options):
        return json.loads(params("show", "Xaxpy", "--json", *options))

    won(kernels.axpy(8), {"WGS": 128, "WPT": 1, "VW": 1}, device=select())
    won(kernels.axpy(999), {"WGS": 256, "WPT": 1, "VW": 1}, device=select())
    assert shown("--size", "n=9")["origin"] == "nearest size"
    assert "a size here is n" in params("show", "axpy", "--size", "8x8", status=2)
    assert "lack WPT, VW" in params("set", "axpy", "WGS=64", status=2)
    params("set", "axpy", "VW = 4", "--edit", "--precision", "single")
    assert shown("--size", 8)["parameters"] == {"WGS": 256, "WPT": 1, "VW": 4}
    assert params("show", "axpy", "--format", "flags") == "-DWGS=256 -DWPT=1 -DVW=4\n"
    assert "\n#define VW 4\n" in params("show", "axpy", "--format", "header")
    assert "overrides" in params("list")
    params("export", saved := tmp_path / "saved.json")
    params("remove", "axpy", "--override")
    params("remove", "axpy", "--size", 999)
    assert [entry["size"] for entry in json.loads(params("list", "--json"))] == [{"n": 8}]
    saved.write_bytes(b"\xef\xbb\xbf" + saved.read_bytes().replace(b"\n", b"\r\n"))
    won(kernels.axpy(8), {"WGS": 64, "WPT": 1, "VW": 1}, 0.5, device=select())
    params("import", saved)
    assert sorted(entry.parameters["WGS"] for entry in storage.entries()) == [64, 256, 256]
    assert "database itself" in params("export", storage.location(), status=2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":2', '"version":3', "format version 3"),
        ("tunefork-parameters", "other", "not written by"),
        ('"VW":8', '"VW":3', "entry 2, of axpy: VW=3 is not one of"),
        ('"VW":8', '"VW":"8\\n#include <x>"', "line break"),
        ('"time_ms":2.0', '"time_ms":0', "above zero"),
        ('"time_ms":2.0,', "", "needs its time_ms"),
        ('"time_ms":2.0', '"time":2.0', "unknown field `time`"),
        ('"gpu"', '"GPU"', "did you mean 'gpu'"),
        ('"Card 100"', '"Card 100 "', "stray spaces"),
        ("\n]}", "", "truncated"),
    ],
)
def test_a_bad_file_imports_nothing(old, new, message, params, tmp_path):
    won(scaling(), A)
    won(kernels.axpy(8), {"WGS": 64, "WPT": 1, "VW": 8}, 2.0)
    (file := tmp_path / "bad.json").write_text(
        json_file.encode(storage.entries()).decode().replace(old, new)
    )
    storage.remove(storage.entries())
    assert message in params("import", file, status=2)
    assert not storage.entries()


def test_flags_are_quoted_for_the_shell():
    given = {"T": "unsigned int", "ON": True, "ODD": '$(exit 1)\'; `x` "y"'}
    command = f"printf '%s\\n' {c_defines.as_flags(given)}"
    words = subprocess.check_output(["sh", "-c", command], text=True).splitlines()
    assert words == ["-DT=unsigned int", "-DON=1", f"-DODD={given['ODD']}"]
    assert shlex.split(c_defines.as_flags(given)) == words


@pytest.mark.skipif(not shutil.which("cpp"), reason="needs a C preprocessor")
def test_a_plain_remark_in_a_header_is_not_quoted():
    assert c_defines.as_header({"N": 2}, "axpy in float32") == "// axpy in float32\n#define N 2"


def test_header_text_cannot_escape_its_line():
    header = c_defines.as_header({"T": "unsigned int", "N": 2}, "a */ b\n#error c\rd ??/\ne \\")
    compiled = subprocess.check_output(["cpp", "-P", "-std=c99"], input=f"{header}\nT N", text=True)
    assert compiled.split() == ["unsigned", "int", "2"]
    with pytest.raises(TuningError, match="run on"):
        c_defines.as_header({"T": "int /* open"}, "")
