"""Do copies from registered memory follow the process's page tables?"""

import mmap
import os

import torch
from arena import FRAME, PROT_NONE, Arena, holds
from support import GIB, Result, native, probe, proc_mib, seconds

SIZE = 32 * FRAME


def _device(value: int, size: int = SIZE) -> torch.Tensor:
    return torch.full((size,), value, dtype=torch.uint8, device="cuda")


@probe("64", str(SIZE))
def ignores_mprotect(size: str) -> Result:
    """The driver may treat tiny copies differently, so there are two sizes in bytes."""
    faults = native("faults")
    faults.install()
    arena = Arena(SIZE).fill(7).register()
    host = arena.tensor[: int(size)]
    faults.write_protect(arena.address, SIZE)
    arena.protect(PROT_NONE)
    result: Result = {"h2d_right": holds(host.cuda(), 7), "h2d_faults": faults.faults()}
    faults.write_protect(arena.address, SIZE)
    arena.protect(PROT_NONE)
    host.copy_(_device(9, int(size)))
    result["d2h_faults"] = faults.faults()
    arena.protect(mmap.PROT_READ)
    return result | {"d2h_right": holds(host, 9)}


@probe()
def after_pages_are_replaced() -> Result:
    arena = Arena(SIZE).fill(7).register()
    arena.discard()
    arena.fill(8)
    return {"old": 7, "new": 8, "device_reads": arena.tensor.cuda().unique().tolist()}


@probe(timed=True)
def after_fork() -> Result:
    """Forks with 1 GiB registered, and writes to it while the child lives."""
    device = _device(0, GIB)
    arena = Arena(GIB).fill(7).register()
    from_parent, to_child = os.pipe()
    children: list[int] = []

    def fork() -> None:
        child = os.fork()
        if child == 0:
            os.close(to_child)
            os.read(from_parent, 1)
            os._exit(arena.view[0])
        children.append(child)

    fork_ms = seconds(fork) * 1e3
    child_memory = proc_mib("smaps_rollup", "Private_Dirty", "Shared_Dirty", pid=children[0])
    arena.fill(8)
    device.copy_(arena.tensor)
    os.close(to_child)
    return {
        "fork_ms": fork_ms,
        "child_mib": child_memory,
        "device_sees_parent_write": holds(device, 8),
        "child_sees_old_bytes": os.waitstatus_to_exitcode(os.waitpid(children[0], 0)[1]) == 7,
    }
