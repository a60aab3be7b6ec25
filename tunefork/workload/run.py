"""One run of a workload: set up each size, search them together, and choose each one's winner."""

import logging
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from tunefork.progress import Progress
from tunefork.session import Request, Session, log_start
from tunefork.targets import BackendTarget, Placement, Target, open_backend, place
from tunefork.tuner.backends.backend import Backend
from tunefork.tuner.backends.multi_device import LocalDevice
from tunefork.tuner.digest import digest
from tunefork.tuner.errors import InputError, TuningError
from tunefork.tuner.expressions.formula import describe_config
from tunefork.tuner.measure.shared_workers import SharedWorkers
from tunefork.tuner.results.journal import WORKLOAD_KEY, latest_workload_start
from tunefork.tuner.results.result import Result, Results
from tunefork.tuner.search.budget import DEFAULT_COUNT, Budget, default_batch
from tunefork.tuner.search.loop import StopReason
from tunefork.tuner.workload import Workload, stored_size, target_at
from tunefork.workload.geometry import visiting_order
from tunefork.workload.reopening import ReopeningBackend
from tunefork.workload.search import WorkloadSearch
from tunefork.workload.size_run import MAX_OPEN, SizeRun

logger = logging.getLogger(__name__)

DEFAULT_COUNT_PER_FURTHER_SIZE = 30


