"""Where one key's tuning is kept: its winner in the database, its measurements in a journal."""

import fcntl
import inspect
import logging
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunefork.database import storage
from tunefork.database.entry import TRITON, Entry
from tunefork.database.keys import stored_name
from tunefork.triton.call import LaunchPlanner, innermost
from tunefork.triton.configs import Configs, number_or_text
from tunefork.triton.options import Options
from tunefork.triton.source import code_digest, heuristic_digest, source_digest
from tunefork.tuner.callables import identify
from tunefork.tuner.digest import digest
from tunefork.tuner.errors import TuningError
from tunefork.tuner.expressions.formula import Config
from tunefork.tuner.results.formats.loading import load
from tunefork.tuner.results.journal import Journal, JournalFile
from tunefork.tuner.results.measurement import Measurement, Status
from tunefork.tuner.results.result import Result
from tunefork.tuner.search.loop import StopReason
from tunefork.tuner.search.plugins import instance_of
from tunefork.tuner.space.space import content_of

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
        checks = digest(
            options.reference and identify(options.reference, arrays="ignored"),
            (options.rtol, options.atol, options.isolate),
        )
        hooks = digest(list(map(code_digest, (call.pre_hook, call.post_hook, call.do_bench))))
        searcher = options.searcher
        search = searcher if isinstance(searcher, str) else type(instance_of(searcher)).__name__
        self._space = digest(
            list(configs.space.parameters.items()),
            content_of(configs.space),
            (checks, hooks, search, options.budget, options.seconds, options.seed),
        )
        layouts = [(name, tuple(t.shape), t.stride()) for name, t in sorted(tensors.items())]
        counts = sorted(pair for pair in call.named.items() if isinstance(pair[1], int))
        self.conditions: Mapping[str, str] = {
            "source": self._source,
            "device": call.device.name,
            "driver": f"{call.device.platform} {call.device.driver}",
            "inputs": digest(self._workload, layouts, counts, code_digest(planner.grid)),
            "checks": checks,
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
        """The result behind the stored winner; only the winner, if the journal has moved on."""
        own = [entry for entry in self._entries_of_key() if entry.space == self._space]
        if self._fresh or not own or self._configs.find(own[0].parameters) is None:
            return None
        config, time_ms = own[0].parameters, own[0].time_ms or 0
        with suppress(TuningError):
            journaled, space = load(self._path), self._configs.space
            listed: dict[str, Any] = {
                name: [m for m in getattr(journaled, name) if m.config in space]
                for name in ("measurements", "finalists", "rejected")
            }
            if (journaled := replace(journaled, space=space, **listed)).best.config == config:
                return journaled
        winner = Measurement(config, Status.OK, time_ms, time_ms)
        return replace(described, measurements=[winner])

    def journaled(self) -> list[int]:
        """The indices of the configurations that were ok when measured, the oldest first."""
        with suppress(TuningError):
            if self.journal and not self.journal.fresh:
                configs = [m.config for m in load(self._path).measurements if m.ok]
                return [i for i in self._configs.space.indices(configs).tolist() if i >= 0]
        return []

    def nearest_winners(self, count: int) -> list[Config]:
        """The stored winners of the most similar other keys, as far as the space has them."""
        others = [entry for entry in self._entries() if entry.size != self.size]
        others.sort(key=lambda entry: self.distance(entry.size))
        usable = [e.parameters for e in others if e.parameters in self._configs.space]
        return [] if self._fresh else usable[:count]

    def distance(self, size: Mapping[str, Any]) -> float:
        """From this key to another: in octaves for numbers, and 1 for each other difference."""
        return sum(_distance(value, size.get(name)) for name, value in self.size.items())

    def save(self, result: Result) -> None:
        if not self._enabled:
            return
        try:
            entry = Entry(
                kernel=self._kernel,
                source=self._source,
                precision=self.precision,
                device=self._device.name,
                kind=self._device.kind,
                platform=TRITON,
                driver=self._device.driver,
                size=self.size,
                workload=self._workload,
                space=self._space,
                cache="cold",
                parameters=result.best.config,
                time_ms=result.best.time_ms,
            )
            if self._fresh:  # for every list, or an older one could still be served
                storage.remove(self._entries_of_key())
            storage.add([entry])
        except TuningError as error:
            logger.warning("%s: the winner is not stored: %s", self._kernel, error)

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

    def _entries(self) -> list[Entry]:
        """The winners of this source on this device, with this version of Triton."""
        try:
            stored = storage.entries(self._kernel) if self._enabled else []
        except TuningError as error:
            logger.warning("%s: stored winners are not used: %s", self._kernel, error)
            return []
        here = self._source, self._device.name, TRITON, self._device.driver
        return [e for e in stored if (e.source, e.device, e.platform, e.driver) == here]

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


def _distance(one: Any, other: Any) -> float:
    if all(isinstance(value, int | float) and value > 0 for value in (one, other)):
        return abs(math.log2(one / other))
    return float(one != other)


def _acquire(file: Any) -> None:
    """Wait for the lock, but not for ever: its holder may be stuck, or stopped in a debugger."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(_POLL_SECONDS)
