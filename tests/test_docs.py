"""The manual against the product: its code runs, its links lead somewhere, its commands parse."""

import re
import runpy
import shlex
import subprocess
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from inspect import ismodule
from pathlib import Path
from textwrap import dedent

import pytest
from markdown_it import MarkdownIt
from paths import ROOT
from small_problems import bowl
from typer.main import get_command

import tunefork
from tunefork.cli import main
from tunefork.cli.app import app
from tunefork.comparison import Comparison, targets

README = ROOT / "README.md"
PAGES = {page.stem: page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])}
TUTORIAL = "first-searcher"

# Any other page must do without a device.
ON_A_DEVICE = {
    "README": (),
    "cuda": pytest.mark.cuda,
    "first-kernel": pytest.mark.sweep,
    **dict.fromkeys(
        [
            "store-winners",
            "several-devices",
            "kernels",
            "launch-a-kernel",
            "migrate",
            "problem-files",
            "describe-a-problem",
        ],
        pytest.mark.sweep,
    ),
}
# Blocks that are not run, by a text that they hold. Shell blocks, such as those that start a
# cluster or a Slurm job, are only parsed.
NOT_RUN = {
    'clblast.problem("Xgemm"': "PoCL takes half a minute to build each candidate",
    'clblast.problem("GemmRoutine"': "it needs the winners of two such runs",
}
# What a page takes for granted that its reader has.
GIVEN = {
    "default-searcher": """
        from tunefork.models import Linear as MyModel
        problem, smaller_result = bowl(), tunefork.tune(bowl(5))
        smaller_result.save("gemm_A100.json")""",
    "compare-searchers": """
        tunefork.tune(bowl(4)).save('path/to/recordings/bowl.json')
        from tunefork.comparison import report
        report.FIGURES = {}  # slow to draw, and tested elsewhere""",
    "publish-a-comparison": """
        tunefork.tune(bowl(4)).save('path/to/recordings/bowl.json')
        from tunefork.comparison import report
        report.FIGURES = {}  # slow to draw, and tested elsewhere
        tunefork.compare('path/to/recordings', 'random', repeats=2).save('comparison')""",
    "file-formats": "result = tunefork.tune(bowl())",
}


@cache
def tokens(page):
    """A page's blocks, each followed by what is inside it."""
    blocks = MarkdownIt().enable("table").parse(page.read_text("utf-8"))
    return [token for block in blocks for token in [block, *(block.children or ())]]


def fenced(page, language):
    return [t.content for t in tokens(page) if t.type == "fence" and t.info == language]


def python_of(page):
    return [code for code in fenced(page, "python") if not any(text in code for text in NOT_RUN)]


def command_lines(page):
    """The arguments of each `tunefork` in the shell blocks."""
    lines = "".join(fenced(page, "sh")).replace("\\\n", "")
    commands = re.findall(r"^\s*tunefork (.*?)(?: > .*)?$", lines, re.MULTILINE)
    return [shlex.split(command, comments=True) for command in commands]


def command_for(words):
    """The command that the first words name, and the words after them."""
    command = get_command(app)
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        name, *words = words
        assert name in command.commands, f"there is no command {name}"
        command = command.commands[name]
    return command, words


def commands_under(name, command):
    if not hasattr(command, "commands"):
        yield name
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands_under(f"{name} {word}", inner)


