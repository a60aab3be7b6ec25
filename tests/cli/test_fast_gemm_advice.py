"""On a GPU, `tunefork tune gemm` points to the `fast` space, and still searches `large`."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tunefork.cli import tune_target
from tunefork.tuner.runtimes.discovery import select


@pytest.mark.parametrize(
    ("kind", "space", "side", "advice"),
    [
        ("gpu", None, 64, "add `--space fast`"),
        ("gpu", None, 48, "multiples of 32"),
        ("gpu", "large", 64, None),
        ("cpu", None, 64, None),
    ],
)
def test_the_advice_is_given_once_where_it_applies(kind, space, side, advice, monkeypatch):
    handle, said = SimpleNamespace(device=replace(select(), kind=kind)), []
    monkeypatch.setattr(tune_target, "find_handles", lambda choice: [handle])
    monkeypatch.setattr(tune_target.logger, "warning", lambda text, more: said.append(text % more))
    tune_target._recommend_fast_gemm.cache_clear()
    options = tune_target.KernelOptions(dict.fromkeys("mnk", side), None, None, space)
    for _ in range(2):
        assert "KDIMC" not in options.problem("gemm", None).space.parameters
    assert [advice in text for text in said] == [True] * bool(advice)
