"""Each field of a stored format is promised, so it is in the manual and in a fixture."""

import re

import pytest
from msgspec import inspect
from paths import FIXTURES, ROOT

from tunefork import Permutation, load
from tunefork.cli.report import summary
from tunefork.comparison import storage
from tunefork.tuner.results.formats import journal_records, result_file

MANUAL = (ROOT / "docs/reference/file-formats.md").read_text("utf-8")


def field_names(kind):
    for field in getattr(kind, "fields", ()):
        yield field.encode_name
        yield from field_names(field.type)
    inner = [getattr(kind, part, None) for part in ("item_type", "value_type", "type")]
    for part in filter(None, [*inner, *getattr(kind, "types", ())]):
        yield from field_names(part)


@pytest.mark.parametrize(
    ("kind", "fixture"),
    [
        (result_file._File, "result_v2.json"),
        (journal_records.Record, "journal_v2.jsonl"),
        (storage._File, "comparison_v2.json"),
    ],
    ids=["result", "journal", "comparison"],
)
def test_every_field_is_described_and_has_an_example(kind, fixture):
    names = set(field_names(inspect.type_info(kind)))
    assert len(names) > 20
    assert names <= set(re.findall(r"`(\w+)`", MANUAL))
    assert names <= set(re.findall(r'"(\w+)":', (FIXTURES / fixture).read_text()))


@pytest.mark.parametrize("fixture", ["result_v2.json", "journal_v2.jsonl"])
def test_a_permutation_is_read_as_one(fixture):
    result = load(FIXTURES / fixture, "loops")
    assert result.space.parameters == {"ORDER": Permutation("ijk")}
    assert result.best.config == {"ORDER": ("i", "j", "k")}


def test_a_permutation_in_a_comparison_is_read_as_one():
    (target,) = storage.read(FIXTURES / "comparison_v2.json").targets
    assert target.space.parameters == {"x": Permutation("ijk")}
    assert target.space[int(target.costs.argmin())] == {"x": ("k", "i", "j")}


def test_the_json_for_programs_is_described():
    described = set(re.findall(r"`(\w+)`", MANUAL.partition("## `--json`")[2]))
    assert set(summary(load(FIXTURES / "result_v1.json"))) <= described


@pytest.mark.parametrize(
    ("fixture", "name"), [("result_v1.json", "saxpy"), ("journal_v1.jsonl", "reduce")]
)
def test_where_the_time_went_and_cudas_metrics_are_read(fixture, name):
    result = load(FIXTURES / fixture, name)
    assert (result.best.verify_ms, result.best.metrics["registers"]) == (4, 32)
    assert "spill_bytes" in result.best.metrics
    spent = result.time_spent
    assert spent.verifying + spent.timing + spent.waiting == pytest.approx(result.seconds)


def test_a_cost_that_is_not_the_time_and_a_margin_are_read():
    result = load(FIXTURES / "result_v1.json", "scored")
    assert (result.best.cost, result.margin, result.verified) == (-3, 0.05, False)
