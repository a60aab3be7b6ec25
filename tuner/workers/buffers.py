"""Device buffers with guard regions, and the checks of their content after a launch."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tunefork.tuner.problem import verification
from tunefork.tuner.problem.arguments import Array
from tunefork.tuner.problem.array_chunks import ChunkReader, chunks, reader_of
from tunefork.tuner.runtimes.plan import BufferSlot, ScratchSlot
from tunefork.tuner.runtimes.runtime import Memory, Runtime
from tunefork.tuner.workers.executor import CheckFailure
from tunefork.tuner.workers.shared_arrays import LARGE_BYTES, BufferData, SharedArray

GUARD_BYTES = 16 << 10
DEVICE_CHECK_FROM_BYTES = 1 << 20


class GuardedBuffer:
    """Memory between two guard regions, which show a write just outside it."""

    def __init__(
        self, runtime: Runtime, slot: BufferSlot | ScratchSlot, nbytes: int, dtype: np.dtype[Any]
    ) -> None:
        self._runtime, self.slot, self.nbytes = runtime, slot, nbytes
        self._checker = runtime.checker if nbytes >= DEVICE_CHECK_FROM_BYTES else None
        self._guard_bytes = max(GUARD_BYTES, runtime.alignment)
        self._whole = runtime.allocate(nbytes + 2 * self._guard_bytes)
        self.memory = runtime.view(self._whole, self._guard_bytes, nbytes)
        # Each guard is different, or a copy that overran two buffers alike would not show. And it
        # holds small numbers, which `y += a * x` changes; NaNs or huge ones would absorb it.
        rng = np.random.default_rng([slot.number, isinstance(slot, ScratchSlot)])
        element = np.finfo(dtype).dtype if dtype.kind in "fc" else np.dtype(np.uint8)
        self._guards = {
            offset: rng.uniform(1, 64, self._guard_bytes // element.itemsize)
            .astype(element)
            .view(np.uint8)
            for offset in (0, self._guard_bytes + nbytes)
        }
        for offset, guard in self._guards.items():
            runtime.write(self._whole, guard, offset)

    def check_guards(self) -> CheckFailure | None:
        for offset, guard in self._guards.items():
            hit = np.flatnonzero(self._runtime.read(self._whole, len(guard), offset) != guard)
            if len(hit):
                reach = (
                    f"{hit[-1] + 1:,} bytes past its end"
                    if offset
                    else f"{len(guard) - hit[0]:,} bytes before its start"
                )
                return CheckFailure(
                    self.slot, f"was overrun: the kernel wrote up to {reach}", overrun=True
                )
        return None


class ArrayBuffer(GuardedBuffer):
    """A buffer with the dtype and shape of `like`, transferred in chunks."""

    def __init__(self, runtime: Runtime, slot: BufferSlot, like: Array) -> None:
        super().__init__(runtime, slot, like.nbytes, like.dtype)
        self._like = like

    def _read(self, part: slice) -> Array:
        size = self._like.itemsize
        data = self._runtime.read(self.memory, (part.stop - part.start) * size, part.start * size)
        return data.view(self._like.dtype)

    def _write(self, content: ChunkReader) -> None:
        for part in chunks(self._like):
            offset = part.start * self._like.itemsize
            self._runtime.write(self.memory, content(part).view(np.uint8), offset)


class InputBuffer(ArrayBuffer):
    """An array that the kernel must not change."""

    def __init__(
        self, runtime: Runtime, slot: BufferSlot, like: Array, content: ChunkReader
    ) -> None:
        super().__init__(runtime, slot, like)
        self._content = content
        self._write(content)
        self._checksum = self._current_checksum()

    def check_content(self) -> str | None:
        """How the kernel changed it, if it did. The content is then restored."""
        if self._checksum is not None and self._current_checksum() == self._checksum:
            return None
        change = verification.changed_input(self._read, self._content, self._like)
        if change:
            self._write(self._content)
        return change

    def _current_checksum(self) -> int | None:
        nbytes = self.nbytes + 2 * self._guard_bytes
        return self._checker.checksum(self._whole, nbytes) if self._checker else None


class TextureBuffer:
    """A kernel cannot write to a texture, so there is nothing to check."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def check_guards(self) -> CheckFailure | None:
        return None

    def check_content(self) -> str | None:
        return None


class OutputBuffer(ArrayBuffer):
    """An `Output` or an `InOut`.

    Its initial and expected values are copied to the device too, which is quicker, unless they are
    large and the device's memory is the host's.
    """

    def __init__(self, runtime: Runtime, slot: BufferSlot, data: BufferData, on_host: bool) -> None:
        super().__init__(runtime, slot, data.initial.open())
        self.poisoned = self._may_hold_poison = data.poisoned
        self._tolerances, self._partial = data.tolerances, data.partial
        self._expected = data.expected.open() if data.expected else None
        # Not a method: a reference cycle would keep the device's memory after an eviction.
        self._poison = partial(_poison, self._like, self._expected)
        self._initial = self._poison if self.poisoned else reader_of(self._like)
        self.initial_copy: InputBuffer | None = None
        self._expected_memory: Memory | None = None
        if on_host and self.nbytes > LARGE_BYTES:
            return
        self.initial_copy = InputBuffer(runtime, slot, self._like, self._initial)
        if self._expected is not None and self._tolerances and self._checker:
            self._expected_memory = runtime.allocate(self.nbytes)
            runtime.write(self._expected_memory, self._expected.reshape(-1).view(np.uint8))

    def restore(self) -> None:
        if self.initial_copy:
            self._runtime.copy(self.memory, self.initial_copy.memory, self.nbytes)
        else:
            self._write(self._initial)
        self._may_hold_poison = self.poisoned

    def download(self) -> Array | SharedArray:
        """A large one goes through a file, since pickling would copy it several times."""
        if self.nbytes <= LARGE_BYTES:
            return self._read(slice(0, self._like.size)).reshape(self._like.shape)
        path = Path(tempfile.gettempdir(), f"{self.slot.number}.output")
        return SharedArray.save(path, self._like, self._read)

    def check_content(self) -> str | None:
        """How it differs from the expected values, if it does."""
        poisoned, self._may_hold_poison = self._may_hold_poison, False
        if self._expected is None or not self._tolerances:
            whole = poisoned and not self._partial
            return verification.unwritten(self._read, self._poison, self._like) if whole else None
        limit, dtype = self._tolerances[0], self._like.dtype
        if (
            self._checker
            and self._expected_memory is not None
            and self._checker.all_close(
                self.memory, self._expected_memory, dtype, self.nbytes, limit.rtol, limit.atol
            )
        ):
            return None
        return verification.mismatch(self._read, self._expected, self._tolerances, poisoned)


def _poison(like: Array, expected: Array | None, part: slice) -> Array:
    answers = None if expected is None else reader_of(expected)(part)
    return verification.poison_for(np.empty(part.stop - part.start, like.dtype), answers)
