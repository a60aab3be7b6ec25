"""`tunefork compare`: searchers, sweeps over their settings, and studies of models."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tunefork.cli.common import AsJson, ParameterNames, messages, print_json, results, split_names
from tunefork.cli.help import option
from tunefork.tuner.errors import InputError

if TYPE_CHECKING:
    from tunefork.comparison import Comparison
    from tunefork.comparison.model_study.api import ModelStudy
    from tunefork.comparison.running.parallel import Jobs
    from tunefork.comparison.targets import Source, Sources

# A comma starts the next searcher, unless it stands between two settings.
_LISTED = re.compile(r"(?:[^,:]|:\s*\w+\s*=(?:[^,]|,(?=\s*\w+\s*=))*|:)+")
_LABELLED = re.compile(r"([^:=]+)=(.+)")

_CONDITIONS = ("budget", "fraction", "seconds", "batch", "noise", "compilers", "overhead", "cutoff")
_FOR_SEARCHERS = (
    "searcher",
    "at",
    "add_to",
    "choose_on",
    "report_on",
    "prior",
    "transfer",
    "timeout",
    "methodology",
    "against",
    *_CONDITIONS,
)


def compare(
    context: typer.Context,
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            help="Recordings, folders to search, or built-in kernels to measure in full first. "
            "By default, the recordings that come with tunefork."
        ),
    ] = None,
    searcher: Annotated[
        list[str] | None,
        typer.Option(
            "--searcher",
            "--searchers",
            "-s",
            help="A searcher: pso, pso:swarm_size=16, the sweep 'pso:swarm_size=8|16', "
            "random+mlp, "
            "my.py:MySearcher or Label=pso. Repeat it, or use commas.",
        ),
    ] = None,
    budget: Annotated[
        int | None, option("Runs", "The number of evaluations in each run; 100 by default.")
    ] = None,
    fraction: Annotated[
        float | None, option("Runs", "The budget as a fraction of each space.")
    ] = None,
    seconds: Annotated[float | None, option("Runs", "The budget in simulated seconds.")] = None,
    methodology: Annotated[
        bool,
        option("Runs", "Use the time budgets and the score of Willemsen et al.", "--methodology"),
    ] = False,
    cutoff: Annotated[
        float, option("Runs", "The cut-off that sets the budgets of --methodology.")
    ] = 0.95,
    repeats: Annotated[
        int, option("Runs", "The number of runs of each searcher on each target.")
    ] = 20,
    seed: Annotated[int, option("Runs", "The seed from which each run's seed is derived.")] = 0,
    batch: Annotated[
        int,
        option(
            "Runs", "How many proposals may be pending at once. --compilers raises the default."
        ),
    ] = 1,
    compilers: Annotated[
        int | None, option("Runs", "The number of parallel builds to simulate.")
    ] = None,
    overhead: Annotated[
        bool, option("Runs", "Count the searcher's own time as simulated time.")
    ] = True,
    noise: Annotated[
        float,
        option(
            "Runs", "Multiply the costs that searchers receive by a log-normal factor; 0.02 is 2%."
        ),
    ] = 0.0,
    jobs: Annotated[
        str | None,
        option("Runs", "The number of processes, one per core by default; or ray, for a cluster."),
    ] = None,
    timeout: Annotated[
        float, option("Runs", "Seconds that a searcher may take to propose something new.")
    ] = 60.0,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The folder to write; ./comparison by default."),
    ] = None,
    at: Annotated[
        str | None, typer.Option(help="The table's checkpoints, in the budget's unit: 10,25,50.")
    ] = None,
    add_to: Annotated[
        Path | None,
        typer.Option(help="A comparison's folder, to add searchers, targets or repeats to."),
    ] = None,
    prior: Annotated[
        list[Path] | None, option("Priors", "A result for bayes to learn from. Repeatable.")
    ] = None,
    transfer: Annotated[
        bool,
        option(
            "Priors", "Give bayes the other targets of the same kernel as priors.", "--transfer"
        ),
    ] = False,
    choose_on: Annotated[
        list[str] | None,
        option(
            "Sweeps",
            "Choose each sweep's best setting on the targets with this in their name, "
            "kernel or device.",
        ),
    ] = None,
    report_on: Annotated[
        list[str] | None,
        option("Sweeps", "The targets to report on after --choose-on; by default, all the others."),
    ] = None,
    against: Annotated[
        str | None, option("Report", "Test the others against this searcher, not all pairs.")
    ] = None,
    width: Annotated[
        str,
        option(
            "Report", "The width of figures and LaTeX tables: column, page, or a number of inches."
        ),
    ] = "page",
    bands: Annotated[
        bool | None,
        option("Report", "Draw 95% intervals around lines; by default, for up to eight lines."),
    ] = None,
    log_x: Annotated[bool, option("Report", "Use logarithmic x-axes.", "--log-x")] = False,
    log_y: Annotated[bool, option("Report", "Use logarithmic y-axes.", "--log-y")] = False,
    model: Annotated[
        list[str] | None, option("Models", "Study this model instead of searchers. Repeatable.")
    ] = None,
    train: Annotated[
        str,
        option(
            "Models", "The training sizes, as counts or as fractions of each space such as 0.05."
        ),
    ] = "25,50,100,200,400",
    top: Annotated[int, option("Models", "How many of the best predictions to try.")] = 10,
    parameters: ParameterNames = None,
    as_json: AsJson = False,
) -> None:
    """Compare searchers on recordings, and write a report.

    Runs are kept as they finish, so the same command resumes after an interruption.
    """
    from tunefork import comparison as engine
    from tunefork.comparison.layout import Layout, read_width
    from tunefork.comparison.running.journal import FILE_NAME, targets_journal
    from tunefork.comparison.searchers import CLASSIC
    from tunefork.comparison.settings import DEFAULT_BATCH
    from tunefork.comparison.storage import back_up

    folder = (
        output or (add_to.parent if add_to and add_to.is_file() else add_to) or Path("comparison")
    )
    workers = _jobs(jobs)
    layout = asdict(Layout(read_width(width), bands, log_x, log_y))
    if model:
        _refuse(context, _FOR_SEARCHERS, "is for searchers, and --model studies models")
        sizes = _numbers(train, _training_size, "--train")
        models = [part for text in model for part in _LISTED.findall(text)]
        _require_writable(folder)
        with _only_results_on_stdout():
            study = engine.study_models(
                _sources(targets, parameters),
                models,
                sizes,
                repeats,
                seed,
                top=top,
                jobs=workers,
                progress=True,
            )
        _report_study(study, layout, folder, as_json)
        raise typer.Exit(1 if study.failures else 0)

    _refuse(context, ("train", "top"), "is for a study of models, so it needs --model")
    entries = list(_entries(searcher or []))
    checkpoints = None if at is None else _numbers(at, float, "--at")
    _require_writable(folder)
    journal = folder / FILE_NAME
    with _only_results_on_stdout(), _resume_hint(journal):
        if add_to:
            _refuse(context, ("seed", "methodology", *_CONDITIONS), "is fixed by --add-to")
            done = engine.Comparison.load(add_to).add(
                entries,
                targets=_sources(targets, parameters) or (),
                repeats=repeats if _given(context, "repeats") else None,
                priors=prior or (),
                transfer=transfer,
                jobs=workers,
                timeout=timeout,
                journal=journal,
                progress=True,
            )
        else:
            if not methodology:
                _refuse(context, ["cutoff"], "needs --methodology")
            done = engine.compare(
                _sources(targets, parameters),
                entries or (["random", "bayes"] if prior or transfer else CLASSIC),
                budget,
                repeats,
                seed,
                fraction=fraction,
                seconds=seconds,
                methodology=methodology and cutoff,
                batch=batch if _given(context, "batch") else DEFAULT_BATCH,
                compilers=compilers,
                overhead=overhead,
                noise=noise,
                priors=prior or (),
                transfer=transfer,
                against=against,
                jobs=workers,
                timeout=timeout,
                journal=journal,
                progress=True,
            )
    if backup := back_up(folder, extended=add_to):
        messages.print(
            f"The earlier comparison in {folder} is kept as {backup}, which --add-to opens. "
            "Use --add-to to extend a comparison, or -o for another folder.",
            soft_wrap=True,
        )
    _report_comparison(
        done, choose_on or (), report_on or (), checkpoints, against, layout, folder, as_json
    )
    for path in journal, targets_journal(journal):
        path.unlink(missing_ok=True)
    raise typer.Exit(1 if done.failures else 0)


def _sources(targets: Sequence[str] | None, parameters: str | None) -> "Sources | None":
    from tunefork.kernels.catalogue import FAMILIES
    from tunefork.tuner.results.formats.loading import load_all

    if parameters is not None:
        if not targets or any(Path(name).is_dir() for name in targets):
            raise InputError("--parameters needs the files named as targets, such as data/*.csv")
        return [result for name in targets for result in load_all(name, split_names(parameters))]
    if not targets:
        return None
    sources: list[Source] = []
    for name in targets:
        built_in = name in FAMILIES and not Path(name).exists()
        sources += FAMILIES[name].problems({}) if built_in else [name]
    return sources


def _entries(texts: Sequence[str]) -> Iterator[tuple[str, str]]:
    for text in texts:
        previous = ""
        for part in map(str.strip, _LISTED.findall(text)):
            label, spec = found.groups() if (found := _LABELLED.fullmatch(part)) else ("", part)
            if "=" in previous and re.fullmatch(r"[\w.-]+", part):
                _refuse_second_value(previous, part)
            if previous := spec:
                yield label.strip(), spec


def _refuse_second_value(previous: str, word: str) -> None:
    """In `pso:swarm_size=8,16`, the 16 is probably meant as a value and not as a searcher."""
    from tunefork.searchers.registry import SEARCHERS

    try:
        SEARCHERS.parse(word)
    except InputError as error:
        raise InputError(
            f"{error}\nTo try several values of a setting, separate them with |, "
            f"as in '{previous}|{word}'"
        ) from error


def _only_results_on_stdout() -> AbstractContextManager[object]:
    """Redirect stdout to stderr, since Ray prints to stdout when it loses a node."""
    return redirect_stdout(sys.stderr)


@contextmanager
def _resume_hint(journal: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if journal.exists():
            messages.print("Interrupted. The finished runs are kept, and the same command resumes.")
        raise


def _jobs(text: str | None) -> "Jobs":
    if text is None:
        return None
    if text.strip().lower() == "ray":
        return "ray"
    try:
        return int(text)
    except ValueError:
        raise InputError(f"--jobs takes a number of processes, or ray; not {text!r}") from None


def _numbers(text: str, kind: Callable[[str], Any], option: str) -> list[Any]:
    try:
        return [kind(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{option} takes numbers with commas between, not {text!r}") from None


def _training_size(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def _given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _refuse(context: typer.Context, names: Sequence[str], why: str) -> None:
    for name in names:
        if _given(context, name):
            raise InputError(f"--{name.replace('_', '-')} {why}")


def _require_writable(folder: Path) -> None:
    """Check the output folder before the runs, so that none is lost."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error


