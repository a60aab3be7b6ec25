"""Where one key's tuning is kept: its winner in the database, its measurements in a journal."""

import fcntl
import inspect
import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunefork.database import storage
from tunefork.database.entry import TRITON, Entry
from tunefork.database.keys import stored_name
from tunefork.database.ranking import ranked_for, runners_up_of
from tunefork.dispatch.rule import distance, is_number
from tunefork.triton.call import LaunchPlanner, innermost
from tunefork.triton.configs import Configs, number_or_text
from tunefork.triton.options import Options
from tunefork.triton.source import code_digest, heuristic_digest, source_digest
from tunefork.tuner.callables import identify
from tunefork.tuner.digest import digest
from tunefork.tuner.errors import TuningError
from tunefork.tuner.expressions.formula import describe_config
from tunefork.tuner.results.formats.loading import load
from tunefork.tuner.results.journal import Journal, JournalFile
from tunefork.tuner.results.measurement import Measurement, Status
from tunefork.tuner.results.result import Result
from tunefork.tuner.search.loop import StopReason
from tunefork.tuner.search.plugins import instance_of
from tunefork.tuner.space.space import Space, content_of

logger = logging.getLogger(__name__)

_FINISHED = StopReason.EXHAUSTED, StopReason.BUDGET, StopReason.SECONDS
_LOCK_SECONDS = 900
_POLL_SECONDS = 0.05
_LOCKED: set[Path] = set()
"""The journals whose lock this process holds. A reference may tune the same kernel and key."""


