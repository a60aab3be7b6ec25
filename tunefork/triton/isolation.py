"""Running candidates in a worker process, on copies of the caller's tensors."""

import io
import pickle
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
import triton
from triton.runtime.driver import driver

from tunefork.triton.call import Call, Launch
from tunefork.triton.compiler import error_text
from tunefork.triton.executor import Checks, TritonExecutor
from tunefork.triton.majority_check import Verdict
from tunefork.triton.pickling import KernelPickler
from tunefork.triton.snapshot import BLOCK_BYTES, Snapshot, bytes_of
from tunefork.triton.workers import Workers
from tunefork.tuner.errors import InputError, TuningError
from tunefork.tuner.results.measurement import Status
from tunefork.tuner.workers.process import Failure, TimeLimit

T = TypeVar("T")

_GUARD_BYTES = BLOCK_BYTES
_GUARD_VALUE = 0xA5
_OVERRUN = "the kernel wrote outside it"
_SETUP_LIMIT = TimeLimit("loading the arguments", fixed=600)
_BURST_SLACK_SECONDS = 1.0


class IsolatedExecutor:
    """Has the methods of `TritonExecutor`, and runs each in the runner under a time limit."""

    def __init__(
        self, call: Call, checks: Callable[[], Checks], workers: Workers, timeout: float | None
    ) -> None:
        """`checks` is called while the runner starts."""
        self._folder = tempfile.TemporaryDirectory(dir=workers.folder)
        self._name = self._folder.name
        workers.add_runner_call(self._name)
        self._worker, self._starting = workers.runner, workers.runner_starting
        self._loaded = workers.runner_calls
        self._files: dict[tuple[Any, int], tuple[str, Any]] = {}
        self._prepare_limit = TimeLimit("loading the kernel", floor=60)
        self._launch_limit = TimeLimit("a launch", timeout, floor=5)
        try:
            self._setup = self._dumps((call, checks()))
        except BaseException:
            self.close()
            raise

    def start(self) -> bool:
        """Have a runner that holds the arguments. Returns whether they are newly loaded."""
        self._starting.result()
        if not self._worker.started:
            self._loaded.update(dict.fromkeys(self._loaded, False))
            self._worker.start()
        if self._loaded[self._name]:
            return False
        try:
            self._worker.call(_SETUP_LIMIT, RunnerExecutor.load, self._name, sys.path, self._setup)
        except Failure as failure:
            message = f"a worker cannot load the kernel and its arguments: {failure.message}"
            raise TuningError(message) from None
        self._loaded[self._name] = True
        return True

    def prepare(self, key: int, launch: Launch) -> dict[str, float]:
        return self._call(self._prepare_limit, TritonExecutor.prepare, key, launch)

    def verify(self, key: int) -> float:
        return self._call(self._launch_limit, TritonExecutor.verify, key)

    def try_poisoned(self, key: int) -> None:
        self._call(self._launch_limit.snapshot(), TritonExecutor.try_poisoned, key)

    def vote(self, key: int, first: bool) -> None:
        self._call(self._launch_limit, TritonExecutor.vote, key, first)

    def decide(self) -> Verdict:
        return self._call(self._prepare_limit.snapshot(), TritonExecutor.decide)

    def sample(self, key: int, count: int) -> list[float]:
        limit = self._launch_limit.snapshot(_BURST_SLACK_SECONDS)
        return self._call(limit, TritonExecutor.sample, key, count)

    def close(self) -> None:
        """Keep the runner for the next kernel, without this one's tensors."""
        if self._loaded.pop(self._name) and self._worker.started:
            with suppress(Failure):
                self._worker.call(_SETUP_LIMIT, RunnerExecutor.unload, self._name)
        elif not self._loaded and not self._starting.done():
            self._worker.kill()
            wait([self._starting])
            self._worker.stop()
        self._folder.cleanup()

    def _call(self, limit: TimeLimit, method: Callable[..., T], *arguments: Any) -> T:
        request = self._name, method.__name__, self._dumps(arguments)
        try:
            outcome = self._worker.call(limit, RunnerExecutor.perform, *request)
        except BaseException:  # after Ctrl-C, it may be in a kernel that never ends
            self._worker.stop()
            raise
        if isinstance(outcome, InputError):
            raise outcome
        if isinstance(outcome, tuple):
            if outcome[0] == Status.CRASH or _OVERRUN in outcome[1]:
                self._worker.stop()  # its context is lost, or its memory may be damaged
            raise Failure(*outcome)
        return cast(T, outcome)

    def _dumps(self, value: object) -> bytes:
        pickler = KernelPickler(file := io.BytesIO())
        pickler.persistent_id = self._describe_tensor
        try:
            pickler.dump(value)
        except OSError as error:
            raise TuningError(f"cannot write the arguments for a worker: {error}") from error
        except Exception as error:
            raise InputError(
                "with space= or isolate=True, the kernel, its arguments and its hooks are sent to "
                f"a worker, but they cannot be pickled: {error_text(error)}"
            ) from error
        return file.getvalue()

    def _describe_tensor(self, tensor: Any) -> tuple[Any, ...] | None:
        """Each storage is written to a file once, so tensors that share memory still do."""
        if not isinstance(tensor, torch.Tensor):
            return None
        if (key := (tensor.device, tensor.untyped_storage().data_ptr())) not in self._files:
            path = str(Path(self._folder.name, str(len(self._files))))
            bytes_of(tensor).cpu().numpy().tofile(path)
            self._files[key] = path, tensor  # which keeps the address from being reused
        layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        pinned = tensor.is_cpu and torch.cuda.is_initialized() and tensor.is_pinned()
        return self._files[key][0], str(tensor.device), pinned, tensor.dtype, *layout


