"""What does CUDA do with pageable memory that is evicted and comes back on SIGSEGV?"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from arena import FRAME, Arena, holds
from cuda.bindings import runtime
from support import MIB, Result, attempt, checked, native, occupy, probe, seconds

SIZES = (4096, FRAME, 256 * MIB)
STALL_S = 1


def _evict(arena: Arena) -> Arena:
    native("faults").evict(arena.address, arena.size, Arena(arena.size).address)
    return arena


def _memcpy(to: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    kind = runtime.cudaMemcpyKind.cudaMemcpyDefault
    checked(runtime.cudaMemcpy(to.data_ptr(), source.data_ptr(), source.nbytes, kind))
    return to


COPIES: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "cuda": lambda host, device: host.cuda(),
    "cuda_non_blocking": lambda host, device: host.cuda(non_blocking=True),
    "memcpy_h2d": lambda host, device: _memcpy(device, host),
    "memcpy_d2h": _memcpy,
    "d2h": lambda host, device: host.copy_(device),
    "d2h_non_blocking": lambda host, device: host.copy_(device, non_blocking=True),
    "d2h_write_protected": lambda host, device: host.copy_(device),
}


@probe(*COPIES)
def copy(variant: str) -> Result:
    """The stream is busy at the call, so a copy that was merely queued would fault late."""
    faults = native("faults")
    faults.install()
    result: Result = {}
    for size in SIZES:
        arena = Arena(max(size, FRAME)).fill(7)
        device = torch.full((size,), 9, dtype=torch.uint8, device="cuda")
        if variant.endswith("write_protected"):
            faults.write_protect(arena.address, arena.size)
        else:
            _evict(arena)
        occupy(100)
        target = COPIES[variant](arena.tensor[:size], device)
        during = faults.faults()
        torch.cuda.synchronize()
        result[str(size)] = {
            "faults_in_call": during,
            "faults_after_call": faults.faults() - during,
            "faults_on_other_threads": faults.faults_on_other_threads(),
            "right": holds(target, 9 if "d2h" in variant else 7),
        }
    return result | {"handler_kept": faults.installed()}


@probe("evicted", "write_protected", "write_protected_read_only")
def register(state: str) -> Result:
    faults = native("faults")
    faults.install()
    torch.ones(1, device="cuda")
    arena = Arena(32 * FRAME).fill(7)
    if state == "evicted":
        _evict(arena)
    else:
        faults.write_protect(arena.address, arena.size)
    flags = runtime.cudaHostRegisterReadOnly if state.endswith("read_only") else 0
    return {
        "registered": attempt(lambda: bool(arena.register(flags))),
        "faults": faults.faults(),
        "copy_afterwards_right": holds(arena.tensor.cuda(), 7),
    }


@probe("h2d", "d2h", timed=True)
def other_threads_during_fault(direction: str) -> Result:
    """Times other threads' CUDA calls while a fault inside a copy takes a second."""
    faults = native("faults")
    faults.install()
    device = torch.ones(32 * FRAME, dtype=torch.uint8, device="cuda")
    other, staging = torch.ones_like(device), Arena(device.nbytes).register()
    spare = Arena(FRAME).fill(1)
    side = torch.cuda.Stream()
    event = side.record_event()
    other.add_(1)
    calls: dict[str, Callable[[], object]] = {
        "event_query": lambda: runtime.cudaEventQuery(event.cuda_event),
        "event_record": lambda: runtime.cudaEventRecord(event.cuda_event, side.cuda_stream),
        "kernel": lambda: (other.add_(1), side.synchronize()),
        "registered_copy": lambda: staging.tensor.copy_(other),
        "register": spare.register,
    }

    def during_fault(call: Callable[[], object], ready: threading.Event) -> float:
        torch.cuda.set_stream(side)
        checked(runtime.cudaStreamSynchronize(side.cuda_stream))  # Sets CUDA up on this thread.
        ready.set()
        while faults.faults() == 0:
            time.sleep(0.001)
        return seconds(call) * 1e3

    result = {}
    for name, call in calls.items():
        host = _evict(Arena(device.nbytes).fill(7)).tensor
        faults.stall_next_fault(STALL_S)
        ready = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(during_fault, call, ready)
            ready.wait()
            to, source = (device, host) if direction == "h2d" else (host, device)
            to.copy_(source)
            result[f"{name}_ms"] = future.result()
    return result