class WorkloadRun:
    """Tunes a workload with a `Session` for each size. They share their workers and their seed."""

    def __init__(
        self,
        workload: Workload,
        request: Request,
        device: object,
        previous: Mapping[str, Result],
        store: Callable[[Session, Placement], None] | None,
    ) -> None:
        """`store` is called for each size, once its winner is known."""
        count, sizes = request.budget.count, len(workload.sizes)
        if count is not None and count < sizes and not previous:
            raise InputError(
                f"a budget of {count} cannot measure each of the {sizes} sizes even once; "
                "it counts the measurements at all sizes together"
            )
        self._workload, self._request, self._device = workload, request, device
        self._previous = {name: result for name, result in previous.items() if result.measurements}
        self._store = store
        self._stored_sizes = list(map(stored_size, workload.sizes))
        self._order = visiting_order(self._stored_sizes)
        self._workers = SharedWorkers()
        self._backends: list[ReopeningBackend] = []
        self._sizes: list[SizeRun] = []
        self._ended: set[SizeRun] = set()
        self._refusals: dict[str, dict[str, str]] = {}
        """For each configuration that the user gave, why it is invalid at each size."""
        self._warn = cache(logger.warning)  # once, however many sizes it is true of

    def run(self) -> Results:
        """Ctrl-C ends it early, and an error carries `result`, as for one size."""
        try:
            self._set_up()
            try:
                try:
                    self._search()
                    self._choose_winners()
                except KeyboardInterrupt:
                    self._end_early(StopReason.INTERRUPTED)
            except TuningError as error:
                self._end_early(StopReason.ERROR)
                error.result = self._results()
                raise
        finally:
            self._close()
        return self._results()

    def _results(self) -> Results:
        results = [size.session.result for size in self._sizes]
        return Results({result.name: result for result in results}, self._workload)

    def _set_up(self) -> None:
        """Check every size before measuring any. Those to be visited first are left open."""
        for position in reversed(self._order):
            if len(self._sizes) >= MAX_OPEN:
                self._sizes[-MAX_OPEN].release()
            try:
                self._sizes.append(self._set_up_size(position))
            except TuningError as error:
                where = f"at {describe_config(self._stored_sizes[position])}: "
                error.args = (where + str(error).removeprefix(where),)
                raise
        self._sizes.sort(key=lambda size: size.position)
        for errors in self._refusals.values():
            if len(errors) == len(self._sizes):
                raise InputError(errors.popitem()[1])
        if self._previous and not any(size.session.previous for size in self._sizes):
            name = self._sizes[0].backend.name
            raise InputError(f"previous has no result named like {name!r}")

    def _set_up_size(self, position: int) -> SizeRun:
        started = time.perf_counter()
        self._backends.append(backend := ReopeningBackend(partial(self._open, position)))
        target = backend.placement.target
        if not self._sizes:
            count = len(self._order)
            log_start(f"{target.name} at {count} sizes" if count > 1 else backend.name, backend)
            self._fix_search(backend)
        request, final = self._request, self._request.final
        request.check_space(backend.space)
        baseline = self._valid(backend, [] if final.baseline is None else [final.baseline])
        own = replace(
            request,
            budget=Budget(self._count(backend.space.size * len(self._order)) or 1),
            initial=self._valid(backend, request.initial),
            final=replace(final, baseline=next(iter(baseline), None)),
        )
        session = Session(backend, own, self._previous.get(backend.name), self._warn)
        session.result = replace(
            session.result,
            size=self._stored_sizes[position],
            weight=self._workload.weights[position],
            searcher=request.strategy.name,
            details={**session.result.details, WORKLOAD_KEY: self._schedule_digest},
        )
        session.start()
        stays_open = isinstance(target, BackendTarget) and target.stays_open
        seconds = time.perf_counter() - started
        return SizeRun(position, session, backend, stays_open, isinstance(target, Result), seconds)

    def _open(self, position: int) -> tuple[Placement, Backend]:
        request, where = self._request, describe_config(self._stored_sizes[position])
        target = target_at(self._workload, self._workload.sizes[position])
        if not isinstance(target, Target):
            raise InputError(
                f"make must return a Problem, a recording or a Function, not {target!r:.60}"
            )
        name = f"{target.name.removesuffix(f' at {where}')} at {where}"
        placement, *others = place({name: target}, self._device, request.settings)
        if others:
            raise InputError("a workload is tuned on one kind of device; call tune for each kind")
        if not all(isinstance(handle, LocalDevice) for handle in placement.handles):
            raise InputError("a workload is tuned on this machine's devices, not on a Ray cluster")
        if self._store:
            from tunefork.database.winners import record_start  # slow to import

            record_start(target)
        further = request.final.further_problems
        return placement, open_backend(placement, request.settings, further, self._workers)

    def _fix_search(self, backend: Backend) -> None:
        """Choose the seed and the batch of all sizes: a resumed search keeps its own."""
        request = self._request
        seed, batch = request.seed, request.batch
        if request.journal and (
            earlier := latest_workload_start(
                request.journal, self._stored_sizes, request.strategy.name, seed
            )
        ):
            seed, batch = earlier.seed, batch or earlier.batch
        seed = secrets.randbits(32) if seed is None else seed
        planned = self._count(backend.space.size * len(self._order))
        batch = batch or default_batch(backend.concurrency, planned)
        self._request = replace(request, seed=seed, batch=batch)
        budget, sizes = request.budget, [describe_config(size) for size in self._stored_sizes]
        # With a time limit, no run repeats another's schedule.
        limits = budget.count, budget.fraction, budget.seconds and secrets.token_hex(8)
        self._schedule_digest = digest(sizes, self._workload.weights, limits, batch)

    def _count(self, pairs: int) -> int:
        """The budget, if the sizes' spaces together have so many configurations."""
        default = DEFAULT_COUNT + DEFAULT_COUNT_PER_FURTHER_SIZE * (len(self._order) - 1)
        default = pairs if self._request.strategy.is_exhaustive else default
        return self._request.budget.configurations(pairs, default)

    def _valid(self, backend: Backend, configs: Iterable[Mapping[str, Any]]) -> list[Any]:
        """A configuration that the user gave must be valid at some size, not at all of them."""
        valid = []
        for config in configs:
            try:
                backend.index(config)
                valid.append(config)
            except InputError as error:
                self._refusals.setdefault(repr(config), {})[backend.name] = str(error)
        return valid

    def _search(self) -> None:
        request = self._request
        count = self._count(sum(size.backend.space.size for size in self._sizes))
        search = WorkloadSearch(self._sizes, request, count)
        progress = Progress(search.limit, request.budget.seconds, search.clock, request.progress)
        with progress:
            for size in self._sizes:
                size.session.progress = progress
                progress.add(size.session.result, size.loop.known().values())
            search.run()
        for size in self._sizes:
            if size.loop.has_running:  # which would disturb the re-timing of other sizes
                size.release()

    def _choose_winners(self) -> None:
        """The open sizes come first, so that they need not be made again."""
        for size in sorted(self._sizes, key=lambda size: not size.backend.is_open):
            with size.timed():
                size.session.end_search(size.searching_seconds)
                size.session.choose_winner()
            self._end(size)
            if isinstance(target := size.backend.placement.target, BackendTarget):
                target.store(size.session.result)
            elif self._store:
                self._store(size.session, size.backend.placement)
            size.backend.close()

    def _end(self, size: SizeRun) -> None:
        self._ended.add(size)
        size.session.record_time(size.seconds)
        size.session.end()

    def _end_early(self, reason: StopReason) -> None:
        self._workers.kill()
        for size in self._sizes:
            if size not in self._ended:
                session = size.session
                with suppress(TuningError):  # the first error is the one to report
                    session.end_search(size.searching_seconds)
                    if reason == StopReason.INTERRUPTED:
                        session.interrupt()
                        self._end(size)
                session.result = replace(session.result, stop_reason=reason)

    def _close(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._workers.close)
            for backend in self._backends:
                stack.callback(backend.close)
            self._workers.kill()