class RunnerExecutor:
    """Runs in the runner. It holds one call, or one for each size of a workload, by name."""

    def __init__(self) -> None:
        self._calls: dict[str, _LoadedCall] = {}
        torch.set_num_threads(1)

    def load(self, name: str, path: list[str], setup: bytes) -> None:
        sys.path[:] = dict.fromkeys([*sys.path, *path])
        self._calls[name] = _LoadedCall(setup)

    def perform(self, name: str, method: str, arguments: bytes) -> Any:
        """The result of one of the executor's methods, or its error."""
        call = self._calls[name]
        try:
            return getattr(call.executor, method)(*call.loads(arguments))
        except Failure as failure:
            return failure.status, failure.message
        except InputError as error:
            return error

    def unload(self, name: str) -> None:
        del self._calls.pop(name).executor  # which refers back to its call
        torch.cuda.empty_cache()


class _LoadedCall:
    """The runner's copy of a call, in which each storage has a guard region on both sides."""

    def __init__(self, setup: bytes) -> None:
        self._storages: dict[str, Any] = {}
        call, checks = self.loads(setup)
        if call.device.kind == "gpu":
            driver.active.set_current_device(call.device.index)
            device = driver.active.get_active_torch_device()
            triton.set_allocator(
                lambda size, *_: torch.empty(size, dtype=torch.int8, device=device)
            )
        self._tensors = call.tensors()
        self._snapshot = Snapshot(self._tensors.values())
        self.executor = TritonExecutor(call, self._snapshot, checks, self._overrun)

    def loads(self, data: bytes) -> Any:
        return _TensorUnpickler(data, self._storages).load()

    def _overrun(self) -> str | None:
        for name, tensor in self._tensors.items():
            memory = self._snapshot.region(tensor).memory
            guards = torch.cat([memory[:_GUARD_BYTES], memory[-_GUARD_BYTES:]])
            if self._snapshot.region(tensor).changed[1] and (guards != _GUARD_VALUE).any():
                return f"{name}: {_OVERRUN}"
        return None


class _TensorUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, storages: dict[str, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._storages = storages

    def persistent_load(self, description: Any) -> Any:
        path, device, pinned, dtype, offset, shape, strides = description
        if path not in self._storages:
            content = torch.from_numpy(np.fromfile(path, np.uint8))
            size = len(content) + 2 * _GUARD_BYTES
            memory = torch.empty(size, dtype=torch.uint8, device=device, pin_memory=pinned)
            memory.fill_(_GUARD_VALUE)[_GUARD_BYTES:-_GUARD_BYTES] = content
            self._storages[path] = memory.untyped_storage()
        tensor = torch.empty(0, dtype=dtype, device=device)
        offset += _GUARD_BYTES // dtype.itemsize
        return tensor.set_(self._storages[path], offset, shape, strides)
