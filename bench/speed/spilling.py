"""Saved-tensor hooks that spill activations to disk, with what PyTorch's tutorial leaves out.

A storage is written once however many nodes save it, by a thread of its own and with direct I/O, so
the page cache hides nothing. The backward pass reads ahead, in the reverse order of writing.
"""

import ctypes
import mmap
import os
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, UntypedStorage, nn

_SMALLEST = 1 << 20
# The most bytes that wait to be written, and how far reads run ahead.
_WINDOW = 64 << 20
_PAGE = mmap.PAGESIZE


def _transfer(call: Callable[..., int], file: int, address: int, size: int, offset: int) -> None:
    memory = memoryview((ctypes.c_char * size).from_address(address))
    done = 0
    while done < size:
        if not (moved := call(file, [memory[done:]], offset + done)):
            raise OSError("the spill file ended early")
        done += moved


class _Extent:
    """A storage's place in the file. Direct I/O needs whole pages, so it has those around it."""

    def __init__(self, storage: UntypedStorage, offset: int, number: int) -> None:
        self.offset, self.number = offset, number
        self.lead = storage.data_ptr() % _PAGE
        self.size = -(-(self.lead + storage.nbytes()) // _PAGE) * _PAGE
        self.fetched: Future[Tensor] | None = None

    def write(self, file: int, storage: UntypedStorage) -> None:
        _transfer(os.pwritev, file, storage.data_ptr() - self.lead, self.size, self.offset)

    def read(self, file: int) -> Tensor:
        """Returns bytes that start with the storage's."""
        buffer = torch.empty(self.size + _PAGE, dtype=torch.uint8)
        start = -buffer.data_ptr() % _PAGE
        _transfer(os.preadv, file, buffer.data_ptr() + start, self.size, self.offset)
        return buffer[start + self.lead :]


class Spiller:
    """For one forward pass and its backward pass at a time."""

    def __init__(self, model: nn.Module, folder: Path) -> None:
        self._file = os.open(folder, os.O_TMPFILE | os.O_RDWR | os.O_DIRECT, 0o600)
        # One thread, so that a read never overtakes its write.
        self._mover = ThreadPoolExecutor(1)
        self._weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
        self._writes: deque[tuple[Future[None], int]] = deque()
        # Only autograd's nodes keep an extent, and so what was fetched for it, alive.
        self._extents: list[weakref.ref[_Extent]] = []
        self._saved: weakref.WeakKeyDictionary[UntypedStorage, tuple[int, int]]
        self._saved = weakref.WeakKeyDictionary()
        self._end = 0

    def forward(self, next_loss: Callable[[], Tensor]) -> Tensor:
        self._await_writes(0)
        self._extents.clear()
        self._saved.clear()
        self._end = 0
        with torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack):
            return next_loss()

    def _await_writes(self, allowed: int) -> None:
        while sum(size for _, size in self._writes) > allowed:
            self._writes.popleft()[0].result()

    def _extent_of(self, tensor: Tensor) -> _Extent:
        storage = tensor.untyped_storage()
        version, number = self._saved.get(storage, (None, 0))
        if version == tensor._version and (known := self._extents[number]()):
            return known
        self._await_writes(_WINDOW)
        extent = _Extent(storage, self._end, len(self._extents))
        self._end += extent.size
        self._extents.append(weakref.ref(extent))
        self._saved[storage] = tensor._version, extent.number
        self._writes.append((self._mover.submit(extent.write, self._file, storage), extent.size))
        return extent

    def _pack(self, tensor: Tensor) -> Any:
        if tensor.layout != torch.strided or tensor.untyped_storage().nbytes() < _SMALLEST:
            return tensor.detach()
        if tensor.untyped_storage().data_ptr() in self._weights:
            return tensor.detach()
        view = tensor.shape, tensor.stride(), tensor.storage_offset()
        return self._extent_of(tensor), tensor.dtype, *view

    def _unpack(self, packed: Any) -> Tensor:
        if isinstance(packed, Tensor):
            return packed
        extent, dtype, shape, strides, offset = packed
        extent.fetched = extent.fetched or self._mover.submit(extent.read, self._file)
        ahead = 0
        for reference in reversed(self._extents[: extent.number]):
            if ahead >= _WINDOW:
                break
            if earlier := reference():
                earlier.fetched = earlier.fetched or self._mover.submit(earlier.read, self._file)
                ahead += earlier.size
        values = extent.fetched.result().view(dtype)
        return values.as_strided(shape, strides, values.storage_offset() + offset)
