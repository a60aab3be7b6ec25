import csv
import json
import shlex
import shutil
from html.parser import HTMLParser

import pytest
from comparison_targets import bowl
from paths import FIXTURES

from tunefork.cli import main
from tunefork.comparison import Comparison, compare
from tunefork.tuner.errors import InputError

VERSION_1 = FIXTURES / "comparison_v1.json"
TARGET = "=1+1 <b>$x^$ 50%\x1b[2J"
SEARCHER = r"[<script>a</script> \input{x} & _"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    targets = {TARGET: bowl(), "plain": bowl(seed=1)}
    comparison = compare(targets, {SEARCHER: "pso", "random": "random"}, 20, 3, jobs=1)
    comparison.save(folder := tmp_path_factory.mktemp("comparison"))
    return comparison, folder


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["compare", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_every_figure_is_written_in_both_formats(saved):
    for name in "convergence", "convergence_in_time", "distributions", "heat_map":
        assert (saved[1] / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (saved[1] / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_the_page_is_self_contained_and_names_stay_text(saved):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((saved[1] / "report.html").read_text(encoding="utf-8"))
    assert {"script", "b", "link"}.isdisjoint(tag for tag, _ in tags)
    assert [a["src"][:15] for _, a in tags if "src" in a] == ["data:image/png;"] * 7
    assert {SEARCHER, TARGET} <= set(texts)
    assert any("numpy" in text for text in texts)


def test_names_stay_text_in_latex_and_the_terminal(saved):
    row = r"{[}\textless{}script\textgreater{}a\textless{}/script\textgreater{} "
    assert row + r"\textbackslash{}input\{x\} \& \_ & " in (saved[1] / "table.tex").read_text(
        "utf-8"
    )
    assert "\x1b" not in str(saved[0])


def test_the_raw_runs_give_the_figures_in_the_summary(saved):
    comparison, folder = saved
    rows = rows_of(folder / "runs.csv")
    assert len(rows) == 2 * 2 * 3 * 20
    assert {row["target"] for row in rows} == {f"'{TARGET}", "plain"}
    ours = [r for r in rows if (r["target"], r["searcher"]) == ("plain", "random") and r["cost"]]
    bests = [min(float(r["cost"]) for r in ours if r["repeat"] == repeat) for repeat in "012"]
    mean = sum(bowl(seed=1).best.cost / best for best in bests) / 3
    assert comparison.summary("plain")["random"].fraction[20].mean == pytest.approx(mean)
    listed = {tuple(r.values())[:4]: r["value"] for r in rows_of(folder / "summary.csv")}
    assert float(listed["plain", "random", "fraction", "20"]) == pytest.approx(mean)


def test_a_saved_comparison_is_extended_like_the_one_in_memory(saved):
    comparison, loaded = saved[0], Comparison.load(saved[1])
    assert str(loaded) == str(comparison)
    curves = [c.add("annealing", jobs=1).curves("annealing", "plain") for c in (loaded, comparison)]
    assert (curves[0] == curves[1]).all()


def test_format_version_1_still_opens_and_keeps_its_seeds():
    old = Comparison.load(VERSION_1)
    assert old.curves("full", "line on test")[0].tolist() == [0, 1 / 8, 1 / 4]
    again = old.add({"again": "random"}, jobs=1)
    assert (again.curves("again", "line on test") == old.curves("random", "line on test")).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":3', "version 3"),
        ('"repeats":2', '"repeats":3', "runs of full on line on test are damaged"),
        ('"indices":[0,', '"indices":[99,', "are damaged"),
        ('"costs":[null,', '"costs":[', "do not fit"),
        ('"codes":[[0]', '"codes":[[99]', "not listed"),
        ('"targets"', '"target', "malformed"),
    ],
)
def test_a_damaged_comparison_is_refused(tmp_path, old, new, message):
    (file := tmp_path / VERSION_1.name).write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"comparison_v1.json.*{message}"):
        Comparison.load(file)


@pytest.mark.usefixtures("no_drawing")
def test_the_command_on_a_folder_with_a_sweep_and_a_failing_searcher(tmp_path, capsys):
    bowl().save(tmp_path / "data" / "first.json.gz")
    bowl(seed=1).save(tmp_path / "data" / "second.json")
    (tmp_path / "data" / "README.md").write_text("not a recording")
    (tmp_path / "bad.py").write_text("class Bad:\n    start = ask = tell = lambda *_: 1 / 0\n")
    status, out, _ = command(
        capsys,
        *(tmp_path / "data", "-s", "Chance=random,pso:swarm_size=4|8,random_influence=0.01"),
        *("-s", f"{tmp_path}/bad.py:Bad", "--choose-on", "first", "-o", tmp_path / "out"),
        *shlex.split("--budget 20 --repeats 2 --at 7 --jobs 1 --json"),
    )
    printed = json.loads(out)
    assert status == 1
    assert "ZeroDivisionError" in printed["failures"]["bad.py:Bad"]
    assert (list(printed["targets"]), len(printed["searchers"])) == (["second"], 2)
    assert list(printed["searchers"]["Chance"]["fraction"]) == ["7", "20"]
    assert len(Comparison.load(tmp_path / "out").searchers) == 3
    assert Comparison.load(tmp_path / "out" / "held-out").targets == ["second"]


