import itertools
import math
import pickle

import numpy as np
import pytest

from tunefork import Conditional, Permutation, Space, TuningError

NESTED = {
    "pad": Conditional([1, 2], when="layout == 'rows'", otherwise=0),
    "layout": Conditional(["rows", "columns"], when=lambda cache: cache),
    "cache": [False, True],
}


def test_a_permutation_is_the_sequence_of_all_orders():
    orders, wanted = Permutation("dbca"), list(itertools.permutations("dbca"))
    assert list(orders) == [orders[code] for code in range(24)] == list(orders[:]) == wanted
    assert list(map(orders.index, wanted)) == list(range(24))
    assert ("d", "d", "c", "a") not in orders


@pytest.mark.parametrize("length", [4, 10, 20])
def test_the_neighbours_of_an_order_are_its_swaps(length):
    space = Space({"order": Permutation(range(length))})
    assert len(space) == math.factorial(length)
    assert space.listed == (length == 4)
    (index,) = space.sample(np.random.default_rng(0), 1)
    order = np.array(space[index]["order"])
    near = np.array([space[other]["order"] for other in space.neighbours(index)])
    assert len(near) == math.comb(length, 2)
    assert set((near != order).sum(axis=1)) == {2}
    assert space.index({"order": order}) == space.index({"order": list(order)}) == index


@pytest.mark.parametrize("length", [5, 12])
def test_constraints_speak_of_an_order(length):
    rules = ["order.index(0) < order.index(1)", lambda order: order[-1] != 2]
    space, rng = Space({"order": Permutation(range(length))}, rules), np.random.default_rng(0)
    assert space.size == pytest.approx(math.factorial(length) / 2 * (1 - 1 / length), rel=0.05)
    invalid = (1, 0, *range(2, length))
    repaired = space[space.nearest([space.parameters["order"].index(invalid)], rng)]["order"]
    assert (np.array(repaired) != invalid).sum() == 2
    for order in repaired, *(space[index]["order"] for index in space.sample(rng, 50)):
        assert order.index(0) < order.index(1)
        assert order[-1] != 2


def test_configurations_that_differ_in_an_inactive_parameter_are_one():
    assert [tuple(config.values()) for config in Space(NESTED)] == [
        (0, "rows", False),
        (0, "columns", True),
        (1, "rows", True),
        (2, "rows", True),
    ]
    assert len(Space(NESTED | {f"x{n}": range(10) for n in range(15)})) == 4 * 10**15


def test_each_operand_of_or_needs_only_its_own_parameters_to_be_active():
    space = Space(
        {
            "a": [0, 1],
            "b": Conditional([1, 2], when="a", otherwise=None),
            "c": Conditional([5], when="b > 1 or not a", otherwise=None),
        }
    )
    assert [tuple(config.values()) for config in space] == [(0, None, 5), (1, 1, None), (1, 2, 5)]


@pytest.mark.parametrize("more", [0, 15], ids=["listed", "unlisted"])
def test_inactive_parameters_follow_a_change(more):
    others = {f"x{n}": 0 for n in range(more)}
    space = pickle.loads(pickle.dumps(Space(NESTED | dict.fromkeys(others, range(10)))))
    off = space.index({"cache": False} | others)
    assert space[off] == {"pad": 0, "layout": "rows", "cache": False} | others
    assert space.index({"pad": 2, "layout": "columns", "cache": False} | others) == off
    assert off in space.neighbours(
        space.index({"pad": 2, "layout": "rows", "cache": True} | others)
    )
    assert space.index({"pad": 1, "layout": "rows", "cache": True} | others) in space.neighbours(
        off
    )
    assert space.nearest([2, 1, 0] + [0] * more, np.random.default_rng(0)) == off


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"a": Permutation([1, 1])}, "item 1 twice"),
        (lambda: {"a": Permutation(3)}, r"such as range\(3\)"),
        (lambda: {"a": Permutation(range(10**12))}, "1 to 20 items"),
        (lambda: {"a": Permutation([None, 1])}, "numbers or strings"),
        (lambda: {"a": Conditional([1], when="bb"), "b": [1]}, "condition of a.*unknown.*'bb'"),
        (lambda: {"a": Conditional([1], when="a > 0")}, "cycle: a depends on a"),
        (lambda: {"a": Conditional([1], "b"), "b": Conditional([1], "a")}, "cycle: . depends on"),
        (lambda: {"a": Conditional([1], lambda config: True)}, "only the parameters"),
        (lambda: {"a": Conditional(Permutation("ij"), "1", otherwise=None)}, "must be an order"),
        (lambda: {"a": Conditional(4, when="1")}, "list of values"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(TuningError, match=message):
        Space(make())


@pytest.mark.parametrize("when", [{"a": 1}, ["a == 1"], None])
def test_a_condition_of_another_form_is_refused(when):
    with pytest.raises(TuningError, match="`when` is an expression"):
        Conditional([1, 2], when=when)


def test_a_conditional_in_a_conditional_is_refused():
    with pytest.raises(TuningError, match="join their conditions"):
        Conditional(Conditional([1, 2], when="a"), when="b")


def test_given_rows_may_have_conditional_parameters():
    parameters = {"a": [0, 1], "b": Conditional([1, 2], when="a", otherwise=None)}
    space = Space(parameters)
    assert Space.from_configurations(space, parameters).codes.tolist() == space.codes.tolist()