def _report_study(
    study: "ModelStudy", layout: Mapping[str, Any], folder: Path, as_json: bool
) -> None:
    if as_json:
        targets = {target: study.summary(target) for target in study.targets}
        print_json({"models": study.summary(), "targets": targets, "failures": study.failures})
    else:
        results.print(str(study), soft_wrap=True)
    study.save(folder, **layout)
    messages.print(f"Wrote {folder / 'models.png'} and its tables.", soft_wrap=True)


def _report_comparison(
    done: "Comparison",
    choose_on: Sequence[str],
    report_on: Sequence[str],
    at: Sequence[float] | None,
    against: str | None,
    layout: Mapping[str, Any],
    folder: Path,
    as_json: bool,
) -> None:
    from tunefork.comparison.report import HELD_OUT

    try:
        held_out = done.choose(choose_on, report_on) if choose_on or report_on else None
        _show(held_out or done, at, against, as_json)
    except InputError as error:
        done.save(folder)
        raise InputError(f"{error}\nThe runs are kept: continue with --add-to {folder}") from error
    _save(done, folder, at, against=against, **layout)
    if held_out:
        _save(held_out, folder / HELD_OUT, at, against=against, **layout)


def _show(
    done: "Comparison", at: Sequence[float] | None, against: str | None, as_json: bool
) -> None:
    if not as_json:
        results.print(done.table(at, against=against), soft_wrap=True)
        return
    measures, can_rank = ("score", "fraction"), min(len(done.searchers), len(done.targets)) > 1
    print_json(
        {
            "searchers": done.summary(at=at),
            "targets": {target: done.summary(target, at) for target in done.targets},
            "differences": {m: done.differences(m, against=against) for m in measures},
            "friedman": {m: done.friedman(m, against=against) for m in measures if can_rank},
            "notes": done.notes(against=against),
            "failures": done.failures,
        }
    )


def _save(done: "Comparison", folder: Path, at: Sequence[float] | None, **options: Any) -> None:
    done.save(folder, at, **options)
    messages.print(f"Wrote {folder / 'report.html'}, with its figures and tables.", soft_wrap=True)
