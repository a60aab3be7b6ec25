"""Saving the memory of a call's tensors, finding what a kernel wrote, and putting that back.

It works on whole storages, as bytes. Strides, overlaps and dtypes therefore do not matter, and
autograd sees no change.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import torch

BLOCK_BYTES = 4096
_CHUNK_BYTES = 64 << 20
"""Larger storages are compared in pieces, which bounds the temporary memory."""

Span = tuple[int, int]
"""A range of bytes. It is empty if its stop is not above its start."""


def bytes_of(tensor: Any) -> Any:
    """The whole storage of a tensor."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def span_of(tensor: Any) -> Span:
    """The bytes of its storage that a tensor reaches."""
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    start = tensor.storage_offset() * tensor.element_size()
    return start, start + (reach + 1) * tensor.element_size() * (tensor.numel() > 0)


def union(one: Span, other: Span) -> Span:
    filled = [span for span in (one, other) if span[1] > span[0]] or [(0, 0)]
    return min(start for start, _ in filled), max(stop for _, stop in filled)


def free_bytes(gpu: Any) -> int:
    """What PyTorch could still allocate on a GPU."""
    unused = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
    return int(torch.cuda.mem_get_info(gpu)[0] + unused)


def copy_of(values: Any) -> Any:
    """A copy on the same device if that leaves as much memory free, and otherwise on the host."""
    is_large = values.is_cuda and values.nbytes > _CHUNK_BYTES
    if is_large and 2 * values.nbytes > free_bytes(values.device):
        return values.cpu()
    try:
        return values.clone()
    except torch.OutOfMemoryError:
        return values.cpu()


class Region:
    """One storage, and what it held at first."""

    def __init__(self, memory: Any) -> None:
        self.memory, self.saved = memory, copy_of(memory)
        self.changed: Span = 0, 0
        """The blocks that differed at the last scan."""
        self.written: Span = 0, 0
        """The blocks that differed at any scan."""
        on_host = self.saved.device != memory.device
        self._checksums = [_checksums(part) for part in _parts(memory)] if on_host else None

    def changed_blocks(self) -> list[Any]:
        """A flag for each block, in several pieces. It does not wait for the device."""
        if self._checksums:
            parts = zip(_parts(self.memory), self._checksums, strict=True)
            return [_checksums(part) != before for part, before in parts]
        parts = zip(_parts(self.memory), _parts(self.saved), strict=True)
        return [(part != before).any(1) for part, before in parts]

    def restore(self) -> None:
        if (start := self.written[0]) < (stop := self.written[1]):
            self.memory[start:stop].copy_(self.saved[start:stop])


class Snapshot:
    """The storages of some tensors."""

    def __init__(self, tensors: Iterable[Any]) -> None:
        distinct = {_identity(tensor): tensor for tensor in tensors}
        self._regions = {key: Region(bytes_of(tensor)) for key, tensor in distinct.items()}

    def region(self, tensor: Any) -> Region:
        return self._regions[_identity(tensor)]

    def scan(self) -> None:
        """Find what has changed in each region."""
        regions = [region for region in self._regions.values() if len(region.memory)]
        flags = [torch.cat(region.changed_blocks()) for region in regions]
        for region, blocks in zip(regions, flags, strict=True):
            changed = np.flatnonzero(blocks.cpu().numpy()) * BLOCK_BYTES
            stop = min(int(changed[-1]) + BLOCK_BYTES, len(region.memory)) if len(changed) else 0
            region.changed = int(changed[0]) if len(changed) else 0, stop
            region.written = union(region.written, region.changed)

    def restore(self) -> None:
        """Put back what was written up to the last scan. It does not wait for the device."""
        for region in self._regions.values():
            region.restore()

    def reset(self) -> None:
        """Put back everything that has changed."""
        self.scan()
        for region in self._regions.values():
            if region.changed[1]:
                region.restore()


def _identity(tensor: Any) -> tuple[Any, int, int]:
    storage = tensor.untyped_storage()
    return tensor.device, storage.data_ptr(), storage.nbytes()


def _parts(memory: Any) -> list[Any]:
    """The memory as matrices with a row for each block. Whole blocks are read as 64-bit words."""
    whole = len(memory) // BLOCK_BYTES * BLOCK_BYTES
    chunks = memory[:whole].split(_CHUNK_BYTES) if whole else ()
    rows = [chunk.view(torch.int64).view(-1, BLOCK_BYTES // 8) for chunk in chunks]
    return rows + [memory[whole:][None]] * (whole < len(memory))


def _checksums(rows: Any) -> Any:
    words = rows.long()
    # The shift keeps changes to the highest bits, such as signs, from cancelling in pairs.
    return ((words ^ (words >> 29)) * _weights(rows.device)[: rows.shape[1]]).sum(1)


@cache
def _weights(device: Any) -> Any:
    odd = np.random.default_rng(0).integers(1 << 63, size=BLOCK_BYTES) | 1
    return torch.from_numpy(odd).to(device)
