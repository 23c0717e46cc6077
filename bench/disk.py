"""Measures a folder's disk the way that spilling uses it: direct I/O in large pieces."""

import mmap
import os
import random
import time
from collections.abc import Callable
from pathlib import Path

_PIECE = 16 << 20


def disk_speed(folder: Path, size: int) -> dict[str, float]:
    """Bytes per second, writing a new file of about `size` bytes and then reading it."""
    offsets = range(0, size, _PIECE)
    # An anonymous mapping has the alignment that direct I/O needs.
    with mmap.mmap(-1, _PIECE, flags=mmap.MAP_PRIVATE) as buffer:
        buffer.madvise(mmap.MADV_HUGEPAGE)
        buffer.write(random.randbytes(_PIECE))
        descriptor = os.open(folder, os.O_TMPFILE | os.O_RDWR | os.O_DIRECT, 0o600)

        def rate(transfer: Callable[[int, list[mmap.mmap], int], int]) -> float:
            start = time.perf_counter()
            moved = sum(transfer(descriptor, [buffer], offset) for offset in offsets)
            return moved / (time.perf_counter() - start)

        try:
            return {"write": rate(os.pwritev), "read": rate(os.preadv)}
        finally:
            os.close(descriptor)