def anchors(page):
    """As GitHub makes them."""
    found = tokens(page)
    titles = [found[at + 1].content for at, t in enumerate(found) if t.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    found = [t.attrs.get("href") or t.attrs.get("src") for t in tokens(page)]
    return [link for link in found if link and "://" not in link]


def in_the_reference(heading):
    """The code in the first column of the tables under a heading, up to the next such heading."""
    text = PAGES["command-line"].read_text("utf-8").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return set(re.findall(r"`(.+?)`", " ".join(re.findall(r"^\|(.*?)\|", text, re.MULTILINE))))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=ON_A_DEVICE.get(name, ()))
        for name, page in PAGES.items()
        if python_of(page) and name != TUTORIAL
    ],
)
def test_the_python_of_a_page_runs(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEFORK_DATABASE", str(tmp_path / "parameters.sqlite"))
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    if name not in ON_A_DEVICE:
        monkeypatch.setenv("TUNEFORK_DEVICE", "none, unless the page is in ON_A_DEVICE")
    if "triton" in name:
        if not all(map(find_spec, ("torch", "triton"))):
            pytest.skip("needs Triton and PyTorch")
        if not import_module("torch").cuda.is_available():
            monkeypatch.setenv("TRITON_INTERPRET", "1")
    blocks = python_of(PAGES[name])
    if any("to_pandas" in block for block in blocks):
        pytest.importorskip("pandas")
    if name in GIVEN:
        imports = "import tunefork; from small_problems import bowl"
        blocks = [imports, dedent(GIVEN[name]), *blocks]
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "page.py").write_text("\n".join(blocks), "utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_each_block_that_is_not_run_is_still_there():
    blocks = [code for page in PAGES.values() for code in fenced(page, "python")]
    assert [sum(text in code for code in blocks) for text in NOT_RUN] == [1] * len(NOT_RUN)


@pytest.mark.usefixtures("no_drawing")
def test_the_tutorial_runs(tmp_path, monkeypatch):
    # On one small recording and in this process, since the recordings that ship take long.
    tunefork.tune(bowl()).save(tmp_path / "recordings" / "bowl.json")
    monkeypatch.setattr(targets, "SHIPPED", tmp_path / "recordings")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    searcher, *scripts = fenced(PAGES[TUTORIAL], "python")
    first, second = command_lines(PAGES[TUTORIAL])
    Path("my_search.py").write_text(searcher)
    Path("script.py").write_text("\n".join(scripts))

    for words in [*first, "--repeats", "2"], second:
        with pytest.raises(SystemExit, match=r"^0$"):
            main(words)
    runpy.run_path("script.py")

    report = Path("greedy/report.html").read_text(encoding="utf-8")
    assert ">my_search.py:Greedy<" in report
    by_command, by_script = Comparison.load("greedy"), Comparison.load("from-python")
    target = by_command.targets[0]
    curves = by_command.curves("my_search.py:Greedy:starts=20", target)
    assert (by_script.curves("mine", target)[:2] == curves).all()


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for link in links(page := PAGES[name]):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target.resolve()), link


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in links(README)}
    assert set(PAGES.values()) - listed == {README}


@pytest.mark.parametrize("name", PAGES)
def test_command_lines_parse(name):
    for words in command_lines(PAGES[name]):
        command, arguments = command_for(words)
        command.make_context(command.name, arguments)


@pytest.mark.parametrize("name", PAGES)
def test_commands_and_options_that_the_text_mentions_exist(name):
    for token in tokens(PAGES[name]):
        if token.type == "code_inline" and token.content.startswith("tunefork "):
            command, _ = command_for(token.content.split()[1:])
            known = {flag for p in command.params for flag in [*p.opts, *p.secondary_opts]}
            assert set(re.findall(r"--[\w-]+", token.content)) <= {*known, "--help"}, token.content


def test_the_api_reference_has_every_public_name_and_only_members_that_exist():
    entry = r"^::: (\S+)(?:\n .*?)*?\n(?: +members: \[([^]]*)|$)"
    listed = []
    for path, members in re.findall(entry, PAGES["api"].read_text("utf-8"), re.MULTILINE):
        if not path.startswith("tunefork.triton."):  # which are checked where Triton is installed
            module, name = path.rsplit(".", 1)
            listed.append(getattr(import_module(module), name))
            assert set(re.findall(r"\w+", members)) <= set(dir(listed[-1])), path
    public = [getattr(tunefork, name) for name in tunefork.__all__]
    public += [getattr(each, name) for each in filter(ismodule, public) for name in each.__all__]
    assert [each for each in public if not ismodule(each) and each not in listed] == []


def test_the_reference_has_every_command():
    listed = {entry for entry in in_the_reference("Commands") if "--" not in entry}
    assert listed == set(commands_under("tunefork", get_command(app)))


def test_the_reference_has_every_environment_variable_of_ours():
    folders = "tuner", "searchers", "models", "kernels", "tunefork"
    source = "".join(file.read_text("utf-8") for f in folders for file in (ROOT / f).rglob("*.py"))
    listed = {name for name in in_the_reference("Environment variables") if "TUNEFORK" in name}
    assert listed == set(re.findall(r'"(TUNEFORK_\w+)"', source))
