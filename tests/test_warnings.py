"""What a script that configures no logging prints. It runs apart, since pytest adds handlers."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import sys, numpy, tunefork
from small_problems import X, bowl, doubling, quickly
unchecked = doubling(output=tunefork.Output(numpy.empty_like(X)))
"""


@pytest.fixture
def script(tmp_path):
    def run(code, **variables):
        variables = os.environ | {"TUNEFORK_DATABASE": str(tmp_path / "db")} | variables
        command = [sys.executable, "-c", PRELUDE + code]
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=True)

    return run


def test_an_ordinary_run_prints_nothing(script):
    done = script("quickly(doubling(), store=True); tunefork.tune(tunefork.tune(bowl()))")
    assert (done.stdout, done.stderr) == ("", "")


def test_a_winner_that_is_not_stored_is_reported_once_and_noted(script):
    done = script("print(quickly(unchecked, store=True).notes[-1])")
    assert done.stdout == "The winner is not stored: its outputs were not checked.\n"
    assert done.stderr.count("The winner is not stored: its outputs were not checked") == 1


def test_a_saved_result_shows_that_its_winner_was_not_stored(script, tmp_path):
    saved = str(tmp_path / "result.json")
    done = script(f"""
from tunefork.cli import main
quickly(unchecked, store=True).save({saved!r})
main(["show", {saved!r}])
""")
    assert done.stdout.count("The winner is not stored") == 1


def test_an_unusable_cache_folder_is_reported_once(script, tmp_path):
    (file := tmp_path / "file").touch()
    done = script("quickly(doubling()); quickly(doubling())", TUNEFORK_CACHE=str(file))
    assert done.stderr.count("binaries will not be kept") == 1


def test_ctrl_c_is_reported_and_the_script_can_test_for_it(script):
    done = script("""
def interrupt(measurement):
    raise KeyboardInterrupt
print(tunefork.tune(bowl(), callback=interrupt).stop_reason)
""")
    assert done.stdout == "interrupted\n"
    assert done.stderr.count("The run was interrupted") == 1
