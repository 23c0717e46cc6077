"""The hardware and software under test."""

import os
import platform
import subprocess
from pathlib import Path

import torch
from arena import FRAME, Arena
from cuda.bindings import runtime
from support import MIB, Result, attempt, checked, native, probe, proc_mib


def _read(path: str) -> str:
    return attempt(lambda: Path(path).read_text().strip())


@probe()
def describe() -> Result:
    fields = "name,driver_version,memory.total,pcie.link.gen.current,pcie.link.width.current"
    query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    cpu = [line for line in _read("/proc/cpuinfo").splitlines() if line.startswith("model name")]
    attributes = ["PageableMemoryAccess", "CanUseHostPointerForRegisteredMem", "AsyncEngineCount"]
    return {
        "gpu": subprocess.check_output(query, text=True).strip(),
        "cpu": cpu[0].partition(": ")[2] if cpu else platform.machine(),
        "cores": os.cpu_count(),
        "numa_nodes": _read("/sys/devices/system/node/online"),
        "kernel": platform.release(),
        "python": platform.python_version(),
        "torch": torch.__version__,
        "thp_enabled": _read("/sys/kernel/mm/transparent_hugepage/enabled"),
        "thp_defrag": _read("/sys/kernel/mm/transparent_hugepage/defrag"),
        "max_map_count": _read("/proc/sys/vm/max_map_count"),
    } | {
        name: checked(
            runtime.cudaDeviceGetAttribute(getattr(runtime.cudaDeviceAttr, f"cudaDevAttr{name}"), 0)
        )
        for name in attributes
    }


@probe()
def mremap_dontunmap() -> Result:
    faults = native("faults")
    faults.install()
    arena = Arena(32 * FRAME).fill(7)
    before = proc_mib("smaps_rollup", "AnonHugePages")
    faults.evict(arena.address, arena.size, Arena(arena.size).address)
    return {
        "bytes_kept": arena.view.tobytes() == b"\7" * arena.size,
        "faults": faults.faults(),
        "mib_before": before,
        "mib_after": proc_mib("smaps_rollup", "AnonHugePages"),
    }


@probe()
def host_memory_of_cuda() -> Result:
    def resident() -> dict[str, int]:
        return proc_mib("status", "VmRSS", "RssAnon", "RssFile", "RssShmem")

    result = {"mib_after_import": resident()}
    x = torch.ones(MIB, device="cuda")
    result["mib_after_first_kernel"] = resident()
    x.view(1024, -1) @ x.view(-1, 1024)
    torch.conv2d(x.view(4, 64, 64, 64), torch.ones(64, 64, 3, 3, device="cuda")).sum().item()
    result["mib_after_cublas_and_cudnn"] = resident()
    return result
