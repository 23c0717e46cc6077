"""Asks the kernel, not the runtime, where a tensor's bytes are, and drives tensors out of DRAM."""

import contextlib
import ctypes
import mmap
import os
import threading
from pathlib import Path

import numpy as np
import torch

from support.scenarios import MIB, TIERED, stats

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]


def resident_bytes(address, size):
    start = address - address % mmap.PAGESIZE
    pages = np.zeros(-((start - address - size) // mmap.PAGESIZE), np.uint8)
    if _libc.mincore(start, address + size - start, pages.ctypes.data) != 0:
        raise OSError(ctypes.get_errno(), "mincore")
    return int((pages & 1).sum()) * mmap.PAGESIZE


def resident_share(tensor):
    return resident_bytes(tensor.data_ptr(), tensor.nbytes) / tensor.nbytes


def spill_files():
    """The runtime's unlinked files, under the names that they still have in /proc."""
    folders = tuple(f"{tier['name']}/" for tier in stats()["tiers"])
    opened = Path("/proc/self/fd").iterdir()
    return [path for path in opened if path.exists() and os.readlink(path).startswith(folders)]


def cached_bytes(path):
    """How much of a file is in the page cache."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        address = np.frombuffer(mapped, np.uint8).ctypes.data
        return resident_bytes(address, len(mapped))


def ballast(mebibytes):
    return [torch.ones(8 * MIB, dtype=torch.uint8) for _ in range(mebibytes // 8)]


def push_out(*tensors):
    """Fills the budget with other tensors until no page of these is in DRAM.

    The predictor may rightly prefer to evict those others, so a job that also trains needs `plan`.
    """
    held = []
    while TIERED and any(resident_share(tensor) > 0 for tensor in tensors):
        assert len(held) < 64, f"still resident: {[resident_share(t) for t in tensors]}"
        held.append(ballast(16))


@contextlib.contextmanager
def churning():
    """Meanwhile, another thread keeps going over more tensors than fit."""
    done = threading.Event()

    def churn():
        held = ballast(160)
        while not done.is_set():
            for tensor in held:
                tensor.add_(1)

    thread = threading.Thread(target=churn if TIERED else None)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