def test_the_command_studies_models(tmp_path, capsys):
    bowl().save(file := tmp_path / "bowl.json")
    options = shlex.split("--model linear --train 20,40 --repeats 2 --jobs 1")
    status, out, _ = command(capsys, file, *options, "-o", tmp_path)
    assert status == 0
    assert "rank correlation" in out
    assert [row["trained_on"] for row in rows_of(tmp_path / "models.csv")] == ["20", "40"] * 2
    assert (tmp_path / "models.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.json", "cannot read missing.json"),
        (".", "holds no recordings"),
        ("--add-to .", "cannot read comparison.json"),
        ("--add-to . --budget 5", "--budget is fixed by --add-to"),
        ("--model mlp -s pso", "--searcher is for searchers"),
        ("--parameters x", "--parameters needs the files"),
        (". --parameters x", "--parameters needs the files"),
        ("-s pso:swarm_size=3,5", "'pso:swarm_size=3|5'"),
        ("-s pso:swarm_size=3,randm", "unknown searcher 'randm'"),
        ("--top 5", "needs --model"),
        ("--at soon", "--at takes numbers"),
        ("-o file/report", "cannot write to file/report"),
    ],
)
def test_the_command_refuses_bad_input(tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    status, out, err = command(capsys, *shlex.split(arguments))
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.usefixtures("no_drawing")
def test_a_mistake_found_after_the_runs_loses_none_of_them(tmp_path, capsys):
    shutil.copy(VERSION_1, tmp_path / "comparison.json")
    status, _, err = command(capsys, "--add-to", tmp_path, "-s", "pso", "--at", "50", "--jobs", 1)
    assert status == 2
    assert "within the budget of 3" in err
    assert Comparison.load(tmp_path).searchers == ["full", "random", "pso"]


@pytest.mark.usefixtures("no_drawing")
def test_labels_and_settings_in_a_list_with_commas(tmp_path, capsys):
    bowl().save(file := tmp_path / "bowl.json")
    listed = "random,Mine=pso,B=full, pso:swarm_size=4, global_influence=0.4,annealing,"
    options = "--budget", 2, "--repeats", 1, "--jobs", 1, "-o", tmp_path / "out", "--json"
    _, out, _ = command(capsys, file, "-s", listed, *options)
    labels = ["random", "Mine", "B", "pso:global_influence=0.4,swarm_size=4", "annealing"]
    assert list(json.loads(out)["searchers"]) == labels


@pytest.mark.usefixtures("no_drawing")
def test_the_command_backs_up_each_comparison_that_it_replaces(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bowl().save("bowl.json")

    def run(line):
        status, _, err = command(capsys, *line.split(), "--repeats", 1, "--jobs", 1)
        assert status == 0
        return err

    assert "kept as" not in run("bowl.json --budget 2 -s random")
    assert "kept as comparison/comparison.1.json" in run("bowl.json --budget 2 -s pso")
    assert "kept as" not in run("--add-to comparison -s full")
    assert "kept as comparison/comparison.2.json" in run("--add-to comparison/comparison.1.json")
    assert {f.name: Comparison.load(f).searchers for f in tmp_path.glob("comparison/*.json")} == {
        "comparison.json": ["random"],
        "comparison.1.json": ["random"],
        "comparison.2.json": ["pso", "full"],
    }


@pytest.mark.usefixtures("no_drawing")
def test_the_command_lists_inferred_parameters_and_takes_others(tmp_path, capsys):
    rows = [f"{block},{run},{block + run / 10}" for block in (1, 2, 4, 8) for run in (1, 2, 3)]
    (file := tmp_path / "rep.csv").write_text("\n".join(["block,run,time_ms", *rows]))
    options = "-s", "random", "--repeats", 1, "--jobs", 1, "-o", tmp_path / "out"
    _, _, err = command(capsys, file, *options)
    assert "rep has 12 configurations" in err
    assert "parameters: block, run. To choose others, use --parameters" in err
    _, _, err = command(capsys, file, "--parameters", "block", *options)
    assert "--parameters" not in err
    assert Comparison.load(tmp_path / "out").curves("random", "rep").shape == (1, 4)
