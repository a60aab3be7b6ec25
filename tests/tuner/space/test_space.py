import itertools
import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tunefork import Space, TuningError
from tunefork.tuner.expressions.formula import Formula
from tunefork.tuner.space import constraint, enumeration, grid, lookup

RULES = {
    "a * b <= 12": lambda a, b, c, d: a * b <= 12,
    "c == 0 or a % c == 0": lambda a, b, c, d: c == 0 or a % c == 0,
    "1 < max(a, d) <= ceil_div(20, b + 1)": lambda a, b, c, d: 1 < max(a, d) <= -(-20 // (b + 1)),
    "not (b > c and d in (1, 2))": lambda a, b, c, d: not (b > c and d in (1, 2)),
    "(a if d else -b) ** 2 != 4": lambda a, b, c, d: (a if d else -b) ** 2 != 4,
}
values = st.lists(st.integers(0, 6), min_size=1, max_size=5, unique=True)
TWELVE = dict.fromkeys("abcdefghijkl", range(1, 11))
quick = settings(max_examples=60, deadline=None, derandomize=True)


@quick
@given(
    st.tuples(values, values, values, values), st.sets(st.sampled_from(list(RULES))), st.booleans()
)
def test_the_valid_set_is_the_filtered_product(lists, rules, as_text):
    parameters = dict(zip("abcd", lists, strict=True))
    rows = [r for r in itertools.product(*lists) if all(RULES[rule](*r) for rule in rules)]
    constraints = [rule if as_text else RULES[rule] for rule in sorted(rules)]
    if not rows:
        with pytest.raises(TuningError, match="empty"):
            Space(parameters, constraints)
        return
    space = Space(parameters, constraints)
    assert [tuple(config.values()) for config in space] == rows
    assert [space.index(config) for config in space] == list(range(len(rows)))


@pytest.mark.parametrize("scan_rows", [0, 10**6], ids=["walk", "scan"])
def test_lookups_agree_with_brute_force(monkeypatch, scan_rows):
    monkeypatch.setattr(lookup, "_SCAN_ROWS", scan_rows)
    space = Space(dict.fromkeys("abcde", range(5)), ["(a + 2 * b + 3 * c) % 7 == 0", "d * e < 3"])
    rng = np.random.default_rng(0)
    for row in rng.integers(5, size=(60, 5)):
        steps = abs(space.codes - row).sum(axis=1)
        assert space.find(row) == (steps.argmin() if steps.min() == 0 else -1)
        assert steps[space.nearest(row, rng)] == steps.min()
    for index, distance in itertools.product(range(0, len(space), 17), (1, 2, 3)):
        changes = (space.codes != space.codes[index]).sum(axis=1)
        wanted = np.flatnonzero((changes > 0) & (changes <= distance))
        assert space.neighbours(index, distance).tolist() == wanted.tolist()


def test_codes_out_of_range_are_invalid_not_aliases():
    space = Space({"a": [1, 2], "b": [1, 2]})
    assert space.find([[0, 2], [1, -1], [1, 1]]).tolist() == [-1, -1, 3]
    assert space.nearest([7, -3], np.random.default_rng(0)) == 2


def test_a_product_past_64_bits_is_built_by_pruning():
    names = [f"p{i}" for i in range(24)]
    space = Space(
        dict.fromkeys(names, range(10)), [f"{a} == {b}" for a, b in itertools.pairwise(names)]
    )
    assert len(space) == 10
    assert space.index(dict.fromkeys(names, 7)) == 7
    assert space.nearest([3] * 23 + [4], np.random.default_rng(0)) == 3


def test_a_callable_sees_each_combination_of_its_own_parameters_once():
    calls = []
    Space({"a": range(30), "b": range(30), "c": range(3)}, [lambda c: calls.append(c) or True])
    assert calls == [0, 1, 2]


def test_a_callable_over_many_rows_keeps_its_python_meaning():
    parameters = dict.fromkeys("abc", range(30))
    assert len(Space(parameters, [lambda a, b, c: a + b == c])) == 465
    assert len(Space(parameters, [lambda a, b, c: a == 0 and max(b, c) < 2])) == 4


def guarded_by_a_handler(a, b):
    try:
        return a // b <= 3
    except Exception:
        return a < 5


@pytest.mark.parametrize(
    "rule",
    [
        guarded_by_a_handler,
        lambda a, b: f"{a}x{b}" != "3x4" and a * b <= 100,
        lambda a, b: (a**2 == 49) + (b == 7) <= 1,
    ],
    ids=["a handler", "text", "a sum of bools"],
)
def test_a_callable_is_right_on_rows_outside_the_sample(rule):
    wanted = [[a, b] for a in range(10) for b in range(3000) if rule(a, b)]
    assert Space({"a": range(10), "b": range(3000)}, [rule]).codes.tolist() == wanted


def test_an_expression_near_the_longest_need_not_be_split():
    assert len(Space({"a": [1, 2], "b": [1, 2]}, f"a > 1 and b in [{'1,' * 4000}]")) == 1


def test_a_callable_may_take_the_whole_configuration():
    for rule in lambda config: config["a"] < config["b"], lambda **p: p["a"] < p["b"]:
        assert list(Space({"a": [1, 2], "b": [1, 2]}, [rule])) == [{"a": 1, "b": 2}]


def test_values_keep_their_types():
    space = Space(
        {"T": ["float", "half"], "ON": [False, True], "F": np.array([0.5])}, "T == 'half' and ON"
    )
    assert [type(value) for value in space[0].values()] == [str, bool, float]
    assert space[0] == {"T": "half", "ON": True, "F": 0.5}


def test_one_constraint_may_guard_another():
    space = Space({"a": [4], "b": [0, 2], "c": [0, 1]}, ["b + c * 0 != 0", "a % b == 0"])
    assert len(space) == 2


def test_no_parameters_make_one_configuration():
    assert list(Space({})) == [{}]


def test_from_configurations_and_where():
    rows = [{"a": 2, "b": 1}, {"b": 5, "a": 1}, {"a": 2, "b": 1}]
    space = Space.from_configurations(rows)
    assert list(space) == rows[:2]
    assert list(space.where("a < 2")) == [rows[1]]
    assert {"a": 1, "b": 1} not in space
    assert {"a": 1, "b": 5, "c": 0} not in space


@pytest.mark.parametrize(
    ("parameters", "constraints", "message"),
    [
        ({"WGS": [1]}, ["WSG > 0"], "unknown parameter 'WSG'.*did you mean 'WGS'"),
        ({"WGS": [1]}, [lambda WSG: WSG > 0], "unknown parameter 'WSG'"),
        ({"a": [1, 2]}, ["a > 1", "a < 2"], "empty.*'a < 2'"),
        ({"a": []}, [], "empty.*a has no values"),
        ({"a": [1, 1]}, [], "twice"),
        ({"a": 4}, [], r"list of values, such as \[4\]"),
        ({"a": [float("nan")]}, [], "finite"),
        ({"a": [0, 1]}, ["4 % a == 0"], "a=0.*ZeroDivisionError"),
        ({"a": [1]}, ["a >"], "cannot read"),
        ({"a": [1]}, ["a.real"], "not allowed"),
        ({"a": [1]}, ["open('x')"], "unknown function 'open'"),
        ({"a": [9]}, ["a ** a ** a"], "too large"),
        ({"a": [9]}, ["'x' * 10 ** a"], "TypeError"),
        (TWELVE, [lambda a, b: len(a) > b, " != ".join(TWELVE)], "failed at a=.*TypeError"),
    ],
)
def test_bad_input_names_its_cause(parameters, constraints, message):
    with pytest.raises(TuningError, match=message):
        Space(parameters, constraints)


def test_integers_do_not_overflow():
    assert Formula("a * a * a + 1", ["a"], "size")({"a": 2**40}) == 2**120 + 1


def arithmetic(inner):
    forms = ["({} + {})", "({} - {})", "({} * {})", "({} // {})", "({} / {})", "({} % {})"]
    forms += ["min({}, {})", "max({}, -{})", "ceil_div({}, {})", "({} < {})", "({} or {})"]
    return st.builds(str.format, st.sampled_from(forms), inner, inner)


terms = st.recursive(st.sampled_from([*"aabbcc", "3", "0.1"]), arithmetic, max_leaves=4)
comparisons = st.builds(
    "{} {} {}".format, terms, st.sampled_from(["<", "<=", "==", "!=", ">=", ">"]), terms
)
conditions = st.builds(
    str.format,
    st.sampled_from(["{}", "not {}", "{} and {}", "{} or {}", "not {} <= b"]),
    comparisons,
    comparisons,
)
awkward = st.lists(
    st.sampled_from([-3, 0, 0.1, 1, 2, 3, 7, 2**27 + 1, 2**53, 2**53 + 1]),
    min_size=1,
    max_size=4,
    unique=True,
)


@settings(quick, max_examples=300)
@given(st.tuples(awkward, awkward, awkward), conditions, st.booleans())
def test_bounds_chunks_and_sampled_orders_never_change_the_valid_set(lists, text, as_text):
    function = eval(f"lambda a, b, c: {text}", {"ceil_div": lambda x, y: -(-x // y)})
    try:
        rows = [row for row in itertools.product(*lists) if function(*row)]
    except ZeroDivisionError:
        return
    description = dict(zip("abc", lists, strict=True)), [text if as_text else function]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constraint, "_MAX_WITHOUT_BOUNDS", 0)
        patch.setattr(constraint, "_MAX_CACHED", 8)
        patch.setattr(enumeration, "_SMALL_PRODUCT", 0)
        patch.setattr(grid, "CHUNK", 5)
        if rows:
            assert [tuple(config.values()) for config in Space(*description)] == rows
            assert len(Space(description[0]).where(description[1][0])) == len(rows)
        else:
            with pytest.raises(TuningError, match="empty"):
                Space(*description)


@pytest.mark.parametrize(
    ("constraints", "size"),
    [
        ([" <= ".join(TWELVE)], math.comb(21, 12)),
        ([" + ".join(TWELVE) + " <= 18"], math.comb(18, 12)),
        ([lambda config: sum(config.values()) <= 18], math.comb(18, 12)),
        (
            [f"{a} + {b} > 1" for a, b in itertools.pairwise("abcdefghij")]
            + [f"{a} + {b} + k == l" for a, b in ["ab", "cd", "ef", "gh", "ij"]],
            sum((10 - total) * (total - 1) ** 5 for total in range(2, 10)),
        ),
    ],
    ids=["one chain", "one sum", "one lambda", "weak rules first"],
)
def test_a_product_of_a_trillion_is_built_however_it_is_described(constraints, size):
    assert len(Space(TWELVE, constraints)) == size


def test_a_callable_that_treats_intervals_differently_is_not_bounded():
    def rule(a, b, c):
        return a + b + c <= (3 if isinstance(a, int) else 100)

    assert len(Space(dict.fromkeys("abc", range(20)), [rule])) == 20


@pytest.mark.parametrize(
    ("parameters", "constraints", "size"),
    [
        (dict.fromkeys("abcd", range(1000)), [], 10**12),
        (TWELVE, ["a < b"], 45 * 10**10),
        (TWELVE, [" != ".join(TWELVE)], 10 * 9**11),
        (dict.fromkeys("ab", range(30_000)), ["a == b"], None),
        (dict.fromkeys("abc", range(400)), [lambda a, b, c: a is b is c], None),
    ],
)
def test_a_space_past_the_limits_is_counted_or_refused_in_little_memory(
    parameters, constraints, size
):
    tracemalloc.start()
    if size:
        assert len(Space(parameters, constraints)) == size
    else:
        with pytest.raises(TuningError, match=r"too large.*too tight.*List fewer values"):
            Space(parameters, constraints)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 300e6


def test_far_from_a_large_space_nearest_tries_few_rows_and_comes_close(monkeypatch):
    space = Space(TWELVE, [" + ".join(TWELVE) + " <= 20"])
    tried, places = [], lookup.Lookup._places
    monkeypatch.setattr(lookup, "_MAX_PREFIXES", 200)
    monkeypatch.setattr(lookup.Lookup, "_places", lambda s, k: tried.append(len(k)) or places(s, k))
    rng = np.random.default_rng(0)
    for row in rng.integers(10, size=(5, 12)):
        steps = abs(space.codes - row).sum(axis=1)
        assert steps[space.nearest(row, rng)] <= steps.min() + 2
    assert max(tried) <= 200 < len(space) / 100
