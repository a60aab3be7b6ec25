"""examples/dispatch: a C++ program that has only the generated header and OpenCL's."""

import os
import subprocess
import sys
from pathlib import Path

import pyopencl
import pytest
from paths import ROOT

EXAMPLE = ROOT / "examples" / "dispatch"


def drivers_in(folder):
    """An OpenCL loader's folder of drivers: the system's, and the PoCL that pip installed."""
    folder.mkdir()
    system = Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))
    for icd in system.glob("*.icd"):
        (folder / icd.name).write_text(icd.read_text())
    for icd in Path(pyopencl.__file__).parent.glob(".libs/*.icd"):
        (folder / f"wheel-{icd.name}").write_text(f"{icd.with_name(icd.read_text().strip())}\n")
    return {"OCL_ICD_VENDORS": str(folder)}


def test_it_computes_the_right_answer_at_tuned_and_untuned_sizes(tmp_path):
    probe = "c++ -x c++ -include CL/cl.h -fsyntax-only /dev/null"
    lacks_headers = subprocess.run(probe, shell=True, capture_output=True).returncode
    if lacks_headers and not os.environ.get("REQUIRE_OPENCL_HEADERS"):
        pytest.skip("needs a C++ compiler and OpenCL's headers (g++, ocl-icd-opencl-dev)")
    subprocess.run([sys.executable, EXAMPLE / "tune.py"], cwd=tmp_path, check=True)
    build = ["c++", "-Wall", "-Wextra", "-Werror", "-I.", EXAMPLE / "main.cpp", "-lOpenCL"]
    subprocess.run([*build, "-o", "row_sums"], cwd=tmp_path, check=True)
    environment = os.environ | drivers_in(tmp_path / "vendors")

    def run(m, n):
        command = [tmp_path / "row_sums", str(m), str(n)]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    tuned, untuned, empty = run(256, 64), run(1001, 30), run(0, 64)
    for done in tuned, untuned:
        assert (done.returncode, done.stdout.endswith(": 0 wrong sums\n")) == (0, True), done
    assert "UNROLL=1" in untuned.stdout  # 4 does not divide 30
    assert (empty.returncode, "the table has nothing" in empty.stderr) == (1, True)
