"""`Dispatch`: a configuration for any size."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

from tunefork.dispatch import table as table_file
from tunefork.dispatch.building import RECORDED, UNCHECKED, build_table, dimensions_of
from tunefork.dispatch.built_in import built_in_make
from tunefork.dispatch.exporting import REACH, with_probed_regions, without_unused_entries
from tunefork.dispatch.lookup import choose, device_table, parse_size, ranked_entries
from tunefork.dispatch.rule import WHOLE
from tunefork.dispatch.table import DeviceTable, Entry, Size, Table
from tunefork.dispatch.targets import SizedTarget
from tunefork.tuner.errors import InputError, TuningError, require_count
from tunefork.tuner.expressions.formula import Config, describe_config
from tunefork.tuner.results.formats.result_file import write_atomically
from tunefork.tuner.results.result import Result, config_key
from tunefork.tuner.runtimes.device import Device
from tunefork.tuner.workload import Workload, stored_size

logger = logging.getLogger(__name__)

_MAX_REMEMBERED = 4096


class NoConfiguration(TuningError):
    """None of a table's configurations is valid at a size."""


@dataclass(frozen=True)
class Choice:
    """A dispatch table's choice at one of the tuned sizes, as `Dispatch.choices` lists it.

    Attributes:
        device: The name of the device.
        size: The problem size.
        weight: The weight of that size in the workload.
        config: The chosen configuration, or None if no configuration is valid at that size.
        share: The speed of that configuration as a fraction of the speed of that size's winner. It
            is None if the configuration was not measured there.
    """

    device: str
    size: Size
    weight: float
    config: Config | None
    share: float | None


@dataclass(frozen=True)
class Shares:
    """A summary of the choices. `mean` and `worst` cover only the sizes that were measured."""

    mean: float | None
    worst: float | None
    at_least: float
    """The mean if the other sizes count as 0."""
    unmeasured: int
    unserved: int

    @classmethod
    def of(cls, choices: Sequence[Choice]) -> Self:
        measured = [(c.share, c.weight) for c in choices if c.share is not None]
        total = sum(share * weight for share, weight in measured)
        unserved = sum(choice.config is None for choice in choices)
        return cls(
            mean=total / sum(weight for _, weight in measured) if measured else None,
            worst=min((share for share, _ in measured), default=None),
            at_least=total / sum(choice.weight for choice in choices),
            unmeasured=len(choices) - len(measured) - unserved,
            unserved=unserved,
        )

    @property
    def gaps(self) -> str:
        counts = {"not measured": self.unmeasured, "none valid": self.unserved}
        return "; ".join(f"{gap} at {n} size{'s' * (n > 1)}" for gap, n in counts.items() if n)


