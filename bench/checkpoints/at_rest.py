"""Jobs that save and load GPT-2's weights and AdamW state while nothing trains."""

import ctypes
import mmap
import os
import resource
import time
from pathlib import Path
from typing import Any

import torch
from disk import disk_speed
from wide_set import LARGE, TINY
from workloads import build

from checkpoints.savers import SAVERS, Saver, remove, size_of, tensors_in
from tierline.demo.memory import proc_sizes

_PAGE = resource.getpagesize()


def _shapes(reduced: bool) -> dict[str, torch.Size]:
    with torch.device("meta"):
        model, _ = build("gpt2", TINY if reduced else LARGE)
    return {name: weight.shape for name, weight in model.named_parameters()}


def _state(shapes: dict[str, torch.Size]) -> dict[str, Any]:
    # To draw every value would take longer than the saves.
    noise = torch.rand(2**18 + 1)

    def filled(shape: torch.Size) -> torch.Tensor:
        tensor = torch.empty(shape)
        for piece in tensor.view(-1).split(len(noise)):
            piece.copy_(noise[: len(piece)])
        return tensor

    moments = {
        at: {"step": torch.ones(()), "exp_avg": filled(shape), "exp_avg_sq": filled(shape)}
        for at, shape in enumerate(shapes.values())
    }
    weights = {name: filled(shape) for name, shape in shapes.items()}
    return {"model": weights, "optimizer": {"state": moments}}


def _memory(figure: str) -> int:
    return proc_sizes("self/status")[figure]


def _trim_heap() -> None:
    """What the benchmark itself has freed must neither count against a saver nor serve it."""
    ctypes.CDLL(None).malloc_trim(0)


def _warm_free_memory(size: int) -> None:
    """A virtual machine hands idle memory to its host, and then pays up to 20 times to touch it.

    That would drown what is measured, for Tierline and for its peers' page cache alike.
    """
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, size, _PAGE):
            memory[offset] = 1


def _timed_save(saver: Saver, state: Any, path: Path, resting: int) -> dict[str, Any]:
    _trim_heap()
    # Restarts this process's high-water mark.
    Path("/proc/self/clear_refs").write_text("5")
    start = time.perf_counter()
    saver.start(state, path)
    blocked, peak_at_call = time.perf_counter() - start, _memory("VmHWM")
    report = saver.finish()
    saver.make_durable(path)
    durable, peak = time.perf_counter() - start, _memory("VmHWM")
    if report and report["written_bytes"] < size_of(state):
        raise RuntimeError(f"the save did not write the whole state: {report}")
    remove(path)
    return {
        "blocked_seconds": blocked,
        "durable_seconds": durable,
        "extra_bytes_at_call": peak_at_call - resting,
        "extra_bytes": peak - resting,
        "report": report,
    }


def _time_saves(saver: Saver, state: dict[str, Any], folder: Path, count: int) -> dict[str, Any]:
    _trim_heap()
    # Read before the warm-up, so that the buffers that a saver keeps from it count.
    resting, size, path = _memory("VmRSS"), size_of(state), folder / "checkpoint"
    # A blocking saver keeps nothing, so one copy warms it up.
    _timed_save(saver, state if saver.in_background else state["0"], path, resting)
    saves = []
    for _ in range(count):
        # What has not changed would be linked, not written.
        for _, tensor in tensors_in(state):
            tensor.add_(1)
        disk_seconds = size / disk_speed(folder, size)["write"]
        # Otherwise the save's first sync frees the blocks of that measurement.
        remove(path)
        if len(state) == 1:
            _warm_free_memory(2 * size)
        saves.append(_timed_save(saver, state, path, resting) | {"disk_seconds": disk_seconds})
    return {"state_bytes": size, "saves": saves}


def call(
    folder: Path, reduced: bool, saver: str, copies: int, saves: int, room: int | None
) -> dict[str, Any]:
    """Past `room` bytes, allocations fail before the machine runs short."""
    chosen, shapes = SAVERS[saver](), _shapes(reduced)
    if room is not None:
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (_memory("VmData") + room, hard))
    try:
        state = {str(copy): _state(shapes) for copy in range(copies)}
        return _time_saves(chosen, state, folder, saves)
    except (MemoryError, RuntimeError) as error:
        if room is None or not (isinstance(error, MemoryError) or "allocate memory" in str(error)):
            raise
        return {"saves": []}


def write_files(folder: Path, reduced: bool, savers: list[str]) -> dict[str, Any]:
    """For `load`."""
    state = _state(_shapes(reduced))
    for name in savers:
        saver = SAVERS[name]()
        for value, path in ((state, folder / name), ({"one": torch.ones(1)}, folder / f"{name}.1")):
            saver.start(value, path)
            saver.finish()
            saver.make_durable(path)
    return {"state_bytes": size_of(state)}


def _drop_from_cache(path: Path) -> None:
    for file in path.iterdir() if path.is_dir() else [path]:
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def load(folder: Path, reduced: bool, saver: str, state_bytes: int) -> dict[str, Any]:
    """Once, since a second load would reuse the first one's memory."""
    chosen = SAVERS[saver]()
    # A state of one value takes the imports out of the timing.
    chosen.load(folder / f"{saver}.1")
    _drop_from_cache(folder / saver)
    disk_seconds = state_bytes / disk_speed(folder, state_bytes)["read"]
    _warm_free_memory(3 * state_bytes)
    start = time.perf_counter()
    state = chosen.load(folder / saver)
    # A mapped file has not been read until each page is touched.
    for _, tensor in tensors_in(state):
        tensor.view(-1)[:: _PAGE // tensor.itemsize].sum()
    seconds = time.perf_counter() - start
    if size_of(state) != state_bytes:
        raise RuntimeError(f"loaded {size_of(state)} bytes of {state_bytes}")
    return {"seconds": seconds, "disk_seconds": disk_seconds}