class Store:
    """A database or a journal that cannot be used costs only the time to tune again."""

    def __init__(
        self, tuner: Any, planner: LaunchPlanner, configs: Configs, options: Options
    ) -> None:
        call, jit = planner.call, innermost(planner.call.kernel)
        self._configs, self._device, self._enabled = configs, call.device, options.persist
        self._fresh = os.environ.get("TUNEFORK_TRITON_FRESH", "").strip() not in ("", "0")
        self._kernel = stored_name(jit.fn.__name__)
        heuristics = [(name, heuristic_digest(function)) for name, function in planner.heuristics]
        self._source = digest(source_digest(jit), heuristics)
        self.size = {k: number_or_text(call.named[k]) for k in tuner.keys if k in call.named}
        """The arguments of the key."""
        tensors = call.tensors()
        dtypes = {name: str(t.dtype).removeprefix("torch.") for name, t in tensors.items()}
        self.precision = next((each for each in dtypes.values() if "float" in each), "none")
        self._workload = digest(sorted(dtypes.items()), _compile_time_values(jit, call.named))
        reference = options.reference and identify(options.reference, arrays="ignored")
        checks = digest(reference, options.rtol, options.atol)
        hooks = digest(list(map(code_digest, (call.pre_hook, call.post_hook, call.do_bench))))
        searcher = options.searcher
        search = searcher if isinstance(searcher, str) else type(instance_of(searcher)).__name__
        unpruned = configs if options.space else Configs.of_list(tuner.configs)
        self._candidates = _space_digest(unpruned.space, checks, options.isolate, hooks)
        """What all keys of this decorator have in common. Each entry's `space` begins with it."""
        settings = search, options.budget, options.seconds, options.seed
        self._space = f"{self._candidates} {_space_digest(configs.space, *settings)}"
        self._space_of_workload = f"{self._candidates} workload"
        self._in_process: dict[str, Entry] = vars(tuner).setdefault("_tunefork_entries", {})
        """What this process has tuned, by journal name, whether or not that is stored."""
        layouts = [(name, tuple(t.shape), t.stride()) for name, t in sorted(tensors.items())]
        counts = sorted(pair for pair in call.named.items() if isinstance(pair[1], int))
        self.conditions: Mapping[str, str] = {
            "source": self._source,
            "device": call.device.name,
            "driver": f"{call.device.platform} {call.device.driver}",
            "inputs": digest(self._workload, layouts, counts, code_digest(planner.grid)),
            "checks": checks,
            # Some faults show only in a worker, and some kernels fail only there.
            "isolation": str(options.isolate),
            "hooks": hooks,
        }
        """What the journal's measurements depend on. A winner serves every call with its key."""
        identity = digest(self._source, self._workload, call.device.name, call.device.driver)
        name = f"{jit.fn.__name__[:100]}-{digest(identity, sorted(self.size.items()))}.jsonl"
        self._path = Path(f"{storage.location()}-triton", name)
        self.journal: Journal | None = None
        """Set while the lock is held, if the journal can be written."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Of several processes that need this key, one tunes it and the others read its winner."""
        with ExitStack() as stack:
            try:
                if self._enabled and self._path not in _LOCKED:
                    _LOCKED.add(self._path)
                    stack.callback(_LOCKED.remove, self._path)
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    _acquire(stack.enter_context(self._path.with_suffix(".lock").open("a")))
                    JournalFile(self._path).read()  # which raises if it is damaged
                    self.journal = Journal(self._path, self._fresh or self._winner_was_removed())
            except (OSError, TuningError) as error:
                logger.warning("%s: its measurements are not kept: %s", self._kernel, error)
            yield

    def recall(self, described: Result) -> Result | None:
        """The result behind the stored winner; only the winner, if its file is lost."""
        spaces = self._space, self._space_of_workload
        own = [entry for entry in self._entries_of_key() if entry.space in spaces]
        if self._fresh or not own or self._configs.find(own[0].parameters) is None:
            return None
        config, time_ms = own[0].parameters, own[0].time_ms or 0
        with suppress(TuningError):
            saved, space = load(self._result_path(own[0])), self._configs.space
            listed: dict[str, Any] = {
                name: [m for m in getattr(saved, name) if m.config in space]
                for name in ("measurements", "finalists", "rejected")
            }
            if (saved := replace(saved, space=space, **listed)).best.config == config:
                return saved
        winner = Measurement(config, Status.OK, time_ms, time_ms)
        return replace(described, measurements=[winner])

    def journaled(self) -> list[int]:
        """The indices of the configurations that were ok when measured, the oldest first."""
        with suppress(TuningError):
            if self.journal and not self.journal.fresh:
                configs = [m.config for m in load(self._path).measurements if m.ok]
                return [i for i in self._configs.space.indices(configs).tolist() if i >= 0]
        return []

    def other_keys(self) -> list[Entry]:
        """The winners of the kernel's other keys, the nearest first."""
        tuned = list(filter(self._is_from_here, self._in_process.values()))
        entries = {
            (describe_config(e.size), e.workload, e.space): e
            for e in [*([] if self._fresh else self._entries()), *tuned]
            if (e.size, e.workload) != (self.size, self._workload)
        }
        return sorted(entries.values(), key=lambda e: distance(self.size, e.size, self.size))

    def related(self) -> list[Entry]:
        """The winners of keys that differ from this one only in size, under the same checks.

        There are none if this key was tuned before, with another list or budget: it is tuned again.
        """
        if not self._fresh and self._entries_of_key():
            return []
        return [
            entry
            for entry in self.other_keys()
            if entry.workload == self._workload
            and entry.space.startswith(self._candidates)
            and _flags(entry.size) == _flags(self.size)
        ]

    def is_from_workload(self, entry: Entry) -> bool:
        return entry.space == self._space_of_workload

    def ranked(self, entries: Sequence[Entry]) -> list[int]:
        """The indices of what did well at these keys, in the order of the dispatch rule."""
        configs = [entry.parameters for entry, _ in ranked_for(self.size, entries)]
        indices = dict.fromkeys(self._configs.space.indices(configs).tolist())
        return [index for index in indices if index >= 0]

    def save(self, result: Result, of_workload: bool = False) -> None:
        try:
            entry = self._in_process[self._path.name] = Entry(
                kernel=self._kernel,
                source=self._source,
                precision=self.precision,
                device=self._device.name,
                kind=self._device.kind,
                platform=TRITON,
                driver=self._device.driver,
                size=self.size,
                workload=self._workload,
                space=self._space_of_workload if of_workload else self._space,
                cache="cold",
                parameters=result.best.config,
                runners_up=runners_up_of(result),
                time_ms=result.best.time_ms,
            )
            if not self._enabled:
                return
            if self._fresh or of_workload:  # for every list, or an older one could still be served
                storage.remove(self._entries_of_key())
            storage.add([entry])
        except TuningError as error:
            logger.warning("%s: the winner is not stored: %s", self._kernel, error)
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            result.save(self._result_path(entry))
        except (OSError, TuningError) as error:
            logger.warning("%s: its measurements are not kept: %s", self._kernel, error)

    def discard_journal(self) -> None:
        """For a run in which nothing was ok. The cause may be the data, which no digest covers."""
        if self.journal:
            with suppress(OSError):
                self._path.unlink()

    def give_up_journal(self, error: TuningError) -> bool:
        """Go on without the journal, if `error` is from a file, as on a full disk."""
        if not (self.journal and isinstance(error.__cause__, OSError)):
            return False
        logger.warning("%s: its measurements are not kept: %s", self._kernel, error)
        self.journal = None
        return True

    def _result_path(self, entry: Entry) -> Path:
        """Each list or search has its own, since the journal reads as the key's latest run."""
        return self._path.with_name(f"{self._path.stem}-{digest(entry.space)}.json")

    def _entries(self) -> list[Entry]:
        """The winners of this source on this device, with this version of Triton."""
        try:
            stored = storage.entries(self._kernel) if self._enabled else []
        except TuningError as error:
            logger.warning("%s: stored winners are not used: %s", self._kernel, error)
            return []
        return list(filter(self._is_from_here, stored))

    def _is_from_here(self, entry: Entry) -> bool:
        here = self._source, self._device.name, TRITON, self._device.driver
        return (entry.source, entry.device, entry.platform, entry.driver) == here

    def _entries_of_key(self) -> list[Entry]:
        """One for each list or search that this key was tuned with."""
        return [e for e in self._entries() if (e.size, e.workload) == (self.size, self._workload)]

    def _winner_was_removed(self) -> bool:
        """Whoever removes a winner wants new measurements. An unfinished run is resumed."""
        with suppress(TuningError):
            return load(self._path).stop_reason in _FINISHED and not self._entries_of_key()
        return False


def _compile_time_values(jit: Any, named: Mapping[str, Any]) -> list[tuple[str, object]]:
    """The constexpr arguments and the compiler's options. A winner for others may not even fit."""
    parameters = inspect.signature(jit.fn).parameters
    return sorted(
        (name, number_or_text(value))
        for name, value in named.items()
        if name not in parameters or "constexpr" in str(parameters[name].annotation)
    )


def _space_digest(space: Space, *settings: object) -> str:
    return digest(list(space.parameters.items()), content_of(space), settings)


def _flags(size: Mapping[str, Any]) -> dict[str, Any]:
    """A key without the values of its numbers."""
    return {name: None if is_number(value) else value for name, value in size.items()}


def _acquire(file: Any) -> None:
    """Wait for the lock, but not for ever: its holder may be stuck, or stopped in a debugger."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(_POLL_SECONDS)