class Dispatch:
    """A dispatch table, which chooses a configuration for any problem size, tuned or not.

    Get one from `Results.dispatch` or `Dispatch.load`, and call it with a size.

    Examples:
        >>> from tunefork import Function, Space, Workload, tune
        >>> def make(n):
        ...     return Function(lambda tile: tile + n / tile, Space({"tile": [4, 8, 16, 32]}))
        >>> dispatch = tune(Workload(make, [{"n": 16}, {"n": 1024}]), searcher="full").dispatch()
        >>> dispatch(n=2000)
        {'tile': 32}
    """

    def __init__(
        self, table: Table, workload: Workload | None = None, *, complete: bool = False
    ) -> None:
        """`complete` says that the table is as a file holds it."""
        self._table, self._workload, self._complete = table, workload, complete
        self._chosen: dict[tuple[object, ...], Entry] = {}
        self._warned = False

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a table that `save` wrote as JSON."""
        return cls(table_file.read(_as_path(path)), complete=True)

    def __call__(self, /, **size: Any) -> Config:
        """Return the configuration for a size.

        Args:
            **size: The problem size, such as `m=300`. If the table covers several devices, also
                pass `device=` with a device, its name or part of its name.

        Raises:
            TuningError: If none of the table's configurations is valid at that size.
        """
        device = None if "device" in self._table["dimensions"] else size.pop("device", None)
        table = self._for_device(device)
        try:
            parsed = parse_size(self._table, stored_size(size))
        except ValueError as error:
            raise InputError(str(error)) from None
        if not (entry := self._chosen.get(key := (table["device"], *parsed.values()))):
            if len(self._chosen) >= _MAX_REMEMBERED:
                self._chosen.clear()
            entry = self._chosen[key] = self._choose(table, parsed, size)
            if parsed not in table["sizes"] and not self._warned:
                for note in {UNCHECKED, RECORDED}.intersection(self.notes):
                    logger.warning("%s: %s", self._table["name"], note)
                self._warned = True
        return dict(entry["parameters"])

    @cached_property
    def choices(self) -> list[Choice]:
        """The configuration chosen at each tuned size, with its speed relative to the winner's."""
        choices = []
        for table in self._table["devices"]:
            for at, (size, weight) in enumerate(zip(table["sizes"], table["weights"], strict=True)):
                config = loss = None
                with suppress(NoConfiguration):
                    entry = self._choose(table, size, size)
                    config, loss = dict(entry["parameters"]), entry["losses"][at]
                share = None if loss is None else 1 - loss / WHOLE
                choices.append(Choice(table["device"], size, weight, config, share))
        return choices

    @property
    def mean_share(self) -> float | None:
        """The weighted mean of the choices' `share`, or None unless all of them were measured."""
        shares = Shares.of(self.choices)
        return None if shares.gaps else shares.mean

    @property
    def notes(self) -> list[str]:
        """Warnings about what the table could not measure or check."""
        return list(self._table["notes"])

    def save(self, path: str | PathLike[str]) -> None:
        """Write the table as JSON, as a Python module or as a C header.

        The first call runs the workload's `make` at many sizes, to learn where each configuration
        is valid and how it is launched. Any limits are logged, and written in the file's notes.

        Args:
            path: The file to write. Its suffix selects the format: `.json`, `.py` or `.h`.
        """
        from tunefork.dispatch import c_header, python_module

        file = _as_path(path)
        encoders: dict[str, Callable[[Table], bytes]] = {
            ".json": table_file.encode,
            ".py": python_module.encode,
            **dict.fromkeys([".h", ".hpp"], lambda table: c_header.encode(table, file.stem)),
        }
        if not (encode := encoders.get(file.suffix.lower())):
            raise InputError(f"{path} must end in .json, .py or .h")
        write_atomically(file, encode(self._exported))
        for note in self._exported["notes"]:
            logger.log(
                logging.INFO if note.startswith(REACH) else logging.WARNING, "%s: %s", path, note
            )

    def __str__(self) -> str:
        used = len({config_key(c.config) for c in self.choices if c.config is not None})
        sizes = len(self.choices)
        parts = [
            f"{used} configuration{'s' * (used != 1)} at {sizes} tuned size{'s' * (sizes > 1)}"
        ]
        if (shares := Shares.of(self.choices)).mean is not None:
            parts.append(
                f"share of the best {shares.mean:.3f} on average and {shares.worst:.3f} at worst"
            )
        return "; ".join(filter(None, [*parts, shares.gaps]))

    def __repr__(self) -> str:
        return f"<Dispatch of {self._table['name']}: {self}>"

    @cached_property
    def _exported(self) -> Table:
        if self._complete:
            return self._table
        if self._workload and not self._has_regions:
            return with_probed_regions(self._table, self._workload)
        return without_unused_entries(self._table)

    @property
    def _has_regions(self) -> bool:
        return any(entry["regions"] for entry in self._table["devices"][0]["entries"])

    def _for_device(self, device: object) -> DeviceTable:
        name = device.name if isinstance(device, Device) else device
        names = [table["device"] for table in self._table["devices"]]
        if isinstance(name, str) and name not in names:
            similar = [each for each in names if name.lower() in each.lower()]
            name = similar[0] if len(similar) == 1 else name
        try:
            return device_table(self._table, name)  # type: ignore[arg-type]
        except ValueError as error:
            raise InputError(str(error)) from None

    def _choose(self, table: DeviceTable, size: Size, given: Mapping[str, Any]) -> Entry:
        """`given` is the size as the caller wrote it, which may have a dtype or a tuple."""
        where = f"no configuration of {self._table['name']} is valid at {describe_config(size)}"
        if not (ranked := ranked_entries(table, size)):
            failures = Counter(
                describe_config(tuned)
                for entry in table["entries"]
                for tuned, loss in zip(table["sizes"], entry["losses"], strict=True)
                if (loss or 0) < 0
            )
            most = "".join(f", most at {tuned}" for tuned, _ in failures.most_common(1))
            raise NoConfiguration(f"{where}: each failed at a tuned size{most}")
        if not self._workload:
            if found := choose(table, size):
                return found[0]
            raise NoConfiguration(" ".join([f"{where}, as far as the table knows.", *self.notes]))
        if size in table["sizes"] and ranked[0]["losses"][table["sizes"].index(size)] is not None:
            return ranked[0]
        arguments = {n: given[n] if isinstance(value, str) else value for n, value in size.items()}
        try:
            target = SizedTarget(self._workload, arguments, table["device"])
        except InputError as error:
            if self._has_regions:  # recordings exist only at some sizes
                return ranked[0]
            raise NoConfiguration(f"{where}, since it cannot be made {error}") from error
        if valid := target.first_valid(ranked):
            return valid[0]
        raise NoConfiguration(
            f"{where}: all {len(ranked):,} that are left are outside its space or the device's "
            "limits; add this size to the workload"
        )


def dispatch_of(
    results: Iterable[Result],
    keep: int | None,
    workload: Workload | None,
    make: Callable[..., Any] | None,
) -> Dispatch:
    """What `Results.dispatch` does."""
    require_count("keep", keep)
    if not (measured := [result for result in results if result.measurements]):
        raise InputError("there are no measurements to make a table from")
    dimensions_of(measured)
    if not any(result.ranking for result in measured):
        raise NoConfiguration("no configuration is ok at any size")
    is_given = make is not None
    make = make if is_given or workload else built_in_make(measured)
    if make is not None:
        sizes = {describe_config(result.size): result.size for result in measured}
        workload = Workload(make, workload.sizes if workload else sizes.values())
    first = measured[0]
    target = SizedTarget(workload, first.size, first.device) if workload else None
    table = build_table(measured, keep, workload, replayed=bool(target and target.is_recording))
    if target and is_given and target.plans_match(first) is False:
        table["notes"].append(
            "The source, options, space or launches are no longer those that were measured."
        )
    return Dispatch(table, workload)


def _as_path(path: object) -> Path:
    if not isinstance(path, str | PathLike):
        raise InputError(f"a table is saved under a path, not {path!r:.60}")
    return Path(path)
