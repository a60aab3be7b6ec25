import json
import shlex
import subprocess
from dataclasses import replace
from enum import Enum

import numpy as np
import pytest
from paths import FIXTURES
from saved_tables import WARNINGS, answer, from_header, from_json, module_in, save_all
from sized_results import FILL, along_n, fill, invented, result_at, results_of

from tunefork import Dispatch, Function, Launch, Local, Measurement, Result, Space, kernels
from tunefork.dispatch import ranges
from tunefork.tuner.errors import InputError
from tunefork.tuner.problem.macros import macro_text
from tunefork.tuner.problem.problem import planner_for
from tunefork.tuner.runtimes.plan import LocalBytes

MAX_BYTES = ranges._MAX_BYTES
N = [{"n": n} for n in (96, 1024, 4800)]
M_AND_N = [{"m": m, "n": n} for m, n in ((64, 96), (1024, 256), (192, 1536))]


@pytest.fixture(autouse=True)
def small_arrays(monkeypatch):
    monkeypatch.setattr(ranges, "_MAX_BYTES", 8 << 20)


def quick_or_sweep(cases, *quick):
    return [pytest.param(case, marks=() if case in quick else pytest.mark.sweep) for case in cases]


def texts(config):
    return config and {n: None if v is None else macro_text(v) for n, v in config.items()}


def saved_answers(dispatch, folder, sizes, names, language="c"):
    """What the three files say at each size, which must be the same: parameters and launches."""
    save_all(dispatch, folder)
    module, header = module_in(folder), from_header(folder, sizes, names, language)
    configs = [answer(module["dispatch"], size) for size in sizes]
    assert from_json(folder, sizes) == configs
    assert [found and found[0] for found in header] == list(map(texts, configs))
    launches = [answer(module["launches"], size) for size in sizes]
    for found, each in zip(header, launches, strict=True):
        if each:
            assert found[1] == [{k: v for k, v in one.items() if k != "groups"} for one in each]
    return configs, launches


def require_planned(make, sizes, configs, launches):
    """Each answer is in its size's space, and has the launches that tunefork would make."""
    for size, config, found in zip(sizes, configs, launches, strict=True):
        if config:
            problem = make(**size)
            assert config in problem.space
            plan = planner_for(problem).plan(config)
            for step, launch in zip(plan, found, strict=True):
                local = sum(o.nbytes for o in step.operands if isinstance(o, LocalBytes))
                assert step.program.source == f"{launch['defines']}#line 1\n{launch['source']}"
                assert step.program.options == tuple(shlex.split(launch["options"]))
                names = "kernel", "global_size", "local_size"
                assert [getattr(step, name) for name in names] == [launch[name] for name in names]
                assert launch["local_bytes"] == local


def random_sizes(names, seed=0, count=40, bits=11, multiples=(1, 1, 3, 8, 24)):
    rng = np.random.default_rng(seed)
    return [
        {name: int(2 ** rng.uniform(0, bits)) * int(rng.choice(multiples)) for name in names}
        for _ in range(count)
    ]


