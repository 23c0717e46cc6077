"""O_DIRECT transfers between pinned memory and a file in the current directory."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from arena import Arena
from support import GIB, MIB, Result, attempt, probe, seconds

PIECE = 8 * MIB


@contextmanager
def _direct_file() -> Iterator[int]:
    with tempfile.NamedTemporaryFile(dir=".") as file:
        descriptor = os.open(file.name, os.O_RDWR | os.O_DIRECT)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def _transfer(call: Callable[..., int], file: int, view: memoryview, threads: int = 1) -> None:
    def piece(offset: int) -> int:
        return call(file, [view[offset : offset + PIECE]], offset)

    with ThreadPoolExecutor(threads) as pool:
        if sum(pool.map(piece, range(0, len(view), PIECE))) != len(view):
            raise OSError("short transfer")


def _noise(size: int) -> torch.Tensor:
    return torch.randint(256, (size,), dtype=torch.uint8, device="cuda")


@probe()
def round_trip() -> Result:
    """From the device to the host, to disk, to the host and to the device."""
    expected = _noise(8 * PIECE)

    def through(host: torch.Tensor) -> bool:
        view = memoryview(host.copy_(expected).numpy())
        with _direct_file() as file:
            _transfer(os.pwritev, file, view)
            host.zero_()
            _transfer(os.preadv, file, view)
        return torch.equal(host.cuda(), expected)

    return {
        "arena": attempt(lambda: through(Arena(expected.nbytes).register().tensor)),
        "torch_pinned": attempt(lambda: through(expected.cpu().pin_memory())),
    }


def _gib_per_second(view: memoryview, threads: int) -> dict[str, float]:
    with _direct_file() as file:

        def write() -> None:
            _transfer(os.pwritev, file, view, threads)
            os.fdatasync(file)

        times = {
            "first_write": seconds(write),
            "overwrite": seconds(write),
            "read": seconds(lambda: _transfer(os.preadv, file, view, threads)),
        }
    return {name: len(view) / GIB / time for name, time in times.items()}


@probe(timed=True)
def speed() -> Result:
    arena = Arena(GIB)
    arena.tensor.copy_(_noise(GIB))
    filesystem = subprocess.check_output(["findmnt", "-no", "FSTYPE", "-T", "."], text=True)
    return {
        "filesystem": filesystem.strip(),
        "pageable_1_thread": _gib_per_second(arena.view, 1),
        "registered_1_thread": _gib_per_second(arena.register().view, 1),
        "registered_4_threads": _gib_per_second(arena.view, 4),
    }
