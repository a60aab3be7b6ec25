"""Problems whose arrays are made only for a measurement."""

import pickle
import tracemalloc
from copy import deepcopy
from dataclasses import replace

import cloudpickle
import numpy as np
import pyopencl as cl
import pytest
from pyopencl.array import to_device
from stored_winners import database, scaling  # noqa: F401

import tunefork
from tunefork import Final, InOut, Launcher, Lazy, Output, TuningError, kernels
from tunefork.kernels.catalogue import FAMILIES
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.problem.arguments import array_of, is_buffer
from tunefork.tuner.problem.problem import planner_for
from tunefork.tuner.runtimes.discovery import select
from tunefork.tuner.runtimes.opencl import opencl_devices


def lazily(n, function=None):
    problem = scaling()
    x = InOut(Lazy(n, np.float32, function))
    return replace(
        problem,
        arguments=[np.int32(n), np.float32(2), x],
        reference=lambda n, factor, x: factor * x,
    )


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", FAMILIES)
def test_making_and_planning_a_built_in_kernel_allocates_no_array(name):
    family = FAMILIES[name]
    side = 1 << 23 if name in ("axpy", "dot") else 3072
    space = {"space": "small"} if "small" in family.choices("space") else {}

    def plan():
        made = family.factory(**dict.fromkeys(family.sizes, side), **space)
        for problem in made if isinstance(made, list) else [made]:
            assert planner_for(problem).plan(problem.space[0])
            assert KernelJob(problem, select()).describe().size

    assert peak_bytes(plan) < 16 << 20  # each has an array of 32 MiB or more


@pytest.mark.parametrize("make", [kernels.dot, kernels.invert, kernels.axpy])
def test_a_built_in_kernels_arrays_are_numpys_in_whatever_order_they_are_made(make):
    problem, other = make(64, "float16"), make(64, "float16")
    backwards = [array_of(buffer) for buffer in reversed(planner_for(other).buffers)]
    assert not any(isinstance(argument, Lazy) for argument in problem.arguments)
    buffers = planner_for(replace(problem, details={})).buffers
    assert len(buffers) == len(backwards)
    assert all(map(np.array_equal, map(array_of, buffers), reversed(backwards)))


@pytest.mark.parametrize("make", [kernels.axpy, kernels.dot, kernels.invert, kernels.matmul])
@pytest.mark.parametrize("copied", [deepcopy, lambda p: pickle.loads(cloudpickle.dumps(p))])
def test_a_built_in_problem_and_its_arguments_are_copied_like_any_other(make, copied):
    def arrays(arguments):
        return [array_of(argument) for argument in arguments if is_buffer(argument)]

    problem = make(*[8] * len(FAMILIES[make.__name__].sizes))
    for array in arrays(copied(problem).arguments):
        array[:] = 5
    for array in arrays(problem.arguments):
        assert not (array == 5).any()
        array[:] = 7
    for arguments in copied(problem).arguments, pickle.loads(pickle.dumps(problem.arguments)):
        assert {value for array in arrays(arguments) for value in array.flat} == {7}


def test_a_lazy_array_is_made_for_tuning_and_not_for_a_launch():
    made = []

    def make(n):
        return lazily(n, lambda: made.append(n) or np.ones(n, np.float32))

    queue = cl.CommandQueue(cl.Context([opencl_devices()[select().index]]))
    tunefork.tune(make(256), budget=1, runs=1, final=Final(finalists=0), store=True)
    launcher, x = Launcher(make, queue), to_device(queue, np.ones(256, np.float32))
    launcher(256, 3, x, n=256)
    assert launcher.parameters.origin == "this size"
    launcher(128, 2, x, n=128)
    assert (made, list(x.get()[[0, 128]])) == ([256], [6, 3])
    assert peak_bytes(lambda: tunefork.retrieve_parameters(make(1 << 30))) < 4 << 20


def test_a_launcher_takes_functions_that_use_no_parameter():
    queue = cl.CommandQueue(cl.Context([opencl_devices()[select().index]]))
    arguments = [np.int32(256), np.float32(2), lambda: InOut(np.ones(256, np.float32))]
    problem, x = replace(scaling(), arguments=arguments), to_device(queue, np.ones(256, "f"))
    tunefork.override_parameters(problem, "float32", problem.space[0], queue)
    Launcher(problem, queue)(256, 5, x)
    assert set(x.get()) == {5}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Lazy(-1, np.float32), "a shape and a NumPy dtype"),
        (lambda: Lazy(4, "real"), "a shape and a NumPy dtype"),
        (lambda: Lazy((), np.float32), "needs a dimension"),
        (lambda: Lazy(4, object), "a kernel cannot take"),
        (lambda: Lazy(4, np.float32, np.ones(4)), "takes a function"),
        (lambda: Output(Lazy(4, "f", lambda: np.ones(4))).array, r"returned float64 \(4,\)"),
        (lambda: Lazy(4, "f", lambda: 1 / 0).array, "raised ZeroDivisionError"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(TuningError, match=message):
        mistake()
