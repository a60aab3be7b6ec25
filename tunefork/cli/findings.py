"""How `tunefork compare` ends: what it prints, and what it saves."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

from tunefork.cli.common import messages, print_json, results
from tunefork.comparison import Comparison
from tunefork.comparison.model_study import ModelStudy
from tunefork.tuner.errors import InputError


def require_writable(folder: Path) -> None:
    """Find out now, and not after the runs."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error


def report_study(study: ModelStudy, folder: Path, as_json: bool) -> None:
    if as_json:
        print_json({"models": study.summary(), "failures": study.failures})
    else:
        results.print(str(study), soft_wrap=True)
    study.save(folder)
    messages.print(f"Wrote {folder / 'models.png'} and its tables.", soft_wrap=True)


def report_comparison(
    done: Comparison,
    choose_on: Sequence[str],
    report_on: Sequence[str],
    at: Sequence[float] | None,
    folder: Path,
    as_json: bool,
) -> None:
    try:
        held_out = done.choose(choose_on, report_on) if choose_on or report_on else None
        _show(held_out or done, at, as_json)
    except InputError as error:
        done.save(folder)
        raise InputError(f"{error}\nThe runs are kept: go on with --add-to {folder}") from error
    _save(done, folder, at)
    if held_out:
        _save(held_out, folder / "held-out", at)


def _show(done: Comparison, at: Sequence[float] | None, as_json: bool) -> None:
    if not as_json:
        results.print(done.table(at), soft_wrap=True)
        return
    print_json(
        {
            "searchers": done.summary(at=at),
            "targets": {target: done.summary(target, at) for target in done.targets},
            "differences": {
                measure: done.differences(measure) for measure in ("score", "fraction")
            },
            "failures": done.failures,
        }
    )


def _save(done: Comparison, folder: Path, at: Sequence[float] | None) -> None:
    done.save(folder, at)
    messages.print(f"Wrote {folder / 'report.html'}, with its figures and tables.", soft_wrap=True)
