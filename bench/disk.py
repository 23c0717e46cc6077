"""Measures a folder's disk the way that spilling uses it: direct I/O in large pieces."""

import contextlib
import mmap
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

_PIECE = 16 << 20


@contextlib.contextmanager
def _buffer() -> Iterator[mmap.mmap]:
    # An anonymous mapping has the alignment that direct I/O needs.
    with mmap.mmap(-1, _PIECE, flags=mmap.MAP_PRIVATE) as buffer:
        buffer.madvise(mmap.MADV_HUGEPAGE)
        buffer.write(random.randbytes(_PIECE))
        yield buffer


def _rate(
    transfer: Callable[[int, list[mmap.mmap], int], int], descriptor: int, size: int
) -> float:
    with _buffer() as buffer:
        start = time.perf_counter()
        moved = sum(transfer(descriptor, [buffer], offset) for offset in range(0, size, _PIECE))
        return moved / (time.perf_counter() - start)


def disk_speed(folder: Path, size: int) -> dict[str, float]:
    """Bytes per second, writing a new file of about `size` bytes and then reading it."""
    descriptor = os.open(folder, os.O_TMPFILE | os.O_RDWR | os.O_DIRECT, 0o600)
    try:
        return {
            "write": _rate(os.pwritev, descriptor, size),
            "read": _rate(os.preadv, descriptor, size),
        }
    finally:
        os.close(descriptor)


def read_speed(paths: Sequence[Path]) -> float:
    """Bytes per second, reading these files whole."""
    sizes, rates = [path.stat().st_size for path in paths], []
    for path, size in zip(paths, sizes, strict=True):
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
        try:
            rates.append(_rate(os.preadv, descriptor, size))
        finally:
            os.close(descriptor)
    return statistics.harmonic_mean(rates, sizes)


def uncache(paths: Sequence[Path]) -> None:
    """Takes these files out of the page cache, except for pages that are mapped or unwritten."""
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
