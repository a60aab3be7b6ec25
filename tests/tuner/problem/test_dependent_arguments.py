"""Arguments that follow the configuration, null pointers, and users' checks."""

import numpy as np
import pytest
from small_problems import quickly, statuses

import tunefork
from tunefork import Launch, Output, Problem, Scratch, Space, TuningError
from tunefork.tuner.problem import bounded_cache
from tunefork.tuner.workers.kernel_executor import KernelExecutor
from tunefork.tuner.workers.shared_arrays import SharedCache

SOURCE = """
void twice(const T* x, T* y) { for (int i = 0; i < N; i++) y[i] = 2 * x[i] + (BUG == 2); }
void plain(T* y, const T* x) { for (int i = 0; i < N; i++) y[i] = x[i] + x[i]; }"""
DTYPES = {"float": np.float32, "double": np.float64}
SPACE = Space({"BUG": [0, 1, 2], "T": list(DTYPES), "N": [4, 9]})


def ramp(T, N):
    return np.arange(N, dtype=DTYPES[T])


def doubled(T, N):
    return Output(np.empty(N, DTYPES[T]))


def doubling(x=ramp, y=doubled, **options):
    options = {"reference": lambda x, y: 2 * x} | options
    return Problem(SOURCE, "twice", SPACE, [x, y], language="c", **options)


def wrong(result):
    return sorted(m.config["BUG"] for m in result.measurements if m.status == "wrong_result")


def test_each_value_is_made_once_and_finalists_are_interleaved():
    made, referred = [], []
    problem = doubling(
        lambda T, N: made.append((T, N)) or ramp(T, N),
        reference=lambda x, y: referred.append(len(x)) or 2 * x,
    )
    result = tunefork.tune(problem, runs=1)
    assert (wrong(result), len(result.ranking), len(made), len(referred)) == ([2] * 4, 8, 4, 4)
    assert len({(m.config["T"], m.config["N"]) for m in result.finalists if m.ok}) == 4
    (output,) = tunefork.run(problem, {"BUG": 0, "T": "double", "N": 9}).outputs
    assert (output.dtype, list(output)) == (np.float64, list(range(0, 18, 2)))


def test_a_reference_kernel_follows_its_arguments():
    result = quickly(doubling(reference=Launch("plain", [doubled, ramp])))
    assert (wrong(result), len(result.ranking)) == ([2] * 4, 8)


@pytest.mark.parametrize("by_reference", [False, True])
def test_expected_values_may_name_parameters(by_reference):
    output = Output(np.empty(1, np.int32), None if by_reference else lambda P: min(P, 2))
    reference = (lambda y, *, P: min(P, 2)) if by_reference else None
    source, space = "void f(int* y) { *y = P; }", Space({"P": [1, 2, 3]})
    result = quickly(Problem(source, "f", space, [output], reference=reference, language="c"))
    assert statuses(result) == ["ok", "ok", "wrong_result"]


def test_the_journal_and_the_database_notice_a_changed_array(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEFORK_DATABASE", str(tmp_path / "winners.sqlite"))
    file, journal, seen = tmp_path / "offset", tmp_path / "journal", []
    file.write_text("0")
    problem = doubling(lambda T, N: ramp(T, N) + int(file.read_text()) * (N == 9))
    best = quickly(problem, journal=journal, store=True).best
    assert tunefork.retrieve_parameters(problem) == best.config
    quickly(problem, journal=journal, callback=pytest.fail)
    file.write_text("1")
    quickly(problem, journal=journal, callback=seen.append)
    assert [m.config["N"] for m in seen] == [9] * 6
    other = doubling(problem.arguments[0], lambda T, N: Output(doubled(T, N).array, atol=9 - N))
    with pytest.raises(TuningError):
        tunefork.retrieve_parameters(other)


def test_the_caches_are_bounded_and_an_evicted_finalist_is_uploaded_again(tmp_path, monkeypatch):
    from tunefork.tuner.measure.kernel_job import KernelJob
    from tunefork.tuner.runtimes.discovery import select

    monkeypatch.setattr(bounded_cache, "CACHE_BYTES", 0)
    job, files = KernelJob(doubling(), select(None, "c")), SharedCache(tmp_path)
    executor = KernelExecutor(job.runtime, job.device)
    for key in 0, 3:
        (step,), data = job.plan(SPACE[key]), job.own_data(SPACE[key])
        executor.select_data(files.share(data.buffers, data.keys, data.expected, False))
        executor.prepare(key, (step,), {step.program: executor.compile(step.program)}, False)
    for key in 0, 3, 0:
        executor.sample(key, 1, False)
        assert (executor.check_buffers(key), list(executor._bound)) == ([], [key])
        assert len(executor.download([1])[0]) == SPACE[key]["N"]
    del executor
    assert len(list(tmp_path.iterdir())) == 2


def test_a_bad_function_is_reported():
    with pytest.raises(TuningError, match="plain Python number"):
        quickly(doubling(lambda N: N))
    with pytest.raises(TuningError, match="'M'"):
        doubling(lambda T, M: None)


@pytest.mark.parametrize("language", ["c", "opencl", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_nothing_is_a_null_pointer(language):
    prefix = {"c": "", "opencl": "__kernel", "cuda": "__global__"}[language]
    source = prefix + " void f(int* a, int* b, int* c, int* d, int* y) { *y = !a + !b + !c + !d; }"
    source = source.replace("int*", "__global int*") if language == "opencl" else source
    empty = np.empty(0, np.int32)
    output = Output(np.empty(1, np.int32), lambda P: 4 - 2 * P)
    arguments = [None, empty, Scratch("P", np.int32), lambda P: np.ones(P, np.int32), output]
    sizes = None if language == "c" else 1
    problem = Problem(source, "f", Space({"P": [0, 1]}), arguments, sizes, language=language)
    assert statuses(quickly(problem)) == ["ok", "ok"]


def writing(body, output, values=(0, 1), **options):
    source = f"void f(float* y, int* count) {{ static int calls; calls++; *count = 2; {body} }}"
    arguments = [output, Output(np.empty(1, np.int32), 2)]
    return Problem(source, "f", Space({"P": values}), arguments, language="c", **options)


def test_a_check_gets_expected_as_given_and_returns_metrics():
    def check(actual, expected):
        return {"error": abs(actual.sum() - expected["total"]) if actual[0] < 9 else np.nan}

    output = Output(np.empty(2, np.float32), {"total": 1}, check=check)
    first, second, third = quickly(writing("y[0] = P; y[1] = 1;", output, [0, 2, 9])).measurements
    assert (first.metrics["error"], second.metrics["error"]) == (0, 2)
    assert third.status == "wrong_result"


def test_the_problems_check_sees_all_outputs_of_which_some_are_written_in_part():
    def check(outputs, config):
        values, (count,) = outputs
        return list(values[:count]) == [config["P"], 0]

    problem = writing("y[0] = y[1] = P;", Output(np.empty(8, np.float32)), check=check)
    result = quickly(problem)
    assert (statuses(result), result.verified) == (["ok", "wrong_result"], True)


@pytest.mark.parametrize("body", ["*y = calls > 1 ? 5 : 1;", "if (calls == 1) *y = 1;"])
def test_a_fault_after_the_first_launch_is_found(body):
    output = Output(np.empty(1, np.float32), check=lambda actual, _: actual[0] == 1)
    assert tunefork.run(writing(body, output, [0]), {"P": 0}, runs=2).status == "wrong_result"
