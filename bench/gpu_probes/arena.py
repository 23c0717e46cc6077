"""Anonymous host memory on 2 MiB boundaries, which can be registered with CUDA."""

import ctypes
import mmap
import os
from typing import Self

import torch
from cuda.bindings import runtime
from support import MIB, checked

FRAME = 2 * MIB
PROT_NONE = 0

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_mappings: list[mmap.mmap] = []  # Never unmapped, so no registered address is ever reused.


class Arena:
    def __init__(self, size: int, *, huge: bool = True) -> None:
        self._mapping = mmap.mmap(-1, size + FRAME, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self._mapping.madvise(mmap.MADV_HUGEPAGE if huge else mmap.MADV_NOHUGEPAGE)
        _mappings.append(self._mapping)
        self._offset = -ctypes.addressof(ctypes.c_char.from_buffer(self._mapping)) % FRAME
        self.size = size
        self.view = memoryview(self._mapping)[self._offset : self._offset + size]
        self.tensor = torch.frombuffer(self.view, dtype=torch.uint8)
        self.address = self.tensor.data_ptr()

    def fill(self, value: int) -> Self:
        self.tensor.fill_(value)
        return self

    def register(self, flags: int = 0) -> Self:
        checked(runtime.cudaHostRegister(self.address, self.size, flags))
        return self

    def unregister(self) -> None:
        checked(runtime.cudaHostUnregister(self.address))

    def discard(self) -> None:
        self._mapping.madvise(mmap.MADV_DONTNEED, self._offset, self.size)

    def protect(self, protection: int) -> None:
        if _libc.mprotect(self.address, self.size, protection):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def host_copy(tensor: torch.Tensor) -> Arena:
    """A registered arena that holds the bytes of a contiguous tensor."""
    arena = Arena(tensor.nbytes).register()
    arena.tensor.copy_(tensor.flatten().view(torch.uint8))
    return arena


def holds(tensor: torch.Tensor, value: float) -> bool:
    return bool((tensor == value).all())