@pytest.mark.parametrize("seed", quick_or_sweep(range(4), 0, 3))
def test_all_forms_rank_as_the_table_does(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def size():
        choices = {
            "m": int(2 ** rng.uniform(0, 12)) - 1,
            "shift": int(rng.integers(-40, 40)),
            "density": float(rng.choice([0, 1e-12, 0.25, rng.random()])),
            "type": str(rng.choice(["f16", "f32", "i8"])),
            "causal": bool(rng.integers(2)),
        }
        return dict(list(choices.items())[: (1, 2, 3, 5)[seed]])

    def costs():
        outcomes = [*(1 + rng.random(12)).round(1).tolist(), "timeout"]
        names = rng.permutation(list("abcdef"))[:4].tolist()
        return {name: outcomes[rng.integers(13)] for name in names}

    tuned = list({repr(each): each for each in (size() for _ in range(9))}.values())
    results = [result_at(each, costs(), device) for each in tuned for device in ("one", "two")]
    results[0] = result_at(tuned[0], {"a": "wrong_result", "b": 1.0}, "one")
    dispatch = results_of(*results).dispatch(keep=(None, 3)[seed % 2])
    wanted = [*tuned, *(size() for _ in range(100))]
    sizes = [each | {"device": device} for each in wanted for device in ("one", "two")]
    configs, _ = saved_answers(dispatch, tmp_path, sizes, ["T"], ("c", "c++")[seed // 2])
    assert configs == [answer(dispatch, each) for each in sizes]
    assert len({config["T"] for config in configs if config}) > 1


def test_a_table_serves_no_other_device_and_no_negative_size(tmp_path):
    along_n({8: {"a": 1.0}}).dispatch().save(tmp_path / "table.h")
    sizes = [{"n": 9, "device": name} for name in (None, "gpu", "  gpu ", "gpu 2", "gp", "")]
    found = from_header(tmp_path, [*sizes, {"n": -9}], ["T"])
    assert list(map(bool, found)) == [True] * 3 + [False] * 4
    assert found[0][1][0]["defines"] == "#define T a\n"


def two_launches(n):
    arguments = fill(n).arguments
    first = Launch("fill", [*arguments, Local(f"4 * WGS + {n} // 64")], f"{n}", "WGS")
    second = Launch("fill", arguments, ["WPT", n], defines={"ROWS": f"ceil_div({n}, WGS)"})
    source = FILL + "// ROWS"
    return fill(n, source=source, launches=[first, second], global_size=None, local_size=None)


def defining(value, **settings):
    return fill(8, source=f"{FILL} // X", defines={"X": value}, **settings)


KNOWN_FORMS = {
    "rounded up": fill,
    "a function": lambda n: fill(n, [f"{n} % WPT == 0"], global_size=lambda WPT: n // WPT),
    "bounds": lambda n: fill(n, [f"WGS * WPT * 3 <= {n}", f"{n} * WPT <= 20000"]),
    "a limited grid": lambda n: fill(n, global_size=None, groups=f"min(ceil_div({n}, WGS), 100)"),
    "a halo": lambda n: fill(n, [f"{n} > 2"], global_size=f"ceil_div({n} - 2, WPT)"),
    "numbers in text": lambda n: fill(
        n, source=f"{FILL} // N {n * n} {2 * n + 1}", defines={"N": n}, options=f"-DX={n // 3}"
    ),
    "two launches": two_launches,
    "a remainder": lambda n: defining(f"{n} % (WGS * WPT)"),
    "whole tiles": lambda n: defining(f"{n} % (WGS * WPT) == 0"),
    "a partial tile": lambda m, n: defining(f"{n} % (WGS * WPT) != 0", global_size=m),
    "a flat grid": lambda m, n: fill(
        8, global_size=None, groups=f"ceil_div({m}, WGS) * ceil_div({n}, WPT)"
    ),
    "a product": lambda m, n: fill(8, [f"{m * n} % WPT == 0"], global_size=f"{m * n} // WPT"),
}


@pytest.mark.parametrize(
    "form", quick_or_sweep(KNOWN_FORMS, "a function", "two launches", "a product", "whole tiles")
)
def test_untuned_sizes_get_the_same_choice_and_the_right_launches(form, tmp_path):
    make = KNOWN_FORMS[form]
    tuned = M_AND_N if make.__code__.co_varnames[0] == "m" else N
    dispatch, sizes = invented(make, tuned).dispatch(), [*tuned, *random_sizes(tuned[0])]
    configs, launches = saved_answers(dispatch, tmp_path, sizes, ["WGS", "WPT"])
    assert configs == [answer(dispatch, size) for size in sizes]
    require_planned(make, sizes, configs, launches)


@pytest.mark.sweep
def test_a_built_in_kernel_with_whole_tiles(tmp_path):
    def make(m):
        return kernels.gemm(m, 256, 256, space="small")

    dispatch = invented(make, [{"m": 64}, {"m": 1024}], measured=6).dispatch()
    sizes = [{"m": m} for m in (0, 16, 48, 50, 64, 96, 320, 1024, 1040, 2048)]
    names = list(make(64).space.parameters)
    configs, launches = saved_answers(dispatch, tmp_path, sizes, names, "c++")
    assert configs == [answer(dispatch, size) for size in sizes]
    require_planned(make, sizes, configs, launches)


LIMIT = 2500
OTHER_FORMS = {
    "one special size": lambda n: fill(n, global_size=7 * n if n == 777 else n),
    "one excluded size": lambda n: fill(n, [f"{n} != 1331 or WPT == 3"]),
    "a threshold": lambda n: fill(n, global_size=2 * n if LIMIT < n < LIMIT + 9 else n),
    "powers of two": lambda n: fill(n, [lambda WPT: WPT == 1 or n & (n - 1) == 0]),
    "is a power of two": lambda n: defining(n & (n - 1) == 0),
    "whole tiles in both": lambda m, n: defining(f"{m} % WGS == 0 and {n} % (WGS * WPT) == 0"),
    "a square root": lambda n: fill(n, global_size=int(n**0.5) + 1, local_size=None),
    "a fraction": lambda n: fill(n, source=f"{FILL} // {1 / max(n, 1)}"),
    "a sum": lambda m, n: fill(8, [f"({m} + {n}) * WPT < 9000"], global_size=m + n),
    "an order": lambda m, n: fill(8, [f"WPT == 1 or {m} <= {n}"]),
    "a volume": lambda m, n: fill(8, [f"{m * n} * WPT <= 3000000"]),
}


@pytest.mark.parametrize("form", quick_or_sweep(OTHER_FORMS, "a threshold", "is a power of two"))
def test_what_follows_no_known_form_is_left_out_rather_than_wrong(form, tmp_path):
    make = OTHER_FORMS[form]
    tuned = M_AND_N if make.__code__.co_varnames[0] == "m" else N
    special = [dict.fromkeys(tuned[0], n) for n in (777, 1331, LIMIT + 4, 1536, 3072)]
    sizes = [*tuned, *special, *random_sizes(tuned[0], multiples=[1, 2])]
    dispatch = invented(make, tuned).dispatch()
    dispatch.save(tmp_path / "table.py")
    module = module_in(tmp_path)
    configs, launches = ([answer(module[f], s) for s in sizes] for f in ("dispatch", "launches"))
    assert configs[:3] == [dispatch(**size) for size in tuned]
    require_planned(make, sizes, configs, launches)


def test_a_flag_for_whole_tiles_is_right_where_no_tuned_size_has_them(tmp_path):
    def make(n):
        return replace(KNOWN_FORMS["whole tiles"](n), space=Space({"WGS": [32], "WPT": [3]}))

    sizes = [{"n": n} for n in range(0, 1500, 12)]
    invented(make, [{"n": 256}, {"n": 1024}]).dispatch().save(tmp_path / "table.py")
    module = module_in(tmp_path)
    configs, launches = ([module[f](**s) for s in sizes] for f in ("dispatch", "launches"))
    require_planned(make, sizes, configs, launches)


def tiles(n, constraint="{n} % T == 0"):
    return Function(lambda T: T, Space({"T": [1, 4]}, [constraint.format(n=n)]))


def saved_module(make, sizes, folder):
    dispatch = invented(make, sizes).dispatch()
    dispatch.save(folder / "table.py")
    return dispatch, module_in(folder)["dispatch"]


def test_a_kernel_for_powers_of_two_is_served_at_untuned_ones(tmp_path):
    def make(n):
        assert n & (n - 1) == 0
        return tiles(n)

    dispatch, saved = saved_module(make, [{"n": 256}, {"n": 4096}], tmp_path)
    sizes = [{"n": n} for n in (2, 64, 768, 1024, 1 << 20)]
    assert [answer(saved, size) for size in sizes] == [answer(dispatch, size) for size in sizes]


def test_a_table_reaches_huge_and_thin_sizes_if_make_allocates_nothing(tmp_path):
    tuned = [dict.fromkeys("mnk", side) for side in (64, 512)]
    dispatch, saved = saved_module(lambda m, n, k: tiles(k), tuned, tmp_path)
    for size in {"m": 1 << 40, "n": 3, "k": 8}, {"m": 5, "n": 64, "k": 10**9 + 1}:
        assert saved(**size) == dispatch(**size)


def test_a_table_reaches_far_if_make_allocates_and_warns_where_it_ends(
    tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(ranges, "_MAX_BYTES", MAX_BYTES)

    def make(m, n):
        assert m * n <= 1 << 28 or pytest.exit("it would allocate over a GiB")
        np.empty((m, n), np.float32)  # a temporary counts too
        return tiles(n)

    dispatch, saved = saved_module(make, [{"m": 64, "n": 64}, {"m": 2048, "n": 2048}], tmp_path)
    for size in {"m": 8191, "n": 8191}, {"m": 10**6, "n": 16}:
        assert saved(**size) == dispatch(**size)
    assert "and m * n up to" in caplog.text
    with pytest.raises(LookupError, match="Lazy arrays"):
        saved(m=10**6, n=10**6)


def test_a_limit_on_one_dimension_does_not_limit_the_others(tmp_path):
    def make(heads, n, depth):
        assert depth <= 16
        assert heads * n * depth <= 1 << 26 or pytest.exit("it would allocate too much")
        np.empty((heads, n, depth), np.int8)
        return tiles(n)

    tuned = [{"heads": 2, "n": 8, "depth": 8}, {"heads": 2, "n": 64, "depth": 16}]
    dispatch, saved = saved_module(make, tuned, tmp_path)
    assert saved(heads=8, n=1001, depth=16) == dispatch(heads=8, n=1001, depth=16)
    assert not answer(saved, {"heads": 2, "n": 64, "depth": 17})


def test_the_module_takes_a_size_as_the_workload_wrote_it(tmp_path):
    size = {"n": 64, "dtype": np.float32, "filter": (3, 5), "mode": Enum("Mode", "FAST").FAST}
    dispatch, saved = saved_module(lambda n, **_: tiles(n), [size], tmp_path)
    for each in size | {"n": 7}, size | {"dtype": np.dtype("float32")}:
        assert saved(**each) == dispatch(**each)


def test_a_table_says_which_entries_serve_only_tuned_sizes(tmp_path, caplog):
    dispatch = invented(OTHER_FORMS["a fraction"], N).dispatch()
    configs, _ = saved_answers(dispatch, tmp_path, [{"n": 96}, {"n": 97}], ["WGS", "WPT"])
    assert configs == [dispatch(n=96), None]
    assert "only tuned sizes" in caplog.text
    with pytest.raises(LookupError, match="only tuned sizes"):
        module_in(tmp_path)["dispatch"](n=97)


def test_a_special_size_costs_only_the_stretch_between_its_tuned_neighbours(tmp_path):
    make, sizes = OTHER_FORMS["one special size"], [{"n": 777}, {"n": 2000}]
    dispatch = invented(make, N).dispatch()
    configs, launches = saved_answers(dispatch, tmp_path, sizes, ["WGS", "WPT"])
    assert configs == [None, dispatch(n=2000)]
    require_planned(make, sizes, configs, launches)


@pytest.mark.sweep
def test_a_switch_among_the_dimensions_keeps_the_others_free(tmp_path):
    def make(n, bits, dtype):
        assert dtype in (np.int32, np.int8)
        return fill(n, global_size=n * {8: 1, 32: 5}[bits])

    kinds = [(8, np.int8), (32, np.int32), (8, np.int32)]
    dispatch = invented(make, [n | {"bits": b, "dtype": t} for n in N for b, t in kinds]).dispatch()
    sizes = [{"n": 333, "bits": bits, "dtype": "int32"} for bits in (8, 32, 16)]
    configs, launches = saved_answers(dispatch, tmp_path, sizes, ["WGS", "WPT"])
    assert configs == [dispatch(**sizes[0]), dispatch(n=333, bits=32, dtype=np.int32), None]
    assert 5 * 333 <= launches[1][0]["global_size"][0] < 5 * 333 + 32


def test_probing_stays_near_the_tuned_sizes_where_make_allocates(tmp_path):
    def make(bits):
        assert bits <= 24 or pytest.exit(f"it would allocate 2**{bits} bytes")
        data = np.ones(1 << bits, np.uint8)
        return Function(lambda T: data[0] * T, Space({"T": [1, 2]}))

    invented(make, [{"bits": 4}, {"bits": 10}]).dispatch().save(tmp_path / "table.json")
    assert from_json(tmp_path, [{"bits": 7}, {"bits": 40}])[1] is None


AWKWARD = [
    'a "quote" and a \\',
    "two\nlines\r\n#error",
    "*/ #error /* //",
    "??/\n??=??'",
    "größe 日本 \U0001f600 \u2028\x7f",
    "{{ jinja }} %s @ ''' \"\"\"",
    "int",
    "class",
    "2 x",
    "-*- coding: ebcdic -*-",
]


@pytest.mark.parametrize("language", ["c", "c++"])
def test_text_stays_text(language, tmp_path):
    configs = [
        dict.fromkeys(AWKWARD, value) | {"None": None, "P": (1, (2, 3))} for value in AWKWARD
    ]
    sizes = [dict.fromkeys(AWKWARD[:-1], n) | {"self": text} for n, text in enumerate(AWKWARD)]
    space, name = Space.from_configurations(configs), " ".join(AWKWARD)
    results = [
        Result(f"{name} at {n}", space, [Measurement(config, "ok", 1.0, 1.0)], name, size=size)
        for n, (config, size) in enumerate(zip(configs, sizes, strict=True))
    ]
    sizes = [size | {"device": name} for size in sizes]
    dispatch = results_of(*results).dispatch()
    assert saved_answers(dispatch, tmp_path, sizes, list(configs[0]), language)[0] == configs


def test_a_kernels_source_stays_text(tmp_path):
    def make(n):
        comment = "".join(f"\n// {line}." for text in AWKWARD for line in text.splitlines())
        source = f"{FILL}{comment} TAG\n{' ' * 9000}"
        return fill(n, source=source, defines={"TAG": '"??/é*/"'}, options=["-DA='b c'"])

    sizes = [{"n": 5}]
    found = saved_answers(invented(make, N).dispatch(keep=1), tmp_path, sizes, ["WGS", "WPT"])
    assert found[0] != [None]
    require_planned(make, sizes, *found)


def test_headers_can_be_included_together_whatever_their_names(tmp_path):
    names = ["gemm", "GEMM.v2", "2 é", "int", "_"]
    for name in names:
        along_n({8: {"a": 1.0}}).dispatch().save(tmp_path / f"{name}.h")
    (tmp_path / "all.c").write_text("".join(f'#include "{name}.h"\n' for name in names * 2))
    for language in "c", "c++":
        command = ["cc", "-x", language, *WARNINGS, "-O2", "-c", "all.c"]
        subprocess.run(command, cwd=tmp_path, check=True)


def test_the_module_gives_the_arguments_of_a_triton_config(tmp_path):
    config = {"BM": 64, "SPLIT": "unset", "num_warps": 8, "num_stages": 3, "maxnreg": "unset"}
    result = replace(
        result_at({"M": 8}, {}, space=Space.from_configurations([config])),
        measurements=[Measurement(config, "ok", 1.0, 1.0)],
    )
    results_of(result).dispatch().save(tmp_path / "table.py")
    arguments = module_in(tmp_path)["triton_config"](M=np.int64(300))
    assert arguments == {"kwargs": {"BM": 64}, "num_warps": 8, "num_stages": 3}


def test_version_1_opens_whole(tmp_path):
    dispatch = Dispatch.load(FIXTURES / "dispatch_v1.json")
    configs, launches = saved_answers(dispatch, tmp_path, [{"n": 300}, {"n": 301}], ["WGS", "WPT"])
    assert configs == [{"WGS": 32, "WPT": 3}, {"WGS": 4, "WPT": 1}]
    assert [each[0]["global_size"] for each in launches] == [(128,), (304,)]
    assert launches[0][0]["options"] == "-DN=300"
    written, fixture = tmp_path / "table.json", FIXTURES / "dispatch_v1.json"
    assert json.loads(written.read_text()) == json.loads(fixture.read_text())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":2', "format version 2"),
        ("tunefork-dispatch", "tunefork-result", "not a dispatch table"),
        ('"term":["n"]', '"term":["n); system("]', "not a product of numeric dimensions"),
        ('"over":', '"over":-', "Expected `int` >= 1"),
        ('"template":0', '"template":99', "does not match its template"),
        ('"losses":[', '"losses":[0,', "a loss in each entry"),
        ('{"n":96}', '{"n":"96"}', "does not match the dimensions"),
        ("]}\n", "", "truncated"),
    ],
)
def test_a_damaged_table_is_refused(old, new, message, tmp_path):
    text = (FIXTURES / "dispatch_v1.json").read_text()
    (tmp_path / "table.json").write_text(text.replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        Dispatch.load(tmp_path / "table.json")


@pytest.mark.parametrize("data", [b"", b"\xef\xbb\xbf\r\n"])
def test_an_empty_file_is_called_empty(data, tmp_path):
    (tmp_path / "table.json").write_bytes(data)
    with pytest.raises(InputError, match=r"table\.json: it is empty"):
        Dispatch.load(tmp_path / "table.json")


@pytest.mark.parametrize(
    ("name", "message"), [("table.txt", r"must end in \.json, \.py or \.h"), ("table.h", "no NUL")]
)
def test_a_table_that_cannot_be_written_leaves_the_old_file(name, message, tmp_path):
    (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match=message):
        along_n({8: {"a": 1.0}}, device="\0").dispatch().save(tmp_path / name)
    assert (tmp_path / name).read_text() == "old"
