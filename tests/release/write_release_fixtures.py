"""Write the fixtures of release 0.1.0, given a checkout of commit 4f2e9b0 in $RELEASE:

cd $RELEASE && PYTHONPATH=. python /path/to/tests/release/write_release_fixtures.py
"""

import json
import shutil

from release_cases import (
    CASES,
    FIXTURES,
    bowl,
    dependencies,
    pinned_environment,
    tune,
    tune_axpy_by_command,
)
from release_interface import describe_interface

import tunefork


def write_recording():
    measurements = []
    space = tunefork.Space({"WGS": [8, 16, 32, 64], "MODE": ["a", "b", "c", "d"]})
    for index, config in enumerate(space):
        time = 2.5 - index / 7
        measurements.append(
            tunefork.Measurement(config, "compile_error", message='it\'s "wrong"\nin line 2')
            if index == 1
            else tunefork.Measurement(config, "ok", time, time, (time,), {"gflops": 1e-5 / time})
        )
    result = tunefork.Result("recorded", space, measurements, device="Recorded device")
    result.save(FIXTURES / "recording.json")


def write_case(name, case):
    target = case.target()
    configs = [target.space.where(constraint)[0] for constraint in case.first_of]
    configs = configs or [target.space[index] for index in range(3)]
    result = tune(name, configs, journal=FIXTURES / f"{name}.jsonl", store=True)
    result.save(FIXTURES / f"{name}.json")
    print(name, [measurement.status for measurement in result.measurements], flush=True)


def write_bayes():
    tunefork.tune(bowl(), budget=20, seed=3, journal=FIXTURES / "bayes.jsonl")
    comparison = tunefork.compare(FIXTURES / "recording.json", ["bayes"], 8, 3, jobs=1)
    comparison.save(folder := FIXTURES / "bayes_comparison")
    for figure_or_table in set(folder.iterdir()) - {folder / "comparison.json"}:
        figure_or_table.unlink()


def write_json(name, content):
    (FIXTURES / name).write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir()
    with pinned_environment(FIXTURES / "parameters.sqlite"):
        write_json("dependencies.json", dependencies())
        write_recording()
        for name, case in CASES.items():
            write_case(name, case)
        write_bayes()
        tune_axpy_by_command(FIXTURES / "state")
        write_json("interface.json", describe_interface())
