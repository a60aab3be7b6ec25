"""The dispatch rule on stored entries: what an entry keeps for it, and the order it gives."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from tunefork.database.entry import Entry, RunnerUp
from tunefork.dispatch.losses import losses_of
from tunefork.dispatch.rule import WHOLE, assumed, distance, rank
from tunefork.tuner.expressions.formula import Value
from tunefork.tuner.results.result import ConfigKey, Result, config_key

MAX_RUNNERS_UP = 64
MAX_FAILURES = 256


def runners_up_of(result: Result) -> tuple[RunnerUp, ...]:
    """For `Entry.runners_up`: the best configurations after the winner, and those that failed."""
    others = [RunnerUp(config, loss) for config, loss in losses_of(result) if loss]
    if "validated_on" in result.details:  # which only the winner was
        others = [other for other in others if other.loss < 0]
    return within_limits(others)


def within_limits(others: Sequence[RunnerUp]) -> tuple[RunnerUp, ...]:
    in_order = sorted(others, key=lambda other: other.loss)  # wrong results first
    failed = [other for other in in_order if other.loss < 0]
    return (*in_order[len(failed) :][:MAX_RUNNERS_UP], *failed[:MAX_FAILURES])


def ranked_for(
    size: Mapping[str, Value], entries: Sequence[Entry]
) -> Iterator[tuple[Entry, Entry]]:
    """The entries' winners and runners-up that may serve a size, best first.

    Each comes as an entry of its own, with the entry that holds it. The caller checks that it is
    valid at the size. Of several entries for one size, the first decides the losses there, with
    any whose times can be compared with it.
    """
    size = _dimensions_used(size, entries)
    columns: dict[tuple[object, ...], list[Entry]] = {}
    for entry in entries:
        columns.setdefault(tuple(map(entry.size.get, size)), []).append(entry)
    losses: dict[ConfigKey, list[int | None]] = {}
    holders: dict[ConfigKey, list[tuple[Entry, RunnerUp]]] = {}
    for at, column in enumerate(columns.values()):
        comparable = [entry for entry in column if entry.timed_as == column[0].timed_as]
        fastest = min(entry.time_ms or 1 for entry in comparable)
        for entry in column:
            for one in RunnerUp(entry.parameters, 0), *entry.runners_up:
                row = losses.setdefault(key := config_key(one.parameters), [None] * len(columns))
                if one.loss >= 0:
                    holders.setdefault(key, []).append((entry, one))
                if row[at] is None and entry.timed_as == column[0].timed_as:
                    share = (WHOLE - one.loss) * fastest / (entry.time_ms or 1)
                    row[at] = one.loss if one.loss < 0 else WHOLE - round(share)
    sizes = [column[0].size for column in columns.values()]
    keys = sorted(holders, key=lambda key: sum(map(assumed, losses[key])))  # which breaks ties
    for index in rank(size, sizes, [losses[key] for key in keys]):
        for entry, one in sorted(
            holders[keys[index]], key=lambda h: distance(size, h[0].size, size)
        ):
            yield as_entry(one, entry), entry


def as_entry(one: RunnerUp, holder: Entry) -> Entry:
    if one.parameters == holder.parameters:
        return holder
    return replace(
        holder,
        parameters=one.parameters,
        source=one.source or holder.source,
        builds=one.builds,
        runners_up=(),
        time_ms=(holder.time_ms or 0) * WHOLE / max(1, WHOLE - max(0, one.loss)),
    )


def _dimensions_used(size: Mapping[str, Value], entries: Sequence[Entry]) -> Mapping[str, Value]:
    """A user's problem has the size `elements` too, which counts only if the others are equal."""
    others = {name: value for name, value in size.items() if name != "elements"}
    return others if all(distance(others, entry.size, others) for entry in entries) else size
