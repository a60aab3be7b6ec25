"""What a T1 file means, with no kernel run."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from tunefork import InOut, Local, TuningError, devices
from tunefork.cli import main
from tunefork.problem_files import fields
from tunefork.problem_files.document import T1Warning
from tunefork.problem_files.t1 import T1File, outline
from tunefork.tuner.device.discovery import select
from tunefork.tuner.plan import BufferSlot, ConstantBytes, LocalBytes
from tunefork.tuner.planner import Planner
from tunefork.tuner.verification import mismatch, tolerances

EXAMPLE = Path(__file__).parent.parent / "examples" / "blur" / "problem.json"

# A warning that a test does not expect fails it.
pytestmark = pytest.mark.filterwarnings("error::tunefork.problem_files.document.T1Warning")


def parameter(name, values, kind="int"):
    return {"Name": name, "Type": kind, "Values": values}


def vector(**changes):
    return {"Name": "v", "Type": "float", "MemoryType": "Vector", "Size": 4} | changes


def zeros(**changes):
    return vector(FillValue=0) | changes


def generated(source, **changes):
    return vector(FillType="Generator", DataSource=source) | changes


def reference(**changes):
    return {"Name": "r", "TargetName": "v", "FillType": "Constant", "FillValue": 1} | changes


@pytest.fixture
def write(tmp_path):
    """Writes a small file. Each change goes to the section that has a field of its name."""
    (tmp_path / "k.cl").write_text("__kernel void k() {}")

    def write(**changes):
        space = {"TuningParameters": [parameter("W", "[8, 16]"), parameter("T", "[1, 2]")]}
        kernel = {"Language": "OpenCL", "KernelName": "k", "KernelFile": "k.cl"}
        kernel |= {"GlobalSize": {"X": "64 // T"}, "LocalSize": {"X": "W"}}
        document = {"ConfigurationSpace": space, "KernelSpecification": kernel}
        for name, value in changes.items():
            if name.startswith(("Search", "Budget", "General", "top_")):
                document[name.removeprefix("top_")] = value
            else:
                (space if name.startswith(("Tuning", "Cond")) else kernel)[name] = value
        (path := tmp_path / "problem.json").write_text(json.dumps(document))
        return path

    return write


def last_step(path):
    problem = T1File(path).problem
    return Planner(problem).plan(problem.space[-1])[0]


def test_values_take_their_type_and_conditions_prune(write):
    parameters = [
        parameter("A", "[1, 2.0] + [2**i for i in range(2, 4)]", "uint"),
        parameter("F", "[1, 0.5]", "float"),
        parameter("B", "[false, True]", "bool"),
        parameter("S", ["half", "float"], "string"),
    ]
    conditions = [{"Parameters": ["A"], "Expression": "A % (8 / 4) == 0 and (B or S == 'half')"}]
    space = T1File(write(TuningParameters=parameters, Conditions=conditions)).space
    assert repr(list(space.parameters.values())) == repr(
        [(1, 2, 4, 8), (1.0, 0.5), (False, True), ("half", "float")]
    )
    assert len(space) == 3 * 2 * 3


def test_the_space_needs_nothing_of_the_kernel(write):
    file = T1File(write(KernelFile="absent.cl", Arguments=7, Search={"Name": "firefly_algorithm"}))
    assert len(file.space) == 4


@pytest.mark.parametrize(
    ("changes", "sizes"),
    [
        ({}, ((32,), (16,))),
        ({"GlobalSizeType": "CUDA"}, ((512,), (16,))),
        ({"GlobalSize": {"X": 64, "Z": "T"}}, ((64, 1, 2), (16, 1, 1))),
    ],
)
def test_launch_sizes_in_ktts_way(write, changes, sizes):
    step = last_step(write(**changes))
    assert (step.global_size, step.local_size) == sizes


@pytest.mark.parametrize("names", [("block_size_x", "block_size_y"), ("W", "block_size_y")])
@pytest.mark.parametrize(
    "changes",
    [
        {"ProblemSize": 1000},
        {"ProblemSize": [1000, 37, 3]},
        {"ProblemSize": ["500 * T", 37], "GridDivX": ["T", "T * 3 / 4"], "GridDivY": []},
    ],
)
def test_launch_sizes_and_macros_are_kernel_tuners(write, tmp_path, names, changes):
    from kernel_tuner import util

    macros = "grid_size_x block_size_x block_size_z kernel_tuner"
    (tmp_path / "k.cl").write_text(f"__kernel void k() {{ {macros} }}")
    config = {names[0]: 16, names[1]: 4, "T": 2}
    parameters = [parameter(name, f"[{value}]") for name, value in config.items()]
    local = {"X": "block_size_x", "Y": "block_size_y"}
    with pytest.warns(T1Warning, match="GlobalSize and GlobalSizeType|Kernel Tuner's default"):
        step = last_step(write(TuningParameters=parameters, LocalSize=local, **changes))
    divisors = [changes.get(f"GridDiv{axis}") or None for axis in "XYZ"]
    threads, grid = util.setup_block_and_grid(
        changes["ProblemSize"], divisors, config, util.default_block_size_names
    )
    assert (step.global_size, step.local_size) == (tuple(np.multiply(grid, threads)), threads)
    for name, value in zip(macros.split(), [grid[0], threads[0], 1, 1], strict=True):
        assert f"#define {name} {value}\n" in step.program.source


def test_every_field_and_value_of_the_schema_is_known(write):
    import kernel_tuner

    path = Path(kernel_tuner.__file__).parent / "schema" / "T1" / "1.0.0" / "input-schema.json"
    schema = json.loads(path.read_text())
    kernel = schema["properties"]["KernelSpecification"]["properties"]
    argument = kernel["Arguments"]["items"]["properties"]
    for names, known in [
        (schema["properties"], fields.Sections),
        (kernel, fields.Kernel),
        (argument, fields.Argument),
        (kernel["ReferenceArguments"]["items"]["properties"], fields.Reference),
    ]:
        assert set(names) <= set(known.__struct_encode_fields__)
    kinds = [kind for kind in argument["Type"]["enum"] if kind != "custom"]
    arguments = T1File(write(Arguments=[zeros(Type=kind) for kind in kinds])).problem.arguments
    nbytes = {kind: made.array.nbytes // 4 for kind, made in zip(kinds, arguments, strict=True)}
    assert (nbytes["half"], nbytes["float16"], nbytes["uint64"]) == (2, 64, 8)
    jsonschema.validate(json.loads(EXAMPLE.read_text()), schema)


def test_each_way_to_fill_an_argument(write, tmp_path):
    (tmp_path / "data").mkdir()
    np.int16([5, -6, 7]).tofile(tmp_path / "data" / "raw.bin")
    raw = vector(FillType="BinaryRaw", DataSource="data\\raw.bin", Size=None)
    inputs = [
        vector(FillValue=2**60 + 1, Type="int64", Size=2.0),
        generated("i / 2 if i % 2 else -i", Type="int32", Size="max(T) * 3"),
        generated("i", Type="float2", Size=2),
        raw | {"Type": "int16"},
        raw | {"Type": "custom", "TypeSize": 3},
        vector(FillType="Random", FillValue=3, Type="uint8", Size=500),
        vector(FillType="Random", FillValue=10, Size=500),
        vector(FillType="Random", FillValue=10, Size=500),
    ]
    others = [
        zeros(AccessType="WriteOnly", FillValue=1.5),
        {"Type": "int32", "MemoryType": "Scalar", "FillValue": -3},
        {"Type": "float2", "MemoryType": "Scalar", "FillValue": 1},
        {"Type": "double", "MemoryType": "Local", "Size": "W + 1"},
    ]
    path = write(
        Arguments=[*(given | {"AccessType": "ReadOnly"} for given in inputs), *others],
        SharedMemory=24,
    )
    *exact, small, first, second, written, _, _, local, _ = T1File(path).problem.arguments
    assert [array.tolist() for array in exact] == [
        [2**60 + 1] * 2,
        [0, 0, -2, 1, -4, 2],
        [0, 0, 1, 1],
        [5, -6, 7],
        list(np.int16([5, -6, 7]).tobytes()),
    ]
    assert set(small.tolist()) == {0, 1, 2}
    assert 0 <= first.min() < 1 < 9 < first.max() <= 10
    assert not np.array_equal(first, second)
    assert np.array_equal(first, T1File(path).problem.arguments[6])
    assert (type(written), written.array.tolist(), type(local)) == (InOut, [1.5] * 4, Local)
    scalar, pair, *room = last_step(path).operands[-4:]
    assert (scalar, pair) == (np.int32(-3).tobytes(), np.float32([1, 1]).tobytes())
    assert [memory.nbytes for memory in room] == [17 * 8, 24]


def test_with_a_problem_size_random_values_are_normal(write):
    argument = vector(FillType="Random", FillValue=9, Size="ProblemSize[0] * (max(W) - 6)")
    path = write(ProblemSize=[500], GridDivX=["W"], GlobalSize=None, Arguments=[argument])
    with pytest.warns(T1Warning, match="FillValue is ignored"):
        values = T1File(path).problem.arguments[0].array
    assert len(values) == 5000
    assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.05)


@pytest.mark.parametrize(
    ("method", "expected", "passing", "failing"),
    [
        (None, 100, [0.09, -0.09, 0.09, 0], [0, 0.11, 0, 0]),
        ("AbsoluteDifference", 100, [0.04, -0.04, 0, 0], [0.04, -0.04, 0.04, 0]),
        ("SideBySideRelativeComparison", -100, [9, -9, 0, 0], [0, 0, 0, 11]),
        ("SideBySideRelativeComparison", 0, [9e-5, 0, 0, 0], [2e-4, 0, 0, 0]),
    ],
)
def test_each_validation_method(write, method, expected, passing, failing):
    # The first reference takes its method and threshold from the last.
    last = reference(TargetName="w", ValidationMethod=method, ValidationThreshold=0.1)
    path = write(
        Arguments=[zeros(), zeros(Name="w")],
        ReferenceArguments=[reference(FillValue=expected), last],
    )
    output = T1File(path).problem.arguments[0]

    def complaint(errors):
        actual = output.expected + np.float32(errors)
        if not output.check:
            limits = tolerances(output.expected, output.rtol, output.atol)
            return mismatch(actual, output.expected, limits, None)
        try:
            return output.check(actual, output.expected)
        except ValueError as error:
            return str(error)

    assert complaint(passing) is None
    assert "differ from the expected" in complaint(failing)
    assert "differ from the expected" in complaint([0, np.nan, 0, 0])


def test_the_settings_and_what_overrides_them(write):
    attributes = [{"Name": "popsize", "Value": "6"}, {"Name": "max_fevals", "Value": 30}]
    limits = {"ConfigurationCount": 50, "TuningDuration": 9, "ConfigurationFraction": 0.5}
    budget = [{"Type": kind, "BudgetValue": value} for kind, value in limits.items()]
    search = {"Name": "genetic_algorithm", "Attributes": attributes}
    file = T1File(write(Search=search, Budget=budget, Device={"Name": "A100"}))
    chosen = {"searcher": "genetic:population_size=6", "device": "A100"}
    assert file.settings(budget=None) == chosen | {"budget": 30, "seconds": 9, "fraction": 0.5}
    assert file.settings(budget=99, seed=1) == chosen | {"budget": 99, "seed": 1}

    file = T1File(write(Search={"Name": "MCMC"}, Device={"PlatformId": 99}))
    assert file.settings(searcher="pso", device=0) == {"searcher": "pso", "device": 0}
    file = T1File(write(Search={"Name": "Random"}, Device={"PlatformId": 0, "DeviceId": 0}))
    assert file.settings()["fraction"] == 1
    assert "fraction" not in file.settings(searcher="bayes")
    assert select(file.settings()["device"]) == devices()[0]


def test_include_folders_are_found_from_the_file(write, tmp_path):
    (tmp_path / "my headers" / "new").mkdir(parents=True)
    options = ["", '-I "my headers\\new"', "-DA=1 -DB"]
    found = last_step(write(CompilerOptions=options)).program.options
    assert found == (f"-I{tmp_path}/my headers/new", "-DA=1", "-DB")


def open_whole(path):
    file = T1File(path)
    return file.problem, file.settings(), file.output


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Conditons": []}, "unknown field 'Conditons' .did you mean 'Conditions'"),
        ({"top_Conditions": []}, "Conditions belongs in ConfigurationSpace"),
        ({"Budgets": []}, "did you mean 'Budget'"),
        ({"Defines": {"N": 4}}, "KernelSpecification: unknown field 'Defines'"),
        ({"LocalSize": {"X": "W", "y": "2"}}, "LocalSize: unknown field 'y'"),
        ({"Arguments": [zeros(AccesType="")]}, r"Arguments\[0\]: unknown field 'AccesType'"),
        ({"Arguments": [zeros(AccessType="readonly")]}, "did you mean 'ReadOnly'"),
        ({"KernelName": None}, "missing required field `KernelName`"),
        ({"KernelName": 4}, "KernelSpecification.KernelName: Expected `str`"),
        ({"KernelFile": "src\reduce.cl"}, "write a backslash"),
        ({"KernelFile": "absent.cl"}, "KernelFile: there is no file"),
        ({"Language": "Vulkan"}, "unknown language 'vulkan'"),
        ({"SimulationInput": "old"}, "SimulationInput"),
        ({"KernelTypeNames": ["float"]}, "KernelTypeNames"),
        ({"General": {"FormatVersion": 2}}, "FormatVersion"),
        ({"TuningParameters": [parameter("W", "[-1]", "uint")]}, "parameter W: -1 is not"),
        ({"TuningParameters": [parameter("W", "[1]")] * 2}, "listed twice"),
        ({"TuningParameters": [parameter("W", "[__import__('os')]")]}, "unknown function"),
        ({"TuningParameters": [parameter("W", "range(10**12)")]}, "limited to 1,000,000"),
        ({"Conditions": [{"Expression": "w > 1"}]}, r"Conditions\[0\].*did you mean 'W'"),
        (
            {
                "TuningParameters": [parameter(name, "range(400)") for name in "WTU"],
                "Conditions": [{"Expression": f"max({'W * T % 7 + U,' * 100}) == 5"}],
            },
            "conditions may take more than the limit",
        ),
        ({"GlobalSize": {"X": "N"}}, "GlobalSize.X.*unknown parameter 'N'"),
        ({"GlobalSize": {"X": "T - 2"}}, "GlobalSize.X is -1, but must be"),
        ({"TuningParameters": [parameter("W", [10**400])]}, "that a double can hold"),
        ({"Conditions": [{"Expression": "max(W) > 8"}]}, "'W' is not a list"),
        ({"General": {"OutputFile": "../elsewhere"}}, "outside the working directory"),
        ({"Language": "CUDA", "Arguments": [zeros(Name="", MemType="Constant")]}, "needs a Name"),
        ({"GridDivX": ["W"]}, "ProblemSize, which is missing"),
        ({"Arguments": [vector(FillType="Script")]}, "Script is not supported"),
        ({"Arguments": [zeros(MemoryType="Symbol")]}, "Symbol is for CUDA"),
        ({"Arguments": [zeros(DataSource="i")]}, "Constant has no DataSource"),
        ({"Arguments": [vector()]}, "needs a FillValue"),
        ({"Arguments": [zeros(TypeSize=8)]}, "a float has 4 bytes"),
        ({"Arguments": [zeros(Size="W * 2")]}, r"write max\(W\)"),
        ({"Arguments": [zeros(Size="1 // 0")]}, "ZeroDivisionError"),
        ({"Arguments": [zeros(Size=10**15)]}, "are free"),
        ({"Arguments": [zeros(FillValue=1e60)]}, "float32 cannot hold"),
        ({"Arguments": [generated("i * 100", Type="uint8")]}, "uint8 cannot hold the value 300"),
        ({"Arguments": [generated("'1'")]}, "cannot hold the value '1'"),
        ({"Arguments": [generated("1 / i")]}, r"\(v\): DataSource.*ZeroDivisionError"),
        ({"Arguments": [generated("i * W")]}, "index i, but not W"),
        ({"Arguments": [generated(f"max({'i,' * 4000})", Size=10**7)]}, "limit of .* operations"),
        ({"Arguments": [vector(FillType="BinaryRaw", DataSource="k.cl")]}, "not 4 elements"),
        ({"Arguments": [zeros(Name="V")], "ReferenceArguments": [reference()]}, "mean 'V'"),
        ({"Arguments": [zeros()], "ReferenceArguments": [reference()] * 2}, "several references"),
        ({"Search": {"Name": "mine.py:Searcher"}}, "--searcher.*unknown searcher"),
        ({"Search": {"Name": "pso", "Attributes": [{"Name": "c1", "Value": 2}]}}, "setting 'c1'"),
        (
            {"Search": {"Name": "bayes", "Attributes": [{"Name": "priors", "Value": "a.json"}]}},
            "priors = 'a.json' is not supported",
        ),
        ({"Budget": [{"Type": "ConfigurationFraction", "BudgetValue": 50}]}, r"\(0, 1\]"),
        ({"Budget": [{"Type": "ConfigurationCount", "BudgetValue": 0.5}]}, "whole number"),
        ({"Device": {"DeviceId": 99}}, "--device"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_would_change_the_measurement_is_an_error(write, changes, message):
    with pytest.raises(TuningError, match=message):
        open_whole(write(**changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"top_Author": "me"}, "no effect on what is measured: Author"),
        ({"_Defines": 1}, "KernelSpecification._Defines"),
        ({"General": {"OutputFlie": "x"}}, "did you mean 'OutputFile'"),
        ({"General": {"OutputFormat": "XML"}}, "saved as JSON"),
        ({"Profiling": True}, "Profiling"),
        ({"GlobalSize": {"X": "32 * (2 - T)"}}, "at least 1 in 2 of 4 configurations"),
        ({"Language": "CUDA", "Device": {"PlatformId": 1}}, "PlatformId is ignored"),
        ({"Arguments": [generated("i", MemoryType="Local")]}, "its fill is ignored"),
        ({"Arguments": [zeros(MemoryType="Scalar", Size=1, Output=1)]}, "Output is ignored"),
        ({"GlobalSize": {"X": "40"}}, "rounded up.* in 2 of 4 configurations, such as W=16"),
        ({"Arguments": [generated("i", FillValue=1)]}, "FillValue of v"),
        ({"Conditions": [{"Expression": "W > 8", "Parameters": ["Q"]}]}, "parameter 'Q'"),
        ({"TuningParameters": [parameter("W", "[8, 8]"), parameter("T", "[1]")]}, "twice"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_cannot_is_a_warning(write, changes, message):
    with pytest.warns(T1Warning, match=message):
        open_whole(write(**changes))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"ConfigurationSpace":\n {,}}', "line 2, column 3"),
        (b'{"ConfigurationSpace": "src\\kernel.cl"}', "write a backslash"),
        (b'{"Search": {}, "Search": {}}', "Search is given twice"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
        (b"[" * 100_000, "recursion"),
        (b" " * 2**21, "limited to 1 MiB"),
        (b'{"Search": "\\ud800"}', "not UTF-8"),
        (b"[]", "Expected `object`"),
        (b"{}", "ConfigurationSpace is missing"),
    ],
    ids=range(9),
)
def test_a_damaged_file_is_named(tmp_path, content, message):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(TuningError, match=f"bad.json: .*{message}"):
        _ = T1File(tmp_path / "bad.json").space


def test_show_gives_the_space_and_what_would_stop_a_run(write, capsys):
    conditions = [{"Expression": "W * T < 32"}]
    path = write(Conditions=conditions, KernelFile="[b]gone.cl", Profiling=True)
    for options in [], ["--json"]:
        with pytest.raises(SystemExit, match="0"):
            main(["show", str(path), *options])
    text, brace, rest = capsys.readouterr().out.partition("{")
    for part in "3 configurations, of 4", "8, 16", "W * T < 32", "[b]gone.cl", "Profiling":
        assert part in text
    shown = json.loads(brace + rest)
    assert (shown["configurations"], shown["parameters"]) == (3, {"W": [8, 16], "T": [1, 2]})
    assert len(shown["obstacles"]) == len(shown["warnings"]) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"KernelName": "my kernel"}, "name of a kernel"),
        ({"CompilerOptions": ['-DA="b']}, "closing quotation"),
        ({"Arguments": [zeros(Type="uint8", FillValue=300)]}, "cannot hold"),
        ({"General": {"OutputFile": "x" * 300}}, "name too long"),
        ({"Profiling": "often"}, "Expected `bool`"),
    ],
    ids=range(5),
)
def test_an_obstacle_is_found_without_a_run_and_told_once(write, changes, message):
    (obstacle,) = outline(T1File(write(**changes))).obstacles
    assert message in obstacle


def test_launch_sizes_are_worked_out_within_the_limit(write, monkeypatch):
    file = T1File(write(Language="CUDA", LocalSize={"X": "W" + " * T" * 20}))
    monkeypatch.setattr("tunefork.problem_files.t1.MAX_STEPS", 100)
    with pytest.raises(TuningError, match="limit of 100 operations"):
        _ = file.problem


def test_a_cuda_file_has_templates_constants_and_shared_memory(write):
    arguments = [zeros(Name="both", MemType="Constant"), zeros(Name="only", MemoryType="Symbol")]
    cuda = {"Language": "CUDA", "KernelTypeNames": ["float"], "SharedMemory": 64}
    step = last_step(write(**cuda, Arguments=arguments))
    assert step.program.symbols == ("both", "k<float>", "only")
    constants = [ConstantBytes(name, bytes(16)) for name in ("both", "only")]
    assert step.operands == (BufferSlot(0), *constants, LocalBytes(64))
