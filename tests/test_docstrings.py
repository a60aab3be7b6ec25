"""The examples in the docstrings of the public names run, and print what they show."""

import doctest
from inspect import ismodule

import pytest

import tunefork

TOP = {name: getattr(tunefork, name) for name in tunefork.__all__}
PUBLIC = {name: value for name, value in TOP.items() if not ismodule(value)} | {
    name: getattr(package, name)
    for package in filter(ismodule, TOP.values())
    for name in package.__all__
}


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in PUBLIC[name].__doc__])
def test_the_examples_of_a_public_name_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    for examples in doctest.DocTestFinder().find(PUBLIC[name], name):
        runner.run(examples)
    assert runner.tries
    assert not runner.failures
