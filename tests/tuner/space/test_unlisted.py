import itertools
import math
import pickle
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from tunefork import Conditional, Permutation, Space, TuningError
from tunefork.tuner.space import constraint, diagram_builder, enumeration, unlisted

RULES = [
    "a + b + c + d + e <= 12",
    "a - (b - 2 * c) + d * e >= 1",
    "a * b * c * (d + 1) <= 40",
    "a / 3 + b * 0.1 + c * 0.1 + d <= 4.3",
    "max(a, c, e) - min(b, d) < 5",
    "c == 0 or a % c == 0 or e > 3",
    "a <= b != e",
    "(a if d else -b) ** 2 != 4",
    "d in (1, 2) or not e > c",
    "(a, b) != (d, e)",
    "b != 2",
]
values = st.lists(st.integers(0, 6), min_size=1, max_size=4, unique=True)
quick = settings(max_examples=50, deadline=None, derandomize=True)


def digits(count):
    return {f"x{n}": range(1, 11) for n in range(count)}


def without_a_list(parameters, constraints=(), *, edges=None):
    """A small space, treated as a huge one. With few `edges`, constraints are deferred."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(enumeration, "MAX_CONFIGURATIONS", 0)
        patch.setattr(constraint, "_MAX_WITHOUT_BOUNDS", 0)
        patch.setattr(unlisted, "_MAX_UNTRACED_COMBINATIONS", 0)
        if edges is not None:
            patch.setattr(diagram_builder, "MAX_EDGES", 0)
            patch.setattr(unlisted, "_LOW_ACCEPTANCE", 0.3)
            patch.setattr(diagram_builder, "MIN_LAYER_EDGES", edges)
        space = Space(parameters, constraints)
    assert not space.listed
    return space


def rows_of(space, indices):
    return sorted(space.codes_of(indices).tolist())


@quick
@given(
    st.tuples(*[values] * 5),
    st.sets(st.sampled_from(RULES), max_size=3),
    st.booleans(),
    st.sampled_from([None, 8]),
)
def test_an_unlisted_space_agrees_with_its_listed_twin(lists, rules, as_text, edges):
    parameters = dict(zip("abcde", lists, strict=True))
    constraints = [r if as_text else eval(f"lambda a, b, c, d, e: {r}") for r in sorted(rules)]
    try:
        twin = Space(parameters, constraints)
    except TuningError:
        with pytest.raises(TuningError, match=r"empty|too tight"):
            without_a_list(parameters, constraints, edges=edges)
        return
    space = without_a_list(parameters, constraints, edges=edges)
    rng = np.random.default_rng(0)
    product = np.array(list(itertools.product(*map(range, map(len, lists)))))
    found = space.find(product)
    assert space.codes_of(found[found >= 0]).tolist() == twin.codes.tolist()
    assert space.size_is_exact or edges
    if space.size_is_exact:
        assert sorted(found[found >= 0]) == list(range(len(twin))) == list(range(len(space)))
    else:
        assert space.size == pytest.approx(len(twin), rel=0.15, abs=1)
    for index in twin.sample(rng, 3):
        own = space.index(twin[index])
        assert space[own] == twin[index]
        for distance in 1, 2:
            wanted = rows_of(twin, twin.neighbours(index, distance))
            assert rows_of(space, space.neighbours(own, distance)) == wanted
    for row in rng.choice(product, 4):
        nearest = space.codes_of(space.nearest(row, rng))
        assert twin.find(nearest) >= 0
        if space.size_is_exact:
            assert abs(nearest - row).sum() == abs(twin.codes - row).sum(axis=1).min()


@pytest.mark.parametrize("edges", [None, 8], ids=["counted", "by rejection"])
def test_samples_are_even(edges):
    parameters = dict.fromkeys("abcd", range(4)) | {
        "order": Permutation("ijk"),
        "e": Conditional([1, 2], when="a > 1", otherwise=0),
    }
    constraints = ["a + b * c + d <= 4", "order[0] != 'k' or b == 0"]
    twin, space = (
        Space(parameters, constraints),
        without_a_list(parameters, constraints, edges=edges),
    )
    assert space.size_is_exact == (edges is None)
    drawn = twin.find(space.codes_of(space.sample(np.random.default_rng(0), 50 * len(twin))))
    assert chisquare(np.bincount(drawn, minlength=len(twin))).pvalue > 0.001


def test_indices_below_an_estimated_size_are_even_too():
    description = dict.fromkeys("abcdefg", range(4)), ["a + b + c + d + e + f + g <= 9"]
    twin, space = Space(*description), without_a_list(*description, edges=8)
    assert not space.size_is_exact
    configs = [space[i] for i in np.random.default_rng(0).choice(len(space), 600, replace=False)]
    assert all(config in twin for config in configs)
    shares = np.bincount(twin.codes[:, 0]) / len(twin)
    assert chisquare(np.bincount([c["a"] for c in configs]), 600 * shares).pvalue > 0.001


def ways_to_sum(count, most):
    terms = range(min(count, (most - count) // 10) + 1)
    return sum((-1) ** k * math.comb(count, k) * math.comb(most - 10 * k, count) for k in terms)


def with_branches(config):
    values = list(config.values())
    if values[0] > 5:
        return False
    return all(left != right for left, right in itertools.pairwise(values))


@pytest.mark.parametrize(
    ("count", "constraints", "size"),
    [
        (30, [], 10**30),
        (30, [" + ".join(digits(30)) + " <= 60"], ways_to_sum(30, 60)),
        (30, [lambda config: sum(config.values()) <= 150], ways_to_sum(30, 150)),
        (30, [f"x{n} <= x{n + 1}" for n in range(0, 30, 2)], 55**15),
        (25, [f"x{7 * n % 24} != x{7 * n % 24 + 1}" for n in range(24)], 10 * 9**24),
        (20, [with_branches], 5 * 9**19),
        (20, [lambda **p: math.prod(p.values()) < 10**20], 10**20 - 1),
    ],
    ids=["free", "a tight sum", "a lambda", "pairs", "a chain", "branches", "a product"],
)
def test_huge_spaces_are_counted_exactly(count, constraints, size):
    space = Space(digits(count), constraints)
    assert (space.size, space.size_is_exact, space.listed) == (size, True, False)
    assert f"{size:,}" in repr(space)
    rng = np.random.default_rng(0)
    indices = space.sample(rng, 200)
    assert space.find(space.codes_of(indices)).tolist() == indices.tolist()
    assert 0.4 < np.mean([index / size for index in indices.tolist()]) < 0.6
    assert space.index(space[-1]) == size - 1
    assert (space.codes_of(space.neighbours(0)) != space.codes_of(0)).sum(axis=1).max() == 1
    assert space[space.nearest([9] * count, rng)] in space
    assert pickle.loads(pickle.dumps(space))[size // 3] == space[size // 3]


def test_past_63_bits_nothing_overflows_silently():
    space = Space(digits(20))
    with pytest.raises(TuningError, match=r"more than len.*space\.size"):
        len(space)
    assert space
    indices = [1, 2**63 + 1, 10**20 - 1]
    assert space.find(space.codes_of(indices)).tolist() == indices
    with pytest.raises(TypeError):
        space.codes_of(np.array([2.0**63]))
    with pytest.raises(IndexError):
        space[10**20]


def test_a_callable_that_cannot_be_counted_gives_an_estimate():
    def rule(config):
        return sum(map(math.log2, config.values())) <= 36

    space, rng = Space(digits(16), [rule]), np.random.default_rng(0)
    exact = Space(digits(16), [" * ".join(digits(16)) + " <= 2**36"])
    assert not space.size_is_exact
    assert space.size == pytest.approx(exact.size, rel=0.1)
    assert "about" in repr(space)
    assert space[0] == exact[0]
    found = [*space.sample(rng, 20), *space.neighbours(5), space.nearest([9] * 16, rng)]
    assert all(rule(space[index]) for index in found)
    assert dict.fromkeys(digits(16), 10) not in space
    copy = pickle.loads(pickle.dumps(space.where(lambda x0: x0 > 8)))
    assert all(rule(copy[i]) and copy[i]["x0"] > 8 for i in copy.sample(rng, 20))


def test_groups_that_are_too_tight_to_sample_are_listed_one_by_one():
    sides = {f"{name}{n}": range(1, 129) for n in range(4) for name in "abc"}
    space = Space(sides, [f"a{n} % (b{n} * c{n}) == 0" for n in range(4)])
    one = Space(dict.fromkeys("abc", range(1, 129)), "a % (b * c) == 0")
    assert (space.size, space.size_is_exact) == (len(one) ** 4, True)
    row, rng = np.array([100, 7, 30]), np.random.default_rng(0)
    nearest = space.codes_of(space.nearest(np.tile(row, 4), rng)).reshape(4, 3)
    assert set(abs(nearest - row).sum(axis=1)) == {abs(one.codes - row).sum(axis=1).min()}


def test_a_callable_that_treats_symbols_differently_is_not_traced():
    def rule(config):
        return sum(config.values()) <= (70 if np.isscalar(config["x0"]) else 60)

    assert Space(digits(15), [rule]).size == pytest.approx(ways_to_sum(15, 70), rel=0.1)


def is_on(value):
    return value is True


def divides(value):
    try:
        return 1 // value > 0
    except ZeroDivisionError:
        return True


def is_text(value):
    match value:
        case str():
            return True


@pytest.mark.parametrize(
    ("values", "test"),
    [
        ([True, False], lambda value: value is True),
        ([True, False], lambda value: is_on(value)),
        (["auto", 1], lambda value: isinstance(value, str)),
        (["auto", 1], is_text),
        ([None, 1], lambda value: value is None),
        ([(None, 1), (2, 1)], lambda value: value[0] is None),
        ([0, 2], divides),
    ],
)
def test_a_rare_case_that_symbols_would_miss_is_still_ruled_out(values, test):
    def rule(**c):
        return not (c["x0"] == c["x1"] == c["x2"] == c["x3"] == c["x4"] == 1 and test(c["last"]))

    space, ones = Space(digits(12) | {"last": values}, [rule]), dict.fromkeys(digits(12), 1)
    assert [ones | {"last": value} in space for value in values] == [False, True]


def test_a_callable_is_counted_exactly_unless_it_tests_for_a_none_that_occurs():
    def rule(config, most=None):
        return sum(config[name] for name in digits(15)) <= (70 if most is None else most)

    assert Space(digits(15), [rule]).size == ways_to_sum(15, 70)
    space = Space(digits(15) | {"pad": [None, 1]}, [lambda config: config["x0"] < config["x1"]])
    assert (space.size, space.size_is_exact) == (90 * 10**13, True)


def test_independent_groups_are_sampled_one_by_one():
    orders = {f"o{n}": Permutation(range(12)) for n in range(6)}
    space, rng = Space(orders, [f"{name}[0] == 0" for name in orders]), np.random.default_rng(0)
    assert space.size == pytest.approx(math.factorial(11) ** 6, rel=0.3)
    configs = [space[index] for index in space.sample(rng, 600)]
    assert all(order[0] == 0 for config in configs for order in config.values())
    pairs = [11 * config["o0"][1] + config["o5"][1] - 12 for config in configs]
    assert chisquare(np.bincount(pairs, minlength=121)).pvalue > 0.001
    row = space.codes_of(space.index(configs[0]))
    row[:2] = math.factorial(12) - 1
    assert space.codes_of(space.nearest(row, rng))[2:].tolist() == row[2:].tolist()


def test_a_negative_index_counts_from_the_end():
    space = Space(digits(20))
    assert space.neighbours(-1).tolist() == space.neighbours(space.size - 1).tolist()


def test_a_space_with_a_constraint_that_cannot_be_pickled_still_reaches_a_worker():
    lock = threading.Lock()
    space = Space(digits(15), [lambda x0: lock and x0 > 1])
    copy = pickle.loads(pickle.dumps(space))
    assert copy[12345] == space[12345]
    with pytest.raises(TuningError, match="lacks its constraints"):
        copy.where("x1 > 1")


def test_where_lists_what_has_become_small():
    space = Space(digits(15)).where(" + ".join(digits(15)) + " <= 17")
    assert space.listed
    assert len(space) == ways_to_sum(15, 17)
    with pytest.raises(TuningError, match=r"empty.*x0 > x0"):
        Space(digits(15)).where("x0 > x0")


def test_a_parameter_with_very_many_values_has_few_neighbours_near_and_far():
    space = Space({"a": range(70_000), "b": range(70_000)}, ["a % 2 == 0"])
    near = [space[i]["b"] for i in space.neighbours(space.index({"a": 0, "b": 0}))]
    assert len(near) < 200
    assert {1, 2, 3, 2**16} <= set(near)


def test_one_constraint_may_guard_another():
    parameters = digits(15) | {"a": [4], "b": [0, 2], "c": [0, 1]}
    assert len(Space(parameters, ["a % b == 0", "b + c * 0 != 0"])) == 2 * 10**15
    with pytest.raises(TuningError, match=r"b=0.*ZeroDivisionError"):
        Space(parameters, ["a % b == 0"])


@pytest.mark.parametrize("use", [lambda space: space.codes, list, lambda s: s.subset(slice(3))])
def test_what_needs_a_list_says_so(use):
    with pytest.raises(TuningError, match=r"needs a list.*1,000,000,000,000,000 is too large"):
        use(Space(digits(15)))


def test_constraints_that_are_too_tight_say_so():
    with pytest.raises(TuningError, match=r"too tight to sample: fewer than 1 in .*lambda"):
        Space(digits(12), [lambda config: len(set(config.values())) == 1])
