from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from sized_results import results_of
from stored_winners import CARD, SCALE, database, result_of, scaling, won  # noqa: F401

from tunefork import Measurement, TuningError, kernels, retrieve_parameters
from tunefork.database import json_file, storage, store_winner
from tunefork.database.lookup import builds_of, look_up
from tunefork.database.ranking import MAX_RUNNERS_UP
from tunefork.tuner.measure.kernel_job import KernelJob
from tunefork.tuner.results.measurement import Status

A, B, C = {"WGS": 16, "WPT": 1}, {"WGS": 32, "WPT": 1}, {"WGS": 32, "WPT": 2}


def ran(problem, *outcomes):
    """Store a run in which each configuration took a time, or failed with a status."""
    measurements = [
        Measurement(config, Status(ms))
        if isinstance(ms, str)
        else Measurement(config, Status.OK, ms, ms)
        for config, ms in outcomes
    ]
    result = result_of(problem, outcomes[0][0])
    plans = KernelJob(problem, CARD).plans_digest(measurements)
    result = replace(result, measurements=measurements, details=result.details | {"plans": plans})
    store_winner(problem, result, CARD)
    return result


def both_ends(make=scaling):
    ran(make(64), (A, 1.0), (B, 2.0), (C, 1.05))
    ran(make(1024), (A, 2.0), (B, 1.0), (C, 1.05))


def served(n, make=scaling):
    return retrieve_parameters(make(n), device=CARD)


def test_between_two_sizes_the_best_on_both_is_served():
    both_ends()
    assert [served(n) for n in (8, 64, 256, 1024, 4096)] == [A, A, C, B, B]
    assert (served(64).origin, served(256).origin) == ("this size", "nearest size")
    assert "the stored runner-up at" in served(256).explanation
    assert retrieve_parameters("scale", device=CARD, size=256) == C
    assert served(255) == A  # C needs an even size


def test_a_built_in_kernel_too():
    a, b, c = ({"WGS": wgs, "WPT": 1, "VW": 1} for wgs in (64, 128, 256))
    ran(kernels.axpy(64), (a, 1.0), (b, 2.0), (c, 1.05))
    ran(kernels.axpy(1024), (a, 2.0), (b, 1.0), (c, 1.05))
    assert retrieve_parameters("axpy", "float32", CARD, size=256) == c


@pytest.mark.parametrize("seed", range(3))
def test_a_look_up_chooses_as_the_dispatch_table_does(seed):
    rng, results = np.random.default_rng(seed), []
    for n in 16, 100, 256, 3000:
        space = scaling(n).space
        outcomes = [(space[i], 1 + rng.random()) for i in rng.permutation(len(space))[:4]]
        outcomes[-1] = outcomes[-1][0], "timeout"
        results.append(replace(ran(scaling(n), *outcomes), name=str(n), size={"n": n}))
    dispatch = results_of(*results).dispatch(make=scaling)
    for n in rng.integers(1, 400, 12).tolist():
        answers = [None, None]
        with suppress(TuningError):
            answers[0] = served(n)
        with suppress(TuningError):
            answers[1] = dispatch(n=n)
        assert answers[0] == answers[1], n


def test_a_runner_up_that_fails_later_is_no_longer_served():
    both_ends()
    ran(scaling(256), (C, "timeout"))
    assert served(256) in (A, B)
    assert served(300) == C
    ran(scaling(1024), (C, "timeout"))
    assert served(300) == B


def test_a_wrong_result_at_one_size_keeps_a_configuration_from_every_untuned_size():
    ran(scaling(4), (A, 1.0), (C, "wrong_result"))
    both_ends()
    assert served(200) == A


def test_a_short_run_with_the_same_winner_keeps_the_runners_up():
    both_ends()
    won(scaling(64), A, 0.9)
    ran(scaling(1024), (B, 1.1), (A, 2.0))
    assert served(256) == C


def test_a_runner_up_whose_generated_source_changed_is_not_served():
    def generated(comment):
        return lambda n: scaling(n, lambda WPT: SCALE + f"// {comment}" * (WPT == 2))

    both_ends(generated("old"))
    assert (served(200, generated("old")), served(200, generated("new"))) == (C, A)


def test_a_runner_up_has_its_own_defines():
    both_ends(lambda n: scaling(n, defines={"TILE": "8 * WPT"}))
    (found,) = look_up("scale", None, CARD, 256)
    assert builds_of(found)[0].defines == C | {"TILE": 16}


def test_runners_up_are_limited_and_survive_an_export(tmp_path):
    problem = kernels.axpy(64)
    configs = list(problem.space.where("WGS <= 1024"))
    ran(problem, *((config, 1.0 + place) for place, config in enumerate(configs)))
    (entry,) = storage.entries()
    assert [other.parameters for other in entry.runners_up] == configs[1 : 1 + MAX_RUNNERS_UP]
    (tmp_path / "all.json").write_bytes(json_file.encode([entry]))
    assert json_file.read(tmp_path / "all.json") == [entry]
